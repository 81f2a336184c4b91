"""Checkpoints: saves the progress of `fit` in a model file, periodically and on Ctrl-C, and resumes from there."""

import signal
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec
import numpy as np

from nndsl.errors import ZooError
from nndsl.files import PathLike, check_writable, critical_section
from nndsl.runtime.engine import Engine
from nndsl.runtime.model_file import SavedModel, SavedProgress, read_model, require, write_model
from nndsl.tensor.program import Array, matrix
from nndsl.training.history import History
from nndsl.training.loader import LazyArray, Shard
from nndsl.training.trainer import Count, TrainingState

SECONDS_BETWEEN_SAVES = 2.0
SLOW_STRETCH = 0.3  # seconds: the command line waits little longer for a safe point, so slower work saves at once
WORK_FOR_A_SAVE = 20  # seconds of training for each second of saving, which keeps the overhead at 5%


def digest(*parts: object) -> int:
    """Tells other data or options from the same. It guards against mistakes, not against malice."""
    found = 0
    for part in parts:
        if isinstance(part, Shard):
            found = digest(found, part.batch.extents, part.chosen, *chain(*sorted(part.batch.arrays.items())))
        elif isinstance(part, LazyArray):
            found = digest(found, part.array, *(asdict(part.scaling).values() if part.scaling else ()))
        elif isinstance(part, np.ndarray):
            flags: Any = ["external_loop", "buffered", "zerosize_ok"]
            for chunk in np.nditer(part, flags, order="C", buffersize=2**18):
                found = zlib.crc32(np.ascontiguousarray(chunk).data, found)
        else:
            found = zlib.crc32(repr(part).encode(), found)
    return found


def _check_counts(history: History, state: TrainingState) -> None:
    epochs = len(history.loss)
    has_begun = bool(state.epoch_state.shards or state.epoch_state.steps)
    require(state.epoch_state.rows >= has_begun and state.epochs <= epochs, "the counts disagree")
    require(epochs == len(history.rules) == len(history.parts), "the history is uneven")
    require(len(history.holdout_loss) == len(history.holdout_score) in (0, epochs), "the history is uneven")
    require(len(history.validation_loss) in (0, epochs), "the history is uneven")
    require(history.best_epoch is None or 1 <= history.best_epoch <= len(history.watched_loss), "no such best epoch")


class Checkpoint:
    """`saved` is the model, with its live weights. `origin` holds a digest of each thing that a run depends on."""

    def __init__(self, path: PathLike, engine: Engine, saved: SavedModel, origin: Mapping[str, int]) -> None:
        check_writable(path)
        self._path = Path(path)
        self._engine = engine
        self._saved = saved
        self._origin = origin
        self._destination = self._path.absolute()  # a callback may change the working folder
        self._last_safe_point = self._saved_at = time.monotonic()
        self._cost = 0.0
        self._has_failed = False
        self._defers = False
        self._deferred: Callable[[], object] | None = None

    def restored(self) -> tuple[History, TrainingState] | None:
        """Gives the engine the weights and the optimizers' state that the file has, if there is one."""
        if not self._path.exists():
            return None
        saved = read_model(self._path)
        engine = self._engine
        if saved.progress is None:
            raise ZooError(f"{self._path} holds a finished model, and no progress to go on from")
        stored = saved.progress.state
        arrays = saved.progress.arrays

        def under(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}

        try:
            for what, found in self._origin.items():
                if stored["origin"][what] != found:
                    hint = "give the same as then, or start afresh without resuming"
                    raise ZooError(f"cannot resume from {self._path}: that run had {what}", hint=hint)
            if not engine.weights.has_patterns_of(saved.weights):  # the training step is lowered for this model's
                hint = "go on with the model that `nndsl.load_model` makes of that file"
                raise ZooError(f"cannot resume from {self._path}: that run had other pairs or delays", hint=hint)
            history = msgspec.convert(stored["history"], History)
            state = msgspec.convert(stored["place"], TrainingState)
            state.saved = under("kept/")
            state.best = under("best/")
            variables = {name: matrix(*values.shape) for name, values in state.best.items()}
            require(not variables or variables == engine.weights.layout.variables, "the best weights do not fit")
            _check_counts(history, state)
            engine.weights.update(saved.weights)
            engine.optimizers.clear()
            engine.training_steps.clear()
            for number, (rule, steps) in enumerate(msgspec.convert(stored["optimizers"], list[tuple[str, Count]])):
                by_name = under(f"{number}/")
                slots = engine.optimizer_state(rule, {name: matrix(*values.shape) for name, values in by_name.items()})
                slots.steps = steps
                for name, values in by_name.items():
                    slots.store.write(name, values)
        except (ValueError, LookupError, TypeError):
            raise ZooError(f"{self._path} is damaged: its progress cannot be read") from None
        engine.draws = state.draws
        return history, state

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """After the first safe point, the first SIGINT or SIGTERM waits for the next one, and saves there."""

        def receive(number: int, frame: FrameType | None) -> None:
            if self._defers and not self._deferred:
                self._deferred = lambda: handlers[number](number, frame)
            else:
                handlers[number](number, frame)

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {int(number): found for number in numbers if callable(found := signal.getsignal(number))}
        try:
            for number in handlers:
                signal.signal(number, receive)
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def safe_point(self, history: History, state: TrainingState) -> None:
        """Saves if a signal is waiting, or if enough time has passed."""
        self._defers = True
        now = time.monotonic()
        wait = 0 if now - self._last_safe_point > SLOW_STRETCH else SECONDS_BETWEEN_SAVES
        if self._deferred or now - self._saved_at >= max(wait, WORK_FOR_A_SAVE * self._cost):
            self.save(history, state)
            self._defers = True
        self._last_safe_point = time.monotonic()

    def save(self, history: History, state: TrainingState) -> None:
        """A failure, such as a full disk, warns once and lets the training go on."""
        self._defers = True
        began = time.monotonic()
        try:
            with critical_section():
                write_model(self._destination, replace(self._saved, progress=self._progress(history, state)))
        except ZooError as error:
            if not self._has_failed:
                warnings.warn(f"the progress is not being kept: {error.message}", stacklevel=1)
            self._has_failed = True
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began
        self._defers = False
        deferred = self._deferred
        self._deferred = None
        if deferred:
            deferred()

    def _progress(self, history: History, state: TrainingState) -> SavedProgress:
        groups = {"kept": state.saved, "best": state.best}
        arrays = {f"{kind}/{name}": x for kind, group in groups.items() for name, x in group.items()}
        optimizers = []
        for number, ((rule, variables), slots) in enumerate(self._engine.optimizers.items()):
            optimizers.append((rule, slots.steps))
            arrays |= {f"{number}/{name}": slots.store.read(name) for name, _ in variables}
        counts = msgspec.to_builtins(msgspec.structs.replace(state, saved={}, best={}))
        stored = {"origin": self._origin, "history": vars(history), "place": counts, "optimizers": optimizers}
        return SavedProgress(stored, arrays)
