"""To DFT and back, on a stored run. `tests/stored/format-1/mine.csv` lists its rows."""

import shutil

import pytest
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition, Lattice, Structure

import raywyck
from raywyck.report.packing import unpack
from raywyck.runs import lease as leases
from raywyck.storage import Location
from tests.dft.vaspruns import write_vasprun
from tests.helpers import ROOT, one_line
from tests.pipeline.runs import table

pytestmark = pytest.mark.filterwarnings("ignore")

STORED = ROOT / "tests/stored/format-1"
DFT = {
    "Na": -1.32,
    "K": -1.11,
    "Rb": -0.98,
    "Cl": -1.85,
    "Br": -1.64,
    "NaCl": -3.69,
    "KBr": -3.41,
    "RbBr": -3.35,
}
BROMINE, CHLORINE = -0.534 / 2, -0.614 / 2  # MP2020's corrections, for each atom of these salts
STATIC = {"NSW": 0, "IBRION": -1, "steps": [0]}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """With `dft/` exported from it, and `mp.csv`, in the current folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mp.csv").write_text(
        "formula,energy_per_atom\n" + "".join(f"{f},{e}\n" for f, e in DFT.items())
    )
    run = raywyck.load_run(shutil.copytree(STORED / "inputs", tmp_path / "run"))
    run.export("dft", format="vasp", ids="salt,salt again,bromide,unstable")
    return run


@pytest.fixture
def compute(run, tmp_path):
    """Leaves a finished VASP run in the folder that was exported for a row."""

    def finish(name, energy, file="vasprun.xml", structure=None, **options):
        (folder,) = (tmp_path / "dft").glob(f"*-{name}")
        return write_vasprun(
            folder / file, structure or Structure.from_file(folder / "POSCAR"), energy, **options
        )

    return finish


def results(run, column="dft_energy_per_atom"):
    return {row["id"]: row[column] for row in table(run.folder) if row.get(column) is not None}


def stored(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_dfts_e_hull_comes_beside_the_prediction_and_bad_runs_are_named(cli, run, compute, tmp_path):
    before = table(run.folder)
    compute("bromide", -3.1)
    compute("salt_again", -3.4, "vasprun.xml.relax2.gz")
    stopped = compute("salt", -3.3, NSW=3)
    swapped = compute("unstable*", -3.4, structure=Structure.from_file(stopped.with_name("POSCAR")))
    code, out, err = cli("import-dft", "run", "dft", "--reference", "mp.csv")
    assert (code, out) == (0, "2 imported, 2 refused; rows with DFT: 2\n")
    assert f"refused {stopped.relative_to(tmp_path)}: did not converge" in err
    assert (
        f"refused {swapped.relative_to(tmp_path)}: is another compound: NaCl, where unstable is NaCl2" in err
    )

    energies = {"salt again": -3.4 + CHLORINE, "bromide": -3.1 + BROMINE}
    diagram = PhaseDiagram([PDEntry(f, e * Composition(f).num_atoms) for f, e in DFT.items()])
    floors = [diagram.get_hull_energy_per_atom(Composition(formula)) for formula in ("NaCl", "RbKBr2")]
    assert results(run) == pytest.approx(energies)
    assert [*results(run, "dft_e_above_hull").values()] == pytest.approx(
        [energy - floor for energy, floor in zip(energies.values(), floors, strict=True)]
    )
    assert all(old.items() <= new.items() for old, new in zip(before, table(run.folder), strict=True))
    assert "dft_e_above_hull" in [
        c["name"] for c in unpack((tmp_path / "run/report.html").read_bytes())["columns"]
    ]
    assert [s.properties["id"] for s in run.structures(where="dft_e_above_hull<0.02")] == ["bromide"]


def test_records_are_only_added_and_the_best_calculation_stands(run, compute, tmp_path):
    def energy_after(energy, file, **options):
        before = stored(tmp_path / "run/dft-records")
        run.import_dft(compute("bromide", energy, f"{file}/vasprun.xml", **options).parent, "mp.csv")
        assert before.items() < stored(tmp_path / "run/dft-records").items()
        return results(run)["bromide"] - BROMINE

    assert energy_after(-3.05, "as_predicted", **STATIC) == pytest.approx(-3.05)
    assert energy_after(-3.11, "relax") == pytest.approx(-3.11)
    assert energy_after(-3.105, "static", **STATIC) == pytest.approx(-3.105)
    assert energy_after(-3.0, "high_spin", **STATIC) == pytest.approx(-3.105)
    records = stored(tmp_path / "run/dft-records")
    assert len(run.import_dft("dft").imported) == 4 and stored(tmp_path / "run/dft-records") == records


def test_all_rows_share_the_latest_reference(run, compute, tmp_path):
    (tmp_path / "other.csv").write_text((tmp_path / "mp.csv").read_text().replace("-3.41", "-3.43"))
    run.import_dft(compute("bromide", -3.1), "mp.csv")
    first = results(run, "dft_e_above_hull")["bromide"]
    for reference, rise in (("other.csv", 0.01), ("mp.csv", 0)):
        run.import_dft(compute("salt", -3.4), reference)
        assert results(run, "dft_e_above_hull")["bromide"] == pytest.approx(first + rise)
        assert {*results(run, "dft_reference").values()} == {reference}
    shutil.copy("other.csv", "mp.csv")
    with pytest.raises(raywyck.InputError, match="has changed since"):
        run.import_dft("dft")


def test_folders_of_any_name_are_known_by_their_id_or_their_structure(run, tmp_path):
    (bromide,), (salt,) = run.structures(ids="bromide"), run.structures(ids="salt")
    other = Structure(Lattice.cubic(3.5), ["Na", "Cl"], [[0, 0, 0], [0.5, 0.5, 0.5]])
    write_vasprun(tmp_path / "jobs/17/vasprun.xml", bromide * (2, 1, 1), -3.1)
    write_vasprun(tmp_path / "jobs/salt again/vasprun.xml", salt, -3.3, end=other)
    write_vasprun(tmp_path / "jobs/18/vasprun.xml", other, -3.3)
    write_vasprun(tmp_path / "jobs/19/vasprun.xml", other.copy().replace(0, "K"), -3.3)
    write_vasprun(tmp_path / "jobs/rivals/NaCl-mp-22862/vasprun.xml", salt, -3.4)
    done = run.import_dft("jobs", "mp.csv")
    assert results(run, "dft_same_structure") == {"salt again": False, "bromide": True}
    assert [reason[:40] for reason in done.refused.values()] == [
        "is none of the run's structures of NaCl;",
        "is another compound: the run has no stru",
    ]


def test_an_import_that_cannot_be_made_changes_nothing(cli, run, compute, tmp_path, monkeypatch):
    def fails(*arguments, saying):
        code, out, err = cli("import-dft", *arguments)
        one_line((code, out, err.splitlines(keepends=True)[-1]), saying)
        assert stored(tmp_path / "run") == stored(STORED / "inputs")

    fails("run", "dft", "--reference", "mp.csv", saying="found no vasprun.xml")
    compute("bromide", -3.1, ENCUT=300.0)
    fails("run", "dft", "--reference", "mp.csv", saying="1 of 1 files were refused")
    compute("bromide", -3.1)
    fails("run", "dft", saying="needs a reference of DFT energies")
    fails("run", "dft", "--reference", "bundled", saying="not from DFT")
    fails("run", "dft", "absent", saying="absent: no such folder")
    fails("dft", "run", saying="not a finished run")
    fails("run", saying="FOLDERS is required")
    monkeypatch.setattr(leases, "_BEAT", 0.05)
    with leases.lease(Location.of("run")):
        code, _, err = cli("import-dft", "run", "dft", "--reference", "mp.csv")
    assert code == 1 and "is in use by process" in err and not results(run)


def test_a_rerun_keeps_the_results_and_adds_windows(cli, run, compute):
    assert cli("import-dft", "run", compute("bromide", -3.1), "--reference", "mp.csv")[0] == 0
    heights = results(run, "dft_e_above_hull")
    screen = ["screen", "--inputs", STORED / "mine.csv", "--out", "run", "--open-element"]
    one_line(cli(*screen, "Fe"), "--open-element Fe: a voltage needs an ion of one charge")
    assert cli(*screen, "Na")[0] == 0 and results(run, "dft_e_above_hull") == heights != {}
    assert results(run, "window_high").keys() == {"salt", "salt again", "unstable"}
    salt = table("run")[0]
    assert (salt["window_low"], salt["window_low_products"]) == (0, None)
    assert 3.5 < salt["window_high"] < 4.4  # 4.0 V, from NaCl's measured free energy of formation
