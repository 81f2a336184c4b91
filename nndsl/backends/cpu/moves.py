"""The kernels that only move values, from operand 0 straight to operand 1."""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from nndsl.backends.cpu.blocks import Work, base_of
from nndsl.backends.cpu.emitter import BIT, INDEX, WORD, Value
from nndsl.backends.cpu.records import (
    CACHE_LINE,
    GATHERED_MOVE,
    INDEX_BYTES,
    MASKED_MOVE,
    MOVE_FIELDS,
    SHUFFLED_MOVE,
    SQUARE_FIELDS,
    WHOLE_MOVE,
    TakeDetails,
)

ROWS_AHEAD, ROWS_TOGETHER = 2, 8


def take(work: Work) -> None:
    """Operand 2 holds the number of the example that each row comes from. Touches no byte outside the two arrays."""
    emit, details = work.emit, work.details.record(TakeDetails)
    sources, targets, order = map(work.operand, range(3))
    lanes, item_bytes = emit.machine.lanes, emit.machine.item_bytes

    def mask(bits: Value) -> Value:
        return bits.to(ir.IntType(lanes)).bits_as(ir.VectorType(BIT, lanes))

    def share(count: Value) -> tuple[Value, Value]:
        first, shift = work.block.first_column, details.parts_shift
        return count * (first + work.block.columns) >> shift, count * first >> shift

    def example(row: Value) -> Value:
        address: Value = sources.at(row) + order.at(row).load() * details.example_stride
        return address

    def move(number: Value, rows: tuple[Value, Value]) -> None:
        kind, start, end, read, written, pattern = _fields(details.moves, number, len(MOVE_FIELDS))

        def each_row(copy: Callable[[Value, Value], None]) -> None:
            with emit.range(*rows) as row:
                copy(example(row) + start * item_bytes, targets.at(row) + end * item_bytes)

        def index() -> Value:
            loaded: Value = details.gathers.load(emit.indexes, pattern * INDEX_BYTES)
            return loaded

        cases: dict[int, Callable[[Value, Value], None]] = {
            WHOLE_MOVE: lambda here, there: there.store(here.load(emit.vector)),
            MASKED_MOVE: lambda here, there: there.store_where(mask(written), here.load_where(mask(read))),
            GATHERED_MOVE: lambda here, there: there.store_where(mask(written), here.gather(index())),
        }
        if emit.machine.can_shuffle:
            cases[SHUFFLED_MOVE] = lambda here, there: there.store_where(
                mask(written), mask(read).where(picked_from(here, index()), 0)
            )
        emit.switch(kind, {number: partial(each_row, copy) for number, copy in cases.items()})

    # Rows share the reading of each move, unless they are long and far apart: memory is quicker in order.
    together = (details.bytes_to_fetch > 0).where(1, ROWS_TOGETHER)
    with emit.range(work.block.rows, step=together) as first:
        last, ahead = (
            (first + together).at_most(work.block.rows),
            example((first + ROWS_AHEAD).at_most(work.block.rows - 1)),
        )
        with emit.range(details.bytes_to_fetch, step=CACHE_LINE) as offset:
            ahead.prefetch(offset)
        with emit.range(*share(details.move_count)) as number:
            move(number, (last, first))
        with (
            emit.when(details.square_count > 0),
            emit.range(last, first) as row,
            emit.range(*share(details.square_count)) as number,
        ):
            source, target = example(row), targets.at(row)
            start, end, width, height = _fields(details.squares, number, len(SQUARE_FIELDS))
            read, written = (mask((emit.constant(1) << count) - 1) for count in (height, width))
            here, there = source + start * item_bytes, target + end * item_bytes
            lines = [
                (here + (width - 1).at_most(line) * details.source_stride).load_where(read) for line in range(lanes)
            ]
            for line, values in enumerate(transposed_square(lines)):
                with emit.when(height > line):
                    (there + details.target_stride * line).store_where(written, values)


def picked_from(stretch: Value, index: Value) -> Value:
    """Lanes of the two vectors that lie there, on a processor that `can_shuffle`."""
    emit = stretch.emitter
    low, high = stretch.load(emit.vector), stretch.load(emit.vector, emit.machine.vector_bytes)
    if emit.machine.vector_bytes == 64:
        return emit.named("llvm.x86.avx512.vpermi2var.ps.512", emit.vector, low, index, high)
    low, high = (emit.named("llvm.x86.avx2.permps", emit.vector, half, index) for half in (low, high))
    return (index < emit.machine.lanes).where(low, high)


def _fields(table: Value, number: Value, count: int) -> list[Value]:
    return [table.load(INDEX, (number * count + field) * INDEX_BYTES).to(WORD) for field in range(count)]


def transpose(work: Work) -> None:
    """Between two packed matrices, a square of lanes x lanes at a time, in registers."""
    emit, block, source, target = work.emit, work.block, work.access(0), work.operand(1)
    lanes, vector_bytes = emit.machine.lanes, emit.machine.vector_bytes
    with emit.range(block.columns) as column, emit.range(block.rows, step=lanes) as row:
        panel = (block.first_row + row) >> (lanes.bit_length() - 1)
        corner = (
            base_of(source, block) + panel * source.column_stride + (block.first_column + column) * lanes * vector_bytes
        )
        square = [corner.load(emit.vector, line * vector_bytes) for line in range(lanes)]
        for line, values in enumerate(transposed_square(square)):
            target.at(row, column).store(values, line * vector_bytes)


def transposed_square(square: list[Value]) -> list[Value]:
    lanes, half = len(square), len(square) // 2
    zipped = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        square = [square[line].shuffled(square[line + half], picks) for line in range(half) for picks in zipped]
    return square
