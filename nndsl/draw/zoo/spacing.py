"""Horizontal coordinate assignment: columns stand so far apart that no straight edge is steep, or touches anything."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from nndsl.draw.figure import CLEARANCE, PITCH, TITLE_SIZE, Graphic
from nndsl.draw.geometry import Box, Point
from nndsl.draw.outline import LayerLink
from nndsl.draw.text import Label
from nndsl.draw.zoo.columns import STRAND_GAP, ColumnPlan
from nndsl.draw.zoo.tracks import Caption, RigidGroup
from nndsl.graph.ir import Block

LEFT = -1
RIGHT = 1
TEXT_MARGIN = 7
GUTTER_MARGIN = 10
FRAME_MARGIN = 10
RESERVOIR_GAP = 150  # any nearer, and the edges to a reservoir's middle graze the loops of its outer units
LEAST_RUN = 0.58  # an edge's run over its rise: 0.39 would clear the next unit, but makes a thicket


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
