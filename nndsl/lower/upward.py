"""A network with its symmetric groups as one-way arrows see them.

A stack is one upward pass of mean values. The layers of any other group are inputs, which settling fills in.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import networkx as nx

from nndsl.errors import ZooError
from nndsl.graph.cycles import order_signals
from nndsl.graph.groups import Group, influences
from nndsl.graph.ir import Cell, Connection, Graph, Layer, Ramp
from nndsl.graph.responses import averaged, is_unbounded, tempered, threshold_levels
from nndsl.graph.styles.base import Style
from nndsl.graph.styles.dense import Full, Random
from nndsl.graph.terms import Read

COLDEST = 1e-20


@dataclass(frozen=True)
class Reversed(Style):
    """A symmetric arrow, followed from its head to its tail."""

    arrow: Connection

    name = "reversed"
    weighted = True


def at_rest(graph: Graph, cell: Cell) -> Cell:
    """The cell of a symmetric group, at the temperature at which settling ends."""
    if graph.settle.temperature is None:
        return cell
    last = graph.settle.temperature[1]
    return tempered(cell, 1 / max(last, COLDEST)) if is_tempered(cell, (last, last)) else cell


def is_tempered(cell: Cell, temperature: Ramp | None) -> bool:
    """A threshold at no temperature is left as it is."""
    return temperature is not None and (any(temperature) or not threshold_levels(cell))


def check_temperature(graph: Graph, layers: Iterable[str], temperature: Ramp | None) -> None:
    for layer in map(graph.layers.__getitem__, layers if temperature and not all(temperature) else ()):
        if is_unbounded(layer.cell):
            message = f"a temperature divides each sum, and at 0 the units of `{layer.name}` would be infinite"
            raise ZooError(message, layer.span, "keep the temperature above 0")


def settled_layers(graph: Graph) -> set[str]:
    return {name for group in graph.groups if not group.is_stack for name in group.layers}


def directed(graph: Graph) -> Graph:
    if not graph.groups:
        return graph
    given = settled_layers(graph) | {name for group in graph.groups for name in group.visible}
    layers, connections = dict(graph.layers), [c for c in graph.connections if not c.symmetric]
    for group in graph.groups:
        connections += [_upward(c, group, graph) for c in group.connections if group.is_stack]
        for layer in map(graph.layers.__getitem__, group.layers):
            mean = replace(layer, cell=averaged(at_rest(graph, layer.cell)))
            layers[layer.name] = _as_input(layer) if layer.name in given else mean
    kept = tuple(c for c in connections if c.target not in given)
    used = {c.weight for c in kept} | {
        layer.weight_key(name)
        for layer in layers.values()
        if layer.name not in given
        for name in ("bias", *layer.cell.params, *layer.cell.running)
    }
    weights = {key: weight for key, weight in graph.weights.items() if weight.owner in used}
    return replace(graph, layers=layers, connections=kept, weights=weights, order=order_signals(layers, kept))


def check_groups(graph: Graph) -> None:
    """Refuses the symmetric groups that have no way to settle."""
    if not graph.groups:
        return
    if graph.sequential:
        hint = "for a recurrence, write a delayed arrow each way"
        raise ZooError(
            "a symmetric group cannot settle in a network with time", graph.groups[0].connections[0].span, hint
        )
    check_temperature(graph, (name for group in graph.groups for name in group.layers), graph.settle.temperature)
    flow, settled = influences(graph.connections), settled_layers(graph)
    cycle_of = {name: n for n, members in enumerate(nx.strongly_connected_components(flow)) for name in members}
    for c in graph.connections:
        _check_shared(graph, c)
        if c.symmetric:
            _check_arrow(graph, c)
        elif graph.group_of(c.target) and cycle_of[c.source] == cycle_of[c.target]:
            message = f"this one-way arrow leads from the symmetric group of `{c.target}` back into it"
            raise ZooError(message, c.span, "make it symmetric: `<->`")
        elif c.value != "out" and (
            c.source in settled or (graph.group_of(c.source) and graph.layers[c.source].is_input)
        ):
            raise ZooError(f"`{c.source}` settles, so only its `out` can be read", c.span, f"leave out `.{c.value}`")


def _check_shared(graph: Graph, c: Connection) -> None:
    weight = graph.weights.get(c.weight or "")
    if weight and weight.is_lateral and not weight.fixed and not (c.symmetric and c.source == c.target):
        message = f"`{weight.key}` joins a layer to itself, and learning through this arrow would spoil its symmetry"
        raise ZooError(message, c.span, "give this arrow a weight of its own, or make it `fixed`")


def _check_arrow(graph: Graph, c: Connection) -> None:
    for layer in (graph.layers[c.source], graph.layers[c.target]):
        if layer.cell.uses("batch_mean") or (layer.is_input and not layer.is_output):
            hint = "make it `backfed`" if layer.is_input else "choose a cell with no `batch_mean`"
            raise ZooError(f"`{layer.name}` is `{layer.cell.name}`, which cannot settle", c.span, hint)
    if c.source != c.target:
        return
    if not (isinstance(c.style, Full) or (isinstance(c.style, Random) and not c.style.by_units)):
        message = f"`{c.style}` cannot join a layer to itself with the same weight both ways"
        raise ZooError(message, c.span, "use `full` or `random(density)`")
    if c.weight and not graph.weights[c.weight].is_lateral:
        message = f"`{c.weight}` need not be symmetric, so it cannot join a layer to itself"
        raise ZooError(message, c.span, "put the `name=` on this arrow, and tie the other to it")


def _upward(c: Connection, group: Group, graph: Graph) -> Connection:
    if group.depth(c.source) < group.depth(c.target):
        return replace(c, symmetric=False)
    ports = graph.layers[c.source].cell.ports
    return replace(c, source=c.target, target=c.source, ports=ports, style=Reversed(c), symmetric=False)


def _as_input(layer: Layer) -> Layer:
    values = {"out": Read("port", layer.cell.ports[0])}
    cell = replace(layer.cell, values=values, params={}, running=frozenset(), penalties=())
    return replace(layer, cell=cell, is_input=True, is_output=False, tied_to=None, target=None)
