"""The run folder: the files that join the stages, and the settings that they were made under."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raywyck.errors import InputError, SettingsError
from raywyck.storage import Location

FORMAT = 1

# `crystal` is `Crystal.to_json`: the user's own geometry among the candidates, and the result once relaxed.
_CANDIDATE = [
    ("index", pa.int64()),
    ("id", pa.string()),
    ("space_group", pa.int64()),
    ("sites", pa.string()),
    ("status", pa.string()),
    ("detail", pa.string()),
    ("crystal", pa.string()),
]
# `lost` counts the samples dropped since the candidate before, by reason.
CANDIDATES = pa.schema(
    [*_CANDIDATE, ("sample", pa.int64()), ("digest", pa.int64()), ("lost", pa.map_(pa.string(), pa.int64()))]
)
RELAXED = pa.schema(
    [
        *_CANDIDATE,
        ("energy_per_atom", pa.float64()),
        ("starts", pa.int64()),
        ("steps", pa.int64()),
        ("seconds", pa.float64()),
    ]
)


@dataclass(frozen=True, order=True)
class Shard:
    """The candidates from `first` up to, but not including, `end`."""

    first: int
    end: int

    @classmethod
    def named(cls, name: str) -> "Shard":
        return cls(*map(int, name.removesuffix(".parquet").split("-")))

    @property
    def name(self) -> str:
        return f"{self.first:09}-{self.end:09}.parquet"

    def __len__(self) -> int:
        return self.end - self.first


@dataclass(frozen=True)
class RunFolder:
    root: Location

    def candidates(self, shard: Shard) -> Location:
        return self.root / "shards" / shard.name

    def relaxed(self, shard: Shard) -> Location:
        return self.root / "relaxed" / shard.name

    def shards(self) -> list[Shard]:
        """The shards of candidates, from the first up to any gap."""
        chain: list[Shard] = []
        for shard in sorted(Shard.named(file.name) for file in (self.root / "shards").files()):
            if shard.first == (chain[-1].end if chain else 0):
                chain.append(shard)
        return chain

    def unfinished(self, shards: list[Shard]) -> list[Shard]:
        finished = {file.name for file in (self.root / "relaxed").files()}
        return [shard for shard in shards if shard.name not in finished]

    def add_shard(self, rows: list[dict[str, Any]]) -> None:
        shard = Shard(rows[0]["index"], rows[-1]["index"] + 1)
        self.candidates(shard).write_table(pa.Table.from_pylist(rows, CANDIDATES))

    def claim(self, settings: dict[str, Any]) -> None:
        """Record the settings that candidates and relaxations depend on, or check them against the record."""
        manifest = self.root / "run.json"
        if manifest.is_file():
            stored = manifest.read_json()
            if not isinstance(stored, dict) or stored.get("format") != FORMAT:
                raise InputError(
                    f"{self.root}: is not a run of format {FORMAT}; a newer raywyck may have written it"
                )
            changed = [
                name
                for name in settings | stored["settings"]
                if settings.get(name) != stored["settings"].get(name)
            ]
            if not changed:
                return
            if self.shards():
                was, now = stored["settings"].get(changed[0]), settings.get(changed[0])
                raise SettingsError(
                    f"{self.root} holds work with another --{changed[0].replace('_', '-')} ({was}, now {now}): "
                    "use the earlier setting, or another --out"
                )
        elif self.root.is_file() or self.root.files(recursive=True):
            raise SettingsError(
                f"{self.root} exists and is not a run folder: use a new or empty folder as --out"
            )
        manifest.write_json({"format": FORMAT, "settings": settings})

    def publish(self, table: Location, summary: dict[str, Any]) -> None:
        """Make these the run's results. Results under other criteria are kept, in `earlier/`."""
        old_table, old_summary = self.root / "candidates.parquet", self.root / "summary.json"
        if old_summary.is_file():
            criteria = old_summary.read_json()["criteria"]
            if criteria != summary["criteria"]:
                kept = self.root / "earlier" / criteria
                (kept / old_summary.name).write(old_summary.read())
                if old_table.is_file():
                    old_table.move_to(kept / old_table.name)
            old_summary.remove()  # so that a crash here cannot leave it beside another table
        table.move_to(old_table)
        old_summary.write_json(summary)
