"""From the examples that a caller gives, as arrays or as an iterable of batches, to checked ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nndsl.errors import ZooError, listing
from nndsl.graph.ir import Graph
from nndsl.runtime.batches import data_of, targets_of
from nndsl.runtime.feeds import Feed, as_needed, for_a_device
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.runtime.model import Model

Arrays = dict[str, Array]


def by_layers(model: Model, x: object, y: object, lengths: object, supervised: bool) -> tuple[Arrays, Arrays, object]:
    """The data, the targets and the lengths."""
    graph, x = model.spec.graph, model.by_column(x)
    if model.edges:
        x, y, lengths = model.edges.examples(graph, x, y, lengths)
    targets, data = targets_of(graph.outputs if supervised else (), y), data_of(graph, x)
    if not graph.inputs:
        raise ZooError("this network has no input, so it has no data to learn from")
    if data.keys() != {layer.name for layer in graph.inputs}:
        raise ZooError(f"training takes data for {listing(layer.name for layer in graph.inputs)}, and no other layer")
    if any(array.ndim and not len(array) for array in data.values()):
        raise ZooError("the data has no rows")
    return data, targets, lengths


def feed_of(model: Model, data: Arrays, targets: Arrays, lengths: object, learns: bool = True) -> Feed:
    """It gives the model the sizes that wait for data and, if it `learns` from these, the coding of its patterns."""
    model.take_shapes(data, targets, lengths)
    if waiting := [output.name for output in model.spec.graph.outputs if output.shape is None]:
        message = f"no `train` line takes targets, so nothing gives {listing(waiting)} a size"
        raise ZooError(message, hint="write the size in the spec")
    convert = for_a_device if model.target == "cuda" else as_needed
    storage, batch = model.engine.prepare(
        data, targets, lengths, model.preparation.scaling, convert=convert, learns=learns
    )
    batch.logits = model.is_imported  # ONNX names no loss, and classifiers are exported without their softmax
    (feed := Feed(storage, batch)).check_long_enough()
    return feed


def unpacked(item: object) -> tuple[object, object, object]:
    """`x`, `(x,)`, `(x, y)` or `(x, y, lengths)`, as all three. PyTorch's loader makes lists of tuples."""
    if not (isinstance(item, tuple) or (isinstance(item, list) and item and _is_data(item[0]))):
        return item, None, None
    if not 1 <= len(item) <= 3:
        raise ZooError(f"examples come as `x`, `(x, y)` or `(x, y, lengths)`, not as {len(item)} things")
    x, y, lengths = [*item, None, None][:3]
    return x, y, lengths


def are_batches(graph: Graph, x: Any, supervised: bool) -> bool:
    """A list could also be the rows of an array. It holds batches only where it could not be that."""
    if isinstance(x, np.ndarray | str | bytes) or _is_data(x):
        return False
    if not isinstance(x, Sequence):
        return isinstance(x, Iterable) or callable(x)
    if not (x and _is_data(first := x[0][0] if isinstance(x[0], tuple | list) and x[0] else x[0])):
        return False
    if supervised and any(not output.target for output in graph.outputs):
        return first is not x[0]  # each must bring its targets
    if isinstance(first, Mapping):
        return True
    return any(
        len(first.shape) == 1 + layer.per_step + (layer.cell.encoding != "tokens") * len(layer.shape or ())
        for layer in graph.inputs
        if layer.shape or layer.cell.encoding == "tokens"
    )


def _is_data(x: object) -> bool:
    return isinstance(x, Mapping) or bool(len(getattr(x, "shape", ())))
