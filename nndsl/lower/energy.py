"""The local fields of a symmetric group's layers, and its energy, as in a Hopfield network or a Boltzmann machine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from nndsl.graph.ir import Connection, Graph, Group
from nndsl.lower.axes import PER_EXAMPLE
from nndsl.lower.forward import Forward
from nndsl.lower.styles import ArrowInput, PortWeight, propagate, propagate_back
from nndsl.tensor.program import Tensor

States = Mapping[str, Tensor]


class Coupling(NamedTuple):
    """A symmetric arrow as one of its ends sees it."""

    arrow: Connection
    other: str  # the layer at the other end
    against: bool  # this end is the arrow's source, so values arrive against its direction


def one_way_arrows(graph: Graph, group: Group) -> list[Connection]:
    """The arrows that reach a group from outside."""
    return [c for name in group.layers for c in graph.arriving(name) if not c.symmetric]


@dataclass(frozen=True)
class Energy:
    """Lowers the terms of a group's energy. `forward` must have lowered all that feeds the group."""

    forward: Forward
    group: Group

    @property
    def graph(self) -> Graph:
        return self.forward.storage.graph

    def couplings(self, layer: str) -> Iterator[Coupling]:
        for c in self.group.connections:
            if layer in (c.source, c.target):
                yield Coupling(c, c.source, False) if c.target == layer else Coupling(c, c.target, True)

    def field(self, name: str) -> Tensor:
        """The external field: the part of a layer's sum that settling leaves constant, its bias and one-way arrows."""
        layer = self.graph.layers[name]
        bias = layer.weight_key("bias")
        parts = [self.forward.arriving(c)[0] for c in self.graph.arriving(name) if not c.symmetric]
        if bias in self.graph.weights:
            parts.append(self.forward.storage.variable(self.forward.build, bias, layer.cell.ports[0]))
        return self.forward.build.total(parts)

    def weights(self, coupling: Coupling) -> list[PortWeight]:
        return self.forward.storage.matrices(self.forward.build, coupling.arrow)

    def inflow(self, coupling: Coupling, values: Tensor, weights: list[PortWeight] | None = None) -> Tensor:
        """What the other end's `values` add to this end's sum."""
        c = coupling.arrow
        weights = weights or self.weights(coupling)
        source, target = (self.graph.layers[name].sizes for name in (c.source, c.target))
        if coupling.against:
            return propagate_back(c.style, [values], source, target, weights, self.forward.timeline)
        return propagate(c.style, ArrowInput(values, source, self.forward.timeline), target, weights)[0]

    def largest_sum(self, layer: str) -> Tensor:
        """The largest sum that neighbours of size 1 could give each unit: the scale of that sum's rounding."""
        build = self.forward.build
        parts = []
        for coupling in self.couplings(layer):
            ones = build.broadcast(build.tensor(1.0), self.forward.type(self.graph.layers[coupling.other]))
            magnitudes = [replace(weight, values=weight.values.map("abs")) for weight in self.weights(coupling)]
            parts.append(self.inflow(coupling, ones, magnitudes))
        return build.total(parts)

    def of(self, states: States, lateral_share: float = 0.5) -> Tensor:
        """The energy of each example. A lateral weight stands twice in its matrix, and so counts half each time."""
        build = self.forward.build
        terms = [self.field(name) * states[name] for name in self.group.layers]
        for c in self.group.connections:
            term = self.inflow(Coupling(c, c.source, False), states[c.source]) * states[c.target]
            terms.append(term * lateral_share if c.source == c.target else term)
        return -build.total(build.sum_to(term, PER_EXAMPLE) for term in terms)
