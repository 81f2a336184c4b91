"""Reads the tables that are text files: CSV, through Arrow's parser, and JSON Lines."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from nndsl.data.notes import quoted
from nndsl.data.readers.grid import Chunk, table_of_rows
from nndsl.data.readers.sources import undamaged
from nndsl.data.tables.cells import TEXT, Cells, arrow_texts, text_of
from nndsl.data.tables.numerals import is_number
from nndsl.data.tables.table import FEWEST_ROWS_IN_CHUNK, Table, rows_in_chunk
from nndsl.errors import ZooError
from nndsl.files import file_errors, not_utf8

CHARACTERS_IN_CHUNK = 2**20
LONGEST_CELL = 2**24  # a quote that is still open after so many characters was never meant to open a cell
SEPARATORS = "\t;|,"  # a tie goes to the earlier one, as commas are also decimal marks
IN_QUOTES = '"(?:[^"]|"")*"'


def csv_chunks(path: Path, is_list: bool) -> Iterator[Chunk]:
    """All rows, empty ones too. The first chunk decides the separator and the number of columns."""
    blocks = _blocks(path)
    if not (first := next(blocks, "")):
        return
    separator, width = _dialect(first, is_list)
    start = 1
    for text in chain([first], blocks):
        text = _normalised(_with_closed_quotes(text, blocks, separator, f"{path}, row", start), separator)
        if width == 1:  # this is how a lone column tells a missing cell from an empty line
            text = re.sub('(?m)^""$', "#N/A", text)
        columns, refused = _parsed(text, separator, width)
        numbers = start + np.arange(len(columns[0]) + len(refused))
        ragged: dict[int, list[str]] = {}
        by_width = defaultdict(list)
        for row in refused:
            by_width[row.actual_columns].append(row)
        for count, rows in by_width.items():
            cells, _ = _parsed("".join(f"{row.text}\n" for row in rows), separator, count)
            ragged |= {start + row.number - 1: found for row, *found in zip(rows, *cells, strict=True)}
        padded = table_of_rows(path, ragged, width)
        table = replace(padded, columns=columns, row_numbers=np.setdiff1d(numbers, list(ragged), assume_unique=True))
        if ragged:
            table = table.followed_by(padded)
            table = table.take(table.row_numbers.argsort())
        yield replace(table, has_semicolons=separator == ";"), ragged
        start += len(numbers)


def _parsed(text: str, separator: str, width: int) -> tuple[list[Cells], list[Any]]:
    """The columns of the rows that have `width` cells, and Arrow's record of each other row."""
    refused: list[Any] = []

    def skip(row: Any) -> str:
        refused.append(row)
        return "skip"

    content = text.encode()
    names = [str(place) for place in range(width)]
    table = read_csv(
        pa.BufferReader(content),
        ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip),
        ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
    )
    needs_trimming = not text.isascii() or any(mark in text for mark in '" \t\v\f' if mark != separator)
    return [Cells(pc.utf8_trim_whitespace(column) if needs_trimming else column) for column in table.columns], refused


