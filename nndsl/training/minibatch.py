"""Minibatch training, for every rule whose step is a tensor program.

One call to the back end runs many steps, each on its own batch. Between calls, Python shuffles, computes the
learning rates, checks the loss and saves checkpoints.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Augmentation, Optimizer, Schedule, TrainLine, settled_layers
from nndsl.graph.options import ADAM, AUTO
from nndsl.graph.rules import RULES
from nndsl.lower.axes import positions
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.losses import total_loss
from nndsl.lower.randomness import SEED, generator
from nndsl.lower.variables import WeightLayout
from nndsl.memory import check_memory
from nndsl.runtime.engine import CompiledProgram, Engine, OptimizerState, lowered, memoized
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Extents, Program, Tensor
from nndsl.training.augmentation import Augmenter
from nndsl.training.loader import BYTES_AT_A_TIME, IterableLoader, Shard
from nndsl.training.optimizers import DECAY, DIRECT_DECAY, OptimizerStep, rate_factors
from nndsl.training.rollback import UndoLog
from nndsl.training.trainer import Trainer, TrainingContext, numeric_option, trimmed

SECONDS_PER_CALL = 0.1  # Python sees Ctrl-C only between calls
BYTES_IN_A_QUICK_STEP = 2**16  # before any step is timed, a call takes one batch if it is larger, and else four
FEWEST_STEPS_FOR_NUMPY = 200  # below this, a Python loop costs less than NumPy's calls
DECAYS = "#decays"  # the key in `TrainingState.saved` of what `decay=auto` chose: for direct arrows, and the others


class Diverged(ZooError):
    """A loss or a weight is no longer finite."""


@dataclass(frozen=True)
class MinibatchTrainer(Trainer):
    """Make one with `minibatch_trainer`, and set any further field with `dataclasses.replace`."""

    rule: str
    lower: Callable[..., Program]
    """`lower(layout, mode, optimizer, *arguments)` makes one step's program: it updates weights, and gives a loss."""
    arguments: tuple[Hashable, ...]
    layers: tuple[str, ...]  # those that a step reads: any symmetric group that feeds them is settled first
    optimizer: OptimizerStep
    epochs: int = field()  # not the base class's default
    batch: int
    schedule: Schedule
    warmup: float
    augmentation: Augmentation | None
    scalars: Callable[[Array], Mapping[str, Array]] | None = None
    """Further scalar inputs of the steps, from the share of the training that is done before each."""
    time_steps: int | None = None  # a step's own time axis, such as a Gibbs chain's, in a network that has no time
    until_perfect: bool = False
    check_data: Callable[[Shard], None] = lambda shard: None
    loss_of: Callable[[Forward], Tensor] = total_loss

    @property
    def held_out_loss(self) -> Callable[[Forward], Tensor]:
        return self.loss_of

    @property
    def counts_steps(self) -> bool:
        """Whether the learning rate depends on the number of steps in an epoch."""
        return bool(self.warmup) or self.schedule.name != "constant"

    def compile(self, engine: Engine, layout: WeightLayout, mode: Mode) -> tuple[CompiledProgram, OptimizerState]:
        """The step, and its optimizer's state: all variables of the program that are not weights."""
        key = self.lower, layout, mode, self.optimizer, *self.arguments

        def build() -> tuple[CompiledProgram, OptimizerState]:
            program = lowered(self.lower, layout, mode, self.optimizer, *self.arguments)
            leaves = (x.primitive for x in program.tensors if isinstance(x.primitive, Variable))
            own = {x.name: x.declared for x in leaves if x.name not in layout.variables}
            slots = engine.optimizer_state(self.rule, own)
            return engine.compile(program, [slots.store]), slots

        return memoized(engine.training_steps, key, build)

    def runner(self, context: TrainingContext) -> "EpochRunner":
        return EpochRunner(context, self)

    def run(self, context: TrainingContext) -> Iterator[float]:
        if not context.should_continue():
            return
        run = self.runner(context)
        while context.should_continue():
            yield run.epoch()
        run.check_weights()


