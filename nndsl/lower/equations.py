"""Turns the terms of a cell or a loss into tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from nndsl.graph.terms import Apply, Read, Term, walk
from nndsl.lower.randomness import Draws
from nndsl.lower.timeline import Timeline
from nndsl.tensor.builder import number_in
from nndsl.tensor.program import Tensor, Type, matrix

ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
COMPARISONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "<": lambda a, b: a < b,
    ">": lambda a, b: a > b,
    "<=": lambda a, b: 1.0 - (a > b),
    ">=": lambda a, b: 1.0 - (a < b),
    "==": lambda a, b: a.map("equal", b),
    "!=": lambda a, b: 1.0 - a.map("equal", b),
}
HIGHEST_UNROLLED_POWER = 16


def softmax_parts(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logits less their largest, the exponentials of those, and the sum of the exponentials."""
    shifted = logits - logits.builder.across("max", logits).map("frozen")
    return shifted, shifted.map("exp"), logits.builder.across("sum", shifted.map("exp"))


@dataclass
class Equations:
    """Evaluates terms for one layer, of type `type`. A result keeps only the axes that it varies along."""

    timeline: Timeline
    type: Type
    read: Callable[[Read], Tensor]
    draws: Draws
    known: dict[Term, Tensor] = field(default_factory=dict)

    def evaluate(self, term: Term) -> Tensor:
        for part in walk([term]):
            if part not in self.known:
                self.known[part] = self.read(part) if isinstance(part, Read) else self._apply(part)
        return self._known(term)

    def _known(self, term: Term) -> Tensor:
        return self.timeline.build.tensor(term) if isinstance(term, float) else self.known[term]

    def _apply(self, term: Apply) -> Tensor:
        build, operands = self.timeline.build, [self._known(argument) for argument in term.arguments]
        if any(x.type.time for x in operands):
            # What is spread over time is masked as it enters, or its gradient would gather from the padding.
            operands = [x if x.type.time or number_in(x) is not None else self.timeline.masked(x) for x in operands]
        match term.function, operands:
            case symbol, _ if symbol in ARITHMETIC:
                return build.map(ARITHMETIC[symbol], *operands)
            case symbol, [a, b] if symbol in COMPARISONS:
                return _unless_nan(a, b, COMPARISONS[symbol](a, b))
            case "^", [base, exponent]:
                return _power(base, exponent)
            case "where", [test, a, b]:
                return _unless_nan(test, test, test.where(a, b))
            case "uniform", []:
                return self.draws.uniform()
            case "normal", []:
                return self.draws.normal()
            case "bernoulli", [chance]:
                return _unless_nan(chance, chance, self.draws.uniform() < chance)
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
        count = self.timeline.count(x.type.time) * x.type.positions if x.type.batch else x.type.positions
        return x.builder.sum_to(self.timeline.masked(x) if x.type.time else x, matrix(1, x.type.channels)) / count


def _unless_nan(a: Tensor, b: Tensor, result: Tensor) -> Tensor:
    """A decision made on NaN is NaN, so that a bad input cannot pass for a good one."""
    if number_in(a) is not None and number_in(b) is not None:
        return result
    return a.map("unordered", b).where(math.nan, result)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    number = number_in(exponent)
    if number == 0.5:
        return base.map("sqrt")
    if not number or not number.is_integer() or abs(number) > HIGHEST_UNROLLED_POWER:
        return base.map("power", exponent)
    product = math.prod([base] * int(abs(number)), start=base.builder.tensor(1.0))
    return product if number > 0 else 1.0 / product
