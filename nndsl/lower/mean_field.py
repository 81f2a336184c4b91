"""Rewrites a graph's symmetric groups away, so that the forward pass sees only one-way arrows.

A stack (an RBM or a deep belief network) becomes one upward mean-field pass. The layers of any other group become
inputs, which settling fills in.
"""

from dataclasses import dataclass, replace

from nndsl.graph.activations import mean_cell, tempered_cell, threshold_levels
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Cell, Connection, Graph, Group, Layer, Ramp, settled_layers
from nndsl.graph.styles import Style
from nndsl.graph.validation import order_signals

LOWEST_TEMPERATURE = 1e-20  # stands for 0, with an inverse that float32 holds


@dataclass(frozen=True)
class Reversed(Style):
    """A symmetric arrow, followed from its head to its tail."""

    arrow: Connection

    name = "reversed"
    weighted = True


def at_final_temperature(graph: Graph, cell: Cell) -> Cell:
    """The cell of a symmetric group, at the temperature at which settling ends."""
    if graph.settle.temperature is None:
        return cell
    last = graph.settle.temperature[1]
    return tempered_cell(cell, 1 / max(last, LOWEST_TEMPERATURE)) if is_tempered(cell, (last, last)) else cell


def is_tempered(cell: Cell, temperature: Ramp | None) -> bool:
    """Whether the temperature changes the cell. A threshold at a temperature of 0 stays as it is."""
    return temperature is not None and (any(temperature) or not threshold_levels(cell))


def directed_graph(graph: Graph) -> Graph:
    """The graph with no symmetric arrow, and only the weights that it then uses."""
    if not graph.groups:
        return graph
    given = settled_layers(graph) | {name for group in graph.groups for name in group.visible}
    layers = dict(graph.layers)
    connections = [c for c in graph.connections if not c.symmetric]
    for group in graph.groups:
        connections += [_upward(c, group, graph) for c in group.connections if group.is_stack]
        for layer in (graph.layers[name] for name in group.layers):
            mean = replace(layer, cell=mean_cell(at_final_temperature(graph, layer.cell)))
            layers[layer.name] = _as_input(layer) if layer.name in given else mean
    kept = tuple(c for c in connections if c.target not in given)
    used = {c.weight for c in kept}
    for layer in (layers[name] for name in layers.keys() - given):
        used.update(map(layer.weight_key, ("bias", *layer.cell.params, *layer.cell.running)))
    weights = {key: weight for key, weight in graph.weights.items() if weight.owner in used}
    return replace(graph, layers=layers, connections=kept, weights=weights, order=order_signals(layers, kept))


def _upward(c: Connection, group: Group, graph: Graph) -> Connection:
    if group.depth(c.source) < group.depth(c.target):
        return replace(c, symmetric=False)
    ports = graph.layers[c.source].cell.ports
    return replace(c, source=c.target, target=c.source, ports=ports, style=Reversed(c), symmetric=False)


def _as_input(layer: Layer) -> Layer:
    values = {"out": Read("port", layer.cell.ports[0])}
    cell = replace(layer.cell, values=values, params={}, running=frozenset(), penalties=())
    return replace(layer, cell=cell, is_input=True, is_output=False, tied_to=None, target=None)
