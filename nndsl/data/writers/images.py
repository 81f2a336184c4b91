"""Finds the images in a layer's values."""

import math

import numpy as np

from nndsl.data.prediction import layers_read
from nndsl.data.protocol import ModelLike
from nndsl.data.roles import original
from nndsl.data.tables.schema import Schema
from nndsl.tensor.program import Array

SHORTEST_SIDE = 4  # of a flat layer that is drawn as a square
COLOURS = 3


def as_images(model: ModelLike, name: str, values: Array, inputs: Array | None) -> Array | None:
    """(rows, tiles, height, width, colours), from 0 to 1. A row's tiles are its input, if given, and then its channels.

    None if the values are no images.
    """
    graph = model.spec.graph
    schema = Schema.of(model.preparation)
    layer = layers_read(graph, [name])[name]
    source = original(graph, layer) if name == layer.name else name
    shapes = [values.shape[1:], schema.images.get(source), source in graph.layers and graph.layers[source].shape]
    known = (tuple(shape) for shape in shapes if shape and math.prod(size or 0 for size in shape) == values[0].size)
    sizes = max(([size for size in shape if size and size > 1] for shape in known), key=len)
    if len(sizes) == 1 and layer.cell.final_function != "softmax" and name not in model.preparation.classes:
        side = math.isqrt(sizes[0])
        sizes = [side, side] if side * side == sizes[0] and side >= SHORTEST_SIDE else sizes
    if len(sizes) not in (2, 3):
        return None
    is_data = (layer.is_input or layer.is_output) and layer.cell.final_function != "softmax"
    parts = [_tiles(part.reshape(len(part), *sizes), is_data) for part in (inputs, values) if part is not None]
    tiles = np.concatenate(parts, 1, dtype=float)
    finite = parts[0][np.isfinite(parts[0])].astype(float)
    least, most = schema.ranges.get(source) or (finite.min(initial=np.inf), finite.max(initial=-np.inf))
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nan_to_num((tiles - least) / (float(most) - float(least) or 1)).clip(0, 1))


def _tiles(images: Array, is_data: bool) -> Array:
    """Three channels of data are colours. Any others are grey images, side by side."""
    if images.ndim == 3:
        return images[:, None, :, :, None]
    if is_data and images.shape[3] <= COLOURS + 1 < images.shape[1]:
        images = np.moveaxis(images, 3, 1)
    return np.moveaxis(images, 1, 3)[:, None] if is_data and images.shape[1] == COLOURS else images[..., None]
