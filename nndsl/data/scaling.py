"""Chooses how each layer's values are scaled, from the training data alone."""

from pathlib import Path

import numpy as np

from nndsl.data.examples import Examples, without_padding
from nndsl.data.layout import takes_tokens
from nndsl.data.notes import Note
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime.preparation import Scaling
from nndsl.tensor.program import Array

BRIGHTEST = 255.0
SMALLEST_FLAT_IMAGE = 8 * 8
FAR, FAR_SHARE, VALUES_SAMPLED = 10, 0.05, 2**20
RANGES = {"sigmoid": (0, 1), "softmax": (0, 1), "tanh": (-1, 1)}
POSITIVE = ("relu", "softplus", "exp")


def fitted_scaling(graph: Graph, examples: Examples, classes: set[str]) -> dict[str, Scaling]:
    """An output that copies or forecasts a layer shares its scaling, which must then suit the output's activation."""
    found = {}
    for name, array in {**examples.x, **examples.y}.items():
        layer = graph.layers[name]
        if takes_tokens(layer) or layer.cell.encoding == "index" or name in classes:
            continue
        copies = [output for output in graph.outputs if output.target and output.target.layer == name]
        values = without_padding(layer, array, examples.lengths)
        values = values.reshape(-1, *array.shape[1 + (layer.per_step and not examples.is_series) :])
        if scaling := _scaling(values, (copies or [layer])[0]):
            found[name] = scaling
            found |= {copy.name: _for_copy(scaling, values.shape[1:], copy) for copy in copies}
    return found


def check_units(name: str, scaling: Scaling, values: Array, path: Path, note: Note) -> None:
    if _is_8_bit(scaling) and 0 < values.max(initial=0) <= 1:
        note(f"`{name}` was trained on values from 0 to 255, but none in {path} is above 1")
    sample = values[:: 1 + values.size // VALUES_SAMPLED]
    if (np.abs(sample - scaling.centre) > FAR * scaling.spread).sum() > FAR_SHARE * sample.size:
        note(f"many values in {path} are far from those that `{name}` was trained on: check their units")


def _is_8_bit(scaling: Scaling) -> bool:
    return scaling.spread.ndim == 0 and float(scaling.spread) == BRIGHTEST


def _scaling(values: Array, layer: Layer) -> Scaling | None:
    """By column; in an image, by channel. A column of 0s and 1s stays as it is."""
    is_image = values.ndim > 2 or values[0].size >= SMALLEST_FLAT_IMAGE
    if values.dtype == np.uint8 and is_image and values.max() > 1:
        return Scaling(np.array(0.0), np.array(BRIGHTEST))
    axes, shape = (0, *range(2, values.ndim)), (-1, *[1] * (values.ndim - 2))
    least, most = values.min(axes).astype(float), values.max(axes).astype(float)
    stays = ((values == 0) | (values == 1)).all(axes)
    final = layer.cell.final_function if layer.is_output else None
    if final in RANGES:
        stays = (least >= RANGES[final][0]) & (most <= RANGES[final][1])
        centre, spread = least, most - least
    else:
        centre = np.minimum(least, 0) if final in POSITIVE else values.mean(axes, float)
        spread = values.std(axes, float)
    centre, spread = np.where(stays, 0, centre), np.where(stays | (least == most), 1, spread)
    return None if stays.all() else Scaling(centre.reshape(shape), spread.reshape(shape))


def _for_copy(scaling: Scaling, shape: tuple[int, ...], copy: Layer) -> Scaling:
    """A copy may be the flat form of its target, or the reverse."""
    if copy.shape is None or len(copy.shape) == len(shape) or _is_8_bit(scaling):
        return scaling
    return Scaling(*(np.broadcast_to(part, shape).reshape(copy.sizes) for part in (scaling.centre, scaling.spread)))
