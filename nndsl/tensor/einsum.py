"""The one primitive behind a cell's named axes: a contraction within the channels of each row.

The channels are read as an array of several axes, in row-major order. Broadcasts, outer products, sums and dot products
are all cases of it, and so is each of their gradients.
"""

import math
from dataclasses import dataclass
from string import ascii_letters
from typing import Literal

import numpy as np

from nndsl.tensor.elementwise import joined
from nndsl.tensor.program import Array, Extents, Primitive, Tensor, Type, require

AxisNumbers = tuple[int, ...]  # places in `Einsum.sizes`, ascending: no einsum transposes
Reduction = Literal["sum", "max", "product"]


@dataclass(frozen=True)
class Einsum(Primitive):
    """Multiplies one or two operands, each along its `inputs` axes, and reduces the axes that `output` lacks.

    The result is repeated along any axis that no operand has. Only a sum takes two operands. Time, batch and positions
    broadcast, as they do in a `Map`.
    """

    sizes: tuple[int, ...]
    inputs: tuple[AxisNumbers, ...]
    output: AxisNumbers
    function: Reduction = "sum"

    @property
    def axes(self) -> AxisNumbers:
        return tuple(range(len(self.sizes)))

    @property
    def reduces(self) -> bool:
        return self.output != self.axes

    def size(self, axes: AxisNumbers) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def type(self, *operands: Type) -> Type:
        require(len(operands) == len(self.inputs) <= (2 if self.function == "sum" else 1), "it has the wrong operands")
        require(
            all(x.channels == self.size(axes) for x, axes in zip(operands, self.inputs, strict=True)), "axes misfit"
        )
        require(all(list(axes) == sorted(set(axes)) for axes in (*self.inputs, self.output)), "it cannot transpose")
        require(set(self.output).union(*self.inputs) == set(self.axes), "an axis is unused")
        return joined(*(x.sized(channels=1) for x in operands)).sized(channels=self.size(self.output))

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        arrays = [
            x.reshape(*x.shape[:3], *(self.sizes[axis] for axis in axes))
            for x, axes in zip(operands, self.inputs, strict=True)
        ]
        kept = [axis for axis in self.output if any(axis in axes for axes in self.inputs)]
        if self.function == "sum":
            *given, wanted = ("..." + "".join(ascii_letters[axis] for axis in axes) for axes in (*self.inputs, kept))
            result = np.einsum(f"{','.join(given)}->{wanted}", *arrays)
        else:
            reduced = tuple(3 + place for place, axis in enumerate(self.inputs[0]) if axis not in kept)
            result = (np.max if self.function == "max" else np.prod)(arrays[0], reduced)
        rows = result.shape[:3]
        narrow = result.reshape(*rows, *(self.sizes[axis] if axis in kept else 1 for axis in self.output))
        return np.broadcast_to(narrow, (*rows, *(self.sizes[axis] for axis in self.output))).reshape(*rows, -1)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int, guarded: bool = False) -> Tensor | None:
        """If `guarded`, a cotangent of 0 gives 0, even where the other operand is not finite."""
        build = result.builder
        mine = self.inputs[index]
        others = [pair for number, pair in enumerate(zip(result.operands, self.inputs, strict=True)) if number != index]

        def spread(tensor: Tensor, axes: AxisNumbers) -> Tensor:
            return build.einsum(self.sizes, [(tensor, axes)], self.axes)

        def reduced(tensor: Tensor, function: Reduction = "sum") -> Tensor:
            return build.einsum(self.sizes, [(tensor, self.axes)], self.output, function)

        if self.function == "sum" and not guarded:
            return build.einsum(self.sizes, [(cotangent, self.output), *others], mine)
        x = spread(result.operands[index], mine)
        if self.function == "sum":
            share = spread(cotangent, self.output)
            share = share.where(share * spread(*others[0]), 0.0)
        elif self.function == "max":  # ties share it
            winners = x.map("equal", spread(result, self.output))
            share = winners.where(spread(cotangent / reduced(winners), self.output), 0.0)
        else:  # the product of the other factors, which is no quotient where one is 0
            is_zero = x.map("equal", 0.0)
            nonzero = is_zero.where(1.0, x)
            rest = spread(cotangent * reduced(nonzero, "product"), self.output) / nonzero
            share = (spread(reduced(is_zero), self.output) > is_zero).where(0.0, rest)
        return build.einsum(self.sizes, [(share, self.axes)], mine)
