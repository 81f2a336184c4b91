"""Reads single declarations, with their arguments evaluated: an arrow's options, a cell, a layer, a sub-network.

Nothing here resolves the name of a layer. Only `elaboration` can, once it has read all of a network's declarations.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar

from nndsl.errors import Span, ZooError, listing, unknown
from nndsl.graph.expressions import RANDOM, Apply, Read, ReadKind, Term, walk
from nndsl.graph.ir import Cell, Init, Layer
from nndsl.graph.modules import Declaration
from nndsl.graph.scope import CONSTANTS, LONGEST_DELAY, Binding, Callee, FromData, Scope, Truth, as_call, bind, word
from nndsl.graph.styles import HIGHEST_RANK, STYLES, Full, Shape, Style
from nndsl.syntax import tree

MODIFIERS = ("delayed", "fixed", "tied", "unforced")
SETTINGS = ("init", "radius", "name")
MOST_PORTS = 64
COLOURS = ("yellow", "green", "orange", "blue", "pink")
ENCODINGS: Mapping[str, Literal["tokens", "index"]] = {"tokens": "tokens", "index": "index"}  # by the prelude's cell
LAYER_ARGUMENTS = ("bias", "backward", "target", "loss")
PREDICTION = Read("value", "prediction")
TARGET = Read("value", "target")

Statement = TypeVar("Statement", bound=tree.Node)


@dataclass
class ArrowOptions:
    """What stands in an arrow's brackets. `index` and `query` name layers, and are still unresolved."""

    span: Span
    symmetric: bool = False
    style: Style | None = None
    query: tree.Expression | None = None
    delay: int = 0
    index: tree.Name | None = None
    fixed: bool = False
    unforced: bool = False
    init: Init | None = None
    radius: float | None = None
    name: tree.Name | None = None
    tied: tree.Name | None = None
    transposed: bool = False

    @property
    def concerns_weight(self) -> bool:
        return bool(self.fixed or self.init or self.radius or self.name or self.tied or self.symmetric)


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


class DeclaredLayer(NamedTuple):
    """A layer whose `target=` is not yet resolved: that may name a layer which is declared further on."""

    layer: Layer
    instance: CellInstance
    target: tuple[tree.Expression, int] | None  # the layer, and how many steps ahead


class Instantiation(NamedTuple):
    """A network used as a layer. `tied` names the instantiation whose weights it shares."""

    network: Declaration
    arguments: Mapping[str, Binding]
    tied: tree.Name | None


CellCache = dict[tuple[Declaration | Binding, ...], CellInstance]  # by declaration and arguments


def read_arrow(arrow: tree.Arrow, scope: Scope) -> ArrowOptions:
    options = ArrowOptions(arrow.span, arrow.symmetric)
    seen: set[str] = set()
    for option in arrow.options:
        call = as_call(option.value)
        name = option.keyword or (call.name if call else None)
        if name is None:
            raise ZooError("expected a style or a modifier", option.span, "such as `conv(3)` or `delayed`")
        if name.text in seen:
            raise ZooError(f"`{name.text}` is given twice", option.span, "keep one")
        seen.add(name.text)
        if option.keyword:
            _read_setting(options, name, option.value, scope)
        elif call and name.text in STYLES:
            if options.style:
                hint = "put a layer between the two, or write two arrows"
                raise ZooError(f"an arrow has one style, but this has `{options.style.name}` too", option.span, hint)
            options.style, options.query = _read_style(call, scope)
        elif call:
            _read_modifier(options, call, scope)
    if options.name and options.tied:
        raise ZooError("a tied weight already has a name", options.name.span, "keep either `name=` or `tied`")
    if options.symmetric and (options.delay or options.index):
        raise ZooError("a symmetric arrow cannot be delayed", arrow.span, "write two delayed arrows, one each way")
    return options


def _read_style(call: tree.Call, scope: Scope) -> tuple[Style, tree.Expression | None]:
    """The style, and its `query=` if it has one."""
    if call.name.text not in STYLES:
        raise unknown("style", call.name.text, STYLES, call.name.span)
    style = STYLES[call.name.text]
    arguments = bind(call.name, style.parameters, call.arguments, style.required)
    return style.read(arguments, scope, call.span), arguments.get("query")


