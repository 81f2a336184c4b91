"""Prints a model's results and scores."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from nndsl.cli.terminal import GAP, column_widths, one_line, say, show, show_table
from nndsl.data.results import Block, text_rows
from nndsl.data.scores import Score

ROWS_AT_A_TERMINAL = 20


def show_scores(scores: Mapping[str, Score], prefix: str = "", write: Callable[[str], None] = show) -> None:
    for name, score in scores.items():
        write(f"{prefix}{f'{name}: ' * (len(scores) > 1)}{score}")


def show_results(blocks: Sequence[Block]) -> None:
    """At a terminal, as much as can be taken in. Anywhere else all of it, with tabs between the cells."""
    if not sys.stdout.isatty():
        for row in text_rows(blocks, digits=7):
            print("\t".join(map(one_line, row)))
        return
    rows, count = list(text_rows(blocks, digits=5, count=ROWS_AT_A_TERMINAL)), len(blocks[0].values)
    edges = accumulate(width + len(GAP) for width in column_widths(rows))
    room = shutil.get_terminal_size().columns + len(GAP)
    fitting = max(1, sum(edge <= room for edge in edges))
    is_number = [not block.is_text for block in blocks for _ in block.header]
    show_table([row[:fitting] for row in rows], is_number[:fitting])
    amounts = (len(rows) - 1, count, "rows"), (fitting, len(is_number), "columns")
    if parts := [f"{shown:,} of {whole:,} {kind}" for shown, whole, kind in amounts if shown < whole]:
        say(f"(the first {' and '.join(parts)}; `-o FILE.csv` writes them all)")
