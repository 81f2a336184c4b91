"""Dask's `map_blocks` learns a function's dtype by calling it on a single zero, whatever the shape of the blocks."""

import inspect
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from nndsl.graph.ir import Graph
from nndsl.runtime.edges import Edges
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.reading import layer_names


def is_probe(x: object) -> bool:
    """Only the caller tells it from data of the wrong shape, which must still be refused."""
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
