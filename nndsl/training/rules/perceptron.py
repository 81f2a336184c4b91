"""`perceptron`: Rosenblatt's rule. Each wrong answer moves its unit's weights by the input."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.activations import saturation_levels, threshold_levels
from nndsl.graph.ir import Graph, Layer, TrainLine
from nndsl.lower.forward import Forward, Mode, target_name
from nndsl.lower.losses import averaged_over_steps
from nndsl.lower.programs import forward_pass
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.training.loader import Shard
from nndsl.training.minibatch import MinibatchTrainer, minibatch_trainer, sgd_from
from nndsl.training.optimizers import OptimizerStep
from nndsl.training.rules.common import check_unit_for_unit, descent_program, misfit, no_weight, trainable


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[MinibatchTrainer]:
    outputs = _trained_outputs(layout.directed, line)
    trainer = minibatch_trainer(line, _step, [outputs], outputs, sgd_from(line, 1.0), epochs=100, batch=1)
    return [replace(trainer, until_perfect=True, check_data=partial(_check_yes_or_no, outputs), loss_of=_wrong_answers)]


def _trained_outputs(graph: Graph, line: TrainLine) -> tuple[str, ...]:
    """The outputs that the stage trains."""
    for name in sorted(line.on or ()):
        if not graph.layers[name].is_output:
            raise misfit(line, f"it trains outputs only, and `{name}` is none", "a hidden layer needs `backprop`")
    outputs = [output for output in graph.outputs if line.covers(output.name)]
    if not outputs:
        raise misfit(line, "it has no `output`")
    for output in outputs:
        if not threshold_levels(output.cell):
            reason = f"it corrects yes-or-no answers, and `{output.name}` gives others"
            raise misfit(line, reason, "give it the activation `step` or `sign`")
        check_unit_for_unit(line, output, output.cell.ports[0])
    names = tuple(output.name for output in outputs)
    if not trainable(graph, frozenset(names)):
        raise no_weight(line)
    return names


def _step(layout: WeightLayout, mode: Mode, optimizer: OptimizerStep, outputs: tuple[str, ...]) -> Program:
    """A gradient step on the perceptron criterion. The loss reported is the number of wrong answers."""
    forward = forward_pass(layout, replace(mode, frozen_statistics=True))
    pulls = []
    mistakes = []
    for output in map(forward.graph.layers.__getitem__, outputs):
        direction = _direction(forward, output)
        pulls.append(averaged_over_steps(forward, output, direction * forward.port(output), output.ahead))
        mistakes.append(averaged_over_steps(forward, output, direction.map("abs"), output.ahead))
    total = forward.build.total
    return descent_program(
        forward, optimizer, trainable(forward.graph, frozenset(outputs)), total(pulls), total(mistakes)
    )


def _wrong_answers(forward: Forward) -> Tensor:
    """For each example, among all the outputs that say yes or no."""
    outputs = (output for output in forward.graph.outputs if threshold_levels(output.cell))
    return forward.build.total(
        averaged_over_steps(forward, output, _direction(forward, output).map("abs"), output.ahead) for output in outputs
    )


def _direction(forward: Forward, output: Layer) -> Tensor:
    """1 where the answer is too high, -1 where it is too low, and 0 where it is right."""
    levels = threshold_levels(output.cell)
    assert levels
    low, high = levels
    value = forward.value(output)
    target = forward.target(output)
    wanted = target.map("unordered", target).where(target, target > max(0, (low + high) / 2))
    # Only the right level will do: `sign` gives 0 for a sum of 0, and that is wrong either way.
    miss = (value - (wanted * (high - low) + low)).map("stop_gradient")
    return miss / miss.map("abs").map("maximum", 1e-30)


def _check_yes_or_no(outputs: Sequence[str], shard: Shard) -> None:
    for output in (shard.layout.graph.layers[name] for name in outputs if name not in shard.batch.labelled):
        known = (-1, 0, 1, *(saturation_levels(output.cell) or ()))
        if found := shard.first_wrong(output, target_name(output.name), partial(_is_none_of, known)):
            message = f"`perceptron` takes targets of 0 and 1, or of -1 and +1, but row {found[0]} of `{output.name}`"
            raise ZooError(f"{message} holds {found[1]:g}", hint="write each class as one of two levels")


def _is_none_of(known: Sequence[float], targets: Array) -> Array:
    return np.asarray(np.isfinite(targets) & ~np.isin(targets, np.array(known, targets.dtype)))
