"""A network as text: its syntax tree and its graph, as `nndsl compile --emit` prints them."""

from collections.abc import Iterator
from dataclasses import fields

from nndsl.graph.ir import Graph, Optimizer, Option
from nndsl.graph.styles import show_shape
from nndsl.syntax import tree

INDENT = "  "


def tree_lines(node: object, label: str = "", depth: int = 0) -> Iterator[str]:
    """A line for each node, with its names and numbers. Its children follow, indented."""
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
