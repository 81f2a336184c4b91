"""What a view hands to a writer: shapes and text with their places. y grows downwards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import dist
from typing import NamedTuple

from nndsl.draw.text import text_width

RADIUS = 25
LOOP_RADIUS = RADIUS / 2
PITCH = 80
CLEARANCE = RADIUS + 4
"""How near an edge may come to the centre of a unit that it does not join."""
LINE_HEIGHT = 1.35
MARGIN = 24


class Point(NamedTuple):
    x: float
    y: float

    def moved(self, right: float, down: float) -> "Point":
        return Point(self.x + right, self.y + down)

    def towards(self, other: "Point", share: float) -> "Point":
        return self.moved((other.x - self.x) * share, (other.y - self.y) * share)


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

    def grown(self, by: float) -> "Box":
        return Box(self.left - by, self.top - by, self.right + by, self.bottom + by)


def around(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def square(centre: Point, reach: float) -> Box:
    return Box(*centre, *centre).grown(reach)


@dataclass(frozen=True)
class Stroke:
    delayed: bool = False
    fixed: bool = False


@dataclass(frozen=True)
class Unit:
    layer: str
    centre: Point
    colour: str
    mark: str | None
    loop: Stroke | None

    @property
    def loop_centre(self) -> Point:
        return self.centre.moved(0, -RADIUS)

    @property
    def box(self) -> Box:
        disc = square(self.centre, RADIUS)
        return around([disc, square(self.loop_centre, LOOP_RADIUS)]) if self.loop else disc


@dataclass(frozen=True)
class Edge:
    """Runs from the centre of one unit to the centre of another, rounding off the points between."""

    points: tuple[Point, ...]
    stroke: Stroke

    def bends(self) -> Iterator[tuple[Point, Point, Point]]:
        """The start, control point and end of the quadratic curve at each corner. Straight lines join them."""
        legs = list(pairwise(self.points))
        shares = [
            min(1 if number in (0, len(legs) - 1) else 0.5, PITCH / max(dist(*leg), 1))
            for number, leg in enumerate(legs)
        ]
        for ((before, corner), (_, after)), (back, on) in zip(pairwise(legs), pairwise(shares), strict=True):
            yield corner.towards(before, back), corner, corner.towards(after, on)

    @property
    def box(self) -> Box:
        xs, ys = zip(*self.points, strict=True)
        return Box(min(xs), min(ys), max(xs), max(ys))


@dataclass(frozen=True)
class Label:
    """One line of text, hanging from the middle of its top."""

    text: str
    top: Point
    size: int
    strong: bool = False

    @property
    def box(self) -> Box:
        half = text_width(self.text, self.size) / 2
        return Box(self.top.x - half, self.top.y, self.top.x + half, self.top.y + self.size * LINE_HEIGHT)


@dataclass(frozen=True)
class Figure:
    """One network."""

    units: tuple[Unit, ...]
    edges: tuple[Edge, ...]
    frames: tuple[Box, ...]
    labels: tuple[Label, ...]
    title: str = ""
    description: str = ""

    @cached_property
    def box(self) -> Box:
        """All of it, with a margin."""
        parts: tuple[Unit | Edge | Label, ...] = (*self.units, *self.edges, *self.labels)
        return around([*self.frames, *(part.box for part in parts)]).grown(MARGIN)
