"""The options for one round: genes from each source, with their chances. Workers make them."""

import itertools
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray

from raywyck.crystal.crystal import Crystal
from raywyck.crystal.elements import SYMBOLS, by_position_in_formula
from raywyck.crystal.gene import Gene
from raywyck.propose.campaign.contest import chances_to_survive
from raywyck.propose.campaign.features import Describer, Measured
from raywyck.propose.campaign.forecast import Forecaster
from raywyck.propose.campaign.rivals import has_templates, likely_genes
from raywyck.propose.constraints import Constraints
from raywyck.propose.encoding import encode
from raywyck.propose.near import Substituter
from raywyck.propose.proposer import Sampled
from raywyck.propose.selection import PASSED
from raywyck.stability.chemistry import is_unbalanced_salt, missing_binaries
from raywyck.stability.hits import ON_HULL, SUSPECT_BELOW
from raywyck.stability.hull import Composition, Hull, Phase, System, composition
from raywyck.stability.novelty import Digests, bundled_genes, contains
from raywyck.starts.analogues import template_starts
from raywyck.starts.library import Library

SUBSTITUTIONS = 2048  # drawn in one task

_SAMPLES_KEPT = 1024  # of a block of the VAE, by the ranker's score
# How many of a system's genes the ranker weighs, and how many of those it passes on to the forecast.
_BINARY_GENES, _OTHER_GENES = (60, 16), (160, 36)


@dataclass(frozen=True, eq=False)
class Option:
    gene: Gene
    origin: str
    features: NDArray[np.float32]
    height: float  # predicted, above the reference's hull
    phase: Phase  # with its predicted energy
    width: float  # of that prediction's error
    chance: float  # that it lowers the run's hull, or lies on it; for a rival, also beside the other rivals
    worth: float  # the chance that it is also a contender of the chemistry asked for
    start: Crystal | None = None


