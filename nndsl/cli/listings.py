"""A network as text: the summary of `nndsl check`, and the tree and the graph of `nndsl compile --emit`."""

from collections.abc import Iterator
from dataclasses import fields

from nndsl.cli.terminal import one_line, show, show_table
from nndsl.errors import counted
from nndsl.graph.ir import Connection, Graph, Optimizer, Option
from nndsl.graph.rules import RULES
from nndsl.graph.styles import show_shape as show_shape
from nndsl.syntax import tree

OPEN = "from data"
INDENT = "  "


def show_summary(graph: Graph) -> None:
    rows = [["layer", "cell", "activation", "shape", "weights", "from"]]
    counts = _weight_counts(graph)
    for name, layer in graph.layers.items():
        count = counts[name]
        sources = ", ".join(_source(graph, connection) for connection in graph.arriving(name))
        shape = show_shape(layer.shape) if layer.shape else OPEN
        cell = layer.cell.name + " (backward)" * layer.backward
        rows.append([name, cell, layer.cell.activation or "", shape, OPEN if count is None else f"{count:,}", sources])
    show(one_line(f"{graph.name}: {graph.title}" if graph.title else graph.name) + "\n")
    show_table(rows, [title == "weights" for title in rows[0]])
    known = sum(weight.count or 0 for weight in graph.weights.values())
    fixed = sum(weight.count or 0 for weight in graph.weights.values() if weight.fixed)
    total = f"\ntotal: {counted(len(graph.layers), 'layer')}, {counted(known, 'weight')}"
    total += f" ({fixed:,} not trained)" * bool(fixed)
    show(total + ", and more once the data gives the sizes" * (None in counts.values()))


def summary_as_json(graph: Graph) -> dict[str, object]:
    """A size or a count that waits for data is null."""
    counts = _weight_counts(graph)
    layers = [
        {"name": name, "cell": layer.cell.name, "activation": layer.cell.activation, "shape": layer.shape}
        | {"input": layer.is_input, "output": layer.is_output, "backward": layer.backward, "weights": counts[name]}
        for name, layer in graph.layers.items()
    ]
    keys = ("source", "value", "target", "ports", "style", "delay", "implicit", "symmetric", "fixed", "weight")
    connections = [
        {key: getattr(c, key) for key in keys} | {"style": str(c.style), "teacher_forcing": _is_forced(graph, c)}
        for c in graph.connections
    ]
    weights = [{"key": w.key, "shape": w.shape, "count": w.count, "fixed": w.fixed} for w in graph.weights.values()]
    return {
        "network": graph.name,
        "title": graph.title,
        "sequential": graph.sequential,
        "layers": layers,
        "connections": connections,
        "weights": weights,
        "total_weights": None if None in counts.values() else sum(filter(None, counts.values())),
    }


def _is_forced(graph: Graph, connection: Connection) -> bool:
    """Teacher forcing needs a target: the output's own `target=`, or one that the caller gives to a supervised rule."""
    is_supervised = not graph.train_lines or any(RULES[line.rule].supervised for line in graph.train_lines)
    return connection.teacher_forcing and (is_supervised or graph.layers[connection.source].target is not None)


def _source(graph: Graph, c: Connection) -> str:
    name = c.source + f".{c.value}" * (c.value != "out") + f"@{c.delay}" * bool(c.delay)
    traits = {"implicit loop": c.implicit, "symmetric": c.symmetric, "fixed": c.fixed}
    traits["tied"] = bool(c.weight) and not c.owns_weight
    traits["teacher forcing"] = _is_forced(graph, c)
    return f"{name} ({', '.join([str(c.style), *(trait for trait, holds in traits.items() if holds)])})"


def _weight_counts(graph: Graph) -> dict[str, int | None]:
    """By layer. None for one whose weights wait for data."""
    counts: dict[str, int | None] = dict.fromkeys(graph.layers, 0)
    for weight in graph.weights.values():
        count = counts[weight.layer]
        counts[weight.layer] = None if count is None or weight.count is None else count + weight.count
    return counts


def tree_lines(node: object, label: str = "", depth: int = 0) -> Iterator[str]:
    """A node a line, with its names and numbers; its children follow, indented."""
    match node:
        case tuple():
            for item in node:
                yield from tree_lines(item, label, depth)
        case tree.Name() | tree.Number():
            yield f"{INDENT * depth}{label}{_leaf(node)}"
        case tree.Node():
            parts = {field.name: getattr(node, field.name) for field in fields(node) if field.repr}
            leaves = {name: leaf for name, part in parts.items() if part is not None and (leaf := _leaf(part))}
            yield f"{INDENT * depth}{label}{' '.join([type(node).__name__, *map('='.join, leaves.items())])}"
            for name, part in parts.items():
                if part is not None and name not in leaves:
                    yield from tree_lines(part, f"{name}: ", depth + 1)
        case None:
            yield f"{INDENT * depth}{label}?"


def _leaf(part: object) -> str | None:
    match part:
        case tree.Name(text=text):
            return text
        case tree.Number(value=value):
            return f"{value:.15g}"
    return None if isinstance(part, tree.Node | tuple) else repr(part)


def graph_lines(graph: Graph) -> Iterator[str]:
    yield f"network {graph.name}{_traits(sequential=graph.sequential)}"
    for layer in graph.layers.values():
        target = layer.target and f"{layer.target.layer}+{layer.target.ahead}".removesuffix("+0")
        roles = _traits(input=layer.is_input, output=layer.is_output, per_step=layer.per_step, backward=layer.backward)
        traits = _traits(activation=layer.cell.activation, target=target)
        yield f"layer {layer.name}: {layer.cell.name}{show_shape(layer.shape)}{roles}{traits}"
    for c in graph.connections:
        traits = _traits(ports=",".join(c.ports), delay=c.delay, weight=c.weight, transposed=c.transposed)
        yield f"connection {c.key}: {c.style}{traits}{_traits(symmetric=c.symmetric, implicit=c.implicit)}"
    for weight in graph.weights.values():
        yield f"weight {weight.key}: {weight.kind}{show_shape(weight.shape)}{_traits(fixed=weight.fixed)}"
    for line in graph.train_lines:
        options = {name: _option(value) for name, value in line.options.items()}
        yield f"train {line.rule}{_traits(**options, on=','.join(sorted(line.on or ())))}"


def _option(value: Option) -> str:
    return f"{value.name}({_traits(**value.settings).strip()})" if isinstance(value, Optimizer) else str(value)


def _traits(**traits: object) -> str:
    return "".join(f" {name}" if value is True else f" {name}={value}" for name, value in traits.items() if value)
