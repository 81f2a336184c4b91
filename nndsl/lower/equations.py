"""Lowers the terms of a cell or a loss to tensors."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import cast

from nndsl.graph.axes import axes_of
from nndsl.graph.expressions import ALONG_AXES, PAIR_SIZES, UNIT, Apply, Axes, Read, Term, walk
from nndsl.lower.attention import Attender
from nndsl.lower.axes import TimeAxis
from nndsl.lower.cell_axes import AxisLayout, Factor
from nndsl.lower.randomness import RandomStream
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.einsum import Reduction
from nndsl.tensor.program import Tensor, Type, matrix

PRIMITIVES = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "detach": "stop_gradient"}
LOWERED_COMPARISONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "<": lambda a, b: a < b,
    ">": lambda a, b: a > b,
    "<=": lambda a, b: 1.0 - (a > b),
    ">=": lambda a, b: 1.0 - (a < b),
    "==": lambda a, b: a.map("equal", b),
    "!=": lambda a, b: 1.0 - a.map("equal", b),
}
UNITS_ALONE = AxisLayout({})  # stands for the layout whose one axis is `unit`
HIGHEST_UNROLLED_POWER = 16  # up to here, a whole power is a chain of multiplications


def softmax_parts(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A stable softmax's parts: the logits less their maximum, their exponentials, and the sum of those."""
    shifted = logits - logits.builder.across("max", logits).map("stop_gradient")
    return shifted, shifted.map("exp"), logits.builder.across("sum", shifted.map("exp"))


