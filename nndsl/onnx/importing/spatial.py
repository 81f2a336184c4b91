"""Converters for convolutions, pools and resizing. Geometry that no style expresses becomes a fixed sparse arrow."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from nndsl.graph.styles import WindowAxis
from nndsl.memory import check_memory
from nndsl.onnx.importing.ir import DraftArrow, Unsupported, call_text, numbers
from nndsl.onnx.importing.node import EVALUATORS, OnnxNode, converts
from nndsl.onnx.importing.timing import convolved_over_time
from nndsl.onnx.importing.tracing import (
    BYTES_PER_VALUE,
    TAG_BITS,
    UNKNOWN,
    ZERO,
    Factored,
    Traced,
    Tracer,
    sparse_arrow,
)
from nndsl.tensor.program import Array

PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
SHIFTS = {"half_pixel": (0.5, 0.5), "pytorch_half_pixel": (0.5, 0.5), "half_pixel_symmetric": (0.5, 0.5)}
SHIFTS |= {"asymmetric": (0.0, 0.0), "tf_half_pixel_for_nn": (0.5, 0.0)}
"""By coordinate transformation: what is added to a place before it is scaled, and what is taken away after."""
TIE = 1e-6  # ONNX Runtime takes a coordinate this near to a half for a tie
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class OnnxWindow(NamedTuple):
    """A window along one axis of `length` values, with padding `before` and `after`. It stands at `places` places."""

    axis: WindowAxis
    length: int
    before: int
    after: int
    places: int

    def suits(self, padding: int | None) -> bool:
        """Whether a style with this padding, where None is `same`, has the same windows."""
        before, after = self.axis._replace(padding=padding).margins(self.length)
        places = (before + self.length + after - self.axis.reach) // self.axis.stride + 1
        return (before, places) == (self.before, self.places)

    @property
    def taps(self) -> Array:
        origins = np.arange(self.places) * self.axis.stride - self.before
        return np.add.outer(origins, np.arange(self.axis.size) * self.axis.dilation)

    @property
    def span(self) -> int:
        """From the start of the first window to the end of the last."""
        return (self.places - 1) * self.axis.stride + self.axis.reach


@converts("Conv")
def _conv(node: OnnxNode) -> Traced:
    tracer = node.tracer
    weight = node.constant(1)
    groups = node.attribute("group", 1)
    if node.traced().ndim == 3 and np.diff(tracer.tags(node.traced().ids[0, 0])).any():
        return _conv_over_time(node, weight, groups)
    factored, table = _image(node)
    _check_weight(node, table, weight, weight.shape[1] * groups)
    table, windows = _without_zeros(table, _windows(node, weight.shape[2:], table))
    if (padding := _padding(windows)) is None:
        table = np.pad(table, [(0, 0), *((w.before, w.after) for w in windows)], constant_values=ZERO)
        padding = "0"
    shape = (len(weight), *(window.places for window in windows))
    style = _style("conv", windows, padding=padding, groups=groups)
    if groups == 1 and table[0].size == weight[0, 0].size == math.prod(shape[1:]) == 1 and padding == "0":
        table = table.ravel()
        weight = weight.reshape(weight.shape[:2])
        style = "full"
    arrows = tracer.weighted(table, weight, style) if groups == 1 else []
    arrows = arrows or [DraftArrow(tracer.layer_of(table), style, weight)]
    layer = tracer.linear(shape[: table.ndim], *arrows, bias=node.constant(2), purpose="conv")
    return Traced(factored.expand(tracer.units(layer).reshape(1, *shape)), node.traced().dtype, layer)


def _conv_over_time(node: OnnxNode, weight: Array, groups: int) -> Traced:
    """Places past the last step must be cut off again, as a causal convolution does. Fewer make a shortened clock."""
    tracer = node.tracer
    x = node.traced()
    _check_weight(node, x.ids[0], weight, weight.shape[1] * groups)
    (window,) = _windows(node, weight.shape[2:], x.ids[0])
    inside = np.flatnonzero((x.ids >> TAG_BITS != ZERO).any((0, 1)))  # without the zeros of a `Pad`
    ids = x.ids[..., inside[0] : inside[-1] + 1]
    taps = window.taps[0] - inside[0]
    clock = tracer.clock_along(ids, 2)
    if not clock or window.axis.stride > 1 or window.places < 2:
        raise Unsupported("it slides along time with a stride, or over only some steps")
    if taps[0] < 0:  # the zeros before the start
        clock.check_whole()
    own = tracer.shortened(clock, min(window.places, clock.steps))
    factored = tracer.factor(ids, [1])
    if len(factored.table) > 1:
        raise Unsupported("its first axis is not the batch")
    if groups > 1:
        weight = np.stack([linalg.block_diag(*np.split(tap, groups)) for tap in np.moveaxis(weight, 2, 0)], 2)
    delays = (clock.steps - own.steps - taps).tolist()
    layer = convolved_over_time(tracer, factored.table[0], weight, node.constant(2), delays, own)
    rows = tracer.steps_and_rows(ids[:, :1, :1])[1]
    ids = tracer.units(layer)[:, None] << TAG_BITS | tracer.all_tags(own)[0] + rows
    overhang = (UNKNOWN << TAG_BITS | tracer.tags(ids[..., -1:])).repeat(window.places - own.steps, 2)
    return Traced(np.concatenate([ids, overhang], 2), x.dtype, None if overhang.size else layer)


@converts("ConvTranspose")
def _deconv(node: OnnxNode) -> Traced:
    """Where no padding of `deconv` gives the node's windows, it is computed with none, and the result is cropped."""
    tracer = node.tracer
    weight = node.constant(1)
    groups = node.attribute("group", 1)
    factored, table = _image(node)
    _check_weight(node, table, weight, len(weight))
    windows = _transposed_windows(node, weight.shape[2:], table)
    padding = _padding(windows)
    crop = []
    if padding is None or (padding == "same" and any(w.length != w.places * w.axis.stride for w in windows)):
        padding = "0"
        crop = [slice(w.before, w.before + w.length) for w in windows]
        windows = [w._replace(before=0, length=max(w.before + w.length, w.span)) for w in windows]
    extras = [0 if padding == "same" else w.length + 2 * w.before - w.span for w in windows]
    if any(extra >= w.axis.stride for extra, w in zip(extras, windows, strict=True)):
        raise Unsupported("its output is padded by a whole stride or more")
    style = _style("deconv", windows, padding=padding, groups=groups, output_padding=numbers(extras))
    shape = (weight.shape[1] * groups, *(window.length for window in windows))
    arrow = DraftArrow(tracer.layer_of(table), style, weight)
    layer = tracer.linear(shape, arrow, bias=node.constant(2), purpose="deconv")
    ids = factored.expand(tracer.units(layer)[(None, ..., *crop)])
    return Traced(ids, node.traced().dtype, None if crop else layer)


