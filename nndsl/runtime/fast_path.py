"""The fast path of a repeated call: an inline cache by shape, which skips the checks that those shapes have passed."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from nndsl.graph.ir import Graph, Layer
from nndsl.lower.axes import LENGTHS
from nndsl.lower.randomness import at_step
from nndsl.runtime.engine import CompiledProgram
from nndsl.runtime.fetches import Fetches
from nndsl.runtime.inputs.batch import as_input
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array, Extents

FEW_VALUES = 64
"""For fewer, Python's `min` and `max` are faster than NumPy's."""
Scalings = Mapping[str, Scaling]
FastPath = Callable[[Any, Any, Scalings, int], Any]
"""Takes the data, the lengths, the scaling and a stream's clock. Gives None if the values need the full checks."""


def cache_key(x: object, lengths: object = None, read: object = None) -> Hashable:
    """All that the full checks depend on, except the values. None for arguments that have no fast path."""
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


def fast_path_for(
    compiled: CompiledProgram,
    graph: Graph,
    extents: Extents,
    fetches: Fetches,
    seeds: Callable[[], Mapping[str, float]],
    state: Any = None,
    constants: Mapping[str, Array] | None = None,
    is_step: bool = False,
) -> FastPath | None:
    """None if there can be none. It goes on from a stream's `state`, and if it `is_step`, arrays have no time axis.

    `constants` are the inputs that are the same in every call.
    """
    if not extents.batch or graph.indexes or fetches.key_clocks:
        return None
    names = list(compiled.program.inputs)
    executable = compiled.executable
    dtype = compiled.dtype
    converters = {name: _converter(graph.layers[name], dtype) for name in names if name in graph.layers}
    outputs = compiled.program.outputs.values()
    shapes = [(extents.batch, *output.shape) if is_step else output.full_shape(extents) for output in outputs]
    scalar_names = set(names) - converters.keys() - {LENGTHS, *(constants or ())}
    shortest = max((graph.layers[name].shortest for name in converters), default=1)
    longest = min((x for name in converters if (x := graph.layers[name].longest)), default=None)

    def fast_path(x: Any, lengths: Any, scaling: Scalings, clock: int) -> Any:
        if longest and clock + extents.steps > longest:
            return None
        given: dict[str, Any] = dict(constants) if constants else {}
        for name, take in converters.items():
            given[name] = array = take(x[name] if type(x) is dict else x, scaling)
            if array is None:
                return None
        if lengths is not None:
            if scaling or lengths.shape != (extents.batch,):
                return None
            given[LENGTHS] = _whole_numbers(lengths, shortest, extents.steps, dtype)
            if given[LENGTHS] is None:
                return None
        if scalar_names:
            scalars = at_step(seeds(), clock) if state else seeds()
            for name in scalar_names:
                given[name] = np.array(scalars[name], dtype)
        results = executable.run([given[name] for name in names], extents, state, clock)
        return fetches.delivered(list(map(np.ndarray.reshape, results, shapes)) if is_step else results, scaling)

    if len(names) != 1 or not converters or fetches.as_dict or graph.layers[names[0]].cell.encoding == "tokens":
        return fast_path
    if longest:
        return fast_path
    quickest = executable.prepared(extents, shapes[0], state)

    def for_one_array(x: Any, lengths: Any, scaling: Scalings, clock: int) -> Any:
        if type(x) is dict or x.dtype is not dtype or not x.flags.c_contiguous or scaling or lengths is not None:
            return fast_path(x, lengths, scaling, clock)
        return quickest(x, clock)

    return for_one_array


def _converter(layer: Layer, dtype: np.dtype[Any]) -> Callable[[Array, Scalings], Array | None]:
    """A function that makes an input ready for the kernels, or gives None if its values need the full checks."""
    count = layer.sizes[0]

    def tokens(x: Array, scaling: Scalings) -> Array | None:
        return _whole_numbers(x, 0, count - 1, dtype)

    def numbers(x: Array, scaling: Scalings) -> Array | None:
        if x.dtype is dtype and x.flags.c_contiguous and not scaling:
            return x
        return as_input(layer.name, x, dtype, scaling.get(layer.name)) if x.dtype.kind in "biuf" else None

    return tokens if layer.cell.encoding == "tokens" else numbers


def _whole_numbers(x: Array, least: int, most: int, dtype: np.dtype[Any]) -> Array | None:
    if x.dtype.kind not in "iu":
        return None
    lowest, highest = (min(listed := x.ravel().tolist()), max(listed)) if x.size < FEW_VALUES else (x.min(), x.max())
    return x.astype(dtype, order="C") if least <= lowest and highest <= most else None
