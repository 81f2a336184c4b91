"""The JSON in a model file. A checksum only shows that it is as it was written, so each part is held against the rest.

What does not fit raises `ValueError`.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nndsl.errors import Source
from nndsl.graph.ir import Graph, Trend
from nndsl.graph.library import EDITION, Bundle, reopen
from nndsl.graph.spec import Spec
from nndsl.runtime.codings import CODINGS
from nndsl.runtime.edges import Edge, Edges
from nndsl.runtime.engine import DTYPES
from nndsl.runtime.preparation import Preparation
from nndsl.runtime.structure import require, structured

EDGE_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


@dataclass(frozen=True)
class Description:
    format: int
    prelude: str
    sources: list[tuple[str, str]]
    imports: list[dict[str, int]]
    network: str | None
    params: dict[str, str]
    shapes: dict[str, list[int]]
    seed: Any
    dtype: str | None
    preparation: dict[str, Any]
    edition: int
    codings: dict[str, str] = field(default_factory=dict)
    trends: dict[str, Trend] = field(default_factory=dict)
    edges: Edges | None = None
    progress: dict[str, Any] | None = None
    seen_is_complete: bool = False


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """The description of a file of any format as format 5 would have it, such that the model computes the same.

    Formats 2 to 4 each added one optional field. Format 5 changed defaults, so older files get the old ones.
    """
    if fields["format"] >= 5:
        return fields
    return fields | {"edition": 1, "preparation": {**fields["preparation"], "matching": "loose"}}


def described(fields: Any) -> tuple[Description, Spec, Preparation]:
    found = structured(Description, fields)
    require(found.format >= 1, "its format is below 1")
    require(isinstance(found.seed, int) and found.seed >= 0, "its seed is no whole number from 0 up")
    require(found.dtype in (None, *DTYPES), "its dtype is unknown")
    files = range(len(found.sources))
    require(all(number in files for imports in found.imports for number in imports.values()), "an import is missing")
    require(all(shape and min(shape) > 0 for shape in found.shapes.values()), "a shape is empty")
    require(1 <= found.edition <= EDITION, "its edition of the language is unknown")
    bundle = Bundle(found.prelude, [Source(*entry) for entry in found.sources], found.imports, found.edition)
    spec = Spec(bundle, reopen(bundle), found.network, found.params, found.shapes, found.trends)
    require(all(layer.shape for layer in spec.graph.layers.values()), "a layer has no shape")
    require(found.codings.keys() <= spec.graph.layers.keys(), "a coding fits no layer")
    require(all(coding in CODINGS for coding in found.codings.values()), "a coding is unknown")
    preparation = Preparation.from_json(found.preparation)
    _check_trends(spec.graph, found.trends)
    _check_preparation(spec.graph, preparation)
    if found.edges:
        _check_edges(spec.graph, found.edges)
    return found, spec, preparation


def _check_trends(graph: Graph, trends: dict[str, Trend]) -> None:
    for name, trend in trends.items():
        layer = graph.layers[name]
        fits = layer.is_input and layer.per_step and layer.cell.encoding != "tokens" and None not in (layer.shape or ())
        require(fits and len(trend.steps) == len(trend.offsets) == math.prod(layer.sizes), "a trend fits no input")
    require(all(x.ahead == 1 for x in graph.outputs if x.target and x.target.layer in trends), "a trend fits no output")


def _check_preparation(graph: Graph, preparation: Preparation) -> None:
    for name, scaling in preparation.scaling.items():
        shape = graph.layers[name].shape or ()
        for part in (scaling.centre, scaling.spread):
            fits = all(
                size == 1 or wanted in (None, size) for size, wanted in zip(part.shape[::-1], shape[::-1], strict=False)
            )
            require(fits and part.ndim <= len(shape) and part.size, f"the scaling of `{name}` does not fit it")
    for name, classes in preparation.classes.items():
        units = (graph.layers[name].shape or (None,))[0]  # the other sizes may be open
        require(len(classes) == max(2, units or 0), f"`{name}` has another number of classes")


def _check_edges(graph: Graph, edges: Edges) -> None:
    for side in (edges.inputs, edges.outputs):
        require(side and len({edge.name for edge in side}) == len(side), "its edges have no names of their own")
    for edge in (*edges.inputs, *edges.outputs):
        require(edge.dtype in EDGE_TYPES, f"`{edge.name}` has an unknown dtype")
        is_order = sorted(edge.axes) == list(range(len(edge.shape)))
        require(is_order and edge.has_batch + edge.has_time <= len(edge.axes), f"`{edge.name}` has the wrong axes")
        require(all(size is None or size >= 0 for size in edge.shape), f"`{edge.name}` has a size below 0")
        if edge.pixels:
            fits = edge.rest and not edge.has_time and len(edge.pixels.mean) in (1, edge.rest[0], edge.rest[-1])
            require(fits and edge.dtype.startswith("float"), f"the scaling of `{edge.name}` does not fit it")
    fed = [name for edge in edges.inputs for name in edge.layers]
    require(sorted(fed) == sorted(layer.name for layer in graph.inputs), "its edges do not feed each input once")
    read = {name for edge in edges.outputs for name in edge.layers}
    require(all(edge.layers for edge in edges.outputs), "an edge reads no output")
    require(read == {layer.name for layer in graph.results}, "its edges do not read its outputs")
    for edge in (edge for edge in edges.inputs if edge.layers):
        _check_picks(edge, math.prod(edge.rest), _units(graph, edge))
    for edge in edges.outputs:
        _check_picks(edge, _units(graph, edge), math.prod(edge.rest))


def _units(graph: Graph, edge: Edge) -> int:
    layers = [graph.layers[name] for name in edge.layers]
    require(all(None not in (layer.shape or ()) for layer in layers), f"`{edge.name}` meets a layer with an open size")
    return sum(1 if layer.is_input and layer.cell.encoding == "tokens" else math.prod(layer.sizes) for layer in layers)


def _check_picks(edge: Edge, offered: int, wanted: int) -> None:
    is_within = all(0 <= place < offered for place in edge.index or ())
    given = offered if edge.index is None else len(edge.index)
    require(is_within and given == wanted, f"`{edge.name}` does not fit its layers")
