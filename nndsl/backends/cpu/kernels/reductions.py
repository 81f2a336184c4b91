"""The kernels, other than the GEMM, that fill a block for an epilogue: sums, maxima, gathers and scatters of rows."""

import math
import operator
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import Access, Destination, KernelCall, SumAxes
from nndsl.backends.cpu.codegen.emitter import WORD, Emitter, Local, Value
from nndsl.backends.cpu.codegen.functions import maximum
from nndsl.backends.cpu.codegen.records import Word

PARALLEL_SUMS = 4
"""Independent accumulators, which hide the latency of an add."""
TERMS_IN_A_RUN = 1024
"""Each run is summed from zero (blocked summation), which bounds the rounding error."""


class TotalArguments(NamedTuple):
    source: Access
    axes: SumAxes
    destination: Destination


def total(work: KernelCall[TotalArguments]) -> None:
    emit = work.emit
    source = work.grid(work.args.source)
    outer, middle, inner = work.args.axes
    with work.cells() as (row, column):
        result = Local(emit.real_vector(0))
        with work.along(outer, middle) as (offset, _), emit.range(inner.length, step=TERMS_IN_A_RUN) as first:
            start = source.at(row, column) + offset + first * inner.first_stride
            length = (inner.length - first).at_most(TERMS_IN_A_RUN)
            parts = [Local(emit.real_vector(0)) for _ in range(PARALLEL_SUMS)]
            with emit.range(length & -PARALLEL_SUMS, step=PARALLEL_SUMS) as index:
                for number, part in enumerate(parts):
                    part.value += start.load(emit.vector, (index + number) * inner.first_stride)
            with emit.range(length, length & -PARALLEL_SUMS) as index:
                parts[0].value += start.load(emit.vector, index * inner.first_stride)
            result.value += reduce(operator.add, (part.value for part in parts))
        work.result.at(row, column).store(result.value)


class Reduction:
    """The sum or the maximum of a row's channels."""

    def __init__(self, emit: Emitter, function: str) -> None:
        self._emit = emit
        self._is_sum = function == "sum"
        self._neutral = emit.real_vector(0 if self._is_sum else -math.inf)
        self._found = Local(self._neutral)

    def add(self, values: Value, count: Value) -> None:
        """The first `count` lanes."""
        found = self._found.value
        real = self._emit.first_lanes(count).where(values, self._neutral)
        self._found.value = found + real if self._is_sum else maximum(found, real)

    def result(self, span: int = 0) -> Value:
        found = self._found.value
        if self._is_sum:
            return found.across_lanes(operator.add, span)
        has_no_nan = found.unordered(found).bits_as(ir.IntType(self._emit.target.lanes)).equals(0)
        return has_no_nan.where(found.across_lanes(Value.at_least, span), math.nan)


class AcrossChannelsArguments(NamedTuple):
    source: Access
    channels: Word
    destination: Destination


def across_channels(work: KernelCall[AcrossChannelsArguments], function: str) -> None:
    emit = work.emit
    source = work.grid(work.args.source)
    with emit.range(work.block.rows) as row:
        found = Reduction(emit, function)
        address = Local(source.at(row))
        with emit.range(work.args.channels, step=emit.target.lanes) as channel:
            found.add(address.value.load(emit.vector), work.args.channels - channel)
            address.value += source.column_stride
        work.result.at(row).store(found.result())


class LookupArguments(NamedTuple):
    numbers: Access
    table: Access
    table_rows: Word
    destination: Destination


def lookup(work: KernelCall[LookupArguments]) -> None:
    """An embedding: for each number, that row of the table, or zeros if it has none."""
    emit = work.emit
    numbers, table = map(work.grid, (work.args.numbers, work.args.table))
    with work.cells() as (row, column):
        number = numbers.at(row).load(emit.real)
        exists = (number >= 0) & (number < work.args.table_rows.to(emit.real))
        line = table.at(0, column).load(emit.vector, exists.where(number, 0).to(WORD) * emit.target.vector_bytes)
        work.result.at(row, column).store(exists.where(line, 0))


class ScatterAddArguments(NamedTuple):
    numbers: Access
    values: Access
    axes: SumAxes
    destination: Destination


def scatter_add(work: KernelCall[ScatterAddArguments]) -> None:
    """An embedding's gradient: adds each row of the values to the row that its number names, if this block has it."""
    emit = work.emit
    numbers = work.base(work.args.numbers)
    values = work.grid(work.args.values)
    work.clear()
    with work.along(*work.args.axes) as (first, second):
        row = numbers.load(emit.real, first) - work.block.first_row.to(emit.real)
        with emit.when((row >= 0) & (row < work.block.rows.to(emit.real))), emit.range(work.block.columns) as column:
            address = work.result.at(row.to(WORD), column)
            address.store(address.load(emit.vector) + values.at(0, column).load(emit.vector, second))
