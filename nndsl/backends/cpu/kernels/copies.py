"""The kernels that only move values, and the shuffles that other kernels share with them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter
from nndsl.backends.cpu.codegen.emitter import BIT, Value
from nndsl.backends.cpu.codegen.records import CACHE_LINE, INDEX_BYTES, Pointer, Word

# How far ahead a copy prefetches: in shuffled examples, and along the lines of a square.
ROWS_AHEAD = 2
LINES_AHEAD = 3
ROWS_TOGETHER = 16
"""So many short rows share the decoding of each move."""
TAKE_PARTS = 16
"""The columns of a `Take` are so many equal parts of its tables, which threads can share out."""
WHOLE_MOVE, MASKED_MOVE, GATHERED_MOVE, SHUFFLED_MOVE = range(4)
MOVE_FIELDS = ("kind", "source", "target", "read_lanes", "written_lanes", "pattern")
"""32 bits each. `pattern` is an offset into `gathers` or, for a whole move, its number of vectors."""
SQUARE_FIELDS = ("source", "target", "width", "height")
"""32 bits each. A square is transposed: it has `width` lines in the source, and `height` in the target."""


class CopyTables(NamedTuple):
    """The moves and squares that copy one row. `copy_plans.py` plans them."""

    moves: Pointer
    move_count: Word
    gathers: Pointer  # the indexes of gathered and of shuffled moves
    squares: Pointer
    square_count: Word
    source_stride: Word  # from line to line of a square
    target_stride: Word
    is_short: Word  # whether a row has so few moves that several rows go through them together


class TakeArguments(NamedTuple):
    source: Access
    target: Access
    tables: CopyTables
    parts_shift: Word  # the stage has 2 ** this columns
    order: Access  # the number of the example that each row comes from
    example_stride: Word = 0
    bytes_to_fetch: Word = 0  # shuffled examples lie far apart, so their first bytes are prefetched


class TransposeArguments(NamedTuple):
    source: Access
    target: Access


def take(emit: BlockEmitter[TakeArguments]) -> None:
    """Interprets a table of moves for each row. It touches no byte outside the two arrays."""
    tables = emit.args.tables
    sources, targets, order = map(emit.grid, (emit.args.source, emit.args.target, emit.args.order))

    def mask(bits: Value) -> Value:
        return bits.to(ir.IntType(emit.lanes)).bits_as(ir.VectorType(BIT, emit.lanes))

    def share(count: Value) -> tuple[Value, Value]:
        """The end and the start of the block's part of a table."""
        first = emit.block.first_column
        return count * (first + emit.block.columns) >> emit.args.parts_shift, count * first >> emit.args.parts_shift

    def ends(row: Value) -> tuple[Value, Value]:
        return sources.at(row) + order.at(row).load() * emit.args.example_stride, targets.at(row)

    def moves(rows: Callable[[], AbstractContextManager[tuple[Value, Value]]]) -> None:
        with emit.range(*share(tables.move_count)) as number:
            kind, start, end, read, written, pattern = _fields(tables.moves, number, len(MOVE_FIELDS))

            def move(kind: int) -> None:
                with rows() as (source, destination):
                    here = source + start * emit.item_bytes
                    there = destination + end * emit.item_bytes
                    if kind == WHOLE_MOVE:
                        with emit.range(pattern * emit.vector_bytes, step=emit.vector_bytes) as offset:
                            there.store(here.load(emit.vector, offset), offset)
                    elif kind == MASKED_MOVE:
                        there.store_where(mask(written), here.load_where(mask(read)))
                    else:
                        index = tables.gathers.load(emit.indexes, pattern * INDEX_BYTES)
                        is_gathered = kind == GATHERED_MOVE
                        values = here.gather(index) if is_gathered else mask(read).where(permuted(here, index), 0)
                        there.store_where(mask(written), values)

            kinds = [WHOLE_MOVE, MASKED_MOVE, GATHERED_MOVE] + ([SHUFFLED_MOVE] if emit.target.can_permute else [])
            emit.switch(kind, {number: partial(move, number) for number in kinds})

    def short_rows() -> None:
        with emit.range(emit.block.rows, step=ROWS_TOGETHER) as first:

            @contextmanager
            def rows() -> Iterator[tuple[Value, Value]]:
                with emit.range((first + ROWS_TOGETHER).at_most(emit.block.rows), first) as row:
                    yield ends(row)

            moves(rows)

    def long_rows() -> None:
        with emit.range(emit.block.rows) as row:
            source, destination = ends(row)
            ahead, _ = ends((row + ROWS_AHEAD).at_most(emit.block.rows - 1))
            with emit.range(emit.args.bytes_to_fetch, step=CACHE_LINE) as offset:
                ahead.prefetch(offset)
            moves(lambda: nullcontext((source, destination)))
            squares(source, destination)

    def squares(source: Value, destination: Value) -> None:
        with emit.range(*share(tables.square_count)) as number:
            start, end, width, height = _fields(tables.squares, number, len(SQUARE_FIELDS))
            read, written = (mask((emit.constant(1) << count) - 1) for count in (height, width))
            here = source + start * emit.item_bytes
            there = destination + end * emit.item_bytes
            starts = [here + (width - 1).at_most(line) * tables.source_stride for line in range(emit.lanes)]
            for address in starts:  # the hardware prefetcher does not follow so many streams
                address.prefetch(LINES_AHEAD * CACHE_LINE)
            lines = [address.load_where(read) for address in starts]
            for line, values in enumerate(transposed_square(lines)):
                with emit.when(height > line):
                    (there + tables.target_stride * line).store_where(written, values)

    emit.either(tables.is_short > 0, short_rows, long_rows)


