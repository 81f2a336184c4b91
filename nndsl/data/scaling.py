"""Chooses how each layer's values are scaled, from the training data alone."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nndsl.data.notes import Note, tally
from nndsl.data.preprocessing import Examples, leading_axes, without_padding
from nndsl.data.roles import original, takes_index, takes_tokens
from nndsl.graph.activations import saturation_levels, threshold_levels
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime.inputs.batch import row_slices
from nndsl.runtime.inputs.pixels import WHITE
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array

SMALLEST_FLAT_IMAGE = 8 * 8  # shorter flat rows are taken for the columns of a table
FAR = 10  # spreads from the centre of the training data
FAR_SHARE = 0.05  # of the values: with more that far off, the file is likely in other units, and not merely noisy
VALUES_SAMPLED = 2**17
POSITIVE = ("relu", "softplus", "exp")


def fitted_scaling(graph: Graph, examples: Examples, classes: set[str]) -> dict[str, Scaling]:
    """By layer. An output that copies, forecasts or imitates a layer shares its scaling, which must then suit it."""
    found = {}
    for name, array in {**examples.x, **examples.y}.items():
        layer = graph.layers[name]
        if takes_tokens(layer) or takes_index(layer) or name in classes:
            continue
        values = without_padding(layer, array, examples.lengths)
        values = values.reshape(-1, *array.shape[leading_axes(layer, examples.is_series) :])
        copies = [output for output in graph.outputs if output is not layer and original(graph, output) == name]
        copies = [c for c in copies if c.target or math.prod(size or 0 for size in c.shape or ()) == values[0].size]
        ends = saturation_levels(layer.cell) if graph.group_of(name) else None
        if scaling := _to_levels(values, layer, ends) if ends else _scaling(values, (copies or [layer])[0]):
            found[name] = scaling
            found |= {copy.name: for_copy(scaling, values.shape[1:], copy) for copy in copies}
    for name in examples.y.keys() - classes:
        if source := _added_input(graph, graph.layers[name]):
            found.pop(name, None)
            found |= {name: found[source]} if source in found else {}
    return found


def check_units(name: str, scaling: Scaling, values: Array, path: Path, note: Note) -> None:
    """Notes new values that seem to be in other units than the training data was."""

    def on_dark(found: Counter[str]) -> str | None:
        words = f"`{name}` was trained on values from 0 to 255, but none in {path} is above 1"
        return None if found["bright"] else words

    def on_far(found: Counter[str]) -> str | None:
        words = f"many values in {path} are far from those that `{name}` was trained on: check their units"
        return words if found["far"] > FAR_SHARE * found["all"] else None

    if _is_8_bit(scaling):
        most = values.max(initial=0)
        tally(note, f"brightness of {name}", {"lit": int(most > 0), "bright": int(most > 1)}, on_dark)
    every = 1 + values.size // VALUES_SAMPLED
    far = np.abs(values[::every] - scaling.centre) > FAR * scaling.spread
    tally(note, f"units of {name}", {"far": every * int(far.sum()), "all": every * far.size}, on_far)


def spanning(least: Array | float, most: Array | float, ends: tuple[float, float]) -> Scaling:
    """Min-max scaling: takes `least` to the first of the ends, and `most` to the second."""
    spread = np.where(most == least, 1, np.subtract(most, least) / (ends[1] - ends[0]))
    return Scaling(np.asarray(least - ends[0] * spread), spread)


def _added_input(graph: Graph, output: Layer) -> str | None:
    """An input that reaches a linear output through no weight, which could not make up for two different scalings."""
    sources = [graph.layers[c.source] for c in graph.arriving(output.name) if c.style.name == "identity"]
    inputs = [layer.name for layer in sources if layer.is_input and layer.shape == output.shape]
    return inputs[0] if len(inputs) == 1 and isinstance(output.cell.final_term, Read) else None


def _is_8_bit(scaling: Scaling) -> bool:
    return scaling.spread.ndim == 0 and float(scaling.spread) == WHITE


def _is_image(values: Array) -> bool:
    return values.ndim > 2 or values[0].size >= SMALLEST_FLAT_IMAGE


def _to_levels(values: Array, layer: Layer, ends: tuple[float, float]) -> Scaling | None:
    """For units that settle. Patterns of 0 and 1, or of -1 and +1, suit them as they are."""
    least = float(values.min())
    most = float(values.max())
    is_pattern = all(((part == least) | (part == most)).all() for part in _parts(values))
    if is_pattern and ({least, most} <= {0, 1} or {least, most} <= {-1, 1}):
        return None
    if not threshold_levels(layer.cell):
        return _scaling(values, layer)
    return spanning(least, most, ends) if is_pattern or _is_image(values) else spanning(*_extremes(values), ends)


def _scaling(values: Array, layer: Layer) -> Scaling | None:
    """Standardises each column or channel, or fits it into a bounded output's range. One of 0s and 1s stays."""
    if values.dtype == np.uint8 and _is_image(values) and values.max() > 1:
        return Scaling(np.array(0.0), np.array(float(WHITE)))
    axes = (0, *range(2, values.ndim))
    least, most = _extremes(values)
    final = layer.cell.final_function if layer.is_output else None
    if ends := (0, 1) if final == "softmax" else saturation_levels(layer.cell) if layer.is_output else None:
        stays = (least >= ends[0]) & (most <= ends[1])
        within = spanning(least, most, (0, 1) if final == "tanh" else ends)
        centre = within.centre
        spread = within.spread
    else:
        stays = np.all([((part == 0) | (part == 1)).all(axes) for part in _parts(values)], 0).reshape(least.shape)
        mean = values.mean(axes, float).reshape(least.shape)
        centre = np.minimum(least, 0) if final in POSITIVE else mean
        squares = np.sum([np.square(part - mean).sum(axes) for part in _parts(values)], 0).reshape(least.shape)
        spread = np.sqrt(squares / (values.size // mean.size))
    return None if stays.all() else Scaling(np.where(stays, 0, centre), np.where(stays | (least == most), 1, spread))


def _parts(values: Array) -> Iterator[Array]:
    return (values[span] for span in row_slices(values))


def _extremes(values: Array) -> tuple[Array, Array]:
    axes = (0, *range(2, values.ndim))
    return values.min(axes, keepdims=True)[0].astype(float), values.max(axes, keepdims=True)[0].astype(float)


def for_copy(scaling: Scaling, shape: tuple[int, ...], copy: Layer) -> Scaling:
    """The scaling in the shape of an output that copies its layer, of which one may be the other's flat form."""
    if copy.shape is None or len(copy.shape) == len(shape) or _is_8_bit(scaling):
        return scaling
    return Scaling(*(np.broadcast_to(part, shape).reshape(copy.sizes) for part in (scaling.centre, scaling.spread)))
