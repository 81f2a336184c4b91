"""Finds the table among the rows of a CSV file or a sheet: below its title, and above its totals."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, islice, pairwise, takewhile
from operator import not_
from pathlib import Path

import numpy as np

from nndsl.data.cells import MISSING, folded, is_number, number_in, quoted
from nndsl.data.columnar import Cells
from nndsl.data.delimited import Grid, has_row, usual_width
from nndsl.data.notes import Note
from nndsl.data.table import FEWEST_ROWS_IN_STRETCH, Table, rows_in_stretch
from nndsl.errors import ZooError, counted

TOTALS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})
LONGEST_TITLE = 10
ROWS_HELD_BACK = 50
"""So many stay for the next stretch, as they may prove to be the totals and footnotes at the end."""

Rows = dict[int, list[str]]
"""By their numbers, as a spreadsheet shows them."""


def tables_in(path: Path, grid: Grid, note: Note, find_header: bool) -> Iterator[Table]:
    """One for each stretch of rows. The first decides the layout."""
    margins = None

    def is_body(columns: Sequence[Cells]) -> bool:
        """Whether these rows can be taken as they are. The others are gone through, and their faults named."""
        if margins is None or len(columns) != margins.width or margins.may_be_footer([c[-1] for c in columns]):
            return False
        return not (header and has_row(columns, header)) and not any(column.content for column in columns[used:])

    stretches = _stretches(path, grid, is_body, note)
    rows, is_last, _ = next(stretches)
    if not any(map(any, rows.values())):
        return
    margins = _Margins(path, rows, note)
    title = margins.drop_title(rows)
    if is_last:
        margins.drop_footer(rows, 1)
    if margins.width == 1:
        _check_lone_column(path, rows)
    # In a lone column an empty line is a missing cell, unless one follows every row.
    has_gaps = margins.width == 1 and any(number + 1 in rows for number in rows)
    rows = _with_gaps(rows, min(rows)) if has_gaps else rows
    is_used = (any(place < len(row) and row[place] for row in rows.values()) for place in range(margins.width))
    used = max((place for place, has_cells in enumerate(is_used, 1) if has_cells), default=1)
    columns = _columns(path, rows, margins.width, used)
    table = Table(path, [str(place + 1) for place in range(used)], columns, np.array(list(rows)), False)
    table = _with_header(table, rows, title, note) if find_header else table
    header, end, has_more = rows[min(rows)] if table.has_header and used > 1 else None, max(rows), False
    yield table
    for rows, is_last, body in stretches:
        if is_last:
            margins.count(rows)
            margins.drop_footer(rows, 0)
        rows = _with_gaps(rows, end + 1, body.numbers[0] if body else None) if has_gaps else rows
        has_more = has_more or (used < margins.width and any(any(row[used:]) for row in rows.values()))
        _check_unrepeated(path, rows, header)
        if rows:
            yield replace(table, columns=_columns(path, rows, margins.width, used), numbers=np.array(list(rows)))
        if body:
            yield replace(table, columns=body.columns[:used], numbers=body.numbers)
        end = body.numbers[-1] if body else max(rows, default=end)
    if has_more:
        note(f"{path}: left out the cells after column {used}, as they have no header and the first rows none")


def _stretches(
    path: Path, grid: Grid, is_body: Callable[[Sequence[Cells]], bool], note: Note
) -> Iterator[tuple[Rows, bool, Table | None]]:
    """The rows that hold anything, whether they are the last, and any rows after them that are still in columns."""
    rows: Rows = {}
    number, bare, most, has_body = 0, 0, FEWEST_ROWS_IN_STRETCH, False
    for part in grid:
        if isinstance(part, tuple) and is_body(part):
            yield rows, False, Table(path, [], part, number + 1 + np.arange(len(part[0])), False)
            rows, number, has_body = {}, number + len(part[0]), True
            continue
        for cells in zip(*part, strict=True) if isinstance(part, tuple) else [part]:
            row, number = list(map(str.strip, cells)), number + 1
            if not (any(row) or cells == [""]):  # `""` is how a table of one column writes a missing cell
                bare += len(row) > 1
                continue
            rows[number] = row
            if len(rows) > most + ROWS_HELD_BACK and len(rows) > (most := rows_in_stretch(len(row))) + ROWS_HELD_BACK:
                held = [rows.popitem() for _ in range(ROWS_HELD_BACK)]
                yield rows, False, None
                rows = dict(reversed(held))
    if bare and (rows or has_body):
        note(f"{path}: skipped {counted(bare, 'row')} of empty cells")
    yield rows, True, None


def _with_header(table: Table, rows: Rows, title: int | None, note: Note) -> Table:
    path, width = table.path, len(table.columns)
    if not _is_header([list(column) for column in table.columns]):
        if title:
            message = f"{path}: row {title} has too few cells to name the {width} columns below it"
            raise ZooError(message, hint="give each column a name; with decimal commas, put the numbers in quotes")
        note(f"{path} has no header, so its columns are called 1 to {width}")
        return table
    if len(table) == 1:
        raise ZooError(f"{path} has a header, but no rows")
    header, table = next(iter(rows.values())), table.without_first_row()
    if any(map(is_number, header)):
        note(f"{path}: row {min(rows)}, {quoted(', '.join(header))}, is taken as the header")
    _check_unrepeated(path, dict(islice(rows.items(), 1, None)), header if width > 1 else None)
    return replace(table, names=[name or f"unnamed {place + 1}" for place, name in enumerate(table.names)])


def _check_unrepeated(path: Path, rows: Rows, header: Sequence[str] | None) -> None:
    if repeats := [number for number, row in rows.items() if row == header]:
        raise ZooError(f"{path}, row {repeats[0]}: the header is repeated", hint="delete that row")


class _Margins:
    """Takes away titles, totals and footnotes, by how they differ from the usual row."""

    def __init__(self, path: Path, rows: Rows, note: Note) -> None:
        self.path, self.note, self.width = path, note, usual_width(rows.values())[1]
        self.fullest = max(sum(map(bool, row[: self.width])) for row in rows.values())
        self.indent = min(len(list(takewhile(not_, row[:-1]))) for row in rows.values() if len(row) == self.width)
        self.firsts = Counter[str]()
        self.count(rows)

    def count(self, rows: Rows) -> None:
        self.firsts.update(map(self._first, rows.values()))

    def _first(self, row: Sequence[str]) -> str:
        """A table need not start in the first column."""
        return next(filter(None, row[: self.indent + 1]), "")

    def drop_title(self, rows: Rows) -> int | None:
        """Gives the number of its last row, if there is one."""
        title, below_title = None, self._lone_header(rows)
        for number, row in list(islice(rows.items(), len(rows) - 1)):
            filled = [cell for cell in row if cell]
            is_sparse = 0 < 2 * len(filled) <= self.fullest and bool(row[0] or self.fullest > 2)
            is_comment = len(row) != self.width and row[0].startswith(("#", "sep="))
            if not ((is_sparse and not is_number(filled[0])) or is_comment or number < below_title):
                break
            self.note(f"{self.path}: skipped row {number}, {quoted(' '.join(filled))}, as a title")
            title = number
            del rows[number]
        return title

    def _lone_header(self, rows: Rows) -> int:
        """In a lone column, the row of a header that an empty line or a `# ` tells from its title; or 0."""

        def is_name(number: int) -> bool:
            cell = rows[number][0]
            return self.firsts[cell] == 1 and not is_number(cell) and folded(cell) not in MISSING

        filled = (number for number, row in rows.items() if row[0])
        numbers = list(takewhile(is_name, islice(filled, LONGEST_TITLE))) if self.width == 1 else []
        is_below = (b > a + 1 or rows[a][0].startswith("# ") for a, b in pairwise(numbers))
        return max((number for number in compress(numbers[1:], is_below) if number + 1 in rows), default=0)

    def may_be_footer(self, row: Sequence[str]) -> bool:
        first = self._first(row)
        is_total = self.width > 1 and folded(first).rstrip(":") in TOTALS
        is_remark = self.firsts[first] <= 1 and not is_number(first) and folded(first) not in MISSING
        return is_remark and (is_total or (self.fullest > 2 and " " in first and sum(map(bool, row)) == 1))

    def drop_footer(self, rows: Rows, kept: int) -> None:
        for number, row in list(islice(reversed(rows.items()), len(rows) - kept)):
            if not self.may_be_footer(row):
                break
            self.note(f"{self.path}: skipped row {number}, {quoted(self._first(row))}, as a total or a footnote")
            del rows[number]


def _check_lone_column(path: Path, rows: Rows) -> None:
    if all(len(row[0].split()) > 1 and all(map(is_number, row[0].split())) for row in list(rows.values())[-2:]):
        cause = f"{quoted(rows[max(rows)][0])} has spaces between its numbers"
        raise ZooError(f"{path}, row {max(rows)}: {cause}", hint="put commas between cells, and no space in a number")


def _with_gaps(rows: Rows, start: int, stop: int | None = None) -> Rows:
    return {number: rows.get(number, [""]) for number in range(start, stop or max(rows, default=0) + 1)}


def _columns(path: Path, rows: Rows, width: int, used: int) -> list[Cells]:
    """The first `used`, after which no column holds anything."""
    for number, row in rows.items():
        if len(row) != width and (len(row) < used or any(row[width:])):
            cause = f"{quoted(', '.join(row))} has {counted(len(row), 'cell')}, and most rows have {width}"
            hint = "put quotes around a cell that holds the separator, and keep the empty cells"
            raise ZooError(f"{path}, row {number}: {cause}", hint=hint)
    return [Cells.of(column) for column in islice(zip(*rows.values(), strict=False), used)]


def _is_header(columns: Sequence[Sequence[str]]) -> bool:
    """A first row is data if it has fractions in no order; or numbers, and only words that come again further down."""
    first = [column[0] for column in columns]
    if len(first) > 2 and first == [str(place) for place in range(len(first))]:  # as pandas names unnamed columns
        return True
    if first[0] == "" and first[1:] == [str(place) for place in range(len(first) - 1)]:
        return True
    numbers = [number_in(cell) for cell in first if is_number(cell)]
    if any(number % 1 for number in numbers) and sorted(numbers) not in (numbers, numbers[::-1]):
        return False
    is_data = (is_number(c[0]) or folded(c[0]) in MISSING or c[0] in c[1:] for c in columns)
    return not (numbers and all(is_data))
