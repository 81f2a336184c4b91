"""The elementwise functions, as source. They call NVIDIA's libdevice. A bare literal is an integer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nndsl.backends.cuda.codegen.source import Source
from nndsl.tensor.elementwise import mix_hash

EXPRESSIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "power": "pow({0}, {1})",
    "maximum": "select(({0} < {1}) | ({1} != {1}), {1}, {0})",
    "minimum": "select(({0} > {1}) | ({1} != {1}), {1}, {0})",
    **{name: f"{name}({{0}})" for name in ("exp", "log", "sqrt", "sin", "cos", "erf", "tanh", "floor")},
    "sigmoid": "reciprocal(one + exp(-{0}))",
    "softplus": "select({0} < zero, zero, {0}) + log1p(exp(-fabs({0})))",
    "relu": "select({0} < zero, zero, {0})",
    "abs": "fabs({0})",
    "spike": "select({0} > zero, one, select({0} <= zero, zero, {0}))",
    "frozen": "{0}",
    "less": "select({0} < {1}, one, zero)",
    "equal": "select({0} == {1}, one, zero)",
    "unordered": "select(({0} != {0}) | ({1} != {1}), one, zero)",
    "where": "select({0} == zero, {2}, {1})",
}


def constants(dtype: str) -> dict[str, Any]:
    real = np.dtype(dtype).type
    numbers = {"zero": 0, "one": 1, "two": 2, "infinity": math.inf, "lowest": np.finfo(dtype).min}
    numbers |= {"over_pi": 1 / math.pi, "over_pi_rest": 1 / math.pi - float(real(1 / math.pi))}
    return {name: real(number) for name, number in numbers.items()}


def apply(source: Source, function: str, *operands: str) -> str:
    if function == "hash":
        key, number = (_Word(source, source.let(f"wide({operand})")) for operand in operands)
        # As signed constants, their products fit in 64 bits. An overflow is undefined.
        mixed = mix_hash(key, number, lambda word: _Word(source, str(word - 2**32 if word >= 2**31 else word)))
        return source.let(f"real({mixed.name})")
    if function in ("sin", "cos") and source.dtype == "float32":
        # libdevice's own take whole turns out of a large angle in float64.
        (x,) = operands
        whole = source.let(f"two * rint({x} * (over_pi / two))")
        return source.let(f"{function}pi(fma({x}, over_pi_rest, fma({x}, over_pi, -{whole})))")
    return source.let(EXPRESSIONS[function].format(*operands))


@dataclass(frozen=True)
class _Word:
    """An unsigned 32-bit integer, held in 64 bits."""

    source: Source
    name: str

    def __add__(self, other: "_Word") -> "_Word":
        return self._of(f"({self.name} + {other.name}) & 0xFFFFFFFF")

    def __mul__(self, other: "_Word") -> "_Word":
        return self._of(f"({self.name} * {other.name}) & 0xFFFFFFFF")

    def __xor__(self, other: "_Word") -> "_Word":
        return self._of(f"{self.name} ^ {other.name}")

    def __rshift__(self, other: "_Word") -> "_Word":
        return self._of(f"{self.name} >> {other.name}")

    def _of(self, expression: str) -> "_Word":
        return _Word(self.source, self.source.let(expression))
