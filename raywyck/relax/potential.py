"""What the engine asks of a potential, and how its gradient becomes forces on the free parameters."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from raywyck.relax.batch import N_STRAINS, Batch
from raywyck.relax.graph import Graph, build_graph


class Potential(Protocol):
    device: torch.device
    cutoff: float  # angstroms
    bond_cutoff: float  # for triplets; 0 if it needs none
    can_fuse: bool  # whether its energies mean nothing for fused or isolated atoms

    def __call__(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """The energy of one atom of each site (sites,), in eV, and the gradient of the cells' total
        energy with respect to `graph.vectors` (edges, 3)."""
        ...


@dataclass(frozen=True)
class Evaluation:
    graph: Graph
    energies: Tensor  # (n,) eV per primitive cell
    gradient: Tensor  # (n, p) of the energy, with respect to the free parameters
    forces: Tensor  # (n, s, 3) eV/A on each site's representative
    virials: Tensor  # (n, 3, 3) eV: stress times volume, with ASE's sign


def evaluate(batch: Batch, potential: Potential) -> Evaluation:
    graph = build_graph(batch, potential.cutoff, potential.bond_cutoff)
    site_energies, by_edge = potential(graph)
    n, n_sites = batch.numbers.shape
    zeros = batch.lattice.new_zeros
    energies = zeros(n).index_add_(0, graph.site_crystals, site_energies * graph.multiplicities)

    # Moving a site moves the edges that leave it and, turned, those that reach any of its atoms.
    by_atom = zeros(batch.atom_sites.numel(), 3).index_add_(0, graph.atoms, by_edge).view(n, -1, 3, 1)
    turned_back = (batch.atom_rotations * by_atom).sum(dim=2)
    by_site = zeros(n, n_sites, 3).scatter_add_(1, batch.atom_sites[..., None].expand(-1, -1, 3), turned_back)
    by_site.view(-1, 3).index_add_(0, graph.site_slots[graph.centres], by_edge, alpha=-1)
    by_direction = (batch.directions * by_site[..., None]).sum(dim=2)

    outer = (graph.vectors[:, :, None] * by_edge[:, None, :]).flatten(1)
    by_deformation = zeros(n, 9).index_add_(0, graph.site_crystals[graph.centres], outer)
    gradient = zeros(n, batch.n_parameters).scatter_add_(1, batch.columns.flatten(1), by_direction.flatten(1))
    gradient[:, :N_STRAINS] = (batch.strains.flatten(2) * by_deformation[:, None]).sum(dim=2)

    forces = -batch.site_displacements(gradient) / batch.multiplicities.clamp(min=1)[..., None]
    return Evaluation(graph, energies, gradient, forces, batch.strain(gradient))
