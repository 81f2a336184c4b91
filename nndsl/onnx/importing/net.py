"""The network that an import builds, before it is written as text."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from nndsl.tensor.program import Array

Sizes = tuple[int, ...]
VARIABLE = re.compile(r"\bv\d+\b")


class Refusal(Exception):
    """Why a node cannot be expressed."""


@dataclass(frozen=True, eq=False)
class Arrow:
    """`weight` is an array in its public shape for one port, or a sparse array."""

    source: Layer
    style: str = "identity"
    weight: Any = None
    value: str = "out"
    fixed: bool = False

    @property
    def route(self) -> tuple[Layer, str, str]:
        return self.source, self.value, self.style


@dataclass(eq=False)
class Port:
    arrows: list[Arrow]
    bias: Array | None = None

    @property
    def learns(self) -> bool:
        return any(arrow.weight is not None and not arrow.fixed for arrow in self.arrows)


@dataclass(eq=False)
class Layer:
    """With no `cell`, its `formula` says what it does; in a norm, that is the activation.

    A formula is in Python's syntax, over the keys of `ports` and `params`. A `timed` layer changes from step to step,
    and a `uniform` one holds the same in each channel. Its units are numbered from `offset`, among those of all layers.
    """

    shape: Sizes
    ports: dict[str, Port] = field(default_factory=dict)
    formula: str = ""
    params: dict[str, Array] = field(default_factory=dict)
    cell: str = ""
    arguments: list[str] = field(default_factory=list)
    loops: dict[tuple[str, str], Array] = field(default_factory=dict)
    definition: str = ""
    name: str = ""
    purpose: str = ""
    timed: bool = False
    uniform: bool = False
    backward: bool = False
    is_output: bool = False
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def positions(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def arrows(self) -> Iterator[Arrow]:
        return (arrow for port in self.ports.values() for arrow in port.arrows)

    @property
    def is_linear(self) -> bool:
        return self.formula in self.ports

    @property
    def has_activation(self) -> bool:
        """Whether its formula is a function of one port, as `hidden` and `output` take."""
        return len(self.ports) == 1 and not self.cell and not self.params


def substituted(formula: str, terms: Mapping[str, str]) -> str:
    """With no more brackets than it needs."""
    return ast.unparse(ast.parse(VARIABLE.sub(lambda found: f"({terms.get(found[0], found[0])})", formula)))


def numbers(values: Iterable[float]) -> str:
    """One number if all are equal, else their list."""
    texts = [str(value).removesuffix(".0") for value in values]
    return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"
