"""Propose: latent samples, or the user's inputs, become shards of candidates.

Tasks decode, validate, look up the known genes and predict energies. The driver only streams their results
in order through a selector, and writes shards.
"""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from raywyck import progress
from raywyck.engine.device import dedicate_process
from raywyck.engine.status import Status
from raywyck.errors import InputError
from raywyck.files.inputs import Material, Skipped
from raywyck.pipeline.executor import SMALLEST_SHARD, Executor
from raywyck.pipeline.workers import Workers
from raywyck.propose.proposer import Listed, Sampled
from raywyck.propose.sampling import BLOCK, Rejection
from raywyck.propose.selection import InOrder, Ranked
from raywyck.runs.folder import CANDIDATES, GENES, Shard, read_whole
from raywyck.settings import ScreenSettings
from raywyck.stability.hull import System

_MOST_BLOCKS_AT_ONCE = 256
_OF_VALID_SAMPLES = (Rejection.KNOWN, Rejection.REPEAT, Rejection.OUTRANKED)


@dataclass(frozen=True)
class Proposed:
    shards: list[Shard]
    count: int  # of candidates
    lost: dict[str, Counter[str]]  # the funnel's steps up to the candidates, each with its losses by reason
    searched: frozenset[System] = frozenset()  # the chemical systems that have had a rival search
    round_ends: Sequence[int] = ()  # of a campaign: the candidates up to the end of each round


def propose(executor: Executor, proposer: Listed | Sampled, settings: ScreenSettings) -> Proposed:
    """Write the shards of candidates that the run folder lacks."""
    if isinstance(proposer, Listed):
        return Proposed(
            propose_inputs(executor, proposer.candidates), len(proposer.candidates), {"candidates": Counter()}
        )
    shards, lost = propose_samples(executor, proposer, settings)
    count = min(shards[-1].end, settings.candidates) if shards else 0
    if count < settings.candidates:
        shortage = (
            f"{settings.most_samples:,} samples gave only {count:,} of {settings.candidates:,} candidates"
        )
        if not count:
            raise InputError(
                f"{shortage} (lost: {', '.join(f'{n:,} {why}' for why, n in lost.most_common())})"
            )
        progress.note(f"{shortage}; screening those. Raise --samples to look for more.")
    dropped = Counter({why: n for why, n in lost.items() if why in _OF_VALID_SAMPLES})
    return Proposed(shards, count, {"samples": Counter(), "valid": lost - dropped, "candidates": dropped})


def propose_inputs(executor: Executor, inputs: Sequence[Material | Skipped]) -> list[Shard]:
    """Every input is a candidate. One that could not be read has failed already."""
    rows = [{"index": index, "id": entry.id, **_describe(entry)} for index, entry in enumerate(inputs)]
    return store_candidates(executor, pa.Table.from_pylist(rows, CANDIDATES))


def store_candidates(executor: Executor, candidates: pa.Table, smallest: int = SMALLEST_SHARD) -> list[Shard]:
    """As shards. Those that the folder already has, whole, stay as they are, and so keep their records."""
    if not len(candidates):
        return []
    run, shards = executor.run, []
    ends, size = [shard.end for shard in run.listed_shards()], executor.shard_size(len(candidates), smallest)
    for table in _regroup(iter([candidates]), candidates["index"][0].as_py(), ends, size):
        shards.append(Shard.of(table))
        stored = read_whole(run.candidates(shards[-1]), GENES)
        if stored is None or stored.select(GENES) != table.select(GENES):
            run.add_shard(table)
    return shards


def propose_samples(
    executor: Executor, source: Sampled, settings: ScreenSettings
) -> tuple[list[Shard], Counter[str]]:
    """Extend the run to `settings.candidates`. Returns their shards, and the samples lost, by reason."""
    run, workers, shard_size = executor.run, executor.workers, executor.shard_size(settings.candidates)
    shards = [shard for shard in run.shards() if shard.first < settings.candidates]
    selector = (
        Ranked(settings.candidates, settings.samples_per_candidate, settings.variety)
        if source.ranker
        else InOrder(settings.candidates, settings.keep_repeats)
    )
    for shard in shards:
        selector.recall(run.candidates(shard).read_table())
    if selector.wanted:
        run.check_proposal_method(source.method)
        ends = [shard.end for shard in run.listed_shards()]  # kept, so that their relaxations stay valid
        blocks = _stream(
            workers, source, selector.next_sample, settings.most_samples, selector.samples_needed
        )
        stage = progress.stage(
            "propose", "candidates", settings.candidates, selector.count, lambda: workers.shortage("CPU", 1)
        )
        with stage as advance, closing(blocks):
            for table in _regroup(selector.choose(blocks), selector.count, ends, shard_size):
                shards.append(run.add_shard(table))
                advance(len(table))
    return shards, selector.lost


def _describe(entry: Material | Skipped) -> dict[str, Any]:
    if isinstance(entry, Skipped):
        return {"status": Status.INVALID_INPUT, "detail": entry.reason}
    geometry = entry.cell and entry.cell.without_symmetry().to_json()
    return {"space_group": entry.gene.space_group, "sites": entry.gene.sites, "crystal": geometry}


def _regroup(tables: Iterator[pa.Table], first: int, boundaries: list[int], size: int) -> Iterator[pa.Table]:
    """The same rows as shards, which end at the given boundaries and, past those, every `size` rows."""
    ends = iter(sorted({end for end in boundaries if end > first}))
    end, pending = next(ends, first + size), None
    for table in tables:
        pending = table if pending is None else pa.concat_tables([pending, table])
        while len(pending) >= end - first:
            yield pending[: end - first]
            pending, first, end = pending[end - first :], end, next(ends, end + size)
    if pending:
        yield pending


def _stream(
    workers: Workers, source: Sampled, first: int, end: int, needed: int
) -> Generator[pa.Table, None, None]:
    """Samples `first` to `end`, in order. They come in batches that grow, so that few are drawn in vain."""
    decode = partial(_decode, source=source, first=first, end=end)
    while first < end:
        blocks = range(first // BLOCK, math.ceil(end / BLOCK))[
            : min(math.ceil(needed / BLOCK), _MOST_BLOCKS_AT_ONCE)
        ]
        yield from workers.map(decode, blocks)
        first, needed = blocks.stop * BLOCK, 2 * len(blocks) * BLOCK


def _decode(block: int, source: Sampled, first: int, end: int) -> pa.Table:
    dedicate_process()
    table = source.block(block)
    numbers = table["sample"].to_numpy()
    return table.filter((first <= numbers) & (numbers < end))
