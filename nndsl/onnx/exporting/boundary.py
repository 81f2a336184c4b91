"""Adapts a file's inputs and outputs to the layers: their layouts, the data's own units, and codings of patterns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from nndsl.graph.ir import Graph, Layer
from nndsl.onnx.exporting.builder import FLOAT, INT64, GraphBuilder
from nndsl.onnx.exporting.clocks import clocked_name
from nndsl.runtime.inputs.codings import BITS, FROM_OTHER_CODING, SPINS, own_coding
from nndsl.runtime.inputs.edges import TensorSpec
from nndsl.runtime.inputs.preparation import Scaling


def declared(name: str, graph: Graph, layer: Layer, value: str | None, scaling: Scaling | None) -> onnx.ValueInfoProto:
    """An output that gives a `value` of the layer, or with none, its input."""
    leading = ("batch", clocked_name(graph, layer.clock_of(value or "out"), "time"))[: 1 + layer.per_step]
    if value is None and layer.cell.encoding != "numbers":
        return helper.make_tensor_value_info(name, INT64, leading)
    sizes = [size or f"{name}_size_{axis}" for axis, size in enumerate(layer.shape_of(value or "out") or ())]
    return helper.make_tensor_value_info(name, _element(outer_dtype(scaling)), [*leading, *sizes])


def declared_edge(name: str, graph: Graph, edge: TensorSpec) -> onnx.ValueInfoProto:
    """An input that has a scaling takes 8-bit pixels."""
    leading = "batch", clocked_name(graph, edge.clock_in(graph), "time")
    free = dict(zip(edge.axes, compress(leading, (edge.has_batch, edge.has_time)), strict=False))
    shape = [size or free.get(axis) for axis, size in enumerate(edge.shape)]
    return helper.make_tensor_value_info(name, _element("uint8" if edge.pixels else edge.dtype), shape)


def outer_dtype(scaling: Scaling | None) -> str:
    """The type of a layer's values in the data's own units. Inside the scaling, all is float32."""
    return "float64" if scaling and scaling.needs_float64 else "float32"


def scaled(build: GraphBuilder, x: str, scaling: Scaling) -> str:
    dtype = outer_dtype(scaling)
    x = build("Div", build("Sub", x, build.constant(scaling.centre, dtype)), build.constant(scaling.spread, dtype))
    return _cast(build, x, dtype, "float32")


def unscaled(build: GraphBuilder, x: str, scaling: Scaling) -> str:
    dtype = outer_dtype(scaling)
    spread = build("Mul", _cast(build, x, "float32", dtype), build.constant(scaling.spread, dtype))
    return build("Add", spread, build.constant(scaling.centre, dtype))


def in_own_coding(build: GraphBuilder, layer: Layer, x: str, trained: str | None, by_row: bool) -> str:
    """Bits for units of spins, or the reverse. Each row is judged on its own or, unless `by_row`, the whole array."""
    own = own_coding(layer)
    if own is None or own == trained == SPINS:
        return x
    axes = list(range(by_row, 1 + len(layer.shape or ())))

    def everywhere(condition: str) -> str:
        return build("Greater", build("ReduceMin", build("Cast", condition, to=FLOAT), axes), 0.0)

    none_negative = everywhere(build("GreaterOrEqual", x, 0.0))
    if own == BITS:
        size = build("Abs", x)
        is_other = everywhere(build("Or", build("Equal", size, 0.0), build("Equal", size, 1.0)))
        if trained != SPINS:
            is_other = build("And", is_other, build("Not", none_negative))
    else:
        is_other = build("And", none_negative, everywhere(build("LessOrEqual", x, 1.0)))
    centre, spread = FROM_OTHER_CODING[own]
    return build("Where", is_other, build("Div", build("Sub", x, centre), spread), x)


def _element(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _cast(build: GraphBuilder, x: str, dtype: str, wanted: str) -> str:
    return x if dtype == wanted else build("Cast", x, to=_element(wanted))


class _Part(NamedTuple):
    """A tensor of (batch, *sizes) or, if `timed`, of (batch, time, *sizes)."""

    name: str
    timed: bool
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class EdgeAdapter:
    """Does in the file what `Edges` do around an imported model. A network with no time takes each step as a row."""

    build: GraphBuilder
    graph: Graph
    inputs: Sequence[TensorSpec]

    @property
    def lengths(self) -> str | None:
        edge = next((edge for edge in self.inputs if edge.gives_lengths), None)
        return _cast(self.build, self._shaped(self._in_order(edge), ()).name, edge.dtype, "int64") if edge else None

    def unpacked(self) -> dict[str, str]:
        """The data for each input layer."""
        build = self.build
        data = {}
        for edge in self.inputs:
            whole = self._picked(self._in_order(edge), edge)
            start = 0
            for layer in map(self.graph.layers.__getitem__, edge.layers):
                is_numbers = layer.cell.encoding == "numbers"
                sizes = layer.sizes if is_numbers else ()
                part = whole
                if (size := math.prod(sizes)) != math.prod(whole.sizes):
                    part = _Part(build("Slice", self._flat(whole), [start], [start + size], [-1]), whole.timed, (size,))
                start += size
                part = self._timed(self._shaped(part, sizes), layer.per_step or self._steps_are_rows)
                rows = build("Reshape", part.name, [-1, *sizes]) if self._steps_are_rows else part.name
                dtype = "float32" if edge.pixels else edge.dtype
                data[layer.name] = _cast(build, rows, dtype, "float32" if is_numbers else "int64")
        return data

    def packed(self, edge: TensorSpec, results: Mapping[str, str]) -> str:
        build = self.build
        parts = []
        for layer in map(self.graph.layers.__getitem__, edge.layers):
            part = _Part(results[layer.name], layer.per_step, layer.sizes)
            if self._steps_are_rows:
                shape = build("Concat", self._extents, layer.sizes, axis=0)
                part = _Part(build("Reshape", part.name, shape), True, layer.sizes)
            parts.append(self._timed(part, edge.has_time))
        whole = parts[0]
        if len(parts) > 1:
            size = sum(math.prod(part.sizes) for part in parts)
            whole = _Part(build("Concat", *map(self._flat, parts), axis=-1), edge.has_time, (size,))
        tensor = self._shaped(self._picked(whole, edge), edge.rest).name
        tensor = tensor if edge.has_batch else build("Squeeze", tensor, [0])
        return _cast(build, build.transposed(tensor, np.argsort(edge.axes).tolist()), "float32", edge.dtype)

    @property
    def _steps_are_rows(self) -> bool:
        return not self.graph.sequential and any(edge.has_time for edge in self.inputs)

    @property
    def _extents(self) -> str:
        """The number of rows and of steps."""
        part = self._in_order(max(self.inputs, key=lambda edge: (edge.has_time, bool(edge.layers))))
        found = self.build("Shape", part.name, end=1 + part.timed)
        return found if part.timed else self.build("Concat", found, [1], axis=0)

    def _in_order(self, edge: TensorSpec) -> _Part:
        """An input with its batch and time first, and its pixels scaled."""
        build = self.build
        tensor = edge.name
        if edge.pixels:
            centre, spread = edge.pixel_scaling
            tensor = build("Div", build("Sub", build("Cast", tensor, to=FLOAT), centre), spread)
        tensor = build.transposed(tensor, edge.axes)
        return _Part(tensor if edge.has_batch else build("Unsqueeze", tensor, [0]), edge.has_time, edge.rest)

    def _timed(self, part: _Part, timed: bool) -> _Part:
        build = self.build
        if part.timed == timed:
            return part
        if not timed:
            return _Part(build("Gather", part.name, 0, axis=1), False, part.sizes)
        shape = build("Concat", self._extents, part.sizes, axis=0)
        return _Part(build("Expand", build("Unsqueeze", part.name, [1]), shape), True, part.sizes)

    def _shaped(self, part: _Part, sizes: tuple[int, ...]) -> _Part:
        if part.sizes == sizes:
            return part
        shape = [0, 0, *sizes] if part.timed else [0, *sizes]  # 0 keeps a size as it is
        return _Part(self.build("Reshape", part.name, shape), part.timed, sizes)

    def _flat(self, part: _Part) -> str:
        return self._shaped(part, (math.prod(part.sizes),)).name

    def _picked(self, part: _Part, edge: TensorSpec) -> _Part:
        if edge.index is None:
            return part
        return _Part(self.build("Gather", self._flat(part), edge.index, axis=-1), part.timed, (len(edge.index),))
