"""Starting weights. Each comes from the seed and its own key alone, so adding a layer changes no other."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Init, Weight
from nndsl.graph.styles.dense import Random
from nndsl.graph.styles.spatial import Conv, Deconv
from nndsl.lower.randomness import generator
from nndsl.lower.storage import Pairs
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

LARGEST_DENSE_SPECTRUM = 1500
BYTES_TO_CHOOSE_A_PAIR, BYTES_TO_ORTHOGONALISE_AN_ENTRY = 48, 48
SOLVER_BYTES_FOR_AN_ENTRY, SOLVER_BYTES_FOR_A_UNIT = 64, 2000


def starting_pairs(weight: Weight, seed: int) -> Pairs | None:
    """The pairs that a `random` connection joins; None for any other weight."""
    if not (weight.connection and weight.shape and isinstance(style := weight.connection.style, Random)):
        return None
    random, (rows, columns) = generator(seed, weight.key, "pairs"), weight.shape
    # NumPy shuffles all the pairs to choose more than one in 50 of them.
    count, every = weight.count or 0, 0 if style.by_units else rows * columns
    check_memory(BYTES_TO_CHOOSE_A_PAIR * count + 8 * every * (count > every // 50), f"the pairs of `{weight.key}`")
    if weight.is_lateral:
        return _mirrored_pairs(rows, style.chosen(rows * columns), random)
    if style.by_units:
        chosen = np.sort(random.choice(columns, style.chosen(columns), replace=False))
        return Pairs(np.repeat(np.arange(rows), len(chosen)), np.tile(chosen, rows))
    return Pairs(
        *np.divmod(np.sort(random.choice(rows * columns, style.chosen(rows * columns), replace=False)), columns)
    )


def starting_entries(weight: Weight, pairs: Pairs | None, seed: int) -> Array:
    """Rounded to float32, so that every target starts from the same values."""
    assert weight.shape
    random, ports = generator(seed, weight.key), len(weight.parts)
    style = weight.connection and weight.connection.style
    if pairs:
        count, (rows, columns) = len(pairs.rows), weight.shape
        fans = max(1, count / rows), max(1, count / ports / columns)
        entries = _drawn(next(iter(weight.parts.values())).init, (count,), fans, random)
    else:
        axis = 1 if isinstance(style, Deconv) else 0
        shape = tuple(size // ports if number == axis else size for number, size in enumerate(weight.shape))
        fans = _fans(shape, style)
        entries = np.concatenate([_drawn(part.init, shape, fans, random) for part in weight.parts.values()], axis)
    if weight.is_lateral:
        entries = _mirrored(entries, pairs)
    if weight.radius:
        entries *= weight.radius / _spectral_radius(weight, entries, pairs)
    with np.errstate(over="ignore"):
        rounded = entries.astype(np.float32).ravel()
    if not np.isfinite(rounded).all():
        raise ZooError(f"the start of `{weight.key}` is too large for float32", hint="the largest is about 3e38")
    return rounded


def _mirrored_pairs(units: int, count: int, random: np.random.Generator) -> Pairs:
    below = units * (units - 1) // 2
    chosen = random.choice(below, min(below, max(1, count // 2)), replace=False)
    rows = ((1 + np.sqrt(1 + 8.0 * chosen)) // 2).astype(int)
    columns = chosen - rows * (rows - 1) // 2
    return Pairs(*np.divmod(np.sort(np.concatenate([rows * units + columns, columns * units + rows])), units))


def _mirrored(entries: Array, pairs: Pairs | None) -> Array:
    if pairs is None:
        return np.asarray(np.triu(entries, 1) + np.triu(entries, 1).T)
    return np.where(pairs.rows < pairs.columns, entries, entries[np.lexsort((pairs.rows, pairs.columns))])


def _fans(shape: tuple[int, ...], style: object) -> tuple[float, float]:
    """How many weights reach a unit, and how many leave one."""
    if len(shape) == 1:
        return 1, 1
    each_row, each_column = math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
    each_column //= style.groups if isinstance(style, Conv) else 1
    if isinstance(style, Deconv):
        strides = math.prod(style.stride) ** ((len(shape) - 2) // len(style.stride))
        return max(1, each_column / strides), each_row
    return each_row, each_column


def _drawn(init: Init, shape: tuple[int, ...], fans: tuple[float, float], random: np.random.Generator) -> Array:
    match init.scheme:
        case "constant":
            return np.full(shape, init.numbers[0])
        case "normal":
            return random.normal(0, init.numbers[0], shape)
        case "uniform":
            return random.uniform(init.numbers[0], init.numbers[1], shape)
        case "orthogonal":
            rows, columns = shape[0], math.prod(shape[1:])
            purpose = f"an orthogonal start of {rows:,} by {columns:,}"
            check_memory(BYTES_TO_ORTHOGONALISE_AN_ENTRY * rows * columns, purpose, "choose another `init=`")
            with one_thread():
                basis, triangle = np.linalg.qr(random.normal(size=(max(rows, columns), min(rows, columns))))
            basis *= np.sign(np.diag(triangle))
            return (basis if rows >= columns else basis.T).reshape(shape)
    limit = math.sqrt(6 / (fans[0] if init.scheme == "he" else sum(fans)))
    return random.uniform(-limit, limit, shape)


def _spectral_radius(weight: Weight, entries: Array, pairs: Pairs | None) -> float:
    from scipy.sparse import csgraph, csr_array, linalg

    assert weight.connection and weight.shape
    purpose = f"finding the radius of `{weight.key}`"
    check_memory(SOLVER_BYTES_FOR_AN_ENTRY * entries.size + SOLVER_BYTES_FOR_A_UNIT * weight.shape[0], purpose)
    whole = csr_array((entries, (pairs.rows, pairs.columns)), weight.shape) if pairs else csr_array(entries)
    whole.eliminate_zeros()
    # Only units on a cycle give a non-zero eigenvalue; on the others a solver would find rounding noise.
    _, groups = csgraph.connected_components(whole, connection="strong")
    cyclic = np.flatnonzero((np.bincount(groups)[groups] > 1) | (whole.diagonal() != 0))
    core, radius = whole[cyclic][:, cyclic], 0.0
    with one_thread():
        if len(cyclic) > LARGEST_DENSE_SPECTRUM:
            # A random matrix has many eigenvalues close to its rim: ask for several, or the largest is missed.
            with suppress(linalg.ArpackNoConvergence):
                start = generator("spectrum").normal(size=len(cyclic))
                values = linalg.eigs(core, 24, ncv=120, v0=start, tol=1e-10, maxiter=500, return_eigenvectors=False)
                radius = np.abs(values).max()
        if len(cyclic) and not radius:
            check_memory(3 * 8 * len(cyclic) ** 2, purpose)
            radius = np.abs(np.linalg.eigvals(core.toarray())).max()
    if radius <= 1e-7 * np.abs(entries).max():
        message = f"`{weight.key}` has no non-zero eigenvalue, so it cannot be scaled to a radius"
        raise ZooError(message, weight.connection.span, "raise its density, or choose another `init=`")
    return float(radius)


_limited: dict[int, tuple[threading.Lock, list[Any], list[None]]] = {}
"""By process, for a fork's sake: a lock, the limits to be undone, and an entry for each caller that relies on them."""


@contextmanager
def one_thread() -> Iterator[None]:
    """LAPACK's last bits vary with its thread count. SciPy brings its own, so import that first if it is needed.

    The limit holds for the whole process, so the last thread to leave lifts it.
    """
    lock, limits, callers = _limited.setdefault(os.getpid(), (threading.Lock(), [], []))
    with lock:
        limits.append(_libraries("scipy.linalg" in sys.modules).limit(limits=1))
        callers.append(None)
    try:
        yield
    finally:
        with lock:
            callers.pop()
            while limits and not callers:
                limits.pop().restore_original_limits()


@cache
def _libraries(with_scipy: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
