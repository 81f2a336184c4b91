"""The training loop. Many steps run in each call to the back end; Python only shuffles and keeps watch."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nndsl.backends.base import Store
from nndsl.errors import Source, ZooError, unknown
from nndsl.graph.ir import Graph, Optimizer, Stage
from nndsl.graph.spec import Spec, as_text
from nndsl.graph.stages import ADAM, RULES, read_option
from nndsl.lower import programs
from nndsl.lower.forward import Mode, target_name
from nndsl.lower.optimizers import SCHEDULES, Descent, slot_name
from nndsl.lower.randomness import SEED, generator
from nndsl.lower.storage import Storage, variable_name
from nndsl.runtime.batches import Batch
from nndsl.runtime.engine import Compiled, Engine
from nndsl.runtime.journal import Journal
from nndsl.runtime.progress import Report, progress
from nndsl.runtime.reading import layer_names
from nndsl.syntax.parser import parse_expression
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.program import Array

SECONDS_PER_CALL = 0.1
OPTIONS = (*RULES["backprop"], "on")


@dataclass
class History:
    """`loss` is the mean training loss of each epoch, through all stages."""

    loss: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Backprop:
    descent: Descent
    epochs: int
    batch: int
    schedule: str
    on: frozenset[str] | None


@dataclass
class _Memory:
    """What an optimizer has gathered, which a later `fit` goes on from."""

    store: Store
    steps: int = 0
    spare_snapshots: list[Any] = field(default_factory=list)


def stages_of(spec: Spec, overrides: Mapping[str, object]) -> list[Backprop]:
    """The spec's `train` lines, with the caller's keywords in place of their own."""
    options, on = {}, None
    for name, value in overrides.items():
        if name not in OPTIONS:
            raise unknown("training option", name, OPTIONS)
        if value is None:
            continue
        if name == "on":
            on = _layers_named(spec.graph, value)
        else:
            options[name] = read_option(name, parse_expression(Source(f"<{name}>", as_text(name, value))), spec.scope)
    return [
        _backprop(spec.graph, replace(stage, options={**stage.options, **options}, on=on or stage.on))
        for stage in spec.graph.stages or [Stage("backprop", {})]
    ]


def _layers_named(graph: Graph, given: object) -> frozenset[str]:
    """A network's name stands for all its layers."""
    if not (names := layer_names(given, "on")):
        raise ZooError("`on` names no layer", hint="leave it out to train them all")
    for name in names:
        if name not in graph.layers and name not in graph.blocks:
            raise unknown("layer", name, [*graph.layers, *graph.blocks])
    return frozenset(layer for layer in graph.layers for name in names if f"{layer}.".startswith(f"{name}."))


def _backprop(graph: Graph, stage: Stage) -> Backprop:
    if stage.rule != "backprop":
        raise ZooError(f"this version trains by `backprop` only, not yet by `{stage.rule}`", stage.span)
    if not programs.trainable(graph, stage.on):
        raise ZooError("there is no weight to train", stage.span, "a `fixed` weight is never trained")
    optimizer = stage.options.get("optimizer", ADAM)
    numbers = {name: value for name, value in stage.options.items() if isinstance(value, int | float)}
    assert isinstance(optimizer, Optimizer)
    descent = Descent(
        optimizer.name, frozenset(optimizer.settings.items()), numbers.get("decay", 0), numbers.get("clip", 0)
    )
    schedule = str(stage.options.get("schedule", "constant"))
    return Backprop(descent, int(numbers.get("epochs", 10)), int(numbers.get("batch", 32)), schedule, stage.on)


def compile_stage(engine: Engine, storage: Storage, mode: Mode, stage: Backprop) -> tuple[Compiled, _Memory]:
    key = stage.descent.slots, stage.on
    if key not in engine.optimizers:
        trained = [variable_name(weight.key, part) for weight, part in programs.trainable(storage.graph, stage.on)]
        slots = {slot_name(name, slot): storage.variables[name] for name in trained for slot in stage.descent.slots}
        engine.optimizers[key] = _Memory(engine.backend.store(slots))
    memory: _Memory = engine.optimizers[key]
    compiled = engine.compiled(programs.training_step, storage, mode, stage.descent, stage.on, stores=[memory.store])
    return compiled, memory


