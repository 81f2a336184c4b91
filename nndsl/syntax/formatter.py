"""`nndsl fmt`. It keeps comments, single blank lines, and the author's line breaks at arrows.

It works on tokens, each of which carries its *trivia*: the comments and line breaks before it. The tree only says
where statements begin. `_wrap` spaces and breaks one statement, and the `_add_*` functions put the comments back.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby, pairwise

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
AT_OPERATOR = dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 2) | {"+": 3, "-": 3, "*": 4, "/": 4, "%": 4}
AT_BODY = 5  # of a function: sooner than among its parameters


@dataclass(frozen=True)
class Comment:
    """`breaks` counts the line breaks before it: with none it trails code, and with two it follows a blank line."""

    text: str
    breaks: int


@dataclass
class Token:
    """A token with its trivia, and the layout that `_wrap` gives it."""

    text: str = ""
    start: int = 0
    comments: list[Comment] = field(default_factory=list)  # before it
    breaks: int = 0  # the line breaks between the last of those and itself
    inside: Bracket | None = None  # a closing bracket is inside its pair, and an opening one outside
    opens: Bracket | None = None
    space: str = " "  # before it
    priority: tuple[int, int] | None = None  # of a break before it: the bracket depth, then `AT_ARROW` and so on
    starts_item: bool = False  # of an expanded bracket
    starts_line: bool = False

    @property
    def is_arrow(self) -> bool:
        return self.priority == (0, AT_ARROW)

    def take_trivia(self, other: Token) -> None:
        """Moves a neighbouring token's trivia in front of this one."""
        first, second = (self, other) if self.start < other.start else (other, self)
        comments = first.comments + second.comments
        if first.comments and second.comments:
            comments[len(first.comments)] = Comment(second.comments[0].text, max(1, second.comments[0].breaks))
        self.breaks = second.breaks if second.comments else max(first.breaks, second.breaks)
        self.comments = comments
        other.comments = []
        other.breaks = 0


@dataclass
class Bracket:
    """An open bracket. An expanded one has a line for each item. `indent` is that of the line on which it opens."""

    outer: Bracket | None
    opener: str
    depth: int
    starts_broken: bool  # the author broke the line after the opener
    has_comma: bool = False
    is_expanded: bool = False
    indent: int = 0


@dataclass
class Line:
    """A line of the result: code, a comment, both or neither."""

    indent: int = 0
    code: str = ""
    comment: str = ""
    first: Token = field(default_factory=Token)  # of its code; the comments before that go on earlier lines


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
    for previous, token in pairwise([Token(), *tokens]):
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


def _format_file(file: tree.File, tokens: list[Token]) -> list[Line]:
    rows: list[Line] = []
    previous_kind: type | None = None
    was_multiline = False
    for declaration, own in _split_tokens(file.declarations, tokens[:-1]):
        body: list[Line] = []
        if isinstance(declaration, tree.Cell | tree.Synapse | tree.Network):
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
    """Each node with its own tokens."""
    starts = {node.span.start for node in nodes}
    cuts = [number for number, token in enumerate(tokens) if token.start in starts]
    return zip(nodes, (tokens[start:end] for start, end in pairwise([*cuts, len(tokens)])), strict=True)


def _add_block(rows: list[Line], block: tree.Cell | tree.Synapse | tree.Network, tokens: list[Token]) -> bool:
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
        one_line = f"{rows[-1].code} {statements[0][1][0].code} }}"
        if width_of(one_line) <= WIDTH:
            rows[-1].code = one_line
            return False
    previous = None
    for statement, lines in statements:
        if isinstance(previous, tree.Draw) and not previous.mark and lines[0].first.text in ("circle", "triangle"):
            rows[-1].code += ";"  # or the name would be parsed as the `draw` line's mark
        starts_rules = isinstance(previous, tree.Chain) and not isinstance(statement, tree.Chain)
        _add_comments(rows, lines[0].first, INDENT, is_apart=starts_rules)
        _add_statement(rows, lines)
        previous = statement
    _add_comments(rows, closer, INDENT, is_last=True)
    rows.append(Line(0, "}"))
    return True


