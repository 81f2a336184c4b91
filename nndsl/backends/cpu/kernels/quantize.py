"""The kernel that rounds a product's left operand to bfloat16 or int8. `passes/quantization.py` has the formats."""

import operator
from functools import reduce
from typing import NamedTuple

from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter
from nndsl.backends.cpu.codegen.dot_products import rounded_pair
from nndsl.backends.cpu.codegen.emitter import BYTE, INDEX, Local, Value
from nndsl.backends.cpu.codegen.functions import ROUNDER
from nndsl.backends.cpu.codegen.records import INDEX_BYTES, Word
from nndsl.passes.quantization import (
    BLOCK_TERMS,
    BLOCK_WORDS,
    LARGEST_LEVEL,
    LEAST_PEAK,
    LEFT_BLOCK_WORDS,
    ZERO_POINT,
    Format,
)


class QuantizeArguments(NamedTuple):
    source: Access
    target: Access
    channels: Word  # of the source


def quantize(emit: BlockEmitter[QuantizeArguments], format_: Format) -> None:
    """Whole rows, a block at a time. Only a last block that is short takes masked loads."""
    sources, targets = map(emit.grid, (emit.args.source, emit.args.target))
    terms = BLOCK_TERMS[format_]
    starts = range(0, terms, emit.lanes)
    store_block = _store_int8 if format_ == "int8" else _store_bfloat16
    whole = emit.args.channels & -terms
    with emit.range(emit.block.rows) as row:
        target = Local(targets.at(row))
        with emit.range(whole, step=terms) as first:
            block = sources.at(row) + first * emit.item_bytes
            store_block(target.value, [block.load(emit.vector, start * emit.item_bytes) for start in starts])
            target.value += LEFT_BLOCK_WORDS[format_] * INDEX_BYTES
        with emit.when(whole < emit.args.channels):
            places = ((sources.at(row) + (whole + start) * emit.item_bytes, whole + start) for start in starts)
            store_block(target.value, [x.load_where(emit.first_lanes(emit.args.channels - at)) for x, at in places])


def _store_bfloat16(target: Value, vectors: list[Value]) -> None:
    for number, (first, second) in enumerate(zip(vectors[::2], vectors[1::2], strict=True)):
        target.store(rounded_pair(first, second, interleaved=False), number * target.emitter.vector_bytes)


def _store_int8(target: Value, vectors: list[Value]) -> None:
    """Magnitudes are compared as integers, among which NaN is the largest. So it reaches the scale, and the results."""
    emit = target.emitter
    magnitudes = [values.bits_as(emit.indexes) & 2**31 - 1 for values in vectors]
    peak = reduce(Value.at_least, magnitudes).across_lanes(Value.at_least).bits_as(emit.vector)
    factor = LARGEST_LEVEL / peak.at_least(LEAST_PEAK)
    zero = emit.real_vector(ROUNDER).bits_as(emit.indexes)
    levels = [values.fma(factor, ROUNDER).bits_as(emit.indexes) - zero for values in vectors]
    for number, level in enumerate(levels):
        target.store(level.to(BYTE), number * emit.lanes)
    total = reduce(operator.add, levels).across_lanes(operator.add)
    for word, value in enumerate((peak * (1 / LARGEST_LEVEL), total * -ZERO_POINT), BLOCK_WORDS):
        target.store(value.new(emit.builder.extract_element(value.llvm, INDEX(0))), word * INDEX_BYTES)
