"""`nndsl fmt`. It keeps comments, single blank lines, and the author's line breaks at arrows.

It works on tokens, each of which carries its *trivia*: the comments and line breaks before it. The tree only says
where statements begin. `_wrap` spaces and breaks one statement, and the `_add_*` functions put the comments back.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from nndsl.errors import Source, ZooError, width_of
from nndsl.syntax import tree
from nndsl.syntax.diagnostics import ARROWS
from nndsl.syntax.parser import parse_with_tokens

SPACES_BEFORE_COMMENT = 2
TRIVIA = re.compile(r"#[^\r\n]*|\r\n?|\n")
WIDTH = 120
INDENT = 2
DEEPEST_INDENT = 40
OPENERS = ("(", "[", "-[", "<-[")
CLOSERS = (")", "]")
AT_ARROW, AT_COMMA = range(2)  # break priorities: within one pair of brackets, a line breaks at its lowest
AT_OPERATOR = dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 2) | {"+": 3, "-": 3, "*": 4, "/": 4}


@dataclass(frozen=True)
class Comment:
    """`breaks` counts the line breaks before it: with none it trails code, and with two it follows a blank line."""

    text: str
    breaks: int


@dataclass
class Token:
    """A token with its trivia: the `comments` before it, and the number of line `breaks` after the last of those."""

    text: str
    start: int
    comments: list[Comment] = field(default_factory=list)
    breaks: int = 0

    def take_trivia(self, other: Token) -> None:
        """Moves a neighbouring token's trivia in front of this one."""
        first, second = (self, other) if self.start < other.start else (other, self)
        comments = first.comments + second.comments
        if first.comments and second.comments:
            comments[len(first.comments)] = Comment(second.comments[0].text, max(1, second.comments[0].breaks))
        self.breaks = max(first.breaks * (not second.comments), second.breaks)
        self.comments = comments
        other.comments = []
        other.breaks = 0


@dataclass
class Bracket:
    """An open bracket. An expanded one has a line for each item. `indent` is that of the line on which it opens."""

    outer: Bracket | None
    opener: Token
    depth: int
    has_comma: bool = False
    is_expanded: bool = False
    indent: int = 0


@dataclass
class Atom:
    """A token with its layout. A closing bracket counts as `inside` its pair, and an opening one as outside."""

    token: Token
    inside: Bracket | None
    opens: Bracket | None = None
    space: str = " "
    priority: tuple[int, int] | None = None  # of a break before it: the bracket depth, then `AT_ARROW` and so on
    starts_item: bool = False
    starts_line: bool = False

    @property
    def is_arrow(self) -> bool:
        return self.priority == (0, AT_ARROW)


class CodeLine(NamedTuple):
    """One line of a statement. The comments of its `first` token are still to be put before it."""

    indent: int
    text: str
    first: Token


@dataclass
class TextLine:
    """A line of the result: code, a comment, both or neither."""

    indent: int = 0
    code: str = ""
    comment: str = ""


def formatted(source: Source) -> str:
    """The formatted text. As a safety check it is parsed again, and must give the same tree and comments."""
    file, tokens = _read(source)
    before = _fingerprint(file, tokens)
    text = "".join(f"{line}\n" for line in _align_comments(_format_file(file, tokens)))
    if text != source.text and _fingerprint(*_read(Source(f"{source.name}, once formatted", text))) != before:
        hint = "this is a fault in nndsl: please report it"
        raise ZooError(f"cannot format {source.name} without changing it", hint=hint)
    return text


def _read(source: Source) -> tuple[tree.File, list[Token]]:
    """The tree, and its tokens with their trivia. Drops each `;`, and adds an empty token for the last comments."""
    file, spans = parse_with_tokens(source)
    tokens = [Token(span.text, span.start) for span in spans if span.text != ";"] + [Token("", len(source.text))]
    for previous, token in pairwise([Token("", 0), *tokens]):
        for found in TRIVIA.findall(source.text, previous.start + len(previous.text), token.start):
            if found.startswith("#"):
                token.comments.append(Comment(found.rstrip(), token.breaks))
            token.breaks = 0 if found.startswith("#") else token.breaks + 1
    return file, tokens


