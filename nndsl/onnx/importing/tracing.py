"""Symbolic tracing: follows each element of an ONNX tensor back to a unit of a layer.

A `Traced` tensor has its real shape, but its elements are ids: `unit << tag_bits | tag`. The tag is
`step * batch + row`, with steps from 1, and step 0 for a value that holds at all steps. An operator that only moves
elements is simply run on the ids. One that computes first factors them, which proves that it treats every row and
step alike, and gives a *table*: an array of the units that it takes.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from nndsl.lower.axes import Sizes
from nndsl.memory import check_memory
from nndsl.onnx.importing.ir import DraftArrow, DraftLayer, DraftPort, Unsupported, numbers
from nndsl.tensor.program import Array

ZERO = 0  # the unit that stands for zero padding
RAW = "raw"  # the cell of an input as the caller gives it; the parts of it that are used become input layers
BYTES_PER_VALUE = 64  # what the memory checks allow for each traced element
LARGEST_DENSE_MAP = 2**14  # entries; a larger rearrangement of a flat layer is a sparse arrow
LARGEST_RANK = 4  # of a layer: channels and three spatial axes

TablePart = tuple[DraftLayer, Array, Array]  # a layer, its mask in a table, and its own numbers for what is masked


@dataclass(frozen=True, eq=False)
class Traced:
    ids: Array
    dtype: np.dtype[Any]
    layer: DraftLayer | None = None  # if the tensor is known to hold all of one layer, and nothing else

    @property
    def shape(self) -> Sizes:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim


@dataclass(frozen=True, eq=False)
class Factored:
    """Ids, split into units and tags. An operator acts along the *core* axes, at one or more places of each row."""

    table: Array  # (places, *core): the units, which are the same at every row and step
    tags: Array  # has the shape of the other axes
    order: Array  # sorts the flattened tags
    tag_bits: int

    def expand(self, table: Array) -> Array:
        """The inverse of factoring, for another table with as many places. Its core becomes the last axes."""
        places = np.argsort(self.order) % len(table)
        ids = (table << self.tag_bits).reshape(len(table), -1)[places] | self.tags.reshape(-1, 1)
        return np.asarray(ids.reshape(self.tags.shape + table.shape[1:]))

    def constant(self, values: Array) -> Array:
        """A constant's value at each place."""
        by_row = np.broadcast_to(values, self.tags.shape).ravel()[self.order].reshape(-1, len(self.table))
        if (by_row != by_row[0]).any():
            raise Unsupported("its constant differs between rows of the batch, or between steps")
        return np.asarray(by_row[0])


