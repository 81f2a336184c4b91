"""Formats a spec. It keeps the comments, single blank lines, and the line breaks at arrows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import groupby, pairwise

from nndsl.errors import Source, ZooError, width_of
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_with_tokens
from nndsl.syntax.tokens import Token, read_tokens
from nndsl.syntax.wrapping import INDENT, WIDTH, Line, wrapped

BEFORE_COMMENT = 2


@dataclass
class Row:
    """A line of the result: code, a comment, both or neither."""

    indent: int = 0
    code: str = ""
    comment: str = ""


def formatted(source: Source) -> str:
    """Reads its own result again, and refuses it unless the tree and the comments are as they were."""
    file, tokens = _read(source)
    before = _contents(file, tokens)
    text = "".join(f"{line}\n" for line in _aligned(_rows_of(file, tokens)))
    if text != source.text and _contents(*_read(Source(f"{source.name}, once formatted", text))) != before:
        raise ZooError(
            f"cannot format {source.name} without changing it", hint="this is a fault in nndsl: please report it"
        )
    return text


def _read(source: Source) -> tuple[tree.File, list[Token]]:
    file, spans = parse_with_tokens(source)
    return file, read_tokens(source.text, spans)


def _contents(file: tree.File, tokens: Sequence[Token]) -> list[object]:
    """Flat, since comparing the deepest trees would pass Python's limit on recursion."""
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


def _rows_of(file: tree.File, tokens: list[Token]) -> list[Row]:
    rows: list[Row] = []
    previous_kind: type | None = None
    was_tall = False
    for declaration, own in _shared_out(file.declarations, tokens[:-1]):
        body: list[Row] = []
        if isinstance(declaration, tree.Cell | tree.Network):
            is_tall = _add_block(body, declaration, own)
        else:
            is_tall = False
            _add_statement(body, wrapped(declaration, own, 0))
        _add_comments(rows, own[0], 0, is_apart=is_tall or was_tall or type(declaration) is not previous_kind)
        rows += body
        previous_kind, was_tall = type(declaration), is_tall
    _add_comments(rows, tokens[-1], 0, is_last=True)
    return rows


def _shared_out(nodes: Sequence[tree.Node], tokens: list[Token]) -> Iterator[tuple[tree.Node, list[Token]]]:
    starts = {node.span.start for node in nodes}
    cuts = [number for number, token in enumerate(tokens) if token.start in starts]
    return zip(nodes, (tokens[start:end] for start, end in pairwise([*cuts, len(tokens)])), strict=True)


def _add_block(rows: list[Row], block: tree.Cell | tree.Network, tokens: list[Token]) -> bool:
    """Says whether it took several lines. One statement that shared a line with its braces stays there, if it fits."""
    brace = next(number for number, token in enumerate(tokens) if token.text == "{")
    body, closer = tokens[brace + 1 : -1], tokens[-1]
    was_one_line = not any(token.breaks for token in tokens[brace:])
    tokens[brace + 1].take_layout(tokens[brace])
    heading = wrapped(block, tokens[: brace + 1], 0)
    _add_statement(rows, heading)
    statements = [(node, wrapped(node, own, INDENT)) for node, own in _shared_out(block.statements, body)]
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
    rows.append(Row(0, "}"))
    return True


def _add_statement(rows: list[Row], lines: Sequence[Line]) -> None:
    """The comments before its first line are the caller's. There are no blank lines within it."""
    for line in lines:
        if line is not lines[0]:
            close = [replace(comment, breaks=min(comment.breaks, 1)) for comment in line.first.comments]
            indent = line.indent + INDENT * (line.first.text in (")", "]"))
            _add_comments(rows, replace(line.first, comments=close, breaks=0), indent)
        rows.append(Row(line.indent, line.text))


def _add_comments(rows: list[Row], token: Token, indent: int, is_apart: bool = False, is_last: bool = False) -> None:
    """With the blank lines among them. `is_apart` asks for one before them; `is_last` for none after."""
    comments = token.comments
    if rows and comments and not comments[0].breaks:
        rows[-1].comment, comments = comments[0].text, comments[1:]
    for comment in comments:
        _add_blank(rows, is_apart or comment.breaks > 1)
        rows.append(Row(indent, comment=comment.text))
        is_apart = False
    _add_blank(rows, (is_apart or token.breaks > 1) and not is_last)


def _add_blank(rows: list[Row], is_wanted: bool) -> None:
    if is_wanted and rows and not rows[-1].code.endswith("{"):
        rows.append(Row())


def _aligned(rows: Sequence[Row]) -> Iterator[str]:
    """The comments that trail neighbouring lines start in one column."""
    for trails, group in groupby(rows, lambda row: bool(row.code and row.comment)):
        lines = [(" " * row.indent + row.code, row.comment) for row in group]
        column = max((width for code, _ in lines if trails and (width := width_of(code)) <= WIDTH), default=0)
        for code, comment in lines:
            yield code + " " * (max(0, column - width_of(code)) + BEFORE_COMMENT if trails else 0) + comment
