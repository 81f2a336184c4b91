"""What the `layers` and `unrolled` views have in common: cards joined by connectors, in frames."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from math import fsum
from typing import NamedTuple

from nndsl.draw import captions
from nndsl.draw.figure import Disc, DotCluster, DotEdge, DotNode, Graphic, Polyline, Rectangle, Stroke
from nndsl.draw.geometry import Box, Point
from nndsl.draw.layered.sugiyama import PIN_GAP, flow_order, longest_paths
from nndsl.draw.outline import LayerLink, Outline, elided
from nndsl.draw.text import TIMES, Paragraph, text_width, typeset
from nndsl.graph.ir import Block, Graph, Layer

LINE_WIDTH = 1.5
ROUNDING = 8
PADDING = 6  # above and below a card's text, and twice that beside it
FRAME_PADDING = 14
JUNCTION = 7  # the diameter of a card with no words
USUAL_WIDTH = 200  # cards are as wide as the widest, up to this
WIDEST_LABEL = 170
LOOP_REACH = 26
LOOP_HEIGHT = 22
MOST_DUMMIES = 30_000  # a connector costs time and room in each rank that it passes
COPIES = 4  # how often an unrolled card counts: three steps, and its connectors between them
LEFT_OUT = "(left out)"  # the key of the card that stands for the middle of a huge network


class Card(NamedTuple):
    """A box with words on it. With none, it is a dot at which lines meet. `frames` hold it, from the outside in."""

    text: Paragraph
    colour: str | None = None
    frames: tuple[Block, ...] = ()


@dataclass(frozen=True)
class Connector:
    """An arrow between two cards, by their keys."""

    source: str
    target: str
    texts: tuple[str, ...] = ()
    stroke: Stroke = Stroke()  # noqa: RUF009
    symmetric: bool = False

    @staticmethod
    def of(link: LayerLink, graph: Graph) -> "Connector":
        if link.is_side_input:
            return Connector(link.source, link.target, (captions.side_role(link),))
        text = captions.arrow(link, graph)
        return Connector(link.source, link.target, (text,), link.stroke, link.connection.symmetric)

    @cached_property
    def label(self) -> Paragraph:
        """Its texts, typeset with line breaks only between phrases."""
        lines = []
        for first, *rest in (text.split(", ") for text in self.texts):
            lines.append(first)
            for phrase in rest:
                joined = f"{lines[-1]}, {phrase}"
                lines[-1:] = [joined] if text_width(joined, 12) <= WIDEST_LABEL else [f"{lines[-1]},", phrase]
        return typeset(*lines, muted=True)

    def line(self, route: Iterable[Point], head: bool = True) -> Polyline:
        """The line along a route, without the points at which that turns by no more than about a pixel."""
        points: list[Point] = []
        for point in route:
            while len(points) > 1 and any(
                abs(points[-2][i] - point[i]) + abs(points[-1][i] - point[i]) < 1.1 for i in (0, 1)
            ):
                points.pop()
            points.append(point)
        return Polyline(tuple(points), self.stroke._replace(width=LINE_WIDTH), head, self.symmetric, ROUNDING)

    def dot(self, source_column: str, target_column: str) -> DotEdge:
        ends = (source_column, self.source), (target_column, self.target)
        return DotEdge(*ends, str(self.label), self.stroke, "both" if self.symmetric else "forward")


@dataclass
class Placement:
    """The boxes of cards and frames; and by number, each connector's route and the top left corner of its label."""

    width: float = 0
    height: float = 0
    boxes: dict[str, Box] = field(default_factory=dict)
    routes: dict[int, list[Point]] = field(default_factory=lambda: defaultdict(list))
    labels: dict[int, Point] = field(default_factory=dict)

    def add(self, other: "Placement", corner: Point) -> None:
        self.boxes |= {key: box.moved(*corner) for key, box in other.boxes.items()}
        self.labels |= {number: point.moved(*corner) for number, point in other.labels.items()}
        for number, route in other.routes.items():
            self.routes[number] += [point.moved(*corner) for point in route]


