"""What an output's targets stand for: classes or a quantity, and how classes map to its units."""

import numpy as np

from nndsl.graph.ir import Layer
from nndsl.graph.responses import has_margin, is_yes_or_no
from nndsl.tensor.program import Array

NO_CLASS = -2
"""What an output chooses if it is not a number."""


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
