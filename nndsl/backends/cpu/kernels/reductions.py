"""The kernels, other than the GEMM, that fill a block for an epilogue: sums, maxima, gathers and scatters of rows."""

import math
import operator
from functools import reduce

from llvmlite import ir

from nndsl.backends.cpu.codegen.blocks import KernelCall, base_of
from nndsl.backends.cpu.codegen.emitter import WORD, Emitter, Value, Variable
from nndsl.backends.cpu.codegen.functions import maximum

PARALLEL_SUMS = 4
"""Independent accumulators, which hide the latency of an add."""
STRETCH = 1024


def total(work: KernelCall) -> None:
    """Operand 0, summed along three axes. Each `STRETCH` of terms starts from zero (blocked summation)."""
    emit, source, inner = work.emit, work.operand(0), work.axis(2)
    with work.cells() as (row, column):
        result = Variable(emit.real_vector(0))
        with work.along(0, 1) as (offset, _), emit.range(inner.length, step=STRETCH) as first:
            start = source.at(row, column) + offset + first * inner.first_stride
            length = (inner.length - first).at_most(STRETCH)
            parts = [Variable(emit.real_vector(0)) for _ in range(PARALLEL_SUMS)]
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
        self._emit, self._is_sum = emit, function == "sum"
        self._neutral = emit.real_vector(0 if self._is_sum else -math.inf)
        self._found = Variable(self._neutral)

    def add(self, values: Value, count: Value) -> None:
        """The first `count` lanes."""
        found, real = self._found.value, self._emit.first_lanes(count).where(values, self._neutral)
        self._found.value = found + real if self._is_sum else maximum(found, real)

    def result(self, span: int = 0) -> Value:
        found = self._found.value
        if self._is_sum:
            return found.across_lanes(operator.add, span)
        has_no_nan = found.unordered(found).bits_as(ir.IntType(self._emit.target.lanes)).equals(0)
        return has_no_nan.where(found.across_lanes(Value.at_least, span), math.nan)


def across_channels(work: KernelCall, function: str) -> None:
    """Of as many channels as `details` says."""
    emit, source = work.emit, work.operand(0)
    with emit.range(work.block.rows) as row:
        found, address = Reduction(emit, function), Variable(source.at(row))
        with emit.range(work.details, step=emit.target.lanes) as channel:
            found.add(address.value.load(emit.vector), work.details - channel)
            address.value += source.column_stride
        work.result.at(row).store(found.result())


def lookup(work: KernelCall) -> None:
    """For each number of operand 0, that row of operand 1, which has as many rows as `details` says."""
    emit, numbers, table = work.emit, work.operand(0), work.operand(1)
    with work.cells() as (row, column):
        number = numbers.at(row).load(emit.real)
        exists = (number >= 0) & (number < work.details.to(emit.real))
        line = table.at(0, column).load(emit.vector, exists.where(number, 0).to(WORD) * emit.target.vector_bytes)
        work.result.at(row, column).store(exists.where(line, 0))


def scatter_add(work: KernelCall) -> None:
    """Adds each row of operand 1 to the row that operand 0 names, if that is in this block."""
    emit, block, numbers, values = work.emit, work.block, base_of(work.access(0), work.block), work.operand(1)
    work.clear()
    with work.along(0, 1, 2) as (first, second):
        row = numbers.load(emit.real, first) - block.first_row.to(emit.real)
        with emit.when((row >= 0) & (row < block.rows.to(emit.real))), emit.range(block.columns) as column:
            address = work.result.at(row.to(WORD), column)
            address.store(address.load(emit.vector) + values.at(0, column).load(emit.vector, second))
