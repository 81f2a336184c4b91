"""Reads a column of numbers, and refuses whatever could be read in two ways."""

import math
from typing import TYPE_CHECKING

from nndsl.data.cells import DRESSED, GROUPED, NUMBER, is_number, number_in
from nndsl.data.table import Table
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.data.columnar import Cells

MARK_NAMES = {".": "point", ",": "comma"}


def holds_numbers(column: "Cells") -> bool:
    """Half is enough, so that a stray word is an error and never turns measurements into categories."""
    if column.numbers is not None:
        return True
    distinct, counts = column.filled
    return bool(2 * counts[distinct.matches(NUMBER) | distinct.matches(DRESSED)].sum() >= counts.sum())


def numbers_of(table: Table, name: str) -> Array:
    """NaN stands for a missing cell."""
    cells = table.cells(name)
    if cells.numbers is None:
        stray = next(cell for cell in cells.filled[0] if not (is_number(cell) and math.isfinite(number_in(cell))))
        hint = "write a plain number with no unit or grouping, or empty the cell; `--ignore` leaves a column out"
        raise table.fault(name, stray, "is not a number", hint)
    if cells.is_text:
        _check_marks(table, name)
    return cells.numbers


def _usual_mark(table: Table) -> str | None:
    """Semicolons come from places where a point may well set the thousands apart, so there it needs a proof too."""
    if len(table.decimal_marks) == 1:
        return min(table.decimal_marks)
    return None if table.has_semicolons else "."


def _check_marks(table: Table, name: str) -> None:
    content = (cells := table.cells(name)).content
    if not (marks := [mark for mark in ".," if mark.encode() in content]):
        return
    if name not in table.marks and cells.proven_marks:
        table.marks[name] = max(cells.proven_marks, key=lambda mark: content.count(mark.encode()))
    mark = table.marks.get(name) or _usual_mark(table)
    for cell in (cell for other in marks if other != mark for cell in cells.numbers_with(other)[:1]):
        doubt = "may have a decimal mark or a thousands mark" if GROUPED.fullmatch(cell) else None
        cause = doubt or f"is among numbers that have a decimal {MARK_NAMES[mark or '.']}"
        raise table.fault(name, cell, cause, "write all numbers with one decimal mark, and no thousands mark")
