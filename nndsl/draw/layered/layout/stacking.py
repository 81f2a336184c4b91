"""Lays out boxes in rows from top to bottom, with labelled wires between them, in frames that may nest.

Each frame is laid out on its own, and is then one box to whatever holds it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

import networkx as nx

from nndsl.draw.figure import Box, Point
from nndsl.draw.layered.layout.channels import pin, steps
from nndsl.draw.layered.layout.rows import SIDE_GAP, Row, Slot, Strand, spread, untangle
from nndsl.draw.layered.notes import Size

STUB = 9
"""How far a wire runs straight from a box."""
LABEL_GAP = 7
LEAST_LABEL_ROW = 8
FRAME_PADDING = 14
TALLEST_COLUMN = 1_300
PAGE_SHAPE = 1.3
GUTTER = 26


class Part(NamedTuple):
    """`path` names the frames that hold it, from the outside in, and then itself. `beside` is room on its right."""

    path: tuple[str, ...]
    size: Size
    beside: float = 0


class Wire(NamedTuple):
    source: str
    target: str
    label: Size
    delayed: bool = False


class Leg(NamedTuple):
    """The share of a wire that lies in one frame. An end that is None is the frame's border."""

    number: int
    upper: str | None
    lower: str | None
    label: Size = Size(0, 0)


@dataclass
class Stack:
    """Wires go by their numbers. `labels` has the top left corner of each one's label."""

    size: Size = field(default=Size(0, 0))
    boxes: dict[str, Box] = field(default_factory=dict)
    courses: dict[int, list[Point]] = field(default_factory=lambda: defaultdict(list))
    labels: dict[int, Point] = field(default_factory=dict)

    def add(self, other: Stack, corner: Point) -> None:
        self.boxes |= {key: box.moved(*corner) for key, box in other.boxes.items()}
        self.labels |= {number: point.moved(*corner) for number, point in other.labels.items()}
        for number, course in other.courses.items():
            self.courses[number] += [point.moved(*corner) for point in course]


def flow_order(keys: Sequence[str], wires: Iterable[tuple[str, str, bool]]) -> list[str]:
    """Each key after those that feed it, and otherwise as given. A cycle is cut at its delays, if it has any."""
    place = {key: number for number, key in enumerate(keys)}
    whole, prompt = nx.DiGraph(), nx.DiGraph()
    for graph in (whole, prompt):
        graph.add_nodes_from(keys)
    for source, target, delayed in wires:
        for graph in (whole,) if delayed else (whole, prompt):
            graph.add_edge(source, target)

    def groups(graph: nx.DiGraph) -> list[list[str]]:
        condensed = nx.condensation(graph)
        members = {number: sorted(group, key=place.__getitem__) for number, group in condensed.nodes(data="members")}
        return [members[n] for n in nx.lexicographical_topological_sort(condensed, lambda n: place[members[n][0]])]

    cycle = {key: number for number, group in enumerate(groups(whole)) for key in group}
    return sorted((key for group in groups(prompt) for key in group), key=cycle.__getitem__)


@dataclass(frozen=True)
class Stacker:
    """`headings` are the sizes of the words in each frame's upper left and right corners.

    An `unrolled` stack has its inputs at the bottom, and one box in each row, so that arrows can leave it sideways.
    """

    parts: Mapping[str, Part]
    wires: Sequence[Wire]
    headings: Mapping[str, tuple[Size, Size]]
    unrolled: bool = False

    def stack(self) -> Stack:
        """Frames are among the boxes. Each course runs from its wire's source to its target."""
        upwards: set[int] = set()
        stack = self._level(0, list(self.parts), range(len(self.wires)), [], upwards)
        for number in upwards:
            stack.courses[number].reverse()
        return stack

    def _level(self, depth: int, keys: list[str], numbers: Iterable[int], legs: list[Leg], upwards: set[int]) -> Stack:
        """Lays out the parts of one frame, the wires with both ends in it, and the `legs` that cross its border."""
        item = {key: self.parts[key].path[depth] for key in keys}
        members, within, between = defaultdict(list), defaultdict(list), {}
        for key in keys:
            members[item[key]].append(key)
        for number in numbers:
            wire = self.wires[number]
            if item[wire.source] == item[wire.target]:
                within[item[wire.source]].append(number)
            else:
                between[number] = wire
        order = flow_order(list(members), ((item[w.source], item[w.target], w.delayed) for w in between.values()))
        place = {name: number for number, name in enumerate(order[::-1] if self.unrolled else order)}
        for number, wire in between.items():
            upper, lower = sorted(wire[:2], key=lambda key: place[item[key]])
            upwards.update([number] * (upper != wire.source))
            legs.append(Leg(number, upper, lower, wire.label))
        crossing = defaultdict(list)
        for number, top, bottom, _ in legs:
            if top:
                crossing[item[top]].append(Leg(number, top, None))
            if bottom:
                crossing[item[bottom]].append(Leg(number, None, bottom))
        frames = {
            name: self._level(depth + 1, members[name], within[name], crossing[name], upwards)
            for name in place
            if name not in self.parts
        }
        own = [leg._replace(upper=item.get(leg.upper or ""), lower=item.get(leg.lower or "")) for leg in legs]
        level = _Level(self, list(place), frames, own)
        return level.framed(self.parts[keys[0]].path[depth - 1]) if depth else level.in_columns()


