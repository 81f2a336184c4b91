"""Vertical coordinate assignment. The longest path through a network keeps level, and its branches run beside it.

A *track* is a chain of layers that stand level, and a *lane* is the band in which an arc runs. Layers are joined into
tracks, tracks into bundles and bundles into a network, each a rigid group that is then packed against the others.
Columns have no x yet, so the sides of a `Box` are column numbers here: 2.5 is the gap after column 2.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import fsum, inf
from statistics import fmean
from typing import NamedTuple

import networkx as nx

from nndsl.draw.figure import LOOP_RADIUS, RADIUS
from nndsl.draw.geometry import Box, around
from nndsl.draw.outline import LayerLink
from nndsl.draw.text import Anchor, Paragraph
from nndsl.draw.zoo.columns import STRAND_GAP, ColumnPlan
from nndsl.draw.zoo.units import frame_captions, layer_caption, loop_of
from nndsl.graph.ir import Block

PADDING = 8
TRACK_GAP = 24
HEADROOM = 20  # between a lane and anything else
UPWARD_COST = 1.5  # branches go beneath by preference, as the arcs go above

HeightRange = tuple[float, float]


class Caption(NamedTuple):
    column: int
    top: float
    text: Paragraph
    anchor: Anchor = "middle"


@dataclass
class RigidGroup:
    """Layers that move up and down as one, with all that belongs to them. `ys` are the layers' middles.

    `solids` is the room that units and text take. An arc may cross a frame or a lane, but not run along it.
    """

    ys: dict[str, float] = field(default_factory=dict)
    lanes: dict[LayerLink, Box] = field(default_factory=dict)
    frames: dict[Block, Box] = field(default_factory=dict)  # inner ones first
    captions: list[Caption] = field(default_factory=list)
    solids: list[Box] = field(default_factory=list)

    def boxes(self, first: float = -inf, last: float = inf) -> list[Box]:
        """The room that it takes between two columns."""
        boxes = (*self.solids, *self.frames.values(), *self.lanes.values())
        return [box for box in boxes if box.left <= last and first <= box.right]

    def add(self, other: "RigidGroup", down: float) -> None:
        self.ys |= {name: y + down for name, y in other.ys.items()}
        self.lanes |= {link: box.moved(0, down) for link, box in other.lanes.items()}
        self.frames |= {block: box.moved(0, down) for block, box in other.frames.items()}
        self.captions += [caption._replace(top=caption.top + down) for caption in other.captions]
        self.solids += [box.moved(0, down) for box in other.solids]


class TrackLayout:
    """Lays out the `whole` network as one rigid group, from its innermost networks outwards."""

    def __init__(self, plan: ColumnPlan) -> None:
        self.plan = plan
        self.outline = plan.outline
        self.whole = self._network([name for name in plan.outline.layers if name in plan.column_of], 0)

    def _network(self, names: Sequence[str], depth: int) -> RigidGroup:
        groups = [
            self._framed(child, members, depth) if isinstance(child, Block) else RigidGroup({child: 0})
            for child, members in self.outline.children(names, depth).items()
        ]
        tracks = [self._track(chain) for chain in self._chains(groups)]
        return self._with_lanes(self._packed(self._bundled(tracks)))

    def _framed(self, block: Block, members: Sequence[str], depth: int) -> RigidGroup:
        """An inner network in its frame, with captions in the lower corners."""
        group = self._network(members, depth + 1)
        first, last = self._span(group)
        extent = around(group.boxes())
        left, right = frame_captions(block, self.outline.layers[next(iter(group.ys))])
        corners = [Caption(first, 0, left, "start"), Caption(last, 0, right, "end")]
        if first == last:
            corners = [Caption(first, 0, left + right)]
        floor = extent.bottom + PADDING / 2 + max(caption.text.height for caption in corners)
        group.captions += [caption._replace(top=floor - caption.text.height) for caption in corners]
        group.solids += [Box(caption.column, extent.bottom, caption.column, floor) for caption in corners]
        group.frames[block] = Box(first, extent.top - 2 * PADDING, last, floor + PADDING)
        return group

    def _chains(self, groups: Sequence[RigidGroup]) -> list[list[RigidGroup]]:
        """Long-path decomposition: a chain follows the longest path onwards, and ends where paths tie or merge."""
        spans = [self._span(group) for group in groups]
        adjacent = self._adjacency(groups)
        order = sorted(adjacent, key=spans.__getitem__)
        ahead = {a: [b for b in adjacent[a] if spans[a][1] + 1 == spans[b][0]] for a in order}
        merging = Counter(b for following in ahead.values() for b in following)
        lengths: dict[int, int] = {}
        chains: dict[int, list[int]] = {}
        for number in reversed(order):
            longest = max((lengths[other] for other in ahead[number]), default=0)
            lengths[number] = longest + spans[number][1] - spans[number][0] + 1
            best = [other for other in ahead[number] if lengths[other] == longest]
            chains[number] = chains.pop(best[0]) if len(best) == 1 == merging[best[0]] else []
            chains[number].append(number)
        return [[groups[number] for number in reversed(chains[head])] for head in sorted(chains)]

    def _track(self, chain: Sequence[RigidGroup]) -> RigidGroup:
        track = RigidGroup()
        members = {name for group in chain for name in group.ys}
        for is_framed, run in groupby(chain, key=lambda group: bool(group.frames)):
            for group in run if is_framed else [self._row([name for one in run for name in one.ys], members)]:
                track.add(group, self._pull(track, group))
        return self._with_lanes(track)

    def _row(self, names: Sequence[str], track: Container[str]) -> RigidGroup:
        """Layers on one level. Their captions share a baseline or, if they share a column, each hugs its layer."""
        row = RigidGroup(dict.fromkeys(names, 0))
        near = [*names, *(other for name in names for other in self.outline.neighbours(name) if other in track)]
        lowest = max(self.plan.formations[name].half_height for name in near)
        is_alone = all(len(self.plan.columns[self.plan.column_of[name]]) == 1 for name in names)
        for name in names:
            column = self.plan.column_of[name]
            half = self.plan.formations[name].half_height
            top = -half - RADIUS - (LOOP_RADIUS if loop_of(self.outline, name) else 0)
            baseline = (lowest if is_alone else half) + RADIUS + PADDING
            row.captions.append(Caption(column, baseline, text := layer_caption(self.outline, name)))
            row.solids.append(Box(column, top, column, baseline + text.height))
        return row

    def _bundled(self, tracks: Sequence[RigidGroup]) -> list[RigidGroup]:
        """Stacks the tracks that meet the same neighbours at the same columns, so that they are centred as one."""
        spans = [self._span(track) for track in tracks]
        bundles: dict[object, RigidGroup] = defaultdict(RigidGroup)
        floors: dict[object, float] = {}
        for number, others in self._adjacency(tracks).adjacency():
            first, last = spans[number]
            is_fed = not others or any(spans[other][1] < last for other in others)
            feeds = not others or any(spans[other][0] > first for other in others)
            key = frozenset(others), first if is_fed else None, last if feeds else None
            extent = around(tracks[number].boxes())
            down = floors[key] + TRACK_GAP - extent.top if key in floors else 0
            bundles[key].add(tracks[number], down)
            floors[key] = extent.bottom + down
        return list(bundles.values())

    def _packed(self, groups: Sequence[RigidGroup]) -> RigidGroup:
        """Places groups breadth first from the largest, each at the free height that is nearest to its neighbours."""
        whole = RigidGroup()
        adjacent = self._adjacency(groups)
        placed: set[int] = set()
        for root in sorted(adjacent, key=lambda number: -len(groups[number].ys)):
            for number in () if root in placed else nx.bfs_tree(adjacent, root):
                wanted = self._pull(whole, groups[number])
                blocked = (
                    (theirs.top - TRACK_GAP - mine.bottom, theirs.bottom + TRACK_GAP - mine.top)
                    for mine in groups[number].boxes()
                    for theirs in whole.boxes(mine.left, mine.right)
                )
                places = _nearest_free(blocked, [wanted])
                whole.add(groups[number], min(places, key=lambda y: max(y - wanted, UPWARD_COST * (wanted - y))))
                placed.add(number)
        return whole

    def _pull(self, placed: RigidGroup, group: RigidGroup) -> float:
        """How far down a group must move to be at the barycentre of its nearest neighbours that have a place."""
        moves: dict[int, list[float]] = defaultdict(list)
        for name, y in group.ys.items():
            for other in filter(placed.ys.__contains__, self.outline.neighbours(name)):
                apart = abs(self.plan.column_of[other] - self.plan.column_of[name])
                moves[max(1, apart)].append(placed.ys[other] - y)
        return round(fmean(moves[min(moves)])) if moves else 0

    def _with_lanes(self, group: RigidGroup) -> RigidGroup:
        """Gives a lane to each arc within it. The plan has the short arcs first, so they lie within the long ones."""
        for link in self.plan.arcs if len(group.ys) > 1 else ():
            if link.source in group.ys and link.target in group.ys and link not in group.lanes:
                group.lanes[link] = self._lane(group, link)
        return group

    def _lane(self, group: RigidGroup, link: LayerLink) -> Box:
        """The free band that needs the least climbing. Between layers of one track, it passes over both."""
        start, end = self.plan.ends(link)
        first, last = (start + 0.5, end - 0.5) if start < end else (end - 0.5, start + 0.5)
        height = (self.plan.strands(link) - 1) * STRAND_GAP
        ends = [self._heights(group, link.source), self._heights(group, link.target)]
        taken = [(box.top, box.bottom) for box in group.boxes(first, last)]
        taken += [*self._fans(group, link.source, start + 1), *self._fans(group, link.target, end - 1)]
        if max(top for top, _ in ends) <= min(bottom for _, bottom in ends):
            taken += [(top - RADIUS, bottom + RADIUS) for top, bottom in ends]
        ideals = [y for pair in ends for y in pair]

        def cost(y: float) -> tuple[float, ...]:
            return round(fsum(max(top - y, y - bottom, 0) for top, bottom in ends)), y not in ideals, y

        blocked = ((top - HEADROOM - height, bottom + HEADROOM) for top, bottom in taken)
        y = min(_nearest_free(blocked, ideals), key=cost)
        return Box(first, y, last, y + height)

    def _fans(self, group: RigidGroup, name: str, column: int) -> Iterator[HeightRange]:
        """The heights at which a layer's edges run to a column beside it."""
        for other in self.outline.neighbours(name):
            if other in group.ys and self.plan.column_of[other] == column:
                heights = self._heights(group, name) + self._heights(group, other)
                yield min(heights) - RADIUS, max(heights) + RADIUS

    def _heights(self, group: RigidGroup, name: str) -> HeightRange:
        """The y of a layer's top unit and of its bottom one."""
        half = self.plan.formations[name].half_height
        return group.ys[name] - half, group.ys[name] + half

    def _span(self, group: RigidGroup) -> tuple[int, int]:
        columns = [self.plan.column_of[name] for name in group.ys]
        return min(columns), max(columns)

    def _adjacency(self, groups: Sequence[RigidGroup]) -> nx.Graph:
        """Which groups are linked, by their numbers."""
        owner = {name: number for number, group in enumerate(groups) for name in group.ys}
        pairs = ((owner[name], owner.get(other)) for name in owner for other in self.outline.neighbours(name))
        adjacent = nx.empty_graph(len(groups))
        adjacent.add_edges_from((a, b) for a, b in pairs if b not in (a, None))
        return adjacent


def _nearest_free(blocked: Iterable[HeightRange], wanted: Sequence[float]) -> Iterator[float]:
    """In each gap between the blocked intervals, from the top down, the height that is nearest to each wanted one."""
    reached = -inf
    for top, bottom in [*sorted(blocked), (inf, inf)]:
        if top >= reached:
            yield from (min(max(y, reached), top) for y in wanted)
        reached = max(reached, bottom)
