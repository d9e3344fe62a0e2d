"""Evaluate: CPU tasks build each unfinished shard's starts, and a pool of actors relaxes them."""

import json
import time
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray.data

from raywyck.crystal.crystal import Cell, Crystal
from raywyck.crystal.gene import Gene
from raywyck.pipeline.run_folder import RELAXED, RunFolder, Shard
from raywyck.pipeline.runtime import count_resource, one_block_each
from raywyck.relax.candidates import Starts, prepare, relax_candidates
from raywyck.relax.chgnet import CHGNet
from raywyck.relax.device import best_device, dedicate_process
from raywyck.relax.status import Status
from raywyck.report import progress

_CPU_SHARD, _GPU_SHARD = 50, 2000  # candidates
# Actors keep their CPUs, so if they held whole ones the building tasks could starve, and the run would hang.
_CPU_SHARE = 0.5

Row = dict[str, Any]


@dataclass(frozen=True)
class Effort:
    starts: int
    max_steps: int
    seed: int


def default_shard_size() -> int:
    return _GPU_SHARD if count_resource("GPU") else _CPU_SHARD


def evaluate(run: RunFolder, shards: list[Shard], effort: Effort) -> None:
    unfinished = run.unfinished(shards)
    if not unfinished:
        return
    gpus = count_resource("GPU")
    pool = ray.data.ActorPoolStrategy(
        size=min(gpus or count_resource("CPU"), len(unfinished)), max_tasks_in_flight_per_actor=1
    )
    relaxed = (
        one_block_each([shard.name for shard in unfinished])
        .map(_build, fn_args=(run, effort), num_cpus=_CPU_SHARE)
        .map(
            _Relaxer,
            fn_constructor_args=(run, effort),
            compute=pool,
            num_cpus=_CPU_SHARE,
            num_gpus=min(gpus, 1) or None,
        )
    )
    total = sum(map(len, shards))
    with progress.stage("evaluate", "candidates", total, total - sum(map(len, unfinished))) as advance:
        for row in relaxed.iter_rows():
            advance(len(Shard.named(row["item"])))


def _build(row: Row, run: RunFolder, effort: Effort) -> Row:
    dedicate_process()
    began = time.process_time()
    candidates = run.candidates(Shard.named(row["item"])).read_table().to_pylist()
    built = iter(prepare([_candidate(c) for c in candidates if not c["status"]], effort.starts, effort.seed))
    prepared = [Status(c["status"]) if c["status"] else next(built) for c in candidates]
    starts = [s if isinstance(s, Status) else [start.to_json() for start in s] for s in prepared]
    return row | {"starts": json.dumps(starts), "seconds": time.process_time() - began}


def _candidate(row: Row) -> Gene | Cell:
    if row["crystal"]:
        return Crystal.from_json(row["crystal"]).primitive()
    return Gene.parse(row["space_group"], row["sites"])


class _Relaxer:
    """Holds the potential, and writes each shard's results as one file, so that a retry doubles nothing."""

    def __init__(self, run: RunFolder, effort: Effort) -> None:
        dedicate_process()
        self._run, self._effort = run, effort
        self._potential = CHGNet(best_device())

    def __call__(self, row: Row) -> Row:
        began, shard = time.process_time(), Shard.named(row["item"])
        prepared: list[Starts] = [
            Status(starts) if isinstance(starts, str) else [Crystal.from_json(start) for start in starts]
            for starts in json.loads(row["starts"])
        ]
        results = relax_candidates(prepared, self._potential, self._effort.max_steps)
        seconds = (row["seconds"] + time.process_time() - began) / len(shard)
        rows = [
            candidate
            | vars(result)
            | {"crystal": result.crystal and result.crystal.to_json(), "seconds": seconds}
            for candidate, result in zip(
                self._run.candidates(shard).read_table().to_pylist(), results, strict=True
            )
        ]
        self._run.relaxed(shard).write_table(pa.Table.from_pylist(rows, RELAXED))
        return {"item": row["item"]}
