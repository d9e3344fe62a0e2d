"""What a stage is made of, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch

from raywyck import engine
from raywyck.potentials.spec import PotentialSpec
from raywyck.stability.hits import Mask
from raywyck.stages.relaxer import Relaxer, RelaxSettings, Result, Starts
from raywyck.stages.rows import Measurement, Row
from raywyck.storage import digest

OnStep = Callable[[], None]  # a sign of life, without which the watchdog ends the process

_MOST_LOADED = 3  # potentials: a run's first, its refiner and its confirmer
_loaded: dict[tuple[str, torch.device], Relaxer] = {}


@dataclass(frozen=True)
class Worker:
    """The process in which a stage measures."""

    device: torch.device
    on_step: OnStep = lambda: None

    def relaxer(self, spec: PotentialSpec) -> Relaxer:
        """It stays loaded in this process, for later shards and stages."""
        if (spec.name, self.device) not in _loaded:
            if len(_loaded) >= _MOST_LOADED:
                del _loaded[next(iter(_loaded))]
            _loaded[spec.name, self.device] = Relaxer(spec, self.device)
            self.on_step()
        return _loaded[spec.name, self.device]

    def relax(self, starts: Sequence[Starts], spec: PotentialSpec, settings: RelaxSettings) -> list[Result]:
        return self.relaxer(spec)(starts, settings, self.on_step)


def rows_as_they_are(rows: Sequence[Row], on_step: OnStep) -> Sequence[Row]:
    return rows


@dataclass(frozen=True)
class Method:
    """How one kind of measurement is made. Its name and settings key its records."""

    name: str
    settings: Mapping[str, Any]  # all that a measurement depends on besides its row, versions included
    measure: Callable[[Sequence[Any], Worker], list[Measurement]]  # takes what `prepare` gives
    potential: PotentialSpec | None = None
    # The part of the work that needs no potential. CPU tasks do it for a GPU's actor.
    prepare: Callable[[Sequence[Row], OnStep], Sequence[Any]] = rows_as_they_are


@dataclass(frozen=True)
class Stage:
    method: Method
    # Takes a row for each of the run's candidates, with the columns of `runs.survey.STANDING`, `unique` and
    # `rank`, which is infinite unless `needs_ranks` fills it.
    choose: Callable[[pa.Table], Mask]
    apply: Callable[[Sequence[Row], Sequence[Measurement]], list[Row]]
    unit: str  # of its progress, such as "crystals released"
    moves_crystals: bool = True  # if so, the results are described and compared again after it
    needs_ranks: bool = False  # if so, each hit's `rank` is its place in the summary's order so far


def method_digest(name: str, settings: Mapping[str, Any]) -> str:
    return digest(name, dict(settings))


def engine_settings(spec: PotentialSpec, settings: RelaxSettings) -> dict[str, Any]:
    """What any relaxation depends on."""
    plateaus = {"least_gain": spec.least_gain} if spec.least_gain else {}
    return {"engine": engine.VERSION, "potential": spec.name, "max_steps": settings.max_steps, **plateaus}
