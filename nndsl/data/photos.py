"""Photos that Python gives to a pretrained model: paths, Pillow images, or arrays of (height, width, channels)."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from nndsl.data.notes import discard
from nndsl.data.readers.images import read_images, size_for
from nndsl.errors import ZooError
from nndsl.graph.ir import Layer
from nndsl.runtime.inputs.pixels import Framing, PixelDepth
from nndsl.tensor.program import Array

MOST_SCALED = 3  # white is 2.64 by ImageNet's mean and deviation, and 1 by the other usual scalings


def framed_photos(x: object, layer: Layer, framing: Framing) -> Array | None:
    """As the layer takes them. None if `x` is no list of photos, as an array that has the layer's shape is not."""
    if isinstance(x, str | os.PathLike | Image.Image):
        raise ZooError("this model takes a list of photos", hint="for one, write `model([photo])`")
    if isinstance(x, np.ndarray) and x.shape[1:] == layer.shape:
        check_scale(x)
    x = list(x) if isinstance(x, Iterator) else x
    if not isinstance(x, Collection) or isinstance(x, Mapping) or getattr(x, "shape", (0,))[1:] == layer.shape:
        return None
    if getattr(x, "ndim", 1) not in (1, 4) or not all(_is_photo(photo, layer) for photo in x):
        return None
    photos = [_opened(photo, row) for row, photo in enumerate(x)]
    return read_images(photos, size_for(layer, (), None), PixelDepth(), discard, framing)


def check_scale(pixels: Array) -> None:
    """Other libraries give their models pixels that are scaled already, which here would be a black photo."""
    if pixels.dtype.kind == "f" and pixels.max(initial=0) <= MOST_SCALED and (pixels != pixels.round()).any():
        message = f"this model takes pixels from 0 to 255, and these run from {pixels.min():.3g} to {pixels.max():.3g}"
        raise ZooError(message, hint="do not scale them: the model applies its own mean and deviation")


def _is_photo(photo: object, layer: Layer) -> bool:
    if isinstance(photo, np.ndarray):
        return photo.shape != layer.shape and (photo.ndim == 2 or (photo.ndim == 3 and photo.shape[2] in (3, 4)))
    return isinstance(photo, str | os.PathLike | Image.Image)


def _opened(photo: str | os.PathLike[str] | Image.Image | Array, row: int) -> Path | Image.Image:
    if isinstance(photo, str | os.PathLike):
        return Path(photo)
    if isinstance(photo, np.ndarray):
        if photo.dtype != np.uint8:
            raise ZooError(
                f"photo {row} holds {photo.dtype}, so its white is not known", hint="give 0 to 255, as uint8"
            )
        photo = Image.fromarray(photo)
    if Image.getmodetype(photo.mode) != "L" or photo.mode.startswith("I"):
        raise ZooError(f"photo {row} has the mode {photo.mode}, so its white is not known", hint="give its path")
    if 0 in photo.size:
        raise ZooError(f"photo {row} has no pixels")
    return photo
