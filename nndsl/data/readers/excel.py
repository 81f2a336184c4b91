"""Reads a sheet of an .xlsx file as the texts that a CSV file would hold."""

import re
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from nndsl.data.notes import Note, quoted
from nndsl.data.readers.grid import Chunk, table_of_rows
from nndsl.data.readers.sources import undamaged
from nndsl.data.tables.cells import text_of
from nndsl.data.tables.numerals import is_number
from nndsl.data.tables.table import rows_in_chunk
from nndsl.errors import ZooError

ROWS_SAMPLED = 1000
BYTES_AT_A_TIME = 2**20
MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
STALE = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
"""How a workbook says that its formulas are yet to be computed. openpyxl's own field is true when this is absent."""


def sheet_chunks(path: Path, note: Note) -> Iterator[Chunk]:
    with undamaged(path, "an .xlsx workbook"), _opened(path, computed=False) as reader:
        sheet, width = _chosen_sheet(path, reader.wb, note)
        is_stale = bool(STALE.search(reader.archive.read("xl/workbook.xml")))
        rows = _unmerged(sheet, _rows(path, sheet, is_stale))
        while chunk := dict(islice(rows, rows_in_chunk(width))):
            yield table_of_rows(path, chunk, width), {at: row for at, row in chunk.items() if any(row[width:])}


def _rows(path: Path, sheet: Any, is_stale: bool) -> Iterator[list[str]]:
    """A formula counts by its saved result. A library that computes none saves none, or 0 for all of them."""
    only_zeros: dict[int, Any] = {}  # by column: its first formula, until any has had another result
    with closing(_computed_rows(path, sheet.title)) as computed:
        seen = 0
        for number, cells in enumerate(sheet.rows, 1):
            if formulas := [place for place, cell in enumerate(cells) if cell.data_type == "f"]:
                cells = next(islice(computed, number - seen - 1, None))
                seen = number
            for place in formulas:
                if (cell := cells[place]).value is None and cell.data_type == "n":
                    raise _uncomputed(path, cell)
                only_zeros[place] = only_zeros.get(place, cell) if is_stale and cell.value == 0 else None
            yield list(map(_text, cells))
    for cell in filter(None, only_zeros.values()):
        raise _uncomputed(path, cell)


def _uncomputed(path: Path, cell: Any) -> ZooError:
    message = f"{path}, row {cell.row}, column {cell.column_letter}: its formula has not been computed"
    return ZooError(message, hint="open the file in a spreadsheet program, recalculate it, and save it")


def _text(cell: Any) -> str:
    """A format such as `00000` is how a sheet keeps the leading zeros of a code."""
    is_padded = type(cell.value) is int and cell.number_format.startswith("00") and not cell.number_format.strip("0")
    return text_of(cell.value).zfill(len(cell.number_format) if is_padded else 0)


def _unmerged(sheet: Any, rows: Iterator[list[str]]) -> Iterator[tuple[int, list[str]]]:
    """Numbers the rows. A cell that is merged over several counts for each of them.

    openpyxl only reports merged cells if it holds the whole sheet in memory, so they are looked up in its XML.
    """
    merged = defaultdict(list)
    text = b""
    with sheet._get_source() as source:
        while more := source.read(BYTES_AT_A_TIME):
            for cells in MERGED.findall(text := text[-100:] + more):  # the overlap finds a tag that two reads cut
                column, first, _, last = range_boundaries(cells.decode())
                merged[first].append((column - 1, last))
    above: dict[int, tuple[int, str]] = {}
    for number, row in enumerate(rows, 1):
        above = {place: (last, cell) for place, (last, cell) in above.items() if last >= number}
        above |= {place: (last, row[place]) for place, last in merged.get(number, ()) if place < len(row)}
        for place, (_, cell) in above.items():
            row += [""] * (place + 1 - len(row))
            row[place] = cell
        yield number, row


@contextmanager
def _opened(path: Path, computed: bool) -> Iterator[Any]:
    """openpyxl gives either the formulas or their results."""
    with path.open("rb") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and drawings that it would not keep
            reader = ExcelReader(file, read_only=True, data_only=computed, keep_links=False)
            reader.read()
        for sheet in reader.wb.worksheets:
            sheet.reset_dimensions()  # not all programs record them truly
        with closing(reader.wb):
            yield reader


def _computed_rows(path: Path, title: str) -> Generator[Sequence[Any], None, None]:
    with _opened(path, computed=True) as reader:
        yield from reader.wb[title].rows


def _chosen_sheet(path: Path, book: Any, note: Note) -> tuple[Any, int]:
    """The sheet that was open when the workbook was saved, unless it only holds remarks; and its width."""
    samples = {s: list(islice(s.values, ROWS_SAMPLED)) for s in book.worksheets if s.sheet_state == "visible"}
    widths = {sheet: max(map(_width, rows), default=0) for sheet, rows in samples.items()}
    if not (sheets := [sheet for sheet, width in widths.items() if width]):
        raise ZooError(f"{path} is empty")

    def has_numbers(sheet: Any) -> bool:
        return any(is_number(text_of(value)) for row in samples[sheet] for value in row)

    sheet = max(sheets, key=lambda sheet: (has_numbers(sheet), sheet is book.active))
    if others := [other.title for other in sheets if other is not sheet]:
        advice = "to read another, save the workbook with that one open"
        note(f"{path}: read the sheet {quoted(sheet.title)}, not {quoted(*others)}; {advice}")
    return sheet, widths[sheet]


def _width(row: Sequence[object]) -> int:
    return max((place for place, value in enumerate(row, 1) if value is not None), default=0)
