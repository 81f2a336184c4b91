"""A table as columns of cells, whatever kind of file it came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nndsl.data.notes import quoted
from nndsl.data.tables.names import column_key
from nndsl.data.tables.numerals import AMBIGUOUS, is_number, scalar_value
from nndsl.errors import ZooError, suggestion
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.data.tables.cells import Cells

CELLS_IN_CHUNK = 2**17
FEWEST_ROWS_IN_CHUNK = 200  # the first chunk decides a file's layout, so it must be a fair sample
MARK_NAMES = {".": "point", ",": "comma"}


def rows_in_chunk(width: int) -> int:
    """How many rows a reader takes at a time."""
    return max(FEWEST_ROWS_IN_CHUNK, CELLS_IN_CHUNK // max(1, width))


@dataclass(frozen=True)
class Table:
    """`row_numbers` are as a spreadsheet shows them, for messages. With no header, the columns are named 1, 2, 3...

    `marks` holds the decimal mark that each column has shown so far. All the chunks of a file share it.
    """

    path: Path
    names: Sequence[str]
    columns: Sequence[Cells]
    row_numbers: Array
    has_header: bool = True
    has_semicolons: bool = False
    marks: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def has(self, name: str) -> bool:
        return column_key(name) in self._places

    def find(self, name: str) -> int:
        """The index of a column, whose name may be spelled another way."""
        places = self._places.get(column_key(name), [])
        if len(places) > 1:
            raise ZooError(f"{self.path} has {len(places)} columns called {quoted(name)}", hint="rename them")
        if not places:
            unnamed = "it has no header, so its columns are 1, 2, 3..."
            hint = suggestion(name, self.names) if self.has_header else unnamed
            raise ZooError(f"{self.path} has no column {quoted(name)}", hint=hint)
        return places[0]

    def spelled(self, name: str) -> str:
        """A column's name as the table has it."""
        return self.names[self.find(name)]

    def listed(self, given: Sequence[str]) -> list[str]:
        """The columns in an option's values. They are split at commas, except in a name that the table has."""
        return [self.spelled(name) for text in given for name in ([text] if self.has(text) else text.split(","))]

    def blanked(self, missing: Sequence[str] | None) -> Table:
        """With the cells that `--missing` names made empty."""
        return replace(self, columns=[cells.blanked(missing) for cells in self.columns]) if missing else self

    def cells(self, name: str) -> Cells:
        return self.columns[self.find(name)]

    def row(self, place: int) -> list[str]:
        return [column[place] for column in self.columns]

    def take(self, rows: slice | Array) -> Table:
        """In an array of rows, -1 gives a row of empty cells."""
        return replace(self, columns=[column[rows] for column in self.columns], row_numbers=self.row_numbers[rows])

    def followed_by(self, *others: Table) -> Table:
        tables = [self, *others]
        columns = [parts[0].joined(parts) for parts in zip(*(table.columns for table in tables), strict=True)]
        return replace(self, columns=columns, row_numbers=np.concatenate([table.row_numbers for table in tables]))

    def named(self, header: Sequence[str]) -> Table:
        """With this header in place of its first row."""
        names = [name or f"unnamed {place}" for place, name in enumerate(header, 1)]
        return replace(self.take(slice(1, None)), names=names, has_header=True)

    def fault(self, name: str, cell: str, cause: str, hint: str) -> ZooError:
        """An error that points at the first cell of the column with this text."""
        row = self.row_numbers[self.cells(name).equal(cell).argmax()]
        return ZooError(f"{self.path}, row {row}, column {quoted(name)}: {quoted(cell)} {cause}", hint=hint)

    def numbers(self, name: str) -> Array:
        """A column as floats, with NaN for a missing cell. A cell that could be read in two ways is an error."""
        cells = self.cells(name)
        if cells.numbers is None:
            stray = next(cell for cell in cells.filled[0] if not (is_number(cell) and np.isfinite(scalar_value(cell))))
            hint = "write a plain number with no unit or grouping, or name what means no value with `--missing`"
            hint += "; `--kind COLUMN=category` reads a column as names, and `--ignore` leaves it out"
            raise self.fault(name, stray, "is not a number", hint)
        if cells.is_text:
            self._check_decimal_marks(name, cells)
        return cells.numbers

    def _check_decimal_marks(self, name: str, cells: Cells) -> None:
        """A column has one decimal mark: that which its own numbers prove, or else the table's."""
        content = cells.content
        if not (marks := [mark for mark in ".," if mark.encode() in content]):
            return
        if name not in self.marks and cells.proven_marks:
            self.marks[name] = max(cells.proven_marks, key=lambda mark: content.count(mark.encode()))
        mark = self.marks.get(name) or self._usual_mark
        for cell in (cell for other in marks if other != mark for cell in cells.numbers_with(other)[:1]):
            doubt = "may have a decimal mark or a thousands mark" if AMBIGUOUS.fullmatch(cell) else None
            cause = doubt or f"is among numbers that have a decimal {MARK_NAMES[mark or '.']}"
            raise self.fault(name, cell, cause, "write all numbers with one decimal mark, and no thousands mark")

    @cached_property
    def _usual_mark(self) -> str | None:
        """Semicolons come from locales where a point may separate thousands, so there a point needs proof too."""
        proven = {mark for column in self.columns for mark in column.proven_marks}
        return min(proven) if len(proven) == 1 else None if self.has_semicolons else "."

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(column_key(name), []).append(place)
        return places
