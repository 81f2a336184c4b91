"""Specializes a cell or a synapse to its arguments: resolves its equations, infers their axes, and checks them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple, TypeVar

from nndsl.errors import ZooError, listing, located, unknown
from nndsl.graph.arrows import ArrowOptions, read_any_init, read_arrow, read_style
from nndsl.graph.axes import Equation, axis_length, check_axes, infer_axes, is_size, show_axes
from nndsl.graph.expressions import (
    ENDS,
    PAIR,
    RANDOM,
    UNIT,
    UNITS,
    WEIGHT,
    Apply,
    Axes,
    Read,
    ReadKind,
    Term,
    walk,
)
from nndsl.graph.ir import Cell, Init
from nndsl.graph.modules import Declaration
from nndsl.graph.scope import RUN_TIME, Callee, Scope, bind, word
from nndsl.graph.styles import Full, Style
from nndsl.syntax import tree

MOST_PORTS = 64
COLOURS = ("yellow", "green", "orange", "blue", "pink")
ENCODINGS: Mapping[str, Literal["tokens", "index"]] = {"tokens": "tokens", "index": "index"}  # by the prelude's cell
MOST_AXES = 12

Statement = TypeVar("Statement", bound=tree.Node)


class SelfLoop(NamedTuple):
    """A cell's `loop` line, which connects each such layer to itself. The short form has no `port`."""

    value: str
    port: str | None
    options: ArrowOptions


class CellInstance(NamedTuple):
    """A cell specialized to its arguments, with what only elaboration needs of it."""

    cell: Cell
    feed: Style  # of a plain `->` into it
    loops: tuple[SelfLoop, ...]


def instantiate(declared: Declaration, arguments: Scope) -> CellInstance:
    """Specializes a cell to its `arguments`, and resolves and checks its equations."""
    node = declared.node
    assert isinstance(node, tree.Cell)
    ports = [port for statement in _each(node, tree.Ports) for port in statement.ports]
    if len(ports) > MOST_PORTS:
        raise ZooError(f"a cell is limited to {MOST_PORTS} ports", ports[MOST_PORTS].span, "split it into two cells")
    cell, sized, reads = resolve_equations(node, arguments, ports)
    roles = frozenset(word(role.name, "role", ("input", "output")) for role in _each(node, tree.Role))
    if "input" in roles and len(ports) != 1:
        hint = "write `ports x`"
        raise ZooError("an input cell needs exactly one port, at which the data arrives", node.name.span, hint)
    if "input" in roles and cell.axes_of[ports[0].name.text] != (UNIT,):
        raise ZooError("the data arrives with one value for each unit", ports[0].span, "leave out the port's axes")
    draw = _at_most_one(_each(node, tree.Draw))
    feed = _at_most_one(_each(node, tree.Feed))
    loops = tuple(_read_loop(loop, reads, arguments) for loop in _each(node, tree.Loop))
    remembers = any(isinstance(x, Read) and x.kind == "value" and x.delay for x in walk(cell.values.values()))
    usual_colour = "yellow" if "input" in roles else "orange" if roles else "blue" if loops or remembers else "green"
    cell = replace(
        cell,
        port_biases={
            port.name.text: _read_initializer(port.name.text, bias, sized, cell.axes_of)
            for port in ports
            for bias in bind(port.name, ("bias",), port.arguments).values()
        },
        roles=roles,
        colour=word(draw.colour, "colour", COLOURS) if draw else usual_colour,
        mark=draw.mark if draw else "circle" if remembers and not roles else None,
        encoding=ENCODINGS.get(declared.name, "numbers") if declared.module.is_prelude else "numbers",
    )
    style, query = read_style(feed.style, arguments) if feed else (Full(), None)
    if query and arguments.module.edition > 1:
        raise ZooError("a `feed` line cannot name a layer", query.span, "write `query=` on the arrow, in the network")
    return CellInstance(cell, style, loops)


