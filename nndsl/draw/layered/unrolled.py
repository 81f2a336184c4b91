"""The `unrolled` view: three steps side by side, the delays between them, and a column for what runs only once.

The steps of two clocks are in no order, so each clock has a figure of its own.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from math import inf
from typing import Literal, NamedTuple

from nndsl.draw import captions
from nndsl.draw.figure import Disc, DotEdge, DotNode, Figure, Graphic, Polyline, Stroke, titled
from nndsl.draw.geometry import Point, around
from nndsl.draw.layered.compound import lay_out
from nndsl.draw.layered.diagram import Card, Connector, Diagram, Placement, frame_heading, layer_card, memory
from nndsl.draw.outline import LayerLink, Outline, fold
from nndsl.draw.text import MINUS, Label, Paragraph, typeset
from nndsl.errors import ZooError
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.styles import Attention, Last, ToSequence

STEPS = (-1, 0, 1)
ONCE = "whole sequence"
TO_ALL = "to every step"
MOST_CARRIES = 1_000
PIN_GAP = 21
TRACK_GAP = 10
TAIL = 32  # the length of an arrow from or to a step that is not shown
LABEL_ROOM = 30
RING = 3.5  # the radius of the circle that stands for a distant step


def unrolled_figures(graph: Graph) -> list[Figure]:
    if not graph.sequential:
        causes = "a delay, `@`, `next`, attention, `sequence`, `last` or `average`"
        hint = f"the `layers` view shows all of it; {causes} brings in time"
        raise ZooError(f"`{graph.name}` has no steps in time to unroll", hint=hint)
    outline = fold(graph)
    clocks = dict.fromkeys(layer.clock for layer in outline.layers.values() if layer.per_step)
    if len(clocks) < 2:
        return [_figure(_Unrolling(outline, next(iter(clocks), None), set(outline.layers)), "")]
    return [_figure(_Unrolling(outline, x, _members(outline, x)), captions.clock_name(x)) for x in clocks]


def _members(outline: Outline, clock: str | None) -> set[str]:
    """The layers on one clock, and those with no steps that are joined to them."""
    queue = [name for name, layer in outline.layers.items() if layer.per_step and layer.clock == clock]
    members = set(queue)
    for name in queue:
        found = {other for other in outline.neighbours(name) if not outline.layers[other].per_step} - members
        members |= found
        queue += found
    return members


def _figure(unrolling: "_Unrolling", clock: str) -> Figure:
    outline = unrolling.outline
    body = list(_UnrolledLayout(unrolling).graphics())
    graphics = titled(body, outline.title, captions.joined(": ", "unrolled in time", clock), *unrolling.remarks)
    description = f"Three steps of the network {outline.graph.name}, from left to right, with its inputs at the bottom."
    description = captions.joined(" ", description, *unrolling.remarks)
    return Figure(graphics, outline.title, description, list(unrolling.dot()), "BT")


class Carry(NamedTuple):
    """A connector from the side of one column to another. It points to the right unless it runs `backward`.

    It comes from `delay` steps away. With no delay, it joins the last step and the layers that run once.
    """

    connector: Connector
    backward: bool = False
    delay: int | str = 1

    @property
    def reach(self) -> Literal["next", "once", "afar"]:
        return "next" if self.delay == 1 else "afar" if self.delay else "once"

    @property
    def ends(self) -> tuple[str, str]:
        """The cards on its left and on its right."""
        source = self.connector.target if self.reach == "afar" else self.connector.source
        return (self.connector.target, source) if self.backward else (source, self.connector.target)

    def label(self, step: int) -> Paragraph:
        text = "".join(self.connector.texts)
        if self.reach == "afar":
            if isinstance(self.delay, str):
                time = f"{_time(step)} {'+' if self.backward else MINUS} {self.delay}"
            else:
                time = _time(step + self.delay if self.backward else step - self.delay)
            text = captions.joined(", ", f"{captions.own_name(self.connector.source)} at {time}", text)
        return typeset(text, width=inf, muted=True)

    def line(self, rightwards: Sequence[Point]) -> Polyline:
        return self.connector.line(rightwards[::-1] if self.backward else rightwards)


def _time(step: int) -> str:
    return f"t {'+' if step > 0 else MINUS} {abs(step):,}" if step else "t"


class _Unrolling:
    """Takes a sequential network apart: the diagram of one `step`, that of what runs `once`, and the `carries`.

    It takes the `members` and their neighbours. One on another `clock` stands among those that run once.
    """

    def __init__(self, outline: Outline, clock: str | None, members: set[str]) -> None:
        self.outline = outline
        self.steps = {name: layer.per_step and layer.clock == clock for name, layer in outline.layers.items()}
        self.cards: dict[bool, dict[str, Card]] = {False: {}, True: {}}  # by whether they run per step
        self.connectors: dict[bool, list[Connector]] = {False: [], True: []}
        self.carries: list[Carry] = []
        self.details: dict[str, list[str]] = defaultdict(list)
        self.broadcasts: dict[str, list[str]] = defaultdict(list)  # the dots that feed each layer
        links = [link for link in outline.links if link.source in members or link.target in members]
        gives_delay = {link: link.is_side_input and captions.side_role(link) != "query" for link in links}
        indices = dict.fromkeys(link.source for link in links if gives_delay[link])
        links = [link for link in links if not gives_delay[link]]
        for link in links:
            self._add_link(link)
        joined = {end for link in links for end in (link.source, link.target)}
        for name in outline.layers:
            if name in joined or (name in members and name not in indices):
                self._add_layer(name)
        headings = {name: frame_heading(block) for name, block in outline.graph.blocks.items()}
        self.once = Diagram(self.cards[False], self.connectors[False], headings, unrolled=True)
        self.step = Diagram(self.cards[True], self.connectors[True], headings, unrolled=True)
        drawn = {*self.step.cards, *self.once.cards}
        self.carries = [carry for carry in dict.fromkeys(self.carries) if drawn.issuperset(carry.ends)]
        self.remarks = [self.step.omission, self.once.omission]
        if names := captions.abridged(map(captions.own_name, indices)):
            self.remarks.append(f"delays given as input at each step: {', '.join(names)}")
        if len(self.carries) > MOST_CARRIES:
            self.remarks.append(f"Arrows between steps left out: {len(self.carries) - MOST_CARRIES:,}.")
            del self.carries[MOST_CARRIES:]

    def _add_layer(self, name: str) -> None:
        layer = self.outline.layers[name]
        if self.steps[name]:
            self._add_cell_carries(layer)
        elif layer.per_step:
            self.details[name].append(f"all steps, {captions.clock_name(layer.clock)}")
        for dot in self.broadcasts[name]:  # moved to the end, and so to the rank just under its layer
            self.cards[True][dot] = self.cards[True].pop(dot)
        facts = captions.shape(layer) if layer.shape else "", captions.target(layer)
        details = captions.abridged(self.details[name])
        self.cards[self.steps[name]][name] = layer_card(self.outline, layer, *facts, *details)

    def _add_cell_carries(self, layer: Layer) -> None:
        """What its cell takes from other steps, through `@` and `attend`."""
        for part in layer.cell.parts:
            if isinstance(part, Read) and part.delay:
                self.carries.append(Carry(memory(layer.name, [part.name]), layer.backward, part.delay))
        for attend in captions.attends(layer):
            if layer.clock_of(attend) == layer.clock:
                self._see(layer.name, captions.seen_steps(attend), bool(attend.arguments[3]), layer.backward)
            else:
                self.details[layer.name].append(f"attends to {captions.clock_name(layer.clock_of(attend))}")

    def _see(self, key: str, steps: str, causal: bool, backward: bool = False) -> None:
        """Joins a card that attends to those of the steps that it sees."""
        self.carries.append(Carry(Connector(key, key, (steps,), Stroke(delayed=True), not causal), backward))

    def _add_link(self, link: LayerLink) -> None:
        from_steps, to_steps = self.steps[link.source], self.steps[link.target]
        connector = Connector.of(link, self.outline.graph)
        if link.is_side_input and to_steps:  # a query, which goes to its attention's card
            connector = replace(connector, target=link.connection.key)
        if isinstance(link.style, Attention) and to_steps:
            self._attend(link, link.style)
        elif from_steps and (link.style.ends_time or not to_steps):
            self._reduce(connector, link)
        elif not from_steps and to_steps:
            is_split = isinstance(link.style, ToSequence)
            self._broadcast(connector, link.target, "a position to each step" if is_split else TO_ALL)
        elif from_steps and link.connection.delay and not link.is_side_input:
            text = captions.arrow(link, self.outline.graph, with_delay=False)
            delay = captions.lag(link.connection)
            delay = f"({delay})" if link.connection.pair_delays else delay
            delayed = Connector(link.source, link.target, (text,), link.stroke)
            self.carries.append(Carry(delayed, self.outline.layers[link.target].backward, delay))
        elif connector.source == connector.target:
            self.details[link.target].append(f"from itself: {connector.texts[0] or 'identity'}")
        else:
            self.connectors[from_steps].append(connector)

    def _attend(self, link: LayerLink, style: Attention) -> None:
        """Attention gets a card of its own, which hands its keys and values on to the other steps."""
        key = link.connection.key
        name, *settings = captions.style(style, self.outline.layers[link.source])
        text = typeset(name, bold=True) + typeset(", ".join(settings))
        self.cards[True][key] = Card(text, "grey", self.outline.holders[link.target])
        keys = Connector(link.source, key, ("keys, values" if style.query else "",), Stroke(link.stroke.delayed))
        if self.steps[link.source]:
            self.connectors[True].append(keys)
            self._see(key, "earlier steps" if style.causal else "all steps", style.causal)
        else:
            self._broadcast(keys, link.target)
        result = captions.arrow(link, self.outline.graph, with_style=False)
        self.connectors[True].append(Connector(key, link.target, (result,)))

    def _reduce(self, connector: Connector, link: LayerLink) -> None:
        """Draws a reduction over time, from all steps or the last. A per-step target gets the result broadcast."""
        source = self.outline.layers[link.source]
        if self.steps[link.target]:
            key = f"{link.connection.key} (once)"
            self.cards[False][key] = Card(typeset(f"{link.style.name} of {source.own_name}", bold=True), "grey")
            self._broadcast(Connector(key, link.target), link.target)
            connector = replace(connector, target=key)
        if not isinstance(link.style, Last):
            dot = self._bus(connector, link.source, backward=False)
            self.connectors[True].append(Connector(connector.source, dot))
            connector = replace(connector, source=dot)
        elif source.backward:
            connector = replace(connector, texts=(f"{connector.texts[0]}, from the first step",))
        self.carries.append(Carry(connector, delay=0))

    def _broadcast(self, connector: Connector, layer: str, text: str = TO_ALL) -> None:
        dot = self._bus(connector, layer, backward=True)
        self.connectors[True].append(replace(connector, source=dot))
        self.broadcasts[layer].append(dot)
        self.carries.append(Carry(Connector(connector.source, dot, (text,)), backward=True, delay=0))

    def _bus(self, connector: Connector, beside: str, backward: bool) -> str:
        """Adds a dot to each step, with a line through them all, and returns its key."""
        key = f"{connector.source} to {connector.target}: {connector.texts}"
        self.cards[True][key] = Card(Paragraph(), None, self.outline.holders[beside])
        self.carries.append(Carry(Connector(key, key), backward))
        return key

    def dot(self) -> Iterator[DotNode | DotEdge]:
        """The graph for DOT. A carry from a step that is not shown is drawn within its own column."""
        for step in STEPS:
            yield from self.step.dot(_time(step))
        yield from self.once.dot(ONCE)
        for carry in self.carries:
            if carry.reach == "once":
                columns = (ONCE, _time(STEPS[-1])) if carry.backward else (_time(STEPS[-1]), ONCE)
                yield carry.connector.dot(*columns)._replace(label=str(carry.label(0)))
                continue
            for step in STEPS:
                direction = -1 if carry.backward else 1
                sources = [other for other in STEPS if direction * (step - other) == carry.delay]
                if sources or (carry.reach == "afar" and carry.connector.source in self.step.cards):
                    edge = carry.connector.dot(_time(sources[0] if sources else step), _time(step))
                    yield edge._replace(label=str(carry.label(step)), constraint=False)


class _UnrolledLayout:
    """The step is laid out once, with one card to a rank, so that a carry can run straight to any card's side.

    Between two columns is a channel: first the tracks on which carries change their height, and then their labels.
    A *pin* is an end of a carry: the left one, 0, or the right one, 1.
    """

    def __init__(self, unrolling: _Unrolling) -> None:
        self.unrolling = unrolling
        self.carries = {reach: [c for c in unrolling.carries if c.reach == reach] for reach in ("next", "once", "afar")}
        pins: dict[str, list[list[tuple[Carry, int]]]] = defaultdict(list)  # for each card, by level
        for carry in sorted(unrolling.carries, key=lambda carry: carry.reach != "once"):
            for key in dict.fromkeys(carry.ends):
                pins[key].append([(carry, side) for side in (0, 1) if carry.ends[side] == key])
        heights = {key: PIN_GAP * len(levels) for key, levels in pins.items()}
        self.step = lay_out(unrolling.step, heights)
        self.once = lay_out(unrolling.once, heights) if unrolling.once.cards else Placement()
        self.boxes = self.once.boxes | self.step.boxes
        self.ys: dict[tuple[Carry, int], float] = {}
        for key, levels in pins.items():
            gap = PIN_GAP if (unrolling.step.cards.get(key) or unrolling.once.cards[key]).text.lines else 0
            for number, level in enumerate(levels):
                self.ys |= dict.fromkeys(level, self.boxes[key].centre.y + (number - (len(levels) - 1) / 2) * gap)
        self.drop = self._drop() if self.carries["once"] else 0
        self.ys |= {(carry, 1): self.ys[carry, 1] + self.drop for carry in self.carries["once"]}
        self.tracks = self._tracks("next") | self._tracks("once")
        self.label_x, self.channel = self._channel(self.carries["next"] + self.carries["afar"])
        self.pitch = self.step.width + self.channel

    def _drop(self) -> float:
        """How far down the column that runs once is moved: its first arrow is straight, and no two share a line."""
        ends = [(self.ys[carry, 0], self.ys[carry, 1]) for carry in self.carries["once"]]
        lefts = {round(left) + near: left for left, _ in ends for near in range(-5, 6)}
        drops = count(ends[0][0] - ends[0][1], -PIN_GAP / 3)
        return next(drop for drop in drops if all(lefts.get(round(right + drop), left) == left for left, right in ends))

    def _tracks(self, reach: str) -> dict[Carry, int]:
        """Channel routing by the left-edge algorithm: each carry that is not level takes the first free track."""
        spans = {carry: sorted(self.ys[carry, side] for side in (0, 1)) for carry in self.carries[reach]}
        tracks = {}
        bottoms: list[float] = []
        for carry, (top, bottom) in sorted(spans.items(), key=lambda item: item[1]):
            if bottom - top > 1:
                track = tracks[carry] = next((n for n, y in enumerate(bottoms) if y + TRACK_GAP < top), len(bottoms))
                bottoms[track : track + 1] = [bottom]
        return tracks

    def _channel(self, carries: Sequence[Carry]) -> tuple[float, float]:
        """For the channel of these carries: how far into it the middle of the labels is, and its width."""
        tracks = max((self.tracks[carry] + 2 for carry in carries if carry in self.tracks), default=0)
        labels = max((carry.label(step).width for carry in carries for step in STEPS), default=0)
        room = max(labels, LABEL_ROOM) + LABEL_ROOM
        return tracks * TRACK_GAP + room / 2, tracks * TRACK_GAP + room

    def graphics(self) -> Iterator[Graphic]:
        end = self.pitch + self.step.width  # the right side of the last step
        for step in STEPS:
            yield from self._column(self.unrolling.step, self.step, Point(step * self.pitch, 0), _time(step))
            for carry in self.carries["afar"]:
                yield from self._from_afar(carry, step)
        for carry in self.carries["next"]:
            for x in (step * self.pitch for step in STEPS[:-1]):
                yield from self._across(carry, (x, x + self.pitch), x + self.step.width, self.label_x)
            first = self._pin(carry, 1, -self.pitch)
            yield carry.line([Point(-self.pitch - TAIL, first.y), first])
            if self.unrolling.step.cards[carry.ends[0]].text.lines:
                last = self._pin(carry, 0, self.pitch)
                yield carry.line([last, Point(end + TAIL, last.y)])
        if self.once.boxes:
            start = end + (self.channel if any(carry.backward for carry in self.carries["afar"]) else TAIL)
            label_x, width = self._channel(self.carries["once"])
            yield from self._column(self.unrolling.once, self.once, Point(start + width, self.drop), ONCE)
            for carry in self.carries["once"]:
                yield from self._across(carry, (self.pitch, start + width), start, label_x)

    def _column(self, diagram: Diagram, placement: Placement, corner: Point, name: str) -> Iterator[Graphic]:
        moved = Placement()
        moved.add(placement, corner)
        yield from diagram.graphics(moved)
        boxes = [moved.boxes[key] for key in diagram.cards]
        above = max(boxes, key=lambda box: box.bottom) if name == ONCE else around(boxes)
        yield Label(name, 15, top=Point(above.centre.x, max(self.step.height, self.once.height + self.drop) + 12))

    def _pin(self, carry: Carry, side: int, column_x: float) -> Point:
        box = self.boxes[carry.ends[side]]
        return Point(column_x + (box.left if side else box.right), self.ys[carry, side])

    def _across(self, carry: Carry, columns: tuple[float, float], channel_x: float, label_x: float) -> list[Graphic]:
        left, right = (self._pin(carry, side, x) for side, x in enumerate(columns))
        track = channel_x + (self.tracks.get(carry, 0) + 1.5) * TRACK_GAP
        line = carry.line([left, Point(track, left.y), Point(track, right.y), right])
        return [line, *carry.label(0).above(Point(channel_x + label_x, right.y - 2))]

    def _from_afar(self, carry: Carry, step: int) -> list[Graphic]:
        """A short arrow out of a ring, under a label that names the step."""
        label = carry.label(step)
        x = step * self.pitch
        pin = self._pin(carry, int(not carry.backward), x)
        middle = x + (self.step.width if carry.backward else -self.channel) + self.label_x
        ring = Point(middle + (label.width / 2 + RING) * (1 if carry.backward else -1), pin.y)
        return [carry.line(sorted([ring, pin])), Disc(ring, RING), *label.above(Point(middle, pin.y - 2))]
