"""Rebuild the shipped parents of known crystals: `python jobs/bundle/known_parents.py STRUCTURES...`."""

import argparse
import warnings

import numpy as np

from raywyck.crystal.crystal import Cell
from raywyck.crystal.gene import MAX_ATOMS, Gene
from raywyck.files.inputs import read_materials
from raywyck.stability.matching import same_crystal
from raywyck.stability.novelty import KNOWN_PARENTS, possible_parents


def parent_genes(gene: Gene, cell: Cell) -> set[Gene]:
    found = {gene}
    for parent_gene, parent in possible_parents(gene, cell):
        if parent_gene not in found and same_crystal(cell, parent):
            found.add(parent_gene)
    return found - {gene}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structures", nargs="+")
    parser.add_argument("--most-atoms", type=int, default=MAX_ATOMS, help="larger cells are left out")
    parser.add_argument("--out", default=KNOWN_PARENTS.path)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    crystals = {  # by id and gene, since data sets overlap
        (m.id, m.gene): m.cell
        for m in read_materials(given.structures, print)
        if m.cell and len(m.cell.numbers) <= given.most_atoms
    }
    pairs = [
        (gene.digest(), parent.digest())
        for (_, gene), cell in crystals.items()
        for parent in parent_genes(gene, cell)
    ]
    table = np.unique(np.array(pairs, np.int64).reshape(-1, 2), axis=0)
    np.save(given.out, table)
    print(f"{len(table)} parents of {len(np.unique(table[:, 0]))} genes, from {len(crystals)} crystals")


if __name__ == "__main__":
    main()
