"""Tells how training went, in the terms of each rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nndsl.charts.lines import Line, Panel
from nndsl.errors import counted
from nndsl.graph.stages import RULES
from nndsl.runtime.history import History

LOSSES = {
    "backprop": "loss",
    "layerwise": "squared error of a reconstruction",
    "adversarial": "critic's loss",
    "perceptron": "wrong answers per example",
    "cd": "squared error of a reconstruction",
    "kohonen": "squared distance to the winner",
    "kmeans": "squared distance to the nearest centre",
    "ridge": "squared error",
    "hebb": "share of unstable units",
    "count": "cross-entropy",
}


@dataclass(frozen=True)
class Effort:
    """One `train` line. It has several `parts` if it trains one layer after another: each a run of the epochs."""

    rule: str
    parts: Sequence[Sequence[int]]


def efforts(history: History) -> list[Effort]:
    found = []
    for _, line in groupby(range(len(history.loss)), lambda epoch: history.parts[epoch][0]):
        parts = [list(part) for _, part in groupby(line, history.parts.__getitem__)]
        found.append(Effort(history.rules[parts[0][0]], parts))
    return found


def summary(found: Sequence[Effort], history: History) -> str:
    """What follows "trained on 100 rows"."""
    words = []
    for effort in found:
        by = f" by `{effort.rule}`" * (effort.rule != "backprop" or len(found) > 1)
        epochs = f" for {counted(sum(map(len, effort.parts)), 'epoch')}" * ("epochs" in RULES[effort.rule])
        guessing = " (1.386 if it can only guess)" * (effort.rule == "adversarial")
        words.append(f"{by}{epochs}, {LOSSES[effort.rule]} {history.loss[effort.parts[-1][-1]]:.4g}{guessing}")
    ending = "; it did not converge" * (not history.converged)
    if best := history.best_epoch:
        ending += f"\n{'stopped early, and ' * history.stopped}kept the weights of epoch {best:,}"
        ending += f", with the lowest validation loss: {history.watched_loss[best - 1]:.4g}"
    return (";\nthen".join(words) or " for 0 epochs") + ending


def panels(found: Sequence[Effort], history: History) -> list[Panel]:
    """One for each line, since no two rules measure the same thing, and one more for its score on the holdout."""
    return [panel for effort in found for panel in _panels(effort, history)]


def _panels(effort: Effort, history: History) -> Iterator[Panel]:
    def line(name: str, values: Sequence[float | None], epochs: Sequence[int]) -> Line:
        return Line(name, range(1, len(epochs) + 1), np.array([values[epoch] for epoch in epochs], float))

    epochs = effort.parts[-1]
    title = f"{effort.rule}: ends at {history.loss[epochs[-1]]:.4g}"
    lines = [line(f"part {number}", history.loss, part) for number, part in enumerate(effort.parts, 1)]
    is_scored = history.holdout_loss and history.holdout_loss[epochs[-1]] is not None
    if is_scored and effort.rule == "backprop":  # any other rule's loss is not the holdout's kind
        lines = [line("training", history.loss, epochs), line("holdout", history.holdout_loss, epochs)]
    if history.validation_loss and effort.rule == "backprop":
        lines = [
            line("training", history.loss, epochs),
            *lines[1:],
            line("validation", history.validation_loss, epochs),
        ]
    yield Panel(title, "epoch", LOSSES[effort.rule], lines, may_be_logarithmic=True)
    if is_scored and history.holdout_score[epochs[-1]] is not None:
        kept = history.best_epoch - 1 if history.best_epoch and history.best_epoch - 1 in epochs else epochs[-1]
        title = f"holdout: {history.score_name} {history.holdout_score[kept]:.4g} after epoch {kept - epochs[0] + 1}"
        yield Panel(title, "epoch", history.score_name or "", [line("holdout", history.holdout_score, epochs)])
