"""Search: a proposer's waves of candidates, each proposed once the waves before it are relaxed.

A wave's list is stored before any of it is relaxed, so a run resumes with the same waves.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa

from raywyck.errors import InputError
from raywyck.pipeline.executor import Executor
from raywyck.pipeline.propose import Proposed, store_candidates
from raywyck.propose.search import Outcome, Searched
from raywyck.runs.folder import CANDIDATES, Shard, read_whole
from raywyck.runs.history import History
from raywyck.runs.survey import first_standing
from raywyck.stability.hull import Hull
from raywyck.stages import relax
from raywyck.stages.rows import Row
from raywyck.stages.setup import Setup

_WAVE = pa.schema([*CANDIDATES, ("origin", pa.string()), ("target", pa.string())])
_SMALLEST_SHARD = 10  # candidates; a search's are few and costly, so small shards keep all cores busy
_TASKS_PER_CPU = 2


def propose_waves(executor: Executor, searched: Searched, setup: Setup) -> Proposed:
    run, stage, shards = executor.run, relax.stage(setup), list[Shard]()
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    n_waves = searched.n_waves + bool(searched.explored)
    for wave in range(n_waves):
        count = shards[-1].end if shards else 0
        candidates = read_whole(run.wave(wave), _WAVE.names)
        if candidates is None:
            run.check_proposal_method(searched.method)
            candidates = _next_wave(executor, searched, wave, outcomes, count)
            if not (count or len(candidates)):
                run.parts_of_wave(wave).remove()
                continue  # nothing is stored, so the folder stays free for other settings
            run.store(run.wave(wave), candidates)
            run.parts_of_wave(wave).remove()
        new = store_candidates(executor, candidates, _SMALLEST_SHARD)
        shards += new
        if new and wave + 1 < n_waves:
            history = History(run, shards[-1].end)
            history = executor.run_stage(stage, history, shards, first_standing(history, shards))
            rows = [row for shard in new for row in history.rows(shard)]
            found = _outcomes(rows, setup.first.reference.hull)
            for target, outcome in zip(candidates["target"].to_pylist(), found, strict=True):
                outcomes[target].append(outcome)
    if not shards:
        raise InputError(f"no structure of {', '.join(searched.targets[:5])} meets the constraints")
    return Proposed(shards, shards[-1].end, {"candidates": Counter()}, searched.systems)


def _next_wave(
    executor: Executor, searched: Searched, wave: int, outcomes: Mapping[str, Sequence[Outcome]], first: int
) -> pa.Table:
    """Its candidates, numbered from `first`."""
    task = partial(_propose_for, searched=searched, wave=wave, outcomes=outcomes)
    if wave < searched.n_waves:
        n_targets, unit = len(searched.targets), f"groups of targets in wave {wave + 1}"
        size = math.ceil(n_targets / (_TASKS_PER_CPU * max(executor.workers.count("CPU"), 1)))
        task = partial(task, size=size, targets=searched.targets)
        lists = list(executor.each(task, range(0, n_targets, size), unit, "propose"))
    else:
        lists = _explored(
            executor, partial(task, size=1, targets=searched.explored), len(searched.explored), wave
        )
    rows = pa.concat_tables(lists).to_pylist()
    return pa.Table.from_pylist(
        [row | {"index": i, "id": f"rw-{i}"} for i, row in enumerate(rows, first)], _WAVE
    )


def _explored(executor: Executor, task: Callable[[int], pa.Table], count: int, wave: int) -> list[pa.Table]:
    """The targets' lists are stored in turn, so that a run that is cut short loses little."""
    files = [executor.run.parts_of_wave(wave) / f"{number}.parquet" for number in range(count)]
    lists = {
        number: part
        for number, file in enumerate(files)
        if (part := read_whole(file, _WAVE.names)) is not None
    }
    if missing := [number for number in range(count) if number not in lists]:
        for number, part in zip(
            missing, executor.each(task, missing, "formulas explored", "propose"), strict=True
        ):
            executor.run.store(files[number], part)
            lists[number] = part
    return [lists[number] for number in range(count)]


def _propose_for(
    first: int,
    size: int,
    targets: Sequence[str],
    searched: Searched,
    wave: int,
    outcomes: Mapping[str, Sequence[Outcome]],
) -> pa.Table:
    rows = [
        {
            "space_group": proposal.gene.space_group,
            "sites": proposal.gene.sites,
            "crystal": proposal.start.to_json() if proposal.start else None,
            "origin": proposal.origin,
            "target": target,
        }
        for target in targets[first : first + size]
        for proposal in searched.propose(target, wave, outcomes.get(target, []))
    ]
    return pa.Table.from_pylist(rows, _WAVE)


def _outcomes(rows: Sequence[Row], hull: Hull) -> list[Outcome]:
    heights = iter(hull.energies_above([row.phase for row in rows if row.crystal]))
    return [
        Outcome(row.parsed_gene(), row.origin, row.parsed_crystal(), row.energy_per_atom, next(heights))
        if row.crystal
        else Outcome(row.parsed_gene(), row.origin, None, None, None)
        for row in rows
    ]
