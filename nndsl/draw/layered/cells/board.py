"""Gives each gate of a circuit a place on a grid.

Each result has a straight line of its own, from left to right. One operand of a gate comes along its line, and the
others from the line below. Ports stand in the bottom row, under the functions that are applied to them alone.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nndsl.draw.layered.cells.circuit import Circuit, Gate

TALLEST_TOWER = 2


class Place(NamedTuple):
    column: int
    row: int


LEFT, RIGHT, ABOVE, BELOW = SIDES = Place(-1, 0), Place(1, 0), Place(0, -1), Place(0, 1)


class Lead(NamedTuple):
    """A wire, with the side at which it enters its target."""

    source: Gate
    target: Gate
    side: Place
    tag: str


@dataclass(frozen=True)
class Board:
    places: dict[Gate, Place]
    leads: Sequence[Lead]


def arrangements(circuit: Circuit) -> list[Board]:
    """A gate that two operands share can stand with either. Only the wires can tell which is better."""
    boards = []
    for larger_first in (False, True):
        placer = _Placer(circuit, larger_first)
        places = placer.finished()
        leads = [lead for gate in places for lead in _leads(gate, places, placer.through.get(gate))]
        boards.append(Board(places, leads))
    return boards[:1] if boards[0].places == boards[1].places else boards


class _Placer:
    """Fills the columns from the left. Until it has finished, rows below 0 count up from the bottom."""

    def __init__(self, circuit: Circuit, larger_first: bool) -> None:
        self.circuit, self.larger_first = circuit, larger_first
        self.places: dict[Gate, Place] = {}
        self.through: dict[Gate, Gate] = {}
        self.free: dict[int, int] = {}
        """The first free column of each row that is in use."""
        self.towers_end = 1
        ports = [gate for gate in circuit.gates if gate.kind == "port"]
        is_plain = not circuit.sums and len(ports) == 1 and not any(gate.kind == "past" for gate in circuit.gates)
        self.entering = {gate for gate in circuit.gates if gate.kind == "past" or (is_plain and gate.kind == "port")}
        """The gates at the left side: with no memory to show, a lone port is among them."""
        lines = {result: _line(circuit, result, past) for result, past in circuit.results}
        if is_plain:
            first = circuit.results[0][0]
            lines[first] = _line(circuit, first, ports[0])
        self.on_lines = set[Gate]().union(*lines.values())
        self.results: dict[Gate, int] = {}
        row = -1
        for result, line in lines.items():
            (gate,) = result.operands
            row = max(self.free, default=-1) + 1 if line else row + 1
            self.place(gate, row, line)
            self.through[result], self.results[result] = gate, row
            self.free.setdefault(row, self.towers_end)

    def place(self, gate: Gate, row: int, line: Collection[Gate] = (), least: int = 1) -> None:
        """`line` holds the gates through which this row may run straight."""
        if gate in self.places:
            return
        if gate in self.entering:
            if row not in self.free and (gate in line or gate not in self.on_lines):
                self.places[gate], self.free[row] = Place(0, row), self.towers_end
            return
        if tower := self._tower(gate):
            self._raise(tower, row, least)
            return
        operands = self._in_order(gate, line)
        sides = operands[1:]
        for through in operands[:1]:
            self.through[gate] = through
            for side in sides:
                if self.larger_first and self._goes_first(side, through):
                    self.place(side, row + 1)
            self.place(through, row, line)
            least = max(least, self._after(through))
        self.free.setdefault(row, self.towers_end)
        for number, side in enumerate(sides):
            least = max(least, self._free(row), self._after(side) - self._is_under(side, row))
            self.place(side, row + 1, least=least)
            least = max(least, self._after(side) - (number == len(sides) - 1 and self._is_under(side, row)))
        self.places[gate] = Place(max(least, self._free(row)), row)
        self.free[row] = self.places[gate].column + 1

    def _in_order(self, gate: Gate, line: Collection[Gate]) -> list[Gate]:
        """The operands, with the one that comes along the gate's own row first."""
        if gate.order_matters and not gate.tags:
            return gate.operands

        def claim(operand: Gate) -> tuple[bool, bool, float]:
            is_bypass = any(other is not operand and operand in other.upstream for other in gate.operands)
            unplaced = sum(other not in self.places for other in operand.upstream)
            tower = self._tower(operand)
            return operand in line, is_bypass, unplaced - len(tower) + 0.5 * bool(tower)

        return sorted(gate.operands, key=claim, reverse=True)

    def _goes_first(self, side: Gate, through: Gate) -> bool:
        shared = (side.upstream & through.upstream) - self.places.keys() - self.entering
        return bool(shared) and through not in shared and len(side.upstream) > len(through.upstream)

    def _tower(self, gate: Gate) -> list[Gate]:
        """From the bottom up: a port, and the few functions of one operand that lead from it to this gate."""
        tower = [gate]
        while tower[0].kind != "port" and len(tower[0].operands) == 1 and len(tower) <= TALLEST_TOWER:
            tower.insert(0, tower[0].operands[0])
        is_free = tower[0].kind == "port" and tower[0] not in self.entering and tower[0] not in self.places
        return tower if is_free else []

    def _raise(self, tower: list[Gate], row: int, least: int) -> None:
        for source in tower[0].operands:
            self.place(source, row)
        column = max([least, self.towers_end, *(free for other, free in self.free.items() if other >= row)])
        column = max([column, *map(self._after, tower[0].operands)])
        self.places |= {gate: Place(column, -1 - level) for level, gate in enumerate(tower)}
        self.free |= {other: column + 1 for other in self.free if other >= row}
        self.towers_end = column + 1

    def _free(self, row: int) -> int:
        return self.free.get(row, self.towers_end)

    def _after(self, gate: Gate) -> int:
        return self.places[gate].column + 1 if gate in self.places else 1

    def _is_under(self, gate: Gate, row: int) -> bool:
        """Whether a wire can run straight up from the gate to that row."""
        if gate not in self.places:
            return False
        column, own_row = self.places[gate]
        is_covered = any(
            at.column == column and (row <= at.row < own_row if own_row >= 0 else at.row >= row or at.row < own_row)
            for at in self.places.values()
        )
        sides = (self.places.get(operand) for operand in gate.operands if operand is not self.through.get(gate))
        is_covered |= len(gate.operands) > 2 or any(at is not None and 0 <= at.row < own_row for at in sides)
        return not is_covered and (own_row < 0 or own_row > row)

    def finished(self) -> dict[Gate, Place]:
        sums, places = self.circuit.sums, self.places
        last = max([1, *(place.column + 1 for place in places.values())])
        places |= {result: Place(last, row) for result, row in self.results.items()}
        for gate in self.circuit.gates:
            if gate in self.entering and gate not in places and not (sums and sums.operands == [gate]):
                places[gate] = Place(0, max(place.row for place in places.values()) + 1)
        rows = sorted({place.row for place in places.values()}, key=lambda row: (row < 0, row))
        places = {gate: Place(column, rows.index(row)) for gate, (column, row) in places.items()}
        if sums:
            self.through[sums] = sums.operands[0]
            places[sums] = Place(min(place.column for gate, place in places.items() if gate.kind == "port"), len(rows))
            places.setdefault(sums.operands[0], Place(0, len(rows)))
        return places


def _line(circuit: Circuit, result: Gate, past: Gate | None) -> set[Gate]:
    """The gates by which a result comes from a gate at the left side, other than through a port or another result."""
    others = {other.operands[0] for other, _ in circuit.results} - {*result.operands}
    line = {past} if past else set()
    for gate in circuit.gates:
        if gate.kind != "port" and gate not in others and not line.isdisjoint(gate.operands):
            line.add(gate)
    return line & result.upstream if result in line else set()


def _leads(gate: Gate, places: dict[Gate, Place], through: Gate | None) -> list[Lead]:
    leads: list[Lead] = []
    for operand, tag in zip(gate.operands, gate.tags or [""] * len(gate.operands), strict=True):
        wanted = [ABOVE, BELOW] if places[operand].row < places[gate].row else [BELOW, ABOVE]
        wanted = [LEFT, RIGHT] if gate.kind == "port" else [LEFT] * (operand is through) + wanted
        side = next(side for side in wanted if all(lead.side != side for lead in leads))
        leads.append(Lead(operand, gate, side, tag))
    return leads
