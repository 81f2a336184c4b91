"""Horizontal coordinate assignment and edge routing, which depend on each other.

Columns stand so far apart that no straight edge is steep or touches anything, and that the arcs have room between them.
An arc climbs out of its source, runs along its lane, and comes down to its target.
"""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from nndsl.draw.figure import CLEARANCE, LOOP_RADIUS, PITCH, RADIUS, TITLE_SIZE, Graphic, Polyline
from nndsl.draw.geometry import Box, Point
from nndsl.draw.outline import LayerLink
from nndsl.draw.text import Label
from nndsl.draw.zoo.columns import STRAND_GAP, ColumnPlan
from nndsl.draw.zoo.tracks import Caption, RigidGroup
from nndsl.draw.zoo.units import loop_of
from nndsl.draw.zoo.wiring import UnitEdge, UnitPair
from nndsl.graph.ir import Block

LEFT = -1
RIGHT = 1
TEXT_MARGIN = 7
GUTTER_MARGIN = 10
FRAME_MARGIN = 10
RESERVOIR_GAP = 150  # any nearer, and the edges to a reservoir's middle graze the loops of its outer units
LEAST_RUN = 0.58  # an edge's run over its rise: 0.39 would clear the next unit, but makes a thicket
LEAN = 14  # how far sideways an arc moves that goes directly up
LOW_RISE = 58  # a lane that is no higher is reached in one slant
ROOM_TO_TURN = 5  # spare strands, where an arc climbs and falls between two neighbouring columns


class Strip:
    """The room that a column takes, measured from its middle at `x`.

    Text reaches to `text_reach`. On each side is then a *gutter*, in whose `strands` arcs climb to their lanes.
    """

    def __init__(
        self, plan: ColumnPlan, ys: dict[str, float], captions: Sequence[Caption], strands: dict[int, int]
    ) -> None:
        half = max((plan.formations[name].half_width for name in ys), default=0)
        self.x = 0
        self.text_reach = max([half + CLEARANCE, *(caption.text.width / 2 for caption in captions)])
        self.gutter = max(half + PITCH / 2, self.text_reach + GUTTER_MARGIN + (2 if any(strands.values()) else 0))
        self.reach = {side: self.gutter + count * STRAND_GAP for side, count in strands.items()}
        self.obstacles: list[tuple[str | None, Box]] = []  # its layers by name, and its text, from the top down
        for name, y in ys.items():
            shape = plan.formations[name]
            body = Box(-shape.half_width, y - shape.half_height, shape.half_width, y + shape.half_height)
            self.obstacles.append((name, body.grown(CLEARANCE)))
        for _, top, text, anchor in (caption for caption in captions if caption.text.lines):
            left = {"start": -self.text_reach, "middle": -text.width / 2, "end": self.text_reach - text.width}[anchor]
            box = Box(left, top, left + text.width, top + text.height).grown(TEXT_MARGIN)
            self.obstacles.append((None, box._replace(top=top - 2)))  # its own unit is just above
        self.obstacles.sort(key=lambda obstacle: obstacle[1].top)

    def run_to_clear(self, layer: str, unit: Point, far: float, side: int) -> float:
        """How far sideways an edge must go, on its way from a unit to the height `far`, to miss all else here."""
        top, bottom = sorted((unit.y, far))
        near = 2 * self.gutter / LEAST_RUN  # what is further off is cleared anyway
        first = bisect(self.obstacles, unit.y - near, key=lambda obstacle: obstacle[1].bottom)
        last = bisect(self.obstacles, unit.y + near, key=lambda obstacle: obstacle[1].top)
        run = 0.0
        for owner, box in self.obstacles[first:last]:
            if box.top < bottom and top < box.bottom and owner != layer:
                sideways = box.right - unit.x if side == RIGHT else unit.x - box.left
                run = max(run, sideways * (bottom - top) / max(box.top - unit.y, unit.y - box.bottom))
        return run


