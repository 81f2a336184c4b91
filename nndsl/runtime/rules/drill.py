"""The loop of the rules that take small steps. Many run in each call to the back end; Python shuffles and watches."""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Schedule
from nndsl.lower.forward import Mode
from nndsl.lower.optimizers import DECAY, DIRECT_DECAY, Descent, rate_shares
from nndsl.lower.randomness import SEED, generator
from nndsl.lower.shapes import positions
from nndsl.lower.storage import Storage
from nndsl.lower.upward import settled_layers
from nndsl.memory import check_memory
from nndsl.runtime.engine import Compiled, Engine, Memory, remember
from nndsl.runtime.feeds import BYTES_AT_A_TIME, Batches, Feed
from nndsl.runtime.journal import Journal
from nndsl.runtime.rules.lesson import Course
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Extents, Program

SECONDS_PER_CALL = 0.1
BYTES_IN_A_QUICK_STEP = 2**16
FEW_STEPS = 200
DECAYS = "#decays"
"""The key in `Place.kept` of the two decays that `decay=auto` chose: for direct arrows, and for the others."""


class Diverged(ZooError):
    """A loss or a weight is no longer finite."""


@dataclass(frozen=True)
class Drill:
    """`lower(storage, mode, descent, *arguments)` is one step. It reads the `layers`, and all that feeds them.

    `scalars` gives its further inputs, from the share of the drill that is done. `ticks` is the length of its time,
    in a network that has none. With `until_perfect`, it stops after an epoch whose loss is 0. `check` may
    refuse the data. `advice` is for when it diverges.
    """

    rule: str
    lower: Callable[..., Program]
    arguments: tuple[Hashable, ...]
    layers: tuple[str, ...]
    descent: Descent
    epochs: int
    batch: int
    schedule: Schedule
    warmup: float
    advice: str
    scalars: Callable[[Array], Mapping[str, Array]] | None = None
    ticks: int | None = None
    until_perfect: bool = False
    check: Callable[[Feed], None] = lambda feed: None

    @property
    def counts_steps(self) -> bool:
        """Whether it must know how many an epoch has."""
        return bool(self.warmup) or self.schedule.name != "constant"

    def compile(self, engine: Engine, storage: Storage, mode: Mode) -> tuple[Compiled, Memory]:
        """Drills of one rule whose steps remember the same things share that memory."""
        key = self.lower, storage, mode, self.descent, *self.arguments
        if (found := engine.drills.get(key)) is None:
            program = self.lower(*key[1:])
            leaves = (x.primitive for x in program.tensors if isinstance(x.primitive, Variable))
            memory = engine.memory(self.rule, {x.name: x.declared for x in leaves if x.name not in storage.variables})
            remember(engine.drills, key, found := (engine.compile(program, [memory.store]), memory))
        return found[0], found[1]

    def run(self, course: Course) -> Iterator[float]:
        if not course.goes_on():
            return
        run = _Run(course, self)
        while course.goes_on():
            yield run.epoch()
        run.check_weights()


def _added(total: float, losses: Array, rows: int) -> float:
    """One by one, so that it does not matter how many steps a call took."""
    if len(losses) > FEW_STEPS:
        with np.errstate(all="ignore"):
            return float(np.append(total, np.multiply(losses, rows, dtype=float)).cumsum()[-1])
    for loss in losses.tolist():
        total += loss * rows
    return total


