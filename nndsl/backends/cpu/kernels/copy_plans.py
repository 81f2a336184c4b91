"""Plans the cheapest copies that make a `Take`: whole vectors, permutes, transposes in registers, and gathers."""

import numpy as np

from nndsl.backends.cpu.codegen.records import index_table
from nndsl.backends.cpu.kernels.copies import GATHERED_MOVE, MASKED_MOVE, SHUFFLED_MOVE, WHOLE_MOVE, CopyTables
from nndsl.backends.cpu.target import Target
from nndsl.memory import check_table
from nndsl.passes.layout import layout_of, round_up
from nndsl.passes.primitives import Concatenate, CopyOut
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Take
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.views import view_of

# In place of a source: the target gets 0; it may get anything; or a transposed square has filled it.
ZERO, UNUSED, SQUARED = range(-1, -4, -1)
SMALLEST_SQUARE = 12
"""In values. Fewer are not worth a whole transpose."""
MOST_PASSES = 6
"""The permutes that may make one vector. More cost as much as a gather."""
FAR = 16
"""The pass of a lane that none of them serves."""
PASSES_PER_SQUARE = 3
"""A transpose costs as much as so many permutes for each vector."""
LONGEST_RUN = 32
"""In vectors, so that threads can still share out a long row."""
MOVES_IN_A_SHORT_ROW = 4


def copy_tables(tensor: Tensor, operand: int, target: Target) -> CopyTables:
    """For one operand of a `Take`. Only a `Concatenate` has several, of which the first also writes the zeros."""
    take = tensor.primitive
    assert isinstance(take, Take)
    index = (take.others[operand - 1] if operand and isinstance(take, Concatenate) else take.index).values
    lanes = target.lanes
    origin = view_of(tensor.operands[operand]).base
    source, destination = (layout_of(x, lanes) for x in (origin, tensor))
    check_table(destination.size + 3 * index.size)
    wanted: Array = np.full(round_up(destination.size, lanes), UNUSED)  # for each place of the target, its source
    places = destination.offsets(np.arange(len(index))[:, None], np.arange(index.shape[1]))
    sources = source.offsets(*np.divmod(index, origin.type.channels))
    wanted[places] = np.where(index < 0, UNUSED if operand else ZERO, sources)
    last_pair = source.size - 2 * lanes if target.can_permute else -1
    _, passes = _passes(wanted.reshape(-1, lanes), last_pair)
    has_few_passes = passes.max(1).mean() < PASSES_PER_SQUARE
    squares, across, down = _squares(wanted[: 0 if has_few_passes else None], lanes)
    lane = np.arange(lanes)
    for line in lane:
        _, starts, widths, _ = squares[squares[:, 3] > line].T
        wanted[((starts + line * down)[:, None] + lane)[lane < widths[:, None]]] = SQUARED
    may_overread = not isinstance(origin.primitive, Input)  # the caller's arrays have no padding
    may_overwrite = not (operand or isinstance(take, CopyOut))
    moves, gathers = _moves(wanted.reshape(-1, lanes), last_pair, may_overread, may_overwrite)
    is_short = len(moves) <= MOVES_IN_A_SHORT_ROW and not len(squares)
    moves = moves if is_short else _in_runs(moves, lanes)
    tables = index_table(moves), len(moves), index_table(gathers), index_table(squares), len(squares)
    return CopyTables(*tables, across * target.item_bytes, down * target.item_bytes, is_short)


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
