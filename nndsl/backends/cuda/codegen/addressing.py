"""How a kernel addresses tensors.

A tensor is dense and unpadded, in the order time, batch, positions, channels. The caller's arrays have the batch
before time. A *row* is the channels at one step, example and position.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nndsl.backends.cuda.codegen.ir import INTEGERS, REALS, SHARED, ZERO, Expr, Expression, call, equal, select
from nndsl.backends.cuda.codegen.writer import DeviceProperties, KernelWriter
from nndsl.passes.primitives import CopyOut, PartialSum, Restore
from nndsl.tensor.leaves import Extent, Input, Iota, Scalar
from nndsl.tensor.program import Extents, Tensor, Type
from nndsl.tensor.views import View, view_of

STEP_COUNTERS = 2  # the integers before the shuffled rows in the argument `order`; see `launches._count_steps`


@dataclass(frozen=True)
class Variant:
    """What a program's kernels are specialized for."""

    device: DeviceProperties
    dtype: str
    extents: Extents  # of the largest call
    streaming: bool = False
    repeats: bool = False  # whether calls are steps of training, which pick their batch on the device
    has_cublas: bool = False

    @property
    def itemsize(self) -> int:
        return int(np.dtype(self.dtype).itemsize)


class Coord(NamedTuple):
    """An element's step `t`, example `b`, position `p` and channel `c`. In a partial sum, `b` is the split-K chunk.

    `flat` has the row's linear index, after the axes for which that is valid. Where it serves, the divisions that
    gave the coordinates are dead code. In a chain, `local` numbers the example among those of the thread block.
    """

    t: Expr = 0
    b: Expr = 0
    p: Expr = 0
    c: Expr = 0
    flat: tuple[tuple[int, ...], Expr] | None = None
    local: Expr | None = None

    def moved(self, **axes: Expr) -> Coord:
        """The same channel of another row."""
        return self._replace(**axes, flat=None, local=self.local if axes.keys() == {"p"} else None)


class Row(NamedTuple):
    """A row that lies in `memory` from `start` on, or is one `value` throughout. It reads as 0 unless it `exists`."""

    start: Expr = 0
    exists: Expr = True
    value: Expression | None = None
    memory: Expression = REALS

    def at(self, offset: Expr, is_valid: Expr = True) -> Expr:
        """The load is unconditional and its result is masked, so even an invalid offset must be in bounds."""
        value = self.memory[self.start + offset] if self.value is None else self.value
        return select(self.exists & is_valid, value, ZERO)


class RowRange(NamedTuple):
    """The rows that a stage's tiles cover: their number, the coordinates of each, and whether they span time."""

    end: Expr
    coord: Callable[[Expr], Coord]
    spans_time: bool = False


def is_external(tensor: Tensor) -> bool:
    return isinstance(tensor.primitive, Input | CopyOut)


def elements(type_: Type, extents: Extents) -> int:
    return math.prod(extents.of(type_))


