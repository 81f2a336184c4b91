"""Checks how values flow: that every layer is fed and used, that cycles have delays, and what runs per step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import networkx as nx

from nndsl.errors import ZooError, listing
from nndsl.graph.ir import Connection, Layer, Signal, Stage
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.dense import Distance
from nndsl.graph.terms import Read, walk

Layers = Mapping[str, Layer]


def check_fed_and_used(layers: Layers, connections: Sequence[Connection], stages: Sequence[Stage]) -> None:
    fed = {c.target for c in connections if c.source != c.target}
    used = {c.source for c in connections if c.source != c.target}
    used.update(layer.target.layer for layer in layers.values() if layer.target)
    used.update(name for stage in stages for name in stage.uses)
    maps_itself = any(stage.rule == "kohonen" for stage in stages)
    for c in connections:
        used.update(_side_sources(c))
        if c.symmetric:
            fed.add(c.source)
            used.update((c.source, c.target))
        if maps_itself and isinstance(c.style, Distance):
            used.add(c.target)
        if isinstance(c.delay, str) and layers[c.delay].cell.encoding != "index":
            raise ZooError(f"`{c.delay}` is no `index` input, so it cannot give a delay", c.span)
        if layers[c.target].is_input and not layers[c.target].is_output and not c.symmetric:
            raise ZooError(f"`{c.target}` is an input, so no arrow can feed it", c.span)
    for layer in layers.values():
        if layer.cell.ports and not layer.is_input and layer.name not in fed:
            raise ZooError(f"nothing feeds `{layer.name}`", layer.span, f"add an arrow: `... -> {layer.name}`")
    for layer in layers.values():
        if not layer.is_output and layer.name not in used:
            hint = f"add an arrow, `{layer.name} -> ...`, or make it an `output`"
            raise ZooError(f"nothing uses `{layer.name}`", layer.span, hint)


def is_sequential(layers: Layers, connections: Sequence[Connection]) -> bool:
    return any(c.delay or c.style.over_time for c in connections) or any(
        layer.cell.keeps_time or (layer.target and layer.target.ahead) for layer in layers.values()
    )


def mark_per_step(layers: Layers, connections: Sequence[Connection]) -> dict[str, Layer]:
    """In a sequential network, all runs per step but what is fed through `last` and `average` alone."""
    spread = nx.DiGraph((c.source, c.target) for c in connections if not c.style.ends_time)
    start = object()
    spread.add_node(start)
    spread.add_edges_from((start, c.target) for c in connections if c.delay and not c.style.ends_time)
    for layer in layers.values():
        if layer.is_input or not layer.cell.ports or layer.cell.keeps_time:
            spread.add_edge(start, layer.name)
    per_step = nx.descendants(spread, start)
    for c in connections:
        if c.style.over_time and c.source not in per_step:
            raise ZooError(f"`{c.style.name}` runs over time, but `{c.source}` has one value per sequence", c.span)
    for layer in layers.values():
        if layer.target and layer.name not in per_step and layer.target.layer in per_step:
            message = f"`{layer.name}` has one value per sequence, but its target has one per step"
            raise ZooError(message, layer.target.span)
    return {name: replace(layer, per_step=name in per_step) for name, layer in layers.items()}


def order_signals(layers: Layers, connections: Sequence[Connection]) -> tuple[Signal, ...]:
    """Every signal after those that it needs in the same step. Refuses the cycles that cannot run."""
    flow = nx.MultiDiGraph()
    for layer in layers.values():
        flow.add_nodes_from(Signal(layer.name, "value", name) for name in layer.cell.values)
        flow.add_edges_from(_cell_edges(layer))
    for c in connections:
        if not c.symmetric:
            kind = "loop" if c.source == c.target else "feed"
            sources = [Signal(c.source, "value", c.value), *(Signal(s, "value", "out") for s in _side_sources(c))]
            for port in c.ports:
                for source in sources:
                    delayed = bool(c.delay) and source is sources[0]
                    whole = c.style.ends_time
                    flow.add_edge(source, Signal(c.target, kind, port), delayed=delayed, whole=whole, span=c.span)
    now = nx.DiGraph()
    now.add_nodes_from(flow)
    now.add_edges_from((a, b, edge) for a, b, edge in flow.edges(data=True) if not edge["delayed"])
    try:
        order = tuple(nx.topological_sort(now))
    except nx.NetworkXUnfeasible:
        raise _undelayed_cycle(now) from None
    for group in nx.strongly_connected_components(flow):
        _check_recurrence(flow, group, layers)
    return order


def _side_sources(connection: Connection) -> Iterator[str]:
    if isinstance(connection.delay, str):
        yield connection.delay
    if isinstance(connection.style, Attention) and connection.style.query:
        yield connection.style.query


def _cell_edges(layer: Layer) -> Iterator[tuple[Signal, Signal, dict[str, object]]]:
    def edge(source: Signal, target: Signal, delayed: bool, whole: bool) -> tuple[Signal, Signal, dict[str, object]]:
        return source, target, {"delayed": delayed, "whole": whole, "span": layer.span}

    for port in layer.cell.ports:
        yield edge(Signal(layer.name, "feed", port), Signal(layer.name, "port", port), False, False)
        yield edge(Signal(layer.name, "loop", port), Signal(layer.name, "port", port), False, False)
    for name, term in layer.cell.values.items():
        averaged = set(walk(p for p in walk([term]) if not isinstance(p, Read) and p.function == "batch_mean"))
        for read in walk([term]):
            if isinstance(read, Read) and read.kind not in ("param", "context"):
                source = Signal(layer.name, read.kind, read.name)
                yield edge(source, Signal(layer.name, "value", name), bool(read.delay), read in averaged)


def _undelayed_cycle(now: nx.DiGraph) -> ZooError:
    group = next(g for g in nx.strongly_connected_components(now) if len(g) > 1 or now.has_edge(*g, *g))
    first = next(signal for signal in now if signal in group)
    cycle = nx.find_cycle(now.subgraph(group), first)
    span = max((now.edges[edge]["span"] for edge in cycle if edge[0].kind == "value" and edge[1].kind != "value"),
               key=lambda span: span.start, default=None)  # fmt: skip
    if span is None:
        names = [source.name for source, _ in cycle]
        message = f"in `{first.layer}`, {listing(names)} cannot be worked out: each needs itself"
        return ZooError(message, now.edges[cycle[0]]["span"], f"for its value one step ago, write `{names[0]}@1`")
    names = list(dict.fromkeys(source.layer for source, _ in cycle))
    shown = " -> ".join([*(names if len(names) < 12 else [*names[:10], "..."]), names[0]])
    return ZooError(f"this cycle has no delay: {shown}", span, "make one of its arrows `-[delayed]->`")


def _check_recurrence(flow: nx.MultiDiGraph, group: set[Signal], layers: Layers) -> None:
    edges = [(target, edge) for _, target, edge in flow.out_edges(sorted(group), data=True) if target in group]
    for _, edge in edges:
        if edge["whole"]:
            message = "this needs the whole sequence or batch, so it cannot be part of a recurrent cycle"
            raise ZooError(message, edge["span"], "`last`, `average` and `batch_mean` must come before or after it")
    directions = {layers[target.layer].backward: layers[target.layer] for target, edge in edges if edge["delayed"]}
    if len(directions) > 1:
        message = f"`{directions[True].name}` runs backward and `{directions[False].name}` forward, in one cycle"
        raise ZooError(message, directions[True].span, "give all the layers of a cycle the same `backward=`")
