"""The user's genes and structures: CIF files, folders of them, tables and named data sets."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from raywyck import downloads
from raywyck.crystal.cif import read_block, read_cif, structure_blocks
from raywyck.crystal.crystal import Cell
from raywyck.crystal.gene import Gene
from raywyck.crystal.symmetry import find_gene
from raywyck.crystal.tables import Row, Table, read_table
from raywyck.errors import InputError
from raywyck.storage import Location, digest


@dataclass(frozen=True)
class Material:
    id: str
    gene: Gene  # canonical
    cell: Cell | None = None  # if it was given as a structure


@dataclass(frozen=True)
class Skipped:
    id: str
    where: str
    reason: str

    def __str__(self) -> str:
        return f"skipped {self.id} ({self.where}): {self.reason}"


def read_inputs(sources: Sequence[str]) -> Iterator[Material | Skipped]:
    """Every input in order. A wrong path or an unreadable table raises; a bad row or CIF is `Skipped`."""
    for file in [file for source in sources for file in _files(source)]:
        yield from _read_cif_file(file) if _is_cif(file) else _read_rows(file)


def read_all(sources: Sequence[str], on_skip: Callable[[Skipped], None]) -> list[Material | Skipped]:
    """Every input, of which one at least must be usable."""
    inputs = []
    for entry in read_inputs(sources):
        inputs.append(entry)
        if isinstance(entry, Skipped):
            on_skip(entry)
    if not any(isinstance(entry, Material) for entry in inputs):
        raise InputError(f"no usable gene or structure in {', '.join(sources)}")
    return inputs


def read_materials(sources: Sequence[str], on_skip: Callable[[Skipped], None]) -> list[Material]:
    """The usable inputs."""
    return [entry for entry in read_all(sources, on_skip) if isinstance(entry, Material)]


def digest_inputs(inputs: Sequence[Material | Skipped]) -> str:
    """Of what the inputs say, wherever their files lie."""
    parts: list[object] = []
    for entry in inputs:
        parts.append(entry.id)
        if isinstance(entry, Material):
            parts += [entry.gene.digest(), entry.cell and entry.cell.fingerprint()]
    return digest(*parts)


def _files(source: str) -> list[Location]:
    location = Location.of(source)
    if location.is_file():
        return [location]
    if source in downloads.DATA_SETS and not location.is_folder():
        return [downloads.fetch(download) for download in downloads.DATA_SETS[source]]
    if not location.is_folder():
        raise InputError(f"{source}: no such file, folder or data set ({', '.join(downloads.DATA_SETS)})")
    files = [
        file
        for file in location.files(recursive=True)
        if _plain_name(file).lower().endswith((".cif", ".csv"))
    ]
    if not files:
        raise InputError(f"{source}: the folder has no CIF or CSV files")
    return files


def _plain_name(file: Location) -> str:
    return file.name.removesuffix(".gz").removesuffix(".bz2")


def _is_cif(file: Location) -> bool:
    return _plain_name(file).lower().endswith(".cif")


def _read_cif_file(file: Location) -> Iterator[Material | Skipped]:
    stem = _plain_name(file)[: -len(".cif")]
    try:
        # CIF is ASCII, but authors' names come in any encoding.
        blocks = structure_blocks(file.read().removeprefix(BOM_UTF8).decode("ascii", "backslashreplace"))
    except InputError as error:
        yield Skipped(stem, str(file), str(error))
        return
    for block in blocks:
        yield _attempt(
            stem if len(blocks) == 1 else f"{stem}/{block.name}", str(file), partial(read_block, block)
        )


def _read_rows(file: Location) -> Iterator[Material | Skipped]:
    table = read_table(file, ["cif"], ["space_group", "sites"])
    ids = next((i for i in map(table.column, ("material_id", "id")) if i is not None), None)
    for number, row in enumerate(table.rows, 1):
        name = (ids is not None and row.cells[ids]) or f"{_plain_name(file).rpartition('.')[0]}-{number}"
        yield _attempt(name, f"{file}, line {row.line}", partial(_read_row, table, row))


def _read_row(table: Table, row: Row) -> Cell | Gene:
    if cif := table.cell(row, "cif"):
        return read_cif(cif)
    if not table.cell(row, "sites"):
        raise InputError("has neither a structure nor sites")
    return Gene.parse(table.cell(row, "space_group"), table.cell(row, "sites"))


def _attempt(name: str, where: str, read: Callable[[], Cell | Gene]) -> Material | Skipped:
    try:
        given = read()
        if isinstance(given, Gene):
            return Material(name, given.canonical())
        return Material(name, find_gene(given), given)
    except InputError as error:
        return Skipped(name, where, str(error))
