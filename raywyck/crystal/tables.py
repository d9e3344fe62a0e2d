"""Reading CSV tables as text, the way people and spreadsheets save them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from raywyck.errors import InputError
from raywyck.storage import Location

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # rows, to pass over a title and notes


@dataclass(frozen=True)
class Row:
    line: int  # where it starts in the file
    cells: list[str]  # one for each column
    surplus: bool  # it has more cells than the header has columns


@dataclass(frozen=True)
class Table:
    file: Location
    header: list[str]  # as written
    rows: list[Row]

    @cached_property
    def _keys(self) -> list[str]:
        return [_key(title) for title in self.header]

    def column(self, name: str) -> int | None:
        """The index of a column, whatever its letter case and spacing."""
        return self._keys.index(name) if name in self._keys else None

    def cell(self, row: Row, name: str) -> str:
        """Empty if the table has no such column."""
        if row.surplus:
            raise InputError(
                "has more cells than the header; put quotes around a cell that holds the separator"
            )
        index = self.column(name)
        return "" if index is None else row.cells[index]


def read_table(file: Location, *layouts: Sequence[str]) -> Table:
    """Read a table whose header has all the columns of one of `layouts`."""
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: is not UTF-8 text; save it as CSV UTF-8") from error
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    for delimiter in _DELIMITERS:
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for header in itertools.islice(reader, _HEADER_WITHIN):
            titles = Counter(map(_key, header))
            if any(titles.keys() >= set(layout) for layout in layouts):
                if doubled := [name for layout in layouts for name in layout if titles[name] > 1]:
                    raise InputError(f"{file}: has {titles[doubled[0]]} columns named {doubled[0]}")
                body = csv.reader(lines, reader.dialect, strict=True)
                rows = list(_rows(body, header, reader.line_num, file))
                return Table(file, [title.strip() for title in header], rows)
    wanted = ", or ".join(" and ".join(layout) for layout in layouts)
    raise InputError(f"{file}: found no header row with the columns {wanted}")


def _rows(body: "Reader", header: list[str], lines_before: int, file: Location) -> Iterator[Row]:
    line = lines_before + 1
    try:
        for written in body:
            cells = [cell.strip() for cell in written] + [""] * (len(header) - len(written))
            if any(cells) and written != header:
                yield Row(line, cells[: len(header)], any(cells[len(header) :]))
            line = lines_before + body.line_num + 1
    except csv.Error as error:  # or the quote would swallow the rows after it
        raise InputError(
            f"{file}, line {line}: a quote is not closed, or text follows it ({error})"
        ) from error


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text would run as a spreadsheet formula."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        map(_inert, row) for row in itertools.chain([header], rows)
    )
    return buffer.getvalue()


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(r"[=+\-@]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[+-][\d.,]+([eE][+-]?\d+)?", str(cell)) else cell


def _key(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.strip().lower())
