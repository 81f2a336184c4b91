"""Lowers each connection style, by two generic functions: `propagate`, and `pack_weight` for a weight's layout.

A style needs no gradient, kernel or backward pass of its own: all come from the primitives that `propagate` applies.
`nndsl.graph.styles` lists the steps of adding one.
"""

import math
from dataclasses import dataclass
from functools import singledispatch

import numpy as np

from nndsl.graph import styles
from nndsl.graph.styles import Style
from nndsl.lower.attention import Attender
from nndsl.lower.axes import Sizes, TimeAxis, flattened, offsets, positions, reshaped, type_of
from nndsl.lower.convolution import ConvGeometry, interpolation_taps, pool_taps
from nndsl.tensor.builder import in_one_row
from nndsl.tensor.contractions import Distances, Lookup, Product, SparseProduct
from nndsl.tensor.gradient import gradients
from nndsl.tensor.leaves import ConstantTable, Input
from nndsl.tensor.movement import Fold, Unfold, Window, picked, readers
from nndsl.tensor.program import SCALAR, Array, Tensor
from nndsl.tensor.stencils import DepthwiseProduct, LinearStencil, MaxStencil


@dataclass(frozen=True)
class ArrowInput:
    """What a connection reads, after any delay."""

    values: Tensor  # [time, batch, positions, channels], and zero in the padding
    sizes: Sizes  # the source layer's shape
    time_axis: TimeAxis
    backward: bool = False  # the source runs backward in time
    tokens: Tensor | None = None  # if `values` is one-hot, the numbers that it encodes
    attender: Attender | None = None
    query: Tensor | None = None  # the value of the layer that `query=` names


@dataclass(frozen=True)
class PortWeight:
    """The part of a weight that reaches one port, as `pack_weight` laid it out."""

    values: Tensor
    pattern: ConstantTable | None = None  # of a sparse weight: the source unit of each entry


PortWeights = list[PortWeight]


