"""The kernels, other than the GEMM, that fill a block for an epilogue: sums, maxima, gathers and scatters of rows."""

import operator
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter, Destination, SumAxes
from nndsl.backends.cpu.codegen.emitter import INDEX, WORD, Local, Value
from nndsl.backends.cpu.codegen.functions import COMBINE, NEUTRAL, across_lanes
from nndsl.backends.cpu.codegen.records import Word
from nndsl.passes.quantization import TERMS_IN_A_WORD, ZERO_POINT, Precision

PARALLEL_SUMS = 4
"""Independent accumulators, which hide the latency of an add."""
TERMS_IN_A_RUN = 1024
"""Each run is summed from zero (blocked summation), which bounds the rounding error."""


class ReductionArguments(NamedTuple):
    source: Access
    other: Access  # the second operand, if the kernel has one
    axes: SumAxes
    destination: Destination
    is_along_time: Word = 0  # then the inner axis ends with the chunk's steps


def total(emit: BlockEmitter[ReductionArguments]) -> None:
    """The sum of the source along the `axes`. A term's place decides its accumulator, so more zeros change no bit."""
    source = emit.grid(emit.args.source)
    outer, middle, inner = emit.args.axes
    length = (emit.args.is_along_time > 0).where(emit.block.steps, inner.length)

    def add(index: Value, number: int) -> None:
        parts[number].value += start.load(emit.vector, (index + number) * inner.first_stride)

    with emit.each_vector() as (row, column):
        result = emit.accumulator()
        with emit.along(outer, middle) as (offset, _), emit.range(length, step=TERMS_IN_A_RUN) as first:
            start = source.at(row, column) + offset + first * inner.first_stride
            parts = [emit.accumulator() for _ in range(PARALLEL_SUMS)]
            count = (length - first).at_most(TERMS_IN_A_RUN)
            whole = count & -PARALLEL_SUMS
            with emit.range(whole, step=PARALLEL_SUMS) as index:
                for number in range(PARALLEL_SUMS):
                    add(index, number)
            for number in range(PARALLEL_SUMS - 1):
                with emit.when(whole + number < count):
                    add(whole, number)
            result.value += reduce(operator.add, (part.value for part in parts))
        emit.result.at(row, column).store(result.value)


def across_channels(emit: BlockEmitter[ReductionArguments], function: str) -> None:
    """The sum or the maximum of each row of a matrix, whose channels are the inner axis. Other rows go in nests."""
    source = emit.grid(emit.args.source)
    channels = emit.args.axes.inner.length
    with emit.range(emit.block.rows) as row:
        found = emit.accumulator(NEUTRAL[function])
        address = Local(source.at(row))
        with emit.range(channels, step=emit.lanes) as channel:
            real = emit.first_lanes(channels - channel).where(address.value.load(emit.vector), NEUTRAL[function])
            found.value = COMBINE[function](found.value, real)
            address.value += source.column_stride
        emit.result.at(row).store(across_lanes(function, found.value))


def lookup(emit: BlockEmitter[ReductionArguments], by_columns: Precision | None) -> None:
    """An embedding: for each number, that row of the table, or zeros. In a `ColumnLookup`, that column.

    The inner axis has the table's entries, and by columns the middle one has the words of each.
    """
    numbers, table = map(emit.grid, (emit.args.source, emit.args.other))
    with emit.each_vector() as (row, column):
        number = numbers.at(row).load(emit.real)
        exists = (number >= 0) & (number < emit.args.axes.inner.length.to(emit.real))
        index = exists.where(number, 0).to(WORD)
        if by_columns:
            line = _of_column(emit, by_columns, index, emit.block.first_column + column)
        else:
            line = table.at(0, column).load(emit.vector, index * emit.vector_bytes)
        emit.result.at(row, column).store(exists.where(line, 0))


def _of_column(emit: BlockEmitter[ReductionArguments], precision: Precision, index: Value, vector: Value) -> Value:
    """That vector of the channels in the column `index`, whose words lie one above the other in its panel."""
    table = emit.args.other
    panel = emit.base(table) + (index >> emit.lanes.bit_length() - 1) * table.column_stride
    top = panel + (index & emit.lanes - 1) * emit.item_bytes
    count = emit.lanes // TERMS_IN_A_WORD[precision]
    words = ir.Constant(ir.VectorType(INDEX, count), None)
    for number in range(count):
        word = top.load(INDEX, (vector * count + number) * emit.vector_bytes)
        words = emit.builder.insert_element(words, word.llvm, INDEX(number))
    terms = top.new(words).bits_as(ir.VectorType(ir.IntType(32 // TERMS_IN_A_WORD[precision]), emit.lanes))
    if precision != "int8":
        bits: Value = terms.to(INDEX) << (16 if precision == "bfloat16" else 0)
        return bits.bits_as(emit.vector)
    scale = top.load(emit.real, (emit.args.axes.middle.length - 1) * emit.vector_bytes)
    values: Value = (terms ^ -ZERO_POINT).to(emit.real) * scale.splat()
    return values


def scatter_add(emit: BlockEmitter[ReductionArguments]) -> None:
    """An embedding's gradient: adds each row of the values to the row that its number names, if this block has it."""
    numbers = emit.base(emit.args.source)
    values = emit.grid(emit.args.other)
    emit.clear_result()
    with emit.along(*emit.args.axes) as (first, second):
        row = numbers.load(emit.real, first) - emit.block.first_row.to(emit.real)
        with emit.when((row >= 0) & (row < emit.block.rows.to(emit.real))), emit.range(emit.block.columns) as column:
            address = emit.result.at(row.to(WORD), column)
            address.store(address.load(emit.vector) + values.at(0, column).load(emit.vector, second))
