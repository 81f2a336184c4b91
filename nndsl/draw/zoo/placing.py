"""Where the units stand: in centred columns, in a reservoir's block, or on a ring."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nndsl.draw.figure import CLEARANCE, PITCH, Point
from nndsl.draw.zoo.counts import MOST_UNITS
from nndsl.draw.zoo.plan import Plan

STACK_PITCH = 1.5 * PITCH
BLOCK = tuple(
    Point(x * PITCH, y * PITCH)
    for x, ys in ((-1, (0, 1.25, 2.5)), (0, (0.625, 1.875)), (1, (0, 1.25, 2.5)))
    for y in ys
)
assert len(BLOCK) == MOST_UNITS
LEAST_RUN = CLEARANCE / math.sqrt(PITCH**2 - CLEARANCE**2)
"""An edge clears the next unit in its column if it moves this far sideways for each step down."""

Centres = Mapping[str, Sequence[Point]]


@dataclass(frozen=True)
class Room:
    """What a column needs to each side: beyond its gutter for curves, from its middle for text, and for frames."""

    for_curves: float
    for_text: float
    padding_before: float
    padding_after: float


@dataclass(frozen=True)
class Strip:
    """The box around the centres of a column's units, which is level about y = 0."""

    left: float
    right: float
    reach: float
    room: Room

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    @property
    def half_width(self) -> float:
        return max((self.right - self.left) / 2 + PITCH / 2 + self.room.for_curves, self.room.for_text)


def in_columns(plan: Plan, rooms: Sequence[Room], rises: Mapping[int, float]) -> tuple[Centres, list[Strip]]:
    """`rises` says how far up or down the straight edges go between a column and the one before it."""
    centres: dict[str, list[Point]] = {}
    strips: list[Strip] = []
    for number, (column, room) in enumerate(zip(plan.columns, rooms, strict=True)):
        stack, bottom = {}, -STACK_PITCH
        for name in column:
            shape = BLOCK if name in plan.reservoirs else [Point(0, row * PITCH) for row in range(plan.counts[name])]
            stack[name] = [point.moved(0, bottom + STACK_PITCH) for point in shape]
            bottom = stack[name][-1].y
        half = max((point.x for points in stack.values() for point in points), default=0)
        strip = Strip(-half, half, max(bottom, 0) / 2, room)
        x = _next_middle(strips[-1], strip, rises.get(number, 0)) if strips else 0
        strips.append(Strip(x - half, x + half, strip.reach, room))
        centres |= {name: [point.moved(x, -strip.reach) for point in points] for name, points in stack.items()}
    return centres, strips


def on_ring(counts: Mapping[str, int]) -> Centres:
    """The first layer lies about the left. The ring is wide enough for each chord to clear the units that it passes."""
    total = sum(counts.values())
    turn = math.tau / total
    radius = max(PITCH / 2 / math.sin(turn / 2), CLEARANCE / (1 - math.cos(turn))) if total > 1 else 0
    first = math.pi - turn * (next(iter(counts.values())) - 1) / 2
    points = (Point(radius * math.cos(first + n * turn), radius * math.sin(first + n * turn)) for n in range(total))
    return {name: [next(points) for _ in range(count)] for name, count in counts.items()}


def _next_middle(last: Strip, strip: Strip, rise: float) -> float:
    """Takes a `strip` that is centred on x = 0."""
    taken = last.middle + last.half_width + last.room.padding_after
    side_by_side = taken + strip.room.padding_before + strip.half_width
    return math.ceil(max(side_by_side, last.right + LEAST_RUN * rise + strip.right))
