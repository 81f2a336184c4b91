"""Makes tensors. Equal ones are made once, and what is known beforehand is folded away."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Literal

import numpy as np

from nndsl.tensor.einsum import AxisNumbers, Einsum, Reduction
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
        self.differentiating = False  # what it makes now belongs to a backward pass

    def apply(self, primitive: Primitive, *operands: Tensor) -> Tensor:
        key = primitive, operands
        if key not in self._made:
            self._made[key] = self._new(primitive, operands, primitive.type(*(x.type for x in operands)))
        return self._made[key]

    def again(self, tensor: Tensor, *operands: Tensor) -> Tensor:
        """The same computation once more, on these operands. A later rewrite would merge the two."""
        return self._new(tensor.primitive, operands, tensor.type)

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

    def einsum(
        self,
        sizes: Sequence[int],
        factors: Sequence[tuple[Tensor, AxisNumbers]],
        output: AxisNumbers,
        function: Reduction = "sum",
    ) -> Tensor:
        """An `Einsum` of each tensor along its axes, or a simpler primitive that does the same."""
        used = [a for a, size in enumerate(sizes) if size > 1 and any(a in x for _, x in (*factors, (None, output)))]
        *inputs, output = (
            tuple(used.index(axis) for axis in axes if axis in used) for _, axes in (*factors, (None, output))
        )
        einsum = Einsum(tuple(sizes[axis] for axis in used), tuple(inputs), output, function)
        operands = [tensor for tensor, _ in factors]
        is_whole = all(axes in ((), einsum.axes) for axes in inputs)
        if is_whole and not einsum.reduces:
            product = reduce(operator.mul, operands)
            return self.broadcast(product, product.type.sized(channels=einsum.size(output)))
        if inputs != [einsum.axes] or function == "product":
            return self.apply(einsum, *operands)
        (x,) = operands
        if not output:
            return self.across(function, x)
        # A sum of a product is a contraction, so that the product is never stored.
        if function == "sum" and x.primitive == Map("multiply"):
            return self.einsum(
                einsum.sizes, [(y, einsum.axes if y.type.channels > 1 else ()) for y in x.operands], output
            )
        inner = x.primitive
        is_alike = function == "sum" and isinstance(inner, Einsum) and inner.sizes == einsum.sizes and not inner.reduces
        if is_alike and isinstance(inner, Einsum) and set(output).union(*inner.inputs) == set(einsum.axes):
            return self.einsum(einsum.sizes, list(zip(x.operands, inner.inputs, strict=True)), output)
        return self.apply(einsum, x)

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
        return Tensor(primitive, operands, type_, self, self._count, self.differentiating)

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


def in_one_row(tensor: Tensor) -> Tensor:
    """Flat in the tensor's own order, position after position, as the rows of a packed `full` weight are."""
    return tensor.builder.take(tensor, np.arange(tensor.type.size)[None])
