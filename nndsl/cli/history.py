"""Tells how training went, in the terms of each rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from nndsl.charts.lines import Line, Panel
from nndsl.errors import counted
from nndsl.graph.stages import RULES
from nndsl.runtime.history import History
from nndsl.runtime.rules.lesson import Lesson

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
    """One `train` line. It has several `parts` if it trains one layer after another; each holds a loss an epoch."""

    rule: str
    parts: Sequence[Sequence[float]]


def efforts(history: History, stages: Sequence[tuple[str, Sequence[Lesson]]]) -> Iterator[Effort]:
    """`stages` holds the rule and the lessons of each line. A lesson may have stopped before its last epoch."""
    done = 0
    for rule, lessons in stages:
        parts = []
        for lesson in lessons:
            count = len(list(takewhile(rule.__eq__, history.rules[done : done + lesson.epochs])))
            parts.append(history.loss[done : done + count])
            done += count
        if any(parts):
            yield Effort(rule, [part for part in parts if part])


def summary(found: Sequence[Effort], converged: bool) -> str:
    """What follows "trained on 100 rows"."""
    words = []
    for effort in found:
        by = f" by `{effort.rule}`" * (effort.rule != "backprop" or len(found) > 1)
        epochs = f" for {counted(sum(map(len, effort.parts)), 'epoch')}" * ("epochs" in RULES[effort.rule])
        guessing = " (1.386 if it can only guess)" * (effort.rule == "adversarial")
        words.append(f"{by}{epochs}, {LOSSES[effort.rule]} {effort.parts[-1][-1]:.4g}{guessing}")
    return (";\nthen".join(words) or " for 0 epochs") + "; it did not converge" * (not converged)


def panels(found: Sequence[Effort]) -> list[Panel]:
    """One for each line, since no two rules measure the same thing."""
    return [
        Panel(
            f"{effort.rule}: ends at {effort.parts[-1][-1]:.4g}",
            "epoch",
            LOSSES[effort.rule],
            [Line(f"part {n}", range(1, len(part) + 1), part) for n, part in enumerate(effort.parts, 1)],
            may_be_logarithmic=True,
        )
        for effort in found
    ]
