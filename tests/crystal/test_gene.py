import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywyck.crystal.crystal import Cell, Crystal
from raywyck.crystal.gene import Gene
from raywyck.crystal.symmetry import find_gene
from raywyck.errors import InputError
from tests.helpers import case_cell, case_rows, crystal


@pytest.mark.parametrize("row", case_rows("gene_pairs.csv"), ids=lambda row: row["b"])
def test_relabellings_share_a_canonical_gene_and_others_do_not(row):
    a, b = (Gene.parse(row["space_group"], row[name]) for name in "ab")
    assert str(a.canonical() == b.canonical()) == str(a.digest() == b.digest()) == row["same"]


REJECTED = {
    "letter_beyond_group": "no position e",
    "wrong_multiplicity": "has 4a, not 8a",
    "fixed_site_twice": "4a is used 2 times",
    "fixed_site_twice_slow": "4a is used 2 times",
    "letter_27_lowercased": "has 1a, not 8a",
    "berkelium": "unsupported element Bk",
}
FORMULAS = {
    "species_listed_twice": "MgO2",
    "letter_27": "NaCl8",
    "letter_27_alpha": "NaCl8",
    "really_higher_symmetry": "CsCl",
    "deuterium": "LiH",
    "untrained_element": "RaCl",
    "rutile": "TiO2",
    "paper_BaZrO3": "BaZrO3",
}


@pytest.mark.parametrize("row", case_rows("genes.csv"), ids=lambda row: row["material_id"])
def test_awkward_genes(row):
    name = row["material_id"]
    if name in REJECTED:
        with pytest.raises(InputError, match=REJECTED[name]):
            Gene.parse(row["space_group"], row["sites"])
    else:
        assert Gene.parse(row["space_group"], row["sites"]).formula == FORMULAS[name]


@pytest.mark.parametrize(
    ("space_group", "sites", "reason"),
    [
        (0, "Na:1a", "between 1 and 230"),
        (231, "Na:1a", "between 1 and 230"),
        ("Pnma", "Na:4a", "not a number"),
        (1, "", "no sites"),
        (1, "Na 1a", "not of the form"),
        (1, "Xx:1a", "not an element"),
        (221, "Na:" + ",".join(["48n"] * 21), "over the limit"),
    ],
)
def test_nonsense_is_refused(space_group, sites, reason):
    with pytest.raises(InputError, match=reason):
        Gene.parse(space_group, sites)


def test_a_formula_is_in_lowest_terms():
    assert Gene.parse(225, "O:4b Na:4a").formula == "NaO"


def test_digests_never_change():
    # BLAKE2b-64 of "225 Cl:4b Na:4a". Stored model folders depend on it.
    assert Gene.parse(225, "Na:4b Cl:4a").digest() == -8135021938297217846


def test_a_gene_can_force_a_higher_group():
    assert find_gene(crystal(195, "Cs:1a Cl:1b", 4.1).primitive()).space_group == 221


def test_a_crystal_off_its_positions_does_not_fit_its_gene():
    good = crystal(225, "Na:4a Cl:4b", 5.6)
    assert good.fits_gene()
    assert not Crystal(good.gene, good.lattice, good.coordinates + 0.01).fits_gene()
    assert not Crystal(good.gene, good.lattice * [1, 1, 1.01], good.coordinates).fits_gene()


@given(
    name=st.sampled_from(
        ["cryolite_P21n", "CaTiO3_Pbnm_symbol_only", "corundum_rhombohedral", "brucite_deuterated"]
    ),
    seed=st.integers(0, 2**32),
)
def test_a_gene_is_unchanged_by_origin_basis_order_and_supercell(name, seed):
    cell, generator = case_cell(f"cif/{name}.cif"), np.random.default_rng(seed)
    shear = np.eye(3, dtype=int) + np.triu(generator.integers(-1, 2, (3, 3)), 1)
    structure = cell.to_pymatgen() * (np.diag(generator.integers(1, 3, 3)) @ shear)[generator.permutation(3)]
    order = generator.permutation(len(structure))
    moved = structure.frac_coords[order] + generator.random(3)
    assert find_gene(
        Cell(structure.lattice.matrix, np.array(structure.atomic_numbers)[order], moved)
    ) == find_gene(cell)
