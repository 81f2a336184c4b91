"""The programs that a model runs: inference, gradients, a training step, and generation."""

import math
from collections.abc import Collection, Sequence

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, Layer, Weight
from nndsl.graph.shapes import located
from nndsl.graph.styles.base import Style
from nndsl.lower.forward import Forward, Mode, carries_target, one_hot
from nndsl.lower.losses import logits, total_loss
from nndsl.lower.optimizers import Descent
from nndsl.lower.randomness import Draws
from nndsl.lower.shapes import published, reshaped
from nndsl.lower.storage import Storage, variable_name
from nndsl.lower.styles.base import carry, not_yet
from nndsl.tensor.gradient import gradients
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Output, Program, Tensor, reachable
from nndsl.tensor.reductions import Sum
from nndsl.tensor.verifier import verify

LOSS, PRIME_LENGTH, TEMPERATURE = "#loss", "#prime_length", "#temperature"


def check_compilable(graph: Graph) -> None:
    for c in graph.connections:
        with located(c.span):
            if c.symmetric:
                raise not_yet("a symmetric arrow")
            if isinstance(c.delay, str):
                raise not_yet("a delay that an `index` gives")
            if carry.dispatch(type(c.style)) is carry.dispatch(Style):
                raise not_yet(f"`{c.style.name}`")


def inference(storage: Storage, mode: Mode, reads: Sequence[tuple[str, str]]) -> Program:
    """Gives the named values of the named layers, in that order."""
    forward = _forward(storage, mode, needed_for(storage.graph, [name for name, _ in reads], mode.clamped))
    layers = storage.graph.layers
    outputs = {
        f"{name}.{value}": published(forward.value(layers[name], value), layers[name].sizes) for name, value in reads
    }
    return _finished(forward, outputs)


def needed_for(graph: Graph, layers: Sequence[str], clamped: Collection[str]) -> set[str]:
    """These layers and all that feeds them, up to the clamped ones."""
    return reachable(layers, lambda name: () if name in clamped else graph.networkx.predecessors(name))


def trainable(graph: Graph, on: frozenset[str] | None = None) -> list[tuple[Weight, str]]:
    """Each weight and part that learns; with `on`, only those that arrive at these layers."""
    layers = [graph.layers[name] for name in on or ()]
    keys = {c.weight for layer in layers for c in graph.arriving(layer.name)}
    keys |= {layer.weight_key(name) for layer in layers for name in ("bias", *layer.cell.params)}
    weights = (weight for weight in graph.weights.values() if on is None or weight.key in keys)
    return [(weight, name) for weight in weights for name, part in weight.parts.items() if not part.fixed]


def differentiation(storage: Storage, mode: Mode) -> Program:
    """Gives the loss, and its gradient for each trainable variable under that variable's name."""
    forward = _forward(storage, mode)
    loss, parts = total_loss(forward), trainable(storage.graph)
    slopes = gradients(loss, [storage.variable(forward.build, weight.key, part) for weight, part in parts])
    outputs = {
        variable_name(weight.key, part): Output(slope, (slope.type.positions, slope.type.channels))
        for (weight, part), slope in zip(parts, slopes, strict=True)
    }
    return _finished(forward, {LOSS: Output(loss, ())} | outputs)


def evaluation(storage: Storage, mode: Mode) -> Program:
    """Gives the loss alone."""
    forward = _forward(storage, mode)
    return _finished(forward, {LOSS: Output(total_loss(forward), ())})


def training_step(storage: Storage, mode: Mode, descent: Descent, on: frozenset[str] | None) -> Program:
    """Gives the loss, and moves the weights."""
    forward = _forward(storage, mode)
    loss, parts = total_loss(forward), trainable(storage.graph, on)
    variables = [storage.variable(forward.build, weight.key, part) for weight, part in parts]
    updates = dict(forward.updates)
    for (weight, part), variable, slope in zip(
        parts, variables, descent.clipped(gradients(loss, variables)), strict=True
    ):
        updates |= descent.updates(variable_name(weight.key, part), variable, slope, weight.kind == "connection")
    return _finished(forward, {LOSS: Output(loss, ())}, updates)


