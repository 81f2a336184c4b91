"""Parts the text of a CSV file into cells.

Arrow does it, a stretch at a time. It has no way with rows of several lengths, and passes over stray quotes, so a
stretch that has those or an empty row is gone through row by row.
"""

import csv
import io
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice
from operator import and_
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from nndsl.data.columnar import TEXT, Cells, arrow_texts
from nndsl.data.table import characters_in_stretch
from nndsl.errors import ZooError
from nndsl.files import explained, not_utf8

SEPARATORS = "\t;|,"
SPACES_AND_QUOTE = '" \t\v\f\x1c\x1d\x1e\x1f'
ROWS_SAMPLED = 100

Grid = Iterator[list[str] | tuple[Cells, ...]]
"""Each is one row, or the columns of many rows of which none is empty."""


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


def delimited_rows(path: Path, separator: str) -> Grid:
    """All of them, an empty line as an empty list."""
    texts, waiting, number = _texts_of(path), deque[str](), 1

    def lines() -> Iterator[str]:
        while waiting or _extended(waiting, next(texts, "")):  # a cell in quotes may go on in the next stretch
            yield waiting.popleft()

    rows = _reader(lines(), separator)
    try:
        for text in texts:
            if columns := _even_columns(text, separator):
                yield columns
                number += len(columns[0])
                continue
            _extended(waiting, text)
            while waiting:
                yield next(rows)
                number += 1
    except csv.Error as error:
        raise ZooError(f"{path}, row {number}: {error}", hint="look for a stray or unclosed quote") from None


def _extended(lines: deque[str], text: str) -> bool:
    lines.extend(io.StringIO(text))
    return bool(text)


def _even_columns(text: str, separator: str) -> tuple[Cells, ...] | None:
    """None unless all rows hold something, are of one length, and have each quote right at the end of its cell."""
    cell = rf'("([^"]|"")*"| *([^" \n{separator}][^\n{separator}]*)?)'
    pattern = rf"\A({cell}[{separator}\n])*{cell}\z"
    if text[0] == "\ufeff" or ('"' in text and not pc.match_substring_regex(arrow_texts([text]), pattern)[0].as_py()):
        return None
    content = text.encode()
    try:
        width = len(next(_reader(map(bytes.decode, io.BytesIO(content)), separator)))
        names = list(map(str, range(max(1, width))))
        table = read_csv(
            pa.BufferReader(content),
            ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            ParseOptions(delimiter=separator, ignore_empty_lines=False, newlines_in_values=True),
            ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
    except (pa.ArrowInvalid, csv.Error):
        return None
    is_bare = text.isascii() and not any(mark in text for mark in SPACES_AND_QUOTE if mark != separator)
    columns = tuple(Cells(column if is_bare else pc.utf8_trim_whitespace(column)) for column in table.columns)
    return None if has_row(columns, [""] * len(columns)) else columns


def has_row(columns: Sequence[Cells], row: Sequence[str]) -> bool:
    found = accumulate((column.equal(cell) for column, cell in zip(columns, row, strict=True)), and_)
    return all(rows.any() for rows in found)


def lines_of(path: Path) -> Iterator[str]:
    return chain.from_iterable(map(io.StringIO, _texts_of(path)))


def _texts_of(path: Path) -> Iterator[str]:
    """Whole lines. Bytes that are no UTF-8 are first let through, so that their line can be named."""
    count, line = 0, ""
    with explained("read", path), path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        while text := file.read(characters_in_stretch(len(line))) + (line := file.readline() + file.readline()):
            try:
                content = text.encode()
            except UnicodeEncodeError as error:
                raise not_utf8(path, count + text.count("\n", 0, error.start) + 1) from None
            if "\0" in text:
                number = count + text.count("\n", 0, text.index("\0")) + 1
                raise ZooError(f"cannot read {path}: line {number} has a NUL character", hint="save it as UTF-8 text")
            count += int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
            yield text


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    return max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 0))


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    emptied = (line if line.strip(" \n") else "\n" for line in lines)
    return csv.reader(emptied, delimiter=separator, skipinitialspace=True, strict=True)
