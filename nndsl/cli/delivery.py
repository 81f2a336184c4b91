"""Where the results of `nndsl run` go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nndsl.charts.lines import CHART_SUFFIXES
from nndsl.cli.reports import shown_results
from nndsl.cli.terminal import say
from nndsl.data.writers.files import Write, check_format, objects_of, results_file
from nndsl.data.writers.results import Block
from nndsl.errors import ZooError, counted
from nndsl.tensor.program import Array


def is_picture(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in CHART_SUFFIXES


def is_table(path: Path) -> bool:
    return not is_picture(path) and path.suffix.lower() not in (".npy", ".npz")


def check_output(path: Path, results: int, is_text: bool) -> None:
    if not is_picture(path):
        if not is_text:
            check_format(path, results)
    elif is_text:
        raise ZooError(f"cannot draw {path}: this model generates text", hint="write a `.txt` file")
    elif results > 1:
        raise ZooError(f"{path} can show one layer, not {results}", hint="choose one with `--read`, or write an .npz")


@contextmanager
def delivery(path: Path | None, document: dict[str, Any] | None = None) -> Iterator[Write]:
    """With no file to go to, the rows go into the JSON `document` if there is one, and else to standard output."""
    rows = 0

    def counting(results: Mapping[str, Array], table: Callable[[], Sequence[Block]]) -> None:
        nonlocal rows
        rows += len(next(iter(results.values())))
        write(results, table)

    with results_file(path) if path else shown_results() if document is None else _kept(document) as write:
        yield counting
    if path:
        say(f"wrote {counted(rows, 'row')} to {path}")


@contextmanager
def _kept(document: dict[str, Any]) -> Iterator[Write]:
    yield lambda _, table: document.setdefault("outputs", []).extend(objects_of(table()))
