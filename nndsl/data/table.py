"""Finds the table in a CSV file: its separator, its header and its rows."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from nndsl.data.cells import MISSING, decimal_mark, folded, is_number, name_key, number_in, quoted
from nndsl.data.notes import Note
from nndsl.errors import ZooError, counted, suggestion
from nndsl.files import read_text

SEPARATORS = "\t;|,"
ROWS_SAMPLED = 100
TOTALS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})


@dataclass(frozen=True)
class Table:
    """`numbers` are those of the rows as a spreadsheet shows them. With no header, columns are named 1, 2, 3..."""

    path: Path
    names: Sequence[str]
    columns: Sequence[Sequence[str]]
    numbers: Sequence[int]
    has_header: bool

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

    def cells(self, name: str) -> Sequence[str]:
        return self.columns[self.find(name)]

    def fault(self, name: str, cell: str, cause: str, hint: str) -> ZooError:
        """Points at the first cell of the column that holds this text."""
        row = self.numbers[self.cells(name).index(cell)]
        return ZooError(f"{self.path}, row {row}, column {quoted(name)}: {quoted(cell)} {cause}", hint=hint)

    def without_first_row(self) -> Table:
        """For a header that looked like data."""
        names, columns = [column[0] for column in self.columns], [column[1:] for column in self.columns]
        return replace(self, names=names, columns=columns, numbers=self.numbers[1:], has_header=True)

    @cached_property
    def decimal_marks(self) -> set[str]:
        return {mark for column in self.columns for cell in set(column) if (mark := decimal_mark(cell))}

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(place)
        return places


def read_table(path: Path, note: Note, *, find_header: bool = True) -> Table:
    rows = _filled_rows(path, re.sub(r"(?m)^ +$", "", read_text(path)), note)
    width = _usual_width(rows.values())[1]
    title = _drop_margins(path, rows, width, note)
    if width == 1:
        rows = _lone_column(path, rows)
    columns = _columns(path, rows, width)
    table = Table(path, [str(place + 1) for place in range(len(columns))], columns, list(rows), False)
    if not find_header:
        return table
    if not _is_header(columns):
        if title:
            message = f"{path}: row {title} has too few cells to name the {len(columns)} columns below it"
            raise ZooError(message, hint="give each column a name; with decimal commas, put the numbers in quotes")
        note(f"{path} has no header, so its columns are called 1 to {len(columns)}")
        return table
    if len(table) == 1:
        raise ZooError(f"{path} has a header, but no rows")
    header, table = next(iter(rows.values())), table.without_first_row()
    if any(map(is_number, header)):
        note(f"{path}: row {min(rows)}, {quoted(', '.join(header))}, is taken as the header")
    if repeats := [number for number in table.numbers if rows[number] == header and len(columns) > 1]:
        raise ZooError(f"{path}, row {repeats[0]}: the header is repeated", hint="delete that row")
    return replace(table, names=[name or f"unnamed {place + 1}" for place, name in enumerate(table.names)])


def _records(text: str, separator: str) -> Iterable[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)


def _usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    return max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 0))


def _separator(text: str) -> str:
    def agreement(separator: str) -> int:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(islice(filter(None, _records(text, separator)), ROWS_SAMPLED))
        count, width = _usual_width(rows)
        return count if width > 1 else 0

    best = max(SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def _filled_rows(path: Path, text: str, note: Note) -> dict[int, list[str]]:
    rows, number, bare = {}, 0, 0
    try:
        for number, record in enumerate(_records(text, _separator(text)), 1):
            row = [cell.strip() for cell in record]
            if any(row) or record == [""]:  # `""` is how a table of one column writes a missing cell
                rows[number] = row
            else:
                bare += len(row) > 1
    except csv.Error as error:
        raise ZooError(f"{path}, row {number + 1}: {error}", hint="look for a stray or unclosed quote") from None
    if not any(map(any, rows.values())):
        raise ZooError(f"{path} is empty")
    if bare:
        note(f"{path}: skipped {counted(bare, 'row')} of empty cells")
    return rows


def _drop_margins(path: Path, rows: dict[int, list[str]], width: int, note: Note) -> int | None:
    """Takes away titles, totals and footnotes. Gives the number of the title's last row, if there is one."""
    fullest, title = max(sum(map(bool, row[:width])) for row in rows.values()), None
    firsts = Counter(row[0] for row in rows.values())

    def is_remark(row: list[str]) -> bool:
        return firsts[row[0]] == 1 and not is_number(row[0]) and folded(row[0]) not in MISSING

    for number, row in list(islice(rows.items(), len(rows) - 1)):
        filled = [cell for cell in row if cell]
        is_sparse = (
            0 < 2 * len(filled) <= fullest and bool(row[0] or fullest > 2) and not any(map(is_number, filled[:1]))
        )
        if not (is_sparse or (len(row) != width and row[0].startswith(("#", "sep=")))):
            break
        note(f"{path}: skipped row {number}, {quoted(' '.join(filled))}, as a title")
        title = number
        del rows[number]
    for number, row in list(islice(reversed(rows.items()), len(rows) - 1)):
        is_total = width > 1 and folded(row[0]).rstrip(":") in TOTALS
        if not (is_remark(row) and (is_total or (fullest > 2 and " " in row[0] and not any(row[1:])))):
            break
        note(f"{path}: skipped row {number}, {quoted(row[0])}, as a total or a footnote")
        del rows[number]
    return title


def _lone_column(path: Path, rows: dict[int, list[str]]) -> dict[int, list[str]]:
    """Here an empty line is a missing cell, unless one follows every row."""
    last = rows[max(rows)][0]
    if all(len(row[0].split()) > 1 and all(map(is_number, row[0].split())) for row in list(rows.values())[-2:]):
        cause = f"{quoted(last)} has spaces between its numbers"
        raise ZooError(f"{path}, row {max(rows)}: {cause}", hint="put commas between cells, and no space in a number")
    if not any(number + 1 in rows for number in rows):
        return rows
    return {number: rows.get(number, [""]) for number in range(min(rows), max(rows) + 1)}


def _columns(path: Path, rows: dict[int, list[str]], width: int) -> list[tuple[str, ...]]:
    """Up to the last one that holds anything."""
    used = max((place + 1 for row in rows.values() for place, cell in enumerate(row[:width]) if cell), default=1)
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
