"""How a kernel reaches a tensor. Nothing is padded: time, batch, positions and channels, in that order.

The caller's arrays have the batch before time.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nndsl.backends.cuda.codegen.source import Geometry, Source, plus, times
from nndsl.passes.primitives import CopyOut, PartialSum
from nndsl.tensor.leaves import Extent, Input, Iota, Scalar
from nndsl.tensor.program import Extents, Tensor, Type
from nndsl.tensor.views import View, view_of

COUNTERS = 2
"""The order of the rows begins with room for the count of training steps, twice over."""


@dataclass(frozen=True)
class Specialization:
    """What kernels are made for: calls of at most these `extents`. If `repeats`, those are steps of training."""

    geometry: Geometry
    dtype: str
    extents: Extents
    streaming: bool = False
    repeats: bool = False
    has_cublas: bool = False

    @property
    def item(self) -> int:
        return int(np.dtype(self.dtype).itemsize)


class Point(NamedTuple):
    """A step, an example, a position and a channel. In a sum by chunks, the chunk stands for the example.

    `flat` is the number of the row, in a tensor with those axes. Where it serves, the others need no division.
    In a chain, `own` numbers this step of this example among those of the block.
    """

    t: str = "0"
    b: str = "0"
    p: str = "0"
    c: str = "0"
    flat: tuple[tuple[int, ...], str] | None = None
    own: str | None = None

    def moved(self, t: str | None = None, b: str | None = None, p: str | None = None) -> Point:
        return Point(t or self.t, b or self.b, p or self.p, self.c, None, None if t or b else self.own)


@dataclass(frozen=True)
class Row:
    """The channels at one point: from `start` in a `memory`, or all one `value`. They are zero unless `exists`."""

    start: str = "0"
    exists: str | None = None
    value: str | None = None
    memory: str = "f"

    def at(self, offset: str, is_wanted: str | None = None) -> str:
        """Memory is read even where the result is zero, so the offset must be a valid one."""
        return self.masked(self.value or f"{self.memory}[{plus(self.start, offset)}]", is_wanted)

    def masked(self, value: str, is_wanted: str | None) -> str:
        tests = " & ".join(f"({test})" for test in (self.exists, is_wanted) if test)
        return f"select({tests}, {value}, zero)" if tests else value


class Rows(NamedTuple):
    """The rows that a stage's tiles cover, up to `end`, and the `point` of each. They may be those of `all_steps`."""

    end: str
    point: Callable[[str], Point]
    all_steps: bool = False


def is_external(tensor: Tensor) -> bool:
    return isinstance(tensor.primitive, Input | CopyOut)


def axes_of(tensor: Tensor) -> Type:
    return tensor.type._replace(batch=True) if isinstance(tensor.primitive, PartialSum) else tensor.type


def elements(type_: Type, extents: Extents) -> int:
    steps, batch, positions, channels = extents.of(type_)
    return steps * batch * positions * channels


