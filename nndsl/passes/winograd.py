"""Winograd's F(2x2, 3x3) and F(4x4, 3x3) for convolutions and both of their gradients (Lavin and Gray, 2016).

The image is cut into overlapping tiles, which are transformed, as are the weights. The convolution is then a batched
GEMM with one *layer* for each element of a transformed tile, so 4x4 results take 36 multiplications in place of 144.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import Batched, Coefficients, WinogradTransform
from nndsl.passes.transposed_convolution import flipped, folded_product, moved_positions
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Outer, Product
from nndsl.tensor.elementwise import Map
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.movement import Fold, Unfold, Window
from nndsl.tensor.program import Array, Program, Tensor, matrix, users_of
from nndsl.tensor.rewriting import rewritten

POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""The interpolation points, by the side of a tile. These round several times less than the usual 0, 1, -1, 2 and -2."""
# The cost model's cycles, for each vector.
CYCLES_TO_TRANSFORM = 7
CYCLES_TO_FETCH_WEIGHTS = 1.5
WORTHWHILE = 0.8
"""The share of the direct cost that the estimate must come under, since it also costs accuracy and memory."""


class PaddedImage(NamedTuple):
    """`grid` holds the position of `values` that stands at each place of a padded image, or -1."""

    values: Tensor
    grid: Array


@dataclass(frozen=True, eq=False)
class Tiling:
    """Results of `height` by `width`, cut into tiles of `side` by `side`."""

    height: int
    width: int
    side: int

    @property
    def layers(self) -> int:
        return (self.side + 2) ** 2

    @property
    def pitch(self) -> int:
        """Odd, so that the tiles of one layer do not all fall in the same few cache sets."""
        return self.layers + 1

    @property
    def count(self) -> int:
        return divide_up(self.height, self.side) * divide_up(self.width, self.side)

    def squares(self, grid: Array, side: int) -> Array:
        beyond = [(0, -length % self.side) for length in (self.height, self.width)]
        windows = sliding_window_view(np.pad(grid, beyond, constant_values=-1), (side, side))
        return windows[:: self.side, :: self.side].reshape(self.count, -1)

    def results(self) -> ConstantTable:
        return ConstantTable(self.squares(np.arange(self.height * self.width).reshape(self.height, -1), self.side))

    def transformed(self) -> ConstantTable:
        return ConstantTable(np.add.outer(np.arange(self.count) * self.pitch, np.arange(self.layers)))

    def into_tiles(self, x: Tensor, coefficients: Coefficients, sources: ConstantTable) -> Tensor:
        return x.builder.apply(WinogradTransform(coefficients, sources, self.transformed(), self.count * self.pitch), x)


def winograd(program: Program, lanes: int) -> Program:
    transformed: dict[tuple[Tensor, int, bytes], Tensor] = {}
    users = users_of(program.tensors)

    def tiles_of(image: PaddedImage, tiling: Tiling) -> Tensor:
        """A convolution and its weight's gradient share them."""
        if (key := (image.values, tiling.side, image.grid.tobytes())) not in transformed:
            sources = ConstantTable(tiling.squares(image.grid, tiling.side + 2))
            transformed[key] = tiling.into_tiles(image.values, _matrices(tiling.side).data, sources)
        return transformed[key]

    def convolved(image: PaddedImage, weights: Tensor, tiling: Tiling) -> Tensor:
        build = weights.builder
        matrices = _matrices(tiling.side)
        taps, layers = (_rows_by_channel(count, image) for count in (9, tiling.layers))
        weights = build.apply(WinogradTransform(matrices.weights, taps, layers, layers.values.size), weights)
        sums = build.apply(Batched(Product(), tiling.layers, tiling.pitch), tiles_of(image, tiling), weights)
        back = WinogradTransform(matrices.results, tiling.transformed(), tiling.results(), tiling.height * tiling.width)
        return build.apply(back, sums)

    def weight_gradient(image: PaddedImage, cotangent: Tensor, tiling: Tiling) -> Tensor:
        matrices = _matrices(tiling.side)
        tiles = tiles_of(image, tiling), tiling.into_tiles(cotangent, _transposed(matrices.results), tiling.results())
        sums = cotangent.builder.apply(Batched(Outer(), tiling.layers, tiling.pitch), *tiles)
        taps, layers = (_rows_by_channel(count, image) for count in (9, tiling.layers))
        back = WinogradTransform(_transposed(matrices.weights), layers, taps, taps.values.size, flushes_noise=True)
        return sums.builder.apply(back, sums)

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if type(tensor.primitive) in (Product, Outer) and (image := _unfolded(tensor.operands[0], new)):
            tiling = _cheapest(image, tensor.type.channels, lanes)
            make = convolved if isinstance(tensor.primitive, Product) else weight_gradient
            return make(image, new[tensor.operands[1]], tiling) if tiling else None
        if isinstance(tensor.primitive, Map) and len(users[first := tensor.operands[0]]) == 1:
            return _with_epilogue(tensor.primitive.function, new[first], [new[x] for x in tensor.operands[1:]])
        if found := _folded(tensor, new):
            tiling = _cheapest(found[0], tensor.type.channels, lanes)
            return convolved(found[0], flipped(found[1], 9), tiling) if tiling else None
        return None

    windows = (x.primitive.window for x in program.tensors if isinstance(x.primitive, Unfold | Fold))
    return rewritten(program, rule) if any(_grid(window) is not None for window in windows) else program


