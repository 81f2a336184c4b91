"""Convolutions, pools and interpolation as ONNX's operators, also over sizes that are known only at the call."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from nndsl.errors import ZooError
from nndsl.graph.ir import Connection
from nndsl.lower.mean_field import Reversed
from nndsl.onnx.exporting.builder import FLOAT, INT64, Dims, GraphBuilder, OnnxTensor
from nndsl.tensor.program import Array

# By the name of a style. Any other style is exported from its primitives.
OPERATORS = {"conv": "Conv", "deconv": "ConvTranspose", "maxpool": "MaxPool", "avgpool": "AveragePool"}
OPERATORS |= {"interpolate": "Resize"}
ADJOINTS = {"Conv": "ConvTranspose", "ConvTranspose": "Conv"}
RESIZE_MODES = {
    "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "linear": {"coordinate_transformation_mode": "half_pixel"},
}


def by_rows(build: GraphBuilder, x: OnnxTensor, operation: Callable[[str], str]) -> str:
    """For an operator that wants the channels straight after the batch: each step becomes a row."""
    if x.lead == 1:
        return operation(x.name)
    rows = operation(build("Reshape", x.name, build("Concat", [-1], build("Shape", x.name, start=2), axis=0)))
    return build("Reshape", rows, build("Concat", build("Shape", x.name, end=2), build("Shape", rows, start=1), axis=0))


@dataclass(frozen=True, eq=False)
class SpatialArrow:
    """A connection as an operator from the shape `source` to `target`. It runs against the arrow if `is_reversed`."""

    connection: Connection
    style: Any
    operator: str
    source: Dims
    target: Dims
    is_reversed: bool

    def emit(self, build: GraphBuilder, x: OnnxTensor, matrix: Array | None = None) -> OnnxTensor:
        """`matrix` is the weight as the program stores it. With none, only the shape of the result means anything."""
        if self.operator == "Resize":
            name = self._resized(build, x)
        elif self.operator in ADJOINTS:
            name = by_rows(build, x, lambda rows: self._convolved(build, rows, self._kernel(matrix)))
        else:
            name = by_rows(build, x, lambda rows: self._pooled(build, rows))
        return OnnxTensor(name, x.lead, self.target[1:])

    @property
    def _axes(self) -> list[Any]:
        return list(self.style.axes(self.source))

    @property
    def _window(self) -> dict[str, Any]:
        return {"kernel_shape": [axis.size for axis in self._axes], "strides": [axis.stride for axis in self._axes]}

    def _kernel(self, matrix: Array | None) -> Array:
        """The matrix has (taps, channels) along the side over which the window slides, and the kernel has them last."""
        ends = (self.target, self.source) if self.is_reversed else (self.source, self.target)
        shape = self.style.weight_shape(*ends)
        if matrix is None:
            return np.zeros(shape)
        by_tap = (matrix.T if self.style.name == "conv" else matrix).reshape(shape[0], -1, shape[1])
        return by_tap.swapaxes(1, 2).reshape(shape)

    def _convolved(self, build: GraphBuilder, rows: str, kernel: Array) -> str:
        padding = self._padding() if self.operator == "Conv" else self._cropping()
        rows = rows if padding else self._padded_at_call(build, rows, 0.0)
        spacing = {"dilations": [axis.dilation for axis in self._axes], "group": self.style.groups}
        return build(self.operator, rows, kernel, **self._window, **padding, **spacing)

    def _pooled(self, build: GraphBuilder, rows: str) -> str:
        if not self.style.size:
            return build("Flatten", build(f"Global{self.operator}", rows))
        if padding := self._padding():
            return build(self.operator, rows, **self._window, **padding)
        if self.operator == "MaxPool":
            return build(self.operator, self._padded_at_call(build, rows, -math.inf), **self._window)
        ones = build("Expand", 1.0, build("Shape", rows))  # their average is the share of a window that is no padding
        averages = (build(self.operator, self._padded_at_call(build, x, 0.0), **self._window) for x in (rows, ones))
        return build("Div", *averages)

    def _padding(self) -> dict[str, Any]:
        """The attributes for the padding. Empty if it depends on a `?` and ONNX Runtime's `SAME_UPPER` differs."""
        sized = list(zip(self._axes, self.source[1:], strict=True))
        if all(length or axis.padding is not None or axis.stride == 1 for axis, length in sized):
            befores, afters = zip(*(axis.margins(length or 1) for axis, length in sized), strict=True)
            return {"pads": [*befores, *afters]}
        is_plain = all(axis.dilation == 1 and axis.size >= axis.stride for axis in self._axes)
        return {"auto_pad": "SAME_UPPER"} if is_plain else {}

    def _padded_at_call(self, build: GraphBuilder, rows: str, fill: float) -> str:
        """`padding=same`, worked out in the graph."""
        strides = self._window["strides"]
        beyond_last_start = build("Mod", build("Sub", build("Shape", rows, start=2), 1), strides)
        total = build("Max", build("Sub", [axis.reach - 1 for axis in self._axes], beyond_last_start), 0)
        before = build("Div", total, 2)
        return build("Pad", rows, build("Concat", [0, 0], before, [0, 0], build("Sub", total, before), axis=0), fill)

    def _cropping(self) -> dict[str, Any]:
        """The settings that make `ConvTranspose` the transpose of the convolution from the target to the source."""
        settings = []
        given = np.broadcast_to(self.style.output_padding, len(self._axes)).tolist()
        for axis, source, target, extra in zip(self._axes, self.source[1:], self.target[1:], given, strict=True):
            before, after = axis.margins(target or axis.stride)
            if source and target and self.is_reversed:
                extra = target + before + after - (source - 1) * axis.stride - axis.reach
            elif axis.padding is None:
                extra = max(0, axis.stride - axis.reach)
            settings.append((before, after, extra))
        befores, afters, extras = zip(*settings, strict=True)
        return {"pads": befores + afters, "output_padding": extras}

    def _resized(self, build: GraphBuilder, x: OnnxTensor) -> str:
        """`Resize` takes its scales in float32, so it serves only where rounding cannot move a size or a place."""
        mode = self.style.mode
        scales = np.broadcast_to(self.style.scale, len(x.dims)).astype(float)
        sizes = scales * [length or 1 for length in self.source[1:]]
        if (scales == scales.astype(np.float32)).all() and not (sizes % 1).any():
            factors = np.array([1, 1, *scales])
            return by_rows(build, x, lambda rows: build("Resize", rows, "", factors, mode=mode, **RESIZE_MODES[mode]))
        name = x.name
        for axis, scale in enumerate(scales, -len(scales)):
            name = _resampled(build, name, axis, scale, mode)
        return name


def spatial_arrow(connection: Connection, source: Dims, target: Dims) -> SpatialArrow | None:
    """None if ONNX has no operator for the connection's style."""
    arrow = connection.style.arrow if isinstance(connection.style, Reversed) else connection
    is_reversed = arrow is not connection
    if (operator := OPERATORS.get(arrow.style.name)) is None:
        return None
    if is_reversed and operator != "ConvTranspose" and (operator != "Conv" or None in target):
        message = f"`{arrow.source}` is reached against a `{arrow.style}` arrow, which cannot be exported"
        raise ZooError(message, arrow.span)
    operator = ADJOINTS[operator] if is_reversed else operator
    return SpatialArrow(arrow, arrow.style, operator, source, target, is_reversed)


def _resampled(build: GraphBuilder, tensor: str, axis: int, scale: float, mode: str) -> str:
    """Interpolates along one axis, with the places worked out in float64 as the lowering does."""

    def double(number: float) -> str:
        return build.constant(number, np.float64)

    def at(places: str) -> str:
        return build("Gather", tensor, build("Cast", build("Min", places, last), to=INT64), axis=axis)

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
