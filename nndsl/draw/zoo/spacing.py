"""How far apart the columns stand: so far that no straight edge is steep, or touches a unit or a word."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from nndsl.draw import lines
from nndsl.draw.figure import CLEARANCE, PITCH, Box, Point
from nndsl.draw.zoo.pieces import Piece
from nndsl.draw.zoo.plan import Plan
from nndsl.draw.zoo.wiring import Wiring
from nndsl.graph.ir import Block

STRAND = 6
"""The distance between curves that run side by side."""
TEXT_MARGIN = 7
GUTTER_MARGIN = 10
FRAME_MARGIN = 10
RESERVOIR_GAP = 150
"""Any nearer, and the edges to a cluster's middle graze the loops of its outer units."""
LEAST_RUN = 0.58
"""How far an edge moves sideways for each step down. 0.39 would clear the next unit, but makes a thicket."""


@dataclass(frozen=True)
class Strip:
    """A column. From its middle, text reaches to `text`, and the strands of its gutters start at `gutter`.

    `obstacles` are its layers and its text from the top down, with x from the middle.
    """

    middle: float
    text: float
    gutter: float
    strands: Mapping[int, int]
    obstacles: Sequence[tuple[str | None, Box]]

    def reach(self, side: int) -> float:
        return self.gutter + self.strands[side] * STRAND


def spaced(plan: Plan, wiring: Wiring, whole: Piece, strands: Counter[tuple[int, int]]) -> list[Strip]:
    strips = list(_strips(plan, whole, strands))
    least = _least_distances(plan, wiring, whole, strips)
    margins: dict[tuple[int, int], float] = defaultdict(float)
    for (_, column, side), margin in _frame_margins(whole).items():
        margins[column, side] = max(margins[column, side], margin + FRAME_MARGIN)
    for number in range(1, len(strips)):
        last, strip = strips[number - 1], strips[number]
        side_by_side = last.reach(1) + margins[number - 1, 1] + margins[number, -1] + strip.reach(-1)
        strips[number] = replace(strip, middle=math.ceil(last.middle + max(side_by_side, least[number])))
    return strips


def frames(whole: Piece, strips: Sequence[Strip]) -> list[Box]:
    sides = {
        (block, side): strips[column].middle + side * (strips[column].reach(side) + margin)
        for (block, column, side), margin in _frame_margins(whole).items()
    }
    return [Box(sides[block, -1], claim.top, sides[block, 1], claim.bottom) for block, claim in whole.frames.items()]


def _frame_margins(whole: Piece) -> dict[tuple[Block, int, int], float]:
    """By frame, column and side. A frame keeps outside the frames in it that end at the same column."""
    margins: dict[tuple[Block, int, int], float] = {}
    within: dict[tuple[int, int], list[Block]] = defaultdict(list)
    for block, claim in whole.frames.items():
        for end in ((int(claim.first), -1), (int(claim.last), 1)):
            held = (margins[(inner, *end)] for inner in within[end] if inner.name.startswith(f"{block.name}."))
            margins[(block, *end)] = max(held, default=-FRAME_MARGIN / 2) + FRAME_MARGIN
            within[end].append(block)
    return margins


def _strips(plan: Plan, whole: Piece, strands: Counter[tuple[int, int]]) -> Iterator[Strip]:
    notes = defaultdict(list)
    for note in whole.notes:
        notes[note.column].append(note)
    for number, column in enumerate(plan.columns):
        half = max((plan.forms[name].half_width for name in column), default=0)
        text = max([half + CLEARANCE, *(lines.width(note.text) / 2 for note in notes[number])])
        obstacles: list[tuple[str | None, Box]] = []
        for name in column:
            form, level = plan.forms[name], whole.levels[name]
            body = Box(-form.half_width, level - form.half_height, form.half_width, level + form.half_height)
            obstacles.append((name, body.grown(CLEARANCE)))
        for note in (note for note in notes[number] if note.text):
            wide = lines.width(note.text)
            left = {"start": -text, "middle": -wide / 2, "end": text - wide}[note.anchor]
            box = Box(left, note.top, left + wide, note.top + lines.height(note.text))
            obstacles.append((None, box.grown(TEXT_MARGIN)._replace(top=box.top - 2)))  # its own unit is just above
        sides = {side: strands[number, side] for side in (-1, 1)}
        gutter = max(half + PITCH / 2, text + GUTTER_MARGIN + 2 * any(sides.values()))
        yield Strip(0, text, gutter, sides, sorted(obstacles, key=lambda obstacle: obstacle[1].top))


def _least_distances(plan: Plan, wiring: Wiring, whole: Piece, strips: Sequence[Strip]) -> dict[int, float]:
    """From each column to the one before. In a cluster or a grid, only the facing units are sure of their edges."""
    least: dict[int, float] = defaultdict(float)
    for link in plan.straight:
        start, end = plan.ends(link)
        source, target = plan.forms[link.source], plan.forms[link.target]
        is_plain = source.kind == target.kind == "column"
        for i, j in wiring.pairs(link) if is_plain else product(source.facing(end - start), target.facing(start - end)):
            here, there = (
                source.offsets[i].moved(0, whole.levels[link.source]),
                target.offsets[j].moved(0, whole.levels[link.target]),
            )
            run = max(
                RESERVOIR_GAP if "reservoir" in (source.kind, target.kind) else 0,
                LEAST_RUN * abs(there.y - here.y),
                _run_to_clear(link.source, here, there.y, strips[start], end - start),
                _run_to_clear(link.target, there, here.y, strips[end], start - end),
            )
            least[max(start, end)] = max(least[max(start, end)], run + source.half_width + target.half_width)
    return least


def _run_to_clear(layer: str, unit: Point, far: float, strip: Strip, side: int) -> float:
    """How far sideways an edge must go, on its way to the height `far`, to miss all else in the unit's column."""
    run, (top, bottom) = 0.0, sorted((unit.y, far))
    near = 2 * strip.gutter / LEAST_RUN  # what is further off is cleared anyway
    first = bisect(strip.obstacles, unit.y - near, key=lambda obstacle: obstacle[1].bottom)
    last = bisect(strip.obstacles, unit.y + near, key=lambda obstacle: obstacle[1].top)
    for owner, box in strip.obstacles[first:last]:
        if box.top < bottom and top < box.bottom and owner != layer:
            sideways = box.right - unit.x if side > 0 else unit.x - box.left
            run = max(run, sideways * (bottom - top) / max(box.top - unit.y, unit.y - box.bottom))
    return run


def is_clear(start: Point, end: Point, centres: Sequence[Point], texts: Sequence[Box]) -> bool:
    """Whether a straight edge misses all the other units, and all the text."""
    along = complex(*end) - complex(*start)
    for centre in centres:
        offset = complex(*centre) - complex(*start)
        if centre not in (start, end) and abs(offset - along * min(1, max(0, (offset / along).real))) < CLEARANCE - 1:
            return False
    return not any(box.is_cut(start, end) for box in texts)