class _Level:
    """The items of one frame. Odd rows hold them; even rows hold labels, and the first and last touch the border."""

    def __init__(self, stacker: Stacker, order: list[str], frames: Mapping[str, Stack], legs: Sequence[Leg]) -> None:
        self.stacker, self.frames, self.legs = stacker, frames, legs
        self.slots = {name: self._slot(name) for name in order}
        self.numbers: dict[Strand, int] = {}
        self.passing: dict[Slot, Leg] = {}
        self.labelled: set[Slot] = set()
        rank, claims = self._ranks(order)
        self.rows: list[Row] = [[] for _ in range(2 * max(rank.values()) + 3)]
        for name, slot in self.slots.items():
            self.rows[2 * rank[name] + 1].append(slot)
        spans = {
            leg: range(
                2 * rank[leg.upper] + 2 if leg.upper else 0, 2 * rank.get(leg.lower or "", len(self.rows) // 2) + 1
            )
            for leg in legs
        }
        # Long wires go first, so that they pass on the left: loops and labels stand on the right.
        for leg in sorted(legs, key=lambda leg: -len(spans[leg])):
            self._thread(leg, spans[leg], (*claims[leg], -len(spans[leg])))
        untangle(self.rows)
        spread(self.rows)
        for name in self.slots.keys() - frames.keys():
            pin(self.slots[name])

    def _slot(self, name: str) -> Slot:
        size, beside = (self.frames[name].size, 0.0) if name in self.frames else self.stacker.parts[name][1:]
        return Slot(size.width / 2, size.width / 2 + beside, size.height, is_wire=False)

    def _ranks(self, order: list[str]) -> tuple[dict[str, int], dict[Leg, tuple[bool, int]]]:
        """Each item's rank; and for each leg, whether it is of the same step, and the longest path through it."""
        graph = nx.DiGraph()
        graph.add_nodes_from(order)
        graph.add_edges_from((leg.upper, leg.lower) for leg in self.legs if leg.upper and leg.lower)
        depth: dict[str | None, int] = {None: -1}
        height = depth.copy()
        for name in order:
            depth[name] = max((depth[other] + 1 for other in graph.pred[name]), default=0)
        rank = {name: number if self.stacker.unrolled else depth[name] for number, name in enumerate(order)}
        entered, left = {leg.lower for leg in self.legs}, {leg.upper for leg in self.legs}
        if not self.stacker.unrolled:  # frames are tall, so those that lead nowhere share the last one's row
            rank |= dict.fromkeys(self.frames.keys() - left, max((rank[name] for name in self.frames), default=0))
        for name in reversed(order):
            height[name] = max((height[other] + 1 for other in graph.succ[name]), default=0)
            if name not in entered and not self.stacker.unrolled:
                rank[name] = min((rank[other] - 1 for other in graph.succ[name]), default=rank[name])
        wires = self.stacker.wires
        return rank, {leg: (not wires[leg.number].delayed, depth[leg.upper] + height[leg.lower]) for leg in self.legs}

    def _thread(self, leg: Leg, span: range, claim: tuple[float, ...]) -> None:
        slots = [Slot() for _ in span]
        for row, slot in zip(span, slots, strict=True):
            self.rows[row].append(slot)
            self.passing[slot] = leg
        if leg.label.width:
            middle = slots[len(slots) // 4 * 2]
            middle.right, middle.height = LABEL_GAP + leg.label.width, leg.label.height
            self.labelled.add(middle)
        ends = [[self.slots[name]] if name else [] for name in (leg.upper, leg.lower)]
        strands = [Strand(upper, lower, claim) for upper, lower in pairwise([*ends[0], *slots, *ends[1]])]
        for strand in strands:
            strand.upper.below.append(strand)
            strand.lower.above.append(strand)
            self.numbers[strand] = leg.number
        if leg.upper and leg.upper in self.frames:
            strands[0].leaves = self.frames[leg.upper].courses[leg.number][-1].x - strands[0].upper.left
        if leg.lower and leg.lower in self.frames:
            strands[-1].arrives = self.frames[leg.lower].courses[leg.number][0].x - strands[-1].lower.left

    def framed(self, name: str) -> Stack:
        first, second = self.stacker.headings[name]
        left, right = _extent(self.rows)
        if entries := [slot.x for slot in self.rows[0]]:
            left = min(left, min(entries) - SIDE_GAP / 2 - first.width)
            right = max(right, max(entries) + SIDE_GAP / 2 + second.width)
        spare = max(0, first.width + SIDE_GAP + second.width - (right - left)) / 2 + FRAME_PADDING
        stack, heading = Stack(), max(first.height, second.height) + LEAST_LABEL_ROW / 2
        for slot in self.rows[0]:
            stack.courses[self.passing[slot].number].append(Point(slot.x + spare - left, 0))
        bottom = self._draw(self.rows, Point(spare - left, heading - LEAST_LABEL_ROW), stack)
        stack.size = Size(right - left + 2 * spare, bottom)
        stack.boxes[name] = Box(0, 0, *stack.size)
        return stack

    def in_columns(self) -> Stack:
        """A tall stack goes on in a further column, from a row that only one wire reaches."""
        stack, x, tallest = Stack(), 0.0, 0.0
        columns = [self.rows[start:end] for start, end in pairwise([1, *self._breaks(), len(self.rows) - 1])]
        for column, following in zip(columns, [*columns[1:], None], strict=True):
            left, right = _extent(column)
            bottom = self._draw(column, Point(x - left, 0), stack)
            tallest = max(tallest, bottom)
            if following:
                (strand,) = following[0][0].above
                gutter, floor, roof = x + right - left + GUTTER, bottom + 2 * STUB, -2 * STUB
                entry = gutter + GUTTER - _extent(following)[0] + strand.end
                corners = (x - left + strand.start, floor), (gutter, floor), (gutter, roof), (entry, roof)
                stack.courses[self.numbers[strand]] += map(Point._make, corners)
            x += right - left + 2 * GUTTER
        stack.size = Size(x - 2 * GUTTER, tallest)
        return stack

    def _breaks(self) -> list[int]:
        depths = list(accumulate((_height(row) + STUB for row in self.rows), initial=0.0))
        total, (left, right) = depths[-1], _extent(self.rows)
        if self.stacker.unrolled or total <= TALLEST_COLUMN:
            return []
        count = max(2, round(math.sqrt(total / (PAGE_SHAPE * (right - left + 2 * GUTTER)))))
        narrow = [number for number in range(2, len(self.rows) - 1, 2) if len(self.rows[number]) == 1]
        nearest = (
            min(((abs(depths[n] / total * count - k), n) for n in narrow), default=(1, 0)) for k in range(1, count)
        )
        return [number for miss, number in nearest if miss < 0.3]

    def _draw(self, rows: Sequence[Row], origin: Point, stack: Stack) -> float:
        """Adds the rows to the stack from the top down, and so each course grows in order. Returns their bottom."""
        names, y = {slot: name for name, slot in self.slots.items()}, origin.y
        for row in rows:
            if row is not rows[0]:
                height, depths = steps([strand for slot in row for strand in slot.above])
                for strand, (first, second) in depths.items():
                    corners = Point(origin.x + strand.start, y + first), Point(origin.x + strand.end, y + second)
                    stack.courses[self.numbers[strand]] += corners
                y += height + STUB * (not _is_wires(row))
            height = _height(row)
            for slot in row:
                corner = Point(origin.x + slot.x - slot.left, y + (height - slot.height) / 2 * slot.is_wire)
                if slot.is_wire:
                    self._draw_passage(slot, corner, y + height, stack)
                elif names[slot] in self.frames:
                    stack.add(self.frames[names[slot]], corner)
                else:
                    self._draw_part(slot, names[slot], corner, stack)
            y += height + STUB * (not _is_wires(row))
        return y

    def _draw_passage(self, slot: Slot, corner: Point, bottom: float, stack: Stack) -> None:
        leg = self.passing[slot]
        if slot in self.labelled:
            stack.labels[leg.number] = corner.moved(LABEL_GAP, 0)
        if not slot.below:
            stack.courses[leg.number].append(Point(corner.x, bottom))

    def _draw_part(self, slot: Slot, name: str, corner: Point, stack: Stack) -> None:
        box = stack.boxes[name] = Box(*corner, *corner.moved(2 * slot.left, slot.height))
        for strand in slot.above:
            stack.courses[self.numbers[strand]].append(Point(box.middle + strand.arrives, box.top))
        for strand in slot.below:
            stack.courses[self.numbers[strand]].append(Point(box.middle + strand.leaves, box.bottom))


def _is_wires(row: Row) -> bool:
    return all(slot.is_wire for slot in row)


def _height(row: Row) -> float:
    return max([LEAST_LABEL_ROW, *(slot.height for slot in row)])


def _extent(rows: Iterable[Row]) -> tuple[float, float]:
    slots = [slot for row in rows for slot in row]
    return min(slot.x - slot.left for slot in slots), max(slot.x + slot.right for slot in slots)
