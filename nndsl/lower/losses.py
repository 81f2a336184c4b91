"""The loss: every output's error and every cell's penalty, summed over units and averaged over valid steps."""

from collections.abc import Iterable
from dataclasses import replace

from nndsl.graph.ir import Layer
from nndsl.graph.terms import Apply
from nndsl.lower.equations import softmax_parts
from nndsl.lower.forward import Forward
from nndsl.tensor.program import SCALAR, Tensor


def total_loss(forward: Forward) -> Tensor:
    outputs = (layer for layer in forward.graph.layers.values() if layer.is_output)
    errors = (averaged_over_steps(forward, output, _error(forward, output), output.ahead) for output in outputs)
    return forward.build.total(errors) + penalties(forward, forward.graph.layers.values())


def penalties(forward: Forward, layers: Iterable[Layer]) -> Tensor:
    shares = ((layer, forward.equations(layer).evaluate(term)) for layer in layers for term in layer.cell.penalties)
    return forward.build.total(averaged_over_steps(forward, *share) for share in shares)


def logits(forward: Forward, output: Layer) -> Tensor:
    """What an output's softmax or sigmoid is given; for any other output, its value."""
    final = output.cell.final_term
    if not (isinstance(final, Apply) and final.function in ("softmax", "sigmoid")):
        return forward.value(output)
    return forward.build.broadcast(forward.equations(output).evaluate(final.arguments[0]), forward.type(output))


def _error(forward: Forward, output: Layer) -> Tensor:
    prediction, target = forward.value(output), forward.target(output)
    if output.loss is not None:
        if output.target:  # the steps with nothing ahead must give no gradient, even where the loss is NaN there
            prediction = forward.timeline.masked(prediction, output.target.ahead)
        given = {"prediction": prediction, "target": target}
        return replace(forward.equations(output), read=lambda read: given[read.name], known={}).evaluate(output.loss)
    match output.cell.final_function:
        case "softmax":
            shifted, _, total = softmax_parts(logits(forward, output))
            return target * (total.map("log") - shifted)
        case "sigmoid":
            return logits(forward, output).map("softplus") - target * logits(forward, output)
    return (prediction - target) * (prediction - target)


def averaged_over_steps(forward: Forward, layer: Layer, share: Tensor, ahead: int = 0, whole: bool = True) -> Tensor:
    """The mean over examples and valid steps of a sum: over each unit of the layer, or unless `whole`, as it is."""
    build, timeline, type_ = forward.build, forward.timeline, forward.type(layer)
    share = build.broadcast(share, type_ if whole else type_.sized(*share.type[2:]))
    share = timeline.masked(share, ahead) if layer.per_step else share
    return build.sum_to(share, SCALAR) / timeline.count(layer.per_step, ahead)