def minibatch_trainer(
    line: TrainLine,
    lower: Callable[..., Program],
    arguments: Sequence[Hashable],
    layers: Sequence[str],
    optimizer: Optimizer = ADAM,
    epochs: int = 10,
    batch: int = 32,
) -> MinibatchTrainer:
    """With the options of a `train` line. `optimizer`, `epochs` and `batch` are the rule's defaults."""
    chosen = line.options.get("optimizer", optimizer)
    schedule = line.options.get("schedule", Schedule("constant"))
    assert isinstance(chosen, Optimizer) and isinstance(schedule, Schedule)
    is_tuned = line.options.get("decay") == AUTO
    if is_tuned and not RULES[line.rule].descends_loss:
        raise ZooError(f"`decay=auto` is for `backprop`, and not `{line.rule}`", line.span, "give a number")
    decay = 1.0 if is_tuned else numeric_option(line, "decay", 0)
    clip = numeric_option(line, "clip", 0)
    step = OptimizerStep(chosen.name, frozenset(chosen.settings.items()), decay, clip, is_tuned)
    batch = int(numeric_option(line, "batch", batch))
    epochs = int(numeric_option(line, "epochs", epochs))
    warmup = numeric_option(line, "warmup", 0)
    augment = line.options.get("augment")
    augmentation = augment if isinstance(augment, Augmentation) and augment != Augmentation() else None
    return MinibatchTrainer(
        line.rule, lower, tuple(arguments), tuple(layers), step, epochs, batch, schedule, warmup, augmentation
    )


def sgd_from(line: TrainLine, default_rate: float) -> Optimizer:
    """For a rule that takes `rate` and `momentum` in place of an `optimizer`."""
    rate = numeric_option(line, "rate", default_rate)
    return Optimizer("sgd", {"rate": rate, "momentum": numeric_option(line, "momentum", 0)})


def _summed_in_order(total: float, losses: Array, rows: int) -> float:
    """Adds the steps' losses one by one, so the rounding does not depend on how many steps a call took."""
    if len(losses) > FEWEST_STEPS_FOR_NUMPY:
        with np.errstate(all="ignore"):
            return float(np.append(total, np.multiply(losses, rows, dtype=float)).cumsum()[-1])
    for loss in losses.tolist():
        total += loss * rows
    return total


