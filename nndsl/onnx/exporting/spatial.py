"""Convolutions, pools and interpolation, also over sizes that are known only at the call."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from nndsl.graph.styles.base import Shape
from nndsl.graph.styles.spatial import Axis, Conv, Deconv, Interpolate, MaxPool, Pool, per_dimension
from nndsl.onnx.exporting.arrows import Arrow
from nndsl.onnx.exporting.builder import FLOAT, WHOLE, Builder, Value

RESIZE = {
    "nearest": {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "linear": {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
}


def by_rows(build: Builder, x: Value, operation: Callable[[str], str], rank: int | None = None) -> Value:
    """For an operator that wants the channels straight after the batch: each step becomes a row."""
    if x.lead == 1:
        return x.named(operation(x.name), rank)
    rows = operation(build("Reshape", x.name, build("Concat", [-1], build("Shape", x.name, start=2), axis=0)))
    shape = build("Concat", build("Shape", x.name, end=2), build("Shape", rows, start=1), axis=0)
    return x.named(build("Reshape", rows, shape), rank)


def convolved(build: Builder, style: Conv, arrow: Arrow, x: Value) -> Value:
    axes, weights = style.axes(arrow.source), [arrow.stored(build), *arrow.stored_bias(build)]

    def convolve(rows: str) -> str:
        padding = _padding(axes, arrow.source)
        padded = rows if padding else _padded_at_call(build, axes, rows, 0.0)
        return build("Conv", padded, *weights, **_window(axes), **padding, **_spacing(style, axes))

    return by_rows(build, x, convolve)


def deconvolved(build: Builder, style: Conv, arrow: Arrow, x: Value) -> Value:
    """The transpose of the convolution from the target to the source."""
    axes, weights = style.axes(arrow.source), [arrow.stored(build), *arrow.stored_bias(build)]
    befores, afters, extras = [], [], []
    given = per_dimension(style, style.output_padding, arrow.source)
    for axis, source, target, extra in zip(axes, arrow.source[1:], arrow.target[1:], given, strict=True):
        before, after = axis.margins(target or axis.stride)
        if source and target and not isinstance(style, Deconv):
            extra = target + before + after - (source - 1) * axis.stride - axis.reach
        elif axis.padding is None:
            extra = max(0, axis.stride - axis.reach)
        befores.append(before)
        afters.append(after)
        extras.append(extra)
    settings = _window(axes) | _spacing(style, axes) | {"pads": befores + afters, "output_padding": extras}
    return by_rows(build, x, lambda rows: build("ConvTranspose", rows, *weights, **settings))


def pooled(build: Builder, style: Pool, source: Shape, x: Value) -> Value:
    operator = "MaxPool" if isinstance(style, MaxPool) else "AveragePool"
    if not style.size:
        return by_rows(build, x, lambda rows: build("Flatten", build(f"Global{operator}", rows)), rank=1)
    axes = style.axes(source)

    def pool(rows: str) -> str:
        if padding := _padding(axes, source):
            return build(operator, rows, **_window(axes), **padding)
        if operator == "MaxPool":
            return build(operator, _padded_at_call(build, axes, rows, -math.inf), **_window(axes))
        ones = build("Expand", 1.0, build("Shape", rows))
        return build(
            "Div", *(build(operator, _padded_at_call(build, axes, y, 0.0), **_window(axes)) for y in (rows, ones))
        )

    return by_rows(build, x, pool)


def interpolated(build: Builder, style: Interpolate, source: Shape, x: Value) -> Value:
    """`Resize` takes its scales in float32, so it serves only where their rounding cannot move a size or a place."""
    scales = per_dimension(style, style.scale, source)
    if all(_is_exact(scale, length) for scale, length in zip(scales, source[1:], strict=True)):
        return by_rows(
            build, x, lambda rows: build("Resize", rows, "", np.array([1.0, 1.0, *scales]), **RESIZE[style.mode])
        )
    for axis, scale in enumerate(scales, -len(scales)):
        x = x.named(_resampled(build, x.name, axis, scale, style.mode))
    return x


def _is_exact(scale: float, length: int | None) -> bool:
    return float(np.float32(scale)) == scale and float(scale * (length or 1)).is_integer()


def _resampled(build: Builder, tensor: str, axis: int, scale: float, mode: str) -> str:
    def double(number: float) -> str:
        return build.constant(np.float64(number), exact=True)

    def at(places: str) -> str:
        return build("Gather", tensor, build("Cast", build("Min", places, last), to=WHOLE), axis=axis)

    length = build("Cast", build("Gather", build("Shape", tensor), axis), to=TensorProto.DOUBLE)
    last = build("Sub", length, double(1))
    targets = build("Range", double(0), build("Floor", build("Mul", length, double(scale))), double(1))
    if mode == "nearest":
        return at(build("Mul", build("Div", targets, double(scale)), double(1 + 1e-12)))  # 33 / 1.1 is just under 30
    centres = build("Sub", build("Div", build("Add", targets, double(0.5)), double(scale)), double(0.5))
    centres = build("Max", centres, double(0))
    below = build("Floor", centres)
    share = build.widened(build("Cast", build("Sub", centres, below), to=FLOAT), -1 - axis)
    return build("Add", at(below), build("Mul", share, build("Sub", at(build("Add", below, double(1))), at(below))))


def _window(axes: Sequence[Axis]) -> dict[str, Any]:
    return {"kernel_shape": [axis.size for axis in axes], "strides": [axis.stride for axis in axes]}


def _spacing(style: Conv, axes: Sequence[Axis]) -> dict[str, Any]:
    return {"dilations": [axis.dilation for axis in axes], "group": style.groups}


def _padding(axes: Sequence[Axis], source: Shape) -> dict[str, Any]:
    """Empty where it depends on a `?` in a way that ONNX Runtime's `SAME_UPPER` does not follow."""
    sized = list(zip(axes, source[1:], strict=True))
    if all(length or axis.padding is not None or axis.stride == 1 for axis, length in sized):
        befores, afters = zip(*(axis.margins(length or 1) for axis, length in sized), strict=True)
        return {"pads": [*befores, *afters]}
    return {"auto_pad": "SAME_UPPER"} if all(axis.dilation == 1 and axis.size >= axis.stride for axis in axes) else {}


def _padded_at_call(build: Builder, axes: Sequence[Axis], rows: str, fill: float) -> str:
    beyond_last_start = build("Mod", build("Sub", build("Shape", rows, start=2), 1), [axis.stride for axis in axes])
    total = build("Max", build("Sub", [axis.reach - 1 for axis in axes], beyond_last_start), 0)
    before = build("Div", total, 2)
    margins = build("Concat", before, build("Sub", total, before), axis=0)
    return build("Pad", rows, margins, fill, list(range(2, 2 + len(axes))))
