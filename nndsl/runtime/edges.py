"""The edges of an imported model: how the original's arrays, by their names and layouts, meet the spec's layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.ir import Graph
from nndsl.runtime.batches import numeric
from nndsl.runtime.engine import remember
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Edge:
    """An input or output of the original. A free size is None.

    Transposed to `axes`, it has the batch first and then time, if it has those. The rest is flattened, and holds the
    units of `layers`, one after another. With an `index`, an input's values are first picked by it; an output's values
    are picked by it from those units.
    """

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    axes: tuple[int, ...]
    has_batch: bool
    has_time: bool
    layers: tuple[str, ...] = ()
    index: tuple[int, ...] | None = None
    gives_lengths: bool = False

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def picks(self) -> Array | None:
        return None if self.index is None else np.array(self.index)

    @cached_property
    def rest(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] or 0 for axis in self.axes[self.has_batch + self.has_time :])

    @cached_property
    def keeps_order(self) -> bool:
        """Whether it differs from its one layer by a reshape at most."""
        moved = [axis for axis in self.axes if self.shape[axis] != 1]
        return len(self.layers) == 1 and self.index is None and moved == sorted(moved)

    def for_one_row(self) -> Edge:
        """Where another edge has no axis for the batch."""
        if not self.has_batch:
            return self
        shape = tuple(1 if axis == self.axes[0] else size for axis, size in enumerate(self.shape))
        return replace(self, shape=shape, axes=(*self.axes[1:], self.axes[0]), has_batch=False)

    def fits(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.shape) and all(a in (None, b) for a, b in zip(self.shape, shape, strict=True))

    def flattened(self, array: Array) -> Array:
        """As (batch, time, values)."""
        if not self.fits(array.shape):
            wanted = ", ".join("?" if size is None else str(size) for size in self.shape)
            raise ZooError(f"`{self.name}` must have the shape ({wanted}), not {array.shape}")
        array = array.transpose(self.axes)
        steps = array.shape[self.has_batch] if self.has_time else 1
        return array.reshape(len(array) if self.has_batch else 1, steps, math.prod(self.rest))


@dataclass(frozen=True)
class Edges:
    inputs: tuple[Edge, ...]
    outputs: tuple[Edge, ...]
    _reshapes: dict[tuple[int, ...], tuple[Any, Any]] = field(default_factory=dict, compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {"inputs": list(map(asdict, self.inputs)), "outputs": list(map(asdict, self.outputs))}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Edges:
        def edge(fields: Mapping[str, Any]) -> Edge:
            frozen: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}
            return Edge(**frozen)

        return cls(tuple(map(edge, saved["inputs"])), tuple(map(edge, saved["outputs"])))

    @cached_property
    def keep_order(self) -> bool:
        edges = (*self.inputs, *self.outputs)
        return len(edges) == 2 and all(edge.keeps_order and not edge.gives_lengths for edge in edges)

    def call(self, run: Callable[..., Any], graph: Graph, x: Any, lengths: object, read: object) -> Any:
        """`run` is the call of the model within. What is `read` comes back as its layers have it."""
        is_plain = type(x) is np.ndarray and lengths is None and read is None
        if is_plain and (shapes := self._reshapes.get(x.shape)):
            result = run(x.reshape(shapes[0]) if shapes[0] else x)
            return result.reshape(shapes[1]) if shapes[1] else result
        data, lengths, extents = self._data(graph, x, lengths)
        found = run(next(iter(data.values())) if len(data) == 1 else data, lengths, read=read)
        if read is not None:
            return found
        by_layer = found if type(found) is dict else {self.outputs[0].layers[0]: found}
        results = {edge.name: _packed(edge, graph, by_layer, *extents) for edge in self.outputs}
        if len(results) > 1:
            return results
        (result,) = results.values()
        if is_plain and self.keep_order and result.dtype == found.dtype:
            (inner,) = data.values()
            shapes = (
                None if inner.shape == x.shape else inner.shape,
                None if found.shape == result.shape else result.shape,
            )
            if (inner.size, found.size) == (x.size, result.size) and all(shape != () for shape in shapes):
                remember(self._reshapes, x.shape, shapes)
        return result

    def examples(self, graph: Graph, x: object, y: object, lengths: object) -> tuple[Any, Any, object]:
        """The data, targets and lengths by layer. Targets that do not have an output's rank are classes, and stay."""
        data, lengths, extents = self._data(graph, x, lengths)
        targets = {}
        for edge, array in _by_edge(self.outputs, y, "output").items() if y is not None else ():
            if array.ndim < len(edge.shape) and len(edge.layers) == 1:
                targets[edge.layers[0]] = array
                continue
            flat = edge.flattened(array)
            if edge.picks is not None:
                size = sum(math.prod(graph.layers[name].sizes) for name in edge.layers)
                if not np.array_equal(np.sort(edge.picks), np.arange(size)):
                    raise ZooError(
                        f"`{edge.name}` does not give each unit of its layers once", hint="train `model.inner`"
                    )
                flat = flat.take(np.argsort(edge.picks), 2)
            targets |= _unpacked(edge, graph, flat, extents[1])
        return data, targets or None, lengths

    def _data(self, graph: Graph, x: object, lengths: object) -> tuple[dict[str, Array], object, tuple[int, int]]:
        """Also the number of rows and of steps."""
        flats = {edge: edge.flattened(array) for edge, array in _by_edge(self.inputs, x, "input").items()}
        if missing := [e.name for e in self.inputs if e not in flats and (e.layers or e.gives_lengths)]:
            raise ZooError(f"no data is given for {listing(missing)}")
        rows, steps = (
            {len(flat) for flat in flats.values()},
            {f.shape[1] for e, f in flats.items() if e.has_time} or {1},
        )
        if len(rows) > 1 or len(steps) > 1:
            raise ZooError(f"the inputs differ in their number of {'rows' if len(rows) > 1 else 'steps'}")
        extents, data = (rows.pop(), steps.pop()), dict[str, Array]()
        for edge, flat in flats.items():
            if edge.gives_lengths:
                lengths = flat.ravel()
            data |= _unpacked(edge, graph, flat if edge.picks is None else flat.take(edge.picks, 2), extents[1])
        return data, lengths, extents


