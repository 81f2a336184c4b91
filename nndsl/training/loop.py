"""The training loop: runs the trainers in order and, after each epoch, validates, stops early, calls back and saves."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from nndsl.errors import ZooError, warn_not_converged
from nndsl.files import PathLike
from nndsl.graph.ir import TrainLine
from nndsl.graph.learning import rules_of
from nndsl.graph.rules import RULES
from nndsl.runtime.engine import Engine
from nndsl.training.checkpoint import Checkpoint
from nndsl.training.decay_search import tuned_decays
from nndsl.training.evaluation import Evaluator
from nndsl.training.history import Epoch, History
from nndsl.training.loader import DataLoader, Shard
from nndsl.training.minibatch import DECAYS, Diverged, MinibatchTrainer
from nndsl.training.progress import Report, progress
from nndsl.training.trainer import EpochState, Trainer, TrainingContext, TrainingState


@dataclass(frozen=True)
class FitOptions:
    """The keywords of `Model.fit`. `rule_options` replace those of the `train` lines."""

    holdout: Any
    patience: int | None
    class_weight: object
    sample_weight: object
    callback: Callable[[Epoch], object] | None
    checkpoint: PathLike | None
    resume: bool
    shuffle: bool
    progress: bool | None
    rule_options: Mapping[str, object]


@dataclass
class TrainingLoop:
    """One call of `fit`. `holdout` is only reported; early stopping watches `validation`, if there is one."""

    engine: Engine
    data: DataLoader
    trainers: Sequence[tuple[TrainLine, Trainer]]
    options: FitOptions
    holdout: Evaluator | None
    validation: Evaluator | None
    checkpoint: Checkpoint | None = None
    history: History = field(default_factory=History)

    def __post_init__(self) -> None:
        self.state = TrainingState(0, self.engine.draws)
        self._is_cancelled = False
        self._scores = ""  # those of the holdout, for the progress bar
        self._epochs = sum(trainer.epochs for _, trainer in self.trainers)
        # Of one epoch of each.
        self._work = [x.work_in(self.data) if isinstance(self.data, Shard) else 0 for _, x in self.trainers]
        lines = groupby(id(line) for line, _ in self.trainers)
        self._parts = [(line, part) for line, (_, same) in enumerate(lines) for part, _ in enumerate(same)]

    def run(self) -> History:
        deferring_signals = self.checkpoint.deferring_signals() if self.checkpoint else nullcontext()
        totals = [trainer.epochs * work for (_, trainer), work in zip(self.trainers, self._work, strict=True)]
        with progress(sum(totals) or None, self.options.progress) as report, deferring_signals:
            begun = self.state.epochs and self.state.epochs * self._work[self.state.trainer]
            report(sum(totals[: self.state.trainer]) + begun + self.state.epoch_state.rows, None)
            for line, trainer in self.trainers[self.state.trainer :]:
                try:
                    self._run_trainer(line, trainer, lambda rows, text: report(rows, text and text + self._scores))
                except Diverged:
                    self._restore_best()
                    raise
                if self._is_cancelled:
                    self._save()  # as it is, so that `resume` can go on from here
                    self._restore_best()
                    self.history.stopped = True
                    break
                self._finish(line, trainer)
                report((trainer.epochs - self.state.epochs) * self._work[self.state.trainer], None)
                self.state = TrainingState(self.state.trainer + 1, self.engine.draws)
                self._scores = ""
                self._save()
        return self.history

    def _run_trainer(self, line: TrainLine, trainer: Trainer, report: Report) -> None:
        state = self.state
        if state.is_over:
            return

        def should_continue() -> bool:
            return state.epochs < trainer.epochs and not (state.is_over or self._is_cancelled)

        def name() -> str:
            return f"epoch {len(self.history.loss) + 1} of {self._epochs}"

        safe_point = self._safe_point if RULES[line.rule].minibatch or trainer.epochs > 1 else lambda: None
        shuffle = self.options.shuffle
        context = TrainingContext(self.engine, self.data, shuffle, state, should_continue, safe_point, report, name)
        if isinstance(trainer, MinibatchTrainer) and trainer.optimizer.tuned and trainer.epochs:
            if DECAYS not in state.saved:
                state.saved[DECAYS] = np.array(tuned_decays(context, line, trainer))
            if state.saved[DECAYS].shape != (2,):
                raise ZooError("the progress is damaged: its decays are not two numbers")
            self.history.direct_decay, self.history.decay = state.saved[DECAYS].tolist()
        for loss in trainer.run(context):
            epoch = self._record(line, trainer, loss, safe_point)
            if RULES[line.rule].minibatch:  # which reports as it goes
                report(0, f"epoch {epoch.number} of {self._epochs}, loss {loss:.4g}")
            else:
                report(self._work[state.trainer], f"{line.rule}, loss {loss:.4g}")
            if self.options.callback:
                self._notify(self.options.callback, epoch)
            safe_point()

    def _notify(self, callback: Callable[[Epoch], object], epoch: Epoch) -> None:
        """Only a bool counts as an answer, since a lambda may return whatever its last call did."""
        store = self.engine.weights.store
        try:
            answer = callback(epoch)
        except BaseException:
            self._save()
            raise
        if self.engine.weights.store is not store:
            message = "the callback gave a `random` connection other pairs, which cannot change during `fit`"
            raise ZooError(message, hint="change only its stored values, or assign it between two calls of `fit`")
        self._is_cancelled = isinstance(answer, bool | np.bool_) and bool(answer)

    def _record(self, line: TrainLine, trainer: Trainer, loss: float, safe_point: Callable[[], None]) -> Epoch:
        """Adds an epoch to the history, and moves the state on to the next."""
        history = self.history
        state = self.state
        held_loss = None
        score = None
        is_scored = rules_of(self.engine.graph)[line.rule].supervised
        # Scoring may save a checkpoint, so the history grows only once all of it is done.
        validation_loss = None
        if self.validation and is_scored:
            validation_loss, _ = self.validation.evaluate(trainer.held_out_loss, safe_point)
        if self.holdout:
            if is_scored:
                held_loss, score = self.holdout.evaluate(trainer.held_out_loss, safe_point)
                self._scores = f"; held out {held_loss:.4g}"
                self._scores += "" if score is None else f", {self.holdout.score_name} {score:.4g}"
            history.score_name = self.holdout.score_name
            history.holdout_loss.append(held_loss)
            history.holdout_score.append(score)
        if self.validation:
            history.validation_loss.append(validation_loss)
        history.loss.append(loss)
        history.rules.append(line.rule)
        history.parts.append(self._parts[state.trainer])
        state.epochs += 1
        state.epoch_state = EpochState()
        state.is_over = state.epochs == trainer.epochs or (trainer.until_perfect and not loss)
        patience = self.options.patience
        if patience and RULES[line.rule].minibatch and (watched := history.watched_loss[-1]) is not None:
            self._stop_early(watched, patience)
        return Epoch(len(history.loss), line.rule, loss, held_loss, score)

    def _stop_early(self, loss: float, patience: int) -> None:
        """Keeps the best weights so far, and ends the trainer once `patience` epochs have not bettered them."""
        history = self.history
        state = self.state
        weights = self.engine.weights
        lowest = history.watched_loss[history.best_epoch - 1] if state.best and history.best_epoch else math.inf
        if lowest is not None and loss < lowest:
            state.best = {name: weights.store.read(name).copy() for name in weights.layout.variables}
            history.best_epoch = len(history.loss)
        waited = len(history.loss) - history.best_epoch if state.best and history.best_epoch else state.epochs
        if waited >= patience and not state.is_over:
            state.is_over = history.stopped = True

    def _finish(self, line: TrainLine, trainer: Trainer) -> None:
        self._restore_best()
        ran_out = self.state.epochs == trainer.epochs > 0
        if trainer.until_perfect and ran_out and self.history.loss[-1]:
            self.history.converged = False
            message = f"`{line.rule}` did not converge: epoch {trainer.epochs:,} still had wrong answers"
            warn_not_converged(f"{message}; perhaps no straight line separates the classes")

    def _restore_best(self) -> None:
        for name, values in self.state.best.items():
            self.engine.weights.store.write(name, values)

    def _safe_point(self) -> None:
        if self.checkpoint:
            self.checkpoint.safe_point(self.history, self.state)

    def _save(self) -> None:
        if self.checkpoint:
            self.checkpoint.save(self.history, self.state)
