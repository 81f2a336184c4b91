"""The `layers` view: a card for each layer, an arrow for each connection, and a frame for each inner network."""

from collections import defaultdict
from dataclasses import replace

from nndsl.draw.figure import Figure, Stroke
from nndsl.draw.layered import words
from nndsl.draw.layered.chart import (
    Arrow,
    Card,
    Chart,
    Heading,
    blocks_around,
    heading,
    layer_card,
    merged,
    within_limits,
)
from nndsl.draw.layered.notes import titled
from nndsl.draw.zoo.captions import description
from nndsl.draw.zoo.columns import MOST_DRAWN
from nndsl.draw.zoo.outline import Link, fold
from nndsl.graph.ir import Graph, Layer, Weight


def layers_figure(graph: Graph) -> Figure:
    outline = fold(graph)
    arriving: dict[str, list[Weight]] = defaultdict(list)
    for weight in graph.weights.values():
        arriving[weight.layer].append(weight)
    cards = [_card(graph, layer, arriving[name]) for name, layer in outline.layers.items()]
    chart = Chart(
        {card.key: card for card in cards},
        merged(_arrow(link, graph) for link in outline.links),
        _headings(graph, arriving),
    )
    chart = within_limits(chart, MOST_DRAWN)
    figure = replace(chart.figure(chart.stacked()), sketch=chart.sketch())
    drawn = [key for key in chart.cards if key in outline.layers]
    return titled(
        figure, graph.title or graph.name, [words.totals(graph), *chart.remarks], description(graph, outline, drawn)
    )


def _card(graph: Graph, layer: Layer, weights: list[Weight]) -> Card:
    sizes = words.DOT.join(filter(None, [words.shape(layer), words.count(weights)]))
    return layer_card(graph, layer, sizes, words.aim(layer))


def _arrow(link: Link, graph: Graph) -> Arrow:
    if role := words.side_role(link):
        return Arrow(link.source, link.target, (role,), Stroke())
    return Arrow(
        link.source, link.target, (words.arrow(link.connection, graph),), link.stroke, link.connection.symmetric
    )


def _headings(graph: Graph, arriving: dict[str, list[Weight]]) -> dict[str, Heading]:
    members: dict[str | None, list[Layer]] = defaultdict(list)
    for layer in graph.layers.values():
        members[layer.block].append(layer)
    held: dict[str, list[Layer]] = defaultdict(list)
    for inner, layers in members.items():
        for block in blocks_around(graph, inner):
            held[block.name] += layers
    headings = {}
    for name, layers in held.items():
        detail = words.count([weight for layer in layers for weight in arriving[layer.name]])
        if detail and graph.blocks[name].count:
            detail += " in all"
        if all(layer.tied_to for layer in layers):
            owner = str(layers[0].tied_to).split(".")[name.count(".")]
            detail = f"tied to {owner}" if owner != name.rpartition(".")[2] else "tied"
        headings[name] = heading(graph.blocks[name], detail)
    return headings