def _with_epilogue(function: str, results: Tensor, others: list[Tensor]) -> Tensor | None:
    """Leaves a bias, and then a `relu`, to the transform that gives the results."""
    if not (isinstance(transform := results.primitive, WinogradTransform) and results.type.batch) or transform.relu:
        return None
    if function == "add" and len(results.operands) == 1 and others[0].type == matrix(1, results.type.channels):
        return results.builder.apply(transform, *results.operands, *others)
    return results.builder.apply(replace(transform, relu=True), *results.operands) if function == "relu" else None


def _grid(window: Window) -> Array | None:
    """The positions as an image, if the window is 3x3 and stops at every place."""
    if len(window.taps) != 9 or (width := int(window.taps[3])) < 3 or window.positions % width:
        return None
    grid = np.arange(window.positions).reshape(-1, width)
    fits = np.array_equal(window.taps, grid[:3, :3].ravel()) and np.array_equal(window.origins, grid[:-2, :-2].ravel())
    return grid if fits else None


def _unfolded(tensor: Tensor, new: Mapping[Tensor, Tensor]) -> PaddedImage | None:
    """What a convolution reads. The transform pads it on the way."""
    if not isinstance(tensor.primitive, Unfold) or (grid := _grid(tensor.primitive.window)) is None:
        return None
    (padded,) = tensor.operands
    sources = moved_positions(padded)
    return PaddedImage(new[padded], grid) if sources is None else PaddedImage(new[padded.operands[0]], sources[grid])


def _folded(tensor: Tensor, new: Mapping[Tensor, Tensor]) -> tuple[PaddedImage, Tensor] | None:
    """A transposed convolution, perhaps cropped, as the image and the matrix of its product."""
    if not (found := folded_product(tensor)):
        return None
    window, product, kept = found
    if type(product.primitive) is not Product or (grid := _grid(window)) is None:
        return None
    x, weights = product.operands
    (top, left), (bottom, right) = (divmod(int(position), grid.shape[1]) for position in kept[[0, -1]])
    if not np.array_equal(kept, grid[top : bottom + 1, left : right + 1].ravel()):
        return None
    around = np.pad(np.arange(x.type.positions).reshape(len(grid) - 2, -1), 2, constant_values=-1)
    return PaddedImage(new[x], around[top : bottom + 3, left : right + 3]), new[weights]


def _cheapest(image: PaddedImage, targets: int, lanes: int) -> Tiling | None:
    """The best tiling, if it beats the direct convolution. A cycle makes two multiply-adds of vectors."""
    height, width = (length - 2 for length in image.grid.shape)
    weights = image.values.type.channels * divide_up(targets, lanes)
    vectors = divide_up(image.values.type.channels, lanes) + divide_up(targets, lanes)

    def cycles(tiling: Tiling) -> float:
        each_tile = weights / 2 + vectors * CYCLES_TO_TRANSFORM
        return tiling.layers * (tiling.count * each_tile + weights * CYCLES_TO_FETCH_WEIGHTS)

    best = min((Tiling(height, width, side) for side in POINTS), key=cycles)
    is_faster = cycles(best) < WORTHWHILE * 9 * weights * (height * width / 2 + CYCLES_TO_FETCH_WEIGHTS)
    return best if is_faster and not image.values.type.time else None


def _rows_by_channel(count: int, image: PaddedImage) -> ConstantTable:
    """For each channel, its rows in a matrix that has `count` taps or layers."""
    return ConstantTable(np.arange(count * image.values.type.channels).reshape(count, -1).T)


class TransformMatrices(NamedTuple):
    """The paper's B transposed, G, and A transposed."""

    data: Coefficients
    weights: Coefficients
    results: Coefficients


@cache
def _matrices(side: int) -> TransformMatrices:
    """By Toom and Cook: polynomials are evaluated at the points and at infinity, and multiplied there."""
    points = POINTS[side]

    def values_at_points(length: int) -> Array:
        return np.vstack([np.vander(points, length, increasing=True), np.eye(length)[-1]])

    others = [[point for point in points if point != own] for own in (*points, math.inf)]
    data = [np.pad(np.poly(roots)[::-1], (0, len(points) - len(roots))) for roots in others]
    scales = [math.prod(own - root for root in roots) for own, roots in zip(points, others, strict=False)]
    weights = values_at_points(3) / np.array([*scales, 1])[:, None]
    matrices = np.array(data), weights, values_at_points(side).T
    return TransformMatrices(*(tuple(map(tuple, coefficients.tolist())) for coefficients in matrices))


def _transposed(coefficients: Coefficients) -> Coefficients:
    return tuple(zip(*coefficients, strict=True))
