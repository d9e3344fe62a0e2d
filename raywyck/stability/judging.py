"""What is said of one relaxed crystal, apart from its energy."""

from contextlib import suppress
from dataclasses import dataclass

from raywyck.crystal.cif import write_cif
from raywyck.crystal.crystal import Cell, Crystal
from raywyck.crystal.gene import Gene
from raywyck.crystal.symmetry import GEOMETRY_SYMPREC, find_crystal, find_gene
from raywyck.errors import InputError
from raywyck.stability.novelty import KnownSet

# Further below the hull than this nearly always means a gap in the reference or an error of the potential.
SUSPECT_BELOW = -0.1  # eV/atom


@dataclass(frozen=True)
class Verdict:
    gene: Gene  # canonical, as found on the relaxed structure
    is_novel: bool
    cif: str


def _found_gene(crystal: Crystal, cell: Cell) -> Gene:
    """`cell` is the crystal's primitive one."""
    try:
        return find_gene(cell)
    except InputError:  # then all that is known is the symmetry that it was relaxed in
        return crystal.gene.canonical()


def is_novel(crystal: Crystal, known: KnownSet) -> bool:
    cell = crystal.primitive()
    return known.is_novel(_found_gene(crystal, cell), cell)


def judge(crystal: Crystal, known: KnownSet) -> Verdict:
    cell = crystal.primitive()
    gene = _found_gene(crystal, cell)
    # The file must hold the geometry that has this energy, so it takes on no more symmetry than is there.
    if gene != crystal.gene.canonical():
        with suppress(InputError):
            crystal = find_crystal(cell, GEOMETRY_SYMPREC)
    return Verdict(gene, known.is_novel(gene, cell), write_cif(crystal))
