"""`conv` is pad, unfold, multiply. `deconv` is its transpose: multiply, fold, crop."""

import math
from collections.abc import Sequence

import numpy as np

from nndsl.graph.styles.spatial import Axis, Conv, Deconv
from nndsl.lower.shapes import Sizes, check_table
from nndsl.lower.styles.base import Matrix, Source, arrange, carry
from nndsl.tensor.contractions import Product
from nndsl.tensor.movement import Fold, Unfold, Window
from nndsl.tensor.program import Array, Tensor


@arrange.register
def _arrange_conv(style: Conv, weight: Array, source: Sizes, target: Sizes, ports: int) -> list[Array]:
    by_axis = weight.reshape(ports, target[0], source[0] // style.groups, -1)
    return list(by_axis.transpose(0, 3, 2, 1).reshape(ports, -1, target[0]))


@arrange.register
def _arrange_deconv(style: Deconv, weight: Array, source: Sizes, target: Sizes, ports: int) -> list[Array]:
    by_axis = weight.reshape(source[0], ports, target[0] // style.groups, -1)
    return list(by_axis.transpose(1, 0, 3, 2).reshape(ports, source[0], -1))


@carry.register
def _carry_conv(style: Conv, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x, build, channels = source.values, source.values.builder, source.sizes[0]
    axes = style.axes(source.sizes)
    margins, lengths = _padded(axes, source.sizes)
    padded = np.pad(np.arange(x.type.size).reshape(*source.sizes[1:], channels), [*margins, (0, 0)], constant_values=-1)
    window = _window(axes, lengths, target[1:])
    x = build.take(x, padded.reshape(-1, channels))
    if len(window.taps) > 1 or len(window.origins) < window.positions:
        x = build.apply(Unfold(window), x)
    spread = _between_groups(len(window.taps), channels, target[0], style.groups)
    return [build.apply(Product(), x, build.take(weight.values, spread)) for weight in weights]


@carry.register
def _carry_deconv(style: Deconv, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    build, axes, channels = source.values.builder, style.axes(source.sizes), target[0]
    margins, lengths = _padded(axes, target)
    window = _window(axes, lengths, source.sizes[1:])
    inner = tuple(slice(before, before + length) for (before, _), length in zip(margins, target[1:], strict=True))
    crop = np.arange(window.positions * channels).reshape(*lengths, channels)[inner].reshape(-1, channels)
    spread = _between_groups(len(window.taps), channels, source.sizes[0], style.groups, transposed=True)
    columns = (build.apply(Product(), source.values, build.take(weight.values, spread)) for weight in weights)
    return [build.take(build.apply(Fold(window), column), crop) for column in columns]


def _padded(axes: Sequence[Axis], sizes: Sizes) -> tuple[list[tuple[int, int]], Sizes]:
    """The margins of each dimension, and its length with them."""
    margins = [axis.margins(length) for axis, length in zip(axes, sizes[1:], strict=True)]
    lengths = tuple(length + sum(margin) for length, margin in zip(sizes[1:], margins, strict=True))
    check_table(sizes[0] * math.prod(lengths))
    return margins, lengths


def _window(axes: Sequence[Axis], lengths: Sizes, places: Sizes) -> Window:
    def flat(steps: list[Array]) -> Array:
        return np.ravel_multi_index(np.ix_(*steps), lengths).ravel()

    origins = flat([np.arange(count) * axis.stride for axis, count in zip(axes, places, strict=True)])
    return Window(origins, flat([np.arange(axis.size) * axis.dilation for axis in axes]), math.prod(lengths))


def _between_groups(taps: int, windowed: int, pointwise: int, groups: int, transposed: bool = False) -> Array:
    """Where each entry of the whole (taps * windowed, pointwise) matrix is stored; -1 between different groups."""
    check_table(taps * windowed * pointwise)
    rows, columns = taps * windowed // groups, pointwise
    stored: Array = np.arange(rows * columns)
    stored = stored.reshape(columns, rows).T if transposed else stored.reshape(rows, columns)
    if groups > 1:
        repeated = np.tile(stored.reshape(taps, -1, columns), (1, groups, 1))
        together = np.equal.outer(np.arange(windowed) * groups // windowed, np.arange(columns) * groups // columns)
        stored = np.where(together, repeated, -1).reshape(-1, columns)
    return stored.T if transposed else stored
