"""Lays out the zoo view, after the conventions of Fjodor van Veen's Neural Network Zoo poster."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nndsl.draw.figure import MARGIN, RADIUS, Box, Edge, Figure, Label, Point, Unit, around
from nndsl.draw.text import text_width
from nndsl.draw.zoo import captions
from nndsl.draw.zoo.captions import Line
from nndsl.draw.zoo.counts import copied_input, drawn_counts
from nndsl.draw.zoo.outline import Link, Outline, fold
from nndsl.draw.zoo.placing import Centres, Room, Strip, in_columns, on_ring
from nndsl.draw.zoo.plan import Plan, plan_columns
from nndsl.draw.zoo.routes import STRAND, Skyline
from nndsl.draw.zoo.wiring import Scene
from nndsl.graph.ir import Block, Graph

TITLE_SIZE = 22
NARROWEST_TITLE = 560
PADDING = 8
MOST_RING_LAYERS = 2


def zoo_figure(graph: Graph) -> Figure:
    outline = fold(graph)
    figure = _ring(graph, outline) if _is_ring(outline) else _columns(graph, plan_columns(outline))
    return _titled(figure, graph, outline)


def _is_ring(outline: Outline) -> bool:
    return (
        len(outline.layers) <= MOST_RING_LAYERS
        and all(link.connection.symmetric for link in outline.links)
        and any(link.is_inner for link in outline.links)
        and not any(outline.repeats.values())
    )


def _ring(graph: Graph, outline: Outline) -> Figure:
    centres = on_ring(drawn_counts(outline.layers, roomy=outline.layers if len(outline.layers) == 1 else ()))
    units = tuple(_units(outline, centres))
    edges = tuple(edge for link in outline.links for edge in Scene(graph, centres).straight(link))
    text = captions.stacked(captions.layer_captions(outline, centres).values())
    labels = captions.hung(text, Point(0, around(unit.box for unit in units).bottom + PADDING))
    return Figure(units, edges, (), tuple(labels))


def _columns(graph: Graph, plan: Plan) -> Figure:
    by_layer = captions.layer_captions(plan.outline, plan.column_of)
    texts = [captions.stacked(by_layer[name] for name in column) for column in plan.columns]
    rooms = _rooms(plan, texts)
    packed, _ = in_columns(plan, rooms, rises={})
    centres, strips = in_columns(plan, rooms, _rises(Scene(graph, packed), plan))
    scene = Scene(graph, centres)

    edges = [edge for link in plan.bowed for edge in scene.bows(link)]
    arched = list(plan.arched)
    for link in plan.straight:
        if found := list(scene.straight(link, _obstacles(link, plan, centres))):
            edges += found
        elif not link.is_inner:
            arched.append(link)
    arcs, roofs = _overhead(scene, plan, arched, strips)

    baseline = max(strip.reach for strip in strips) + RADIUS + PADDING
    frames, labels = _frames(plan, strips, roofs, [baseline + captions.height(text) for text in texts])
    for strip, text in zip(strips, texts, strict=True):
        gap = Label(". . .", Point(strip.middle, -TITLE_SIZE), TITLE_SIZE, strong=True)
        labels += captions.hung(text, Point(strip.middle, baseline)) or [gap]
    units = tuple(_units(plan.outline, centres))
    return Figure(units, tuple(dict.fromkeys(edges + arcs)), tuple(frames), tuple(labels))


def _units(outline: Outline, centres: Centres) -> Iterator[Unit]:
    for name, points in centres.items():
        layer = outline.layers[name]
        # The ends of an inner network are hidden layers of the whole.
        colour = "green" if layer.block and layer.cell.roles and not layer.cell.mark else layer.cell.colour
        mark = layer.cell.mark or ("circle" if copied_input(layer, outline.layers) else None)
        yield from (Unit(name, point, colour, mark, outline.loops.get(name)) for point in points)


def _rooms(plan: Plan, texts: Sequence[Sequence[Line]]) -> list[Room]:
    strands = [0] * len(texts)
    for link in (*plan.bowed, *plan.arched):
        for end in plan.ends(link):
            strands[end] = max(strands[end], plan.counts[link.source] if plan.is_small or link.is_inner else 1)
    opening, closing = (Counter(span[side] for span in plan.spans.values()) for side in (0, 1))
    return [
        Room(
            for_curves=strands[number] * STRAND,
            for_text=max((text_width(line.text, line.size) for line in text), default=0) / 2 + PADDING / 2,
            padding_before=2 * PADDING * opening[number],
            padding_after=2 * PADDING * closing[number],
        )
        for number, text in enumerate(texts)
    ]


def _rises(scene: Scene, plan: Plan) -> dict[int, float]:
    rises: dict[int, float] = {}
    for link in (link for link in plan.straight if not link.is_inner):
        column = max(plan.ends(link))
        rises[column] = max([rises.get(column, 0), *(edge.box.height for edge in scene.straight(link))])
    return rises


def _obstacles(link: Link, plan: Plan, centres: Centres) -> list[Point]:
    """Plain columns stand far enough apart for every edge; only a reservoir's block can be in the way."""
    near = [name for end in set(plan.ends(link)) for name in plan.columns[end]] if plan.reservoirs else []
    return [] if plan.reservoirs.isdisjoint(near) else [point for name in near for point in centres[name]]


def _overhead(
    scene: Scene, plan: Plan, arched: Sequence[Link], strips: Sequence[Strip]
) -> tuple[list[Edge], dict[Block, float]]:
    """The arcs, and the top of each frame. Short things go first, so that they lie beneath or within longer ones."""
    things: list[tuple[Link | Block, tuple[int, int]]] = [(link, plan.ends(link)) for link in arched]
    things += plan.spans.items()
    skyline, roofs = Skyline.over(strips), {}
    arcs: list[Edge] = []
    for thing, ends in sorted(things, key=lambda item: abs(item[1][1] - item[1][0])):
        if isinstance(thing, Link):
            arcs += scene.arcs(thing, plan, strips, skyline)
        else:
            roofs[thing] = skyline.claim(*ends, height=0, ends_too=True)
    return arcs, roofs


def _frames(
    plan: Plan, strips: Sequence[Strip], roofs: dict[Block, float], floors: Sequence[float]
) -> tuple[list[Box], list[Label]]:
    taken = [
        Box(strip.middle - strip.half_width, 0, strip.middle + strip.half_width, floor)
        for strip, floor in zip(strips, floors, strict=True)
    ]
    frames, labels = [], []
    for repeat, (first, last) in plan.spans.items():
        held, text = around(taken[first : last + 1]).grown(PADDING), captions.repeat_caption(repeat)
        labels += captions.hung(text, Point(held.middle, held.bottom))
        taken[first] = held._replace(top=roofs[repeat], bottom=held.bottom + captions.height(text) + PADDING)
        frames.append(taken[first])
    return frames, labels


def _titled(figure: Figure, graph: Graph, outline: Outline) -> Figure:
    title, body = graph.title or graph.name, figure.box.grown(-MARGIN)
    drawn = list(dict.fromkeys(unit.layer for unit in figure.units))
    width = max(body.width, NARROWEST_TITLE)
    text = captions.lines(title, TITLE_SIZE, width, strong=True)
    if len(drawn) < len(outline.layers):
        text += captions.lines(captions.omission(outline, drawn), width=width)
    heading = captions.hung(text, Point(body.middle, body.top - 2 * PADDING - captions.height(text)))
    description = captions.description(graph, outline, drawn)
    return replace(figure, labels=(*heading, *figure.labels), title=title, description=description)