@converts("MaxPool", "AveragePool")
def _pool(node: OnnxNode) -> Traced:
    tracer = node.tracer
    is_max = node.operator == "MaxPool"
    factored, table = _image(node)
    node.ignore("storage_order")  # it concerns the second output, which is refused
    windows = _windows(node, node.attribute("kernel_shape"), table, node.attribute("ceil_mode", 0))
    inside = [(w.taps >= 0) & (w.taps < w.length) for w in windows]
    if not all(mask.any(1).all() for mask in inside):
        raise Unsupported("one of its windows holds only padding")
    counts_padding = node.attribute("count_include_pad", 0)
    if counts_padding and any(w.taps.max() >= w.length + w.after for w in windows):
        raise Unsupported("it counts padding in a window that juts out of it, where runtimes differ")
    counts_padding = counts_padding and not all(mask.all() for mask in inside)
    padding = _padding(windows)
    if padding is not None and not counts_padding and all(window.axis.dilation == 1 for window in windows):
        style = _style("maxpool" if is_max else "avgpool", windows, padding=padding)
        arrow = DraftArrow(tracer.layer_of(table), style)
    elif is_max:  # lays the windows side by side, with a value of the window in place of any padding
        for n, (window, mask) in enumerate(zip(windows, inside, strict=True), 1):
            table = table.take(np.where(mask, window.taps, (window.taps * mask).max(1, keepdims=True)).ravel(), n)
        arrow = DraftArrow(tracer.layer_of(table), f"maxpool({numbers(window.axis.size for window in windows)})")
    else:
        shares = [mask / (mask.shape[1] if counts_padding else mask.sum(1, keepdims=True)) for mask in inside]
        arrow = _kronecker(tracer, table, [_matrix(w.taps, s, w.length) for w, s in zip(windows, shares, strict=True)])
    layer = tracer.linear((len(table), *(window.places for window in windows)), arrow, purpose="pool")
    return Traced(factored.expand(tracer.units(layer)[None]), node.traced().dtype, layer)


