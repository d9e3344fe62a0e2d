"""What is said of one relaxed crystal, apart from its energy."""

from contextlib import suppress
from dataclasses import dataclass

from raywyck.crystal.cif import write_cif
from raywyck.crystal.crystal import Crystal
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


def found_gene(crystal: Crystal) -> Gene:
    try:
        return find_gene(crystal.primitive())
    except InputError:  # then all that is known is the symmetry that it was relaxed in
        return crystal.gene.canonical()


def judge(crystal: Crystal, known: KnownSet) -> Verdict:
    cell, gene = crystal.primitive(), found_gene(crystal)
    # The file must hold the geometry that has this energy, so it takes on no more symmetry than is there.
    if gene != crystal.gene.canonical():
        with suppress(InputError):
            crystal = find_crystal(cell, GEOMETRY_SYMPREC)
    return Verdict(gene, known.is_novel(gene, cell), write_cif(crystal))
