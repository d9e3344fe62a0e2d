"""A formula search with a last wave of exploration: which formulas get it, for how long, and with what."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from raywyck.crystal.families import expand
from raywyck.crystal.gene import text_digest
from raywyck.engine.evaluation import AnyPotential
from raywyck.potentials.spec import PotentialSpec
from raywyck.propose.enumeration import Enumeration
from raywyck.propose.formula_search import SPENT_AFTER_WAVE, USUAL_MAX_ATOMS, FormulaSearch
from raywyck.propose.search import Outcome, Proposal, distinct_by_energy
from raywyck.propose.substitution import support

# The usual rounds, for each candidate of the budget, grow as the templates' support falls between these.
_SUPPORTS, _ROUNDS = (-8.0, -2.0), (0.4, 0.0)
_SHARE_OF_A_SMALL_CELL = 0.5  # of those rounds. With fewer, it would seldom get as far as a full round.
_PROPOSALS = 6
_MOST_ELEMENTS = 7  # The surrogate's coefficients grow with the cube of their number.


@dataclass(frozen=True)
class Explorer:
    search: FormulaSearch
    potential: PotentialSpec
    given_rounds: int | None

    def rounds(self, formula: str) -> int:
        (amounts,) = expand(formula)
        if len(amounts) > _MOST_ELEMENTS or not amounts.keys() <= self.potential.elements:
            return 0
        if self.given_rounds is not None:
            return self.given_rounds
        limits = self.search.limits(formula)
        asked_for = sum(amounts.values()) * max(limits.formula_units, default=limits.max_atoms)
        size = np.clip(min(asked_for, limits.max_atoms) / USUAL_MAX_ATOMS, _SHARE_OF_A_SMALL_CELL, 1)
        votes = support(self.search.library, amounts, limits)
        return int(self.search.budget * size * np.interp(votes, _SUPPORTS, _ROUNDS))

    def propose(self, formula: str, wave: int, outcomes: Sequence[Outcome]) -> list[Proposal]:
        if wave < len(SPENT_AFTER_WAVE):
            return self.search.propose(formula, wave, outcomes)
        from raywyck.propose.exploration import explore  # slow to import, and most searches never need it

        (amounts,) = expand(formula)
        found = explore(
            [outcome.crystal for outcome in distinct_by_energy(outcomes) if outcome.crystal],
            Enumeration(amounts, self.search.limits(formula), self.search.library),
            self._loaded,
            self.rounds(formula),
            np.random.default_rng([self.search.seed, text_digest(formula) % 2**64]),
        )
        lowest = [one.crystal for one in found[:_PROPOSALS]]
        return [Proposal(crystal.gene.canonical(), "exploration", crystal) for crystal in lowest]

    @cached_property
    def _loaded(self) -> AnyPotential:
        return self.potential.make(torch.device("cpu"))
