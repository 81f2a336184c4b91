"""Addressing: where each tensor of a job lies, and how the kernels of one stage reach it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen.abi import Access, SumAxes, SumAxis
from nndsl.backends.cpu.jobs.blocking import AxisName, Blocking
from nndsl.backends.cpu.jobs.image import Address, Region, Tables
from nndsl.backends.cpu.jobs.static_tables import StaticTables
from nndsl.backends.cpu.kernels.runner import ABSOLUTE, MOTION_LANES, Motion, OperandRecord
from nndsl.backends.cpu.target import Target
from nndsl.passes.layout import Layout, layout_of
from nndsl.passes.primitives import Batched, CopyOut, StoreOut, Update
from nndsl.schedule.costs import Chunks
from nndsl.schedule.memory import MemoryPlan
from nndsl.schedule.plan import Stage, operation
from nndsl.tensor.leaves import Extent, Input, Iota, Variable
from nndsl.tensor.program import Extents, Tensor
from nndsl.tensor.reductions import Sum
from nndsl.tensor.views import View


class Location(NamedTuple):
    """A tensor's start and its strides, in bytes; and how one step of one example is laid out."""

    start: Address
    layout: Layout
    time: int = 0
    batch: int = 0
    chunk: int = 0
    thread: int = 0
    ring: int | None = None

    @property
    def ring_mask(self) -> int:
        return self.ring - 1 if self.ring else -1


@dataclass
class Locations:
    tables: Tables
    static: StaticTables
    memory: MemoryPlan
    extents: Extents
    chunks: Chunks
    variables: Mapping[str, Region]
    spaces: Mapping[Tensor, int]  # of the caller's arrays
    starts: Mapping[str, Address]  # of each storage class
    thread_stride: int  # of the local one
    _found: dict[Tensor, Location] = field(default_factory=dict)

    def of(self, tensor: Tensor) -> Location:
        if tensor not in self._found:
            self._found[tensor] = self._find(tensor)
        return self._found[tensor]

    def _find(self, tensor: Tensor) -> Location:
        tables = self.tables
        dtype = self.static.dtype
        item = dtype.itemsize
        layout = layout_of(tensor, self.static.target.lanes)
        if place := self.memory.allocations.get(tensor):
            thread = self.thread_stride if place.storage == "local" else 0
            start = self.starts[place.storage].plus(place.offset * item)
            start = tables.bounded(tensor, start, place.size * item, is_padded=True, stride=thread)
            strides = place.time * item, place.example * item, place.chunk * item, tables.thread_stride(thread)
            return Location(start, layout, *strides, place.ring)
        match tensor.primitive:
            case Variable(name=name) | Update(name=name):
                return Location(tables.pointer(self.variables[name]), layout)
            case Input() | CopyOut() | StoreOut():
                time = layout.size * item * tensor.type.time
                example = (time * self.extents.steps or layout.size * item) * tensor.type.batch
                return Location(Address(self.spaces[tensor]), layout, time, example, example * self.chunks.rows)
            case Iota(axis="time"):
                return Location(tables.array(np.arange(self.extents.steps, dtype=dtype)), layout, time=item)
            case Iota():
                numbers = tables.array(np.arange(self.extents.batch, dtype=dtype))
                return Location(numbers, layout, batch=item, chunk=item * self.chunks.rows)
            case Extent() as extent:
                return Location(tables.array(extent.evaluate(self.extents).astype(dtype)), layout)
        return Location(tables.pointer(self.static.of(tensor)), layout)


@dataclass
class Slots:
    """The addresses that the runner works out for a step. One that moves with time has a slot in each stage."""

    numbers: dict[tuple[object, ...], int] = field(default_factory=dict)
    operands: list[OperandRecord] = field(default_factory=list)
    count: int = 0

    def reserve(self, count: int) -> int:
        self.count += count
        return self.count - count


