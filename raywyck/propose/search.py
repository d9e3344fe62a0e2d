"""The kind of proposer that searches for named targets, in waves that each see the results before them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from raywyck.crystal.crystal import Crystal
from raywyck.crystal.gene import Gene
from raywyck.stability.hull import System

SAME_MINIMUM = 0.001  # eV/atom


@dataclass(frozen=True)
class Proposal:
    gene: Gene  # canonical
    origin: str  # "vae", "enumeration", "variation", "exploration", or "template" and its id
    start: Crystal | None = None  # without one, the gene gets its starts as in a sweep


@dataclass(frozen=True)
class Outcome:
    """What the run's first potential made of a proposal. The last three are None if it failed."""

    gene: Gene
    origin: str
    crystal: Crystal | None
    energy_per_atom: float | None
    e_above_hull: float | None


@dataclass(frozen=True)
class Searched:
    identity: dict[str, Any]  # the options that the candidates depend on; a run folder refuses others
    method: dict[str, Any]  # the versions and digests that they depend on
    targets: Sequence[str]  # formulas, families or chemical systems, as the summary will name them
    budget: int  # about the most candidates for one target
    n_waves: int
    # Takes a target, the wave's number from 0, and the outcomes of all the target's earlier proposals.
    # It runs in workers, and must depend on nothing else.
    propose: Callable[[str, int, Sequence[Outcome]], list[Proposal]]
    systems: frozenset[System] = frozenset()  # those for which it counts as a rival search
    # These targets get one more wave, for which `propose` takes about a minute each.
    explored: Sequence[str] = ()


class _HasEnergy(Protocol):
    @property
    def energy_per_atom(self) -> float | None: ...


Result = TypeVar("Result", bound=_HasEnergy)


def distinct_by_energy(results: Iterable[Result], tolerance: float = SAME_MINIMUM) -> list[Result]:
    """Lowest first, and each over `tolerance` above the one before. Those without an energy are left out."""
    ends = [(one.energy_per_atom, one) for one in results if one.energy_per_atom is not None]
    kept, last = [], -math.inf
    for energy, one in sorted(ends, key=lambda end: end[0]):
        if last + tolerance < energy < math.inf:
            kept.append(one)
            last = energy
    return kept