def _fields(table: Value, number: Value, count: int) -> list[Value]:
    return [table.load_index(number * count + field) for field in range(count)]


def transpose(emit: BlockEmitter[TransposeArguments]) -> None:
    """Between two packed matrices, a square of lanes x lanes at a time, in registers."""
    source = emit.args.source
    target = emit.grid(emit.args.target)
    lanes = emit.lanes
    with emit.range(emit.block.columns) as column, emit.range(emit.block.rows, step=lanes) as row:
        panel = emit.base(source) + ((emit.block.first_row + row) >> (lanes.bit_length() - 1)) * source.column_stride
        corner = panel + (emit.block.first_column + column) * lanes * emit.vector_bytes
        square = [corner.load(emit.vector, line * emit.vector_bytes) for line in range(lanes)]
        for line, values in enumerate(transposed_square(square)):
            target.at(row, column).store(values, line * emit.vector_bytes)


def horizontal_add(low: Value, high: Value, count: int) -> Value:
    """The sum of each `count` neighbouring lanes of two vectors."""
    even, odd = (low.shuffled(high, range(half, 2 * low.emitter.lanes, 2)) for half in (0, 1))
    total: Value = even + odd
    return total if count == 2 else horizontal_add(total, total, count // 2)


def transposed_square(square: list[Value]) -> list[Value]:
    """Transposes lanes x lanes values by rounds of perfect shuffles, which zip the top half with the bottom."""
    lanes = len(square)
    half = len(square) // 2
    zipped = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        square = [square[line].shuffled(square[line + half], picks) for line in range(half) for picks in zipped]
    return square


def lane_totals(vectors: list[Value]) -> Value:
    """From a vector for each lane to one whose lane n is the sum of the lanes of vector n."""
    while len(vectors) > 1:
        vectors = [horizontal_add(low, high, 2) for low, high in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def permuted(pair: Value, index: Value) -> Value:
    """Picks lanes by an index from the two vectors at an address, on a processor that `can_permute`."""
    emit = pair.emitter
    low = pair.load(emit.vector)
    high = pair.load(emit.vector, emit.vector_bytes)
    if emit.vector_bytes == 64:
        return emit.named("llvm.x86.avx512.vpermi2var.ps.512", emit.vector, low, index, high)
    low, high = (emit.named("llvm.x86.avx2.permps", emit.vector, half, index) for half in (low, high))
    return (index < emit.lanes).where(low, high)
