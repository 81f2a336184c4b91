"""What the rules that take small steps share: which weights learn, and a step down a slope."""

from collections.abc import Callable, Iterable, Sequence

from nndsl.errors import ZooError, listing
from nndsl.graph.ir import Graph, Layer, Stage, Weight
from nndsl.lower.forward import Forward
from nndsl.lower.optimizers import Descent
from nndsl.lower.programs import LOSS, finished
from nndsl.lower.storage import variable_name
from nndsl.tensor.gradient import gradients
from nndsl.tensor.program import Output, Program, Tensor

Parts = Sequence[tuple[Weight, str]]


def misfit(stage: Stage, reason: str, hint: str | None = None) -> ZooError:
    return ZooError(f"`{stage.rule}` does not fit this network: {reason}", stage.span, hint)


def no_weight(stage: Stage) -> ZooError:
    message, hint = "there is no weight to train", "a `fixed` weight is never trained"
    if stage.on is not None:
        message += f" at {listing(sorted(stage.on))}"
        hint = f"`on` names where weights arrive, which in a stack is their upper layer; {hint}"
    return ZooError(message, stage.span, hint)


def inner_backfed_hint(layers: Iterable[Layer]) -> str | None:
    """For one who wonders why a `backfed` layer takes no data."""
    inner = (layer.name for layer in layers if layer.block and {"input", "output"} <= layer.cell.roles)
    return next((f"`{name}` is in an inner network, and only the outermost one takes data" for name in inner), None)


def arrives_at(graph: Graph, layers: Sequence[str]) -> Callable[[Weight], bool]:
    keys = {c.weight for name in layers for c in graph.arriving(name)}
    keys |= {graph.layers[name].weight_key(own) for name in layers for own in ("bias", *graph.layers[name].cell.params)}
    return lambda weight: weight.owner in keys


def trainable(graph: Graph, on: frozenset[str] | None = None) -> Parts:
    """Each weight and part that learns; with `on`, only those that arrive at these layers."""
    weights = graph.weights.values() if on is None else filter(arrives_at(graph, list(on)), graph.weights.values())
    return [(weight, name) for weight in weights for name, part in weight.parts.items() if not part.fixed]


def is_direct(graph: Graph, weight: Weight) -> bool:
    """Whether it joins an input straight to an output, and so is part of a linear model."""
    c = weight.connection
    return c is not None and graph.layers[c.source].is_input and graph.layers[c.target].is_output


def variables_of(forward: Forward, parts: Parts) -> list[Tensor]:
    return [forward.storage.variable(forward.build, weight.key, part) for weight, part in parts]


def descended(forward: Forward, descent: Descent, parts: Parts, slopes: list[Tensor]) -> dict[str, Tensor]:
    """The new values of these weights, and of what the optimizer remembers of them."""
    updates: dict[str, Tensor] = {}
    for (weight, part), variable, slope in zip(
        parts, variables_of(forward, parts), descent.clipped(slopes), strict=True
    ):
        name = variable_name(weight.key, part)
        updates |= descent.updates(name, variable, slope, weight.kind == "connection", is_direct(forward.graph, weight))
    return updates


def step_down(forward: Forward, descent: Descent, parts: Parts, objective: Tensor, reported: Tensor) -> Program:
    """Moves the weights down the `objective`, and gives `reported` as the loss."""
    updates = descended(forward, descent, parts, gradients(objective, variables_of(forward, parts)))
    return finished(forward, {LOSS: Output(reported, ())}, forward.updates | updates)
