"""Styles that slide a window over 1, 2 or 3 dimensions: convolutions, pools and interpolation."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

from typing_extensions import Self

from nndsl.errors import Span, ZooError, counted
from nndsl.graph.scope import LARGEST_SIZE, Scope
from nndsl.graph.styles.base import Arguments, Shape, Style, show, show_numbers, word
from nndsl.syntax import tree

Number = TypeVar("Number", int, float)


class Axis(NamedTuple):
    """A window along one dimension. `padding` is None for `same`."""

    size: int
    stride: int
    padding: int | None
    dilation: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def margins(self, length: int) -> tuple[int, int]:
        """The padding before and after `length` values. An odd `same` total puts the extra one after."""
        if self.padding is not None:
            return self.padding, self.padding
        total = max(0, (math.ceil(length / self.stride) - 1) * self.stride + self.reach - length)
        return total // 2, total - total // 2

    def places(self, length: int) -> int:
        padded = length + sum(self.margins(length))
        if padded < self.reach:
            raise ZooError(
                f"a window of {self.reach} does not fit in {counted(padded, 'value')}", hint="pad it, or shrink it"
            )
        return (padded - self.reach) // self.stride + 1


@dataclass(frozen=True)
class Windowed(Style):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...] | None
    dilation: tuple[int, ...] = (1,)

    def axes(self, source: Shape) -> list[Axis]:
        size, stride, padding, dilation = (
            per_dimension(self, numbers, source)
            for numbers in (self.size, self.stride, self.padding or (0,), self.dilation)
        )
        paddings = [None] * len(size) if self.padding is None else padding
        return [Axis(*settings) for settings in zip(size, stride, paddings, dilation, strict=True)]

    def slid(self, source: Shape) -> Shape:
        return tuple(length and axis.places(length) for axis, length in zip(self.axes(source), source[1:], strict=True))

    def __str__(self) -> str:
        stride = f", stride={show_numbers(self.stride)}" if set(self.stride) != {1} and self.stride != self.size else ""
        return f"{self.name}({show_numbers(self.size)}{stride})" if self.size else self.name


@dataclass(frozen=True)
class Conv(Windowed):
    groups: int = 1
    output_padding: tuple[int, ...] = (0,)

    name = "conv"
    parameters: ClassVar[tuple[str, ...]] = ("size", "stride", "padding", "dilation", "groups")
    required = ("size",)
    weighted = True
    shared_across_positions = True

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        size, stride, dilation = (_numbers(arguments, name, scope, 1) for name in ("size", "stride", "dilation"))
        groups = scope.whole(arguments["groups"]) if "groups" in arguments else 1
        extra = _numbers(arguments, "output_padding", scope, 0)
        return cls(size, stride, _padding(arguments, scope), dilation, groups, extra)

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        lengths = self.slid(source)
        return declared and (declared[0], *lengths)

    def weight_shape(self, source: Shape, target: Shape, ports: int) -> tuple[int, ...]:
        sources, targets = self._channels(source, target)
        return ports * targets, sources // self.groups, *(axis.size for axis in self.axes(source))

    def _channels(self, source: Shape, target: Shape) -> tuple[int, int]:
        sources, targets = source[0], target[0]
        if sources is None or targets is None:
            raise ZooError(f"`{self.name}` needs to know the number of channels", hint="the first size cannot be `?`")
        if sources % self.groups or targets % self.groups:
            hint = "make both a multiple of `groups`"
            raise ZooError(f"{sources} and {targets} channels do not both divide into {self.groups} groups", hint=hint)
        return sources, targets


@dataclass(frozen=True)
class Deconv(Conv):
    name = "deconv"
    parameters = (*Conv.parameters, "output_padding")

    def slid(self, source: Shape) -> Shape:
        extras = per_dimension(self, self.output_padding, source)
        return tuple(
            length and _spread(axis, length, extra)
            for axis, length, extra in zip(self.axes(source), source[1:], extras, strict=True)
        )

    def weight_shape(self, source: Shape, target: Shape, ports: int) -> tuple[int, ...]:
        sources, targets = self._channels(source, target)
        return sources, ports * targets // self.groups, *(axis.size for axis in self.axes(source))


@dataclass(frozen=True)
class Pool(Windowed):
    """With no size it covers the whole image, and leaves a flat layer."""

    parameters = ("size", "stride", "padding")

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        if "size" not in arguments:
            if arguments:
                raise ZooError(
                    f"`{cls.name}` with no size covers the whole image, and takes nothing else",
                    span,
                    f"give it a size: `{cls.name}(2, ...)`",
                )
            return cls((), (), (0,))
        size = scope.wholes(arguments["size"])
        return cls(size, scope.wholes(arguments.get("stride", arguments["size"])), _padding(arguments, scope))

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        if not self.size:
            per_dimension(self, (1,), source)
            return source[:1]
        if any((axis.padding or 0) >= axis.size for axis in self.axes(source)):
            raise ZooError("a pool's padding must be smaller than its size", hint="else a window holds only padding")
        return source[0], *self.slid(source)


@dataclass(frozen=True)
class MaxPool(Pool):
    name = "maxpool"


@dataclass(frozen=True)
class AvgPool(Pool):
    name = "avgpool"


@dataclass(frozen=True)
class Interpolate(Style):
    scale: tuple[float, ...]
    mode: str

    name = "interpolate"
    parameters = ("scale", "mode")
    required = ("scale",)

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        scale = scope.numbers(arguments["scale"])
        if not all(0 < factor <= LARGEST_SIZE for factor in scale):
            message = f"a scale must be above 0 and at most {LARGEST_SIZE:,}"
            raise ZooError(message, arguments["scale"].span, "`2` doubles a size, and `0.5` halves it")
        mode = word(arguments["mode"], "mode", ("nearest", "linear")) if "mode" in arguments else "nearest"
        return cls(scale, mode)

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        scales = per_dimension(self, self.scale, source)
        lengths = [length and math.floor(length * scale) for length, scale in zip(source[1:], scales, strict=True)]
        if 0 in lengths:
            raise ZooError(
                f"a scale of {show_numbers(self.scale)} leaves nothing of {show(source)}", hint="use a larger scale"
            )
        return source[0], *lengths

    def __str__(self) -> str:
        return f"interpolate({show_numbers(self.scale)})"


def per_dimension(style: Style, numbers: tuple[Number, ...], source: Shape) -> tuple[Number, ...]:
    dimensions = len(source) - 1
    if not 1 <= dimensions <= 3:
        raise ZooError(
            f"`{style.name}` needs channels and 1, 2 or 3 dimensions, but its source is {show(source)}",
            hint="shapes are channels first, such as `[1, 28, 28]`",
        )
    if len(numbers) not in (1, dimensions):
        has = counted(dimensions, "dimension")
        raise ZooError(
            f"`{style.name}` is given {len(numbers)} numbers, but {show(source)} has {has}",
            hint="give one number for all, or one for each size after the channels",
        )
    return numbers * (dimensions // len(numbers))


def _spread(axis: Axis, length: int, extra: int) -> int:
    if extra >= axis.stride or (extra and axis.padding is None):
        raise ZooError(
            "`output_padding` must be smaller than the stride, and does not go with `padding=same`",
            hint="lower it, or leave it out",
        )
    if axis.padding is None:
        return length * axis.stride
    spread = (length - 1) * axis.stride + axis.reach + extra - 2 * axis.padding
    if spread < 1:
        raise ZooError(f"a padding of {axis.padding} leaves nothing of this `deconv`", hint="use less padding")
    return spread


def _numbers(arguments: Arguments, name: str, scope: Scope, least: int) -> tuple[int, ...]:
    return scope.wholes(arguments[name], least) if name in arguments else (least,)


def _padding(arguments: Arguments, scope: Scope) -> tuple[int, ...] | None:
    padding = arguments.get("padding")
    if isinstance(padding, tree.Name) and padding.text not in scope.values:
        return None if word(padding, "padding", ("same", "valid")) == "same" else (0,)
    return _numbers(arguments, "padding", scope, 0)
