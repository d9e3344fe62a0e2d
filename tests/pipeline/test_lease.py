import pytest

from raywyck.errors import RaywyckError
from raywyck.pipeline import lease as leases
from raywyck.pipeline.lease import lease
from raywyck.pipeline.run_folder import RunFolder
from raywyck.storage import Location
from tests.helpers import one_line


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_BEAT", 0.05)
    return Location.of(tmp_path)


def test_a_second_driver_is_turned_away(cli, folder):
    with lease(folder) as check:
        code, out, err = cli("screen", "--out", folder)
        one_line((code, out, err.splitlines(keepends=True)[-1]), "is in use by process")
        check()
    assert folder.files(recursive=True) == (folder / leases.FOLDER).files() == []


def test_a_dead_drivers_folder_is_taken_over(folder, monkeypatch):
    monkeypatch.setattr(leases, "_DEAD_AFTER", 0.2)
    dead = folder / leases.FOLDER / "dead"
    dead.write_json({"host": "gone", "process": 1, "time": 0})
    with lease(folder):
        assert not dead.is_file()


def test_a_driver_that_was_taken_for_dead_stops(folder, monkeypatch):
    monkeypatch.setattr(leases, "_BEAT", 60)
    with lease(folder) as check:
        (folder / leases.FOLDER).remove()
        with pytest.raises(RaywyckError, match="took over"):
            check()


def test_a_stalled_drivers_settings_stand_even_before_its_first_shard(folder, monkeypatch):
    monkeypatch.setattr(leases, "_BEAT", 60)
    stalled, second = (RunFolder(folder).claimed({"seed": seed}) for seed in (0, 1))
    with stalled, pytest.raises(RaywyckError, match="another --seed"), second:
        pass
