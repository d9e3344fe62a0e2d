"""The order in which a formula's results are offered as guesses at a crystal of MP-20.

Many of its crystals are metastable, so the lowest result is a poor guess. The constants are those of a
conditional logit, fitted to 1,500 crystals of the validation split.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from gene_ranker import GeneRanker
from pymatgen.core import Structure
from pymatgen.core.structure_matcher import StructureMatcher

from raywyck.crystal.gene import Gene
from raywyck.files.cif import read_cif
from raywyck.propose.regrouping import regroup, reorder
from raywyck.propose.substitution import Limits, substitute, support

# Log odds for the log of the votes, for the log of the volume, and for log(1 + height / SCALE), where the
# height is above the lowest result. That counts for less, the more support the templates give the formula.
PER_VOTES, PER_VOLUME, PER_HEIGHT, PER_HEIGHT_AND_SUPPORT = 0.63, -2.8, -0.98, 0.21
SCALE = 0.02  # eV/atom
SUPPORTS = (-8.0, 4.0)  # the range in which that holds
UNRANKED = -1.0  # added to the log of the votes where the ranker does not judge a template
WITHOUT_VOTES = -12.0  # in place of their log, for a row that no template proposed
CONTENDERS = 6  # the rows with the most votes. Other repeats are dropped without a look.

Row = dict[str, Any]


def likeliest(rows: Sequence[Row], ranker: GeneRanker, amounts: Mapping[int, int], units: int) -> list[Row]:
    """Of each set of repeats, the one with the most votes. It has the energy of the set's unique row, which
    is the one that was refined."""
    all_votes = support(ranker.library, amounts, Limits(formula_units=[units]))
    votes = _ranked_votes(ranker, amounts, units, len(rows), all_votes)

    def votes_for(row: Row) -> float:
        return votes.get((row["origin"], row["sites"]), WITHOUT_VOTES)

    @cache
    def structure(cif: str) -> Structure:
        return read_cif(cif).to_pymatgen()

    relaxed = [row for row in rows if row["e_above_hull"] is not None]
    unique, matcher = [row for row in relaxed if row["unique"]], StructureMatcher()
    leaders = list(unique)
    for repeat in (
        row for row in sorted(relaxed, key=votes_for, reverse=True)[:CONTENDERS] if not row["unique"]
    ):
        in_turn = sorted(
            range(len(unique)), key=lambda i: unique[i]["relaxed_sites"] != repeat["relaxed_sites"]
        )
        for i in in_turn:
            if matcher.fit(structure(unique[i]["cif"]), structure(repeat["cif"])):
                leaders[i] = max(leaders[i], repeat, key=votes_for)
                break
    lowest = min((row["e_above_hull"] for row in unique), default=0.0)
    per_height = PER_HEIGHT + PER_HEIGHT_AND_SUPPORT * np.clip(all_votes, *SUPPORTS)
    odds = [
        PER_VOTES * votes_for(leader)
        + PER_VOLUME * math.log(row["volume_per_atom"])
        + per_height * math.log1p((row["e_above_hull"] - lowest) / SCALE)
        for leader, row in zip(leaders, unique, strict=True)
    ]
    return [leaders[i] for i in sorted(range(len(leaders)), key=lambda i: -odds[i])]


def _ranked_votes(
    ranker: GeneRanker, amounts: Mapping[int, int], units: int, count: int, all_votes: float
) -> dict[tuple[str, str], float]:
    """Logarithms, by origin and sites. The ranker shares `all_votes` out anew between the genes."""
    library, limits = ranker.library, Limits(formula_units=[units])
    shares = ranker.log_shares({z: units * amount for z, amount in amounts.items()})
    substituted, of_gene = substitute(library, amounts, count, limits), defaultdict[Gene, list[float]](list)
    for one in substituted:
        of_gene[one.proposal.gene].append(one.score)
    shifts = {
        gene: all_votes + shares[gene] - np.logaddexp.reduce(scores)
        for gene, scores in of_gene.items()
        if gene in shares
    }
    others = regroup(library, amounts, count // 2, limits) + reorder(library, amounts, 3, limits)
    votes = [(one.proposal, one.score + shifts.get(one.proposal.gene, UNRANKED)) for one in substituted]
    votes += [(one.proposal, one.score + UNRANKED) for one in others]
    return {(proposal.origin, proposal.gene.sites): score for proposal, score in reversed(votes)}
