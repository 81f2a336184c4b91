"""One trial, as any worker runs it."""

import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nndsl.data.metrics import Accuracy, Change, CrossEntropy, Deviation, Likeness, Quantization, Score
from nndsl.data.training import Material, run_trial
from nndsl.errors import ZooError
from nndsl.graph.spec import Spec
from nndsl.runtime.history import History
from nndsl.runtime.model import Model
from nndsl.sweep.grid import Params


@dataclass(frozen=True)
class Job:
    """What all the trials share. A worker gets it once. `options` are keywords of `Model.fit`."""

    spec: Spec
    material: Material
    options: Mapping[str, Any]
    target: str
    seed: int
    threads: int


@dataclass(frozen=True)
class Result:
    """The lower its `rank`, the better a trial. One with an `error` failed; if by `accident`, it may not fail again."""

    params: Params
    loss: float | None = None
    training_loss: float | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    rank: list[float] = field(default_factory=list)
    epochs: int | None = None
    seconds: float | None = None
    error: str | None = None
    accident: bool = False
    baselines: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """`model` is the content of a model file."""

    result: Result
    model: bytes = b""
    notes: Sequence[str] = ()


def attempt(job: Job, params: Params) -> Outcome:
    notes, began = list[str](), time.perf_counter()
    try:
        model = Model(replace(job.spec, params=params), job.target, seed=job.seed, threads=job.threads)
        trial = run_trial(model, job.material, notes.append, progress=False, **job.options)
        if not (trial.scores and trial.history.loss):
            raise ZooError("the holdout gave no score" if trial.history.loss else "nothing was trained")
        measures = {_title(name, score, len(trial.scores)): _measure(score) for name, score in trial.scores.items()}
        if any(math.isnan(fault) for _, _, fault in measures.values()):
            raise ZooError("the score on the holdout is not a number")
        history, scores = trial.history, {title: value for title, (_, value, _) in measures.items()}
        loss, training_loss = _losses(history)
        rank = [math.prod(fault for _, _, fault in measures.values()), math.inf if math.isnan(loss) else loss]
        result = Result(params, loss, training_loss, scores, rank, len(history.loss), time.perf_counter() - began)
        baselines = {
            title: score.baseline
            for title, score in zip(measures, trial.scores.values(), strict=True)
            if isinstance(score, Accuracy | Deviation | CrossEntropy)
        }
        result = replace(result, baselines=baselines)
        if not history.converged:
            notes.append("a trial did not converge, and is scored as it stood")
        return Outcome(result, _file_of(model), notes)
    except Exception as error:  # whatever it is, the other trials go on
        is_known = isinstance(error, ZooError)
        reason = error.message if isinstance(error, ZooError) else f"{type(error).__name__}: {error}"
        return Outcome(Result(params, seconds=time.perf_counter() - began, error=reason, accident=not is_known))


def lost(params: Params) -> Outcome:
    return Outcome(Result(params, error="each worker that ran it died, perhaps for lack of memory", accident=True))


def _losses(history: History) -> tuple[float, float]:
    """On the holdout and in training, of the weights that were kept. A rule with no targets has only the second."""
    held = {epoch: loss for epoch, loss in enumerate(history.holdout_loss) if loss is not None}
    kept = max(held, default=-1)
    if history.best_epoch and history.parts[history.best_epoch - 1] == history.parts[kept]:
        kept = history.best_epoch - 1
    return held.get(kept, history.loss[kept]), history.loss[kept]


def _title(name: str, score: Score, count: int) -> str:
    return _measure(score)[0] + f"({name})" * (count > 1)


def _measure(score: Score) -> tuple[str, float, float]:
    """Its name, its value, and how far that is from perfect."""
    match score:
        case Accuracy():
            return "accuracy", score.right / score.count, 1 - score.right / score.count
        case Deviation():
            return "rmse", score.rmse, score.rmse
        case CrossEntropy():
            return "nats", score.nats, score.nats
        case Change():
            return "changed", score.changed / score.count, score.changed / score.count
        case Quantization():
            return "distance", score.distance, score.distance
        case Likeness():
            return "told_apart", score.told, abs(score.told - 0.5)


def _file_of(model: Model) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.safetensors"))
        return path.read_bytes()
