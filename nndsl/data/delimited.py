"""Parts the text of a CSV file into rows of cells."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from nndsl.errors import ZooError
from nndsl.files import explained, not_utf8

SEPARATORS = "\t;|,"
ROWS_SAMPLED = 100
CHARACTERS_AT_A_TIME = 2**16


def delimited_rows(path: Path) -> Iterator[list[str]]:
    """All of them, an empty line as an empty list."""
    count = 0
    with explained("read", path), open_text(path) as file:
        lines = lines_of(path, file)
        first = list(islice(lines, 4 * ROWS_SAMPLED))
        try:
            for count, row in enumerate(_reader(chain(first, lines), _separator(first)), 1):  # noqa: B007
                yield row
        except csv.Error as error:
            raise ZooError(f"{path}, row {count + 1}: {error}", hint="look for a stray or unclosed quote") from None


def open_text(path: Path) -> TextIO:
    """Bytes that are no UTF-8 are let through, for `lines_of` to name their line."""
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def lines_of(path: Path, file: TextIO) -> Iterator[str]:
    count = 0
    while lines := file.readlines(CHARACTERS_AT_A_TIME):
        try:
            "".join(lines).replace("\0", "\ud800").encode()
        except UnicodeEncodeError as error:
            raise not_utf8(path, count + error.object.count("\n", 0, error.start) + 1) from None
        count += len(lines)
        yield from lines


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    return max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 0))


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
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
