"""A campaign's settings, and what it knows at the start of a round."""

from dataclasses import dataclass
from typing import Any

from raywyck.errors import SettingsError
from raywyck.propose import sweep
from raywyck.propose.campaign import forecast
from raywyck.propose.campaign.experience import Experience
from raywyck.propose.campaign.features import Describer
from raywyck.propose.campaign.options import Knowledge
from raywyck.propose.campaign.rivals import has_templates
from raywyck.propose.constraints import Constraints
from raywyck.propose.proposer import Request, Sampled
from raywyck.stability.hull import Hull
from raywyck.starts import analogues
from raywyck.starts.library import load_library
from raywyck.storage import digest

VERSION = 2  # raise it when a change gives a campaign other rounds

_MOST_PARENTS = 2000  # the latest contenders
_EPOCHS, _LEARNING_RATE = 8, 2e-3


@dataclass(frozen=True)
class Campaign:
    identity: dict[str, Any]  # the options that the candidates depend on; a run folder refuses others
    method: dict[str, Any]  # the versions and digests that they depend on
    sampled: Sampled
    describer: Describer
    constraints: Constraints
    seed: int
    learns: bool
    is_varied: bool

    def knowledge(self, experience: Experience, reference: Hull) -> Knowledge:
        forecaster, measured = forecast.bundled_forecaster(), experience.measured if self.learns else None
        return Knowledge(
            self.sampled,
            self.describer,
            self.constraints,
            forecaster.fitted(measured, _EPOCHS, _LEARNING_RATE) if measured else forecaster,
            measured,
            reference,
            experience.hull,
            experience.tried,
            [(contender.id, contender.crystal) for contender in experience.contenders[-_MOST_PARENTS:]],
            self.seed,
            self.is_varied,
        )


def proposer(request: Request) -> Campaign | None:
    settings, model = request.settings, request.model
    if not settings.rounds:
        return None
    if not model.ranker:
        raise SettingsError(
            "--rounds needs a model that ranks: train it with --energies, or use the bundled one"
        )
    if not (library := load_library(settings.templates, settings.bundled_templates)):
        raise SettingsError("--rounds needs templates: give --templates, or keep the bundled ones")
    sampled = sweep.proposer(request)
    # A sweep's folder holds no rounds, so the one cannot go on as the other. Their number may change.
    identity = sampled.identity | {"rounds": "some", "learn": settings.learn}
    method = {
        "version": VERSION,
        "sweep": sampled.method,
        "templates": digest(analogues.method_digest(), library.digest()),
        "forecast": digest(forecast.WEIGHTS.read()),
    }
    describer = Describer(model.ranker, model.vae.architecture.n_slots, library, sampled.known)
    constraints = Constraints.of(settings, model, [], request.elements)
    if not has_templates(library, 2, constraints.max_atoms):
        raise SettingsError(
            f"--rounds needs binary templates of up to {constraints.max_atoms} atoms, for rivals"
        )
    return Campaign(
        identity, method, sampled, describer, constraints, settings.seed, settings.learn, settings.variety
    )
