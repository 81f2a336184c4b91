"""Circular layout, for networks whose units are all peers: one symmetric group, or the states of a Markov chain."""

import math
from collections.abc import Mapping
from itertools import combinations, islice
from typing import Any

from nndsl.draw.figure import CLEARANCE, PITCH, RADIUS, Polyline, Stroke, Unit, bounds
from nndsl.draw.geometry import ORIGIN, Point
from nndsl.draw.outline import LayerLink, Outline, joins_units
from nndsl.draw.zoo.units import MOST_UNITS, drawn_counts, layer_caption, true_count, units_of
from nndsl.draw.zoo.wiring import Scene, UnitEdge, Wiring
from nndsl.graph.styles import Full

MOST_RING_LAYERS = 2
SMALLEST_RADIUS = 80
CAPTION_GAP = 8
TWO_WAY = 6  # how far each of two opposite arrows lies from the line between their units
LEAST_CHANCE = 0.01  # of a step that is drawn, as a share of the likeliest


def ring_scene(outline: Outline, weights: Mapping[str, Any] | None) -> Scene | None:
    if len(outline.layers) > MOST_RING_LAYERS or any(outline.holders.values()):
        return None
    links = outline.links
    if all(link.connection.symmetric for link in links) and any(link.is_loop for link in links):
        counts = drawn_counts(outline.layers) if len(outline.layers) > 1 else _lone_counts(outline, links[0].source)
        return _symmetric_group(outline, Wiring(outline, counts, weights))
    if len(links) == 1 and _is_transition(outline, links[0]):
        return _markov_chain(outline, links[0], Wiring(outline, _lone_counts(outline, links[0].source), weights))
    return None


def _lone_counts(outline: Outline, name: str) -> dict[str, int]:
    return {name: min(true_count(outline.layers[name]) or MOST_UNITS, MOST_UNITS)}


def _is_transition(outline: Outline, link: LayerLink) -> bool:
    """Whether it is a table that gives, for each token, the chances of the next."""
    following = outline.layers[link.target]
    predicts_source = following.target is not None and following.target.layer == link.source and following.ahead == 1
    is_table = outline.layers[link.source].cell.encoding == "tokens" and isinstance(link.style, Full)
    is_table &= joins_units(link.connection, outline.graph)
    return is_table and predicts_source and following.cell.final_function == "softmax" and not link.stroke.delayed


def _symmetric_group(outline: Outline, wiring: Wiring) -> Scene:
    counts = list(wiring.counts.values())
    points = iter(_on_circle(sum(counts), math.pi, counts[0]))
    units = {name: units_of(outline, name, list(islice(points, count))) for name, count in wiring.counts.items()}
    edges = []
    for link in outline.links:
        for (i, j), value in wiring.pairs(link).items():
            line = Polyline((units[link.source][i].centre, units[link.target][j].centre), link.stroke)
            edges.append(UnitEdge((link.source, i), (link.target, j), line, value))
    texts = [layer_caption(outline, name) for name in units]
    apart = (max(text.width for text in texts) + PITCH / 2) * (len(texts) - 1)
    top = bounds(unit for layer in units.values() for unit in layer).bottom + CAPTION_GAP
    labels = [label for number, text in enumerate(texts) for label in text.below(Point(apart * (number - 0.5), top))]
    return Scene(units, edges, labels)


def _markov_chain(outline: Outline, link: LayerLink, wiring: Wiring) -> Scene:
    """All states are joined. Once it is trained, each step is an arrow that is as strong as its chance."""
    ((name, count),) = wiring.counts.items()
    chances = wiring.trained.chances(link) if wiring.trained else {}
    greatest = max((chance for chance in chances.values() if chance > 0), default=0)
    chances = {pair: chance for pair, chance in chances.items() if chance > LEAST_CHANCE * greatest}
    centres = _on_circle(count, math.pi if count == 2 else -math.pi / 2, 1, scale=1.5 if chances else 1)
    units = []
    for i, centre in enumerate(centres):
        stay = Stroke(weight=chances[i, i] / greatest) if (i, i) in chances else None
        loop = stay if greatest else Stroke(fixed=link.stroke.fixed)
        units.append(Unit(name, centre, "green", "circle", loop, loop_angle=math.atan2(centre.x, -centre.y)))
    edges = []
    for i, j in sorted(pair for pair in chances if pair[0] != pair[1]) if greatest else combinations(range(count), 2):
        line = _one_way(centres[i], centres[j]) if greatest else Polyline((centres[i], centres[j]), link.stroke)
        edges.append(UnitEdge((name, i), (name, j), line, chances.get((i, j))))
    labels = layer_caption(outline, name).below(Point(0, bounds(units).bottom + CAPTION_GAP))
    return Scene({name: units}, edges, labels, greatest_chance=greatest)


def _one_way(source: Point, target: Point) -> Polyline:
    """An arrow that keeps to one side, so that the opposite one can pass it."""
    ahead = ORIGIN.stepped(target.moved(-source.x, -source.y), TWO_WAY)
    start, end = (centre.moved(-ahead.y, ahead.x) for centre in (source, target))
    return Polyline((start, end.stepped(start, RADIUS)), arrow=True)


def _on_circle(total: int, angle: float, first: int, scale: float = 1) -> list[Point]:
    """Points on a circle so wide that each chord clears the units it passes. The `first` few centre on `angle`."""
    if total == 1:
        return [Point(0, -1)]  # above the centre, so that its loop points upwards
    turn = math.tau / total
    radius = scale * max(SMALLEST_RADIUS, 0.6 * PITCH / math.sin(turn / 2), CLEARANCE / (1 - math.cos(turn)))
    angles = (angle + (number - (first - 1) / 2) * turn for number in range(total))
    return [Point(radius * math.cos(at), radius * math.sin(at)) for at in angles]
