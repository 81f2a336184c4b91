"""The part of a graph that is drawn: one copy of each `n *` repeat and, of a huge network, only the two ends."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from nndsl.draw.figure import Stroke
from nndsl.graph.expressions import UNIT, Read
from nndsl.graph.ir import Block, Connection, Graph, Layer
from nndsl.graph.styles import Full, Style

MOST_DRAWN = 2_000  # units, or cards


@dataclass(frozen=True, eq=False)
class LayerLink:
    """A connection as it is drawn, or a side input to one: the layer that is its `query=`, or that gives its delay.

    `through` is the style of an undrawn layer on the way.
    """

    source: str
    target: str
    style: Style
    connection: Connection
    through: Style | None = None

    @property
    def stroke(self) -> Stroke:
        c = self.connection
        return Stroke(bool(c.delay), c.fixed, synapse=c.synapse.name if c.synapse and not self.is_side_input else "")

    @property
    def is_loop(self) -> bool:
        return self.source == self.target

    @property
    def is_side_input(self) -> bool:
        return self.style is not self.connection.style


class Outline:
    """Some layers of a graph, and the links between them. `holders` are the inner networks around each layer."""

    def __init__(self, graph: Graph, layers: Mapping[str, Layer], links: Iterable[LayerLink]) -> None:
        self.graph = graph
        self.title = graph.title or graph.name
        self.layers = layers
        self.links = list(links)
        self.holders = {name: _holders(graph, layer.block) for name, layer in layers.items()}
        self.arriving: dict[str, list[LayerLink]] = {name: [] for name in layers}
        self.leaving: dict[str, list[LayerLink]] = {name: [] for name in layers}
        for link in self.links:
            self.arriving[link.target].append(link)
            self.leaving[link.source].append(link)

    def neighbours(self, name: str) -> list[str]:
        return [link.source for link in self.arriving[name]] + [link.target for link in self.leaving[name]]

    def is_inner_end(self, name: str) -> bool:
        """Whether it is an inner network's input or output, and so only a hidden layer of the whole network."""
        layer = self.layers[name]
        return bool(layer.block and layer.cell.roles and not layer.cell.mark and self.leaving[name])

    def hidden_memory(self, name: str) -> list[str]:
        """The values that a layer's cell reads through `@`, unless a loop already shows that it remembers."""
        if any(link.is_loop and link.stroke.delayed for link in self.arriving[name]):
            return []
        reads = (part for part in self.layers[name].cell.parts if isinstance(part, Read))
        return [read.name for read in reads if read.delay and read.kind == "value"]

    def children(self, names: Sequence[str], depth: int) -> dict[str | Block, list[str]]:
        """Groups the layers of one network, at this depth of nesting, by child: a layer itself, or an inner network."""
        found: dict[str | Block, list[str]] = defaultdict(list)
        for name in names:
            found[self.holders[name][depth] if len(self.holders[name]) > depth else name].append(name)
        return found


def fold(graph: Graph) -> Outline:
    """Folds each repeat onto its first copy. Arrows from outside enter there, so later copies add no links."""
    layers = {name: layer for name, layer in graph.layers.items() if _in_first_copy(name) == name}
    return Outline(graph, layers, (link for c in graph.connections if c.target in layers for link in _links(c)))


def is_per_unit(layer: Layer, name: str) -> bool:
    """Whether a port or a value has one number for each of the layer's units, in their order."""
    return layer.cell.public_axes(name) in ((UNIT,), layer.cell.public_axes("out"))


def joins_units(connection: Connection, graph: Graph) -> bool:
    """Whether what it reads, and each port that it reaches, has one number for each unit."""
    ports = (is_per_unit(graph.layers[connection.target], port) for port in connection.ports)
    return is_per_unit(graph.layers[connection.source], connection.value) and all(ports)


def elided(columns: Sequence[Sequence[str]], counts: Mapping[str, int]) -> list[list[str]]:
    """Drops the middle of a network whose `counts` add up to more than `MOST_DRAWN`. An empty column marks the gap."""
    layers = [name for column in columns for name in column]
    kept = set(layers)
    if sum(counts[name] for name in layers) > MOST_DRAWN:
        totals = (zip(end, accumulate(counts[name] for name in end), strict=True) for end in (layers, layers[::-1]))
        kept = {name for end in totals for name, total in end if total <= MOST_DRAWN // 2}
    thinned = [[name for name in column if name in kept] for column in columns]
    return [column for number, column in enumerate(thinned) if column or thinned[number - 1]]


def _in_first_copy(name: str) -> str:
    return ".".join("0" if part.isdecimal() else part for part in name.split("."))


def _links(connection: Connection) -> Iterator[LayerLink]:
    yield LayerLink(_in_first_copy(connection.source), connection.target, connection.style, connection)
    for side_input in connection.side_sources:
        yield LayerLink(_in_first_copy(side_input), connection.target, Full(), connection)


def _holders(graph: Graph, name: str | None) -> tuple[Block, ...]:
    """A block and those around it, from the outside in. A repeat stands for its copies."""
    if not name:
        return ()
    block = graph.blocks[name]
    is_copy = block.parent and graph.blocks[block.parent].count
    return _holders(graph, block.parent) + (() if is_copy else (block,))
