"""Symbolic tracing: follows each element of an ONNX tensor back to a unit of a layer.

A `Traced` tensor has its real shape, but its elements are ids: `unit << TAG_BITS | tag`. The tag is
`step * batch + row`, where each clock has its own range of steps, and step 0 is for a value that holds at all steps.
An operator that only moves elements is simply run on the ids. One that computes first factors them, which proves that
it treats every row and step alike, and gives a *table*: an array of the units that it takes.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self

import numpy as np
from scipy import sparse

from nndsl.errors import ZooError
from nndsl.lower.axes import Sizes
from nndsl.memory import check_memory
from nndsl.onnx.importing.ir import DraftArrow, DraftClock, DraftLayer, DraftPort, Unsupported, numbers
from nndsl.tensor.program import Array

ZERO = 0  # the unit that stands for zero padding
UNKNOWN = -1  # the unit that stands for what no layer holds, and so must be cut off again
RAW = "raw"  # the cell of an input as the caller gives it; the parts of it that are used become input layers
EARLIER = "earlier"  # the purpose of a layer through which one iteration of an unrolled loop reads another
BYTES_PER_VALUE = 64  # what the memory checks allow for each traced element
LARGEST_DENSE_MAP = 2**14  # entries; a larger rearrangement of a flat layer is a sparse arrow
TAG_BITS = 28  # more rows and steps, or more than the 2**35 units that remain, would not fit in memory as ids
MOST_MAPPED_CHANNELS = 2**12  # of a spatial layer that a `conv(1)` rearranges; more take a sparse arrow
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

    @property
    def tagged(self) -> tuple[Array, ...]:
        """Ids in its shape, whose tags tell which of its axes are the batch and time."""
        return (self.ids,)

    def moved(self, move: Callable[[Array], Array]) -> Self:
        """With its elements rearranged, none of them dropped."""
        return replace(self, ids=move(self.ids))


@dataclass(frozen=True, eq=False)
class Factored:
    """Ids, split into units and tags. An operator acts along the *core* axes, at one or more places of each row."""

    table: Array  # (places, *core): the units, which are the same at every row and step
    tags: Array  # has the shape of the other axes
    order: Array  # sorts the flattened tags

    def expand(self, table: Array) -> Array:
        """The inverse of factoring, for another table with as many places. Its core becomes the last axes."""
        places = np.argsort(self.order) % len(table)
        ids = (table << TAG_BITS).reshape(len(table), -1)[places] | self.tags.reshape(-1, 1)
        return np.asarray(ids.reshape(self.tags.shape + table.shape[1:]))

    def constant(self, values: Array) -> Array:
        """A constant's value at each place."""
        by_row = np.broadcast_to(values, self.tags.shape).ravel()[self.order].reshape(-1, len(self.table))
        if (by_row != by_row[0]).any():
            raise Unsupported("its constant differs between rows of the batch, or between steps")
        return np.asarray(by_row[0])


class Strategy(Enum):
    """A reading of the graph that is tried before the plain one, since it gives a better spec if it succeeds."""

    PLAIN = auto()
    SEQUENCES = auto()  # an image's positions become the steps of a new clock
    ROLLING = auto()  # an operator may take one step, as an iteration of an unrolled loop does


