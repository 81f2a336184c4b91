"""Primitives that take a whole axis away: sums, maxima and the last step."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nndsl.tensor.program import Array, Extents, Primitive, Tensor, Type, require


@dataclass(frozen=True)
class Sum(Primitive):
    time: bool
    batch: bool
    positions: bool

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        require(x.time >= self.time and x.batch >= self.batch, "a sum needs the axes that it runs along")
        require(self.time or not (self.batch and x.time), "a sum over the batch runs over time too")
        return Type(x.time > self.time, x.batch > self.batch, 1 if self.positions else x.positions, x.channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        axes = tuple(axis for axis, summed in enumerate((self.time, self.batch, self.positions)) if summed)
        return np.asarray(np.sum(operands[0], axes, keepdims=True))

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        return cotangent


SUM_OF_STEPS = Sum(time=True, batch=False, positions=False)


@dataclass(frozen=True)
class Final(Primitive):
    """The operand at the last step. A scan that is read only so keeps no history. No gradient flows back."""

    def type(self, *operands: Type) -> Type:
        require(operands[0].time, "only what has time has a last step")
        return operands[0]._replace(time=False)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return operands[0][-1:]


@dataclass(frozen=True)
class AcrossChannels(Primitive):
    function: Literal["sum", "max"]

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=1)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.asarray((np.sum if self.function == "sum" else np.max)(operands[0], 3, keepdims=True))

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        if self.function == "sum":
            return cotangent
        winners = result.operands[0].map("equal", result)
        return winners.where(cotangent / result.builder.across("sum", winners), 0.0)
