"""The programs that run a model: inference, its loss, and generation."""

import math
from collections.abc import Callable, Collection, Sequence

from nndsl.errors import ZooError
from nndsl.graph.flow import side_sources
from nndsl.graph.ir import Graph, Layer
from nndsl.lower.forward import Forward, Mode, one_hot
from nndsl.lower.losses import logits, total_loss
from nndsl.lower.randomness import Draws
from nndsl.lower.shapes import published, reshaped
from nndsl.lower.storage import Storage
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Output, Program, Tensor, reachable
from nndsl.tensor.reductions import Sum
from nndsl.tensor.verifier import verify

LOSS, PRIME_LENGTH, TEMPERATURE = "#loss", "#prime_length", "#temperature"


def inference(storage: Storage, mode: Mode, reads: Sequence[tuple[str, str]]) -> Program:
    """Gives the named values of the named layers, in that order."""
    forward = forward_pass(
        storage, mode, needed_for(storage.directed, [name for name, _ in reads], mode.clamped | mode.unfed)
    )
    layers = forward.graph.layers
    outputs = {
        f"{name}.{value}": published(forward.outward(layers[name], value), layers[name].sizes) for name, value in reads
    }
    return finished(forward, outputs)


def needed_for(graph: Graph, layers: Sequence[str], clamped: Collection[str]) -> set[str]:
    """These layers and all that feeds them, up to the clamped ones."""

    def sources(name: str) -> list[str]:
        return [*graph.networkx.predecessors(name), *(side for c in graph.arriving(name) for side in side_sources(c))]

    return reachable(layers, lambda name: () if name in clamped else sources(name))


def evaluation(storage: Storage, mode: Mode) -> Program:
    """Gives the loss alone."""
    forward = forward_pass(storage, mode)
    return finished(forward, {LOSS: Output(total_loss(forward), ())})


def assessment(storage: Storage, mode: Mode, loss_of: Callable[[Forward], Tensor]) -> Program:
    """Gives the loss, and the first output beside its target."""
    forward = forward_pass(storage, mode)
    loss, output = loss_of(forward), storage.graph.outputs[0]
    sides = {"#value": forward.value(output), "#target": forward.target(output)}
    return finished(forward, {LOSS: Output(loss, ())} | {name: published(x, output.sizes) for name, x in sides.items()})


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
    return finished(forward, outputs)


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
        return reshaped(forward.outward(output), layer.sizes)
    noise = Draws(forward.timeline, f"{output.name}#choice", forward.type(output)).gumbel()
    scores = logits(forward, output) + noise * build.apply(Input(TEMPERATURE, SCALAR))
    winners = scores.map("equal", build.across("max", scores))
    number = build.across("max", winners.where(build.numbering(1, output.sizes[0]), -1.0))
    if is_tokens:
        return number
    return reshaped((number < 0.0).where(math.nan, one_hot(number, output.sizes[0])), layer.sizes)


def forward_pass(
    storage: Storage, mode: Mode, needed: Collection[str] | None = None, penalised: Collection[str] = ()
) -> Forward:
    if mode.streaming:
        check_causal(storage.graph)
    if mode.training:
        _check_carried_targets(storage.graph)
    forward = Forward(storage, mode)
    forward.run(needed, penalised)
    return forward


def _check_carried_targets(graph: Graph) -> None:
    for c in graph.connections:
        output = graph.layers[c.source]
        if not (output.target and c.teacher_forcing) or graph.layers[output.target.layer].is_input:
            continue
        if c.target in needed_for(graph, [output.target.layer], ()):
            message = f"in training this arrow carries the target `{output.target.layer}`, which itself depends on it"
            raise ZooError(message, c.span, f"make it `unforced`, or take the target of `{output.name}` from an input")


def check_causal(graph: Graph) -> None:
    hint = "run it on whole sequences: `model(x)`"
    for layer in graph.layers.values():
        if layer.backward:
            raise ZooError(f"`{layer.name}` runs backward, so this network cannot go step by step", layer.span, hint)
    for c in graph.connections:
        is_timed = all(graph.layers[name].per_step for name in (c.source, *side_sources(c)))
        if graph.layers[c.target].per_step and (c.style.needs_whole_sequence or not is_timed):
            message = f"`{c.target}` looks ahead to the whole sequence, so this network cannot go step by step"
            raise ZooError(message, c.span, hint)


def finished(forward: Forward, outputs: dict[str, Output], updates: dict[str, Tensor] | None = None) -> Program:
    program = forward.build.program(outputs, updates)
    if forward.mode.streaming and any(isinstance(x.primitive, Sum) and x.primitive.time for x in program.tensors):
        hint = "keep it in a `running` value"
        raise ZooError("`batch_mean` looks ahead, so this network cannot go step by step", hint=hint)
    verify(program)
    return program
