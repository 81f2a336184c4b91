"""Finds the table among the rows of a CSV file or a sheet: below its title and header, and above its totals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise, takewhile
from pathlib import Path

import numpy as np

from nndsl.data.notes import Note, quoted
from nndsl.data.tables.cells import Cells
from nndsl.data.tables.dates import is_date
from nndsl.data.tables.names import folded, is_missing, value_counts
from nndsl.data.tables.numerals import is_number, scalar_value
from nndsl.data.tables.table import FEWEST_ROWS_IN_CHUNK, Table
from nndsl.errors import ZooError, counted
from nndsl.tensor.program import Array

TOTALS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})
LONGEST_TITLE = 10  # rows

Ragged = dict[int, list[str]]  # by row number, the rows that have another number of cells than most
Chunk = tuple[Table, Ragged]  # the table has the ragged rows too, cut or padded to its width


def table_of_rows(path: Path, rows: Ragged, width: int) -> Table:
    columns = [Cells.of([row[at] if at < len(row) else "" for row in rows.values()]) for at in range(width)]
    return Table(path, [str(place + 1) for place in range(width)], columns, np.array(list(rows), int), False)


def tables_in(chunks: Iterator[Chunk], note: Note, is_list: bool) -> Iterator[Table]:
    """A table for each chunk. The first chunk that holds anything decides the layout."""
    head, ragged = next((chunk for chunk in chunks if any(cells.content for cells in chunk[0].columns)), (None, {}))
    if head is None:
        return
    path = head.path
    width = len(head.columns)
    filled = head.take(~_rows_equal(head, None))
    title = _title_rows(filled, ragged)
    for place in range(title):
        note(f"{path}: skipped row {filled.row_numbers[place]}, {quoted(' '.join(filled.row(place)))}, as a title")
    body = filled.take(slice(title, None))
    used = [place for place, column in enumerate(body.columns) if column.content]
    count = used[-1] + 1  # columns after the last that holds anything come from separators at the ends of lines
    body = replace(body, names=body.names[:count], columns=body.columns[:count])
    footer = _Footer(body, used[0])
    header = None
    if not (is_list and count == 1):
        if _has_header(body.take(slice(min(FEWEST_ROWS_IN_CHUNK, footer.start(body, 1))))):
            header = body.row(0)
            if len(ragged.get(body.row_numbers[0], header)) == count - 1 and _counts_rows(body.columns[0][1:]):
                header = ["", *ragged.pop(body.row_numbers[0])]  # R and pandas give row names no header
            _check_rows(body.take(slice(1)), ragged, count, None)
        elif title:
            message = f"{path}: row {filled.row_numbers[title - 1]} has too few cells to name the {count} columns"
            raise ZooError(message, hint="give each column a name; with decimal commas, put the numbers in quotes")
        else:
            note(f"{path} has no header, so its columns are called 1 to {count}")
    if header and any(map(is_number, header)):
        note(f"{path}: row {body.row_numbers[0]}, {quoted(', '.join(header))}, is taken as the header")
    layout = body.named(header) if header else body
    # In a lone column an empty line is a missing cell, unless one follows every row.
    keeps_empty = width == 1 and 1 in np.diff(body.row_numbers)
    first = head.take(head.row_numbers >= body.row_numbers[0] + bool(header))
    if header and count > 1 and len(first) and {"-"} <= set(first.row(0)) <= {"", "-"}:
        note(f"{path}: skipped row {first.row_numbers[0]}, which has only dashes, as a row of units")
        first = first.take(slice(1, None))
    held = None
    for table, more in chain([(first, Ragged())], chunks):
        ragged |= more
        table = table if held is None else held.followed_by(table)
        if not keeps_empty and (is_empty := _rows_equal(table, None)).any():
            table = table.take(~is_empty)
        end = footer.start(table, int(held is None))
        held = table.take(slice(end, None))  # a footer, unless more rows follow
        table = table.take(slice(end))
        _check_rows(table, ragged, count, header if count > 1 else None)
        if any(column.content for column in table.columns[count:]):
            note(f"{path}: left out the cells after column {count}, as they have no header and the first rows none")
        yield replace(layout, columns=table.columns[:count], row_numbers=table.row_numbers)
    assert held is not None
    for number, cell in zip(held.row_numbers, held.columns[used[0]], strict=True):
        if cell:
            note(f"{path}: skipped row {number}, {quoted(cell)}, as a total or a footnote")


def _counts_rows(cells: Cells) -> bool:
    return len(cells) > LONGEST_TITLE and cells.numbers is not None and bool((np.diff(cells.numbers) == 1).all())


def _rows_equal(table: Table, row: Sequence[str] | None) -> Array:
    """A mask of the rows that start with these cells; for None, of the empty rows."""
    mask = np.ones(len(table), bool)
    for column, cell in zip(table.columns, row or [""] * len(table.columns), strict=False):
        if mask.any():
            mask &= column.equal(cell)
    return mask


def _check_rows(table: Table, ragged: Ragged, count: int, header: Sequence[str] | None) -> None:
    """A ragged row is harmless if it differs only by empty cells at its end."""
    width = len(table.columns)
    for number in table.row_numbers[np.isin(table.row_numbers, list(ragged))]:
        if any(row := ragged.pop(number)) and (len(row) < count or any(row[width:])):
            cause = f"{quoted(', '.join(row))} has {counted(len(row), 'cell')}, and most rows have {width}"
            hint = "put quotes around a cell that holds the separator, and keep the empty cells"
            raise ZooError(f"{table.path}, row {number}: {cause}", hint=hint)
    if header and len(repeats := table.row_numbers[_rows_equal(table, header)]):
        raise ZooError(f"{table.path}, row {repeats[0]}: the header is repeated", hint="delete that row")


def _fullest(table: Table) -> int:
    """The most cells that any row has filled."""
    return int(np.sum([~column[:FEWEST_ROWS_IN_CHUNK].equal("") for column in table.columns], 0).max())


def _title_rows(table: Table, ragged: Ragged) -> int:
    """How many rows are a title: comments, or words in at most half of the columns."""
    if len(table.columns) == 1:
        return _title_of_list(table)
    fullest = _fullest(table)

    def is_title(place: int) -> bool:
        row = table.row(place)
        filled = [cell for cell in row if cell]
        is_sparse = 2 * len(filled) <= fullest and bool(row[0] or fullest > 2) and not is_number(filled[0])
        return is_sparse or (table.row_numbers[place] in ragged and row[0].startswith(("#", "sep=")))

    return len(list(takewhile(is_title, range(len(table) - 1))))


def _title_of_list(table: Table) -> int:
    """In a lone column, only an empty line or a `# ` tells a title from the header below it."""
    counts = value_counts(column := table.columns[0])
    words = list(takewhile(lambda cell: counts[cell] == 1 and _is_word(cell), column[:LONGEST_TITLE]))
    steps = np.diff(table.row_numbers)
    is_parted = [steps[at] > 1 or words[at].startswith("# ") for at in range(min(len(words), len(steps)) - 1)]
    return max((at for at, parted in enumerate(is_parted, 1) if parted and steps[at] == 1), default=0)


def _is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


class _Footer:
    """Tells totals and footnotes from data, by the first column in use and by a sample of the table's rows."""

    def __init__(self, sample: Table, column: int) -> None:
        self.column = column
        self.counts = value_counts(sample.columns[column])
        self.fullest = _fullest(sample)

    def start(self, table: Table, least: int) -> int:
        """The place of the first of the footer rows and empty rows that end the table, and at least `least`."""
        end = len(table)
        while end > least and self._is_footer(table, end - 1):
            end -= 1
        return end

    def _is_footer(self, table: Table, place: int) -> bool:
        first = table.columns[self.column][place]
        if not first:
            return len(table.columns) == 1
        is_total = len(table.columns) > 1 and folded(first).rstrip(":") in TOTALS
        is_remark = self.fullest > 2 and " " in first and not any(table.row(place)[self.column + 1 :])
        return self.counts[first] <= 1 and (is_total or is_remark)


