"""Prints which classes were taken for which."""

import shutil
import sys

import numpy as np

from nndsl.cli.terminal import GAP, column_widths, show, show_table
from nndsl.data.metrics import Accuracy
from nndsl.data.notes import quoted
from nndsl.data.writers.files import inert

WIDTH_OF_A_PIPE = 120
MISTAKES_NAMED = 3
DOMINANT_SHARE = 0.75


def imbalance(score: Accuracy) -> str | None:
    """What the share of right answers hides, where one class has most of the rows."""
    common, rows = score.majority
    if not (0 <= common < len(score.classes) and DOMINANT_SHARE * score.count <= rows < score.count):
        return None
    found = score.right - score.pairs[common, common]
    always = f"always answering {quoted(score.classes[common])} would score {score.baseline:.2%}"
    return f"{always}; of the other classes, the model gets {found:,} of {score.count - rows:,} right"


def show_confusion(score: Accuracy, title: str) -> None:
    """As a matrix if that fits, with the classes numbered if it helps; or else as a line for each class."""
    true, chosen, counts = score.confusion()
    if not sys.stdout.isatty():
        true, chosen = list(map(inert, true)), list(map(inert, chosen))
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH_OF_A_PIPE
    show(title and f"\n{title}")
    if 3 * len(chosen) < room:
        numbers = [f"#{place + 1}" for place in range(max(counts.shape))]
        numbered = [f"{number} {name}" for number, name in zip(numbers, true, strict=False)]
        for side, top in (true, chosen), (numbered, numbers[: len(score.classes)] + chosen[len(score.classes) :]):
            lines = ([name, *map(str, row)] for name, row in zip(side, counts.tolist(), strict=True))
            rows = [["true \\ predicted", *top], *lines]
            if sum(width + len(GAP) for width in column_widths(rows)) <= room + len(GAP):
                show_table(rows, [False] + [True] * len(top))
                return
    rows = [["true", "right", "of", "taken for"]]
    for place, (name, row) in enumerate(zip(true, counts, strict=True)):
        right = int(row[place]) if place < len(score.classes) else 0
        wrong = [at for at in np.flatnonzero(row) if at != place or not right]
        mistakes = [f"{chosen[at]} ({row[at]})" for at in sorted(wrong, key=lambda at: -row[at])]
        mistakes[MISTAKES_NAMED:] = [f"{len(wrong) - MISTAKES_NAMED} more"] * (len(wrong) > MISTAKES_NAMED)
        if row.any():
            rows.append([name, str(right), str(row.sum()), ", ".join(mistakes)])
    show_table(rows, [False, True, True, False])
