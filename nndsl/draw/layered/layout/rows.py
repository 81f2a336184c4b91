"""The horizontal half of Sugiyama's method: orders the slots of each row, and gives each its x."""

from __future__ import annotations

from bisect import bisect, insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

import networkx as nx

SIDE_GAP = 18
SWEEPS = 4
SETTLING_PASSES = 12


@dataclass(eq=False)
class Slot:
    """A box in its row, or the place where a wire passes the row. It reaches `left` and `right` of its `x`."""

    left: float = 0
    right: float = 0
    height: float = 0
    is_wire: bool = True
    above: list[Strand] = field(default_factory=list)
    below: list[Strand] = field(default_factory=list)
    place: int = 0
    x: float = 0


@dataclass(eq=False)
class Strand:
    """A wire between two neighbouring rows. It leaves and arrives at a distance from the `x` of its slots.

    Of the strands at one side of a slot, the one with the highest `claim` runs straight.
    """

    upper: Slot
    lower: Slot
    claim: tuple[float, ...]
    leaves: float = 0
    arrives: float = 0

    @property
    def start(self) -> float:
        return self.upper.x + self.leaves

    @property
    def end(self) -> float:
        return self.lower.x + self.arrives

    @property
    def places(self) -> tuple[float, float]:
        """Where its ends are in the order of their rows."""
        return self.upper.place + self.leaves * 1e-7, self.lower.place + self.arrives * 1e-7


Row = list[Slot]


def untangle(rows: list[Row]) -> None:
    """Sorts each row by the mean place of its neighbours, downwards and upwards in turn, and keeps the best order."""
    for row in rows:
        _number(row)
    best, fewest = rows, None
    for sweep in range(2 * SWEEPS):
        for row in rows[::-1] if sweep % 2 else rows:
            _sort(row, (lambda slot: slot.below) if sweep % 2 else (lambda slot: slot.above), sweep % 2)
        crossings = sum(map(_crossings, rows))
        if fewest is None or crossings < fewest:
            best, fewest = [list(row) for row in rows], crossings
        if not crossings:
            break
    for row, order in zip(rows, best, strict=True):
        row[:] = order
        _number(row)


def _number(row: Row) -> None:
    for place, slot in enumerate(row):
        slot.place = place


def _sort(row: Row, strands: Callable[[Slot], list[Strand]], end: int) -> None:
    """A slot with no strand on that side keeps its place."""
    joined = [slot for slot in row if strands(slot)]
    moved = iter(sorted(joined, key=lambda slot: fmean(strand.places[end] for strand in strands(slot))))
    row[:] = [next(moved) if strands(slot) else slot for slot in row]
    _number(row)


def _crossings(row: Row) -> int:
    count, ends = 0, list[float]()
    for _, end in sorted(strand.places for slot in row for strand in slot.below):
        count += len(ends) - bisect(ends, end)
        insort(ends, end)
    return count


def spread(rows: Sequence[Row]) -> None:
    """Ties slots into rigid upright chains, packs these to the left, and lets each settle amid its neighbours."""
    chain = {slot: slot for row in rows for slot in row}
    for row in rows:
        for strand in _straight(row):
            chain[strand.lower] = chain[strand.upper]
            strand.lower.x = strand.start - strand.arrives
    offset = {slot: slot.x for slot in chain}
    apart = nx.DiGraph()
    apart.add_nodes_from(chain.values())
    pulls: dict[Slot, list[tuple[Slot, float]]] = {head: [] for head in apart}
    for a, b in (pair for row in rows for pair in pairwise(row)):
        gap = offset[a] + a.right + SIDE_GAP + b.left - offset[b]
        apart.add_edge(chain[a], chain[b], gap=max(gap, apart.get_edge_data(chain[a], chain[b], {"gap": gap})["gap"]))
    for strand in (strand for slot in chain for strand in slot.below):
        upper, lower = chain[strand.upper], chain[strand.lower]
        if upper is not lower:
            pulls[upper].append((lower, strand.end - strand.start))
            pulls[lower].append((upper, strand.start - strand.end))
    x = _settled(apart, pulls)
    for slot, head in chain.items():
        slot.x = x[head] + offset[slot]


def _straight(row: Row) -> Iterator[Strand]:
    """The strands beneath a row that have no equal at either end, and cross none with a higher claim."""
    leading = {slot: _leader(slot.above) for slot in {strand.lower for slot in row for strand in slot.below}}
    wanted = [strand for slot in row if (strand := _leader(slot.below)) and leading[strand.lower] is strand]
    taken: list[tuple[int, int]] = []
    for strand in sorted(wanted, key=lambda s: (s.upper.is_wire and s.lower.is_wire, s.claim), reverse=True):
        ends = strand.upper.place, strand.lower.place
        at = bisect(taken, ends)
        if (not at or taken[at - 1][1] < ends[1]) and (at == len(taken) or ends[1] < taken[at][1]):
            taken.insert(at, ends)
            yield strand


def _leader(strands: Sequence[Strand]) -> Strand | None:
    highest = max((strand.claim for strand in strands), default=None)
    equals = sorted((strand for strand in strands if strand.claim == highest), key=lambda strand: strand.places)
    return equals[len(equals) // 2] if len(equals) % 2 else None


def _settled(apart: nx.DiGraph, pulls: dict[Slot, list[tuple[Slot, float]]]) -> dict[Slot, float]:
    order: list[Slot] = list(nx.topological_sort(apart))
    before = {head: [(other, edge["gap"]) for other, edge in apart.pred[head].items()] for head in order}
    after = {head: [(other, edge["gap"]) for other, edge in apart.succ[head].items()] for head in order}
    x: dict[Slot, float] = {}
    for head in order:
        x[head] = max((x[other] + gap for other, gap in before[head]), default=0)
    for head in (order[::-1] + order) * SETTLING_PASSES:
        wanted = fmean(x[other] + shift for other, shift in pulls[head]) if pulls[head] else x[head]
        wanted = min([wanted, *(x[other] - gap for other, gap in after[head])])
        x[head] = max([wanted, *(x[other] + gap for other, gap in before[head])])
    return x
