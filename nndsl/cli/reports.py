"""Prints a model's results and scores."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import accumulate
from typing import Any

import numpy as np

from nndsl.cli.terminal import GAP, column_widths, one_line, say, show, show_table
from nndsl.data.metrics import Accuracy, CrossEntropy, Deviation, Score
from nndsl.data.writers.files import Piece, inert
from nndsl.data.writers.results import Block, text_lines

ROWS_AT_A_TERMINAL = 20


def show_scores(scores: Mapping[str, Score], prefix: str = "") -> None:
    for name, score in scores.items():
        show(f"{prefix}{f'{name}: ' * (len(scores) > 1)}{score}")


def scores_as_json(scores: Mapping[str, Score]) -> dict[str, Any]:
    def fields(score: Score) -> dict[str, Any]:
        match score:
            case Accuracy():
                confusion = dict(zip(("true", "predicted", "counts"), score.confusion(), strict=True))
                own = {"accuracy": score.right / score.count, "right": score.right, "confusion": confusion}
                baseline = "majority"
            case Deviation():
                own = {"rmse": score.rmse}
                baseline = "last step" if score.means is None else "mean"
            case CrossEntropy():
                own = {"nats": score.nats, "unit": score.unit, "impossible": score.impossible}
                baseline = "frequency"
            case _:
                return asdict(score)
        return own | {"count": score.count, "baseline": score.baseline, "baseline_kind": baseline}

    return {name: fields(score) for name, score in scores.items()}


def show_results(pieces: Iterable[Piece]) -> None:
    """At a terminal, as much as can be taken in. Anywhere else all of it, with tabs between the cells."""
    output, count = sys.stdout, 0  # a progress bar takes `sys.stdout` over
    first: Sequence[Block] = []
    for results, table in pieces:
        if not output.isatty():
            output.writelines(text_lines(table(), 7, "\t", lambda text: inert(one_line(text)), header=not count))
        elif not count:
            first = table()
        elif count < ROWS_AT_A_TERMINAL:
            first = [replace(a, values=np.vstack([a.values, b.values])) for a, b in zip(first, table(), strict=True)]
        count += len(next(iter(results.values())))
    if first:
        _show_first(first, count)


def _show_first(blocks: Sequence[Block], count: int) -> None:
    blocks = [replace(block, values=block.values[:ROWS_AT_A_TERMINAL]) for block in blocks]
    text = "".join(text_lines(blocks, 5, "\t", one_line, header=True))
    rows = [line.split("\t") for line in text[:-1].split("\n")]
    edges = accumulate(width + len(GAP) for width in column_widths(rows))
    room = shutil.get_terminal_size().columns + len(GAP)
    fitting = max(1, sum(edge <= room for edge in edges))
    is_number = [not block.is_text for block in blocks for _ in block.header]
    show_table([row[:fitting] for row in rows], is_number[:fitting])
    amounts = (len(rows) - 1, count, "rows"), (fitting, len(is_number), "columns")
    if parts := [f"{shown:,} of {whole:,} {kind}" for shown, whole, kind in amounts if shown < whole]:
        say(f"(the first {' and '.join(parts)}; `-o FILE.csv` writes them all)")
