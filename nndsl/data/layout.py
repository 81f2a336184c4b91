"""Fits the rows of a file to a layer's shape, where the order of their values is not in doubt."""

import math
import re

import numpy as np

from nndsl.data.roles import takes_tokens
from nndsl.errors import ZooError
from nndsl.graph.ir import Layer
from nndsl.graph.styles import Shape, show_shape
from nndsl.tensor.program import Array

MOST_COLOURS = 4  # RGBA


def is_one_series(layer: Layer, array: Array) -> bool | None:
    """Whether the first axis of the array is time, and not a batch of sequences. None if it may be either."""
    if array.ndim == 1 or takes_tokens(layer):
        return array.ndim == 1
    if layer.shape is None:
        return False if array.ndim > 2 else True if array.shape[1] == 1 else None
    return array.ndim <= len(layer.shape) + 1 and _fitted(array.shape[1:], layer.shape) is not None


def shaped(layer: Layer, array: Array, lead: int, what: str) -> Array:
    """The array in the layer's shape, after its first `lead` axes, which are rows and time."""
    found = array.shape[lead:]
    if array.dtype.kind in "US":
        raise ZooError(f"{what} holds text, and `{layer.name}` takes numbers")
    if array.ndim < lead:
        raise ZooError(f"{what} has the shape {array.shape}, but `{layer.name}` needs an axis of rows and one of time")
    sizes: tuple[int, ...] | None
    if takes_tokens(layer):
        sizes = () if found in ((), (1,)) else None
    elif layer.shape is None:
        sizes = (1, *found) if array.dtype == np.uint8 and len(found) == 2 else found or (1,)
    else:
        sizes = _fitted(found, layer.shape)
        if sizes is None and lead == 1 and layer.is_input and _squeezed(array.shape) == _squeezed(layer.shape):
            return array.reshape(1, *layer.sizes)
    if sizes is None:
        raise _misfit(layer, found or (1,), f"each {'step' if layer.per_step else 'row'} of {what}")
    return array.reshape(*array.shape[:lead], *sizes)


def check_channels(layer: Layer, found: tuple[int, ...], what: str) -> None:
    """For an input that takes its shape from the data and has a window slid over it: refuses what looks like a slip."""
    shape = show_shape(found)
    if len(found) == 2 and found[0] == found[1] > MOST_COLOURS:
        hint = f"write `{layer.name}: input{show_shape((1, *found))}` for images, or `input{shape}` for signals"
    elif len(found) == 3 and found[2] <= MOST_COLOURS < found[0]:
        hint = f"save images channels first, as {show_shape((found[2], *found[:2]))}, or give `{layer.name}` its shape"
    else:
        return
    raise ZooError(f"each row of {what} is {shape}, so `{layer.name}` would have {found[0]} channels", hint=hint)


def fits(found: tuple[int, ...], wanted: Shape) -> bool:
    return len(found) == len(wanted) and all(a in (None, b) for a, b in zip(wanted, found, strict=True))


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _fitted(found: tuple[int, ...], wanted: Shape) -> tuple[int, ...] | None:
    """The shape to give rows that were `found` so, or None if the order of their values would be in doubt."""
    sizes = tuple(size for size in wanted if size)
    if sizes != wanted:
        found = (1, *found) if wanted[0] == 1 and len(found) < len(wanted) else found
        return found if fits(found, wanted) else None
    fills_one_channel = len(_squeezed(found)) == 1 and sizes[0] == 1
    is_clear = _squeezed(found) == _squeezed(sizes) or len(sizes) == 1 or fills_one_channel
    return sizes if is_clear and math.prod(found) == math.prod(sizes) else None


def _misfit(layer: Layer, found: tuple[int, ...], what: str) -> ZooError:
    wanted = "one token" if takes_tokens(layer) else show_shape(layer.shape)
    hint = None
    if layer.shape and None not in layer.shape and math.prod(layer.sizes) == math.prod(found):
        hint = f"the order of the values is in doubt: save them with the shape {wanted}, channels first"
    elif takes_tokens(layer):
        hint = "these are the inputs, one whole number each; images that it is to draw go in `--labels`"
    elif parameter := re.search(r"\[\s*([^\W\d]\w*)\s*\]", layer.span.text):
        hint = f"if `{parameter[1]}` is a parameter, train with `-D {parameter[1]}={math.prod(found)}`"
    elif len(found) == len(layer.shape or ()) == 1:
        hint = "a layer with no size in the spec takes it from the training data"
    return ZooError(f"{what} is {show_shape(found)}, but `{layer.name}` takes {wanted}", hint=hint)
