"""`cd`: contrastive divergence (Hinton, 2002), or its persistent form (Tieleman, 2008).

A step lowers the energy of the data (the positive phase), and raises that of the states which a few sweeps of Gibbs
sampling reach (the negative phase).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.activations import is_random, saturation_levels
from nndsl.graph.ir import Graph, Group, TrainLine
from nndsl.graph.styles import Full
from nndsl.lower.forward import Mode
from nndsl.lower.mean_field import at_final_temperature
from nndsl.lower.programs import LOSS, forward_pass, needed_for, verified_program
from nndsl.lower.settling import Energy, GibbsSampler, LayerState, States, UpdateOrder, one_way_arrows
from nndsl.lower.variables import WeightLayout
from nndsl.memory import check_memory
from nndsl.runtime.inputs.batch import LARGEST_COUNT
from nndsl.tensor.builder import in_one_row
from nndsl.tensor.contractions import Lookup, ScatterAdd
from nndsl.tensor.gradient import gradients
from nndsl.tensor.leaves import Extent, Iota, Variable
from nndsl.tensor.program import SCALAR, Array, Output, Program, Tensor, matrix
from nndsl.training.loader import Shard
from nndsl.training.minibatch import MinibatchTrainer, minibatch_trainer, sgd_from
from nndsl.training.optimizers import OptimizerStep
from nndsl.training.rules.common import WeightParts, inner_backfed_hint, misfit, no_weight, variables_of, weight_updates
from nndsl.training.trainer import numeric_option

BYTES_FOR_A_CHAIN_UNIT = 64  # its state, and the copies that a step makes


@dataclass(frozen=True)
class EnergyModel:
    """A Boltzmann machine, or one RBM of a stack, with so many persistent `chains`. With 0, they start at the data."""

    group: Group
    weights: tuple[str, ...]
    chains: int
    seed: int

    def update_order(self, graph: Graph, layers: tuple[str, ...]) -> UpdateOrder:
        # All at once would not sample the distribution that the energy defines.
        order = "sequential" if graph.settle.order == "sequential" else "random"
        return UpdateOrder(self.group, layers, order, self.seed)

    def steps_per_sweep(self, graph: Graph) -> int:
        return self.update_order(graph, self.group.layers).steps_per_sweep(graph)


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[MinibatchTrainer]:
    graph = layout.graph
    trainers = list[MinibatchTrainer]()
    chains = int(numeric_option(line, "batch", 32) * numeric_option(line, "persistent", False))
    for machine in _energy_models(graph, line, chains, seed):
        time_steps = int(numeric_option(line, "steps", 1)) * machine.steps_per_sweep(graph)
        if time_steps > LARGEST_COUNT:
            reason = f"its sweeps come to {time_steps:,} turns of a unit, and the limit is {LARGEST_COUNT:,}"
            raise misfit(line, reason, "take fewer `steps`")
        units = sum(math.prod(graph.layers[name].sizes) for name in machine.group.layers)
        check_memory(chains * units * BYTES_FOR_A_CHAIN_UNIT, f"{chains:,} persistent chains", "lower `batch`")
        sources = [c.source for c in one_way_arrows(graph, graph.group_of(machine.group.layers[0]) or machine.group)]
        trainer = minibatch_trainer(line, _step, [machine], sources, sgd_from(line, 0.05))
        check_data = partial(_check_within_levels, machine.group.visible)
        trainers.append(replace(trainer, time_steps=time_steps, check_data=check_data))
    return trainers


def _energy_models(graph: Graph, line: TrainLine, chains: int, seed: int) -> list[EnergyModel]:
    """In the order in which they learn: a stack from the bottom up."""
    if not graph.groups:
        raise misfit(line, "it learns the weights of symmetric arrows, and there is none", "join two layers by `<->`")
    machines = []
    for group in (machine for whole in graph.groups for machine in whole.machines):
        if weights := _learning(graph, group, line):
            if not group.visible:
                hint = inner_backfed_hint(map(graph.layers.__getitem__, group.layers)) or "make one layer `backfed`"
                raise misfit(line, f"no layer in the group of `{group.layers[0]}` takes data", hint)
            if not any(is_random(at_final_temperature(graph, graph.layers[name].cell)) for name in group.layers):
                hint = "use `binary` units, or give thresholds a temperature: `settle(temperature=1)`"
                raise misfit(line, f"it samples, and no unit in the group of `{group.layers[0]}` is random", hint)
            machines.append(EnergyModel(group, weights, chains, seed))
    if not machines:
        raise no_weight(line)
    return machines


def _step(layout: WeightLayout, mode: Mode, optimizer: OptimizerStep, machine: EnergyModel) -> Program:
    """The program's time axis is that of the Gibbs chain. Its loss is the squared error of a reconstruction."""
    graph = layout.graph
    group = machine.group
    sources = [*group.visible, *(c.source for c in one_way_arrows(graph, group))]
    forward = forward_pass(layout, replace(mode, frozen_statistics=True), needed_for(layout.directed, sources, ()))
    build = forward.build
    energy = Energy(forward, group)
    cells = {name: at_final_temperature(graph, graph.layers[name].cell) for name in group.layers}
    positive, negative = (GibbsSampler(energy, cells, forward.time_axis, phase) for phase in ("awake", "asleep"))
    data = {name: forward.value(forward.graph.layers[name]) for name in group.visible}
    clamped = {name: LayerState(value, value) for name, value in data.items()} | _positive_phase(
        positive, machine, data
    )
    start = {name: answer.state for name, answer in clamped.items()}
    persistent = {name: Variable(f"{name}#chains", matrix(machine.chains, x.type.size)) for name, x in start.items()}
    if machine.chains:
        start = {name: _chain_rows(build.apply(persistent[name]), like) for name, like in start.items()}
    sampled = negative.run(machine.update_order(graph, group.layers), start)

    parts: WeightParts = [(graph.weights[key], part) for key in machine.weights for part in graph.weights[key].parts]
    contrast = energy.of(_statistics(group, clamped), lateral_share=1) - energy.of(_statistics(group, sampled), 1)
    rows = build.apply(Extent("batch"))
    grads = [gradient / rows for gradient in gradients(build.sum_to(contrast, SCALAR), variables_of(forward, parts))]
    for number, (weight, _) in enumerate(parts):
        if weight.is_lateral and weight.connection and isinstance(weight.connection.style, Full):
            grads[number] *= build.constant(~np.eye(grads[number].type.channels, dtype=bool))
    updates = weight_updates(forward, optimizer, parts, grads)
    for name in persistent if machine.chains else ():
        updates[persistent[name].name] = _with_rows(build.apply(persistent[name]), sampled[name].state)

    states = {name: answer.state for name, answer in clamped.items()}
    is_from_data = not machine.chains and machine.steps_per_sweep(graph) == 1
    reconstructed = sampled if is_from_data else {name: positive.whole_layer(name, states) for name in data}
    errors = (reconstructed[name].mean - data[name] for name in data)
    loss = build.total(build.sum_to(error * error, SCALAR) for error in errors) / rows
    return verified_program(forward, {LOSS: Output(loss, ())}, updates)