class StageWriter(KernelWriter):
    """A writer that loads and stores tensors by coordinates."""

    def __init__(self, variant: Variant, rings: Collection[Tensor], chunks: Mapping[Tensor, int]) -> None:
        super().__init__(variant.device.threads, variant.dtype)
        self.variant = variant
        self.rings = set(rings)  # the tensors that may lie in a ring buffer of their last steps
        self.chunks = chunks  # the split-K factor of each partial sum
        self.cached: dict[tuple[Tensor, int], Expr] = {}  # by delay, where the block's rows are in shared memory
        self.checkpointed: Mapping[Tensor, int] = {}  # as in the `Plan`
        self.direction = 0  # of the scan that is being written
        self.training_step: Expr | None = None
        self.steps = 1 if variant.extents.steps == 1 else self.argument("steps")
        self.batch = 1 if variant.extents.batch == 1 else self.argument("batch")
        self.clock = self.argument("clock") if variant.streaming else 0  # a stream's past has negative steps

    def row_count(self, type_: Type) -> Expr:
        return self.let((self.steps if type_.time else 1) * (self.batch if type_.batch else 1) * type_.positions)

    def coord(self, row: Expr, type_: Type, step: Expr | None = None) -> Coord:
        """Delinearizes the index of a row in such a tensor, or in one `step` of it."""
        if not (type_.time or type_.batch):
            return Coord(p=row if type_.positions > 1 else 0)
        rest, p = self.divmod(row, type_.positions)
        if step is not None and type_.time:
            return Coord(step, rest, p)
        examples = self.batch if type_.batch else 1
        t, b = self.divmod(rest, examples) if type_.time and self.steps != 1 else (0, rest)
        return Coord(t, b, p, flat=(type_[:3], row))

    def row(self, operand: Tensor | View, at: Coord) -> Row:
        """Finds an operand's row, through any delay or window, and in shared memory if it is cached there."""
        base, delay, window = view_of(operand) if isinstance(operand, Tensor) else operand
        match base.primitive:
            case Scalar(value=value):
                return Row(value=self.argument("scalar", (base, value)))
            case Iota(axis=axis):
                return Row(value=call("real", at.t if axis == "time" else at.b))
            case Extent(axis=axis):
                return Row(value=call("real", self.steps if axis == "time" else self.batch))
        if window:
            at = at.moved(p=self.let(self.look_up(window.origins, at.p)))
        if (start := self._shared_start(base, delay, at)) is not None:
            return Row(start, memory=SHARED)
        if not delay:
            return Row(self._global_start(base, at))
        then = self.let(at.t - delay if delay > 0 else at.t + abs(delay))
        exists = self.let(then >= -self.clock if delay > 0 else then < self.steps)
        return Row(self._global_start(base, at.moved(t=self.let(select(exists, then, at.t)))), exists)

    def offset(self, tensor: Tensor, channel: Expr) -> Expr:
        """A channel's distance from the start of its row. Through a window it comes from a table: implicit im2col."""
        base, _, window = view_of(tensor)
        if window is None:
            return channel if base.type.channels > 1 else 0
        offsets = np.add.outer(window.taps * base.type.channels, np.arange(base.type.channels))
        return self.let(self.look_up(offsets, channel))

    def read(self, tensor: Tensor, at: Coord) -> Expr:
        return self.let(self.row(tensor, at).at(self.offset(tensor, at.c)))

    def read_vector(self, row: Row, offset: Expr, count: int, is_valid: Expr = True) -> list[Expr]:
        if count == 1 or row.value is not None:
            return [self.let(row.at(offset, is_valid))] * count
        lanes = self.load_vector(row.memory, row.start + offset, count)
        return [self.let(select(row.exists & is_valid, lane, ZERO)) for lane in lanes]

    def store(self, at: Coord, values: Mapping[Tensor, Expr]) -> None:
        """Writes through to global memory. The cached copies come first, since the next stage waits for those alone."""
        for tensor, value in values.items():
            if (start := self._shared_start(tensor, 0, at)) is not None:
                self.assign(SHARED[start + at.c], value)
        for tensor, value in values.items():
            place = tensor.operands[1] if isinstance(tensor.primitive, Restore) else tensor
            self.assign(REALS[self._global_start(place, at) + at.c], value)

    def _shared_start(self, tensor: Tensor, delay: int, at: Coord) -> Expr | None:
        if at.local is None or (tensor, delay) not in self.cached:
            return None
        return self.let(self.cached[tensor, delay] + _row_index(tensor.type, at.local, at) * tensor.type.channels)

    def _global_start(self, tensor: Tensor, at: Coord) -> Expr:
        type_ = tensor.type._replace(batch=True) if isinstance(tensor.primitive, PartialSum) else tensor.type
        example = at.b if type_.batch else 0
        is_linear = True  # whether rows lie in the order that `flat` counts
        if self.training_step is not None and is_external(tensor):
            # The caller's array holds all steps of training, so it may need 64-bit offsets. Inputs are shuffled.
            example = self.let(self.training_step * (self.batch if type_.batch else 1) + example)
            if type_.batch and isinstance(tensor.primitive, Input):
                example = INTEGERS[self.argument("order") + example + STEP_COUNTERS]
            example = self.let(call("wide", example))
            is_linear = False
        if type_.time and is_external(tensor):
            example = example * self.steps + at.t
            is_linear = False
        elif tensor in self.checkpointed:  # it keeps its current segment, and then the last step of each
            done = self.let(at.t if self.checkpointed[tensor] > 0 else self.steps - 1 - at.t)
            last = self.argument("segment_mask")
            checkpoint = last + call(">>", done, self.argument("segment_shift"))
            example = select(equal(done & last, last), checkpoint, done & last) * self.batch + example
            is_linear = False
        elif type_.time and tensor in self.rings:
            example = ((at.t + self.clock) & self.argument("ring_mask", tensor)) * self.batch + example
            is_linear = False
        elif type_.time:
            example = at.t * self.batch + example
        row = at.flat[1] if is_linear and at.flat and at.flat[0] == type_[:3] else _row_index(type_, example, at)
        return self.let(self.argument("tensor", tensor) + row * type_.channels)


def _row_index(type_: Type, example: Expr, at: Coord) -> Expr:
    return example * type_.positions + at.p if type_.positions > 1 else example
