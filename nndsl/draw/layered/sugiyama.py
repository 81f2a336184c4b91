"""The phases of Sugiyama's layered graph drawing, in order. They know sizes, and nothing of networks.

1. Cycle removal and ranking: `flow_order`, `longest_paths`.
2. Ordering within each rank, to reduce crossings: `order_ranks`.
3. Coordinate assignment: `assign_x`, and then `assign_pins` for the points at which edges meet a box.
4. Orthogonal routing in the channel between two ranks: `route_channel`.
"""

from __future__ import annotations

from bisect import bisect, insort
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

import networkx as nx

SIDE_GAP = 18  # between neighbours in a rank
SWEEPS = 4  # of the barycentre heuristic, in each direction
RELAXATIONS = 12  # rounds of coordinate assignment, in each direction
PIN_GAP = 14.0
TRACK_GAP = 9
MOST_TRACKS = 12  # in a channel; with more, its segments slant


@dataclass(eq=False)
class Vertex:
    """A box or, if it has no `key`, a dummy at which an edge passes a rank. It reaches `left` and `right` of `x`."""

    key: str = ""
    left: float = 0
    right: float = 0
    height: float = 0
    above: list[Segment] = field(default_factory=list)
    below: list[Segment] = field(default_factory=list)
    position: int = 0  # in its rank
    x: float = 0


@dataclass(eq=False)
class Segment:
    """The piece of an `edge` between two neighbouring ranks. Its pins are at an offset from the `x` of its vertices.

    Of the segments at one side of a vertex, the one with the highest `priority` runs straight.
    """

    edge: int
    upper: Vertex
    lower: Vertex
    priority: tuple[float, ...]
    upper_pin: float = 0
    lower_pin: float = 0

    @property
    def start(self) -> float:
        return self.upper.x + self.upper_pin

    @property
    def end(self) -> float:
        return self.lower.x + self.lower_pin

    @property
    def positions(self) -> tuple[float, float]:
        """Where its ends are in the order of their ranks. The pins only break ties."""
        return self.upper.position + self.upper_pin * 1e-7, self.lower.position + self.lower_pin * 1e-7


Rank = list[Vertex]


def flow_order(keys: Sequence[str], edges: Sequence[tuple[str, str, bool]]) -> list[str]:
    """Each key after those that feed it, and otherwise as given. A cycle is cut at its delayed edges, if it has any."""
    position = {key: number for number, key in enumerate(keys)}

    def components(pairs: Iterable[tuple[str, str]]) -> list[list[str]]:
        graph = nx.empty_graph(keys, nx.DiGraph)
        graph.add_edges_from(pairs)
        condensed = nx.condensation(graph)
        members = {number: sorted(group, key=position.__getitem__) for number, group in condensed.nodes(data="members")}
        return [members[n] for n in nx.lexicographical_topological_sort(condensed, lambda n: position[members[n][0]])]

    cycle = {key: number for number, group in enumerate(components(edge[:2] for edge in edges)) for key in group}
    undelayed = components((source, target) for source, target, delayed in edges if not delayed)
    return sorted((key for group in undelayed for key in group), key=cycle.__getitem__)


def longest_paths(keys: Iterable[str], edges: Iterable[Sequence[str]]) -> dict[str, int]:
    """The number of edges on the longest path to each key of an acyclic graph."""
    graph = nx.empty_graph(keys, nx.DiGraph)
    graph.add_edges_from(edges)
    return {key: depth for depth, generation in enumerate(nx.topological_generations(graph)) for key in generation}


def order_ranks(ranks: list[Rank]) -> None:
    """The barycentre heuristic: sweeps down and up in turn, and keeps the order with the fewest crossings."""
    for rank in ranks:
        _reorder(rank, rank)
    tried = []
    for sweep in range(2 * SWEEPS):
        upwards = sweep % 2
        for rank in ranks[::-1] if upwards else ranks:
            segments = {vertex: vertex.below if upwards else vertex.above for vertex in rank}
            centres = {v: fmean(segment.positions[upwards] for segment in segments[v]) for v in rank if segments[v]}
            moved = iter(sorted(centres, key=centres.__getitem__))
            _reorder(rank, [next(moved) if vertex in centres else vertex for vertex in rank])
        tried.append((sum(map(_crossings, ranks)), [list(rank) for rank in ranks]))
        if not tried[-1][0]:
            break
    for rank, order in zip(ranks, min(tried, key=lambda attempt: attempt[0])[1], strict=True):
        _reorder(rank, order)


def _reorder(rank: Rank, order: Rank) -> None:
    rank[:] = order
    for position, vertex in enumerate(rank):
        vertex.position = position


def _crossings(rank: Rank) -> int:
    """Counts the crossings beneath a rank, as the inversions among the segments' lower ends."""
    count = 0
    ends: list[float] = []
    for _, end in sorted(segment.positions for vertex in rank for segment in vertex.below):
        count += len(ends) - bisect(ends, end)
        insort(ends, end)
    return count


