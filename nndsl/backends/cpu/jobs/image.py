"""A job's tables as a relocatable *image*, as in an object file: bytes that hold no address, and a relocation table.

A `Pointer` is written as an offset into a region: the tables themselves, a variable, a constant table, or a kernel.
Loading adds each region's address to the words that point into it, so kernels follow plain pointers. The regions that
come with a call (`runner.py` calls them spaces) go by number, and the runner adds their addresses.
"""

import array
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen.abi import CACHE_LINE
from nndsl.backends.cpu.codegen.records import WORD_BYTES, Pointer, Real, Word, field_types
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.kernels.runner import ABSOLUTE
from nndsl.backends.cpu.store import address, aligned
from nndsl.tensor.program import Array


@dataclass(frozen=True, eq=False)
class Region:
    """Data outside the tables, which jobs may share. If `is_padded`, loads may pass its end by a vector."""

    name: str
    contents: Array
    is_padded: bool = False

    @cached_property
    def address(self) -> int:
        return address(self.contents)


TABLES = Region("tables", np.zeros(0))
"""Stands for an image's own bytes."""


class Address(NamedTuple):
    region: Region | Kernel | int
    offset: int = 0

    def plus(self, distance: int) -> "Address":
        return Address(self.region, self.offset + distance)


NULL = Address(ABSOLUTE)


class Image(NamedTuple):
    words: Array
    relocations: Mapping[Region | Kernel, Sequence[int]]  # for each region, the numbers of the words that point into it
    entry: int  # the offset of the `JobRecord`

    def relocated(self, address_of: Callable[[Region | Kernel], int]) -> Array:
        """A copy that can run where it now lies, given the addresses of all other regions."""
        words = aligned(self.words.nbytes).view(np.int64)
        words[:] = self.words
        for region, numbers in self.relocations.items():
            words[numbers] += address(words) if region is TABLES else address_of(region)
        return words


class Tables:
    """Writes an image."""

    def __init__(self) -> None:
        self._words = array.array("q")
        self._relocations: dict[Region | Kernel, list[int]] = defaultdict(list)

    def image(self, entry: Address) -> Image:
        return Image(np.frombuffer(self._words, np.int64), dict(self._relocations), entry.offset)

    def pointer(self, target: Any) -> Address:
        """The address of what a `Pointer` field holds. An array, a record or a list of records is written first."""
        if isinstance(target, Address):
            return target
        if isinstance(target, tuple | list):
            return self._records(target if isinstance(target, list) else [target])
        if isinstance(target, Region):
            return self.bounded(target.name, Address(target), target.contents.nbytes, target.is_padded)
        if isinstance(target, np.ndarray):
            return self.array(target)
        if not isinstance(target, Kernel):
            raise TypeError(f"a `Pointer` cannot hold {target!r}")
        return Address(target)

    def array(self, values: Array, pointers: Mapping[Any, Array] | None = None) -> Address:
        """From the start of a cache line. `pointers` has, for each region, the words that are offsets into it."""
        self._words.frombytes(bytes(-len(self._words) * WORD_BYTES % CACHE_LINE))
        start = len(self._words)
        self._words.frombytes(values.tobytes() + bytes(-values.nbytes % WORD_BYTES))
        for region, numbers in (pointers or {}).items():
            self._relocations[region] += (start + numbers).tolist()
        return self.bounded("a table", Address(TABLES, start * WORD_BYTES), values.nbytes)

    def _records(self, records: Sequence[Any]) -> Address:
        words: list[int] = []
        pointers: list[tuple[Region | Kernel, int]] = []
        for record in records:
            self._flatten(record, words, pointers)
        start = len(self._words)
        self._words.fromlist(words)  # which refuses an `Address` where a `Word` was declared
        for region, number in pointers:
            self._relocations[region].append(start + number)
        return self.bounded("a record", Address(TABLES, start * WORD_BYTES), len(words) * WORD_BYTES)

    def _flatten(self, record: Any, words: list[int], pointers: list[tuple[Region | Kernel, int]]) -> None:
        declared: type = type(record)
        for value, kind in zip(record, field_types(declared), strict=True):
            if kind is Word:
                words.append(value)
            elif kind is Pointer:
                region, offset = self.pointer(value)
                if not isinstance(region, int):
                    pointers.append((region, len(words)))
                words.append(offset)
            elif kind is Real:
                words += struct.unpack("q", struct.pack("d", value))
            else:
                assert type(value) is kind
                self._flatten(value, words, pointers)

    # The checked build overrides these three.

    def bounded(self, name: object, start: Address, size: int, is_padded: bool = False, stride: int = 0) -> Address:
        """The address of an object that kernels must stay within. With a `stride`, each thread has a copy."""
        return start

    def thread_stride(self, stride: int) -> int:
        return stride

    def loaded(self, job: int, tables: int) -> None:
        """Is told the addresses of the `JobRecord` and of the relocated image."""
