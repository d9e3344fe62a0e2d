"""Reading a finished run of any format, and putting its best rows first."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, ValidationError

from raywyck.errors import InputError
from raywyck.storage import Location

FORMAT = 2
TABLE, SUMMARY, PAGE, PHASES = "candidates.parquet", "summary.json", "report.html", "phases.parquet"
BANDS = "phonon_bands"  # a column of long texts, which is kept out of pages' and spreadsheets' tables
# The columns that `best_first` reads.
RANKED_BY = ["discovery", "hit", "suspect", "doubts", "confirm_detail", "e_above_run_hull", "e_above_hull"]

# What a summary of format 1 lacks.
_SINCE_FORMAT_2: dict[str, Any] = {"precision": None, "first_pass": None, "methods": {}, "discoveries": None}


class _Settings(BaseModel):
    threshold: float
    release: bool
    inputs: list[str]


class _Reference(BaseModel):
    name: str
    energy_source: str
    digest: str


class _Summary(BaseModel):
    """The parts that are read again."""

    candidates: int
    hits: int
    of_the_hits: dict[str, int]
    funnel: list[dict[str, Any]]
    under_threshold: dict[str, int]
    potential: str
    references: list[_Reference] = Field(min_length=1)
    confirmation: dict[str, Any] | None
    criteria: str = Field(pattern=r"^\w+$")  # it names a folder
    seconds: dict[str, float]
    settings: _Settings


def check_format(run: Location, number: object) -> None:
    if number not in range(1, FORMAT + 1):
        raise InputError(f"{run}: is not a run of format 1 to {FORMAT}; a newer raywyck may have written it")


def read_summary(run: Location) -> dict[str, Any]:
    if not ((run / SUMMARY).is_file() and (run / TABLE).is_file()):
        raise InputError(f"{run}: is not a finished run (it needs {SUMMARY} and {TABLE})")
    summary = (run / SUMMARY).read_json()
    if isinstance(summary, dict) and "format" in summary:
        check_format(run, summary["format"])
    try:
        _Summary.model_validate(summary, strict=True)
    except ValidationError as error:
        raise InputError(f"{run / SUMMARY}: is damaged; the run's command writes it again") from error
    return summary | {name: summary.get(name, default) for name, default in _SINCE_FORMAT_2.items()}


def read_table(run: Location, columns: list[str] | None = None) -> pa.Table:
    return pa.concat_tables(part if columns is None else part.select(columns) for part in read_parts(run))


def read_parts(run: Location) -> Iterator[pa.Table]:
    """The table, a few thousand rows at a time, with today's columns."""
    summary = read_summary(run)
    with checked_parquet(run / TABLE) as parquet:
        for number in range(parquet.num_row_groups):
            part = parquet.read_row_group(number)
            part.validate(full=True)
            yield part if "potential" in part.column_names else _from_format_1(part, summary)


@contextmanager
def checked_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    with file.filesystem.open_input_file(file.path) as opened:
        try:
            yield pq.ParquetFile(opened, page_checksum_verification=True)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(f"{file}: is damaged; the run's command writes it again ({error})") from error


def _from_format_1(table: pa.Table, summary: dict[str, Any]) -> pa.Table:
    """It had one potential, and took a confirmation that gave no result for a refutation."""
    from raywyck.runs.doubts import doubts_of  # slow to import

    was_relaxed = pc.not_equal(table["status"], "invalid_input")
    gave_nothing = pc.and_(table["confirmed"].is_valid(), table["confirm_e_above_hull"].is_null())
    table = table.set_column(
        table.column_names.index("confirmed"), "confirmed", pc.if_else(gave_nothing, None, table["confirmed"])
    )
    table = table.append_column("potential", pc.if_else(was_relaxed, summary["potential"], None))
    table = table.append_column(
        "origin", pa.repeat("user" if summary["settings"]["inputs"] else "vae", len(table))
    )
    table = table.append_column("discovery", pa.repeat(False, len(table)))
    table = table.append_column("doubts", [list(map(doubts_of, table.to_pylist()))])
    return table.append_column("confirm_detail", pc.if_else(gave_nothing, "no result", None))


def best_first(table: pa.Table) -> pa.Table:
    """Discoveries, then other hits. Among those, the least doubted and then the lowest on the run's hull."""
    keys = {
        "other": pc.invert(table["discovery"]),
        "miss": pc.invert(table["hit"]),
        "failed": pc.is_null(table["e_above_hull"]),
        "suspect": table["suspect"],
        "doubts": pc.count_substring_regex(table["doubts"], r"\S+"),
        "unconfirmed": pc.is_valid(table["confirm_detail"]),
        "own": table["e_above_run_hull"],
        "height": table["e_above_hull"],
    }
    return table.take(pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]))


def best_of(parts: Iterable[pa.Table], count: int | None) -> pa.Table:
    """`parts` are one table at least."""
    kept: list[pa.Table] = []
    for part in parts:
        kept.append(part)
        if count and sum(map(len, kept)) > 2 * count:
            kept = [best_first(pa.concat_tables(kept))[:count].combine_chunks()]
    return best_first(pa.concat_tables(kept))[:count]
