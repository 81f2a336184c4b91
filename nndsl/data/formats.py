"""Reads a file of any kind that holds a table. From here on, nothing knows what kind it was."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nndsl.data.notes import Note
from nndsl.data.sources import kind_of
from nndsl.data.table import Table
from nndsl.errors import ZooError
from nndsl.memory import check_memory


def read_table(path: Path, note: Note, *, find_header: bool = True) -> Table:
    (table,) = read_tables(path, note, None, find_header=find_header)
    return table


def read_tables(path: Path, note: Note, unit: int | None, *, find_header: bool = True) -> Iterator[Table]:
    """In pieces, all but the last of a multiple of `unit` rows; or with None, whole."""
    waiting: list[Table] = []
    marks: dict[str, str] = {}
    rows = size = 0
    for table in _stretches(path, note, find_header):
        if unit and (ready := rows // unit * unit):
            whole = _joined(waiting, marks)
            waiting, rows, size = [whole.part(slice(ready, None))], rows - ready, 0
            yield whole.part(slice(ready))
        waiting.append(table)
        rows, size = rows + len(table), size + sum(column.values.get_total_buffer_size() for column in table.columns)
        check_memory(size, f"the cells of {path}")
    if not waiting:
        raise ZooError(f"{path} is empty")
    if rows:
        yield _joined(waiting, marks)


def _stretches(path: Path, note: Note, find_header: bool) -> Iterator[Table]:
    from nndsl.data.delimited import delimited_rows, separator_of
    from nndsl.data.grid import tables_in
    from nndsl.data.records import json_tables

    match kind_of(path):
        case "parquet":
            from nndsl.data.parquet import parquet_tables

            return parquet_tables(path)
        case "jsonl":
            return json_tables(path)
        case "xlsx":
            from nndsl.data.workbook import sheet_rows

            return tables_in(path, sheet_rows(path, note), note, find_header)
        case "text":
            separator = separator_of(path)
            tables = tables_in(path, delimited_rows(path, separator), note, find_header)
            return (replace(table, has_semicolons=separator == ";") for table in tables)
        case kind:
            raise ZooError(f"{path} holds {kind}, not a table")


def _joined(parts: Sequence[Table], marks: dict[str, str]) -> Table:
    columns = [first.joined(*others) for first, *others in zip(*(part.columns for part in parts), strict=True)]
    numbers = np.concatenate([part.numbers for part in parts])
    return replace(parts[0], columns=columns, numbers=numbers, marks=marks)
