"""Parses `.zoo` text with Lark's LALR(1) parser, and converts Lark's parse tree to the typed syntax tree."""

import math
import re
from functools import cache
from importlib.resources import files
from typing import Any, cast

import lark

from nndsl.errors import Source, Span, ZooError
from nndsl.memory import collector_paused
from nndsl.syntax import tree
from nndsl.syntax.diagnostics import DESCRIPTIONS, check_name, lexical_error, normal_name, syntax_error

LARGEST_SOURCE = 4_000_000
DEEPEST_EXPRESSION = 200  # evaluation recurses, and must stay within Python's limit of 1,000 frames
EXPRESSION_RULES = frozenset({"binary", "negative", "raised", "call", "items", "past", "index"})
NODES: dict[str, type] = {node.__name__.lower(): node for node in tree.Node.__subclasses__()}
NODES |= {"import_": tree.Import, "long_loop": tree.Loop, "binding": tree.AxisValue}
"""Node classes by grammar rule. A rule's children are the node's fields, unless `_build_node` has a case for it."""


def grammar() -> str:
    return files("nndsl.grammars").joinpath("zoo.lark").read_text(encoding="utf-8")


@cache
def _parser() -> lark.Lark:
    return lark.Lark(grammar(), parser="lalr", start=["file", "expression"], propagate_positions=True)


def _check_size(name: str, size: int) -> None:
    if size > LARGEST_SOURCE:
        raise ZooError(f"{name} is larger than the limit of 4 MB for a spec", hint="repeat a network with `n *`")


def decoded(name: str, content: bytes) -> Source:
    """A file's bytes as a source. Read at most `LARGEST_SOURCE + 1` of them: a pipe or a device may never end."""
    _check_size(name, len(content))
    return Source(name, content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n"))


def parse_file(source: Source) -> tree.File:
    return cast(tree.File, _parse(source, "file")[0])


def parse_with_tokens(source: Source) -> tuple[tree.File, list[Span]]:
    """The tree and the span of every token, for the formatter. Only white space and comments lie between tokens."""
    file, tokens = _parse(source, "file")
    return cast(tree.File, file), [_span(token, source) for token in tokens]


def parse_expression(source: Source) -> tree.Expression:
    return cast(tree.Expression, _parse(source, "expression")[0])


@collector_paused()
def _parse(source: Source, start: str) -> tuple[tree.Node, list[lark.Token]]:
    _check_size(source.name, len(source.text))
    root, tokens = _lark_tree(source, start)
    built: dict[int, tuple[Any, int]] = {}  # by the id of Lark's node: ours, and its depth as an expression
    for branch in root.iter_subtrees():  # children first, with no recursion
        span = Span(source, getattr(branch.meta, "start_pos", 0), getattr(branch.meta, "end_pos", 0))
        parts = [built[id(c)] if isinstance(c, lark.Tree) else (_build_leaf(c, source), 0) for c in branch.children]
        depth = max((depth for _, depth in parts), default=0) + (branch.data in EXPRESSION_RULES)
        if depth > DEEPEST_EXPRESSION:
            message = f"this expression is deeper than the limit of {DEEPEST_EXPRESSION}"
            raise ZooError(message, span, "name its parts, as values or parameters")
        built[id(branch)] = _build_node(str(branch.data), span, [part for part, _ in parts]), depth
    return built[id(root)][0], tokens


def _lark_tree(source: Source, start: str) -> tuple[lark.Tree[lark.Token], list[lark.Token]]:
    """Feeds the parser one token at a time, so that a syntax error can be explained from the tokens before it."""
    run: Any = _parser().parse_interactive(source.text, start)
    tokens: list[lark.Token] = []
    try:
        for token in run.iter_parse():
            if token.type == "NAME" and not token.isascii():
                check_name(_span(token, source))
            tokens.append(token)
        return run.feed_eof(), tokens
    except lark.UnexpectedCharacters as error:
        raise lexical_error(source, error.pos_in_stream or 0) from None
    except lark.UnexpectedToken as error:
        before = [_span(token, source) for token in tokens if token is not error.token]
        end = before[-1].end if before else 0
        found = Span(source, end, end) if error.token.type == "$END" else _span(error.token, source)
        accepted = (DESCRIPTIONS.get(name) or _parser().get_terminal(name).pattern.value for name in run.accepts())
        raise syntax_error(found, before, frozenset(accepted), start) from None


def _span(token: lark.Token, source: Source) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def _build_leaf(token: lark.Token | None, source: Source) -> tree.Name | tree.Number | str | None:
    if token is None:
        return None
    span = _span(token, source)
    if token.type == "NUMBER":
        if not math.isfinite(float(token)):
            raise ZooError("this number is too large", span, "the largest is about 1e308")
        return tree.Number(span, float(token))
    if token.type == "STRING":
        return re.sub(r'\\(["\\])', r"\1", token[1:-1])
    return tree.Name(span, normal_name(token.value))


def _build_node(rule: str, span: Span, parts: list[Any]) -> object:
    """The typed node for a grammar rule, from its children. An optional child that is absent is None."""
    match rule, parts:
        case "file" | "path" | "shape" | "axes" | "ports" | "items", _:
            return NODES[rule](span, tuple(parts))
        case "parameters" | "arguments" | "axis_names", _:
            return tuple(parts)
        case "cell" | "synapse", [name, parameters, *statements]:
            return NODES[rule](span, name, parameters or (), tuple(statements))
        case "network", [name, parameters, title, *statements]:
            return tree.Network(span, name, parameters or (), title, tuple(statements))
        case "chain", _:
            return tree.Chain(span, tuple(parts[::2]), tuple(parts[1::2]))
        case "layer", [name, count, kind, shape, arguments]:
            return tree.Layer(span, name, count, kind, shape, arguments or ())
        case "open_size", _:
            return None
        case "arrow" | "plain_arrow" | "symmetric_arrow" | "plain_symmetric_arrow", _:
            return tree.Arrow(span, "symmetric" in rule, tuple(parts))
        case "loop", [style]:
            return tree.Loop(span, None, tree.Arrow(span, False, (tree.Argument(span, None, style),)), None)
        case "port", [name, axes, arguments]:
            return tree.Port(span, name, axes, arguments or ())
        case "equation", [name, *axes, value]:
            return tree.Definition(span, "value", name, axes[0] if axes else None, value)
        case ("param" | "fixed_param" | "start" | "running") as kind, [name, *axes, value]:
            return tree.Definition(span, kind, name, axes[0] if axes else None, value)
        case "index", [value, *positions]:
            return tree.Index(span, value, tuple(positions))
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
        case "positional", [value]:
            return tree.Argument(span, None, value)
        case "name" | "number" | "word" | "mark" | "comparator" | "adder" | "multiplier", [token]:
            return token
    return NODES[rule](span, *parts)