def _has_header(table: Table) -> bool:
    """Whether the first row is unlike the rows below it."""
    first = table.row(0)
    counting = [str(place) for place in range(len(first))]
    if (len(first) > 2 and first == counting) or first == ["", *counting[:-1]]:  # as pandas names unnamed columns
        return True
    numbers = [scalar_value(cell) for cell in first if is_number(cell)]
    is_ordered = len({np.sign(b - a) for a, b in pairwise(numbers)}) <= 1  # as years or wavelengths are in a header
    if not is_ordered and any(number % 1 for number in numbers):
        return False
    is_copy = _rows_equal(table, first)
    below = table.take(~is_copy if len(first) > 1 else slice(1, None))
    words = [(cell, column) for cell, column in zip(first, below.columns, strict=True) if _is_word(cell)]
    if not words:
        return not numbers
    if any(column.numbers is not None and len(column.filled[0]) for _, column in words):
        return True
    if any(is_date(cell) and len(column) and is_date(column[0]) for cell, column in words):
        return False
    recurring = sum(bool(column.equal(cell).any()) for cell, column in words)
    if numbers:
        return is_ordered and not recurring and is_copy.sum() == 1
    is_common = len(first) > 1 and is_copy.sum() > max(2, len(table) / 10)  # too common for a repeated header
    return not (is_common or 2 * recurring > len(words))
