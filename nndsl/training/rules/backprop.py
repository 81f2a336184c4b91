"""`backprop`: gradient descent on the network's loss."""

from dataclasses import replace

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, TrainLine
from nndsl.graph.rules import DEFAULT_RULE
from nndsl.lower.forward import Mode
from nndsl.lower.losses import total_loss
from nndsl.lower.programs import LOSS, forward_pass, needed_for, verified_program
from nndsl.lower.variables import WeightLayout, variable_name
from nndsl.tensor.gradient import gradients
from nndsl.tensor.program import Output, Program
from nndsl.training.minibatch import MinibatchTrainer, minibatch_trainer
from nndsl.training.optimizers import OptimizerStep
from nndsl.training.rules.common import (
    arrives_at,
    check_outputs_are_fed,
    descent_program,
    misfit,
    no_weight,
    trainable,
    variables_of,
)
from nndsl.training.rules.gradient_flow import check_reached, has_thresholds


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[MinibatchTrainer]:
    _check(layout, line)
    return [minibatch_trainer(line, _step, [line.on], list(layout.graph.layers))]


def check_has_loss(graph: Graph) -> None:
    if not graph.outputs:
        raise ZooError("this network has no `output`, so it has no loss")
    check_outputs_are_fed(graph, TrainLine(DEFAULT_RULE, {}))


def _check(layout: WeightLayout, line: TrainLine) -> None:
    graph = layout.directed
    if not graph.outputs:
        hint = "a symmetric group learns by `train cd` or `train hebb`" if layout.graph.groups else None
        raise misfit(line, "it has no `output`, so there is no loss to lower", hint)
    if not trainable(graph, line.on):
        raise no_weight(line)
    if layout.graph.groups:
        is_felt = arrives_at(graph, list(needed_for(graph, [output.name for output in graph.outputs], ())))
        one_way = {c.weight for c in layout.graph.connections if not c.symmetric}
        for weight, _ in trainable(layout.graph, line.on):
            if not is_felt(weight) and weight.owner in one_way:
                reason = f"no gradient passes through settling, so none reaches `{weight.key}`"
                raise misfit(line, reason, "name the layers to train, with `on=[...]`")
    if (check_reached, line.on) not in layout.memo and has_thresholds(graph):
        forward = forward_pass(layout, Mode(training=True, trained=line.on))
        check_reached(forward, line, total_loss(forward), trainable(graph, line.on))
    layout.memo[check_reached, line.on] = True


def _step(layout: WeightLayout, mode: Mode, optimizer: OptimizerStep, on: frozenset[str] | None) -> Program:
    forward = forward_pass(layout, replace(mode, trained=on))
    loss = total_loss(forward)
    return descent_program(forward, optimizer, trainable(forward.graph, on), loss, loss)


def differentiation(layout: WeightLayout, mode: Mode) -> Program:
    """Gives the loss, and its gradient for each trainable variable under that variable's name."""
    forward = forward_pass(layout, mode)
    loss = total_loss(forward)
    parts = trainable(forward.graph)
    outputs = {
        variable_name(weight.key, part): Output(gradient, (gradient.type.positions, gradient.type.channels))
        for (weight, part), gradient in zip(parts, gradients(loss, variables_of(forward, parts)), strict=True)
    }
    return verified_program(forward, {LOSS: Output(loss, ())} | outputs)
