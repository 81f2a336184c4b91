"""Primitives in which each position combines a fixed list of other positions, channel by channel.

Row `p` of an `index` lists the positions that position `p` reads, and then -1.
"""

from dataclasses import dataclass

import numpy as np

from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.movement import picked, readers
from nndsl.tensor.program import SCALAR, Array, Extents, Primitive, Tensor, Type, require


@dataclass(frozen=True)
class Stencil(Primitive):
    index: ConstantTable

    def type(self, *operands: Type) -> Type:
        fits = all(x == operands[0] and self.index.values.max() < x.positions for x in operands)
        require(fits, "the stencil does not fit")
        return operands[0].sized(positions=len(self.index.values))

    def reversed(self, positions: int) -> tuple[ConstantTable, Array]:
        """For each source position: the positions that read it, and where in the flattened index they do."""
        places = readers(self.index.values, positions)
        return ConstantTable(places // self.index.values.shape[1]), places


@dataclass(frozen=True)
class LinearStencil(Stencil):
    """A weighted sum."""

    weights: ConstantTable

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.asarray(np.sum(picked(operands[0], self.index.values, 2) * self.weights.values[..., None], 3))

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        sources, places = self.reversed(result.operands[0].type.positions)
        return result.builder.apply(
            LinearStencil(sources, ConstantTable(picked(self.weights.values.ravel(), places, 0))), cotangent
        )


class MaxStencil(Stencil):
    """The largest value."""

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.asarray(np.max(picked(operands[0], self.index.values, 2, -np.inf), 3))

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        (x,) = result.operands
        build = result.builder
        return build.apply(
            MaxUnpool(self.reversed(x.type.positions)[0]), cotangent, build.apply(ArgMaxStencil(self.index), x)
        )


class ArgMaxStencil(Stencil):
    """The position of the largest value: the first, if there are several."""

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        index = self.index.values
        taps = np.argmax(picked(operands[0], index, 2, -np.inf), 3)
        return np.asarray(index[np.arange(len(index))[:, None], taps], np.float64)


class MaxUnpool(Stencil):
    """The sum of those values of the first operand for which the second names this position."""

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        values, destinations = (picked(operand, self.index.values, 2) for operand in operands)
        here = np.arange(len(self.index.values))[:, None, None]
        return np.asarray(np.sum(np.where(destinations == here, values, 0), 3))


@dataclass(frozen=True)
class DepthwiseProduct(Stencil):
    """The sum of `a[index] * b[other]`; if `total`, over time and batch too. Its gradients are of the same form.

    With a matrix for `b`, it is a convolution of each channel by itself.
    """

    other: ConstantTable
    total: bool = False

    def type(self, *operands: Type) -> Type:
        a, b = operands
        fits = self.index.values.max() < a.positions and self.other.values.max() < b.positions
        require(fits and a.channels == b.channels and a.batch, "the stencil does not fit")
        require(a[:2] == b[:2] if self.total else not b.batch, f"{b} cannot be paired with {a} in this way")
        return (SCALAR if self.total else a).sized(len(self.index.values), a.channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        products = picked(operands[0], self.index.values, 2) * picked(operands[1], self.other.values, 2)
        return np.asarray(np.sum(products, (0, 1, 3) if self.total else 3, keepdims=True))[:, :, :, 0]

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        require(not self.total, "a gradient's gradient is not supported")
        mine, theirs = (self.other, self.index) if index else (self.index, self.other)
        results, places = Stencil(mine).reversed(result.operands[index].type.positions)
        partners = ConstantTable(picked(theirs.values.ravel(), places, 0, -1))
        return result.builder.apply(
            DepthwiseProduct(results, partners, total=bool(index)), cotangent, result.operands[1 - index]
        )
