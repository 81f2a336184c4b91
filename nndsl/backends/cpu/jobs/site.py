"""One stage while its calls are being written: how its kernels reach each tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nndsl.backends.cpu.codegen import abi
from nndsl.backends.cpu.codegen.abi import MOTION_LANES, Access, Axis, Call, Motion, Operand
from nndsl.backends.cpu.jit import address_of
from nndsl.backends.cpu.jobs.blocking import AxisName, Blocking
from nndsl.backends.cpu.jobs.locations import Location, Locations
from nndsl.backends.cpu.jobs.selection import kernel_of
from nndsl.backends.cpu.target import Target
from nndsl.passes.primitives import Batched
from nndsl.schedule.plan import Stage, operation
from nndsl.tensor.program import Extents, Tensor
from nndsl.tensor.views import View


@dataclass
class Slots:
    """The addresses that the runner works out for a step. One that moves with time has a slot in each stage."""

    numbers: dict[tuple[object, ...], int] = field(default_factory=dict)
    fixed: list[Operand] = field(default_factory=list)
    count: int = 0

    def reserve(self, count: int) -> int:
        self.count += count
        return self.count - count


@dataclass
class Site:
    """`extents` are those of one chunk. `moving` gathers the operands that move with time."""

    stage: Stage
    blocking: Blocking
    extents: Extents
    in_scan: bool
    target: Target
    locations: Locations
    slots: Slots
    moving: list[Motion] = field(default_factory=list)

    def access(
        self,
        view: View,
        from_step: int | None = None,
        positions: bool = True,
        columns: bool = True,
        location: Location | None = None,
    ) -> Access:
        """Follows the stage along its axes, but for `positions` or `columns` where the kernel finds its own way."""
        location = location or self.locations.of(view.base)
        moves = self.in_scan and bool(location.time)
        offset = location.offset + (0 if from_step is None else (from_step - view.delay) * location.time)
        ring_mask = location.ring - 1 if location.ring else -1
        place, motion = (
            (location.space, offset, location.chunk, location.thread),
            (location.time, view.delay, ring_mask),
        )
        key = *place, *motion, self.stage if moves else None
        if key not in self.slots.numbers:
            if moves:
                slot = (
                    self.moving[-1].slot + 1
                    if len(self.moving) % MOTION_LANES
                    else self.slots.reserve(2 * MOTION_LANES)
                )
                self.moving.append(Motion(slot, *motion))
            self.slots.numbers[key] = slot = slot if moves else self.slots.reserve(1)
            self.slots.fixed.append(Operand(slot + MOTION_LANES * moves, *place))
        axes = self.blocking.outer_axis, self.blocking.row_axis
        outer, row = (self.stride(view, axis, location) if positions or axis != "position" else 0 for axis in axes)
        column = location.layout.vector * self.target.item_bytes if columns and view.base.type.channels > 1 else 0
        return Access(self.slots.numbers[key], outer, row, column)

    def motions(self) -> tuple[int, int]:
        """The table, and how many entries it has."""
        rows = np.array([*self.moving, *[Motion(0, 0, 0, 0)] * (-len(self.moving) % MOTION_LANES)], np.int64)
        entries = rows.reshape(-1, MOTION_LANES, len(Motion._fields)).swapaxes(1, 2)
        return self.locations.tables.array(np.ascontiguousarray(entries)) if self.moving else 0, len(entries)

    def matrix(self, tensor: Tensor) -> Access:
        return self.access(View(tensor), positions=False)

    def stride(self, view: View, axis: AxisName | None, location: Location | None = None) -> int:
        location = location or self.locations.of(view.base)
        position = location.layout.position * self.target.item_bytes * (view.base.type.positions > 1)
        if axis in ("layer", "tile"):
            batched, type_ = operation(self.stage.tensors[0]), view.base.type
            assert isinstance(batched, Batched)
            layer, tile = (1, batched.pitch) if type_.batch else (type_.positions // batched.layers, 1)
            return position * (layer if axis == "layer" else tile)
        return {"time": location.time, "batch": location.batch, "position": position, None: 0}[axis]

    def call(self, tensor: Tensor, accesses: Sequence[Access], axes: Sequence[Axis], result: int, details: int) -> Call:
        operands = self.locations.tables.records(accesses), len(accesses) - 1
        arguments = abi.KernelArguments(*operands, self.locations.tables.records(axes), result, details)
        return Call(
            address_of(kernel_of(self.stage, tensor, self.in_scan, self.target)),
            self.locations.tables.words(arguments),
        )
