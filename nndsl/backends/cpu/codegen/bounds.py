"""The bounds checks that a checked build emits before each load and store, by pointer tagging.

The top bits of an address are a *tag*, which numbers the object that it was derived from: a tensor, a table, a caller's
array, some scratch. Arithmetic keeps the tag, so a kernel that strays into the next tensor is caught, and needs no
change. Tag 0 is all of memory but its first page, and serves only for Python's objects and the thread pool's queue.
"""

import mmap
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from nndsl.backends.cpu.codegen.emitter import BIT, INDEX, WORD, Emitter, Value
from nndsl.backends.cpu.codegen.records import WORD_BYTES, Word, size_of
from nndsl.tensor.program import Array

ADDRESS_BITS = 48
ADDRESS_MASK = 2**ADDRESS_BITS - 1
TAGS = 2**15
FIRST_ON_STACK = TAGS - 4096
"""From here on, a tag stands for any room on the stack of so many words. That room is aligned, so a mask finds it."""
# The rows of the table that follow the tags' own. Faulty accesses are sent to 512 spare bytes each.
FAULT = TAGS
SPARE_FOR_LOADS = TAGS + 1
SPARE_FOR_STORES = TAGS + 17
ACCESSES = TAGS + 32
"""The row that counts loads and stores: a measure of work that needs no clock, and is exact on one thread."""
SYMBOL = "nndsl_bounds"


class Bounds(NamedTuple):
    """A row of the table. Only the bits of an address that are in `mask` are compared."""

    mask: Word
    start: Word
    end_of_stores: Word
    end_of_loads: Word


class Fault(NamedTuple):
    """The first faulty access since `size` was 0."""

    address: Word
    size: Word
    is_store: Word
    unused: Word


@cache
def bounds_table() -> Array:
    """The table that checked kernels read. It must exist before any is linked."""
    table = np.zeros((ACCESSES + 1, len(Bounds._fields)), np.int64)
    table[0] = Bounds(ADDRESS_MASK, mmap.PAGESIZE, ADDRESS_MASK, ADDRESS_MASK)
    for words in range(1, TAGS - FIRST_ON_STACK):
        table[FIRST_ON_STACK + words] = Bounds(_alignment(words) - 1, 0, words * WORD_BYTES, words * WORD_BYTES)
    binding.add_symbol(SYMBOL, table.ctypes.data)
    return table


def tagged(address: Word, tag: Word) -> Word:
    return address + (tag << ADDRESS_BITS)


class CheckedEmitter(Emitter):
    def stack(self, size: int) -> Value:
        words = size // WORD_BYTES
        room = cgutils.alloca_once(self.builder, WORD, words)
        room.align = _alignment(words)
        address: Value = tagged(Value(self, self.builder.ptrtoint(room, WORD)), FIRST_ON_STACK + words)
        return address

    def untagged(self, address: Value) -> Any:
        return address & ADDRESS_MASK

    def access(self, address: Value, offset: Value | int, type_: Any, is_store: bool) -> Any:
        """A harmless pointer, if a value of this type would not lie within bounds."""
        count, element = (type_.count, type_.element) if isinstance(type_, ir.VectorType) else (1, type_)
        bits = element.width if isinstance(element, ir.IntType) else 32 if element == ir.FloatType() else 64
        spare = _row(self, SPARE_FOR_STORES if is_store else SPARE_FOR_LOADS)
        address += offset
        return self._is_within(address, address.like(count * bits // 8), is_store).where(address, spare).pointer(type_)

    def lanes_accessed(self, address: Value, index: Value, mask: Value, is_store: bool) -> Value:
        """No lanes, if one of those in the mask would reach a real out of bounds."""
        first, last = (
            self.named(f"llvm.vector.reduce.{name}.v{index.type.count}i32", INDEX, mask.where(index, neutral)).to(WORD)
            for name, neutral in (("smin", 2**31 - 1), ("smax", -1))
        )
        size = (last + 1 - first) * self.item_bytes
        return mask & self._is_within(address + first * self.item_bytes, size, is_store).splat()

    def _is_within(self, address: Value, size: Value, is_store: bool) -> Value:
        """Calls the test, which is emitted once for each module and is itself unchecked."""
        name = "nndsl_is_within"
        if name not in self.builder.module.globals:
            function = ir.Function(self.builder.module, ir.FunctionType(BIT, [WORD] * 3), name)
            function.linkage = "internal"
            function.attributes.add("noinline")
            inner = Emitter(ir.IRBuilder(function.append_basic_block()), self.target)
            inner.builder.ret(_test(inner, *(Value(inner, argument) for argument in function.args)).llvm)
        return self.named(name, BIT, address, size, self.constant(is_store))


def _alignment(words: int) -> int:
    return 2 * WORD_BYTES << (words - 1).bit_length()


def _row(emit: Emitter, number: Value | int) -> Any:
    symbol = emit.builder.module.globals.get(SYMBOL) or ir.GlobalVariable(emit.builder.module, WORD, SYMBOL)
    return Value(emit, emit.builder.ptrtoint(symbol, WORD)) + number * size_of(Bounds)


def _test(emit: Emitter, address: Value, size: Value, is_store: Value) -> Value:
    bounds = _row(emit, (address >> ADDRESS_BITS) & (TAGS - 1)).record(Bounds)
    start = address & bounds.mask
    end = (is_store > 0).where(bounds.end_of_stores, bounds.end_of_loads)
    is_within: Value = (size <= 0) | ((address >= 0) & (start >= bounds.start) & (start + size <= end))
    _row(emit, ACCESSES).store(_row(emit, ACCESSES).load() + 1)
    with emit.when(~is_within & _row(emit, FAULT).record(Fault).size.equals(0)):
        _row(emit, FAULT).store_fields(Fault, address=address, size=size, is_store=is_store)
    return is_within