def resolve_equations(
    node: tree.Cell | tree.Synapse, arguments: Scope, ports: Sequence[tree.Port] = ()
) -> tuple[Cell, Scope, dict[str, Read]]:
    """All that cells and synapses share; the scope of a first value; and the symbol table.

    A synapse declares no `ports`: it has those that its equations read of its `ENDS`.
    """
    is_synapse = arguments.in_synapse
    result, example = (WEIGHT, "w@1 + ...") if is_synapse else ("out", "...")
    definitions = _each(node, tree.Definition)
    sized = _with_axes([axis for statement in _each(node, tree.Axes) for axis in statement.axes], arguments)
    reads = _local_names(ports, [definition for definition in definitions if definition.kind != "start"], sized)
    ends = {name: Read("port", name) for name in ENDS if is_synapse}
    scope = replace(sized, values={**sized.values, **ends, **reads})
    sized = replace(sized, unready=ends | reads, stated=None)
    equations = [_equation(d, scope) for d in definitions if d.kind in ("value", "running")]
    equations = [x._replace(stated=PAIR) if is_synapse and x.name == WEIGHT else x for x in equations]
    values = {equation.name: equation.term for equation in equations}
    if result not in values:
        message = f"the {scope.owner} `{node.name.text}` never sets `{result}`"
        raise ZooError(message, node.name.span, f"add a line `{result} = {example}`")
    _check_acyclic(definitions, values)
    params = [d for d in definitions if reads.get(d.name.text) == Read("param", d.name.text) and d.kind != "start"]
    starts = _initial_values([d for d in definitions if d.kind == "start"], reads, sized)
    penalties = [Equation("penalty", None, scope.term(x.value), x.value.span) for x in _each(node, tree.Penalty)]
    given: list[tree.Port | tree.Definition] = [*ports, *params]
    stated = _ends_axes(values) if is_synapse else {}
    port_names = (*stated, *(port.name.text for port in ports))
    stated |= {x.name.text: (scope.stated or (UNIT,)) if x.axes is None else sized.axes(x.axes) for x in given}
    axes_of = infer_axes(scope.all_axes, stated, equations, starts)
    for equation in (*equations, *penalties):
        check_axes(equation, scope.all_axes, axes_of)
    for start in starts:
        check_axes(start._replace(stated=axes_of[start.name]), scope.all_axes, axes_of, axes_of[start.name])
    for start in (x for x in starts if not isinstance(x.term, float)):
        if any(d.kind == "running" and d.name.text == start.name for d in definitions):
            raise ZooError("a `running` value starts at a number", start.span, "such as `1`")
    cell = Cell(
        name=node.name.text,
        ports=port_names,
        values=values,
        params={d.name.text: _read_initializer(d.name.text, d.value, sized, axes_of) for d in params},
        fixed=frozenset(d.name.text for d in params if d.kind == "fixed_param"),
        starts={start.name: start.term for start in starts},
        running=_running_names(definitions, values, axes_of),
        penalties=tuple(penalty.term for penalty in penalties),
        axes=sized.sizes,
        axes_of=axes_of,
        repeated=frozenset(x.name for x in equations if x.stated is None and not axes_of[x.name] and not is_synapse),
        spans={x.name.text: x.name.span for x in (*given, *(d for d in definitions if d.kind != "start"))},
        activation=next((value.name for value in arguments.values.values() if isinstance(value, Callee)), None),
        arguments={name: value for name, value in arguments.values.items() if isinstance(value, float)},
        edition=arguments.module.edition,
    )
    return cell, sized, reads


def _each(node: tree.Cell | tree.Synapse, kind: type[Statement]) -> list[Statement]:
    return [statement for statement in node.statements if isinstance(statement, kind)]


def _ends_axes(values: Mapping[str, Term]) -> dict[str, Axes]:
    """A synapse's ports, such as `post.v`, each with the axis of its end. The first is always `pre`."""
    names = ["pre", *(x.name for x in walk(values.values()) if isinstance(x, Read) and x.kind == "port")]
    return {name: (ENDS[name.partition(".")[0]],) for name in names}


def _with_axes(axes: list[tree.AxisValue], arguments: Scope) -> Scope:
    """The scope that also knows the cell's own axes."""
    owner = arguments.owner
    if len(axes) > MOST_AXES:
        raise ZooError(f"a {owner} is limited to {MOST_AXES} axes", axes[MOST_AXES].span, f"split it into two {owner}s")
    scope = arguments
    for axis in axes:
        name = axis.name.text
        if name == UNIT:
            raise ZooError(f"every cell has the axis `{UNIT}` already", axis.name.span, "choose another name")
        if name in RUN_TIME:
            raise ZooError(f"`{name}` has a meaning in every {owner} already", axis.name.span, "choose another name")
        if name in scope.values:
            raise _defined_twice(axis.name, scope)
        size = scope.term(axis.value)
        if not is_size(size):
            hint = f"use numbers, the {owner}'s arguments and `{'size(source)' if scope.in_synapse else 'units'}`"
            raise ZooError("the length of an axis must be known before the network runs", axis.value.span, hint)
        if isinstance(size, float):
            with located(axis.value.span):
                size = float(axis_length(name, size, None))
        scope = replace(scope, values={**scope.values, name: Read("axis", name)}, sizes={**scope.sizes, name: size})
    return scope


def _equation(definition: tree.Definition, scope: Scope) -> Equation:
    """In a synapse, a draw is made for each pair unless the equation states other axes."""
    stated = None if definition.axes is None else scope.axes(definition.axes)
    term = replace(scope, stated=scope.stated if stated is None else stated).term(definition.value)
    return Equation(definition.name.text, stated, term, definition.value.span)


