"""`raywyck screen`: propose, evaluate and reduce, each resuming from what the run folder holds."""

import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from raywyck.crystal.elements import AVOIDED, SUPPORTED, SYMBOLS, atomic_number
from raywyck.crystal.inputs import Material, Skipped, digest_inputs, read_all, read_materials
from raywyck.errors import InputError, SettingsError
from raywyck.generator.model import Model, load_model
from raywyck.generator.sampling import Loss, Sampler
from raywyck.pipeline.evaluate import evaluate, shard_size
from raywyck.pipeline.propose import propose_inputs, propose_samples
from raywyck.pipeline.reduce import Criteria, reduce
from raywyck.pipeline.run_folder import FORMAT, RunFolder, Shard
from raywyck.pipeline.runtime import Cluster, ray_session, versions
from raywyck.relax import chgnet
from raywyck.relax.candidates import Effort
from raywyck.report.progress import busy, note
from raywyck.settings import ScreenSettings
from raywyck.stability.novelty import Digests, KnownSet, bundled_genes
from raywyck.stability.reference import check_fit, load_reference
from raywyck.storage import Location, digest


@dataclass(frozen=True)
class _Sampling:
    sampler: Sampler
    dropped: Digests


def screen(settings: ScreenSettings) -> dict[str, Any]:
    """Write the run folder, and return its summary. All files and settings are checked before Ray starts."""
    with busy("reading the model, the references and the inputs"):
        model = load_model(settings.model)
        criteria = _criteria(settings, model)
        source, source_identity = (
            _inputs(settings) if settings.inputs else _sampling(settings, model, criteria.known)
        )
    effort = Effort(settings.starts, settings.max_steps, settings.seed)
    run = RunFolder(Location.of(settings.out))
    with run.claimed({**source_identity, "potential": chgnet.NAME, **vars(effort)}) as check_lease:
        seconds, table = (
            run.summary().get("seconds", {}),
            run.scratch / uuid.uuid4().hex / "candidates.parquet",
        )
        with ray_session(settings.cpus) as cluster:
            cluster.check_is_shared(run.root)
            with _timed(seconds, "propose"):
                shards, lost = _propose(run, source, settings, cluster)
            n_candidates = shards[-1].end if settings.inputs else min(shards[-1].end, settings.candidates)
            with _timed(seconds, "evaluate"):
                evaluate(run, shards, effort, settings, cluster)
            with _timed(seconds, "reduce"):
                tally = reduce(run, shards, n_candidates, criteria, table, cluster)
            resources = {"cpus": cluster.count("CPU"), "gpus": cluster.count("GPU")}
        summary = {
            "format": FORMAT,
            **tally.summary(lost),
            "potential": chgnet.NAME,
            "references": [reference.identity() for reference in criteria.references],
            "model": model.digest(),
            "criteria": digest(criteria.digest(), n_candidates),
            "seconds": seconds,
            "evaluation_cpu_seconds": round(tally.seconds, 1),
            "resources": resources,
            "settings": settings.model_dump(),
            "versions": versions(),
        }
        check_lease()
        run.publish(table, summary)
    return summary


def _criteria(settings: ScreenSettings, model: Model) -> Criteria:
    references = [load_reference(name) for name in settings.reference]
    for reference in references:
        check_fit(reference, chgnet.NAME)
    digests = [model.training_genes, *([bundled_genes()] if settings.bundled_known else [])]
    known = KnownSet.of(digests, read_materials(settings.known, note) if settings.known else [])
    criteria = Criteria(references, known, settings.threshold)
    if len(set(criteria.hull_columns)) < len(references):
        raise SettingsError(
            "two further references have the same name, and so would their columns: rename one"
        )
    return criteria


def _inputs(settings: ScreenSettings) -> tuple[list[Material | Skipped], dict[str, Any]]:
    inputs = read_all(settings.inputs, note)
    return inputs, {"inputs": digest_inputs(inputs)}


def _sampling(settings: ScreenSettings, model: Model, known: KnownSet) -> tuple[_Sampling, dict[str, Any]]:
    near = [material.gene for material in read_materials(settings.near, note)] if settings.near else []
    elements = set(map(atomic_number, settings.elements))
    if unsupported := sorted(elements - set(SUPPORTED)):
        raise SettingsError(f"--elements: {chgnet.NAME} has no data for {SYMBOLS[unsupported[0]]}")
    # Giving crystals to sample around names their elements, even those that are otherwise avoided.
    allowed = elements or set(SUPPORTED) - (AVOIDED - {z for gene in near for z in gene.elements})
    dropped = np.zeros(0, np.int64) if settings.keep_known else known.all_genes
    identity = {
        "inputs": None,
        "model": model.digest(),
        **settings.model_dump(include={"keep_known", "keep_repeats"}),
        "known": digest(dropped.tobytes()),
        "elements": ",".join(SYMBOLS[z] for z in sorted(elements)) or None,
        "near": digest([gene.digest() for gene in near]) if near else None,
        "noise": settings.noise,
    }
    return _Sampling(Sampler(model, allowed, near, settings.noise, settings.seed), dropped), identity


def _propose(
    run: RunFolder, source: _Sampling | list[Material | Skipped], settings: ScreenSettings, cluster: Cluster
) -> tuple[list[Shard], dict[str, Counter[str]]]:
    """The shards, and the funnel's steps up to the candidates with their losses."""
    size = shard_size(
        settings.candidates if isinstance(source, _Sampling) else len(source), settings, cluster
    )
    if not isinstance(source, _Sampling):
        return propose_inputs(run, source, size), {"candidates": Counter()}
    shards, lost = propose_samples(run, source.sampler, source.dropped, settings, size, cluster)
    count = shards[-1].end if shards else 0
    if count < settings.candidates:
        shortage = (
            f"{settings.most_samples:,} samples gave only {count:,} of {settings.candidates:,} candidates"
        )
        if not count:
            raise InputError(
                f"{shortage} (lost: {', '.join(f'{n:,} {why}' for why, n in lost.most_common())})"
            )
        note(f"{shortage}; screening those. Raise --samples to look for more.")
    dropped = Counter({why: n for why, n in lost.items() if why in (Loss.KNOWN, Loss.REPEAT)})
    return shards, {"samples": Counter(), "valid": lost - dropped, "candidates": dropped}


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - began, 1)