@singledispatch
def propagate(style: Style, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    """What the connection adds to each port that it reaches: tensors with the `target`'s positions and channels.

    Every style registers this. A style with no weight gets no `weights`, and gives one tensor.
    """
    raise NotImplementedError(f"`{style.name}` registers no `propagate` in {__name__}")


@singledispatch
def pack_weight(style: Style, weight: Array, source: Sizes, target: Sizes) -> Array:
    """One port's share of a dense weight, in its `Style.weight_shape`, as a matrix.

    It may only move values, since it is also run on their indexes to find the way back. This default suits the
    default shape: rows are the source's units and columns the target's, both position by position.
    """
    by_axis = weight.reshape(target[0], positions(target), source[0], positions(source))
    return by_axis.T.reshape(math.prod(source), math.prod(target))


def propagate_back(
    style: Style, values: list[Tensor], source: Sizes, target: Sizes, weights: PortWeights, time_axis: TimeAxis
) -> Tensor:
    """The adjoint of a linear style: sends `values` from the target's ports to the source, through the same weight.

    It is the gradient of <propagate(x), values>, which is the same at any x.
    """
    build = time_axis.build
    x = build.apply(Input("#anything", type_of(source, values[0].type.time)))
    sums = propagate(style, ArrowInput(x, source, time_axis), target, weights)
    inner_product = build.total(build.sum_to(total * value, SCALAR) for total, value in zip(sums, values, strict=True))
    return gradients(inner_product, [x])[0]


@propagate.register
def _full(style: styles.Full, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    x = source.values
    if source.tokens:  # an embedding
        sums = [x.builder.apply(Lookup(), source.tokens, weight.values) for weight in weights]
    else:
        if x.type.positions > 1:  # one window over the whole image reads it as a row, with no copy
            x = x.builder.apply(Unfold(Window(np.zeros(1, int), np.arange(x.type.positions), x.type.positions)), x)
        sums = [x.builder.apply(Product(), x, weight.values) for weight in weights]
    return [x.builder.take(total, offsets(target)) for total in sums]


@propagate.register
def _random(style: styles.Random, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    x = flattened(source.values)
    sums = (x.builder.apply(SparseProduct(weight.pattern), x, weight.values) for weight in weights if weight.pattern)
    return [reshaped(total, target) for total in sums]


@propagate.register
def _distance(style: styles.Distance, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    x = in_one_row(source.values)
    return [x.builder.take(x.builder.apply(Distances(), x, weight.values), offsets(target)) for weight in weights]


@propagate.register
def _identity(style: styles.Identity, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    return [reshaped(source.values, target)]


@propagate.register
def _one_to_one(style: styles.OneToOne, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    x = reshaped(source.values, target)
    return [x * weight.values for weight in weights]


@pack_weight.register
def _pack_one_to_one(style: styles.OneToOne, weight: Array, source: Sizes, target: Sizes) -> Array:
    return weight.reshape(target[0], -1).T


@propagate.register
def _last(style: styles.Last, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    return [reshaped(source.time_axis.last(source.values, source.backward), target)]


@propagate.register
def _average(style: styles.Average, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    return [reshaped(source.time_axis.average(source.values), target)]


@propagate.register
def _sequence(style: styles.ToSequence, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    """Each step selects its position, by a product with a one-hot vector."""
    x = source.values
    is_now = (source.time_axis.time - style.before).map("equal", x.builder.numbering(1, x.type.positions))
    return [x.builder.einsum(x.type[2:], [(is_now, (0,)), (in_one_row(x), (0, 1))], (1,))]


@propagate.register
def _attention(style: styles.Attention, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    """Scaled dot-product attention. `weights` are those of `style.weight_names`, the last once for each port."""
    build = source.values.builder
    biases = [weight.values for weight in weights[: style.query_bias]]
    to_query, to_key, to_value, *to_ports = (weight.values for weight in weights[style.query_bias :])
    scale = (style.heads / target[0]) ** 0.5
    queries = build.total([build.apply(Product(), flattened(source.query or source.values), to_query), *biases]) * scale
    keys, values = (build.apply(Product(), source.values, projection) for projection in (to_key, to_value))
    assert source.attender
    mixed = source.attender(queries, keys, values, style.heads, style.causal, style.window or 0)
    return [build.apply(Product(), mixed, to_port) for to_port in to_ports]


@pack_weight.register
def _pack_projection(style: styles.Attention, weight: Array, source: Sizes, target: Sizes) -> Array:
    return np.atleast_2d(weight.T)


@propagate.register
def _conv(style: styles.Conv, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    """Pad, im2col, GEMM. A depthwise convolution is a stencil instead, with no matrix product."""
    build = source.values.builder
    geometry = ConvGeometry(style, source.sizes, target)
    if geometry.is_depthwise:
        taps = np.argsort(geometry.covered < 0, axis=1, kind="stable")  # those in the padding go last
        index = np.take_along_axis(geometry.covered, taps, 1)
        stencil = DepthwiseProduct(ConstantTable(index), ConstantTable(np.where(index < 0, -1, taps)))
        return [build.apply(stencil, source.values, weight.values) for weight in weights]
    window = geometry.window
    totals = [build.tensor(0.0) for _ in weights]
    for product, windowed, pointwise, entries in geometry.bundles():
        part = build.take(source.values, picked(picked(offsets(source.sizes), windowed, 1, -1), geometry.padded, 0, -1))
        if len(window.taps) > 1 or len(window.origins) < window.positions:
            part = build.apply(Unfold(window), part)
        for port, weight in enumerate(weights):
            sums = build.apply(product, part, build.take(weight.values, entries))
            totals[port] += _scatter(sums, np.arange(positions(target)), pointwise, target[0])
    return totals


@pack_weight.register
def _pack_conv(style: styles.Conv, weight: Array, source: Sizes, target: Sizes) -> Array:
    return weight.reshape(target[0], source[0] // style.groups, -1).T.reshape(-1, target[0])


@propagate.register
def _deconv(style: styles.Deconv, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    """The transpose of `_conv`: GEMM, col2im, crop."""
    build = source.values.builder
    geometry = ConvGeometry(style, target, source.sizes)
    if geometry.is_depthwise:
        places = readers(geometry.covered, positions(target))
        origins, taps = np.divmod(places, len(geometry.window.taps))
        stencil = DepthwiseProduct(ConstantTable(origins), ConstantTable(np.where(places < 0, -1, taps)))
        return [build.apply(stencil, source.values, build.transpose(weight.values)) for weight in weights]
    totals = [build.tensor(0.0) for _ in weights]
    for product, windowed, pointwise, entries in geometry.bundles(transposed=True):
        part = build.take(source.values, picked(offsets(source.sizes), pointwise, 1, -1))
        for port, weight in enumerate(weights):
            sums = build.apply(Fold(geometry.window), build.apply(product, part, build.take(weight.values, entries)))
            totals[port] += _scatter(sums, np.flatnonzero(geometry.padded >= 0), windowed, target[0])
    return totals


@pack_weight.register
def _pack_deconv(style: styles.Deconv, weight: Array, source: Sizes, target: Sizes) -> Array:
    return weight.reshape(source[0], target[0] // style.groups, -1).swapaxes(1, 2).reshape(source[0], -1)


@propagate.register
def _maxpool(style: styles.MaxPool, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    return [source.values.builder.apply(MaxStencil(pool_taps(style, source.sizes)[0]), source.values)]


@propagate.register
def _avgpool(style: styles.AvgPool, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    x = source.values
    if not style.size:
        return [x.builder.sum_to(x, x.type.sized(positions=1)) / x.type.positions]
    return [x.builder.apply(LinearStencil(*pool_taps(style, source.sizes)), x)]


@propagate.register
def _interpolate(style: styles.Interpolate, source: ArrowInput, target: Sizes, weights: PortWeights) -> list[Tensor]:
    return [source.values.builder.apply(LinearStencil(*interpolation_taps(style, source.sizes, target)), source.values)]


def _scatter(part: Tensor, kept: Array, channels: Array, width: int) -> Tensor:
    """The `kept` positions of a bundle's sums, as these `channels` of `width`, with zeros in the others."""
    index = np.full((len(kept), width), -1)
    index[:, channels[channels >= 0]] = offsets((part.type.channels, part.type.positions))[kept][:, channels >= 0]
    return part.builder.take(part, index)
