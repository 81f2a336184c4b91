"""What the `layers` and `unrolled` views have in common: cards joined by arrows, in frames."""

from __future__ import annotations

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import fsum
from typing import NamedTuple

from nndsl.draw.elision import elided, omission
from nndsl.draw.figure import Box, Disc, Edge, Figure, Point, Stroke, Tile
from nndsl.draw.layered import words
from nndsl.draw.layered.layout.channels import PIN_GAP
from nndsl.draw.layered.layout.stacking import FRAME_PADDING, Part, Stack, Stacker, Wire, flow_order
from nndsl.draw.layered.notes import SMALL, Note, Size, by_commas, note, shortened
from nndsl.draw.outline import Outline
from nndsl.draw.sketch import Cluster, Node, Sketch, Tie
from nndsl.draw.text import TIMES
from nndsl.graph.ir import Block, Layer

LINE_WIDTH = 1.5
ROUNDING = 8
PADDING = Size(12, 6)
JUNCTION = Size(7, 7)
USUAL_WIDTH = 200
"""Cards are as wide as the widest, up to this."""
WIDEST_LABEL = 170
LOOP_REACH = 26
LOOP_HEIGHT = 22
MOST_PASSAGES = 30_000
"""A wire costs time and room in each row that it passes."""
COPIES = 4
"""How often an unrolled card counts: three steps, and its arrows between them."""
GAP = "(left out)"


@dataclass(frozen=True)
class Card:
    """A box with words on it. With none, it is a dot at which wires meet. `frames` hold it, from the outside in."""

    key: str
    text: Note
    colour: str | None = None
    frames: tuple[str, ...] = ()
    least_height: float = 0


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    texts: tuple[str, ...] = ()
    stroke: Stroke = Stroke()  # noqa: RUF009
    symmetric: bool = False

    @cached_property
    def text(self) -> Note:
        return note(*(line for text in self.texts for line in by_commas(text, WIDEST_LABEL)))

    def edge(self, course: Iterable[Point], head: bool = True) -> Edge:
        return Edge(straightened(course), replace(self.stroke, width=LINE_WIDTH), head, self.symmetric, ROUNDING)

    def tie(self, source: str, target: str) -> Tie:
        look = self.stroke
        return Tie(source, target, str(self.text), look.delayed, look.fixed, "both" if self.symmetric else "forward")


class Heading(NamedTuple):
    left: Note
    right: Note


@dataclass(frozen=True)
class Chart:
    """`omission` says what was left out."""

    cards: Mapping[str, Card]
    arrows: Sequence[Arrow]
    headings: Mapping[str, Heading]
    omission: str = ""

    @cached_property
    def wires(self) -> list[Arrow]:
        return [arrow for arrow in self.arrows if arrow.source != arrow.target]

    @cached_property
    def loops(self) -> dict[str, list[Arrow]]:
        loops = defaultdict(list)
        for arrow in self.arrows:
            if arrow.source == arrow.target:
                loops[arrow.source].append(arrow)
        return loops

    def stacked(self, unrolled: bool = False) -> Stack:
        pins = Counter(end for arrow in self.wires for end in (arrow.source, arrow.target))
        usual = min(USUAL_WIDTH, max(card.text.size.width for card in self.cards.values()))
        parts = {key: self._part(card, pins[key], usual) for key, card in self.cards.items()}
        wires = [Wire(arrow.source, arrow.target, arrow.text.size, arrow.stroke.delayed) for arrow in self.wires]
        headings = {key: (left.size, right.size) for key, (left, right) in self.headings.items()}
        return Stacker(parts, wires, headings, unrolled).stack()

    def _part(self, card: Card, pins: int, usual_width: float) -> Part:
        if not card.text.lines:
            return Part((*card.frames, card.key), JUNCTION)
        loops = self.loops[card.key]
        width = max(max(card.text.size.width, usual_width) + 2 * PADDING.width, pins * PIN_GAP * 0.7)
        height = max(card.text.size.height + 2 * PADDING.height, card.least_height, fsum(map(_loop_room, loops)))
        beside = max((LOOP_REACH + ROUNDING + loop.text.size.width for loop in loops), default=0)
        return Part((*card.frames, card.key), Size(width, height), beside)

    def figure(self, stack: Stack) -> Figure:
        edges, labels, tiles, discs, frames = [], [], [], [], []
        for key, card in self.cards.items():
            box = stack.boxes[key]
            if card.text.lines:
                tiles.append(Tile(box, card.colour))
                labels += card.text.centred(box.centre)
            else:
                discs.append(Disc(box.centre, box.width / 2, "ink"))
            for loop, course in _loop_courses(self.loops[key], box):
                edges.append(loop.edge(course))
                labels += loop.text.centred(course[1].towards(course[2], 0.5).moved(ROUNDING - 1, 0), "start")
        for number, arrow in enumerate(self.wires):
            edges.append(arrow.edge(stack.courses[number], head=bool(self.cards[arrow.target].text.lines)))
            labels += arrow.text.hung(stack.labels[number]) if number in stack.labels else []
        for key, (left, right) in self.headings.items():
            if key in stack.boxes:
                box = stack.boxes[key]
                frames.append(box)
                labels += left.hung(Point(box.left + FRAME_PADDING, box.top + PADDING.height))
                labels += right.hung(Point(box.right - FRAME_PADDING, box.top + PADDING.height), "end")
        return Figure((), tuple(edges), tuple(frames), tuple(labels), tuple(tiles), tuple(discs))

    def sketch(self, prefix: str = "", holder: str | None = None) -> Sketch:
        """Its keys begin with `prefix`, and all of it lies in the cluster `holder`."""
        nodes, clusters = [], dict[str, Cluster]()
        for key, card in self.cards.items():
            parent = holder
            for frame in card.frames:
                label = "\n".join(filter(None, map(str, self.headings[frame])))
                parent = clusters.setdefault(frame, Cluster(prefix + frame, label, parent)).key
            nodes.append(Node(prefix + key, str(card.text), card.colour, "box" if card.text.lines else "point", parent))
        ties = tuple(arrow.tie(prefix + arrow.source, prefix + arrow.target) for arrow in self.arrows)
        return Sketch(tuple(nodes), ties, tuple(clusters.values()), "TB")


