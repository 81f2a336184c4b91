"""Makes tensors. Equal ones are made once, and what is known beforehand is folded away."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Literal

import numpy as np

from nndsl.tensor.elementwise import Broadcast, Map, joined
from nndsl.tensor.leaves import Constant, ConstantTable, Input, Scalar
from nndsl.tensor.movement import Delay, Take, Transpose, picked
from nndsl.tensor.program import Array, Extents, Operand, Output, Primitive, Program, Tensor, Type, ancestors
from nndsl.tensor.reductions import AcrossChannels, Sum

NEUTRAL = {"add": (0.0, 0.0), "subtract": (None, 0.0), "multiply": (1.0, 1.0), "divide": (None, 1.0)}


def scalar_value(tensor: Tensor) -> float | None:
    """The value of a scalar that is known at compile time, or None. A `Constant` is a table, and gives None."""
    return tensor.primitive.value if isinstance(tensor.primitive, Scalar) else None


class Builder:
    """Makes the tensors of one program, with hash-consing and constant folding."""

    def __init__(self) -> None:
        self._count = 0
        self._made: dict[tuple[Primitive, tuple[Tensor, ...]], Tensor] = {}
        self._ranges: dict[tuple[int, int], Tensor] = {}
        self.padding_tests: set[Tensor] = set()
        """Conditions that only mask padding. The gradient needs no guard there, since all is masked as it enters."""

    def apply(self, primitive: Primitive, *operands: Tensor) -> Tensor:
        key = primitive, operands
        if key not in self._made:
            self._made[key] = self._new(primitive, operands, primitive.type(*(x.type for x in operands)))
        return self._made[key]

    def delay_of_later(self, steps: int, type_: Type) -> Tensor:
        """A `Delay` whose operand does not exist yet. Set its `operands` once it does."""
        return self._new(Delay(steps), (), type_)

    def tensor(self, operand: Operand) -> Tensor:
        return operand if isinstance(operand, Tensor) else self.apply(Scalar(float(operand)))

    def constant(self, values: Array) -> Tensor:
        return self.apply(Constant(ConstantTable(values)))

    def numbering(self, positions: int, channels: int) -> Tensor:
        """0, 1, 2 and so on, laid out as a matrix."""
        if (positions, channels) not in self._ranges:
            self._ranges[positions, channels] = self.constant(np.arange(positions * channels).reshape(-1, channels))
        return self._ranges[positions, channels]

    def map(self, function: str, *operands: Operand) -> Tensor:
        """Applies one of `elementwise.FUNCTIONS`, with broadcasting.

        It works on operands as they were before any broadcast, so that narrow values stay narrow.
        """
        tensors = [self.tensor(operand) for operand in operands]
        narrow = [x.operands[0] if isinstance(x.primitive, Broadcast) else x for x in tensors]
        return self.broadcast(self._folded(function, narrow), joined(*(x.type for x in tensors)))

    def broadcast(self, tensor: Tensor, to: Type) -> Tensor:
        if tensor.type == to:
            return tensor
        return self.apply(Broadcast(to), tensor.operands[0] if isinstance(tensor.primitive, Broadcast) else tensor)

    def total(self, tensors: Iterable[Tensor]) -> Tensor:
        return reduce(operator.add, tensors, self.tensor(0.0))

    def across(self, function: Literal["sum", "max"], tensor: Tensor) -> Tensor:
        """Reduces over the channels."""
        return self.apply(AcrossChannels(function), tensor) if tensor.type.channels > 1 else tensor

    def sum_to(self, tensor: Tensor, to: Type) -> Tensor:
        """Sums along the axes that `to` lacks."""
        have = tensor.type
        axes = have.time > to.time, have.batch > to.batch, have.positions > to.positions
        tensor = self.apply(Sum(*axes), tensor) if any(axes) else tensor
        return self.broadcast(self.across("sum", tensor) if have.channels > to.channels else tensor, to)

    def take(self, tensor: Tensor, index: Array) -> Tensor:
        """A gather. `index` is (positions, channels), and numbers the operand's values, flattened; -1 gives zero."""
        if isinstance(earlier := tensor.primitive, Take):
            tensor = tensor.operands[0]
            index = picked(earlier.index.values.ravel(), index, 0, -1)
        shape = tensor.type.positions, tensor.type.channels
        if index.size == tensor.type.size:
            in_order = np.arange(index.size).reshape(shape)
            if np.array_equal(index, in_order):
                return tensor
            if not tensor.type.batch and np.array_equal(index, in_order.T):
                return self.transpose(tensor)
        return self.apply(Take(ConstantTable(index)), tensor)

    def transpose(self, tensor: Tensor) -> Tensor:
        return tensor.operands[0] if isinstance(tensor.primitive, Transpose) else self.apply(Transpose(), tensor)

    def program(self, outputs: Mapping[str, Output], updates: Mapping[str, Tensor] | None = None) -> Program:
        """All that the outputs and updates need, and no more."""
        tensors = ancestors([*(output.tensor for output in outputs.values()), *(updates or {}).values()])
        inputs = {x.primitive.name: x for x in tensors if isinstance(x.primitive, Input)}
        return Program(tuple(tensors), inputs, outputs, updates or {})

    def _new(self, primitive: Primitive, operands: tuple[Tensor, ...], type_: Type) -> Tensor:
        self._count += 1
        return Tensor(primitive, operands, type_, self, self._count)

    def _folded(self, function: str, operands: list[Tensor]) -> Tensor:
        numbers = [scalar_value(operand) for operand in operands]
        if None not in numbers:
            return self.tensor(Map(function).evaluate(Extents(1, 1), *(np.array([n]) for n in numbers)).item())
        if function == "where" and numbers[0] is not None:
            return operands[1 if numbers[0] else 2]
        for side, neutral in enumerate(NEUTRAL.get(function, ())):
            if neutral is not None and numbers[side] == neutral:
                return operands[1 - side]
        return self.apply(Map(function), *operands)
