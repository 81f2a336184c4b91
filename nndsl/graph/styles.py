"""The connection styles: each one's arguments, shape rules and traits.

To add a style:
1. Here, write a subclass of `Style` under `@register`, and go through its traits and methods: each says when to
   override it. `OneToOne` is a small example, and `Interpolate` has arguments.
2. In `nndsl.lower.styles`, register its `propagate`, which builds its result with `Builder`'s methods, such as `take`
   and `map`. If it overrides `weight_shape`, register its `pack_weight` too.
3. Describe it in `docs/language.md`. Golden messages that list the styles change: see tests/language/test_messages.py.

Parsing, gradients, the back ends and ONNX export need no change. tests/language/test_new_style.py adds one.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeVar

from typing_extensions import Self, dataclass_transform

from nndsl.errors import Span, ZooError, counted
from nndsl.graph.axes import LARGEST_SIZE
from nndsl.graph.expressions import Term
from nndsl.graph.pairs import check_pairwise, differs_by_pair, structure
from nndsl.graph.scope import STYLE_NAMES, Scope, word
from nndsl.syntax import tree

HIGHEST_RANK = 6
MOST_CHANCES = 2**32  # of one `random` arrow, which works out each: these take minutes

Shape = tuple[int | None, ...]  # channels first; None is a `?`, whose size is known only at the call
Arguments = Mapping[str, tree.Expression]
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Style:
    """How a connection joins its source's units to its target's. A subclass's fields hold the arrow's arguments.

    The defaults describe a style with no arguments and no weight, whose target declares its own shape.
    A method that refuses a shape raises a `ZooError` with no place: the caller adds the arrow's.
    """

    name: ClassVar[str]  # as written in an arrow
    parameters: ClassVar[tuple[str, ...]] = ()  # the names of its arguments, in order
    required: ClassVar[tuple[str, ...]] = ()  # those that must be given
    weighted: ClassVar[bool] = False  # it has a weight, of `weight_shape`; with none, it reaches only one port
    biased: ClassVar[bool] = True  # if weighted, it gives its target a bias
    linear: ClassVar[bool] = True  # if weighted, it is linear in its source, so `<->` can follow it backwards
    transposable: ClassVar[bool] = False  # its weight with the first two axes swapped is its transpose
    shared_across_positions: ClassVar[bool] = False  # the target's bias is one for each channel, not each unit
    gives_shape: ClassVar[bool] = True  # shape inference asks `target_shape`, and so waits for the source's shape
    over_time: ClassVar[bool] = False  # it reads other steps, which makes the network sequential
    ends_time: ClassVar[bool] = False  # it gives one value for each sequence
    port_axis: ClassVar[int] = 0  # of `weight_shape`, along which the ports are stacked

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        """The style with the `arguments` that the arrow gives, which `scope` evaluates and checks."""
        return cls()

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        """The shape that the target must have, given what it has `declared`. None if it has to declare more."""
        return declared

    @property
    def needs_whole_sequence(self) -> bool:
        """Whether it reads later steps, so that it can neither stream nor stand in a recurrent cycle."""
        return self.ends_time

    def weight_shape(self, source: Shape, target: Shape) -> tuple[int, ...]:
        """The shape that users see of one port's share. Override `pack_weight` with it."""
        return units(target), units(source)

    def weight_count(self, shape: tuple[int, ...]) -> int | None:
        """The entries that take effect, for reports; None if only a draw tells. Override it if some are unused."""
        return math.prod(shape)

    def fans(self, shape: tuple[int, ...]) -> tuple[float, float]:
        """For initializers: how many of one port's weights reach a unit, and how many leave one.

        The default is right for a weight of (units,), or of (target, source, ...). Override it for any other.
        """
        return (math.prod(shape[1:]), shape[0] * math.prod(shape[2:])) if len(shape) > 1 else (1, 1)

    def joins(self, source_unit: int, target_unit: int, source: Shape, target: Shape) -> bool:
        """Whether the zoo view draws an edge between two units. Override it if the style leaves pairs out."""
        return True

    def __str__(self) -> str:
        """For messages, captions and a connection's key: it should tell arrows with different arguments apart."""
        return self.name


STYLES: dict[str, type[Style]] = {}
AnyStyle = TypeVar("AnyStyle", bound=Style)


@dataclass_transform(frozen_default=True)
def register(style: type[AnyStyle]) -> type[AnyStyle]:
    """Makes the class a frozen dataclass, and its `name` a word of the language. Hints list styles in this order."""
    STYLES[style.name] = style
    STYLE_NAMES.add(style.name)
    return dataclass(frozen=True)(style)


