"""How a kernel reaches a tensor. Nothing is padded: time, batch, positions and channels, in that order.

The caller's arrays have the batch before time.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nndsl.backends.cuda.source import Geometry, Source, plus, times
from nndsl.schedule.legal import Export, PerChunk
from nndsl.schedule.plan import view_of
from nndsl.tensor.leaves import Extent, Input, Iota, Scalar
from nndsl.tensor.program import Tensor, Type


class Point(NamedTuple):
    """A step, an example, a position and a channel. In a sum by chunks, the chunk stands for the example.

    `flat` is the number of the row, in a tensor with those axes. Where it serves, the others need no division.
    """

    t: str = "0"
    b: str = "0"
    p: str = "0"
    c: str = "0"
    flat: tuple[tuple[int, ...], str] | None = None

    def moved(self, t: str | None = None, b: str | None = None, p: str | None = None) -> Point:
        return Point(t or self.t, b or self.b, p or self.p, self.c)


@dataclass(frozen=True)
class Row:
    """The channels at one point: from the address `start`, or all one `value`. They are zero unless `exists`."""

    start: str = "0"
    exists: str | None = None
    value: str | None = None

    def at(self, offset: str, is_wanted: str | None = None) -> str:
        """Memory is read even where the result is zero, so the offset must be a valid one."""
        value = self.value or f"f[{plus(self.start, offset)}]"
        tests = " & ".join(f"({test})" for test in (self.exists, is_wanted) if test)
        return f"select({tests}, {value}, zero)" if tests else value


def is_external(tensor: Tensor) -> bool:
    return isinstance(tensor.primitive, Input | Export)


def axes_of(tensor: Tensor) -> Type:
    return tensor.type._replace(batch=True) if isinstance(tensor.primitive, PerChunk) else tensor.type


class Writer(Source):
    """`rings` are the tensors that may keep their last steps only. A stream has steps before its call's first."""

    def __init__(self, geometry: Geometry, dtype: str, rings: Collection[Tensor] = (), streaming: bool = False) -> None:
        super().__init__(geometry, dtype)
        self.rings = set(rings)
        self.steps, self.batch = self.parameter("steps"), self.parameter("batch")
        self.clock = self.parameter("clock") if streaming else "0"
        self.earliest = f"-{self.clock}" if streaming else "0"

    def positions(self, type_: Type) -> str:
        return self.size("positions", type_.positions)

    def channels(self, type_: Type) -> str:
        return self.size("channels", type_.channels)

    def rows(self, type_: Type) -> str:
        return self.let(times(self.steps if type_.time else 1, self.batch if type_.batch else 1, self.positions(type_)))

    def point(self, row: str, type_: Type, step: str | None = None) -> Point:
        """Row number `row` of such a tensor, or of one `step` of it."""
        if not (type_.time or type_.batch):
            return Point(p=row if type_.positions > 1 else "0")
        rest, p = self.divided(row, self.positions(type_))
        if step:
            return Point(step, rest, p)
        t, b = self.divided(rest, self.batch if type_.batch else "1") if type_.time else ("0", rest)
        return Point(t, b, p, flat=(type_[:3], row))

    def row(self, tensor: Tensor, point: Point) -> Row:
        base, delay, window = view_of(tensor)
        match base.primitive:
            case Scalar(value=value):
                return Row(value=self.parameter("number", (base, value)))
            case Iota(axis=axis):
                return Row(value=f"real({point.t if axis == 'time' else point.b})")
            case Extent(axis=axis):
                return Row(value=f"real({self.steps if axis == 'time' else self.batch})")
        exists = None
        if delay:
            then = self.let(f"{point.t} - {self.size('delay', delay)}")
            exists = self.let(f"{then} >= {self.earliest}" if delay > 0 else f"{then} < {self.steps}")
            point = point.moved(t=self.let(f"select({exists}, {then}, {point.t})"))
        if window:
            point = point.moved(p=self.let(f"n[{plus(self.table(window.origins), point.p)}]"))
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

    def store(self, tensor: Tensor, point: Point, value: str) -> None:
        self.line(f"f[{plus(self._start(tensor, point), point.c)}] = {value}")

    def _start(self, tensor: Tensor, point: Point) -> str:
        type_, is_ring = axes_of(tensor), tensor in self.rings
        example = point.b if type_.batch else "0"
        if type_.time and is_external(tensor):
            example = plus(times(example, self.steps), point.t)
        elif type_.time:
            step = f"({plus(point.t, self.clock)}) & {self.parameter('mask', tensor)}" if is_ring else point.t
            example = plus(times(step, self.batch), example)
        row = plus(times(example, self.positions(type_)), point.p if type_.positions > 1 else 0)
        if point.flat and point.flat[0] == type_[:3] and not (type_.time and (is_ring or is_external(tensor))):
            row = point.flat[1]
        return self.let(plus(self.parameter("address", tensor), times(row, self.channels(type_))))
