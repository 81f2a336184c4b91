"""The results of a sweep, as a table and as a chart."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from nndsl.charts.ranking import write_ranking
from nndsl.data.writers.files import inert
from nndsl.sweep.grid import label
from nndsl.sweep.job import Result

MOST_DRAWN, MOST_SCORES_DRAWN = 30, 3
Cell = str | float | None


def rows_of(names: Sequence[str], results: Sequence[Result]) -> list[list[Cell]]:
    """The header comes first. A parameter that is called like another column gets `param_` in front."""
    scores = list(dict.fromkeys(title for result in results for title in result.scores))
    own = ["loss", *scores, "training_loss", "epochs_run", "seconds", "error"]
    rows: list[list[Cell]] = [
        [*map(r.params.get, names), r.loss, *map(r.scores.get, scores), r.training_loss, r.epochs, r.seconds, r.error]
        for r in results
    ]
    return [[*(f"param_{name}" if name in own else name for name in names), *own], *rows]


def csv_of(names: Sequence[str], results: Sequence[Result]) -> str:
    rows = rows_of(names, results)
    cells = ([inert(cell) if isinstance(cell, str) else text_of(cell, 9) for cell in row] for row in rows)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(cells)
    return text.getvalue()


def text_of(cell: Cell, digits: int) -> str:
    return "" if cell is None else f"{cell:.{digits}g}" if isinstance(cell, float) else str(cell)


def write_chart(path: Path, title: str, ranked: Sequence[Result], count: int) -> None:
    """Names only the parameters that vary."""
    shown, best = ranked[:MOST_DRAWN], ranked[0]
    varied = [name for name in best.params if len({result.params[name] for result in ranked}) > 1] or best.params
    labels = [label({name: result.params[name] for name in varied}) for result in shown]
    columns = {
        f"{name}, validation": [r.scores.get(name) for r in shown] for name in list(best.scores)[:MOST_SCORES_DRAWN]
    }
    columns |= {"loss": [result.loss for result in shown], "seconds": [result.seconds for result in shown]}
    amount = f"the best {len(shown):,} of {count:,} trials" if len(shown) < count else "all trials, best first"
    write_ranking(path, f"{title}: {amount}", labels, columns)