class ColumnSpacing:
    """Gives the `strips` their x, and so the units their `centres`. `strands` is their number by column and side."""

    def __init__(self, plan: ColumnPlan, whole: RigidGroup, strands: Counter[tuple[int, int]]) -> None:
        self.plan = plan
        self.whole = whole
        captions = defaultdict(list)
        for caption in whole.captions:
            captions[caption.column].append(caption)
        self.strips = []
        for number, column in enumerate(plan.columns):
            sides = {side: strands[number, side] for side in (LEFT, RIGHT)}
            self.strips.append(Strip(plan, {name: whole.ys[name] for name in column}, captions[number], sides))
        self.frame_margins = self._frame_margins()
        self._space_columns()
        self.centres = {
            name: [point.moved(self.strips[column].x, whole.ys[name]) for point in plan.formations[name].offsets]
            for name, column in plan.column_of.items()
        }

    def _frame_margins(self) -> dict[tuple[int, int], dict[Block, float]]:
        """The margin of each frame that ends at a column and side. A frame stays outside the frames that it holds."""
        margins: dict[tuple[int, int], dict[Block, float]] = defaultdict(dict)
        for block, box in self.whole.frames.items():
            for ending in (margins[int(box.left), LEFT], margins[int(box.right), RIGHT]):
                held = (margin for inner, margin in ending.items() if inner.name.startswith(f"{block.name}."))
                ending[block] = max(held, default=-FRAME_MARGIN / 2) + FRAME_MARGIN
        return margins

    def _space_columns(self) -> None:
        least: dict[int, float] = defaultdict(float)  # from each column to the one before
        for link in self.plan.straight:
            column = max(self.plan.ends(link))
            least[column] = max([least[column], *self._least_distances(link)])
        for number, strip in enumerate(self.strips[1:], 1):
            last = self.strips[number - 1]
            facing = self.frame_margins[number - 1, RIGHT], self.frame_margins[number, LEFT]
            frames = math.fsum(max(margins.values()) + FRAME_MARGIN for margins in facing if margins)
            strip.x = math.ceil(last.x + max(last.reach[RIGHT] + frames + strip.reach[LEFT], least[number]))

    def _least_distances(self, link: LayerLink) -> Iterator[float]:
        """The distance between columns that each edge needs. Of a reservoir or a grid, only the facing units count."""
        start, end = self.plan.ends(link)
        source, target = (self.plan.formations[name] for name in (link.source, link.target))
        facing = product(source.facing(end - start), target.facing(start - end))
        for i, j in self.plan.wiring.pairs(link) if source.kind == target.kind == "column" else facing:
            here = source.offsets[i].moved(0, self.whole.ys[link.source])
            there = target.offsets[j].moved(0, self.whole.ys[link.target])
            run = max(
                RESERVOIR_GAP if "reservoir" in (source.kind, target.kind) else 0,
                LEAST_RUN * abs(there.y - here.y),
                self.strips[start].run_to_clear(link.source, here, there.y, end - start),
                self.strips[end].run_to_clear(link.target, there, here.y, start - end),
            )
            yield run + source.half_width + target.half_width

    def annotations(self) -> Iterator[Graphic]:
        """The frames, the captions, and the dots that stand for what is left out."""
        for block, box in self.whole.frames.items():
            left, right = (
                self.strips[at].x + side * (self.strips[at].reach[side] + self.frame_margins[at, side][block])
                for at, side in ((int(box.left), LEFT), (int(box.right), RIGHT))
            )
            yield box._replace(left=left, right=right)
        for column, top, text, anchor in self.whole.captions:
            strip = self.strips[column]
            side = {"start": LEFT, "middle": 0, "end": RIGHT}[anchor]
            yield from text.below(Point(strip.x + side * strip.text_reach, top), anchor)
        if [] in self.plan.columns:
            gap = self.strips[self.plan.columns.index([])]
            yield Label(". . .", TITLE_SIZE, bold=True, top=Point(gap.x, -TITLE_SIZE))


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