@register
class Full(Style):
    name = "full"
    weighted = True
    transposable = True
    gives_shape = False


class WindowAxis(NamedTuple):
    """A window along one dimension. `padding` is None for `same`."""

    size: int
    stride: int
    padding: int | None
    dilation: int

    @property
    def reach(self) -> int:
        """The dilated size."""
        return self.dilation * (self.size - 1) + 1

    def margins(self, length: int) -> tuple[int, int]:
        """The padding before and after `length` values. An odd `same` total puts the extra one after."""
        if self.padding is not None:
            return self.padding, self.padding
        total = max(0, (math.ceil(length / self.stride) - 1) * self.stride + self.reach - length)
        return total // 2, total - total // 2

    def places(self, length: int) -> int:
        """The output length: how many windows fit in `length` values."""
        padded = length + sum(self.margins(length))
        if padded < self.reach:
            hint = "pad it, or shrink it"
            raise ZooError(f"a window of {self.reach} does not fit in {counted(padded, 'value')}", hint=hint)
        return (padded - self.reach) // self.stride + 1


@dataclass(frozen=True)
class Windowed(Style):
    """Slides a window over 1, 2 or 3 dimensions. A setting is one number for all of them, or one for each."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...] | None
    dilation: tuple[int, ...] = (1,)

    def axes(self, source: Shape) -> list[WindowAxis]:
        size, stride, padding, dilation = (
            per_dimension(self, numbers, source)
            for numbers in (self.size, self.stride, self.padding or (0,), self.dilation)
        )
        paddings = [None] * len(size) if self.padding is None else padding
        return [WindowAxis(*settings) for settings in zip(size, stride, paddings, dilation, strict=True)]

    def output_lengths(self, source: Shape) -> Shape:
        return tuple(length and axis.places(length) for axis, length in zip(self.axes(source), source[1:], strict=True))

    def __str__(self) -> str:
        stride = f", stride={show_numbers(self.stride)}" if set(self.stride) != {1} and self.stride != self.size else ""
        return f"{self.name}({show_numbers(self.size)}{stride})" if self.size else self.name


@register
class Conv(Windowed):
    groups: int = 1
    output_padding: tuple[int, ...] = (0,)

    name = "conv"
    parameters: ClassVar[tuple[str, ...]] = ("size", "stride", "padding", "dilation", "groups")
    required = ("size",)
    weighted = True
    transposable = True
    shared_across_positions = True

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        size, stride, dilation = (_numbers(arguments, name, scope, 1) for name in ("size", "stride", "dilation"))
        groups = scope.whole(arguments["groups"]) if "groups" in arguments else 1
        extra = _numbers(arguments, "output_padding", scope, 0)
        return cls(size, stride, _padding(arguments, scope), dilation, groups, extra)

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        lengths = self.output_lengths(source)
        return declared and (declared[0], *lengths)

    def weight_shape(self, source: Shape, target: Shape) -> tuple[int, ...]:
        sources, targets = self._channels(source, target)
        return targets, sources // self.groups, *(axis.size for axis in self.axes(source))

    def fans(self, shape: tuple[int, ...]) -> tuple[float, float]:
        fan_in, fan_out = super().fans(shape)
        return fan_in, fan_out // self.groups

    def _channels(self, source: Shape, target: Shape) -> tuple[int, int]:
        sources = source[0]
        targets = target[0]
        if sources is None or targets is None:
            raise ZooError(f"`{self.name}` needs to know the number of channels", hint="the first size cannot be `?`")
        if sources % self.groups or targets % self.groups:
            hint = "make both a multiple of `groups`"
            raise ZooError(f"{sources} and {targets} channels do not both divide into {self.groups} groups", hint=hint)
        return sources, targets


@register
class Deconv(Conv):
    name = "deconv"
    parameters = (*Conv.parameters, "output_padding")
    port_axis = 1

    def output_lengths(self, source: Shape) -> Shape:
        extras = per_dimension(self, self.output_padding, source)
        return tuple(map(_deconv_length, self.axes(source), source[1:], extras))

    def weight_shape(self, source: Shape, target: Shape) -> tuple[int, ...]:
        sources, targets = self._channels(source, target)
        return sources, targets // self.groups, *(axis.size for axis in self.axes(source))

    def fans(self, shape: tuple[int, ...]) -> tuple[float, float]:
        fan_out, fan_in = super().fans(shape)
        return max(1, fan_in / math.prod(self.stride) ** ((len(shape) - 2) // len(self.stride))), fan_out


@register
class Random(Style):
    """A share of all pairs or, if `by_units`, all pairs that start at a share of the source's units.

    Or each pair exists with its own `chance`, and the `share` is 0.
    """

    share: float
    by_units: bool
    chance: Term | None = field(default=None, compare=False, repr=False)
    written: str = field(default="", compare=False)  # the chance, as the spec has it
    chance_structure: Hashable = field(default=None, repr=False)  # by which styles compare

    name = "random"
    parameters = ("density", "units")
    weighted = True
    transposable = True
    gives_shape = False

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        if len(arguments) != 1:
            raise ZooError("`random` takes either a density or `units=`", span, "such as `random(0.1)`")
        (expression,) = arguments.values()
        share = scope.number(expression) if "units" in arguments else scope.of_pairs().term(expression)
        if not isinstance(share, float):
            check_pairwise(share, expression.span)
            lines = (line.partition("#")[0] for line in expression.span.text.splitlines())
            return cls(0.0, False, share, " ".join(" ".join(lines).split()), structure(share))
        if not 0 < share <= 1:
            raise ZooError(f"a share must be above 0 and at most 1, not {share:g}", expression.span, "10% is `0.1`")
        return cls(share, "units" in arguments)

    def chosen(self, available: int) -> int:
        return max(1, round(self.share * available))

    def weight_shape(self, source: Shape, target: Shape) -> tuple[int, ...]:
        shape = units(target), units(source)
        if self.chance and differs_by_pair(self.chance) and math.prod(shape) > MOST_CHANCES:
            message = f"this needs the chance of each of {math.prod(shape):,} pairs, and the limit is {MOST_CHANCES:,}"
            raise ZooError(message, hint="give one density for all, or give the pairs as an edge list")
        return shape

    def weight_count(self, shape: tuple[int, ...]) -> int | None:
        rows, columns = shape
        if self.chance:
            return None
        return rows * self.chosen(columns) if self.by_units else self.chosen(rows * columns)

    def __str__(self) -> str:
        return f"random({'units=' if self.by_units else ''}{self.written or format(self.share, 'g')})"


class Unitwise(Style):
    """Elementwise: joins unit i to unit i. The target takes the source's shape, or declares one of equal size."""

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        if declared and len(declared) != len(source) and None not in (*source, *declared):
            return declared if units(declared) == units(source) else source
        return source


