"""Refuses to train a weight that matters to the loss, but that a threshold cuts off from every gradient."""

from nndsl.graph.expressions import COMPARISONS, Apply, walk
from nndsl.graph.ir import Graph, Layer, TrainLine
from nndsl.graph.rules import RULES
from nndsl.lower.forward import Forward
from nndsl.tensor.gradient import differentiable_operands, felt_by
from nndsl.tensor.program import Tensor, ancestors, reachable, users_of
from nndsl.training.rules.common import WeightParts, misfit, variables_of

SURROGATES = dict.fromkeys(COMPARISONS, "`spike(v - 1)` is `v > 1`, with a surrogate gradient") | {
    "where": "`spike(v) * a + (1 - spike(v)) * b` is `where(v > 0, a, b)`, with a surrogate gradient",
    "bernoulli": "`spike(p - uniform())` is `bernoulli(p)`, with a surrogate gradient",
    "floor": "a sum of steps such as `spike(v - 1) + spike(v - 2)` has a surrogate gradient",
}
"""The functions whose derivative is 0 wherever it exists, and what to write in their place."""


def has_thresholds(graph: Graph) -> bool:
    losses = walk(layer.loss for layer in graph.outputs if layer.loss is not None)
    return any(layer.cell.uses("index", *SURROGATES) for layer in graph.layers.values()) or any(
        isinstance(part, Apply) and part.function in SURROGATES for part in losses
    )


def check_reached(forward: Forward, line: TrainLine, loss: Tensor, parts: WeightParts) -> None:
    """Passes over a layer that another of the spec's rules trains: its weights are meant to stay as that left them."""
    felt = felt_by(loss)
    reached = reachable([loss], differentiable_operands)
    for (weight, port), variable in zip(parts, variables_of(forward, parts), strict=True):
        layer = forward.graph.layers[weight.layer]
        if variable in felt and variable not in reached and not _learns_otherwise(forward.layout.graph, layer):
            cause, surrogate = _threshold(forward, _ends_of_gradient(variable, loss, reached))
            name = f"`{weight.key}`" + f" at the port `{port}`" * (len(weight.parts) > 1)
            hint = f"{surrogate}; or leave the weight as it is, with `fixed` or `on=[...]`"
            raise misfit(line, f"no gradient reaches {name}, since {cause} has no slope", hint)


def _ends_of_gradient(variable: Tensor, loss: Tensor, reached: set[Tensor]) -> set[Tensor]:
    """Where backpropagation stops: on each path from the variable to the loss, the first tensor that it `reached`."""
    users = users_of(ancestors([loss]))
    return reached & reachable([variable], lambda tensor: () if tensor in reached else users[tensor])


def _threshold(forward: Forward, among: set[Tensor]) -> tuple[str, str]:
    """The first whose result is among these tensors, as the spec wrote it, and its surrogate."""
    for layer in forward.graph.layers.values():
        known = forward.equations(layer).known
        terms = [term for term in known if isinstance(term, Apply)]
        for term in terms:
            if term.function in SURROGATES and known[term] in among:
                calls = (call.written for call in terms if call.written and term in (call, *call.arguments))
                return f"`{next(calls, term).function}` in `{layer.name}`", SURROGATES[term.function]
    if indexed := [layer.name for layer in forward.graph.layers.values() if layer.cell.uses("index")]:
        return f"an index in `{indexed[0]}`", "average over the axis instead, with weights from a `softmax`"
    return "a threshold in the loss", SURROGATES[">"]


def _learns_otherwise(graph: Graph, layer: Layer) -> bool:
    """Whether one of the spec's rules that needs no gradient from the loss can train the layer."""
    is_trained_by = {
        "any": True,
        "centres": any(c.style.name == "distance" for c in graph.arriving(layer.name)),
        "symmetric": graph.group_of(layer.name) is not None,
        "plastic": any(c.synapse for c in graph.arriving(layer.name)),
        "outputs": layer.is_output,
        "hidden": not layer.is_output,
    }
    return any(line.covers(layer.name) and is_trained_by.get(RULES[line.rule].trains) for line in graph.train_lines)