class _Run:
    def __init__(self, course: Course, drill: Drill) -> None:
        self.course, self.drill, self.engine, self.place = course, drill, course.engine, course.place
        self.source: Feed | None = None
        self.has_statistics = any(layer.cell.uses("batch_mean") for layer in self.engine.graph.layers.values())
        self._take(course.data.first)
        self.journal = Journal([self.engine.weights.store, self.memory.store], self.memory.spare_snapshots)
        feeds = course.data.feeds() if drill.counts_steps else [course.data.first]
        self.steps_per_epoch = sum(map(self._step_count, feeds))
        cautious = 1 if drill.batch * self.feed.row_size > BYTES_IN_A_QUICK_STEP else 4
        self.steps_per_call = self.memory.paces.get(self._kind_of_step, cautious)

    @property
    def _kind_of_step(self) -> Hashable:
        return self.compiled.program, self.drill.batch, self.drill.ticks, self.feed.batch.extents.steps

    def epoch(self) -> float:
        lap, name = self.place.lap, self.course.epoch()
        for feed in islice(self.course.data.feeds(), lap.feeds, None):
            self._take(feed)
            if isinstance(self.course.data, Batches):
                self.journal.hold(len(feed) * feed.row_size)
            self._go_through(name, f" of the given batch {lap.feeds + 1:,}" * isinstance(self.course.data, Batches))
            lap.feeds, lap.steps = lap.feeds + 1, 0
        return lap.total / lap.rows

    def check_weights(self) -> None:
        """A step's loss is known before that step moves the weights, and does not depend on all of them."""
        weights = self.engine.weights
        if not weights.store.is_finite():
            spoiled = (key for key in weights if not np.isfinite(weights.storage.join(key, weights.store.read)).all())
            raise self._failure(f"a step made the weight `{next(spoiled)}` not finite", 1)

    def _take(self, source: Feed) -> None:
        if source is self.source:
            return
        self.drill.check(source)
        self.source, self.feed = source, source.with_settled(self.engine, self.drill.layers)
        if self.feed is not source and source is self.course.data:
            self._keep_settled()
        mode = replace(self.feed.mode, steady=self.has_statistics and self._is_too_small(source))
        if self.drill.rule == "backprop" and (weightings := source.weightings):
            mode = replace(mode, weightings=weightings)
        self.compiled, self.memory = self.drill.compile(self.engine, source.storage, mode)
        backend, arrays = self.engine.backend, self.feed.batch.arrays
        wanted = {name: arrays[name] for name in self.compiled.program.inputs if name in arrays}
        self.resident = None
        if self.feed.is_converted:
            self.resident = {name: backend.resident(np.asarray(x, backend.dtype)) for name, x in wanted.items()}

    def _keep_settled(self) -> None:
        """They come from the weights as the drill began, which a run that is resumed no longer has."""
        arrays, kept = self.feed.batch.arrays, self.place.kept
        for name in settled_layers(self.feed.storage.graph) & arrays.keys():
            if kept.setdefault(name, arrays[name]).shape != arrays[name].shape:
                raise ZooError(f"the progress is damaged: its values do not fit `{name}`")
            self.feed = self.feed.with_arrays({name: np.ascontiguousarray(kept[name], arrays[name].dtype)})

    def _is_too_small(self, feed: Feed) -> bool:
        """Whether its steps have too few rows for batch statistics, so that the `running` averages must stand in.

        That is under half the usual rows, as in the last batch of a data loader, or one value for each channel.
        """
        rows, usual = (min(self.drill.batch, len(x)) for x in (feed, self.course.data.first))
        norms = (layer for layer in feed.storage.graph.layers.values() if layer.cell.running)
        return 2 * rows < usual or (rows == 1 and any(not x.per_step and positions(x.sizes) == 1 for x in norms))

    def _step_count(self, feed: Feed) -> int:
        """Rows that are left over make a step of their own, unless the network takes statistics of a batch.

        Those of a few rows would spoil the weights and the running averages, so the rows join the last whole batch.
        """
        count, rest = divmod(len(feed), self.drill.batch)
        return max(1, count) if self.has_statistics else count + bool(rest)

    def _go_through(self, name: str, where: str) -> None:
        lap, feed = self.place.lap, self.feed
        random = generator(self.engine.seed, "epoch", self.memory.steps - lap.steps)
        check_memory(2 * 8 * len(feed), f"the order of {len(feed):,} rows", "give the data in batches")
        order = random.permutation(len(feed)) if self.course.shuffle else np.arange(len(feed))
        count, draws = self._step_count(feed), SEED in self.compiled.program.inputs
        seeds = random.integers(HASH_RANGE, size=count) if draws else np.zeros(count)
        for batches in self._batches(order if feed.chosen is None else feed.chosen[order], lap.steps):
            losses, size = self._steps(batches, seeds[lap.steps : lap.steps + len(batches)]), batches.shape[1]
            total = _added(lap.total, losses, size)
            if not (math.isfinite(total) or np.isfinite(losses).all()):
                failed = int(np.argmin(np.isfinite(losses)))
                cause = f"the loss became {losses[failed]} in {name}, at batch {lap.steps + failed + 1}{where}"
                raise self._failure(cause, len(losses) - failed + 1)
            if self.journal.is_spoiled:
                self.check_weights()
            lap.total, lap.rows, lap.steps = total, lap.rows + batches.size, lap.steps + len(batches)
            self.place.steps += len(batches)
            self.course.report(batches.size, f"{name}, loss {lap.total / lap.rows:.4g}")
            self.course.pause()

    def _batches(self, order: Array, first: int) -> Iterator[Array]:
        """Runs of equal batches, from the `first` on. A last one of another size takes the rows that are left."""
        count = self._step_count(self.feed) - bool(len(order) % self.drill.batch)
        rest = len(order) - count * self.drill.batch
        whole = order[: len(order) - rest].reshape(count, self.drill.batch)
        most = count if self.resident is not None else max(1, BYTES_AT_A_TIME // (self.feed.row_size * whole.shape[1]))
        while first < count:
            batches, began = whole[first : first + min(most, self.steps_per_call)], time.perf_counter()
            yield batches
            first += len(batches)
            pace = len(batches) * SECONDS_PER_CALL / max(time.perf_counter() - began, 1e-6)
            self.steps_per_call = max(1, int(pace))
            self.memory.paces = {self._kind_of_step: self.steps_per_call}
        if rest and first == count:
            yield order[None, -rest:]

    def _steps(self, batches: Array, seeds: Array) -> Array:
        drill, compiled, data, resident = self.drill, self.compiled, self.feed.batch, self.resident
        taken = np.arange(self.place.steps, self.place.steps + len(batches), dtype=float)
        numbers = np.arange(self.memory.steps + 1, self.memory.steps + 1 + len(batches), dtype=float)
        shares = rate_shares(drill.schedule, drill.warmup, taken, drill.epochs, self.steps_per_epoch)
        scalars = {**drill.descent.scalars(numbers, shares), SEED: seeds}
        if drill.descent.tuned:
            direct, other = self.place.kept[DECAYS]
            scalars |= {DIRECT_DECAY: np.full(len(batches), direct), DECAY: np.full(len(batches), other)}
        if drill.scalars:
            scalars |= drill.scalars(taken / (drill.epochs * self.steps_per_epoch))
        extents = Extents(drill.ticks or data.extents.steps, batches.shape[1])

        def run(count: int) -> Array:
            order = batches[:count]
            if resident is None:
                inputs = compiled.inputs(data.part(order.ravel()).arrays | scalars)
                return compiled.executable.repeat(inputs, extents, np.arange(order.size).reshape(order.shape))[0]
            given = zip(compiled.program.inputs, compiled.inputs(data.arrays | scalars), strict=True)
            return compiled.executable.repeat([resident.get(name, x) for name, x in given], extents, order)[0]

        self.memory.steps += len(batches)
        return self.journal.run(run, len(batches))

    def _failure(self, cause: str, steps_back: int) -> Diverged:
        self.memory.steps -= self.journal.undo(steps_back)
        hint = (self.source and self.source.unfit_row()) or self.drill.advice
        return Diverged(f"{cause}; the model keeps its last good weights", hint=hint)