class Resizing(NamedTuple):
    """The settings of a `Resize` or `Upsample` node. `shape` is that of its result."""

    mode: str
    coordinates: str
    rounding: str
    scales: Array
    shape: Array

    def matrix(self, axis: int, length: int) -> sparse.csr_array:
        """The share that each place of the result, along this axis, takes of each value."""
        places = int(self.shape[axis])
        scale = self.scales[axis]
        if scale == 1:
            return sparse.eye_array(length, format="csr")
        source = _source_coordinates(self.coordinates, length, places, scale).clip(0, length - 1)
        if self.mode == "nearest":
            return _matrix(ROUNDINGS[self.rounding](source)[:, None], np.ones((places, 1)), length)
        return _lerp(source, length)


@converts("Resize", "Upsample")
def _resize(node: OnnxNode) -> Traced:
    x = node.traced()
    tracer = node.tracer
    resizing = _resizing(node, x.shape)
    scales = resizing.scales
    channel = x.ndim - 1 if scales[1] != 1 else 1
    if scales[0] != 1 or scales[channel] != 1 or not resizing.shape.all():
        raise Unsupported("it resizes the batch or the channels, or leaves nothing")
    factored, table = _image(node, channel)
    matrices = [resizing.matrix(axis, x.shape[axis]) for axis in range(1, x.ndim) if axis != channel]
    factors = [_factor(resizing.mode, matrix) for matrix in matrices]
    if all(factors):
        style = call_text("interpolate", [numbers(factors), *(["linear"] if resizing.mode == "linear" else [])])
        arrow = DraftArrow(tracer.layer_of(table), style)
    else:
        arrow = _kronecker(tracer, table, matrices)
    layer = tracer.linear((len(table), *(matrix.shape[0] for matrix in matrices)), arrow, purpose="resized")
    return Traced(np.moveaxis(factored.expand(tracer.units(layer)[None]), 1, channel), x.dtype, layer)


@EVALUATORS.register("Resize", "Upsample")
def _resized_constant(node: OnnxNode, x: Array) -> Array | None:
    """The reference rounds coordinates in float64, and reads the `Resize` of opset 10 as that of opset 11."""
    try:
        resizing = _resizing(node, x.shape)
        matrices = [resizing.matrix(axis, length) for axis, length in enumerate(x.shape)]
    except Unsupported:
        if node.opset < 11:
            raise
        return None
    resized = x
    for axis, matrix in enumerate(matrices):
        resized = np.moveaxis(np.tensordot(matrix.toarray(), resized, (1, axis)), 0, axis)
    return resized.astype(x.dtype)


def _resizing(node: OnnxNode, sizes: Sequence[int]) -> Resizing:
    mode = node.one_of("mode", "nearest", "linear")
    node.require(antialias=0, exclude_outside=0, keep_aspect_ratio_policy="stretch")
    node.ignore("cubic_coeff_a", "extrapolation_value")  # of modes that are refused, as `roi` is
    is_old = node.opset < 11
    coordinates = "asymmetric" if is_old else node.one_of("coordinate_transformation_mode", *SHIFTS, "align_corners")
    rounding = "floor" if is_old else node.one_of("nearest_mode", *ROUNDINGS)
    axes = node.attribute("axes", list(range(len(sizes))))
    scales: Array = np.ones(len(sizes), np.float32)
    shape = np.array(sizes)
    if given := node.setting("scales", 1 if is_old else 2):
        scales[axes] = given
        shape = np.floor(shape.astype(np.float32) * scales).astype(int)
    else:
        shape[axes] = node.constant(3)
        scales = shape.astype(np.float32) / np.array(sizes, np.float32)
    if is_old and mode == "nearest" and (scales < 1).any():
        raise Unsupported("before opset 11, ONNX does not say how it rounds when it shrinks")
    if np.array_equal(shape, sizes):  # ONNX Runtime then copies, whatever the scales
        scales[:] = 1
    return Resizing(mode, coordinates, rounding, scales, shape)


