"""The `layers` view: a card for each layer, an arrow for each connection, and a frame for each inner network."""

from collections import defaultdict
from itertools import accumulate

from nndsl.draw import captions
from nndsl.draw.figure import Figure, titled
from nndsl.draw.layered.compound import lay_out
from nndsl.draw.layered.diagram import Connector, Diagram, frame_heading, layer_card, memory
from nndsl.draw.outline import fold
from nndsl.graph.ir import Graph


def layers_figure(graph: Graph) -> Figure:
    outline = fold(graph)
    weights = defaultdict(list)  # by the layer at which they arrive, and by each network around it
    for weight in graph.weights.values():
        for name in accumulate(weight.layer.split("."), "{}.{}".format):
            weights[name].append(weight)
    cards = {}
    connectors = [Connector.of(link, graph) for link in outline.links]
    for name, layer in outline.layers.items():
        sizes = captions.joined(captions.DOT, captions.shape(layer), captions.weight_count(weights[name]))
        times = *captions.attending(layer), captions.clock(layer, graph), *captions.other_clocks(layer)
        cards[name] = layer_card(outline, layer, captions.arguments(layer), sizes, *times, captions.target(layer))
        if remembered := outline.hidden_memory(name):
            connectors.append(memory(name, remembered))
    headings = {}
    for block, member in {block: name for name, blocks in outline.holders.items() for block in blocks}.items():
        count = captions.weight_count(weights[block.name])
        detail = f"{count} in all" if count and block.count else count
        tying = "" if weights[block.name] else captions.tying(block, outline.layers[member])
        headings[block.name] = frame_heading(block, tying or detail)
    diagram = Diagram(cards, connectors, headings)
    body = list(diagram.graphics(lay_out(diagram, {})))
    graphics = titled(body, outline.title, captions.totals(graph), diagram.omission)
    description = captions.description(outline, list(cards), "Its layers")
    return Figure(graphics, outline.title, description, list(diagram.dot()), "TB")
