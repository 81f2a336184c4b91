"""A dataset as the arrays that a model takes. Training, the holdout and `run` all come this way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nndsl.data.categories import in_order, numbered, unseen_among
from nndsl.data.columns import encoded, gaps_in
from nndsl.data.dataset import Dataset
from nndsl.data.layout import fits, shaped, takes_tokens
from nndsl.data.mapped import taken
from nndsl.data.notes import Note, tally
from nndsl.data.recipe import Recipe
from nndsl.data.roles import chooses_class
from nndsl.data.table import Table
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime.preparation import Preparation
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Examples:
    """Arrays by layer, not yet scaled. In `y`, classes are numbers, and NaN is a missing target.

    In a table's series that feeds one input, `filled` marks the values that stand in for missing ones.
    """

    x: Mapping[str, Array]
    y: Mapping[str, Array]
    lengths: Array | None = None
    is_series: bool = False
    filled: Array | None = None

    def __len__(self) -> int:
        return len(next(iter(self.x.values())))

    def known(self, layer: str) -> Array:
        """An input's values, with NaN where one was filled in."""
        return self.x[layer] if self.filled is None else np.where(self.filled, np.nan, self.x[layer])

    def take(self, rows: Array | slice) -> Examples:
        x, y = ({name: taken(array, rows) for name, array in arrays.items()} for arrays in (self.x, self.y))
        lengths = None if self.lengths is None else self.lengths[rows]
        return Examples(x, y, lengths, self.is_series, None if self.filled is None else self.filled[rows])


def leading_axes(layer: Layer, is_series: bool) -> int:
    return 1 + (layer.per_step and not is_series)


def within_lengths(layer: Layer, array: Array, lengths: Array | None) -> Array:
    """Which of an array's (rows, steps) are no padding; for a layer with one value a row, all rows."""
    if lengths is None or not layer.per_step or array.ndim < 2:
        return np.ones(len(array), bool)
    return np.arange(array.shape[1]) < lengths[:, None]


def without_padding(layer: Layer, array: Array, lengths: Array | None) -> Array:
    return array if lengths is None else array[within_lengths(layer, array, lengths)]


def inputs_of(dataset: Dataset, graph: Graph, preparation: Preparation, note: Note) -> Examples:
    match dataset.inputs:
        case str(text):
            return Examples({graph.inputs[0].name: preparation.tokens_of(text)}, {}, None, True)
        case Table():
            return _from_table(dataset, graph, Recipe.of(preparation), note)
        case arrays:
            return Examples(arrays, {}, dataset.lengths, dataset.is_series)


def _from_table(dataset: Dataset, graph: Graph, recipe: Recipe, note: Note) -> Examples:
    x = {}
    for layer in graph.inputs:
        columns = recipe.feeding(layer.name)
        values = shaped(layer, encoded(dataset.table, columns, dataset.is_series, note), 1, str(dataset.path))
        is_whole = takes_tokens(layer) and (values == np.floor(values)).all()
        x[layer.name] = dataset.arranged(layer, values.astype(np.int64) if is_whole else values)
    if dataset.is_series and len(x) == 1:
        return Examples(x, {}, None, True, gaps_in(dataset.table, recipe.columns).reshape(values.shape))
    return Examples(x, {}, dataset.lengths, dataset.is_series)


def targets_of(dataset: Dataset, graph: Graph, preparation: Preparation, note: Note) -> dict[str, Array]:
    targets = {}
    for name, array in dataset.targets.items():
        output = graph.layers[name]
        lead = leading_axes(output, dataset.is_series)
        labels = None if name in preparation.scaling else labels_in(output, array, lead, name in preparation.classes)
        if labels is None:
            values = shaped(output, array, lead, "the target data")
            targets[name] = values = values if values.dtype == np.uint8 else values.astype(float)
            given = without_padding(output, values, dataset.lengths)
            if output.cell.final_function == "softmax" and ((given < 0) | (given > 1)).any():
                hint = "give one column of classes, or a column of 0s and 1s for each class"
                raise ZooError(f"`{name}` chooses a class, but its targets are {values.shape[lead]} numbers", hint=hint)
            continue
        if name not in preparation.classes and output.shape == (1,) and labels.dtype.kind in "if":
            labels = np.where(labels == -1, 0, labels)  # as `fit` takes -1 and +1
        targets[name] = numbers = numbered(labels, classes_of(output, preparation))
        numbers[~within_lengths(output, numbers, dataset.lengths)] = np.nan
        tally(note, f"classes of {name}", unseen_among(labels, numbers), _on_unseen)
    return targets


def _on_unseen(unseen: Counter[str]) -> str:
    return (
        f"no class of the model matches {counted(unseen.total(), 'label')} ({in_order(unseen)}), which count as wrong"
    )


def examples_of(dataset: Dataset, graph: Graph, preparation: Preparation, note: Note) -> Examples:
    return replace(inputs_of(dataset, graph, preparation, note), y=targets_of(dataset, graph, preparation, note))


def labels_in(output: Layer, array: Array, lead: int, are_classes: bool) -> Array | None:
    """The targets without the axis of units, if they name classes and are not the values to aim for."""
    final, is_text = output.cell.final_function, array.dtype.kind in "US"
    is_map = output.shape is not None and len(output.shape) > 1 and fits(array.shape[lead:], output.shape[1:])
    if array.ndim < lead or not (array.shape[lead:] in ((), (1,)) or (is_map and final == "softmax")):
        return None
    labels = array if is_map else array.reshape(array.shape[:lead])
    if is_text:
        return np.char.decode(labels, errors="replace") if array.dtype.kind == "S" else labels
    labels = labels.astype(float) if array.dtype.kind == "b" else labels
    fractions = labels[np.isfinite(labels) & (labels != np.floor(labels))]
    if fractions.size and (are_classes or (chooses_class(output) and final != "sigmoid")):
        hint = "to predict a number, give the output no `softmax`" if final == "softmax" else None
        raise ZooError(f"`{output.name}` chooses a class, but the target {fractions[0]:g} is no class", hint=hint)
    chooses = are_classes or chooses_class(output) or (output.shape or (1,))[0] != 1
    return labels if chooses and not fractions.size else None


def classes_of(output: Layer, preparation: Preparation) -> list[str]:
    """Their names in training, or else their numbers."""
    count = output.shape[0] if output.shape else None
    return preparation.classes.get(output.name) or [str(number) for number in range(max(2, count or 0))]