def generation(storage: Storage) -> Program:
    """Gives each input: the caller's prime, and from then on what the network itself foresaw. It streams."""
    forward = Forward(storage, Mode(streaming=True))
    build, predictors = forward.build, predictors_of(storage.graph)
    primed = forward.timeline.time < build.apply(Input(PRIME_LENGTH, SCALAR))
    foreseen = {}
    for layer, output in predictors:
        assert output.target
        foreseen[layer.name] = build.delay_of_later(output.target.ahead, forward.given(layer).type)
    forward.feedback = {layer.name: primed.where(forward.given(layer), foreseen[layer.name]) for layer, _ in predictors}
    check_causal(storage.graph)
    forward.run()
    outputs = {}
    for layer, output in predictors:
        foreseen[layer.name].operands = (_chosen(forward, layer, output),)
        shape = () if layer.cell.encoding == "tokens" else layer.sizes
        outputs[layer.name] = published(forward.feedback[layer.name], shape)
    return _finished(forward, outputs)


def predictors_of(graph: Graph) -> list[tuple[Layer, Layer]]:
    """Each input, with the output that looks the fewest steps ahead at it."""
    ahead = [(output.target.ahead, output.target.layer, output) for output in graph.outputs if output.target]
    nearest = {name: output for steps, name, output in sorted(ahead, key=lambda entry: -entry[0]) if steps}
    if not graph.inputs:
        raise ZooError("`generate` feeds an output back to an input, and this network has no input")
    for layer in graph.inputs:
        if layer.name not in nearest:
            hint = f"give an output `target=next({layer.name})`"
            raise ZooError(f"cannot generate: no output foresees the input `{layer.name}`", layer.span, hint)
    return [(layer, nearest[layer.name]) for layer in graph.inputs]


def _chosen(forward: Forward, layer: Layer, output: Layer) -> Tensor:
    """The input's next value: the output itself, or a class drawn from it. NaN scores give the token -1."""
    build, is_tokens = forward.build, layer.cell.encoding == "tokens"
    if not is_tokens and output.cell.final_function != "softmax":
        return reshaped(forward.value(output), layer.sizes)
    noise = Draws(forward.timeline, f"{output.name}#choice", forward.type(output)).gumbel()
    scores = logits(forward, output) + noise * build.apply(Input(TEMPERATURE, SCALAR))
    winners = scores.map("equal", build.across("max", scores))
    number = build.across("max", winners.where(build.numbering(1, output.sizes[0]), -1.0))
    if is_tokens:
        return number
    return reshaped((number < 0.0).where(math.nan, one_hot(number, output.sizes[0])), layer.sizes)


def _forward(storage: Storage, mode: Mode, needed: Collection[str] | None = None) -> Forward:
    if mode.streaming:
        check_causal(storage.graph)
    if mode.training:
        _check_carried_targets(storage.graph)
    forward = Forward(storage, mode)
    forward.run(needed)
    return forward


def _check_carried_targets(graph: Graph) -> None:
    for c in graph.connections:
        output = graph.layers[c.source]
        if not (output.target and carries_target(c, output)) or graph.layers[output.target.layer].is_input:
            continue
        if c.target in needed_for(graph, [output.target.layer], ()):
            message = f"in training this arrow carries the target `{output.target.layer}`, which itself depends on it"
            raise ZooError(message, c.span, f"take the target of `{output.name}` from an input")


def check_causal(graph: Graph) -> None:
    hint = "run it on whole sequences: `model(x)`"
    for layer in graph.layers.values():
        if layer.backward:
            raise ZooError(f"`{layer.name}` runs backward, so this network cannot go step by step", layer.span, hint)
    for c in graph.connections:
        if graph.layers[c.target].per_step and (c.style.ends_time or not graph.layers[c.source].per_step):
            message = f"`{c.target}` looks ahead to the whole sequence, so this network cannot go step by step"
            raise ZooError(message, c.span, hint)


def _finished(forward: Forward, outputs: dict[str, Output], updates: dict[str, Tensor] | None = None) -> Program:
    program = forward.build.program(outputs, updates)
    if forward.mode.streaming and any(isinstance(x.primitive, Sum) and x.primitive.time for x in program.tensors):
        hint = "keep it in a `running` value"
        raise ZooError("`batch_mean` looks ahead, so this network cannot go step by step", hint=hint)
    verify(program)
    return program
