"""The kernel IR: structured statements over expression trees, which Python's operators build.

`translation.py` turns it into LLVM. It also prints as Python, which `--emit source` shows and the simulator runs.
An `int` is an integer literal and a `bool` a constant predicate, so index arithmetic folds as it is written, and code
that is general in a tile's shape leaves no trace of an axis of size 1.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

VECTOR_BYTES = 16  # of the widest load, whose address must be a multiple of that
VECTOR_WIDTH = 4  # values in a vector load: a `float4`, or two loads in float64
PRECEDENCE = {"<": 1, "<=": 1, ">": 1, ">=": 1, "==": 1, "!=": 1, "|": 2, "^": 3, "&": 4, ">>": 5}
PRECEDENCE |= {"+": 6, "-": 6, "*": 7, "/": 7, "//": 7}
IDENTITIES = {"+": (0, 0), "-": (None, 0), "*": (1, 1), "&": (True, True)}  # on the left, and on the right
SYMBOL_KINDS = {"word", "index", "real", "value", "mutable"}  # three types of parameter, and two kinds of local
SYNTAX = {"if": "if {}:", "for": "for {} in unrolled({}, {}, {}, {}):", "call": "{}"}


def _method(operator: str, reflected: bool = False) -> Callable[[Expression, Expr], Expr]:
    return lambda self, other: binary(operator, other, self) if reflected else binary(operator, self, other)


@dataclass(eq=False, slots=True)
class Expression:
    """An operator or function applied to operands. One with none is a built-in name, or a symbol of its own."""

    operator: str
    operands: tuple[Expr, ...] = ()

    __add__ = _method("+")
    __radd__ = _method("+", reflected=True)
    __sub__ = _method("-")
    __rsub__ = _method("-", reflected=True)
    __mul__ = _method("*")
    __rmul__ = _method("*", reflected=True)
    __and__ = _method("&")
    __rand__ = _method("&", reflected=True)
    __lt__ = _method("<")
    __le__ = _method("<=")
    __gt__ = _method(">")
    __ge__ = _method(">=")

    def __neg__(self) -> Expression:
        return call("-", self)

    def __getitem__(self, index: Expr) -> Expression:
        return call("[]", self, index)

    def __bool__(self) -> bool:
        raise TypeError("only the kernel knows this value: use `select` or `when`")


Expr = Expression | int
BLOCK, THREAD, SHARED, REALS, INTEGERS = BUILT_IN = tuple(
    map(Expression, ("block", "thread", "shared", "reals", "integers"))
)
ZERO, ONE, TWO, INFINITY, LOWEST = map(Expression, ("zero", "one", "two", "infinity", "lowest"))
OVER_PI, OVER_PI_REST = map(Expression, ("over_pi", "over_pi_rest"))


def constants(dtype: str) -> dict[Expression, Any]:
    """The values of the real constants. `OVER_PI_REST` is what `OVER_PI` loses by rounding."""
    real = np.dtype(dtype).type
    numbers = {ZERO: 0, ONE: 1, TWO: 2, INFINITY: math.inf, LOWEST: np.finfo(dtype).min}
    numbers |= {OVER_PI: 1 / math.pi, OVER_PI_REST: 1 / math.pi - float(real(1 / math.pi))}
    return {name: real(number) for name, number in numbers.items()}


def call(function: str, *operands: Expr) -> Expression:
    """`min` and `max` of integers; a cast to `real`, `int` or `wide` (64 bits); or one of libdevice's functions."""
    return Expression(function, operands)


def binary(operator: str, a: Expr, b: Expr) -> Expr:
    """Drops identities, but never reassociates: grouping decides which additions stay in 32 bits."""
    left, right = IDENTITIES.get(operator, (None, None))
    if type(a) is type(left) and a == left:
        return b
    if type(b) is type(right) and b == right:
        return a
    if operator == "*" and 0 in (a, b):
        return 0
    return Expression(operator, (a, b))


def equal(a: Expr, b: Expr) -> Expression:
    """Python's `==` is left to tell symbols apart."""
    return call("==", a, b)


def is_nan(x: Expr) -> Expression:
    return call("!=", x, x)


def select(test: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    """Predication, not a branch: both sides are evaluated."""
    if isinstance(test, int):
        return chosen if test else otherwise
    return call("select", test, chosen, otherwise)


class Statement(NamedTuple):
    """`let` and `assign` have a target and a value, and `for` a counter, start, stop, step and unroll factor."""

    kind: Literal["let", "assign", "call", "if", "for", "sequence"]
    operands: tuple[Expr, ...]
    body: list[Statement]


@dataclass(frozen=True)
class CudaKernel:
    """A finished kernel. Its `text` is canonical, so equal layers give equal kernels, which are compiled once."""

    text: str
    body: Sequence[Statement] = field(compare=False, repr=False)
    parameters: Sequence[Expression] = field(compare=False, repr=False)  # after the pointers `REALS` and `INTEGERS`
    dtype: str
    threads: int
    shared: int  # reals of shared memory
    is_wide: bool  # whether indexes have 64 bits, not 32
    min_blocks: int  # the occupancy for `__launch_bounds__`, which caps a thread's registers


def _add_leaves(expressions: Iterable[Expr], found: set[Expr]) -> None:
    for node in expressions:
        if isinstance(node, Expression) and node.operands:
            _add_leaves(node.operands, found)
        else:
            found.add(node)


def without_dead_code(statements: Sequence[Statement], used: set[Expr]) -> list[Statement]:
    """Drops each `let` that nothing uses, and flattens sequences. Adds the symbols that remain to `used`."""
    kept: list[Statement] = []
    for kind, operands, body in reversed(statements):
        if kind == "sequence":
            kept += reversed(without_dead_code(body, used))
        elif kind != "let" or operands[0] in used:
            kept.append(Statement(kind, operands, without_dead_code(body, used)))
            _add_leaves(operands, used)
    return kept[::-1]


def printed(body: Sequence[Statement]) -> tuple[str, list[Expression]]:
    """A kernel as a Python function, and its parameters. Symbols are numbered in the order of their first use."""
    numbers: dict[str, dict[Expression, int]] = defaultdict(dict)

    def text(node: Expr, context: int = 0) -> str:
        if isinstance(node, int):
            return str(node)
        name = node.operator
        operands = node.operands
        if not operands:
            return f"{name[0]}{numbers[name].setdefault(node, len(numbers[name]))}" if name in SYMBOL_KINDS else name
        if name == "[]":
            return f"{text(operands[0])}[{text(operands[1])}]"
        if name not in PRECEDENCE or len(operands) == 1:
            return f"{name}({', '.join(map(text, operands))})"
        level = PRECEDENCE[name]
        bare = f"{text(operands[0], level)} {name} {text(operands[1], level + 1)}"
        return f"({bare})" if level < context else bare

    def lines(statements: Sequence[Statement], indent: str) -> Iterator[str]:
        for kind, operands, inner in statements:
            yield indent + SYNTAX.get(kind, "{} = {}").format(*map(text, operands)) + "\n"
            yield from lines(inner, indent + "    ")

    source = "".join(lines(body, "    "))
    parameters = [*numbers["word"], *numbers["index"], *numbers["real"]]
    return f"def kernel({', '.join(map(text, (*BUILT_IN, *parameters)))}):\n{source}", parameters
