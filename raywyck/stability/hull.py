"""The convex hull of a reference's phases, and signed energies above it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.optimize import linprog

from raywyck.crystal.elements import SYMBOLS
from raywyck.errors import InputError

Amounts = Mapping[int, float]  # atoms by atomic number, in any unit
Composition = tuple[tuple[int, float], ...]  # atomic numbers in order, with their fractions


def composition(amounts: Amounts) -> Composition:
    total = sum(amounts.values())
    return tuple((z, round(amounts[z] / total, 12)) for z in sorted(amounts))


class Hull:
    def __init__(self, phases: Iterable[tuple[Amounts, float]]) -> None:
        """From each phase's amounts and energy per atom."""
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

    def energy_above(self, amounts: Amounts, energy_per_atom: float) -> float:
        """In eV/atom, negative below the hull. Raises if the hull does not span the chemical system."""
        if missing := [SYMBOLS[z] for z in amounts if (z,) not in self._spans]:
            raise InputError(f"the reference has no elemental {', '.join(missing)}")
        elements, target = zip(*composition(amounts), strict=True)
        blocks = []
        for system in self._subsystems(elements):
            table = self._table(system)
            block = np.zeros((len(table), len(elements) + 1))
            block[:, [*map(elements.index, system), -1]] = table
            blocks.append(block)
        phases = np.concatenate(blocks)
        mixture = linprog(phases[:, -1], A_eq=phases[:, :-1].T, b_eq=target, options={"presolve": False})
        return energy_per_atom - float(mixture.fun)

    def _table(self, system: tuple[int, ...]) -> np.ndarray:
        """A row for each phase of exactly these elements: their fractions, and the energy."""
        return self._values[slice(*self._spans[system])].reshape(-1, len(system) + 1)

    def _subsystems(self, elements: tuple[int, ...]) -> list[tuple[int, ...]]:
        if 2 ** len(elements) > len(self._spans):
            return list(filter(set(elements).issuperset, self._spans))
        subsets = (s for size in range(len(elements)) for s in itertools.combinations(elements, size + 1))
        return [system for system in subsets if system in self._spans]