def assign_x(ranks: Sequence[Rank]) -> None:
    """As Brandes and Koepf do, aligns vertices into rigid upright blocks, and packs those to the left.

    Each block, known by its top vertex, then relaxes towards the mean of its neighbours, as far as it has room.
    """
    root = {vertex: vertex for rank in ranks for vertex in rank}
    for segment in (segment for rank in ranks for segment in _aligned(rank)):
        root[segment.lower] = root[segment.upper]
        segment.lower.x = segment.start - segment.lower_pin  # relative to the root, until the end
    apart = nx.empty_graph(root.values(), nx.DiGraph)
    for a, b in (pair for rank in ranks for pair in pairwise(rank)):
        gap = a.x + a.right + SIDE_GAP + b.left - b.x
        apart.add_edge(root[a], root[b], gap=max(gap, apart[root[a]].get(root[b], {"gap": gap})["gap"]))
    pulls: dict[Vertex, list[tuple[Vertex, float]]] = {block: [] for block in apart}
    for segment in (segment for vertex in root for segment in vertex.below if root[vertex] is not root[segment.lower]):
        pulls[root[segment.upper]].append((root[segment.lower], segment.end - segment.start))
        pulls[root[segment.lower]].append((root[segment.upper], segment.start - segment.end))
    order = list(nx.topological_sort(apart))
    before = {block: [(other, edge["gap"]) for other, edge in apart.pred[block].items()] for block in order}
    after = {block: [(other, edge["gap"]) for other, edge in apart.succ[block].items()] for block in order}
    x: dict[Vertex, float] = {}
    for block in order:
        x[block] = max((x[other] + gap for other, gap in before[block]), default=0)
    for block in (order[::-1] + order) * RELAXATIONS:
        wanted = fmean(x[other] + shift for other, shift in pulls[block]) if pulls[block] else x[block]
        wanted = min([wanted, *(x[other] - gap for other, gap in after[block])])
        x[block] = max([wanted, *(x[other] + gap for other, gap in before[block])])
    for vertex, block in root.items():
        vertex.x += x[block]


def _aligned(rank: Rank) -> Iterator[Segment]:
    """The segments beneath a rank to make vertical: leaders at both ends that cross no better one. Dummies first."""
    leading = {lower: _leader(lower.above) for lower in {segment.lower for vertex in rank for segment in vertex.below}}
    wanted = [segment for vertex in rank if (segment := _leader(vertex.below)) and leading[segment.lower] is segment]
    taken: list[tuple[int, int]] = []
    for segment in sorted(wanted, key=lambda s: (not (s.upper.key or s.lower.key), s.priority), reverse=True):
        ends = segment.upper.position, segment.lower.position
        at = bisect(taken, ends)
        if (not at or taken[at - 1][1] < ends[1]) and (at == len(taken) or ends[1] < taken[at][1]):
            taken.insert(at, ends)
            yield segment


def _leader(segments: Sequence[Segment]) -> Segment | None:
    """The median segment of the highest priority. None among an even number, so that a fork stays symmetric."""
    highest = max((segment.priority for segment in segments), default=None)
    equals = sorted((segment for segment in segments if segment.priority == highest), key=lambda s: s.positions)
    return equals[len(equals) // 2] if len(equals) % 2 else None


def assign_pins(box: Vertex) -> None:
    """Gives each edge of a box its own point on the border: straight ahead if that is free, else near the middle."""
    above = sorted(box.above, key=lambda segment: segment.start)
    below = sorted(box.below, key=lambda segment: segment.end)
    for segment, offset in zip(above, _pin_offsets([s.start - box.x for s in above], box.left), strict=True):
        segment.lower_pin = offset
    for segment, offset in zip(below, _pin_offsets([s.end - box.x for s in below], box.left), strict=True):
        segment.upper_pin = offset


def _pin_offsets(wanted: Sequence[float], half_width: float) -> list[float]:
    """Offsets near the wanted ones, given out from the middle outwards; or evenly spaced, if those do not fit."""
    reach = half_width - PIN_GAP
    first = PIN_GAP if len(wanted) > 1 else 0

    def outwards(side: Iterable[float]) -> list[float]:
        free = accumulate(side, lambda last, x: max(last + PIN_GAP, x if x <= reach else 0), initial=first - PIN_GAP)
        return list(free)[1:]

    left = [-x for x in outwards(-x for x in reversed(wanted) if x <= -1)]
    offsets = [*left[::-1], *(x for x in wanted if abs(x) < 1), *outwards(x for x in wanted if x >= 1)]
    if len(set(offsets)) == len(offsets) and all(abs(x) <= max(reach, 1) for x in offsets):
        return offsets
    return [2 * half_width * (number + 1) / (len(wanted) + 1) - half_width for number in range(len(wanted))]


def route_channel(segments: Sequence[Segment]) -> tuple[float, dict[Segment, tuple[float, float]]]:
    """The channel's height, and how far down it each segment that is not straight leaves one x and reaches the other.

    Segments turn at right angles, each on a track of its own. Where two would share a stretch that way, all slant.
    """
    turning = sorted((s for s in segments if s.end - s.start > 0.5), key=lambda s: -s.start)
    turning += sorted((s for s in segments if s.start - s.end > 0.5), key=lambda s: s.start)
    tracks: dict[Segment, int] = {}
    for segment in turning:
        low, high = sorted((segment.start, segment.end))
        beside = [s for s in tracks if max(s.start, s.end) > low - TRACK_GAP and min(s.start, s.end) < high + TRACK_GAP]
        tracks[segment] = max((tracks[other] + 1 for other in beside), default=0)
        if tracks[segment] == MOST_TRACKS or any(abs(other.end - segment.start) < 4 for other in beside):
            height = min(MOST_TRACKS, 4 + len(segments)) * TRACK_GAP
            return height, dict.fromkeys(turning, (TRACK_GAP, height - TRACK_GAP))
    height = (max(tracks.values()) + 2) * TRACK_GAP if tracks else 0
    return height, {segment: ((track + 1) * TRACK_GAP,) * 2 for segment, track in tracks.items()}
