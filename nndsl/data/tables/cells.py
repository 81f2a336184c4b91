"""A column of a table, stored and parsed by Arrow. Arrow is slow to import, so this is imported only for a table.

Values cross between Arrow, NumPy and Python as buffers: `pa.array`, `pa.scalar` and `to_numpy` would import pandas.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nndsl.data.tables.numerals import AMBIGUOUS, FORMATTED, MISSING_NUMBER, NUMBER, is_number, scalar_value
from nndsl.tensor.program import Array

TEXT = pa.string()
CELLS_SAMPLED = 16  # are tried in Python first, as Arrow is slow to refuse a cast of many cells


def arrow_of(values: Array, is_valid: Array | None = None) -> Any:
    """A vector of numbers or booleans as an Arrow array, which is null where not `is_valid`."""

    def buffer(array: Array) -> Any:
        is_bits = array.dtype == bool
        return pa.py_buffer(np.packbits(array, bitorder="little") if is_bits else np.ascontiguousarray(array))

    buffers = [None if is_valid is None else buffer(is_valid), buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def numpy_of(values: Any, dtype: type) -> Array:
    """An Arrow array as a NumPy vector. The value at a null is undefined."""
    values = values.cast(pa.from_numpy_dtype(np.uint8 if dtype is bool else dtype), safe=False)
    parts: list[Array] = [np.frombuffer(a.buffers()[1], dtype, a.offset + len(a))[a.offset :] for a in _chunks(values)]
    return np.concatenate([np.empty(0, dtype), *parts])


def _chunks(values: Any) -> list[Any]:
    return [part for part in getattr(values, "chunks", [values]) if len(part)]


def arrow_texts(texts: Sequence[str]) -> Any:
    whole = "".join(texts)
    sizes = map(len, texts if whole.isascii() else (text.encode(errors="replace") for text in texts))
    offsets = np.fromiter(chain([0], sizes), np.int32, len(texts) + 1).cumsum(dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(whole.encode(errors="replace"))]
    return pa.Array.from_buffers(TEXT, len(texts), buffers)


def _bytes_of(texts: Any) -> memoryview:
    _, offsets, content = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return memoryview(content or b"")[ends[0] : ends[-1]]


def text_of(value: object) -> str:
    """A typed value as a CSV file would have it."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return "" if value is None else str(value).removesuffix(" 00:00:00")


EMPTY = arrow_texts([""])[0]
MISSING_NUMBERS = arrow_texts(sorted(MISSING_NUMBER))