class EpochRunner:
    """The mutable state of one `MinibatchTrainer.run`."""

    def __init__(self, context: TrainingContext, trainer: MinibatchTrainer) -> None:
        self.context = context
        self.trainer = trainer
        self.engine = context.engine
        self.state = context.state
        self.source: Shard | None = None
        self.has_statistics = any(layer.cell.uses("batch_mean") for layer in self.engine.graph.layers.values())
        self._load(context.data.first)
        self.undo_log = UndoLog([self.engine.weights.store, self.slots.store], self.slots.spare_snapshots)
        shards = context.data.shards() if trainer.counts_steps else [context.data.first]
        self.steps_per_epoch = sum(map(self._step_count, shards))
        first_guess = 1 if trainer.batch * self.shard.row_size > BYTES_IN_A_QUICK_STEP else 4
        self.steps_per_call = self.slots.steps_per_call.get(self._step_key, first_guess)

    @property
    def _step_key(self) -> Hashable:
        return self.compiled.program, self.trainer.batch, self.trainer.time_steps, self.shard.batch.extents.steps

    def epoch(self) -> float:
        """Runs the rest of the current epoch, and gives its mean loss."""
        epoch_state = self.state.epoch_state
        name = self.context.epoch_name()
        for shard in islice(self.context.data.shards(), epoch_state.shards, None):
            self._load(shard)
            where = ""
            if isinstance(self.context.data, IterableLoader):
                self.undo_log.hold(len(shard) * shard.row_size)
                where = f" of the given batch {epoch_state.shards + 1:,}"
            self._train_on_shard(name, where)
            epoch_state.shards += 1
            epoch_state.steps = 0
        return epoch_state.total / epoch_state.rows

    def check_weights(self) -> None:
        """A finite loss does not prove finite weights: it precedes the update, and may not read all of them."""
        weights = self.engine.weights
        if not weights.store.is_finite():
            key = next(key for key in weights if not np.isfinite(weights.layout.join(key, weights.store.read)).all())
            raise self._rolled_back(f"a step made the weight `{key}` not finite", 1)

    def _load(self, source: Shard) -> None:
        """Compiles the step for a shard, and puts its arrays where the kernels read them."""
        if source is self.source:
            return
        self.trainer.check_data(source)
        self.source = source
        self.shard = source.with_settled(self.engine, self.trainer.layers)
        if self.shard is not source and source is self.context.data:
            self._keep_settled()
        mode = replace(self.shard.mode, frozen_statistics=self.has_statistics and self._is_too_small(source))
        if RULES[self.trainer.rule].descends_loss and (weightings := source.weightings):
            mode = replace(mode, weightings=weightings)
        self.compiled, self.slots = self.trainer.compile(self.engine, source.layout, mode)
        backend = self.engine.backend
        arrays = self.shard.batch.arrays
        wanted = {name: arrays[name] for name in self.compiled.program.inputs if name in arrays}
        augmentation = self.trainer.augmentation
        self.augmenter = Augmenter.of(augmentation, source) if augmentation else None
        self.resident = None
        if self.shard.is_converted and not (self.augmenter or self.shard.is_worth_trimming):
            self.resident = {name: backend.resident(np.asarray(x, backend.dtype)) for name, x in wanted.items()}

    def _keep_settled(self) -> None:
        """Saves the settled inputs, since they come from the initial weights, which a resumed run no longer has."""
        arrays = self.shard.batch.arrays
        saved = self.state.saved
        for name in settled_layers(self.shard.layout.graph) & arrays.keys():
            if saved.setdefault(name, arrays[name]).shape != arrays[name].shape:
                raise ZooError(f"the progress is damaged: its values do not fit `{name}`")
            self.shard = self.shard.with_arrays({name: np.ascontiguousarray(saved[name], arrays[name].dtype)})

    def _is_too_small(self, shard: Shard) -> bool:
        """Whether its steps have too few rows for batch statistics, so that the `running` averages must stand in.

        That is under half the usual rows, as in the last batch of a data loader, or one value for each channel.
        """
        rows, usual = (min(self.trainer.batch, len(x)) for x in (shard, self.context.data.first))
        norms = (layer for layer in shard.layout.graph.layers.values() if layer.cell.running)
        return 2 * rows < usual or (rows == 1 and any(not x.per_step and positions(x.sizes) == 1 for x in norms))

    def _step_count(self, shard: Shard) -> int:
        """Rows that are left over make a step of their own, unless the network takes statistics of a batch.

        Those of a few rows would spoil the weights and the running averages, so the rows join the last whole batch.
        """
        count, rest = divmod(len(shard), self.trainer.batch)
        return max(1, count) if self.has_statistics else count + bool(rest)

    def _train_on_shard(self, name: str, where: str) -> None:
        """The order is seeded by the step count at the shard's start, so a resumed run draws the same one."""
        epoch_state = self.state.epoch_state
        shard = self.shard
        random = generator(self.engine.seed, "epoch", self.slots.steps - epoch_state.steps)
        check_memory(2 * 8 * len(shard), f"the order of {len(shard):,} rows", "give the data in batches")
        order = random.permutation(len(shard)) if self.context.shuffle else np.arange(len(shard))
        count = self._step_count(shard)
        draws = SEED in self.compiled.program.inputs
        seeds = random.integers(HASH_RANGE, size=count) if draws else np.zeros(count)
        moves = self.augmenter.draw(random, len(shard)) if self.augmenter else order[:0]
        for batches in self._batches(order if shard.chosen is None else shard.chosen[order], epoch_state.steps):
            done = epoch_state.steps
            losses = self._run_steps(batches, seeds[done : done + len(batches)], moves[done * self.trainer.batch :])
            self._record(losses, batches.shape[1], batches.size, name, where)

    def _record(self, losses: Array, size: int, rows: int, name: str, where: str) -> None:
        """Moves the state past a call over so many `rows`, or rolls it back. Each of its losses counts `size` times."""
        epoch_state = self.state.epoch_state
        total = _summed_in_order(epoch_state.total, losses, size)
        if not (math.isfinite(total) or np.isfinite(losses).all()):
            failed = int(np.argmin(np.isfinite(losses)))
            cause = f"the loss became {losses[failed]} in {name}, {self._place(epoch_state.steps + failed)}{where}"
            raise self._rolled_back(cause, len(losses) - failed + 1)
        if self.undo_log.has_diverged:
            self.check_weights()
        epoch_state.total = total
        epoch_state.rows += rows
        epoch_state.steps += len(losses)
        self.state.steps += len(losses)
        self.context.report(rows, f"{name}, loss {epoch_state.total / epoch_state.rows:.4g}")
        self.context.safe_point()

    def _place(self, step: int) -> str:
        return f"at batch {step + 1}"

    def _pace(self, steps: int, began: float) -> None:
        """Adapts to the measured speed, so that Ctrl-C and the progress bar stay responsive."""
        self.steps_per_call = max(1, int(steps * SECONDS_PER_CALL / max(time.perf_counter() - began, 1e-6)))
        self.slots.steps_per_call = {self._step_key: self.steps_per_call}

    def _batches(self, order: Array, first: int) -> Iterator[Array]:
        """Row numbers as (steps, batch), one array for each call, from step `first` on. Leftover rows come last."""
        count = self._step_count(self.shard) - bool(len(order) % self.trainer.batch)
        rest = len(order) - count * self.trainer.batch
        whole = order[: len(order) - rest].reshape(count, self.trainer.batch)
        most = count if self.resident is not None else max(1, BYTES_AT_A_TIME // (self.shard.row_size * whole.shape[1]))
        most = 1 if self.shard.is_worth_trimming else most  # since each step has a length of its own
        while first < count:
            batches = whole[first : first + min(most, self.steps_per_call)]
            began = time.perf_counter()
            yield batches
            first += len(batches)
            self._pace(len(batches), began)
        if rest and first == count:
            yield order[None, -rest:]

    def _run_steps(self, batches: Array, seeds: Array, moves: Array) -> Array:
        """One call to the back end. Gives the loss of each step. `moves` begin with the augmentation of these rows."""
        trainer = self.trainer
        compiled = self.compiled
        data = self.shard.batch
        resident = self.resident
        augmenter = self.augmenter
        trims = self.shard.is_worth_trimming
        taken = np.arange(self.state.steps, self.state.steps + len(batches), dtype=float)
        numbers = np.arange(self.slots.steps + 1, self.slots.steps + 1 + len(batches), dtype=float)
        factors = rate_factors(trainer.schedule, trainer.warmup, taken, trainer.epochs, self.steps_per_epoch)
        scalars = {**trainer.optimizer.scalars(numbers, factors), SEED: seeds}
        if trainer.optimizer.tuned:
            direct, other = self.state.saved[DECAYS]
            scalars |= {DIRECT_DECAY: np.full(len(batches), direct), DECAY: np.full(len(batches), other)}
        if trainer.scalars:
            scalars |= trainer.scalars(taken / (trainer.epochs * self.steps_per_epoch))
        extents = Extents(trainer.time_steps or data.extents.steps, batches.shape[1])

        def run(count: int) -> Array:
            order = batches[:count]
            if resident is None:
                part = data.part(order.ravel())
                part = augmenter.applied(part, moves[: order.size]) if augmenter else part
                part = trimmed(part, compiled.program) if trims else part
                inputs = compiled.inputs(part.arrays | scalars)
                own = extents._replace(steps=part.extents.steps) if trims else extents
                return compiled.executable.repeat(inputs, own, np.arange(order.size).reshape(order.shape))[0]
            given = zip(compiled.program.inputs, compiled.inputs(data.arrays | scalars), strict=True)
            return compiled.executable.repeat([resident.get(name, x) for name, x in given], extents, order)[0]

        self.slots.steps += len(batches)
        return self.undo_log.run(run, len(batches))

    def _rolled_back(self, cause: str, steps_back: int) -> Diverged:
        """Undoes the steps that led to a divergence, and gives the error to raise."""
        self.slots.steps -= self.undo_log.undo(steps_back)
        clip = "add `clip=1`, " if "clip" in RULES[self.trainer.rule].options else ""
        hint = (self.source and self.source.non_finite_row()) or f"lower the rate, {clip}or scale the data"
        return Diverged(f"{cause}; the model keeps its last good weights", hint=hint)
