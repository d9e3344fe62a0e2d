import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from monty.json import MontyEncoder
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition
from pymatgen.entries.computed_entries import ComputedEntry

from raywyck.errors import InputError, SettingsError
from raywyck.stability.hull import Hull
from raywyck.stability.reference import check_fit, load_reference
from tests.helpers import one_line, rows_of

REFERENCE = "formula,energy_per_atom\nNa,-1.3\nN2,-8.3\nCl2,-1.8\nNaCl,-3.5\nNaN,-5.0\n"


@given(seed=st.integers(0, 2**32), n_elements=st.integers(1, 5))
def test_e_hull_equals_pymatgens(seed, n_elements):
    generator = np.random.default_rng(seed)
    elements = generator.choice(np.arange(1, 84), n_elements, replace=False).tolist()

    def phase():
        chosen = generator.choice(elements, generator.integers(1, n_elements + 1), replace=False).tolist()
        return {z: int(generator.integers(1, 7)) for z in chosen}, -3 - generator.random() * len(chosen)

    def entry(amounts, energy):
        return PDEntry(Composition(amounts), energy * sum(amounts.values()))

    phases = [*(({z: 1}, -3 - generator.random()) for z in elements), *(phase() for _ in range(25))]
    hull, diagram = Hull(phases), PhaseDiagram([entry(*p) for p in phases])
    queries = [*phases[-3:], *(phase() for _ in range(5))]
    expected = [diagram.get_decomp_and_e_above_hull(entry(*q), allow_negative=True)[1] for q in queries]
    assert hull.energies_above([({94: 1}, -14.0), *queries]) == pytest.approx([None, *expected], abs=1e-8)


def test_hull_check_is_reproduced(cli, data):
    table = data / "hull_check.csv"
    code, out, _ = cli("hull", table, "--reference", data / "mp_energies.csv.gz")
    found, expected = (
        [float(row["e_above_hull"]) for row in rows_of(text)] for text in (out, table.read_text())
    )
    assert code == 0 and len(found) == 104
    assert np.abs(np.subtract(found, expected)).mean() < 0.002


def test_the_hull_command(cli, tmp_path):
    (tmp_path / "reference.csv").write_text(REFERENCE)
    (tmp_path / "mine.csv").write_text(
        "Formula;Energy per atom;note\nNaN;-4,9;a\nNa2Cl2;-3.6;b\nKCl;-3;c\nNa(Cl)3;x;d\n"
    )
    code, out, err = cli("hull", tmp_path / "mine.csv", "--reference", tmp_path / "reference.csv")
    assert code == 0
    assert [(row["note"], row["e_above_hull"]) for row in rows_of(out)] == [
        ("a", "0.1"),
        ("b", "-0.1"),
        ("c", ""),
        ("d", ""),
    ]
    assert "line 4" in err and "no elemental K" in err and "'x' is not a number" in err


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (REFERENCE + "NaCl3,\n", "line 7"),
        (REFERENCE + "nacl,-1\n", "not a formula"),
        ("formula,energy_per_atom\n", "no phases"),
        ('formula,energy_per_atom,note\nNa,-1,"from MP\nK,-1,\n', "line 2: a quote is not closed"),
        ("formula,energy_per_atom,energy_source\nNa,-1,chgnet-0.3.0\nK,-1,dft-mp2020\n", "mixes"),
    ],
)
def test_a_reference_is_read_whole_or_not_at_all(cli, tmp_path, text, reason):
    (tmp_path / "reference.csv").write_text(text)
    one_line(cli("hull", tmp_path / "reference.csv", "--reference", tmp_path / "reference.csv"), reason)


def entries(run_type, correction):
    parameters = {"run_type": run_type, "is_hubbard": False, "hubbards": {}}
    return [
        ComputedEntry("Mg", -1.6, parameters=parameters),
        ComputedEntry("O2", -9.9, parameters=parameters),
        ComputedEntry("MgO", -11.96, correction, parameters=parameters),
    ]


@pytest.mark.parametrize("correction", [0, -0.687])
@pytest.mark.parametrize("layout", [lambda e: e, lambda e: {"material_id": {}, "entry": dict(enumerate(e))}])
def test_entries_are_corrected_exactly_once(tmp_path, correction, layout):
    corrected = ComputedEntry("Li2O", -14.3, -0.687, parameters={"run_type": "GGA"})
    text = json.dumps(layout([*entries("GGA", correction), corrected]), cls=MontyEncoder)
    (tmp_path / "entries.json.gz").write_bytes(gzip.compress(text.encode()))
    reference = load_reference(str(tmp_path / "entries.json.gz"))
    assert reference.energy_source == "dft-mp2020"
    assert reference.hull.energies_above([({12: 1, 8: 1}, (-11.96 - 0.687) / 2)]) == pytest.approx(
        [0], abs=1e-9
    )
    check_fit(reference, "chgnet-0.3.0", True)


def test_json_that_holds_no_entries_is_refused(tmp_path):
    (tmp_path / "other.json").write_text('{"a": 1}')
    with pytest.raises(InputError, match="does not hold pymatgen computed entries"):
        load_reference(str(tmp_path / "other.json"))


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("r2scan.json", json.dumps(entries("r2SCAN", 0), cls=MontyEncoder), "from r2SCAN"),
        ("m3gnet.csv", "formula,energy_per_atom,energy_source\nNa,-1.3,m3gnet\n", "from m3gnet"),
        ("formation.csv", "formula,energy_per_atom\nMg,0\nO,0\nMgO,-3.05\n", "formation energies"),
        ("uncorrected.csv", "formula,energy_per_atom\nMg,-1.6\nO,-4.95\nMgO,-5.98\n", "uncorrected"),
    ],
)
def test_a_reference_on_another_scale_is_refused(tmp_path, name, text, reason):
    (tmp_path / name).write_text(text)
    with pytest.raises(SettingsError, match=reason):
        check_fit(load_reference(str(tmp_path / name)), "chgnet-0.3.0", True)


def test_the_bundled_reference_has_every_element_and_serves_chgnet_alone():
    reference = load_reference("bundled")
    assert sum(len(phase) == 1 for phase in reference.hull.phases()) == 89
    check_fit(reference, "chgnet-0.3.0", True)
    with pytest.raises(SettingsError, match="do not fit m3gnet"):
        check_fit(reference, "m3gnet", True)
