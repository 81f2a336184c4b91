"""Points and boxes in the plane of a picture. As in SVG, y grows downwards."""

from collections.abc import Iterable
from math import dist
from typing import NamedTuple


class Point(NamedTuple):
    x: float
    y: float

    def moved(self, right: float, down: float) -> "Point":
        return Point(self.x + right, self.y + down)

    def towards(self, other: "Point", share: float) -> "Point":
        return self.moved((other.x - self.x) * share, (other.y - self.y) * share)

    def stepped(self, other: "Point", length: float) -> "Point":
        """The point at this distance from here, in the direction of the other."""
        return self.towards(other, length / (dist(self, other) or 1))


ORIGIN = Point(0, 0)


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
    def centre(self) -> Point:
        return Point((self.left + self.right) / 2, (self.top + self.bottom) / 2)

    def moved(self, right: float, down: float) -> "Box":
        return Box(self.left + right, self.top + down, self.right + right, self.bottom + down)

    def grown(self, by: float) -> "Box":
        return Box(self.left - by, self.top - by, self.right + by, self.bottom + by)

    def is_cut(self, start: Point, end: Point) -> bool:
        """Whether the straight line between two points passes through it, by Liang-Barsky clipping."""
        enter = 0.0
        leave = 1.0
        for low, high, at, to in zip(self[:2], self[2:], start, end, strict=True):
            if at != to:
                first, last = sorted(((low - at) / (to - at), (high - at) / (to - at)))
                enter = max(enter, first)
                leave = min(leave, last)
            elif not low < at < high:
                return False
        return enter < leave


def around(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def square(centre: Point, reach: float) -> Box:
    return Box(*centre, *centre).grown(reach)
