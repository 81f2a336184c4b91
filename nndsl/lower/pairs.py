"""Draws the pairs of a `random` arrow, in memory that is in proportion to them."""

import math

import numpy as np

from nndsl.graph.ir import Weight
from nndsl.graph.styles import Random
from nndsl.lower.patterns import SparsePattern
from nndsl.lower.randomness import generator
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

MOST_SHUFFLED = 1_000_000  # pairs that NumPy's `choice` draws: it may shuffle 50 places for each
BYTES_TO_CHOOSE_A_PAIR = 24  # its place, twice while the surplus is dropped, and its column


def initial_pattern(weight: Weight, seed: int) -> SparsePattern | None:
    """The pairs that a `random` connection joins; None for any other weight."""
    if not (weight.connection and weight.shape and isinstance(style := weight.connection.style, Random)):
        return None
    rng = generator(seed, weight.key, "pairs")
    rows, columns = weight.shape
    count = style.weight_count(weight.shape)
    check_memory(BYTES_TO_CHOOSE_A_PAIR * count, f"the pairs of `{weight.key}`")
    if weight.is_lateral:
        places = _mirrored(*_below_diagonal(rows, count, rng), rows)
    elif style.by_units:
        places = np.add.outer(np.arange(rows) * columns, _subset(columns, style.chosen(columns), rng)).ravel()
    else:
        places = _subset(rows * columns, count, rng)
    return SparsePattern.at_places(places, weight.shape)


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
