"""From scikit-learn's `y` to the targets of a network's output."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import column_or_1d

from nndsl.data.preprocessing import units_for
from nndsl.data.roles import supervised
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime import targets
from nndsl.sklearn.rows import Rows
from nndsl.tensor.program import Array

LAST_STEP = "for one answer a sequence, put `-[last]->` before it; or give `series=True` if the rows are its steps"


@dataclass(frozen=True)
class Targets:
    """By output: what it learns, the shape that this gives it if it had none, and the names of its classes."""

    arrays: Mapping[str, Array] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    classes: Mapping[str, list[str]] = field(default_factory=dict)


def only_output(graph: Graph) -> Layer:
    if len(outputs := supervised(graph)) != 1:
        found = listing(output.name for output in outputs) or "none"
        hint = None if outputs else "one with `target=` learns from X alone; `ZooTransformer` gives its values"
        raise ZooError(f"exactly one output must learn from y, and `{graph.name}` has {found}", hint=hint)
    return outputs[0]


def takes_several_labels(output: Layer) -> bool:
    return output.cell.final_function == "sigmoid" and output.shape != (1,)


def has_two_classes(output: Layer) -> bool:
    return output.shape in ((1,), (2,))


def class_targets(output: Layer, rows: Rows, y: Array) -> tuple[Targets, Array]:
    """Also gives the classes, in the order of the output's units."""
    if output.per_step and not rows.is_series:
        raise ZooError(f"`{output.name}` gives a class at each step, and y has one for each row", hint=LAST_STEP)
    if y.ndim == 2 and takes_several_labels(output) and type_of_target(y) == "multilabel-indicator":
        return number_targets(output, rows, (y > 0).astype(np.float32)), np.arange(y.shape[1])
    check_classification_targets(y := column_or_1d(y, warn=True))
    classes, numbers = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ZooError("y has only one class, and a classifier needs at least two")
    units = math.prod(output.sizes) if output.shape else units_for(output, len(classes))
    if len(classes) > max(2, units):
        binary = "Only binary classification is supported. " * has_two_classes(output)
        message = f"{binary}`{output.name}` has {counted(units, 'unit')}, and y has {len(classes):,} classes"
        raise ZooError(message, hint="leave out the output's size to get a unit for each class")
    array = targets.class_targets(output, (units,), rows.examples(numbers, ()))
    names = [*map(str, classes), *(f"unit {unit}" for unit in range(len(classes), units))]
    return Targets({output.name: array}, {} if output.shape else {output.name: (units,)}, {output.name: names}), classes


def number_targets(output: Layer, rows: Rows, y: Array) -> Targets:
    columns = math.prod(y.shape[1:])
    steps = rows.shape[:1] if output.per_step and not rows.is_series else ()
    sizes = output.sizes if output.shape else (max(1, columns // math.prod(steps)),)
    if (size := math.prod((*steps, *sizes))) != columns:
        message = f"`{output.name}` gives {counted(size, 'value')} for each row, and y has {columns:,}"
        raise ZooError(message, hint=LAST_STEP if steps else "leave out the output's size, and y will give it")
    array = rows.examples(y if y.dtype.kind == "f" else y.astype(float), (*steps, *sizes))
    return Targets({output.name: array}, {} if output.shape else {output.name: sizes})
