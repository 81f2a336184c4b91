"""Reads a column of numbers, and refuses whatever could be read in two ways."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from nndsl.data.cells import DRESSED, GROUPED, MISSING_NUMBER, decimal_mark, is_number, number_in
from nndsl.data.table import Table
from nndsl.tensor.program import Array

MARK_NAMES = {".": "point", ",": "comma"}


def filled_cells(table: Table, name: str) -> Counter[str]:
    counts = Counter(table.cells(name)) if (bulk := table.in_bulk(name)) is None else bulk.counts()
    return Counter({cell: count for cell, count in counts.items() if cell.casefold() not in MISSING_NUMBER})


def holds_numbers(cells: Counter[str]) -> bool:
    """Half is enough, so that a stray word is an error and never turns measurements into categories."""
    return (
        2 * sum(count for cell, count in cells.items() if is_number(cell) or DRESSED.fullmatch(cell)) >= cells.total()
    )


def plain_numbers(table: Table, name: str) -> Array | None:
    """A quick answer for a large table's column of nothing but numbers and gaps. Their marks are not yet checked."""
    return None if (bulk := table.in_bulk(name)) is None else bulk.numbers


def numbers_of(table: Table, name: str) -> Array:
    """NaN stands for a missing cell."""
    if (bulk := table.in_bulk(name)) is not None and bulk.numbers is not None:
        _check_marks(table, name, bulk.telling)
        return bulk.numbers
    cells = filled_cells(table, name)
    for cell in cells:
        if not (is_number(cell) and math.isfinite(number_in(cell))):
            hint = "write a plain number with no unit or grouping, or empty the cell; `--ignore` leaves a column out"
            raise table.fault(name, cell, "is not a number", hint)
    _check_marks(table, name, cells)
    values = {cell: number_in(cell) for cell in cells}
    return np.array([values.get(cell, math.nan) for cell in table.cells(name)])


def _check_marks(table: Table, name: str, cells: Iterable[str]) -> None:
    marked = [cell for cell in cells if "." in cell or "," in cell]
    if not marked:
        return
    proven = Counter(filter(None, map(decimal_mark, marked)))
    if proven:
        table.marks.setdefault(name, proven.most_common(1)[0][0])
    mark = table.marks.get(name) or ("," if table.decimal_marks == {","} else ".")
    for cell in marked:
        if mark not in cell:
            doubt = "may have a decimal mark or a thousands mark" if GROUPED.fullmatch(cell) else None
            cause = doubt or f"is among numbers that have a decimal {MARK_NAMES[mark]}"
            raise table.fault(name, cell, cause, "write all numbers with one decimal mark, and no thousands mark")
