"""Lays out one statement: the spaces between its tokens, and where its lines break."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from nndsl.errors import width_of
from nndsl.syntax import tree
from nndsl.syntax.mistakes import ARROWS
from nndsl.syntax.tokens import Token

WIDTH, INDENT, DEEPEST_INDENT = 120, 2, 40
OPENERS, CLOSERS = ("(", "[", "-[", "<-["), (")", "]")
# Within one pair of brackets, a line breaks at the lowest of these that it has.
AT_ARROW, AT_COMMA = 0, 1
AT_OPERATOR = dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 2) | {"+": 3, "-": 3, "*": 4, "/": 4}


@dataclass(frozen=True)
class Line:
    """`first` is its first token, whose comments stand before it."""

    indent: int
    text: str
    first: Token


@dataclass
class Bracket:
    """A tall one has a line for each item. `indent` is that of the line on which it opens."""

    outer: Bracket | None
    opener: Token
    depth: int
    has_comma: bool = False
    is_tall: bool = False
    indent: int = 0


@dataclass
class Word:
    """A token in its place. A closing bracket lies inside its pair, and an opening one outside."""

    token: Token
    inside: Bracket | None
    opens: Bracket | None = None
    space: str = " "
    rank: tuple[int, int] | None = None
    starts_item: bool = False
    starts_line: bool = False

    @property
    def is_arrow(self) -> bool:
        return self.rank == (0, AT_ARROW)


def wrapped(statement: tree.Node, tokens: Sequence[Token], indent: int) -> list[Line]:
    """For a cell or a network, `tokens` are those of its heading."""
    words = _spaced(statement, _in_brackets(tokens))
    _choose_breaks(words)
    hanging = INDENT * (2 if isinstance(statement, tree.Cell | tree.Network) else 1)
    lines: list[Line] = []
    lead = indent
    pending = _cut(words, [word.starts_line for word in words])[::-1]
    while pending:
        piece = pending.pop()
        first = piece[0]
        if first.is_arrow:
            lead = indent + INDENT
        start = min(DEEPEST_INDENT, lead if first.is_arrow or not lines else _indent(first, lead + hanging))
        text = _joined(piece)
        if start + width_of(text) > WIDTH and len(parts := _parts(piece, start)) > 1:
            pending += reversed(parts)
            continue
        lines.append(Line(start, text, first.token))
        for word in piece:
            if word.opens:
                word.opens.indent = start
    return lines


def _in_brackets(tokens: Sequence[Token]) -> list[Word]:
    """Also finds the tall brackets, and drops a last comma from the others."""
    for token, following in pairwise(tokens):
        if token.text == ",":
            following.take_layout(token)
    words: list[Word] = []
    inside, firsts = None, list[Token]()
    for token, following in pairwise([*tokens, Token("", 0)]):
        word = Word(token, inside)
        if inside:
            inside.has_comma |= token.text == ","
            inside.is_tall |= bool(token.comments)
        if token.text in OPENERS:
            inside = word.opens = Bracket(inside, token, inside.depth + 1 if inside else 1)
            firsts.append(following)
        elif inside and token.text in CLOSERS:
            was_tall = firsts.pop().breaks and token.breaks and inside.has_comma and inside.opener.text == "("
            inside.is_tall |= bool(was_tall)
            if words[-1].token.text == "," and not inside.is_tall:
                words.pop()
            inside = inside.outer
            if inside and word.inside:
                inside.is_tall |= word.inside.is_tall
        words.append(word)
    return words


def _spaced(statement: tree.Node, words: list[Word]) -> list[Word]:
    """Gives each word the space before it, and its rank as a place to break the line."""
    has_arithmetic = isinstance(statement, tree.Definition | tree.Penalty | tree.Function)
    after_sign = False
    for before, word in pairwise(words):
        previous, text = before.token.text, word.token.text
        is_keyword = before is words[0] and isinstance(statement, tree.Penalty)
        after_value = (previous in CLOSERS or previous[0].isidentifier() or _is_number(previous)) and not is_keyword
        ends_arrow = previous == "]" and before.inside and before.inside.opener.text in ARROWS
        if (
            after_sign
            or ends_arrow
            or previous in (*OPENERS, ".", "@")
            or text in (*CLOSERS, ",", ":", ".", "@")
            or (text in ("(", "[") and after_value)
            or (word.inside and "=" in (previous, text))
        ):
            word.space = ""
        after_sign = text == "-" and not after_value
        depth = word.inside.depth if word.inside else 0
        if text in ARROWS and not ends_arrow:
            word.rank = depth, AT_ARROW
        elif previous == "," and text not in CLOSERS:
            word.rank = depth, AT_COMMA
        elif text in AT_OPERATOR and after_value and has_arithmetic:
            word.rank = depth, AT_OPERATOR[text]
        word.starts_item = bool(word.inside and word.inside.is_tall) and previous in (*OPENERS, ",")
    return words


def _is_number(text: str) -> bool:
    return text.lstrip(".")[:1].isdigit()


def _choose_breaks(words: list[Word]) -> None:
    """Those that do not depend on the width: at comments, in tall brackets, and at arrows where the author had one."""
    arrow = None
    for before, word in pairwise(words):
        if word.is_arrow:
            arrow = word
        elif word.token.comments and before.token.text not in ("->", "<->"):
            arrow = None  # a comment after this arrow must not pass the one inside it
        if arrow and before.token.text in ("->", "<->"):
            arrow.token.take_layout(word.token)
    for word in words:
        ends_tall = word.token.text in CLOSERS and word.inside and word.inside.is_tall
        was_broken = word.is_arrow and word.token.breaks
        word.starts_line = bool(word.token.comments or word.starts_item or ends_tall or was_broken)


def _indent(first: Word, otherwise: int) -> int:
    tall = first.inside
    while tall and not tall.is_tall:
        tall = tall.outer
    if tall is None:
        return otherwise
    if tall is first.inside and first.token.text in CLOSERS:
        return tall.indent
    return tall.indent + INDENT * (1 if first.starts_item else 2)


def _parts(piece: list[Word], start: int) -> list[list[Word]]:
    """Cuts a line that is too long: at each arrow; or else where the author did; or else where it is full."""
    rank = min((word.rank for word in piece[1:] if word.rank), default=None)
    if rank is None:
        return [piece]
    chunks = _cut(piece, [word.rank == rank for word in piece])
    if rank == (0, AT_ARROW):
        return chunks
    as_written = _cut(piece, [word.rank == rank and word.token.breaks > 0 for word in piece])
    return as_written if len(as_written) > 1 else list(_filled(chunks, start))


def _filled(chunks: list[list[Word]], start: int) -> Iterator[list[Word]]:
    """Lines after the first leave room for the deepest indent that they can get."""
    line, column = list[Word](), start - 1
    for chunk in chunks:
        width = width_of(_joined(chunk))
        if line and column + 1 + width > WIDTH:
            yield line
            line, column = [], start + 2 * INDENT - 1
        line += chunk
        column += 1 + width
    yield line


def _cut(words: list[Word], places: Sequence[bool]) -> list[list[Word]]:
    starts = [0, *(number for number, is_cut in enumerate(places) if is_cut and number), len(words)]
    return [words[start:end] for start, end in pairwise(starts)]


def _joined(words: Sequence[Word]) -> str:
    return words[0].token.text + "".join(word.space + word.token.text for word in words[1:])
