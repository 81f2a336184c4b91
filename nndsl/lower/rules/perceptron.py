"""`perceptron`: each wrong answer moves its unit's weights by the input."""

from dataclasses import replace

from nndsl.graph.ir import Graph, Layer, Stage
from nndsl.graph.responses import threshold_levels
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.losses import averaged_over_steps
from nndsl.lower.optimizers import Descent
from nndsl.lower.programs import forward_pass
from nndsl.lower.rules.descent import misfit, no_weight, step_down, trainable
from nndsl.lower.storage import Storage
from nndsl.tensor.program import Program, Tensor


def deciders(graph: Graph, stage: Stage) -> tuple[str, ...]:
    """The outputs that the stage trains."""
    for name in sorted(stage.on or ()):
        if not graph.layers[name].is_output:
            raise misfit(stage, f"it trains outputs only, and `{name}` is none", "a hidden layer needs `backprop`")
    outputs = [output for output in graph.outputs if stage.covers(output.name)]
    if not outputs:
        raise misfit(stage, "it has no `output`")
    for output in outputs:
        if not threshold_levels(output.cell):
            reason = f"it corrects yes-or-no answers, and `{output.name}` gives others"
            raise misfit(stage, reason, "give it the activation `step` or `sign`")
    names = tuple(output.name for output in outputs)
    if not trainable(graph, frozenset(names)):
        raise no_weight(stage)
    return names


def step(storage: Storage, mode: Mode, descent: Descent, outputs: tuple[str, ...]) -> Program:
    """Gives the number of wrong answers as the loss."""
    forward = forward_pass(storage, replace(mode, steady=True))
    pulls, mistakes = [], []
    for output in map(forward.graph.layers.__getitem__, outputs):
        direction = _direction(forward, output)
        pulls.append(averaged_over_steps(forward, output, direction * forward.port(output), output.ahead))
        mistakes.append(averaged_over_steps(forward, output, direction.map("abs"), output.ahead))
    total = forward.build.total
    return step_down(forward, descent, trainable(forward.graph, frozenset(outputs)), total(pulls), total(mistakes))


def wrong_answers(forward: Forward) -> Tensor:
    """For each example, among all the outputs that say yes or no."""
    outputs = (output for output in forward.graph.outputs if threshold_levels(output.cell))
    return forward.build.total(
        averaged_over_steps(forward, output, _direction(forward, output).map("abs"), output.ahead) for output in outputs
    )


def _direction(forward: Forward, output: Layer) -> Tensor:
    """1 where the answer is too high, -1 where it is too low, and 0 where it is right."""
    levels = threshold_levels(output.cell)
    assert levels
    (low, high), value, target = levels, forward.value(output), forward.target(output)
    wanted = target.map("unordered", target).where(target, target > max(0, (low + high) / 2))
    # Only the right level will do: `sign` gives 0 for a sum of 0, and that is wrong either way.
    miss = (value - (wanted * (high - low) + low)).map("frozen")
    return miss / miss.map("abs").map("maximum", 1e-30)
