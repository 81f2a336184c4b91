"""Place and route: gives each gate of a circuit a place on a grid, and each wire a path between the gates.

Each result has a straight *spine* of its own, from left to right. One operand of a gate comes along its row, and the
others from the row below. Ports stand in the bottom row, each under a *tower* of the functions applied to it alone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from nndsl.draw.cell.circuit import Circuit, Gate

TALLEST_TOWER = 2
PERIOD = 8  # lines of the routing grid from one gate to the next; those in between are tracks
BEND_COST = 9  # in steps of the routing grid
CROSSING_COST = 14
OVERLAP_COST = 1_000


class GridPoint(NamedTuple):
    column: int
    row: int

    def beside(self, side: "GridPoint") -> "GridPoint":
        return GridPoint(self.column + side.column, self.row + side.row)

    def distance(self, other: "GridPoint") -> int:
        return abs(self.column - other.column) + abs(self.row - other.row)


SIDES = GridPoint(-1, 0), GridPoint(1, 0), GridPoint(0, -1), GridPoint(0, 1)
LEFT, RIGHT, ABOVE, BELOW = SIDES
SearchNode = tuple[GridPoint, GridPoint]  # a point, and the direction in which a path reached it


class Wire(NamedTuple):
    source: Gate
    target: Gate
    side: GridPoint  # at which it enters its target
    tag: str


class Floorplan:
    """Fills the columns from the left. Until it has finished, rows below 0 count up from the bottom.

    A gate that two operands share can stand with either: with the larger one, if `larger_first`.
    """

    def __init__(self, circuit: Circuit, larger_first: bool) -> None:
        self.circuit = circuit
        self.larger_first = larger_first
        self.places: dict[Gate, GridPoint] = {}
        self.inline: dict[Gate, Gate] = {}  # the operand that comes along each gate's own row
        self.free: dict[int, int] = {}  # the first free column of each row that is in use
        self.towers_end = 1
        ports = [gate for gate in circuit.gates if gate.kind == "port"]
        self.entering = {gate for gate in circuit.gates if gate.kind == "past"}  # the gates at the left side
        origins = dict(circuit.results)
        if len(ports) == 1 and not self.entering:  # with no memory to show, a lone port enters from the left
            self.entering.add(ports[0])
            origins[next(iter(origins))] = ports[0]
        spines = {result: self._spine(result, origin) for result, origin in origins.items()}
        self.on_spines = set[Gate]().union(*spines.values())
        rows = {}
        row = -1
        for result, spine in spines.items():
            row = rows[result] = max(self.free, default=-1) + 1 if spine else row + 1
            self.inline[result] = result.operands[0]
            self._place(result.operands[0], row, spine)
            self.free.setdefault(row, self.towers_end)
        self._finish(rows)

    def _spine(self, result: Gate, origin: Gate | None) -> set[Gate]:
        """The gates by which a result comes from the left side, other than through a port or another result."""
        others = {other.operands[0] for other in self.circuit.results} - {*result.operands}
        reached = {origin} if origin else set()
        for gate in self.circuit.gates:
            if gate.kind != "port" and gate not in others and not reached.isdisjoint(gate.operands):
                reached.add(gate)
        return reached & result.upstream if result in reached else set()

    def _place(self, gate: Gate, row: int, spine: Collection[Gate] = (), least: int = 1) -> None:
        """Places a gate after its operands, in the column `least` or further right."""
        if gate in self.places:
            return
        if gate in self.entering:
            if row not in self.free and (gate in spine or gate not in self.on_spines):
                self.places[gate] = GridPoint(0, row)
                self.free[row] = self.towers_end
            return
        if tower := self._tower(gate):
            self._place_tower(tower, row, least)
            return
        operands = self._inline_first(gate, spine)
        sides = operands[1:]
        if operands:
            inline = self.inline[gate] = operands[0]
            for side in sides if self.larger_first else ():
                shared = (side.upstream & inline.upstream) - self.places.keys() - self.entering
                if shared and inline not in shared and len(side.upstream) > len(inline.upstream):
                    self._place(side, row + 1)
            self._place(inline, row, spine)
            least = max(least, self._after(inline))
        self.free.setdefault(row, self.towers_end)
        for number, side in enumerate(sides):  # the last may stand directly under the gate
            least = max(least, self.free[row], self._after(side) - self._is_under(side, row))
            self._place(side, row + 1, least=least)
            least = max(least, self._after(side) - (number == len(sides) - 1 and self._is_under(side, row)))
        self.places[gate] = GridPoint(max(least, self.free[row]), row)
        self.free[row] = self._after(gate)

    def _inline_first(self, gate: Gate, spine: Collection[Gate]) -> list[Gate]:
        """The operands: first one on the spine, or else one that bypasses another, or else the largest."""

        def priority(operand: Gate) -> tuple[bool, bool, float]:
            is_bypass = any(other is not operand and operand in other.upstream for other in gate.operands)
            unplaced = sum(other not in self.places for other in operand.upstream)
            tower = self._tower(operand)
            return operand in spine, is_bypass, unplaced - len(tower) + 0.5 * bool(tower)

        is_fixed = gate.order_matters and not gate.tags
        return gate.operands if is_fixed else sorted(gate.operands, key=priority, reverse=True)

    def _tower(self, gate: Gate) -> list[Gate]:
        """From the bottom up: a port, and the few functions of one operand that lead from it to this gate."""
        tower = [gate]
        while tower[0].kind != "port" and len(tower[0].operands) == 1 and len(tower) <= TALLEST_TOWER:
            tower.insert(0, tower[0].operands[0])
        is_free = tower[0].kind == "port" and tower[0] not in self.entering and tower[0] not in self.places
        return tower if is_free else []

    def _place_tower(self, tower: list[Gate], row: int, least: int) -> None:
        """Gives a tower a column of its own, in this row and all below."""
        for source in tower[0].operands:
            self._place(source, row)
        rows = [other for other in self.free if other >= row]
        column = max(least, self.towers_end, *map(self.free.__getitem__, rows), *map(self._after, tower[0].operands))
        self.places |= {gate: GridPoint(column, -1 - level) for level, gate in enumerate(tower)}
        self.towers_end = column + 1
        self.free |= dict.fromkeys(rows, self.towers_end)

    def _after(self, gate: Gate) -> int:
        return self.places[gate].column + 1 if gate in self.places else 1

    def _is_under(self, gate: Gate, row: int) -> bool:
        """Whether a wire can run straight up from the gate to that row."""
        if gate not in self.places:
            return False
        column, own_row = self.places[gate]
        rows = [at.row for at in self.places.values() if at.column == column]
        is_covered = any(row <= at < own_row if own_row >= 0 else at >= row or at < own_row for at in rows)
        sides = (self.places.get(operand) for operand in gate.operands if operand is not self.inline.get(gate))
        is_fed_from_above = len(gate.operands) > 2 or any(at is not None and 0 <= at.row < own_row for at in sides)
        return not (is_covered or is_fed_from_above) and (own_row < 0 or own_row > row)

    def _finish(self, result_rows: dict[Gate, int]) -> None:
        """Places the results and what is left of the left side, numbers the rows from the top, and adds the sums."""
        sums = self.circuit.sums
        last = max([1, *map(self._after, self.places)])
        self.places |= {result: GridPoint(last, row) for result, row in result_rows.items()}
        for gate in self.circuit.gates:
            if gate in self.entering and gate not in self.places and not (sums and sums.operands == [gate]):
                self.places[gate] = GridPoint(0, max(place.row for place in self.places.values()) + 1)
        rows = sorted({place.row for place in self.places.values()}, key=lambda row: (row < 0, row))
        self.places = {gate: GridPoint(column, rows.index(row)) for gate, (column, row) in self.places.items()}
        if sums:
            self.inline[sums] = sums.operands[0]
            first_port = min(place.column for gate, place in self.places.items() if gate.kind == "port")
            self.places[sums] = GridPoint(first_port, len(rows))
            self.places.setdefault(sums.operands[0], GridPoint(0, len(rows)))

    def wires(self) -> Iterator[Wire]:
        """A wire for each operand. It enters its gate at the first side that suits it and is still free."""
        for gate, place in self.places.items():
            taken: list[GridPoint] = []
            tagged = list(zip(gate.operands, gate.tags or [""] * len(gate.operands), strict=True))
            if len(tagged) > 2:  # one that stands in the gate's column has first choice, and so runs straight
                tagged.sort(key=lambda pair: self.places[pair[0]].column != place.column)
            for operand, tag in tagged:
                sides = [LEFT] if operand is self.inline.get(gate) else []
                sides += [ABOVE, BELOW] if self.places[operand].row < place.row else [BELOW, ABOVE]
                taken.append(next(s for s in ([LEFT, RIGHT] if gate.kind == "port" else sides) if s not in taken))
                yield Wire(operand, gate, taken[-1], tag)


class MazeRouter:
    """Finds the `paths` one at a time, straight and short wires first, on a grid that is finer than the floorplan's.

    A path begins at its source, or branches off an earlier path from that source. `cost` is that of them all.
    """

    def __init__(self, plan: Floorplan) -> None:
        self.at = {gate: GridPoint(column * PERIOD, row * PERIOD) for gate, (column, row) in plan.places.items()}
        self.wires = list(plan.wires())
        self.entries = {self.at[wire.target].beside(wire.side): wire for wire in self.wires}
        self.ports = [gate for gate, place in self.at.items() if gate.kind == "port" and place.column]
        self.corner = GridPoint(*map(max, zip(*self.at.values(), strict=True)))
        # No wire leaves a gate on its left, and the room beneath the ports is kept for the arrows that feed them.
        self.walls = {*self.at.values(), *({at.beside(LEFT) for at in self.at.values()} - self.entries.keys())}
        feet = sorted(self.at[port] for port in self.ports)
        self.walls |= {GridPoint(column, row + down) for column, row in feet for down in range(2 * PERIOD)}
        if plan.circuit.sums:
            self.walls |= {GridPoint(x, feet[0].row + PERIOD) for x in range(feet[0].column, feet[-1].column + 2)}
        self.cost = 0
        self.paths: dict[Wire, list[GridPoint]] = {}
        self.owners: dict[GridPoint, set[Gate]] = defaultdict(set)  # the sources of the paths at each point
        self.upright: dict[GridPoint, set[bool]] = defaultdict(set)  # and whether they run upright, level or both
        for wire in sorted(self.wires, key=self._difficulty):
            self.paths[wire] = [*self._search(wire), self.at[wire.target]]
            for a, b in pairwise(self.paths[wire]):
                for point in (a, b):
                    self.upright[point].add(a.column == b.column)
                    self.owners[point].add(wire.source)

    def _difficulty(self, wire: Wire) -> tuple[bool, int]:
        start, end = (self.at[gate] for gate in wire[:2])
        return start.column != end.column and start.row != end.row, start.distance(end)

    def _search(self, wire: Wire) -> list[GridPoint]:
        """A* search, with the Manhattan distance as its heuristic. Ties go to the longer path."""
        goal = self.at[wire.target].beside(wire.side)
        # A branch starts clear of the arrowhead, and not where another wire crosses.
        earlier = (point for other, path in self.paths.items() if other.source is wire.source for point in path[1:-2])
        branches = [point for point in dict.fromkeys(earlier) if self.owners[point] == {wire.source}]
        queue: list[tuple[int, int, int, SearchNode, SearchNode | None]] = []
        for number, point in enumerate([self.at[wire.source], *branches]):
            spent = BEND_COST if branches and not number else 0
            heappush(queue, (spent + point.distance(goal), -spent, number, (point, GridPoint(0, 0)), None))
        parents: dict[SearchNode, SearchNode | None] = {}
        while True:
            _, minus_spent, _, state, parent = heappop(queue)
            if state in parents:
                continue
            parents[state] = parent
            if state[0] == goal:
                break
            for ahead, side, cost in self._moves(*state, wire):
                spent = cost - minus_spent + BEND_COST * (ahead == goal and side.beside(wire.side) != (0, 0))
                heappush(queue, (spent + ahead.distance(goal), -spent, len(parents), (ahead, side), state))
        self.cost -= minus_spent
        path = [goal]
        while parent:
            path.append(parent[0])
            parent = parents[parent]
        return path[::-1]

    def _moves(self, point: GridPoint, heading: GridPoint, wire: Wire) -> Iterator[tuple[GridPoint, GridPoint, int]]:
        for side in SIDES:
            ahead = point.beside(side)
            is_upright = not side.column
            is_inside = 0 <= ahead.column <= self.corner.column and -PERIOD < ahead.row < self.corner.row + PERIOD
            is_along_edge = is_upright and ahead.column in (0, self.corner.column)
            if not is_inside or is_along_edge or ahead in self.walls or side.beside(heading) == (0, 0):
                continue
            turns = any(heading) and side != heading
            there = self.upright.get(ahead, ())
            overlaps = is_upright in there or (turns and point in self.upright) or self.entries.get(ahead, wire) != wire
            # Wires prefer to run rightwards, and mid-gap, which leaves the tracks beside gates to their pins.
            hugs_gates = (ahead.column if is_upright else ahead.row) % PERIOD in (1, PERIOD - 1)
            step = 1 + hugs_gates + 2 * (side == LEFT)
            yield ahead, side, step + BEND_COST * turns + CROSSING_COST * bool(there) + OVERLAP_COST * overlaps
