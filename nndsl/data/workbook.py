"""The rows of a sheet in an .xlsx file, as the texts that a CSV file would hold."""

import re
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries

from nndsl.data.cells import is_number, quoted, text_of
from nndsl.data.notes import Note
from nndsl.data.sources import undamaged
from nndsl.errors import ZooError

ROWS_SAMPLED, BYTES_AT_A_TIME = 1000, 2**20
MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")


def sheet_rows(path: Path, note: Note) -> Iterator[list[str]]:
    with undamaged(path, "an .xlsx workbook"), _opened(path, computed=False) as book:
        sheet, width = _chosen(path, book, note)
        with closing(_computed_rows(path, sheet.title)) as computed:
            seen, merged, above = 0, _merged_rows(sheet), dict[int, tuple[int, str]]()
            for number, cells in enumerate(sheet.rows, 1):
                if any(cell.data_type == "f" for cell in cells):
                    results, seen = next(islice(computed, number - seen - 1, None)), number
                    _check_computed(path, cells, results)
                    cells = results
                row = [text_of(cell.value) for cell in cells]
                row += [""] * (width - len(row))
                above = {place: (last, text) for place, (last, text) in above.items() if last >= number}
                above |= {place: (last, row[place]) for place, last in merged.get(number, ()) if place < width}
                for place, (_, text) in above.items():
                    row[place] = text
                while row and not row[-1]:
                    row.pop()
                yield row and row + [""] * (width - len(row))


def _merged_rows(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By the row where a merged cell starts, its place in that row and its last row. It counts for each of them.

    The library only tells of these if it holds all of a sheet in memory.
    """
    merged, text = defaultdict(list), b""
    with sheet._get_source() as source:
        while more := source.read(BYTES_AT_A_TIME):
            for cells in MERGED.findall(text := text[-100:] + more):
                column, first, _, last = range_boundaries(cells.decode())
                merged[first].append((column - 1, last))
    return merged


@contextmanager
def _opened(path: Path, computed: bool) -> Iterator[Any]:
    """The library gives either the formulas or what they came to."""
    with path.open("rb") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and drawings that it would not keep
            book = load_workbook(file, read_only=True, data_only=computed, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # not all programs record them truly
        with closing(book):
            yield book


def _computed_rows(path: Path, title: str) -> Generator[Sequence[Any], None, None]:
    with _opened(path, computed=True) as book:
        yield from book[title].rows


def _check_computed(path: Path, cells: Sequence[Any], results: Sequence[Any]) -> None:
    for cell, result in zip(cells, results, strict=True):
        if cell.data_type == "f" and result.value is None and result.data_type == "n":
            message = f"{path}, row {cell.row}, column {cell.column_letter}: its formula has not been worked out"
            raise ZooError(message, hint="open the file in a spreadsheet program, and save it")


def _chosen(path: Path, book: Any, note: Note) -> tuple[Any, int]:
    """The sheet that was open when the workbook was saved, unless it only holds remarks; and its width."""
    samples = {s: list(islice(s.values, ROWS_SAMPLED)) for s in book.worksheets if s.sheet_state == "visible"}
    widths = {sheet: max(map(_width, rows), default=0) for sheet, rows in samples.items()}
    if not (sheets := [sheet for sheet, width in widths.items() if width]):
        raise ZooError(f"{path} is empty")
    sheet = max(sheets, key=lambda sheet: (_has_numbers(samples[sheet]), sheet is book.active))
    if others := [other.title for other in sheets if other is not sheet]:
        advice = "to read another, save the workbook with that one open"
        note(f"{path}: read the sheet {quoted(sheet.title)}, not {quoted(*others)}; {advice}")
    return sheet, widths[sheet]


def _width(row: Sequence[object]) -> int:
    return max((place for place, value in enumerate(row, 1) if value is not None), default=0)


def _has_numbers(rows: Sequence[Sequence[object]]) -> bool:
    return any(is_number(text_of(value)) for row in rows for value in row)
