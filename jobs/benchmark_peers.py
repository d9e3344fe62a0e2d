"""Relax the same starts with raywyck's engine and with the stock tools, one thread each, without Ray.

    python jobs/benchmark_peers.py GENES --out FOLDER [--starts 100] [--rattled 50]

The peers take about an hour. Results go into FOLDER as they come, and the same command resumes.
"""

import argparse
import itertools
import time
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.constraints import FixSymmetry
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from chgnet.model import StructOptimizer

from raywyck.crystal.crystal import Cell, Crystal
from raywyck.crystal.inputs import Material, read_inputs
from raywyck.relax.chgnet import CHGNet
from raywyck.relax.device import dedicate_process
from raywyck.relax.engine import FMAX, relax
from raywyck.relax.starts import build_starts
from raywyck.storage import Location

PEER_STEPS = 500  # StructOptimizer's default
BLOCK = 50  # starts that the engine relaxes together
ROUND = 10  # starts that the peers relax between two timings of the engine
RATTLE = 0.05  # A, the standard deviation of each coordinate

Result = dict[str, Any]


@cache
def stock() -> StructOptimizer:
    return StructOptimizer(use_device="cpu")


def fire(cell: Cell) -> tuple[float, int]:
    result = stock().relax(cell.to_pymatgen(), fmax=FMAX, steps=PEER_STEPS, verbose=False)
    return float(result["trajectory"].energies[-1]), len(result["trajectory"]) - 1  # it records the end twice


def bfgs(cell: Cell) -> tuple[float, int]:
    atoms = Atoms(cell.numbers, cell=cell.lattice, scaled_positions=cell.coordinates, pbc=True)
    atoms.calc = stock().calculator
    atoms.set_constraint(FixSymmetry(atoms))
    optimiser = BFGS(FrechetCellFilter(atoms), logfile=None)  # type: ignore[arg-type]
    optimiser.run(FMAX, PEER_STEPS)
    return float(atoms.get_potential_energy()), optimiser.nsteps + 1


PEERS = {"StructOptimizer": fire, "BFGS + FixSymmetry": bfgs}


def rattled(start: Crystal, seed: int) -> Crystal:
    cell = start.primitive()
    noise = np.random.default_rng(seed).normal(0, RATTLE, cell.coordinates.shape) @ np.linalg.inv(
        cell.lattice
    )
    return Cell(cell.lattice, cell.numbers, cell.coordinates + noise).without_symmetry()


def run_peer(peer: Callable[[Cell], tuple[float, int]], start: Crystal) -> Result:
    cell, began = start.primitive(), time.process_time()
    energy, steps = peer(cell)
    seconds = time.process_time() - began
    return {
        "energy": energy / len(cell.numbers),
        "steps": steps,
        "seconds": seconds,
        "ok": steps <= PEER_STEPS,
    }


def measure(starts: list[Crystal], out: Location) -> list[dict[str, Any]]:
    """For each round: the engine's results and time for the round's whole block, then the peers' results."""
    potential = CHGNet(torch.device("cpu"))
    relax(starts[:2], potential)
    stock()
    for first in range(0, len(starts), ROUND):
        if (out / f"{first:04}.json").is_file():
            continue
        block = starts[first // BLOCK * BLOCK :][:BLOCK]
        began = time.process_time()
        relaxed = relax(block, potential)
        seconds = (time.process_time() - began) / len(block)
        ours = [
            {"energy": r.energy_per_atom, "steps": r.steps, "seconds": seconds, "ok": r.status == "ok"}
            for r in relaxed[first % BLOCK :][:ROUND]
        ]
        theirs = {name: [run_peer(peer, s) for s in starts[first:][:ROUND]] for name, peer in PEERS.items()}
        (out / f"{first:04}.json").write_json({"raywyck": ours, **theirs})
    return [(out / f"{first:04}.json").read_json() for first in range(0, len(starts), ROUND)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genes")
    parser.add_argument("--out", type=Location.of, required=True)
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--rattled", type=int, default=50)
    arguments = parser.parse_args()
    dedicate_process()
    warnings.simplefilter("ignore")

    stored = arguments.out / "starts.json"
    if not stored.is_file():
        genes = (entry.gene for entry in read_inputs([arguments.genes]) if isinstance(entry, Material))
        built = build_starts(list(itertools.islice(genes, arguments.starts)), 1, seed=0)
        stored.write_json([start.to_json() for starts in built for start in starts])
    starts = [Crystal.from_json(text) for text in stored.read_json()]
    measure(starts, arguments.out / "symmetric")
    measure(
        [rattled(start, i) for i, start in enumerate(starts[: arguments.rattled])], arguments.out / "rattled"
    )


if __name__ == "__main__":
    main()