class Cells(Sequence[str]):
    """`values` are texts with no space at their ends; or numbers, which become texts only if they are asked for."""

    def __init__(self, values: Any) -> None:
        self.values = values
        self.is_text: bool = values.type == TEXT

    @classmethod
    def of(cls, texts: Sequence[str]) -> Cells:
        return cls(arrow_texts(texts))

    @classmethod
    def joined(cls, columns: Sequence[Cells]) -> Cells:
        """Concatenates columns; as texts, if their types differ."""
        arrays = [cells.values for cells in columns]
        if any(array.type != arrays[0].type for array in arrays):
            arrays = [cells.texts for cells in columns]
        return Cells(pa.chunked_array([part for array in arrays for part in _chunks(array)], arrays[0].type))

    def blanked(self, texts: Iterable[str]) -> Cells:
        """With an empty cell in place of each of these texts. `-999` also stands for `-999.0`."""
        patterns = (re.escape(text) + "([.,]0+)?" * is_number(text) for text in texts)
        is_blank = self.matches(re.compile("|".join(patterns)))
        return Cells(pc.if_else(arrow_of(is_blank), EMPTY, self.texts)) if is_blank.any() else self

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[str]:
        yield from self.texts.to_pylist()

    def __getitem__(self, place: Any) -> Any:
        """Also takes a mask, or an array of rows, in which -1 gives an empty cell."""
        if isinstance(place, np.ndarray) and place.dtype == bool:
            return Cells(pc.filter(self.values, arrow_of(place)))
        if isinstance(place, np.ndarray):
            taken = pc.take(self.values, arrow_of(place, place >= 0))
            return Cells(pc.coalesce(taken, EMPTY) if self.is_text and taken.null_count else taken)
        return Cells(self.values[place]) if isinstance(place, slice) else self.texts[place].as_py()

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        distinct, places = self.coded
        return np.asarray(np.array(list(distinct), dtype)[places])

    def equal(self, text: str) -> Array:
        return numpy_of(pc.equal(self.texts, arrow_texts([text])[0] if text else EMPTY), bool)

    def matches(self, pattern: re.Pattern[str]) -> Array:
        """A mask of the cells that match in full. In RE2, `\\d` and `\\s` are ASCII only, so they are widened."""
        source = pattern.pattern
        source = source if self.content.isascii() else source.replace(r"\d", r"\p{Nd}").replace(r"\s", r"\s\p{Z}")
        return numpy_of(pc.match_substring_regex(self.texts, rf"\A(?:{source})\z"), bool)

    @cached_property
    def texts(self) -> Any:
        return self.values if self.is_text else pc.coalesce(self.values.cast(TEXT), EMPTY)

    @property
    def content(self) -> bytes:
        """All the texts, end to end."""
        return b"".join(map(_bytes_of, _chunks(self.texts)))

    @cached_property
    def coded(self) -> tuple[Cells, Array]:
        """Dictionary encoding: the distinct cells in order of appearance, and each cell's index among them."""
        if not (parts := _chunks(self.values.dictionary_encode(null_encoding="encode"))):
            return Cells(self.values), np.empty(0, np.int32)  # `self` would be a cycle, and outlive its table
        return Cells(parts[-1].dictionary), numpy_of(pa.chunked_array([part.indices for part in parts]), np.int32)

    @cached_property
    def filled(self) -> tuple[Cells, Array]:
        """The distinct cells that are not missing, and the count of each."""
        distinct, places = self.coded
        is_filled = ~distinct._is_missing()
        return distinct[is_filled], np.bincount(places)[is_filled]

    def spread(self, values: Array) -> Array:
        """From a value for each of the `filled` cells to one for each row, with NaN for a missing cell."""
        distinct, places = self.coded
        by_distinct = np.full(len(distinct), np.nan)
        by_distinct[~distinct._is_missing()] = values
        return np.asarray(by_distinct[places])

    def iso_seconds(self) -> Array | None:
        """Seconds since 1970. None unless all cells are in ISO 8601, and all or none have a time zone."""
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                kind = pa.timestamp("us", zone)
                self[:1].texts.cast(kind)  # Arrow is slow to refuse many cells
                return numpy_of(self.texts.cast(kind), np.int64) / 1e6
        return None

    @cached_property
    def is_mostly_numbers(self) -> bool:
        """Half is enough, so that a stray word is an error and never turns measurements into categories."""
        if self.numbers is not None:
            return True
        distinct, counts = self.filled
        return bool(2 * counts[distinct.matches(NUMBER) | distinct.matches(FORMATTED)].sum() >= counts.sum())

    def _is_missing(self) -> Array:
        if not self.is_text:
            return numpy_of(self.values.is_null(nan_is_null=True), bool)
        return numpy_of(pc.is_in(pc.ascii_lower(self.values), MISSING_NUMBERS), bool)

    @cached_property
    def numbers(self) -> Array | None:
        """With NaN for a missing cell. None unless the others are all finite numbers; their marks are not checked."""
        first = list(self[:CELLS_SAMPLED]) if self.is_text else []
        if not all(is_number(cell) or cell.lower() in MISSING_NUMBER for cell in first):
            return None
        if all(map(is_number, first)) and not self.values.null_count and (values := self._finite()) is not None:
            return values
        is_filled = ~self._is_missing()
        if (known := (filled := self[is_filled])._finite()) is None:
            if not filled.matches(NUMBER).all():
                return None
            distinct, places = filled.coded  # in the digits or with the minus sign of another script
            known = np.fromiter(map(scalar_value, distinct), float)[places]
        values = np.full(len(self), np.nan)
        values[is_filled] = known
        return None if np.isinf(known).any() else values

    def _finite(self) -> Array | None:
        """Arrow's cast of all the cells to floats, or None if one is no finite number."""
        values = self.values
        if values.type == pa.float32():  # by way of text it is 0.1, as a CSV file has it, and not 0.100000001
            values = values.cast(TEXT)
        elif self.is_text and b"," in self.content:
            values = pc.replace_substring(values, ",", ".")
        with suppress(pa.ArrowInvalid):
            if np.isfinite(numbers := numpy_of(values, np.float64)).all():
                return numbers
        return None

    def numbers_with(self, mark: str) -> Cells:
        if mark.encode() not in self.content:
            return Cells(self.values[:0])
        marked = self[numpy_of(pc.match_substring(self.texts, mark), bool)]
        return marked[marked.matches(NUMBER)]  # type: ignore[no-any-return]

    @cached_property
    def proven_marks(self) -> list[str]:
        """The marks that are surely decimal ones, as in some number they cannot be thousands separators."""

        def is_proven(mark: str) -> bool:
            if any(mark in cell and is_number(cell) and not AMBIGUOUS.fullmatch(cell) for cell in self[:CELLS_SAMPLED]):
                return True
            return bool(marked := self.numbers_with(mark)) and not marked.matches(AMBIGUOUS).all()

        return list(filter(is_proven, ".,"))
