"""The programs of `generate`.

In a *closed loop*, a stream has one more cycle, from each forecast back to its input. One call then makes many steps,
but takes the prime step by step too. In an *open loop* the caller feeds the forecasts back. The network is then a plain
stream, which takes the prime in blocks (prefill), and its head runs only for the steps whose forecasts are wanted.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.validation import check_causal
from nndsl.lower.axes import TimeAxis, as_output, reshaped, type_of
from nndsl.lower.forward import Forward, Mode, one_hot
from nndsl.lower.losses import logits
from nndsl.lower.programs import forward_pass
from nndsl.lower.randomness import RandomStream
from nndsl.lower.streaming import StreamPrograms, split_at_state, stream_programs
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Output, Program, Tensor
from nndsl.tensor.verifier import verify

PRIME_LENGTH = "#prime_length"
TEMPERATURE = "#temperature"
TOP_K = "#top_k"
TOP_P = "#top_p"
GREEDY = "#greedy"  # among the cuts, it keeps the likeliest class alone, and so needs no noise
FORECAST = "#forecast:"
COLDEST = 1e-30  # stands for a temperature of 0 in a division
EXPONENT_BITS = 7  # gaps between scores are told apart from 2**-64 to 2**64
MANTISSA_BITS = 23  # those of float32


def closed_loop(layout: WeightLayout, mode: Mode, given: frozenset[str], cuts: frozenset[str]) -> StreamPrograms:
    """Autoregression, as a stream. Gives each input: the caller's prime, and then the network's own predictions.

    The `given` inputs are the caller's at every step, and are left out. `cuts` may hold `TOP_K` and `TOP_P`.
    """
    forward = Forward(layout, mode)
    build = forward.build
    predictors = predictors_of(layout.graph, given)
    primed = forward.time_axis.time < build.apply(Input(PRIME_LENGTH, SCALAR))
    predicted = {x.name: build.delay_of_later(output.ahead, forward.given(x).type) for x, output in predictors}
    forward.feedback = {x.name: primed.where(forward.given(x), predicted[x.name]) for x, _ in predictors}
    check_causal(layout.graph)
    forward.run()
    outputs = {}
    for layer, output in predictors:
        forecast = _forecast(forward, layer, output)
        predicted[layer.name].operands = (_next_input(forecast, forward.time_axis, layer, output, cuts),)
        outputs[layer.name] = _as_given(forward.feedback[layer.name], layer)
    return stream_programs(forward, outputs)


class SplitPrograms(NamedTuple):
    """The `body` has all the state, if there is any. The `head` goes on from its outputs, to each input's forecast."""

    context: Program | None
    body: Program | None
    head: Program


def open_loop(layout: WeightLayout, mode: Mode, given: frozenset[str]) -> SplitPrograms:
    forward = forward_pass(layout, mode)
    outputs = {}
    for layer, output in predictors_of(layout.graph, given):
        forecast = _forecast(forward, layer, output)
        outputs[FORECAST + layer.name] = as_output(forecast, (forecast.type.size,))
    programs = stream_programs(forward, outputs)
    return SplitPrograms(programs.context, *split_at_state(programs.step))


def sampler(layout: WeightLayout, given: frozenset[str], cuts: frozenset[str]) -> Program:
    """From the forecasts of an open loop to the next inputs. It has no weights, so other `cuts` compile only this."""
    build = Builder()
    time_axis = TimeAxis(build, ragged=False, streaming=True)
    outputs = {}
    for layer, output in predictors_of(layout.graph, given):
        flat = build.apply(Input(FORECAST + layer.name, type_of((math.prod(output.sizes),), per_step=True)))
        chosen = _next_input(reshaped(flat, output.sizes), time_axis, layer, output, cuts)
        outputs[layer.name] = _as_given(chosen, layer)
    program = build.program(outputs)
    verify(program)
    return program


def _as_given(values: Tensor, layer: Layer) -> Output:
    return as_output(values, () if layer.cell.encoding == "tokens" else layer.sizes)