def _fingerprint(file: tree.File, tokens: Sequence[Token]) -> list[object]:
    """The comments and the tree as one flat list, since comparing deep trees would overflow Python's stack."""
    contents: list[object] = [comment.text for token in tokens for comment in token.comments]
    pending: list[object] = [file]
    while pending:
        match part := pending.pop():
            case tree.Node():
                contents.append(type(part))
                pending += (getattr(part, field.name) for field in fields(part) if field.compare)
            case tuple():
                contents.append(len(part))
                pending += part
            case _:
                contents.append(part)
    return contents


def _format_file(file: tree.File, tokens: list[Token]) -> list[TextLine]:
    rows: list[TextLine] = []
    previous_kind: type | None = None
    was_multiline = False
    for declaration, own in _split_tokens(file.declarations, tokens[:-1]):
        body: list[TextLine] = []
        if isinstance(declaration, tree.Cell | tree.Network):
            is_multiline = _add_block(body, declaration, own)
        else:
            is_multiline = False
            _add_statement(body, _wrap(declaration, own, 0))
        _add_comments(rows, own[0], 0, is_apart=is_multiline or was_multiline or type(declaration) is not previous_kind)
        rows += body
        previous_kind = type(declaration)
        was_multiline = is_multiline
    _add_comments(rows, tokens[-1], 0, is_last=True)
    return rows


def _split_tokens(nodes: Sequence[tree.Node], tokens: list[Token]) -> Iterator[tuple[tree.Node, list[Token]]]:
    starts = {node.span.start for node in nodes}
    cuts = [number for number, token in enumerate(tokens) if token.start in starts]
    return zip(nodes, (tokens[start:end] for start, end in pairwise([*cuts, len(tokens)])), strict=True)


def _add_block(rows: list[TextLine], block: tree.Cell | tree.Network, tokens: list[Token]) -> bool:
    """Adds a cell or network, and says whether it took several lines. A one-line block stays one, if it fits."""
    brace = next(number for number, token in enumerate(tokens) if token.text == "{")
    body = tokens[brace + 1 : -1]
    closer = tokens[-1]
    was_one_line = not any(token.breaks for token in tokens[brace:])
    tokens[brace + 1].take_trivia(tokens[brace])
    heading = _wrap(block, tokens[: brace + 1], 0)
    _add_statement(rows, heading)
    statements = [(node, _wrap(node, own, INDENT)) for node, own in _split_tokens(block.statements, body)]
    if not statements and not closer.comments:
        rows[-1].code += "}"
        return len(heading) > 1
    if was_one_line and len(heading) == len(statements) == len(statements[0][1]) == 1:
        one_line = f"{rows[-1].code} {statements[0][1][0].text} }}"
        if width_of(one_line) <= WIDTH:
            rows[-1].code = one_line
            return False
    previous = None
    for statement, lines in statements:
        if isinstance(previous, tree.Draw) and not previous.mark and lines[0].first.text in ("circle", "triangle"):
            rows[-1].code += ";"
        starts_rules = isinstance(previous, tree.Chain) and not isinstance(statement, tree.Chain)
        _add_comments(rows, lines[0].first, INDENT, is_apart=starts_rules)
        _add_statement(rows, lines)
        previous = statement
    _add_comments(rows, closer, INDENT, is_last=True)
    rows.append(TextLine(0, "}"))
    return True


def _add_statement(rows: list[TextLine], lines: Sequence[CodeLine]) -> None:
    """Adds a statement with the comments inside it, but not those before it, and with no blank lines."""
    for line in lines:
        if line is not lines[0]:
            close = [replace(comment, breaks=min(comment.breaks, 1)) for comment in line.first.comments]
            indent = line.indent + INDENT * (line.first.text in CLOSERS)
            _add_comments(rows, replace(line.first, comments=close, breaks=0), indent)
        rows.append(TextLine(line.indent, line.text))


