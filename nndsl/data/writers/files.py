"""Writes results to a file piece by piece. `.npy` and `.npz` get the arrays as they are, and the rest a table."""

import json
import math
import re
import shutil
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from nndsl.data.writers.results import ColumnGroup, header_of, text_lines
from nndsl.errors import ZooError, listing
from nndsl.files import atomic_writer
from nndsl.tensor.program import Array

FORMULA = re.compile(r'(?!-\d+(\.\d+)?\Z)([\t\r]|[ "]*[=+\-@])')
NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
SHEET_ROWS = 2**20  # Excel's limits
SHEET_COLUMNS = 2**14

Piece = tuple[Mapping[str, Array], Callable[[], Sequence[ColumnGroup]]]  # some rows' arrays, and their table on demand
Tables = Iterable[Sequence[ColumnGroup]]


def check_format(path: Path, results: int) -> None:
    if path.suffix.lower() not in SUFFIXES:
        hint = f"end its name with one of {listing(SUFFIXES)}, or with `.png` for a picture or `.wav` for audio"
        raise ZooError(f"cannot tell what to write to {path}", hint=hint)
    if path.suffix.lower() == ".npy" and results > 1:
        raise ZooError(f"{path} can hold one array, not {results}", hint="write an .npz, or choose one with `--read`")


def write_results(path: Path, pieces: Iterable[Piece]) -> None:
    suffix = path.suffix.lower()
    with atomic_writer(path) as file:
        if suffix in TABLE_WRITERS:
            TABLE_WRITERS[suffix](file, (table() for _, table in pieces))
        else:
            ARRAY_WRITERS[suffix](file, (arrays for arrays, _ in pieces))


def inert(text: str) -> str:
    """Guards against CSV injection: a spreadsheet would run a text that starts like a formula."""
    return f"'{text}" if FORMULA.match(text) else text


def objects_of(blocks: Sequence[ColumnGroup]) -> Iterator[dict[str, Any]]:
    """A JSON object for each row."""
    header = _keys(blocks)
    return (dict(zip(header, row, strict=True)) for row in _plain_rows(blocks))


def _keys(blocks: Sequence[ColumnGroup]) -> list[str]:
    """The header, for a format that cannot hold a name twice: `mass`, `mass (2)`."""
    seen = Counter[str]()
    keys = []
    for title in header_of(blocks):
        seen[title] += 1
        keys.append(title if seen[title] == 1 else f"{title} ({seen[title]})")
    return keys


def _plain_rows(blocks: Sequence[ColumnGroup]) -> Iterator[list[Any]]:
    """A number that is not finite is None, as neither JSON nor a sheet can hold it."""
    rows = (chain.from_iterable(part.tolist() for part in row) for row in zip(*(b.values for b in blocks), strict=True))
    return ([None if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row] for row in rows)


def _csv(file: IO[bytes], tables: Tables) -> None:
    for blocks in tables:
        empty = '""' if len(header_of(blocks)) == 1 else ""  # an empty line would be no row
        lines = text_lines(blocks, None, ",", partial(_csv_cell, empty=empty), header=not file.tell())
        file.writelines(map(str.encode, lines))


def _csv_cell(text: str, empty: str) -> str:
    """Quoted also at the other marks where some spreadsheet would start a new cell."""
    text = inert(text)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text or empty


def _jsonl(file: IO[bytes], tables: Tables) -> None:
    file.writelines(f"{json.dumps(row)}\n".encode() for blocks in tables for row in objects_of(blocks))


def _parquet(file: IO[bytes], tables: Tables) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    from nndsl.data.tables.cells import arrow_of, arrow_texts

    def arrow(column: Array) -> Any:
        return arrow_texts(column.tolist()) if column.dtype.kind == "O" else arrow_of(column)

    pieces = (pa.Table.from_arrays([arrow(c) for b in blocks for c in b.values.T], _keys(blocks)) for blocks in tables)
    first = next(pieces)
    with ParquetWriter(file, first.schema) as writer:
        for piece in chain([first], pieces):
            writer.write_table(piece)


def _xlsx(file: IO[bytes], tables: Tables) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text))
        cell.data_type = "s"  # and so no formula, whatever it starts with
        cell.quotePrefix = bool(FORMULA.match(text))  # even once it is edited
        return cell

    book = Workbook(write_only=True)
    rows = 0
    with closing(book.create_sheet("results")) as sheet:
        for place, blocks in enumerate(tables):
            rows += len(blocks[0].values)
            if rows >= SHEET_ROWS or len(header := header_of(blocks)) > SHEET_COLUMNS:
                limits = f"{SHEET_ROWS - 1:,} rows and {SHEET_COLUMNS:,} columns"
                raise ZooError(f"the results do not fit a sheet's {limits}", hint="write a .csv or a .parquet file")
            for row in chain([] if place else [header], _plain_rows(blocks)):
                sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(file)


def _npy(file: IO[bytes], pieces: Iterable[Mapping[str, Array]]) -> None:
    _append_all(pieces, lambda _: file)


def _npz(file: IO[bytes], pieces: Iterable[Mapping[str, Array]]) -> None:
    """An archive takes one member at a time, so each array grows in a temporary file until the last piece."""
    with ExitStack() as files, zipfile.ZipFile(file, "w") as archive:
        spools: dict[str, IO[bytes]] = defaultdict(lambda: files.enter_context(tempfile.TemporaryFile()))
        _append_all(pieces, spools.__getitem__)
        for name, spool in spools.items():
            spool.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shutil.copyfileobj(spool, member)


def _append_all(pieces: Iterable[Mapping[str, Array]], file_for: Callable[[str], IO[bytes]]) -> None:
    """Rewrites an `.npy` header after each piece: NumPy leaves room in it for the number of rows to grow."""
    rows = Counter[str]()
    for name, array in ((name, np.ascontiguousarray(array)) for arrays in pieces for name, array in arrays.items()):
        rows[name] += len(array)
        file = file_for(name)
        file.seek(0)
        header = np.lib.format.header_data_from_array_1_0(array) | {"shape": (rows[name], *array.shape[1:])}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, 2)
        file.write(array.data)


TABLE_WRITERS = {".csv": _csv, ".parquet": _parquet, ".xlsx": _xlsx, ".jsonl": _jsonl}
ARRAY_WRITERS = {".npy": _npy, ".npz": _npz}
SUFFIXES = (*TABLE_WRITERS, *ARRAY_WRITERS)
