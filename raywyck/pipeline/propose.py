"""Propose: latent samples, or the user's inputs, become shards of candidates.

Tasks decode, validate and look up the known genes. The driver only streams their results in order, drops
repeats and writes shards: it keeps 8 bytes for each candidate, and nothing for other samples.
"""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from numpy.typing import NDArray

from raywyck.crystal.gene import Gene
from raywyck.crystal.inputs import Material, Skipped
from raywyck.generator.sampling import BLOCK, Loss, Sampler
from raywyck.pipeline.run_folder import CANDIDATES, RunFolder, Shard
from raywyck.pipeline.runtime import Cluster, one_block_each
from raywyck.relax.device import dedicate_process
from raywyck.relax.status import Status
from raywyck.report import progress
from raywyck.settings import ScreenSettings
from raywyck.stability.novelty import Digests, contains

_LOSSES = list(Loss)
_PASSED = len(_LOSSES)  # in place of an index into `_LOSSES`
# A sampled candidate's further columns: `sample`, its gene's `digest`, and the samples lost before it.
_LOST = [f"lost_{loss}" for loss in _LOSSES]
_MOST_BLOCKS_AT_ONCE = 256


def propose_inputs(run: RunFolder, inputs: Sequence[Material | Skipped], shard_size: int) -> list[Shard]:
    """Every input is a candidate. One that could not be read has failed already."""
    shards = run.shards()
    for first in range(shards[-1].end if shards else 0, len(inputs), shard_size):
        entries = enumerate(inputs[first : first + shard_size], first)
        rows = [{"index": index, "id": entry.id, **_describe(entry)} for index, entry in entries]
        shards.append(run.add_shard(pa.Table.from_pylist(rows, CANDIDATES)))
    return shards


def propose_samples(
    run: RunFolder,
    sampler: Sampler,
    known: Digests,
    settings: ScreenSettings,
    shard_size: int,
    cluster: Cluster,
) -> tuple[list[Shard], Counter[str]]:
    """Extend the run to the first `settings.candidates` samples that pass, in the order of their numbers.

    Returns the shards that hold them, and the samples lost on the way, by reason.
    """
    shards = [shard for shard in run.shards() if shard.first < settings.candidates]
    chooser = _Chooser(settings.candidates, settings.keep_repeats)
    for shard in shards:
        chooser.recall(run.candidates(shard).read_table(["sample", "digest", *_LOST]))
    if chooser.wanted:
        boundaries = [
            shard.end for shard in run.listed_shards()
        ]  # kept, so that relaxations of them stay valid
        blocks = _stream(sampler, known, chooser.next_sample, settings.most_samples, chooser.wanted)
        stage = progress.stage(
            "propose", "candidates", settings.candidates, chooser.count, lambda: cluster.shortage("CPU", 1)
        )
        with stage as advance, closing(blocks):
            for table in _regroup(chooser.choose(blocks), chooser.count, boundaries, shard_size):
                shards.append(run.add_shard(table))
                advance(len(table))
    return shards, +Counter(dict(zip(map(str, _LOSSES), chooser.lost.tolist(), strict=True)))


def _describe(entry: Material | Skipped) -> dict[str, Any]:
    if isinstance(entry, Skipped):
        return {"status": Status.INVALID_INPUT, "detail": entry.reason}
    geometry = entry.cell and entry.cell.without_symmetry().to_json()
    return {"space_group": entry.gene.space_group, "sites": entry.gene.sites, "crystal": geometry}


