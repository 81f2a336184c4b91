"""Sparse products, in sliced ELLPACK form: each vector of units goes as far as its own longest list of sources.

The sources come in one of three ways. `in_waves` (see `passes/sparse_permutes.py`), by a permute of two vectors. For a
few rows, by a gather. For more, the rows are transposed first, so that one load fetches a source for all of them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import INDEX_BYTES, Access, Destination, Grid, KernelCall, SumAxes
from nndsl.backends.cpu.codegen.emitter import BYTE, INDEX, Local, Value
from nndsl.backends.cpu.codegen.records import WORD_BYTES, Pointer, Word
from nndsl.backends.cpu.kernels.copies import lane_totals, permuted, transposed_square

# Independent accumulators, which hide the latency of an FMA. The chains are a row's even and odd entries.
ROWS_AT_ONCE = 4
UNITS_AT_ONCE = 8
CHAINS = 2


class SparsePattern(NamedTuple):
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
    pattern: SparsePattern
    transposition: Transposition
    destination: Destination


Sparse = KernelCall[SparseArguments]


def sparse_product(work: Sparse, in_waves: bool) -> None:
    _choose(work, in_waves, _across_rows, _along_units)


def sparse_outer(work: Sparse, in_waves: bool) -> None:
    """The gradient of the weights. A row of the block is an entry of the pattern."""
    _choose(work, in_waves, _rows_in_lanes, _row_by_row)


def _choose(work: Sparse, in_waves: bool, transposing: Any, direct: Any) -> None:
    if in_waves:
        direct(work, True)
    else:
        work.emit.either(work.args.transposition.width > 0, partial(transposing, work), partial(direct, work, False))


def _across_rows(work: Sparse) -> None:
    """Each lane is a row. It adds in the order of `_along_units`. A missing entry reads the zeros at index -1."""
    emit = work.emit
    block = work.block
    width, offset, _ = work.args.transposition
    weights = work.grid(work.args.other)
    lanes = emit.target.lanes
    item_bytes = emit.target.item_bytes
    vector_bytes = emit.target.vector_bytes
    transposed = block.scratch + offset + vector_bytes
    transposed += block.first_row * (width + 1) * item_bytes
    rows = [(block.rows - 1).at_most(row) for row in range(lanes)]
    with emit.when(block.strip.equals(0)):
        transposed.store(emit.real_vector(0), -vector_bytes)
        with emit.range(width, step=lanes) as first:
            square = [work.grid(work.args.source).at(row).load(emit.vector, first * item_bytes) for row in rows]
            for line, values in enumerate(transposed_square(square)):
                transposed.store(values, (first + line) * vector_bytes)
    factors = emit.stack(vector_bytes // WORD_BYTES)
    with emit.range(block.columns) as column:
        chains = [[Local(emit.real_vector(0)) for _ in range(lanes)] for _ in range(CHAINS)]
        for number, chain in enumerate(chains):
            with emit.range(_count(work, column), number, CHAINS) as entry:
                exists, _ = _entry(work, entry, column, in_waves=False)
                factors.store(exists.where(weights.at(0, column).load(emit.vector, entry * vector_bytes), 0))
                indexes = _indexes(work, entry, column)
                for unit, total in enumerate(chain):
                    values = transposed.load(emit.vector, indexes.load_index(unit) * vector_bytes)
                    total.value = values.fma(factors.load(emit.real, unit * item_bytes).splat(), total.value)
        square = transposed_square([even.value + odd.value for even, odd in zip(*chains, strict=True)])
        for place, values in zip(rows, square, strict=True):
            work.result.at(place, column).store(values)


def _along_units(work: Sparse, in_waves: bool) -> None:
    """Even and odd entries are summed apart, so that a lone row does not wait for each sum."""
    emit = work.emit
    source, weights = map(work.grid, (work.args.source, work.args.other))

    def rows(height: int, first: Value, column: Value) -> None:
        sums = [[Local(emit.real_vector(0)) for _ in range(height)] for _ in range(CHAINS)]
        with emit.range(_count(work, column), step=CHAINS) as entry:
            for number, chain in enumerate(sums):
                exists, fetch = _entry(work, entry + number, column, in_waves)
                weight = weights.at(0, column).load(emit.vector, (entry + number) * emit.target.vector_bytes)
                weight = exists.where(weight, 0)
                for row, total in enumerate(chain):
                    total.value = exists.where(fetch(source.at(first + row)), 0).fma(weight, total.value)
        for row, (even, odd) in enumerate(zip(*sums, strict=True)):
            work.result.at(first + row, column).store(even.value + odd.value)

    whole = work.block.rows & -ROWS_AT_ONCE
    with emit.range(work.block.columns) as column:
        with emit.range(whole, step=ROWS_AT_ONCE) as row:
            rows(ROWS_AT_ONCE, row, column)
        with emit.range(work.block.rows, whole) as row:
            rows(1, row, column)


def _rows_in_lanes(work: Sparse) -> None:
    """Both operands are transposed. The lanes of an entry are added up only once all rows are in."""
    emit = work.emit
    block = work.block
    outer, middle, inner = work.args.axes
    width, offset, depth = work.args.transposition
    lanes = emit.target.lanes
    size = emit.target.vector_bytes
    sources = Grid(block.scratch + offset, depth * size, emit.constant(size))
    values = Grid(sources.at(width), emit.constant(size), emit.constant(lanes * size))

    def transpose(operand: int, start: Value, transposed: Grid) -> None:
        number = Local(emit.constant(0))
        with work.along(outer, middle) as offsets, emit.range(inner.length, step=lanes) as first:
            rows = [(first + row).at_most(inner.length - 1) * inner[1 + operand] for row in range(lanes)]
            square = [(start + offsets[operand]).load(emit.vector, row) for row in rows]
            for unit, line in enumerate(transposed_square(square)):
                transposed.at(unit, number.value).store(emit.first_lanes(inner.length - first).where(line, 0))
            number.value += 1

    with emit.when(block.strip.equals(0)), emit.range(width, step=lanes) as channel:
        start = work.base(work.args.source) + channel * emit.target.item_bytes
        transpose(0, start, sources._replace(corner=sources.at(channel)))
    work.clear()
    with emit.range(block.columns) as column:
        transpose(1, work.grid(work.args.other).at(0, column), values)
        with emit.range((_count(work, column) - block.first_row).at_most(block.rows)) as row:
            indexes = _indexes(work, block.first_row + row, column)
            sums = [Local(emit.real_vector(0)) for _ in range(lanes)]
            for first in range(0, lanes, UNITS_AT_ONCE):
                units = range(lanes)[first : first + UNITS_AT_ONCE]
                read = [indexes.load_index(unit).at_least(0) for unit in units]
                with emit.range(depth) as number:
                    for unit, source in zip(units, read, strict=True):
                        factors = sources.at(source, number), values.at(unit, number)
                        one, other = (factor.load(emit.vector) for factor in factors)
                        sums[unit].value = one.fma(other, sums[unit].value)
            totals = lane_totals([total.value for total in sums])
            work.result.at(row, column).store((indexes.load(emit.indexes) >= 0).where(totals, 0))


def _row_by_row(work: Sparse, in_waves: bool) -> None:
    emit = work.emit
    source = work.base(work.args.source)
    values = work.grid(work.args.other)
    outer, middle, inner = work.args.axes

    def entries(height: int, first: Value, column: Value, offsets: tuple[Value, Value]) -> None:
        found = [_entry(work, work.block.first_row + first + row, column, in_waves) for row in range(height)]
        sums = [Local(emit.real_vector(0)) for _ in found]
        with emit.range(inner.length) as number:
            value = values.at(0, column).load(emit.vector, offsets[1] + number * inner.second_stride)
            for (_, fetch), total in zip(found, sums, strict=True):
                total.value = fetch(source + offsets[0] + number * inner.first_stride).fma(value, total.value)
        for row, ((exists, _), total) in enumerate(zip(found, sums, strict=True)):
            address = work.result.at(first + row, column)
            address.store(address.load(emit.vector) + exists.where(total.value, 0))

    work.clear()
    with work.along(outer, middle) as offsets, emit.range(work.block.columns) as column:
        used = (_count(work, column) - work.block.first_row).at_most(work.block.rows).at_least(0)
        with emit.range(used & -ROWS_AT_ONCE, step=ROWS_AT_ONCE) as row:
            entries(ROWS_AT_ONCE, row, column, offsets)
        with emit.range(used, used & -ROWS_AT_ONCE) as row:
            entries(1, row, column, offsets)


def _count(work: Sparse, column: Value) -> Any:
    return work.args.pattern.counts.load_index(work.block.first_column + column)


def _number(work: Sparse, entry: Value, column: Value) -> Any:
    """An entry's number among those of all columns."""
    return (work.block.first_column + column) * work.args.pattern.depth + entry


def _indexes(work: Sparse, entry: Value, column: Value) -> Any:
    """The address of each unit's source, where they are not in waves."""
    return work.args.pattern.index + _number(work, entry, column) * work.emit.target.lanes * INDEX_BYTES


def _entry(work: Sparse, entry: Value, column: Value, in_waves: bool) -> tuple[Value, Callable[[Value], Value]]:
    """Which units have this entry, and how to fetch their values from a row."""
    lanes = work.emit.target.lanes
    if not in_waves:
        index = _indexes(work, entry, column).load(work.emit.indexes)
        return index >= 0, partial(Value.gather, index=index)
    number = _number(work, entry, column)
    index = work.args.pattern.index.load(ir.VectorType(BYTE, lanes), number * lanes).to(INDEX)
    start = work.args.pattern.starts.load_index(number)
    return index >= 0, lambda row: permuted(row + start, index)