def layer_card(outline: Outline, layer: Layer, *details: str) -> Card:
    colour = layer.cell.colour
    if outline.is_inner_end(layer.name):
        colour = "green" if "output" in layer.cell.roles else "grey"
    text = note(f"{layer.own_name}: {words.kind(layer)}", size=SMALL + 1, bold=True) + note(*details, strong=True)
    return Card(layer.name, text, colour, tuple(block.name for block in outline.holders[layer.name]))


def heading(block: Block, detail: str = "") -> Heading:
    left = note(block.name.rpartition(".")[2], size=SMALL + 1, bold=True) + note(block.network)
    times = note(f"{TIMES} {block.count:,}", size=SMALL + 4, bold=True) if block.count else Note()
    return Heading(left, times + note(detail))


def merged(arrows: Iterable[Arrow]) -> list[Arrow]:
    """Arrows with the same ends and look become one, with a line of words for each. A plain skip stays apart."""
    groups: dict[tuple[Arrow, bool], list[str]] = defaultdict(list)
    for arrow in arrows:
        groups[replace(arrow, texts=()), any(arrow.texts)] += arrow.texts
    return [replace(arrow, texts=tuple(shortened(texts))) for (arrow, _), texts in groups.items()]


def within_limits(chart: Chart, unrolled: bool = False) -> Chart:
    """Leaves out the middle of a chart with too many cards, and the longest wires of one with too many of those."""
    order = flow_order(list(chart.cards), ((a.source, a.target, a.stroke.delayed) for a in chart.wires))
    kept = elided([(key,) for key in order], dict.fromkeys(order, COPIES if unrolled else 1))
    missing = len(order) - sum(map(len, kept))
    order = [keys[0] if keys else GAP for keys in kept]
    if missing:
        chart = _bridged(chart, order, missing)
    depth = place = {key: number for number, key in enumerate(order)}
    if not unrolled:
        depth = dict.fromkeys(order, 0)
        for upper, lower in sorted(sorted((place[a.source], place[a.target])) for a in chart.wires):
            depth[order[lower]] = max(depth[order[lower]], depth[order[upper]] + 1)
    lengths = sorted((abs(depth[a.source] - depth[a.target]), number) for number, a in enumerate(chart.arrows))
    fitting = bisect(list(accumulate(length + 1 for length, _ in lengths)), MOST_PASSAGES)
    arrows = [chart.arrows[number] for number in sorted(number for _, number in lengths[:fitting])]
    return replace(chart, arrows=arrows, omission=omission(missing, len(lengths) - fitting))


def _bridged(chart: Chart, keys: Sequence[str], missing: int) -> Chart:
    """One card stands for the missing ones, and takes their arrows."""
    gap = Card(GAP, note(f"{missing:,} more layers", bold=True), "grey")
    cards = {key: chart.cards.get(key, gap) for key in keys}
    arrows = [arrow for arrow in chart.arrows if arrow.source in cards and arrow.target in cards]
    ends = [[end if end in cards else GAP for end in (arrow.source, arrow.target)] for arrow in chart.arrows]
    arrows += merged(Arrow(source, target) for source, target in ends if (source == GAP) != (target == GAP))
    return Chart(cards, arrows, chart.headings)


def straightened(course: Iterable[Point]) -> tuple[Point, ...]:
    """Without the points at which it does not turn."""
    points: list[Point] = []
    for point in course:
        while len(points) > 1 and any(
            abs(points[-2][i] - point[i]) + abs(points[-1][i] - point[i]) < 1.1 for i in (0, 1)
        ):
            points.pop()
        points.append(point)
    return tuple(points)


def _loop_room(loop: Arrow) -> float:
    return max(LOOP_HEIGHT + PIN_GAP, loop.text.size.height + PADDING.height)


def _loop_courses(loops: Sequence[Arrow], box: Box) -> Iterator[tuple[Arrow, list[Point]]]:
    y = box.centre.y - fsum(map(_loop_room, loops)) / 2
    for loop in loops:
        middle = Point(box.right, y + _loop_room(loop) / 2)
        corners = (0, 1), (LOOP_REACH, 1), (LOOP_REACH, -1), (0, -1)
        yield loop, [middle.moved(right, down * LOOP_HEIGHT / 2) for right, down in corners]
        y += _loop_room(loop)