def train(
    engine: Engine, storage: Storage, data: Batch, stages: list[Backprop], shuffle: bool, show: bool | None
) -> History:
    history, epochs = History(), sum(stage.epochs for stage in stages)
    mode = Mode(training=True, ragged=data.valid is not None, labelled=data.labelled)
    with progress(epochs * data.extents.batch, show) as report:
        for stage in stages:
            run = _Run(engine, *compile_stage(engine, storage, mode, stage), stage, data, report)
            for _ in range(stage.epochs):
                history.loss.append(run.epoch(f"epoch {len(history.loss) + 1} of {epochs}", shuffle))
            run.check_weights()
    return history


@dataclass
class _Run:
    engine: Engine
    compiled: Compiled
    memory: _Memory
    stage: Backprop
    data: Batch
    report: Report
    steps_per_call: int = 4

    def __post_init__(self) -> None:
        self.journal = Journal([self.engine.weights.store, self.memory.store], self.memory.spare_snapshots)
        self.first_step, self.steps_per_epoch = self.memory.steps, -(-self.data.extents.batch // self.stage.batch)

    def epoch(self, name: str, shuffle: bool) -> float:
        random, rows = generator(self.engine.seed, "epoch", self.memory.steps), self.data.extents.batch
        order = random.permutation(rows) if shuffle else np.arange(rows)
        seeds = random.integers(HASH_RANGE, size=self.steps_per_epoch)
        total, done = 0.0, 0
        for first, batches in self._batches(order):
            losses = self._steps(batches, seeds[first : first + len(batches)])
            if not np.isfinite(losses).all():
                failed = int(np.argmin(np.isfinite(losses)))
                raise self._failure(
                    f"the loss became {losses[failed]} in {name}, at batch {first + failed + 1}",
                    len(losses) - failed + 1,
                )
            if self.journal.is_spoiled:
                self.check_weights()
            total, done = total + losses.sum(dtype=float) * batches.shape[1], done + batches.size
            self.report(batches.size, f"{name}, loss {total / done:.4g}")
        return float(total / rows)

    def check_weights(self) -> None:
        """A step's loss is known before that step moves the weights, and does not depend on all of them."""
        weights = self.engine.weights
        if self.stage.epochs and not weights.store.is_finite():
            spoiled = (key for key in weights if not np.isfinite(weights.storage.join(key, weights.store.read)).all())
            raise self._failure(f"a step made the weight `{next(spoiled)}` not finite", 1)

    def _batches(self, order: Array) -> Iterator[tuple[int, Array]]:
        """Runs of equal batches, with the number of the first. The rows that are left over make a last, smaller one."""
        count, rest = divmod(len(order), self.stage.batch)
        whole, first = order[: len(order) - rest].reshape(count, self.stage.batch), 0
        while first < count:
            batches, began = whole[first : first + self.steps_per_call], time.perf_counter()
            yield first, batches
            first += len(batches)
            pace = len(batches) * SECONDS_PER_CALL / max(time.perf_counter() - began, 1e-6)
            self.steps_per_call = max(1, int(pace))
        if rest:
            yield count, order[None, -rest:]

    def _steps(self, batches: Array, seeds: Array) -> Array:
        numbers = self.memory.steps + 1.0 + np.arange(len(batches))
        done = (numbers - 1 - self.first_step) / (self.stage.epochs * self.steps_per_epoch)
        scalars = self.stage.descent.scalars(numbers, SCHEDULES[self.stage.schedule](done))
        inputs = self.compiled.inputs(self.data.arrays | scalars | {SEED: seeds})
        extents = self.data.extents._replace(batch=batches.shape[1])
        self.memory.steps += len(batches)
        return self.journal.run(
            lambda count: self.compiled.executable.repeat(inputs, extents, batches[:count])[0], len(batches)
        )

    def _failure(self, cause: str, steps_back: int) -> ZooError:
        self.memory.steps -= self.journal.undo(steps_back)
        hint = _unfit_row(self.engine.graph, self.data) or "lower the rate, add `clip=1`, or scale the data"
        return ZooError(f"{cause}; the model keeps its last good weights", hint=hint)


def _unfit_row(graph: Graph, data: Batch) -> str | None:
    for layer in graph.layers.values():
        for kind, name in (("data", layer.name), ("targets", target_name(layer.name))):
            bad = ~np.isfinite(data.arrays.get(name, np.zeros(0)))
            if bad.any() and data.valid is not None and layer.per_step:
                bad[~data.valid] = False
            if bad.any():
                return f"row {np.argwhere(bad)[0][0]} of the {kind} for `{layer.name}` is not finite"
    return None
