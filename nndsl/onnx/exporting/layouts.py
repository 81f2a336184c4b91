"""The inputs and outputs of a file: as its layers have them or, for an imported model, as its original had them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from nndsl.graph.ir import Graph, Layer
from nndsl.onnx.exporting.builder import FLOAT, WHOLE, Builder
from nndsl.runtime.edges import Edge

FREE = ("batch", "time")


def declared(name: str, layer: Layer, is_input: bool, element: int) -> onnx.ValueInfoProto:
    leading = FREE[: 1 + layer.per_step]
    if is_input and layer.cell.encoding != "numbers":
        return helper.make_tensor_value_info(name, WHOLE, leading)
    sizes = [size or f"{name}_size_{axis}" for axis, size in enumerate(layer.shape or ())]
    return helper.make_tensor_value_info(name, element, [*leading, *sizes])


def declared_edge(edge: Edge) -> onnx.ValueInfoProto:
    free = dict(zip(edge.axes, [FREE[0]] * edge.has_batch + [FREE[1]] * edge.has_time, strict=False))
    shape = [size or free.get(axis) for axis, size in enumerate(edge.shape)]
    return helper.make_tensor_value_info(edge.name, _element(edge), shape)


def _element(edge: Edge) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(edge.dtype))


@dataclass(frozen=True)
class _Part:
    """A tensor of (batch, *sizes) or, if `timed`, of (batch, time, *sizes)."""

    name: str
    timed: bool
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Layouts:
    """Does in the file what `Edges.call` does around a model. A network with no time takes each step as a row."""

    build: Builder
    graph: Graph
    inputs: Sequence[Edge]

    @property
    def lengths(self) -> str | None:
        edge = next((edge for edge in self.inputs if edge.gives_lengths), None)
        return self._cast(self._shaped(self._in_order(edge), ()).name, _element(edge), WHOLE) if edge else None

    def unpacked(self) -> dict[str, str]:
        """The data for each input layer."""
        build, data = self.build, {}
        for edge in self.inputs:
            whole, start = self._in_order(edge), 0
            if edge.index is not None:
                whole = self._picked(whole, edge.index)
            for layer in map(self.graph.layers.__getitem__, edge.layers):
                is_numbers = layer.cell.encoding == "numbers"
                sizes, part = layer.sizes if is_numbers else (), whole
                if (size := math.prod(sizes)) != math.prod(whole.sizes):
                    part = _Part(build("Slice", self._flat(whole), [start], [start + size], [-1]), whole.timed, (size,))
                start += size
                part = self._timed(self._shaped(part, sizes), self.graph.sequential or self._steps_are_rows)
                rows = build("Reshape", part.name, [-1, *sizes]) if self._steps_are_rows else part.name
                data[layer.name] = self._cast(rows, _element(edge), FLOAT if is_numbers else WHOLE)
        return data

    def packed(self, edge: Edge, results: Mapping[str, str]) -> str:
        build, parts = self.build, []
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
        tensor = self._shaped(whole if edge.index is None else self._picked(whole, edge.index), edge.rest).name
        tensor = tensor if edge.has_batch else build("Squeeze", tensor, [0])
        return self._cast(self._transposed(tensor, np.argsort(edge.axes).tolist()), FLOAT, _element(edge))

    @property
    def _steps_are_rows(self) -> bool:
        return not self.graph.sequential and any(edge.has_time for edge in self.inputs)

    @property
    def _extents(self) -> str:
        """The number of rows and of steps."""
        part = self._in_order(max(self.inputs, key=lambda edge: (edge.has_time, bool(edge.layers))))
        found = self.build("Shape", part.name, end=1 + part.timed)
        return found if part.timed else self.build("Concat", found, [1], axis=0)

    def _in_order(self, edge: Edge) -> _Part:
        tensor = self._transposed(edge.name, list(edge.axes))
        return _Part(tensor if edge.has_batch else self.build("Unsqueeze", tensor, [0]), edge.has_time, edge.rest)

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
        return _Part(self.build("Reshape", part.name, [0, *[0] * part.timed, *sizes]), part.timed, sizes)

    def _flat(self, part: _Part) -> str:
        return self._shaped(part, (math.prod(part.sizes),)).name

    def _picked(self, part: _Part, index: Sequence[int]) -> _Part:
        return _Part(self.build("Gather", self._flat(part), index, axis=-1), part.timed, (len(index),))

    def _transposed(self, tensor: str, order: list[int]) -> str:
        return tensor if order == sorted(order) else self.build("Transpose", tensor, perm=order)

    def _cast(self, tensor: str, element: int, wanted: int) -> str:
        return tensor if element == wanted else self.build("Cast", tensor, to=wanted)
