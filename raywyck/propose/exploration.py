"""Exploration: the search for a formula's structures where templates are of little help.

In each round a surrogate is fitted to all that the potential has said of the formula, and thousands of minima
are visited on it: in fresh genes, of which the best get ever longer walks, and around the lowest crystals so
far. The potential evaluates the lowest of them, and relaxes those that still look good.
"""

import math
import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from raywyck.crystal.crystal import Crystal
from raywyck.crystal.gene import Gene
from raywyck.crystal.groups import group
from raywyck.engine.batch import N_STRAINS, Batch, unpack
from raywyck.engine.evaluation import AnyPotential
from raywyck.engine.relaxation import Goal, Relaxed, relax
from raywyck.engine.single_points import evaluate_crystals
from raywyck.engine.status import Status
from raywyck.propose.enumeration import Enumeration, n_free_parameters
from raywyck.starts.packings import random_crystals
from raywyck.starts.spheres import soft_spheres
from raywyck.surrogate.fit import Fit
from raywyck.surrogate.hopping import Landscape, hop

MOST_SITES = 32  # A larger asymmetric unit is too slow to explore.
_MANY_SITES, _ENOUGH_FREEDOM = 18, 30

# What a full round does.
_GENES, _ELITE, _EVALUATED, _RELAXED = 80, 6, 30, 8
_SHORT_WALK, _LONG_WALK, _ELITE_WALK = 30, 120, 80  # evaluations for each free parameter
_FIRST_ROUND = 0.125  # of a full one. Each is twice the one before, since the first surrogates are poor.

_SEEDS, _FIRST_PACKINGS, _FIRST_RELAXED = 6, 30, 10
_GLANCE, _CLOSER_LOOK = Goal(max_steps=8), Goal(max_steps=50, least_gain=1e-4)
_WORTH_A_CLOSER_LOOK = 0.04  # eV/atom above the lowest
_GAIN_FROM_FORCES = 0.1  # eV/atom that a relaxation gains for a mean square force of 1 eV^2/A^2
_RATTLE = 0.05  # A; the forces that it causes teach the fit how stiff a minimum is
_SAME_ENERGY, _SAME_MINIMUM = 0.0003, 0.002  # eV/atom
_CONFIRMATIONS = 3  # full rounds in which fresh genes reach the lowest minimum, after which the search ends


class Minimum(NamedTuple):
    energy: float  # eV/atom
    crystal: Crystal
    is_fresh: bool = False  # It was reached from a random start, not from an earlier minimum.


