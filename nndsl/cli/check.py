"""`nndsl check`: the table of a network's layers."""

from argparse import Namespace
from collections.abc import Iterable

from nndsl.cli.opening import open_spec, with_shapes
from nndsl.cli.terminal import one_line, show, show_json, show_table
from nndsl.errors import counted
from nndsl.graph.ir import Connection, Graph, Layer, Weight
from nndsl.graph.stages import SUPERVISED
from nndsl.graph.styles.base import show as show_shape

OPEN = "from data"


def execute(options: Namespace) -> None:
    graph = with_shapes(open_spec(options.spec, options), options.shape).graph
    weights: dict[str, list[Weight]] = {name: [] for name in graph.layers}
    for weight in graph.weights.values():
        weights[weight.layer].append(weight)
    if options.json:
        show_json(_described(graph, weights))
        return
    rows = [["layer", "cell", "activation", "shape", "weights", "from"]]
    rows += [_row(graph, layer, weights[name]) for name, layer in graph.layers.items()]
    show(one_line(f"{graph.name}: {graph.title}" if graph.title else graph.name) + "\n")
    show_table(rows, [title == "weights" for title in rows[0]])
    show(f"\n{_total(graph)}")


def _described(graph: Graph, weights: dict[str, list[Weight]]) -> dict[str, object]:
    """What waits for data is null."""
    layers = [
        {"name": name, "cell": layer.cell.name, "activation": layer.cell.activation, "shape": layer.shape}
        | {
            "input": layer.is_input,
            "output": layer.is_output,
            "backward": layer.backward,
            "weights": _count(weights[name]),
        }
        for name, layer in graph.layers.items()
    ]
    connections = [
        {
            "source": c.source,
            "value": c.value,
            "target": c.target,
            "ports": c.ports,
            "style": str(c.style),
            "delay": c.delay,
        }
        | {"implicit": c.implicit, "symmetric": c.symmetric, "fixed": c.fixed, "weight": c.weight}
        | {"teacher_forcing": _is_forced(graph, c)}
        for c in graph.connections
    ]
    return {
        "network": graph.name,
        "title": graph.title,
        "sequential": graph.sequential,
        "layers": layers,
        "connections": connections,
        "weights": [
            {"key": w.key, "shape": w.shape, "count": w.count, "fixed": w.fixed} for w in graph.weights.values()
        ],
        "total_weights": _count(graph.weights.values()),
    }


def _row(graph: Graph, layer: Layer, weights: list[Weight]) -> list[str]:
    count = _count(weights)
    sources = ", ".join(_source(graph, connection) for connection in graph.arriving(layer.name))
    shape = show_shape(layer.shape) if layer.shape else OPEN
    cell = layer.cell.name + " (backward)" * layer.backward
    return [layer.name, cell, layer.cell.activation or "", shape, OPEN if count is None else f"{count:,}", sources]


def _is_forced(graph: Graph, connection: Connection) -> bool:
    """Teacher forcing needs a target: the output's own `target=`, or one that the caller gives to a supervised rule."""
    is_supervised = not graph.stages or any(stage.rule in SUPERVISED for stage in graph.stages)
    return connection.teacher_forcing and (is_supervised or graph.layers[connection.source].target is not None)


def _source(graph: Graph, c: Connection) -> str:
    name = c.source + f".{c.value}" * (c.value != "out") + f"@{c.delay}" * bool(c.delay)
    traits = {"implicit loop": c.implicit, "symmetric": c.symmetric, "fixed": c.fixed}
    traits["tied"] = bool(c.weight) and not c.owns_weight
    traits["teacher forcing"] = _is_forced(graph, c)
    return f"{name} ({', '.join([str(c.style), *(trait for trait, holds in traits.items() if holds)])})"


def _count(weights: Iterable[Weight]) -> int | None:
    counts = [weight.count for weight in weights]
    return None if None in counts else sum(filter(None, counts))


def _total(graph: Graph) -> str:
    weights = graph.weights.values()
    known, fixed = sum(w.count or 0 for w in weights), sum(w.count or 0 for w in weights if w.fixed)
    total = f"total: {counted(len(graph.layers), 'layer')}, {counted(known, 'weight')}"
    total += f" ({fixed:,} not trained)" * bool(fixed)
    return total + ", and more once the data gives the sizes" * (_count(weights) is None)