class Tracer:
    """Builds the draft layers, at one trial size of batch and time. `free` tells which of those two may vary."""

    def __init__(self, batch: int, steps: int, free: tuple[bool, bool]) -> None:
        self.batch = batch
        self.steps = steps
        self.free = free
        self.tag_bits = (batch * (steps + 1)).bit_length()
        self.layers: list[DraftLayer] = []
        self.input_slices: dict[DraftLayer, tuple[DraftLayer, Array]] = {}  # the raw input, and the index into it
        self.lengths: set[DraftLayer | None] = set()  # the raw input that each recurrent node takes its lengths from
        self.rounded: set[DraftLayer] = set()  # the raw inputs that were cast to integers
        self.ends_time = False  # some node takes one step of a sequence, or its mean
        self._memo: dict[object, DraftLayer] = {}
        self.variables = (f"v{number}" for number in itertools.count())

    def add(self, layer: DraftLayer) -> DraftLayer:
        check_memory(layer.size * self.batch * self.steps * BYTES_PER_VALUE, f"a layer of {layer.size:,} units")
        layer.offset = self.layers[-1].offset + self.layers[-1].size if self.layers else ZERO + 1
        layer.per_step |= any(x.source.per_step and x.style not in ("last", "average") for x in layer.arrows)
        self.layers.append(layer)
        return layer

    def linear(self, shape: Sizes, *arrows: DraftArrow, bias: Array | None = None, **fields: Any) -> DraftLayer:
        """Adds a layer that is the sum of its arrows."""
        port = next(self.variables)
        return self.add(DraftLayer(shape, {port: DraftPort(list(arrows), bias)}, port, **fields))

    def units(self, layer: DraftLayer) -> Array:
        return np.arange(layer.offset, layer.offset + layer.size).reshape(layer.shape)

    def tags(self, ids: Array) -> Array:
        return ids & ((1 << self.tag_bits) - 1)

    def all_tags(self, per_step: bool) -> Array:
        """Every tag, as (batch, steps) or (batch, 1)."""
        steps = np.arange(1, self.steps + 1) if per_step else np.zeros(1, int)
        return np.add.outer(np.arange(self.batch), steps * self.batch)

    def steps_and_rows(self, ids: Array) -> tuple[Array, Array]:
        return np.divmod(self.tags(ids), self.batch)

    def factor(self, ids: Array, core: Sequence[int]) -> Factored:
        """For an operator that combines elements along the `core` axes."""
        outer = ids.ndim - len(core)
        ids = np.moveaxis(ids, core, range(outer, ids.ndim))
        if not ids.size:
            raise Unsupported("it takes an empty tensor")
        flat = ids.reshape(math.prod(ids.shape[:outer]), -1)
        own = self.tags(flat)
        tags = own.max(1)
        if not ((tags == own.T) | (tags % self.batch == own.T)).all():
            raise Unsupported("it combines different rows of the batch, or different steps")
        wanted = np.arange(self.batch * self.steps) + self.batch if tags.max() >= self.batch else np.arange(self.batch)
        order = np.argsort(tags, kind="stable")
        if len(tags) % len(wanted) or (tags[order].reshape(len(wanted), -1) != wanted[:, None]).any():
            raise Unsupported("it takes only some rows of the batch, or only some steps")
        units = (flat[order] >> self.tag_bits).reshape(len(wanted), -1, *ids.shape[outer:])
        if (units != units[0]).any():
            raise Unsupported("it treats rows of the batch, or steps, differently")
        return Factored(units[0], tags.reshape(ids.shape[:outer]), order, self.tag_bits)

    def owners(self, table: Array) -> Iterator[tuple[DraftLayer, Array]]:
        """Each layer that has units in the table, with their mask."""
        which = np.searchsorted([layer.offset for layer in self.layers], table, "right")
        for number in np.flatnonzero(np.bincount(which.ravel())[1:]):
            yield self.layers[number], which == number + 1

    def first_owner(self, table: Array) -> DraftLayer | None:
        return next((layer for layer, _ in self.owners(table)), None)

    def resolved(self, layer: DraftLayer) -> DraftLayer:
        """A layer that an arrow can start from, which a raw input is not."""
        return self.input(layer, self.units(layer)) if layer.cell == RAW else layer

    def input(self, raw: DraftLayer, table: Array, tokens: int = 0) -> DraftLayer:
        """The input layer for these units of a raw input. With `tokens`, it has a vocabulary of that size."""
        key = table.shape, table.tobytes(), tokens
        if key not in self._memo:
            shape = (tokens,) if tokens else table.shape
            layer = DraftLayer(shape, cell="tokens" if tokens else "input", name=raw.name, per_step=raw.per_step)
            self._memo[key] = self.add(layer)
            self.input_slices[layer] = raw, table.ravel() - raw.offset
        return self._memo[key]

    def weighted(self, table: Array, weight: Array, style: str, fixed: bool = False) -> list[DraftArrow]:
        """Arrows that apply a weight of (targets, channels, ...) straight to the table's layers; none if none can."""
        arrows = []
        for layer, mask, own in self._parts(table) if table.ndim == 1 else self._whole_channels(table):
            width = layer.size if table.ndim == 1 else layer.shape[0]
            spread = np.zeros((len(weight), width, *weight.shape[2:]), weight.dtype)
            if len(np.unique(own)) == len(own):
                spread[:, own] = weight[:, mask]
            else:
                np.add.at(spread.swapaxes(0, 1), own, weight[:, mask].swapaxes(0, 1))
            arrows.append(DraftArrow(layer, style, spread, fixed=fixed))
        return arrows

    def layer_of(self, table: Array) -> DraftLayer:
        """Materializes a table: a layer with its units, in its shape. The cheapest ways to get one are tried first."""
        parts = self._parts(table)
        layer, mask, units = parts[0]
        if mask.all():
            if np.array_equal(units, np.arange(layer.size)):
                return self._reshaped(layer, table.shape)
            in_place = layer.shape == table.shape and layer.uniform
            if in_place and np.array_equal(units % layer.positions, np.arange(layer.size) % layer.positions):
                return layer
        by_channel = table.reshape(len(table), -1)
        unit_window = (1,) * (table.ndim - 1)
        if by_channel.shape[1] > 1 and table.ndim <= LARGEST_RANK and (by_channel == by_channel[:, :1]).all():
            point = self._reshaped(self.layer_of(by_channel[:, 0]), (len(table), *unit_window))
            broadcast = DraftArrow(point, f"interpolate({numbers(table.shape[1:])})")
            return self.linear(table.shape, broadcast, purpose="spread")
        if part := self._sliced_product(table):
            return part
        arrows = []
        if 1 < table.ndim <= LARGEST_RANK or (table.ndim == 1 and table.size**2 <= LARGEST_DENSE_MAP):
            eye = np.eye(len(table), dtype=np.float32).reshape(len(table), -1, *unit_window)
            arrows = self.weighted(table, eye, "conv(1)" if unit_window else "full", fixed=True)
        for layer, mask, own in () if arrows else parts:
            selection = sparse.coo_array((np.ones(len(own)), (np.flatnonzero(mask), own)), (table.size, layer.size))
            arrows.append(sparse_arrow(layer, selection))
        return self.linear(table.shape, *arrows, purpose="joined" if len(parts) > 1 else "rearranged")

    def along(self, x: Traced, axes: Sequence[int], make_layer: Callable[[Array], DraftLayer]) -> Traced:
        """Traces an operator along `axes`. Those are the channels of the table that `make_layer` is given."""
        factored = self.factor(x.ids, axes)
        table = factored.table.reshape(len(factored.table), -1)
        order = np.argsort(table[:, 0], kind="stable")
        first = self.first_owner(table)
        fits = first and first.positions == len(table) and len(first.shape) <= LARGEST_RANK
        positions = first.shape[1:] if first and fits else (len(table),)
        layer = make_layer(table[order].T.reshape(-1, *positions) if len(table) > 1 else table[0])
        units = self.units(layer).reshape(layer.shape[0], -1).T[np.argsort(order)]
        ids = factored.expand(units if len(axes) == 1 else units.reshape(factored.table.shape))
        return Traced(np.moveaxis(ids, range(-len(axes), 0), axes), x.dtype, layer)

    def without_time(self, ids: Array, summary: Callable[[DraftLayer], DraftLayer]) -> Array:
        """For the ids of one step, those of the same units in the `summary` of each layer over the whole sequence."""
        self.ends_time = True
        units = ids >> self.tag_bits
        for layer, mask in list(self.owners(units)):
            units[mask] += summary(self.resolved(layer)).offset - layer.offset
        return np.asarray(units << self.tag_bits | self.tags(ids) % self.batch)

    def at_end(self, layer: DraftLayer, first: bool, value: str = "out") -> DraftLayer:
        """The layer at its last step, or its first."""
        key = layer, first, value
        if key not in self._memo:
            if layer.backward != first:  # `last` reads where its source ends
                layer = self.linear(layer.shape, DraftArrow(layer), backward=first, purpose="steps")
            arrow = DraftArrow(layer, "last" if self.steps > 1 else "identity", value=value)
            purpose = "memory" if value != "out" else "first" if first else "final"
            self._memo[key] = self.linear(layer.shape, arrow, purpose=purpose)
        return self._memo[key]

    def _parts(self, table: Array) -> list[TablePart]:
        found = []
        for layer, mask in self.owners(table):
            if layer.cell == RAW and mask.all():
                return [(self.input(layer, table), mask, np.arange(table.size))]
            found.append((self.resolved(layer), mask, table[mask] - layer.offset))
        if not found:
            raise Unsupported("it takes nothing but padding")
        return found

    def _whole_channels(self, table: Array) -> list[TablePart]:
        """As `_parts`, but of channels. Empty unless each channel of the table is a whole channel of a layer."""
        found = []
        positions = table[0].size
        for layer, mask, units in self._parts(table):
            chosen = np.asarray(mask.reshape(len(table), -1).all(1))
            if layer.shape[1:] != table.shape[1:] or chosen.sum() * positions != len(units):
                return []
            own = units[::positions] // positions
            if (units.reshape(-1, positions) != own[:, None] * positions + np.arange(positions)).any():
                return []
            found.append((layer, chosen, own))
        return found

    def _sliced_product(self, table: Array) -> DraftLayer | None:
        """Some channels of a product, as a split takes them, are the product with some rows of its weight."""
        if len(found := self._whole_channels(table)) != 1:
            return None
        layer, _, own = found[0]
        if layer.cell or not layer.is_linear or len(np.unique(own)) < len(table):
            return None
        port = layer.ports[layer.formula]
        if any(arrow.fixed or not re.fullmatch(r"full|conv\((?!.*groups).*", arrow.style) for arrow in port.arrows):
            return None
        if (key := (layer, table.tobytes())) not in self._memo:
            arrows = [replace(arrow, weight=arrow.weight[own]) for arrow in port.arrows]
            bias = None if port.bias is None else port.bias[own]
            self._memo[key] = self.linear(table.shape, *arrows, bias=bias, name=layer.name, purpose=layer.purpose)
        return self._memo[key]

    def _reshaped(self, layer: DraftLayer, shape: Sizes) -> DraftLayer:
        if layer.shape == shape:
            return layer
        if len(shape) == len(layer.shape):
            layer = self._reshaped(layer, (layer.size,))
        style = "avgpool" if shape == layer.shape[:1] else "identity"  # one size alone would mean the channels
        return self.linear(shape, DraftArrow(layer, style), purpose="flat" if len(shape) == 1 else "reshaped")


def sparse_arrow(source: DraftLayer, matrix: Any) -> DraftArrow:
    """A fixed linear map. `random` is the language's only sparse style, so it carries the map."""
    matrix = sparse.csr_array(matrix)
    return DraftArrow(source, f"random({matrix.nnz / math.prod(matrix.shape):.2g})", matrix, fixed=True)
