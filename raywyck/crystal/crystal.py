"""Crystals: a gene with its free parameters, and the plain cell of atoms that it stands for.

Lattices have their vectors as rows, in angstroms. Coordinates are fractional.
"""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import moyopy
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from raywyck.crystal.gene import Gene
from raywyck.crystal.groups import NEARBY_CELLS, Floats, cosets, group
from raywyck.storage import digest

if TYPE_CHECKING:
    from pymatgen.core import Structure

_ROUNDING = 1e-8


@dataclass(frozen=True, eq=False)
class Cell:
    """Every atom of one periodic cell, with no symmetry stated."""

    lattice: Floats  # (3, 3)
    numbers: NDArray[np.int64]  # (atoms,)
    coordinates: Floats  # (atoms, 3)

    @property
    def volume_per_atom(self) -> float:
        return abs(float(np.linalg.det(self.lattice))) / len(self.numbers)

    def nearest_distances(self) -> Floats:
        """From each atom to its nearest neighbour."""
        lattice = np.array(moyopy.minkowski_reduce(self.lattice.tolist())[0])
        inside = self.coordinates @ self.lattice @ np.linalg.inv(lattice) % 1
        images = (inside[:, None] + NEARBY_CELLS).reshape(-1, 3)
        return KDTree(images @ lattice).query(inside @ lattice, k=2)[0][:, 1]

    def fingerprint(self) -> str:
        """Equal for two readings of one file, even where their last bits differ."""
        return digest(
            self.numbers.tolist(), *((a.round(6) + 0.0).tolist() for a in (self.lattice, self.coordinates))
        )

    def to_pymatgen(self) -> "Structure":
        from pymatgen.core import Structure  # slow to import, and most processes never need it

        return Structure(self.lattice, self.numbers.tolist(), self.coordinates)

    def without_symmetry(self) -> "Crystal":
        """The same atoms as a crystal in P1."""
        order = np.argsort(self.numbers, kind="stable")
        return Crystal(
            Gene.of(1, ((int(z), "a") for z in self.numbers)), self.lattice, self.coordinates[order]
        )


@dataclass(frozen=True, eq=False)
class Crystal:
    gene: Gene
    lattice: Floats  # (3, 3), the conventional cell
    coordinates: Floats  # (sites, 3): the representative of each site, in the gene's order

    @property
    def volume_per_atom(self) -> float:
        atoms = self.gene.n_atoms * len(group(self.gene.space_group).centring)
        return abs(float(np.linalg.det(self.lattice))) / atoms

    def fits_gene(self) -> bool:
        """Whether the lattice has the group's symmetry, and each site lies on its Wyckoff position."""
        space_group, metric = group(self.gene.space_group), self.lattice @ self.lattice.T
        turned = space_group.rotations.transpose(0, 2, 1) @ metric @ space_group.rotations
        return bool(np.abs(turned - metric).max() < _ROUNDING) and all(
            space_group.positions[letter].distance(point) < _ROUNDING
            for (_, letter), point in zip(self.gene, self.coordinates, strict=True)
        )

    def primitive(self) -> Cell:
        space_group = group(self.gene.space_group)
        numbers, points = [], []
        for (z, letter), point in zip(self.gene, self.coordinates, strict=True):
            _, operations = cosets(space_group.number, letter)
            points.append(space_group.rotations[operations] @ point + space_group.translations[operations])
            numbers += [z] * len(operations)
        coordinates = np.concatenate(points) @ np.linalg.inv(space_group.primitive)
        return Cell(space_group.primitive @ self.lattice, np.array(numbers), coordinates % 1)

    def to_json(self) -> str:
        """Text that `from_json` restores to the last bit."""
        gene = self.gene
        return json.dumps([gene.space_group, gene.sites, self.lattice.tolist(), self.coordinates.tolist()])

    @classmethod
    def from_json(cls, text: str) -> "Crystal":
        space_group, sites, lattice, coordinates = json.loads(text)
        return cls(Gene.parse(space_group, sites), np.array(lattice), np.array(coordinates))
