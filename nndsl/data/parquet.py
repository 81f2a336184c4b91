"""The table in a Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from nndsl.data.cells import text_of
from nndsl.data.columnar import EMPTY, TEXT, Cells, arrow_of, numpy_of
from nndsl.data.sources import undamaged
from nndsl.data.table import Table, rows_in_stretch

BYTES_AT_A_TIME = 2**16
UNCAST = [kind.id for kind in (pa.binary(), pa.binary(1), pa.large_binary(), pa.duration("s"))]

Columns = Iterator[tuple[str, Any]]


def parquet_tables(path: Path) -> Iterator[Table]:
    """One with lists is read twice, as any row may have the longest."""
    with undamaged(path, "a Parquet file"), path.open("rb") as file:
        parquet = ParquetFile(file, buffer_size=BYTES_AT_A_TIME, pre_buffer=False, page_checksum_verification=True)
        has_lists = any(column.max_repetition_level for column in parquet.schema)
        types = {name: part.type for batch in (_batches(parquet) if has_lists else ()) for name, part in _flat(batch)}
        start = 1
        for batch in _batches(parquet):
            found = list(_flat(batch))
            if has_lists:
                parts = dict(found)
                found = [(name, parts.get(name) or pa.nulls(len(batch), kind)) for name, kind in types.items()]
            if found:
                names, columns = [name.strip() for name, _ in found], [_cells(part) for _, part in found]
                yield Table(path, names, columns, start + np.arange(len(batch)), True)
            start += len(batch)


def _batches(parquet: Any) -> Iterator[Any]:
    for place in range(parquet.num_row_groups):  # asked for all at once, it keeps what it has read
        group = parquet.metadata.row_group(place)
        width = sum(group.column(column).num_values for column in range(group.num_columns)) // max(1, group.num_rows)
        yield from parquet.iter_batches(rows_in_stretch(width), [place], use_threads=False)


def _flat(batch: Any) -> Columns:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        yield from _parts(name, column)


def _parts(name: str, column: Any) -> Columns:
    """Those of structs and lists become columns such as `bill.depth` and `pixels[0]`."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType) and pa.types.is_nested(kind.storage_type):
        yield from _parts(name, column.storage)
    elif pa.types.is_struct(kind):
        for field, part in zip(kind, column.flatten(), strict=True):
            yield from _parts(f"{name}.{field.name}", part)
    elif pa.types.is_map(kind):
        yield from _parts(name, column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    elif pa.types.is_nested(kind):
        lengths = numpy_of(pc.list_value_length(column), np.int64) * numpy_of(column.is_valid(), bool)
        items, starts = column.flatten(), lengths.cumsum() - lengths
        for place in range(lengths.max(initial=0)):
            yield from _parts(f"{name}[{place}]", items.take(arrow_of(starts + place, place < lengths)))
    else:
        yield name, column.dictionary_decode() if pa.types.is_dictionary(kind) else column


def _cells(column: Any) -> Cells:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return Cells(column)
    if column.type.id in UNCAST or isinstance(column.type, pa.BaseExtensionType):
        return Cells.of([text_of(value).strip() for value in column.to_pylist()])
    return Cells(pc.utf8_trim_whitespace(pc.coalesce(column.cast(TEXT), EMPTY)))
