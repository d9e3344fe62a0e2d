"""Resuming a run folder of format 1: its relaxations become records, and its own files stay as they are.

Format 1 did not record its methods, but only one release wrote it, so they are stated here. Where a later
release has changed a method, it finds no record under its own settings, and measures again.
"""

from typing import Any

from raywyck.progress import note
from raywyck.runs.folder import MANIFEST, RunFolder, Shard, read_manifest, read_whole
from raywyck.runs.records import Records
from raywyck.runs.results import FORMAT
from raywyck.settings import ScreenSettings
from raywyck.stages.rows import Measurement, input_key
from raywyck.storage import Location

_COMMAND = "format 1"
_MODEL, _SPHERES = "f2b06ac78316a48d", "182b733be5fc3d77"  # digests of what was bundled
_RANKING = {
    "above": -14.4,
    "below": -4.2,
    "odds": 0.15,
    "uses": 0.23,
    "spread": -11.4,
    "formula": 1.5,
    "system": 0.5,
    "prototype": 15.0,
    "unspanned": 0.15,
    "known": 2.0,
}
_OF_A_REFERENCE = {"starts": 1, "max_steps": 300, "seed": 0}  # `raywyck reference` stored none of these
_MEASURED = ("status", "detail", "crystal", "energy_per_atom", "starts", "steps", "seconds")

Stored = dict[int, dict[str, Any]]  # rows of a format 1 file, by the candidate's index


def with_defaults_of_its_time(settings: ScreenSettings) -> ScreenSettings:
    """A run goes on without the templates, the variety and the ranker that came after it began.

    What the user asks for is left as it is.
    """
    out = Location.of(settings.out)
    if not (out / MANIFEST).is_file():
        return settings
    manifest = read_manifest(out)
    lacks = {
        "bundled_templates": manifest.get("first_format", manifest["format"]) == 1,
        "variety": "variety" not in manifest["settings"],
    }
    earlier: dict[str, Any] = {
        name: False for name in lacks if lacks[name] and name not in settings.model_fields_set
    }
    if settings.model == "bundled" and manifest["settings"].get("model") == _MODEL:
        earlier["model"] = "bundled-0.1.0"
    return settings.model_copy(update=earlier)


def migrate(run: RunFolder) -> None:
    """The manifest changes last, so a migration that is interrupted begins again."""
    manifest = run.manifest()
    if manifest["format"] == FORMAT:
        return
    note(f"{run.root} is a run of format 1: copying its results into records")
    settings = _OF_A_REFERENCE | manifest["settings"]
    for shard in run.shards():
        _migrate_shard(run, shard, settings)
    if not settings["inputs"]:
        manifest["proposal_method"] = {"version": 1, "ranking": _RANKING if settings["rank"] else None}
    run.write_manifest(manifest | {"format": FORMAT, "first_format": 1})


def _migrate_shard(run: RunFolder, shard: Shard, settings: dict[str, Any]) -> None:
    candidates, relaxed = _read(run.candidates(shard)), _read(run.root / "relaxed" / shard.name)
    if _genes(relaxed) != _genes(candidates):  # missing or torn
        return

    def add(name: str, method: dict[str, Any], inputs: Stored, results: Stored) -> None:
        measurements = {
            input_key(
                candidates[index]["space_group"], candidates[index]["sites"], inputs[index]["crystal"]
            ): (Measurement(**{name: row[name] for name in _MEASURED if row.get(name) is not None}))
            for index, row in results.items()
            if index in inputs
        }
        if measurements:
            Records(run, shard, name, method).add(measurements, _COMMAND)

    engine = {"engine": 1, "potential": settings["potential"], "max_steps": settings["max_steps"]}
    seeded = engine | {"version": 1, "seed": settings["seed"]}
    readable = {index: row for index, row in candidates.items() if not row["status"]}
    add("relax", seeded | {"starts": settings["starts"], "spheres": _SPHERES}, readable, relaxed)

    # `released.parquet` holds the releases. Each other file holds the confirmations of the potential that it
    # is named for, which began from the released crystals if its name begins with `released-`.
    folder = run.root / "second-looks" / shard.name.removesuffix(".parquet")
    released = _read(folder / "released.parquet")
    add("release", seeded, relaxed, released)
    moved = {index: row for index, row in released.items() if row["crystal"]}
    for file in folder.files():
        if (name := file.name.removesuffix(".parquet")) != "released":
            inputs = relaxed | moved if name.startswith("released-") else relaxed
            add("confirm", engine | {"potential": name.removeprefix("released-")}, inputs, _read(file))


def _read(file: Location) -> Stored:
    table = read_whole(file, ["index"])
    return {row["index"]: row for row in table.to_pylist()} if table else {}


def _genes(rows: Stored) -> dict[int, tuple[int, str]]:
    return {index: (row["space_group"], row["sites"]) for index, row in rows.items()}
