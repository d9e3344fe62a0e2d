"""Reduce: relaxed shards become `candidates.parquet`, with E_hull, symmetry, uniqueness, novelty and hits.

Tasks judge parts of the run, other tasks compare the results of each formula, and the driver streams the
parts into one file. It holds one part at a time, and the indices of the repeats.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import ray

from raywyck.crystal.crystal import Crystal
from raywyck.crystal.gene import Gene
from raywyck.pipeline.run_folder import RunFolder, Shard
from raywyck.pipeline.runtime import count_resource, one_block_each
from raywyck.relax.status import Status
from raywyck.report import progress
from raywyck.report.tally import Tally
from raywyck.stability.judging import SUSPECT_BELOW, judge
from raywyck.stability.novelty import KnownSet, find_repeats
from raywyck.stability.reference import Reference
from raywyck.storage import Location

_PART_ROWS, _BUCKET_ROWS = 5_000, 20_000

Row = dict[str, Any]


@dataclass(frozen=True)
class Criteria:
    references: Sequence[Reference]
    known: KnownSet
    threshold: float

    @property
    def hull_columns(self) -> list[str]:
        return ["e_above_hull", *(f"e_above_hull_{reference.label}" for reference in self.references[1:])]

    @property
    def schema(self) -> pa.Schema:
        """Of `candidates.parquet`."""
        return pa.schema(
            [
                ("id", pa.string()),
                ("formula", pa.string()),
                ("space_group", pa.int64()),
                ("sites", pa.string()),
                ("status", pa.string()),
                ("detail", pa.string()),
                ("energy_per_atom", pa.float64()),
                *((name, pa.float64()) for name in self.hull_columns),
                ("reference", pa.string()),
                ("relaxed_space_group", pa.int64()),
                ("relaxed_sites", pa.string()),
                ("volume_per_atom", pa.float64()),
                *((name, pa.bool_()) for name in ("unique", "novel", "suspect", "hit")),
                ("starts", pa.int64()),
                ("steps", pa.int64()),
                ("cif", pa.string()),
            ]
        )


@dataclass(frozen=True)
class _Work:
    run: RunFolder
    scratch: Location
    criteria: Criteria
    parts: list[list[Shard]]
    n_candidates: int
    n_buckets: int

    def judged(self, part: int) -> Location:
        return self.scratch / f"{part}.parquet"


def reduce(run: RunFolder, n_candidates: int, criteria: Criteria, scratch: Location, out: Location) -> Tally:
    """Write the table of the run's first `n_candidates` to `out`, by way of files in `scratch`."""
    shards = [shard for shard in run.shards() if shard.first < n_candidates]
    cpus = count_resource("CPU")
    parts = _into_parts(shards, min(_PART_ROWS, math.ceil(n_candidates / cpus / 2)))
    work = _Work(
        run, scratch, criteria, parts, n_candidates, max(math.ceil(n_candidates / _BUCKET_ROWS), cpus)
    )
    shared = ray.put(work)
    with progress.stage("reduce", "candidates", n_candidates) as advance:
        for row in one_block_each(range(len(parts))).map(_judge_part, fn_args=(shared,)).iter_rows():
            advance(row["count"])
        compared = one_block_each(range(work.n_buckets)).flat_map(_repeats_in_bucket, fn_args=(shared,))
        repeats = pa.array([row["index"] for row in compared.iter_rows()], pa.int64())

    tally = Tally(criteria.threshold)
    with out.writer() as sink, pq.ParquetWriter(sink, criteria.schema, compression="zstd") as writer:
        for part in range(len(parts)):
            table = _with_hits(work.judged(part).read_table(), repeats, criteria.threshold)
            tally.add(table)
            writer.write_table(table.select(criteria.schema.names))
    return tally


def _into_parts(shards: list[Shard], rows: int) -> list[list[Shard]]:
    parts: list[list[Shard]] = []
    for shard in shards:
        if not parts or shard.end - parts[-1][0].first > rows:
            parts.append([])
        parts[-1].append(shard)
    return parts


def _judge_part(item: Row, shared: "ray.ObjectRef[_Work]") -> Row:
    work = ray.get(shared)
    rows = [
        _judge_row(row, work)
        for shard in work.parts[item["item"]]
        for row in work.run.relaxed(shard).read_table().to_pylist()
        if row["index"] < work.n_candidates
    ]
    internal = [
        ("index", pa.int64()),
        ("bucket", pa.int64()),
        ("crystal", pa.string()),
        ("seconds", pa.float64()),
    ]
    work.judged(item["item"]).write_table(
        pa.Table.from_pylist(rows, pa.schema([*work.criteria.schema, *internal]))
    )
    return {"count": len(rows)}


def _judge_row(row: Row, work: _Work) -> Row:
    criteria = work.criteria
    formula = row["sites"] and Gene.parse(row["space_group"], row["sites"]).formula
    row |= {"formula": formula, "reference": criteria.references[0].name, "novel": False}
    if row["status"] != Status.OK:
        return row | {"energy_per_atom": None}
    crystal = Crystal.from_json(row["crystal"])
    verdict = judge(crystal, row["energy_per_atom"], criteria.references, criteria.known)
    return row | {
        **dict(zip(criteria.hull_columns, verdict.e_above_hull, strict=True)),
        "status": Status.NO_REFERENCE if verdict.detail else Status.OK,
        "detail": verdict.detail,
        "relaxed_space_group": verdict.gene.space_group,
        "relaxed_sites": verdict.gene.sites,
        "volume_per_atom": crystal.volume_per_atom,
        "novel": verdict.is_novel,
        "cif": verdict.cif,
        "bucket": None if verdict.detail else zlib.crc32(formula.encode()) % work.n_buckets,
    }


def _repeats_in_bucket(item: Row, shared: "ray.ObjectRef[_Work]") -> Iterator[Row]:
    work = ray.get(shared)
    by_formula: dict[str, list[Row]] = {}
    for part in range(len(work.parts)):
        table = work.judged(part).read_table(["index", "bucket", "formula", "e_above_hull", "crystal"])
        for row in table.filter(pc.field("bucket") == int(item["item"])).to_pylist():
            by_formula.setdefault(row["formula"], []).append(row)
    for rivals in by_formula.values():
        if len(rivals) > 1:
            cells = [Crystal.from_json(row["crystal"]).primitive() for row in rivals]
            for i in find_repeats(cells, [row["e_above_hull"] for row in rivals], work.criteria.threshold):
                yield {"index": rivals[i]["index"]}


def _with_hits(table: pa.Table, repeats: pa.Array, threshold: float) -> pa.Table:
    is_ok, energy = pc.field("status") == Status.OK.value, pc.field("e_above_hull")
    unique = is_ok & ~pc.field("index").isin(repeats)
    suspect = is_ok & (energy < SUSPECT_BELOW)
    hit = unique & ~suspect & (energy < threshold) & pc.field("novel")
    columns = {name: pc.field(name) for name in table.column_names} | {
        "unique": unique,
        "suspect": suspect,
        "hit": hit,
    }
    return pyarrow.dataset.dataset(table).to_table(columns, use_threads=False)
