"""What an arrow carries to one port."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nndsl.graph.ir import Connection, Graph
from nndsl.graph.styles.base import Shape, Style
from nndsl.graph.styles.spatial import Deconv
from nndsl.graph.weights import swaps_axes
from nndsl.lower.upward import Reversed
from nndsl.onnx.exporting.builder import Builder
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Arrow:
    """A connection as one of its ports sees it. `weight` is that port's share, in the public layout."""

    connection: Connection
    source: Shape
    target: Shape
    weight: Any
    label: str
    bias: Array | None = None
    bias_label: str | None = None

    @property
    def style(self) -> Style:
        return self.connection.style

    def stored(self, build: Builder, arrange: Callable[[Array], Array] = np.asarray) -> str:
        return build.constant(arrange(dense(self.weight)), self.label)

    def stored_bias(self, build: Builder) -> list[str]:
        return [] if self.bias is None else [build.constant(self.bias.ravel(), self.bias_label)]


def dense(weight: Any) -> Array:
    return np.asarray(weight if isinstance(weight, np.ndarray) else weight.toarray())


def arrow_to(port: str, c: Connection, graph: Graph, weights: Mapping[str, Any]) -> Arrow:
    source, target = graph.layers[c.source].shape, graph.layers[c.target].shape
    assert source and target
    key = f"{c.weight}:out" if c.style.name == "attention" else c.weight
    label = f"{key}#{port}" if len(c.ports) > 1 else str(key)
    if key is None:
        return Arrow(c, source, target, None, label)
    weight, owner = weights[key], graph.weights[key].connection
    if owner and swaps_axes(c.style.arrow if isinstance(c.style, Reversed) else c, owner):
        weight = weight.swapaxes(0, 1) if isinstance(weight, np.ndarray) else weight.T.tocsr()
    axis = int(isinstance(c.style, Deconv))
    size = weight.shape[axis] // len(c.ports)
    share = slice(c.ports.index(port) * size, (c.ports.index(port) + 1) * size)
    return Arrow(c, source, target, weight[:, share] if axis else weight[share], label)
