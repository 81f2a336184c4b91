"""Reads a Parquet file, or a folder of parts as Spark, Dask and Arrow write it."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from nndsl.data.readers.sources import parquet_parts, undamaged
from nndsl.data.tables.cells import EMPTY, TEXT, Cells, arrow_of, numpy_of, text_of
from nndsl.data.tables.table import Table, rows_in_chunk
from nndsl.errors import ZooError

NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
BYTES_AT_A_TIME = 2**16
UNCAST = [kind.id for kind in (pa.binary(), pa.binary(1), pa.large_binary())]  # bytes may not be UTF-8


def parquet_tables(path: Path) -> Iterator[Table]:
    """A first pass finds the columns, as any part may have more of them and any row the longest list."""
    if path.is_dir() and (path / "_delta_log").is_dir():
        raise ZooError(f"{path} is a Delta table, whose parts include deleted rows", hint="export it as Parquet")
    files = parquet_parts(path) if path.is_dir() else [path]
    keys = list(dict.fromkeys(key for file in files for chunk in _chunks(file, path, True) for key in chunk))
    start = 1
    for chunk in (chunk for file in files for chunk in _chunks(file, path, False) if chunk):
        rows = len(next(iter(chunk.values())))
        columns = [chunk.get(key) or Cells.of([""] * rows) for key in keys]
        yield Table(path, [name.strip() for name, _ in keys], columns, start + np.arange(rows))
        start += rows


def _chunks(file: Path, folder: Path, names_only: bool) -> Iterator[dict[tuple[str, int], Cells]]:
    """Columns by name and occurrence. Folders such as `shop=7` (Hive partitioning) are columns too."""
    pairs = [part.split("=", 1) for part in file.relative_to(folder).parent.parts if "=" in part]
    partitions = [(key, "" if text == NO_PARTITION else unquote(text)) for key, text in pairs]
    with undamaged(file, "a Parquet file"), file.open("rb") as content:
        parquet = ParquetFile(content, buffer_size=BYTES_AT_A_TIME, pre_buffer=False, page_checksum_verification=True)
        has_lists = any(column.max_repetition_level for column in parquet.schema)
        for batch in islice(_batches(parquet), 1 if names_only and not has_lists else None):
            columns = zip(batch.schema.names, batch.columns, strict=True)
            chunk = {(key, 1): Cells.of([text] * len(batch)) for key, text in partitions}
            seen = Counter[str]()
            for name, part in chain.from_iterable(starmap(_flattened, columns)):
                seen[name] += 1
                chunk[name, seen[name]] = _cells(part)
            yield chunk


def _batches(parquet: Any) -> Iterator[Any]:
    for place in range(parquet.num_row_groups):  # asked for all at once, it keeps what it has read
        group = parquet.metadata.row_group(place)
        width = sum(group.column(column).num_values for column in range(group.num_columns)) // max(1, group.num_rows)
        yield from parquet.iter_batches(rows_in_chunk(width), [place], use_threads=False)


def _flattened(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    """The parts of structs and lists become columns such as `bill.depth` and `pixels[0]`."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType) and pa.types.is_nested(kind.storage_type):
        yield from _flattened(name, column.storage)
    elif pa.types.is_struct(kind):
        for field, part in zip(kind, column.flatten(), strict=True):
            yield from _flattened(f"{name}.{field.name}", part)
    elif pa.types.is_map(kind):
        yield from _flattened(name, column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    elif pa.types.is_nested(kind):
        lengths = numpy_of(pc.list_value_length(column), np.int64) * numpy_of(column.is_valid(), bool)
        items = column.flatten()
        starts = lengths.cumsum() - lengths
        for place in range(lengths.max(initial=0)):
            yield from _flattened(f"{name}[{place}]", items.take(arrow_of(starts + place, place < lengths)))
    else:
        yield name, column.dictionary_decode() if pa.types.is_dictionary(kind) else column


def _cells(column: Any) -> Cells:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return Cells(column)
    if pa.types.is_duration(column.type):  # in days, as a sheet holds it
        days = numpy_of(column, np.int64).view(f"m8[{column.type.unit}]") / np.timedelta64(1, "D")
        return Cells(arrow_of(days, numpy_of(column.is_valid(), bool)))
    if column.type.id in UNCAST or isinstance(column.type, pa.BaseExtensionType):
        return Cells.of([text_of(value) for value in column.to_pylist()])
    return Cells(pc.utf8_trim_whitespace(pc.coalesce(column.cast(TEXT), EMPTY)))
