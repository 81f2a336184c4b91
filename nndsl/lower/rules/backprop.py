"""`backprop`: down the gradient of the loss."""

from dataclasses import replace

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, Stage
from nndsl.lower.forward import Mode
from nndsl.lower.losses import total_loss
from nndsl.lower.optimizers import Descent
from nndsl.lower.programs import LOSS, finished, forward_pass, needed_for
from nndsl.lower.rules.dead_ends import check_reached, has_thresholds
from nndsl.lower.rules.descent import arrives_at, misfit, no_weight, step_down, trainable, variables_of
from nndsl.lower.storage import Storage, variable_name
from nndsl.tensor.gradient import gradients
from nndsl.tensor.program import Output, Program


def check_has_loss(graph: Graph) -> None:
    if not graph.outputs:
        raise ZooError("this network has no `output`, so it has no loss")
    check_outputs_are_fed(graph, Stage("backprop", {}))


def check_outputs_are_fed(graph: Graph, stage: Stage) -> None:
    """For any rule that needs targets."""
    for output in graph.outputs:
        if stage.covers(output.name) and (group := graph.group_of(output.name)) and not group.is_stack:
            reason = f"the output `{output.name}` settles, and no target is learned through settling"
            raise misfit(stage, reason, "read the group by a one-way arrow, or make it `backfed` and use `cd`")


def check(storage: Storage, stage: Stage) -> None:
    graph = storage.directed
    if not graph.outputs:
        hint = "a symmetric group learns by `train cd` or `train hebb`" if storage.graph.groups else None
        raise misfit(stage, "it has no `output`, so there is no loss to lower", hint)
    if not trainable(graph, stage.on):
        raise no_weight(stage)
    if storage.graph.groups:
        is_felt = arrives_at(graph, list(needed_for(graph, [output.name for output in graph.outputs], ())))
        one_way = {c.weight for c in storage.graph.connections if not c.symmetric}
        for weight, _ in trainable(storage.graph, stage.on):
            if not is_felt(weight) and weight.owner in one_way:
                reason = f"no gradient passes through settling, so none reaches `{weight.key}`"
                raise misfit(stage, reason, "name the layers to train, with `on=[...]`")
    if ("backprop", stage.on) not in storage.checked and has_thresholds(graph):
        forward = forward_pass(storage, Mode(training=True, trained=stage.on))
        check_reached(forward, stage, total_loss(forward), trainable(graph, stage.on))
    storage.checked.add(("backprop", stage.on))


def step(storage: Storage, mode: Mode, descent: Descent, on: frozenset[str] | None) -> Program:
    forward = forward_pass(storage, replace(mode, trained=on))
    loss = total_loss(forward)
    return step_down(forward, descent, trainable(forward.graph, on), loss, loss)


def differentiation(storage: Storage, mode: Mode) -> Program:
    """Gives the loss, and its gradient for each trainable variable under that variable's name."""
    forward = forward_pass(storage, mode)
    loss, parts = total_loss(forward), trainable(forward.graph)
    outputs = {
        variable_name(weight.key, part): Output(slope, (slope.type.positions, slope.type.channels))
        for (weight, part), slope in zip(parts, gradients(loss, variables_of(forward, parts)), strict=True)
    }
    return finished(forward, {LOSS: Output(loss, ())} | outputs)
