"""Draws a circuit: compacts the routing grid to what stands on it, and turns gates and paths into shapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from nndsl.draw.captions import abridged, joined
from nndsl.draw.cell.circuit import Circuit, Gate
from nndsl.draw.cell.layout import ABOVE, BELOW, LEFT, RIGHT, Floorplan, GridPoint, MazeRouter, Wire
from nndsl.draw.figure import Disc, DotEdge, DotNode, Graphic, Polyline, Rectangle, Stroke, bounds
from nndsl.draw.geometry import ORIGIN, Box, Point, around, square
from nndsl.draw.text import Label, Paragraph, typeset

COLOURS = {"pointwise": "pink", "function": "yellow", "reduction": "blue", "random": "orange", "learned": "green"}
BARE = ("past", "result")  # the kinds of gate that are only words
GATE_HEIGHT = 28
CLEARANCE = 15  # around a gate and its words
TRACK_WIDTH = 12
JUNCTION = 3.5  # the radius of the dot at which a wire branches
FRAME_ROOM = 14


class Schematic:
    """A circuit's shapes. Both floorplans are routed, and the one with the cheaper wires is drawn."""

    def __init__(self, circuit: Circuit) -> None:
        plans = [Floorplan(circuit, larger_first) for larger_first in (False, True)]
        distinct = plans[:1] if plans[0].places == plans[1].places else plans
        self.routed = min(map(MazeRouter, distinct), key=lambda routed: routed.cost)
        self.at = self.routed.at
        self.paths = self.routed.paths
        self.sums = circuit.sums
        self.branches = dict.fromkeys(path[0] for wire, path in self.paths.items() if path[0] != self.at[wire.source])
        shapes = {gate: _shape(gate) for gate in self.at}
        if self.sums and len(self.routed.ports) > 2:  # its words have room under the ports
            shapes[self.sums] = square(ORIGIN, GATE_HEIGHT / 2)
        self.words = {gate: list(self._words(gate, shape)) for gate, shape in shapes.items()}
        self.extents = {gate: bounds([shape, *self.words[gate]]) for gate, shape in shapes.items()}
        self.x, self.y = map(self._compacted, (0, 1))
        self.boxes = {gate: shape.moved(*self._point(self.at[gate])) for gate, shape in shapes.items()}
        if self.sums:
            span = around(self.boxes[gate] for gate in (self.sums, *self.routed.ports))
            self.boxes[self.sums] = span._replace(top=self.boxes[self.sums].top)

    def _words(self, gate: Gate, box: Box) -> Iterator[Label]:
        """Its own words, its value's name and its wires' tags, as they lie around its centre."""
        if gate is not self.sums:
            yield from _face(gate).centred(ORIGIN)
        at = self.at[gate]
        leaving = [path[1] for wire, path in self.paths.items() if wire.source is gate and path[0] == at]
        leaves_upwards = at.beside(ABOVE) in leaving and at.beside(RIGHT) not in leaving
        corner = Point(6, box.top - 1) if leaves_upwards else Point(box.right + 4, -3)
        yield from typeset(", ".join(abridged(gate.names, 3))).above(corner, "start")
        for wire in (wire for wire in self.routed.wires if wire.target is gate):
            tag = typeset(wire.tag)
            yield from {
                LEFT: tag.above(Point(box.left - 3, -5), "end"),
                RIGHT: tag.below(Point(box.right + 3, 5), "start"),
                ABOVE: tag.above(Point(-7, box.top), "end"),
                BELOW: tag.below(Point(-7, box.bottom), "end"),
            }[wire.side]

    def _compacted(self, axis: int) -> dict[int, float]:
        """Where each line of the routing grid lies along one axis. A track that no wire runs on takes no room."""
        reach: dict[int, list[float]] = defaultdict(lambda: [0, 0])  # before the line, and after it
        for path in self.paths.values():
            for point in (path[0], *(a for a, b in pairwise(path) if a[axis] == b[axis])):
                reach[point[axis]] = [TRACK_WIDTH / 2] * 2
        for gate, extent in self.extents.items():
            line = self.at[gate][axis]
            before, after = reach[line]
            reach[line] = [max(before, CLEARANCE - extent[axis]), max(after, extent[axis + 2] + CLEARANCE)]
        if not axis:
            reach[0][1] += FRAME_ROOM
            reach[max(reach)][0] += FRAME_ROOM
        lines = {}
        end = 0.0
        for line in range(min(reach), max(reach) + 1):
            lines[line] = end + reach[line][0]
            end = lines[line] + reach[line][1]
        return lines

    def _point(self, place: GridPoint) -> Point:
        return Point(self.x[place.column], self.y[place.row])

    def graphics(self) -> Iterator[Graphic]:
        inside = [*self._gates(), *(self._line(wire, path) for wire, path in self.paths.items())]
        yield from inside
        yield from (Disc(self._point(place), JUNCTION, "ink") for place in self.branches)
        # The frame holds all but the gates at the two sides.
        frame = bounds([*self.boxes.values(), *inside]).grown(FRAME_ROOM)
        entering = [self.x[0] + self.extents[gate].right for gate, place in self.at.items() if not place.column]
        right = min(box.left for gate, box in self.boxes.items() if gate.kind == "result") - FRAME_ROOM - 6
        frame = frame._replace(left=max(entering) + FRAME_ROOM if entering else frame.left, right=right)
        if frame.width > 2 * GATE_HEIGHT:
            yield frame
        floor = frame.bottom + FRAME_ROOM
        if self.sums:
            yield _upwards(self.boxes[self.sums], floor)
            yield Label("input", 14, top=Point(self.boxes[self.sums].centre.x, floor + 2))
        for port in self.routed.ports:
            yield _upwards(self.boxes[port], self.boxes[self.sums].top if self.sums else floor)

    def _gates(self) -> Iterator[Graphic]:
        for gate, box in self.boxes.items():
            yield from (label._replace(top=label.top.moved(*self._point(self.at[gate]))) for label in self.words[gate])
            if _is_round(gate):
                yield Disc(box.centre, box.width / 2, COLOURS.get(gate.kind))
            elif gate is self.sums:
                yield Rectangle(box, "grey", 4)
                yield from _face(gate).centred(box.centre)
            elif gate.kind not in BARE:
                rounding = 4 if gate.kind in ("function", "reduction", "port") else GATE_HEIGHT / 2
                yield Rectangle(box, COLOURS.get(gate.kind), rounding)

    def _line(self, wire: Wire, path: Sequence[GridPoint]) -> Polyline:
        first = self._border(wire.source, path[1]) if path[0] == self.at[wire.source] else self._point(path[0])
        triples = zip(path, path[1:], path[2:], strict=False)
        turns = [b for a, b, c in triples if a.column != c.column and a.row != c.row]
        # A corner that is given twice is not rounded, and so stays under the dot of a branch.
        corners = [self._point(turn) for turn in turns for _ in range(1 + (turn in self.branches))]
        return _arrow(first, *corners, self._border(wire.target, path[-2]))

    def _border(self, gate: Gate, neighbour: GridPoint) -> Point:
        box = self.boxes[gate]
        at = self.at[gate]
        if neighbour.row == at.row:
            return Point(box.left if neighbour.column < at.column else box.right, self.y[at.row])
        return Point(self.x[at.column], box.top if neighbour.row < at.row else box.bottom)


