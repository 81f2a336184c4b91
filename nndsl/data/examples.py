"""A dataset as the arrays that a model takes. Training, the holdout and `run` all come this way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nndsl.data.categories import UNSEEN, numbered, unseen_among
from nndsl.data.columns import encoded
from nndsl.data.dataset import Dataset
from nndsl.data.layout import fits, shaped
from nndsl.data.notes import Note
from nndsl.data.recipe import Recipe
from nndsl.data.table import Table
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime.preparation import Preparation
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Examples:
    """Arrays by layer, not yet scaled. In `y`, classes are numbers, and NaN is a missing target."""

    x: Mapping[str, Array]
    y: Mapping[str, Array]
    lengths: Array | None = None
    is_series: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.x.values())))

    def take(self, rows: Array | slice) -> Examples:
        x, y = ({name: array[rows] for name, array in arrays.items()} for arrays in (self.x, self.y))
        return Examples(x, y, None if self.lengths is None else self.lengths[rows], self.is_series)


def leading_axes(layer: Layer, is_series: bool) -> int:
    return 1 + (layer.per_step and not is_series)


def within_lengths(layer: Layer, array: Array, lengths: Array | None) -> Array:
    """Which of an array's (rows, steps) are no padding; for a layer with one value a row, all rows."""
    if lengths is None or not layer.per_step or array.ndim < 2:
        return np.ones(len(array), bool)
    return np.arange(array.shape[1]) < lengths[:, None]


def without_padding(layer: Layer, array: Array, lengths: Array | None) -> Array:
    return array if lengths is None else array[within_lengths(layer, array, lengths)]


def inputs_of(dataset: Dataset, graph: Graph, preparation: Preparation, note: Note) -> Mapping[str, Array]:
    layer = graph.inputs[0]
    match dataset.inputs:
        case str(text):
            return {layer.name: preparation.tokens_of(text)}
        case Table() as table:
            values = encoded(table, Recipe.of(preparation).columns, dataset.is_series, note)
            return {layer.name: shaped(layer, values, 1, str(dataset.path))}
        case arrays:
            return arrays


def targets_of(dataset: Dataset, graph: Graph, preparation: Preparation, note: Note) -> dict[str, Array]:
    targets = {}
    for name, array in dataset.targets.items():
        output = graph.layers[name]
        lead = leading_axes(output, dataset.is_series)
        labels = labels_in(output, array, lead)
        if labels is None:
            targets[name] = values = shaped(output, array, lead, "the target data").astype(float)
            given = without_padding(output, values, dataset.lengths)
            if output.cell.final_function == "softmax" and ((given < 0) | (given > 1)).any():
                hint = "give one column of classes, or a column of 0s and 1s for each class"
                raise ZooError(f"`{name}` chooses a class, but its targets are {values.shape[lead]} numbers", hint=hint)
            continue
        targets[name] = numbers = numbered(labels, classes_of(output, preparation))
        numbers[~within_lengths(output, numbers, dataset.lengths)] = np.nan
        if count := int((numbers == UNSEEN).sum()):
            strangers = unseen_among(labels, numbers)
            note(f"no class of the model matches {counted(count, 'label')} ({strangers}), which count as wrong")
    return targets


def examples_of(dataset: Dataset, graph: Graph, preparation: Preparation, note: Note) -> Examples:
    x, y = inputs_of(dataset, graph, preparation, note), targets_of(dataset, graph, preparation, note)
    return Examples(x, y, dataset.lengths, dataset.is_series)


def labels_in(output: Layer, array: Array, lead: int) -> Array | None:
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
    if final == "softmax" and fractions.size:
        hint = "to predict a number, give the output no `softmax`"
        raise ZooError(f"`{output.name}` chooses a class, but the target {fractions[0]:g} is no class", hint=hint)
    chooses = final in ("softmax", "sigmoid") or (output.shape or (1,))[0] != 1
    return labels if chooses and not fractions.size else None


def classes_of(output: Layer, preparation: Preparation) -> list[str]:
    """Their names in training, or else their numbers."""
    count = output.shape[0] if output.shape else None
    return preparation.classes.get(output.name) or [str(number) for number in range(max(2, count or 0))]