@register
class OneToOne(Unitwise):
    name = "one_to_one"
    weighted = True
    transposable = True

    def weight_shape(self, source: Shape, target: Shape) -> tuple[int, ...]:
        return (units(target),)


@register
class Identity(Unitwise):
    name = "identity"


class Pool(Windowed):
    """With no size it covers the whole image, and leaves a flat layer."""

    parameters = ("size", "stride", "padding")

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        if not arguments:
            return cls((), (), (0,))
        if "size" not in arguments:
            hint = f"give it a size: `{cls.name}(2, ...)`"
            raise ZooError(f"`{cls.name}` with no size covers the whole image, and takes nothing else", span, hint)
        size = scope.wholes(arguments["size"])
        return cls(size, scope.wholes(arguments.get("stride", arguments["size"])), _padding(arguments, scope))

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        if not self.size:
            per_dimension(self, (1,), source)
            return source[:1]
        if any((axis.padding or 0) >= axis.size for axis in self.axes(source)):
            raise ZooError("a pool's padding must be smaller than its size", hint="else a window holds only padding")
        return source[0], *self.output_lengths(source)


@register
class MaxPool(Pool):
    name = "maxpool"


@register
class AvgPool(Pool):
    name = "avgpool"


@register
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
            message = f"a scale of {show_numbers(self.scale)} leaves nothing of {show_shape(source)}"
            raise ZooError(message, hint="use a larger scale")
        return source[0], *lengths

    def __str__(self) -> str:
        return f"interpolate({show_numbers(self.scale)})"


@register
class Distance(Style):
    name = "distance"
    weighted = True
    transposable = True
    biased = False
    linear = False
    gives_shape = False


