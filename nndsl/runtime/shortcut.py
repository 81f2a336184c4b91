"""The quick way through a call that repeats: arrays of shapes that the full checks have already passed."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from nndsl.graph.ir import Graph, Layer
from nndsl.lower.randomness import at_step
from nndsl.lower.timeline import LENGTHS
from nndsl.runtime.batches import as_input
from nndsl.runtime.engine import Compiled
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.reading import Reading
from nndsl.tensor.program import Array, Extents

Scalings = Mapping[str, Scaling]
Shortcut = Callable[[Any, Any, Scalings, int], Any]
"""Takes the data, the lengths, the scaling and a stream's clock. Gives None if the values need the full checks."""


def signature(x: object, lengths: object = None, read: object = None) -> Hashable:
    """All that the full checks depend on, but for the values. None where that is not quickly said."""
    if not (lengths is None or type(lengths) is np.ndarray):
        return None
    if type(read) in (list, tuple) and all(type(name) is str for name in read):  # type: ignore[attr-defined]
        read = tuple(read)  # type: ignore[arg-type]
    elif not (read is None or type(read) is str):
        return None
    if type(x) is np.ndarray:
        return x.shape if lengths is None and read is None else (x.shape, lengths is None, read)
    if type(x) is dict and all(type(array) is np.ndarray for array in x.values()):
        return tuple((name, array.shape) for name, array in x.items()), lengths is None, read
    return None


def shortcut_for(
    compiled: Compiled,
    graph: Graph,
    extents: Extents,
    reading: Reading,
    seeds: Callable[[], Mapping[str, float]],
    state: Any = None,
) -> Shortcut | None:
    """With a stream's `state` it is for one step, and neither the data nor the results have an axis for time."""
    if not extents.batch or graph.indexes:
        return None
    names, executable, dtype = list(compiled.program.inputs), compiled.executable, compiled.dtype
    takers = {name: _taker(graph.layers[name], dtype) for name in names if name in graph.layers}
    outputs = compiled.program.outputs.values()
    shapes = [(extents.batch, *output.shape) if state else output.full_shape(extents) for output in outputs]
    has_scalars = bool(set(names) - takers.keys() - {LENGTHS})

    def shortcut(x: Any, lengths: Any, scaling: Scalings, clock: int) -> Any:
        given = {name: take(x[name] if type(x) is dict else x, scaling) for name, take in takers.items()}
        if lengths is not None:
            given[LENGTHS] = None if scaling else _lengths(lengths, extents, dtype)
        if any(array is None for array in given.values()):
            return None
        if has_scalars:
            scalars = at_step(seeds(), clock) if state else seeds()
            given |= {name: np.array(value, dtype) for name, value in scalars.items()}
        results = executable.run([given[name] for name in names], extents, state, clock)  # type: ignore[misc]
        return reading.delivered(list(map(np.ndarray.reshape, results, shapes)) if state else results, scaling)

    if len(names) != 1 or not takers or reading.as_dict or graph.layers[names[0]].cell.encoding == "tokens":
        return shortcut
    quickest = executable.prepared(extents, shapes[0], state)

    def for_one_array(x: Any, lengths: Any, scaling: Scalings, clock: int) -> Any:
        if type(x) is dict or x.dtype is not dtype or not x.flags.c_contiguous or scaling or lengths is not None:
            return shortcut(x, lengths, scaling, clock)
        return quickest(x, clock)

    return for_one_array


def _taker(layer: Layer, dtype: np.dtype[Any]) -> Callable[[Array, Scalings], Array | None]:
    def tokens(x: Array, scaling: Scalings) -> Array | None:
        fits = x.dtype.kind in "iu" and x.astype(np.uint64).max() < layer.sizes[0]
        return x.astype(dtype, order="C") if fits else None

    def numbers(x: Array, scaling: Scalings) -> Array | None:
        if x.dtype is dtype and x.flags.c_contiguous and not scaling:
            return x
        return as_input(layer.name, x, dtype, scaling.get(layer.name)) if x.dtype.kind in "biuf" else None

    return tokens if layer.cell.encoding == "tokens" else numbers


def _lengths(lengths: Array, extents: Extents, dtype: np.dtype[Any]) -> Array | None:
    if lengths.dtype.kind not in "iu" or lengths.shape != (extents.batch,):
        return None
    listed = lengths.tolist()
    return lengths.astype(dtype, order="C") if min(listed) >= 1 and max(listed) <= extents.steps else None
