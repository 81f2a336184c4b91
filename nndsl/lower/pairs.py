"""Draws the pairs of a `random` arrow, and works out expressions at pairs, in memory that is in proportion to them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nndsl.errors import ZooError, located
from nndsl.graph.expressions import PAIR, SOURCE, TARGET, UNIT, Apply, Read, Term, walk
from nndsl.graph.ir import Weight
from nndsl.graph.pairs import differs_by_pair
from nndsl.graph.scope import LONGEST_DELAY
from nndsl.graph.styles import Random
from nndsl.lower.axes import TimeAxis
from nndsl.lower.equations import Equations
from nndsl.lower.patterns import SparsePattern
from nndsl.lower.randomness import InitialDraws, generator
from nndsl.lower.variables import port_lengths
from nndsl.memory import check_memory
from nndsl.tensor.builder import Builder
from nndsl.tensor.interpreter import constant_value
from nndsl.tensor.program import Array, Tensor, matrix

MOST_SHUFFLED = 1_000_000  # pairs that NumPy's `choice` draws: it may shuffle 50 places for each
BYTES_TO_CHOOSE_A_PAIR = 24  # its place, twice while the surplus is dropped, and its column
VALUES_AT_ONCE = 2**22  # of all the parts of an expression, for one block of pairs: 32 MB
ROUNDING_OF_A_CHANCE = 1e-9  # by which it may pass 0 or 1
MOST_DISTINCT_DELAYS = 1000  # of one arrow: its programs read the source once for each


def initial_pattern(weight: Weight, seed: int) -> SparsePattern | None:
    """The pairs that a `random` connection joins, with their delays; None for any other weight."""
    if not (weight.connection and weight.shape and isinstance(style := weight.connection.style, Random)):
        return None
    rng = generator(seed, weight.key, "pairs")
    rows, columns = weight.shape
    count = weight.count or 0
    _check_room(weight, count)
    if style.chance:
        with located(weight.connection.span):
            places = _by_chance(weight, style.chance, rng)
    elif weight.is_lateral:
        places = _mirrored(*_below_diagonal(rows, count, rng), rows)
    elif style.by_units:
        places = np.add.outer(np.arange(rows) * columns, _subset(columns, style.chosen(columns), rng)).ravel()
    else:
        places = _subset(rows * columns, count, rng)
    return initial_delays(weight, SparsePattern.at_places(places, weight.shape), seed)


def initial_delays(weight: Weight, pairs: SparsePattern, seed: int) -> SparsePattern:
    """The pattern with a delay for each pair, if its arrow has those."""
    if not (weight.connection and (term := weight.connection.pair_delays)):
        return pairs
    steps = _at_pairs(weight, term, pairs, generator(seed, weight.key, "delays"))
    with located(weight.connection.span):
        return with_delays(pairs, steps, weight.key)


def initial_pair_weights(weight: Weight, term: Term, pairs: SparsePattern | None, rng: np.random.Generator) -> Array:
    """The entries that an expression in `init=` gives to these pairs or, with no pattern, to all."""
    assert weight.connection and weight.shape
    entries = _at_pairs(weight, term, pairs, rng)
    if weight.is_lateral and not pairs:  # the diagonal is no pair, so `1 / (source - target)` may stand
        entries[:: weight.shape[1] + 1] = 0
    if not (is_finite := np.isfinite(entries)).all():
        first = int(is_finite.argmin())
        target, source = (pairs.rows[first], pairs.columns[first]) if pairs else divmod(first, weight.shape[1])
        message = f"`{weight.key}` would start at {entries[first]:g} for source {source:,} and target {target:,}"
        raise ZooError(message, weight.connection.span, "look for a division by 0, or a root of less than 0")
    return entries if pairs else entries.reshape(weight.shape)


def _at_pairs(weight: Weight, term: Term, pairs: SparsePattern | None, rng: np.random.Generator) -> Array:
    """A value for each entry, in float32, which is exact far beyond the longest delay."""
    assert weight.shape
    height, width = weight.shape
    starts = pairs.starts if pairs else np.arange(height + 1) * width
    values = np.empty(starts[-1], np.float32)
    size = _block_size(term)
    for top, units in _ports(weight):
        begin, end = starts[[top, top + units]].tolist()
        for first in range(begin, end, size):
            last = min(end, first + size)
            if pairs:
                rows, sources = pairs.rows_between(first, last), pairs.columns[first:last]
            else:
                rows, sources = np.divmod(np.arange(first, last), width)
            if weight.is_lateral:  # as with a chance, both directions have the value for `source < target`
                rows, sources = np.maximum(rows, sources), np.minimum(rows, sources)
            with np.errstate(over="ignore"):
                values[first:last] = _evaluated(term, rows[None] - top, sources[None], (units, width), rng)
    return values


def with_delays(pairs: SparsePattern, steps: Array, key: str) -> SparsePattern:
    """Checks the `steps`, which are in the order of the entries."""
    is_valid = (steps >= 1) & (steps <= np.int32(LONGEST_DELAY)) & (np.floor(steps) == steps)
    if not is_valid.all():
        first = int(is_valid.argmin())
        pair = f"source {pairs.columns[first]:,} and target {pairs.rows[first]:,}"
        hint = f"a delay is a whole number of steps, from 1 to {LONGEST_DELAY:,}"
        raise ZooError(f"`{key}` would have a delay of {float(steps[first]):,g} for {pair}", hint=hint)
    delayed = replace(pairs, delays=steps.astype(np.int32))
    if (count := len(delayed.distinct_delays)) > MOST_DISTINCT_DELAYS:
        message = f"`{key}` would have {count:,} different delays, and the limit is {MOST_DISTINCT_DELAYS:,}"
        raise ZooError(message, hint="round them more coarsely, or take longer steps")
    return delayed


def _by_chance(weight: Weight, chance: Term, rng: np.random.Generator) -> Array:
    """The places of the pairs that exist. Within a symmetric layer, the chance is that for `source < target`."""
    assert weight.shape
    columns = weight.shape[1]
    sources = np.arange(columns)[None]
    found: list[Array] = []
    count = 0
    for top, units in _ports(weight):
        height = max(1, _block_size(chance) // columns) if differs_by_pair(chance) else units
        for first in range(0, units, height):
            targets = np.arange(first, min(units, first + height))[:, None]
            chances = _evaluated(chance, targets, sources, (units, columns), rng)
            _check_chances(weight, chances, first)
            if chances.size == 1:
                drawn = rng.binomial(len(targets) * columns, chances.clip(0, 1).item())
                _check_room(weight, count + drawn)
                places = _subset(len(targets) * columns, drawn, rng)
            else:
                places = np.flatnonzero(rng.random((len(targets), columns)) < chances)
            found.append(places + (top + first) * columns)
            count += len(places)
            _check_room(weight, count)
    places = np.concatenate(found)
    if weight.is_lateral:
        places = _mirrored(*np.divmod(places[places % columns < places // columns], columns), columns)
    if not len(places):
        raise ZooError(f"`{weight.key}` has drawn no pair at all", hint="raise its chances")
    return places


def _check_chances(weight: Weight, chances: Array, first_target: int) -> None:
    is_valid = (chances >= -ROUNDING_OF_A_CHANCE) & (chances <= 1 + ROUNDING_OF_A_CHANCE)
    if not is_valid.all():
        target, source = divmod(int(is_valid.argmin()), chances.shape[1])
        value = chances[target, source]
        pair = f"source {source:,} and target {first_target + target:,}"
        hint = "look for 0 / 0, or a root of less than 0" if np.isnan(value) else "write `clip(..., 0, 1)` to bound it"
        raise ZooError(f"the chance of `{weight.key}` is {value:g} for {pair}, and must be from 0 to 1", hint=hint)


def _check_room(weight: Weight, count: int) -> None:
    check_memory(BYTES_TO_CHOOSE_A_PAIR * count, f"the pairs of `{weight.key}`")


def _ports(weight: Weight) -> Iterator[tuple[int, int]]:
    """The first row of each port, and its units."""
    assert weight.shape
    lengths = port_lengths(weight.shape[0], [part.channels for part in weight.parts.values()])
    return zip(np.cumsum([0, *lengths]).tolist(), lengths, strict=False)


def _block_size(term: Term) -> int:
    return VALUES_AT_ONCE // len(list(walk([term])))


class _PairEquations(Equations):
    """`source` and `target` are tables of numbers here, which broadcast as any two tensors do."""

    def _axes_of(self, part: Read | Apply) -> frozenset[str]:
        return frozenset({UNIT})

    def _read(self, read: Read) -> Tensor:
        return self.read(read)


def _evaluated(term: Term, targets: Array, sources: Array, sizes: tuple[int, int], rng: np.random.Generator) -> Array:
    """At the pairs that the two matrices broadcast to; of length 1 where it varies with neither. It is only folded."""
    build = Builder()
    known = {Read("axis", TARGET): build.constant(targets), Read("axis", SOURCE): build.constant(sources)}
    known |= {Read("context", axis): build.tensor(size) for axis, size in zip(PAIR, sizes, strict=True)}
    type_ = matrix(len(targets), sources.shape[1])
    random = InitialDraws(TimeAxis(build, ragged=False, streaming=False), "", type_, rng=rng)
    with np.errstate(all="ignore"):
        values = constant_value(_PairEquations(random.time_axis, type_, known.__getitem__, random).evaluate(term))
    assert values is not None
    return values


def _subset(available: int, count: int, rng: np.random.Generator) -> Array:
    """So many of the numbers below `available`, in order. Every such set is as likely as any other.

    For a large one, geometric gaps take each number with a chance that is slightly too high, which needs no sort.
    The surplus is then dropped at random.
    """
    if count <= MOST_SHUFFLED:
        return np.sort(rng.choice(available, count, replace=False))
    margin = 5 * math.isqrt(count)  # standard deviations, so that a second try is rare
    while True:
        places = rng.geometric(min(1, (count + margin) / available), count + 2 * margin)
        places[0] -= 1
        taken = int(np.searchsorted(np.cumsum(places, out=places), available))
        if count <= taken < len(places):
            return np.delete(places[:taken], rng.choice(taken, taken - count, replace=False))


def _below_diagonal(units: int, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows and columns of half of so many pairs, chosen by their triangular numbers."""
    below = units * (units - 1) // 2
    chosen = _subset(below, min(below, max(1, count // 2)), rng)
    rows = ((1 + np.sqrt(1 + 8.0 * chosen)) // 2).astype(int)
    return rows, chosen - rows * (rows - 1) // 2


def _mirrored(rows: Array, columns: Array, units: int) -> Array:
    return np.sort(np.concatenate([rows * units + columns, columns * units + rows]))
