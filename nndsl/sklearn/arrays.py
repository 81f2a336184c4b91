"""From scikit-learn's `X`, `y` and `sample_weight` to the arrays of a network's layers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import _check_sample_weight, column_or_1d

from nndsl.data.preprocessing import units_for
from nndsl.data.roles import supervised, takes_tokens
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.learning import rules_of
from nndsl.graph.styles import show_shape
from nndsl.runtime.engine import whole_number
from nndsl.tensor.program import Array
from nndsl.training import targets

LAST_STEP = "for one answer a sequence, put `-[last]->` before it; or give `series=True` if the rows are its steps"
MOST_GROWTH = 4  # the factor by which repeating rows may grow the data


@dataclass(frozen=True)
class RowLayout:
    """Each row is an example of this `shape`, time included; or, in a series, one step of the only example."""

    shape: tuple[int, ...]
    is_series: bool

    def examples(self, rows: Array, shape: tuple[int, ...] | None = None) -> Array:
        lead = (1, len(rows)) if self.is_series else (len(rows),)
        return rows.reshape(*lead, *(self.shape if shape is None else shape))

    def flat(self, values: Array) -> Array:
        return values.reshape(values.shape[self.is_series], -1)


def only_input(graph: Graph) -> Layer:
    if len(graph.inputs) != 1:
        names = listing(layer.name for layer in graph.inputs) or "none"
        raise ZooError(f"an estimator needs a network with one input, and `{graph.name}` has {names}")
    return graph.inputs[0]


def rows_for(
    layer: Layer, read: Layer, found: tuple[int, ...], shape: Sequence[int] | None, series: bool | None
) -> RowLayout:
    """Rows of the shape `found` feed `layer`, and the values of `read` come back."""
    if shape is not None:
        if not isinstance(shape, tuple | list) or not shape:
            raise ZooError(f"`shape` is the sizes of one example, such as (1, 28, 28), not {shape!r}")
        wanted = tuple(whole_number(size, "shape", 1) for size in shape)
        if math.prod(wanted) != math.prod(found):
            raise ZooError(f"`shape={wanted}` holds {math.prod(wanted):,} values, but X has {_features(found)}")
        found = wanted
    step = () if takes_tokens(layer) else layer.sizes if layer.shape and None not in layer.shape else None
    is_flat = len(found) == 1
    size = math.prod((1,) if step is None else step)
    if series and not (layer.per_step and read.per_step):
        raise ZooError(f"`series=True` needs a value for each step, and `{read.name}` has none")
    if series is None:
        series = read.per_step and layer.per_step and found == (size,)
    if layer.per_step and not series:
        if is_flat and found[0] % size:
            raise ZooError(f"X has {_features(found)}, which are no whole number of steps of {size:,} values")
        return RowLayout((found[0] // size, *((1,) if step is None else step)) if is_flat else found, False)
    if step is not None and size != math.prod(found):
        hint = "a layer with no size in the spec takes it from the data"
        raise ZooError(f"X has {_features(found)}, but `{layer.name}` takes {show_shape(step or (1,))}", hint=hint)
    is_clear = step is not None and (is_flat or len(step) < 2 or step == (1, *found))
    return RowLayout(step or () if is_clear else found, series)


def _features(shape: tuple[int, ...]) -> str:
    return counted(math.prod(shape), "feature")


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


def class_targets(output: Layer, rows: RowLayout, y: Array) -> tuple[Targets, Array]:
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


def number_targets(output: Layer, rows: RowLayout, y: Array) -> Targets:
    columns = math.prod(y.shape[1:])
    steps = rows.shape[:1] if output.per_step and not rows.is_series else ()
    sizes = output.sizes if output.shape else (max(1, columns // math.prod(steps)),)
    if (size := math.prod((*steps, *sizes))) != columns:
        message = f"`{output.name}` gives {counted(size, 'value')} for each row, and y has {columns:,}"
        raise ZooError(message, hint=LAST_STEP if steps else "leave out the output's size, and y will give it")
    array = rows.examples(y if y.dtype.kind == "f" else y.astype(float), (*steps, *sizes))
    return Targets({output.name: array}, {} if output.shape else {output.name: sizes})


def checked_weights(given: object, X: Array) -> Array | None:
    return None if given is None else _check_sample_weight(given, X, dtype=np.float64, ensure_non_negative=True)


def can_weigh(graph: Graph) -> bool:
    return all(rule.descends_loss for rule in rules_of(graph).values() if rule.supervised)


def own_order(X: Array, y: Array) -> Array:
    """The numbers of the rows, in an order that depends only on what they hold."""
    as_bytes = [np.ascontiguousarray(array).reshape(len(X), -1).view(f"S{array[0].nbytes}") for array in (y, X)]
    return np.lexsort([array[:, 0] for array in as_bytes])


def weighted(graph: Graph, rows: Array, weights: Array, holds_out: bool) -> tuple[Array, Array | None]:
    """To scikit-learn, a row of weight 2 is the same as two such rows, wherever they stand in the data.

    So rows are repeated if their weights are small counts, or if the rule has no other way. Else the weights stay.
    """
    if not weights.any():
        raise ZooError("every weight is zero, so there is nothing to learn from")
    are_counts = weights.mean() <= MOST_GROWTH and (weights == np.floor(weights)).all()
    if can_weigh(graph) and (holds_out or not are_counts):
        return rows, weights
    if holds_out:
        raise ZooError("this rule heeds weights by repeating rows, whose copies would get into the `holdout`")
    unit = 1 if are_counts else max(weights[weights > 0].min(), weights.mean() / MOST_GROWTH)
    return rows.repeat(np.diff(np.round(np.cumsum(weights / unit)), prepend=0).astype(int)), None
