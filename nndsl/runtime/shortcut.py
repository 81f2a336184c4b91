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

Shortcut = Callable[..., Any]
"""Takes the array and the scaling, and a stream's state and clock. Gives None if the values need the full checks."""


def shortcut_for(compiled: Compiled, graph: Graph, extents: Extents, reading: Reading) -> Shortcut | None:
    """There is one if the program takes nothing but the network's only input, and perhaps a stream's clock."""
    names = list(compiled.program.inputs)
    if not extents.batch or len(graph.inputs) != 1 or graph.indexes or set(names) - {CLOCK} != {graph.inputs[0].name}:
        return None
    order = 0 if len(names) == 1 else -1 if names[0] == CLOCK else 1
    (layer,), run, dtype = graph.inputs, compiled.executable.run, compiled.dtype
    token_count = layer.sizes[0] if layer.cell.encoding == "tokens" else 0

    def shortcut(x: Array, scaling: Mapping[str, Scaling], state: Any = None, clock: int = 0) -> Any:
        if token_count:
            if x.dtype.kind not in "iu" or x.astype(np.uint64).max() >= token_count:
                return None
            x = x.astype(dtype, order="C")
        elif x.dtype != dtype or not x.flags.c_contiguous or scaling:
            if x.dtype.kind not in "biuf":
                return None
            x = as_input(layer.name, x, dtype, scaling.get(layer.name))
        results = run((x, np.array(clock, dtype))[::order] if order else (x,), extents, state, clock)
        return reading.delivered(results, scaling) if scaling or reading.as_dict else results[0]

    return shortcut
