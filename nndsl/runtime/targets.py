"""What an output's targets stand for: classes or a quantity, and how classes map to its units."""

from dataclasses import replace

import numpy as np

from nndsl.graph.ir import Layer
from nndsl.graph.responses import has_margin, is_yes_or_no
from nndsl.graph.spec import Spec
from nndsl.graph.terms import Read
from nndsl.tensor.program import Array

NO_CLASS = -2
"""What an output chooses if it is not a number."""
FEW_LEVELS = 10
ROWS_PER_CLASS = 3
UNEVEN = 5
"""Classes that were sampled evenly differ in size by less than this factor, and the tails of a quantity by more."""
ROUNDED_SHARES = 0.02


def chosen_classes(output: Layer, values: Array, axis: int | None = None) -> Array:
    """The class that the units along `axis` choose; by default, that of a batch. One unit speaks for the second."""
    axis = 1 + output.per_step if axis is None else axis
    middle = 0 if has_margin(output) else 0.5
    chosen = values.squeeze(axis) > middle if values.shape[axis] == 1 else values.argmax(axis)
    return np.where(np.isnan(values).any(axis), NO_CLASS, chosen)


def class_targets(output: Layer, shape: object, classes: Array) -> Array:
    """Class numbers as `fit` takes them. A lone unit that is no yes-or-no learns 0 and 1 as values, along its axis."""
    numbers = np.nan_to_num(classes).astype(np.int32)
    return numbers[..., None] if shape == (1,) and not is_yes_or_no(output) else numbers


def with_units(output: Layer, targets: Array) -> Array:
    """One float a row, for a linear output, gets the axis of its one unit."""
    is_bare = targets.dtype.kind == "f" and targets.ndim == 1 + output.per_step
    return targets[..., None] if is_bare and isinstance(output.cell.final_term, Read) else targets


def is_quantity(values: Array) -> bool:
    """Whether one target a row, with no padding, measures something rather than naming a class.

    Whole numbers are classes if they are few and each recurs, or if they count up from 0 or 1 in groups of about one
    size, as the labels of a benchmark do. A quantity has many levels, or thins out towards its ends.
    """
    if values.dtype.kind not in "iuf":
        return False
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if (levels != np.floor(levels)).any():
        return True
    if len(levels) <= 2:
        return False
    is_numbering = levels[0] in (0, 1) and levels[-1] - levels[0] == len(levels) - 1
    if len(levels) <= FEW_LEVELS:
        return not (is_numbering or counts.mean() >= ROWS_PER_CLASS)
    is_even = counts.min() >= max(ROWS_PER_CLASS, counts.max() / UNEVEN)
    return not (is_even and (is_numbering or len(levels) <= 2 * FEW_LEVELS))


def are_quantities(targets: Array, lead: int) -> bool:
    """`is_quantity`, for targets with `lead` axes before their units. Several units may also be class shares."""
    if targets.dtype.kind not in "biuf" or targets.shape[lead:] in ((), (1,)):
        return is_quantity(targets)
    totals = targets.sum(lead)
    return bool((targets < 0).any() or (np.abs(totals - 1) > ROUNDED_SHARES)[totals > 0].any())


def decided(spec: Spec, quantity: bool) -> Spec:
    """With its `auto` parameters as `linear` for a quantity. For classes they are `softmax` already."""
    if not (quantity and spec.undecided):
        return spec
    return replace(spec, params={**spec.params, **dict.fromkeys(spec.undecided, "linear")})


def open_outputs(spec: Spec) -> list[Layer]:
    """The outputs that wait for their targets to choose between classes and a quantity."""
    if not spec.undecided:
        return []
    waiting = [output for output in spec.graph.outputs if output.shape is None and not output.target]
    linear = decided(spec, True).graph.layers if waiting else {}
    return [output for output in waiting if linear[output.name].cell.final_function != output.cell.final_function]
