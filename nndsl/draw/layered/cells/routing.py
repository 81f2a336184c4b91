"""Finds a way for each wire of a board: at right angles, on tracks between the gates, and through none of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import pairwise

from nndsl.draw.layered.cells.board import LEFT, SIDES, Board, Lead, Place
from nndsl.draw.layered.cells.circuit import Gate

PERIOD = 8
"""Every so many lines of the fine grid, one runs through the gates. The others are tracks."""
BEND, CROSSING, SHARED_STRETCH = 9, 14, 1_000


def fine(place: Place) -> Place:
    return Place(place.column * PERIOD, place.row * PERIOD)


def beside(point: Place, side: Place) -> Place:
    return Place(point.column + side.column, point.row + side.row)


def route(board: Board, walls: Iterable[Place]) -> tuple[float, dict[Lead, list[Place]]]:
    """The cost of all, and the paths. Each path begins at its source, or on an earlier wire from that source."""
    router = _Router(board, walls)

    def effort(lead: Lead) -> tuple[bool, int]:
        right, down = (to - at for at, to in zip(board.places[lead.source], board.places[lead.target], strict=True))
        return bool(right and down), abs(right) + abs(down)

    paths = {lead: router.lay(lead) for lead in sorted(board.leads, key=effort)}
    return router.cost, paths


class _Router:
    def __init__(self, board: Board, walls: Iterable[Place]) -> None:
        self.at = {gate: fine(place) for gate, place in board.places.items()}
        self.entries = {beside(self.at[lead.target], lead.side): lead for lead in board.leads}
        # No wire leaves a gate on its left.
        self.walls = {*walls, *self.at.values(), *({beside(at, LEFT) for at in self.at.values()} - self.entries.keys())}
        self.last = Place(*map(max, zip(*self.at.values(), strict=True)))
        self.cost = 0.0
        self.wires: dict[Gate, dict[Place, None]] = defaultdict(dict)
        self.owners: dict[Place, set[Gate]] = defaultdict(set)
        self.used: dict[Place, set[bool]] = defaultdict(set)
        """For each point, whether the wires at it run upright, level or both."""

    def lay(self, lead: Lead) -> list[Place]:
        path = [*self._search(lead), self.at[lead.target]]
        for a, b in pairwise(path):
            for point in (a, b):
                self.used[point].add(a.column == b.column)
                self.owners[point].add(lead.source)
        # A branch starts clear of the arrowhead, and not where another wire crosses.
        self.wires[lead.source] |= dict.fromkeys(path[1:-2])
        return path

    def _search(self, lead: Lead) -> list[Place]:
        """A*, over a point and the direction in which the wire reached it."""
        goal, source = beside(self.at[lead.target], lead.side), self.at[lead.source]
        inwards, still = Place(-lead.side.column, -lead.side.row), Place(0, 0)
        branches = [point for point in self.wires[lead.source] if self.owners[point] == {lead.source}]
        came: dict[tuple[Place, Place], tuple[Place, Place] | None] = {}
        queue: list[tuple[float, float, int, tuple[Place, Place], tuple[Place, Place] | None]] = []
        for number, point in enumerate([source, *branches]):
            start = BEND if point == source and branches else 0
            heappush(queue, (start + _distance(point, goal), -start, number, (point, still), None))
        while True:
            _, cost, _, state, before = heappop(queue)
            if state in came:
                continue
            came[state] = before
            point, heading = state
            if point == goal:
                break
            for side, step_cost in self._steps(point, heading, lead):
                ahead = beside(point, side)
                spent = step_cost - cost + BEND * (ahead == goal and side != inwards)
                heappush(queue, (spent + _distance(ahead, goal), -spent, len(came), (ahead, side), state))
        self.cost -= cost
        path, link = [point], came[state]
        while link:
            path.append(link[0])
            link = came[link]
        return path[::-1]

    def _steps(self, point: Place, heading: Place, lead: Lead) -> Iterator[tuple[Place, float]]:
        for side in SIDES:
            ahead, upright = beside(point, side), not side.column
            is_inside = 0 <= ahead.column <= self.last.column and -PERIOD < ahead.row < self.last.row + PERIOD
            is_outside = upright and ahead.column in (0, self.last.column)
            if not is_inside or is_outside or ahead in self.walls or beside(side, heading) == (0, 0):
                continue
            turns, there = any(heading) and side != heading, self.used.get(ahead, ())
            is_taken = upright in there or (turns and self.used.get(point)) or self.entries.get(ahead, lead) != lead
            # Wires keep to the middle of a gap, and leave the tracks beside the gates to their pins.
            track = (ahead.column if upright else ahead.row) % PERIOD
            is_near = track in (1, PERIOD - 1)
            yield (
                side,
                1
                + is_near
                + 2 * (side == LEFT)
                + BEND * turns
                + CROSSING * bool(there)
                + SHARED_STRETCH * bool(is_taken),
            )


def _distance(a: Place, b: Place) -> int:
    return abs(a.column - b.column) + abs(a.row - b.row)
