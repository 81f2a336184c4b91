"""`nndsl compile`: writes a library, builds a network's kernels, or prints one stage of the compiler."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields

from nndsl.cli import resolve
from nndsl.cli.terminal import say, show
from nndsl.files import write_atomically
from nndsl.graph.ir import Graph, Optimizer, Option
from nndsl.graph.styles import show_shape
from nndsl.syntax import tree

INDENT = "  "


def execute(options: Namespace) -> None:
    if options.output and not options.emit:
        write_library(options)
        return
    spec = resolve.open_spec(options.spec, options)
    if options.output:
        resolve.check_destination(options.output, resolve.files_of(options.spec, spec))
    if options.emit == "tree":
        text = "\n".join(tree_lines(spec.module.file))
    elif options.emit == "graph":
        text = "\n".join(graph_lines(resolve.with_shapes(spec, options.shape).graph))
    else:
        from nndsl.cli import programs

        if not options.emit:
            programs.build_kernels(spec, options)
            return
        text = programs.stage_text(spec, options)
    if options.output:
        write_atomically(options.output, f"{text}\n".encode())
        say(f"wrote {options.output}")
    else:
        show(text)


def write_library(options: Namespace) -> None:
    """A saved model keeps its `?` sizes open, so `--shape` then goes to the library alone."""
    shapes = {}
    if resolve.is_model(options.spec) and not resolve.is_onnx(options.spec):
        shapes, options.shape = dict(options.shape), []
    model = resolve.open_for_export(options)
    settings = {"platform": options.platform, "cpu": options.cpu, "steps": options.steps, "shapes": shapes}
    files = model.export(options.output, read=options.read or None, precision=options.precision, **settings)
    say(f"wrote {', '.join(map(str, files))}")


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
        traits = _traits(
            ports=",".join(c.ports),
            delay="pair" if c.pair_delays else c.delay,
            weight=c.weight,
            transposed=c.transposed,
            synapse=c.synapse and c.synapse.name,
        )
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