def circuit_dot(circuit: Circuit) -> Iterator[DotNode | DotEdge]:
    for gate in circuit.gates:
        node = DotNode(gate, gate.text + gate.axes, COLOURS.get(gate.kind), "circle" if _is_round(gate) else "box")
        yield node._replace(shape="plaintext") if gate.kind in BARE else node
        tags = gate.tags or (("left", "right") if gate.order_matters and len(gate.operands) == 2 else [""] * 3)
        for operand, tag in zip(gate.operands, tags, strict=False):
            yield DotEdge(operand, gate, joined(": ", tag, ", ".join(operand.names)))
        if circuit.sums and gate.kind == "port":
            yield DotEdge(circuit.sums, gate)
    if circuit.sums:
        yield DotNode("input", "input", shape="plaintext")
        yield DotEdge("input", circuit.sums)


def _arrow(*points: Point) -> Polyline:
    return Polyline(points, Stroke(width=1.5), arrow=True, rounding=8)


def _upwards(box: Box, start: float) -> Polyline:
    return _arrow(Point(box.centre.x, start), Point(box.centre.x, box.bottom))


def _is_round(gate: Gate) -> bool:
    return gate.kind == "pointwise" and len(gate.text) == 1


def _face(gate: Gate) -> Paragraph:
    size = 17 if len(gate.text) == 1 and gate.kind != "port" else 14
    return typeset(gate.text, size=size) + typeset(gate.axes, size=11, muted=True)


def _shape(gate: Gate) -> Box:
    face = _face(gate)
    padded = max(face.width + 18, GATE_HEIGHT if gate.kind == "port" else GATE_HEIGHT + 12)
    width = GATE_HEIGHT if _is_round(gate) else face.width + 10 if gate.kind in BARE else padded
    height = max(face.height + 4, GATE_HEIGHT)
    return Box(-width / 2, -height / 2, width / 2, height / 2)
