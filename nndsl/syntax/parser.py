"""Parses `.zoo` text with Lark, and turns Lark's tree into the typed one."""

import math
import re
from functools import cache
from importlib.resources import files
from typing import Any, cast

import lark

from nndsl.errors import Source, Span, ZooError
from nndsl.syntax import tree
from nndsl.syntax.characters import check_name, normal_name
from nndsl.syntax.mistakes import DESCRIPTIONS, explain, unreadable

LARGEST_SOURCE = 4_000_000
DEEPEST_EXPRESSION = 200
EXPRESSION_RULES = frozenset({"binary", "negative", "raised", "call", "items", "past"})


def grammar() -> str:
    return files("nndsl.grammars").joinpath("zoo.lark").read_text(encoding="utf-8")


@cache
def _parser() -> lark.Lark:
    return lark.Lark(grammar(), parser="lalr", start=["file", "expression"], propagate_positions=True)


def _check_size(name: str, size: int) -> None:
    if size > LARGEST_SOURCE:
        raise ZooError(f"{name} is larger than the limit of 4 MB for a spec", hint="repeat a network with `n *`")


def decoded(name: str, content: bytes) -> Source:
    """Give it one byte past the limit and no more: a pipe or a device may never end."""
    _check_size(name, len(content))
    return Source(name, content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n"))


def parse_file(source: Source) -> tree.File:
    return cast(tree.File, _parse(source, "file")[0])


def parse_with_tokens(source: Source) -> tuple[tree.File, list[Span]]:
    """Only white space and comments lie between the tokens."""
    file, tokens = _parse(source, "file")
    return cast(tree.File, file), [_span(token, source) for token in tokens]


def parse_expression(source: Source) -> tree.Expression:
    return cast(tree.Expression, _parse(source, "expression")[0])


def _parse(source: Source, start: str) -> tuple[tree.Node, list[lark.Token]]:
    _check_size(source.name, len(source.text))
    root, tokens = _lark_tree(source, start)
    built: dict[int, tuple[Any, int]] = {}
    for branch in root.iter_subtrees():  # children first, with no recursion
        span = Span(source, getattr(branch.meta, "start_pos", 0), getattr(branch.meta, "end_pos", 0))
        parts = [built[id(c)] if isinstance(c, lark.Tree) else (_leaf(c, source), 0) for c in branch.children]
        depth = max((depth for _, depth in parts), default=0) + (branch.data in EXPRESSION_RULES)
        if depth > DEEPEST_EXPRESSION:
            raise ZooError(
                f"this expression is deeper than the limit of {DEEPEST_EXPRESSION}",
                span,
                "name its parts, as values or parameters",
            )
        built[id(branch)] = _branch(str(branch.data), span, [part for part, _ in parts]), depth
    return built[id(root)][0], tokens


def _lark_tree(source: Source, start: str) -> tuple[lark.Tree[lark.Token], list[lark.Token]]:
    """Feeds the tokens one at a time, so that a mistake can be explained from those before it."""
    run: Any = _parser().parse_interactive(source.text, start)
    tokens: list[lark.Token] = []
    try:
        for token in run.iter_parse():
            if token.type == "NAME" and not token.isascii():
                check_name(_span(token, source))
            tokens.append(token)
        return run.feed_eof(), tokens
    except lark.UnexpectedCharacters as mistake:
        raise unreadable(source, mistake.pos_in_stream or 0) from None
    except lark.UnexpectedToken as mistake:
        before = [_span(token, source) for token in tokens if token is not mistake.token]
        end = before[-1].end if before else 0
        found = Span(source, end, end) if mistake.token.type == "$END" else _span(mistake.token, source)
        accepted = (DESCRIPTIONS.get(name) or _parser().get_terminal(name).pattern.value for name in run.accepts())
        raise explain(found, before, frozenset(accepted), start) from None


def _span(token: lark.Token, source: Source) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def _leaf(token: lark.Token | None, source: Source) -> tree.Name | tree.Number | str | None:
    if token is None:
        return None
    span = _span(token, source)
    match token.type:
        case "NUMBER":
            if not math.isfinite(float(token)):
                raise ZooError("this number is too large", span, "the largest is about 1e308")
            return tree.Number(span, float(token))
        case "STRING":
            return re.sub(r'\\(["\\])', r"\1", token[1:-1])
    return tree.Name(span, normal_name(token.value))


def _branch(rule: str, span: Span, parts: list[Any]) -> object:
    match rule, parts:
        case "file", _:
            return tree.File(span, tuple(parts))
        case "import_", [path]:
            return tree.Import(span, path)
        case "function", [name, parameters, body]:
            return tree.Function(span, name, parameters, body)
        case "cell", [name, parameters, *statements]:
            return tree.Cell(span, name, parameters or (), tuple(statements))
        case "network", [name, parameters, title, *statements]:
            return tree.Network(span, name, parameters or (), title, tuple(statements))
        case "parameter", [name, default]:
            return tree.Parameter(span, name, default)
        case "chain", _:
            return tree.Chain(span, tuple(parts[::2]), tuple(parts[1::2]))
        case "layer", [name, count, kind, shape, arguments]:
            return tree.Layer(span, name, count, kind, shape, arguments or ())
        case "path", _:
            return tree.Path(span, tuple(parts))
        case "shape", _:
            return tree.Shape(span, tuple(parts))
        case "open_size", _:
            return None
        case "arrow" | "plain_arrow" | "symmetric_arrow" | "plain_symmetric_arrow", _:
            return tree.Arrow(span, "symmetric" in rule, tuple(parts))
        case "train", [phrase]:
            return tree.Train(span, phrase)
        case "settle", [arguments]:
            return tree.Settle(span, arguments)
        case "ports", _:
            return tree.Ports(span, tuple(parts))
        case "loop", [style]:
            return tree.Loop(span, None, tree.Arrow(span, False, (tree.Argument(span, None, style),)), None)
        case "long_loop", [value, arrow, port]:
            return tree.Loop(span, value, arrow, port)
        case "equation", [name, value]:
            return tree.Definition(span, "value", name, value)
        case ("param" | "start" | "running") as kind, [name, value]:
            return tree.Definition(span, kind, name, value)
        case "penalty", [value]:
            return tree.Penalty(span, value)
        case "role", [name]:
            return tree.Role(span, name)
        case "feed", [style]:
            return tree.Feed(span, style)
        case "draw", [colour, mark]:
            return tree.Draw(span, colour, mark and mark.text)
        case "phrase" | "call", [name, arguments]:
            return tree.Call(span, name, arguments or ())
        case "binary", [left, operator, right]:
            return tree.Operation(span, operator.text, (left, right))
        case "negative", [operand]:
            return tree.Operation(span, "*", (tree.Number(span, -1.0), operand))
        case "raised", [base, exponent]:
            return tree.Operation(span, "^", (base, exponent))
        case "member", [owner, part]:
            return tree.Member(span, owner, part)
        case "past", [name, steps]:
            return tree.Past(span, name, steps)
        case "items", _:
            return tree.Items(span, tuple(parts))
        case "positional", [value]:
            return tree.Argument(span, None, value)
        case "argument", [keyword, value]:
            return tree.Argument(span, keyword, value)
        case "parameters" | "arguments", _:
            return tuple(parts)
    (only,) = parts
    return only
