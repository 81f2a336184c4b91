"""Finds where a branch that is not taken could spoil a gradient.

`where`, `maximum`, `relu` and their like send a cotangent of 0 down the branch that they drop. If a slope in that
branch is infinite or NaN, as that of `sqrt(x)` is for `x <= 0`, the product is NaN. The gradient therefore guards those
products with a select. Interval arithmetic proves most branches safe, such as a `batchnorm` under a `relu`, and they
get no guard.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from nndsl.tensor.bands import Recall
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.leaves import Extent, Scalar
from nndsl.tensor.movement import Delay, Take, Transpose
from nndsl.tensor.program import Extents, Tensor, reachable
from nndsl.tensor.reductions import AcrossChannels, Sum
from nndsl.tensor.stencils import LinearStencil, MaxStencil

Interval = tuple[float, float]

LARGEST_USUAL = 1e9
"""The size that data, weights and their sums are taken to stay below. Only products and `exp` can then overflow."""
USUAL = (-LARGEST_USUAL, LARGEST_USUAL)
OVERFLOW = float(np.finfo(np.float32).max)
NEAR_ZERO = 1e-18  # the slope of `1 / x` overflows float32 a little below this

SELECTS = frozenset({"where", "maximum", "minimum", "relu"})
LINEAR = frozenset({"add", "subtract"})
MONOTONE = frozenset(
    {*LINEAR, "multiply", "divide", "maximum", "minimum", "relu", "exp", "sqrt", "tanh", "sigmoid", "softplus", "erf"}
)
"""In each operand, so that the extremes lie at the corners of the operands' intervals."""
WEIGHTLESS = (Map, Broadcast, Einsum, Take, Transpose, Delay, Recall, Sum, AcrossChannels, LinearStencil, MaxStencil)
"""What a branch is made of. It begins at the products with weights, which are taken to be finite."""


def unsafe_slopes(tensors: Sequence[Tensor], users: Mapping[Tensor, Sequence[Tensor]]) -> set[tuple[Tensor, int]]:
    """The tensors, and indexes of their operands, that may meet a cotangent of 0 with a slope that is not finite."""
    selects = filter(_selects, tensors)
    branches = reachable(selects, lambda x: x.operands if isinstance(x.primitive, WEIGHTLESS) else ())
    intervals: dict[Tensor, Interval] = {}
    singular = []
    for tensor in sorted(branches, key=lambda tensor: tensor.number):
        intervals[tensor], is_safe = _interval(tensor, [intervals.get(x, USUAL) for x in tensor.operands])
        if not is_safe:
            singular.append(tensor)
    tainted = reachable(
        singular, lambda x: (y for y in users[x] if y in branches and isinstance(y.primitive, WEIGHTLESS))
    )

    def is_unsafe(tensor: Tensor, index: int) -> bool:
        match tensor.primitive:
            case Map("multiply") | Einsum(inputs=(_, _)):
                return tensor.operands[1 - index] in tainted
        return isinstance(tensor.primitive, Map) and tensor.primitive.function not in SELECTS | LINEAR

    return {(tensor, index) for tensor in tainted for index in range(len(tensor.operands)) if is_unsafe(tensor, index)}


def _selects(tensor: Tensor) -> bool:
    match tensor.primitive:
        case Map("where"):
            test = tensor.operands[0]
            return test not in tensor.builder.padding_tests and test.primitive != Map("unordered")
        case Map(function):
            return function in SELECTS
        case Einsum(function="max"):
            return True
    return isinstance(tensor.primitive, MaxStencil | Recall) or tensor.primitive == AcrossChannels("max")


def _interval(tensor: Tensor, operands: Sequence[Interval]) -> tuple[Interval, bool]:
    """Bounds on the tensor's values, and whether it and its slopes are sure to be finite where its operands are."""
    match tensor.primitive, operands:
        case Scalar(value), _ if not math.isnan(value):
            return (value, value), True
        case Extent(), _:
            return (1.0, LARGEST_USUAL), True
        case Broadcast(), [interval]:
            return interval, True
        case Einsum(reduces=False) | Einsum(function="max"), [interval]:
            return interval, True
        case Einsum(inputs=(first, second)), _ if tensor.operands[0] is tensor.operands[1] and first == second:
            return (0.0, LARGEST_USUAL), True
        case Sum() | AcrossChannels("sum") | Einsum(function="sum"), [(low, _)] if low >= 0:
            return (low, LARGEST_USUAL), True
        case Map("where"), [_, one, other]:
            return (min(one[0], other[0]), max(one[1], other[1])), True
        case Map("abs"), _:
            return (0.0, LARGEST_USUAL), True
        case Map("power"), _:
            return USUAL, False
        case Map("sqrt" | "log"), [(low, _)] if low < NEAR_ZERO:
            return USUAL, False
        case Map("divide"), [_, (low, high)] if low < NEAR_ZERO and high > -NEAR_ZERO:
            return USUAL, False
        case Map(function), _ if function in MONOTONE:
            corners = tensor.primitive.evaluate(Extents(1, 1), *np.array(list(itertools.product(*operands))).T)
            low = float(corners.min())
            high = float(corners.max())
            if not -OVERFLOW < low <= high < OVERFLOW:
                return USUAL, False
            if function == "multiply":
                return (max(low, 0.0) if tensor.operands[0] is tensor.operands[1] else low, high), True
            return (max(low, -LARGEST_USUAL), min(high, LARGEST_USUAL)), True
    return USUAL, True
