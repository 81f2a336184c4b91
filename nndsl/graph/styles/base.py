"""What every connection style says about itself: its arguments, the shape it gives and the shape of its weight."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from typing_extensions import Self

from nndsl.errors import Span, ZooError, unknown
from nndsl.graph.scope import Scope
from nndsl.syntax import tree

HIGHEST_RANK = 6

Shape = tuple[int | None, ...]
"""Channels first. None is a `?`."""

Arguments = Mapping[str, tree.Expression]


@dataclass(frozen=True)
class Style:
    """A style's rules raise a `ZooError` with no place; the caller adds the arrow's."""

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()
    required: ClassVar[tuple[str, ...]] = ()
    weighted: ClassVar[bool] = False
    biased: ClassVar[bool] = True
    shared_across_positions: ClassVar[bool] = False
    gives_shape: ClassVar[bool] = True
    over_time: ClassVar[bool] = False
    ends_time: ClassVar[bool] = False

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        return cls()

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        """The shape that the target must have, given what is known of it. None if it has to be declared."""
        return declared

    @property
    def needs_whole_sequence(self) -> bool:
        return self.ends_time

    def weight_shape(self, source: Shape, target: Shape, ports: int) -> tuple[int, ...]:
        return ports * units(target), units(source)

    def weight_count(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape)

    def __str__(self) -> str:
        return self.name


def units(shape: Shape) -> int:
    if None in shape:
        raise ZooError(
            f"a weight per unit cannot fit {show(shape)}, whose size is known only at the call",
            hint="give the size, use `conv`, or reduce it first with a pool that has no size",
        )
    return math.prod(size for size in shape if size)


def show(shape: Shape | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def show_numbers(numbers: tuple[float, ...]) -> str:
    return "x".join(f"{number:g}" for number in numbers)


def word(expression: tree.Expression, kind: str, choices: tuple[str, ...]) -> str:
    if not isinstance(expression, tree.Name) or expression.text not in choices:
        raise unknown(kind, expression.span.text, choices, expression.span)
    return expression.text
