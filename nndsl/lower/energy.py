"""The sums within a symmetric group, and the energy that they add up to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from nndsl.graph.ir import Connection, Graph, Group
from nndsl.lower.forward import Forward
from nndsl.lower.styles import ArrowInput, PortWeight, propagate, propagate_back
from nndsl.tensor.program import Tensor, Type

States = Mapping[str, Tensor]
PER_ROW = Type(False, True, 1, 1)


class Link(NamedTuple):
    """A symmetric arrow as one of its ends sees it."""

    arrow: Connection
    other: str
    against: bool


def one_way_arrows(graph: Graph, group: Group) -> list[Connection]:
    """The arrows that reach a group from outside."""
    return [c for name in group.layers for c in graph.arriving(name) if not c.symmetric]


@dataclass(frozen=True)
class Energy:
    """`forward` has run all that feeds the group."""

    forward: Forward
    group: Group

    @property
    def graph(self) -> Graph:
        return self.forward.storage.graph

    def links(self, layer: str) -> Iterator[Link]:
        for c in self.group.connections:
            if layer in (c.source, c.target):
                yield Link(c, c.source, False) if c.target == layer else Link(c, c.target, True)

    def field(self, name: str) -> Tensor:
        """The part of a layer's sum that stays as it is: its bias, and what comes by one-way arrows."""
        forward, layer = self.forward, self.graph.layers[name]
        parts = [forward.arriving(c)[0] for c in self.graph.arriving(name) if not c.symmetric]
        if layer.weight_key("bias") in self.graph.weights:
            parts.append(forward.storage.variable(forward.build, layer.weight_key("bias"), layer.cell.ports[0]))
        return forward.build.total(parts)

    def weights(self, link: Link) -> list[PortWeight]:
        return self.forward.storage.matrices(self.forward.build, link.arrow)

    def inflow(self, link: Link, values: Tensor, weights: list[PortWeight] | None = None) -> Tensor:
        """What the other end's `values` add to this end's sum."""
        c, timeline, weights = link.arrow, self.forward.timeline, weights or self.weights(link)
        source, target = self.graph.layers[c.source].sizes, self.graph.layers[c.target].sizes
        if link.against:
            return propagate_back(c.style, [values], source, target, weights, timeline)
        return propagate(c.style, ArrowInput(values, source, False, None, timeline), target, weights)[0]

    def reach(self, layer: str) -> Tensor:
        """The largest sum that neighbours of size 1 could give each unit: the scale of that sum's rounding."""
        build, parts = self.forward.build, []
        for link in self.links(layer):
            ones = build.broadcast(build.tensor(1.0), self.forward.type(self.graph.layers[link.other]))
            parts.append(self.inflow(link, ones, [replace(w, values=w.values.map("abs")) for w in self.weights(link)]))
        return build.total(parts)

    def of(self, states: States, lateral_share: float = 0.5) -> Tensor:
        """For each row. A lateral weight stands twice in its matrix, and so counts half each time."""
        build = self.forward.build
        terms = [self.field(name) * states[name] for name in self.group.layers]
        for c in self.group.connections:
            pull = self.inflow(Link(c, c.source, False), states[c.source]) * states[c.target]
            terms.append(pull * lateral_share if c.source == c.target else pull)
        return -build.total(build.sum_to(term, PER_ROW) for term in terms)
