"""Index tables for the spatial styles: convolution windows and groups, and the taps of pools and interpolation.

A grouped convolution is lowered as *bundles* of groups, each an ordinary convolution with a block-diagonal matrix.
Or, if the groups are small, they are interleaved, so that each vector lane serves another. A cost model chooses.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nndsl.graph.styles import Conv, Interpolate, Pool, WindowAxis, per_dimension
from nndsl.lower.axes import Sizes
from nndsl.memory import check_table
from nndsl.tensor.contractions import Grouped, Product, transposed_groups
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.movement import Window, picked
from nndsl.tensor.program import Array, matrix

# The cost model, in vector multiplications. It assumes one width, so that the program is the same on every target.
USUAL_LANES = 16
MULTIPLICATIONS_PER_COPY = 8
MULTIPLICATIONS_PER_SHUFFLE = 20
COST_OF_INTERLEAVING = 1.2

Taps = tuple[Array, Array]  # for each target position, source positions and their weights; 0 marks an absent tap


class GroupBundle(NamedTuple):
    """One product: its channels on both sides, and where each entry of its matrix is stored. -1 stands for a zero."""

    product: Product
    windowed: Array
    pointwise: Array
    entries: Array


@dataclass(frozen=True)
class ConvGeometry:
    """The window slides over `windowed`, once for each position of `pointwise`: a `conv`'s source and target."""

    style: Conv
    windowed: Sizes
    pointwise: Sizes

    @property
    def is_depthwise(self) -> bool:
        return self.style.groups == self.windowed[0] == self.pointwise[0] > 1

    @cached_property
    def _grid(self) -> Array:
        lengths = self.windowed[1:]
        margins = list(map(WindowAxis.margins, self.style.axes(self.windowed), lengths))
        check_table(self.windowed[0] * math.prod(n + sum(pair) for n, pair in zip(lengths, margins, strict=True)))
        return np.pad(np.arange(math.prod(lengths)).reshape(lengths), margins, constant_values=-1)

    @property
    def padded(self) -> Array:
        """The position that stands at each place of the padded image, or -1."""
        return self._grid.ravel()

    @cached_property
    def window(self) -> Window:
        """The im2col table: the origin of each window and the offset of each tap, in the padded image."""

        def flat(steps: list[Array]) -> Array:
            return np.ravel_multi_index(np.ix_(*steps), self._grid.shape).ravel()

        axes = self.style.axes(self.windowed)
        origins = flat([np.arange(count) * axis.stride for axis, count in zip(axes, self.pointwise[1:], strict=True)])
        return Window(origins, flat([np.arange(axis.size) * axis.dilation for axis in axes]), self._grid.size)

    @cached_property
    def covered(self) -> Array:
        """For each window, the position under each tap, or -1 in the padding."""
        check_table(len(self.window.origins) * len(self.window.taps))
        return np.asarray(self.padded[self.window.covered])

    def bundles(self, transposed: bool = False) -> Iterator[GroupBundle]:
        """The cheapest division into products. `transposed` gives their matrices as a `deconv` stores them."""
        taps = len(self.window.taps)
        groups = self.style.groups
        count = min((n for n in range(1, groups + 1) if groups % n == 0), key=self._cost)
        rows, columns, within = (size // count for size in (self.windowed[0], self.pointwise[0], groups))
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
            yield GroupBundle(Product(), number * rows + np.arange(rows), own, entries.T if transposed else entries)

    @property
    def _period(self) -> int:
        """The number of groups, padded with empty ones to fill whole vectors, or to repeat evenly in one."""
        groups = self.style.groups
        return min(1 << (groups - 1).bit_length(), math.ceil(groups / USUAL_LANES) * USUAL_LANES)

    def _interleaved(self, stored: Array, transposed: bool) -> GroupBundle:
        groups = self.style.groups
        period = self._period

        def channels(count: int) -> Array:
            by_group = np.arange(count).reshape(groups, -1).T
            return np.pad(by_group, [(0, 0), (0, period - groups)], constant_values=-1).ravel()

        windowed = channels(self.windowed[0])
        pointwise = channels(self.pointwise[0])
        entries = picked(stored, pointwise, 1, -1)
        if transposed:
            entries = entries.ravel()[transposed_groups(matrix(*entries.shape), period)]
        return GroupBundle(Grouped(period), windowed, pointwise, entries)

    @property
    def _interleaved_cost(self) -> float:
        within = [side[0] // self.style.groups for side in (self.windowed, self.pointwise)]
        vectors = [math.ceil(count * self._period / USUAL_LANES) for count in within]
        multiplications = len(self.window.taps) * within[0] * vectors[1]
        return multiplications * COST_OF_INTERLEAVING + sum(vectors) * MULTIPLICATIONS_PER_SHUFFLE

    def _cost(self, bundles: int) -> float:
        """More bundles multiply fewer zeros, but each fills fewer lanes, and is copied in and out."""
        vectors = math.ceil(self.pointwise[0] / bundles / USUAL_LANES)
        copies = bundles * (math.ceil(self.windowed[0] / bundles / USUAL_LANES) + vectors) if bundles > 1 else 0
        filled = 0.5 if 2 * self.pointwise[0] <= bundles * USUAL_LANES else vectors  # see `passes/split_k.py`
        return len(self.window.taps) * self.windowed[0] * filled + copies * MULTIPLICATIONS_PER_COPY


def pool_taps(style: Pool, source: Sizes) -> tuple[ConstantTable, ConstantTable]:
    axes = style.axes(source) if style.size else [WindowAxis(length, 1, 0, 1) for length in source[1:]]
    check_table(math.prod(axis.places(length) * axis.size for axis, length in zip(axes, source[1:], strict=True)))
    return _outer_product(list(map(_window_taps, axes, source[1:])), source)


def interpolation_taps(style: Interpolate, source: Sizes, target: Sizes) -> tuple[ConstantTable, ConstantTable]:
    along = _nearest_taps if style.mode == "nearest" else _linear_taps
    return _outer_product(list(map(along, source[1:], target[1:], per_dimension(style, style.scale, source))), source)


def _window_taps(axis: WindowAxis, length: int) -> Taps:
    index = np.add.outer(np.arange(axis.places(length)) * axis.stride - axis.margins(length)[0], np.arange(axis.size))
    inside = (index >= 0) & (index < length)
    return index, inside / inside.sum(1, keepdims=True)


def _nearest_taps(length: int, places: int, scale: float) -> Taps:
    sources = np.arange(places) / scale * (1 + 1e-12)  # 33 / 1.1 rounds to just under 30
    return np.minimum(sources, length - 1).astype(int)[:, None], np.ones((places, 1))


def _linear_taps(length: int, places: int, scale: float) -> Taps:
    """Samples at the centres of the pixels, as PyTorch does with `align_corners=False`."""
    fraction, whole = np.modf(np.clip((np.arange(places) + 0.5) / scale - 0.5, 0, length - 1))
    return np.stack([whole, whole + 1], 1).astype(int), np.stack([1 - fraction, fraction], 1)


def _outer_product(axes: Sequence[Taps], source: Sizes) -> tuple[ConstantTable, ConstantTable]:
    """Combines the taps of each dimension into one table of positions and one of weights, with absent taps last."""
    index: Array = np.zeros((1, 1), int)
    weights: Array = np.ones((1, 1))
    for (more, shares), length in zip(axes, source[1:], strict=True):
        index = np.kron(index * length, np.ones_like(more)) + np.kron(np.ones_like(index), more)
        weights = np.kron(weights, shares)
    order = np.argsort(weights == 0, axis=1, kind="stable")
    index, weights = (np.take_along_axis(table, order, 1) for table in (index, weights))
    return ConstantTable(np.where(weights == 0, -1, index)), ConstantTable(weights)