@dataclass
class CallSite:
    """One stage of a job, while its kernel calls are being written. `extents` are those of one chunk."""

    stage: Stage
    blocking: Blocking
    extents: Extents
    in_scan: bool
    target: Target
    locations: Locations
    slots: Slots
    motions: list[Motion] = field(default_factory=list)

    def access(
        self, view: View, from_step: int | None = None, positions: bool = True, location: Location | None = None
    ) -> Access:
        """Follows the stage along its axes; but not along `positions`, where the kernel finds its own way."""
        location = location or self.locations.of(view.base)
        start = location.start if from_step is None else location.start.plus((from_step - view.delay) * location.time)
        axes = self.blocking.outer_axis, self.blocking.row_axis
        outer, row = (self.stride(view, axis, location) if positions or axis != "position" else 0 for axis in axes)
        column = location.layout.vector * self.target.item_bytes if view.base.type.channels > 1 else 0
        return Access(self._slot(start, location, view.delay), outer, row, column)

    def matrix(self, tensor: Tensor) -> Access:
        return self.access(View(tensor), positions=False)

    def stride(self, view: View, axis: AxisName | None, location: Location | None = None) -> int:
        location = location or self.locations.of(view.base)
        type_ = view.base.type
        position = location.layout.position * self.target.item_bytes * (type_.positions > 1)
        if axis in ("layer", "tile"):
            batched = operation(self.stage.tensors[0])
            assert isinstance(batched, Batched)
            layer, tile = (1, batched.pitch) if type_.batch else (type_.positions // batched.layers, 1)
            return position * (layer if axis == "layer" else tile)
        return {"time": location.time, "batch": location.batch, "position": position, None: 0}[axis]

    def summed(self, views: list[View], over: Sum | None = None) -> tuple[list[Access], SumAxes, AxisName]:
        """The operands of a sum, its axes, and the name of the innermost.

        By default it is over all rows, as a weight's gradient is. It leaves out steps where a delayed operand is zero.
        """
        time, batch, positions = (
            (over.time, over.batch, over.positions) if over else (views[0].base.type.time, True, True)
        )
        first = max(0, *(view.delay for view in views)) if time else 0
        steps = self.extents.steps + min(0, *(view.delay for view in views)) - first if time else 1
        places = len(views[-1].window.origins) if views[-1].window else views[-1].base.type.positions
        names: list[AxisName] = ["time", "batch", "position"]
        lengths = dict(zip(names, (steps, self.extents.batch if batch else 1, places if positions else 1), strict=True))
        if lengths["position"] == 1:  # then the longer of the other two goes inside, or both if memory is in that order
            if all(self.stride(view, "time") == lengths["batch"] * self.stride(view, "batch") for view in views):
                lengths["batch"] *= lengths["time"]
                lengths["time"] = 1
            names = ["position", *sorted(names[:2], key=lengths.__getitem__)]
        axes = SumAxes(*(SumAxis(lengths[x], self.stride(views[0], x), self.stride(views[-1], x)) for x in names))
        if steps <= 0:
            axes = SumAxes(middle=SumAxis(0), inner=SumAxis(0))
            first = 0
        return [self.access(view, first if time else None, positions=not positions) for view in views], axes, names[2]

    def _slot(self, start: Address, location: Location, delay: int) -> int:
        moves = self.in_scan and bool(location.time)
        motion = location.time, delay, location.ring_mask
        key = start, location.chunk, location.thread, motion, self.stage if moves else None
        if key not in self.slots.numbers:
            if moves and len(self.motions) % MOTION_LANES:
                slot = self.motions[-1].slot + 1
            else:
                slot = self.slots.reserve(2 * MOTION_LANES if moves else 1)
            self.motions += [Motion(slot, *motion)] if moves else []
            self.slots.numbers[key] = slot
            space = start.region if isinstance(start.region, int) else ABSOLUTE
            first = slot + MOTION_LANES * moves
            self.slots.operands.append(OperandRecord(first, space, start, location.chunk, location.thread))
        return self.slots.numbers[key]
