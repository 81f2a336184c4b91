"""Resolved expressions: a cell's equations as a DAG of terms, with every name resolved and every function inlined."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import add, eq, ge, gt, le, lt, mod, mul, ne, sub, truediv
from typing import Literal

from nndsl.errors import Span

ReadKind = Literal["port", "feed", "loop", "value", "param", "axis", "context"]
Axes = tuple[str, ...]
UNIT = "unit"  # the axis that every cell has
LARGEST_FLOAT = (2 - 2.0**-23) * 2.0**127  # in float32
CONTEXT = ("training", "time", "unit", "units")


@dataclass(frozen=True)
class Read:
    """A port or one of its two parts, a value, a `param`, an axis or a name in `CONTEXT`, `delay` steps ago."""

    kind: ReadKind
    name: str
    delay: int = 0

    @property
    def is_signal(self) -> bool:
        """Whether it depends on the data, and so has a past."""
        return self.kind not in ("param", "axis", "context")


@dataclass(frozen=True, eq=False)
class Apply:
    """A built-in function or operator. Compared by identity: each `normal()` in the text is a draw of its own.

    If it is the body of a declared function, `written` is the call as the text had it. Only pictures read that.

    `axes` are those that a reduction goes along, or that the equation of a draw states. An "index" has a value, and
    then a position on each of them. "attend" has `ATTEND`'s arguments, with a window of 0 for none.
    """

    function: str
    arguments: tuple[Term, ...]
    written: Apply | None = field(default=None, repr=False)
    axes: Axes | None = None
    span: Span | None = field(default=None, repr=False)

    @property
    def along(self) -> Axes:
        return self.axes or (UNIT,)


Term = float | Read | Apply
UNITS = Read("context", "units")
PAIR = TARGET, SOURCE = "target", "source"  # the axes of an arrow's pairs, in the order of a weight's
PAIR_SIZES = {axis: Read("context", axis) for axis in PAIR}  # their lengths, which only shape inference finds
ENDS = {"pre": SOURCE, "post": TARGET}  # what a synapse calls the two ends of its arrow, each with its axis
WEIGHT = "w"  # a synapse has it where a cell has `out`


def axis_named(term: object) -> str | None:
    """The axis along which the term is the position, if it is one."""
    return term.name if isinstance(term, Read) and (term.kind == "axis" or term == Read("context", UNIT)) else None


@dataclass(frozen=True)
class Builtin:
    name: str
    parameters: tuple[str, ...]
    on_numbers: Callable[..., float] | None = None  # for constant folding; None if random or a reduction


_X = ("x",)
_PAIR = ("a", "b")
_ARITHMETIC: dict[str, Callable[..., float]] = {"+": add, "-": sub, "*": mul, "/": truediv, "%": mod, "^": math.pow}
ALONG_AXES = ("sum", "mean", "max", "min", "product", "softmax", "log_softmax", "logsumexp")
"""They take a value, and then any number of its axes."""
ATTEND = ("q", "k", "v", "causal", "window")
COMPARISONS: dict[str, Callable[..., float]] = {"<": lt, "<=": le, ">": gt, ">=": ge, "==": eq, "!=": ne}
OPERATORS = {symbol: Builtin(symbol, _PAIR, meaning) for symbol, meaning in (_ARITHMETIC | COMPARISONS).items()}
BUILTINS = {
    builtin.name: builtin
    for builtin in (
        *(Builtin(name, _X, getattr(math, name)) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "erf")),
        Builtin("floor", _X, math.floor),
        Builtin("abs", _X, abs),
        Builtin("sigmoid", _X, lambda x: (1 + math.tanh(x / 2)) / 2),
        Builtin("relu", _X, lambda x: max(x, 0)),
        Builtin("softplus", _X, lambda x: max(x, 0) + math.log1p(math.exp(-abs(x)))),
        Builtin("spike", _X, lambda x: x > 0),
        Builtin("maximum", _PAIR, max),
        Builtin("minimum", _PAIR, min),
        Builtin("where", ("condition", "a", "b"), lambda condition, a, b: a if condition else b),
        Builtin("detach", _X, lambda x: x),
        *(Builtin(name, _X) for name in (*ALONG_AXES, "batch_mean")),
        Builtin("size", ("axis",)),
        Builtin("attend", ("q", "k", "v", "over", "causal", "window")),
        Builtin("normal", ()),
        Builtin("uniform", ()),
        Builtin("bernoulli", ("p",)),
        Builtin("poisson", ("rate",)),
    )
}
RANDOM = frozenset({"normal", "uniform", "bernoulli", "poisson"})


def along_axes(function: str, x: Term, axes: Axes | None, span: Span | None = None) -> Apply:
    """One of `ALONG_AXES`. Some are written out in terms of the others."""
    written = Apply(function, (x,), axes=axes, span=span)

    def reduced(name: str, operand: Term) -> Apply:
        return Apply(name, (operand,), axes=axes, span=span)

    def log_of_total(peak: Term) -> Apply:
        return Apply("log", (reduced("sum", Apply("exp", (Apply("-", (x, peak)),))),))

    match function:
        case "min":
            return Apply("*", (-1.0, reduced("max", Apply("*", (-1.0, x)))), written)
        case "logsumexp":
            finite = Apply("minimum", (Apply("maximum", (reduced("max", x), -LARGEST_FLOAT)), LARGEST_FLOAT))
            peak = Apply("detach", (finite,))  # inf - inf would be NaN
            return Apply("+", (peak, log_of_total(peak)), written)
        case "log_softmax":
            peak = reduced("max", x)
            return Apply("-", (Apply("-", (x, peak)), log_of_total(peak)), written)
    return written


def walk(terms: Iterable[Term], stop_at: str | None = None) -> Iterator[Read | Apply]:
    """Each `Read` and `Apply` once, in post-order, with no recursion. Does not look inside the function `stop_at`."""
    seen: set[Term] = set()
    stack = [(term, False) for term in reversed(list(terms))]
    while stack:
        term, opened = stack.pop()
        if isinstance(term, float):
            continue
        if opened:
            yield term
        elif term not in seen:
            seen.add(term)
            stack.append((term, True))
            if isinstance(term, Apply) and term.function != stop_at:
                stack.extend((argument, False) for argument in reversed(term.arguments))
