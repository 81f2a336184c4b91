"""Gives the lessons in order, and does what comes after each epoch: score, keep the best, call back, save."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from nndsl.errors import ZooError, warn_not_converged
from nndsl.graph.ir import Stage
from nndsl.graph.stages import SUPERVISED
from nndsl.runtime.checkpoint import Checkpoint
from nndsl.runtime.engine import Engine
from nndsl.runtime.feeds import Data, Feed
from nndsl.runtime.history import Epoch, History
from nndsl.runtime.holdout import Holdout
from nndsl.runtime.place import Lap, Place
from nndsl.runtime.progress import Report, progress
from nndsl.runtime.rules.drill import DECAYS, Diverged, Drill
from nndsl.runtime.rules.lesson import Course, Lesson
from nndsl.runtime.tuning import tuned_decays


@dataclass
class Training:
    engine: Engine
    data: Data
    lessons: Sequence[tuple[Stage, Lesson]]
    shuffle: bool
    holdout: Holdout | None
    validation: Holdout | None
    patience: int | None
    callback: Callable[[Epoch], object] | None
    checkpoint: Checkpoint | None = None
    history: History = field(default_factory=History)

    def __post_init__(self) -> None:
        self.place, self._is_called_off, self._latest = Place(0, self.engine.draws), False, ""
        self._epochs = sum(lesson.epochs for _, lesson in self.lessons)
        self._rows = len(self.data) if isinstance(self.data, Feed) else 0
        lines = groupby(id(stage) for stage, _ in self.lessons)
        self._parts = [(line, part) for line, (_, same) in enumerate(lines) for part, _ in enumerate(same)]

    def run(self, show: bool | None) -> History:
        watching = self.checkpoint.watching() if self.checkpoint else nullcontext()
        with progress(self._epochs * self._rows or None, show) as report, watching:
            done = self.place.epochs + sum(lesson.epochs for _, lesson in self.lessons[: self.place.lesson])
            report(done * self._rows + self.place.lap.rows, None)
            for stage, lesson in self.lessons[self.place.lesson :]:
                try:
                    self._give(stage, lesson, lambda amount, words: report(amount, words and words + self._latest))
                except Diverged:
                    self._keep_best()
                    raise
                if self._is_called_off:
                    self._save()  # as it is, so that `resume` can go on from here
                    self._keep_best()
                    self.history.stopped = True
                    break
                self._end(stage, lesson)
                report((lesson.epochs - self.place.epochs) * self._rows, None)
                self.place, self._latest = Place(self.place.lesson + 1, self.engine.draws), ""
                self._save()
        return self.history

    def _give(self, stage: Stage, lesson: Lesson, report: Report) -> None:
        place = self.place
        if place.is_over:
            return

        def goes_on() -> bool:
            return place.epochs < lesson.epochs and not (place.is_over or self._is_called_off)

        def name() -> str:
            return f"epoch {len(self.history.loss) + 1} of {self._epochs}"

        pause = self._pause if isinstance(lesson, Drill) or lesson.epochs > 1 else lambda: None
        course = Course(self.engine, self.data, self.shuffle, place, goes_on, pause, report, name)
        if isinstance(lesson, Drill) and lesson.descent.tuned and lesson.epochs:
            if DECAYS not in place.kept:
                place.kept[DECAYS] = np.array(tuned_decays(course, stage, lesson))
            if place.kept[DECAYS].shape != (2,):
                raise ZooError("the progress is damaged: its decays are not two numbers")
            self.history.direct_decay, self.history.decay = place.kept[DECAYS].tolist()
        for loss in lesson.run(course):
            epoch = self._record(stage, lesson, loss, pause)
            if isinstance(lesson, Drill):  # which reports as it goes
                report(0, f"epoch {epoch.number} of {self._epochs}, loss {loss:.4g}")
            else:
                report(self._rows, f"{stage.rule}, loss {loss:.4g}")
            if self.callback:
                self._call_back(self.callback, epoch)
            pause()

    def _call_back(self, callback: Callable[[Epoch], object], epoch: Epoch) -> None:
        """Only a truth value counts as an answer: a lambda also gives back what `file.write` or the model did."""
        store = self.engine.weights.store
        try:
            answer = callback(epoch)
        except BaseException:
            self._save()
            raise
        if self.engine.weights.store is not store:
            message = "the callback gave a `random` connection other pairs, which cannot change during `fit`"
            raise ZooError(message, hint="change only its stored values, or assign it between two calls of `fit`")
        self._is_called_off = isinstance(answer, bool | np.bool_) and bool(answer)

    def _record(self, stage: Stage, lesson: Lesson, loss: float, pause: Callable[[], None]) -> Epoch:
        history, place, held_loss, score = self.history, self.place, None, None
        is_scored = stage.rule in SUPERVISED
        # Scoring may save a checkpoint, so the history grows only once all of it is done.
        validation_loss = self.validation.assessed(stage.rule, pause)[0] if self.validation and is_scored else None
        if self.holdout:
            if is_scored:
                held_loss, score = self.holdout.assessed(stage.rule, pause)
                self._latest = f"; held out {held_loss:.4g}"
                self._latest += "" if score is None else f", {self.holdout.score_name} {score:.4g}"
            history.score_name = self.holdout.score_name
            history.holdout_loss.append(held_loss)
            history.holdout_score.append(score)
        if self.validation:
            history.validation_loss.append(validation_loss)
        history.loss.append(loss)
        history.rules.append(stage.rule)
        history.parts.append(self._parts[place.lesson])
        place.epochs, place.lap = place.epochs + 1, Lap()
        place.is_over = place.epochs == lesson.epochs or (
            isinstance(lesson, Drill) and lesson.until_perfect and not loss
        )
        if self.patience and isinstance(lesson, Drill) and (watched := history.watched_loss[-1]) is not None:
            self._watch(watched, self.patience)
        return Epoch(len(history.loss), stage.rule, loss, held_loss, score)

    def _watch(self, loss: float, patience: int) -> None:
        history, place, weights = self.history, self.place, self.engine.weights
        lowest = history.watched_loss[history.best_epoch - 1] if place.best and history.best_epoch else math.inf
        if lowest is not None and loss < lowest:
            place.best = {name: weights.store.read(name).copy() for name in weights.storage.variables}
            history.best_epoch = len(history.loss)
        waited = len(history.loss) - history.best_epoch if place.best and history.best_epoch else place.epochs
        if waited >= patience and not place.is_over:
            place.is_over = history.stopped = True

    def _end(self, stage: Stage, lesson: Lesson) -> None:
        self._keep_best()
        ran_out = self.place.epochs == lesson.epochs > 0
        if isinstance(lesson, Drill) and lesson.until_perfect and ran_out and self.history.loss[-1]:
            self.history.converged = False
            message = f"`{stage.rule}` did not converge: epoch {lesson.epochs:,} still had wrong answers"
            warn_not_converged(f"{message}; perhaps no straight line separates the classes")

    def _keep_best(self) -> None:
        for name, values in self.place.best.items():
            self.engine.weights.store.write(name, values)

    def _pause(self) -> None:
        if self.checkpoint:
            self.checkpoint.pause(self.history, self.place)

    def _save(self) -> None:
        if self.checkpoint:
            self.checkpoint.save(self.history, self.place)
