"""The page's charts of a whole run, counted one part of its table at a time."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from raywyck.crystal.elements import SYMBOLS
from raywyck.crystal.groups import symbol_of

LOWEST, HIGHEST, _N_BINS = -0.2, 0.8, 50  # eV/atom; the end bins also take all that lies beyond

_MOST_GROUPS = 14
_PERIOD_ENDS = (2, 10, 18, 36, 54, 86, 118)


class Overview:
    def __init__(self) -> None:
        self._all, self._hits = np.zeros(_N_BINS, int), np.zeros(_N_BINS, int)
        self._elements: Counter[str] = Counter()
        self._groups: Counter[int] = Counter()

    def add(self, table: pa.Table) -> pa.Table:
        hits = table.select(["formula", "relaxed_space_group", "e_above_hull"]).filter(table["hit"])
        for counts, rows in ((self._all, table), (self._hits, hits)):
            heights = rows["e_above_hull"].drop_null().to_numpy().clip(LOWEST, HIGHEST)
            counts += np.histogram(heights, _N_BINS, (LOWEST, HIGHEST))[0]
        self._elements.update(re.findall("[A-Z][a-z]?", "".join(hits["formula"].to_pylist())))
        self._groups.update(hits["relaxed_space_group"].to_pylist())
        return table

    def charts(self) -> dict[str, Any]:
        most = max(self._elements.values(), default=1)
        edges = np.linspace(LOWEST, HIGHEST, _N_BINS + 1).tolist()
        return {
            "bins": list(zip(edges, edges[1:], self._all.tolist(), self._hits.tolist(), strict=False)),
            "tallest": max(int(self._all.max()), 1),
            "elements": [
                (symbol, *_place(z), self._elements[symbol], math.sqrt(self._elements[symbol] / most))
                for z, symbol in enumerate(SYMBOLS[1:], 1)
            ],
            "n_elements": len(self._elements),
            "groups": [(n, symbol_of(n), count) for n, count in self._groups.most_common(_MOST_GROUPS)],
            "n_groups": len(self._groups),
        }


def _place(z: int) -> tuple[int, int]:
    """The row and column in the periodic table, with the f block below it."""
    if 57 <= z <= 71 or z >= 89:
        return (9, z - 54) if z <= 71 else (10, z - 86)
    period = next(i for i, end in enumerate(_PERIOD_ENDS) if z <= end)
    from_left = z - (_PERIOD_ENDS[period - 1] if period else 0)
    return period + 1, from_left if from_left <= 2 and z != 2 else 18 - _PERIOD_ENDS[period] + z
