"""The order in which a formula's results are offered as guesses at a crystal of MP-20.

Many of its crystals are metastable, so the lowest result is a poor guess. The constants are those of a
conditional logit, fitted to 1,500 crystals of the validation split.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from pymatgen.core import Structure
from pymatgen.core.structure_matcher import StructureMatcher

from raywyck.files.cif import read_cif
from raywyck.propose.regrouping import regroup, reorder
from raywyck.propose.substitution import Limits, substitute
from raywyck.starts.library import Library

PER_VOTES, PER_ENERGY = 0.64, 1.6  # log odds for the log of the votes, and for that of 1 + height / SCALE
SCALE = 0.02  # eV/atom
WITHOUT_VOTES = -12.0  # in place of their log, for a row that no template proposed
CONTENDERS = 6  # the rows with the most votes. Other repeats are dropped without a look.

Row = dict[str, Any]


def likeliest(rows: Sequence[Row], library: Library, amounts: Mapping[int, int], units: int) -> list[Row]:
    """Of each set of repeats, the one with the most votes. It has the energy of the set's unique row, which
    is the one that was refined."""
    limits, votes = Limits(formula_units=[units]), dict[tuple[str, str], float]()
    for source, count in ((substitute, len(rows)), (regroup, len(rows) // 2), (reorder, 3)):
        for found in source(library, amounts, count, limits):
            votes.setdefault((found.proposal.origin, found.proposal.gene.sites), found.score)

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
    odds = [
        PER_VOTES * votes_for(leader) - PER_ENERGY * math.log1p((row["e_above_hull"] - lowest) / SCALE)
        for leader, row in zip(leaders, unique, strict=True)
    ]
    return [leaders[i] for i in sorted(range(len(leaders)), key=lambda i: -odds[i])]
