"""Addressing: where each tensor of a job lies, and how the kernels of one stage reach it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen.abi import DIRECT, Access, Destination, SumAxes, SumAxis
from nndsl.backends.cpu.codegen.records import CACHE_LINE, Region, table
from nndsl.backends.cpu.jobs.blocking import AxisName, Blocking
from nndsl.backends.cpu.jobs.image import Address, ImageWriter
from nndsl.backends.cpu.kernels.runner import ABSOLUTE, CHECKPOINTED, FIRST_ARRAY, MOTION_LANES, Motion, OperandRecord
from nndsl.backends.cpu.store import packed_copy
from nndsl.backends.cpu.target import Target
from nndsl.passes.layout import Layout, layout_of
from nndsl.passes.primitives import Batched, CopyOut, StoreOut, Update
from nndsl.schedule.costs import Chunks
from nndsl.schedule.event_scans import band_units
from nndsl.schedule.memory import MemoryPlan
from nndsl.schedule.plan import Stage, operation
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.leaves import Constant, Extent, Input, Iota, Variable
from nndsl.tensor.program import Extents, Program, Tensor
from nndsl.tensor.reductions import Sum
from nndsl.tensor.views import View


class JobTemplate:
    """All that the jobs of one program have in common. `arrays` are the inputs and outputs, in the caller's order.

    If it is `streaming` and the program `counts_steps`, the first array has the number of each step of the call.

    `once(make, *given)` remembers `make(*given, target)`, for what no batch size or length changes: the choice of
    kernels, and their constant tables.
    """

    def __init__(self, target: Target, program: Program, inputs: Sequence[str], streaming: bool) -> None:
        self.target = target
        self.streaming = streaming
        numbers = [x for x in program.tensors if streaming and x.primitive == Iota("time")]
        self.weight_count = sum(x.type.size for x in program.tensors if isinstance(x.primitive, Variable))
        self.counts_steps = bool(numbers)
        self.arrays = [*numbers, *map(program.inputs.get, inputs), *(x.tensor for x in program.outputs.values())]
        self.once: Callable[..., Any] = cache(lambda make, *given: make(*given, target))


class Location(NamedTuple):
    """A tensor's start and its strides, in bytes; and how one step of one example is laid out."""

    start: Address
    layout: Layout
    time: int = 0
    batch: int = 0
    chunk: int = 0
    thread: int = 0
    ring: int = 0  # the steps in its ring buffer, a power of two; 0 if it keeps them all
    checkpointed: int = 0  # as in its `Allocation`


@dataclass(eq=False)
class Locations(dict[Tensor, Location]):
    """Where each tensor of one job lies, found when it is first asked for."""

    template: JobTemplate
    writer: ImageWriter
    memory: MemoryPlan
    extents: Extents
    length: int  # the steps of the caller's arrays
    chunks: Chunks
    starts: Mapping[str, Address]  # of each storage class
    thread_stride: int  # of the local one
    is_ordered: bool  # whether examples are picked from the inputs through the order in `EXTRA`
    is_ragged: bool  # whether each chunk stops at the length that `EXTRA` has for its first row

    def __missing__(self, tensor: Tensor) -> Location:
        return self.setdefault(tensor, self._find(tensor, self.writer, self.template.target))

    def _find(self, tensor: Tensor, writer: ImageWriter, target: Target) -> Location:
        item = target.item_bytes
        if place := self.memory.allocations.get(tensor):
            thread = self.thread_stride if place.storage == "local" else 0
            start = self.starts[place.storage].plus(place.offset * item)
            start = writer.bounded(tensor, start, place.size * item, is_padded=True, stride=thread)
            strides = place.time * item, place.example * item, place.chunk * item, writer.thread_stride(thread)
            return Location(start, place.layout, *strides, place.ring or 0, place.checkpointed)
        layout = layout_of(tensor, target.lanes)
        match tensor.primitive:
            case Variable(name=name) | Update(name=name):
                return Location(writer.bounded(f"`{name}`", Address(name), layout.size * item, is_padded=True), layout)
            case Input() | CopyOut() | StoreOut():
                start = Address(FIRST_ARRAY + self.template.arrays.index(tensor))
                time = layout.size * item * tensor.type.time
                example = (time * self.length or layout.size * item) * tensor.type.batch
                return Location(start, layout, time, example, example * self.chunks.rows)
            case Iota(axis="time") if self.template.streaming:
                return Location(Address(FIRST_ARRAY), layout, time=item)
            case Iota(axis="time"):
                return Location(writer.array(np.arange(self.extents.steps, dtype=target.dtype)), layout, time=item)
            case Iota():
                numbers = writer.array(np.arange(self.extents.batch, dtype=target.dtype))
                return Location(numbers, layout, batch=item, chunk=item * self.chunks.rows)
            case Extent() as extent:
                return Location(writer.array(extent.evaluate(self.extents).astype(target.dtype)), layout)
        return Location(writer.pointer(self.template.once(_constant, tensor)), layout)


