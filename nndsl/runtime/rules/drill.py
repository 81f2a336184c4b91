"""The loop of the rules that take small steps. Many run in each call to the back end; Python shuffles and watches."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nndsl.backends.base import Store
from nndsl.errors import ZooError
from nndsl.lower.forward import Mode
from nndsl.lower.optimizers import SCHEDULES, Descent
from nndsl.lower.randomness import SEED, generator
from nndsl.lower.storage import Storage
from nndsl.runtime.engine import Compiled, Engine, remember
from nndsl.runtime.journal import Journal
from nndsl.runtime.rules.lesson import Course
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Extents, Program, Type

SECONDS_PER_CALL = 0.1


@dataclass
class _Memory:
    """What an optimizer has gathered, which a later `fit` goes on from."""

    store: Store
    variables: Mapping[str, Type]
    steps: int = 0
    spare_snapshots: list[Any] = field(default_factory=list)

    def clear(self) -> None:
        self.steps = 0
        for name, type_ in self.variables.items():
            self.store.write(name, np.zeros((type_.positions, type_.channels), np.float32))


@dataclass(frozen=True)
class Drill:
    """`lower(storage, mode, descent, *arguments)` is one step. It reads the `layers`, and all that feeds them.

    `scalars` gives its further inputs, from the share of the drill that is done. `ticks` is the length of its time,
    in a network that has none. With `until_perfect`, it stops after an epoch whose loss is 0. `check` may
    refuse the data. `advice` is for when it diverges.
    """

    lower: Callable[..., Program]
    arguments: tuple[Hashable, ...]
    layers: tuple[str, ...]
    descent: Descent
    epochs: int
    batch: int
    schedule: str
    advice: str
    scalars: Callable[[Array], Mapping[str, Array]] = lambda done: {}
    ticks: int | None = None
    until_perfect: bool = False
    check: Callable[[Course], None] = lambda course: None

    def compile(self, engine: Engine, storage: Storage, mode: Mode) -> tuple[Compiled, _Memory]:
        """Drills of one rule whose steps remember the same things share that memory."""
        key = self.lower, storage, mode, self.descent, *self.arguments
        if (found := engine.drills.get(key)) is None:
            program = self.lower(*key[1:])
            leaves = (x.primitive for x in program.tensors if isinstance(x.primitive, Variable))
            own = {leaf.name: leaf.declared for leaf in leaves if leaf.name not in storage.variables}
            if (kind := (self.lower, frozenset(own.items()))) not in engine.optimizers:
                engine.optimizers[kind] = _Memory(engine.backend.store(own), own)
            found = engine.compile(program, [engine.optimizers[kind].store]), engine.optimizers[kind]
            remember(engine.drills, key, found)
        return found[0], found[1]

    def run(self, course: Course) -> Iterator[float]:
        if not self.epochs:
            return
        self.check(course)
        run = _Run(course.with_settled(self.layers), self, *self.compile(course.engine, course.storage, course.mode))
        for _ in range(self.epochs):
            yield (loss := run.epoch())
            if self.until_perfect and not loss:
                break
        run.check_weights()


@dataclass
class _Run:
    course: Course
    drill: Drill
    compiled: Compiled
    memory: _Memory
    steps_per_call: int = 4

    def __post_init__(self) -> None:
        self.engine, self.data = self.course.engine, self.course.data
        self.journal = Journal([self.engine.weights.store, self.memory.store], self.memory.spare_snapshots)
        self.first_step, self.steps_per_epoch = self.memory.steps, -(-self.data.extents.batch // self.drill.batch)
        backend, wanted = self.engine.backend, self.data.arrays.keys() & self.compiled.program.inputs.keys()
        self.resident = {name: backend.resident(np.asarray(self.data.arrays[name], backend.dtype)) for name in wanted}

    def epoch(self) -> float:
        random, rows = generator(self.engine.seed, "epoch", self.memory.steps), self.data.extents.batch
        order = random.permutation(rows) if self.course.shuffle else np.arange(rows)
        seeds, name = random.integers(HASH_RANGE, size=self.steps_per_epoch), self.course.epoch()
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
            self.course.report(batches.size, f"{name}, loss {total / done:.4g}")
        return float(total / rows)

    def check_weights(self) -> None:
        """A step's loss is known before that step moves the weights, and does not depend on all of them."""
        weights = self.engine.weights
        if not weights.store.is_finite():
            spoiled = (key for key in weights if not np.isfinite(weights.storage.join(key, weights.store.read)).all())
            raise self._failure(f"a step made the weight `{next(spoiled)}` not finite", 1)

    def _batches(self, order: Array) -> Iterator[tuple[int, Array]]:
        """Runs of equal batches, with the number of the first. The rows that are left over make a last, smaller one."""
        count, rest = divmod(len(order), self.drill.batch)
        whole, first = order[: len(order) - rest].reshape(count, self.drill.batch), 0
        while first < count:
            batches, began = whole[first : first + self.steps_per_call], time.perf_counter()
            yield first, batches
            first += len(batches)
            pace = len(batches) * SECONDS_PER_CALL / max(time.perf_counter() - began, 1e-6)
            self.steps_per_call = max(1, int(pace))
        if rest:
            yield count, order[None, -rest:]

    def _steps(self, batches: Array, seeds: Array) -> Array:
        numbers, drill = self.memory.steps + 1.0 + np.arange(len(batches)), self.drill
        done = (numbers - 1 - self.first_step) / (drill.epochs * self.steps_per_epoch)
        scalars = {**drill.descent.scalars(numbers, SCHEDULES[drill.schedule](done)), **drill.scalars(done)}
        inputs = self.compiled.inputs(self.data.arrays | scalars | {SEED: seeds})
        inputs = [self.resident.get(name, x) for name, x in zip(self.compiled.program.inputs, inputs, strict=True)]
        extents = Extents(drill.ticks or self.data.extents.steps, batches.shape[1])
        self.memory.steps += len(batches)
        return self.journal.run(
            lambda count: self.compiled.executable.repeat(inputs, extents, batches[:count])[0], len(batches)
        )

    def _failure(self, cause: str, steps_back: int) -> ZooError:
        self.memory.steps -= self.journal.undo(steps_back)
        hint = self.course.unfit_row() or self.drill.advice
        return ZooError(f"{cause}; the model keeps its last good weights", hint=hint)
