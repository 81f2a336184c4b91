"""Records: the structs that Python writes into a job's image and that kernels read, and what their pointers point to.

A record is a `NamedTuple` whose fields are `Word`, `Real`, `Pointer` or other records, which lie inline. The writer
(`ImageWriter.pointer`) and the reader (`Value.record`) both go by that one declaration. A field holds a Python value
while it is written, and an emitted `Value` while a kernel reads it. Every field takes 64 bits, on every target.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from struct import Struct
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from nndsl.backends.common import as_indexes
from nndsl.tensor.program import Array

WORD_BYTES = 8
INDEX_BYTES = 4
CACHE_LINE = 64
Word = Annotated[Any, "an integer: a size, a count, a flag, or a stride in bytes"]
Real = Annotated[Any, "a float64"]
Pointer = Annotated[Any, "an offset into a region of memory, which relocation turns into an address"]
Record = TypeVar("Record", bound=tuple[Any, ...])


class Slice(NamedTuple):
    """A table of records, and how many it has."""

    start: Pointer
    length: Word


class RecordLayout(NamedTuple):
    """A record as a row of words: where each inline record starts, outer ones first, and which words are pointers."""

    struct: Struct
    inline: list[tuple[int, type]]
    pointers: list[int]


@cache
def record_layout(kind: Any) -> RecordLayout:
    fields = list(kind.__annotations__.values())
    inline = []
    for place, _ in enumerate(fields):  # which grow as inline records are spliced in
        while fields[place] not in (Word, Real, Pointer):
            inline.append((place, fields[place]))
            fields[place : place + 1] = fields[place].__annotations__.values()
    struct = Struct("".join("d" if field is Real else "q" for field in fields))
    return RecordLayout(struct, inline, [place for place, field in enumerate(fields) if field is Pointer])


def slice_of(records: list[Any]) -> Slice:
    return Slice(records, len(records))


def size_of(kind: Any) -> int:
    return record_layout(kind).struct.size


def address(array: Array) -> int:
    return int(array.ctypes.data)


def aligned(size: int) -> Array:
    """Zeroed bytes from the start of a cache line, with room after them for a vector that reads past the end."""
    room = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    return room[-address(room) % CACHE_LINE :][:size]


@dataclass(frozen=True, eq=False)
class Region:
    """Data outside an image, which jobs may share. If `is_padded`, loads may pass its end by a vector."""

    name: str
    contents: Array
    is_padded: bool = False

    @cached_property
    def address(self) -> int:
        return address(self.contents)


def table(values: Array) -> Region:
    contents = aligned(values.nbytes)
    contents[:] = values.ravel().view(np.uint8)
    return Region("a table", contents)


def index_table(values: Array) -> Region:
    return table(as_indexes(values))