def _add_statement(rows: list[Line], lines: Sequence[Line]) -> None:
    """Adds a statement with the comments inside it, but not those before it, and with no blank lines."""
    for line in lines:
        if line is not lines[0]:
            close = [replace(comment, breaks=min(comment.breaks, 1)) for comment in line.first.comments]
            indent = line.indent + INDENT if line.first.text in CLOSERS else line.indent
            _add_comments(rows, replace(line.first, comments=close, breaks=0), indent)
        rows.append(line)


def _add_comments(rows: list[Line], token: Token, indent: int, is_apart: bool = False, is_last: bool = False) -> None:
    """Adds the comments and blank lines before a token. `is_apart` forces a blank first; `is_last` drops one after."""
    comments = token.comments
    if rows and comments and not comments[0].breaks:
        rows[-1].comment = comments[0].text
        comments = comments[1:]
    for comment in comments:
        _add_blank(rows, is_apart or comment.breaks > 1)
        rows.append(Line(indent, comment=comment.text))
        is_apart = False
    _add_blank(rows, (is_apart or token.breaks > 1) and not is_last)


def _add_blank(rows: list[Line], is_wanted: bool) -> None:
    if is_wanted and rows and not rows[-1].code.endswith("{"):
        rows.append(Line())


def _align_comments(rows: Sequence[Line]) -> Iterator[str]:
    """The comments that trail neighbouring lines start in one column."""
    for trails, group in groupby(rows, lambda line: bool(line.code and line.comment)):
        lines = [(" " * line.indent + line.code, line.comment) for line in group]
        column = max((width for code, _ in lines if trails and (width := width_of(code)) <= WIDTH), default=0)
        for code, comment in lines:
            yield code + " " * (max(0, column - width_of(code)) + SPACES_BEFORE_COMMENT if trails else 0) + comment


def _wrap(statement: tree.Node, tokens: list[Token], indent: int) -> list[Line]:
    """Breaks a statement, or the heading of a cell or network, into lines: first where forced, then to fit `WIDTH`."""
    tokens = _match_brackets(tokens)
    _set_spacing(statement, tokens)
    _force_breaks(tokens)
    hanging = INDENT * (2 if isinstance(statement, tree.Cell | tree.Synapse | tree.Network) else 1)
    lines: list[Line] = []
    lead = indent
    pending = _cut(tokens, [token.starts_line for token in tokens])[::-1]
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
        lines.append(Line(start, text, first=first))
        for token in piece:
            if token.opens:
                token.opens.indent = start
    return lines


def _match_brackets(tokens: Sequence[Token]) -> list[Token]:
    """Pairs the brackets, decides which are expanded, and drops a trailing comma from the others."""
    for token, following in pairwise(tokens):
        if token.text == ",":
            following.take_trivia(token)
    kept: list[Token] = []
    inside = None
    for token, following in pairwise([*tokens, Token()]):
        token.inside = inside
        if inside:
            inside.has_comma |= token.text == ","
            inside.is_expanded |= bool(token.comments)
        if token.text in OPENERS:
            token.opens = Bracket(inside, token.text, inside.depth + 1 if inside else 1, following.breaks > 0)
            inside = token.opens
        elif inside and token.text in CLOSERS:
            was_expanded = inside.starts_broken and token.breaks > 0 and inside.has_comma and inside.opener == "("
            inside.is_expanded |= was_expanded
            if kept[-1].text == "," and not inside.is_expanded:
                kept.pop()
            if inside.outer:
                inside.outer.is_expanded |= inside.is_expanded
            inside = inside.outer
        kept.append(token)
    return kept


