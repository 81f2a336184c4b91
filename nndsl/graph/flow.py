"""Checks how values flow: that every layer is fed and used, and what runs per step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import networkx as nx

from nndsl.errors import ZooError
from nndsl.graph.ir import Connection, Layer, Stage, placed_maps
from nndsl.graph.styles.attention import Attention

Layers = Mapping[str, Layer]


def check_fed(layers: Layers, connections: Sequence[Connection]) -> None:
    fed: set[str] = set()
    for c in connections:
        if c.symmetric:
            fed.update((c.source, c.target))
        elif layers[c.target].is_input and not layers[c.target].is_output:
            hint = "its values come from the data; `backfed` is an input that arrows may reach"
            raise ZooError(f"`{c.target}` is an input, so no arrow can feed it", c.span, hint)
        elif c.source != c.target:
            fed.add(c.target)
        if isinstance(c.delay, str) and layers[c.delay].cell.encoding != "index":
            hint = f"declare it as `{layers[c.delay].own_name}: index`, or give a number of steps"
            raise ZooError(f"`{c.delay}` is no `index` input, so it cannot give a delay", c.span, hint)
    for layer in layers.values():
        if layer.cell.ports and not layer.is_input and layer.name not in fed:
            hint = f"add an arrow: `... -> {layer.own_name}`"
            if "input" in layer.cell.roles:
                hint = "add an arrow to it from the network that uses this one"
            raise ZooError(f"nothing feeds `{layer.name}`", layer.span, hint)


def check_used(
    layers: Layers, connections: Sequence[Connection], targets: Iterable[str], stages: Sequence[Stage]
) -> None:
    results = {layer.name for layer in layers.values() if layer.is_output}
    results.update(name for stage in stages for name in stage.uses)
    results.update(name for c in connections if c.symmetric for name in (c.source, c.target))
    results.update(placed_maps(connections, stages))
    used = {*results, *targets, *(c.source for c in connections if c.source != c.target)}
    used.update(name for c in connections for name in side_sources(c))
    for layer in layers.values():
        if layer.name not in used:
            hint = f"add an arrow, `{layer.own_name} -> ...`, or make it an `output`"
            if "output" in layer.cell.roles:
                hint = (
                    "an inner output is no output of the whole: add an arrow from it in the network that uses this one"
                )
            raise ZooError(f"nothing uses `{layer.name}`", layer.span, hint)
    if not results:
        *_, last = layers.values()
        raise ZooError("the network has no output", last.span, "add one: `... -> y: output`")


def is_sequential(layers: Layers, connections: Sequence[Connection]) -> bool:
    return any(c.delay or c.style.over_time for c in connections) or any(
        layer.cell.keeps_time or (layer.target and layer.target.ahead) for layer in layers.values()
    )


def mark_per_step(layers: Layers, connections: Sequence[Connection]) -> dict[str, Layer]:
    """In a sequential network, all runs per step but what is fed through `last` and `average` alone."""
    spread = nx.DiGraph((c.source, c.target) for c in connections if not c.style.ends_time)
    spread.add_edges_from((c.target, c.source) for c in connections if c.symmetric)
    start = object()
    spread.add_node(start)
    spread.add_edges_from((start, c.target) for c in connections if c.delay and not c.style.ends_time)
    for layer in layers.values():
        if layer.is_input or not layer.cell.ports or layer.cell.keeps_time:
            spread.add_edge(start, layer.name)
    per_step = nx.descendants(spread, start)
    for c in connections:
        if c.style.over_time and c.source not in per_step:
            message = f"`{c.style.name}` runs over time, but `{c.source}` has one value per sequence"
            raise ZooError(message, c.span, "an earlier `last` or `average` has already ended time")
    for layer in layers.values():
        if layer.target and layer.name not in per_step and layer.target.layer in per_step:
            message = f"`{layer.name}` has one value per sequence, but its target has one per step"
            raise ZooError(message, layer.target.span, "feed it without `last` or `average`, or leave out `target`")
        if layer.target and layer.target.ahead and layer.name not in per_step:
            message = f"`{layer.name}` has one value per sequence, so it has no next step"
            raise ZooError(message, layer.target.span, "feed it without `last` or `average`, or leave out `next`")
    return {name: replace(layer, per_step=name in per_step) for name, layer in layers.items()}


def side_sources(connection: Connection) -> Iterator[str]:
    """The layers that a connection reads beside its source."""
    if isinstance(connection.delay, str):
        yield connection.delay
    if isinstance(connection.style, Attention) and connection.style.query:
        yield connection.style.query
