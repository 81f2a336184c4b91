"""The `unrolled` view: three steps side by side, with the delays between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from nndsl.draw.figure import Box, Disc, Figure, Point, around
from nndsl.draw.layered import words
from nndsl.draw.layered.chart import Chart
from nndsl.draw.layered.layout.stacking import Stack
from nndsl.draw.layered.notes import SMALL, Note, note, titled
from nndsl.draw.layered.steps import Crossing, Steps, take_apart
from nndsl.draw.outline import fold
from nndsl.draw.sketch import Cluster, Sketch
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph

STEPS = (-1, 0, 1)
ONCE = "whole sequence"
PIN_GAP = 21
LANE_GAP = 10
TAIL = 32
"""The length of an arrow from or to a step that is not shown."""
LABEL_ROOM = 30
ORIGIN = 3.5

Pin = tuple[Crossing, int]
"""The left end of a crossing, 0, or its right end, 1."""


def unrolled_figure(graph: Graph) -> Figure:
    if not graph.sequential:
        hint = (
            "the `layers` view shows all of it; a delay, `@`, `next`, `attention`, `last` or `average` brings in time"
        )
        raise ZooError(f"`{graph.name}` has no steps in time to unroll", hint=hint)
    steps = take_apart(fold(graph))
    figure = replace(_Columns(steps).figure(), sketch=_sketch(steps))
    description = f"Three steps of the network {graph.name}, from left to right, with its inputs at the bottom."
    title = graph.title or graph.name
    return titled(figure, title, ["unrolled in time", *steps.remarks], " ".join([description, *steps.remarks]))


class _Columns:
    """The step is laid out once, with one card to a row, so that a crossing can run straight to any card's side.

    Between two columns come first the lanes in which crossings change their row, and then room for their labels.
    """

    def __init__(self, steps: Steps) -> None:
        self.crossings = {reach: [c for c in steps.crossings if c.reach == reach] for reach in ("next", "once", "afar")}
        pins: dict[str, list[list[Pin]]] = defaultdict(list)
        for crossing in sorted(steps.crossings, key=lambda crossing: crossing.reach != "once"):
            left, right = crossing.ends
            for key, sides in {left: (0, 1)}.items() if left == right else {left: (0,), right: (1,)}.items():
                pins[key].append([(crossing, side) for side in sides])
        self.step, self.once = (_with_room(chart, pins) for chart in (steps.step, steps.once))
        self.stack = self.step.stacked(unrolled=True)
        self.once_stack = self.once.stacked(unrolled=True) if self.once.cards else Stack()
        cards, self.boxes = {**self.step.cards, **self.once.cards}, {**self.once_stack.boxes, **self.stack.boxes}
        self.heights = {
            pin: self.boxes[key].centre.y + (number - (len(levels) - 1) / 2) * PIN_GAP * bool(cards[key].text.lines)
            for key, levels in pins.items()
            for number, level in enumerate(levels)
            for pin in level
        }
        self.drop = self._drop()
        self.heights |= {(crossing, 1): self.heights[crossing, 1] + self.drop for crossing in self.crossings["once"]}
        self.lanes = {**self._lanes("next"), **self._lanes("once")}
        self.labels_from, self.gutter = self._gutter("next", "afar")
        self.pitch = self.stack.size.width + self.gutter

    def _drop(self) -> float:
        """How far down the column that runs once is moved: its first arrow is straight, and no two share a line."""
        ends = [(self.heights[crossing, 0], self.heights[crossing, 1]) for crossing in self.crossings["once"]]
        if not ends:
            return 0
        lefts = {round(left) + near: left for left, _ in ends for near in range(-5, 6)}
        drops = count(ends[0][0] - ends[0][1], -PIN_GAP / 3)
        return next(drop for drop in drops if all(lefts.get(round(right + drop), left) == left for left, right in ends))

    def _lanes(self, reach: str) -> dict[Crossing, int]:
        spans = {c: sorted(self.heights[c, side] for side in (0, 1)) for c in self.crossings[reach]}
        lanes, bottoms = {}, list[float]()
        for crossing, (top, bottom) in sorted(spans.items(), key=lambda item: item[1]):
            if bottom - top > 1:
                lane = lanes[crossing] = next((n for n, y in enumerate(bottoms) if y + LANE_GAP < top), len(bottoms))
                bottoms[lane : lane + 1] = [bottom]
        return lanes

    def _gutter(self, *reaches: str) -> tuple[float, float]:
        """Where its labels begin, and its width."""
        crossings = [crossing for reach in reaches for crossing in self.crossings[reach]]
        lanes = max((self.lanes[crossing] + 2 for crossing in crossings if crossing in self.lanes), default=0)
        labels = max((_label(crossing, step).size.width for crossing in crossings for step in STEPS), default=0)
        return lanes * LANE_GAP, lanes * LANE_GAP + max(labels, LABEL_ROOM) + LABEL_ROOM

    def figure(self) -> Figure:
        bottom = max(self.stack.size.height, self.once_stack.size.height + self.drop) + SMALL
        parts = []
        for step in STEPS:
            parts.append(_column(self.step, self.stack, Point(step * self.pitch, 0), _time(step), bottom))
            parts += [self._from_afar(crossing, step) for crossing in self.crossings["afar"]]
        for crossing in self.crossings["next"]:
            parts += [self._to_next(crossing, step) for step in STEPS[:-1]]
            parts.append(self._tails(crossing))
        if self.once.cards:
            reach = self.gutter if any(crossing.backward for crossing in self.crossings["afar"]) else TAIL
            start = self.pitch + self.stack.size.width + reach
            labels_from, width = self._gutter("once")
            parts.append(_column(self.once, self.once_stack, Point(start + width, self.drop), ONCE, bottom))
            for crossing in self.crossings["once"]:
                ends = self._pin(crossing, 0, self.pitch), self._pin(crossing, 1, start + width)
                parts.append(self._across(crossing, ends, start, start + (labels_from + width) / 2))
        shapes = ("edges", "frames", "labels", "tiles", "discs")
        return Figure(**{name: tuple(shape for part in parts for shape in getattr(part, name)) for name in shapes})  # type: ignore[arg-type]

    def _pin(self, crossing: Crossing, side: int, x: float) -> Point:
        box = self.boxes[crossing.ends[side]]
        return Point(x + (box.left if side else box.right), self.heights[crossing, side])

    def _to_next(self, crossing: Crossing, step: int) -> Figure:
        x = step * self.pitch
        ends, start = (self._pin(crossing, 0, x), self._pin(crossing, 1, x + self.pitch)), x + self.stack.size.width
        return self._across(crossing, ends, start, start + (self.labels_from + self.gutter) / 2)

    def _across(self, crossing: Crossing, ends: tuple[Point, Point], start: float, label_x: float) -> Figure:
        left, right = ends
        lane = start + (self.lanes.get(crossing, 0) + 1.5) * LANE_GAP
        course = [left, Point(lane, left.y), Point(lane, right.y), right]
        return _arrow(crossing, course, _label(crossing, 0), Point(label_x, right.y))

    def _tails(self, crossing: Crossing) -> Figure:
        first, last = self._pin(crossing, 1, -self.pitch), self._pin(crossing, 0, self.pitch)
        courses = [[Point(-self.pitch - TAIL, first.y), first]]
        if self.step.cards[crossing.ends[0]].text.lines:
            courses.append([last, Point(self.pitch + self.stack.size.width + TAIL, last.y)])
        return Figure(edges=tuple(_arrow(crossing, course, Note(), first).edges[0] for course in courses))

    def _from_afar(self, crossing: Crossing, step: int) -> Figure:
        x, label = step * self.pitch, _label(crossing, step)
        pin = self._pin(crossing, int(not crossing.backward), x)
        if crossing.backward:
            middle = x + self.stack.size.width + (self.labels_from + self.gutter) / 2
        else:
            middle = x - (self.gutter - self.labels_from) / 2
        origin = Point(middle + (label.size.width / 2 + ORIGIN) * (1 if crossing.backward else -1), pin.y)
        arrow = _arrow(crossing, sorted([origin, pin]), label, Point(middle, pin.y))
        return replace(arrow, discs=(Disc(origin, ORIGIN),))


def _with_room(chart: Chart, pins: dict[str, list[list[Pin]]]) -> Chart:
    cards = {key: replace(card, least_height=PIN_GAP * len(pins.get(key, ()))) for key, card in chart.cards.items()}
    return replace(chart, cards=cards)


def _column(chart: Chart, stack: Stack, corner: Point, name: str, bottom: float) -> Figure:
    moved = Stack()
    moved.add(stack, corner)
    figure = chart.figure(moved)
    lowest: Box = max((moved.boxes[key] for key in chart.cards), key=lambda box: box.bottom)
    middle = lowest.middle if name == ONCE else around(moved.boxes[key] for key in chart.cards).middle
    caption = note(name, size=SMALL + 3, strong=True).hung(Point(middle, bottom), "middle")
    return replace(figure, labels=(*figure.labels, *caption))


def _arrow(crossing: Crossing, course: Sequence[Point], label: Note, above: Point) -> Figure:
    edge = crossing.arrow.edge(course[::-1] if crossing.backward else course)
    return Figure(edges=(edge,), labels=tuple(label.hung(above.moved(0, -label.size.height - 2), "middle")))


def _label(crossing: Crossing, step: int) -> Note:
    text = "".join(crossing.arrow.texts)
    if crossing.reach == "afar":
        sign, delay = 1 if crossing.backward else -1, crossing.delay
        if isinstance(delay, str):
            time = f"{_time(step)} {'+' if crossing.backward else words.MINUS} {words.own(delay)}"
        else:
            time = _time(step + sign * delay)
        text = ", ".join(filter(None, [f"{words.own(crossing.arrow.source)} at {time}", text]))
    return note(text, width=float("inf"))


def _time(step: int) -> str:
    return f"t {'+' if step > 0 else words.MINUS} {abs(step):,}" if step else "t"


def _sketch(steps: Steps) -> Sketch:
    columns = [(_time(step), steps.step) for step in STEPS] + [(ONCE, steps.once)] * bool(steps.once.cards)
    parts = [chart.sketch(f"{name}/", name) for name, chart in columns]
    ties = [tie for part in parts for tie in part.ties]
    for crossing in steps.crossings:
        arrow = crossing.arrow
        for source, target, step in _columns_joined(crossing, steps):
            tie = arrow.tie(f"{source}/{arrow.source}", f"{target}/{arrow.target}")
            ties.append(replace(tie, label=str(_label(crossing, step)), ranking=crossing.reach == "once"))
    clusters = [Cluster(name, name, framed=False) for name, _ in columns] + [c for part in parts for c in part.clusters]
    return Sketch(tuple(node for part in parts for node in part.nodes), tuple(ties), tuple(clusters), "BT")


def _columns_joined(crossing: Crossing, steps: Steps) -> Iterator[tuple[str, str, int]]:
    """The source's column, the target's, and the target's step. What comes from out of sight stays in its column."""
    if crossing.reach == "once":
        last = _time(STEPS[-1])
        yield (ONCE, last, 0) if crossing.backward else (last, ONCE, 0)
        return
    for step in STEPS:
        origin = step + (1 if crossing.backward else -1) * crossing.delay if isinstance(crossing.delay, int) else None
        if origin in STEPS:
            yield _time(origin or 0), _time(step), step
        elif crossing.reach == "afar" and crossing.arrow.source in steps.step.cards:
            yield _time(step), _time(step), step