def _constant(tensor: Tensor, target: Target) -> Region:
    if isinstance(tensor.primitive, Constant):
        values = packed_copy(tensor.primitive.table.values.astype(target.dtype), target.lanes)
        return table(np.pad(values.ravel(), (0, target.lanes)))  # a nest's last vector reads on past the last row
    return table(np.full(target.lanes, scalar_value(tensor), target.dtype))


@dataclass
class Slots:
    """The addresses that the runner works out for a step. One that moves with time has a slot in each stage."""

    numbers: dict[tuple[object, ...], int] = field(default_factory=dict)
    operands: list[OperandRecord] = field(default_factory=list)
    count: int = 0


@dataclass
class CallSite:
    """One stage of a job, while its kernel calls are being written. `extents` are those of one chunk."""

    stage: Stage
    blocking: Blocking
    extents: Extents
    direction: int
    locations: Locations
    slots: Slots
    flat_rows: int = 0  # if its rows are all steps of a chunk, the rows of each step; `extents` then have one step

    def __post_init__(self) -> None:
        self.in_scan = bool(self.direction)
        self.first_time = self.extents.steps - 1 if self.direction < 0 else 0
        self.target = self.locations.template.target
        self.once = self.locations.template.once
        self.sum_bytes = self.target.sum_bytes
        if band_units(self.stage):  # a line apart, against set conflicts
            self.sum_bytes = (
                self.blocking.block_rows * self.blocking.block_columns * self.target.vector_bytes + CACHE_LINE
            )
        self.motions: list[Motion] = []
        self.scratch_bytes = self.target.vector_bytes  # for Winograd's discarded stores; a writer may ask for more

    def access(
        self, view: View, from_step: int | None = None, positions: bool = True, location: Location | None = None
    ) -> Access:
        """Follows the stage along its axes; but not along `positions`, where the kernel finds its own way."""
        location = location or self.locations[view.base]
        start = location.start if from_step is None else location.start.plus((from_step - view.delay) * location.time)
        outer_axis, row_axis, *_ = self.blocking
        row = self.stride(view, row_axis, location) if positions or row_axis != "position" else 0
        column = location.layout.vector * self.target.item_bytes if view.base.type.channels > 1 else 0
        return Access(self._slot(start, location, view.delay), self.stride(view, outer_axis, location), row, column)

    def row_start(self, view: View, location: Location | None = None) -> Access:
        """For a kernel that finds its own way along the channels."""
        return self.access(view, location=location)._replace(column_stride=0)

    def matrix(self, tensor: Tensor) -> Access:
        return self.access(View(tensor), positions=False)

    def destination(self, number: int, is_direct: bool) -> Destination:
        """Where the stage's sum with that number goes."""
        if is_direct:
            return Destination(DIRECT, self.access(View(self.stage.stored[0])))
        return Destination(number * self.sum_bytes)

    def stride(self, view: View, axis: AxisName | None, location: Location | None = None) -> int:
        location = location or self.locations[view.base]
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
        over = over or Sum(views[0].base.type.time, batch=True, positions=True)
        delays = [0, *(view.delay for view in views)]
        first = max(delays) if over.time else 0
        places = len(views[-1].window.origins) if views[-1].window else views[-1].base.type.positions
        steps = self.extents.steps + min(delays) - first if over.time else 1
        batch = self.extents.batch if over.batch else 1
        lengths: dict[AxisName, int] = {"time": steps, "batch": batch, "position": places if over.positions else 1}
        names = list(lengths)
        if lengths["position"] == 1:  # then the longer of the other two goes inside, or both if memory is in that order
            if all(self.stride(view, "time") == batch * self.stride(view, "batch") for view in views):
                lengths.update({"time": 1, "batch": batch * steps})
            names = ["position", *sorted(names[:2], key=lengths.__getitem__)]
        axes = SumAxes(*(SumAxis(lengths[x], self.stride(views[0], x), self.stride(views[-1], x)) for x in names))
        if steps <= 0:
            axes = SumAxes(middle=SumAxis(0), inner=SumAxis(0))
            first = 0
        accesses = [self.access(view, first if over.time else None, positions=not over.positions) for view in views]
        return accesses, axes, names[2]

    def _slot(self, start: Address, location: Location, delay: int) -> int:
        """Slots that move with time come in groups of `MOTION_LANES`, each with as many more for their first steps."""
        slots = self.slots
        moves = self.in_scan and bool(location.time)
        motion = location.time, delay, CHECKPOINTED.get(location.checkpointed, location.ring - 1)
        key = start, location.chunk, location.thread, motion, self.stage if moves else None
        if key not in slots.numbers:
            if moves and len(self.motions) % MOTION_LANES:
                slot = self.motions[-1].slot + 1
            else:
                slot = slots.count
                slots.count += 2 * MOTION_LANES if moves else 1
            slots.numbers[key] = slot
            if moves:
                self.motions.append(Motion(slot, *motion))
                slot += MOTION_LANES
            space = start.region if isinstance(start.region, int) else ABSOLUTE
            slots.operands.append(OperandRecord(slot, space, start, location.chunk, location.thread))
        return slots.numbers[key]