@dataclass(frozen=True)
class Knowledge:
    """All that a round is chosen from. It is fixed once the round starts."""

    sampled: Sampled
    describer: Describer
    constraints: Constraints
    forecaster: Forecaster
    measured: Measured | None
    reference: Hull
    hull: Hull  # with the run's trusted results
    tried: Digests
    parents: Sequence[tuple[str, str]]  # the ids and the crystals of contenders
    seed: int
    is_varied: bool

    def samples(self, block: int) -> list[Option]:
        table = self.sampled.block(block)
        table = table.filter(table["code"].to_numpy() == PASSED).sort_by([("score", "descending")])
        rows = table[:_SAMPLES_KEPT].select(["space_group", "sites"]).to_pylist()
        genes = [Gene.parse(row["space_group"], row["sites"]) for row in rows]
        return self._options(self._untried(dict.fromkeys(genes, "vae")))

    def substitutions(self, block: int) -> list[Option]:
        parents = [
            (name, crystal.gene)
            for name, crystal in self._parents
            if self.constraints.has_shape_of(crystal.gene)
        ]
        if not parents:
            return []
        drawn = Substituter(parents, self.constraints, self.seed).sample(block, SUBSTITUTIONS)
        origins = {gene: origin for gene, origin in drawn if isinstance(gene, Gene)}
        return self._options(self._untried(origins), has_start=True)

    def rivals(self, systems: Sequence[System], expected: Hull, breadth: int = 1) -> list[Option]:
        """`expected` are phases of their subsystems that have yet to be relaxed."""
        origins = {gene: f"rival {name_of(s)}" for s in systems for gene in self._likely_rivals(s, breadth)}
        if not (options := self._options(origins)):
            return []
        settled = [
            (dict(fractions), energy)
            for hull in (self.hull, expected)
            for fractions, energy in hull.phases(
                sorted({p for s in systems for p in hull.subsystems(s)})
            ).items()
        ]
        widths = torch.tensor([option.width for option in options])
        chances = chances_to_survive(settled, [option.phase for option in options], widths).tolist()
        # Those that never survive keep their order, by a trace of the chance that they had alone.
        return [
            replace(
                one,
                chance=chance + 1e-3 * one.chance,
                worth=one.worth * min(chance / max(one.chance, 1e-9), 1),
            )
            for one, chance in zip(options, chances, strict=True)
        ]

    def _likely_rivals(self, system: System, breadth: int) -> list[Gene]:
        """Among the genes with the most votes, those that the ranker puts lowest."""
        considered, kept = (
            breadth * count for count in (_BINARY_GENES if len(system) == 2 else _OTHER_GENES)
        )
        in_reference = self.reference.phases(s for s in self.reference.subsystems(system) if s == system)
        voted = likely_genes(self.describer.library, system, self.constraints.max_atoms)
        genes = list(
            itertools.islice(filter(partial(self._is_rival, in_reference=in_reference), voted), considered)
        )
        if not genes:
            return []
        heights = self.describer.ranker.guess(encode(genes, self.describer.n_slots)).e_above_hull
        return [genes[index] for index in heights.argsort(stable=True)[:kept].tolist()]

    def can_search(self, system: System) -> bool:
        """Whether there are templates for it and for each of its subsystems."""
        library, max_atoms = self.describer.library, self.constraints.max_atoms
        return all(has_templates(library, size, max_atoms) for size in range(2, len(system) + 1))

    def with_start(self, option: Option) -> Option:
        """A substitution begins from the geometry of the contenders that are most like it."""
        if not option.origin.startswith("template"):
            return option
        return replace(option, start=next(iter(template_starts(self._own_library, option.gene, 1)), None))

    @cached_property
    def _parents(self) -> list[tuple[str, Crystal]]:
        return [(name, Crystal.from_json(crystal)) for name, crystal in self.parents]

    @cached_property
    def _own_library(self) -> Library:
        return Library.of(self._parents)

    @cached_property
    def _mp_genes(self) -> Digests:
        return bundled_genes()

    def _is_rival(self, gene: Gene, in_reference: Container[Composition]) -> bool:
        """A known crystal is relaxed too, unless it is MP's and the reference has its composition."""
        digest = np.array(gene.digest())
        is_covered = contains(self._mp_genes, digest) and composition(gene.amounts) in in_reference
        return not (is_covered or contains(self.tried, digest))

    def _is_untried(self, gene: Gene) -> bool:
        digests = np.array([gene.digest()])
        return not (contains(self.tried, digests) | self.sampled.knows([gene], digests)).item()

    def _untried(self, origins: dict[Gene, str]) -> dict[Gene, str]:
        return {gene: origin for gene, origin in origins.items() if self._is_untried(gene)}

    def _options(self, origins: dict[Gene, str], has_start: bool = False) -> list[Option]:
        if not (genes := [gene for gene in origins if not self.reference.gap(gene.amounts)]):
            return []
        features = self.describer.features(genes, self.measured, has_start)
        forecast, compositions = (
            self.forecaster(torch.from_numpy(features)),
            [(g.amounts, 0.0) for g in genes],
        )
        depths = [torch.tensor(hull.energies_above(compositions)) for hull in (self.reference, self.hull)]
        chances = forecast.chance_under(depths[0] - depths[1] + ON_HULL)
        worths = (chances - forecast.chance_under(torch.tensor(SUSPECT_BELOW))) * forecast.soundness.sigmoid()
        is_unwanted = [
            any(choices.isdisjoint(a) for choices in self.constraints.required)
            or is_unbalanced_salt(a)
            or bool(missing_binaries(a, self.reference))
            for a, _ in compositions
        ]
        worths = worths.clamp(min=0).masked_fill(torch.tensor(is_unwanted), 0)
        phases = zip((a for a, _ in compositions), (forecast.heights - depths[0]).tolist(), strict=True)
        columns = (
            features,
            forecast.heights.tolist(),
            phases,
            *(c.tolist() for c in (forecast.widths, chances, worths)),
        )
        return [Option(gene, origins[gene], *values) for gene, *values in zip(genes, *columns, strict=True)]


def name_of(system: System) -> str:
    return "-".join(SYMBOLS[z] for z in sorted(system, key=by_position_in_formula))
