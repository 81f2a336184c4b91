"""Writes one stage as the calls that make each of its blocks."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nndsl.backends.cpu import records
from nndsl.backends.cpu.cache import address_of
from nndsl.backends.cpu.choice import Finish, finish_of, kernel_of, lone_row_kernel
from nndsl.backends.cpu.equations import Listing, list_equations
from nndsl.backends.cpu.geometry import AxisName, Geometry
from nndsl.backends.cpu.kernels import Kernel
from nndsl.backends.cpu.machine import Machine
from nndsl.backends.cpu.operands import Home, Homes
from nndsl.backends.cpu.pairing import BUFFERS, buffer_bytes
from nndsl.backends.cpu.product import MOST_PANELS
from nndsl.backends.cpu.records import ABSOLUTE, DIRECT, EXTRA, SUM_BYTES, Access, Axis, Call, Operand
from nndsl.schedule.equations import grouped_sums
from nndsl.schedule.layout import divide_up
from nndsl.schedule.legal import AcrossChunks
from nndsl.schedule.narrow import Abreast, OuterAbreast
from nndsl.schedule.plan import Stage, View, operation, stands_alone, view_of
from nndsl.schedule.slices import Sliced
from nndsl.schedule.winograd import Stacked, Transform
from nndsl.tensor.bands import Banded, Pairing, Recall
from nndsl.tensor.builder import number_in
from nndsl.tensor.contractions import (
    Grouped,
    GroupedOuter,
    Lookup,
    Outer,
    Product,
    ScatterAdd,
    SparseOuter,
    SparseProduct,
)
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Transpose
from nndsl.tensor.program import Array, Extents, Tensor
from nndsl.tensor.reductions import AcrossChannels, Final, Sum
from nndsl.tensor.stencils import Paired

ONCE, NEVER = Axis(1, 0, 0), Axis(0, 0, 0)
DEPTH_BLOCK_BYTES = 24 * 1024
ORDER_BYTES = 8
MOST_FETCHED_BYTES = 4096


@dataclass
class Slots:
    """The operands of one step, numbered. Those that move with time are listed under the stage that reads them."""

    numbers: dict[tuple[object, ...], int] = field(default_factory=dict)
    fixed: list[Operand] = field(default_factory=list)


@dataclass
class StageWriter:
    """`extents` are those of one chunk. If `is_ordered`, examples are picked from the inputs through `EXTRA`."""

    stage: Stage
    geometry: Geometry
    extents: Extents
    in_scan: bool
    is_ordered: bool
    machine: Machine
    homes: Homes
    slots: Slots

    def __post_init__(self) -> None:
        self._tables, self._moving = self.homes.tables, list[Operand]()
        self.scratch_bytes = max(1, len(self.stage.sums)) * SUM_BYTES
        self._sums_written, self._finish = 0, finish_of(self.stage)

    def write(self) -> records.Stage:
        first, g = self.stage.tensors[0], self.geometry
        if isinstance(first.primitive, Banded):
            calls = [self._banded(first, first.primitive)]
        elif isinstance(first.primitive, Transform):
            accesses = [self._access(view_of(x), positions=False) for x in (*first.operands, first)]
            calls = [self._call(first, accesses, (), 0, self.homes.patterns.of(first))]
        elif stands_alone(first):
            calls = [self._move(first, number) for number in range(len(first.operands))]
        elif self.stage.row_by_row:
            calls = [self._lone_row()]
        else:
            calls = [self._sums(group) for group in self._groups()]
            calls += [] if self._finish else [self._equations()]
        tables = self._tables.records(calls), len(calls), self._tables.records(self._moving), len(self._moving)
        return records.Stage(*tables, g.outer, g.rows, g.block_rows, g.columns, g.block_columns)

    def _groups(self) -> Iterator[list[Tensor]]:
        most = MOST_PANELS // self.geometry.block_columns
        return (
            group[start : start + most] for group in grouped_sums(self.stage) for start in range(0, len(group), most)
        )

    def _sums(self, group: list[Tensor]) -> Call:
        result, self._sums_written = self._sums_written * SUM_BYTES, self._sums_written + len(group)
        tensor, views = group[0], [view_of(operand) for operand in group[0].operands]
        axes: Sequence[Axis] = ()
        match operation(tensor):
            case Product() as product:
                accesses = [self._access(views[0]), *(self._matrix(member.operands[1]) for member in group)]
                axes, details = self._product(product, views[0], len(group))
            case Outer() as outer:
                accesses, axes, details = self._outer(outer, views)
            case Stacked() as stacked:
                accesses, axes, details = self._stacked(stacked, *views)
            case Sum(time=time, batch=batch, positions=positions):
                accesses, axes, _ = self._summed(views, time, batch, positions)
                details = 0
            case ScatterAdd() | SparseOuter() as primitive:
                accesses, axes, _ = self._summed(views, views[0].base.type.time, True, True)
                details = self.homes.patterns.of(tensor) if isinstance(primitive, SparseOuter) else 0
            case AcrossChunks():
                across = Axis(self.homes.chunks.number, self.homes.of(views[0].base).chunk, 0)
                accesses, axes, details = [self._access(views[0])], (ONCE, ONCE, across), 0
            case Final():
                last = (self.extents.steps - 1) % (self.homes.of(views[0].base).ring or self.extents.steps)
                accesses, axes, details = [self._access(views[0], last)], (ONCE, ONCE, ONCE), 0
            case AcrossChannels():
                accesses, details = [self._access(views[0])], tensor.operands[0].type.channels
            case Lookup() | SparseProduct() as primitive:
                matrix = tensor.operands[1]
                accesses = [self._access(views[0], columns=False), self._matrix(matrix)]
                details = matrix.type.positions if isinstance(primitive, Lookup) else self.homes.patterns.of(tensor)
            case Paired(total=True):
                accesses, axes, innermost = self._summed(views, views[0].base.type.time, True, True)
                axes, details = axes[:2] if innermost == "position" else axes[1:], self.homes.patterns.of(tensor)
            case _:
                accesses = [self._access(view, positions=False) for view in views]
                axes, details = (ONCE, ONCE), self.homes.patterns.of(tensor)
        if self._finish:
            accesses += [self._matrix(self._finish.bias)] if self._finish.bias else []
            accesses, result = [*accesses, self._access(View(self.stage.stored[0]))], DIRECT
        return self._call(tensor, accesses, axes, result, details)

    def _lone_row(self) -> Call:
        words = [divide_up(self.stage.type.channels, self.machine.lanes)]
        for group in grouped_sums(self.stage):
            left = group[0].operands[0]
            words += [left.type.channels, *self._access(view_of(left))]
            words += [word for member in group for word in self._matrix(member.operands[1])]
        words += self._arguments(list_equations(self.stage))
        return Call(address_of(lone_row_kernel(self.stage, self.machine)), self._tables.words(words))

    def _product(self, product: Product, left: View, ports: int) -> tuple[Sequence[Axis], int]:
        by_position, by_channel = self._window_tables(left)
        if self.geometry.row_axis != "position":
            by_position = by_position[0] + np.arange(self.geometry.rows) * self._stride(left, self.geometry.row_axis)
        if isinstance(product, Sliced):
            return self._sliced(product, left, by_position, by_channel)
        by_channel = by_channel[_firsts(product)]
        is_folded = isinstance(product, Abreast)  # its lanes are joined after each stretch, so it cannot resume
        depth = Axis(len(by_channel), 0, self.machine.vector_bytes)
        return (ONCE, ONCE, depth), self._product_details(by_position, by_channel, ports, is_folded, _groups(product))

    def _sliced(self, product: Sliced, left: View, by_position: Array, by_channel: Array) -> tuple[Sequence[Axis], int]:
        by_slice = by_channel.reshape(-1, product.slices, left.base.type.channels // product.slices)
        slices = [
            records.Slice(offset, first, min(first + self.machine.lanes, (number + 1) * product.width))
            for number, offset in enumerate(by_slice[0, :, 0] - by_slice[0, 0, 0])
            for first in range(number * product.width, (number + 1) * product.width, self.machine.lanes)
        ]
        depth, table = Axis(by_slice[:, 0].size, 0, self.machine.vector_bytes), self._tables.records(slices)
        return (ONCE, ONCE, depth), self._product_details(
            by_position, by_slice[:, 0].ravel(), 1, False, len(slices), table
        )

    def _outer(self, outer: Outer, views: list[View]) -> tuple[list[Access], Sequence[Axis], int]:
        """The same tiles as a product's, with the two tables of its left operand exchanged."""
        by_position, by_channel = self._window_tables(views[0])
        accesses, axes, innermost = self._summed(views, views[0].base.type.time, True, True)
        if innermost != "position":
            by_position = by_position[0] + np.arange(axes[2].length) * axes[2].first_stride
        return (
            accesses,
            axes,
            self._product_details(by_channel[_firsts(outer)], by_position[: axes[2].length], 1, True, _groups(outer)),
        )

    def _stacked(self, stacked: Stacked, left: View, right: View) -> tuple[list[Access], Sequence[Axis], int]:
        """The tiles of all the chunk's examples lie at one distance from each other."""
        accesses = [self._access(view)._replace(row_stride=0) for view in (left, right)]
        count = self.extents.batch * left.base.type.positions // stacked.pitch
        tiles, channels = np.arange(count) * self._stride(left, "tile"), self._window_tables(left)[1]
        if isinstance(stacked.of, Product):
            depth, details = Axis(len(channels), 0, self.machine.vector_bytes), (tiles, channels, 1, False)
        else:
            depth, details = Axis(count, 0, self._stride(right, "tile")), (channels, tiles, 1, True)
        return accesses, (ONCE, ONCE, depth), self._product_details(*details)

    def _product_details(
        self, row_offsets: Array, depth_offsets: Array, ports: int, in_stretches: bool, groups: int = 1, slices: int = 0
    ) -> int:
        """The depth is cut so that a tile's weights stay in the first cache, where another tile will use them."""
        width = min(self.machine.widest_tile, self.geometry.block_columns * ports)
        depth, longest = max(1, len(depth_offsets)), DEPTH_BLOCK_BYTES // (width * self.machine.vector_bytes)
        is_cut = in_stretches or self.geometry.block_rows > self.machine.tile_height(width)
        pieces = divide_up(depth, longest) if is_cut else 1
        rows, depths = (self._tables.array(table.astype(np.int64)) for table in (row_offsets, depth_offsets))
        bias, rectifies = self._finish or Finish()
        details = rows, depths, divide_up(depth, pieces), in_stretches, ports, (ports + 1) * bool(bias), rectifies
        return self._tables.words(records.ProductDetails(*details, groups, slices))

    def _window_tables(self, view: View) -> tuple[Array, Array]:
        """The offset of each position, and of each channel, of a tensor as it is seen through its window."""
        layout, type_ = self.homes.of(view.base).layout, view.base.type
        origins, taps = (
            (view.window.origins, view.window.taps) if view.window else (np.arange(type_.positions), np.zeros(1, int))
        )
        by_channel = layout.offsets(taps[:, None], np.arange(type_.channels)).ravel()
        return origins * layout.position * self.machine.item_bytes, by_channel * self.machine.item_bytes

    def _summed(
        self, views: list[View], time: bool, batch: bool, positions: bool
    ) -> tuple[list[Access], list[Axis], AxisName]:
        """Three axes to sum along, and the name of the innermost. Steps at which an operand is zero are left out."""
        first = max(0, *(view.delay for view in views)) if time else 0
        steps = self.extents.steps + min(0, *(view.delay for view in views)) - first if time else 1
        places = len(views[-1].window.origins) if views[-1].window else views[-1].base.type.positions
        lengths: dict[AxisName, int] = {
            "time": steps,
            "batch": self.extents.batch if batch else 1,
            "position": places if positions else 1,
        }
        names: list[AxisName] = ["time", "batch", "position"]
        if lengths["position"] == 1:
            if all(self._stride(view, "time") == lengths["batch"] * self._stride(view, "batch") for view in views):
                lengths["time"], lengths["batch"] = 1, lengths["time"] * lengths["batch"]  # in the order of memory
            names = ["position", *sorted(names[:2], key=lengths.__getitem__)]
        axes = [Axis(lengths[name], self._stride(views[0], name), self._stride(views[-1], name)) for name in names]
        if steps <= 0:
            axes, first = [ONCE, NEVER, NEVER], 0
        accesses = [self._access(view, first if time else None, positions=not positions) for view in views]
        return accesses, axes, names[2]

    def _move(self, tensor: Tensor, operand: int) -> Call:
        source, target = view_of(tensor.operands[operand]), self._access(View(tensor))
        if isinstance(tensor.primitive, Transpose):
            return self._call(tensor, [self._matrix(source.base), target], (), 0, 0)
        details, home = self.homes.patterns.of(tensor)[operand], self.homes.of(source.base)
        order = Home(ABSOLUTE, self._tables.words([0]), home.layout)
        if self.is_ordered and isinstance(source.base.primitive, Input) and source.base.type.batch:
            order = Home(EXTRA, 0, home.layout, batch=ORDER_BYTES, chunk=ORDER_BYTES * self.homes.chunks.rows)
            details = details._replace(
                example_stride=home.batch, bytes_to_fetch=min(MOST_FETCHED_BYTES, home.time or home.batch)
            )
            home = home._replace(batch=0, chunk=0)
        accesses = [self._access(source, home=home), target, self._access(View(source.base), home=order)]
        details = details._replace(parts_shift=self.geometry.columns.bit_length() - 1)
        return self._call(tensor, [x._replace(column_stride=0) for x in accesses], (), 0, self._tables.words(details))

    def _banded(self, tensor: Tensor, primitive: Banded) -> Call:
        accesses, timings, width, room = [], [], 0, 0
        for index, operand in enumerate((tensor, *tensor.operands), -1):
            home = self.homes.of(operand)
            is_far = index in primitive.far or (index < 0 and isinstance(primitive, Recall))
            timings.append(records.Timing(home.time * is_far, home.ring - 1 if home.ring else -1))
            access = self._access(View(operand), home=home._replace(time=0) if is_far else home)
            if isinstance(primitive, Pairing):
                share = operand.type.channels // primitive.heads
                access = access._replace(column_stride=share * self.machine.item_bytes)
            accesses.append(access)
        if isinstance(primitive, Pairing):
            width = tensor.operands[1].type.channels // primitive.heads
            room = buffer_bytes(width, self.machine)
            self.scratch_bytes = len(BUFFERS) * room
        details = records.BandDetails(*primitive.band, self.extents.steps, self._tables.records(timings), width, room)
        return self._call(tensor, accesses, (), 0, self._tables.words(details))

    def _equations(self) -> Call:
        listing = list_equations(self.stage)
        kernel = Kernel("equations", self.machine, listing.kernel_settings())
        return Call(address_of(kernel), self._tables.words(self._arguments(listing)))

    def _arguments(self, listing: Listing) -> list[int]:
        words: list[int] = []
        for kind, tensor in listing.arguments:
            if kind == "number":
                words += struct.unpack("q", struct.pack("d", number_in(tensor)))
            else:
                words += self._access(view_of(tensor), columns=kind != "scalar")
        return words

    def _call(
        self, tensor: Tensor, accesses: Sequence[Access], axes: Sequence[Axis], result: int, details: int
    ) -> Call:
        operands = self._tables.records(accesses), len(accesses) - 1
        arguments = records.Sums(*operands, self._tables.records(axes), result, details)
        return Call(address_of(kernel_of(tensor, self.in_scan, self.machine)), self._tables.words(arguments))

    def _matrix(self, tensor: Tensor) -> Access:
        return self._access(View(tensor), positions=False)

    def _stride(self, view: View, axis: AxisName | None, home: Home | None = None) -> int:
        home = home or self.homes.of(view.base)
        position = home.layout.position * self.machine.item_bytes * (view.base.type.positions > 1)
        if axis in ("layer", "tile"):
            stacked, type_ = operation(self.stage.tensors[0]), view.base.type
            assert isinstance(stacked, Stacked)
            layer, tile = (1, stacked.pitch) if type_.batch else (type_.positions // stacked.layers, 1)
            return position * (layer if axis == "layer" else tile)
        return {"time": home.time, "batch": home.batch, "position": position, None: 0}[axis]

    def _access(
        self,
        view: View,
        from_step: int | None = None,
        positions: bool = True,
        columns: bool = True,
        home: Home | None = None,
    ) -> Access:
        """Follows the stage along its axes, but for `positions` or `columns` where the kernel finds its own way."""
        home = home or self.homes.of(view.base)
        moves = self.in_scan and bool(home.time)
        offset = home.offset + (0 if from_step is None else (from_step - view.delay) * home.time)
        ring_mask = home.ring - 1 if home.ring else -1
        place = home.space, offset, home.chunk, home.thread, home.time, view.delay, ring_mask
        key = *place, self.stage if moves else None
        if key not in self.slots.numbers:
            self.slots.numbers[key] = len(self.slots.numbers)
            (self._moving if moves else self.slots.fixed).append(Operand(self.slots.numbers[key], *place))
        axes = self.geometry.outer_axis, self.geometry.row_axis
        outer, row = (self._stride(view, axis, home) if positions or axis != "position" else 0 for axis in axes)
        return Access(self.slots.numbers[key], outer, row, home.layout.vector * self.machine.item_bytes * columns)


def _groups(product: Product | Outer) -> int:
    return product.groups if isinstance(product, Grouped | GroupedOuter) else 1


def _firsts(product: Product | Outer) -> Array | slice:
    """The channels of the left operand at which a tile's loads start."""
    return product.firsts.values if isinstance(product, Abreast | OuterAbreast) else slice(0, None, _groups(product))
