"""Hands prepared examples, and their holdout, to `Model.fit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nndsl.data.examples import Examples
from nndsl.data.learning import Split, has_known_classes, has_targets
from nndsl.data.notes import Note
from nndsl.data.roles import rules_of, visible
from nndsl.data.windows import (
    steps_ahead,
    windows_ending_at,
)
from nndsl.errors import counted
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.responses import is_yes_or_no, levels
from nndsl.runtime.history import History
from nndsl.runtime.model import Model
from nndsl.tensor.program import Array


def watched(model: Model, split: Split) -> Examples | None:
    """The holdout as `fit` scores it after each epoch, if a rule has both epochs and targets.

    A series comes in windows, as in training, with no target from the training part.
    """
    graph, held = model.spec.graph, split.holdout
    if held is None or not rules_of(graph) & {"backprop", "perceptron"}:
        return None
    if held.is_series and all(output.per_step for output in graph.outputs):
        held = held.take(slice(split.warm_up - steps_ahead(graph), None))
        ends = np.union1d(np.arange(split.warm_up - 1, len(held), split.warm_up - steps_ahead(graph)), len(held) - 1)
        held = windows_ending_at(held, graph, ends, min(split.warm_up, len(held)))
    elif held.is_series:
        held = windows_ending_at(held, graph, np.arange(split.warm_up, len(held)), split.warm_up)
    complete = has_targets(graph, held) & has_known_classes(model, held)
    return held if complete.all() else held.take(complete) if complete.any() else None


def fit(model: Model, examples: Examples, note: Note, held: Examples | None = None, **options: Any) -> History:
    graph, preparation, scaling = model.spec.graph, model.preparation, model.preparation.scaling

    def targets(part: Examples) -> dict[str, Array] | None:
        return {
            name: _numbered(graph.layers[name], y)
            if name in preparation.classes or _are_numbered(graph, name, y)
            else y
            for name, y in part.y.items()
        } or None

    holdout = None if held is None else (held.x, targets(held), held.lengths)
    patterns = _patterns(model, examples.x, note) if "hebb" in rules_of(graph) else {}
    # Patterns must meet their two levels exactly, which a way through the scaling and back would not.
    preparation.scaling = {name: found for name, found in scaling.items() if name not in patterns}
    try:
        return model.fit({**examples.x, **patterns}, targets(examples), examples.lengths, holdout=holdout, **options)
    finally:
        preparation.scaling = scaling


def _are_numbered(graph: Graph, output: str, targets: Array) -> bool:
    """Classes, for a model that has no names for them."""
    return targets.ndim < 1 + graph.layers[output].per_step + len(graph.layers[output].shape or ())


def _numbered(output: Layer, classes: Array) -> Array:
    numbers = np.nan_to_num(classes).astype(np.int32)
    return numbers[..., None] if output.shape == (1,) and not is_yes_or_no(output) else numbers


def _patterns(model: Model, x: Mapping[str, Array], note: Note) -> dict[str, Array]:
    """The data of the visible layers that are scaled, each value at the nearer of its unit's two levels."""
    graph, patterns = model.spec.graph, {}
    for name in visible(graph):
        if (scaling := model.preparation.scaling.get(name)) and (ends := levels(graph.layers[name].cell)):
            scaled = scaling.applied(x[name], np.dtype(np.float32))
            patterns[name] = np.array(ends, np.float32)[(scaled > sum(ends) / 2).view(np.uint8)]
            if count := int((~np.isclose(scaled, patterns[name], atol=1e-4)).sum()):
                note(f"`hebb` stores patterns of two levels, so {counted(count, 'value')} went to the nearer end")
    return patterns
