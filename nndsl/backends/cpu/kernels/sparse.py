"""Sparse products, in sliced ELLPACK form: each vector of units goes as far as its own longest list of sources.

The sources come in one of three ways. `in_waves` (see `passes/sparse_permutes.py`), by a permute of two vectors. For a
few rows, by a gather. For more, the rows are transposed first, so that one load fetches a source for all of them.
"""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import INDEX_BYTES, SparseDetails
from nndsl.backends.cpu.codegen.blocks import Grid, KernelCall, base_of
from nndsl.backends.cpu.codegen.emitter import BYTE, INDEX, WORD, WORD_BYTES, Value, Variable
from nndsl.backends.cpu.kernels.copies import folded, picked_from, transposed_square

ROWS_AT_ONCE, UNITS_AT_ONCE, CHAINS = 4, 8, 2


def sparse_product(work: KernelCall, in_waves: bool) -> None:
    """Axis 0 has the source's width if its rows are to be turned, or else 0, and their offset in the scratch."""
    if in_waves:
        _along_units(work, in_waves)
    else:
        work.emit.either(work.axis(0).length > 0, partial(_across_rows, work), partial(_along_units, work, in_waves))


def _across_rows(work: KernelCall) -> None:
    """Each lane is a row. It adds in the order of `_along_units`. A missing entry reads the zeros at index -1."""
    emit, block, (width, offset, _), weights = work.emit, work.block, work.axis(0), work.operand(1)
    lanes, item_bytes, vector_bytes = emit.target.lanes, emit.target.item_bytes, emit.target.vector_bytes
    turned = block.scratch + offset + vector_bytes
    turned += block.first_row * (width + 1) * item_bytes
    rows = [(block.rows - 1).at_most(row) for row in range(lanes)]
    with emit.when(block.strip.equals(0)):
        turned.store(emit.real_vector(0), -vector_bytes)
        with emit.range(width, step=lanes) as first:
            square = [work.operand(0).at(row).load(emit.vector, first * item_bytes) for row in rows]
            for line, values in enumerate(transposed_square(square)):
                turned.store(values, (first + line) * vector_bytes)
    factors = emit.stack(vector_bytes // WORD_BYTES)
    with emit.range(block.columns) as column:
        chains = [[Variable(emit.real_vector(0)) for _ in range(lanes)] for _ in range(CHAINS)]
        for number, chain in enumerate(chains):
            with emit.range(_count(work, column), number, CHAINS) as entry:
                exists, _ = _entry(work, entry, column, in_waves=False)
                factors.store(exists.where(weights.at(0, column).load(emit.vector, entry * vector_bytes), 0))
                indexes = _indexes(work, entry, column)
                for unit, total in enumerate(chain):
                    values = turned.load(emit.vector, indexes.load(INDEX, unit * INDEX_BYTES).to(WORD) * vector_bytes)
                    total.value = values.fma(factors.load(emit.real, unit * item_bytes).splat(), total.value)
        square = transposed_square([even.value + odd.value for even, odd in zip(*chains, strict=True)])
        for place, values in zip(rows, square, strict=True):
            work.result.at(place, column).store(values)


def _along_units(work: KernelCall, in_waves: bool) -> None:
    """Even and odd entries are summed apart, so that a lone row does not wait for each sum."""
    emit, source, weights = work.emit, work.operand(0), work.operand(1)

    def rows(height: int, first: Value, column: Value) -> None:
        sums = [[Variable(emit.real_vector(0)) for _ in range(height)] for _ in range(CHAINS)]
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


def sparse_outer(work: KernelCall, in_waves: bool) -> None:
    """A row of the block is an entry. Axis 3 is as a product's axis 0, and then has the turned vectors of each unit."""
    if in_waves:
        _row_by_row(work, in_waves)
    else:
        work.emit.either(work.axis(3).length > 0, partial(_rows_in_lanes, work), partial(_row_by_row, work, in_waves))


def _rows_in_lanes(work: KernelCall) -> None:
    """Both operands are turned. The lanes of an entry are added up only once all rows are in."""
    emit, block, inner, (width, offset, depth) = work.emit, work.block, work.axis(2), work.axis(3)
    lanes, size = emit.target.lanes, emit.target.vector_bytes
    sources = Grid(block.scratch + offset, depth * size, emit.constant(size))
    values = Grid(sources.at(width), emit.constant(size), emit.constant(lanes * size))

    def turn(operand: int, start: Value, turned: Grid) -> None:
        number = Variable(emit.constant(0))
        with work.along(0, 1) as offsets, emit.range(inner.length, step=lanes) as first:
            rows = [(first + row).at_most(inner.length - 1) * inner[1 + operand] for row in range(lanes)]
            square = [(start + offsets[operand]).load(emit.vector, row) for row in rows]
            for unit, line in enumerate(transposed_square(square)):
                turned.at(unit, number.value).store(emit.first_lanes(inner.length - first).where(line, 0))
            number.value += 1

    with emit.when(block.strip.equals(0)), emit.range(width, step=lanes) as channel:
        start = base_of(work.access(0), block) + channel * emit.target.item_bytes
        turn(0, start, sources._replace(corner=sources.at(channel)))
    work.clear()
    with emit.range(block.columns) as column:
        turn(1, work.operand(1).at(0, column), values)
        with emit.range((_count(work, column) - block.first_row).at_most(block.rows)) as row:
            indexes = _indexes(work, block.first_row + row, column)
            sums = [Variable(emit.real_vector(0)) for _ in range(lanes)]
            for first in range(0, lanes, UNITS_AT_ONCE):
                units = range(lanes)[first : first + UNITS_AT_ONCE]
                read = [indexes.load(INDEX, unit * INDEX_BYTES).to(WORD).at_least(0) for unit in units]
                with emit.range(depth) as number:
                    for unit, source in zip(units, read, strict=True):
                        factors = sources.at(source, number), values.at(unit, number)
                        one, other = (factor.load(emit.vector) for factor in factors)
                        sums[unit].value = one.fma(other, sums[unit].value)
            totals = [total.value for total in sums]
            while len(totals) > 1:
                totals = [folded(low, high, 2) for low, high in zip(totals[::2], totals[1::2], strict=True)]
            work.result.at(row, column).store((indexes.load(emit.indexes) >= 0).where(totals[0], 0))


def _row_by_row(work: KernelCall, in_waves: bool) -> None:
    emit, source, values, inner = work.emit, base_of(work.access(0), work.block), work.operand(1), work.axis(2)

    def entries(height: int, first: Value, column: Value, offsets: tuple[Value, Value]) -> None:
        found = [_entry(work, work.block.first_row + first + row, column, in_waves) for row in range(height)]
        sums = [Variable(emit.real_vector(0)) for _ in found]
        with emit.range(inner.length) as number:
            value = values.at(0, column).load(emit.vector, offsets[1] + number * inner.second_stride)
            for (_, fetch), total in zip(found, sums, strict=True):
                total.value = fetch(source + offsets[0] + number * inner.first_stride).fma(value, total.value)
        for row, ((exists, _), total) in enumerate(zip(found, sums, strict=True)):
            address = work.result.at(first + row, column)
            address.store(address.load(emit.vector) + exists.where(total.value, 0))

    work.clear()
    with work.along(0, 1) as offsets, emit.range(work.block.columns) as column:
        used = (_count(work, column) - work.block.first_row).at_most(work.block.rows).at_least(0)
        with emit.range(used & -ROWS_AT_ONCE, step=ROWS_AT_ONCE) as row:
            entries(ROWS_AT_ONCE, row, column, offsets)
        with emit.range(used, used & -ROWS_AT_ONCE) as row:
            entries(1, row, column, offsets)


def _count(work: KernelCall, column: Value) -> Value:
    counts: Value = work.details.record(SparseDetails).counts
    return counts.load(INDEX, (work.block.first_column + column) * INDEX_BYTES).to(WORD)


def _number(work: KernelCall, entry: Value, column: Value) -> Value:
    """Among the entries of all columns."""
    number: Value = (work.block.first_column + column) * work.details.record(SparseDetails).depth + entry
    return number


def _indexes(work: KernelCall, entry: Value, column: Value) -> Value:
    """The address of each unit's source, where they are not in waves."""
    table: Value = work.details.record(SparseDetails).index
    return table + _number(work, entry, column) * work.emit.target.lanes * INDEX_BYTES


def _entry(work: KernelCall, entry: Value, column: Value, in_waves: bool) -> tuple[Value, Callable[[Value], Value]]:
    """Which units have this entry, and how to fetch their values from a row."""
    emit, details, lanes = work.emit, work.details.record(SparseDetails), work.emit.target.lanes
    if not in_waves:
        index = _indexes(work, entry, column).load(emit.indexes)
        return index >= 0, partial(Value.gather, index=index)
    number = _number(work, entry, column)
    index = details.index.load(ir.VectorType(BYTE, lanes), number * lanes).to(INDEX)
    start = details.starts.load(INDEX, number * INDEX_BYTES).to(WORD)
    return index >= 0, lambda row: picked_from(row + start, index)