@dataclass
class Equations:
    """Lowers terms for one layer, whose tensors have `type`. A result keeps only the axes that it varies along.

    Its channels hold a term's named axes as the `layout` orders them, or else are one, if it is the same along all.
    """

    time_axis: TimeAxis
    type: Type
    read: Callable[[Read], Tensor]
    random: RandomStream
    layout: AxisLayout = UNITS_ALONE
    attender: Callable[[Apply], tuple[Attender, "Equations"]] | None = None  # with the equations of the keys' clock
    of_draws: Axes = (UNIT,)
    known: dict[Term, Tensor] = field(default_factory=dict)  # the terms lowered so far

    def __post_init__(self) -> None:
        self.layout = self.layout if self.layout.lengths else AxisLayout({UNIT: self.type.channels})
        self.axes: dict[Term, frozenset[str]] = defaultdict(frozenset)

    def evaluate(self, term: Term) -> Tensor:
        for part in walk([term], stop_at="attend"):
            if part not in self.known:
                self.known[part] = self._read(part) if isinstance(part, Read) else self.apply(part)
                self.axes[part] = self._axes_of(part)
        return self.lowered(term)

    def along(self, term: Term, axes: Collection[str]) -> Tensor:
        """The term, broadcast to these axes, which hold its own."""
        return self.layout.spread(self.evaluate(term), self.axes[term], axes)

    def lowered(self, term: Term) -> Tensor:
        return self.time_axis.build.tensor(term) if isinstance(term, float) else self.known[term]

    def apply(self, term: Apply) -> Tensor:
        if term.function == "attend":
            return self._attend(term)
        layout = self.layout
        axes = self._axes_of(term)
        factors: list[Factor] = [(self.lowered(argument), self.axes[argument]) for argument in term.arguments]
        if term.function == "index":
            chosen = layout.indexed(factors[0], dict(zip(term.along, factors[1:], strict=True)))
            is_broadcast = chosen.type.time and not factors[0][0].type.time  # as below, but a table stays one
            return self.time_axis.masked(chosen) if is_broadcast else chosen
        if any(x.type.time for x, _ in factors):
            # Mask each operand that is broadcast over time, or its gradient would sum over the padding too.
            masked = self.time_axis.masked
            factors = [(x if x.type.time or scalar_value(x) is not None else masked(x), own) for x, own in factors]
        if term.function in ALONG_AXES:
            return self._with_weights(term) or self._along_axes(term, *factors[0])
        if term.function == "*" and all(x.type.channels > 1 for x, _ in factors):
            return layout.einsum(factors, axes)
        return self.elementwise(term.function, [layout.spread(*factor, axes) for factor in factors], layout.size(axes))

    def elementwise(self, function: str, operands: list[Tensor], channels: int) -> Tensor:
        build = self.time_axis.build
        match function, operands:
            case symbol, _ if symbol in PRIMITIVES:
                return build.map(PRIMITIVES[symbol], *operands)
            case symbol, [a, b] if symbol in LOWERED_COMPARISONS:
                return _unless_nan(a, b, LOWERED_COMPARISONS[symbol](a, b))
            case "%", [a, b]:
                rest = a - b * (a / b).map("floor")
                return rest - b * (rest / b).map("floor")  # the second round mends a quotient that was rounded
            case "^", [base, exponent]:
                return _power(base, exponent)
            case "where", [test, a, b]:
                return _unless_nan(test, test, test.where(a, b))
            case "uniform", []:
                return self.random.uniform(channels)
            case "normal", []:
                return self.random.normal(channels)
            case "bernoulli", [chance]:
                return _unless_nan(chance, chance, self.random.uniform(channels) < chance)
            case "poisson", [rate]:
                return self.random.poisson(rate, channels)
            case "batch_mean", [x]:
                return self._batch_mean(x)
        return build.map(function, *operands)

    def _axes_of(self, part: Read | Apply) -> frozenset[str]:
        return axes_of(part, self.axes.__getitem__, self.layout.named, self.of_draws)

    def _read(self, read: Read) -> Tensor:
        if read in PAIR_SIZES.values():
            return self.time_axis.build.tensor(self.layout.length(read.name))
        return self.layout.position(self.time_axis.build, read.name) if read.kind == "axis" else self.read(read)

    def _with_weights(self, term: Apply) -> Tensor | None:
        """The term as GEMMs, if it is a sum of a value times what is the same for all rows."""
        (product,) = term.arguments
        if not (term.function == "sum" and isinstance(product, Apply) and product.function == "*"):
            return None
        (w, theirs), (x, own) = sorted(
            ((self.lowered(y), self.axes[y]) for y in product.arguments), key=lambda each: each[0].type.batch
        )
        if w.type.batch or not x.type.batch:
            return None
        if max(x.type.channels, self.layout.size(self._axes_of(term))) > self.layout.widest_gemm:
            return None
        masked = self.time_axis.masked if x.type.time else lambda tensor: tensor  # as the operands of an arrow are
        result = self.layout.as_gemms((masked(x), own), (w, theirs), self._axes_of(term))
        return result and masked(result)

    def _along_axes(self, term: Apply, x: Tensor, have: Collection[str]) -> Tensor:
        layout = self.layout
        whole = {*have, *term.along}
        kept = whole.difference(term.along)

        def reduced(function: Reduction, operand: Tensor) -> Tensor:
            return layout.einsum([(operand, whole)], kept, function)

        if term.function == "mean":
            return x if x.type.channels == 1 else reduced("sum", x) * layout.share(x.builder, whole, term.along)
        x = layout.filled(x, have, whole)
        if term.function != "softmax":
            return reduced(cast(Reduction, term.function), x)
        exponentials = (x - layout.spread(reduced("max", x).map("stop_gradient"), kept, whole)).map("exp")
        return exponentials / layout.spread(reduced("sum", exponentials), kept, whole)

    def _attend(self, term: Apply) -> Tensor:
        assert self.attender
        attender, of_keys = self.attender(term)
        factors = []
        for equations, argument in zip((self, of_keys, of_keys), term.arguments, strict=False):
            factors.append((equations.evaluate(argument), equations.axes[argument]))
            self.axes[argument] = equations.axes[argument]
        q, k, v = factors
        causal, window = cast(tuple[float, float], term.arguments[3:])
        return attender.of_named(self.layout, q, k, v, term.along[0], bool(causal), int(window))

    def _batch_mean(self, x: Tensor) -> Tensor:
        count = self.time_axis.count(x.type.time) * x.type.positions if x.type.batch else x.type.positions
        return x.builder.sum_to(self.time_axis.masked(x) if x.type.time else x, matrix(1, x.type.channels)) / count


def _unless_nan(a: Tensor, b: Tensor, result: Tensor) -> Tensor:
    """A decision made on NaN is NaN, so that a bad input cannot pass for a good one."""
    if scalar_value(a) is not None and scalar_value(b) is not None:
        return result
    return a.map("unordered", b).where(math.nan, result)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    number = scalar_value(exponent)
    if number == 0.5:
        return base.map("sqrt")
    if not number or not number.is_integer() or abs(number) > HIGHEST_UNROLLED_POWER:
        return base.map("power", exponent)
    product = math.prod([base] * int(abs(number)), start=base.builder.tensor(1.0))
    return product if number > 0 else 1.0 / product
