"""Writes results to a file piece by piece. `.npy` and `.npz` get the arrays as they are, and the rest a table."""

import json
import math
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from nndsl.data.writers.results import Block, header_of, text_lines
from nndsl.errors import ZooError, listing
from nndsl.files import written_whole
from nndsl.tensor.program import Array

FORMULA = re.compile(r'(?!-\d+(\.\d+)?\Z)([\t\r]|[ "]*[=+\-@])')
NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
SHEET_ROWS, SHEET_COLUMNS = 2**20, 2**14

Write = Callable[[Mapping[str, Array], Callable[[], Sequence[Block]]], None]
"""Takes the arrays of some more rows, and what makes a table of them."""


def check_format(path: Path, results: int) -> None:
    if path.suffix.lower() not in WRITERS:
        hint = f"end its name with one of {listing(WRITERS)}, or with `.png` for a picture"
        raise ZooError(f"cannot tell what to write to {path}", hint=hint)
    if path.suffix.lower() == ".npy" and results > 1:
        raise ZooError(f"{path} can hold one array, not {results}", hint="write an .npz, or choose one with `--read`")


@contextmanager
def results_file(path: Path) -> Iterator[Write]:
    with written_whole(path) as file, WRITERS[path.suffix.lower()](file) as write:
        yield write


def inert(text: str) -> str:
    """A spreadsheet would run a text that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if FORMULA.match(text) else text


def objects_of(blocks: Sequence[Block]) -> Iterator[dict[str, Any]]:
    """One for each row, as JSON can hold it."""
    header = _keys(blocks)
    return (dict(zip(header, row, strict=True)) for row in _plain_rows(blocks))


def _keys(blocks: Sequence[Block]) -> list[str]:
    """The header, for a format that cannot hold a name twice: `mass`, `mass (2)`."""
    seen, keys = Counter[str](), []
    for title in header_of(blocks):
        seen[title] += 1
        keys.append(title if seen[title] == 1 else f"{title} ({seen[title]})")
    return keys


def _plain_rows(blocks: Sequence[Block]) -> Iterator[list[Any]]:
    """A number that is not finite is None, as neither JSON nor a sheet can hold it."""
    rows = (chain.from_iterable(part.tolist() for part in row) for row in zip(*(b.values for b in blocks), strict=True))
    return ([None if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row] for row in rows)


@contextmanager
def _csv(file: IO[bytes]) -> Iterator[Write]:
    def write(_: Mapping[str, Array], table: Callable[[], Sequence[Block]]) -> None:
        blocks = table()
        empty = '""' * (len(header_of(blocks)) == 1)  # an empty line would be no row
        for lines in text_lines(blocks, None, ",", lambda text: _quoted(inert(text)) or empty, header=not file.tell()):
            file.write(lines.encode())

    yield write


def _quoted(text: str) -> str:
    """Also at the other marks where some spreadsheet would start a new cell."""
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


@contextmanager
def _jsonl(file: IO[bytes]) -> Iterator[Write]:
    yield lambda _, table: file.writelines(f"{json.dumps(row)}\n".encode() for row in objects_of(table()))


@contextmanager
def _parquet(file: IO[bytes]) -> Iterator[Write]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    from nndsl.data.cells import arrow_of, arrow_texts

    writer: Any = None

    def arrow(column: Array) -> Any:
        return arrow_texts(column.tolist()) if column.dtype.kind == "O" else arrow_of(column)

    def write(_: Mapping[str, Array], table: Callable[[], Sequence[Block]]) -> None:
        nonlocal writer
        blocks = table()
        piece = pa.Table.from_arrays([arrow(column) for block in blocks for column in block.values.T], _keys(blocks))
        writer = writer or closing.enter_context(ParquetWriter(file, piece.schema))
        writer.write_table(piece)

    with ExitStack() as closing:
        yield write


@contextmanager
def _xlsx(file: IO[bytes]) -> Iterator[Write]:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, rows = Workbook(write_only=True), 0
    sheet = book.create_sheet("results")

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text))
        cell.data_type = "s"  # and so no formula, whatever it starts with
        cell.quotePrefix = bool(FORMULA.match(text))  # even once it is edited
        return cell

    def write(_: Mapping[str, Array], table: Callable[[], Sequence[Block]]) -> None:
        nonlocal rows
        blocks = table()
        header, is_first, rows = header_of(blocks), not rows, rows + len(blocks[0].values)
        if rows >= SHEET_ROWS or len(header) > SHEET_COLUMNS:
            limits = f"{SHEET_ROWS - 1:,} rows and {SHEET_COLUMNS:,} columns"
            raise ZooError(f"the results do not fit a sheet's {limits}", hint="write a .csv or a .parquet file")
        if is_first:
            sheet.append(list(map(as_text, header)))
        for row in _plain_rows(blocks):
            sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])

    try:
        yield write
    finally:
        sheet.close()
    book.save(file)


@contextmanager
def _npy(file: IO[bytes]) -> Iterator[Write]:
    """NumPy leaves room in a header for the number of rows to grow."""
    rows = 0

    def write(results: Mapping[str, Array], _: object) -> None:
        nonlocal rows
        (array,) = map(np.ascontiguousarray, results.values())
        rows += len(array)
        file.seek(0)
        header = np.lib.format.header_data_from_array_1_0(array) | {"shape": (rows, *array.shape[1:])}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, 2)
        file.write(array.data)

    yield write


@contextmanager
def _npz(file: IO[bytes]) -> Iterator[Write]:
    pieces: dict[str, list[Array]] = defaultdict(list)

    def write(results: Mapping[str, Array], _: object) -> None:
        for name, array in results.items():
            pieces[name].append(array)

    yield write
    with zipfile.ZipFile(file, "w") as archive:
        for name, arrays in pieces.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.concatenate(arrays), allow_pickle=False)


WRITERS = {".csv": _csv, ".parquet": _parquet, ".xlsx": _xlsx, ".jsonl": _jsonl, ".npy": _npy, ".npz": _npz}
