"""The way of a link that is not straight: out of its source, along its lane, and into its target."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nndsl.draw.figure import LOOP_RADIUS, PITCH, RADIUS, Edge, Point
from nndsl.draw.outline import Link
from nndsl.draw.zoo.pairs import Pair
from nndsl.draw.zoo.pieces import Piece
from nndsl.draw.zoo.plan import Plan
from nndsl.draw.zoo.spacing import STRAND, Strip
from nndsl.draw.zoo.wiring import Wire, Wiring

LEAN = 14
LOW_RISE = 58
ROOM_TO_TURN = 5
LEFT, RIGHT = -1, 1


class Leg(NamedTuple):
    """From a unit to a lane: directly upwards or, if it has a `strand`, along that strand of the gutter."""

    layer: str
    unit: int
    side: int
    strand: int | None


class Arc(NamedTuple):
    link: Link
    out: Leg
    lane: float
    back: Leg
    value: float | None


@dataclass(frozen=True)
class Arcs:
    """A link is one arc. In a small network it has every edge, and they share a strand where that hides nothing."""

    plan: Plan
    wiring: Wiring

    def lane_height(self, link: Link) -> float:
        return (self._strands(link) - 1) * STRAND

    def routed(self, whole: Piece) -> tuple[list[Arc], Counter[tuple[int, int]]]:
        """Also tells how many strands lie in the gutter on each side of each column."""
        used: Counter[tuple[int, int]] = Counter()
        for link in self.plan.inner:
            if self.plan.forms[link.source].kind == "column":
                gutter = self.plan.column_of[link.source], RIGHT
                used[gutter] = max(used[gutter], self.wiring.counts[link.source] - 1)
        return [arc for link in self.plan.arched for arc in self._route(link, whole, used)], used

    def _strands(self, link: Link) -> int:
        if not self.plan.is_small:
            return 1
        pairs = self.wiring.pairs(link)
        is_all_to_all = len(pairs) == len(self.wiring.possible(link)) and set(pairs.values()) == {None}
        return 1 if is_all_to_all else self.wiring.counts[link.source]

    def _route(self, link: Link, whole: Piece, used: Counter[tuple[int, int]]) -> Iterator[Arc]:
        top, strands, (start, end) = whole.lanes[link], self._strands(link), self.plan.ends(link)
        ends = (link.source, RIGHT), (link.target, LEFT)
        is_alone = not self.plan.is_small or len(self.wiring.possible(link)) == 1
        direct = [is_alone and start < end and self._is_open_above(link, name, whole) for name, _ in ends]
        pairs: Mapping[Pair, float | None]
        if self.plan.is_small:
            pairs = self.wiring.pairs(link)
        else:
            i, j = (self._nearest(*end, top - whole.levels[end[0]], up) for end, up in zip(ends, direct, strict=True))
            pairs = {(i, j): None}
        gutters = (start, RIGHT), (end, LEFT)
        for pair, value in pairs.items():
            # Strands keep their order round each corner, so they do not cross.
            number = pair[0] % strands
            outward = [number if top < whole.levels[name] else strands - 1 - number for name, _ in ends]
            out, back = (
                Leg(name, unit, side, None if up else used[gutter] + strand)
                for (name, side), unit, up, gutter, strand in zip(ends, pair, direct, gutters, outward, strict=True)
            )
            yield Arc(link, out, top + STRAND * (number if start < end else strands - 1 - number), back, value)
        used.update({gutter: strands for gutter, up in zip(gutters, direct, strict=True) if not up})
        if end == start + 1:
            used[gutters[0]] += ROOM_TO_TURN

    def _is_open_above(self, link: Link, name: str, whole: Piece) -> bool:
        """Going straight up must not cross a loop or another layer, or lay a dashed arc along a solid one."""
        lane, column = whole.lanes[link], self.plan.column_of[name]
        roof = whole.levels[name] - self.plan.forms[name].half_height - RADIUS
        if link.stroke.delayed or name in self.plan.outline.loops or lane >= roof:
            return False
        solids = (claim for claim in whole.claims if claim.solid and claim.first == column)
        return not any(lane - LOOP_RADIUS < claim.bottom < roof for claim in solids)

    def _nearest(self, name: str, side: int, lane: float, is_direct: bool) -> int:
        form = self.plan.forms[name]
        units = range(len(form.offsets)) if is_direct else form.facing(side)
        return min(units, key=lambda unit: (abs(form.offsets[unit].y - lane), -side * form.offsets[unit].x))


def arc_wire(arc: Arc, plan: Plan, centres: Mapping[str, Sequence[Point]], strips: Sequence[Strip]) -> Wire:
    out, back = (
        _climb(leg, centres[leg.layer][leg.unit], strips[plan.column_of[leg.layer]], arc.lane)
        for leg in (arc.out, arc.back)
    )
    # A wide curve on the way down would cut the corner of a caption.
    rounding = PITCH if arc.lane < min(out[0].y, back[0].y) else PITCH / 2
    points, stroke = tuple(dict.fromkeys((*out, *reversed(back)))), arc.link.stroke
    edge = Edge(points, stroke, rounding=rounding, backed=stroke.delayed and plan.is_small)
    return Wire(arc.out[:2], arc.back[:2], edge, arc.value)


def bow(upper: Point, lower: Point) -> tuple[Point, ...]:
    """Joins two units of one column, passing to the right of any between them."""
    between = round((lower.y - upper.y) / PITCH) - 1
    side = PITCH / 2 + between * STRAND
    return (upper, upper.moved(side, RADIUS), lower.moved(side, -RADIUS), lower) if between else (upper, lower)


def _climb(leg: Leg, centre: Point, strip: Strip, lane: float) -> tuple[Point, ...]:
    if leg.strand is None:
        return centre, Point(centre.x + leg.side * LEAN, lane)
    gutter = strip.middle + leg.side * (strip.gutter + leg.strand * STRAND)
    if 0 < centre.y - lane <= LOW_RISE:
        return centre, Point(gutter, lane)
    return centre, Point(gutter, centre.y - (LOOP_RADIUS if lane < centre.y else 0)), Point(gutter, lane)
