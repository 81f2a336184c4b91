"""`conv` is pad, unfold, multiply. `deconv` is its transpose: multiply, fold, crop.

Groups are gathered into bundles, and each bundle is an ordinary convolution whose matrix is zero between its groups.
Small groups are interleaved instead. Where each has one channel on both sides, there is no matrix product at all.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nndsl.graph.styles.spatial import Conv, Deconv
from nndsl.lower.shapes import Sizes, positions
from nndsl.lower.styles.base import Matrix, Source, arrange, carry
from nndsl.memory import check_table
from nndsl.tensor.contractions import Grouped, Product, transposed_groups
from nndsl.tensor.leaves import Table
from nndsl.tensor.movement import Fold, Unfold, Window, picked, readers
from nndsl.tensor.program import Array, Tensor, matrix
from nndsl.tensor.stencils import Paired

USUAL_LANES = 16
MULTIPLICATIONS_PER_COPY = 8
MULTIPLICATIONS_PER_SHUFFLE = 20
COST_OF_INTERLEAVING = 1.2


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
    x, build, geometry = source.values, source.values.builder, _Geometry(style, source.sizes, target)
    if style.groups == source.sizes[0] == target[0] > 1:
        index = geometry.covered
        taps = np.argsort(index < 0, axis=1, kind="stable")
        index = np.take_along_axis(index, taps, 1)
        depthwise = Paired(Table(index), Table(np.where(index < 0, -1, taps)))
        return [build.apply(depthwise, x, weight.values) for weight in weights]
    window, totals = geometry.window, [build.tensor(0.0) for _ in weights]
    for product, windowed, pointwise, entries in geometry.bundles():
        part = build.take(x, picked(picked(_numbered(source.sizes), windowed, 1, -1), geometry.padded, 0, -1))
        if len(window.taps) > 1 or len(window.origins) < window.positions:
            part = build.apply(Unfold(window), part)
        for port, weight in enumerate(weights):
            sums = build.apply(product, part, build.take(weight.values, entries))
            totals[port] += _placed(sums, np.arange(positions(target)), pointwise, target[0])
    return totals


@carry.register
def _carry_deconv(style: Deconv, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x, build, geometry = source.values, source.values.builder, _Geometry(style, target, source.sizes)
    if style.groups == source.sizes[0] == target[0] > 1:
        places, taps = readers(geometry.covered, positions(target)), len(geometry.window.taps)
        depthwise = Paired(Table(places // taps), Table(np.where(places < 0, -1, places % taps)))
        return [build.apply(depthwise, x, build.transpose(weight.values)) for weight in weights]
    totals = [build.tensor(0.0) for _ in weights]
    for product, windowed, pointwise, entries in geometry.bundles(transposed=True):
        part = build.take(x, picked(_numbered(source.sizes), pointwise, 1, -1))
        for port, weight in enumerate(weights):
            sums = build.apply(Fold(geometry.window), build.apply(product, part, build.take(weight.values, entries)))
            totals[port] += _placed(sums, np.flatnonzero(geometry.padded >= 0), windowed, target[0])
    return totals


class _Bundle(NamedTuple):
    """Its channels on both sides, and where each entry of its matrix is stored; -1 stands for a zero."""

    product: Product
    windowed: Array
    pointwise: Array
    entries: Array


@dataclass(frozen=True)
class _Geometry:
    """The window slides over `windowed`, once for each position of `pointwise`: a `conv`'s source and target."""

    style: Conv
    windowed: Sizes
    pointwise: Sizes

    @cached_property
    def _grid(self) -> Array:
        lengths, axes = self.windowed[1:], self.style.axes(self.windowed)
        margins = [axis.margins(length) for axis, length in zip(axes, lengths, strict=True)]
        check_table(self.windowed[0] * math.prod(map(int.__add__, lengths, map(sum, margins))))
        return np.pad(np.arange(math.prod(lengths)).reshape(lengths), margins, constant_values=-1)

    @property
    def padded(self) -> Array:
        """The position that stands at each place of the padded image, or -1."""
        return self._grid.ravel()

    @cached_property
    def window(self) -> Window:
        def flat(steps: list[Array]) -> Array:
            return np.ravel_multi_index(np.ix_(*steps), self._grid.shape).ravel()

        axes = self.style.axes(self.windowed)
        origins = flat([np.arange(count) * axis.stride for axis, count in zip(axes, self.pointwise[1:], strict=True)])
        return Window(origins, flat([np.arange(axis.size) * axis.dilation for axis in axes]), self._grid.size)

    @property
    def covered(self) -> Array:
        check_table(len(self.window.origins) * len(self.window.taps))
        return np.asarray(self.padded[self.window.covered])

    def bundles(self, transposed: bool = False) -> Iterator[_Bundle]:
        taps, groups = len(self.window.taps), self.style.groups
        count = min((n for n in range(1, groups + 1) if groups % n == 0), key=self._cost)
        rows, columns, within = self.windowed[0] // count, self.pointwise[0] // count, groups // count
        check_table(taps * rows * self.pointwise[0])
        stored: Array = np.arange(taps * self.windowed[0] // groups * self.pointwise[0])
        stored = stored.reshape(self.pointwise[0], -1).T if transposed else stored.reshape(-1, self.pointwise[0])
        if groups > 1 and self._interleaved_cost < self._cost(count):
            yield self._interleaved(stored, transposed)
            return
        together = np.equal.outer(np.arange(rows) * within // rows, np.arange(columns) * within // columns)
        for number in range(count):
            own = number * columns + np.arange(columns)
            repeated = np.tile(stored[:, own].reshape(taps, -1, columns), (1, within, 1))
            entries = np.where(together, repeated, -1).reshape(-1, columns)
            yield _Bundle(Product(), number * rows + np.arange(rows), own, entries.T if transposed else entries)

    @property
    def _period(self) -> int:
        """The groups and some empty ones: as many as fill whole vectors, or repeat evenly in one."""
        groups = self.style.groups
        return min(1 << (groups - 1).bit_length(), math.ceil(groups / USUAL_LANES) * USUAL_LANES)

    def _interleaved(self, stored: Array, transposed: bool) -> _Bundle:
        groups, period = self.style.groups, self._period

        def channels(count: int) -> Array:
            by_group = np.arange(count).reshape(groups, -1).T
            return np.pad(by_group, [(0, 0), (0, period - groups)], constant_values=-1).ravel()

        windowed, pointwise = channels(self.windowed[0]), channels(self.pointwise[0])
        entries = picked(stored, pointwise, 1, -1)
        if transposed:
            entries = entries.ravel()[transposed_groups(matrix(*entries.shape), period)]
        return _Bundle(Grouped(period), windowed, pointwise, entries)

    @property
    def _interleaved_cost(self) -> float:
        within = [side[0] // self.style.groups for side in (self.windowed, self.pointwise)]
        vectors = [math.ceil(count * self._period / USUAL_LANES) for count in within]
        multiplications = len(self.window.taps) * within[0] * vectors[1]
        return multiplications * COST_OF_INTERLEAVING + sum(vectors) * MULTIPLICATIONS_PER_SHUFFLE

    def _cost(self, bundles: int) -> float:
        """More bundles multiply fewer zeros, but each fills fewer lanes, and is copied in and out."""
        vectors = math.ceil(self.pointwise[0] / bundles / USUAL_LANES)
        copies = (bundles > 1) * bundles * (math.ceil(self.windowed[0] / bundles / USUAL_LANES) + vectors)
        filled = 0.5 if 2 * self.pointwise[0] <= bundles * USUAL_LANES else vectors  # see `schedule/narrow.py`
        return len(self.window.taps) * self.windowed[0] * filled + copies * MULTIPLICATIONS_PER_COPY


def _numbered(sizes: Sizes) -> Array:
    return np.arange(math.prod(sizes)).reshape(-1, sizes[0])


def _placed(part: Tensor, kept: Array, channels: Array, width: int) -> Tensor:
    """The `kept` positions of a bundle's sums, as these channels of `width`, with zeros in the others."""
    index = np.full((len(kept), width), -1)
    index[:, channels[channels >= 0]] = _numbered((part.type.channels, part.type.positions))[kept][:, channels >= 0]
    return part.builder.take(part, index)
