"""What an output's targets stand for: classes or a quantity, and how classes map to its units."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nndsl.graph.activations import has_margin, is_binary
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Layer
from nndsl.graph.spec import Spec
from nndsl.tensor.program import Array

NO_CLASS = -2
"""What an output chooses if it is not a number."""
FEW_LEVELS = 10  # as many as there are digits
ROWS_PER_CLASS = 3  # values that recur less often than this are measurements
UNEVEN = 5
"""Classes that were sampled evenly differ in size by less than this factor, and the tails of a quantity by more."""
ROUNDED_SHARES = 0.02  # how far class probabilities written with two digits may sum from 1
FEWEST_ORDERED_LEVELS = 6
"""Fewer classes lie in order too often by chance, as the three irises do; and a rating of 1 to 5 is as well classes."""
LINEAR_SHARE = 0.8  # of the variance between levels
SIGNIFICANT = 5
"""In standard deviations."""
MOST_ROWS_TESTED = 20_000  # more would only cost time


def chosen_classes(output: Layer, values: Array, axis: int | None = None) -> Array:
    """The class that the units along `axis` choose; by default, that of a batch. One unit speaks for the second."""
    axis = 1 + output.per_step if axis is None else axis
    middle = 0 if has_margin(output) else 0.5
    chosen = values.squeeze(axis) > middle if values.shape[axis] == 1 else values.argmax(axis)
    return np.where(np.isnan(values).any(axis), NO_CLASS, chosen)


def class_targets(output: Layer, shape: object, classes: Array) -> Array:
    """Class numbers as `fit` takes them. A lone unit that is no yes-or-no learns 0 and 1 as values, along its axis."""
    numbers = np.nan_to_num(classes).astype(np.int32)
    return numbers[..., None] if shape == (1,) and not is_binary(output) else numbers


def with_units(output: Layer, targets: Array) -> Array:
    """One number a row, for a linear output, gets the axis of its one unit. With a margin, integers are classes."""
    is_bare = targets.dtype.kind in ("f" if has_margin(output) else "fiu") and targets.ndim == 1 + output.per_step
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


def follows_inputs(values: Array, columns: Sequence[Array]) -> bool:
    """Whether whole numbers are ordered as their rows' numeric inputs are, as a count or a price is and a label is not.

    This is the analysis of variance's test for a linear trend: of the inputs' variance between levels, less what noise
    gives, nearly all must lie along a straight line in the values.
    """
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[:: 1 + len(rows) // MOST_ROWS_TESTED]
    levels, level_of, counts = np.unique(values[rows], return_inverse=True, return_counts=True)
    if len(levels) < FEWEST_ORDERED_LEVELS or not columns:
        return False
    x = np.ma.masked_invalid(np.column_stack([column[rows].reshape(len(rows), -1) for column in columns]).astype(float))
    x = ((x - x.mean(0)) / x.std(0)).filled(0)
    sums = np.zeros((len(levels), x.shape[1]))
    np.add.at(sums, level_of, x)
    centred = levels - levels @ counts / len(rows)
    varying = int(x.any(0).sum())
    freedom = varying * (len(levels) - 1)
    between = (sums**2 / counts[:, None]).sum() - freedom
    linear = ((centred @ sums) ** 2).sum() / (centred**2 @ counts) - varying
    return bool(between > SIGNIFICANT * math.sqrt(2 * freedom) and linear > LINEAR_SHARE * between)


def are_class_numbers(targets: Array, lead: int) -> bool:
    """In Python, one integer a row is a class, unless it is a quantity that would leave many units unused."""
    if targets.dtype.kind == "f" or targets.ndim != lead:
        return False
    return not is_quantity(targets) or (targets.min() in (0, 1) and targets.max() < 2 * len(np.unique(targets)))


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
