"""Where one stage of a job stands, and how its kernels reach each tensor from there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nndsl.backends.cpu import records
from nndsl.backends.cpu.cache import address_of
from nndsl.backends.cpu.choice import kernel_of
from nndsl.backends.cpu.geometry import AxisName, Geometry
from nndsl.backends.cpu.machine import Machine
from nndsl.backends.cpu.operands import Home, Homes
from nndsl.backends.cpu.records import ABREAST, Access, Axis, Call, Motion, Operand
from nndsl.passes.primitives import Batched
from nndsl.schedule.plan import Stage, operation
from nndsl.tensor.program import Extents, Tensor
from nndsl.tensor.views import View


@dataclass
class Slots:
    """The operands of one step, numbered. Those that move with time have a slot for each stage that reads them."""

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
    geometry: Geometry
    extents: Extents
    in_scan: bool
    machine: Machine
    homes: Homes
    slots: Slots
    moving: list[Motion] = field(default_factory=list)

    def access(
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
        place, motion = (home.space, offset, home.chunk, home.thread), (home.time, view.delay, ring_mask)
        key = *place, *motion, self.stage if moves else None
        if key not in self.slots.numbers:
            if moves:
                slot = self.moving[-1].slot + 1 if len(self.moving) % ABREAST else self.slots.reserve(2 * ABREAST)
                self.moving.append(Motion(slot, *motion))
            self.slots.numbers[key] = slot = slot if moves else self.slots.reserve(1)
            self.slots.fixed.append(Operand(slot + ABREAST * moves, *place))
        axes = self.geometry.outer_axis, self.geometry.row_axis
        outer, row = (self.stride(view, axis, home) if positions or axis != "position" else 0 for axis in axes)
        column = home.layout.vector * self.machine.item_bytes if columns and view.base.type.channels > 1 else 0
        return Access(self.slots.numbers[key], outer, row, column)

    def motions(self) -> tuple[int, int]:
        """The table, and how many entries it has."""
        rows = np.array([*self.moving, *[Motion(0, 0, 0, 0)] * (-len(self.moving) % ABREAST)], np.int64)
        entries = rows.reshape(-1, ABREAST, len(Motion._fields)).swapaxes(1, 2)
        return self.homes.tables.array(np.ascontiguousarray(entries)) if self.moving else 0, len(entries)

    def matrix(self, tensor: Tensor) -> Access:
        return self.access(View(tensor), positions=False)

    def stride(self, view: View, axis: AxisName | None, home: Home | None = None) -> int:
        home = home or self.homes.of(view.base)
        position = home.layout.position * self.machine.item_bytes * (view.base.type.positions > 1)
        if axis in ("layer", "tile"):
            stacked, type_ = operation(self.stage.tensors[0]), view.base.type
            assert isinstance(stacked, Batched)
            layer, tile = (1, stacked.pitch) if type_.batch else (type_.positions // stacked.layers, 1)
            return position * (layer if axis == "layer" else tile)
        return {"time": home.time, "batch": home.batch, "position": position, None: 0}[axis]

    def call(self, tensor: Tensor, accesses: Sequence[Access], axes: Sequence[Axis], result: int, details: int) -> Call:
        operands = self.homes.tables.records(accesses), len(accesses) - 1
        arguments = records.Sums(*operands, self.homes.tables.records(axes), result, details)
        return Call(
            address_of(kernel_of(self.stage, tensor, self.in_scan, self.machine)), self.homes.tables.words(arguments)
        )
