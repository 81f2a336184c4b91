"""Finds the cheapest moves that make a `Take`: whole vectors, shuffles, squares turned in registers, gathers."""

from typing import NamedTuple

import numpy as np

from nndsl.backends.cpu.machine import Machine
from nndsl.backends.cpu.records import GATHERED_MOVE, MASKED_MOVE, SHUFFLED_MOVE, WHOLE_MOVE
from nndsl.schedule.layout import round_up
from nndsl.tensor.program import Array

ZERO, UNUSED = -1, -2
SMALLEST_SQUARE = 12


class Routes(NamedTuple):
    """As `TakeDetails` has them. Offsets count elements."""

    moves: Array
    gathers: Array
    squares: Array
    source_stride: int
    target_stride: int


def routes(wanted: Array, machine: Machine, source_size: int, may_overread: bool, may_overwrite: bool) -> Routes:
    """`wanted` holds, for each place of the target, its place in the source, `ZERO` or `UNUSED`."""
    lanes = machine.lanes
    left = np.pad(wanted, (0, round_up(len(wanted), lanes) - len(wanted)), constant_values=UNUSED)
    last_stretch = source_size - 2 * lanes if machine.can_shuffle else -1
    is_near = _stretch_of(left.reshape(-1, lanes), last_stretch) >= 0
    squares, across, down = _squares(wanted[: 0 if is_near.all() else None], lanes)
    lane = np.arange(lanes)
    for line in lane:
        _, starts, widths, _ = squares[squares[:, 3] > line].T
        left[((starts + line * down)[:, None] + lane)[lane < widths[:, None]]] = UNUSED
    return Routes(*_moves(left.reshape(-1, lanes), last_stretch, may_overread, may_overwrite), squares, across, down)


def _stretch_of(wanted: Array, last: int) -> Array:
    """Where two vectors of the source start that hold all that each vector wants; or a negative number."""
    starts = np.where(wanted < 0, last, wanted).min(1, initial=last)
    return np.where(wanted.max(1) < starts + 2 * wanted.shape[1], starts, -1)


def _moves(wanted: Array, last_stretch: int, may_overread: bool, may_overwrite: bool) -> tuple[Array, Array]:
    lanes, targets = wanted.shape[1], np.flatnonzero((wanted != UNUSED).any(1))
    wanted = wanted[targets]
    read, written = wanted >= 0, (wanted != UNUSED) | may_overwrite
    starts = np.where(read, wanted - np.arange(lanes), -lanes).max(1)
    in_a_row = (~read | (wanted == starts[:, None] + np.arange(lanes))).all(1)
    is_whole = in_a_row & (read | ((wanted == UNUSED) & may_overread)).all(1) & written.all(1) & (starts >= 0)
    stretches = _stretch_of(wanted, last_stretch)
    kinds = np.select([is_whole, in_a_row, stretches >= 0], [WHOLE_MOVE, MASKED_MOVE, SHUFFLED_MOVE], GATHERED_MOVE)
    starts = np.where(in_a_row, starts, np.maximum(stretches, 0))
    indexes, bits = np.where(read, wanted - starts[:, None], ZERO)[~in_a_row], 1 << np.arange(lanes)
    indexes, numbers = np.unique(indexes, axis=0, return_inverse=True)
    patterns = np.zeros(len(wanted), int)
    patterns[~in_a_row] = numbers.ravel() * lanes
    return np.stack([kinds, starts, targets * lanes, read @ bits, written @ bits, patterns], 1), indexes


def _squares(wanted: Array, lanes: int) -> tuple[Array, int, int]:
    """Where neighbours in the target lie `across` apart in the source, and neighbours in the source `down` apart."""
    places, none = np.flatnonzero(wanted >= 0), (np.zeros((0, 4), int), 0, 0)
    sources, adjacent = wanted[places], np.diff(places) == 1
    across = _commonest(np.diff(sources)[adjacent])
    if across <= 1:
        return none
    by_source = np.argsort(sources, kind="stable")
    if (down := _commonest(np.diff(places[by_source])[np.diff(sources[by_source]) == 1])) <= 1:
        return none
    first, widths = _stretches(adjacent & (np.diff(sources) == across), lanes)
    targets, sources = places[first], sources[first]
    order = np.lexsort((sources, targets - sources * down, widths))
    targets, sources, widths = targets[order], sources[order], widths[order]
    first, heights = _stretches((np.diff(targets) == down) & (np.diff(sources) == 1) & (np.diff(widths) == 0), lanes)
    squares = np.stack([sources[first], targets[first], widths[first], heights], 1)
    squares = squares[(heights * widths[first] >= SMALLEST_SQUARE) & (heights > 1)]
    return squares[np.argsort(squares[:, 1])], across, down


def _commonest(numbers: Array) -> int:
    values, counts = np.unique(numbers, return_counts=True)
    return int(values[counts.argmax()]) if len(values) else 0


def _stretches(goes_on: Array, most: int) -> tuple[Array, Array]:
    """The starts and lengths of runs of at most so many entries, where `goes_on[n]` joins entry n to the next."""
    numbers = np.arange(len(goes_on) + 1)
    run_starts = np.maximum.accumulate(np.where(np.append(False, goes_on), 0, numbers))
    starts = np.flatnonzero((numbers - run_starts) % most == 0)
    return starts, np.diff(starts, append=len(numbers))
