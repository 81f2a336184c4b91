"""What lowering asks of a connection style. Each style registers its own answers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import singledispatch

from nndsl.graph.styles.base import Style
from nndsl.lower.shapes import Sizes
from nndsl.lower.timeline import Timeline
from nndsl.tensor.leaves import Table
from nndsl.tensor.program import Array, Tensor


@dataclass(frozen=True)
class Source:
    """What a connection reads. `tokens` holds the numbers of which `values` is the one-hot form, if it is that.

    `backward` is the direction of the source, and `read_backward` that of the target. `query` is the layer so named.
    """

    values: Tensor
    sizes: Sizes
    backward: bool
    tokens: Tensor | None
    timeline: Timeline
    read_backward: bool = False
    query: Tensor | None = None


@dataclass(frozen=True)
class Matrix:
    """The share of a weight that reaches one port, as its style arranged it; with its pattern if it is sparse."""

    values: Tensor
    pattern: Table | None = None


@singledispatch
def arrange(style: Style, weight: Array, source: Sizes, target: Sizes, ports: int) -> list[Array]:
    """A dense weight in its public shape, as one matrix for each port. It only moves values."""
    raise NotImplementedError(style)


@singledispatch
def carry(style: Style, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    """What arrives at each port."""
    raise NotImplementedError(style)
