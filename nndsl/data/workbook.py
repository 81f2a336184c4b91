"""The rows of a sheet in an .xlsx file, as the texts that a CSV file would hold."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl import load_workbook

from nndsl.data.cells import quoted, text_of
from nndsl.data.notes import Note
from nndsl.data.sources import undamaged
from nndsl.errors import ZooError

ROWS_SAMPLED = 1000


def sheet_rows(path: Path, note: Note) -> Iterator[list[str]]:
    """Of the sheet that was open when the workbook was saved, or if that is empty of the first that is not."""
    with undamaged(path, "an .xlsx workbook"), path.open("rb") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and drawings that it would not keep
            book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            widths = {sheet: _width(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
            if not (sheets := [sheet for sheet, width in widths.items() if width]):
                raise ZooError(f"{path} is empty")
            sheet = book.active if book.active in sheets else sheets[0]
            if others := [other.title for other in sheets if other is not sheet]:
                note(f"{path}: read the sheet {quoted(sheet.title)}, which was open when saved, not {quoted(*others)}")
            for values in sheet.values:
                row = list(map(text_of, values))
                while row and not row[-1]:
                    row.pop()
                yield row and row + [""] * (widths[sheet] - len(row))


def _width(sheet: Any) -> int:
    sheet.reset_dimensions()  # not all programs record them truly
    rows = islice(sheet.values, ROWS_SAMPLED)
    return max((place for row in rows for place, value in enumerate(row, 1) if value is not None), default=0)
