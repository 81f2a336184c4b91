"""The two ways to write a pattern for units of two levels: as bits (0 and 1), or as spins (-1 and +1).

A row of only 0 and 1 fits both, since among spins a 0 is a unit that is not known. It is read in the coding that `fit`
saw, and never by the other rows of its batch.
"""

import numpy as np

from nndsl.graph.activations import saturation_levels, threshold_levels
from nndsl.graph.ir import Layer
from nndsl.runtime.inputs.batch import row_slices
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array

BITS = "bits"
SPINS = "spins"
FROM_OTHER_CODING = {SPINS: (0.5, 0.5), BITS: (-1.0, 2.0)}
"""For units of each coding, the centre and spread of a pattern that is written in the other."""


def own_coding(layer: Layer) -> str | None:
    """That of the layer's units, if they have either."""
    if threshold_levels(layer.cell) == (-1, 1):
        return SPINS
    return BITS if saturation_levels(layer.cell) == (0, 1) else None


def coding_of(layer: Layer, array: Array) -> str | None:
    """That of a whole array, such as the training data. None if it holds only ones, which fit both."""
    least = _by_row(np.fmin, array)
    if not (least < 1).any():
        return None
    fits_other = _fits_other(layer, array, least)
    if own_coding(layer) == SPINS:
        return BITS if fits_other.all() else SPINS
    return SPINS if fits_other.all() and (least < 0).any() else BITS


def recoding(layer: Layer, written: str | None) -> Scaling | None:
    """Takes patterns that are `written` in this coding to the levels of the layer's units. None if they are there."""
    own = own_coding(layer)
    if own is None or written in (own, None):
        return None
    centre, spread = FROM_OTHER_CODING[own]
    return Scaling(np.array(centre, np.float32), np.array(spread, np.float32))


def recoding_by_row(layer: Layer, array: Array, trained: str | None) -> Scaling | None:
    """A row that fits both codings is in the `trained` one. With no training, a 0 in it makes it bits."""
    least = _by_row(np.fmin, array)
    fits_other = _fits_other(layer, array, least)
    is_spins = np.where(least < 1, trained == SPINS, (trained or coding_of(layer, array) or own_coding(layer)) == SPINS)
    if own_coding(layer) == SPINS:
        is_other = fits_other & ~is_spins
        other = recoding(layer, BITS)
    else:
        is_other = fits_other & (is_spins | (least < 0))
        other = recoding(layer, SPINS)
    if other is None or not is_other.any():
        return None
    if is_other.all():
        return other
    is_other = is_other.reshape(-1, *[1] * (array.ndim - 1))
    return Scaling(np.where(is_other, other.centre, np.float32(0)), np.where(is_other, other.spread, np.float32(1)))


def _by_row(function: np.ufunc, array: Array) -> Array:
    return np.asarray(function.reduce(array, tuple(range(1, array.ndim))))


def _fits_other(layer: Layer, array: Array, least: Array) -> Array:
    """For each row, whether it could be in the coding that the units lack. NaN is passed over."""
    if own_coding(layer) == SPINS:
        return ~((least < 0) | (_by_row(np.fmax, array) > 1))
    parts = (array[rows] for rows in row_slices(array))
    return np.concatenate([_by_row(np.logical_and, (x != x) | (x == 0) | (abs(x) == 1)) for x in parts])
