"""Where the results of `nndsl run` go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from nndsl.charts.lines import CHART_SUFFIXES
from nndsl.cli.reports import shown_results
from nndsl.cli.terminal import say
from nndsl.data.results import Block
from nndsl.data.writing import Write, check_format, results_file
from nndsl.errors import ZooError, counted
from nndsl.tensor.program import Array


def is_picture(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in CHART_SUFFIXES


def check_output(path: Path, results: int, is_text: bool) -> None:
    if not is_picture(path):
        if not is_text:
            check_format(path, results)
    elif is_text:
        raise ZooError(f"cannot draw {path}: this model generates text", hint="write a `.txt` file")
    elif results > 1:
        raise ZooError(f"{path} can show one layer, not {results}", hint="choose one with `--read`, or write an .npz")


@contextmanager
def delivery(path: Path | None) -> Iterator[Write]:
    rows = 0

    def counting(results: Mapping[str, Array], table: Callable[[], Sequence[Block]]) -> None:
        nonlocal rows
        rows += len(next(iter(results.values())))
        write(results, table)

    with shown_results() if path is None else results_file(path) as write:
        yield counting
    if path:
        say(f"wrote {counted(rows, 'row')} to {path}")
