"""The `layers` view: a card for each layer, an arrow for each connection, and a frame for each inner network."""

from collections import defaultdict
from dataclasses import replace
from itertools import accumulate

from nndsl.draw.description import description
from nndsl.draw.figure import Figure
from nndsl.draw.layered import words
from nndsl.draw.layered.chart import Arrow, Card, Chart, Heading, heading, layer_card, merged, within_limits
from nndsl.draw.layered.notes import titled
from nndsl.draw.outline import Link, Outline, fold
from nndsl.graph.ir import Graph, Layer, Weight


def layers_figure(graph: Graph) -> Figure:
    outline, weights = fold(graph), _weights_within(graph)
    cards = {name: _card(outline, layer, weights[name]) for name, layer in outline.layers.items()}
    arrows = merged(_arrow(link, graph) for link in outline.links)
    chart = within_limits(Chart(cards, arrows, _headings(outline, weights)))
    figure = replace(chart.figure(chart.stacked()), sketch=chart.sketch())
    text = description(outline, list(cards), "Its layers")
    return titled(figure, graph.title or graph.name, [words.totals(graph), chart.omission], text)


def _weights_within(graph: Graph) -> dict[str, list[Weight]]:
    """By the name of the layer at which they arrive, and by that of each network around it."""
    weights = defaultdict(list)
    for weight in graph.weights.values():
        for name in accumulate(weight.layer.split("."), "{}.{}".format):
            weights[name].append(weight)
    return weights


def _card(outline: Outline, layer: Layer, weights: list[Weight]) -> Card:
    sizes = words.DOT.join(filter(None, [words.shape(layer), words.count(weights)]))
    return layer_card(outline, layer, words.arguments(layer), sizes, words.aim(layer))


def _arrow(link: Link, graph: Graph) -> Arrow:
    if role := words.side_role(link):
        return Arrow(link.source, link.target, (role,))
    text = words.arrow(link, graph)
    return Arrow(link.source, link.target, (text,), link.stroke, link.connection.symmetric)


def _headings(outline: Outline, weights: dict[str, list[Weight]]) -> dict[str, Heading]:
    headings = {}
    for block, member in {block: name for name, blocks in outline.holders.items() for block in blocks}.items():
        detail, twin = words.count(weights[block.name]), outline.layers[member].tied_to
        if twin and not weights[block.name]:
            detail = f"tied to {words.own(twin.removesuffix(member.removeprefix(block.name)))}"
        elif detail and block.count:
            detail += " in all"
        headings[block.name] = heading(block, detail)
    return headings
