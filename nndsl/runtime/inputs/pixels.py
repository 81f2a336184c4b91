"""The scales on which files and models hold pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nndsl.errors import ZooError, listing
from nndsl.tensor.program import Array

WHITE = 255
SCALINGS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # as torchvision's pretrained models take them
    "unit": (0, 1),
    "signed": (0.5, 0.5),
    "raw": (0, 1 / WHITE),
}
SCALING_HINT = (
    "say how the original was trained, with `--pixels` at `nndsl import` or `pixels=` in `from_onnx`: "
    "imagenet, unit (0 to 1), signed (-1 to 1), raw (0 to 255), or MEAN/STD"
)


def white_of(values: Array) -> int | None:
    """1 or 255, if the values plainly run from 0 up to that, as a photo's pixels do and small counts do not."""
    most = values.max(initial=0)
    white = 1 if 0 < most <= 1 else WHITE if WHITE // 2 < most <= WHITE else None
    return white if white and values.min() >= 0 else None


@dataclass(frozen=True)
class PixelDepth:
    """The scale on which a file, or a model's input, holds pixels.

    Integer files are scaled to `white`; with None they cannot be. With `is_float`, float files are taken as stored.
    Without it they must run from 0 to 1, and are scaled to `white` too.
    """

    white: int | None = WHITE
    is_float: bool = False

    @classmethod
    def of_values(cls, dtype: np.dtype[Any] | None, least: float, most: float) -> PixelDepth:
        """That of training data which came as an array."""
        is_float = dtype is not None and dtype.kind == "f"
        if dtype == np.uint16 or most >= 2**8:
            return cls(2**16 - 1, is_float)
        if least < 0 and most < 2**7:  # centred in some way that the values do not tell
            return cls(None, True)
        return cls(1 if most <= 1 else WHITE, is_float)


@dataclass(frozen=True)
class PixelScaling:
    """The normalisation that a model from elsewhere was trained with: it takes `(pixel / 255 - mean) / std`.

    Each holds one number, or one for each channel.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        is_paired = 0 < len(self.mean) == len(self.std)
        if not (is_paired and np.isfinite([self.mean, self.std]).all() and min(self.std) > 0):
            raise ValueError("a scaling of pixels needs a standard deviation above 0 for each mean")

    @classmethod
    def of(cls, given: Any) -> PixelScaling:
        """From one of the names, a text such as `0.5,0.4,0.3/0.2`, or a pair `(mean, std)`."""
        try:
            pair = given
            if isinstance(given, str):
                pair = SCALINGS.get(given.lower()) or [part.split(",") for part in given.split("/")]
            mean, std = np.broadcast_arrays(*(np.array(part, float).ravel() for part in pair))
            pixels = cls(tuple(mean.tolist()), tuple(std.tolist()))
        except (ValueError, TypeError):
            hint = f"give one of {listing(SCALINGS)}, or a mean and a standard deviation, such as `0.1307/0.3081`"
            raise ZooError(f"{given!r} is no scaling of pixels", hint=hint) from None
        if max(pixels.mean) > 1:
            hint = "they apply to pixels of 0 to 1, so divide both by 255"
            raise ZooError(f"the mean and standard deviation {given!r} are in other units", hint=hint)
        return pixels

    def channel_axis(self, name: str, sizes: Sequence[int | None]) -> int:
        """The first of an image's axes, or else the last."""
        for axis in (0, len(sizes) - 1):
            if len(self.mean) in (1, sizes[axis]):
                return axis
        message = f"the scaling has {len(self.mean)} channels, and `{name}` takes {list(sizes)}"
        raise ZooError(message, hint="give one mean and one standard deviation")

    def scaling(self, axis: int, rank: int) -> tuple[Array, Array]:
        """What to subtract from pixels of 0 to 255 and then divide them by, with the channels on this axis."""
        shape = (-1, *[1] * (rank - axis - 1))
        return np.reshape(self.mean, shape) * WHITE, np.reshape(self.std, shape) * WHITE


@dataclass(frozen=True)
class Framing:
    """How a pretrained model's photos get their size: they are resized, and then cropped about the centre.

    `resize` is the length of the shorter side, or a height and a width. `resample` is the number of Pillow's filter.
    An odd margin is halved downwards in transformers, and to the even number in torchvision, and so in timm.
    """

    resize: int | tuple[int, int]
    resample: Literal[0, 1, 2, 3, 4, 5]
    margin: Literal["down", "even"] = "down"

    def resized(self, height: int, width: int) -> tuple[int, int]:
        if not isinstance(self.resize, int):
            return self.resize
        longer = int(self.resize * max(height, width) / min(height, width))
        return (longer, self.resize) if width <= height else (self.resize, longer)

    def covers(self, height: int, width: int) -> bool:
        """Whether every photo, once resized, has room for a crop of this size."""
        least = self.resized(1, 1)
        return least[0] >= height and least[1] >= width

    def offset(self, length: int, kept: int) -> int:
        return (length - kept) // 2 if self.margin == "down" else round((length - kept) / 2)
