"""A table as columns of cells, whatever kind of file it came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nndsl.data.cells import name_key, quoted
from nndsl.errors import ZooError, suggestion
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.data.columnar import Cells

CELLS_IN_STRETCH, FEWEST_ROWS_IN_STRETCH = 2**17, 200


def rows_in_stretch(width: int) -> int:
    """How many a reader takes at a time."""
    return max(FEWEST_ROWS_IN_STRETCH, CELLS_IN_STRETCH // max(1, width))


def characters_in_stretch(line: int) -> int:
    """About as much, of a text whose lines have this length."""
    return max(FEWEST_ROWS_IN_STRETCH * min(line, CELLS_IN_STRETCH), 8 * CELLS_IN_STRETCH)


@dataclass(frozen=True)
class Table:
    """`numbers` are those of the rows as a spreadsheet shows them. With no header, columns are named 1, 2, 3...

    `marks` are the decimal marks that columns have shown so far. All the pieces of a file share them.
    """

    path: Path
    names: Sequence[str]
    columns: Sequence[Cells]
    numbers: Array
    has_header: bool
    has_semicolons: bool = False
    marks: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def has(self, name: str) -> bool:
        return name_key(name) in self._places

    def find(self, name: str) -> int:
        places = self._places.get(name_key(name), [])
        if len(places) > 1:
            raise ZooError(f"{self.path} has {len(places)} columns called {quoted(name)}", hint="rename them")
        if not places:
            hint = (
                suggestion(name, self.names) if self.has_header else "it has no header, so its columns are 1, 2, 3..."
            )
            raise ZooError(f"{self.path} has no column {quoted(name)}", hint=hint)
        return places[0]

    def cells(self, name: str) -> Cells:
        return self.columns[self.find(name)]

    def fault(self, name: str, cell: str, cause: str, hint: str) -> ZooError:
        """Points at the first cell of the column that holds this text."""
        row = self.numbers[self.cells(name).index(cell)]
        return ZooError(f"{self.path}, row {row}, column {quoted(name)}: {quoted(cell)} {cause}", hint=hint)

    def without_first_row(self) -> Table:
        """For a header that looked like data."""
        return replace(self.part(slice(1, None)), names=[column[0] for column in self.columns], has_header=True)

    def part(self, rows: slice | Array) -> Table:
        return replace(self, columns=[column[rows] for column in self.columns], numbers=self.numbers[rows])

    @cached_property
    def decimal_marks(self) -> set[str]:
        return {mark for column in self.columns for mark in column.proven_marks}

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(place)
        return places