def _add_comments(
    rows: list[TextLine], token: Token, indent: int, is_apart: bool = False, is_last: bool = False
) -> None:
    """Adds the comments and blank lines before a token. `is_apart` forces a blank first; `is_last` drops one after."""
    comments = token.comments
    if rows and comments and not comments[0].breaks:
        rows[-1].comment = comments[0].text
        comments = comments[1:]
    for comment in comments:
        _add_blank(rows, is_apart or comment.breaks > 1)
        rows.append(TextLine(indent, comment=comment.text))
        is_apart = False
    _add_blank(rows, (is_apart or token.breaks > 1) and not is_last)


def _add_blank(rows: list[TextLine], is_wanted: bool) -> None:
    if is_wanted and rows and not rows[-1].code.endswith("{"):
        rows.append(TextLine())


def _align_comments(rows: Sequence[TextLine]) -> Iterator[str]:
    """The comments that trail neighbouring lines start in one column."""
    for trails, group in groupby(rows, lambda line: bool(line.code and line.comment)):
        lines = [(" " * line.indent + line.code, line.comment) for line in group]
        column = max((width for code, _ in lines if trails and (width := width_of(code)) <= WIDTH), default=0)
        for code, comment in lines:
            yield code + " " * (max(0, column - width_of(code)) + SPACES_BEFORE_COMMENT if trails else 0) + comment


def _wrap(statement: tree.Node, tokens: Sequence[Token], indent: int) -> list[CodeLine]:
    """Breaks a statement, or the heading of a cell or network, into lines: first where forced, then to fit `WIDTH`."""
    atoms = _set_spacing(statement, _match_brackets(tokens))
    _force_breaks(atoms)
    hanging = INDENT * (2 if isinstance(statement, tree.Cell | tree.Network) else 1)
    lines: list[CodeLine] = []
    lead = indent
    pending = _cut(atoms, [atom.starts_line for atom in atoms])[::-1]
    while pending:
        piece = pending.pop()
        first = piece[0]
        if first.is_arrow:
            lead = indent + INDENT
        start = min(DEEPEST_INDENT, lead if first.is_arrow or not lines else _indent(first, lead + hanging))
        text = _joined(piece)
        if start + width_of(text) > WIDTH and len(parts := _break_line(piece, start)) > 1:
            pending += reversed(parts)
            continue
        lines.append(CodeLine(start, text, first.token))
        for atom in piece:
            if atom.opens:
                atom.opens.indent = start
    return lines


def _match_brackets(tokens: Sequence[Token]) -> list[Atom]:
    """Pairs the brackets, decides which are expanded, and drops a trailing comma from the others."""
    for token, following in pairwise(tokens):
        if token.text == ",":
            following.take_trivia(token)
    atoms: list[Atom] = []
    inside = None
    firsts: list[Token] = []  # the token after each open bracket
    for token, following in pairwise([*tokens, Token("", 0)]):
        atom = Atom(token, inside)
        if inside:
            inside.has_comma |= token.text == ","
            inside.is_expanded |= bool(token.comments)
        if token.text in OPENERS:
            inside = atom.opens = Bracket(inside, token, inside.depth + 1 if inside else 1)
            firsts.append(following)
        elif inside and token.text in CLOSERS:
            was_expanded = firsts.pop().breaks and token.breaks and inside.has_comma and inside.opener.text == "("
            inside.is_expanded |= bool(was_expanded)
            if atoms[-1].token.text == "," and not inside.is_expanded:
                atoms.pop()
            inside = inside.outer
            if inside and atom.inside:
                inside.is_expanded |= atom.inside.is_expanded
        atoms.append(atom)
    return atoms