def _learning(graph: Graph, group: Group, line: TrainLine) -> tuple[str, ...]:
    """The keys of the weights that learn. In a stack, a hidden layer's bias is learned only by the RBM below it."""
    named = [name for name in (group.hidden if group.is_stack else group.layers) if line.covers(name)]
    keys = [c.weight for c in group.connections if c.source in named or c.target in named]
    if keys and group.is_stack:
        named += [name for name in group.visible if graph.layers[name].is_input]
    keys += [c.weight for c in one_way_arrows(graph, group) if c.target in named]
    keys += [graph.layers[name].weight_key("bias") for name in named]
    return tuple(key for key in dict.fromkeys(keys) if key and key in graph.weights and not graph.weights[key].fixed)


def _positive_phase(sampler: GibbsSampler, machine: EnergyModel, data: States) -> dict[str, LayerState]:
    """The hidden layers given the data: exact if no hidden units are joined, and else by Gibbs sampling."""
    group = machine.group
    forward = sampler.energy.forward
    zero = forward.build.tensor(0.0)
    zeros = {name: forward.build.broadcast(zero, forward.type(forward.graph.layers[name])) for name in group.hidden}
    states = {**data, **zeros}
    if _is_restricted(group):
        return {name: sampler.whole_layer(name, states) for name in group.hidden}
    return sampler.run(machine.update_order(sampler.energy.graph, group.hidden), states)


def _is_restricted(group: Group) -> bool:
    return not any(c.source in group.hidden and c.target in group.hidden for c in group.connections)


def _statistics(group: Group, answers: Mapping[str, LayerState]) -> States:
    """Independent hidden units count with their means (Rao-Blackwellisation), which lowers the gradient's variance."""
    by_mean = group.hidden if _is_restricted(group) else ()
    return {
        name: (answer.mean if name in by_mean else answer.state).map("stop_gradient")
        for name, answer in answers.items()
    }


def _chain_rows(persistent: Tensor, like: Tensor) -> Tensor:
    """One persistent chain for each row of the batch."""
    build = persistent.builder
    rows = build.apply(Lookup(), build.apply(Iota("batch")), persistent)
    return build.take(rows, np.arange(like.type.size).reshape(like.type.positions, -1))


def _with_rows(persistent: Tensor, rows: Tensor) -> Tensor:
    """A last, smaller batch leaves the other chains as they are."""
    build = persistent.builder
    chains = persistent.type.positions
    scattered = build.apply(ScatterAdd(chains), build.apply(Iota("batch")), in_one_row(rows))
    return (build.numbering(chains, 1) < build.apply(Extent("batch"))).where(scattered, persistent)


def _check_within_levels(layers: Sequence[str], shard: Shard) -> None:
    """Refuses data outside the units' range, which would only make the weights grow without bound."""
    for layer in map(shard.layout.graph.layers.__getitem__, layers):
        ends = saturation_levels(layer.cell) if layer.is_input else None
        if ends and (found := shard.first_wrong(layer, layer.name, partial(_is_outside, ends))):
            message = f"the units of `{layer.name}` lie from {ends[0]:g} to {ends[1]:g}"
            hint = "scale the data, or use `backfed(linear)`"
            raise ZooError(f"{message}, but row {found[0]} of its data holds {found[1]:g}", hint=hint)


def _is_outside(ends: tuple[float, float], data: Array) -> Array:
    return (data < ends[0] - 1e-6) | (data > ends[1] + 1e-6)  # allows for the rounding of scaled data
