"""Terms as a reader would write them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from nndsl.draw.layered.words import MINUS
from nndsl.draw.text import TIMES
from nndsl.graph.ir import Connection
from nndsl.graph.styles.dense import Full, Random
from nndsl.graph.styles.unitwise import Identity, OneToOne
from nndsl.graph.terms import OPERATORS, Apply, Read, Term

ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
SYMBOLS = {
    "-": MINUS,
    "*": TIMES,
    "<=": "\N{LESS-THAN OR EQUAL TO}",
    ">=": "\N{GREATER-THAN OR EQUAL TO}",
    "!=": "\N{NOT EQUAL TO}",
    "sigmoid": "\N{GREEK SMALL LETTER SIGMA}",
}
BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "^": 4}
"""How tightly each operator binds. A comparison has 0."""
SIGN, ATOM = 3, 5
LONGEST = 300
DEEPEST = 40


class Formula(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def as_written(term: Apply) -> Apply:
    return term.written or term


def unscaled(term: Term) -> Term:
    """Without a factor of 1, which a default such as `strength=1` leaves behind."""
    while isinstance(term, Apply) and not term.written and term.function == "*" and 1 in term.arguments:
        term = term.arguments[term.arguments[0] == 1]
    return term


def formula(term: Term) -> Formula:
    """What is too long or too deep to read ends in an ellipsis."""

    @lru_cache(maxsize=None, typed=True)
    def of(part: Term, depth: int) -> Formula:
        part = unscaled(part)
        if isinstance(part, float):
            return number(part)
        if isinstance(part, Read):
            return Formula(reading(part))
        if depth == DEEPEST:
            return Formula(ELLIPSIS)
        call = as_written(part)
        text, binding = applied(call.function, [of(argument, depth + 1) for argument in call.arguments])
        return Formula(text if len(text) <= LONGEST else text[:LONGEST] + ELLIPSIS, binding)

    return of(term, 0)


def applied(function: str, arguments: Sequence[Formula]) -> Formula:
    symbol = SYMBOLS.get(function, function)
    if function not in OPERATORS:
        return Formula(f"{symbol}({', '.join(argument.text for argument in arguments)})")
    (left, right), binding = arguments, BINDING.get(function, 0)
    if function == "*" and left == number(-1):
        return Formula(MINUS + right.within(SIGN + 1), SIGN)
    if function == "^" and right == number(2):
        return Formula(left.within(ATOM) + "\N{SUPERSCRIPT TWO}", binding)
    chains = function in "+-*/"
    return Formula(f"{left.within(binding + (not chains))} {symbol} {right.within(binding + 1)}", binding)


def number(value: float) -> Formula:
    size = abs(value)
    text = "\N{GREEK SMALL LETTER PI}" if size == math.pi else f"{size:.6g}".replace("e-0", "e-").replace("e+0", "e")
    return Formula(MINUS + text, SIGN) if value < 0 else Formula(text)


def reading(read: Read) -> str:
    name = read.name + (f".{read.kind}" if read.kind in ("feed", "loop") else "")
    return f"{name}(t{MINUS}{read.delay})" if read.delay else name


def weighed(connection: Connection, matrix: str, operand: str) -> str:
    """What an arrow makes of its operand."""
    match connection.style:
        case Full() | Random():
            return f"{matrix} {operand}".strip()
        case OneToOne():
            return f"w {TIMES} {operand}".strip()
        case Identity():
            return operand
    return connection.style.name + f"({operand})" * bool(operand)
