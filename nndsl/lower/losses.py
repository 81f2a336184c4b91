"""The loss: every output's error and every cell's penalty, summed over units and averaged over valid steps."""

from collections.abc import Iterable
from dataclasses import replace

from nndsl.graph.activations import is_binary
from nndsl.graph.expressions import Apply, Term, along_axes
from nndsl.graph.ir import Layer
from nndsl.lower.axes import PER_EXAMPLE, positions
from nndsl.lower.equations import UNITS_ALONE, softmax_parts
from nndsl.lower.forward import ROW_WEIGHTING, Forward, weighting_name
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Tensor


def total_loss(forward: Forward) -> Tensor:
    outputs = (layer for layer in forward.graph.layers.values() if layer.is_output)
    errors = (_mean_error(forward, output) for output in outputs)
    return forward.build.total(errors) + penalties(forward, forward.graph.layers.values())


def penalties(forward: Forward, layers: Iterable[Layer]) -> Tensor:
    return forward.build.total(_penalty(forward, layer, term) for layer in layers for term in layer.cell.penalties)


def _penalty(forward: Forward, layer: Layer, term: Term) -> Tensor:
    """It is summed over its axes. With none, it counts once for each unit, unless the cell has axes of its own."""
    equations = forward.equations(layer)
    share = equations.evaluate(term)
    axes = equations.axes[term]
    if not layer.cell.axes:
        return averaged_over_steps(forward, layer, share)
    total = forward.build.across("sum", equations.layout.filled(share, axes, axes))
    return averaged_over_steps(forward, layer, total, whole=False)


def logits(forward: Forward, output: Layer) -> Tensor:
    """What an output's softmax or sigmoid is given; for any other output, its value."""
    final = output.cell.final_term
    if not (isinstance(final, Apply) and output.cell.final_function in ("softmax", "sigmoid")):
        return forward.value(output)
    return forward.build.broadcast(forward.as_out(output, final.arguments[0]), forward.type(output))


def _is_categorical(forward: Forward, output: Layer) -> bool:
    """Whether its loss is the softmax cross-entropy of its `logits`. Log-probabilities are their own logits."""
    final = output.cell.final_term
    if isinstance(final, Apply) and final.function == "softmax":
        return output.cell.final_function == "softmax"
    written = final.written.function if isinstance(final, Apply) and final.written else None
    is_labelled = output.name in forward.mode.labelled
    if "log_softmax" in (output.cell.activation, written):
        source = output.target and forward.graph.layers[output.target.layer]
        return is_labelled or bool(source and source.cell.encoding == "tokens")
    return is_labelled and forward.mode.logits and not is_binary(output)


def _mean_error(forward: Forward, output: Layer) -> Tensor:
    if output.loss is not None or not _is_categorical(forward, output):
        return averaged_over_steps(forward, output, _error(forward, output), output.ahead)
    build = forward.build
    shifted, _, total = softmax_parts(logits(forward, output))
    target = build.broadcast(forward.target(output), forward.type(output))
    cross_entropy = build.across("sum", target) * total.map("log") - build.across("sum", target * shifted)
    return averaged_over_steps(forward, output, cross_entropy, output.ahead, whole=False)


def _error(forward: Forward, output: Layer) -> Tensor:
    prediction = forward.value(output)
    target = forward.target(output)
    if output.loss is not None:
        if output.target:  # the steps with nothing ahead must give no gradient, even where the loss is NaN there
            prediction = forward.time_of(output).masked(prediction, output.target.ahead)
        given = {"prediction": prediction, "target": target}
        plain = replace(forward.equations(output), read=lambda read: given[read.name], layout=UNITS_ALONE, known={})
        return plain.evaluate(output.loss)
    if output.cell.final_function == "sigmoid":  # binary cross-entropy, from the logits, where it cannot overflow
        return logits(forward, output).map("softplus") - target * logits(forward, output)
    if isinstance(final := output.cell.final_term, Apply) and final.function == "softmax":  # one for each head
        return -target * forward.as_out(output, along_axes("log_softmax", final.arguments[0], final.axes))
    return (prediction - target) * (prediction - target)


def averaged_over_steps(forward: Forward, layer: Layer, share: Tensor, ahead: int = 0, whole: bool = True) -> Tensor:
    """Sums `share` over units, and averages over examples and valid steps.

    If `whole`, a share that is narrower than the layer counts once for each of its units; else it counts as it is.
    """
    build = forward.build
    share = build.broadcast(share, forward.type(layer) if whole else forward.type(layer).sized(*share.type[2:]))
    share = forward.time_of(layer).masked(share, ahead) if layer.per_step else share
    if (weighting := _weighting(forward, layer, ahead)) is None:
        return build.sum_to(share, SCALAR) / forward.time_of(layer).count(layer.per_step, ahead)
    count = build.sum_to(weighting, SCALAR) / weighting.type.positions
    return build.sum_to(share * weighting, SCALAR) / (count > 0.0).where(count, 1.0)


def _weighting(forward: Forward, layer: Layer, ahead: int) -> Tensor | None:
    """How much each of a layer's rows, steps and positions counts; 0 in the padding."""
    given = forward.mode.weightings
    if not given & {ROW_WEIGHTING, weighting_name(layer.name)}:
        return None
    build = forward.build
    weighting = build.apply(Input(ROW_WEIGHTING, PER_EXAMPLE)) if ROW_WEIGHTING in given else build.tensor(1.0)
    if weighting_name(layer.name) in given:
        weighting = weighting * forward.from_caller(weighting_name(layer.name), layer, (1, positions(layer.sizes)))
    weighting = build.broadcast(weighting, forward.type(layer).sized(weighting.type.positions, 1))
    return forward.time_of(layer).masked(weighting, ahead) if layer.per_step else weighting