class _Chooser:
    def __init__(self, n_candidates: int, keep_repeats: bool) -> None:
        self.count, self.wanted, self.next_sample = 0, n_candidates, 0
        self.lost = np.zeros(len(_LOSSES), np.int64)
        self._keep_repeats = keep_repeats
        self._seen: list[Digests] = []  # sorted runs, each under half as long as the one before

    def recall(self, candidates: pa.Table) -> None:
        """Go on from after these."""
        candidates = candidates[: self.wanted]
        self._note(candidates["digest"].to_numpy())
        self.next_sample = candidates["sample"][-1].as_py() + 1
        self.lost = np.array([candidates[name][-1].as_py() for name in _LOST])

    def choose(self, blocks: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for block in blocks:
            codes, digests = block["code"].to_numpy().copy(), block["digest"].to_numpy()
            if not self._keep_repeats:
                codes[(codes == _PASSED) & self._are_repeats(digests)] = _LOSSES.index(Loss.REPEAT)
            chosen = np.flatnonzero(codes == _PASSED)[: self.wanted]
            lost = self.lost + (codes[:, None] == np.arange(len(_LOSSES))).cumsum(axis=0)
            indices = np.arange(self.count, self.count + len(chosen))
            columns = {name: pa.nulls(len(chosen), pa.string()) for name in ("status", "detail", "crystal")}
            columns |= {"index": indices, "id": pa.array([f"rw-{index}" for index in indices], pa.string())}
            columns |= {
                name: block[name].take(chosen) for name in ("space_group", "sites", "sample", "digest")
            }
            self._note(digests[chosen])
            self.lost = lost[-1 if self.wanted else chosen[-1]]
            yield pa.table(columns | dict(zip(_LOST, lost[chosen].T, strict=True)))
            if not self.wanted:
                return

    def _are_repeats(self, digests: NDArray[np.int64]) -> NDArray[np.bool_]:
        repeats = np.ones(len(digests), bool)
        repeats[np.unique(digests, return_index=True)[1]] = False
        for seen in self._seen:
            repeats |= contains(seen, digests)
        return repeats

    def _note(self, digests: NDArray[np.int64]) -> None:
        self.count, self.wanted = self.count + len(digests), self.wanted - len(digests)
        merged = digests.copy()
        while self._seen and len(self._seen[-1]) <= 2 * len(merged):
            merged = np.concatenate([self._seen.pop(), merged])
        merged.sort()
        self._seen.append(merged)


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
    sampler: Sampler, known: Digests, first: int, end: int, wanted: int
) -> Generator[pa.Table, None, None]:
    """Samples `first` to `end`, in order. They come in waves that grow, so that few are drawn in vain."""
    shared = ray.put((sampler, known))
    while first < end:
        blocks = range(first // BLOCK, math.ceil(end / BLOCK))[
            : min(math.ceil(2 * wanted / BLOCK), _MOST_BLOCKS_AT_ONCE)
        ]
        decoded = one_block_each(blocks).map_batches(
            partial(_decode, shared=shared, first=first, end=end), batch_size=1
        )
        decoded.context.execution_options.preserve_order = True
        yield from decoded.iter_batches(batch_size=None, batch_format="pyarrow")
        first, wanted = blocks.stop * BLOCK, len(blocks) * BLOCK


def _decode(
    batch: dict[str, np.ndarray], shared: "ray.ObjectRef[tuple[Sampler, Digests]]", first: int, end: int
) -> pa.Table:
    dedicate_process()
    sampler, known = ray.get(shared)
    block = int(batch["item"][0])
    samples = sampler.sample(block)
    genes = [sample if isinstance(sample, Gene) else None for sample in samples]
    codes = np.array(
        [_LOSSES.index(sample) if isinstance(sample, Loss) else _PASSED for sample in samples], np.int8
    )
    digests = np.array([gene.digest() if gene else 0 for gene in genes], np.int64)
    codes[(codes == _PASSED) & contains(known, digests)] = _LOSSES.index(Loss.KNOWN)
    numbers = np.arange(BLOCK) + block * BLOCK
    columns = {
        "space_group": pa.array([gene and gene.space_group for gene in genes], pa.int64()),
        "sites": pa.array([gene and gene.sites for gene in genes], pa.string()),
    }
    return pa.table({"sample": numbers, "code": codes, "digest": digests, **columns}).filter(
        (first <= numbers) & (numbers < end)
    )
