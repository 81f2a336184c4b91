"""The rules that take many small steps, each as drills, with its defaults."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Optimizer, Ramp, Schedule, Stage
from nndsl.graph.responses import levels
from nndsl.graph.stages import ADAM, AUTO, RULES
from nndsl.lower.energy import one_way_arrows
from nndsl.lower.forward import target_name
from nndsl.lower.optimizers import Descent
from nndsl.lower.rules import adversarial, backprop, contrastive, kohonen, layerwise, perceptron
from nndsl.lower.rules.descent import misfit
from nndsl.lower.storage import Storage
from nndsl.memory import check_memory
from nndsl.runtime.batches import LARGEST_COUNT
from nndsl.runtime.feeds import Feed
from nndsl.runtime.rules.drill import Drill
from nndsl.runtime.rules.lesson import number
from nndsl.tensor.program import Array, Program

LAST_RADIUS = 0.7
NARROWEST_RADIUS = 0.01
BYTES_FOR_A_CHAIN_UNIT = 64


def backprop_lessons(storage: Storage, stage: Stage, seed: int) -> list[Drill]:
    backprop.check(storage, stage)
    return [_drill(stage, backprop.step, [stage.on], list(storage.graph.layers))]


def layerwise_lessons(storage: Storage, stage: Stage, seed: int) -> list[Drill]:
    return [
        _drill(stage, layerwise.step, [name, stage.on], [name]) for name in layerwise.encoders(storage.directed, stage)
    ]


def adversarial_lessons(storage: Storage, stage: Stage, seed: int) -> list[Drill]:
    verdicts = adversarial.verdicts_of(storage.directed, stage)
    usual = Optimizer("adam", {**ADAM.settings, "beta1": 0.5})
    return [_drill(stage, adversarial.step, [verdicts, stage.on], list(storage.graph.layers), usual)]


def perceptron_lessons(storage: Storage, stage: Stage, seed: int) -> list[Drill]:
    outputs = perceptron.deciders(storage.directed, stage)
    drill = _drill(stage, perceptron.step, [outputs], outputs, _plain(stage, 1.0), epochs=100, batch=1)
    return [replace(drill, until_perfect=True, check=partial(_check_yes_or_no, outputs))]


def _check_yes_or_no(outputs: Sequence[str], feed: Feed) -> None:
    for output in (feed.storage.graph.layers[name] for name in outputs if name not in feed.batch.labelled):
        known = (-1, 0, 1, *(levels(output.cell) or ()))
        if found := feed.first_wrong(output, target_name(output.name), partial(_is_none_of, known)):
            message = f"`perceptron` takes targets of 0 and 1, or of -1 and +1, but row {found[0]} of `{output.name}`"
            raise ZooError(f"{message} holds {found[1]:g}", hint="write each class as one of two levels")


def _is_none_of(known: Sequence[float], targets: Array) -> Array:
    return np.asarray(np.isfinite(targets) & ~np.isin(targets, np.array(known, targets.dtype)))


def kohonen_lessons(storage: Storage, stage: Stage, seed: int) -> list[Drill]:
    drills = []
    for c in kohonen.centre_arrows(storage.directed, stage):
        given = stage.options.get("radius", max(storage.graph.layers[c.target].sizes) / 2)
        assert isinstance(given, float | tuple)
        radii = given if isinstance(given, tuple) else (given, min(given, LAST_RADIUS))
        drill = _drill(stage, kohonen.step, [c.key], [c.source], _plain(stage, 0.5), batch=1)
        drills.append(replace(drill, schedule=Schedule("linear"), scalars=partial(_shrinking, radii)))
    return drills


def cd_lessons(storage: Storage, stage: Stage, seed: int) -> list[Drill]:
    graph, drills = storage.graph, list[Drill]()
    chains = int(number(stage, "batch", 32) * number(stage, "persistent", False))
    for machine in contrastive.machines_of(graph, stage, chains, seed):
        ticks = int(number(stage, "steps", 1)) * machine.steps_per_sweep(graph)
        if ticks > LARGEST_COUNT:
            reason = f"its sweeps come to {ticks:,} turns of a unit, and the limit is {LARGEST_COUNT:,}"
            raise misfit(stage, reason, "take fewer `steps`")
        units = sum(math.prod(graph.layers[name].sizes) for name in machine.group.layers)
        check_memory(chains * units * BYTES_FOR_A_CHAIN_UNIT, f"{chains:,} persistent chains", "lower `batch`")
        sources = [c.source for c in one_way_arrows(graph, graph.group_of(machine.group.layers[0]) or machine.group)]
        drill = _drill(stage, contrastive.step, [machine], sources, _plain(stage, 0.05))
        drills.append(replace(drill, ticks=ticks, check=partial(_check_within_levels, machine.group.visible)))
    return drills


def _check_within_levels(layers: Sequence[str], feed: Feed) -> None:
    """Data that the units can never match would only drive the weights apart."""
    for layer in map(feed.storage.graph.layers.__getitem__, layers):
        ends = levels(layer.cell) if layer.is_input else None
        if ends and (found := feed.first_wrong(layer, layer.name, partial(_is_outside, ends))):
            message = f"the units of `{layer.name}` lie from {ends[0]:g} to {ends[1]:g}"
            hint = "scale the data, or use `backfed(linear)`"
            raise ZooError(f"{message}, but row {found[0]} of its data holds {found[1]:g}", hint=hint)


def _is_outside(ends: tuple[float, float], data: Array) -> Array:
    return (data < ends[0] - 1e-6) | (data > ends[1] + 1e-6)


def _drill(
    stage: Stage,
    lower: Callable[..., Program],
    arguments: Sequence[Hashable],
    layers: Sequence[str],
    usual: Optimizer = ADAM,
    epochs: int = 10,
    batch: int = 32,
) -> Drill:
    optimizer = stage.options.get("optimizer", usual)
    assert isinstance(optimizer, Optimizer)
    settings = frozenset(optimizer.settings.items())
    is_tuned = stage.options.get("decay") == AUTO
    if is_tuned and stage.rule != "backprop":
        raise ZooError(f"`decay=auto` is for `backprop`, and not `{stage.rule}`", stage.span, "give a number")
    decay = 1.0 if is_tuned else number(stage, "decay", 0)
    descent = Descent(optimizer.name, settings, decay, number(stage, "clip", 0), is_tuned)
    epochs, batch = int(number(stage, "epochs", epochs)), int(number(stage, "batch", batch))
    schedule, warmup = stage.options.get("schedule", Schedule("constant")), number(stage, "warmup", 0)
    assert isinstance(schedule, Schedule)
    advice = f"lower the rate, {'add `clip=1`, ' * ('clip' in RULES[stage.rule])}or scale the data"
    return Drill(stage.rule, lower, tuple(arguments), tuple(layers), descent, epochs, batch, schedule, warmup, advice)


def _plain(stage: Stage, rate: float) -> Optimizer:
    return Optimizer("sgd", {"rate": number(stage, "rate", rate), "momentum": number(stage, "momentum", 0)})


def _shrinking(radii: Ramp, done: Array) -> dict[str, Array]:
    first, last = (max(radius, NARROWEST_RADIUS) for radius in radii)
    return {kohonen.RADIUS: first * (last / first) ** done}