def predictors_of(graph: Graph, given: Collection[str] = ()) -> list[tuple[Layer, Layer]]:
    """Each input on the main clock that is not `given`, with the output that looks the fewest steps ahead at it."""
    ahead = [(output.target.ahead, output.target.layer, output) for output in graph.outputs if output.target]
    nearest = {name: output for steps, name, output in sorted(ahead, key=lambda entry: -entry[0]) if steps}
    if not graph.inputs:
        raise ZooError("`generate` feeds an output back to an input, and this network has no input")
    if not (inputs := [layer for layer in graph.inputs if layer.name not in {*given, *graph.context}]):
        raise ZooError("every input is given, so there is nothing to generate", hint="call the model on them")
    for layer in inputs:
        if layer.name not in nearest:
            known = ", or pass its coming values as `given`" if len(inputs) > 1 else ""
            hint = f"give an output `target=next({layer.name})`{known}"
            raise ZooError(f"cannot generate: no output foresees the input `{layer.name}`", layer.span, hint)
    return [(layer, nearest[layer.name]) for layer in inputs]


def is_drawn(layer: Layer, output: Layer) -> bool:
    """Whether an input gets a class that is drawn from the output which foresees it, and not that output's values."""
    return layer.cell.encoding == "tokens" or output.cell.final_function == "softmax"


def _forecast(forward: Forward, layer: Layer, output: Layer) -> Tensor:
    return logits(forward, output) if is_drawn(layer, output) else forward.outward(output)


def _next_input(forecast: Tensor, time_axis: TimeAxis, layer: Layer, output: Layer, cuts: Collection[str]) -> Tensor:
    """The forecast itself, or a class drawn from it by the Gumbel-max trick. NaN scores give the token -1."""
    build = forecast.builder
    if not is_drawn(layer, output):
        return reshaped(forecast, layer.sizes)
    scores = forecast
    if GREEDY not in cuts:
        noise = RandomStream(time_axis, f"{output.name}#choice", forecast.type).gumbel()
        temperature = build.apply(Input(TEMPERATURE, SCALAR))
        scores = _truncated(forecast, temperature, cuts) + noise * temperature
    winners = scores.map("equal", build.across("max", scores))
    number = build.across("max", winners.where(build.numbering(1, output.sizes[0]), -1.0))
    if layer.cell.encoding == "tokens":
        return number
    return reshaped((number < 0.0).where(math.nan, one_hot(number, output.sizes[0])), layer.sizes)


def _truncated(scores: Tensor, temperature: Tensor, cuts: Collection[str]) -> Tensor:
    """Top-k, and then nucleus sampling among the rest: the classes that they drop score -inf. NaN stays NaN."""
    build = scores.builder
    gaps = build.across("max", scores) - scores
    kept = build.tensor(1.0)
    if TOP_K in cuts:
        kept = _leading(gaps, None, build.apply(Input(TOP_K, SCALAR)))
    if TOP_P in cuts:
        chances = kept * (-gaps / temperature.map("maximum", COLDEST)).map("exp")
        kept = kept * _leading(gaps, chances, build.across("sum", chances) * build.apply(Input(TOP_P, SCALAR)))
    return kept.where(scores, scores - math.inf)


def _leading(gaps: Tensor, masses: Tensor | None, enough: Tensor) -> Tensor:
    """1 for each class unless those with smaller `gaps` to the best have `enough` mass. With no `masses`, each has 1.

    It needs no sort: bisection finds the widest such gap bit by bit, first its exponent and then its mantissa. Each
    bit costs one sum over the classes, and all the gaps that are tried are exact in float32.
    """
    build = gaps.builder

    def widened(gap: Tensor, wider: Tensor) -> Tensor:
        ahead = gaps < wider
        return (build.across("sum", ahead if masses is None else ahead.where(masses, 0.0)) < enough).where(wider, gap)

    gap = build.tensor(2.0 ** -(2 ** (EXPONENT_BITS - 1)))
    for bit in reversed(range(EXPONENT_BITS)):
        gap = widened(gap, gap * 2.0**2**bit)
    place = gap
    for _ in range(MANTISSA_BITS):
        place = place * 0.5
        gap = widened(gap, gap + place)
    return gaps < gap + place