def _read_init(expression: tree.Expression, scope: Scope) -> Init:
    call = as_call(expression)
    if call is None or call.name.text in scope.values:
        return Init("constant", (scope.number(expression),))
    match call.name.text:
        case "xavier" | "he" | "orthogonal" as scheme:
            bind(call.name, (), call.arguments)
            return Init(scheme)
        case "normal":
            given = bind(call.name, ("sd",), call.arguments)
            return Init("normal", (scope.number(given["sd"], least=0) if given else 1.0,))
        case "uniform":
            given = bind(call.name, ("a", "b"), call.arguments, required=("a", "b"))
            low = scope.number(given["a"])
            return Init("uniform", (low, scope.number(given["b"], least=low)))
        case name if name in scope.module.functions or name in CONSTANTS:
            return Init("constant", (scope.number(expression),))
    schemes = ("xavier", "he", "orthogonal", "normal", "uniform")
    raise unknown("way to start a weight", call.name.text, schemes, call.name.span)


def _read_setting(options: ArrowOptions, name: tree.Name, value: tree.Expression, scope: Scope) -> None:
    match name.text:
        case "init":
            options.init = _read_init(value, scope)
        case "radius":
            options.radius = scope.number(value)
            if options.radius <= 0:
                raise ZooError("a radius must be above 0", value.span, "such as `radius=0.9`")
        case "name":
            options.name = _weight_name(value)
        case other if other in MODIFIERS or other in STYLES:
            raise ZooError(f"`{other}` takes no `=`", name.span, f"write `{other}`, with any arguments in brackets")
        case other:
            raise unknown("modifier", other, (*SETTINGS, *MODIFIERS), name.span)


def _read_modifier(options: ArrowOptions, call: tree.Call, scope: Scope) -> None:
    match call.name.text:
        case "fixed" | "unforced" as flag:
            bind(call.name, (), call.arguments)
            setattr(options, flag, True)
        case "delayed":
            steps = bind(call.name, ("steps",), call.arguments).get("steps")
            if isinstance(steps, tree.Name) and steps.text not in scope.values:
                options.index = steps
            else:
                options.delay = scope.whole(steps, most=LONGEST_DELAY) if steps else 1
        case "tied":
            given = bind(call.name, ("weight", "how"), call.arguments, required=("weight",))
            options.tied = _weight_name(given["weight"])
            options.transposed = "how" in given and bool(word(given["how"], "way to tie", ("transposed",)))
        case other if other in SETTINGS:
            raise ZooError(f"`{other}` needs a value", call.span, f"write `{other}=...`")
        case other if other in scope.values:
            hint = "write the style itself; a parameter can stand in its brackets: `conv(size)`"
            raise ZooError(f"`{other}` is a parameter, not a style or modifier", call.name.span, hint)
        case _:
            raise scope.unresolved("style or modifier", call.name, [*STYLES, *MODIFIERS, *SETTINGS])


def _weight_name(expression: tree.Expression) -> tree.Name:
    if not isinstance(expression, tree.Name):
        raise ZooError("expected a name for the weight", expression.span, "such as `name=w`, and then `tied(w)`")
    return expression


def _instantiate(declared: Declaration, arguments: Scope) -> CellInstance:
    """Specializes a cell to its `arguments`, and resolves and checks its equations."""
    node = declared.node
    assert isinstance(node, tree.Cell)

    def each(kind: type[Statement]) -> list[Statement]:
        return [statement for statement in node.statements if isinstance(statement, kind)]

    ports = [port for statement in each(tree.Ports) for port in statement.ports]
    if len(ports) > MOST_PORTS:
        raise ZooError(f"a cell is limited to {MOST_PORTS} ports", ports[MOST_PORTS].span, "split it into two cells")
    definitions = each(tree.Definition)
    reads = _local_names(ports, [definition for definition in definitions if definition.kind != "start"], arguments)
    scope = replace(arguments, values={**arguments.values, **reads})
    values = {d.name.text: scope.term(d.value) for d in definitions if d.kind in ("value", "running")}
    if "out" not in values:
        raise ZooError(f"the cell `{declared.name}` never sets `out`", node.name.span, "add a line `out = ...`")
    _check_acyclic(definitions, values)
    roles = frozenset(word(role.name, "role", ("input", "output")) for role in each(tree.Role))
    if "input" in roles and len(ports) != 1:
        hint = "write `ports x`"
        raise ZooError("an input cell needs exactly one port, at which the data arrives", node.name.span, hint)
    draw = _at_most_one(each(tree.Draw))
    feed = _at_most_one(each(tree.Feed))
    loops = tuple(_read_loop(loop, reads, arguments) for loop in each(tree.Loop))
    usual_colour = "yellow" if "input" in roles else "orange" if roles else "blue" if loops else "green"
    cell = Cell(
        name=declared.name,
        ports=tuple(port.name.text for port in ports),
        port_biases={
            port.name.text: _read_init(bias, arguments)
            for port in ports
            for bias in bind(port.name, ("bias",), port.arguments).values()
        },
        values=values,
        params={d.name.text: _read_init(d.value, arguments) for d in definitions if d.kind == "param"},
        starts=_initial_values([d for d in definitions if d.kind == "start"], reads, arguments),
        running=_running_names([d for d in definitions if d.kind == "running"], values),
        penalties=tuple(scope.term(penalty.value) for penalty in each(tree.Penalty)),
        roles=roles,
        activation=next((value.name for value in arguments.values.values() if isinstance(value, Callee)), None),
        arguments={name: value for name, value in arguments.values.items() if isinstance(value, float)},
        colour=word(draw.colour, "colour", COLOURS) if draw else usual_colour,
        mark=draw.mark if draw else None,
        encoding=ENCODINGS.get(declared.name, "numbers") if declared.module.is_prelude else "numbers",
        edition=arguments.module.edition,
    )
    style, query = _read_style(feed.style, arguments) if feed else (Full(), None)
    if query and arguments.module.edition > 1:
        raise ZooError("a `feed` line cannot name a layer", query.span, "write `query=` on the arrow, in the network")
    return CellInstance(cell, style, loops)


