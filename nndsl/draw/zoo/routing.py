"""Edge routing between columns. An arc climbs out of its source, runs along its lane, and comes down to its target."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nndsl.draw.figure import CLEARANCE, LOOP_RADIUS, PITCH, RADIUS, Polyline
from nndsl.draw.geometry import Point
from nndsl.draw.outline import LayerLink
from nndsl.draw.zoo.assembly import UnitEdge
from nndsl.draw.zoo.columns import STRAND_GAP, ColumnPlan
from nndsl.draw.zoo.spacing import LEFT, RIGHT, ColumnSpacing
from nndsl.draw.zoo.tracks import RigidGroup
from nndsl.draw.zoo.units import loop_of
from nndsl.draw.zoo.wiring import UnitPair

LEAN = 14  # how far sideways an arc moves that goes directly up
LOW_RISE = 58  # a lane that is no higher is reached in one slant
ROOM_TO_TURN = 5  # spare strands, where an arc climbs and falls between two neighbouring columns


class ArcEnd(NamedTuple):
    """The way from a unit to a lane: along a `strand` (a vertical track) of the gutter or, with None, straight up."""

    layer: str
    unit: int
    side: int
    strand: int | None


class ColumnRouter:
    """Allocates the gutters' strands first, since their number decides the `spacing`, and then routes the edges."""

    def __init__(self, plan: ColumnPlan, whole: RigidGroup) -> None:
        self.plan = plan
        self.whole = whole
        self.taken: Counter[tuple[int, int]] = Counter()  # strands, by column and side
        for link in plan.lateral:
            if plan.formations[link.source].kind == "column":
                gutter = plan.column_of[link.source], RIGHT
                self.taken[gutter] = max(self.taken[gutter], plan.wiring.counts[link.source] - 1)
        self.arcs = [(link, *arc) for link in plan.arcs for arc in self._allocate(link)]
        self.spacing = ColumnSpacing(plan, whole, self.taken)
        self.centres = self.spacing.centres

    def _allocate(self, link: LayerLink) -> Iterator[tuple[ArcEnd, ArcEnd, float, float | None]]:
        """The ends, height and weight of each curve of an arc. Only a small network has a curve for each edge."""
        top = self.whole.lanes[link].top
        strands = self.plan.strands(link)
        start, end = self.plan.ends(link)
        ends = (link.source, RIGHT), (link.target, LEFT)
        is_single = not self.plan.is_small or len(self.plan.wiring.possible(link)) == 1
        direct = {name: is_single and start < end and self._is_open_above(link, name) for name, _ in ends}
        pairs: Mapping[UnitPair, float | None]
        if self.plan.is_small:
            pairs = self.plan.wiring.pairs(link)
        else:
            i, j = (self._nearest_unit(name, side, top, direct[name]) for name, side in ends)
            pairs = {(i, j): None}
        for pair, value in pairs.items():
            # Strands keep their order round each corner, so they do not cross.
            number = pair[0] % strands
            mirrored = strands - 1 - number
            legs = []
            for (name, side), unit in zip(ends, pair, strict=True):
                outwards = number if top < self.whole.ys[name] else mirrored
                strand = None if direct[name] else self.taken[self.plan.column_of[name], side] + outwards
                legs.append(ArcEnd(name, unit, side, strand))
            yield legs[0], legs[1], top + STRAND_GAP * (number if start < end else mirrored), value
        self.taken.update({(self.plan.column_of[name], side): strands for name, side in ends if not direct[name]})
        if end == start + 1:
            self.taken[start, RIGHT] += ROOM_TO_TURN

    def _is_open_above(self, link: LayerLink, name: str) -> bool:
        """Whether an arc can go straight up: it must cross no loop or layer, and lay no dashes along a solid arc."""
        lane = self.whole.lanes[link].top
        roof = self.whole.ys[name] - self.plan.formations[name].half_height - RADIUS
        if link.stroke.delayed or loop_of(self.plan.outline, name) or lane >= roof:
            return False
        solids = (box for box in self.whole.solids if box.left == self.plan.column_of[name])
        return not any(lane - LOOP_RADIUS < box.bottom < roof for box in solids)

    def _nearest_unit(self, name: str, side: int, lane: float, is_direct: bool) -> int:
        formation = self.plan.formations[name]
        rise = lane - self.whole.ys[name]
        units = range(len(formation.offsets)) if is_direct else formation.facing(side)
        return min(units, key=lambda unit: (abs(formation.offsets[unit].y - rise), -side * formation.offsets[unit].x))

    def edges(self) -> Iterator[UnitEdge]:
        for link in (*self.plan.lateral, *self.plan.straight):
            are_columns = all(self.plan.formations[name].kind == "column" for name in (link.source, link.target))
            for (i, j), value in self.plan.wiring.pairs(link, None if are_columns else self._unblocked(link)).items():
                ends = self.centres[link.source][i], self.centres[link.target][j]
                line = Polyline(_bow(*ends) if link.is_loop and are_columns else ends, link.stroke)
                yield UnitEdge((link.source, i), (link.target, j), line, value)
        for link, source, target, lane, value in self.arcs:
            points = tuple(dict.fromkeys([*self._climb(source, lane), *reversed(self._climb(target, lane))]))
            # A wide curve on the way down would cut the corner of a caption.
            rounding = PITCH if lane < min(points[0].y, points[-1].y) else PITCH / 2
            line = Polyline(points, link.stroke, rounding=rounding, opaque=link.stroke.delayed and self.plan.is_small)
            yield UnitEdge(source[:2], target[:2], line, value)
        for name, centres in self.centres.items():
            for i, j in self.plan.formations[name].lattice:
                yield UnitEdge((name, i), (name, j), Polyline((centres[i], centres[j])))

    def _unblocked(self, link: LayerLink) -> list[UnitPair]:
        """The pairs that a straight edge can join. In a reservoir or a grid, units stand in each other's way."""
        start, end = self.plan.ends(link)
        strips = self.spacing.strips[start], self.spacing.strips[end]
        texts = [box.moved(strip.x, 0) for strip in strips for owner, box in strip.obstacles if owner is None]
        units = [point for at in {start, end} for name in self.plan.columns[at] for point in self.centres[name]]
        sources = self.plan.formations[link.source].reached(end - start)
        targets = self.plan.formations[link.target].reached(start - end)
        pairs = [(i, j) for i, j in self.plan.wiring.possible(link) if i in sources and j in targets]
        lines = {(i, j): (self.centres[link.source][i], self.centres[link.target][j]) for i, j in pairs}
        return [p for p in pairs if not (_grazes(*lines[p], units) or any(box.is_cut(*lines[p]) for box in texts))]

    def _climb(self, end: ArcEnd, lane: float) -> list[Point]:
        centre = self.centres[end.layer][end.unit]
        if end.strand is None:
            return [centre, Point(centre.x + end.side * LEAN, lane)]
        strip = self.spacing.strips[self.plan.column_of[end.layer]]
        x = strip.x + end.side * (strip.gutter + end.strand * STRAND_GAP)
        if 0 < centre.y - lane <= LOW_RISE:
            return [centre, Point(x, lane)]
        return [centre, Point(x, centre.y - (LOOP_RADIUS if lane < centre.y else 0)), Point(x, lane)]


def _bow(upper: Point, lower: Point) -> tuple[Point, ...]:
    """Joins two units of one column, passing to the right of any between them."""
    between = round((lower.y - upper.y) / PITCH) - 1
    side = PITCH / 2 + between * STRAND_GAP
    return (upper, upper.moved(side, RADIUS), lower.moved(side, -RADIUS), lower) if between else (upper, lower)


def _grazes(start: Point, end: Point, centres: Sequence[Point]) -> bool:
    """Whether a segment passes near any unit but its own ends. Complex division projects a point onto it."""
    along = complex(*end) - complex(*start)
    offsets = (complex(*centre) - complex(*start) for centre in centres if centre not in (start, end))
    return any(abs(offset - along * min(1, max(0, (offset / along).real))) < CLEARANCE - 1 for offset in offsets)
