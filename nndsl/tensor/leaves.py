"""The primitives that have no operands."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from nndsl.tensor.program import SCALAR, Array, Extents, Primitive, Type, matrix


@dataclass(frozen=True)
class Named(Primitive):
    name: str
    declared: Type = field(repr=False)

    def type(self, *operands: Type) -> Type:
        return self.declared


class Input(Named):
    """An array from the caller, ordered (batch, time, positions, channels)."""


class Lengths(Input):
    """The steps of each row on one clock. Past the greatest of a row's lengths is padding, which reaches no result."""


class Variable(Named):
    """A matrix that lasts from call to call."""

    is_compact: ClassVar[bool] = False  # whether it is only ever streamed, so that padding would waste bandwidth

    @property
    def origin(self) -> str:
        """The variable that holds its values: itself, unless it is a copy."""
        return self.name

    def value(self, variables: Mapping[str, Array]) -> Array:
        return variables[self.name]


class TiedVariable(Variable):
    """One that the network also reads transposed, though perhaps in another of its programs."""


@dataclass(frozen=True)
class Scalar(Primitive):
    value: float

    def type(self, *operands: Type) -> Type:
        return SCALAR

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.full((1, 1, 1, 1), self.value)


@dataclass(frozen=True, eq=False)
class ConstantTable:
    """An array that a primitive carries. Equal only to itself, so that primitives compare quickly."""

    values: Array

    def __repr__(self) -> str:
        return f"<{'x'.join(map(str, self.values.shape))}>"


@dataclass(frozen=True)
class Constant(Primitive):
    table: ConstantTable

    def type(self, *operands: Type) -> Type:
        return matrix(*self.table.values.shape)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return self.table.values[None, None].astype(np.float64)


@dataclass(frozen=True)
class Iota(Primitive):
    """The number of the step, or of the example, from 0."""

    axis: Literal["time", "batch"]

    def type(self, *operands: Type) -> Type:
        return Type(self.axis == "time", True, 1, 1)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.asarray(np.indices(extents.of(self.type()), np.float64)[0 if self.axis == "time" else 1])


@dataclass(frozen=True)
class Extent(Primitive):
    """The number of steps, or of examples."""

    axis: Literal["time", "batch"]

    def type(self, *operands: Type) -> Type:
        return SCALAR

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.full((1, 1, 1, 1), float(extents.steps if self.axis == "time" else extents.batch))
