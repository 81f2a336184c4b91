"""Fills in a cell's arguments, and resolves its equations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from nndsl.errors import ZooError, unknown
from nndsl.graph.arrows import Options, read_arrow, read_init, read_style
from nndsl.graph.ir import Cell, Init
from nndsl.graph.library import Declared
from nndsl.graph.scope import Function, Scope, bind
from nndsl.graph.styles.base import Style, word
from nndsl.graph.styles.dense import Full
from nndsl.graph.terms import CONTEXT, RANDOM, Apply, Read, ReadKind, Term, walk
from nndsl.syntax import tree

MOST_PORTS = 64
COLOURS = ("yellow", "green", "orange", "blue", "pink")
ENCODINGS: Mapping[str, Literal["tokens", "index"]] = {"tokens": "tokens", "index": "index"}

Statement = TypeVar("Statement")


@dataclass(frozen=True)
class Loop:
    """A connection from a layer to itself that its cell asks for. With no `port` it is the short form."""

    value: str
    port: str | None
    options: Options


@dataclass(frozen=True)
class Instance:
    cell: Cell
    feed: Style
    loops: tuple[Loop, ...]


def instantiate(declared: Declared, arguments: Scope) -> Instance:
    node = declared.node
    assert isinstance(node, tree.Cell)

    def each(kind: type[Statement]) -> list[Statement]:
        return [statement for statement in node.statements if isinstance(statement, kind)]

    ports = [port for statement in each(tree.Ports) for port in statement.ports]
    if len(ports) > MOST_PORTS:
        raise ZooError(f"a cell is limited to {MOST_PORTS} ports", ports[MOST_PORTS].span)
    definitions = each(tree.Definition)
    reads = _names(ports, [definition for definition in definitions if definition.kind != "start"], arguments)
    scope = Scope(arguments.module, {name: Read("context", name) for name in CONTEXT})
    scope = scope.including(arguments.values).including(reads)
    values = {d.name.text: scope.term(d.value) for d in definitions if d.kind in ("value", "running")}
    if "out" not in values:
        raise ZooError(f"the cell `{declared.name}` never sets `out`", node.name.span, "add a line `out = ...`")
    roles = frozenset(word(role.name, "role", ("input", "output")) for role in each(tree.Role))
    if "input" in roles and len(ports) != 1:
        raise ZooError("an input cell needs exactly one port, at which the data arrives", node.name.span)
    draw, feed = _at_most_one(each(tree.Draw)), _at_most_one(each(tree.Feed))
    loops = tuple(_loop(loop, reads, arguments) for loop in each(tree.Loop))
    usual_colour = "yellow" if "input" in roles else "orange" if roles else "blue" if loops else "green"
    cell = Cell(
        name=declared.name,
        ports=tuple(port.name.text for port in ports),
        port_biases=dict(_port_biases(ports, arguments)),
        values=values,
        params={d.name.text: read_init(d.value, arguments) for d in definitions if d.kind == "param"},
        starts=_starts([d for d in definitions if d.kind == "start"], reads, arguments),
        running=_running([d for d in definitions if d.kind == "running"], values),
        penalties=tuple(scope.term(penalty.value) for penalty in each(tree.Penalty)),
        roles=roles,
        activation=next((value.name for value in arguments.values.values() if isinstance(value, Function)), None),
        colour=word(draw.colour, "colour", COLOURS) if draw else usual_colour,
        mark=draw.mark if draw else None,
        encoding=ENCODINGS.get(declared.name, "numbers") if declared.module.is_prelude else "numbers",
    )
    return Instance(cell, read_style(feed.style, arguments)[0] if feed else Full(), loops)


def _names(ports: list[tree.Call], definitions: list[tree.Definition], arguments: Scope) -> dict[str, Read]:
    named: list[tuple[tree.Name, ReadKind]] = [(port.name, "port") for port in ports]
    named += [(d.name, "param" if d.kind == "param" else "value") for d in definitions]
    reads: dict[str, Read] = {}
    for name, kind in named:
        if name.text in reads or name.text in arguments.values:
            raise ZooError(f"`{name.text}` is defined twice in this cell", name.span, "each name has one meaning")
        reads[name.text] = Read(kind, name.text)
    for definition in definitions:
        if definition.kind != "value" and definition.name.text == "bias":
            raise ZooError("`bias` is the name of a layer's own bias", definition.name.span, "choose another name")
    return reads


def _at_most_one(statements: list[Statement]) -> Statement | None:
    for extra in statements[1:]:
        assert isinstance(extra, tree.Node)
        raise ZooError("a cell can say this only once", extra.span)
    return statements[0] if statements else None


def _port_biases(ports: list[tree.Call], arguments: Scope) -> Iterable[tuple[str, Init]]:
    for port in ports:
        for bias in bind(port.name, ("bias",), port.arguments).values():
            yield port.name.text, read_init(bias, arguments)


def _member(name: tree.Name, reads: Mapping[str, Read], *kinds: ReadKind) -> str:
    choices = [read.name for read in reads.values() if read.kind in kinds]
    if name.text not in choices:
        raise unknown(kinds[0], name.text, choices, name.span)
    return name.text


def _starts(starts: list[tree.Definition], reads: Mapping[str, Read], arguments: Scope) -> dict[str, float]:
    for start in starts:
        _at_most_one([other for other in starts if other.name.text == start.name.text])
    return {_member(start.name, reads, "value", "port"): arguments.number(start.value) for start in starts}


def _running(definitions: list[tree.Definition], values: Mapping[str, Term]) -> frozenset[str]:
    names = frozenset(definition.name.text for definition in definitions)
    for definition in definitions:
        for part in walk([values[definition.name.text]], stop_at="batch_mean"):
            if isinstance(part, Apply):
                varies = part.function in RANDOM
            else:
                varies = bool(part.delay) or not (part.kind == "param" or part.name in {*names, "unit", "units"})
            if varies:
                hint = "wrap it in `batch_mean(...)`"
                raise ZooError("a `running` value must be the same for the whole batch", definition.value.span, hint)
    return names


def _loop(loop: tree.Loop, reads: Mapping[str, Read], arguments: Scope) -> Loop:
    options = read_arrow(loop.arrow, arguments)
    if loop.value is None or loop.port is None:
        options.delay = options.delay or 1
        return Loop("out", None, options)
    return Loop(_member(loop.value, reads, "value"), _member(loop.port, reads, "port"), options)
