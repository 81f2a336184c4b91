"""Weight initializers. Each weight draws from the seed and its own key alone, so adding a layer changes no other."""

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
from nndsl.graph.expressions import UNIT, Read, Term
from nndsl.graph.ir import Init, Layer, Weight
from nndsl.graph.styles import Style
from nndsl.lower.axes import TimeAxis
from nndsl.lower.cell_axes import AxisLayout
from nndsl.lower.equations import Equations
from nndsl.lower.pairs import initial_pair_weights
from nndsl.lower.patterns import SparsePattern
from nndsl.lower.randomness import InitialDraws, generator
from nndsl.lower.variables import port_lengths
from nndsl.memory import check_memory
from nndsl.tensor.builder import Builder
from nndsl.tensor.interpreter import constant_value
from nndsl.tensor.program import SCALAR, Array, Tensor

LARGEST_DENSE_SPECTRUM = 1500  # units; above it, ARPACK replaces LAPACK's cubic solver
# Peak memory in NumPy and SciPy, for `check_memory`.
BYTES_TO_ORTHOGONALISE_AN_ENTRY = 48
SOLVER_BYTES_FOR_AN_ENTRY = 64
SOLVER_BYTES_FOR_A_UNIT = 2000


def initial_entries(weight: Weight, layer: Layer, pairs: SparsePattern | None, seed: int) -> Array:
    """The first entries of a weight of this layer. They are rounded to float32, so that every target starts alike."""
    assert weight.shape
    rng = generator(seed, weight.key)
    ports = len(weight.parts)
    style = weight.connection and weight.connection.style
    first = next(iter(weight.parts.values())).init
    if style and first.term:
        entries = initial_pair_weights(weight, first.term, pairs, rng)
    elif pairs:
        count = pairs.count
        fans = max(1, count / weight.shape[0]), max(1, count / ports / weight.shape[1])
        entries = _sample(first, (count,), fans, rng)
    else:
        axis = weight.port_axis
        lengths = port_lengths(weight.shape[axis], [part.channels for part in weight.parts.values()])
        blocks = []
        for (name, part), length in zip(weight.parts.items(), lengths, strict=True):
            shape = (*weight.shape[:axis], length, *weight.shape[axis + 1 :])
            if part.init.term is None:
                blocks.append(_sample(part.init, shape, (style or Style()).fans(shape), rng))
            else:
                values = _evaluated(part.init.term, weight.synapse or layer, name, rng)
                blocks.append(values.repeat(math.prod(shape) // len(values)).reshape(shape))  # at each position
        entries = np.concatenate(blocks, axis)
    if weight.within:
        entries = entries.clip(*weight.within)
    if weight.is_lateral:
        entries = _symmetrized(entries, pairs)
    if weight.radius:
        entries *= weight.radius / _spectral_radius(weight, entries, pairs)
        if first_outside(weight, entries, pairs) is not None:
            message = f"at a radius of {weight.radius:g}, the start of `{weight.key}` does not lie `within` its bounds"
            assert weight.connection
            raise ZooError(message, weight.connection.span, "widen them, or lower the `radius`")
    with np.errstate(over="ignore"):
        rounded = entries.astype(np.float32).ravel()
    if not np.isfinite(rounded).all():
        raise ZooError(f"the start of `{weight.key}` is too large for float32", hint="the largest is about 3e38")
    return rounded


def first_outside(weight: Weight, entries: Array, pairs: SparsePattern | None) -> int | None:
    """The first entry that breaks the weight's `within`, in float32, to which a bound such as 0.1 may have rounded."""
    if not weight.within:
        return None
    with np.errstate(over="ignore"):
        values, (low, high) = entries.astype(np.float32), np.array(weight.within, np.float32)
    outside = (values < low) | (values > high)
    if weight.is_lateral and not pairs:
        np.fill_diagonal(outside, False)
    return int(outside.argmax()) if outside.any() else None


def _evaluated(term: Term, layer: Layer, name: str, rng: np.random.Generator) -> Array:
    """An expression's value at each place of a param or a port, flat. It is lowered as any equation is, and folded."""
    build = Builder()
    axes = layer.cell.axes_of[name]
    layout = AxisLayout(layer.cell.axis_lengths((layer.shape or (1,))[0]), layer.cell.axes_of)
    random = InitialDraws(TimeAxis(build, ragged=False, streaming=False), name, SCALAR, rng=rng)

    def read(part: Read) -> Tensor:
        return layout.position(build, UNIT) if part.name == UNIT else build.tensor(layout.lengths[UNIT])

    equations = Equations(random.time_axis, SCALAR, read, random, layout)
    values = constant_value(layout.to_public(layout.filled(equations.along(term, axes), axes, axes), name))
    assert values is not None
    if not np.isfinite(values).all():
        hint = "look for a logarithm or a root of what may be 0 or less"
        raise ZooError(f"the first value of `{name}` is not always a finite number", layer.cell.spans[name], hint)
    return values.ravel()


def _symmetrized(entries: Array, pairs: SparsePattern | None) -> Array:
    if pairs is None:
        return np.asarray(np.triu(entries, 1) + np.triu(entries, 1).T)
    return np.where(pairs.rows < pairs.columns, entries, entries[np.lexsort((pairs.rows, pairs.columns))])


def _sample(init: Init, shape: tuple[int, ...], fans: tuple[float, float], rng: np.random.Generator) -> Array:
    match init.scheme:
        case "constant":
            return np.full(shape, init.numbers[0])
        case "normal":
            return rng.normal(0, init.numbers[0], shape)
        case "uniform":
            return rng.uniform(init.numbers[0], init.numbers[1], shape)
        case "orthogonal":
            rows = shape[0]
            columns = math.prod(shape[1:])
            purpose = f"an orthogonal start of {rows:,} by {columns:,}"
            check_memory(BYTES_TO_ORTHOGONALISE_AN_ENTRY * rows * columns, purpose, "choose another `init=`")
            with single_threaded_blas():
                basis, triangle = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
            basis *= np.sign(np.diag(triangle))  # makes the distribution uniform (Haar)
            return (basis if rows >= columns else basis.T).reshape(shape)
    # He et al. (2015) and Glorot and Bengio (2010), both in their uniform form.
    limit = math.sqrt(6 / (fans[0] if init.scheme == "he" else sum(fans)))
    return rng.uniform(-limit, limit, shape)


def _spectral_radius(weight: Weight, entries: Array, pairs: SparsePattern | None) -> float:
    from scipy.sparse import csgraph, csr_array, linalg

    assert weight.connection and weight.shape
    purpose = f"finding the radius of `{weight.key}`"
    check_memory(SOLVER_BYTES_FOR_AN_ENTRY * entries.size + SOLVER_BYTES_FOR_A_UNIT * weight.shape[0], purpose)
    whole = pairs.matrix(entries.copy()) if pairs else csr_array(entries)
    whole.eliminate_zeros()
    # Only units on a cycle give a non-zero eigenvalue; on the others a solver would find rounding noise.
    _, groups = csgraph.connected_components(whole, connection="strong")
    cyclic = np.flatnonzero((np.bincount(groups)[groups] > 1) | (whole.diagonal() != 0))
    core = whole[cyclic][:, cyclic]
    radius = 0.0
    with single_threaded_blas():
        if len(cyclic) > LARGEST_DENSE_SPECTRUM:
            # A random matrix has many eigenvalues close to its rim: ask for several, or the largest is missed.
            with suppress(linalg.ArpackNoConvergence):
                start = generator("spectrum").normal(size=len(cyclic))
                values = linalg.eigs(core, 24, ncv=120, v0=start, tol=1e-10, maxiter=500, return_eigenvectors=False)
                radius = np.abs(values).max()
        if len(cyclic) and not radius:
            check_memory(3 * 8 * len(cyclic) ** 2, purpose)  # three dense copies in float64
            radius = np.abs(np.linalg.eigvals(core.toarray())).max()
    if radius <= 1e-7 * np.abs(entries).max():  # 0, within float32's precision
        message = f"`{weight.key}` has no non-zero eigenvalue, so it cannot be scaled to a radius"
        raise ZooError(message, weight.connection.span, "raise its density, or choose another `init=`")
    return float(radius)


_limited: dict[int, tuple[threading.Lock, list[Any], list[None]]] = {}
"""A lock, the limits to undo, and an entry for each caller. Keyed by process id, so that a fork starts afresh."""


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limits BLAS to one thread, since LAPACK's bits vary with the count. If SciPy is needed, import it first.

    The limit holds for the whole process, so it is reference-counted: the last thread to leave lifts it.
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
def _libraries(with_scipy: bool) -> Any:  # the argument only keys the cache
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