def _set_spacing(statement: tree.Node, atoms: list[Atom]) -> list[Atom]:
    """Gives each atom the space before it, and its priority as a place to break the line."""
    has_arithmetic = isinstance(statement, tree.Definition | tree.Penalty | tree.Function)
    after_sign = False
    for before, atom in pairwise(atoms):
        previous = before.token.text
        text = atom.token.text
        is_number = previous.lstrip(".")[:1].isdigit()
        is_keyword = before is atoms[0] and isinstance(statement, tree.Penalty)
        after_value = (previous in CLOSERS or previous[0].isidentifier() or is_number) and not is_keyword
        ends_arrow = previous == "]" and before.inside and before.inside.opener.text in ARROWS
        if (
            after_sign
            or ends_arrow
            or previous in (*OPENERS, ".", "@")
            or text in (*CLOSERS, ",", ":", ".", "@")
            or (text in ("(", "[") and after_value)
            or (atom.inside and "=" in (previous, text))
        ):
            atom.space = ""
        after_sign = text == "-" and not after_value
        depth = atom.inside.depth if atom.inside else 0
        if text in ARROWS and not ends_arrow:
            atom.priority = depth, AT_ARROW
        elif previous == "," and text not in CLOSERS:
            atom.priority = depth, AT_COMMA
        elif text in AT_OPERATOR and after_value and has_arithmetic:
            atom.priority = depth, AT_OPERATOR[text]
        atom.starts_item = bool(atom.inside and atom.inside.is_expanded) and previous in (*OPENERS, ",")
    return atoms


def _force_breaks(atoms: list[Atom]) -> None:
    """The breaks that ignore the width: at comments, in expanded brackets, and where the author broke an arrow."""
    arrow = None
    for before, atom in pairwise(atoms):
        if atom.is_arrow:
            arrow = atom
        elif atom.token.comments and before.token.text not in ("->", "<->"):
            arrow = None  # a comment after this arrow must not pass the one inside it
        if arrow and before.token.text in ("->", "<->"):
            arrow.token.take_trivia(atom.token)
    for atom in atoms:
        ends_expanded = atom.token.text in CLOSERS and atom.inside and atom.inside.is_expanded
        was_broken = atom.is_arrow and atom.token.breaks
        atom.starts_line = bool(atom.token.comments or atom.starts_item or ends_expanded or was_broken)


def _indent(first: Atom, otherwise: int) -> int:
    expanded = first.inside
    while expanded and not expanded.is_expanded:
        expanded = expanded.outer
    if expanded is None:
        return otherwise
    if expanded is first.inside and first.token.text in CLOSERS:
        return expanded.indent
    return expanded.indent + INDENT * (1 if first.starts_item else 2)


def _break_line(piece: list[Atom], start: int) -> list[list[Atom]]:
    """Cuts a line that is too long: at each arrow; or else where the author did; or else where it is full."""
    priority = min((atom.priority for atom in piece[1:] if atom.priority), default=None)
    if priority is None:
        return [piece]
    chunks = _cut(piece, [atom.priority == priority for atom in piece])
    if priority == (0, AT_ARROW):
        return chunks
    as_written = _cut(piece, [atom.priority == priority and atom.token.breaks > 0 for atom in piece])
    return as_written if len(as_written) > 1 else list(_fill(chunks, start))


def _fill(chunks: list[list[Atom]], start: int) -> Iterator[list[Atom]]:
    """Greedy line filling. Lines after the first leave room for the deepest indent that they can get."""
    line = list[Atom]()
    column = start - 1
    for chunk in chunks:
        width = width_of(_joined(chunk))
        if line and column + 1 + width > WIDTH:
            yield line
            line = []
            column = start + 2 * INDENT - 1
        line += chunk
        column += 1 + width
    yield line


def _cut(atoms: list[Atom], places: Sequence[bool]) -> list[list[Atom]]:
    starts = [0, *(number for number, is_cut in enumerate(places) if is_cut and number), len(atoms)]
    return [atoms[start:end] for start, end in pairwise(starts)]


def _joined(atoms: Sequence[Atom]) -> str:
    return atoms[0].token.text + "".join(atom.space + atom.token.text for atom in atoms[1:])
