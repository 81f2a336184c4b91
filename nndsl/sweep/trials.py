"""The trials of a sweep: the grid of parameter values, and how any worker runs and scores one of them."""

import itertools
import math
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nndsl.data.metrics import (
    RMSE,
    Accuracy,
    Change,
    CrossEntropy,
    ErrorToSignal,
    ExactMatch,
    Quantization,
    Score,
    TwoSampleTest,
)
from nndsl.data.training import TrainingData, Trial, run_trial
from nndsl.errors import ZooError
from nndsl.graph.spec import Spec
from nndsl.model import Model
from nndsl.training.history import History

MOST_TRIALS = 10_000
Params = Mapping[str, str]


def combinations(settings: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    """The grid for `-D width=8,32 -D rate=0.1,0.01`. The last name varies fastest; a repeated one adds values."""
    values: dict[str, dict[str, None]] = {}
    for name, text in settings:
        if "" in (listed := split_values(text)):
            raise ZooError(f"`-D {name}={text}` has an empty value", hint="put one comma between two values")
        values.setdefault(name, {}).update(dict.fromkeys(listed))
    if (count := math.prod(map(len, values.values()))) > MOST_TRIALS:
        raise ZooError(f"these values make {count:,} trials, and the limit is {MOST_TRIALS:,}")
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


def split_values(text: str) -> list[str]:
    """Splits at the commas outside brackets, so that `adam(0.1, 0.9)` and `[3, 3]` stay whole."""
    depths = itertools.accumulate((letter in "([") - (letter in ")]") for letter in text)
    cuts = [place for place, depth in enumerate(depths) if text[place] == "," and depth < 1]
    return [text[start + 1 : end].strip() for start, end in itertools.pairwise([-1, *cuts, len(text)])]


def label(params: Params) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items()) or "the spec as it is"


@dataclass(frozen=True)
class SweepConfig:
    """What all the trials share. `options` are keywords of `Model.fit`."""

    spec: Spec
    material: TrainingData
    options: Mapping[str, Any]
    target: str
    seed: int
    threads: int


@dataclass(frozen=True)
class TrialResult:
    """A lower `rank` is better. A trial with an `error` failed, and runs again on resuming if by `accident`."""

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
class TrialOutcome:
    """What a worker sends back. `model` is the content of a model file."""

    result: TrialResult
    model: bytes = b""
    notes: Sequence[str] = ()


def attempt(config: SweepConfig, params: Params) -> TrialOutcome:
    """Trains and scores a model. Any error becomes the trial's result, so that the other trials go on."""
    notes: list[str] = []
    began = time.perf_counter()
    try:
        model = Model(replace(config.spec, params=params), config.target, seed=config.seed, threads=config.threads)
        trial = run_trial(model, config.material, notes.append, progress=False, **config.options)
        result = _scored(params, trial, time.perf_counter() - began)
        if not trial.history.converged:
            notes.append("a trial did not converge, and is scored as it stood")
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.safetensors"))
            return TrialOutcome(result, path.read_bytes(), notes)
    except Exception as error:
        reason = error.message if isinstance(error, ZooError) else f"{type(error).__name__}: {error}"
        accident = not isinstance(error, ZooError)
        return TrialOutcome(TrialResult(params, seconds=time.perf_counter() - began, error=reason, accident=accident))


def lost_trial(params: Params) -> TrialOutcome:
    reason = "each worker that ran it died, perhaps for lack of memory"
    return TrialOutcome(TrialResult(params, error=reason, accident=True))


def _scored(params: Params, trial: Trial, seconds: float) -> TrialResult:
    """Trials rank by the product of their scores' errors, which weighs all alike whatever their units; then by loss."""
    if not (trial.scores and trial.history.loss):
        raise ZooError("the holdout gave no score" if trial.history.loss else "nothing was trained")
    scores = {}
    baselines = {}
    errors = []
    for name, score in trial.scores.items():
        metric, value, error = _measure(score)
        if math.isnan(error):
            raise ZooError("the score on the holdout is not a number")
        title = f"{metric}({name})" if len(trial.scores) > 1 else metric
        scores[title] = value
        errors.append(error)
        if isinstance(score, Accuracy | RMSE | ErrorToSignal | CrossEntropy):
            baselines[title] = score.baseline
    loss, training_loss = _losses(trial.history)
    rank = [math.prod(errors), math.inf if math.isnan(loss) else loss]
    return TrialResult(params, loss, training_loss, scores, rank, len(trial.history.loss), seconds, baselines=baselines)


def _losses(history: History) -> tuple[float, float]:
    """The holdout's and the training loss of the weights that were kept. A rule with no targets has only the latter."""
    held = {epoch: loss for epoch, loss in enumerate(history.holdout_loss) if loss is not None}
    kept = max(held, default=-1)
    if history.best_epoch and history.parts[history.best_epoch - 1] == history.parts[kept]:
        kept = history.best_epoch - 1
    return held.get(kept, history.loss[kept]), history.loss[kept]


def _measure(score: Score) -> tuple[str, float, float]:
    """A score's name, its value, and its error: how far that is from perfect."""
    match score:
        case Accuracy() | ExactMatch():
            return "accuracy", score.right / score.count, 1 - score.right / score.count
        case RMSE():
            return "rmse", score.rmse, score.rmse
        case ErrorToSignal():
            return "esr", score.ratio, score.ratio
        case CrossEntropy():
            return "nats", score.nats, score.nats
        case Change():
            return "changed", score.changed / score.count, score.changed / score.count
        case Quantization():
            return "distance", score.distance, score.distance
        case TwoSampleTest():
            return "told_apart", score.told, abs(score.told - 0.5)