def _local_names(ports: list[tree.Call], definitions: list[tree.Definition], arguments: Scope) -> dict[str, Read]:
    """The cell's symbol table: its ports, values and params."""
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


def _initial_values(starts: list[tree.Definition], reads: Mapping[str, Read], arguments: Scope) -> dict[str, float]:
    by_name: dict[str, list[tree.Definition]] = defaultdict(list)
    for start in starts:
        name = _member(start.name, reads, "value", "port")
        by_name[name].append(start)
        _at_most_one(by_name[name])
    return {name: arguments.number(start.value) for name, (start,) in by_name.items()}


def _running_names(definitions: list[tree.Definition], values: Mapping[str, Term]) -> frozenset[str]:
    """Checks that each `running` value varies with the batch only through `batch_mean`."""
    names = frozenset(definition.name.text for definition in definitions)
    constant = {Read("context", "unit"), Read("context", "units"), *(Read("value", name) for name in names)}
    for definition in definitions:
        for part in walk([values[definition.name.text]], stop_at="batch_mean"):
            varies = part.function in RANDOM if isinstance(part, Apply) else part.kind != "param"
            if varies and part not in constant:
                hint = "wrap it in `batch_mean(...)`"
                raise ZooError("a `running` value must be the same for the whole batch", definition.value.span, hint)
    return names


def _read_loop(loop: tree.Loop, reads: Mapping[str, Read], arguments: Scope) -> SelfLoop:
    options = read_arrow(loop.arrow, arguments)
    if loop.value is None or loop.port is None:
        return SelfLoop("out", None, replace(options, delay=options.delay or 1))
    return SelfLoop(_member(loop.value, reads, "value"), _member(loop.port, reads, "port"), options)


def _split_arguments(
    node: tree.Layer, kind: Declaration, common: tuple[str, ...], scope: Scope
) -> tuple[dict[str, Binding], dict[str, tree.Expression]]:
    """The values of the cell's or network's own parameters, and the `common` arguments that every layer takes."""
    own = kind.parameters
    if scope.module.edition > 1:
        _check_decimal_comma(node, kind)
    bind(node.kind, own, [argument for argument in node.arguments if not argument.keyword])  # `common` go by keyword
    bound = bind(node.kind, [*own, *(name for name in common if name not in own)], node.arguments)
    return {name: scope.evaluate(bound.pop(name)) for name in own if name in bound}, bound


def _joined_by_a_comma(first: tree.Node | None, second: tree.Node | None) -> Span | None:
    """The text of both, if they are runs of digits with only a comma between them."""
    if not (first and second):
        return None
    both = Span(first.span.source, first.span.start, second.span.end)
    return both if re.fullmatch(r"[0-9]+,[0-9]+", both.text) else None


