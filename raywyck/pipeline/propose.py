"""Propose: latent samples, or the user's inputs, become shards of candidates."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import torch

from raywyck.crystal.gene import Gene
from raywyck.crystal.inputs import Material, Skipped
from raywyck.generator.sampling import BLOCK, Loss, Sampler
from raywyck.pipeline.run_folder import RunFolder
from raywyck.pipeline.runtime import one_block_each
from raywyck.relax.status import Status
from raywyck.report import progress
from raywyck.settings import ScreenSettings
from raywyck.stability.novelty import Digests, contains

_SAMPLES = pa.schema(
    [
        ("sample", pa.int64()),
        ("loss", pa.string()),
        ("digest", pa.int64()),
        ("space_group", pa.int64()),
        ("sites", pa.string()),
    ]
)
_MOST_BLOCKS_AT_ONCE = 512


def propose_inputs(run: RunFolder, inputs: Sequence[Material | Skipped], shard_size: int) -> None:
    """Every input is a candidate. One that could not be read has failed already."""
    shards = run.shards()
    for first in range(shards[-1].end if shards else 0, len(inputs), shard_size):
        entries = enumerate(inputs[first : first + shard_size], first)
        run.add_shard([{"index": index, "id": entry.id, **_describe(entry)} for index, entry in entries])


def propose_samples(
    run: RunFolder, sampler: Sampler, known: Digests, settings: ScreenSettings, shard_size: int
) -> Counter[str]:
    """Extend the run to the first `settings.candidates` samples that pass, in the order of their numbers.

    Returns the samples lost after the last candidate, of which there are some only if the samples ran out.
    """
    count, next_sample, seen = _so_far(run)
    lost: Counter[str] = Counter()
    if count >= settings.candidates:
        return lost
    rows: list[dict[str, Any]] = []
    samples = _stream(sampler, known, next_sample, settings.most_samples, settings.candidates - count)
    with progress.stage("propose", "candidates", settings.candidates, count) as advance, closing(samples):
        for sample in samples:
            if loss := sample["loss"] or (
                sample["digest"] in seen and not settings.keep_repeats and Loss.REPEAT
            ):
                lost[str(loss)] += 1
                continue
            seen.add(sample["digest"])
            rows.append({**sample, "index": count, "id": f"rw-{count}", "lost": list(lost.items())})
            count, lost = count + 1, Counter()
            advance(1)
            if count == settings.candidates:
                break
            if len(rows) == shard_size:
                run.add_shard(rows)
                rows = []
    if rows:
        run.add_shard(rows)
    return lost


def lost_samples(run: RunFolder, n_candidates: int) -> Counter[str]:
    """The samples dropped on the way to the run's first `n_candidates`, by reason."""
    lost: Counter[str] = Counter()
    for shard in run.shards():
        if shard.first < n_candidates:
            for pairs in (
                run.candidates(shard).read_table(["lost"])["lost"][: n_candidates - shard.first].to_pylist()
            ):
                lost.update(dict(pairs))
    return lost


def _describe(entry: Material | Skipped) -> dict[str, Any]:
    if isinstance(entry, Skipped):
        return {"status": Status.INVALID_INPUT, "detail": entry.reason}
    geometry = entry.cell and entry.cell.without_symmetry().to_json()
    return {"space_group": entry.gene.space_group, "sites": entry.gene.sites, "crystal": geometry}


def _so_far(run: RunFolder) -> tuple[int, int, set[int]]:
    """The number of candidates, the next sample and the candidates' digests."""
    count, next_sample, seen = 0, 0, set()
    for shard in run.shards():
        table = run.candidates(shard).read_table(["sample", "digest"])
        count, next_sample = shard.end, table["sample"][-1].as_py() + 1
        seen.update(table["digest"].to_pylist())
    return count, next_sample, seen


def _stream(sampler: Sampler, known: Digests, first: int, end: int, wanted: int) -> Iterator[dict[str, Any]]:
    """Samples `first` to `end` in order. They are drawn in waves that grow, so few are drawn in vain."""
    shared = ray.put((sampler, known))
    block, last_block, wave = first // BLOCK, math.ceil(end / BLOCK), math.ceil(4 * wanted / BLOCK)
    while block < last_block:
        blocks = range(block, min(block + min(wave, _MOST_BLOCKS_AT_ONCE), last_block))
        decoded = one_block_each(blocks).map_batches(
            _decode, batch_size=1, fn_args=(shared,), udf_modifying_row_count=True
        )
        decoded.context.execution_options.preserve_order = True
        for table in decoded.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from (sample for sample in table.to_pylist() if first <= sample["sample"] < end)
        block, wave = blocks.stop, 2 * wave


def _decode(batch: dict[str, np.ndarray], shared: "ray.ObjectRef[tuple[Sampler, Digests]]") -> pa.Table:
    torch.set_num_threads(1)
    sampler, known = ray.get(shared)
    block = int(batch["item"][0])
    samples = sampler.sample(block)
    digests = np.array([sample.digest() if isinstance(sample, Gene) else 0 for sample in samples])
    rows: list[dict[str, Any]] = []
    for i, (sample, is_known) in enumerate(zip(samples, contains(known, digests), strict=True)):
        rows.append({"sample": block * BLOCK + i})
        if isinstance(sample, Loss) or is_known:
            rows[-1]["loss"] = sample if isinstance(sample, Loss) else Loss.KNOWN
        else:
            rows[-1] |= {"digest": digests[i], "space_group": sample.space_group, "sites": sample.sites}
    return pa.Table.from_pylist(rows, _SAMPLES)
