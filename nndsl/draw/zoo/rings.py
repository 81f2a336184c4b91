"""Networks whose units are all peers stand on a ring: one symmetric group, or the states of a Markov chain."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, permutations
from typing import Any

from nndsl.draw import lines
from nndsl.draw.figure import CLEARANCE, PITCH, RADIUS, Edge, Point, Stroke, Unit, around
from nndsl.draw.outline import Link, Outline
from nndsl.draw.zoo import captions
from nndsl.draw.zoo.body import Body
from nndsl.draw.zoo.counts import MOST_UNITS, drawn_counts, true_count
from nndsl.draw.zoo.looks import units_of
from nndsl.draw.zoo.wiring import Wire, Wiring
from nndsl.graph.styles.dense import Full

MOST_RING_LAYERS = 2
SMALLEST_RADIUS = 80
TWO_WAY = 6
"""How far each of two opposite arrows lies from the line between their units."""
LEAST_CHANCE = 0.01
"""Of a step that is drawn, as a share of the likeliest."""
ORIGIN = Point(0, 0)

Weights = Mapping[str, Any] | None


def ring(outline: Outline, weights: Weights) -> Body | None:
    if len(outline.layers) > MOST_RING_LAYERS or any(outline.holders[name] for name in outline.layers):
        return None
    links = outline.links
    if all(link.connection.symmetric for link in links) and any(link.is_inner for link in links):
        return _group(outline, weights)
    return _chain(outline, links[0], weights) if len(links) == 1 and _is_transition(outline, links[0]) else None


def _is_transition(outline: Outline, link: Link) -> bool:
    """A table that gives, for each token, the chances of the next."""
    state, following = outline.layers[link.source], outline.layers[link.target]
    target = following.target
    return (
        state.cell.encoding == "tokens"
        and isinstance(link.style, Full)
        and not link.stroke.delayed
        and following.cell.final_function == "softmax"
        and target is not None
        and (target.layer, target.ahead) == (state.name, 1)
    )


def _group(outline: Outline, weights: Weights) -> Body:
    first, *others = outline.layers
    counts = drawn_counts(outline.layers) if others else {first: _lone_count(outline, first)}
    places = iter(_places(sum(counts.values()), math.pi, counts[first]))
    centres = {name: [next(places) for _ in range(count)] for name, count in counts.items()}
    units = {name: list(units_of(outline, name, points)) for name, points in centres.items()}
    wiring = Wiring.of(outline, counts, weights)
    wires = [
        Wire(
            (link.source, i),
            (link.target, j),
            Edge((centres[link.source][i], centres[link.target][j]), link.stroke),
            value,
        )
        for link in outline.links
        for (i, j), value in wiring.pairs(link).items()
    ]
    texts = [captions.layer_caption(outline, name) for name in units]
    apart = (max(map(lines.width, texts)) + PITCH / 2) * len(others)
    labels = [
        label
        for number, text in enumerate(texts)
        for label in lines.hung(text, Point(apart * (number - 0.5), _floor(units)))
    ]
    return Body(units, wires, labels)


def _chain(outline: Outline, link: Link, weights: Weights) -> Body:
    """Once it is trained, each step is an arrow that is as strong as its chance."""
    name, count = link.source, _lone_count(outline, link.source)
    trained = Wiring.of(outline, {name: count}, weights).trained
    every_step = (trained.chances(link) if trained else None) or {}
    greatest = max((chance for chance in every_step.values() if chance > 0), default=0)
    chances = {pair: chance for pair, chance in every_step.items() if chance > LEAST_CHANCE * greatest}
    centres = _places(count, math.pi if count == 2 else -math.pi / 2, 1, 1.5 if chances else 1)
    units = [
        Unit(name, centre, "green", "circle", Stroke(fixed=link.stroke.fixed), math.atan2(centre.x, -centre.y))
        for centre in centres
    ]
    if greatest:
        units = [
            replace(unit, loop=Stroke(weight=chances[n, n] / greatest) if (n, n) in chances else None)
            for n, unit in enumerate(units)
        ]
        wires = list(_steps(name, centres, chances))
    else:
        pairs = combinations(range(count), 2)
        wires = [Wire((name, i), (name, j), Edge((centres[i], centres[j]), link.stroke)) for i, j in pairs]
    labels = lines.hung(captions.layer_caption(outline, name), Point(0, _floor({name: units})))
    return Body({name: units}, wires, labels, greatest_chance=greatest)


def _steps(name: str, centres: list[Point], chances: Mapping[tuple[int, int], float]) -> Iterator[Wire]:
    for i, j in permutations(range(len(centres)), 2):
        if (i, j) in chances:
            ahead = ORIGIN.stepped(centres[j].moved(-centres[i].x, -centres[i].y), TWO_WAY)
            start, end = (centres[n].moved(-ahead.y, ahead.x) for n in (i, j))
            edge = Edge((start, end.stepped(start, RADIUS)), arrow=True)
            yield Wire((name, i), (name, j), edge, chances[i, j])


def _lone_count(outline: Outline, name: str) -> int:
    return min(true_count(outline.layers[name]) or MOST_UNITS, MOST_UNITS)


def _places(total: int, angle: float, about: int, scale: float = 1) -> list[Point]:
    """The first `about` lie about that `angle`. The ring is wide enough for each chord to clear the units it passes."""
    if total == 1:
        return [Point(0, -1)]
    turn = math.tau / total
    radius = scale * max(SMALLEST_RADIUS, 0.6 * PITCH / math.sin(turn / 2), CLEARANCE / (1 - math.cos(turn)))
    angles = (angle + (number - (about - 1) / 2) * turn for number in range(total))
    return [Point(radius * math.cos(at), radius * math.sin(at)) for at in angles]


def _floor(units: Mapping[str, list[Unit]]) -> float:
    return around(unit.box for layer in units.values() for unit in layer).bottom + 8
