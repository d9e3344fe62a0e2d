"""Reduce: relaxed shards become `candidates.parquet`, with E_hull, symmetry, uniqueness, novelty and hits.

Tasks judge parts of the run, other tasks compare the results of each formula, and the driver streams the
parts into one file. It holds one part at a time, and the indices of the repeats.
"""

import math
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import ray

from raywyck.crystal.crystal import Cell, Crystal
from raywyck.crystal.gene import Gene
from raywyck.pipeline.run_folder import RunFolder, Shard
from raywyck.pipeline.runtime import Cluster, one_block_each
from raywyck.relax.status import Status
from raywyck.report import progress
from raywyck.report.tally import Tally
from raywyck.stability.judging import SUSPECT_BELOW, judge
from raywyck.stability.novelty import KnownSet, find_repeats
from raywyck.stability.reference import Reference
from raywyck.storage import Location, digest

_PART_ROWS, _BUCKET_ROWS = 5_000, 20_000
_COUNTED = {"index": pa.int64(), "seconds": pa.float64()}
_RIVALS = pa.schema(
    {
        "index": pa.int64(),
        "bucket": pa.int64(),
        "formula": pa.string(),
        "e_above_hull": pa.float64(),
        "crystal": pa.string(),
    }
)

Row = dict[str, Any]


@dataclass(frozen=True)
class Criteria:
    references: Sequence[Reference]
    known: KnownSet
    threshold: float

    def digest(self) -> str:
        return digest(
            [reference.digest for reference in self.references], self.known.digest(), self.threshold
        )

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
        return self.scratch / f"judged-{part}.parquet"

    def rivals(self, part: int) -> Location:
        """What comparing the part's results takes, and no more."""
        return self.scratch / f"rivals-{part}.parquet"


def reduce(
    run: RunFolder,
    shards: list[Shard],
    n_candidates: int,
    criteria: Criteria,
    out: Location,
    cluster: Cluster,
) -> Tally:
    """Write the table of the first `n_candidates` of `shards` to `out`."""
    cpus = max(cluster.count("CPU"), 1)
    parts = _into_parts(shards, min(_PART_ROWS, math.ceil(n_candidates / cpus / 2)))
    work = _Work(
        run,
        run.scratch / uuid.uuid4().hex,
        criteria,
        parts,
        n_candidates,
        max(math.ceil(n_candidates / _BUCKET_ROWS), cpus),
    )
    shared = ray.put(work)
    with progress.stage(
        "reduce", "candidates", n_candidates, 0, lambda: cluster.shortage("CPU", 1)
    ) as advance:
        for row in one_block_each(range(len(parts))).map(partial(_judge_part, shared=shared)).iter_rows():
            advance(row["count"])
        compared = one_block_each(range(work.n_buckets)).flat_map(partial(_repeats_in_bucket, shared=shared))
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
    work, part = ray.get(shared), item["item"]
    criteria = work.criteria
    tables = (work.run.relaxed(shard).read_table() for shard in work.parts[part])
    rows = [row for table in tables for row in table.to_pylist() if row["index"] < work.n_candidates]
    relaxed, phases = [], []
    for row in rows:
        row |= {"reference": criteria.references[0].name, "novel": False}
        if row["status"] == Status.OK:
            crystal = Crystal.from_json(row["crystal"])
            row |= _describe(crystal, criteria.known)
            relaxed.append(row)
            phases.append((crystal.gene.amounts, row["energy_per_atom"]))
        else:
            formula = row["sites"] and Gene.parse(row["space_group"], row["sites"]).formula
            row |= {"formula": formula, "energy_per_atom": None}
    for column, reference in zip(criteria.hull_columns, criteria.references, strict=True):
        for row, energy in zip(relaxed, reference.hull.energies_above(phases), strict=True):
            row[column] = energy
    for row, (amounts, _) in zip(relaxed, phases, strict=True):
        if row["e_above_hull"] is None:
            row |= {"status": Status.NO_REFERENCE, "detail": criteria.references[0].hull.gap(amounts)}
        else:
            row["bucket"] = zlib.crc32(row["formula"].encode()) % work.n_buckets
    work.judged(part).write_table(
        pa.Table.from_pylist(rows, pa.schema([*criteria.schema, *_COUNTED.items()]))
    )
    work.rivals(part).write_table(pa.Table.from_pylist(relaxed, _RIVALS))
    return {"count": len(rows)}


def _describe(crystal: Crystal, known: KnownSet) -> Row:
    verdict = judge(crystal, known)
    return {
        "formula": crystal.gene.formula,
        "relaxed_space_group": verdict.gene.space_group,
        "relaxed_sites": verdict.gene.sites,
        "volume_per_atom": crystal.volume_per_atom,
        "novel": verdict.is_novel,
        "cif": verdict.cif,
    }


def _repeats_in_bucket(item: Row, shared: "ray.ObjectRef[_Work]") -> list[Row]:
    work = ray.get(shared)
    by_formula: dict[str, list[Row]] = {}
    for part in range(len(work.parts)):
        for row in work.rivals(part).read_table().filter(pc.field("bucket") == int(item["item"])).to_pylist():
            by_formula.setdefault(row["formula"], []).append(row)
    repeats = []
    for rivals in by_formula.values():
        cells = [partial(_cell, row["crystal"]) for row in rivals]
        found = find_repeats(cells, [row["e_above_hull"] for row in rivals], work.criteria.threshold)
        repeats += [{"index": rivals[i]["index"]} for i in found]
    return repeats


def _cell(crystal: str) -> Cell:
    return Crystal.from_json(crystal).primitive()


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
