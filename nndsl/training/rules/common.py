"""What the rules share: their errors, the choice of the weights that learn, and the program of a gradient step."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nndsl.errors import ZooError, listing
from nndsl.graph.ir import Connection, Graph, Layer, TrainLine, Weight
from nndsl.graph.styles import Distance
from nndsl.lower.forward import Forward
from nndsl.lower.programs import LOSS, needed_for, verified_program
from nndsl.lower.variables import WeightLayout, variable_name
from nndsl.tensor.gradient import gradients
from nndsl.tensor.program import Output, Program, Tensor
from nndsl.training.optimizers import OptimizerStep

WeightParts = Sequence[tuple[Weight, str]]
"""Pairs of a weight and the name of a part: the matrix for one port."""


def misfit(line: TrainLine, reason: str, hint: str | None = None) -> ZooError:
    """The error for a rule that cannot train this network."""
    return ZooError(f"`{line.rule}` does not fit this network: {reason}", line.span, hint)


def no_weight(line: TrainLine) -> ZooError:
    message = "there is no weight to train"
    hint = "a `fixed` weight is never trained"
    if line.on is not None:
        message += f" at {listing(sorted(line.on))}"
        hint = f"`on` names where weights arrive, which in a stack is their upper layer; {hint}"
    return ZooError(message, line.span, hint)


def check_unit_for_unit(line: TrainLine, layer: Layer, port: str) -> None:
    """For a rule that takes each sum at the port to be that of one unit of the layer."""
    cell = layer.cell
    if (axes := cell.public_axes(port)) != cell.public_axes("out"):
        reason = (
            f"it needs a sum for each unit of `{layer.name}`, but the port `{port}` has the axes [{', '.join(axes)}]"
        )
        raise misfit(line, reason, "give the port the axes of `out`, or train by `backprop`")


def inner_backfed_hint(layers: Iterable[Layer]) -> str | None:
    """Explains why a `backfed` layer among these takes no data, if one does not."""
    inner = (layer.name for layer in layers if layer.block and {"input", "output"} <= layer.cell.roles)
    return next((f"`{name}` is in an inner network, and only the outermost one takes data" for name in inner), None)


def arrives_at(graph: Graph, layers: Sequence[str]) -> Callable[[Weight], bool]:
    """A test for whether a weight belongs to these layers: that of an incoming arrow, a bias or a parameter."""
    keys = {c.weight for name in layers for c in graph.arriving(name)}
    keys |= {graph.layers[name].weight_key(own) for name in layers for own in ("bias", *graph.layers[name].cell.params)}
    return lambda weight: weight.owner in keys


def trainable(graph: Graph, on: frozenset[str] | None = None) -> WeightParts:
    """Each weight and part that learns; with `on`, only those that arrive at these layers."""
    weights = graph.weights.values() if on is None else filter(arrives_at(graph, list(on)), graph.weights.values())
    return [(weight, name) for weight in weights for name, part in weight.parts.items() if not part.fixed]


def is_direct(graph: Graph, weight: Weight) -> bool:
    """Whether it joins an input straight to an output, and so is part of a linear model."""
    c = weight.connection
    return c is not None and graph.layers[c.source].is_input and graph.layers[c.target].is_output


def variables_of(forward: Forward, parts: WeightParts) -> list[Tensor]:
    return [forward.layout.variable(forward.build, weight.key, part) for weight, part in parts]


def weight_updates(
    forward: Forward, optimizer: OptimizerStep, parts: WeightParts, grads: list[Tensor]
) -> dict[str, Tensor]:
    """The new values of these weights and of their optimizer slots, by variable name."""
    updates: dict[str, Tensor] = {}
    variables = variables_of(forward, parts)
    for (weight, part), variable, gradient in zip(parts, variables, optimizer.clipped(grads), strict=True):
        name = variable_name(weight.key, part)
        decays = weight.kind == "connection"
        updates |= optimizer.updates(name, variable, gradient, decays, is_direct(forward.graph, weight))
        updates[name] = projected(forward.layout, weight, name, updates[name])
    return updates


def projected(layout: WeightLayout, weight: Weight, variable: str, value: Tensor) -> Tensor:
    """One of a weight's variables, clipped to its `within`. Padding, and a lateral weight's diagonal, stay 0."""
    if not weight.within:
        return value
    low, high = weight.within
    clipped = value.map("maximum", low).map("minimum", high)
    if low <= 0 <= high:
        return clipped
    exists = np.ones(layout.entry_count(weight.key), bool)
    if weight.is_lateral and weight.shape and weight.key not in layout.patterns:
        exists[:: weight.shape[0] + 1] = False
    mask = layout.split(weight.key, exists)[variable]
    return clipped if mask.all() else value.builder.constant(mask).where(clipped, 0.0)


def descent_program(
    forward: Forward, optimizer: OptimizerStep, parts: WeightParts, objective: Tensor, reported: Tensor
) -> Program:
    """One gradient step on `objective`. The program's output is the `reported` loss."""
    updates = weight_updates(forward, optimizer, parts, gradients(objective, variables_of(forward, parts)))
    return verified_program(forward, {LOSS: Output(reported, ())}, forward.updates | updates)


def check_outputs_are_fed(graph: Graph, line: TrainLine) -> None:
    """A supervised rule needs a one-way path to each output that it trains."""
    for output in graph.outputs:
        if line.covers(output.name) and (group := graph.group_of(output.name)) and not group.is_stack:
            reason = f"the output `{output.name}` settles, and no target is learned through settling"
            raise misfit(line, reason, "read the group by a one-way arrow, or make it `backfed` and use `cd`")


def centre_arrows(graph: Graph, line: TrainLine) -> list[Connection]:
    """The `distance` arrows whose centres the line places, each after those that feed it."""
    arrows = [c for c in graph.connections if isinstance(c.style, Distance) and line.covers(c.target)]
    if not arrows:
        where = "it has no `distance` arrow" if line.on is None else "no `distance` arrow reaches the layers of `on`"
        raise misfit(line, f"it places centres, and {where}", "write `-[distance]->`")
    for c in arrows:
        if len(c.ports) > 1 or c.transposed or c.delay:
            reason = f"`{c.key}` is delayed or transposed, or reaches several ports"
            raise misfit(line, reason, "it needs one centre for each unit")
        check_unit_for_unit(line, graph.layers[c.target], c.ports[0])
    if not (arrows := [c for c in arrows if c.weight and not graph.weights[c.weight].fixed]):
        raise no_weight(line)
    return sorted(arrows, key=lambda c: len(needed_for(graph, [c.source], ())))
