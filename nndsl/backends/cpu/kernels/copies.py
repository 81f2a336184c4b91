"""The kernels that only move values, from operand 0 straight to operand 1."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import (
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
from nndsl.backends.cpu.codegen.blocks import KernelCall, base_of
from nndsl.backends.cpu.codegen.emitter import BIT, INDEX, WORD, Value

ROWS_AHEAD, LINES_AHEAD, ROWS_TOGETHER = 2, 3, 16


def take(work: KernelCall) -> None:
    """Operand 2 holds the number of the example that each row comes from. Touches no byte outside the two arrays."""
    emit, details = work.emit, work.details.record(TakeDetails)
    sources, targets, order = map(work.operand, range(3))
    lanes, item_bytes = emit.target.lanes, emit.target.item_bytes

    def mask(bits: Value) -> Value:
        return bits.to(ir.IntType(lanes)).bits_as(ir.VectorType(BIT, lanes))

    def share(count: Value) -> tuple[Value, Value]:
        first, shift = work.block.first_column, details.parts_shift
        return count * (first + work.block.columns) >> shift, count * first >> shift

    def ends(row: Value) -> tuple[Value, Value]:
        return sources.at(row) + order.at(row).load() * details.example_stride, targets.at(row)

    def moves(rows: Callable[[], AbstractContextManager[tuple[Value, Value]]]) -> None:
        with emit.range(*share(details.move_count)) as number:
            kind, start, end, read, written, pattern = _fields(details.moves, number, len(MOVE_FIELDS))

            def move(kind: int) -> None:
                with rows() as (source, destination):
                    here, there = source + start * item_bytes, destination + end * item_bytes
                    if kind == WHOLE_MOVE:
                        with emit.range(pattern * emit.target.vector_bytes, step=emit.target.vector_bytes) as offset:
                            there.store(here.load(emit.vector, offset), offset)
                    elif kind == MASKED_MOVE:
                        there.store_where(mask(written), here.load_where(mask(read)))
                    else:
                        index = details.gathers.load(emit.indexes, pattern * INDEX_BYTES)
                        is_gathered = kind == GATHERED_MOVE
                        values = here.gather(index) if is_gathered else mask(read).where(picked_from(here, index), 0)
                        there.store_where(mask(written), values)

            kinds = (WHOLE_MOVE, MASKED_MOVE, GATHERED_MOVE, *[SHUFFLED_MOVE] * emit.target.can_permute)
            emit.switch(kind, {number: partial(move, number) for number in kinds})

    def short_rows() -> None:
        """Several share the reading of each move."""
        with emit.range(work.block.rows, step=ROWS_TOGETHER) as first:

            @contextmanager
            def rows() -> Iterator[tuple[Value, Value]]:
                with emit.range((first + ROWS_TOGETHER).at_most(work.block.rows), first) as row:
                    yield ends(row)

            moves(rows)

    def long_rows() -> None:
        with emit.range(work.block.rows) as row:
            (source, destination), (ahead, _) = ends(row), ends((row + ROWS_AHEAD).at_most(work.block.rows - 1))
            with emit.range(details.bytes_to_fetch, step=CACHE_LINE) as offset:
                ahead.prefetch(offset)
            moves(lambda: nullcontext((source, destination)))
            squares(source, destination)

    def squares(source: Value, destination: Value) -> None:
        with emit.range(*share(details.square_count)) as number:
            start, end, width, height = _fields(details.squares, number, len(SQUARE_FIELDS))
            read, written = (mask((emit.constant(1) << count) - 1) for count in (height, width))
            here, there = source + start * item_bytes, destination + end * item_bytes
            starts = [here + (width - 1).at_most(line) * details.source_stride for line in range(lanes)]
            for address in starts:  # there are more streams than the processor follows
                address.prefetch(LINES_AHEAD * CACHE_LINE)
            lines = [address.load_where(read) for address in starts]
            for line, values in enumerate(transposed_square(lines)):
                with emit.when(height > line):
                    (there + details.target_stride * line).store_where(written, values)

    emit.either(details.is_short > 0, short_rows, long_rows)


def picked_from(stretch: Value, index: Value) -> Value:
    """Lanes of the two vectors that lie there, on a processor that `can_permute`."""
    emit = stretch.emitter
    low, high = stretch.load(emit.vector), stretch.load(emit.vector, emit.target.vector_bytes)
    if emit.target.vector_bytes == 64:
        return emit.named("llvm.x86.avx512.vpermi2var.ps.512", emit.vector, low, index, high)
    low, high = (emit.named("llvm.x86.avx2.permps", emit.vector, half, index) for half in (low, high))
    return (index < emit.target.lanes).where(low, high)


def _fields(table: Value, number: Value, count: int) -> list[Value]:
    return [table.load(INDEX, (number * count + field) * INDEX_BYTES).to(WORD) for field in range(count)]


def transpose(work: KernelCall) -> None:
    """Between two packed matrices, a square of lanes x lanes at a time, in registers."""
    emit, block, source, destination = work.emit, work.block, work.access(0), work.operand(1)
    lanes, vector_bytes = emit.target.lanes, emit.target.vector_bytes
    with emit.range(block.columns) as column, emit.range(block.rows, step=lanes) as row:
        panel = (block.first_row + row) >> (lanes.bit_length() - 1)
        corner = (
            base_of(source, block) + panel * source.column_stride + (block.first_column + column) * lanes * vector_bytes
        )
        square = [corner.load(emit.vector, line * vector_bytes) for line in range(lanes)]
        for line, values in enumerate(transposed_square(square)):
            destination.at(row, column).store(values, line * vector_bytes)


def folded(low: Value, high: Value, count: int) -> Value:
    """The sum of each `count` neighbouring lanes."""
    even, odd = (low.shuffled(high, range(half, 2 * low.emitter.target.lanes, 2)) for half in (0, 1))
    total: Value = even + odd
    return total if count == 2 else folded(total, total, count // 2)


def transposed_square(square: list[Value]) -> list[Value]:
    lanes, half = len(square), len(square) // 2
    zipped = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        square = [square[line].shuffled(square[line + half], picks) for line in range(half) for picks in zipped]
    return square
