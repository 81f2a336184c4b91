"""The zoo view's pipeline: `rings` if that suits, or else `columns`, `tracks`, `spacing` and `routing` in turn."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nndsl.draw.captions import omission
from nndsl.draw.figure import Figure
from nndsl.draw.outline import Outline, fold
from nndsl.draw.zoo.assembly import assemble
from nndsl.draw.zoo.columns import ColumnPlan
from nndsl.draw.zoo.rings import ring_figure
from nndsl.draw.zoo.routing import ColumnRouter
from nndsl.draw.zoo.tracks import TrackLayout
from nndsl.draw.zoo.units import units_of
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Graph
from nndsl.graph.styles import Identity


def zoo_figure(graph: Graph, weights: Mapping[str, Any] | None = None) -> Figure:
    outline = _without_pass_throughs(fold(graph))
    if ring := ring_figure(outline, weights):
        return ring
    plan = ColumnPlan(outline, weights)
    router = ColumnRouter(plan, TrackLayout(plan).whole)
    units = {name: units_of(outline, name, centres) for name, centres in router.centres.items()}
    missing = omission(len(outline.layers) - len(units), plan.arcs_left_out)
    return assemble(outline, units, list(router.edges()), router.spacing.annotations(), missing)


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
