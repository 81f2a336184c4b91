"""Where the results of `nndsl run` go."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nndsl.charts.lines import CHART_SUFFIXES
from nndsl.cli.reports import show_results
from nndsl.cli.terminal import say
from nndsl.data.results import Block, check_format, write_results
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


def deliver(path: Path | None, results: Mapping[str, Array], blocks: Sequence[Block]) -> None:
    if path is None:
        show_results(blocks)
    else:
        write_results(path, results, blocks)
        say(f"wrote {counted(len(blocks[0].values), 'row')} to {path}")
