"""The scales on which files and models hold pixels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Depth:
    """The scale on which a file, or a model's input, holds pixels.

    Integer files are scaled to `white`; with None they cannot be. With `is_float`, float files are taken as stored.
    Without it they must run from 0 to 1, and are scaled to `white` too.
    """

    white: int | None = 255
    is_float: bool = False

    @classmethod
    def of_values(cls, dtype: np.dtype[Any] | None, least: float, most: float) -> Depth:
        """That of training data which came as an array."""
        is_float = dtype is not None and dtype.kind == "f"
        if dtype == np.uint16 or most >= 2**8:
            return cls(2**16 - 1, is_float)
        if least < 0 and most < 2**7:  # centred in some way that the values do not tell
            return cls(None, True)
        return cls(1 if most <= 1 else 255, is_float)
