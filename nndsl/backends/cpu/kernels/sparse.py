"""Sparse products, in sliced ELLPACK form: each vector of units goes as far as its own longest list of sources.

The sources come in one of three ways. `in_waves` (see `passes/sparse_permutes.py`), by a permute of two vectors. For a
few rows, by a gather. For more, the rows are transposed first, so that one load fetches a source for all of them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter, Destination, Grid, SumAxes
from nndsl.backends.cpu.codegen.emitter import BYTE, INDEX, Local, Value
from nndsl.backends.cpu.codegen.records import INDEX_BYTES, Pointer, Word, index_table, table
from nndsl.backends.cpu.kernels.copies import lane_totals, permuted, transposed_square
from nndsl.backends.cpu.target import Target
from nndsl.memory import check_table
from nndsl.tensor.leaves import ConstantTable

# Independent accumulators, which hide the latency of an FMA. The chains are a row's even and odd entries.
ROWS_AT_ONCE = 4
UNITS_AT_ONCE = 8
CHAINS = 2


class SparseTables(NamedTuple):
    index: Pointer  # `depth` vectors of sources for each column: 32 bits each or, in waves, bytes
    starts: Pointer  # in waves, the offset of the two vectors that each vector of the index picks from
    counts: Pointer  # how many of its vectors each column uses
    depth: Word


class Transposition(NamedTuple):
    """The room for a transposed copy of the source."""

    width: Word  # the source's channels; 0 if it is not transposed
    scratch_offset: Word
    depth: Word  # the vectors that hold all rows of one channel


class SparseArguments(NamedTuple):
    source: Access
    other: Access  # a product's weights, or the cotangent in their gradient
    axes: SumAxes  # of the gradient
    destination: Destination
    tables: SparseTables
    transposition: Transposition


SparseEmitter = BlockEmitter[SparseArguments]


def sparse_tables(index: ConstantTable, in_waves: bool, target: Target) -> SparseTables:
    """One more entry, of -1, follows the last, since kernels take them in pairs."""
    lanes = target.lanes
    entries, units = index.values.shape
    check_table((entries + 1) * (units + lanes))
    padded = np.pad(index.values, [(0, 1), (0, -units % lanes)], constant_values=-1)
    panels = padded.reshape(len(padded), -1, lanes).swapaxes(0, 1)
    counts = index_table((panels >= 0).any(2).sum(1))
    if not in_waves:
        return SparseTables(index_table(panels), None, counts, len(padded))
    starts = np.where(panels < 0, panels.max(2, keepdims=True, initial=0), panels).min(2, keepdims=True) // lanes
    within = table(np.where(panels < 0, -1, panels - starts * lanes).astype(np.int8))
    return SparseTables(within, index_table(starts * target.vector_bytes), counts, len(padded))


def sparse_product(emit: SparseEmitter, in_waves: bool) -> None:
    _choose(emit, in_waves, _transposed_product, _direct_product)


def sparse_outer(emit: SparseEmitter, in_waves: bool) -> None:
    """The gradient of the weights. A row of the block is an entry of the pattern."""
    _choose(emit, in_waves, _transposed_outer, _direct_outer)


def _choose(emit: SparseEmitter, in_waves: bool, transposed: Any, direct: Any) -> None:
    if in_waves:
        direct(emit, in_waves)
    else:
        emit.either(emit.args.transposition.width > 0, partial(transposed, emit), partial(direct, emit, in_waves))


def _transposed_product(emit: SparseEmitter) -> None:
    """Each lane is a row. It adds in the order of `_direct_product`. A missing entry reads the zeros at index -1."""
    width, offset, _ = emit.args.transposition
    source, weights = map(emit.grid, (emit.args.source, emit.args.other))
    transposed = emit.block.scratch + offset + emit.vector_bytes + emit.block.first_row * (width + 1) * emit.item_bytes
    rows = [(emit.block.rows - 1).at_most(row) for row in range(emit.lanes)]
    with emit.when(emit.block.strip.equals(0)):
        transposed.store(emit.real_vector(0), -emit.vector_bytes)
        with emit.range(width, step=emit.lanes) as first:
            square = [source.at(row).load(emit.vector, first * emit.item_bytes) for row in rows]
            for line, values in enumerate(transposed_square(square)):
                transposed.store(values, (first + line) * emit.vector_bytes)
    factors = emit.stack(emit.vector_bytes)
    with emit.range(emit.block.columns) as column:
        chains = [[emit.accumulator() for _ in range(emit.lanes)] for _ in range(CHAINS)]
        for number, chain in enumerate(chains):
            with emit.range(number, _count(emit, column), CHAINS) as entry:
                exists, _ = _entry(emit, entry, column, in_waves=False)
                factors.store(exists.where(weights.at(0, column).load(emit.vector, entry * emit.vector_bytes), 0))
                indexes = _indexes(emit, entry, column)
                for unit, total in enumerate(chain):
                    values = transposed.load(emit.vector, indexes.load_index(unit) * emit.vector_bytes)
                    total.value = values.fma(factors.load(emit.real, unit * emit.item_bytes).splat(), total.value)
        square = transposed_square([even.value + odd.value for even, odd in zip(*chains, strict=True)])
        for place, values in zip(rows, square, strict=True):
            emit.result.at(place, column).store(values)


def _direct_product(emit: SparseEmitter, in_waves: bool) -> None:
    """Even and odd entries are summed apart, so that a lone row does not wait for each sum."""
    source, weights = map(emit.grid, (emit.args.source, emit.args.other))

    def rows(first: Value, height: int) -> None:
        sums = [[emit.accumulator() for _ in range(height)] for _ in range(CHAINS)]
        with emit.range(_count(emit, column), step=CHAINS) as entry:
            for number, chain in enumerate(sums):
                exists, fetch = _entry(emit, entry + number, column, in_waves)
                weight = weights.at(0, column).load(emit.vector, (entry + number) * emit.vector_bytes)
                weight = exists.where(weight, 0)
                for row, total in enumerate(chain):
                    total.value = exists.where(fetch(source.at(first + row)), 0).fma(weight, total.value)
        for row, (even, odd) in enumerate(zip(*sums, strict=True)):
            emit.result.at(first + row, column).store(even.value + odd.value)

    with emit.range(emit.block.columns) as column:
        emit.unrolled(emit.block.rows, ROWS_AT_ONCE, rows)


def _transposed_outer(emit: SparseEmitter) -> None:
    """Both operands are transposed. The lanes of an entry are added up only once all rows are in."""
    outer, middle, inner = emit.args.axes
    width, offset, depth = emit.args.transposition
    lanes = emit.lanes
    size = emit.vector_bytes
    sources = Grid(emit.block.scratch + offset, depth * size, emit.constant(size))
    values = Grid(sources.at(width), emit.constant(size), emit.constant(lanes * size))

    def transpose(operand: int, start: Value, transposed: Grid) -> None:
        number = Local(emit.constant(0))
        with emit.along(outer, middle) as offsets, emit.range(inner.length, step=lanes) as first:
            rows = [(first + row).at_most(inner.length - 1) * inner[1 + operand] for row in range(lanes)]
            square = [(start + offsets[operand]).load(emit.vector, row) for row in rows]
            for unit, line in enumerate(transposed_square(square)):
                transposed.at(unit, number.value).store(emit.first_lanes(inner.length - first).where(line, 0))
            number.value += 1

    with emit.when(emit.block.strip.equals(0)), emit.range(width, step=lanes) as channel:
        start = emit.base(emit.args.source) + channel * emit.item_bytes
        transpose(0, start, sources._replace(corner=sources.at(channel)))
    emit.clear_result()
    with emit.range(emit.block.columns) as column:
        transpose(1, emit.grid(emit.args.other).at(0, column), values)
        with emit.range((_count(emit, column) - emit.block.first_row).at_most(emit.block.rows)) as row:
            indexes = _indexes(emit, emit.block.first_row + row, column)
            sums = [emit.accumulator() for _ in range(lanes)]
            for first in range(0, lanes, UNITS_AT_ONCE):
                units = range(lanes)[first : first + UNITS_AT_ONCE]
                read = [indexes.load_index(unit).at_least(0) for unit in units]
                with emit.range(depth) as number:
                    for unit, source in zip(units, read, strict=True):
                        factors = sources.at(source, number), values.at(unit, number)
                        one, other = (factor.load(emit.vector) for factor in factors)
                        sums[unit].value = one.fma(other, sums[unit].value)
            totals = lane_totals([total.value for total in sums])
            emit.result.at(row, column).store((indexes.load(emit.indexes) >= 0).where(totals, 0))


def _direct_outer(emit: SparseEmitter, in_waves: bool) -> None:
    source = emit.base(emit.args.source)
    values = emit.grid(emit.args.other)
    outer, middle, inner = emit.args.axes

    def entries(first: Value, height: int) -> None:
        found = [_entry(emit, emit.block.first_row + first + row, column, in_waves) for row in range(height)]
        sums = [emit.accumulator() for _ in found]
        with emit.range(inner.length) as number:
            value = values.at(0, column).load(emit.vector, offsets[1] + number * inner.second_stride)
            for (_, fetch), total in zip(found, sums, strict=True):
                total.value = fetch(source + offsets[0] + number * inner.first_stride).fma(value, total.value)
        for row, ((exists, _), total) in enumerate(zip(found, sums, strict=True)):
            address = emit.result.at(first + row, column)
            address.store(address.load(emit.vector) + exists.where(total.value, 0))

    emit.clear_result()
    with emit.along(outer, middle) as offsets, emit.range(emit.block.columns) as column:
        used = (_count(emit, column) - emit.block.first_row).at_most(emit.block.rows).at_least(0)
        emit.unrolled(used, ROWS_AT_ONCE, entries)


def _count(emit: SparseEmitter, column: Value) -> Any:
    return emit.args.tables.counts.load_index(emit.block.first_column + column)


def _number(emit: SparseEmitter, entry: Value, column: Value) -> Any:
    """An entry's number among those of all columns."""
    return (emit.block.first_column + column) * emit.args.tables.depth + entry


def _indexes(emit: SparseEmitter, entry: Value, column: Value) -> Any:
    """The address of each unit's source, where they are not in waves."""
    return emit.args.tables.index + _number(emit, entry, column) * emit.lanes * INDEX_BYTES


def _entry(emit: SparseEmitter, entry: Value, column: Value, in_waves: bool) -> tuple[Value, Callable[[Value], Value]]:
    """Which units have this entry, and how to fetch their values from a row."""
    if not in_waves:
        index = _indexes(emit, entry, column).load(emit.indexes)
        return index >= 0, partial(Value.gather, index=index)
    number = _number(emit, entry, column)
    index = emit.args.tables.index.load(ir.VectorType(BYTE, emit.lanes), number * emit.lanes).to(INDEX)
    start = emit.args.tables.starts.load_index(number)
    return index >= 0, lambda row: permuted(row + start, index)
