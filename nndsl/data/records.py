"""Parts the text of a CSV file into rows of cells, a stretch of lines at a time."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from nndsl.errors import ZooError
from nndsl.files import not_utf8

SEPARATORS = "\t;|,"
ROWS_SAMPLED = 100
FIRST_STRETCH, STRETCH = 2**20, 2**22
"""In characters. A file that ends within its first stretch is a small one."""
ROWS_HELD_BACK = 50
"""The end of a file is read by itself, as it may hold totals and footnotes."""

Rows = dict[int, list[str]]
"""By their numbers, as a spreadsheet shows them."""


class Records:
    """`count` is the number of the last row that was taken, and `bare` counts the skipped rows of empty cells."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self.path, self.count, self.bare, self.ended = path, 0, 0, False
        self._file, self._lines_read = file, 0
        self._waiting: list[str] = []
        self._read(FIRST_STRETCH)
        while not self.ended and self._unheld() < 2 * ROWS_SAMPLED:
            self._read(FIRST_STRETCH)
        self.separator = _separator(self._waiting)

    @property
    def is_done(self) -> bool:
        return self.ended and not self._waiting

    def first_stretch(self) -> Rows:
        return self.rows(len(self._waiting) if self.ended else self._unheld())

    def next_stretch(self) -> list[str]:
        """The lines to take next, by `rows` or by `skip`. None are left once only the end of the file waits."""
        while not self.ended:
            self._read(STRETCH)
            if count := self._unheld():
                return self._waiting[:count]
        return []

    def last_stretch(self) -> Rows:
        return self.rows(len(self._waiting))

    def skip(self, lines: int) -> None:
        """For lines that were read another way, and were a row each."""
        self.count += lines
        del self._waiting[:lines]

    def rows(self, lines: int) -> Rows:
        """Those that begin in so many lines, and hold anything."""
        rows, reader = {}, _reader(chain(self._waiting, self._further()), self.separator)
        try:
            while reader.line_num < lines and (record := next(reader, None)) is not None:
                self.count += 1
                row = [cell.strip() for cell in record]
                if any(row) or record == [""]:  # `""` is how a table of one column writes a missing cell
                    rows[self.count] = row
                else:
                    self.bare += len(row) > 1
        except csv.Error as error:
            message = f"{self.path}, row {self.count + 1}: {error}"
            raise ZooError(message, hint="look for a stray or unclosed quote") from None
        del self._waiting[: reader.line_num]
        return rows

    def _unheld(self) -> int:
        """How many of the waiting lines lie before the last few that hold anything. The last of them does too."""
        places = (
            place for place in reversed(range(len(self._waiting))) if self._waiting[place].strip(SEPARATORS + " \n")
        )
        return next(islice(places, ROWS_HELD_BACK, None), -1) + 1

    def _read(self, size: int) -> None:
        lines = self._checked(self._file.readlines(size))
        self._waiting += lines
        self.ended = sum(map(len, lines)) < size

    def _further(self) -> Iterator[str]:
        """For a quoted cell that runs on past all the lines that wait."""
        while lines := self._checked(self._file.readlines(1)):
            yield from lines

    def _checked(self, lines: list[str]) -> list[str]:
        if not all(map(str.isascii, lines)):
            try:
                "".join(lines).encode()
            except UnicodeEncodeError as error:
                raise not_utf8(self.path, self._lines_read + error.object.count("\n", 0, error.start) + 1) from None
        self._lines_read += len(lines)
        return lines


def open_text(path: Path) -> TextIO:
    """Bytes that are no UTF-8 are let through, for `Records` to name their line."""
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    return max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 0))


def _reader(lines: Iterable[str], separator: str) -> Any:
    emptied = (line if line.strip(" \n") else "\n" for line in lines)
    return csv.reader(emptied, delimiter=separator, skipinitialspace=True, strict=True)


def _separator(lines: Sequence[str]) -> str:
    def agreement(separator: str) -> int:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(islice(filter(None, _reader(lines, separator)), ROWS_SAMPLED))
        count, width = usual_width(rows)
        return count if width > 1 else 0

    best = max(SEPARATORS, key=agreement)
    return best if agreement(best) else ","
