"""What is said of one relaxed crystal, and what makes it a hit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from raywyck.crystal.cif import write_cif
from raywyck.crystal.crystal import Crystal
from raywyck.crystal.gene import Gene
from raywyck.crystal.symmetry import GEOMETRY_SYMPREC, find_crystal, find_gene
from raywyck.errors import InputError
from raywyck.stability.novelty import KnownSet
from raywyck.stability.reference import Reference

# Further below the hull than this nearly always means a gap in the reference or an error of the potential.
SUSPECT_BELOW = -0.1  # eV/atom


@dataclass(frozen=True)
class Verdict:
    e_above_hull: list[float | None]  # on each reference; None where it lacks an element
    detail: str | None  # why the first is None
    gene: Gene  # canonical, as found on the relaxed structure
    is_novel: bool
    cif: str


def judge(
    crystal: Crystal, energy_per_atom: float, references: Sequence[Reference], known: KnownSet
) -> Verdict:
    energies: list[float | None] = []
    detail = None
    for reference in references:
        try:
            energies.append(reference.hull.energy_above(crystal.gene.amounts, energy_per_atom))
        except InputError as error:
            detail = detail if energies else str(error)
            energies.append(None)
    cell = crystal.primitive()
    gene = crystal.gene.canonical()
    with suppress(InputError):  # then all that is known is the symmetry that it was relaxed in
        gene = find_gene(cell)
        # The file must hold the geometry that has this energy, so it takes on no more symmetry than is there.
        if gene != crystal.gene.canonical():
            crystal = find_crystal(cell, GEOMETRY_SYMPREC)
    return Verdict(energies, detail, gene, known.is_novel(gene, cell), write_cif(crystal))
