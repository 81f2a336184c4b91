"""The pools and `interpolate`: a list of source positions, with weights, for each position of the target."""

import math
from collections.abc import Sequence

import numpy as np

from nndsl.graph.styles.spatial import AvgPool, Axis, Interpolate, MaxPool, Pool, per_dimension
from nndsl.lower.shapes import Sizes
from nndsl.lower.styles.base import Matrix, Source, carry
from nndsl.memory import check_table
from nndsl.tensor.leaves import Table
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.stencils import Blend, Peak

Taps = tuple[Array, Array]
"""For each target position, source positions and their weights. A weight of 0 marks a tap that is not there."""


@carry.register
def _carry_maxpool(style: MaxPool, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    index, _ = _pooled(style, source.sizes)
    return [source.values.builder.apply(Peak(index), source.values)]


@carry.register
def _carry_avgpool(style: AvgPool, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x = source.values
    if not style.size:
        return [x.builder.sum_to(x, x.type.sized(positions=1)) / x.type.positions]
    return [x.builder.apply(Blend(*_pooled(style, source.sizes)), x)]


@carry.register
def _carry_interpolate(style: Interpolate, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    along = _nearest if style.mode == "nearest" else _linear
    scales = per_dimension(style, style.scale, source.sizes)
    taps = [along(*sizes) for sizes in zip(source.sizes[1:], target[1:], scales, strict=True)]
    return [source.values.builder.apply(Blend(*_combined(taps, source.sizes)), source.values)]


def _pooled(style: Pool, source: Sizes) -> tuple[Table, Table]:
    axes = style.axes(source) if style.size else [Axis(length, 1, 0, 1) for length in source[1:]]
    check_table(math.prod(axis.places(length) * axis.size for axis, length in zip(axes, source[1:], strict=True)))
    return _combined([_window(axis, length) for axis, length in zip(axes, source[1:], strict=True)], source)


def _window(axis: Axis, length: int) -> Taps:
    index = np.add.outer(np.arange(axis.places(length)) * axis.stride - axis.margins(length)[0], np.arange(axis.size))
    inside = (index >= 0) & (index < length)
    return index, inside / inside.sum(1, keepdims=True)


def _nearest(length: int, places: int, scale: float) -> Taps:
    sources = np.arange(places) / scale * (1 + 1e-12)  # 33 / 1.1 rounds to just under 30
    return np.minimum(sources, length - 1).astype(int)[:, None], np.ones((places, 1))


def _linear(length: int, places: int, scale: float) -> Taps:
    fraction, whole = np.modf(np.clip((np.arange(places) + 0.5) / scale - 0.5, 0, length - 1))
    return np.stack([whole, whole + 1], 1).astype(int), np.stack([1 - fraction, fraction], 1)


def _combined(axes: Sequence[Taps], source: Sizes) -> tuple[Table, Table]:
    """The taps of several dimensions as one list, with the absent ones at its end."""
    index: Array = np.zeros((1, 1), int)
    weights: Array = np.ones((1, 1))
    for (more, shares), length in zip(axes, source[1:], strict=True):
        index = np.kron(index * length, np.ones_like(more)) + np.kron(np.ones_like(index), more)
        weights = np.kron(weights, shares)
    order = np.argsort(weights == 0, axis=1, kind="stable")
    index, weights = np.take_along_axis(index, order, 1), np.take_along_axis(weights, order, 1)
    return Table(np.where(weights == 0, -1, index)), Table(weights)