@register
class Attention(Style):
    heads: int
    causal: bool
    window: int | None
    query: str | None = None  # the layer that gives the queries, if not the source; elaboration resolves it
    query_bias: bool = False

    name = "attention"
    parameters = ("heads", "causal", "window", "query", "query_bias")
    required = ("heads", "causal")
    weighted = True
    linear = False
    over_time = True

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        window = scope.whole(arguments["window"]) if "window" in arguments else None
        query_bias = "query_bias" in arguments and scope.flag(arguments["query_bias"])
        return cls(scope.whole(arguments["heads"]), scope.flag(arguments["causal"]), window, query_bias=query_bias)

    @property
    def weight_names(self) -> tuple[str, ...]:
        """What follows the colon in the key of each of its weights. Keys and values need no bias."""
        return *["query_bias"] * self.query_bias, "query", "key", "value", "out"

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        target = declared or source
        if len(source) > 1 or len(target) > 1:
            message = f"`attention` joins flat layers, not {show_shape(source)} and {show_shape(target)}"
            raise ZooError(message, hint="put a flat layer between them")
        if units(target) % self.heads:
            hint = "make the size a multiple of the number of heads"
            raise ZooError(f"{counted(units(target), 'unit')} cannot be divided into {self.heads} heads", hint=hint)
        return target

    @property
    def needs_whole_sequence(self) -> bool:
        return not self.causal

    def __str__(self) -> str:
        return f"attention({self.heads}{', causal' if self.causal else ''})"


@register
class Last(Unitwise):
    name = "last"
    over_time = True
    ends_time = True


@register
class Average(Unitwise):
    name = "average"
    over_time = True
    ends_time = True


@register
class ToSequence(Style):
    """Turns a spatial layer's positions into the steps of a new clock, after `before` steps of zeros."""

    before: int

    name = "sequence"
    parameters = ("before",)

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        return cls(scope.whole(arguments["before"], least=0) if arguments else 0)

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        if len(source) < 2:
            message = f"`sequence` makes steps of a layer's positions, but {show_shape(source)} has none"
            raise ZooError(message, hint="shapes are channels first, such as `[64, 7, 7]`")
        return source[:1]

    def steps(self, source: Shape) -> int:
        return self.before + units(source[1:])

    def __str__(self) -> str:
        return f"sequence(before={self.before})" if self.before else self.name


def per_dimension(style: Style, numbers: tuple[Number, ...], source: Shape) -> tuple[Number, ...]:
    """One of the `numbers` for each spatial dimension of the source."""
    dimensions = len(source) - 1
    if not 1 <= dimensions <= 3:
        message = f"`{style.name}` needs channels and 1, 2 or 3 dimensions, but its source is {show_shape(source)}"
        raise ZooError(message, hint="shapes are channels first, such as `[1, 28, 28]`")
    if len(numbers) not in (1, dimensions):
        has = counted(dimensions, "dimension")
        message = f"`{style.name}` is given {len(numbers)} numbers, but {show_shape(source)} has {has}"
        raise ZooError(message, hint="give one number for all, or one for each size after the channels")
    return numbers * (dimensions // len(numbers))


def _deconv_length(axis: WindowAxis, length: int | None, extra: int) -> int | None:
    if length is None:
        return None
    if extra >= axis.stride or (extra and axis.padding is None):
        message = "`output_padding` must be smaller than the stride, and does not go with `padding=same`"
        raise ZooError(message, hint="lower it, or leave it out")
    if axis.padding is None:
        return length * axis.stride
    output = (length - 1) * axis.stride + axis.reach + extra - 2 * axis.padding
    if output < 1:
        raise ZooError(f"a padding of {axis.padding} leaves nothing of this `deconv`", hint="use less padding")
    return output


def _numbers(arguments: Arguments, name: str, scope: Scope, least: int) -> tuple[int, ...]:
    return scope.wholes(arguments[name], least) if name in arguments else (least,)


def _padding(arguments: Arguments, scope: Scope) -> tuple[int, ...] | None:
    padding = arguments.get("padding")
    if isinstance(padding, tree.Name) and padding.text not in scope.values:
        return None if word(padding, "padding", ("same", "valid")) == "same" else (0,)
    return _numbers(arguments, "padding", scope, 0)


def units(shape: Shape) -> int:
    """The number of units in a shape, which must hold no `?`."""
    if None in shape:
        message = f"a weight per unit cannot fit {show_shape(shape)}, whose size is known only at the call"
        raise ZooError(message, hint="give the size, use `conv`, or reduce it first with a pool that has no size")
    return math.prod(size for size in shape if size)


def show_shape(shape: Shape | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def show_numbers(numbers: tuple[float, ...]) -> str:
    return "x".join(f"{number:g}" for number in numbers)