class Tracer:
    """Builds the draft layers, at one trial size of the batch and of each clock."""

    def __init__(self, batch: int, is_batch_free: bool, strategy: Strategy) -> None:
        self.batch = batch
        self.is_batch_free = is_batch_free
        self.strategy = strategy
        self.clocks: list[DraftClock] = []
        self.layers: list[DraftLayer] = []
        self.input_slices: dict[DraftLayer, tuple[DraftLayer, Array]] = {}  # the raw input, and the index into it
        self.lengths: set[DraftLayer | None] = set()  # the raw input that each recurrent node takes its lengths from
        self.rounded: set[DraftLayer] = set()  # the raw inputs that were cast to integers
        self.ends_time = False  # some node other than a recurrent one reads other steps than its own
        self._memo: dict[object, DraftLayer] = {}
        self.variables = (f"v{number}" for number in itertools.count())

    def add(self, layer: DraftLayer) -> DraftLayer:
        clocks = (arrow.source.clock for arrow in layer.arrows if arrow.style not in ("last", "average"))
        layer.clock = layer.clock or next(filter(None, clocks), None)
        rows = self.batch * (layer.clock.steps if layer.clock else 1)
        check_memory(layer.size * rows * BYTES_PER_VALUE, f"a layer of {layer.size:,} units")
        layer.offset = self.layers[-1].offset + self.layers[-1].size if self.layers else ZERO + 1
        self.layers.append(layer)
        return layer

    def add_clock(self, clock: DraftClock) -> DraftClock:
        clock.start = sum(other.steps for other in self.clocks)
        if (clock.start + clock.steps + 1) * self.batch >> TAG_BITS:
            raise ZooError(f"{self.batch:,} rows of {clock.steps:,} steps are too many to trace")
        self.clocks.append(clock)
        return clock

    def shortened(self, clock: DraftClock, steps: int) -> DraftClock:
        """The last so many steps of a clock."""
        whole = clock.whole or clock
        if whole.is_free and steps < whole.steps:
            whole.shortest = max(whole.shortest or 1, whole.steps - steps + 1)
        known = (x for x in self.clocks if whole in (x, x.whole) and x.steps == steps)
        return next(known, None) or self.add_clock(
            DraftClock(steps, whole.is_free, skipped=whole.steps - steps, whole=whole)
        )

    def once(self, key: object, make_layer: Callable[[], DraftLayer]) -> DraftLayer:
        """Hash consing: the layer that was made for this key, or a new one."""
        if key not in self._memo:
            self._memo[key] = make_layer()
        return self._memo[key]

    def linear(self, shape: Sizes, *arrows: DraftArrow, bias: Array | None = None, **fields: Any) -> DraftLayer:
        """Adds a layer that is the sum of its arrows."""
        port = next(self.variables)
        return self.add(DraftLayer(shape, {port: DraftPort(list(arrows), bias)}, port, **fields))

    def units(self, layer: DraftLayer) -> Array:
        return np.arange(layer.offset, layer.offset + layer.size).reshape(layer.shape)

    def tags(self, ids: Array) -> Array:
        return ids & ((1 << TAG_BITS) - 1)

    def all_tags(self, clock: DraftClock | None) -> Array:
        """Every tag, as (batch, steps) or (batch, 1)."""
        steps = clock.start + np.arange(1, clock.steps + 1) if clock else np.zeros(1, int)
        return np.add.outer(np.arange(self.batch), steps * self.batch)

    def clock_of(self, ids: Array) -> DraftClock | None:
        """That of the latest step among the ids."""
        step = self.tags(ids).max(initial=0) // self.batch
        return next((clock for clock in self.clocks if clock.start < step <= clock.start + clock.steps), None)

    def clock_along(self, ids: Array, axis: int) -> DraftClock | None:
        """The clock whose steps this axis holds: all of them in order, of the same units and row."""
        lines = np.moveaxis(ids, axis, -1)
        clock = self.clock_of(lines[(0,) * (ids.ndim - 1)]) if ids.size else None
        if not clock or lines.shape[-1] != clock.steps:
            return None
        first = lines[..., :1]
        is_whole = (lines - first == np.arange(clock.steps) * self.batch).all()
        return clock if is_whole and (self.steps_and_rows(first)[0] == clock.start + 1).all() else None

    def free_along(self, ids: Array, axis: int) -> tuple[bool, DraftClock | None]:
        """Whether the size of this axis grows with a free batch size, and the free clock that it grows with."""
        line = np.moveaxis(ids, axis, -1)[(0,) * (ids.ndim - 1)] if ids.size else ids.ravel()
        steps, rows = self.steps_and_rows(line)
        clock = self.clock_of(line)
        is_timed = clock and clock.is_free and np.diff(steps).any()
        return bool(self.is_batch_free and np.diff(rows).any()), clock if is_timed else None

    def steps_and_rows(self, ids: Array) -> tuple[Array, Array]:
        return np.divmod(self.tags(ids), self.batch)

    def factor(self, ids: Array, core: Sequence[int]) -> Factored:
        """For an operator that combines elements along the `core` axes."""
        outer = ids.ndim - len(core)
        ids = np.moveaxis(ids, core, range(outer, ids.ndim))
        if not ids.size:
            raise Unsupported("it takes an empty tensor")
        step = self._one_step(ids) if self.strategy is Strategy.ROLLING else 0
        ids = self._seen_from(step, ids) if step else ids
        flat = ids.reshape(math.prod(ids.shape[:outer]), -1)
        own = self.tags(flat)
        tags = own.max(1)
        if not ((tags == own.T) | (tags % self.batch == own.T)).all():
            raise Unsupported("it combines different rows of the batch, or different steps")
        wanted = (self.all_tags(None if step else self.clock_of(tags)) + step * self.batch).T.ravel()
        order = np.argsort(tags, kind="stable")
        if len(tags) % len(wanted) or (tags[order].reshape(len(wanted), -1) != wanted[:, None]).any():
            raise Unsupported("it takes only some rows of the batch, or only some steps")
        units = (flat[order] >> TAG_BITS).reshape(len(wanted), -1, *ids.shape[outer:])
        if (units != units[0]).any():
            raise Unsupported("it treats rows of the batch, or steps, differently")
        return Factored(units[0], tags.reshape(ids.shape[:outer]), order)

    def owners(self, table: Array) -> Iterator[tuple[DraftLayer, Array]]:
        """Each layer that has units in the table, with their mask."""
        if (table == UNKNOWN).any():
            raise Unsupported("it takes what a convolution gives past the ends of a sequence")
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
            layer = DraftLayer(shape, cell="tokens" if tokens else "input", name=raw.name, clock=raw.clock)
            self._memo[key] = self.add(layer)
            self.input_slices[layer] = raw, table.ravel() - raw.offset
        return self._memo[key]

    def weighted(self, table: Array, weight: Array, style: str, fixed: bool = False) -> list[DraftArrow]:
        """Arrows that apply a weight of (targets, channels, ...) straight to the table's layers; none if none can."""
        arrows = []
        for layer, mask, own in self._parts(table) if table.ndim == 1 else self._whole_channels(table):
            width = layer.size if table.ndim == 1 else layer.shape[0]
            spread = np.zeros((len(weight), width, *weight.shape[2:]), weight.dtype)
            if mask.all() and np.array_equal(own, np.arange(width)):
                spread = weight
            elif len(np.unique(own)) == len(own):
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
        is_spatial = 1 < table.ndim <= LARGEST_RANK and len(table) <= MOST_MAPPED_CHANNELS
        if is_spatial or (table.ndim == 1 and table.size**2 <= LARGEST_DENSE_MAP):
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
        units = ids >> TAG_BITS
        for layer, mask in list(self.owners(units)):
            units[mask] += summary(self.resolved(layer)).offset - layer.offset
        return np.asarray(units << TAG_BITS | self.tags(ids) % self.batch)

    def at_end(self, layer: DraftLayer, first: bool, value: str = "out") -> DraftLayer:
        """The layer at its last step, or its first."""
        key = layer, first, value
        if key not in self._memo:
            if layer.backward != first:  # `last` reads where its source ends
                layer = self.linear(layer.shape, DraftArrow(layer), backward=first, purpose="steps")
            arrow = DraftArrow(layer, "last" if layer.clock else "identity", value=value)
            purpose = "memory" if value != "out" else "first" if first else "final"
            self._memo[key] = self.linear(layer.shape, arrow, purpose=purpose)
        return self._memo[key]

    def _one_step(self, ids: Array) -> int:
        """The latest step among ids that do not have all steps; else 0."""
        steps = np.setdiff1d(self.steps_and_rows(ids)[0], [0])
        return int(steps[-1]) if 0 < len(steps) < self.clocks[0].steps else 0

    def _seen_from(self, step: int, ids: Array) -> Array:
        """With those of earlier steps replaced by the units of delayed layers."""
        steps, rows = self.steps_and_rows(ids)
        units = ids >> TAG_BITS
        for earlier in np.setdiff1d(steps, [0, step]).tolist():
            for layer, mask in list(self.owners(np.where(steps == earlier, units, ZERO))):
                arrow = DraftArrow(self.resolved(layer), delay=step - earlier)
                units[mask] += self.linear(layer.shape, arrow, purpose=EARLIER).offset - layer.offset
        return np.asarray(units << TAG_BITS | np.where(steps, step * self.batch, 0) + rows)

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
        return self._sliced(layer, own) if len(np.unique(own)) == len(table) and _is_product(layer) else None

    def _sliced(self, layer: DraftLayer, channels: Array) -> DraftLayer:
        def sliced(arrow: DraftArrow) -> DraftArrow:
            if arrow.weight is None:
                return replace(arrow, source=self._sliced(arrow.source, channels))
            return replace(arrow, weight=arrow.weight[channels], tie=None)

        def make_layer() -> DraftLayer:
            ports = {
                name: DraftPort(list(map(sliced, port.arrows)), None if port.bias is None else port.bias[channels])
                for name, port in layer.ports.items()
            }
            params = {name: values[channels] if values.size > 1 else values for name, values in layer.params.items()}
            return self.add(replace(layer, shape=(len(channels), *layer.shape[1:]), ports=ports, params=params))

        return self.once((layer, channels.tobytes()), make_layer)

    def _reshaped(self, layer: DraftLayer, shape: Sizes) -> DraftLayer:
        if layer.shape == shape:
            return layer
        if len(shape) == len(layer.shape):
            layer = self._reshaped(layer, (layer.size,))
        style = "avgpool" if shape == layer.shape[:1] else "identity"  # one size alone would mean the channels
        return self.linear(shape, DraftArrow(layer, style), purpose="flat" if len(shape) == 1 else "reshaped")


