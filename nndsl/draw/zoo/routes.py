"""The ways from one unit to another that keep clear of the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import dist

from nndsl.draw.figure import CLEARANCE, LOOP_RADIUS, PITCH, RADIUS, Point
from nndsl.draw.zoo.placing import Strip

STRAND = 6
"""The distance between curves that run side by side."""
HEADROOM = 20
GUTTER = PITCH / 2


def is_clear(start: Point, end: Point, centres: Iterable[Point]) -> bool:
    length_squared = dist(start, end) ** 2
    for centre in centres:
        if centre not in (start, end):
            along = (centre.x - start.x) * (end.x - start.x) + (centre.y - start.y) * (end.y - start.y)
            if dist(centre, start.towards(end, min(1, max(0, along / length_squared)))) < CLEARANCE:
                return False
    return True


def bow(upper: Point, lower: Point) -> tuple[Point, ...]:
    """Joins two units of one layer, passing to the right of any between them."""
    between = round((lower.y - upper.y) / PITCH) - 1
    side = GUTTER + between * STRAND
    return (upper, upper.moved(side, RADIUS), lower.moved(side, -RADIUS), lower) if between else (upper, lower)


def climb(centre: Point, strip: Strip, side: int, strand: int, lane: float, sideways: bool) -> tuple[Point, ...]:
    """One leg of an arc: from a unit up to the `lane`, directly or by the gutter on its left (-1) or right (1).

    Only a column's top unit can go directly, and not if it is told to leave `sideways`.
    """
    if centre.y == -strip.reach and not sideways:
        return centre, Point(centre.x, lane)
    gutter = (strip.right if side > 0 else strip.left) + side * (GUTTER + strand * STRAND)
    return centre, Point(gutter, centre.y - LOOP_RADIUS), Point(gutter, lane)


@dataclass(frozen=True)
class Skyline:
    """The highest thing so far over each column, at the even places, and between columns, at the odd ones."""

    tops: list[float]

    @classmethod
    def over(cls, strips: Sequence[Strip]) -> "Skyline":
        return cls([top for strip in strips for top in (-strip.reach - RADIUS - LOOP_RADIUS, 0)])

    def claim(self, first: int, last: int, height: float, ends_too: bool) -> float:
        """Takes a band of that height above the columns from `first` to `last`, and returns its top.

        Without `ends_too`, the next band may start on the column where this one ends, at the same level.
        """
        top = min(self.tops[2 * first : 2 * last + 1]) - HEADROOM - height
        places = range(2 * first, 2 * last + 1) if ends_too else range(2 * first + 1, 2 * last)
        self.tops[places.start : places.stop] = [top] * len(places)
        return top
