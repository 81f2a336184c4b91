"""A job's tables as a relocatable *image*, as in an object file: bytes that hold no address, and a relocation table.

A `Pointer` is written as an offset into a region: the image itself, a variable, a constant table, or a kernel. Loading
adds each region's address to the words that point into it, so kernels follow plain pointers. The regions that come
with a call (`runner.py` calls them spaces) go by number, and the runner adds their addresses.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen.records import CACHE_LINE, WORD_BYTES, Region, address, aligned, record_layout
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.kernels.runner import ABSOLUTE
from nndsl.tensor.program import Array

IMAGE = Region("the image", np.zeros(0))
"""Stands for an image's own bytes."""
Symbol = Region | Kernel | str  # what loading gives an address to; a string names a variable


class Address(NamedTuple):
    region: Symbol | int
    offset: int = 0

    def plus(self, distance: int) -> "Address":
        return Address(self.region, self.offset + distance)


NULL = Address(ABSOLUTE)


class JobImage(NamedTuple):
    words: Array
    relocations: Mapping[Symbol, Array]  # for each region, the numbers of the words that point into it
    entry: int  # the offset of the `JobRecord`

    def relocated(self, address_of: Callable[[Symbol], int]) -> Array:
        """A copy that can run where it now lies, given the addresses of all other regions."""
        words = aligned(self.words.nbytes).view(np.int64)
        words[:] = self.words
        for region, numbers in self.relocations.items():
            words[numbers] += address(words) if region is IMAGE else address_of(region)
        return words


class ImageWriter:
    def __init__(self) -> None:
        self._bytes = bytearray()
        self._relocations: dict[Symbol | int, list[int]] = defaultdict(list)

    def image(self, entry: Address) -> JobImage:
        relocations = {x: np.array(words, int) for x, words in self._relocations.items() if not isinstance(x, int)}
        return JobImage(np.frombuffer(self._bytes, np.int64), relocations, entry.offset)

    def pointer(self, target: Any) -> Address:
        """The address of what a `Pointer` field holds. An array, a record or a list of records is written first."""
        match target:
            case None | []:
                return NULL
            case Address():
                return target
            case Kernel():
                return Address(target)
            case Region():
                return self.bounded(target.name, Address(target), target.contents.nbytes, target.is_padded)
            case np.ndarray():
                return self.array(target)
            case list():
                return self._records(target)
            case tuple():
                return self._records([target])
        raise TypeError(f"a `Pointer` cannot hold {target!r}")

    def array(self, values: Array, pointers: Mapping[Any, Array] | None = None) -> Address:
        """Writes it, aligned to a cache line. `pointers` has, for each region, the words that are offsets into it."""
        self._bytes += bytes(-len(self._bytes) % CACHE_LINE)
        start = len(self._bytes)
        self._bytes += values.tobytes() + bytes(-values.nbytes % WORD_BYTES)
        for region, numbers in pointers.items() if pointers else ():
            self._relocations[region] += (start // WORD_BYTES + numbers).tolist()
        return self.bounded("a table", Address(IMAGE, start), values.nbytes)

    def _records(self, records: Sequence[Any]) -> Address:
        declared: Any = type(records[0])
        struct, inline, pointers = record_layout(declared)
        start = len(self._bytes)
        size = struct.size * len(records)
        self._bytes += bytes(size)  # what they point to comes after them
        for offset, record in zip(range(start, start + size, struct.size), records, strict=True):
            words = list(record)
            for place, kind in inline:
                assert type(words[place]) is kind
                words[place : place + 1] = words[place]
            for place in pointers:
                region, words[place] = self.pointer(words[place])
                self._relocations[region].append(offset // WORD_BYTES + place)
            struct.pack_into(self._bytes, offset, *words)  # which refuses an `Address` where a `Word` was declared
        return self.bounded("a record", Address(IMAGE, start), size)

    # The checked build overrides these three.

    def bounded(self, name: object, start: Address, size: int, is_padded: bool = False, stride: int = 0) -> Address:
        """The address of an object that kernels must stay within. With a `stride`, each thread has a copy."""
        return start

    def thread_stride(self, stride: int) -> int:
        return stride

    def loaded(self, job: int, image: int, address_of: Callable[[Symbol], int]) -> object:
        """Takes the addresses of the `JobRecord` and of a relocated image. The loaded job keeps the result alive."""
        return None