def _check_decimal_comma(node: tree.Layer, kind: Declaration) -> None:
    """Refuses `dropout(0,5)`, which would be a rate of 0, and 5 for the next parameter."""
    for parameter, pair in zip(kind.node.parameters, pairwise(node.arguments), strict=False):
        is_fraction = isinstance(parameter.default, tree.Number) and not parameter.default.value.is_integer()
        if is_fraction and (both := _joined_by_a_comma(*pair)) and both.text.startswith("0,"):
            hint = f"write `{both.text.replace(',', '.')}`; for two arguments, put a space after the comma"
            raise ZooError(f"`{both.text}` looks like one number with a decimal comma", both, hint)


def _check_thousands_mark(shape: tree.Shape) -> None:
    """Refuses `[1,024]`, which would be two sizes. It goes by the leading zero, since `[1,784]` is a real shape."""
    for pair in pairwise(shape.sizes):
        if (both := _joined_by_a_comma(*pair)) and re.search(r",0[0-9]{2}$", both.text):
            hint = f"write `{both.text.replace(',', '')}`: a comma parts two sizes"
            raise ZooError(f"`{both.text}` looks like one number with a thousands mark", both, hint)


def read_layer(
    node: tree.Layer, kind: Declaration, scope: Scope, name: str, block: str | None, cells: CellCache
) -> DeclaredLayer:
    if node.count:
        raise ZooError("only a network can be repeated", node.count.span, f"wrap `{kind.name}` in a network")
    try:
        _check_passed_by_name(node, kind, scope)
        given, common = _split_arguments(node, kind, LAYER_ARGUMENTS, scope)
        inner = scope.enter(kind, given, node.kind)
        key = (kind, *inner.values.values())
        instance = cells[key] = cells.get(key) or _instantiate(kind, inner)
    except ZooError as error:
        raise _size_as_argument(node, kind) or kind.at_use(error, node.span) from None
    cell = instance.cell
    scope.fuel.spend(len(cell.ports) + len(cell.values) + len(cell.params) + len(cell.parts), node.span)
    for argument in ("target", "loss"):
        if argument in common and "output" not in cell.roles:
            hint = "make the layer an `output`"
            raise ZooError(f"only an output has a `{argument}`", common[argument].span, hint)
    layer = Layer(
        name,
        cell,
        _read_shape(node, node.shape, scope) if node.shape else (1,) if cell.encoding == "index" else None,
        node.span,
        is_input="input" in cell.roles and block is None,
        is_output="output" in cell.roles and block is None,
        backward="backward" in common and scope.flag(common["backward"]),
        bias=_read_bias(common["bias"], scope) if "bias" in common else None,
        loss=_read_loss(common["loss"], scope) if "loss" in common else None,
        block=block,
    )
    return DeclaredLayer(layer, instance, _read_target(common["target"], scope) if "target" in common else None)


def _check_passed_by_name(node: tree.Layer, kind: Declaration, scope: Scope) -> None:
    """Refuses `hidden[8](relu())` and `hidden[8](leaky_relu(0.2))`: an activation is passed, not called."""
    if not (kind.module.is_prelude and kind.parameters[:1] == ["activation"]):
        return
    for position, argument in enumerate(node.arguments):
        call = argument.value
        is_activation = argument.keyword.text == "activation" if argument.keyword else position == 0
        if is_activation and isinstance(call, tree.Call) and call.name.text in scope.module.functions:
            hint = f"write `{call.name.text}` alone"
            if call.arguments:
                settings = ", ".join(given.span.text for given in call.arguments)
                hint = f"declare `function f(x) = {call.name.text}(x, {settings})`, and pass `f`"
            raise ZooError("an activation is passed by its name, with no brackets", call.span, hint)


def _size_as_argument(node: tree.Layer, kind: Declaration) -> ZooError | None:
    """A better error for `hidden(8)`, written for `hidden[8]`, and for `lstm(2, 8)`, with the input's size first."""
    if node.shape or not node.arguments or not kind.module.is_prelude:
        return None
    first = node.arguments[0]
    takes_number = any(isinstance(parameter.default, tree.Number) for parameter in kind.node.parameters[:1])
    if takes_number or first.keyword or not isinstance(first.value, tree.Number):
        return None
    *_, size = (given for given in node.arguments[:2] if not given.keyword and isinstance(given.value, tree.Number))
    return ZooError("a size goes in square brackets", size.span, f"write `{kind.name}[{size.span.text}]`")


