"""Surveying a run between stages: each result is described, placed on its hull, and compared with others.

Tasks work on parts of the run, which are runs of shards. They return only a few columns, the standing, from
which the next stage chooses its rows.
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from raywyck.crystal.crystal import Cell, Crystal
from raywyck.engine.status import Status
from raywyck.runs.folder import READERS, Shard
from raywyck.runs.history import History
from raywyck.runs.measuring import Measurer
from raywyck.stability.uniqueness import find_repeats
from raywyck.stages import describe
from raywyck.stages.rows import Row
from raywyck.stages.setup import Setup
from raywyck.storage import Location

STANDING = pa.schema(
    {
        "key": pa.int64(),
        "formula": pa.string(),
        "status": pa.string(),
        "energy_per_atom": pa.float64(),
        "e_above_hull": pa.float64(),
        "novel": pa.bool_(),
        "is_decided": pa.bool_(),  # its energy is the deciding potential's
        "is_explored": pa.bool_(),
    }
)
RIVALS = pa.schema(
    {"index": pa.int64(), "formula": pa.string(), "e_above_hull": pa.float64(), "crystal": pa.string()}
)


def _standing(rows: Sequence[Row], deciding: str | None = None) -> pa.Table:
    derived = {
        "novel": [bool(row.description and row.description.novel) for row in rows],
        "is_decided": [row.potential == deciding for row in rows],
    }
    copied = {name: [getattr(row, name) for row in rows] for name in STANDING.names if name not in derived}
    return pa.table(copied | derived, STANDING)


def first_standing(history: History, shards: Sequence[Shard]) -> pa.Table:
    """Before anything is relaxed. It is read in this process."""
    with ThreadPoolExecutor(READERS) as readers:
        standing = pa.concat_tables(readers.map(lambda shard: _standing(history.rows(shard)), shards))
    standing = after_earlier(standing, shards[0].first)
    return standing.append_column("unique", pa.repeat(False, len(standing)))


def after_earlier(standing: pa.Table, first: int) -> pa.Table:
    """A standing has a row for each candidate. No stage chooses those of a campaign's earlier rounds."""
    earlier = {"key": 0, "status": "earlier", "novel": False, "is_decided": False, "is_explored": False}
    columns = [pa.repeat(pa.scalar(earlier.get(field.name), field.type), first) for field in STANDING]
    return pa.concat_tables([pa.table(columns, schema=STANDING), standing]) if first else standing


def judged_rows(history: History, setup: Setup, shards: Sequence[Shard]) -> list[Row]:
    """With their descriptions, which are measured where they are missing, and their E_hull."""
    roles = [role for role in (setup.first, setup.refiner) if role]
    methods = {role.potential.name: describe.method(setup.known, role.potential) for role in roles}
    rows: dict[int, Row] = {}
    for shard in shards:
        of_shard = history.rows(shard)
        rows |= {row.index: row for row in of_shard}
        for potential, method in methods.items():
            if relaxed := _relaxed_by(potential, of_shard):
                found = Measurer(history.run, method, setup.settings.hang_seconds).measure(shard, relaxed)
                rows |= {row.index: row for row in map(describe.apply, relaxed, found)}
    for role in roles:
        relaxed, hull = _relaxed_by(role.potential.name, rows.values()), role.reference.hull
        for row, height in zip(relaxed, hull.energies_above([row.phase for row in relaxed]), strict=True):
            if height is None:
                rows[row.index] = replace(row, status=Status.NO_REFERENCE, detail=hull.gap(row.phase[0]))
            else:
                rows[row.index] = replace(row, e_above_hull=height)
    return list(rows.values())


def _relaxed_by(potential: str, rows: Collection[Row]) -> list[Row]:
    return [row for row in rows if row.status == Status.OK and row.potential == potential]


def bucket_of(formula: str, n_buckets: int) -> int:
    return zlib.crc32(formula.encode()) % n_buckets


@dataclass(frozen=True)
class Survey:
    """A formula's results meet through files: each part writes a row group for each bucket of formulas."""

    history: History
    setup: Setup
    parts: Sequence[Sequence[Shard]]
    repeats: frozenset[int]  # found after earlier stages
    scratch: Location
    n_buckets: int

    def _rivals(self, part: int) -> Location:
        return self.scratch / f"rivals-{part}.parquet"

    def judge(self, part: int) -> pa.Table:
        """Returns the part's standing."""
        rows = judged_rows(self.history, self.setup, self.parts[part])
        buckets: list[list[dict[str, Any]]] = [[] for _ in range(self.n_buckets)]
        for row in rows:
            if row.status == Status.OK and row.formula and row.index not in self.repeats:
                buckets[bucket_of(row.formula, self.n_buckets)].append(vars(row))
        self._rivals(part).write_table(*(pa.Table.from_pylist(bucket, RIVALS) for bucket in buckets))
        return _standing(rows, self.setup.deciding.potential.name)

    def compare(self, bucket: int, formulas: Collection[str]) -> pa.Table:
        """Returns the indices of the repeats among the bucket's results that have one of these formulas."""
        rivals = pa.concat_tables(
            self._rivals(part).read_row_group(bucket) for part in range(len(self.parts))
        )
        wanted = [row for row in rivals.to_pylist() if row["formula"] in formulas]
        return pa.table({"index": pa.array(repeats_among(wanted, self.setup.settings.threshold), pa.int64())})


def repeats_among(rivals: Sequence[dict[str, Any]], threshold: float) -> list[int]:
    """Takes rows with the columns of `RIVALS`."""
    by_formula = defaultdict(list)
    for row in rivals:
        by_formula[row["formula"]].append(row)
    repeats = []
    for rows in by_formula.values():
        cells = [partial(_cell, row["crystal"]) for row in rows]
        repeats += [
            rows[i]["index"] for i in find_repeats(cells, [row["e_above_hull"] for row in rows], threshold)
        ]
    return repeats


def _cell(crystal: str) -> Cell:
    return Crystal.from_json(crystal).primitive()
