"""The kernels that only move values, the shuffles that other kernels share with them, and the planning of a copy."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter
from nndsl.backends.cpu.codegen.emitter import BIT, Value
from nndsl.backends.cpu.codegen.records import CACHE_LINE, INDEX_BYTES, Pointer, Slice, Word, index_table
from nndsl.backends.cpu.target import Target
from nndsl.memory import check_table
from nndsl.passes.layout import Layout, layout_of, round_up
from nndsl.passes.primitives import Concatenate, CopyOut
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Take
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.views import view_of

# How far ahead a copy prefetches: in shuffled examples, and along the lines of a square.
ROWS_AHEAD = 2
LINES_AHEAD = 3
ROWS_TOGETHER = 16
"""The short rows that share the decoding of each move."""
TAKE_PARTS = 16
"""The columns of a `Take` are so many equal parts of its tables, which threads can share out."""
WHOLE_MOVE, MASKED_MOVE, GATHERED_MOVE, SHUFFLED_MOVE = range(4)
MOVE_FIELDS = ("kind", "source", "target", "read_lanes", "written_lanes", "pattern")
"""A move has 32 bits for each. `pattern` is an offset into `gathers` or, for a whole move, its number of vectors."""
SQUARE_FIELDS = ("source", "target", "width", "height")
"""Likewise. A square is transposed: it has `width` lines in the source, and `height` in the target."""
# In place of a source: the target gets 0; it may get anything; or a transposed square has filled it.
ZERO, UNUSED, SQUARED = range(-1, -4, -1)
SMALLEST_SQUARE = 12
"""A square of fewer values is not worth a whole transpose."""
MOST_PASSES = 6
"""The permutes that may make one vector. More cost as much as a gather."""
FAR = 16
"""The pass of a lane that none of them serves."""
PASSES_PER_SQUARE = 3
"""A transpose costs as much as so many permutes for each vector."""
LONGEST_RUN = 32
"""The most vectors in one move, so that threads can still share out a long row."""
MOVES_IN_A_SHORT_ROW = 4
LARGEST_SHARED_COPY = 2**14
"""Up to so many values, equal copies are planned once, as those of a repeated block are. Larger plans are not kept."""
LARGEST_PLANNED_SHUFFLE = 2**16
"""A longer row with no order, such as a sparse weight's, gets plain gathers: a search for better would take seconds."""


class CopyTables(NamedTuple):
    """The moves and squares that copy one row. `copy_tables` plans them."""

    moves: Slice
    gathers: Pointer  # the indexes of gathered and of shuffled moves
    squares: Slice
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
    prefetched_bytes: Word = 0  # shuffled examples lie far apart, so their first bytes are prefetched


class StackArguments(NamedTuple):
    sources: Pointer  # an `Access` for each column of the stage
    target: Access
    width: Word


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
        """The start and the end of the block's part of a table."""
        first = emit.block.first_column
        return count * first >> emit.args.parts_shift, count * (first + emit.block.columns) >> emit.args.parts_shift

    def ends(row: Value) -> tuple[Value, Value]:
        return sources.at(row) + order.at(row).load() * emit.args.example_stride, targets.at(row)

    def moves(rows: Callable[[], AbstractContextManager[tuple[Value, Value]]]) -> None:
        with emit.range(*share(tables.moves.length)) as number:
            kind, start, end, read, written, pattern = _fields(tables.moves.start, number, len(MOVE_FIELDS))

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
                with emit.range(first, (first + ROWS_TOGETHER).at_most(emit.block.rows)) as row:
                    yield ends(row)

            moves(rows)

    def long_rows() -> None:
        with emit.range(emit.block.rows) as row:
            source, destination = ends(row)
            ahead, _ = ends((row + ROWS_AHEAD).at_most(emit.block.rows - 1))
            with emit.range(emit.args.prefetched_bytes, step=CACHE_LINE) as offset:
                ahead.prefetch(offset)
            moves(lambda: nullcontext((source, destination)))
            squares(source, destination)

    def squares(source: Value, destination: Value) -> None:
        with emit.range(*share(tables.squares.length)) as number:
            start, end, width, height = _fields(tables.squares.start, number, len(SQUARE_FIELDS))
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


def stack(emit: BlockEmitter[StackArguments]) -> None:
    width = emit.args.width
    item = emit.item_bytes
    with emit.each_vector() as (row, column):
        source = emit.grid(emit.args.sources.record(Access, emit.block.first_column + column)).at(row)
        target = emit.grid(emit.args.target).at(row, column)
        with emit.range(width, step=emit.lanes) as place:
            (target + place * item).store_first(width - place, source.load(emit.vector, place * item))


def transpose(emit: BlockEmitter[TransposeArguments]) -> None:
    """Transposes a packed matrix, a square of lanes x lanes at a time, in registers."""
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
    total = low.pair_sums(high)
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
    """Takes a vector for each lane, and gives one whose lane n is the sum of the lanes of vector n."""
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


