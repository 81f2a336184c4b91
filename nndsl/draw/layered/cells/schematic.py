"""Draws a circuit: sizes the grid to what stands on it, and turns gates and paths into shapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from nndsl.draw.figure import Box, Disc, Edge, Figure, Label, Point, Stroke, Tile, around, square
from nndsl.draw.layered.cells.board import ABOVE, BELOW, LEFT, RIGHT, Board, Lead, Place, arrangements
from nndsl.draw.layered.cells.circuit import Circuit, Gate
from nndsl.draw.layered.cells.routing import PERIOD, beside, fine, route
from nndsl.draw.layered.chart import LINE_WIDTH, ROUNDING
from nndsl.draw.layered.notes import SMALL, Note, note, shortened
from nndsl.draw.sketch import Node, Sketch, Tie

COLOURS = {"pointwise": "pink", "function": "yellow", "reduction": "blue", "random": "orange", "learned": "green"}
GATE_HEIGHT = 28
CLEARANCE = 15
TRACK_WIDTH = 12
JUNCTION = 3.5
FRAME_ROOM = 14
CENTRE = Point(0, 0)


def schematic(circuit: Circuit) -> Figure:
    return min((_Schematic(board, circuit.sums) for board in arrangements(circuit)), key=lambda s: s.cost).figure()


def sketch(circuit: Circuit) -> Sketch:
    keys = {gate: str(number) for number, gate in enumerate(circuit.gates)}
    nodes = [
        Node(
            key,
            gate.text,
            COLOURS.get(gate.kind),
            "plain" if _is_bare(gate) else "circle" if _is_round(gate) else "box",
        )
        for gate, key in keys.items()
    ]
    ties = []
    for gate, key in keys.items():
        tags = gate.tags or (("left", "right") if gate.order_matters and len(gate.operands) == 2 else [""] * 3)
        for operand, tag in zip(gate.operands, tags, strict=False):
            ties.append(Tie(keys[operand], key, ": ".join(filter(None, [tag, ", ".join(operand.names)]))))
        if circuit.sums and gate.kind == "port":
            ties.append(Tie(keys[circuit.sums], key))
    if circuit.sums:
        nodes.append(Node("input", "input", shape="plain"))
        ties.append(Tie("input", keys[circuit.sums]))
    return Sketch(tuple(nodes), tuple(ties))


class _Schematic:
    def __init__(self, board: Board, sums: Gate | None) -> None:
        self.board, self.sums = board, sums
        self.at = {gate: fine(place) for gate, place in self.board.places.items()}
        self.ports = [gate for gate, place in self.at.items() if gate.kind == "port" and place.column]
        self.cost, self.paths = route(self.board, self._walls())
        starts = (path[0] for lead, path in self.paths.items() if path[0] != self.at[lead.source])
        self.branches = dict.fromkeys(starts)
        self.shapes = {gate: _shape(gate) for gate in self.at}
        if self.sums and len(self.ports) > 2:  # its words have room under the ports
            self.shapes[self.sums] = square(CENTRE, GATE_HEIGHT / 2)
        self.words = {gate: list(self._words(gate)) for gate in self.at}
        self.extents = {gate: around([self.shapes[gate], *(w.box for w in self.words[gate])]) for gate in self.at}
        self.x, self.y = self._lines(0), self._lines(1)
        self.boxes = {gate: shape.moved(*self._point(self.at[gate])) for gate, shape in self.shapes.items()}
        if self.sums:
            span = around(self.boxes[gate] for gate in (self.sums, *self.ports))
            self.boxes[self.sums] = span._replace(top=self.boxes[self.sums].top)

    def _walls(self) -> Iterator[Place]:
        """The room beneath the ports is kept for the arrows that feed them."""
        if self.ports:
            columns = [self.at[port].column for port in self.ports]
            top = self.at[self.ports[0]].row
            yield from (Place(column, top + down) for column in columns for down in range(2 * PERIOD))
            if self.sums:
                yield from (Place(column, top + PERIOD) for column in range(min(columns), max(columns) + 2))

    def _words(self, gate: Gate) -> Iterator[Label]:
        """Its own words, its value's name and its wires' tags, as they lie around its centre."""
        box = self.shapes[gate]
        if gate is not self.sums:
            yield from _face(gate).centred(CENTRE)
        leaving = [path[1] for lead, path in self.paths.items() if lead.source is gate and path[0] == self.at[gate]]
        names = note(", ".join(shortened(gate.names, 3)), strong=True)
        if beside(self.at[gate], RIGHT) in leaving or beside(self.at[gate], ABOVE) not in leaving:
            yield from names.hung(Point(box.right + 4, -names.size.height - 3))
        else:
            yield from names.hung(Point(6, box.top - names.size.height - 1))
        for lead in self.board.leads:
            if lead.target is gate:
                tag = note(lead.tag, strong=True)
                corners = {
                    LEFT: Point(box.left - 3, -tag.size.height - 5),
                    RIGHT: Point(box.right + 3, 5),
                    ABOVE: Point(-7, box.top - tag.size.height),
                    BELOW: Point(-7, box.bottom),
                }
                yield from tag.hung(corners[lead.side], "start" if lead.side == RIGHT else "end")

    def _lines(self, axis: int) -> dict[int, float]:
        """Where each line of the fine grid lies along one axis. A track that no wire runs on takes no room."""
        reach: dict[int, list[float]] = defaultdict(lambda: [0, 0])
        for path in self.paths.values():
            for point in (path[0], *(a for a, b in pairwise(path) if a[axis] == b[axis])):
                reach[point[axis]] = [TRACK_WIDTH / 2] * 2
        for gate, place in self.at.items():
            whole, (before, after) = self.extents[gate], reach[place[axis]]
            reach[place[axis]] = [max(before, CLEARANCE - whole[axis]), max(after, whole[axis + 2] + CLEARANCE)]
        if not axis:
            reach[0][1] += FRAME_ROOM
            reach[max(reach)][0] += FRAME_ROOM
        lines, end = {}, 0.0
        for line in range(min(reach), max(reach) + 1):
            lines[line] = end + reach[line][0]
            end = lines[line] + reach[line][1]
        return lines

    def _point(self, place: Place) -> Point:
        return Point(self.x[place.column], self.y[place.row])

    def figure(self) -> Figure:
        tiles, discs, labels = [], [], []
        for gate, box in self.boxes.items():
            labels += [replace(label, top=label.top.moved(*self._point(self.at[gate]))) for label in self.words[gate]]
            if _is_round(gate):
                discs.append(Disc(box.centre, box.width / 2, COLOURS.get(gate.kind)))
            elif gate is self.sums:
                tiles.append(Tile(box, "grey", 4))
                labels += _face(gate).centred(box.centre)
            elif not _is_bare(gate):
                tiles.append(
                    Tile(box, COLOURS.get(gate.kind), 4 if gate.kind in ("function", "reduction", "port") else 14)
                )
        edges = [_wire(self._course(lead, path)) for lead, path in self.paths.items()]
        discs += [Disc(self._point(place), JUNCTION, "ink") for place in self.branches]
        frame = self._frame([*(edge.box for edge in edges), *(label.box for label in labels)])
        fed = [self.boxes[gate] for gate in ([self.sums] if self.sums else self.ports)]
        edges += [_upwards(box, frame.bottom + FRAME_ROOM) for box in fed]
        if self.sums:
            edges += [_upwards(self.boxes[port], fed[0].top) for port in self.ports]
            caption = note("input", size=SMALL + 2, strong=True)
            labels += caption.hung(Point(fed[0].middle, frame.bottom + FRAME_ROOM + 2), "middle")
        frames = (frame,) if frame.width > 2 * GATE_HEIGHT else ()
        return Figure((), tuple(edges), frames, tuple(labels), tuple(tiles), tuple(discs))

    def _course(self, lead: Lead, path: Sequence[Place]) -> list[Point]:
        is_branch = path[0] != self.at[lead.source]
        first = self._point(path[0]) if is_branch else self._border(lead.source, path[1])
        turns = [b for a, b, c in zip(path, path[1:], path[2:], strict=False) if _turns(a, c)]
        # A corner that is given twice is not rounded, and so stays under the dot of a branch.
        corners = [self._point(turn) for turn in turns for _ in range(1 + (turn in self.branches))]
        return [first, *corners, self._border(lead.target, path[-2])]

    def _border(self, gate: Gate, neighbour: Place) -> Point:
        box, at, centre = self.boxes[gate], self.at[gate], self._point(self.at[gate])
        if neighbour.row == at.row:
            return Point(box.left if neighbour.column < at.column else box.right, centre.y)
        return Point(centre.x, box.top if neighbour.row < at.row else box.bottom)

    def _frame(self, others: Sequence[Box]) -> Box:
        """It holds all but the gates at the two sides."""
        whole = around([*self.boxes.values(), *others]).grown(FRAME_ROOM)
        entering = [self.x[0] + self.extents[gate].right for gate, place in self.at.items() if not place.column]
        right = min(box.left for gate, box in self.boxes.items() if gate.kind == "result") - FRAME_ROOM - 6
        return whole._replace(left=max(entering) + FRAME_ROOM if entering else whole.left, right=right)


def _upwards(box: Box, start: float) -> Edge:
    return _wire([Point(box.middle, start), Point(box.middle, box.bottom)])


def _turns(before: Place, after: Place) -> bool:
    return before.column != after.column and before.row != after.row


def _wire(course: Sequence[Point]) -> Edge:
    return Edge(tuple(course), Stroke(width=LINE_WIDTH), arrow=True, rounding=ROUNDING)


def _is_bare(gate: Gate) -> bool:
    return gate.kind in ("past", "result")


def _is_round(gate: Gate) -> bool:
    return gate.kind == "pointwise" and len(gate.text) == 1


def _face(gate: Gate) -> Note:
    return note(gate.text, size=SMALL + (5 if len(gate.text) == 1 and gate.kind != "port" else 2), strong=True)


def _shape(gate: Gate) -> Box:
    width, height = _face(gate).size
    width = (
        GATE_HEIGHT
        if _is_round(gate)
        else width + 10
        if _is_bare(gate)
        else max(width + 18, GATE_HEIGHT + 12 * (gate.kind != "port"))
    )
    height = max(height + 4, GATE_HEIGHT)
    return Box(-width / 2, -height / 2, width / 2, height / 2)
