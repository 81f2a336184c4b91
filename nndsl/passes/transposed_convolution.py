"""Turns a transposed convolution (GEMM, then col2im) into a plain one with flipped weights, where that is faster.

Transposed convolutions come from `deconv`, and from the gradient of a convolution's source. With a stride, most terms
of the plain one would be zeros, so the cost model leaves those alone.
"""

from collections.abc import Mapping

import numpy as np

from nndsl.memory import check_table
from nndsl.passes.layout import divide_up, line_cost
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Grouped, Product
from nndsl.tensor.movement import Fold, Take, Unfold, Window
from nndsl.tensor.program import Array, Program, Tensor, users_of
from nndsl.tensor.rewriting import rewritten

# For each vector: to store a product, to add one tap in col2im, and to pad or crop.
CYCLES_TO_STORE = 2
CYCLES_TO_FOLD = 3
CYCLES_TO_COPY = 4


def deconv_to_conv(program: Program, lanes: int) -> Program:
    if not any(isinstance(x.primitive, Fold) for x in program.tensors):
        return program
    users = users_of(program.tensors)

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if not (found := folded_product(tensor)):
            return None
        window, product, kept = found
        x, weights = product.operands
        is_cropped_later = isinstance(tensor.primitive, Fold) and any(map(folded_product, users[tensor]))
        if is_cropped_later or kept.min() < 0 or not _is_faster(window, weights.type.positions, tensor, lanes):
            return None
        reach = window.taps.max()
        channels = x.type.channels
        check_table((window.positions + reach) * channels)
        padded = np.full((window.positions + reach, channels), -1)
        padded[window.origins + reach] = np.arange(x.type.size).reshape(-1, channels)
        padded = padded[kept.min() : kept.max() + reach + 1]
        mirrored = Window(kept - kept.min(), reach - window.taps[::-1], len(padded))
        windows = build.apply(Unfold(mirrored), build.take(new[x], padded))
        return build.apply(product.primitive, windows, flipped(new[weights], len(window.taps)))

    return rewritten(program, rule)


def moved_positions(tensor: Tensor) -> Array | None:
    """Where each position comes from, if the tensor is a `Take` that keeps the channels of each together."""
    if not isinstance(tensor.primitive, Take) or (channels := tensor.type.channels) != tensor.operands[0].type.channels:
        return None
    index = tensor.primitive.index.values
    sources = index[:, :1] // channels
    is_together = np.array_equal(index, np.where(sources < 0, -1, sources * channels + np.arange(channels)))
    return sources[:, 0] if is_together else None


def folded_product(tensor: Tensor) -> tuple[Window, Tensor, Array] | None:
    """For a transposed convolution, perhaps cropped: its window, its product, and the positions kept."""
    kept = moved_positions(tensor)
    fold = tensor if kept is None else tensor.operands[0]
    if not (isinstance(fold.primitive, Fold) and type(fold.operands[0].primitive) in (Product, Grouped)):
        return None
    window = fold.primitive.window
    return window, fold.operands[0], np.arange(window.positions) if kept is None else kept


def flipped(weights: Tensor, taps: int) -> Tensor:
    """Turns the matrix of a transposed convolution into that of the plain one which gives the same."""
    index = np.arange(weights.type.size).reshape(weights.type.positions, taps, -1)
    return weights.builder.take(weights, index[:, ::-1].swapaxes(0, 1).reshape(taps * len(index), -1))


def _is_faster(window: Window, depth: int, result: Tensor, lanes: int) -> bool:
    """Compares cycles, at two multiply-adds in each."""
    _, _, positions, channels = result.type
    taps = len(window.taps)
    vectors = divide_up(channels, lanes)
    product = divide_up(taps * channels, lanes) * (depth / 2 + CYCLES_TO_STORE)
    folding = len(window.origins) * (product + taps * vectors * CYCLES_TO_FOLD)
    folding += (positions < window.positions) * positions * vectors * CYCLES_TO_COPY
    filled = 0.6 if 2 * channels <= lanes and depth > 1 else line_cost(vectors)  # split-K halves a lone vector's cost
    return positions * taps * depth * filled / 2 + window.positions * divide_up(depth, lanes) * CYCLES_TO_COPY < folding