def copy_tables(tensor: Tensor, operand: int, target: Target) -> CopyTables:
    """Plans the cheapest moves for one operand of a `Take`: whole vectors, permutes, transposes, and gathers.

    Only a `Concatenate` has several operands, of which the first also writes the zeros.
    """
    take = tensor.primitive
    assert isinstance(take, Take)
    index = (take.others[operand - 1] if operand and isinstance(take, Concatenate) else take.index).values
    origin = view_of(tensor.operands[operand]).base
    source, destination = (layout_of(x, target.lanes) for x in (origin, tensor))
    check_table(destination.size + 3 * index.size)
    may_overread = not isinstance(origin.primitive, Input)  # the caller's arrays have no padding
    may_overwrite = not (operand or isinstance(take, CopyOut))
    copy = _Copy(origin.type.channels, source, destination, bool(operand), may_overread, may_overwrite, target)
    if index.size > LARGEST_PLANNED_SHUFFLE and may_overwrite and len(index) == 1 and _is_shuffled(index[0]):
        return _gathered(index[0], copy)
    if index.size > LARGEST_SHARED_COPY:
        return _planned(index, copy)
    return _planned_once(index.astype(np.int64).tobytes(), len(index), copy)


class _Copy(NamedTuple):
    """All that the plan of a copy depends on, beside its index."""

    channels: int  # of the source
    source: Layout
    destination: Layout
    keeps_others: bool  # it writes no zeros
    may_overread: bool
    may_overwrite: bool
    target: Target


@lru_cache(64)
def _planned_once(index: bytes, positions: int, copy: _Copy) -> CopyTables:
    return _planned(np.frombuffer(index, np.int64).reshape(positions, -1), copy)


def _planned(index: Array, copy: _Copy) -> CopyTables:
    channels, source, destination, keeps_others, may_overread, may_overwrite, target = copy
    lanes = target.lanes
    wanted: Array = np.full(round_up(destination.size, lanes), UNUSED)  # for each place of the target, its source
    places = destination.offsets(np.arange(len(index))[:, None], np.arange(index.shape[1]))
    sources = source.offsets(*np.divmod(index, channels))
    wanted[places] = np.where(index < 0, UNUSED if keeps_others else ZERO, sources)
    last_pair = source.size - 2 * lanes if target.can_permute else -1
    _, passes = _passes(wanted.reshape(-1, lanes), last_pair)
    has_few_passes = passes.max(1).mean() < PASSES_PER_SQUARE
    squares, across, down = _squares(wanted[: 0 if has_few_passes else None], lanes)
    lane = np.arange(lanes)
    for line in lane:
        _, starts, widths, _ = squares[squares[:, 3] > line].T
        wanted[((starts + line * down)[:, None] + lane)[lane < widths[:, None]]] = SQUARED
    moves, gathers = _moves(wanted.reshape(-1, lanes), last_pair, may_overread, may_overwrite)
    is_short = len(moves) <= MOVES_IN_A_SHORT_ROW and not len(squares)
    moves = moves if is_short else _in_runs(moves, lanes)
    tables = Slice(index_table(moves), len(moves)), index_table(gathers), Slice(index_table(squares), len(squares))
    return CopyTables(*tables, across * target.item_bytes, down * target.item_bytes, is_short)


