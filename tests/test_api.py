import logging
import subprocess
import sys

import pytest
from pymatgen.core import Lattice, Structure

import raywyck
from tests.pipeline.runs import table

SALT = Structure.from_spacegroup(225, Lattice.cubic(5.4), ["Na", "Cl"], [[0, 0, 0], [0.5, 0.5, 0.5]])


@pytest.mark.filterwarnings("ignore")
def test_a_run_as_a_table_and_as_structures(own_run, stock, tmp_path):
    run = raywyck.load_run(own_run)
    assert run.table().to_pylist() == table(own_run) and run.table(["id"]).column_names == ["id"]
    structures = run.structures()
    assert [s.properties["id"] for s in structures] == [hit["id"] for hit in run.summary["best_hits"]]
    for structure in structures:
        energy = float(stock.model.predict_structure(structure, task="e")["e"])
        assert energy == pytest.approx(structure.properties["energy_per_atom"], abs=1e-4)
    assert run.export(tmp_path, format="poscar", count=1) == 1 == len([*tmp_path.iterdir()])


def test_a_screen_leaves_the_callers_ray_as_it_was(shared_ray, tmp_path):
    import ray.data

    context, logger = ray.data.DataContext.get_current(), logging.getLogger("ray.data")
    context.execution_no_progress_timeout_s, level = 77, logger.level
    SALT.to(tmp_path / "salt.json")
    run = raywyck.screen(tmp_path / "run", inputs=tmp_path / "salt.json", threshold=0.2)
    assert run.table()["formula"].to_pylist() == ["NaCl"] and "0 hits of 1" in repr(run)
    assert ray.is_initialized() and (context.execution_no_progress_timeout_s, logger.level) == (77, level)
    context.execution_no_progress_timeout_s = -1


def test_a_wrong_option_is_named():
    with pytest.raises(raywyck.SettingsError, match="no setting 'candidats'"):
        raywyck.screen("run", candidats=5)


def test_relaxing_structures(stock):
    mixed = SALT.copy()
    mixed.replace(0, {"Na": 0.5, "K": 0.5})
    refused, salt = raywyck.relax_structures([mixed, SALT])
    assert (refused.status, refused.structure) == ("invalid_input", None) and "partial" in refused.detail
    assert salt.status == "ok" and (4 * salt.structure.volume) ** (1 / 3) == pytest.approx(5.69, abs=0.05)
    assert float(stock.model.predict_structure(salt.structure, task="e")["e"]) == pytest.approx(
        salt.energy_per_atom, abs=1e-5
    )


def test_help_imports_nothing_heavy_and_relaxing_no_ray():
    script = """
import sys, raywyck, raywyck.cli
raywyck.cli.main(["--help"])
assert not {"ray", "torch", "pymatgen", "scipy", "ase"} & set(sys.modules)
assert raywyck.relax_structures([]) == [] and "ray" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
