"""Symmetric groups: the layers that `<->` arrows join, which settle together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import networkx as nx

if TYPE_CHECKING:
    from nndsl.graph.ir import Connection, Layer


@dataclass(frozen=True, eq=False)
class Group:
    """`levels` hold its layers by their distance from the `visible` ones, which take data."""

    visible: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    connections: tuple[Connection, ...]

    @cached_property
    def layers(self) -> tuple[str, ...]:
        return tuple(name for level in self.levels for name in level)

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        return self.layers[len(self.visible) :]

    @cached_property
    def is_stack(self) -> bool:
        """Whether every arrow joins one level to the next, as in an RBM or a deep belief network."""
        return bool(self.visible) and all(self.depth(c.source) != self.depth(c.target) for c in self.connections)

    @cached_property
    def machines(self) -> tuple[Group, ...]:
        """What learns as one energy model: each two neighbouring levels of a stack, or any other group as a whole."""
        if not self.is_stack:
            return (self,)
        return tuple(
            Group(lower, (lower, upper), tuple(c for c in self.connections if {c.source, c.target} <= {*lower, *upper}))
            for lower, upper in pairwise(self.levels)
        )

    def depth(self, layer: str) -> int:
        return next(number for number, level in enumerate(self.levels) if layer in level)


def influences(connections: Sequence[Connection]) -> nx.DiGraph:
    """An edge for each way that values flow: two for a symmetric arrow."""
    backwards = [(c.target, c.source) for c in connections if c.symmetric]
    return nx.DiGraph([*((c.source, c.target) for c in connections), *backwards])


def find_groups(layers: Mapping[str, Layer], connections: Sequence[Connection]) -> Iterator[Group]:
    symmetric = [c for c in connections if c.symmetric]
    joined = nx.Graph((c.source, c.target) for c in symmetric)
    written = {name: number for number, name in enumerate(layers)}.__getitem__
    if not symmetric:
        return
    cycles = nx.condensation(influences(connections))
    rank = {cycle: number for number, found in enumerate(nx.topological_generations(cycles)) for cycle in found}
    for members in sorted(nx.connected_components(joined), key=lambda each: rank[cycles.graph["mapping"][min(each)]]):
        names = sorted(members, key=written)
        visible = [name for name in names if layers[name].is_input]
        levels = tuple(tuple(sorted(level, key=written)) for level in nx.bfs_layers(joined, visible or names))
        yield Group(tuple(visible), levels, tuple(c for c in symmetric if c.source in members))
