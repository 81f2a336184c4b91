"""Lays out the zoo view: columns first, then heights, then distances, and last the edges."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nndsl.draw import lines
from nndsl.draw.elision import omission
from nndsl.draw.figure import Edge, Figure, Label, Point
from nndsl.draw.lines import TITLE_SIZE
from nndsl.draw.outline import Link, fold
from nndsl.draw.zoo.arcs import Arcs, arc_wire, bow
from nndsl.draw.zoo.body import Body, finished
from nndsl.draw.zoo.conduits import without_conduits
from nndsl.draw.zoo.looks import units_of
from nndsl.draw.zoo.pairs import Pair
from nndsl.draw.zoo.pieces import Piece
from nndsl.draw.zoo.plan import Plan, plan_columns
from nndsl.draw.zoo.rings import ring
from nndsl.draw.zoo.spacing import Strip, frames, is_clear, spaced
from nndsl.draw.zoo.tracks import Tracks
from nndsl.draw.zoo.wiring import Wire, Wiring
from nndsl.graph.ir import Graph

Centres = Mapping[str, Sequence[Point]]


def zoo_figure(graph: Graph, weights: Mapping[str, Any] | None = None) -> Figure:
    outline = without_conduits(fold(graph))
    return finished(ring(outline, weights) or _in_columns(plan_columns(outline), weights), outline)


def _in_columns(plan: Plan, weights: Mapping[str, Any] | None) -> Body:
    wiring = Wiring.of(plan.outline, {name: len(plan.forms[name].offsets) for name in plan.column_of}, weights)
    arcs = Arcs(plan, wiring)
    whole = Tracks(plan, arcs.lane_height).whole()
    routes, strands = arcs.routed(whole)
    strips = spaced(plan, wiring, whole, strands)
    centres = {
        name: [point.moved(strips[column].middle, whole.levels[name]) for point in plan.forms[name].offsets]
        for name, column in plan.column_of.items()
    }
    wires = [
        *(wire for link in (*plan.inner, *plan.straight) for wire in _wires(link, plan, wiring, centres, strips)),
        *(arc_wire(arc, plan, centres, strips) for arc in routes),
        *(
            Wire((name, i), (name, j), Edge((points[i], points[j])))
            for name, points in centres.items()
            for i, j in plan.forms[name].lattice
        ),
    ]
    units = {name: list(units_of(plan.outline, name, points)) for name, points in centres.items()}
    missing = omission(len(plan.outline.layers) - len(units), plan.arcs_left_out)
    return Body(units, wires, list(_labels(plan, whole, strips)), frames(whole, strips), missing)


def _wires(link: Link, plan: Plan, wiring: Wiring, centres: Centres, strips: Sequence[Strip]) -> Iterator[Wire]:
    sources, targets = centres[link.source], centres[link.target]
    are_columns = plan.forms[link.source].kind == plan.forms[link.target].kind == "column"
    free = None if are_columns else _unblocked(link, plan, wiring, centres, strips)
    for (i, j), value in wiring.pairs(link, free).items():
        points = bow(sources[i], targets[j]) if link.is_inner and are_columns else (sources[i], targets[j])
        yield Wire((link.source, i), (link.target, j), Edge(points, link.stroke), value)


def _unblocked(link: Link, plan: Plan, wiring: Wiring, centres: Centres, strips: Sequence[Strip]) -> list[Pair]:
    """In a cluster or a grid, units stand in each other's way."""
    start, end = plan.ends(link)
    units = [point for column in {start, end} for name in plan.columns[column] for point in centres[name]]
    texts = [
        box.moved(strips[column].middle, 0)
        for column in (start, end)
        for owner, box in strips[column].obstacles
        if owner is None
    ]
    sources, targets = plan.forms[link.source].reached(end - start), plan.forms[link.target].reached(start - end)
    return [
        (i, j)
        for i, j in wiring.possible(link)
        if i in sources and j in targets and is_clear(centres[link.source][i], centres[link.target][j], units, texts)
    ]


def _labels(plan: Plan, whole: Piece, strips: Sequence[Strip]) -> Iterator[Label]:
    for note in whole.notes:
        strip = strips[note.column]
        x = strip.middle + {"start": -strip.text, "middle": 0, "end": strip.text}[note.anchor]
        yield from lines.hung(note.text, Point(x, note.top), note.anchor)
    if () in plan.columns:
        yield Label(". . .", Point(strips[plan.columns.index(())].middle, -TITLE_SIZE), TITLE_SIZE, True, True)
