"""Keeps the progress of `fit` in a model file, now and then and when it is interrupted, and goes on from there."""

import signal
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.files import PathLike, check_writable, finishing
from nndsl.runtime.engine import Engine
from nndsl.runtime.feeds import Feed, Unconverted
from nndsl.runtime.history import History
from nndsl.runtime.model_file import Progress, Saved, read_model, write_model
from nndsl.runtime.place import Place
from nndsl.runtime.structure import require, structured
from nndsl.tensor.program import Array, matrix

SECONDS_BETWEEN_SAVES = 2.0
SLOW_STRETCH = 0.3
"""The command line gives up on work that takes much longer than this, so none of that should be left unsaved."""
WORK_FOR_A_SAVE = 20


def digest(*parts: object) -> int:
    """Tells other data or options from the same. It guards against mistakes, not against malice."""
    found = 0
    for part in parts:
        if isinstance(part, Feed):
            found = digest(
                found, part.batch.extents, part.chosen, *(x for item in sorted(part.batch.arrays.items()) for x in item)
            )
        elif isinstance(part, Unconverted):
            found = digest(found, part.array, *(asdict(part.scaling).values() if part.scaling else ()))
        elif isinstance(part, np.ndarray):
            flags: Any = ["external_loop", "buffered", "zerosize_ok"]
            for piece in np.nditer(part, flags, order="C", buffersize=2**18):
                found = zlib.crc32(np.ascontiguousarray(piece).data, found)
        else:
            found = zlib.crc32(repr(part).encode(), found)
    return found


def _check_counts(history: History, place: Place) -> None:
    lap, epochs = place.lap, len(history.loss)
    require(min(place.lesson, place.draws, place.epochs, place.steps, lap.feeds, lap.steps) >= 0, "a count is below 0")
    require(lap.rows >= bool(lap.feeds or lap.steps) and place.epochs <= epochs, "the counts disagree")
    require(epochs == len(history.rules) == len(history.parts), "the history is uneven")
    require(len(history.holdout_loss) == len(history.holdout_score) in (0, epochs), "the history is uneven")
    require(len(history.validation_loss) in (0, epochs), "the history is uneven")
    require(history.best_epoch is None or 1 <= history.best_epoch <= len(history.watched_loss), "no such best epoch")


class Checkpoint:
    """`saved` is the model, with its live weights. `origin` holds a digest of each thing that a run depends on."""

    def __init__(self, path: PathLike, engine: Engine, saved: Saved, origin: Mapping[str, int]) -> None:
        check_writable(path)
        self._path, self._engine, self._saved, self._origin = Path(path), engine, saved, origin
        self._destination = self._path.absolute()  # a callback may change the working folder
        self._paused_at = self._saved_at = time.monotonic()
        self._cost, self._has_failed, self._defers = 0.0, False, False
        self._deferred: Callable[[], object] | None = None

    def restored(self) -> tuple[History, Place] | None:
        """Gives the engine the weights and the optimizers' state that the file has, if there is one."""
        if not self._path.exists():
            return None
        saved, engine = read_model(self._path), self._engine
        if saved.progress is None:
            raise ZooError(f"{self._path} holds a finished model, and no progress to go on from")
        state, arrays = saved.progress.state, saved.progress.arrays

        def under(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}

        try:
            for what, found in self._origin.items():
                if state["origin"][what] != found:
                    hint = "give the same as then, or start afresh without resuming"
                    raise ZooError(f"cannot resume from {self._path}: that run had {what}", hint=hint)
            history, place = structured(History, state["history"]), structured(Place, state["place"])
            place = replace(place, kept=under("kept/"), best=under("best/"))
            variables = {name: matrix(*values.shape) for name, values in place.best.items()}
            require(not variables or variables == engine.weights.storage.variables, "the best weights do not fit")
            _check_counts(history, place)
            engine.weights.update(saved.weights)
            engine.optimizers.clear()
            engine.drills.clear()
            for number, (rule, steps) in enumerate(structured(list[tuple[str, int]], state["optimizers"])):
                slots = under(f"{number}/")
                memory = engine.memory(rule, {name: matrix(*values.shape) for name, values in slots.items()})
                require(steps >= 0, "a count is below 0")
                memory.steps = steps
                for name, values in slots.items():
                    memory.store.write(name, values)
        except (ValueError, LookupError, TypeError):
            raise ZooError(f"{self._path} is damaged: its progress cannot be read") from None
        engine.draws = place.draws
        return history, place

    @contextmanager
    def watching(self) -> Iterator[None]:
        """From a `pause` on, a first Ctrl-C waits for the next one, where all can be saved as it is."""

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

    def pause(self, history: History, place: Place) -> None:
        self._defers, now = True, time.monotonic()
        wait = max(WORK_FOR_A_SAVE * self._cost, 0 if now - self._paused_at > SLOW_STRETCH else SECONDS_BETWEEN_SAVES)
        if self._deferred or now - self._saved_at >= wait:
            self.save(history, place)
            self._defers = True
        self._paused_at = time.monotonic()

    def save(self, history: History, place: Place) -> None:
        """A full disk costs the safety, but not the training."""
        self._defers, began = True, time.monotonic()
        try:
            with finishing():
                write_model(self._destination, replace(self._saved, progress=self._progress(history, place)))
        except ZooError as error:
            if not self._has_failed:
                warnings.warn(f"the progress is not being kept: {error.message}", stacklevel=1)
            self._has_failed = True
        self._saved_at = time.monotonic()
        self._cost, self._defers = self._saved_at - began, False
        deferred, self._deferred = self._deferred, None
        if deferred:
            deferred()

    def _progress(self, history: History, place: Place) -> Progress:
        arrays = {f"{kind}/{name}": x for kind in ("kept", "best") for name, x in getattr(place, kind).items()}
        optimizers = []
        for number, ((rule, variables), memory) in enumerate(self._engine.optimizers.items()):
            optimizers.append((rule, memory.steps))
            arrays |= {f"{number}/{name}": memory.store.read(name) for name, _ in variables}
        place_alone = asdict(replace(place, kept={}, best={}))
        state = {"origin": self._origin, "history": vars(history), "place": place_alone, "optimizers": optimizers}
        return Progress(state, arrays)
