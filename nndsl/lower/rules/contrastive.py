"""`cd`: lowers the energy of the data, and raises that of the states to which the network drifts from there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nndsl.graph.groups import Group
from nndsl.graph.ir import Graph, Stage
from nndsl.graph.responses import is_random
from nndsl.graph.styles.dense import Full
from nndsl.lower.energy import Energy, States, one_way_arrows
from nndsl.lower.forward import Mode
from nndsl.lower.optimizers import Descent
from nndsl.lower.programs import LOSS, finished, forward_pass, needed_for
from nndsl.lower.rules.descent import Parts, descended, inner_backfed_hint, misfit, no_weight, variables_of
from nndsl.lower.shapes import in_one_row
from nndsl.lower.storage import Storage
from nndsl.lower.sweeps import Answer, Sweeps, Turns
from nndsl.lower.upward import at_rest
from nndsl.tensor.contractions import Lookup, ScatterAdd
from nndsl.tensor.gradient import gradients
from nndsl.tensor.leaves import Extent, Iota, Variable
from nndsl.tensor.program import SCALAR, Output, Program, Tensor, matrix


@dataclass(frozen=True)
class Machine:
    """One energy model that learns. `chains` is the number of persistent chains, or 0 to start each from its data."""

    group: Group
    weights: tuple[str, ...]
    chains: int
    seed: int

    def turns(self, graph: Graph, layers: tuple[str, ...]) -> Turns:
        # All at once would not sample the distribution that the energy defines.
        return Turns(self.group, layers, "sequential" if graph.settle.order == "sequential" else "random", self.seed)

    def steps_per_sweep(self, graph: Graph) -> int:
        return self.turns(graph, self.group.layers).steps_per_sweep(graph)

    def sources(self, graph: Graph) -> list[str]:
        return [*self.group.visible, *(c.source for c in one_way_arrows(graph, self.group))]


def machines_of(graph: Graph, stage: Stage, chains: int, seed: int) -> list[Machine]:
    """In the order in which they learn: a stack from the bottom up."""
    if not graph.groups:
        raise misfit(stage, "it learns the weights of symmetric arrows, and there is none", "join two layers by `<->`")
    machines = []
    for group in (machine for whole in graph.groups for machine in whole.machines):
        if weights := _learning(graph, group, stage):
            if not group.visible:
                hint = inner_backfed_hint(map(graph.layers.__getitem__, group.layers)) or "make one layer `backfed`"
                raise misfit(stage, f"no layer in the group of `{group.layers[0]}` takes data", hint)
            if not any(is_random(at_rest(graph, graph.layers[name].cell)) for name in group.layers):
                hint = "use `binary` units, or give thresholds a temperature: `settle(temperature=1)`"
                raise misfit(stage, f"it samples, and no unit in the group of `{group.layers[0]}` is random", hint)
            machines.append(Machine(group, weights, chains, seed))
    if not machines:
        raise no_weight(stage)
    return machines


def step(storage: Storage, mode: Mode, descent: Descent, machine: Machine) -> Program:
    """The call's steps of time are those of the chain. Gives the squared error of a reconstruction as the loss."""
    graph, group = storage.graph, machine.group
    forward = forward_pass(
        storage, replace(mode, steady=True), needed_for(storage.directed, machine.sources(graph), ())
    )
    build, energy = forward.build, Energy(forward, group)
    cells = {name: at_rest(graph, graph.layers[name].cell) for name in group.layers}
    awake, asleep = (Sweeps(energy, cells, forward.timeline, phase) for phase in ("awake", "asleep"))
    data = {name: forward.value(forward.graph.layers[name]) for name in group.visible}
    seen = {name: Answer(value, value) for name, value in data.items()} | _hidden_given(awake, machine, data)
    start = {name: answer.state for name, answer in seen.items()}
    kept = {name: Variable(f"{name}#chains", matrix(machine.chains, x.type.size)) for name, x in start.items()}
    if machine.chains:
        start = {name: _chain_rows(build.apply(kept[name]), like) for name, like in start.items()}
    dreamt = asleep.run(machine.turns(graph, group.layers), start)

    parts: Parts = [(graph.weights[key], part) for key in machine.weights for part in graph.weights[key].parts]
    contrast = energy.of(_statistics(group, seen), lateral_share=1) - energy.of(_statistics(group, dreamt), 1)
    rows = build.apply(Extent("batch"))
    slopes = [slope / rows for slope in gradients(build.sum_to(contrast, SCALAR), variables_of(forward, parts))]
    for number, (weight, _) in enumerate(parts):
        if weight.is_lateral and weight.connection and isinstance(weight.connection.style, Full):
            slopes[number] *= build.constant(~np.eye(slopes[number].type.channels, dtype=bool))
    updates = descended(forward, descent, parts, slopes)
    for name in kept if machine.chains else ():
        updates[kept[name].name] = _with_rows(build.apply(kept[name]), dreamt[name].state)

    states = {name: answer.state for name, answer in seen.items()}
    is_from_data = not machine.chains and machine.steps_per_sweep(graph) == 1
    errors = ((dreamt[name] if is_from_data else awake.whole_layer(name, states)).mean - data[name] for name in data)
    loss = build.total(build.sum_to(error * error, SCALAR) for error in errors) / rows
    return finished(forward, {LOSS: Output(loss, ())}, updates)


