"""Follows each value of an ONNX tensor back to a unit of a layer.

A `View` has the tensor's shape, and holds for each value its unit, its row of the batch and its step. Operators that
only move values about are simply run on it. Those that compute ask for its `Rows`, which shows whether they treat
every row and step alike, and which units they take.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from nndsl.memory import check_memory
from nndsl.onnx.importing.net import Arrow, Layer, Port, Refusal, Sizes, numbers
from nndsl.tensor.program import Array

ZERO = 0
"""The unit that stands for zero padding."""
RAW = "raw"
"""The cell of an input as the caller gives it. The parts of it that are used become input layers."""
BYTES_PER_VALUE = 64
LARGEST_DENSE_MAP = 2**14


@dataclass(frozen=True, eq=False)
class View:
    """`whole` is the layer that it shows all of, where that is known."""

    ids: Array
    dtype: np.dtype[Any]
    whole: Layer | None = None

    @property
    def shape(self) -> Sizes:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim


@dataclass(frozen=True, eq=False)
class Rows:
    """`table` is (places, *core): the units that each row has at each step. `codes` has the shape of the other axes."""

    table: Array
    codes: Array
    order: Array
    bits: int

    def ids(self, table: Array) -> Array:
        """For a table with as many places; its core becomes the last axes."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places)) % len(table)
        ids = (table << self.bits).reshape(len(table), -1)[places] | self.codes.reshape(-1, 1)
        return np.asarray(ids.reshape(self.codes.shape + table.shape[1:]))

    def constant(self, values: Array) -> Array:
        """A constant's value at each place."""
        by_row = np.broadcast_to(values, self.codes.shape).ravel()[self.order].reshape(-1, len(self.table))
        if (by_row != by_row[0]).any():
            raise Refusal("its constant differs between rows of the batch, or between steps")
        return np.asarray(by_row[0])


