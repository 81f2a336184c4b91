"""The cells of a large table, kept and converted by Arrow. Importing it takes longer than reading a small table."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from nndsl.data.cells import MISSING_NUMBER, decimal_mark
from nndsl.tensor.program import Array

SPACES = " \t\v\f\x1c\x1d\x1e\x1f"
CELLS_SAMPLED = 50


class Cells(Sequence[str]):
    """One column."""

    def __init__(self, chunks: Sequence[pa.Array]) -> None:
        self.texts = pa.chunked_array(chunks, pa.string())

    @classmethod
    def joined(cls, parts: Sequence[Sequence[str]]) -> Cells:
        chunks = (part.texts.chunks if isinstance(part, Cells) else [pa.array(part, pa.string())] for part in parts)
        return cls([chunk for each in chunks for chunk in each])

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, place: Any) -> Any:
        return Cells(self.texts[place].chunks) if isinstance(place, slice) else self.texts[place].as_py()

    def __iter__(self) -> Iterator[str]:
        for chunk in self.texts.chunks:
            yield from chunk.to_pylist()

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        distinct = pc.unique(self.texts)
        return np.asarray(np.array(distinct.to_pylist(), dtype)[pc.index_in(self.texts, distinct).to_numpy()])

    def index(self, value: Any, *_: int) -> int:
        return int(pc.index(self.texts, value).as_py())

    def counts(self) -> Counter[str]:
        """In the order in which they first come."""
        return Counter(dict(zip(*(part.to_pylist() for part in pc.value_counts(self.texts).flatten()), strict=True)))

    @cached_property
    def numbers(self) -> Array | None:
        """With NaN for a missing cell. None unless the others are all plain numbers, with one kind of mark."""
        if (values := _floats(self.texts)) is not None:
            return values
        texts = pc.if_else(pc.is_in(pc.ascii_lower(self.texts), pa.array(MISSING_NUMBER)), None, self.texts)
        has_points = pc.any(pc.match_substring(texts, ".")).as_py()
        return _floats(texts if has_points else pc.replace_substring(texts, ",", "."))

    @cached_property
    def telling(self) -> list[str]:
        """Of plain `numbers`, those that say all there is to say of their mark: the first with one, and a proof."""
        if proofs := list(filter(decimal_mark, first := self.texts[:CELLS_SAMPLED].to_pylist())):
            return [next(cell for cell in first if re.search(r"\d[.,]|[.,]\d", cell)), proofs[0]]
        contents = (bytes(chunk.buffers()[2] or b"") for chunk in self.texts.chunks)
        if not any(b"." in content or b"," in content for content in contents):  # far quicker than a search by cell
            return []
        marked = self.texts.filter(pc.match_substring_regex(self.texts, r"\d[.,]|[.,]\d"))
        proofs = marked.filter(pc.invert(pc.match_substring_regex(marked, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")))
        return [*marked[:1].to_pylist(), *proofs[:1].to_pylist()]


def _floats(texts: pa.ChunkedArray) -> Array | None:
    with suppress(pa.ArrowInvalid):
        values = pc.cast(texts, pa.float64()).to_numpy()
        if np.count_nonzero(np.isfinite(values)) == len(texts) - texts.null_count:
            return np.asarray(values)
    return None


def regular_columns(text: str, separator: str, width: int, header: Sequence[str] | None) -> list[Cells] | None:
    """None unless each line is one row of this width, plainly quoted, and is neither empty nor the header."""
    cell = rf'("([^"\n]|"")*"|[^"\n{separator}]*)'
    if '"' in text and not pc.match_substring_regex(text, rf"\A({cell}[{separator}\n])*\z").as_py():
        return None
    names, content = [str(place) for place in range(width)], text.encode()
    try:
        columns = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).columns
    except pa.ArrowInvalid:
        return None
    if not text.isascii() or any(space in text for space in SPACES if space != separator or '"' in text):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    if _has_row(columns, [""] * width) or (header and _has_row(columns, header)):
        return None
    return [Cells(column.chunks) for column in columns]


def _has_row(columns: Sequence[pa.ChunkedArray], row: Sequence[str]) -> bool:
    found = pa.scalar(True)
    for column, cell in zip(columns, row, strict=False):
        found = pc.and_(found, pc.equal(column, cell))
        if not pc.any(found).as_py():
            return False
    return True
