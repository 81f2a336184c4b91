"""Lets `dask.array.map_blocks(model)` work without `dtype=`.

Dask infers the dtype by calling the function on a single zero, and has no protocol by which to ask for it. That zero
cannot be told from data of the wrong shape, which must be refused, except by its caller.
"""

import inspect
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from nndsl.graph.ir import Graph
from nndsl.runtime.fetches import layer_names
from nndsl.runtime.inputs.edges import Edges
from nndsl.runtime.inputs.preparation import Scaling


def is_probe(x: object) -> bool:
    """Whether Dask's dtype inference is the caller. Should Dask rename it, its own error asks for `dtype=`."""
    if type(x) is not np.ndarray or x.size != 1:
        return False
    return any(frame.f_code.co_name == "apply_infer_dtype" for frame, _ in traceback.walk_stack(inspect.currentframe()))


def answer(
    x: Any, read: object, graph: Graph, dtype: np.dtype[Any], scaling: Mapping[str, Scaling], edges: Edges | None
) -> Any:
    """Zeros, of the types that a call gives."""
    if edges and read is None:
        found = {edge.name: np.zeros(x.shape, edge.dtype) for edge in edges.outputs}
    else:
        names = [layer.name for layer in graph.results] if read is None else layer_names(read, "read")
        found = {name: np.zeros(x.shape, dtype) for name in names}
        found |= {name: np.zeros(x.shape, scaling[name].undone(found[name]).dtype) for name in found if name in scaling}
    return found if read is not None or len(found) > 1 else found.popitem()[1]
