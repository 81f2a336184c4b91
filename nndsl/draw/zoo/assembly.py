"""Makes a figure of placed units and edges: adds the title, the weights' colours and key, and the graph for DOT."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nndsl.draw.captions import description
from nndsl.draw.figure import DotCluster, DotEdge, DotNode, Figure, Graphic, Polyline, Stroke, Unit, bounds, titled
from nndsl.draw.geometry import Box, Point
from nndsl.draw.outline import Outline
from nndsl.draw.text import MINUS
from nndsl.draw.zoo.units import caption, frame_captions, layer_caption

KEY_STEP = 56  # between the samples of the colour key
SCALE_QUANTILE = 0.95  # the colour scale ends here, or a few outliers would make all other weights look alike


class UnitEdge(NamedTuple):
    """A line, with the layer and the number of the unit at each end. Its `value` is not scaled yet."""

    source: tuple[str, int]
    target: tuple[str, int]
    line: Polyline
    value: float | None = None


def assemble(
    outline: Outline,
    units: Mapping[str, Sequence[Unit]],
    edges: Sequence[UnitEdge],
    annotations: Iterable[Graphic],
    omission: str = "",
    greatest_chance: float = 0,
) -> Figure:
    """The edges' values are weights or, if the `greatest_chance` is given, the chances of a Markov chain's steps."""
    values = sorted(abs(edge.value) for edge in edges if edge.value is not None and math.isfinite(edge.value))
    limit = greatest_chance
    if values and not limit:
        limit = values[int(SCALE_QUANTILE * len(values))] or values[-1] or 1
    if limit:  # the strongest edges lie on top
        edges = sorted((_scaled(edge, limit) for edge in edges), key=lambda edge: abs(edge.line.stroke.weight or 0))
    lines = dict.fromkeys(edge.line for edge in edges)
    body = [*(unit for layer in units.values() for unit in layer), *lines, *annotations]
    key = _colour_key(bounds(body), limit, max(values, default=0) > limit, bool(greatest_chance)) if limit else ()
    text = f"{description(outline, list(units), 'From left to right')} {omission}".rstrip()
    return Figure([*titled(body, outline.title, omission), *key], outline.title, text, _dot(outline, units, edges))


def _scaled(edge: UnitEdge, limit: float) -> UnitEdge:
    """Gives an edge its share of the `limit` as a weight. One with no value grows thin, so as not to look strong."""
    stroke = edge.line.stroke
    if edge.value is not None and not math.isnan(edge.value):
        stroke = stroke._replace(weight=max(-1, min(1, edge.value / limit)))
    elif not stroke.fixed:
        stroke = stroke._replace(width=1)
    return edge._replace(line=edge.line._replace(stroke=stroke))


def _colour_key(body: Box, limit: float, is_exceeded: bool, are_chances: bool) -> Iterator[Graphic]:
    top = Point(body.centre.x, body.bottom + 20)
    shares = (0, 0.25, 0.5, 0.75, 1) if are_chances else (-1, -0.5, 0, 0.5, 1)
    beyond = {-1.0: "\N{LESS-THAN OR EQUAL TO}", 1.0: "\N{GREATER-THAN OR EQUAL TO}"} if is_exceeded else {}
    texts = [caption(f"{beyond.get(at, '')}{at * limit:.2g}".replace("-", MINUS), muted=True) for at in shares]
    step = max(KEY_STEP, *(text.width + 8 for text in texts))
    yield from caption("chance" if are_chances else "weight", muted=True).below(top)
    for number, (share, text) in enumerate(zip(shares, texts, strict=True)):
        middle = top.moved((number - 2) * step, 26)
        yield Polyline((middle.moved(-20, 0), middle.moved(20, 0)), Stroke(weight=share))
        yield from text.below(middle.moved(0, 6))


def _dot(
    outline: Outline, units: Mapping[str, Sequence[Unit]], edges: Sequence[UnitEdge]
) -> Iterator[DotNode | DotEdge]:
    for source, target, line, _ in edges:
        is_forward = line.points[0].x < line.points[-1].x and source[0] != target[0]
        yield DotEdge(source, target, "", line.stroke, "forward" if line.arrow else "none", is_forward)
    frames = {}
    for block, member in {block: name for name in units for block in outline.holders[name]}.items():
        left, right = frame_captions(block, outline.layers[member])
        frames[block] = DotCluster(block.name, str(left + right).replace("\n", " "))
    for name, layer in units.items():
        clusters = [frames[block] for block in outline.holders[name]]
        clusters.append(DotCluster(name, str(layer_caption(outline, name)), framed=False))
        for number, unit in enumerate(layer):
            node = DotNode((name, number), "", unit.colour, "doublecircle" if unit.mark else "circle", clusters)
            yield node._replace(shape="triangle") if unit.mark == "triangle" else node
            if unit.loop:
                yield DotEdge(node.key, node.key, "", Stroke(fixed=unit.loop.fixed), "none", constraint=False)
