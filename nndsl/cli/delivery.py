"""Where the results of `nndsl run` go."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nndsl.charts.lines import CHART_SUFFIXES
from nndsl.cli.reports import show_results
from nndsl.cli.terminal import say
from nndsl.data.writers.files import ARRAY_WRITERS, Piece, check_format, objects_of, write_results
from nndsl.errors import ZooError, counted


def is_picture(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in CHART_SUFFIXES


def is_table(path: Path) -> bool:
    return not is_picture(path) and path.suffix.lower() not in ARRAY_WRITERS


def check_output(path: Path, results: int, is_text: bool) -> None:
    if not is_picture(path):
        if not is_text:
            check_format(path, results)
    elif is_text:
        raise ZooError(f"cannot draw {path}: this model generates text", hint="write a `.txt` file")
    elif results > 1:
        raise ZooError(f"{path} can show one layer, not {results}", hint="choose one with `--read`, or write an .npz")


def deliver(pieces: Iterable[Piece], path: Path | None, document: dict[str, Any] | None = None) -> None:
    """With no file to go to, the rows go into the JSON `document` if there is one, and else to standard output."""
    rows = 0

    def counting(piece: Piece) -> Piece:
        nonlocal rows
        rows += len(next(iter(piece[0].values())))
        return piece

    if path:
        write_results(path, map(counting, pieces))
        say(f"wrote {counted(rows, 'row')} to {path}")
    elif document is None:
        show_results(pieces)
    else:
        for _, table in pieces:
            document.setdefault("outputs", []).extend(objects_of(table()))
