"""The zoo view: lays a network out, and adds the title, the weights' colours and key, and the graph for DOT.

The layout is by `rings` if that suits, or else by `columns`, `tracks` and `routing` in turn.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nndsl.draw import captions
from nndsl.draw.figure import DotCluster, DotEdge, DotNode, Figure, Graphic, Polyline, Stroke, Unit, bounds, titled
from nndsl.draw.geometry import Box, Point
from nndsl.draw.outline import Outline, fold
from nndsl.draw.text import MINUS
from nndsl.draw.zoo.columns import ColumnPlan
from nndsl.draw.zoo.rings import ring_scene
from nndsl.draw.zoo.routing import ColumnRouter
from nndsl.draw.zoo.tracks import TrackLayout
from nndsl.draw.zoo.units import caption, frame_captions, layer_caption, units_of
from nndsl.draw.zoo.wiring import Scene, UnitEdge
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Graph
from nndsl.graph.styles import Identity

KEY_STEP = 56  # between the samples of the colour key
SCALE_QUANTILE = 0.95  # the colour scale ends here, or a few outliers would make all other weights look alike


def zoo_figure(graph: Graph, weights: Mapping[str, Any] | None = None) -> Figure:
    outline = _without_pass_throughs(fold(graph))
    scene = ring_scene(outline, weights) or _column_scene(outline, weights)
    units, edges, annotations, omission, greatest_chance = scene
    values = sorted(abs(edge.value) for edge in edges if edge.value is not None and math.isfinite(edge.value))
    limit = greatest_chance
    if values and not limit:
        limit = values[int(SCALE_QUANTILE * len(values))] or values[-1] or 1
    if limit:  # the strongest edges lie on top
        edges = sorted((_scaled(edge, limit) for edge in edges), key=lambda edge: abs(edge.line.stroke.weight or 0))
    lines = dict.fromkeys(edge.line for edge in edges)
    body = [*(unit for layer in units.values() for unit in layer), *lines, *annotations]
    key = _colour_key(bounds(body), limit, max(values, default=0) > limit, bool(greatest_chance)) if limit else ()
    text = f"{captions.description(outline, list(units), 'From left to right')} {omission}".rstrip()
    graphics = [*titled(body, outline.title, omission), *key]
    return Figure(graphics, outline.title, text, list(_dot(outline, units, edges)))


def _column_scene(outline: Outline, weights: Mapping[str, Any] | None) -> Scene:
    plan = ColumnPlan(outline, weights)
    router = ColumnRouter(plan, TrackLayout(plan).whole)
    units = {name: units_of(outline, name, centres) for name, centres in router.centres.items()}
    omission = captions.omission(len(outline.layers) - len(units), plan.arcs_left_out)
    return Scene(units, list(router.edges()), list(router.spacing.annotations()), omission)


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
                yield DotEdge(node.key, node.key, "", unit.loop._replace(weight=None), "none", constraint=False)


def _without_pass_throughs(whole: Outline) -> Outline:
    """Removes pass-through layers, and links what feeds each to what it feeds. Of two in a row, the second stays."""
    feeds = {name: whole.arriving[name][0] for name in whole.layers if _passes_through(whole, name)}
    feeds = {name: feed for name, feed in feeds.items() if feed.source not in feeds}
    links = (
        replace(link, source=feed.source, through=feed.style) if (feed := feeds.get(link.source)) else link
        for link in whole.links
        if link.target not in feeds
    )
    return Outline(whole.graph, {name: layer for name, layer in whole.layers.items() if name not in feeds}, links)


def _passes_through(outline: Outline, name: str) -> bool:
    """Whether a layer computes nothing, and only ends a sequence or leads into an inner network."""
    layer = outline.layers[name]
    leaving = outline.leaving[name]
    term = layer.cell.final_term
    is_plain = isinstance(term, Read) and term.kind == "port" and not (layer.bias or layer.cell.mark or layer.is_output)
    if not (is_plain and len(outline.arriving[name]) == 1 and leaving) or any(a.connection.symmetric for a in leaving):
        return False
    (feed,) = outline.arriving[name]
    is_entrance = isinstance(feed.style, Identity) and "input" in layer.cell.roles and len(leaving) == 1
    return (feed.style.ends_time or is_entrance) and not feed.stroke.delayed
