"""Refuses to train a weight that matters to the loss, but that a threshold cuts off from every gradient."""

from collections.abc import Callable

from nndsl.graph.ir import Graph, Layer, Stage
from nndsl.graph.responses import COMPARISONS
from nndsl.graph.terms import Apply, walk
from nndsl.lower.forward import Forward
from nndsl.lower.rules.descent import Parts, misfit, variables_of
from nndsl.tensor.gradient import differentiable_operands, felt_by
from nndsl.tensor.program import Tensor, ancestors, reachable, users_of

SURROGATES = dict.fromkeys(COMPARISONS, "`spike(v - 1)` is `v > 1`, with a surrogate gradient") | {
    "where": "`spike(v) * a + (1 - spike(v)) * b` is `where(v > 0, a, b)`, with a surrogate gradient",
    "bernoulli": "`spike(p - uniform())` is `bernoulli(p)`, with a surrogate gradient",
    "floor": "a sum of steps such as `spike(v - 1) + spike(v - 2)` has a surrogate gradient",
}
"""The functions whose slope is 0 wherever they have one, and what to write in their place."""


def has_thresholds(graph: Graph) -> bool:
    losses = walk(layer.loss for layer in graph.outputs if layer.loss is not None)
    return any(layer.cell.uses(*SURROGATES) for layer in graph.layers.values()) or any(
        isinstance(part, Apply) and part.function in SURROGATES for part in losses
    )


def check_reached(forward: Forward, stage: Stage, loss: Tensor, parts: Parts) -> None:
    """Passes over a layer that another of the spec's rules trains: its weights are meant to stay as that left them."""
    felt = felt_by(loss)
    reached = reachable([loss], differentiable_operands)
    learns_otherwise = _learns_otherwise(forward.storage.graph)
    for (weight, port), variable in zip(parts, variables_of(forward, parts), strict=True):
        if variable in felt and variable not in reached and not learns_otherwise(forward.graph.layers[weight.layer]):
            cause, surrogate = _threshold(forward, _ends_of_gradient(variable, loss, reached))
            name = f"`{weight.key}`" + f" at the port `{port}`" * (len(weight.parts) > 1)
            hint = f"{surrogate}; or leave the weight as it is, with `fixed` or `on=[...]`"
            raise misfit(stage, f"no gradient reaches {name}, since {cause} has no slope", hint)


def _ends_of_gradient(variable: Tensor, loss: Tensor, reached: set[Tensor]) -> set[Tensor]:
    """On each way from the variable to the loss, the first tensor that a gradient has `reached`."""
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
    return "a threshold in the loss", SURROGATES[">"]


def _learns_otherwise(graph: Graph) -> Callable[[Layer], bool]:
    def can_train(rule: str, layer: Layer) -> bool:
        match rule:
            case "kohonen" | "kmeans":
                return any(c.style.name == "distance" for c in graph.arriving(layer.name))
            case "cd" | "hebb":
                return graph.group_of(layer.name) is not None
            case "perceptron" | "ridge" | "count":
                return layer.is_output
        return rule == "layerwise" and not layer.is_output

    return lambda layer: any(other.covers(layer.name) and can_train(other.rule, layer) for other in graph.stages)
