"""The part of a graph that is drawn: one copy of each `n *` repeat, and the links between its layers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nndsl.draw.figure import Stroke
from nndsl.graph.ir import Block, Connection, Graph, Layer
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.base import Style
from nndsl.graph.styles.dense import Full, Random


@dataclass(frozen=True, eq=False)
class Link:
    """A connection, or a layer's say in one: as its `query=`, or as the index of its delay.

    `through` is the style of an undrawn layer on the way.
    """

    source: str
    target: str
    style: Style
    connection: Connection
    through: Style | None = None

    @property
    def stroke(self) -> Stroke:
        return Stroke(bool(self.connection.delay), self.connection.fixed)

    @property
    def is_inner(self) -> bool:
        return self.source == self.target

    @property
    def is_say(self) -> bool:
        return self.style is not self.connection.style


@dataclass(frozen=True)
class Outline:
    """`holders` gives, for each layer, the inner networks that hold it, from the outside in."""

    graph: Graph
    layers: Mapping[str, Layer]
    links: tuple[Link, ...]
    holders: Mapping[str, tuple[Block, ...]]

    @cached_property
    def arriving(self) -> Mapping[str, Sequence[Link]]:
        return self._links_by("target")

    @cached_property
    def leaving(self) -> Mapping[str, Sequence[Link]]:
        return self._links_by("source")

    @cached_property
    def loops(self) -> dict[str, Stroke]:
        """A loop says "delayed" by its shape, so it is never dashed. It is grey if all that it stands for is fixed.

        A random one is drawn as edges, and adds a loop only to a cell that is drawn as recurrent.
        """
        looping = [
            link
            for link in self.links
            if link.is_inner and link.stroke.delayed
            if self.layers[link.source].cell.colour == "blue" or not isinstance(link.style, Random)
        ]
        trained = {link.source for link in looping if not link.stroke.fixed}
        return {link.source: Stroke(fixed=link.source not in trained) for link in looping}

    def is_inner_end(self, name: str) -> bool:
        """The ends of an inner network are hidden layers of the whole, unless the whole ends there too."""
        layer = self.layers[name]
        return bool(layer.block and layer.cell.roles and not layer.cell.mark and self.leaving[name])

    def parts(self, names: Sequence[str], depth: int) -> dict[str | Block, list[str]]:
        """Sorts the layers of one network into its own layers and its inner networks."""
        found: dict[str | Block, list[str]] = defaultdict(list)
        for name in names:
            found[self.holders[name][depth] if len(self.holders[name]) > depth else name].append(name)
        return found

    def _links_by(self, end: str) -> dict[str, list[Link]]:
        found: dict[str, list[Link]] = {name: [] for name in self.layers}
        for link in self.links:
            found[getattr(link, end)].append(link)
        return found


def fold(graph: Graph) -> Outline:
    layers = {name: layer for name, layer in graph.layers.items() if _in_first_copy(name) == name}
    # Arrows enter a repeat at its first copy, so all that arrives at a later one is the repeat's own affair.
    links = tuple(link for c in graph.connections if c.target in layers for link in _links(c))
    return Outline(graph, layers, links, {name: _holders(graph, layer) for name, layer in layers.items()})


def without_copy_numbers(name: str) -> str:
    return ".".join(part for part in name.split(".") if not part.isdecimal())


def _in_first_copy(name: str) -> str:
    return ".".join("0" if part.isdecimal() else part for part in name.split("."))


def _links(connection: Connection) -> Iterator[Link]:
    style = connection.style
    yield Link(_in_first_copy(connection.source), connection.target, style, connection)
    for other in (connection.delay, style.query if isinstance(style, Attention) else None):
        if isinstance(other, str):
            yield Link(_in_first_copy(other), connection.target, Full(), connection)


def _holders(graph: Graph, layer: Layer) -> tuple[Block, ...]:
    blocks, name = [], layer.block
    while name:
        blocks.append(graph.blocks[name])
        name = blocks[-1].parent
    return tuple(block for block in reversed(blocks) if not (block.parent and graph.blocks[block.parent].count))