def _read_shape(node: tree.Layer, shape: tree.Shape, scope: Scope) -> Shape | None:
    if node.kind.text == "dropout" and any(isinstance(x, tree.Number) and 0 < x.value < 1 for x in shape.sizes):
        raise ZooError("a rate goes in round brackets", shape.span, f"write `dropout({shape.span.text[1:-1]})`")
    if scope.module.edition > 1:
        _check_thousands_mark(shape)
    if len(shape.sizes) == 1 and shape.sizes[0] and isinstance(scope.evaluate(shape.sizes[0]), FromData):
        return None
    sizes = tuple(size for written in shape.sizes for size in (scope.wholes(written) if written else (None,)))
    if len(sizes) > HIGHEST_RANK:
        raise ZooError(f"a shape is limited to {HIGHEST_RANK} sizes", shape.span, "leave out batch and time")
    return sizes


def _read_bias(bias: tree.Expression, scope: Scope) -> Init | Literal[False] | None:
    truth = scope.values.get(bias.text, CONSTANTS.get(bias.text)) if isinstance(bias, tree.Name) else None
    if isinstance(truth, Truth):
        return None if truth else False
    return _read_init(bias, scope)


def _read_loss(expression: tree.Expression, scope: Scope) -> Term:
    if not isinstance(expression, tree.Name):
        raise ZooError("`loss` takes the name of a function", expression.span, "such as `loss=absolute_error`")
    function = scope.function(expression)
    names = function.parameters
    if len(names) < 2:
        hint = f"`{function.name}` takes {listing(names) or 'no arguments'}"
        raise ZooError("a loss is a function of a prediction and a target", expression.span, hint)
    loss = replace(scope, in_cell=True).call(function, {names[0]: PREDICTION, names[1]: TARGET}, expression)
    parts = list(walk([loss]))
    draws = any(isinstance(part, Apply) and part.function in RANDOM for part in parts)
    if draws or {part for part in parts if isinstance(part, Read)} - {PREDICTION, TARGET}:
        hint = "leave out random numbers, `@`, `time`, `training`, `unit` and `units`"
        raise ZooError("a loss depends on the prediction and the target alone", expression.span, hint)
    return loss


def _read_target(expression: tree.Expression, scope: Scope) -> tuple[tree.Expression, int]:
    if not (isinstance(expression, tree.Call) and expression.name.text == "next"):
        return expression, 0
    given = bind(expression.name, ("layer", "steps"), expression.arguments, required=("layer",))
    return given["layer"], scope.whole(given["steps"], most=LONGEST_DELAY) if "steps" in given else 1


def read_instantiations(nodes: Mapping[str, tree.Layer], scope: Scope) -> dict[str, Instantiation]:
    """Reads the layers that are networks. A tied one inherits its original's arguments, and names the owner."""
    kinds = scope.module.kinds
    uses = {
        name: _read_instantiation(node, kinds[node.kind.text], scope)
        for name, node in nodes.items()
        if isinstance(kinds[node.kind.text].node, tree.Network)
    }
    ties = {name: use.tied for name, use in uses.items() if use.tied}
    for name, tied in ties.items():
        network = uses[name].network
        if tied.text not in nodes:
            raise unknown("layer", tied.text, nodes, tied.span)
        if tied.text not in uses or uses[tied.text].network is not network:
            hint = "a single weight is shared with `name=w` and `tied(w)` on its arrows"
            raise ZooError(f"`tied` must name another `{network.name}`, which `{tied.text}` is not", tied.span, hint)
    try:
        originals_first = list(TopologicalSorter({name: [tied.text] for name, tied in ties.items()}).static_order())
    except CycleError as error:
        name = error.args[1][0]
        hint = "leave `tied` out of the one that owns the weights"
        raise ZooError(f"the ties of `{name}` lead back to `{name}`", ties[name].span, hint) from None
    for name in filter(ties.__contains__, originals_first):
        use = uses[name]
        original = uses[ties[name].text]
        owner = replace(ties[name], text=(original.tied or ties[name]).text)
        uses[name] = Instantiation(use.network, {**original.arguments, **use.arguments}, owner)
    return uses


def _read_instantiation(node: tree.Layer, network: Declaration, scope: Scope) -> Instantiation:
    if node.shape:
        raise ZooError("a network takes arguments, not a shape", node.shape.span, f"write `{network.name}(...)`")
    arguments, common = _split_arguments(node, network, ("tied",), scope)
    tied = common.get("tied")
    if tied is not None and not isinstance(tied, tree.Name):
        raise ZooError(f"`tied` takes the name of another `{network.name}`", tied.span, "such as `tied=first`")
    return Instantiation(network, arguments, tied)
