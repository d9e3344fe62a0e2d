"""The proposer for open sweeps: samples of the VAE, under the user's constraints."""

from raywyck.files.inputs import read_materials
from raywyck.progress import note
from raywyck.propose import constraints, scoring
from raywyck.propose.near import Substituter
from raywyck.propose.proposer import Request, Sampled
from raywyck.propose.sampling import Sampler
from raywyck.starts import analogues
from raywyck.storage import digest

VERSION = 1  # raise it when a change to sampling, decoding or selection gives a seed other candidates


def proposer(request: Request) -> Sampled:
    settings, model, known = request.settings, request.model, request.known.all_genes
    index = request.known.index
    given = read_materials(settings.near, note) if settings.near else []
    near = [material.gene for material in given]
    rules = constraints.Constraints.of(settings, model, near, request.elements)
    ranker = model.ranker if settings.rank and not settings.keep_repeats else None
    identity = {
        "inputs": None,
        "model": model.digest(),
        **settings.model_dump(include={"keep_known", "keep_repeats"}),
        "rank": ranker is not None,
        "known": digest(
            *[b""] if settings.keep_known and not ranker else [known.tobytes(), *index.identity()]
        ),
        **constraints.identity(settings),
        "near": digest([gene.digest() for gene in near]) if near else None,
        "noise": settings.noise,
        **({"variety": True} if settings.variety and ranker else {}),
    }
    method: dict[str, object] = {"version": VERSION, "ranking": scoring.weights(ranker)}
    substituter = None
    if (settings.bundled_templates or settings.templates) and settings.noise > 0:
        substituter = Substituter.of(given, rules, settings.seed)
    if substituter:
        method["analogues"] = analogues.method_digest()
    sampler = Sampler(model, rules, near, settings.noise, settings.seed)
    return Sampled(identity, method, sampler.sample, known, settings.keep_known, ranker, substituter, index)
