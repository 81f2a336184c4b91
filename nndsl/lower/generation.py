"""The program of `generate`: a stream with one more cycle, from each forecast back to its input."""

import math

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.validation import check_causal
from nndsl.lower.axes import as_output, reshaped
from nndsl.lower.forward import Forward, Mode, one_hot
from nndsl.lower.losses import logits
from nndsl.lower.programs import verified_program
from nndsl.lower.randomness import RandomStream
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Program, Tensor

PRIME_LENGTH = "#prime_length"
TEMPERATURE = "#temperature"


def generation(layout: WeightLayout) -> Program:
    """Autoregression, as a stream. Gives each input: the caller's prime, and then the network's own predictions."""
    forward = Forward(layout, Mode(streaming=True))
    build = forward.build
    predictors = predictors_of(layout.graph)
    primed = forward.time_axis.time < build.apply(Input(PRIME_LENGTH, SCALAR))
    predicted = {x.name: build.delay_of_later(output.ahead, forward.given(x).type) for x, output in predictors}
    forward.feedback = {x.name: primed.where(forward.given(x), predicted[x.name]) for x, _ in predictors}
    check_causal(layout.graph)
    forward.run()
    outputs = {}
    for layer, output in predictors:
        predicted[layer.name].operands = (_next_input(forward, layer, output),)
        shape = () if layer.cell.encoding == "tokens" else layer.sizes
        outputs[layer.name] = as_output(forward.feedback[layer.name], shape)
    return verified_program(forward, outputs)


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


def _next_input(forward: Forward, layer: Layer, output: Layer) -> Tensor:
    """The output itself, or a class drawn from it by the Gumbel-max trick. NaN scores give the token -1."""
    build = forward.build
    is_tokens = layer.cell.encoding == "tokens"
    if not is_tokens and output.cell.final_function != "softmax":
        return reshaped(forward.outward(output), layer.sizes)
    noise = RandomStream(forward.time_axis, f"{output.name}#choice", forward.type(output)).gumbel()
    scores = logits(forward, output) + noise * build.apply(Input(TEMPERATURE, SCALAR))
    winners = scores.map("equal", build.across("max", scores))
    number = build.across("max", winners.where(build.numbering(1, output.sizes[0]), -1.0))
    if is_tokens:
        return number
    return reshaped((number < 0.0).where(math.nan, one_hot(number, output.sizes[0])), layer.sizes)
