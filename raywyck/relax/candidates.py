"""From candidates to results: the starts of each, and the best of them once relaxed."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from raywyck.crystal.crystal import Cell, Crystal
from raywyck.crystal.elements import SUPPORTED
from raywyck.crystal.gene import Gene
from raywyck.crystal.symmetry import GEOMETRY_SYMPREC, find_crystal
from raywyck.errors import InputError
from raywyck.relax.engine import MAX_STEPS, Goal, relax
from raywyck.relax.potential import Potential
from raywyck.relax.starts import build_starts
from raywyck.relax.status import Status

Starts = list[Crystal] | Status  # or why there are none


@dataclass(frozen=True)
class Effort:
    """What a candidate's result depends on, besides the candidate and the potential."""

    starts: int = 1
    max_steps: int = MAX_STEPS
    seed: int = 0


@dataclass(frozen=True)
class Result:
    status: Status
    crystal: Crystal | None = None  # these two also if it did not converge: the lowest point reached
    energy_per_atom: float | None = None
    starts: int = 0
    steps: int = 0  # of all starts
    detail: str | None = None


def prepare(
    candidates: Sequence[Gene | Cell], effort: Effort, on_step: Callable[[], None] = lambda: None
) -> list[Starts]:
    """A gene gets random starts. A structure is its own one start."""
    genes = [c for c in candidates if isinstance(c, Gene) and _is_supported(c)]
    built = dict(zip(genes, build_starts(genes, effort.starts, effort.seed, on_step), strict=True))
    prepared: list[Starts] = []
    for candidate in candidates:
        if not _is_supported(candidate):
            prepared.append(Status.UNSUPPORTED_ELEMENT)
        elif isinstance(candidate, Gene):
            prepared.append(built[candidate] or Status.NOT_BUILT)
        else:
            prepared.append([_with_own_symmetry(candidate)])
    return prepared


def relax_candidates(
    prepared: Sequence[Starts],
    potential: Potential,
    effort: Effort,
    on_step: Callable[[], None] = lambda: None,
) -> list[Result]:
    """A candidate's result is its lowest start among those that ended well."""
    every_start = [start for starts in prepared if isinstance(starts, list) for start in starts]
    relaxed = iter(relax(every_start, potential, Goal(max_steps=effort.max_steps, on_step=on_step)))
    results = []
    for starts in prepared:
        if isinstance(starts, Status):
            results.append(Result(starts))
            continue
        own = list(itertools.islice(relaxed, len(starts)))
        best = min(
            own, key=lambda r: (r.status != Status.OK, r.status != Status.NOT_CONVERGED, r.energy_per_atom)
        )
        result = Result(best.status, starts=len(own), steps=sum(r.steps for r in own))
        if best.status in (Status.OK, Status.NOT_CONVERGED):
            result = replace(result, crystal=best.crystal, energy_per_atom=best.energy_per_atom)
        results.append(result)
    return results


def _is_supported(candidate: Gene | Cell) -> bool:
    return set(candidate.elements if isinstance(candidate, Gene) else candidate.numbers) <= set(SUPPORTED)


def _with_own_symmetry(cell: Cell) -> Crystal:
    try:
        return find_crystal(cell, GEOMETRY_SYMPREC)
    except InputError:
        return cell.without_symmetry()
