"""Reads any file that holds a table. Past this point, nothing knows what format it had."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nndsl.data.notes import Note
from nndsl.data.readers.sources import format_of
from nndsl.data.tables.table import Table
from nndsl.errors import ZooError
from nndsl.memory import check_memory


def read_table(path: Path, note: Note, *, is_list: bool = False) -> Table:
    """A file of labels or tokens `is_list`: if it has one column, the caller decides whether that has a header."""
    (table,) = read_tables(path, note, None, is_list=is_list)
    return table


def read_tables(path: Path, note: Note, unit: int | None, *, is_list: bool = False) -> Iterator[Table]:
    """The table in chunks, all but the last with a multiple of `unit` rows; or with None, whole."""
    waiting: list[Table] = []
    marks: dict[str, str] = {}
    rows = 0
    size = 0
    for table in _chunks(path, note, is_list):
        if unit and len(table) and (ready := rows // unit * unit):
            whole = Table.followed_by(*waiting)
            waiting = [whole.take(slice(ready, None))]
            rows -= ready
            size = 0
            yield whole.take(slice(ready))
        waiting.append(replace(table, marks=marks))
        rows += len(table)
        size += sum(column.values.nbytes for column in table.columns)
        check_memory(size, f"the cells of {path}")
    if not rows:
        raise ZooError(f"{path} has a header, but no rows" if waiting else f"{path} is empty")
    yield Table.followed_by(*waiting)


def _chunks(path: Path, note: Note, is_list: bool) -> Iterator[Table]:
    """Each reader is imported when it is needed, as its library is slow to import."""
    from nndsl.data.readers.grid import tables_in
    from nndsl.data.readers.text import csv_chunks, json_tables

    match format_of(path):
        case "parquet":
            from nndsl.data.readers.parquet import parquet_tables

            return parquet_tables(path)
        case "jsonl":
            return json_tables(path)
        case "xlsx":
            from nndsl.data.readers.excel import sheet_chunks

            return tables_in(sheet_chunks(path, note), note, is_list)
        case "text":
            return tables_in(csv_chunks(path, is_list), note, is_list)
        case other:
            raise ZooError(f"{path} holds {other}, not a table")
