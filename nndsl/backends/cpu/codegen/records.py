"""Records: the structs that Python writes into a job's tables, and that kernels read.

A record is a `NamedTuple` whose fields are `Word`, `Real`, `Pointer` or other records, which lie inline. The writer
(`Tables.pointer`) and the reader (`Value.record`) both go by that one declaration. A field holds a Python value while
it is written, and an emitted `Value` while a kernel reads it. Every field takes 64 bits, on every target.
"""

from functools import cache
from typing import Annotated, Any, TypeVar

WORD_BYTES = 8
Word = Annotated[Any, "an integer: a size, a count, a flag, or a stride in bytes"]
Real = Annotated[Any, "a float64"]
Pointer = Annotated[Any, "an offset into a region of memory, which relocation turns into an address"]
Record = TypeVar("Record", bound=tuple[Any, ...])


@cache
def field_types(kind: type) -> tuple[Any, ...]:
    return tuple(kind.__annotations__.values())


@cache
def words_in(kind: Any) -> int:
    """The size of a record, or of a field."""
    return 1 if kind in (Word, Real, Pointer) else sum(map(words_in, field_types(kind)))
