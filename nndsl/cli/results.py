"""Delivers the results of `nndsl run`: to a file, to standard output, or as a picture."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.cli.terminal import GAP, column_widths, note, one_line, say, show_table
from nndsl.data import prediction, roles
from nndsl.data.dataset import Dataset
from nndsl.data.preprocessing import Examples
from nndsl.data.tables.schema import Schema
from nndsl.data.tables.time_index import TimeIndex
from nndsl.data.writers.files import Piece, check_format, inert, objects_of, write_results
from nndsl.data.writers.images import as_images
from nndsl.data.writers.results import ColumnGroup, columns_of, text_lines
from nndsl.data.writers.wav import write_wav
from nndsl.draw.charts import CHART_SUFFIXES, Series, Subplot, write_chart
from nndsl.draw.montage import write_montage
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Graph, Layer
from nndsl.model import Model
from nndsl.tensor.program import Array

ROWS_AT_A_TERMINAL = 20
MOST_ROWS = 100  # in a montage of results
MOST_SAMPLES = 1024
MOST_PANELS = 8
PAST_FOR_EACH_STEP = 3  # steps of the past that are drawn before each generated one, within `PAST_STEPS`
PAST_STEPS = (100, 5000)


def is_picture(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in CHART_SUFFIXES


def check_output(path: Path, results: int, is_text: bool) -> None:
    """Refuses a file whose format cannot hold this many results, or text."""
    if not is_picture(path):
        if not is_text:
            check_format(path, results)
    elif is_text:
        raise ZooError(f"cannot draw {path}: this model generates text", hint="write a `.txt` file")
    elif results > 1:
        hint = "choose one with `--read`, or write an .npz; only values over time are drawn together"
        raise ZooError(f"{path} can show one layer, not {results}", hint=hint)


def deliver(pieces: Iterable[Piece], path: Path | None, document: dict[str, Any] | None = None) -> None:
    """Writes the rows to `path`; with no path, adds them to the JSON `document`; with neither, prints them."""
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


def deliver_audio(pieces: Iterable[Piece], path: Path, model: Model) -> None:
    """Writes one result as a WAV file, with a channel for each unit. The first piece gives a model its rate."""
    blocks = (values.reshape(len(values), -1) for results, _ in pieces for values in results.values())
    first = next(blocks)
    rate = model.preparation.sample_rate
    assert rate
    length = write_wav(path, chain([first], blocks), rate, first.shape[1], note)
    say(f"wrote {length / rate:,.1f} s at {rate:,} Hz to {path}")


def show_results(pieces: Iterable[Piece]) -> None:
    """Prints the rows: at a terminal, what fits on the screen; anywhere else all, with tabs between the cells."""
    output = sys.stdout  # before a progress bar takes it over
    count = 0
    first: Sequence[ColumnGroup] = []
    for place, (results, table) in enumerate(pieces):
        if not output.isatty():
            output.writelines(text_lines(table(), 7, "\t", lambda text: inert(one_line(text)), header=not place))
        elif not count:
            first = table()
        elif count < ROWS_AT_A_TERMINAL:
            first = [replace(a, values=np.vstack([a.values, b.values])) for a, b in zip(first, table(), strict=True)]
        count += len(next(iter(results.values())))
    if first:
        _show_first(first, count)


def _show_first(blocks: Sequence[ColumnGroup], count: int) -> None:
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


def undrawable(path: Path, name: str) -> ZooError:
    hint = "write a `.csv`, `.npy` or `.npz` file; a flat layer is drawn if it is a square of 16 values or more"
    return ZooError(f"cannot draw {path}: `{name}` gives neither images nor a forecast of numbers", hint=hint)


def is_forecast(graph: Graph, name: str) -> bool:
    layer = graph.layers.get(name)
    return bool(layer and layer.ahead and graph.layers[roles.original(graph, layer)].is_input)


def draw_results(
    path: Path, model: Model, results: Mapping[str, Array], dataset: Dataset, examples: Examples, theme: str
) -> None:
    """Draws a forecast as lines, and anything else as a montage of images."""
    graph = model.spec.graph
    ((name, values),) = results.items()
    layer = prediction.layers_read(graph, [name])[name]
    source = graph.layers[roles.original(graph, layer)]
    if is_forecast(graph, name):
        draw_forecast(path, model, source, values, layer.ahead, dataset, examples, theme)
    else:
        is_copy = name == layer.name and (layer.target or name in roles.visible(graph))
        draw_montage(path, model, results, examples.x.get(source.name) if is_copy else None, MOST_ROWS)


def draw_montage(
    path: Path, model: Model, results: Mapping[str, Array], inputs: Array | None = None, most: int = MOST_SAMPLES
) -> None:
    ((name, values),) = results.items()
    images = as_images(model, name, values[:most], None if inputs is None else inputs[:most])
    if images is None:
        raise undrawable(path, name)
    if path.suffix.lower() != ".png":
        raise ZooError(f"cannot draw {path}: a sheet of images is written as `.png`")
    shown = write_montage(path, images)
    amount = (f"the first {shown:,} of " if shown < len(values) else "") + counted(len(values), "image")
    say(f"wrote {amount} to {path}{'' if inputs is None else ', each to the right of its input'}")


def draw_forecast(
    path: Path,
    model: Model,
    layer: Layer,
    forecast: Array,
    ahead: int | None,
    dataset: Dataset,
    examples: Examples,
    theme: str,
) -> None:
    """Plots a series with its forecast: for `ahead` steps after each step or, with None, beyond the last step."""
    if roles.takes_tokens(layer):
        raise undrawable(path, layer.name)
    graph = model.spec.graph
    past = examples.known(layer.name)
    if not examples.is_series:
        length = past.shape[1] if examples.lengths is None else int(examples.lengths[0])
        note(f"drew the first of {counted(len(past), 'sequence')}")
        past = past[0, :length]
        forecast = forecast[0, : length if ahead else None]
    titles = columns_of(layer.name, past, Schema.of(model.preparation).titles(graph, layer)).header
    past, forecast = (array.reshape(len(array), -1) for array in (past, forecast))
    shown = PAST_STEPS[1] if ahead else int(np.clip(PAST_FOR_EACH_STEP * len(forecast), *PAST_STEPS))
    steps = np.arange(len(past))[-shown:]
    forecast = forecast[steps] if ahead else np.concatenate([past[-1:], forecast])
    later = steps + ahead if ahead else len(past) - 1 + np.arange(len(forecast))
    axis = TimeIndex(["step"], np.array([1.0, 2.0]))
    if dataset.axis and np.isfinite(dataset.axis.times[: len(past)]).sum() > 1:
        unit = 1000 if dataset.axis.has_dates else 1  # a chart takes milliseconds
        axis = replace(dataset.axis, times=unit * dataset.axis.times[: len(past)])
    panels = []
    for place, title in enumerate(titles[:MOST_PANELS]):
        known = Series("data", axis.at(steps), past[steps, place])
        predicted = Series("forecast", axis.at(later), forecast[:, place])
        panels.append(Subplot(None, axis.names[0], title, [known, predicted], has_dates=axis.has_dates))
    write_chart(path, graph.title or graph.name, panels, theme)
    amount = f"the first {MOST_PANELS} of {len(titles):,} columns to " if len(titles) > MOST_PANELS else ""
    say(f"wrote {amount}{path}")
