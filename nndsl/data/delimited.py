"""Parts the text of a CSV file into rows of cells."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nndsl.errors import ZooError
from nndsl.files import explained, not_utf8

SEPARATORS = "\t;|,"
ROWS_SAMPLED = 100
CHARACTERS_AT_A_TIME = 2**16


def separator_of(path: Path) -> str:
    """The one that parts most of the first rows into as many cells."""

    def agreement(separator: str) -> int:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(islice(filter(None, _reader(lines, separator)), ROWS_SAMPLED))
        count, width = usual_width(rows)
        return count if width > 1 else 0

    lines = list(islice(lines_of(path), 4 * ROWS_SAMPLED))
    best = max(SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def delimited_rows(path: Path, separator: str) -> Iterator[list[str]]:
    """All of them, an empty line as an empty list."""
    number = 1
    try:
        for row in _reader(lines_of(path), separator):
            yield row
            number += 1
    except csv.Error as error:
        raise ZooError(f"{path}, row {number}: {error}", hint="look for a stray or unclosed quote") from None


def lines_of(path: Path) -> Iterator[str]:
    """Bytes that are no UTF-8 are first let through, so that their line can be named."""
    count = 0
    with explained("read", path), path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        while lines := file.readlines(CHARACTERS_AT_A_TIME):
            text = "".join(lines)
            try:
                text.encode()
            except UnicodeEncodeError as error:
                raise not_utf8(path, count + text.count("\n", 0, error.start) + 1) from None
            if "\0" in text:
                line = count + text.count("\n", 0, text.index("\0")) + 1
                raise ZooError(f"cannot read {path}: line {line} has a NUL character", hint="save it as UTF-8 text")
            count += len(lines)
            yield from lines


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    return max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 0))


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    emptied = (line if line.strip(" \n") else "\n" for line in lines)
    return csv.reader(emptied, delimiter=separator, skipinitialspace=True, strict=True)