def _read_initializer(name: str, value: tree.Expression, scope: Scope, axes_of: Mapping[str, Axes]) -> Init:
    """That of a `param`, or of a port's bias: one that an arrow could have, or any expression of axes and draws."""
    init = read_any_init(value, replace(scope, stated=axes_of[name], is_initial=True))
    if init.term:
        equation = Equation(name, axes_of[name], init.term, value.span)
        _check_initial(equation)
        check_axes(equation, scope.all_axes, axes_of)
    return init


def _check_initial(equation: Equation) -> None:
    for part in walk([equation.term]):
        name = part.function if isinstance(part, Apply) else part.name if part.kind == "context" else None
        if name in ("time", "training", "attend", "batch_mean"):
            message = f"a first value is made before the network runs, so it cannot use `{name}`"
            raise ZooError(message, equation.span, "use arguments, axes and draws")


def _defined_twice(name: tree.Name, scope: Scope, is_reset: bool = False) -> ZooError:
    hint = "each name has one meaning"
    if is_reset:
        v, u = name.text, "early" if name.text == "u" else "u"
        hint += f"; for a reset or a bound, name the value before it: `{u} = {v}@1 + ...`, `{v} = where(..., 0, {u})`"
    return ZooError(f"`{name.text}` is defined twice in this {scope.owner}", name.span, hint)


def _local_names(ports: Sequence[tree.Port], definitions: list[tree.Definition], arguments: Scope) -> dict[str, Read]:
    """The cell's symbol table: its ports, values and params."""
    named: list[tuple[tree.Name, ReadKind]] = [(port.name, "port") for port in ports]
    named += [(d.name, "param" if d.kind.endswith("param") else "value") for d in definitions]
    reads: dict[str, Read] = {}
    for name, kind in named:
        if name.text in reads or name.text in arguments.values:
            is_reset = kind == "value" and reads.get(name.text) == Read(kind, name.text)
            raise _defined_twice(name, arguments, is_reset)
        reads[name.text] = Read(kind, name.text)
    for definition in definitions:
        if definition.kind != "value" and definition.name.text == "bias":
            raise ZooError("`bias` is the name of a layer's own bias", definition.name.span, "choose another name")
    return reads


def _check_acyclic(definitions: list[tree.Definition], values: Mapping[str, Term]) -> None:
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
        hint = f"the first is on line {statements[0].span.line}"
        raise ZooError("a cell can say this only once", statements[1].span, hint)
    return statements[0] if statements else None


def _member(name: tree.Name, reads: Mapping[str, Read], *kinds: ReadKind) -> str:
    if name.text not in reads or reads[name.text].kind not in kinds:
        choices = [read.name for read in reads.values() if read.kind in kinds]
        raise unknown(kinds[0], name.text, choices, name.span, f"declare it: `ports {name.text}`")
    return name.text


def _initial_values(starts: list[tree.Definition], reads: Mapping[str, Read], sized: Scope) -> list[Equation]:
    by_name: dict[str, list[tree.Definition]] = defaultdict(list)
    for start in starts:
        name = _member(start.name, reads, "value", "port")
        by_name[name].append(start)
        _at_most_one(by_name[name])
    params = {name: read for name, read in reads.items() if read.kind == "param"}
    equations = [_equation(x, replace(sized, values={**sized.values, **params}, is_initial=True)) for x in starts]
    for equation in equations:
        _check_initial(equation)
    return equations


def _running_names(
    definitions: list[tree.Definition], values: Mapping[str, Term], axes_of: Mapping[str, Axes]
) -> frozenset[str]:
    """Checks that each `running` value varies with the batch only through `batch_mean`."""
    running = [definition for definition in definitions if definition.kind == "running"]
    names = frozenset(definition.name.text for definition in running)
    constant = {Read("context", UNIT), UNITS, *(Read("value", name) for name in names)}
    for definition in running:
        if (axes := axes_of[definition.name.text]) not in ((), (UNIT,)):
            message = f"a `running` value has one number for each unit, but this has the axes {show_axes(axes)}"
            raise ZooError(message, definition.value.span, "take the others away, as `mean` does")
        for part in walk([values[definition.name.text]], stop_at="batch_mean"):
            varies = part.function in RANDOM if isinstance(part, Apply) else part.kind not in ("param", "axis")
            if varies and part not in constant:
                hint = "wrap it in `batch_mean(...)`"
                raise ZooError("a `running` value must be the same for the whole batch", definition.value.span, hint)
    return names


def _read_loop(loop: tree.Loop, reads: Mapping[str, Read], arguments: Scope) -> SelfLoop:
    options = read_arrow(loop.arrow, arguments)
    if loop.value is None or loop.port is None:
        return SelfLoop("out", None, replace(options, delay=options.delay or 1))
    return SelfLoop(_member(loop.value, reads, "value"), _member(loop.port, reads, "port"), options)
