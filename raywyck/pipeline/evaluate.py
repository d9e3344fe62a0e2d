"""Evaluate: run the stages on some shards, and survey the results after each that moves crystals."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from raywyck.pipeline.executor import Executor
from raywyck.pipeline.reduce import hits_best_first, survey
from raywyck.runs.folder import Shard
from raywyck.runs.history import History
from raywyck.runs.survey import first_standing
from raywyck.stability.hull import System
from raywyck.stages.setup import Setup
from raywyck.stages.stage import Stage


def run_stages(
    executor: Executor,
    stages: Sequence[Stage],
    setup: Setup,
    shards: Sequence[Shard],
    n_candidates: int,
    seconds: dict[str, float],
    searched: Collection[System] = (),
) -> tuple[History, pa.Table]:
    """Returns what each stage chose, and the standing after the last. Earlier candidates take no part.

    `searched` are the chemical systems that have had a rival search.
    """
    history = History(executor.run, n_candidates)
    standing = first_standing(history, shards)
    for stage in stages:
        ranks = np.full(len(standing), np.inf)
        if stage.needs_ranks:
            with timed(seconds, "reduce"):
                hits = hits_best_first(executor, history, setup, shards, standing, searched)
                ranks[hits] = np.arange(len(hits))
        with timed(seconds, "evaluate"):
            history = executor.run_stage(stage, history, shards, standing.append_column("rank", [ranks]))
        if stage.moves_crystals and history.stages[-1][1].any():
            with timed(seconds, "reduce"):
                standing = survey(executor, history, setup, shards, standing)
    return history, standing


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - began, 1)