def _is_product(layer: DraftLayer) -> bool:
    """Whether it is a product with dense weights, or a sum of such products and a bias."""
    if layer.cell or not re.fullmatch(r"v\d+( \+ v\d+)?", layer.formula):
        return False
    return all(
        arrow.source.shape == layer.shape and _is_product(arrow.source)
        if arrow.style == "identity"
        else not arrow.fixed and re.fullmatch(r"full|conv\((?!.*groups).*", arrow.style)
        for arrow in layer.arrows
    )


def collapsed(*arrays: Array) -> list[Array]:
    """Undoes broadcasting: the arrays, with size 1 along each axis on which none of them varies."""
    found = list(arrays)
    for axis in range(-max(x.ndim for x in found), 0):
        lines = {n: np.moveaxis(x, axis, 0) for n, x in enumerate(found) if x.ndim >= -axis and x.shape[axis] > 1}
        if all(not x.strides[0] or ((x[1] == x[0]).all() and (x == x[0]).all()) for x in lines.values()):
            found = [np.moveaxis(lines[n][:1], 0, axis) if n in lines else x for n, x in enumerate(found)]
    return found


def sparse_arrow(source: DraftLayer, matrix: Any) -> DraftArrow:
    """A fixed linear map. `random` is the language's only sparse style, so it carries the map."""
    matrix = sparse.csr_array(matrix)
    return DraftArrow(source, f"random({matrix.nnz / math.prod(matrix.shape):.2g})", matrix, fixed=True)