def _learning(graph: Graph, group: Group, stage: Stage) -> tuple[str, ...]:
    """In a stack, a weight arrives at its upper layer, and a hidden layer keeps the bias that it learned as one."""
    named = [name for name in (group.hidden if group.is_stack else group.layers) if stage.covers(name)]
    keys = [c.weight for c in group.connections if c.source in named or c.target in named]
    if keys and group.is_stack:
        named += [name for name in group.visible if graph.layers[name].is_input]
    keys += [c.weight for c in one_way_arrows(graph, group) if c.target in named]
    keys += [graph.layers[name].weight_key("bias") for name in named]
    return tuple(key for key in dict.fromkeys(keys) if key and key in graph.weights and not graph.weights[key].fixed)


def _hidden_given(sweeps: Sweeps, machine: Machine, data: States) -> dict[str, Answer]:
    group, forward = machine.group, sweeps.energy.forward
    zero = forward.build.tensor(0.0)
    states = {
        **data,
        **{name: forward.build.broadcast(zero, forward.type(forward.graph.layers[name])) for name in group.hidden},
    }
    if _hidden_are_apart(group):
        return {name: sweeps.whole_layer(name, states) for name in group.hidden}
    return sweeps.run(machine.turns(sweeps.energy.graph, group.hidden), states)


def _hidden_are_apart(group: Group) -> bool:
    return not any(c.source in group.hidden and c.target in group.hidden for c in group.connections)


def _statistics(group: Group, answers: Mapping[str, Answer]) -> States:
    """Hidden units that do not see each other count with their means, which gives the same with less noise."""
    by_mean = group.hidden if _hidden_are_apart(group) else ()
    return {name: (answer.mean if name in by_mean else answer.state).map("frozen") for name, answer in answers.items()}


def _chain_rows(kept: Tensor, like: Tensor) -> Tensor:
    build = kept.builder
    rows = build.apply(Lookup(), build.apply(Iota("batch")), kept)
    return build.take(rows, np.arange(like.type.size).reshape(like.type.positions, -1))


def _with_rows(kept: Tensor, rows: Tensor) -> Tensor:
    """A last, smaller batch leaves the other chains as they are."""
    build, chains = kept.builder, kept.type.positions
    placed = build.apply(ScatterAdd(chains), build.apply(Iota("batch")), in_one_row(rows))
    return (build.numbering(chains, 1) < build.apply(Extent("batch"))).where(placed, kept)
