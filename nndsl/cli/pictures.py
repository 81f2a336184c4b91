"""`nndsl run -o FILE.png`: images as a sheet, and a forecast as a line."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from nndsl.charts.lines import Line, Panel, write_chart
from nndsl.charts.sheet import write_sheet
from nndsl.cli.terminal import note, say
from nndsl.data.dataset import Dataset
from nndsl.data.prediction import layers_read
from nndsl.data.preprocessing import Examples, leading_axes
from nndsl.data.roles import original, takes_tokens, visible
from nndsl.data.schema import Schema
from nndsl.data.series import TimeAxis
from nndsl.data.writers.images import as_images
from nndsl.data.writers.results import number_block
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Layer
from nndsl.runtime.model import Model
from nndsl.tensor.program import Array

MOST_ROWS, MOST_SAMPLES, MOST_PANELS = 100, 1024, 8
FEWEST_PAST_STEPS, PAST_FOR_EACH_STEP, MOST_PAST_STEPS = 100, 3, 5000


def undrawable(path: Path, name: str) -> ZooError:
    hint = "write a `.csv`, `.npy` or `.npz` file; a flat layer is drawn if it is a square of 16 values or more"
    return ZooError(f"cannot draw {path}: `{name}` gives neither images nor a forecast of numbers", hint=hint)


def draw_results(path: Path, model: Model, results: Mapping[str, Array], dataset: Dataset, examples: Examples) -> None:
    graph, ((name, values),) = model.spec.graph, results.items()
    layer = layers_read(graph, [name])[name]
    source = graph.layers[original(graph, layer)]
    if name == layer.name and layer.ahead and source.is_input:
        _draw_forecast(path, model, source, values, layer.ahead, dataset, examples)
    elif leading_axes(layer, examples.is_series) > 1:
        raise undrawable(path, name)
    else:
        is_copy = name == layer.name and (layer.target or name in visible(graph))
        draw_sheet(path, model, results, examples.x.get(source.name) if is_copy else None, MOST_ROWS)


def draw_continuation(path: Path, model: Model, made: Mapping[str, Array], dataset: Dataset, prime: Examples) -> None:
    ((name, values),) = made.items()
    _draw_forecast(path, model, model.spec.graph.layers[name], values, None, dataset, prime)


def draw_sheet(
    path: Path, model: Model, results: Mapping[str, Array], inputs: Array | None = None, most: int = MOST_SAMPLES
) -> None:
    ((name, values),) = results.items()
    images = as_images(model, name, values[:most], None if inputs is None else inputs[:most])
    if images is None:
        raise undrawable(path, name)
    if path.suffix.lower() != ".png":
        raise ZooError(f"cannot draw {path}: a sheet of images is written as `.png`")
    shown = write_sheet(path, images)
    amount = f"the first {shown:,} of " * (shown < len(values)) + counted(len(values), "image")
    say(f"wrote {amount} to {path}{', each to the right of its input' * (inputs is not None)}")


def _draw_forecast(
    path: Path, model: Model, layer: Layer, forecast: Array, ahead: int | None, dataset: Dataset, examples: Examples
) -> None:
    """The forecast of each step lies `ahead` of it. With None, the whole forecast follows the last."""
    if takes_tokens(layer):
        raise undrawable(path, layer.name)
    graph, schema = model.spec.graph, Schema.of(model.preparation)
    past = examples.known(layer.name)
    if not examples.is_series:
        length = past.shape[1] if examples.lengths is None else int(examples.lengths[0])
        note(f"drew the first of {counted(len(past), 'sequence')}")
        past, forecast = past[0, :length], forecast[0, : length if ahead else None]
    titles = number_block(layer.name, past, schema.titles(graph, layer)).header
    past, forecast = (array.reshape(len(array), -1) for array in (past, forecast))
    shown = MOST_PAST_STEPS if ahead else max(FEWEST_PAST_STEPS, PAST_FOR_EACH_STEP * len(forecast))
    steps = np.arange(len(past))[-min(shown, MOST_PAST_STEPS) :]
    if ahead:
        later, forecast = steps + ahead, forecast[steps]
    else:
        later, forecast = len(past) - 1 + np.arange(len(forecast) + 1), np.concatenate([past[-1:], forecast])
    axis = TimeAxis(["step"], np.array([1.0, 2.0]))
    if dataset.axis and np.isfinite(dataset.axis.times[: len(past)]).sum() > 1:
        unit = 1000 if dataset.axis.has_dates else 1  # a chart takes milliseconds
        axis = replace(dataset.axis, times=unit * dataset.axis.times[: len(past)])
    panels = [
        Panel(
            None,
            axis.names[0],
            title,
            [Line("data", axis.at(steps), past[steps, place]), Line("forecast", axis.at(later), forecast[:, place])],
            has_dates=axis.has_dates,
        )
        for place, title in enumerate(titles[:MOST_PANELS])
    ]
    write_chart(path, graph.title or graph.name, panels)
    say(f"wrote {f'the first {MOST_PANELS} of {len(titles):,} columns to ' * (len(titles) > MOST_PANELS)}{path}")