def _by_edge(edges: Sequence[Edge], given: object, kind: str) -> dict[Edge, Array]:
    known = {edge.name: edge for edge in edges}
    if not isinstance(given, Mapping):
        if len(edges) > 1:
            raise ZooError(f"give a dict with an array for each of {listing(known)}")
        given = {edges[0].name: given}
    for name in given.keys() - known.keys():
        raise unknown(kind, name, known)
    return {known[name]: numeric(array, f"`{name}`") for name, array in given.items()}


def _unpacked(edge: Edge, graph: Graph, flat: Array, steps: int) -> dict[str, Array]:
    """A network with no time takes each step as a row. What has no time of its own is repeated at each step."""
    found, start = {}, 0
    for name in edge.layers:
        layer = graph.layers[name]
        sizes = () if layer.cell.encoding == "tokens" else layer.sizes
        part = flat[:, :, start : (start := start + math.prod(sizes))]
        if graph.sequential and not layer.per_step:
            found[name] = part[:, 0].reshape(len(flat), *sizes)
            continue
        part = part if part.shape[1] == steps else part.repeat(steps, 1)
        found[name] = part.reshape((len(flat), steps, *sizes) if graph.sequential else (len(flat) * steps, *sizes))
    return found


def _packed(edge: Edge, graph: Graph, by_layer: Mapping[str, Array], rows: int, steps: int) -> Array:
    parts = []
    for name in edge.layers:
        layer = graph.layers[name]
        part = by_layer[name].reshape(
            rows, steps if layer.per_step or not graph.sequential else 1, math.prod(layer.sizes)
        )
        parts.append(part[:, :1] if not edge.has_time else part if part.shape[1] == steps else part.repeat(steps, 1))
    flat = parts[0] if len(parts) == 1 else np.concatenate(parts, 2)
    flat = flat if edge.picks is None else flat.take(edge.picks, 2)
    array = flat.reshape((rows,) * edge.has_batch + (steps,) * edge.has_time + edge.rest)
    array = array.transpose([edge.axes.index(axis) for axis in range(array.ndim)])
    return np.asarray(array, None if edge.dtype.startswith("float") else edge.dtype, "C")