class Exploration:
    def __init__(
        self,
        seeds: Sequence[Crystal],
        enumeration: Enumeration,
        potential: AnyPotential,
        generator: np.random.Generator,
    ) -> None:
        """`seeds` are the formula's results so far, lowest first."""
        self._seeds = [seed for seed in seeds if len(seed.coordinates) <= MOST_SITES]
        self._enumeration, self._potential, self._generator = enumeration, potential, generator
        self._minima: list[Minimum] = []

    def run(self, rounds: int) -> list[Minimum]:
        """The distinct minima that it finds beyond those of the seeds, lowest first."""
        if not (genes := self._draw(_FIRST_PACKINGS)):
            return []
        spheres = soft_spheres()
        self._volume = spheres.volume_per_atom(genes[0])
        self._fit = Fit(genes[0].elements, spheres.contacts(genes[0]), self._volume)
        self._begin(genes)
        given, fresh = list(self._minima), list[float]()  # the latter has each full round's lowest
        for number in range(rounds):
            found = self._round(share := min(_FIRST_ROUND * 2**number, 1))
            if share == 1:
                fresh.append(min((one.energy for one in found if one.is_fresh), default=np.inf))
            if sum(energy < self._lowest + _SAME_MINIMUM for energy in fresh) >= _CONFIRMATIONS:
                break
        return [
            one
            for one in _distinct(self._minima, _SAME_ENERGY)
            if all(abs(one.energy - old.energy) > _SAME_ENERGY for old in given)
        ]

    @property
    def _lowest(self) -> float:
        return min((one.energy for one in self._minima), default=np.inf)

    def _begin(self, genes: Sequence[Gene]) -> None:
        packed = [one.crystal for one in self._from_random_starts(self._fit.packing_only(), genes)]
        nearer = [end.crystal for end in relax(packed[:_FIRST_RELAXED], self._potential, _GLANCE)]
        self._evaluate(packed + nearer + self._rattled(self._seeds[: 4 * _SEEDS]))
        self._relax([Minimum(np.nan, seed) for seed in self._seeds[:_SEEDS]])

    def _round(self, share: float) -> list[Minimum]:
        landscape = self._fit.landscape()
        walkers = self._from_random_starts(landscape, self._draw(max(round(share * _GENES), _FIRST_PACKINGS)))
        for effort, one_in in ((_SHORT_WALK, 2.5), (_LONG_WALK, 6)):
            walkers.sort(key=_energy)
            going = walkers[: math.ceil(len(walkers) / one_in)]
            walked = hop(landscape, [one.crystal for one in going], share * effort, self._generator)
            walkers[: len(going)] = [Minimum(*end, is_fresh=True) for end in walked]
        if elite := _distinct(self._minima, _SAME_MINIMUM)[: 3 * _ELITE]:
            chosen = [elite[int(len(elite) * draw**2)].crystal for draw in self._generator.random(_ELITE)]
            walked = hop(landscape, chosen, share * _ELITE_WALK, self._generator, must_leave=True)
            walkers += [Minimum(*end) for end in walked]
        lowest = _distinct(walkers, _SAME_ENERGY)[:_EVALUATED]
        hopes = self._evaluate([one.crystal for one in lowest])
        return self._relax(
            [lowest[i] for i in np.argsort(hopes)[: max(round(share * _RELAXED), _RELAXED // 2)]]
        )

    def _draw(self, count: int) -> list[Gene]:
        """Up to that many. Walks end lowest in small groups with many free parameters, since such a gene
        also holds the structures of its supergroups."""
        generator = random.Random(int(self._generator.integers(2**63)))
        genes = [g for g in self._enumeration.draw(5 * count, generator) if len([*g]) <= MOST_SITES]
        return generator.choices(genes, list(map(_promise, genes)), k=count) if genes else []

    def _from_random_starts(self, landscape: Landscape, genes: Sequence[Gene]) -> list[Minimum]:
        starts = [
            start for gene in genes for start in random_crystals(gene, self._volume, 1, self._generator)
        ]
        ends = hop(landscape, starts, 0, self._generator, scatter=True)
        return [Minimum(energy, crystal, is_fresh=True) for energy, crystal in ends if energy < np.inf]

    def _evaluate(self, crystals: Sequence[Crystal]) -> list[float]:
        """Teaches the fit, and returns a guess at the energy that each would relax to."""
        points = evaluate_crystals(crystals, self._potential)
        self._fit.add(crystals, points)
        return [
            np.inf
            if point.energy is None or point.forces is None
            else point.energy / crystal.gene.n_atoms
            - _GAIN_FROM_FORCES * np.square(point.forces).sum(axis=1).mean()
            for crystal, point in zip(crystals, points, strict=True)
        ]

    def _relax(self, starts: Sequence[Minimum]) -> list[Minimum]:
        """Those that stay high get a few steps only."""
        ends = relax([one.crystal for one in starts], self._potential, _GLANCE)
        ceiling = (
            min([self._lowest, *(end.energy_per_atom for end in ends if _is_sound(end))])
            + _WORTH_A_CLOSER_LOOK
        )
        low = [i for i, end in enumerate(ends) if _is_sound(end) and end.energy_per_atom < ceiling]
        for i, end in zip(
            low, relax([ends[i].crystal for i in low], self._potential, _CLOSER_LOOK), strict=True
        ):
            ends[i] = end
        found = [
            Minimum(end.energy_per_atom, end.crystal, start.is_fresh)
            for start, end in zip(starts, ends, strict=True)
            if _is_sound(end)
        ]
        self._evaluate(self._rattled([one.crystal for one in found]))
        self._minima += found
        return found

    def _rattled(self, crystals: Sequence[Crystal]) -> list[Crystal]:
        if not crystals:
            return []
        batch = Batch.pack(crystals, torch.device("cpu"))
        steps = self._generator.normal(0, _RATTLE, (len(batch), batch.n_parameters))
        steps[:, :N_STRAINS] /= 5
        return unpack(crystals, batch.lattice.numpy(), batch.moved(torch.from_numpy(steps)))


def _promise(gene: Gene) -> float:
    freedom = min(n_free_parameters(gene) + 3, _ENOUGH_FREEDOM)
    return freedom / len(group(gene.space_group).rotations) ** 0.7 / max(len([*gene]) / _MANY_SITES, 1) ** 4


def _energy(minimum: Minimum) -> float:
    return minimum.energy


def _is_sound(end: Relaxed) -> bool:
    return end.status in (Status.OK, Status.NOT_CONVERGED)


def _distinct(minima: Iterable[Minimum], tolerance: float) -> list[Minimum]:
    """Lowest first, judged by their energies alone."""
    kept: list[Minimum] = []
    for one in sorted(minima, key=_energy):
        if one.energy < np.inf and (not kept or one.energy > kept[-1].energy + tolerance):
            kept.append(one)
    return kept
