"""Tensors and programs.

Every tensor has four axes: time, batch, positions and channels. A weight matrix is one with neither time nor
batch, whose positions are its rows. A tensor stands for all steps at once; a recurrence is a cycle through `Delay`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from numpy.typing import NDArray

if TYPE_CHECKING:
    from nndsl.tensor.builder import Builder

Array = NDArray[Any]
Node = TypeVar("Node")
Result = TypeVar("Result")


class Type(NamedTuple):
    time: bool
    batch: bool
    positions: int
    channels: int

    @property
    def size(self) -> int:
        """The number of values at one step of one example."""
        return self.positions * self.channels

    def sized(self, positions: int | None = None, channels: int | None = None) -> Type:
        return Type(self.time, self.batch, positions or self.positions, channels or self.channels)

    def __str__(self) -> str:
        return f"[{'T, ' * self.time}{'B, ' * self.batch}{self.positions}, {self.channels}]"


def matrix(rows: int, columns: int) -> Type:
    return Type(False, False, rows, columns)


SCALAR = matrix(1, 1)


class InvalidProgram(Exception):
    """A fault in the compiler, never in a spec."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise InvalidProgram(rule)


class Extents(NamedTuple):
    """The sizes that are known only at the call."""

    steps: int
    batch: int

    def of(self, type_: Type) -> tuple[int, int, int, int]:
        return self.steps if type_.time else 1, self.batch if type_.batch else 1, type_.positions, type_.channels


@dataclass(frozen=True)
class Primitive:
    """An operation: its shape rule, its meaning in NumPy, and its gradient."""

    def type(self, *operands: Type) -> Type:
        raise NotImplementedError

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        raise NotImplementedError

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        """The cotangent of operand `index`, perhaps still to be summed over the axes that it was broadcast along."""
        return None


@dataclass(eq=False, repr=False)
class Tensor:
    primitive: Primitive
    operands: tuple[Tensor, ...]
    type: Type
    builder: Builder
    number: int
    is_derivative: bool = False  # it belongs to a backward pass

    def map(self, function: str, *others: Operand) -> Tensor:
        return self.builder.map(function, self, *others)

    def where(self, chosen: Operand, otherwise: Operand) -> Tensor:
        return self.map("where", chosen, otherwise)

    def __add__(self, other: Operand) -> Tensor:
        return self.map("add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.map("subtract", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.map("multiply", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.map("divide", other)

    def __rsub__(self, other: float) -> Tensor:
        return self.builder.map("subtract", other, self)

    def __rtruediv__(self, other: float) -> Tensor:
        return self.builder.map("divide", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Tensor:
        return self * -1.0

    def __lt__(self, other: Operand) -> Tensor:
        return self.map("less", other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.builder.map("less", other, self)

    def __repr__(self) -> str:
        return f"<%{self.number} {self.primitive} {self.type}>"


Operand = Tensor | float


class Output(NamedTuple):
    """The caller gets an array of (batch, time, *shape), less the axes that the tensor lacks."""

    tensor: Tensor
    shape: tuple[int, ...]

    def full_shape(self, extents: Extents) -> tuple[int, ...]:
        return (extents.batch,) * self.tensor.type.batch + (extents.steps,) * self.tensor.type.time + self.shape


@dataclass(frozen=True, eq=False)
class Program:
    """`tensors` follow their operands, but for a `Delay`. `updates` replace variables once all else has read them.

    A `prologue` fills the variables that are derived from weights. It need run again only when those have changed.
    """

    tensors: tuple[Tensor, ...]
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Output]
    updates: Mapping[str, Tensor] = field(default_factory=dict)
    prologue: Program | None = None
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def derived(self, make: Callable[..., Result], *arguments: Hashable) -> Result:
        """`make(self, *arguments)`, kept as long as the program is: models that share it then compile it once."""
        if (key := (make, *arguments)) not in self._derived:
            self._derived.setdefault(key, make(self, *arguments))  # if threads race, all take the first one's
        return cast(Result, self._derived[key])


def users_of(tensors: Sequence[Tensor]) -> dict[Tensor, list[Tensor]]:
    users: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in tensors}
    for tensor in tensors:
        for operand in tensor.operands:
            users[operand].append(tensor)
    return users


def reachable(roots: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(roots)
    queue = list(found)
    for tensor in queue:
        fresh = set(neighbours(tensor)) - found
        found |= fresh
        queue += fresh
    return found


def ancestors(roots: Iterable[Tensor]) -> list[Tensor]:
    """The roots and all that they need, in the order in which they were made."""
    return sorted(reachable(roots, lambda tensor: tensor.operands), key=lambda tensor: tensor.number)
