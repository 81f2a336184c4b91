"""A network as the export reads it: what reaches each port, through which weights, and each layer's shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from nndsl.graph.ir import Connection, Graph, Layer, Signal
from nndsl.onnx.exporting.arrows import Arrow, arrow_to
from nndsl.onnx.exporting.builder import Value
from nndsl.onnx.exporting.styles import carry
from nndsl.onnx.exporting.timeline import Timeline
from nndsl.tensor.program import Array


def rank_of(layer: Layer) -> int:
    return len(layer.shape or ())


@dataclass
class Network:
    """A graph of one-way arrows, with its weights. `data` is what arrives at its inputs."""

    graph: Graph
    weights: Mapping[str, Any]
    timeline: Timeline
    data: Mapping[str, Value]
    _sizes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def reaching(self) -> Mapping[Signal, list[Connection]]:
        found = defaultdict(list)
        for c in self.graph.connections:
            for port in c.ports:
                found[Signal(c.target, "loop" if c.source == c.target else "feed", port)].append(c)
        return found

    def arrow(self, c: Connection, port: str) -> Arrow:
        return arrow_to(port, c, self.graph, self.weights)

    def bias(self, layer: Layer, port: str) -> Array | None:
        """In a shape that broadcasts to the layer's."""
        weight = self.graph.weights.get(layer.weight_key("bias"))
        if weight is None or port not in weight.parts:
            return None
        share = self.weights[weight.key].reshape(len(weight.parts), -1)[list(weight.parts).index(port)]
        per_channel = layer.shape and share.size == layer.shape[0]
        return np.asarray(share.reshape((-1, *[1] * (rank_of(layer) - 1)) if per_channel else layer.sizes))

    def filled(self, layer: Layer, tensor: str | float, *leading: str | list[int]) -> str:
        """Broadcast to these leading axes and the layer's shape."""
        build = self.timeline.build
        return build("Expand", tensor, build("Concat", *leading, self.shape(layer), axis=0))

    def shape(self, layer: Layer) -> str:
        build = self.timeline.build
        if None not in (layer.shape or ()):
            return build.constant(layer.sizes)
        if layer.name not in self._sizes:
            self._find_open_sizes()
        return self._sizes[layer.name]

    def _find_open_sizes(self) -> None:
        """What a `?` has become in each layer shows when a row of zeros is carried there."""
        build, layers = self.timeline.build, self.graph.layers
        is_open = {name for name, layer in layers.items() if None in (layer.shape or ())}
        given = [name for name in self.data if name in is_open]
        self._sizes |= {name: build("Shape", self.data[name].name, start=self.data[name].lead) for name in given}
        for start in given:
            for source, target, key in nx.edge_bfs(self.graph.networkx, start):
                if source in self._sizes and target in is_open and target not in self._sizes:
                    c = self.graph.networkx.edges[source, target, key]["connection"]
                    zeros = Value(self.filled(layers[source], 0.0, [1]), 1, rank_of(layers[source]))
                    self._sizes[target] = build("Shape", carry(build, self.arrow(c, c.ports[0]), zeros).name, start=1)