def _is_shuffled(index: Array) -> bool:
    """Whether, in a sample, neighbours come from far apart and at no common stride."""
    strides = np.diff(index[len(index) // 2 :][:LARGEST_SHARED_COPY])
    return bool(np.median(np.abs(strides)) > 2 * FAR and np.mean(strides == _commonest(strides)) < 0.5)


def _gathered(index: Array, copy: _Copy) -> CopyTables:
    """One row, all by gathers."""
    lanes = copy.target.lanes
    sources = np.where(index < 0, ZERO, copy.source.offsets(*np.divmod(index, copy.channels)))
    starts = np.arange(0, len(index), lanes)
    moves = np.stack(np.broadcast_arrays(GATHERED_MOVE, 0, starts, 0, 2**lanes - 1, starts), 1)
    gathers = index_table(np.pad(sources, (0, -len(index) % lanes), constant_values=ZERO))
    return CopyTables(Slice(index_table(moves), len(moves)), gathers, Slice(None, 0), 0, 0, is_short=False)


def _passes(wanted: Array, last_pair: int) -> tuple[Array, Array]:
    """Each pass permutes a pair of vectors. Gives where those pairs start, and the pass that serves each lane."""
    starts = np.zeros((len(wanted), MOST_PASSES), int)
    passes = np.where(wanted < 0, 0, FAR)
    pending = np.arange(len(wanted) * (last_pair >= 0))
    for number in range(MOST_PASSES):
        sources = wanted[pending]
        waits = passes[pending] == FAR
        starts[pending, number] = np.where(waits, sources, last_pair).min(1, initial=last_pair)
        is_served = waits & (sources < starts[pending, number, None] + 2 * wanted.shape[1])
        passes[pending] = np.where(is_served, number, passes[pending])
        pending = pending[(waits & ~is_served).any(1)]
    return starts, passes


def _moves(wanted: Array, last_pair: int, may_overread: bool, may_overwrite: bool) -> tuple[Array, Array]:
    """The cheapest kind of move for each vector of the target, as rows of `MOVE_FIELDS`; and their indexes."""
    lanes = wanted.shape[1]
    targets = np.flatnonzero((wanted >= ZERO).any(1))
    wanted = wanted[targets]
    read = wanted >= 0
    written = wanted >= (UNUSED if may_overwrite else ZERO)
    starts = np.where(read, wanted - np.arange(lanes), -lanes).max(1)
    in_a_row = (~read | (wanted == starts[:, None] + np.arange(lanes))).all(1)
    is_whole = in_a_row & (read | ((wanted == UNUSED) & may_overread)).all(1) & written.all(1) & (starts >= 0)
    pairs, passes = _passes(wanted, last_pair)
    is_shuffled = ~in_a_row & (passes < FAR).all(1)
    kinds = np.select([is_whole, in_a_row, is_shuffled], [WHOLE_MOVE, MASKED_MOVE, SHUFFLED_MOVE], GATHERED_MOVE)
    passes[~is_shuffled] = 0
    pairs[:, 0] = np.select([in_a_row, is_shuffled], [starts, pairs[:, 0]])
    vectors, numbers = np.nonzero(np.arange(MOST_PASSES) <= passes.max(1, keepdims=True))
    starts = pairs[vectors, numbers]
    is_mine = passes[vectors] == numbers[:, None]
    is_indexed = ~in_a_row[vectors]
    read = read[vectors] & is_mine
    written = written[vectors] & is_mine
    bits = 1 << np.arange(lanes)
    indexes = np.where(read, wanted[vectors] - starts[:, None], ZERO)[is_indexed]
    patterns = np.zeros(len(vectors), int)
    indexes, patterns[is_indexed] = _without_repeats(indexes)
    patterns = np.where(is_whole[vectors], 1, patterns * lanes)
    moves = kinds[vectors], starts, targets[vectors] * lanes, read @ bits, written @ bits, patterns
    return np.stack(moves, 1), indexes


def _in_runs(moves: Array, lanes: int) -> Array:
    """Whole vectors that follow each other on both sides become one move."""
    if not len(moves):
        return moves
    is_whole = moves[:, 0] == WHOLE_MOVE
    goes_on = is_whole[1:] & is_whole[:-1] & (np.diff(moves[:, 1:3], axis=0) == lanes).all(1)
    firsts, lengths = _runs(goes_on, LONGEST_RUN)
    runs = moves[firsts]
    runs[:, -1] = np.where(is_whole[firsts], lengths, runs[:, -1])
    return runs


def _without_repeats(rows: Array) -> tuple[Array, Array]:
    """The different rows, and the number of each row among them."""
    _, firsts, numbers = np.unique(rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel(), True, True)
    return rows[firsts], numbers


def _squares(wanted: Array, lanes: int) -> tuple[Array, int, int]:
    """Finds transposed squares, as rows of `SQUARE_FIELDS`, and their two strides.

    In a square, neighbours in the target lie `across` apart in the source, and neighbours in the source `down` apart.
    """
    places = np.flatnonzero(wanted >= 0)
    none = (np.zeros((0, 4), int), 0, 0)
    sources = wanted[places]
    adjacent = np.diff(places) == 1
    across = _commonest(np.diff(sources)[adjacent])
    if across <= 1:
        return none
    by_source = np.argsort(sources, kind="stable")
    if (down := _commonest(np.diff(places[by_source])[np.diff(sources[by_source]) == 1])) <= 1:
        return none
    first, widths = _runs(adjacent & (np.diff(sources) == across), lanes)
    targets = places[first]
    sources = sources[first]
    order = np.lexsort((sources, targets - sources * down, widths))
    targets, sources, widths = np.stack([targets, sources, widths])[:, order]
    first, heights = _runs((np.diff(targets) == down) & (np.diff(sources) == 1) & (np.diff(widths) == 0), lanes)
    squares = np.stack([sources[first], targets[first], widths[first], heights], 1)
    squares = squares[(heights * widths[first] >= SMALLEST_SQUARE) & (heights > 1)]
    return squares[np.argsort(squares[:, 1])], across, down


def _commonest(numbers: Array) -> int:
    values, counts = np.unique(numbers, return_counts=True)
    return int(values[counts.argmax()]) if len(values) else 0


def _runs(goes_on: Array, most: int) -> tuple[Array, Array]:
    """The starts and lengths of runs of at most so many entries, where `goes_on[n]` joins entry n to the next."""
    numbers = np.arange(len(goes_on) + 1)
    run_starts = np.maximum.accumulate(np.where(np.append(False, goes_on), 0, numbers))
    starts = np.flatnonzero((numbers - run_starts) % most == 0)
    return starts, np.diff(starts, append=len(numbers))
