"""The importer's intermediate representation: a mutable draft of the network, which is later printed as a spec."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np

from nndsl.lower.axes import Sizes
from nndsl.tensor.program import Array

VARIABLE = re.compile(r"\bv\d+\b")  # a port or a param in a formula, until the printer names it
NORMS = ("batchnorm", "layernorm")


class Unsupported(Exception):
    """Says why the language cannot express a node."""


@dataclass(eq=False)
class DraftClock:
    """A time axis, with the `steps` that it has in this trial.

    A convolution with too little padding gives fewer steps than it takes. They stay on the spec's clock, aligned at
    the end, so its first `skipped` steps hold nothing of the original's.
    """

    steps: int
    is_free: bool = False
    name: str = ""  # what its inputs give as `clock=`, if anything
    start: int = 0  # the steps of all clocks are numbered in one series, in which its own come after this number
    shortest: int | None = None  # the fewest steps that fill the windows of its convolutions
    longest: int | None = None  # the most steps that the original takes
    skipped: int = 0
    whole: DraftClock | None = None  # the clock that it skips steps of

    @property
    def arguments(self) -> list[str]:
        """Those of the inputs that run on it."""
        settings = {"clock": self.name, "shortest": self.shortest, "longest": self.longest}
        return [f"{key}={value}" for key, value in settings.items() if value]

    def check_whole(self) -> None:
        if self.skipped:
            raise Unsupported(
                "a convolution has shortened its sequence, which only a reduction over time may then take"
            )

    def limit(self, steps: int | None) -> None:
        self.longest = min(filter(None, (steps, self.longest)), default=None)


@dataclass(frozen=True, eq=False)
class DraftArrow:
    source: DraftLayer
    style: str = "identity"  # as the spec will spell it, with its arguments
    weight: Any = None  # an array in its public shape for one port, or a sparse array
    value: str = "out"
    fixed: bool = False
    delay: int = 0
    tie: object = None  # arrows that have the same one share their weight

    @property
    def route(self) -> tuple[DraftLayer, str, int, str]:
        return self.source, self.value, self.delay, self.style


@dataclass(eq=False)
class DraftPort:
    arrows: list[DraftArrow]
    bias: Array | None = None

    @property
    def learns(self) -> bool:
        return any(arrow.weight is not None and not arrow.fixed for arrow in self.arrows)


@dataclass(eq=False)
class DraftLayer:
    """A layer that is either a named `cell` or a `formula`. A norm has both: its formula is the activation."""

    shape: Sizes
    ports: dict[str, DraftPort] = field(default_factory=dict)
    formula: str = ""  # in Python's syntax, over the keys of `ports` and `params`
    params: dict[str, Array] = field(default_factory=dict)
    cell: str = ""
    arguments: list[str] = field(default_factory=list)  # by name, if it has a `definition`
    loops: dict[tuple[str, str], Array] = field(default_factory=dict)  # recurrent weights, by style and port
    definition: str = ""  # the body of its cell, if the spec must declare that
    name: str = ""  # from the file, if that has a meaningful one
    purpose: str = ""  # the fallback name; one in title case gives way when layers are fused
    clock: DraftClock | None = None  # None if it has one value for each sequence
    uniform: bool = False  # all channels hold the same value
    backward: bool = False
    is_output: bool = False
    offset: int = 0  # the number of its first unit, among the units of all layers

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def positions(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def arrows(self) -> Iterator[DraftArrow]:
        return (arrow for port in self.ports.values() for arrow in port.arrows)

    @property
    def has_axes(self) -> bool:
        return self.definition.startswith("axes")

    @property
    def is_linear(self) -> bool:
        return self.formula in self.ports

    @property
    def has_activation(self) -> bool:
        """Whether its formula is a function of one port, as `hidden` and `output` take."""
        return len(self.ports) == 1 and not self.cell and not self.params


def live(layers: Sequence[DraftLayer], wanted: Iterable[DraftLayer]) -> list[DraftLayer]:
    """The `wanted` layers and all that they depend on: each after those that it reads without a delay."""
    place = {layer: number for number, layer in enumerate(layers)}
    flow = nx.DiGraph()
    flow.add_nodes_from(layers)
    flow.add_edges_from((layer, arrow.source) for layer in layers for arrow in layer.arrows)
    order = nx.DiGraph()
    order.add_nodes_from(layer for level in nx.bfs_layers(flow, list(wanted)) for layer in level)
    order.add_edges_from([(arrow.source, layer) for layer in order for arrow in layer.arrows if not arrow.delay])
    return list(nx.lexicographical_topological_sort(order, place.get))


def substituted(formula: str, terms: Mapping[str, str]) -> str:
    """The formula with these terms for its variables, and no more brackets than it needs."""
    return ast.unparse(ast.parse(VARIABLE.sub(lambda found: f"({terms.get(found[0], found[0])})", formula)))


def finite(values: Array) -> Array:
    """A spec has no infinity, so one, as in a mask before a softmax, becomes the largest float32."""
    largest = float(np.finfo(np.float32).max)
    return np.nan_to_num(values, posinf=largest, neginf=-largest)


def numbers(values: Iterable[float]) -> str:
    """The text of one number if all are equal, else of their list."""
    texts = [str(value).removesuffix(".0") for value in values]
    return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"


def call_text(name: str, arguments: Sequence[str]) -> str:
    return f"{name}({', '.join(arguments)})" if arguments else name