def _dialect(text: str, is_list: bool) -> tuple[str, int]:
    """The separator that gives the most rows the same number of cells, and that number."""
    lines = list(islice(filter(str.strip, text.split("\n")), FEWEST_ROWS_IN_CHUNK // 2))
    sample = "\n".join(lines) + "\n"

    def agreement(separator: str) -> tuple[int, int]:
        if separator not in sample:
            return 0, 1
        (lone,), refused = _parsed(_normalised(sample, separator), separator, 1)
        widths = Counter(row.actual_columns for row in refused) + Counter({1: len(lone)})
        rows, width = max(((rows, width) for width, rows in widths.items()), default=(0, 1))
        return rows * (width > 1), width

    found = {separator: agreement(separator) for separator in SEPARATORS}
    best = max(SEPARATORS, key=lambda separator: found[separator][0])
    # Spaces are also found inside cells, so they are a last resort. In a list of labels they only part numbers.
    if lines and 2 * found[best][0] < len(lines) and not (is_list and not all(map(is_number, lines[-1].split()))):
        rows, width = agreement(" ")
        if 2 * rows > len(lines):
            return " ", width
    return (best, found[best][1]) if found[best][0] else (",", 1)


def _normalised(text: str, separator: str) -> str:
    """Arrow takes each space for a separator if that is one, and sees a quote only right at the start of a cell."""
    if separator == " ":
        return _replaced(_replaced(text, "[ \t]+", " "), "(?m)^ | $", "")
    if ' "' in text or '" ' in text:
        return _replaced(text, f" *({IN_QUOTES}) *|([^\n{separator}]+)", r"\1\2")
    return text


def _replaced(text: str, pattern: str, replacement: str) -> str:
    """As `re.sub`, but by Arrow's RE2, which takes linear time."""
    return str(pc.replace_substring_regex(arrow_texts([text]), pattern, replacement)[0].as_py())


def _with_closed_quotes(text: str, blocks: Iterator[str], separator: str, place: str, start: int) -> str:
    """Adds further blocks while a quoted cell is open. A stray quote is an error: Arrow would swallow rows after it."""
    marks = " \t" if separator == " " else separator
    cells = rf'\A(?: *(?:{IN_QUOTES} *|[^" \n{marks}][^\n{marks}]*)?[\n{marks}])*'
    while '"' in text and (rest := _replaced(text, cells, "")):
        is_open = '"' not in rest.lstrip(" ")[1:].replace('""', "")
        if not (is_open and len(rest) < LONGEST_CELL and (more := next(blocks, ""))):
            number = start + _replaced(text[: -len(rest)], IN_QUOTES, "").count("\n")
            cause = "a quote is not closed" if is_open else "a cell goes on after its closing quote"
            raise ZooError(f"{place} {number}: {cause}", hint='write a quote inside a quoted cell as ""')
        text += more
    return text


def _blocks(path: Path) -> Iterator[str]:
    """Whole lines, many at a time. Bytes that are not UTF-8 are first let through, so that their line can be named."""
    lines = 0
    with file_errors("read", path), path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        while text := file.read(CHARACTERS_IN_CHUNK) + "".join(islice(file, FEWEST_ROWS_IN_CHUNK)):
            try:
                text.encode()
            except UnicodeEncodeError as error:
                raise not_utf8(path, lines + text.count("\n", 0, error.start) + 1) from None
            if "\0" in text:
                number = lines + text.count("\n", 0, text.index("\0")) + 1
                raise ZooError(f"cannot read {path}: line {number} has a NUL character", hint="save it as UTF-8 text")
            lines += text.count("\n")
            yield text if text.endswith("\n") else text + "\n"


def json_tables(path: Path) -> Iterator[Table]:
    """Reads twice, as any record may bring a new key. A key that a record lacks is a missing cell."""
    with undamaged(path, "a table"):
        is_filled: dict[str, bool] = {}
        for _, record in _records(path):
            is_filled |= {name: bool(cell) for name, cell in record.items() if not is_filled.get(name)}
        parents = {name[:place] for name in is_filled for place, letter in enumerate(name) if letter in ".["}
        names = [name for name in is_filled if is_filled[name] or name not in parents]  # a null object is no column
        records = _records(path)
        while names and (chunk := dict(islice(records, rows_in_chunk(len(names))))):
            columns = [Cells.of([record.get(name, "") for record in chunk.values()]) for name in names]
            yield Table(path, [name.strip() for name in names], columns, np.array(list(chunk)))


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each record flattened, with the number of its line. Numbers stay text."""

    def unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            raise ZooError(f"{path}, row {number}: the key {quoted(max(found, key=keys.count))} is repeated")
        return found

    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=unrepeated)
    hint = 'write one whole object on each line, such as {"mass": 3750, "kind": "bee"}'
    for number, line in enumerate((line for text in _blocks(path) for line in text[:-1].split("\n")), 1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line)
            if "\\u" in line:
                json.dumps(record, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise ZooError(f"{path}, row {number}: a `\\u` escape stands for half a character") from None
        except json.JSONDecodeError as error:
            raise ZooError(f"{path}, row {number}, character {error.pos + 1}: {error.msg}", hint=hint) from None
        if not isinstance(record, dict):
            raise ZooError(f"{path}, row {number}: {quoted(line)} is not an object", hint=hint)
        yield number, dict(_flattened("", record))


def _flattened(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """The parts of objects and lists become columns such as `bill.depth` and `pixels[0]`."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _flattened(f"{name}.{key}" if name else key, part)
    elif isinstance(value, list):
        for place, part in enumerate(value):
            yield from _flattened(f"{name}[{place}]", part)
    else:
        yield name, text_of(value)
