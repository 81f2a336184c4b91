"""Convolutions, pools and resizing. Geometry that the language has no word for becomes a fixed sparse arrow."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nndsl.graph.styles import WindowAxis
from nndsl.memory import check_memory
from nndsl.onnx.importing.net import Arrow, Layer, Refusal, numbers
from nndsl.onnx.importing.node import Node, evaluates, translates
from nndsl.onnx.importing.tracing import BYTES_PER_VALUE, ZERO, Rows, Tracer, View, sparse_arrow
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


class Window(NamedTuple):
    """Along one dimension of `length` values, it stands at `places` places."""

    size: int
    stride: int
    dilation: int
    length: int
    before: int
    after: int
    places: int

    def axis(self, padding: int | None) -> WindowAxis:
        return WindowAxis(self.size, self.stride, padding, self.dilation)

    def suits(self, padding: int | None) -> bool:
        before, after = (axis := self.axis(padding)).margins(self.length)
        return (before, (before + self.length + after - axis.reach) // self.stride + 1) == (self.before, self.places)

    @property
    def taps(self) -> Array:
        return np.add.outer(np.arange(self.places) * self.stride - self.before, np.arange(self.size) * self.dilation)


@translates("Conv")
def _conv(node: Node) -> View:
    tracer, weight, groups = node.tracer, node.constant(1), node.attribute("group", 1)
    rows, table = _image(node)
    _check_weight(node, table, weight, weight.shape[1] * groups)
    table, windows = _without_zeros(table, _windows(node, weight.shape[2:], table))
    if (padding := _padding(windows)) is None:
        table, padding = np.pad(table, [(0, 0), *((w.before, w.after) for w in windows)], constant_values=ZERO), []
    shape = (len(weight), *(window.places for window in windows))
    if groups == 1 and table[0].size == weight[0, 0].size == math.prod(shape[1:]) == 1 and not padding:
        table, weight, style = table.ravel(), weight.reshape(weight.shape[:2]), "full"
    else:
        style = _style("conv", windows, 1, [*padding, *[f"groups={groups}"] * (groups > 1)])
    arrows = (groups == 1 and tracer.weighted(table, weight, style)) or [Arrow(tracer.layer_of(table), style, weight)]
    layer = tracer.sum(shape[: table.ndim], arrows, node.constant(2), purpose="conv")
    return _view(node, rows, tracer.units(layer).reshape(shape), layer)


@translates("ConvTranspose")
def _deconv(node: Node) -> View:
    tracer, weight, groups = node.tracer, node.constant(1), node.attribute("group", 1)
    rows, table = _image(node)
    _check_weight(node, table, weight, len(weight))
    rank, mode = table.ndim - 1, node.only("auto_pad", *PADDINGS)
    pads, extras = node.attribute("pads", [0] * 2 * rank), node.attribute("output_padding", [0] * rank)
    wanted, windows = node.attribute("output_shape"), []
    for n, (axis, places) in enumerate(zip(_axes(node, weight.shape[2:]), table.shape[1:], strict=True)):
        full, before = (places - 1) * axis.stride + axis.reach + extras[n], pads[n]
        length = full - before - pads[rank + n]
        if wanted or mode.startswith("SAME"):
            length = wanted[n - rank] if wanted else places * axis.stride
            if length > full and not wanted:
                raise Refusal("its window is smaller than its stride, where ONNX leaves SAME padding unclear")
            before = (max(0, full - length) + (mode != "SAME_UPPER")) // 2
        windows.append(Window(axis.size, axis.stride, axis.dilation, length, before, 0, places))
    # It is the transpose of the convolution with these windows. Where no padding says that, the result is cropped.
    padding, crop = _padding(windows), [slice(None)] * table.ndim
    if padding is None or (padding == ["padding=same"] and any(w.length != w.places * w.stride for w in windows)):
        padding, crop[1:] = [], [slice(w.before, w.before + w.length) for w in windows]
        windows = [w._replace(before=0, length=max(w.before + w.length, _spread(w))) for w in windows]
    extras = [0 if padding == ["padding=same"] else w.length + 2 * w.before - _spread(w) for w in windows]
    if any(extra >= w.stride for extra, w in zip(extras, windows, strict=True)):
        raise Refusal("its output is padded by a whole stride or more")
    settings = [*padding, *[f"groups={groups}"] * (groups > 1), *[f"output_padding={numbers(extras)}"] * any(extras)]
    arrow = Arrow(tracer.layer_of(table), _style("deconv", windows, 1, settings), weight)
    shape = (weight.shape[1] * groups, *(window.length for window in windows))
    layer = tracer.sum(shape, [arrow], node.constant(2), purpose="deconv")
    return _view(node, rows, tracer.units(layer)[tuple(crop)], layer if set(map(str, crop)) == {str(crop[0])} else None)


@translates("MaxPool", "AveragePool")
def _pool(node: Node) -> View:
    tracer, is_max, (rows, table) = node.tracer, node.operator == "MaxPool", _image(node)
    node.attribute("storage_order")  # it concerns the second output, which is refused
    windows = _windows(node, node.attribute("kernel_shape"), table, node.attribute("ceil_mode", 0))
    inside = [(w.taps >= 0) & (w.taps < w.length) for w in windows]
    if not all(mask.any(1).all() for mask in inside):
        raise Refusal("one of its windows holds only padding")
    counts_padding = node.attribute("count_include_pad", 0)
    if counts_padding and any(w.taps.max() >= w.length + w.after for w in windows):
        raise Refusal("it counts padding in a window that juts out of it, where runtimes differ")
    counts_padding = counts_padding and not all(mask.all() for mask in inside)
    padding, shape = _padding(windows), (len(table), *(window.places for window in windows))
    if padding is not None and not counts_padding and all(window.dilation == 1 for window in windows):
        style = _style("maxpool" if is_max else "avgpool", windows, None, padding)
        arrow = Arrow(tracer.layer_of(table), style)
    elif is_max:  # lays the windows side by side, with a value of the window in place of any padding
        for n, (window, mask) in enumerate(zip(windows, inside, strict=True), 1):
            table = table.take(np.where(mask, window.taps, (window.taps * mask).max(1, keepdims=True)).ravel(), n)
        arrow = Arrow(tracer.layer_of(table), f"maxpool({numbers(window.size for window in windows)})")
    else:
        shares = [mask / (mask.shape[1] if counts_padding else mask.sum(1, keepdims=True)) for mask in inside]
        arrow = _blend(tracer, table, [_matrix(w.taps, s, w.length) for w, s in zip(windows, shares, strict=True)])
    layer = tracer.sum(shape, [arrow], purpose="pool")
    return _view(node, rows, tracer.units(layer), layer)


class Resizing(NamedTuple):
    """The settings of a `Resize` or `Upsample` node. `shape` is that of its result."""

    mode: str
    coordinates: str
    rounding: str
    scales: Array
    shape: Array

    def matrix(self, axis: int, length: int) -> sparse.csr_array:
        """The share that each place of the result, along this axis, takes of each value."""
        places, scale = int(self.shape[axis]), self.scales[axis]
        if scale == 1:
            return sparse.eye_array(length, format="csr")
        source = _sources(self.coordinates, length, places, scale).clip(0, length - 1)
        if self.mode == "nearest":
            return _matrix(ROUNDINGS[self.rounding](source)[:, None], np.ones((places, 1)), length)
        return _linear(source, length)


@translates("Resize", "Upsample")
def _resize(node: Node) -> View:
    x, tracer = node.view(), node.tracer
    resizing = _resizing(node, x.shape)
    scales = resizing.scales
    channel = x.ndim - 1 if scales[1] != 1 else 1
    if scales[0] != 1 or scales[channel] != 1 or not resizing.shape.all():
        raise Refusal("it resizes the batch or the channels, or leaves nothing")
    rows, table = _image(node, channel)
    matrices = [resizing.matrix(axis, x.shape[axis]) for axis in range(1, x.ndim) if axis != channel]
    factors = [_factor(resizing.mode, matrix) for matrix in matrices]
    if all(factors):
        style = f"interpolate({numbers(factors)}{', linear' * (resizing.mode == 'linear')})"
        arrow = Arrow(tracer.layer_of(table), style)
    else:
        arrow = _blend(tracer, table, matrices)
    layer = tracer.sum((len(table), *(matrix.shape[0] for matrix in matrices)), [arrow], purpose="resized")
    return View(np.moveaxis(rows.ids(tracer.units(layer)[None]), 1, channel), x.dtype, layer)


@evaluates("Resize", "Upsample")
def _resized_constant(node: Node, x: Array) -> Array | None:
    """The reference rounds coordinates in float64, and reads the `Resize` of opset 10 as that of opset 11."""
    try:
        resizing = _resizing(node, x.shape)
        matrices = [resizing.matrix(axis, length) for axis, length in enumerate(x.shape)]
    except Refusal:
        if node.opset < 11:
            raise
        return None
    resized = x
    for axis, matrix in enumerate(matrices):
        resized = np.moveaxis(np.tensordot(matrix.toarray(), resized, (1, axis)), 0, axis)
    return resized.astype(x.dtype)


def _resizing(node: Node, sizes: Sequence[int]) -> Resizing:
    mode = node.only("mode", "nearest", "linear")
    node.only("antialias", 0), node.only("exclude_outside", 0), node.only("keep_aspect_ratio_policy", "stretch")
    node.attribute("cubic_coeff_a"), node.attribute("extrapolation_value")  # of modes that are refused, as `roi` is
    is_old = node.opset < 11
    coordinates = "asymmetric" if is_old else node.only("coordinate_transformation_mode", *SHIFTS, "align_corners")
    rounding = "floor" if is_old else node.only("nearest_mode", *ROUNDINGS)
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
        raise Refusal("before opset 11, ONNX does not say how it rounds when it shrinks")
    if np.array_equal(shape, sizes):  # ONNX Runtime then copies, whatever the scales
        scales[:] = 1
    return Resizing(mode, coordinates, rounding, scales, shape)


def _sources(coordinates: str, length: int, places: int, scale: np.float32) -> Array:
    """Where each place of the result lies in the input.

    Each step rounds to float32, as in ONNX Runtime. A scale of 1/3 is stored as 0.33333334, and only that rounding
    brings 6 / scale back to 18, which decides the nearest value.
    """
    place = np.arange(places, dtype=np.float32)
    if coordinates == "align_corners":
        if abs(length * scale - places) > 1e-4:
            raise Refusal("it aligns corners at a scale that gives no whole size, where runtimes differ")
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
        ours = _linear(np.clip((np.arange(places) + 0.5) / factor - 0.5, 0, length - 1), length)
    rounding = 4 * length * np.finfo(np.float32).eps  # of a coordinate, and so of a share
    return factor if abs(matrix - ours).max() < rounding and math.floor(factor * length) == places else 0


def _linear(source: Array, length: int) -> sparse.csr_array:
    fraction, whole = np.modf(source)
    return _matrix(np.stack([whole, whole + 1], 1), np.stack([1 - fraction, fraction], 1), length)


def _matrix(taps: Array, shares: Array, length: int) -> sparse.csr_array:
    used = shares != 0
    return sparse.csr_array((shares[used], (used.nonzero()[0], taps[used].astype(int))), (len(taps), length))


def _blend(tracer: Tracer, table: Array, matrices: Sequence[sparse.csr_array]) -> Arrow:
    check_memory(len(table) * math.prod(matrix.nnz for matrix in matrices) * BYTES_PER_VALUE, "a sparse arrow")
    whole = reduce(lambda a, b: sparse.kron(a, b, "csr"), matrices, sparse.eye_array(len(table)))
    return sparse_arrow(tracer.layer_of(table), whole)


def _image(node: Node, channel: int = 1) -> tuple[Rows, Array]:
    x = node.view()
    if not 3 <= x.ndim <= 5:
        raise Refusal("it does not have 1, 2 or 3 dimensions")
    rows = node.tracer.rows(x.ids, [channel, *(n for n in range(1, x.ndim) if n != channel)])
    if len(rows.table) > 1:
        raise Refusal("its first axis is not the batch")
    return rows, rows.table[0]


def _view(node: Node, rows: Rows, units: Array, whole: Layer | None) -> View:
    return View(rows.ids(units[None]), node.view().dtype, whole)


def _check_weight(node: Node, table: Array, weight: Array, channels: int) -> None:
    size = list(weight.shape[2:])
    if weight.ndim != table.ndim + 1 or channels != len(table) or node.attribute("kernel_shape", size) != size:
        raise Refusal(f"its weight of {weight.shape} does not fit its input or its attributes")


def _axes(node: Node, sizes: Sequence[int]) -> list[WindowAxis]:
    strides, dilations = (node.attribute(name) or [1] * len(sizes) for name in ("strides", "dilations"))
    return [WindowAxis(size, stride, None, gap) for size, stride, gap in zip(sizes, strides, dilations, strict=True)]


def _windows(node: Node, sizes: Sequence[int], table: Array, ceil: bool = False) -> list[Window]:
    mode, pads, windows = node.only("auto_pad", *PADDINGS), node.attribute("pads") or [0] * 2 * len(sizes), []
    if min(pads) < 0 or (mode == "VALID" and any(pads)):
        raise Refusal(f"it has `pads` = {pads}")
    for n, (axis, length) in enumerate(zip(_axes(node, sizes), table.shape[1:], strict=True)):
        before, after = pads[n :: len(sizes)]
        if mode.startswith("SAME"):
            before, after = axis.margins(length)[:: 1 if mode == "SAME_UPPER" else -1]
        places = (math.ceil if ceil else math.floor)((before + length + after - axis.reach) / axis.stride) + 1
        places -= bool(ceil) and (places - 1) * axis.stride >= before + length
        if places < 1:
            raise Refusal("its window is larger than its input")
        windows.append(Window(axis.size, axis.stride, axis.dilation, length, before, after, places))
    return windows


def _without_zeros(table: Array, windows: list[Window]) -> tuple[Array, list[Window]]:
    """Takes over the padding that a `Pad` node has added."""
    for n, w in enumerate(windows if (table != ZERO).any() else []):
        kept = np.flatnonzero(np.moveaxis(table != ZERO, n + 1, 0).reshape(w.length, -1).any(1)).tolist()
        start, end = kept[0], kept[-1] + 1
        table = table[(*[slice(None)] * (n + 1), slice(start, end))]
        windows[n] = w._replace(length=end - start, before=w.before + start, after=w.after + w.length - end)
    return table, windows


def _spread(window: Window) -> int:
    return (window.places - 1) * window.stride + window.axis(0).reach


def _padding(windows: Sequence[Window]) -> list[str] | None:
    """The argument that gives these windows, if one is needed. None if there is none."""
    if all(window.suits(window.before) for window in windows):
        return [f"padding={numbers(w.before for w in windows)}"] * any(window.before for window in windows)
    return ["padding=same"] if all(window.suits(None) for window in windows) else None


def _style(name: str, windows: Sequence[Window], usual_stride: int | None, more: Sequence[str]) -> str:
    stride = [f"stride={numbers(w.stride for w in windows)}"] * any(
        w.stride != (usual_stride or w.size) for w in windows
    )
    dilation = [f"dilation={numbers(w.dilation for w in windows)}"] * any(w.dilation > 1 for w in windows)
    return f"{name}({', '.join([numbers(w.size for w in windows), *stride, *dilation, *more])})"
