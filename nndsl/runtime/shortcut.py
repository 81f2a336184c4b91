"""The quick way through a call that repeats: one array, of a shape that the full checks have already passed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nndsl.graph.ir import Graph
from nndsl.lower.timeline import CLOCK
from nndsl.runtime.batches import as_input
from nndsl.runtime.engine import Compiled
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.reading import Reading
from nndsl.tensor.program import Array, Extents

Shortcut = Callable[[Array, Mapping[str, Scaling], int], Any]
"""Takes the array, the scaling and a stream's clock. Gives None if the values need the full checks."""


def shortcut_for(
    compiled: Compiled, graph: Graph, extents: Extents, reading: Reading, state: Any = None
) -> Shortcut | None:
    """There is one if the program takes nothing but the network's only input, and perhaps a stream's clock.

    With a stream's `state` it is for one step, and neither the array nor the results have an axis for time.
    """
    names = list(compiled.program.inputs)
    if not extents.batch or len(graph.inputs) != 1 or graph.indexes or set(names) - {CLOCK} != {graph.inputs[0].name}:
        return None
    (layer,), executable, dtype = graph.inputs, compiled.executable, compiled.dtype
    token_count = layer.sizes[0] if layer.cell.encoding == "tokens" else 0
    shapes = [
        (extents.batch, *out.shape) if state else out.full_shape(extents) for out in compiled.program.outputs.values()
    ]
    quickest = executable.prepared(extents, shapes[0], state) if len(names) == 1 and not reading.as_dict else None

    def shortcut(x: Array, scaling: Mapping[str, Scaling], clock: int) -> Any:
        if token_count:
            if x.dtype.kind not in "iu" or x.astype(np.uint64).max() >= token_count:
                return None
            x = x.astype(dtype, order="C")
        elif x.dtype is not dtype or not x.flags.c_contiguous or scaling:
            if x.dtype.kind not in "biuf":
                return None
            x = as_input(layer.name, x, dtype, scaling.get(layer.name))
        if quickest:
            return reading.delivered([quickest(x, clock)], scaling) if scaling else quickest(x, clock)
        results = executable.run(
            [np.array(clock, dtype) if name == CLOCK else x for name in names], extents, state, clock
        )
        return reading.delivered(list(map(np.ndarray.reshape, results, shapes)), scaling)

    return shortcut
