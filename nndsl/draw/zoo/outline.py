"""The part of a graph that is drawn: one copy of each `n *` repeat, and the links between its layers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from nndsl.draw.figure import Stroke
from nndsl.graph.ir import Block, Connection, Graph, Layer
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.base import Style
from nndsl.graph.styles.dense import Full


@dataclass(frozen=True)
class Link:
    """A connection, or a layer's say in one: as its `query=`, or as the index of its delay."""

    source: str
    target: str
    style: Style
    connection: Connection

    @property
    def stroke(self) -> Stroke:
        return Stroke(bool(self.connection.delay), self.connection.fixed)

    @property
    def is_inner(self) -> bool:
        return self.source == self.target


@dataclass(frozen=True)
class Outline:
    """`repeats` gives, for each layer, the repeats that hold it, from the outside in."""

    layers: Mapping[str, Layer]
    links: tuple[Link, ...]
    repeats: Mapping[str, tuple[Block, ...]]

    @cached_property
    def loops(self) -> dict[str, Stroke]:
        """A loop says "delayed" by its shape, so it is never dashed. It is grey if all that it stands for is fixed."""
        looping = [link for link in self.links if link.is_inner and link.stroke.delayed]
        trained = {link.source for link in looping if not link.stroke.fixed}
        return {link.source: Stroke(fixed=link.source not in trained) for link in looping}


def fold(graph: Graph) -> Outline:
    layers = {name: layer for name, layer in graph.layers.items() if _in_first_copy(name) == name}
    # Arrows enter a repeat at its first copy, so all that arrives at a later one is the repeat's own affair.
    links = tuple(link for c in graph.connections if c.target in layers for link in _links(c))
    return Outline(layers, links, {name: _repeats(graph, layer) for name, layer in layers.items()})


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


def _repeats(graph: Graph, layer: Layer) -> tuple[Block, ...]:
    blocks, name = [], layer.block
    while name:
        blocks.append(graph.blocks[name])
        name = blocks[-1].parent
    return tuple(block for block in reversed(blocks) if block.count)
