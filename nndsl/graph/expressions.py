"""Resolved expressions: a cell's equations as a DAG of terms, with every name resolved and every function inlined."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import add, eq, ge, gt, le, lt, mul, ne, sub, truediv
from typing import Literal

ReadKind = Literal["port", "feed", "loop", "value", "param", "context"]
CONTEXT = ("training", "time", "unit", "units")


@dataclass(frozen=True)
class Read:
    """A port or one of its two parts, a value, a `param` or a name in `CONTEXT`, as it was `delay` steps ago."""

    kind: ReadKind
    name: str
    delay: int = 0


@dataclass(frozen=True, eq=False)
class Apply:
    """A built-in function or operator. Compared by identity: each `normal()` in the text is a draw of its own.

    If it is the body of a declared function, `written` is the call as the text had it. Only pictures read that.
    """

    function: str
    arguments: tuple[Term, ...]
    written: Apply | None = field(default=None, repr=False)


Term = float | Read | Apply


@dataclass(frozen=True)
class Builtin:
    name: str
    parameters: tuple[str, ...]
    on_numbers: Callable[..., float] | None = None  # for constant folding; None if random or a reduction


_X = ("x",)
_PAIR = ("a", "b")
_ARITHMETIC: dict[str, Callable[..., float]] = {"+": add, "-": sub, "*": mul, "/": truediv, "^": math.pow}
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
        *(Builtin(name, _X) for name in ("sum", "mean", "max", "softmax", "batch_mean")),
        Builtin("normal", ()),
        Builtin("uniform", ()),
        Builtin("bernoulli", ("p",)),
    )
}
RANDOM = frozenset({"normal", "uniform", "bernoulli"})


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
