"""The convex hull of a reference's phases, and signed energies above it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import block_diag

from raywyck.crystal.elements import SYMBOLS

Amounts = Mapping[int, float]  # atoms by atomic number, in any unit
Composition = tuple[tuple[int, float], ...]  # atomic numbers in order, with their fractions
Phase = tuple[Amounts, float]  # with its energy per atom

_AT_ONCE = 100
_SOLVER = {"presolve": False, "dual_feasibility_tolerance": 1e-9, "primal_feasibility_tolerance": 1e-9}


def composition(amounts: Amounts) -> Composition:
    total = sum(amounts.values())
    return tuple((z, round(amounts[z] / total, 12)) for z in sorted(amounts))


class Hull:
    def __init__(self, phases: Iterable[Phase]) -> None:
        lowest: dict[Composition, float] = {}
        for amounts, energy in phases:
            key = composition(amounts)
            lowest[key] = min(energy, lowest.get(key, energy))
        rows = defaultdict(list)
        for key, energy in sorted(lowest.items()):
            system, fractions = zip(*key, strict=True)
            rows[system].append((*fractions, energy))
        # Two flat tables, because tens of thousands of small arrays are slow to send to a worker.
        self._values = np.array([value for table in rows.values() for row in table for value in row])
        ends = itertools.accumulate(len(table) * (len(system) + 1) for system, table in rows.items())
        self._spans: dict[tuple[int, ...], tuple[int, int]] = dict(
            zip(rows, itertools.pairwise([0, *ends]), strict=True)
        )

    def phases(self) -> dict[Composition, float]:
        """The lowest energy per atom at each composition."""
        return {
            tuple(zip(system, fractions, strict=True)): energy
            for system in self._spans
            for *fractions, energy in self._table(system).tolist()
        }

    @cached_property
    def in_binaries(self) -> set[int]:
        """The elements that are in a binary phase."""
        return {z for system in self._spans if len(system) == 2 for z in system}

    def richest(self, element: int, other: int) -> float:
        """The largest fraction of `element` in a binary phase with `other`; 0 if there is none."""
        system = (min(element, other), max(element, other))
        return self._table(system)[:, system.index(element)].max() if system in self._spans else 0.0

    def gap(self, amounts: Amounts) -> str | None:
        """Why the hull does not span this chemical system, if it does not."""
        missing = [SYMBOLS[z] for z in amounts if (z,) not in self._spans]
        return f"the reference has no elemental {', '.join(missing)}" if missing else None

    def energies_above(self, phases: Sequence[Phase]) -> list[float | None]:
        """In eV/atom, negative below the hull. None where there is a `gap`."""
        spanned = [i for i, (amounts, _) in enumerate(phases) if not self.gap(amounts)]
        found: list[float | None] = [None] * len(phases)
        for i, (rivals, shares) in zip(spanned, self.mixtures([phases[i][0] for i in spanned]), strict=True):
            found[i] = phases[i][1] - float(shares @ rivals[:, -1])
        return found

    def mixtures(self, targets: Sequence[Amounts]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each target that has no `gap`: its system's phases, as `_phases_within` gives them, and each
        one's share of the atoms in the lowest mixture."""
        for first in range(0, len(targets), _AT_ONCE):
            yield from self._lowest_mixtures(targets[first : first + _AT_ONCE])

    def _lowest_mixtures(self, targets: Sequence[Amounts]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One linear program for them all, with a block for each, since setting one up costs most."""
        blocks, fractions = [], list[float]()
        for amounts in targets:
            elements, target = zip(*composition(amounts), strict=True)
            blocks.append(self._phases_within(elements))
            fractions += target
        energies = np.concatenate([block[:, -1] for block in blocks])
        mixing = block_diag([block[:, :-1].T for block in blocks], format="csc")
        solution = linprog(energies, A_eq=mixing, b_eq=fractions, method="highs-ds", options=_SOLVER)
        return zip(blocks, np.split(solution.x, np.cumsum([*map(len, blocks[:-1])], dtype=int)), strict=True)

    def _phases_within(self, elements: tuple[int, ...]) -> np.ndarray:
        """A row for each phase of the chemical system: its fractions of these elements, and its energy."""
        tables = [(system, self._table(system)) for system in self.subsystems(elements)]
        phases, row = np.zeros((sum(len(table) for _, table in tables), len(elements) + 1)), 0
        for system, table in tables:
            phases[row : row + len(table), [*map(elements.index, system), -1]] = table
            row += len(table)
        return phases

    def _table(self, system: tuple[int, ...]) -> np.ndarray:
        """A row for each phase of exactly these elements: their fractions, and the energy."""
        return self._values[slice(*self._spans[system])].reshape(-1, len(system) + 1)

    def subsystems(self, elements: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Those that have a phase. `elements` are in ascending order."""
        if 2 ** len(elements) > len(self._spans):
            return list(filter(set(elements).issuperset, self._spans))
        subsets = (s for size in range(len(elements)) for s in itertools.combinations(elements, size + 1))
        return [system for system in subsets if system in self._spans]
