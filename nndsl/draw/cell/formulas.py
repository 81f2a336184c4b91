"""Pretty-prints terms as a reader would write them, with no more brackets than precedence needs."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from nndsl.draw.text import MINUS, TIMES, text_width
from nndsl.graph.expressions import OPERATORS, PAIR_SIZES, RANDOM, Apply, Read, Term
from nndsl.graph.ir import Connection
from nndsl.graph.styles import Full, Identity, OneToOne, Random

ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
SYMBOLS = {
    "-": MINUS,
    "*": TIMES,
    "<=": "\N{LESS-THAN OR EQUAL TO}",
    ">=": "\N{GREATER-THAN OR EQUAL TO}",
    "!=": "\N{NOT EQUAL TO}",
    "sigmoid": "\N{GREEK SMALL LETTER SIGMA}",
}
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%": 2, "^": 4}  # a comparison has 0
SIGN = 3  # the precedence of a leading minus
ATOM = 5
LONGEST = 300  # letters
DEEPEST = 40  # levels of nesting
JOINT = re.compile(rf"(?<=,)( )|( )(?=[+{MINUS}] )|( )(?=[{TIMES}/%] )")  # where a line may break, the loosest first


class Formula(NamedTuple):
    text: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def unscaled(term: Term) -> Term:
    """Drops a factor of 1, which a default such as `strength=1` leaves behind."""
    while isinstance(term, Apply) and not term.written and term.function == "*" and 1 in term.arguments:
        term = term.arguments[1 if term.arguments[0] == 1 else 0]
    return term


def formula(term: Term) -> Formula:
    """A term as text. What is too long or too deep to read ends in an ellipsis."""

    @lru_cache(maxsize=None, typed=True)  # shared subterms would take exponential time
    def of(part: Term, depth: int) -> Formula:
        part = unscaled(part)
        if isinstance(part, float):
            return number(part)
        if isinstance(part, Read):
            return Formula(reading(part))
        if depth == DEEPEST:
            return Formula(ELLIPSIS)
        call = part.written or part
        text, precedence = applied(call, [of(argument, depth + 1) for argument in call.arguments])
        return Formula(text if len(text) <= LONGEST else text[:LONGEST] + ELLIPSIS, precedence)

    return of(term, 0)


def applied(call: Apply, arguments: Sequence[Formula]) -> Formula:
    """A call, with these formulas in place of its arguments."""
    function = call.function
    symbol = SYMBOLS.get(function, function)
    texts = [argument.text for argument in arguments]
    if function == "index" and call.axes:
        positions = (f"{axis}={position}" for axis, position in zip(call.axes, texts[1:], strict=True))
        return Formula(f"{arguments[0].within(ATOM)}[{', '.join(positions)}]")
    if function not in OPERATORS:
        return Formula(f"{symbol}({', '.join(_with_settings(call, texts))})")
    left, right = arguments
    precedence = PRECEDENCE.get(function, 0)
    if function == "*" and left == number(-1):
        return Formula(MINUS + right.within(SIGN + 1), SIGN)
    if function == "^" and right == number(2):
        return Formula(left.within(ATOM) + "\N{SUPERSCRIPT TWO}", precedence)
    first = left.within(precedence if function in "+-*/%" else precedence + 1)  # those are left-associative
    return Formula(f"{first} {symbol} {right.within(precedence + 1)}", precedence)


def _with_settings(call: Apply, texts: Sequence[str]) -> list[str]:
    """A call's arguments, and then the axes that it goes along. Those of `attend` are named, and defaults left out."""
    if call.function == "attend" and call.span:  # a declared function of that name has no span
        causal, window = call.arguments[3:]
        settings = [f"over={axis}" for axis in call.axes or ()] + ["causal=false"] * (not causal)
        return [*texts[:3], *settings, *[f"window={texts[4]}"] * bool(window)]
    return [*texts, *(call.axes if call.axes and call.function not in RANDOM else ())]


def broken(text: str, width: float) -> Iterator[str]:
    """A formula's lines. Each ends in the latter part of its room, in as few brackets as it can, at a loose joint."""
    depths = list(accumulate((letter in "([") - (letter in ")]") for letter in text))
    joints = [(depths[found.start()], found.lastindex, found.start()) for found in JOINT.finditer(text)]
    start = 0
    while text_width(text[start:], 12) > width:
        fitting = [joint for joint in joints if width / 3 < text_width(text[start : joint[2]], 12) <= width]
        if not fitting:
            break
        end = min(reversed(fitting), key=lambda joint: joint[:2])[2]
        yield text[start:end]
        start = end + 1
    yield text[start:]


def number(value: float) -> Formula:
    size = abs(value)
    text = "\N{GREEK SMALL LETTER PI}" if size == math.pi else f"{size:.6g}".replace("e-0", "e-").replace("e+0", "e")
    return Formula(MINUS + text, SIGN) if value < 0 else Formula(text)


def reading(read: Read) -> str:
    if read in PAIR_SIZES.values():
        return f"size({read.name})"
    name = read.name + (f".{read.kind}" if read.kind in ("feed", "loop") else "")
    return f"{name}(t{MINUS}{read.delay})" if read.delay else name


def weighed(connection: Connection, matrix: str, operand: str) -> str:
    """An arrow's effect on its operand as a formula, such as `W input`."""
    match connection.style:
        case Full() | Random():
            return f"{matrix} {operand}".strip()
        case OneToOne():
            return f"w {TIMES} {operand}".strip()
        case Identity():
            return operand
    return f"{connection.style.name}({operand})" if operand else connection.style.name
