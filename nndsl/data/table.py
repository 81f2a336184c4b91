"""Finds the table in a CSV file: its separator, its header and its rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from nndsl.data.cells import MISSING, decimal_mark, folded, is_number, name_key, number_in, quoted
from nndsl.data.notes import Note
from nndsl.data.records import Records, Rows, open_text, usual_width
from nndsl.errors import ZooError, counted, suggestion
from nndsl.files import explained
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.data.bulk import Cells

TOTALS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})


@dataclass(frozen=True)
class Table:
    """`numbers` are those of the rows as a spreadsheet shows them. With no header, columns are named 1, 2, 3...

    `marks` are the decimal marks that columns have shown so far. All the pieces of a file share them.
    """

    path: Path
    names: Sequence[str]
    columns: Sequence[Sequence[str]]
    numbers: Sequence[int] | Array
    has_header: bool
    marks: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_small(self) -> bool:
        """Whether it is all of a file that was read without Arrow."""
        return isinstance(self.columns[0], tuple)

    def in_bulk(self, name: str) -> Cells | None:
        return None if self.is_small else cast("Cells", self.cells(name))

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

    def cells(self, name: str) -> Sequence[str]:
        return self.columns[self.find(name)]

    def fault(self, name: str, cell: str, cause: str, hint: str) -> ZooError:
        """Points at the first cell of the column that holds this text."""
        row = self.numbers[self.cells(name).index(cell)]
        return ZooError(f"{self.path}, row {row}, column {quoted(name)}: {quoted(cell)} {cause}", hint=hint)

    def without_first_row(self) -> Table:
        """For a header that looked like data."""
        return replace(self.part(slice(1, None)), names=[column[0] for column in self.columns], has_header=True)

    def part(self, rows: slice) -> Table:
        return replace(self, columns=[column[rows] for column in self.columns], numbers=self.numbers[rows])

    @cached_property
    def decimal_marks(self) -> set[str]:
        columns = self.columns
        if not self.is_small:
            columns = [cells if cells.numbers is None else cells.telling for cells in cast("list[Cells]", columns)]
        return {mark for column in columns for cell in set(column) if (mark := decimal_mark(cell))}

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(place)
        return places


def read_table(path: Path, note: Note, *, find_header: bool = True) -> Table:
    (table,) = read_tables(path, note, None, find_header=find_header)
    return table


def read_tables(path: Path, note: Note, unit: int | None, *, find_header: bool = True) -> Iterator[Table]:
    """A large file in pieces, all but the last of a multiple of `unit` rows. Its first stretch decides its layout."""
    with explained("read", path), open_text(path) as file:
        records = Records(path, file)
        rows = records.first_stretch()
        if not any(map(any, rows.values())):
            raise ZooError(f"{path} is empty")
        _note_bare_rows(records, note)
        margins = _Margins(path, rows, note)
        title = margins.drop_title(rows)
        if records.is_done:
            margins.drop_footer(rows)
        if margins.width == 1:
            _check_lone_column(path, rows)
        # In a lone column an empty line is a missing cell, unless one follows every row.
        has_gaps = margins.width == 1 and any(number + 1 in rows for number in rows)
        rows = _with_gaps(rows, min(rows)) if has_gaps else rows
        used = (place + 1 for row in rows.values() for place, cell in enumerate(row[: margins.width]) if cell)
        columns = _columns(path, rows, margins.width, max(used, default=1))
        table = Table(path, [str(place + 1) for place in range(len(columns))], columns, list(rows), False)
        table = _with_header(table, rows, title, note) if find_header else table
        if records.is_done:
            yield table
            return
        header = rows[min(rows)] if table.has_header and len(columns) > 1 else None
        yield from _regrouped(chain([table], _later_tables(table, records, margins, header, has_gaps, note)), unit)
        _note_bare_rows(records, note)


def _note_bare_rows(records: Records, note: Note) -> None:
    if records.bare and records.is_done:
        note(f"{records.path}: skipped {counted(records.bare, 'row')} of empty cells")


def _with_header(table: Table, rows: Rows, title: int | None, note: Note) -> Table:
    path, width = table.path, len(table.columns)
    if not _is_header(table.columns):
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


def _later_tables(
    first: Table, records: Records, margins: _Margins, header: Sequence[str] | None, has_gaps: bool, note: Note
) -> Iterator[Table]:
    """One for each stretch. Arrow reads those in which nothing needs a closer look."""
    from nndsl.data.bulk import regular_columns

    used, has_more = len(first.columns), False
    while not records.is_done:
        start, lines = records.count + 1, records.next_stretch()
        if lines and (columns := regular_columns("".join(lines), records.separator, margins.width, header)):
            records.skip(len(lines))
            has_more = has_more or any(map(any, columns[used:]))
            yield replace(first, columns=columns[:used], numbers=np.arange(start, start + len(lines)))
        elif rows := records.rows(len(lines)) if lines else records.last_stretch():
            if not lines:
                margins.firsts.update(row[0] for row in rows.values())
                margins.drop_footer(rows)
            rows = _with_gaps(rows, start) if has_gaps else rows
            has_more = has_more or any(any(row[used:]) for row in rows.values())
            table = replace(first, columns=_columns(first.path, rows, margins.width, used), numbers=list(rows))
            _check_unrepeated(first.path, rows, header)
            yield table
    if has_more:
        note(f"{first.path}: left out the cells after column {used}, as they have no header and the first rows none")


def _regrouped(tables: Iterator[Table], unit: int | None) -> Iterator[Table]:
    from nndsl.data.bulk import Cells

    def joined(parts: Sequence[Table]) -> Table:
        columns = [Cells.joined(column) for column in zip(*(part.columns for part in parts), strict=True)]
        return replace(parts[0], columns=columns, numbers=np.concatenate([part.numbers for part in parts]))

    waiting: list[Table] = []
    for table in tables:
        waiting.append(table)
        if unit and (ready := sum(map(len, waiting)) // unit * unit):
            table = joined(waiting)
            waiting = [table.part(slice(ready, None))]
            yield table.part(slice(ready))
    if sum(map(len, waiting)):
        yield joined(waiting)


class _Margins:
    """Takes away titles, totals and footnotes, by how they differ from the usual row."""

    def __init__(self, path: Path, rows: Rows, note: Note) -> None:
        self.path, self.note, self.width = path, note, usual_width(rows.values())[1]
        self.fullest = max(sum(map(bool, row[: self.width])) for row in rows.values())
        self.firsts = Counter(row[0] for row in rows.values())

    def drop_title(self, rows: Rows) -> int | None:
        """Gives the number of its last row, if there is one."""
        title = None
        for number, row in list(islice(rows.items(), len(rows) - 1)):
            filled = [cell for cell in row if cell]
            is_sparse = 0 < 2 * len(filled) <= self.fullest and bool(row[0] or self.fullest > 2)
            is_comment = len(row) != self.width and row[0].startswith(("#", "sep="))
            if not ((is_sparse and not is_number(filled[0])) or is_comment):
                break
            self.note(f"{self.path}: skipped row {number}, {quoted(' '.join(filled))}, as a title")
            title = number
            del rows[number]
        return title

    def drop_footer(self, rows: Rows) -> None:
        for number, row in list(islice(reversed(rows.items()), len(rows) - 1)):
            is_remark = self.firsts[row[0]] == 1 and not is_number(row[0]) and folded(row[0]) not in MISSING
            is_total = self.width > 1 and folded(row[0]).rstrip(":") in TOTALS
            if not (is_remark and (is_total or (self.fullest > 2 and " " in row[0] and not any(row[1:])))):
                break
            self.note(f"{self.path}: skipped row {number}, {quoted(row[0])}, as a total or a footnote")
            del rows[number]


def _check_lone_column(path: Path, rows: Rows) -> None:
    if all(len(row[0].split()) > 1 and all(map(is_number, row[0].split())) for row in list(rows.values())[-2:]):
        cause = f"{quoted(rows[max(rows)][0])} has spaces between its numbers"
        raise ZooError(f"{path}, row {max(rows)}: {cause}", hint="put commas between cells, and no space in a number")


def _with_gaps(rows: Rows, start: int) -> Rows:
    return {number: rows.get(number, [""]) for number in range(start, max(rows) + 1)}


def _columns(path: Path, rows: Rows, width: int, used: int) -> list[tuple[str, ...]]:
    """The first `used`, after which no column holds anything."""
    for number, row in rows.items():
        if len(row) < used or any(row[width:]):
            cause = f"{quoted(', '.join(row))} has {counted(len(row), 'cell')}, and most rows have {width}"
            hint = "put quotes around a cell that holds the separator, and keep the empty cells"
            raise ZooError(f"{path}, row {number}: {cause}", hint=hint)
    return list(zip(*(row[:used] for row in rows.values()), strict=True))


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