class Tracer:
    """A value's code is its row, plus `batch` times its step from 1. Step 0 is for a value that holds at all steps."""

    def __init__(self, batch: int, steps: int) -> None:
        self.batch, self.steps = batch, steps
        self.bits = (batch * (steps + 1)).bit_length()
        self.layers: list[Layer] = []
        self.taken: dict[Layer, tuple[Layer, Array]] = {}
        self.lengths: set[Layer | None] = set()
        self.ends_time = False
        self.counting: set[Layer] = set()
        self._known: dict[object, Layer] = {}
        self._variables = itertools.count()

    def codes(self, ids: Array) -> Array:
        return ids & ((1 << self.bits) - 1)

    def variable(self) -> str:
        return f"v{next(self._variables)}"

    def add(self, layer: Layer) -> Layer:
        check_memory(layer.size * self.batch * self.steps * BYTES_PER_VALUE, f"a layer of {layer.size:,} units")
        layer.offset = self.layers[-1].offset + self.layers[-1].size if self.layers else ZERO + 1
        layer.timed |= any(arrow.source.timed and arrow.style not in ("last", "average") for arrow in layer.arrows)
        self.layers.append(layer)
        return layer

    def sum(self, shape: Sizes, arrows: Sequence[Arrow], bias: Array | None = None, **fields: Any) -> Layer:
        port = self.variable()
        return self.add(Layer(shape, {port: Port(list(arrows), bias)}, port, **fields))

    def units(self, layer: Layer) -> Array:
        return np.arange(layer.offset, layer.offset + layer.size).reshape(layer.shape)

    def rows(self, ids: Array, core: Sequence[int]) -> Rows:
        """For an operator that combines values along the `core` axes."""
        outer = ids.ndim - len(core)
        ids = np.moveaxis(ids, core, range(outer, ids.ndim))
        if not ids.size:
            raise Refusal("it takes an empty tensor")
        flat = ids.reshape(math.prod(ids.shape[:outer]), -1)
        own = self.codes(flat)
        codes = own.max(1, keepdims=True)
        if not ((own == codes) | (own == codes % self.batch)).all():
            raise Refusal("it combines different rows of the batch, or different steps")
        codes = codes[:, 0]
        wanted = np.arange(self.batch * self.steps) + self.batch if codes.max() >= self.batch else np.arange(self.batch)
        order = np.argsort(codes, kind="stable")
        if len(codes) % len(wanted) or (codes[order].reshape(len(wanted), -1) != wanted[:, None]).any():
            raise Refusal("it takes only some rows of the batch, or only some steps")
        units = (flat[order] >> self.bits).reshape(len(wanted), -1, *ids.shape[outer:])
        if (units != units[0]).any():
            raise Refusal("it treats rows of the batch, or steps, differently")
        return Rows(units[0], codes.reshape(ids.shape[:outer]), order, self.bits)

    def owners(self, table: Array) -> Iterator[tuple[Layer, Array]]:
        """Each layer that has units in the table, with their mask."""
        which = np.searchsorted([layer.offset for layer in self.layers], table, "right")
        for number in np.flatnonzero(np.bincount(which.ravel())[1:]):
            yield self.layers[number], which == number + 1

    def parts(self, table: Array) -> list[tuple[Layer, Array, Array]]:
        """The layers to draw arrows from, each with its mask in the table and its own numbers for those units."""
        found = []
        for layer, mask in self.owners(table):
            if layer.cell == RAW and mask.all():
                return [(self.input(layer, table), mask, np.arange(table.size))]
            found.append((self.real(layer), mask, table[mask] - layer.offset))
        if not found:
            raise Refusal("it takes nothing but padding")
        return found

    def real(self, layer: Layer) -> Layer:
        return self.input(layer, self.units(layer)) if layer.cell == RAW else layer

    def input(self, raw: Layer, table: Array, tokens: int = 0) -> Layer:
        key = table.shape, table.tobytes(), tokens
        if key not in self._known:
            shape, cell = ((tokens,), "tokens") if tokens else (table.shape, "input")
            self._known[key] = layer = self.add(Layer(shape, cell=cell, name=raw.name, timed=raw.timed))
            self.taken[layer] = raw, table.ravel() - raw.offset
        return self._known[key]

    def channels(self, table: Array) -> list[tuple[Layer, Array, Array]] | None:
        """As `parts`, but of channels, if each channel of the table is a whole channel of a layer."""
        found, positions = [], table[0].size
        for layer, mask, units in self.parts(table):
            chosen = np.asarray(mask.reshape(len(table), -1).all(1))
            if layer.shape[1:] != table.shape[1:] or chosen.sum() * positions != len(units):
                return None
            own = units[::positions] // positions
            if (units.reshape(-1, positions) != own[:, None] * positions + np.arange(positions)).any():
                return None
            found.append((layer, chosen, own))
        return found

    def weighted(self, table: Array, weight: Array, style: str, fixed: bool = False) -> list[Arrow] | None:
        """Arrows that apply a weight of (targets, channels of the table, ...) straight to the layers in the table."""
        parts = self.parts(table) if table.ndim == 1 else self.channels(table)
        arrows = []
        for layer, mask, own in parts or ():
            width = layer.size if table.ndim == 1 else layer.shape[0]
            spread = np.zeros((len(weight), width, *weight.shape[2:]), weight.dtype)
            if len(np.unique(own)) == len(own):
                spread[:, own] = weight[:, mask]
            else:
                np.add.at(spread.swapaxes(0, 1), own, weight[:, mask].swapaxes(0, 1))
            arrows.append(Arrow(layer, style, spread, fixed=fixed))
        return arrows or None

    def layer_of(self, table: Array) -> Layer:
        """A layer whose units are those of the table, in its shape."""
        parts = self.parts(table)
        layer, mask, units = parts[0]
        if mask.all():
            if np.array_equal(units, np.arange(layer.size)):
                return self._reshaped(layer, table.shape)
            in_place = layer.shape == table.shape and layer.uniform
            if in_place and np.array_equal(units % layer.positions, np.arange(layer.size) % layer.positions):
                return layer
        by_channel = table.reshape(len(table), -1)
        if by_channel.shape[1] > 1 and table.ndim <= 4 and (by_channel == by_channel[:, :1]).all():
            point = self._reshaped(self.layer_of(by_channel[:, 0]), (len(table), *[1] * (table.ndim - 1)))
            return self.sum(table.shape, [Arrow(point, f"interpolate({numbers(table.shape[1:])})")], purpose="spread")
        if part := self._part_of_sum(table):
            return part
        arrows = None
        if 1 < table.ndim <= 4 or (table.ndim == 1 and table.size**2 <= LARGEST_DENSE_MAP):
            eye = np.eye(len(table), dtype=np.float32).reshape(len(table), -1, *[1] * (table.ndim - 1))
            arrows = self.weighted(table, eye, "conv(1)" if table.ndim > 1 else "full", fixed=True)
        arrows = arrows or [
            sparse_arrow(layer, sparse.coo_array((np.ones(len(own)), (np.flatnonzero(mask), own)), shape))
            for layer, mask, own in parts
            for shape in [(table.size, layer.size)]
        ]
        return self.sum(table.shape, arrows, purpose="joined" if len(parts) > 1 else "rearranged")

    def by_channel(self, table: Array) -> tuple[Array, Array]:
        """A table of (places, channels) as one of (channels, *positions), and the position of each place."""
        order = np.argsort(table[:, 0], kind="stable")
        first, _ = next(self.owners(table), (None, None))
        fits = first and first.positions == len(table) and len(first.shape) <= 4
        positions = () if len(table) == 1 else first.shape[1:] if first and fits else (len(table),)
        return table[order].T.reshape(-1, *positions), np.argsort(order)

    def at_end(self, layer: Layer, first: bool, value: str = "out") -> Layer:
        """The layer at its last step, or its first."""
        if (key := (layer, first, value)) not in self._known:
            if layer.backward != first:  # `last` reads where its source ends
                layer = self.sum(layer.shape, [Arrow(layer)], backward=first, purpose="steps")
            style = "last" if self.steps > 1 else "identity"
            purpose = "memory" if value != "out" else "first" if first else "final"
            self._known[key] = self.sum(layer.shape, [Arrow(layer, style, value=value)], purpose=purpose)
        return self._known[key]

    def _part_of_sum(self, table: Array) -> Layer | None:
        """Some channels of a product, as a split takes them, are the product with some rows of its weight."""
        if len(found := self.channels(table) or []) != 1:
            return None
        layer, _, own = found[0]
        if layer.cell or not layer.is_linear or len(np.unique(own)) < len(table):
            return None
        port = layer.ports[layer.formula]
        if any(arrow.fixed or not re.fullmatch(r"full|conv\((?!.*groups).*", arrow.style) for arrow in port.arrows):
            return None
        if (key := (layer, table.tobytes())) not in self._known:
            arrows = [replace(arrow, weight=arrow.weight[own]) for arrow in port.arrows]
            bias = None if port.bias is None else port.bias[own]
            self._known[key] = self.sum(table.shape, arrows, bias, name=layer.name, purpose=layer.purpose)
        return self._known[key]

    def _reshaped(self, layer: Layer, shape: Sizes) -> Layer:
        if layer.shape == shape:
            return layer
        if len(shape) == len(layer.shape):
            layer = self._reshaped(layer, (layer.size,))
        style = "avgpool" if shape == layer.shape[:1] else "identity"  # one size alone would mean the channels
        return self.sum(shape, [Arrow(layer, style)], purpose="flat" if len(shape) == 1 else "reshaped")


def sparse_arrow(source: Layer, matrix: Any) -> Arrow:
    matrix = sparse.csr_array(matrix)
    return Arrow(source, f"random({matrix.nnz / math.prod(matrix.shape):.2g})", matrix, fixed=True)
