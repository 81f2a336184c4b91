"""A network that has been laid out, and its finish: title, weights, description and sketch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nndsl.draw import lines
from nndsl.draw.description import description
from nndsl.draw.figure import MARGIN, Box, Edge, Figure, Label, Point, Stroke, Unit
from nndsl.draw.outline import Outline
from nndsl.draw.sketch import Cluster, Node, Sketch, Tie
from nndsl.draw.zoo import captions
from nndsl.draw.zoo.wiring import Wire

KEY_STEP = 56
SHARE_IN_SCALE = 0.95
"""A few outliers must not make all the other weights look alike."""


@dataclass(frozen=True)
class Body:
    """The wires' values are weights or, if the `greatest_chance` is given, the chances of a Markov chain's steps."""

    units: Mapping[str, Sequence[Unit]]
    wires: Sequence[Wire]
    labels: Sequence[Label]
    frames: Sequence[Box] = ()
    omission: str = ""
    greatest_chance: float = 0


def finished(body: Body, outline: Outline) -> Figure:
    values = sorted(abs(wire.value) for wire in body.wires if wire.value is not None and math.isfinite(wire.value))
    limit = body.greatest_chance or (values and (values[int(SHARE_IN_SCALE * len(values))] or values[-1] or 1))
    wires = sorted((_weighed(wire, limit) for wire in body.wires), key=_strength) if limit else body.wires
    units = tuple(unit for layer in body.units.values() for unit in layer)
    bare = Figure(units, tuple(dict.fromkeys(wire.edge for wire in wires)), tuple(body.frames), tuple(body.labels))
    box = bare.box.grown(-MARGIN)
    title = outline.graph.title or outline.graph.name
    key = _key(body, limit, max(values, default=0) > limit, Point(box.middle, box.bottom + 20)) if limit else Figure()
    return replace(
        bare,
        edges=bare.edges + key.edges,
        labels=(*lines.heading(title, [body.omission], box), *bare.labels, *key.labels),
        title=title,
        description=f"{description(outline, list(body.units), 'From left to right')} {body.omission}".rstrip(),
        sketch=Sketch(tuple(_nodes(body)), tuple(_ties(body, wires)), tuple(_clusters(body, outline))),
    )


def _weighed(wire: Wire, limit: float) -> Wire:
    """An edge with no value to show grows thin, so as not to pass for a strong one."""
    if wire.value is None or math.isnan(wire.value):
        stroke = wire.edge.stroke if wire.edge.stroke.fixed else replace(wire.edge.stroke, width=1)
    else:
        stroke = replace(wire.edge.stroke, weight=max(-1, min(1, wire.value / limit)))
    return wire._replace(edge=replace(wire.edge, stroke=stroke))


def _strength(wire: Wire) -> float:
    return abs(wire.edge.stroke.weight or 0)


def _key(body: Body, limit: float, is_exceeded: bool, top: Point) -> Figure:
    shares = (0, 0.25, 0.5, 0.75, 1) if body.greatest_chance else (-1, -0.5, 0, 0.5, 1)
    beyond = {-1.0: "\N{LESS-THAN OR EQUAL TO}", 1.0: "\N{GREATER-THAN OR EQUAL TO}"} if is_exceeded else {}
    texts = [beyond.get(share, "") + f"{share * limit:.2g}".replace("-", "\N{MINUS SIGN}") for share in shares]
    step = max(KEY_STEP, *(lines.width(lines.lines(text)) + 8 for text in texts))
    edges, labels = [], lines.hung(lines.lines("chance" if body.greatest_chance else "weight"), top)
    for number, (share, text) in enumerate(zip(shares, texts, strict=True)):
        middle = top.moved((number - 2) * step, 26)
        edges.append(Edge((middle.moved(-20, 0), middle.moved(20, 0)), Stroke(weight=share)))
        labels += lines.hung(lines.lines(text), middle.moved(0, 6))
    return Figure(edges=tuple(edges), labels=tuple(labels))


def _nodes(body: Body) -> Iterator[Node]:
    for name, units in body.units.items():
        for number, unit in enumerate(units):
            yield Node(
                str((name, number)),
                colour=unit.colour,
                shape="triangle" if unit.mark == "triangle" else "doublecircle" if unit.mark else "circle",
                cluster=name,
            )


def _ties(body: Body, wires: Sequence[Wire]) -> Iterator[Tie]:
    for source, target, edge, _ in wires:
        yield Tie(
            str(source),
            str(target),
            dashed=edge.stroke.delayed,
            faint=edge.stroke.fixed,
            arrows="forward" if edge.arrow else "none",
            ranking=edge.points[0].x < edge.points[-1].x and source[0] != target[0],
            weight=edge.stroke.weight,
        )
    for name, units in body.units.items():
        for key, loop in ((str((name, number)), unit.loop) for number, unit in enumerate(units) if unit.loop):
            yield Tie(key, key, faint=loop.fixed, arrows="none", ranking=False)


def _clusters(body: Body, outline: Outline) -> Iterator[Cluster]:
    blocks = {}
    for name in body.units:
        parent = None
        for block in outline.holders[name]:
            corners = captions.frame_captions(outline, block, name)
            blocks[block] = Cluster(block.name, " ".join(line.text for text in corners for line in text), parent)
            parent = block.name
        text = "\n".join(line.text for line in captions.layer_caption(outline, name))
        yield Cluster(name, text, parent, framed=False)
    yield from blocks.values()
