"""Tensors that are never stored, because a kernel reads them by addressing another."""

from typing import NamedTuple

from nndsl.tensor.movement import Delay, Unfold, Window
from nndsl.tensor.program import Tensor


class View(NamedTuple):
    """The tensor `base`, read `delay` steps ago and through a sliding `window` (implicit im2col)."""

    base: Tensor
    delay: int = 0
    window: Window | None = None


def view_of(tensor: Tensor) -> View:
    match tensor.primitive:
        case Unfold(window=window):
            return view_of(tensor.operands[0])._replace(window=window)
        case Delay(steps=steps):
            return View(tensor.operands[0], steps)
    return View(tensor)
