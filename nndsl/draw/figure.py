"""What a view hands to a writer: shapes and text with their places. y grows downwards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from math import cos, dist, sin
from typing import Literal, NamedTuple

from nndsl.draw.sketch import Sketch
from nndsl.draw.text import text_width

RADIUS = 25
LOOP_RADIUS = RADIUS / 2
PITCH = 80
CLEARANCE = RADIUS + 4
"""How near an edge may come to the centre of a unit that it does not join."""
LINE_HEIGHT = 1.35
MARGIN = 24
ARROW_LENGTH = 10


class Point(NamedTuple):
    x: float
    y: float

    def moved(self, right: float, down: float) -> "Point":
        return Point(self.x + right, self.y + down)

    def towards(self, other: "Point", share: float) -> "Point":
        return self.moved((other.x - self.x) * share, (other.y - self.y) * share)

    def stepped(self, other: "Point", length: float) -> "Point":
        return self.towards(other, length / (dist(self, other) or 1))


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    @property
    def centre(self) -> Point:
        return Point(self.middle, (self.top + self.bottom) / 2)

    def moved(self, right: float, down: float) -> "Box":
        return Box(self.left + right, self.top + down, self.right + right, self.bottom + down)

    def grown(self, by: float) -> "Box":
        return Box(self.left - by, self.top - by, self.right + by, self.bottom + by)

    def is_cut(self, start: Point, end: Point) -> bool:
        """Whether the straight line between two points passes through it."""
        enter, leave = 0.0, 1.0
        for low, high, at, to in zip(self[:2], self[2:], start, end, strict=True):
            if at != to:
                first, last = sorted(((low - at) / (to - at), (high - at) / (to - at)))
                enter, leave = max(enter, first), min(leave, last)
            elif not low < at < high:
                return False
        return enter < leave


def around(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def square(centre: Point, reach: float) -> Box:
    return Box(*centre, *centre).grown(reach)


@dataclass(frozen=True)
class Stroke:
    """Dashed if `delayed`, faint if `fixed`. A `weight`, from -1 to 1, decides both colour and width."""

    delayed: bool = False
    fixed: bool = False
    width: float = 2
    weight: float | None = None


@dataclass(frozen=True)
class Unit:
    """Its loop stands at the top, or `loop_turn` radians clockwise from there."""

    layer: str
    centre: Point
    colour: str
    mark: str | None
    loop: Stroke | None = None
    loop_turn: float = 0
    cell: str = ""

    @property
    def loop_centre(self) -> Point:
        return self.centre.moved(RADIUS * sin(self.loop_turn), -RADIUS * cos(self.loop_turn))

    @property
    def box(self) -> Box:
        disc = square(self.centre, RADIUS)
        return around([disc, square(self.loop_centre, LOOP_RADIUS)]) if self.loop else disc


@dataclass(frozen=True)
class Edge:
    """A line through the points. Each corner is rounded off, from at most `rounding` before it.

    An `arrow` has its tip on the last point, and a `back_arrow` on the first. One that is `backed` hides what
    lies under its dashes' gaps, or several on one way would add up to a solid line.
    """

    points: tuple[Point, ...]
    stroke: Stroke = Stroke()
    arrow: bool = False
    back_arrow: bool = False
    rounding: float = PITCH
    backed: bool = False

    def heads(self) -> Iterator[tuple[Point, Point, Point]]:
        for wanted, (tip, before) in ((self.back_arrow, self.points[:2]), (self.arrow, self.points[:-3:-1])):
            if wanted:
                base = tip.stepped(before, ARROW_LENGTH * (1 + 0.7 * abs(self.stroke.weight or 0)))
                right, down = 0.45 * (tip.y - base.y), 0.45 * (base.x - tip.x)
                yield tip, base.moved(right, down), base.moved(-right, -down)

    def bends(self) -> Iterator[tuple[Point, Point, Point]]:
        """The start, control point and end of the quadratic curve at each corner. Straight lines join them."""
        legs = list(pairwise(self.points))
        shares = [
            min(1 if number in (0, len(legs) - 1) else 0.5, self.rounding / max(dist(*leg), 1))
            for number, leg in enumerate(legs)
        ]
        for ((before, corner), (_, after)), (back, on) in zip(pairwise(legs), pairwise(shares), strict=True):
            yield corner.towards(before, back), corner, corner.towards(after, on)

    @property
    def box(self) -> Box:
        xs, ys = zip(*self.points, strict=True)
        return Box(min(xs), min(ys), max(xs), max(ys))


@dataclass(frozen=True)
class Tile:
    """A rounded box, tinted with a colour of the palette so that text can stand on it. None is the paper's."""

    box: Box
    colour: str | None = None
    rounding: float = 8


@dataclass(frozen=True)
class Disc:
    """A circle, painted as a tile is. The colour "ink" makes a solid dot."""

    centre: Point
    radius: float
    colour: str | None = None

    @property
    def box(self) -> Box:
        return square(self.centre, self.radius)


@dataclass(frozen=True)
class Label:
    """One line of text. `top` is the start, middle or end of its upper side. Unless it is `strong`, it is muted."""

    text: str
    top: Point
    size: int
    strong: bool = False
    bold: bool = False
    anchor: Literal["start", "middle", "end"] = "middle"

    @property
    def box(self) -> Box:
        width = text_width(self.text, self.size, self.bold)
        left = self.top.x - width * {"start": 0, "middle": 0.5, "end": 1}[self.anchor]
        return Box(left, self.top.y, left + width, self.top.y + self.size * LINE_HEIGHT)


@dataclass(frozen=True)
class Figure:
    """One network or cell. From the back: frames, edges, tiles, discs, units, arrowheads, labels.

    `title` and `description` are for those who cannot see it; a visible title is one of the labels.
    """

    units: tuple[Unit, ...] = ()
    edges: tuple[Edge, ...] = ()
    frames: tuple[Box, ...] = ()
    labels: tuple[Label, ...] = ()
    tiles: tuple[Tile, ...] = ()
    discs: tuple[Disc, ...] = ()
    title: str = ""
    description: str = ""
    sketch: Sketch = field(default_factory=Sketch)

    @cached_property
    def box(self) -> Box:
        """All of it, with a margin."""
        parts: tuple[Unit | Edge | Label | Tile | Disc, ...]
        parts = (*self.units, *self.edges, *self.labels, *self.tiles, *self.discs)
        return around([*self.frames, *(part.box for part in parts)]).grown(MARGIN)
