"""Functions that work value by value, each with its NumPy meaning and its gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from nndsl.tensor.program import Array, Extents, Primitive, Tensor, Type, require

HASH_RANGE = 2**23
HASH_MULTIPLIERS = (0x7FEB352D, 0x846CA68B)
HASH_STRIDE = 0x9E3779B9

Derivative = Callable[..., Tensor] | None
"""From the cotangent, the result and the operands to one operand's cotangent. None where nothing flows back."""


@dataclass(frozen=True)
class Function:
    meaning: Callable[..., Any]
    rules: tuple[Derivative, ...]


def mix_hash(key: Any, number: Any, word: Callable[[int], Any]) -> Any:
    """A number below `HASH_RANGE` from two others, over any 32-bit unsigned integers; `word` makes a constant."""

    def scramble(bits: Any) -> Any:
        for multiplier, shift in zip(HASH_MULTIPLIERS, (16, 15), strict=True):
            bits = (bits ^ (bits >> word(shift))) * word(multiplier)
        return bits ^ (bits >> word(16))

    return scramble(scramble(key + word(1)) + number * word(HASH_STRIDE)) >> word(9)


def _hash(key: Array, number: Array) -> Array:
    return np.asarray(mix_hash(key.astype(np.uint32), number.astype(np.uint32), np.uint32))


def _larger_share(cotangent: Tensor, mine: Tensor, other: Tensor) -> Tensor:
    return (mine > other).where(cotangent, (mine < other).where(0.0, cotangent * 0.5))


def _power_base(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Tensor:
    return exponent.where(g * exponent * base.map("power", exponent - 1.0), 0.0)


FUNCTIONS = {
    "add": Function(np.add, (lambda g, y, a, b: g, lambda g, y, a, b: g)),
    "subtract": Function(np.subtract, (lambda g, y, a, b: g, lambda g, y, a, b: -g)),
    "multiply": Function(np.multiply, (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)),
    "divide": Function(np.divide, (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b * y))),
    "power": Function(np.power, (_power_base, lambda g, y, a, b: a.where(g * y * a.map("log"), 0.0))),
    "maximum": Function(
        np.maximum, (lambda g, y, a, b: _larger_share(g, a, b), lambda g, y, a, b: _larger_share(g, b, a))
    ),
    "minimum": Function(
        np.minimum, (lambda g, y, a, b: _larger_share(g, b, a), lambda g, y, a, b: _larger_share(g, a, b))
    ),
    "exp": Function(np.exp, (lambda g, y, x: g * y,)),
    "log": Function(np.log, (lambda g, y, x: g / x,)),
    "sqrt": Function(np.sqrt, (lambda g, y, x: g * 0.5 / y,)),
    "sin": Function(np.sin, (lambda g, y, x: g * x.map("cos"),)),
    "cos": Function(np.cos, (lambda g, y, x: -(g * x.map("sin")),)),
    "erf": Function(
        np.vectorize(math.erf, [float]), (lambda g, y, x: g * (-(x * x)).map("exp") * (2 / math.sqrt(math.pi)),)
    ),
    "tanh": Function(np.tanh, (lambda g, y, x: g * (1.0 - y * y),)),
    "sigmoid": Function(lambda x: np.exp(-np.logaddexp(0, -x)), (lambda g, y, x: g * y * (1.0 - y),)),
    "softplus": Function(lambda x: np.logaddexp(0, x), (lambda g, y, x: g * x.map("sigmoid"),)),
    "relu": Function(lambda x: np.maximum(x, 0), (lambda g, y, x: (y > 0.0).where(g, 0.0),)),
    "abs": Function(np.abs, (lambda g, y, x: g * ((x > 0.0) - (x < 0.0)),)),
    "spike": Function(lambda x: np.heaviside(x, 0), (lambda g, y, x: g / (1.0 + x * x * math.pi**2),)),
    "floor": Function(np.floor, (None,)),
    "stop_gradient": Function(lambda x: x, (None,)),
    "less": Function(np.less, (None, None)),
    "equal": Function(np.equal, (None, None)),
    "unordered": Function(lambda a, b: np.isnan(a) | np.isnan(b), (None, None)),
    "hash": Function(_hash, (None, None)),
    "where": Function(
        np.where, (None, lambda g, y, test, a, b: test.where(g, 0.0), lambda g, y, test, a, b: test.where(0.0, g))
    ),
}


@lru_cache(1024)
def joined(*types: Type) -> Type:
    """The type that all of these broadcast to."""
    result = Type(*(max(sizes) for sizes in zip(*types, strict=True)))
    for type_ in types:
        fits = type_.positions in (1, result.positions) and type_.channels in (1, result.channels)
        require(fits, f"{type_} does not broadcast to {result}")
    return result


@dataclass(frozen=True)
class Map(Primitive):
    function: str

    def type(self, *operands: Type) -> Type:
        require(len(operands) == len(FUNCTIONS[self.function].rules), f"{self.function} has the wrong operands")
        return joined(*operands)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(FUNCTIONS[self.function].meaning(*operands), np.float64)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        rule = FUNCTIONS[self.function].rules[index]
        return rule(cotangent, result, *result.operands) if rule else None


@dataclass(frozen=True)
class Broadcast(Primitive):
    to: Type

    def type(self, *operands: Type) -> Type:
        require(joined(*operands, self.to) == self.to, f"{operands[0]} is larger than {self.to}")
        return self.to

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], extents.of(self.to))

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        return cotangent