def _set_spacing(statement: tree.Node, tokens: list[Token]) -> None:
    """Gives each token the space before it, and its priority as a place to break the line."""
    has_arithmetic = isinstance(statement, tree.Axes | tree.Definition | tree.Penalty | tree.Function)
    after_sign = False
    for before, token in pairwise(tokens):
        previous = before.text
        text = token.text
        is_number = previous.lstrip(".")[:1].isdigit()
        is_keyword = before is tokens[0] and isinstance(statement, tree.Penalty)
        after_value = (previous in CLOSERS or previous[0].isidentifier() or is_number) and not is_keyword
        ends_arrow = previous == "]" and before.inside and before.inside.opener in ARROWS
        if (
            after_sign
            or ends_arrow
            or previous in (*OPENERS, ".", "@")
            or text in (*CLOSERS, ",", ":", ".", "@")
            or (text in ("(", "[") and after_value)
            or (token.inside and "=" in (previous, text))
        ):
            token.space = ""
        after_sign = text == "-" and not after_value
        depth = token.inside.depth if token.inside else 0
        if text in ARROWS and not ends_arrow:
            token.priority = depth, AT_ARROW
        elif previous == "," and text not in CLOSERS:
            token.priority = depth, AT_COMMA
        elif text in AT_OPERATOR and after_value and has_arithmetic:
            token.priority = depth, AT_OPERATOR[text]
        elif previous == "=" and not depth and isinstance(statement, tree.Function):
            token.priority = depth, AT_BODY
        token.starts_item = bool(token.inside and token.inside.is_expanded) and previous in (*OPENERS, ",")


def _force_breaks(tokens: list[Token]) -> None:
    """The breaks that ignore the width: at comments, in expanded brackets, and where the author broke an arrow."""
    arrow = None
    for before, token in pairwise(tokens):
        if token.is_arrow:
            arrow = token
        elif token.comments and before.text not in ("->", "<->"):
            arrow = None  # a comment after this arrow must not pass the one inside it
        if arrow and before.text in ("->", "<->"):
            arrow.take_trivia(token)
    for token in tokens:
        ends_expanded = token.text in CLOSERS and token.inside and token.inside.is_expanded
        was_broken = token.is_arrow and token.breaks
        token.starts_line = bool(token.comments or token.starts_item or ends_expanded or was_broken)


def _indent(first: Token, otherwise: int) -> int:
    """The indent of a line that starts with `first`, from the innermost expanded bracket around it, if any."""
    expanded = first.inside
    while expanded and not expanded.is_expanded:
        expanded = expanded.outer
    if expanded is None:
        return otherwise
    if expanded is first.inside and first.text in CLOSERS:
        return expanded.indent
    return expanded.indent + INDENT * (1 if first.starts_item else 2)


def _break_line(piece: list[Token], start: int) -> list[list[Token]]:
    """Cuts a line that is too long: at each arrow; or else where the author did; or else where it is full."""
    priority = min((token.priority for token in piece[1:] if token.priority), default=None)
    if priority is None:
        return [piece]
    chunks = _cut(piece, [token.priority == priority for token in piece])
    if priority == (0, AT_ARROW):
        return chunks
    as_written = _cut(piece, [token.priority == priority and token.breaks > 0 for token in piece])
    return as_written if len(as_written) > 1 else list(_fill(chunks, start))


def _fill(chunks: list[list[Token]], start: int) -> Iterator[list[Token]]:
    """Greedy line filling. Lines after the first leave room for the deepest indent that they can get."""
    line: list[Token] = []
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


def _cut(tokens: list[Token], places: Sequence[bool]) -> list[list[Token]]:
    starts = [0, *(number for number, is_cut in enumerate(places) if is_cut and number), len(tokens)]
    return [tokens[start:end] for start, end in pairwise(starts)]


def _joined(tokens: Sequence[Token]) -> str:
    return tokens[0].text + "".join(token.space + token.text for token in tokens[1:])