def _source_coordinates(coordinates: str, length: int, places: int, scale: np.float32) -> Array:
    """Where each place of the result lies in the input.

    Each step rounds to float32, as in ONNX Runtime. A scale of 1/3 is stored as 0.33333334, and only that rounding
    brings 6 / scale back to 18, which decides the nearest value.
    """
    place = np.arange(places, dtype=np.float32)
    if coordinates == "align_corners":
        if abs(length * scale - places) > 1e-4:
            raise Unsupported("it aligns corners at a scale that gives no whole size, where runtimes differ")
        return (place * (length - 1) / max(places - 1, 1)).astype(float)
    if coordinates == "pytorch_half_pixel" and places == 1:
        return np.zeros(1)
    before, after = SHIFTS[coordinates]
    if coordinates == "half_pixel_symmetric":  # whose sum alone is in float64
        offset = np.float32(length / 2) * (1 - places / (scale * length))
        return np.asarray(offset + (place.astype(float) + before) / scale - after, np.float32).astype(float)
    return np.asarray((place + before) / scale - after, float)


def _factor(mode: str, matrix: sparse.csr_array) -> float:
    """The scale at which the style `interpolate` does the same as this matrix, or 0."""
    places, length = matrix.shape
    factor: float = places / length
    if mode == "nearest":
        ours = _matrix((np.arange(places) * length // places)[:, None], np.ones((places, 1)), length)
    else:
        ours = _lerp(np.clip((np.arange(places) + 0.5) / factor - 0.5, 0, length - 1), length)
    rounding = 4 * length * np.finfo(np.float32).eps  # of a coordinate, and so of a share
    return factor if abs(matrix - ours).max() < rounding and math.floor(factor * length) == places else 0


def _lerp(source: Array, length: int) -> sparse.csr_array:
    fraction, whole = np.modf(source)
    return _matrix(np.stack([whole, whole + 1], 1), np.stack([1 - fraction, fraction], 1), length)


def _matrix(taps: Array, shares: Array, length: int) -> sparse.csr_array:
    used = shares != 0
    return sparse.csr_array((shares[used], (used.nonzero()[0], taps[used].astype(int))), (len(taps), length))


def _kronecker(tracer: Tracer, table: Array, matrices: Sequence[sparse.csr_array]) -> DraftArrow:
    """A sparse arrow that applies one matrix along each spatial axis."""
    check_memory(len(table) * math.prod(matrix.nnz for matrix in matrices) * BYTES_PER_VALUE, "a sparse arrow")
    whole = reduce(lambda a, b: sparse.kron(a, b, "csr"), matrices, sparse.eye_array(len(table)))
    return sparse_arrow(tracer.layer_of(table), whole)


def _image(node: OnnxNode, channel: int = 1) -> tuple[Factored, Array]:
    x = node.traced()
    if not 3 <= x.ndim <= 5:
        raise Unsupported("it does not have 1, 2 or 3 dimensions")
    factored = node.tracer.factor(x.ids, [channel, *(n for n in range(1, x.ndim) if n != channel)])
    if len(factored.table) > 1:
        raise Unsupported("its first axis is not the batch")
    return factored, factored.table[0]


def _check_weight(node: OnnxNode, table: Array, weight: Array, channels: int) -> None:
    size = list(weight.shape[2:])
    if weight.ndim != table.ndim + 1 or channels != len(table) or node.attribute("kernel_shape", size) != size:
        raise Unsupported(f"its weight of {weight.shape} does not fit its input or its attributes")


def _axes(node: OnnxNode, sizes: Sequence[int]) -> list[WindowAxis]:
    strides, dilations = (node.attribute(name) or [1] * len(sizes) for name in ("strides", "dilations"))
    return [WindowAxis(size, stride, None, gap) for size, stride, gap in zip(sizes, strides, dilations, strict=True)]


def _windows(node: OnnxNode, sizes: Sequence[int], table: Array, ceil: bool = False) -> list[OnnxWindow]:
    mode = node.one_of("auto_pad", *PADDINGS)
    pads = node.attribute("pads") or [0] * 2 * len(sizes)
    if min(pads) < 0 or (mode == "VALID" and any(pads)):
        raise Unsupported(f"it has `pads` = {pads}")
    windows = []
    for n, (axis, length) in enumerate(zip(_axes(node, sizes), table.shape[1:], strict=True)):
        before, after = pads[n :: len(sizes)]
        if mode.startswith("SAME"):
            before, after = axis.margins(length)[:: 1 if mode == "SAME_UPPER" else -1]
        places = (math.ceil if ceil else math.floor)((before + length + after - axis.reach) / axis.stride) + 1
        if ceil and (places - 1) * axis.stride >= before + length:  # no window may start in the padding at the end
            places -= 1
        if places < 1:
            raise Unsupported("its window is larger than its input")
        windows.append(OnnxWindow(axis, length, before, after, places))
    return windows


def _transposed_windows(node: OnnxNode, sizes: Sequence[int], table: Array) -> list[OnnxWindow]:
    """The windows of the convolution that a `ConvTranspose` is the transpose of."""
    rank = len(sizes)
    mode = node.one_of("auto_pad", *PADDINGS)
    pads = node.attribute("pads", [0] * 2 * rank)
    extras = node.attribute("output_padding", [0] * rank)
    wanted = node.attribute("output_shape")
    windows = []
    for n, (axis, places) in enumerate(zip(_axes(node, sizes), table.shape[1:], strict=True)):
        full = (places - 1) * axis.stride + axis.reach + extras[n]
        before = pads[n]
        length = full - before - pads[rank + n]
        if wanted or mode.startswith("SAME"):
            length = wanted[n - rank] if wanted else places * axis.stride
            if length > full and not wanted:
                raise Unsupported("its window is smaller than its stride, where ONNX leaves SAME padding unclear")
            before = (max(0, full - length) + (mode != "SAME_UPPER")) // 2
        windows.append(OnnxWindow(axis, length, before, 0, places))
    return windows


def _without_zeros(table: Array, windows: list[OnnxWindow]) -> tuple[Array, list[OnnxWindow]]:
    """Moves the padding that a `Pad` node has added from the table into the windows."""
    for n, w in enumerate(windows if (table != ZERO).any() else []):
        kept = np.flatnonzero(np.moveaxis(table != ZERO, n + 1, 0).reshape(w.length, -1).any(1)).tolist()
        inside = range(kept[0], kept[-1] + 1)
        table = table.take(inside, n + 1)
        windows[n] = w._replace(length=len(inside), before=w.before + kept[0], after=w.after + w.length - inside.stop)
    return table, windows


def _padding(windows: Sequence[OnnxWindow]) -> str | None:
    """The value of a style's `padding` that gives these windows, if any does."""
    if all(window.suits(window.before) for window in windows):
        return numbers(window.before for window in windows)
    return "same" if all(window.suits(None) for window in windows) else None


def _style(name: str, windows: Sequence[OnnxWindow], **more: object) -> str:
    """The text of a style, without the arguments that are at their defaults."""
    size, stride, dilation = (numbers(getattr(w.axis, key) for w in windows) for key in ("size", "stride", "dilation"))
    defaults = {"stride": size if name.endswith("pool") else "1", "dilation": "1", "groups": "1"}
    given = {"stride": stride, "dilation": dilation, **more}
    return call_text(name, [size, *(f"{key}={x}" for key, x in given.items() if str(x) != defaults.get(key, "0"))])