@dataclass
class Diagram:
    """Cards and connectors, cut down if too many, as `omission` then says. `headings` go in frames' upper corners.

    An `unrolled` one has its inputs at the bottom, and one card in each rank, so that arrows can leave it sideways.
    """

    cards: Mapping[str, Card]
    connectors: list[Connector]
    headings: Mapping[str, tuple[Paragraph, Paragraph]]
    unrolled: bool = False
    usual_width: float = USUAL_WIDTH

    def __post_init__(self) -> None:
        self.connectors = _merged(self.connectors)
        order = flow_order(list(self.cards), [(c.source, c.target, c.stroke.delayed) for c in self.connectors])
        columns = elided([[key] for key in order], dict.fromkeys(order, COPIES if self.unrolled else 1))
        order = [keys[0] if keys else LEFT_OUT for keys in columns]
        missing = len(self.cards) - sum(map(len, columns))
        if missing:
            self._bridge_gap(order, missing)
        self.omission = captions.omission(missing, self._drop_longest(order))
        self.edges = [connector for connector in self.connectors if connector.source != connector.target]
        self.loops: dict[str, list[Connector]] = defaultdict(list)
        for connector in self.connectors:
            if connector.source == connector.target:
                self.loops[connector.source].append(connector)

    def _bridge_gap(self, kept: Sequence[str], missing: int) -> None:
        """One card stands for the missing ones, and takes their connectors."""
        gap = Card(typeset(f"{missing:,} more layers", bold=True), "grey")
        self.cards = {key: self.cards.get(key, gap) for key in kept}
        ends = [[end if end in self.cards else LEFT_OUT for end in (c.source, c.target)] for c in self.connectors]
        self.connectors = [c for c in self.connectors if c.source in self.cards and c.target in self.cards]
        self.connectors += dict.fromkeys(Connector(a, b) for a, b in ends if (a == LEFT_OUT) != (b == LEFT_OUT))

    def _drop_longest(self, order: Sequence[str]) -> int:
        """Leaves out the longest connectors until the layout is affordable, and tells how many."""
        position = {key: number for number, key in enumerate(order)}
        ends = [sorted((c.source, c.target), key=position.__getitem__) for c in self.connectors]
        rank = position if self.unrolled else longest_paths(order, (pair for pair in ends if pair[0] != pair[1]))
        lengths = sorted((rank[lower] - rank[upper] + 1, number) for number, (upper, lower) in enumerate(ends))
        fitting = bisect(list(accumulate(length for length, _ in lengths)), MOST_DUMMIES)
        self.connectors = [self.connectors[number] for number in sorted(number for _, number in lengths[:fitting])]
        return len(lengths) - fitting

    def sizes(self, least_heights: Mapping[str, float]) -> Iterator[tuple[str, tuple[float, float, float]]]:
        """Each card's width and height, and the room that its loops need on its right."""
        pins = Counter(end for edge in self.edges for end in (edge.source, edge.target))
        usual = min(self.usual_width, max(card.text.width for card in self.cards.values()))
        for key, (text, _, _) in self.cards.items():
            width = max(max(text.width, usual) + 4 * PADDING, pins[key] * PIN_GAP * 0.7)  # pins take two sides
            height = max(text.height + 2 * PADDING, least_heights.get(key, 0), fsum(map(_loop_room, self.loops[key])))
            beside = max((LOOP_REACH + ROUNDING + loop.label.width for loop in self.loops[key]), default=0)
            yield key, (width, height, beside) if text.lines else (JUNCTION, JUNCTION, 0)

    def graphics(self, placement: Placement) -> Iterator[Graphic]:
        for key, (text, colour, _) in self.cards.items():
            box = placement.boxes[key]
            yield Rectangle(box, colour) if text.lines else Disc(box.centre, box.width / 2, "ink")
            yield from text.centred(box.centre)
            y = box.centre.y - fsum(map(_loop_room, self.loops[key])) / 2
            for loop in self.loops[key]:
                middle = Point(box.right, y + _loop_room(loop) / 2)
                corners = (0, 1), (LOOP_REACH, 1), (LOOP_REACH, -1), (0, -1)
                yield loop.line(middle.moved(right, down * LOOP_HEIGHT / 2) for right, down in corners)
                yield from loop.label.centred(middle.moved(LOOP_REACH + ROUNDING - 1, 0), "start")
                y += _loop_room(loop)
        for number, edge in enumerate(self.edges):
            yield edge.line(placement.routes[number], head=bool(self.cards[edge.target].text.lines))
            if number in placement.labels:
                yield from edge.label.below(placement.labels[number], "start")
        for key, (left, right) in self.headings.items():
            if frame := placement.boxes.get(key):
                yield frame
                yield from left.below(Point(frame.left + FRAME_PADDING, frame.top + PADDING), "start")
                yield from right.below(Point(frame.right - FRAME_PADDING, frame.top + PADDING), "end")

    def dot(self, column: str = "") -> Iterator[DotNode | DotEdge]:
        """The diagram as a graph for DOT. A `column` with a name becomes a cluster around it."""
        frames = {key: DotCluster(f"{column}/{key}", str(left + right)) for key, (left, right) in self.headings.items()}
        outer = [DotCluster(column, column, framed=False)] if column else []
        for key, (text, colour, blocks) in self.cards.items():
            clusters = outer + [frames[block.name] for block in blocks]
            yield DotNode((column, key), str(text), colour, "box" if text.lines else "point", clusters)
        yield from (connector.dot(column, column) for connector in self.connectors)


def layer_card(outline: Outline, layer: Layer, *details: str) -> Card:
    colour = layer.cell.colour
    if outline.is_inner_end(layer.name):
        colour = "green" if "output" in layer.cell.roles else "grey"
    name = f"{layer.own_name}: {captions.kind(layer)}" + (", backward" if layer.backward else "")
    return Card(typeset(name, size=13, bold=True) + typeset(*details), colour, outline.holders[layer.name])


def memory(name: str, remembered: Iterable[str]) -> Connector:
    """The loop of a layer whose cell reads its own past."""
    return Connector(name, name, (f"memory: {', '.join(captions.abridged(remembered))}",), Stroke(delayed=True))


def frame_heading(block: Block, detail: str = "") -> tuple[Paragraph, Paragraph]:
    name = typeset(captions.own_name(block.name), size=13, bold=True)
    times = typeset(f"{TIMES} {block.count:,}" if block.count else "", size=16, bold=True)
    return name + typeset(block.network, muted=True), times + typeset(detail, muted=True)


def _merged(connectors: Iterable[Connector]) -> list[Connector]:
    """Merges connectors with the same ends and stroke, with a line of words for each. Unlabelled ones stay apart."""
    groups: dict[tuple[Connector, bool], list[str]] = defaultdict(list)
    for connector in connectors:
        groups[replace(connector, texts=()), any(connector.texts)] += connector.texts
    return [replace(connector, texts=tuple(captions.abridged(texts))) for (connector, _), texts in groups.items()]


def _loop_room(loop: Connector) -> float:
    return max(LOOP_HEIGHT + PIN_GAP, loop.label.height + PADDING)
