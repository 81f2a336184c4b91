"""Lowers the terms of a cell or a loss to tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from nndsl.graph.expressions import Apply, Read, Term, walk
from nndsl.lower.axes import TimeAxis
from nndsl.lower.randomness import RandomStream
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.program import Tensor, Type, matrix

ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
LOWERED_COMPARISONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "<": lambda a, b: a < b,
    ">": lambda a, b: a > b,
    "<=": lambda a, b: 1.0 - (a > b),
    ">=": lambda a, b: 1.0 - (a < b),
    "==": lambda a, b: a.map("equal", b),
    "!=": lambda a, b: 1.0 - a.map("equal", b),
}
HIGHEST_UNROLLED_POWER = 16  # up to here, a whole power is a chain of multiplications


def softmax_parts(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A stable softmax's parts: the logits less their maximum, their exponentials, and the sum of those."""
    shifted = logits - logits.builder.across("max", logits).map("stop_gradient")
    return shifted, shifted.map("exp"), logits.builder.across("sum", shifted.map("exp"))


@dataclass
class Equations:
    """Lowers terms for one layer, whose tensors have `type`. A result keeps only the axes that it varies along."""

    time_axis: TimeAxis
    type: Type
    read: Callable[[Read], Tensor]
    random: RandomStream
    known: dict[Term, Tensor] = field(default_factory=dict)  # the terms lowered so far

    def evaluate(self, term: Term) -> Tensor:
        for part in walk([term]):
            if part not in self.known:
                self.known[part] = self.read(part) if isinstance(part, Read) else self.apply(part)
        return self.lowered(term)

    def lowered(self, term: Term) -> Tensor:
        return self.time_axis.build.tensor(term) if isinstance(term, float) else self.known[term]

    def apply(self, term: Apply) -> Tensor:
        build = self.time_axis.build
        operands = [self.lowered(argument) for argument in term.arguments]
        if any(x.type.time for x in operands):
            # Mask each operand that is broadcast over time, or its gradient would sum over the padding too.
            operands = [x if x.type.time or scalar_value(x) is not None else self.time_axis.masked(x) for x in operands]
        match term.function, operands:
            case symbol, _ if symbol in ARITHMETIC:
                return build.map(ARITHMETIC[symbol], *operands)
            case symbol, [a, b] if symbol in LOWERED_COMPARISONS:
                return _unless_nan(a, b, LOWERED_COMPARISONS[symbol](a, b))
            case "^", [base, exponent]:
                return _power(base, exponent)
            case "where", [test, a, b]:
                return _unless_nan(test, test, test.where(a, b))
            case "uniform", []:
                return self.random.uniform()
            case "normal", []:
                return self.random.normal()
            case "bernoulli", [chance]:
                return _unless_nan(chance, chance, self.random.uniform() < chance)
            case "sum" | "max" as function, [x]:
                return build.across(function, self._all_channels(x))
            case "mean", [x]:
                return build.across("sum", x) * (1 / x.type.channels)
            case "softmax", [x]:
                _, exponentials, total = softmax_parts(self._all_channels(x))
                return exponentials / total
            case "batch_mean", [x]:
                return self._batch_mean(x)
        return build.map(term.function, *operands)

    def _all_channels(self, x: Tensor) -> Tensor:
        return x.builder.broadcast(x, x.type.sized(channels=self.type.channels))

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
