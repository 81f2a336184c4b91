"""Fills in a cell's arguments, and resolves its equations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal, TypeVar

from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.arrows import Options, read_arrow, read_init, read_style
from nndsl.graph.ir import Cell, Init
from nndsl.graph.library import Declared
from nndsl.graph.scope import Function, Scope, bind
from nndsl.graph.styles.base import Style, word
from nndsl.graph.styles.dense import Full
from nndsl.graph.terms import RANDOM, Apply, Read, ReadKind, Term, walk
from nndsl.syntax import tree

MOST_PORTS = 64
COLOURS = ("yellow", "green", "orange", "blue", "pink")
ENCODINGS: Mapping[str, Literal["tokens", "index"]] = {"tokens": "tokens", "index": "index"}

Statement = TypeVar("Statement", bound=tree.Node)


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
        raise ZooError(f"a cell is limited to {MOST_PORTS} ports", ports[MOST_PORTS].span, "split it into two cells")
    definitions = each(tree.Definition)
    reads = _names(ports, [definition for definition in definitions if definition.kind != "start"], arguments)
    scope = arguments.including(reads)
    values = {d.name.text: scope.term(d.value) for d in definitions if d.kind in ("value", "running")}
    if "out" not in values:
        raise ZooError(f"the cell `{declared.name}` never sets `out`", node.name.span, "add a line `out = ...`")
    _check_order(definitions, values)
    roles = frozenset(word(role.name, "role", ("input", "output")) for role in each(tree.Role))
    if "input" in roles and len(ports) != 1:
        raise ZooError(
            "an input cell needs exactly one port, at which the data arrives", node.name.span, "write `ports x`"
        )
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
        arguments={name: value for name, value in arguments.values.items() if isinstance(value, float)},
        colour=word(draw.colour, "colour", COLOURS) if draw else usual_colour,
        mark=draw.mark if draw else None,
        encoding=ENCODINGS.get(declared.name, "numbers") if declared.module.is_prelude else "numbers",
        edition=arguments.module.edition,
    )
    return Instance(cell, _feed_style(feed, arguments) if feed else Full(), loops)


def _feed_style(feed: tree.Feed, arguments: Scope) -> Style:
    style, query = read_style(feed.style, arguments)
    if query and arguments.module.edition > 1:
        raise ZooError("a `feed` line cannot name a layer", query.span, "write `query=` on the arrow, in the network")
    return style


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


def _check_order(definitions: list[tree.Definition], values: Mapping[str, Term]) -> None:
    needs = {
        name: [part.name for part in walk([term]) if isinstance(part, Read) and part.kind == "value" and not part.delay]
        for name, term in values.items()
    }
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        first, *others = error.args[1][:-1]
        span = next(d.span for d in definitions if d.name.text == first and d.kind != "start")
        message = f"`{first}` needs itself" + (f", by way of {listing(others)}" if others else "")
        raise ZooError(message, span, f"for its value one step ago, write `{first}@1`") from None


def _at_most_one(statements: list[Statement]) -> Statement | None:
    if len(statements) > 1:
        raise _repeated(statements[0], statements[1])
    return statements[0] if statements else None


def _repeated(first: tree.Node, second: tree.Node) -> ZooError:
    return ZooError("a cell can say this only once", second.span, f"the first is on line {first.span.line}")


def _port_biases(ports: list[tree.Call], arguments: Scope) -> Iterable[tuple[str, Init]]:
    for port in ports:
        for bias in bind(port.name, ("bias",), port.arguments).values():
            yield port.name.text, read_init(bias, arguments)


def _member(name: tree.Name, reads: Mapping[str, Read], *kinds: ReadKind) -> str:
    if name.text not in reads or reads[name.text].kind not in kinds:
        choices = [read.name for read in reads.values() if read.kind in kinds]
        raise unknown(kinds[0], name.text, choices, name.span, f"declare it: `ports {name.text}`")
    return name.text


def _starts(starts: list[tree.Definition], reads: Mapping[str, Read], arguments: Scope) -> dict[str, float]:
    by_name: dict[str, tree.Definition] = {}
    for start in starts:
        if (first := by_name.setdefault(_member(start.name, reads, "value", "port"), start)) is not start:
            raise _repeated(first, start)
    return {name: arguments.number(start.value) for name, start in by_name.items()}


def _running(definitions: list[tree.Definition], values: Mapping[str, Term]) -> frozenset[str]:
    names = frozenset(definition.name.text for definition in definitions)
    steady = {Read("context", "unit"), Read("context", "units"), *(Read("value", name) for name in names)}
    for definition in definitions:
        for part in walk([values[definition.name.text]], stop_at="batch_mean"):
            if part.function in RANDOM if isinstance(part, Apply) else part.kind != "param" and part not in steady:
                hint = "wrap it in `batch_mean(...)`"
                raise ZooError("a `running` value must be the same for the whole batch", definition.value.span, hint)
    return names


def _loop(loop: tree.Loop, reads: Mapping[str, Read], arguments: Scope) -> Loop:
    options = read_arrow(loop.arrow, arguments)
    if loop.value is None or loop.port is None:
        return Loop("out", None, replace(options, delay=options.delay or 1))
    return Loop(_member(loop.value, reads, "value"), _member(loop.port, reads, "port"), options)