class Writer(Source):
    """`rings` are the tensors that may keep their last steps only. `chunks` has the number of each sum by chunks.

    `mirrors` has the place in shared memory of the block's own rows of a tensor, at a delay. `run` counts the steps
    of training. A stream has steps before its call's first.
    """

    def __init__(self, target: Specialization, rings: Collection[Tensor], chunks: Mapping[Tensor, int]) -> None:
        super().__init__(target.geometry, target.dtype)
        self.target, self.rings, self.chunks = target, set(rings), chunks
        self.mirrors: dict[tuple[Tensor, int], str] = {}
        self.steps = "1" if target.extents.steps == 1 else self.parameter("steps")
        self.batch = "1" if target.extents.batch == 1 else self.parameter("batch")
        self.clock = self.parameter("clock") if target.streaming else "0"
        self.earliest = f"-{self.clock}" if target.streaming else "0"
        self.run: str | None = None

    def rows(self, type_: Type) -> str:
        return self.let(times(self.steps if type_.time else 1, self.batch if type_.batch else 1, type_.positions))

    def point(self, row: str, type_: Type, step: str | None = None) -> Point:
        """Row number `row` of such a tensor, or of one `step` of it."""
        if not (type_.time or type_.batch):
            return Point(p=row if type_.positions > 1 else "0")
        rest, p = self.divided(row, type_.positions)
        if step and type_.time:
            return Point(step, rest, p)
        examples = self.batch if type_.batch else 1
        t, b = self.divided(rest, examples) if type_.time and self.steps != "1" else ("0", rest)
        return Point(t, b, p, flat=(type_[:3], row))

    def row(self, operand: Tensor | View, point: Point) -> Row:
        base, delay, window = view_of(operand) if isinstance(operand, Tensor) else operand
        match base.primitive:
            case Scalar(value=value):
                return Row(value=self.parameter("number", (base, value)))
            case Iota(axis=axis):
                return Row(value=f"real({point.t if axis == 'time' else point.b})")
            case Extent(axis=axis):
                return Row(value=f"real({self.steps if axis == 'time' else self.batch})")
        if window:
            point = point.moved(p=self.let(f"n[{plus(self.table(window.origins), point.p)}]"))
        if mirrored := self._mirrored(base, delay, point):
            return Row(mirrored, memory="near")
        exists = None
        if delay:
            then = self.let(f"{point.t} - {delay}" if delay > 0 else f"{point.t} + {-delay}")
            exists = self.let(f"{then} >= {self.earliest}" if delay > 0 else f"{then} < {self.steps}")
            point = point.moved(t=self.let(f"select({exists}, {then}, {point.t})"))
        return Row(self._start(base, point), exists)

    def offset(self, tensor: Tensor, channel: str) -> str:
        """From the start of a row."""
        base, _, window = view_of(tensor)
        if window is None:
            return channel if base.type.channels > 1 else "0"
        offsets = np.add.outer(window.taps * base.type.channels, np.arange(base.type.channels))
        return self.let(f"n[{plus(self.table(offsets), channel)}]")

    def read(self, tensor: Tensor, point: Point) -> str:
        return self.let(self.row(tensor, point).at(self.offset(tensor, point.c)))

    def several(self, row: Row, offset: str, count: int, is_wanted: str | None = None) -> list[str]:
        """In one load, whose address must be a multiple of their size."""
        if count == 1 or row.value:
            return [self.let(row.at(offset, is_wanted))] * count
        values = self.unpacked(f"several({row.memory}, {plus(row.start, offset)}, {count})", count)
        return [self.let(row.masked(value, is_wanted)) for value in values]

    def store(self, point: Point, values: Mapping[Tensor, str]) -> None:
        """Shared memory comes first, since the block's next stage waits for that alone."""
        for tensor, value in values.items():
            if mirrored := self._mirrored(tensor, 0, point):
                self.line(f"near[{plus(mirrored, point.c)}] = {value}")
        for tensor, value in values.items():
            self.line(f"f[{plus(self._start(tensor, point), point.c)}] = {value}")

    def _mirrored(self, tensor: Tensor, delay: int, point: Point) -> str | None:
        if point.own is None or (tensor, delay) not in self.mirrors:
            return None
        row = plus(times(point.own, tensor.type.positions), point.p if tensor.type.positions > 1 else 0)
        return self.let(plus(self.mirrors[tensor, delay], times(row, tensor.type.channels)))

    def _start(self, tensor: Tensor, point: Point) -> str:
        type_, is_ring = axes_of(tensor), tensor in self.rings
        example, is_picked = point.b if type_.batch else "0", self.run and is_external(tensor)
        if self.run and is_picked:
            example = self.let(plus(times(self.run, self.batch if type_.batch else 1), example))
            if type_.batch and isinstance(tensor.primitive, Input):
                example = f"n[{self.parameter('order')} + {example} + {COUNTERS}]"
            example = self.let(f"wide({example})")
        if type_.time and is_external(tensor):
            example = plus(times(example, self.steps), point.t)
        elif type_.time:
            step = f"({plus(point.t, self.clock)}) & {self.parameter('mask', tensor)}" if is_ring else point.t
            example = plus(times(step, self.batch), example)
        row = plus(times(example, type_.positions), point.p if type_.positions > 1 else 0)
        is_in_order = not (is_picked or (type_.time and (is_ring or is_external(tensor))))
        if point.flat and point.flat[0] == type_[:3] and is_in_order:
            row = point.flat[1]
        return self.let(plus(self.parameter("address", tensor), times(row, type_.channels)))
