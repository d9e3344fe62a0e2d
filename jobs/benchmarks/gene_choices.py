"""The genes that templates offer for a cell's atoms, described for the network of `gene_ranker.py`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from ase.data import covalent_radii
from numpy.typing import ArrayLike

from raywyck.crystal.gene import Gene
from raywyck.crystal.groups import Floats, group
from raywyck.propose.enumeration import n_free_parameters
from raywyck.starts.analogues import geometry, replacement_costs, scores_on, slot_permutations
from raywyck.starts.library import Library, Shelf, Stoichiometry, Template, slot_order, stoichiometry_of
from raywyck.starts.spheres import soft_spheres

MOST_GENES = 12  # those with the most votes
TEMPERATURES = (0.5, 2.0, 4.0)  # The votes are also summed as if the costs were divided by these.


@dataclass(frozen=True)
class Choice:
    """The slots are in `slot_order`."""

    genes: list[Gene]  # canonical
    votes: Floats  # (genes,): the log of each one's share
    elements: np.ndarray  # (genes, slots)
    replaced: np.ndarray  # (genes, slots): the elements of each gene's likeliest template
    of_genes: Floats  # (genes, features)
    of_slots: Floats  # (genes, slots, features)
    of_pairs: Floats  # (genes, slots, slots, features)


@dataclass(frozen=True)
class _Voters:
    """The templates that give one gene, the likeliest first."""

    gene: Gene
    elements: tuple[int, ...]  # the formula's
    scores: Floats  # (voters,): the log of each one's share of all genes' votes
    replaced: np.ndarray  # (voters, slots)
    leader: Template
    leader_slots: np.ndarray  # the slot that each element takes in it

    def of_gene(self, support: float) -> list[float]:
        gene, order = self.gene, len(group(self.gene.space_group).rotations)
        sums = [np.logaddexp.reduce(self.scores / t) * t for t in (1, *TEMPERATURES)]
        sizes = [len(self.scores), order, len([*gene]), n_free_parameters(gene) + 1, gene.n_atoms]
        return [*sums, self.scores[0], support, *np.log(sizes)]

    def of_slots(self) -> Floats:
        costs, is_kept = replacement_costs()[self.replaced, self.elements], self.replaced == self.elements
        keeps_the_rest = is_kept.sum(axis=1, keepdims=True) - is_kept == len(self.elements) - 1
        weights = np.exp(self.scores - np.logaddexp.reduce(self.scores))
        columns: list[ArrayLike] = [
            [self.gene.amounts[z] / self.gene.n_atoms for z in self.elements],
            np.log([len(self.leader.letters[slot]) for slot in self.leader_slots]),
            *(costs[0], weights @ costs, costs.min(axis=0)),
            *np.log1p(np.sum([is_kept, keeps_the_rest, np.exp(-costs)], axis=1)),
        ]
        return np.stack(columns, axis=1)

    def of_pairs(self, volume_per_atom: float) -> Floats:
        distances = geometry(self.leader)[1][self.leader_slots[:, None], self.leader_slots]
        radii, is_kept = covalent_radii[list(self.elements)], (self.replaced == self.elements).astype(float)
        stretch = distances[..., 0] + np.log(volume_per_atom ** (1 / 3) / (radii[:, None] + radii))
        # The factor brings the logarithms of distances to about the size of the other features.
        return np.dstack([3 * distances, 3 * stretch, np.log1p(is_kept.T @ is_kept), np.eye(len(radii))])


def choice_for(library: Library, amounts: Mapping[int, int]) -> Choice | None:
    """`amounts` are the primitive cell's. Templates of its own formula have no vote; None if no other has."""
    stoichiometry, elements = stoichiometry_of(amounts), slot_order(amounts)
    shelf, arrangements = _arrangements(library, stoichiometry, sum(amounts.values()))
    is_other = (shelf.elements != elements).any(axis=1)
    if not is_other.any():
        return None
    shelf, arrangements = shelf.select(is_other), arrangements[is_other]
    orders, scores = scores_on(shelf, amounts)
    support, slots = np.logaddexp.reduce(scores, axis=None), np.argsort(slot_permutations(stoichiometry))
    shares = np.bincount(arrangements.ravel(), np.exp(scores - support).ravel())

    def voters_for(arrangement: int) -> _Voters:
        places = np.argwhere(arrangements == arrangement)
        rows, ways = places[np.argsort(-scores[*places.T], kind="stable")].T
        leader = library.template(shelf.rows[rows[0]])
        gene = leader.crystal(orders[ways[0]].tolist()).gene.canonical()
        replaced = shelf.elements[rows[:, None], slots[ways]]
        return _Voters(gene, elements, scores[rows, ways] - support, replaced, leader, slots[ways[0]])

    best = np.argsort(-shares, kind="stable")[: min(MOST_GENES, np.count_nonzero(shares))]
    offers = list(map(voters_for, best))
    volume = soft_spheres().volume_per_atom(offers[0].gene)
    return Choice(
        genes=[offer.gene for offer in offers],
        votes=np.log(shares[best]),
        elements=np.tile(elements, (len(offers), 1)),
        replaced=np.array([offer.replaced[0] for offer in offers], int),
        of_genes=np.array([offer.of_gene(support) for offer in offers]),
        of_slots=np.array([offer.of_slots() for offer in offers]),
        of_pairs=np.array([offer.of_pairs(volume) for offer in offers]),
    )


@cache
def _arrangements(library: Library, stoichiometry: Stoichiometry, n_atoms: int) -> tuple[Shelf, np.ndarray]:
    """The templates, and numbers (templates, orders) that are equal where they would give the same gene."""
    shelf = library.with_stoichiometry(stoichiometry)
    shelf, numbering = shelf.select(shelf.n_atoms == n_atoms), dict[Gene, int]()
    _, firsts, spelling_of = np.unique(shelf.spellings, return_index=True, return_inverse=True)
    orders = (slot_permutations(stoichiometry) + 1).tolist()  # Any elements will do.
    numbers = [
        numbering.setdefault(library.template(row).crystal(order).gene.canonical(), len(numbering))
        for row in shelf.rows[firsts]
        for order in orders
    ]
    return shelf, np.array(numbers, int).reshape(-1, len(orders))[spelling_of]
