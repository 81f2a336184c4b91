"""Pattern matching on the tensor program, up to the order of the operands of commutative functions."""

import math
from collections.abc import Iterator, Mapping, Sequence

from nndsl.tensor.builder import scalar_value
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Tensor

Pattern = str | float | tuple["Pattern", ...]  # a name for any tensor, a number, or a function and its arguments
Bindings = Mapping[str, Tensor]
COMMUTATIVE = ("add", "multiply", "maximum", "minimum")

_CENTRED: Pattern = ("subtract", "x", ("mean", "x"))
_SHIFTED: Pattern = ("subtract", "x", ("max", "x"))
_SPREAD: Pattern = ("sqrt", ("add", ("mean", ("multiply", _CENTRED, _CENTRED)), "epsilon"))
_NORMALISED: Pattern = ("multiply", _CENTRED, ("divide", 1.0, _SPREAD))
_GAIN: Pattern = ("divide", "scale", ("sqrt", ("add", "variance", "epsilon")))
_POSITIVE: Pattern = ("less", 0.0, "x")
_SATURATED: Pattern = ("subtract", ("exp", ("subtract", "x", ("relu", "x"))), 1.0)
# What ONNX has one operator for. `x` is its input, and the other names are its `ATTRIBUTES` and `CHANNEL_WEIGHTS`.
FUSIONS: list[tuple[str, Pattern]] = [
    ("LeakyRelu", ("where", _POSITIVE, "x", ("multiply", "alpha", "x"))),
    ("Elu", ("where", _POSITIVE, "x", ("multiply", "alpha", _SATURATED))),
    ("Elu", ("where", _POSITIVE, "x", _SATURATED)),  # the lowering folds a factor of 1 away
    ("Gelu", ("divide", ("multiply", "x", ("add", 1.0, ("erf", ("divide", "x", math.sqrt(2))))), 2.0)),
    ("Sign", ("subtract", _POSITIVE, ("less", "x", 0.0))),
    ("LogSoftmax", ("subtract", _SHIFTED, ("log", ("sum", ("exp", _SHIFTED))))),
    ("LayerNormalization", ("add", ("multiply", _NORMALISED, "scale"), "shift")),
    ("BatchNormalization", ("add", ("multiply", ("subtract", "x", "mean"), _GAIN), "shift")),
]
ATTRIBUTES = ("alpha", "epsilon")
CHANNEL_WEIGHTS = ("scale", "shift", "mean", "variance")


def matches(pattern: Pattern, tensor: Tensor, bound: Bindings) -> Iterator[Bindings]:
    """Each way to bind the pattern's names, beyond those `bound` already, such that it is this tensor."""
    function = "delay" if isinstance(tensor.primitive, Delay) else getattr(tensor.primitive, "function", None)
    function = None if isinstance(tensor.primitive, Einsum) else function  # its sum is not along all the channels
    if isinstance(pattern, str):
        if bound.get(pattern, tensor) is tensor:
            yield {pattern: tensor, **bound}
    elif isinstance(pattern, float):
        if pattern == scalar_value(tensor):
            yield bound
    elif function == pattern[0]:
        yield from _all_match(pattern[1:], tensor.operands, bound)
        if function in COMMUTATIVE:
            yield from _all_match(pattern[1:], tensor.operands[::-1], bound)


def _all_match(patterns: Sequence[Pattern], tensors: Sequence[Tensor], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for more in matches(patterns[0], tensors[0], bound):
        yield from _all_match(patterns[1:], tensors[1:], more)
