"""Layered layout of a compound graph: each frame is laid out on its own, and is then one box to whatever holds it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from nndsl.draw.geometry import Box, Point
from nndsl.draw.layered import sugiyama
from nndsl.draw.layered.diagram import FRAME_PADDING, Diagram, Placement
from nndsl.draw.layered.sugiyama import SIDE_GAP, Rank, Segment, Vertex

STUB = 9  # how far an edge runs straight from a box
LABEL_GAP = 7
THINNEST_RANK = 8
TALLEST_COLUMN = 1_300  # a taller diagram is broken into columns
PAGE_ASPECT = 1.3  # the width over the height that those columns aim at
GUTTER = 26  # on each side of the edge that leads to the next column
BORDER = ""  # in place of a key, the frame's own border


class Leg(NamedTuple):
    """The share of an edge that lies in one frame, between two keys."""

    edge: int
    upper: str
    lower: str


def lay_out(diagram: Diagram, least_heights: Mapping[str, float]) -> Placement:
    sizes = dict(diagram.sizes(least_heights))
    paths = {key: [*(block.name for block in card.frames), key] for key, card in diagram.cards.items()}

    def place(depth: int, keys: list[str], numbers: Iterable[int], legs: list[Leg]) -> Placement:
        """Lays out the cards in one frame, the edges with both ends in it, and the `legs` that cross its border."""
        child = {key: paths[key][depth] for key in keys}  # the card itself, or the inner frame around it
        members = defaultdict(list)
        for key in keys:
            members[child[key]].append(key)
        within = defaultdict(list)
        between = {}
        for number in numbers:
            edge = diagram.edges[number]
            if child[edge.source] == child[edge.target]:
                within[child[edge.source]].append(number)
            else:
                between[number] = edge
        flow = [(child[edge.source], child[edge.target], edge.stroke.delayed) for edge in between.values()]
        order = sugiyama.flow_order(list(members), flow)[:: -1 if diagram.unrolled else 1]
        position = {name: number for number, name in enumerate(order)}
        for number, edge in between.items():
            legs.append(Leg(number, *sorted((edge.source, edge.target), key=lambda key: position[child[key]])))
        crossing = defaultdict(list)
        for leg in legs:
            crossing[child.get(leg.upper)].append(leg._replace(lower=BORDER))
            crossing[child.get(leg.lower)].append(leg._replace(upper=BORDER))
        frames = {key: place(depth + 1, members[key], within[key], crossing[key]) for key in order if key not in sizes}
        boxes = {key: (frames[key].width, frames[key].height, 0) if key in frames else sizes[key] for key in order}
        own_legs = [Leg(number, child.get(upper, BORDER), child.get(lower, BORDER)) for number, upper, lower in legs]
        layout = _FrameLayout(diagram, boxes, frames, own_legs)
        placement = layout.framed(paths[keys[0]][depth - 1]) if depth else layout.in_columns()
        for leg in legs:  # routes are drawn downwards, and those that are complete now get their true direction
            if leg.edge in between and leg.upper != between[leg.edge].source:
                placement.routes[leg.edge].reverse()
        return placement

    return place(0, list(paths), range(len(diagram.edges)), [])


class _FrameLayout:
    """The children of one frame. Odd ranks hold them; even ranks hold labels, and the outermost touch the border."""

    def __init__(
        self, diagram: Diagram, sizes: Mapping[str, Sequence[float]], frames: dict[str, Placement], legs: list[Leg]
    ) -> None:
        self.diagram = diagram
        self.frames = frames
        self.placement = Placement()
        self.dummies: dict[Vertex, int] = {}  # each with its edge
        self.boxes = {key: Vertex(key, wide / 2, wide / 2 + loops, high) for key, (wide, high, loops) in sizes.items()}
        inner = [(leg.upper, leg.lower) for leg in legs if leg.upper and leg.lower]
        depth = sugiyama.longest_paths(sizes, inner)
        height = sugiyama.longest_paths(sizes, (pair[::-1] for pair in inner))
        rank = {key: 2 * number + 1 for key, number in self._ranking(depth, legs).items()}
        self.ranks: list[Rank] = [[] for _ in range(max(rank.values()) + 2)]
        for key, box in self.boxes.items():
            self.ranks[rank[key]].append(box)
        spans = {leg: range(rank.get(leg.upper, -1) + 1, rank.get(leg.lower, len(self.ranks))) for leg in legs}
        # Long edges go first, so that they pass on the left: loops and labels stand on the right.
        for leg in sorted(legs, key=lambda leg: -len(spans[leg])):
            longest_path = depth.get(leg.upper, -1) + height.get(leg.lower, -1)
            is_prompt = not diagram.edges[leg.edge].stroke.delayed
            self._add_dummies(leg, spans[leg], priority=(is_prompt, longest_path, -len(spans[leg])))
        sugiyama.order_ranks(self.ranks)
        sugiyama.assign_x(self.ranks)
        for key in self.boxes.keys() - frames.keys():
            sugiyama.assign_pins(self.boxes[key])

    def _ranking(self, depth: dict[str, int], legs: Sequence[Leg]) -> dict[str, int]:
        """Longest-path ranking. Dead-end frames, being tall, share the last frame's rank, and sources move down."""
        if self.diagram.unrolled:
            return {key: number for number, key in enumerate(self.boxes)}
        dead_ends = self.frames.keys() - {leg.upper for leg in legs}
        rank = depth | dict.fromkeys(dead_ends, max((depth[key] for key in self.frames), default=0))
        sources = self.boxes.keys() - {leg.lower for leg in legs}
        sunk = [(rank[leg.lower] - 1, leg.upper) for leg in legs if leg.upper in sources and leg.lower]
        return rank | {key: number for number, key in sorted(sunk, reverse=True)}  # the least is the last to be set

    def _add_dummies(self, leg: Leg, span: range, priority: tuple[float, ...]) -> None:
        """Splits a leg into segments, with a dummy in each rank that it passes. One near the middle has its label."""
        chain = [Vertex() for _ in span]
        for number, dummy in zip(span, chain, strict=True):
            self.ranks[number].append(dummy)
            self.dummies[dummy] = leg.edge
        label = self.diagram.edges[leg.edge].label
        if leg.upper and leg.lower and label.lines:
            middle = chain[len(chain) // 4 * 2]
            middle.right = LABEL_GAP + label.width
            middle.height = label.height
        for upper, lower in pairwise(filter(None, [self.boxes.get(leg.upper), *chain, self.boxes.get(leg.lower)])):
            segment = Segment(leg.edge, upper, lower, priority)
            upper.below.append(segment)
            lower.above.append(segment)
            if upper.key in self.frames:  # an inner frame has already decided where the edge crosses its border
                segment.upper_pin = self.frames[upper.key].routes[leg.edge][-1].x - upper.left
            if lower.key in self.frames:
                segment.lower_pin = self.frames[lower.key].routes[leg.edge][0].x - lower.left

    def framed(self, key: str) -> Placement:
        """The frame is wide enough for its headings to stand beside the edges that enter from above."""
        first, second = self.diagram.headings[key]
        left, right = _extent(self.ranks)
        if entries := [dummy.x for dummy in self.ranks[0]]:
            left = min(left, min(entries) - SIDE_GAP / 2 - first.width)
            right = max(right, max(entries) + SIDE_GAP / 2 + second.width)
        spare = max(0, first.width + SIDE_GAP + second.width - (right - left)) / 2 + FRAME_PADDING
        for dummy in self.ranks[0]:
            self.placement.routes[self.dummies[dummy]].append(Point(dummy.x + spare - left, 0))
        self._place(self.ranks, Point(spare - left, max(first.height, second.height) - THINNEST_RANK / 2))
        self.placement.width = right - left + 2 * spare
        self.placement.boxes[key] = Box(0, 0, self.placement.width, self.placement.height)
        return self.placement

    def in_columns(self) -> Placement:
        """A tall diagram goes on in a further column, from a rank that only one edge reaches."""
        columns = [self.ranks[start:end] for start, end in pairwise([1, *self._breaks(), len(self.ranks) - 1])]
        x = 0.0
        for column, following in zip(columns, [*columns[1:], None], strict=True):
            left, right = _extent(column)
            floor = self._place(column, Point(x - left, 0)) + 2 * STUB
            if following:
                (segment,) = following[0][0].above
                gutter = x + right - left + GUTTER
                entry = gutter + GUTTER - _extent(following)[0] + segment.end
                corners = (x - left + segment.start, floor), (gutter, floor), (gutter, -2 * STUB), (entry, -2 * STUB)
                self.placement.routes[segment.edge] += map(Point._make, corners)
            x += right - left + 2 * GUTTER
        self.placement.width = x - 2 * GUTTER
        return self.placement

    def _breaks(self) -> list[int]:
        """The ranks at which columns start: each within 0.3 of a column of where an even split would put it."""
        *tops, total = accumulate((_height(rank) + STUB for rank in self.ranks), initial=0.0)
        if self.diagram.unrolled or total <= TALLEST_COLUMN:
            return []
        left, right = _extent(self.ranks)
        count = max(2, round(math.sqrt(total / (PAGE_ASPECT * (right - left + 2 * GUTTER)))))
        narrow = [number for number in range(2, len(self.ranks) - 1, 2) if len(self.ranks[number]) == 1]
        misses = ([(abs(tops[n] / total * count - ideal), n) for n in narrow] for ideal in range(1, count) if narrow)
        return [number for miss, number in map(min, misses) if miss < 0.3]

    def _place(self, ranks: Sequence[Rank], origin: Point) -> float:
        """Gives the ranks their heights from the top down, and so each route grows in order. Returns their bottom."""
        y = origin.y
        for rank in ranks:
            stub = STUB if any(vertex.key for vertex in rank) else 0
            if rank is not ranks[0]:
                channel, turns = sugiyama.route_channel([segment for vertex in rank for segment in vertex.above])
                for segment, (first, second) in turns.items():
                    corners = Point(origin.x + segment.start, y + first), Point(origin.x + segment.end, y + second)
                    self.placement.routes[segment.edge] += corners
                y += channel + stub
            height = _height(rank)
            for vertex in rank:
                self._place_vertex(vertex, Point(origin.x + vertex.x - vertex.left, y), height)
            y += height + stub
        self.placement.height = max(self.placement.height, y)
        return y

    def _place_vertex(self, vertex: Vertex, corner: Point, rank_height: float) -> None:
        routes = self.placement.routes
        if vertex.key in self.frames:
            self.placement.add(self.frames[vertex.key], corner)
        elif vertex.key:
            box = self.placement.boxes[vertex.key] = Box(*corner, *corner.moved(2 * vertex.left, vertex.height))
            for segment in vertex.above:
                routes[segment.edge].append(Point(box.centre.x + segment.lower_pin, box.top))
            for segment in vertex.below:
                routes[segment.edge].append(Point(box.centre.x + segment.upper_pin, box.bottom))
        elif vertex.height:  # a dummy with a label
            self.placement.labels[self.dummies[vertex]] = corner.moved(LABEL_GAP, (rank_height - vertex.height) / 2)
        elif not vertex.below:  # a dummy on the lower border
            routes[self.dummies[vertex]].append(corner.moved(0, rank_height))


def _height(rank: Rank) -> float:
    return max([THINNEST_RANK, *(vertex.height for vertex in rank)])


def _extent(ranks: Iterable[Rank]) -> tuple[float, float]:
    vertices = [vertex for rank in ranks for vertex in rank]
    return min(vertex.x - vertex.left for vertex in vertices), max(vertex.x + vertex.right for vertex in vertices)
