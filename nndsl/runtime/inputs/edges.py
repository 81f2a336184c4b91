"""An imported model's *edges*: adapters between the ONNX file's inputs and outputs and the spec's layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.ir import Graph
from nndsl.runtime.engine import memoized
from nndsl.runtime.fast_path import cache_key
from nndsl.runtime.inputs.batch import numeric
from nndsl.runtime.inputs.pixels import SCALING_HINT, WHITE, PixelScaling, white_of
from nndsl.tensor.program import Array

LARGEST_LOOK_UP = 2**13  # values: above this, transposing beats a gather by precomputed indexes
SHORTEST_SIDE = 8  # of a grey or flat image; smaller inputs are likelier to be features
FAR = 4  # floats that lie this many times the range of scaled pixels above white are unscaled pixels, not outliers
Arrays = Mapping[str, Array]
Steps = Mapping[str | None, int]  # by clock
Reshaper = Callable[[Callable[..., Any], Any], Any]
"""Takes the inner model's call and the caller's data, for shapes that have passed the checks."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of the original. A free size is None.

    Transposed to `axes`, it has the batch first and then time, if it has those. The rest is flattened, and holds the
    units of `layers`, one after another. With an `index`, an input's values are first picked by it; an output's values
    are picked by it from those units.

    An input that `is_image` takes floats in the original's own scale, and integers as `pixels`, once it has those.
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
    is_image: bool = False
    pixels: PixelScaling | None = None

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

    @property
    def may_be_image(self) -> bool:
        """Whether it takes floats, in the shape of an image or as a square one that is flattened."""
        if not self.dtype.startswith("float") or self.has_time or not self.layers:
            return False
        match self.rest:
            case (first, _, last):
                return not {first, last}.isdisjoint((1, 3, 4)) and sorted(self.rest)[1] > 1
            case (height, width):
                return min(height, width) >= SHORTEST_SIDE
            case (count,):
                sides = (math.isqrt(count // channels) for channels in (1, 3))
                return any(side >= SHORTEST_SIDE and count in (side**2, 3 * side**2) for side in sides)
        return False

    @cached_property
    def pixel_scaling(self) -> tuple[Array, Array]:
        """The centre and the spread, in the original's type and layout."""
        if not self.pixels:
            message = f"`{self.name}` is given pixels, and an ONNX file does not say how they are to be scaled"
            raise ZooError(message, hint=SCALING_HINT)
        axis = self.axes[self.has_batch + self.pixels.channel_axis(self.name, self.rest)]
        centre, spread = self.pixels.scaling(axis, len(self.shape))
        return centre.astype(self.dtype), spread.astype(self.dtype)

    def scaled(self, pixels: Array) -> Array:
        """Pixels of 0 to 255, in any type, as the original takes them."""
        centre, spread = self.pixel_scaling
        return np.asarray((pixels.astype(self.dtype) - centre) / spread)

    def values(self, array: Array) -> Array:
        """An input as the original takes it. Integers are pixels, of 16 bits if they are uint16."""
        kind = array.dtype.kind
        is_unsigned = kind == "u" or (kind == "i" and white_of(array) == WHITE)
        if not (self.is_image and (self.pixels or is_unsigned) and self.fits(array.shape)):
            return array
        if kind in "iu" and (self.pixels or array.max(initial=0) > 1):  # 0s and 1s alone are a pattern
            return self.scaled(array / np.float32(65535 / WHITE) if array.dtype == np.uint16 else array)
        if kind == "f" and (most := array.max(initial=0)) > self._highest_value and array.min() >= 0 and most <= WHITE:
            message = f"`{self.name}` takes floats as already scaled, and these run up to {most:g}, as pixels do"
            raise ZooError(message, hint="give pixels as integers, such as uint8")
        return array

    @cached_property
    def _highest_value(self) -> float:
        centre, spread = self.pixel_scaling
        return float((((1 + FAR) * WHITE - centre) / spread).max())

    def for_one_row(self) -> TensorSpec:
        """Where another edge has no axis for the batch."""
        if not self.has_batch:
            return self
        shape = tuple(1 if axis == self.axes[0] else size for axis, size in enumerate(self.shape))
        return replace(self, shape=shape, axes=(*self.axes[1:], self.axes[0]), has_batch=False)

    def clock_in(self, graph: Graph) -> str | None:
        return next((layer.clock for layer in map(graph.layers.__getitem__, self.layers) if layer.clock), None)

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
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return Edges, (self.inputs, self.outputs)

    @cached_property
    def _fast_paths(self) -> dict[Hashable, Reshaper | None]:
        return {}

    @cached_property
    def keep_order(self) -> bool:
        edges = (*self.inputs, *self.outputs)
        return len(edges) == 2 and all(edge.keeps_order and not edge.gives_lengths for edge in edges)

    @cached_property
    def takes_images(self) -> bool:
        return any(edge.is_image for edge in self.inputs)

    def with_pixels(self, pixels: object) -> Edges:
        """With this scaling for each input that may be an image, or else for a lone input of floats."""
        scaling = PixelScaling.of(pixels)
        floats = [edge for edge in self.inputs if edge.dtype.startswith("float") and edge.rest and not edge.has_time]
        chosen = [edge for edge in floats if edge.may_be_image] or floats[: len(self.inputs) == 1]
        if not chosen:
            raise ZooError("no input of this model takes an image as floats, so it has no pixels to scale")
        for edge in chosen:
            scaling.channel_axis(edge.name, edge.rest)
        inputs = (replace(edge, is_image=True, pixels=scaling) if edge in chosen else edge for edge in self.inputs)
        return Edges(tuple(inputs), self.outputs)

    def _values(self, x: object) -> object:
        if type(x) is np.ndarray and len(self.inputs) == 1:
            return self.inputs[0].values(x)
        return {edge.name: edge.values(array) for edge, array in _by_edge(self.inputs, x, "input").items()}

    def has_served(self, x: object) -> bool:
        return type(x) is np.ndarray and x.shape in self._fast_paths

    def call(self, run: Callable[..., Any], graph: Graph, x: Any, lengths: object, read: object) -> Any:
        """`run` is the call of the model within. What is `read` comes back as its layers have it."""
        if self.takes_images:
            x = self._values(x)
        key = x.shape if type(x) is np.ndarray and lengths is None and read is None else cache_key(x, lengths, read)
        if fast_path := self._fast_paths.get(key):
            return fast_path(run, x)
        data, given_lengths, extents = self._data(graph, x, lengths)
        found = run(_alone(data), given_lengths, read=read)
        if read is not None:
            return found
        by_layer = found if type(found) is dict else {self.outputs[0].layers[0]: found}
        results = {edge.name: _typed(edge, _packed(edge, graph, by_layer, *extents)) for edge in self.outputs}
        is_usual = given_lengths is None and all(edge.dtype.startswith("float") for edge in self.outputs)
        if is_usual and key is not None:
            memoized(self._fast_paths, key, lambda: self._fast_path(graph, x, data, by_layer, results))
        return _alone(results)

    def _fast_path(self, graph: Graph, x: Any, data: Arrays, found: Arrays, results: Arrays) -> Reshaper | None:
        """For more calls of these shapes: a reshape on each side if that is all, or else one gather for each array."""
        if self.keep_order and type(x) is np.ndarray:
            inner = _alone(data).shape
            shape = _alone(results).shape
            if (_alone(data).size, _alone(found).size) == (x.size, _alone(results).size):
                is_same = (inner, shape) == (x.shape, _alone(found).shape)
                return (lambda run, x: run(x)) if is_same else (lambda run, x: run(x.reshape(inner)).reshape(shape))
        given = x if type(x) is dict else {self.inputs[0].name: x}
        sizes = [array.size for arrays in (given, data, found, results) for array in arrays.values()]
        if not 0 < min(sizes) <= max(sizes) <= LARGEST_LOOK_UP or not all(array.ndim for array in results.values()):
            return None
        # The edges only move values, so what they do to numbered ones says where each goes.
        places, _, extents = self._data(graph, {name: _numbered(array) for name, array in given.items()}, None)
        takes = [(layer, edge.name, places[layer].copy()) for edge in self.inputs for layer in edge.layers]
        starts = np.cumsum([0, *(array.size for array in found.values())])
        numbered = {name: _numbered(found[name]) + start for name, start in zip(found, starts, strict=False)}
        gives = [(edge.name, _packed(edge, graph, numbered, *extents).copy()) for edge in self.outputs]

        def fast_path(run: Callable[..., Any], x: Any) -> Any:
            found = run(_alone({layer: (x[name] if type(x) is dict else x).take(at) for layer, name, at in takes}))
            flat = np.concatenate(list(found.values()), None) if type(found) is dict else found
            return _alone({name: flat.take(at) for name, at in gives})

        return fast_path

    def examples(self, graph: Graph, x: object, y: object, lengths: object) -> tuple[Any, Any, object]:
        """The data, targets and lengths by layer. Targets that do not have an output's rank are classes, and stay."""
        data, lengths, extents = self._data(graph, self._values(x), lengths)
        targets = {}
        for edge, array in _by_edge(self.outputs, y, "output").items() if y is not None else ():
            if array.ndim < len(edge.shape) and len(edge.layers) == 1:
                targets[edge.layers[0]] = array
                continue
            flat = edge.flattened(array)
            if edge.picks is not None:
                size = sum(math.prod(graph.layers[name].sizes) for name in edge.layers)
                if not np.array_equal(np.sort(edge.picks), np.arange(size)):
                    message = f"`{edge.name}` does not give each unit of its layers once"
                    raise ZooError(message, hint="train `model.inner`")
                flat = flat.take(np.argsort(edge.picks), 2)
            targets |= _unpacked(edge, graph, flat, extents[1])
        return data, targets or None, lengths

    def _data(self, graph: Graph, x: object, lengths: object) -> tuple[dict[str, Array], object, tuple[int, Steps]]:
        """Also the number of rows, and of steps on each clock."""
        flats = {edge: edge.flattened(array) for edge, array in _by_edge(self.inputs, x, "input").items()}
        if missing := [e.name for e in self.inputs if e not in flats and (e.layers or e.gives_lengths)]:
            raise ZooError(f"no data is given for {listing(missing)}")
        rows = {len(flat) for flat in flats.values()}
        timed = [(e, f.shape[1]) for e, f in flats.items() if e.has_time and (e.layers or len(graph.clocks) < 2)]
        counts = {(edge.clock_in(graph), count) for edge, count in timed}
        if len(rows) > 1 or len(dict(counts)) < len(counts):
            raise ZooError(f"the inputs differ in their number of {'rows' if len(rows) > 1 else 'steps'}")
        extents = (rows.pop(), {None: 1, **graph.fixed_steps, **dict(counts)})
        data = dict[str, Array]()
        for edge, flat in flats.items():
            if edge.gives_lengths:
                if lengths is not None:
                    raise ZooError(f"this model takes its lengths as the input `{edge.name}`, not as `lengths=`")
                lengths = flat.ravel()
            data |= _unpacked(edge, graph, flat if edge.picks is None else flat.take(edge.picks, 2), extents[1])
        return data, lengths, extents


def _by_edge(edges: Sequence[TensorSpec], given: object, kind: str) -> dict[TensorSpec, Array]:
    known = {edge.name: edge for edge in edges}
    if not isinstance(given, Mapping):
        if len(edges) > 1:
            raise ZooError(f"give a dict with an array for each of {listing(known)}")
        given = {edges[0].name: given}
    for name in given.keys() - known.keys():
        raise unknown(kind, name, known)
    return {known[name]: numeric(array, f"`{name}`") for name, array in given.items()}


def _unpacked(edge: TensorSpec, graph: Graph, flat: Array, by_clock: Steps) -> dict[str, Array]:
    """A network with no time takes each step as a row. What has no time of its own is repeated at each step."""
    found = {}
    start = 0
    for name in edge.layers:
        layer = graph.layers[name]
        sizes = () if layer.cell.encoding == "tokens" else layer.sizes
        part = flat[:, :, start : (start := start + math.prod(sizes))]
        if graph.sequential and not layer.per_step:
            found[name] = part[:, 0].reshape(len(flat), *sizes)
            continue
        steps = by_clock[layer.clock]
        part = part if part.shape[1] == steps else part.repeat(steps, 1)
        found[name] = part.reshape((len(flat), steps, *sizes) if graph.sequential else (len(flat) * steps, *sizes))
    return found


def _packed(edge: TensorSpec, graph: Graph, by_layer: Mapping[str, Array], rows: int, by_clock: Steps) -> Array:
    parts = []
    steps = by_clock[edge.clock_in(graph)]
    for name in edge.layers:
        layer = graph.layers[name]
        own_steps = by_clock[layer.clock] if layer.per_step or not graph.sequential else 1
        part = by_layer[name].reshape(rows, own_steps, math.prod(layer.sizes))
        parts.append(part[:, :1] if not edge.has_time else part if part.shape[1] == steps else part.repeat(steps, 1))
    flat = parts[0] if len(parts) == 1 else np.concatenate(parts, 2)
    flat = flat if edge.picks is None else flat.take(edge.picks, 2)
    array = flat.reshape((rows,) * edge.has_batch + (steps,) * edge.has_time + edge.rest)
    return array.transpose([edge.axes.index(axis) for axis in range(array.ndim)])


def _typed(edge: TensorSpec, array: Array) -> Array:
    """Floats stay in the model's own precision."""
    return np.asarray(array, None if edge.dtype.startswith("float") else edge.dtype, "C")


def _alone(arrays: Arrays) -> Any:
    """One array needs no dict."""
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays


def _numbered(array: Array) -> Array:
    return np.arange(array.size).reshape(array.shape)
