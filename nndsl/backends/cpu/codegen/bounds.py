"""The tests that a checked build emits before each load and store.

The top bits of an address number the *region* that it was derived from: a tensor, a table, a caller's array, some
scratch. Arithmetic keeps that number, so a kernel that strays into the next tensor is caught, and needs no change.
Region 0 is all of memory but its first page, and serves only for Python's objects and the thread pool's queue.
"""

from __future__ import annotations

import mmap
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from nndsl.backends.cpu.codegen.abi import Word
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.backends.cpu.codegen.emitter import Emitter, Value

ADDRESS_BITS = 48
ADDRESS_MASK = 2**ADDRESS_BITS - 1
REGIONS = 2**15
FIRST_ON_STACK = REGIONS - 4096
"""From here on, a region is any room on the stack of so many words."""
ACCESSES = REGIONS + 32
"""The table's row that counts loads and stores: a measure of work that needs no clock, and is exact on one thread."""
SYMBOL = "nndsl_regions"
WORD = ir.IntType(64)
WORD_BYTES = 8


class Region(NamedTuple):
    """Only the bits of an address that are in `mask` are compared."""

    mask: Word
    start: Word
    end_of_stores: Word
    end_of_loads: Word


class Fault(NamedTuple):
    """The first one since `size` was 0. It follows the regions, and then comes room for what faulty accesses touch."""

    address: Word
    size: Word
    is_store: Word
    unused: Word = 0


@cache
def regions() -> Array:
    """The table that checked kernels read. It must exist before any is linked."""
    table = np.zeros((ACCESSES + 1, len(Region._fields)), np.int64)
    table[0] = Region(ADDRESS_MASK, mmap.PAGESIZE, ADDRESS_MASK, ADDRESS_MASK)
    for words in range(1, REGIONS - FIRST_ON_STACK):
        table[FIRST_ON_STACK + words] = Region(_alignment(words) - 1, 0, words * WORD_BYTES, words * WORD_BYTES)
    binding.add_symbol(SYMBOL, table.ctypes.data)
    return table


def in_region(address: Word, region: Word) -> Word:
    return address + (region << ADDRESS_BITS)


def on_stack(emit: Emitter, words: int) -> Value:
    room = cgutils.alloca_once(emit.builder, WORD, words)
    room.align = _alignment(words)
    address: Value = in_region(emit.constant(0).new(emit.builder.ptrtoint(room, WORD)), FIRST_ON_STACK + words)
    return address


def tested(address: Value, type_: Any, is_store: bool) -> Value:
    """The address, or a harmless one if a value of this type would not lie within its region."""
    count, element = (type_.count, type_.element) if isinstance(type_, ir.VectorType) else (1, type_)
    bits = element.width if isinstance(element, ir.IntType) else 32 if element == ir.FloatType() else 64
    harmless = _table(address.emitter) + (REGIONS + 1 + 16 * is_store) * len(Region._fields) * WORD_BYTES
    return _is_within(address, address.like(count * bits // 8), is_store).where(address, harmless)


def tested_lanes(address: Value, index: Value, mask: Value, is_store: bool) -> Value:
    """The mask, or no lanes if one of those that it has would reach a real outside the region."""
    emit, item = address.emitter, address.emitter.target.item_bytes
    first, last = (
        emit.named(f"llvm.vector.reduce.{name}.v{index.type.count}i32", index.type.element, mask.where(index, neutral))
        for name, neutral in (("smin", 2**31 - 1), ("smax", -1))
    )
    first, last = first.to(WORD), last.to(WORD)
    return mask & _is_within(address + first * item, (last + 1 - first) * item, is_store).splat()


def _alignment(words: int) -> int:
    return 2 * WORD_BYTES << (words - 1).bit_length()


def _table(emit: Emitter) -> Value:
    module = emit.builder.module
    symbol = module.globals.get(SYMBOL) or ir.GlobalVariable(module, WORD, SYMBOL)
    return emit.constant(0).new(emit.builder.ptrtoint(symbol, WORD))


def _is_within(address: Value, size: Value, is_store: bool) -> Value:
    emit, name = address.emitter, "nndsl_is_within"
    if name not in emit.builder.module.globals:
        function = ir.Function(emit.builder.module, ir.FunctionType(ir.IntType(1), [WORD] * 3), name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        inner = type(emit)(ir.IRBuilder(function.append_basic_block()), replace(emit.target, checked=False))
        inner.builder.ret(_test(inner, *map(inner.constant(0).new, function.args)).llvm)
    return emit.named(name, ir.IntType(1), address, size, emit.constant(is_store))


def _test(emit: Emitter, address: Value, size: Value, is_store: Value) -> Value:
    region = _table(emit).record(Region, (address >> ADDRESS_BITS) & (REGIONS - 1))
    start, end = address & region.mask, (is_store > 0).where(region.end_of_stores, region.end_of_loads)
    is_within: Value = (size <= 0) | ((address >= 0) & (start >= region.start) & (start + size <= end))
    counter = _table(emit) + ACCESSES * len(Region._fields) * WORD_BYTES
    counter.store(counter.load(WORD) + 1)
    fault = _table(emit) + REGIONS * len(Region._fields) * WORD_BYTES
    with emit.when(~is_within & fault.record(Fault).size.equals(0)):
        for field, value in enumerate((address, size, is_store)):
            fault.store(value, field * WORD_BYTES)
    return is_within
