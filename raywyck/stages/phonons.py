"""Phonons: the best rows are relaxed tightly, and searched for imaginary modes."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from raywyck.crystal.crystal import Cell
from raywyck.engine.single_points import Point, single_points
from raywyck.engine.status import Status
from raywyck.phonons.spectrum import TOLERANCE, NoPhonons, spectrum_of
from raywyck.potentials.registry import PotentialChoice
from raywyck.potentials.spec import PotentialSpec
from raywyck.progress import note
from raywyck.stability.hits import Mask, Miss, is_ok, misses
from raywyck.stages.relaxer import RelaxSettings, Result
from raywyck.stages.rows import Measurement, Row
from raywyck.stages.setup import Setup
from raywyck.stages.stage import Method, Stage, Worker, engine_settings

VERSION = 1
COLUMNS = {
    "lowest_frequency": pa.float64(),
    "dynamically_stable": pa.bool_(),
    "phonon_detail": pa.string(),
    "phonon_bands": pa.string(),
}

FMAX = 1e-4  # eV/A; at ten times this, a soft molecular crystal can still be 0.25 THz off


def stage(setup: Setup) -> Stage | None:
    settings = setup.settings
    if not settings.phonons:
        return None
    spec, tight = setup.deciding.potential, RelaxSettings(max_steps=settings.max_steps, fmax=FMAX)
    if settings.phonon_weights:
        spec = PotentialChoice("nequix", settings.phonon_weights).load()
    if spec.name.startswith("chgnet"):
        note(
            "CHGNet's phonons are too soft, and call many stable crystals unstable. "
            "Add --refine nequix, or --phonon-weights"
        )
    method = Method(
        "phonons",
        {"version": VERSION, **engine_settings(spec, tight), "tolerance": TOLERANCE},
        partial(measure, spec=spec, settings=tight),
        spec,
    )
    choose = partial(best_rows, count=settings.phonons, threshold=settings.threshold)
    hits_lead = not settings.formula  # The summary lists a formula's structures by energy, known or not.
    return Stage(
        method, choose, apply, "crystals' phonons computed", moves_crystals=False, needs_ranks=hits_lead
    )


def best_rows(standing: pa.Table, count: int, threshold: float) -> Mask:
    """By `rank`, and then by E_hull. Suspect rows, unrefined ones and repeats come last, in that order."""
    missed, is_unrefined = misses(standing, threshold), ~standing["is_decided"].to_numpy()
    heights, ranks = standing["e_above_hull"].to_numpy(), standing["rank"].to_numpy()
    order = np.lexsort((heights, missed[Miss.SUSPECT], is_unrefined, missed[Miss.REPEAT], ranks))
    chosen = np.zeros(len(standing), bool)
    chosen[order[is_ok(standing)[order]][:count]] = True
    return chosen


def measure(
    rows: Sequence[Row], worker: Worker, spec: PotentialSpec, settings: RelaxSettings
) -> list[Measurement]:
    def evaluate(cell: Cell) -> Point:
        worker.on_step()
        return single_points([cell], worker.relaxer(spec).potential)[0]

    def of_relaxed(end: Result) -> Measurement:
        if end.status != Status.OK or not end.crystal:
            return Measurement(end.status, ": ".join(filter(None, ("in the tight relaxation", end.detail))))
        try:
            found = spectrum_of(end.crystal, evaluate)
        except NoPhonons as failure:
            return Measurement(*failure.args)
        bands = json.dumps(found.bands, separators=(",", ":"))
        return replace(Measurement.of(end), value=found.lowest_frequency, bands=bands)

    os.environ.setdefault("RAYON_NUM_THREADS", "1")  # or phonopy takes every core in each worker
    ends = worker.relax([[row.parsed_crystal()] for row in rows], spec, settings)
    return list(map(of_relaxed, ends))


def apply(rows: Sequence[Row], measurements: Sequence[Measurement]) -> list[Row]:
    """A failure says nothing about stability: the row gets only the reason."""
    judged = []
    for row, found in zip(rows, measurements, strict=True):
        row = replace(row, seconds=row.seconds + found.seconds)
        if found.value is None:
            judged.append(row.with_columns(phonon_detail=found.failure))
        else:
            lowest = round(found.value, 3) + 0.0
            judged.append(
                row.with_columns(
                    lowest_frequency=lowest, dynamically_stable=lowest >= -TOLERANCE, phonon_bands=found.bands
                )
            )
    return judged
