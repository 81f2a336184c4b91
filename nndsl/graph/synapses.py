"""Specializes a synapse to its arguments, and checks it against the arrow that it stands on.

A synapse is a `Cell` over the axes `target` and `source`, so that all that serves a cell's equations serves it too. Its
ports are what it reads of the arrow's two ends: `pre`, `post`, `pre.v` and so on. It has `w` where a cell has `out`.
"""

from dataclasses import replace

from nndsl.errors import ZooError, listing, located, suggestion
from nndsl.graph.axes import Equation, axis_length, check_axes, infer_axes, show_axes, term_axes
from nndsl.graph.cells import check_acyclic, initial_values, local_names, read_initializer, with_axes
from nndsl.graph.expressions import PAIR, SOURCE, TARGET, UNIT, UNITS, Apply, Read, Term, walk
from nndsl.graph.ir import Cell, Connection, Layer, Layers
from nndsl.graph.scope import Scope, bind
from nndsl.graph.styles import Full, Random, show_shape, units
from nndsl.syntax import tree

WEIGHT = "w"
LAST_WEIGHT = Read("value", WEIGHT, 1)
ENDS = {"pre": SOURCE, "post": TARGET}  # each with its axis
TEACHER = "post.target"
TRAINING = Read("context", "training")


def read_synapse(call: tree.Call, scope: Scope) -> Cell:
    declared = scope.module.synapses[call.name.text]
    given = {name: scope.evaluate(x) for name, x in bind(call.name, declared.parameters, call.arguments).items()}
    assert isinstance(declared.node, tree.Synapse)
    try:
        return _instantiate(declared.node, scope.enter(declared, given, call.name))
    except ZooError as error:
        raise declared.at_use(error, call.span) from None


def _instantiate(node: tree.Synapse, arguments: Scope) -> Cell:
    _check_lines(node)
    definitions = [x for x in node.statements if isinstance(x, tree.Definition)]
    own_axes = [axis for x in node.statements if isinstance(x, tree.Axes) for axis in x.axes]
    sized = with_axes(own_axes, replace(arguments.of_pairs(), is_initial=False))
    reads = local_names([], [x for x in definitions if x.kind != "start"], sized)
    ends = {name: Read("port", name) for name in ENDS}
    scope = replace(sized, values={**sized.values, **ends, **reads}, ends=ENDS)
    sized = replace(sized, unready=[*ends, *reads])
    equations = [_equation(x, scope) for x in definitions if x.kind == "value"]
    values = {equation.name: equation.term for equation in equations}
    if WEIGHT not in values:
        raise ZooError(f"the synapse `{node.name.text}` never sets `w`", node.name.span, "add a line `w = w@1 + ...`")
    check_acyclic(definitions, values)
    params = [x for x in definitions if x.kind.endswith("param")]
    starts = initial_values([x for x in definitions if x.kind == "start"], reads, sized)
    ports = {x.name: (ENDS[x.name.partition(".")[0]],) for x in walk(values.values()) if _is_port(x)}
    stated = {"pre": (SOURCE,)} | ports | {x.name.text: PAIR if x.axes is None else sized.axes(x.axes) for x in params}
    order = tuple(sized.sizes)
    axes_of = infer_axes(order, stated, equations, starts)
    for equation in (*equations, *(x._replace(stated=axes_of[x.name]) for x in starts)):
        _check_names(equation)
        check_axes(equation, order, axes_of)
    return Cell(
        name=node.name.text,
        ports=tuple(dict.fromkeys(["pre", *ports])),
        port_biases={},
        values=values,
        params={x.name.text: read_initializer(x.name.text, x.value, sized, axes_of) for x in params},
        fixed=frozenset(x.name.text for x in params if x.kind == "fixed_param"),
        starts={start.name: start.term for start in starts},
        running=frozenset(),
        penalties=(),
        axes=sized.sizes,
        axes_of=axes_of,
        repeated=frozenset(),
        spans={x.name.text: x.name.span for x in definitions if x.kind != "start"},
        roles=frozenset(),
        activation=None,
        arguments={name: value for name, value in arguments.values.items() if isinstance(value, float)},
        colour="blue",
        mark=None,
        encoding="numbers",
        edition=arguments.module.edition,
    )


def _is_port(part: Read | Apply) -> bool:
    return isinstance(part, Read) and part.kind == "port"


def _check_lines(node: tree.Synapse) -> None:
    names = [parameter.name for parameter in node.parameters]
    for statement in node.statements:
        if isinstance(statement, tree.Axes):
            names += (axis.name for axis in statement.axes)
        elif not isinstance(statement, tree.Definition) or statement.kind == "running":
            hint = "it holds equations, and lines that begin with `axes`, `param` or `start`"
            raise ZooError("only a cell has such a line, not a synapse", statement.span, hint)
        elif statement.name.text == WEIGHT and (statement.kind != "value" or statement.axes is not None):
            hint = "write `w = ...`; it has the axes [target, source], and `init=` on the arrow gives its start"
            raise ZooError("`w` is the arrow's weight", statement.span, hint)
        else:
            names.append(statement.name)
    for name in names:
        if name.text in (*ENDS, *PAIR, "out"):
            raise ZooError(f"`{name.text}` has a meaning in every synapse already", name.span, "choose another name")


def _equation(definition: tree.Definition, scope: Scope) -> Equation:
    """A draw is made for each pair, unless the equation states other axes."""
    stated = None if definition.axes is None else scope.axes(definition.axes)
    term = replace(scope, stated=PAIR if stated is None else stated).term(definition.value)
    name = definition.name.text
    return Equation(name, PAIR if name == WEIGHT else stated, term, definition.value.span)


def _check_names(equation: Equation) -> None:
    for part in walk([equation.term]):
        if part in (UNITS, Read("context", UNIT)) or (isinstance(part, Apply) and UNIT in (part.axes or ())):
            hint = "its axes are `source` and `target`, whose lengths are `size(source)` and `size(target)`"
            raise ZooError("a synapse has no `unit`", equation.span, hint)
        if isinstance(part, Apply) and part.function in ("attend", "batch_mean"):
            raise ZooError(f"a synapse cannot use `{part.function}`", equation.span, "work it out in a cell")


def check_ends(c: Connection, source: Layer, target: Layer) -> None:
    """Checks what needs no shapes: the kind of arrow, and the names that its synapse reads."""
    assert c.synapse
    name = c.synapse.name
    if not isinstance(c.style, Full | Random):
        raise ZooError(f"a synapse stands on a `full` or `random` arrow, not on `{c.style.name}`", c.span)
    if c.symmetric or not c.owns_weight:
        hint = "give each direction, and each use, an arrow with a weight of its own"
        raise ZooError(f"`{name}` changes the weight, so the arrow cannot be symmetric or tied", c.span, hint)
    if len(c.ports) > 1:
        hint = f"name one of {listing(c.ports)}, as in `{target.own_name}.{c.ports[0]}`"
        raise ZooError(f"a synapse reaches one port, and `{target.cell.name}` has several", c.span, hint)
    for port in c.synapse.ports:
        end, _, part = port.partition(".")
        layer = source if end == "pre" else target
        known = [*layer.cell.values, *(layer.cell.ports if end == "post" else ())]
        if port == TEACHER and not (target.is_output or part in known):
            message = f"`{name}` reads `{TEACHER}`, but `{target.own_name}` is not an output"
            raise ZooError(message, c.span, "only an output of the outermost network has a target")
        if part and port != TEACHER and part not in known:
            message = f"`{name}` reads `{port}`, but `{layer.cell.name}` has no value `{part}`"
            raise ZooError(message, c.span, suggestion(part, known))
    if isinstance(c.style, Random):
        _check_sparse(c, c.synapse)


def _check_sparse(c: Connection, synapse: Cell) -> None:
    """Only its own pairs exist on a `random` arrow; and with a delay for each, a source has no single present."""
    axes = term_axes([*synapse.values.values(), *synapse.starts.values()], synapse.axes_of)
    for part in (x for x in list(axes) if isinstance(x, Apply) and x.function == "index"):
        if axes[part].union(part.along, axes[part.arguments[0]]).issuperset(PAIR):
            message = f"`{synapse.name}` takes an index among pairs, which needs all of them"
            raise ZooError(message, c.span, "make the arrow `full`")
    for part in (x for x in list(axes) if isinstance(x, Apply) and c.pair_delays and x.axes and x.arguments):
        before = axes[part.arguments[0]]
        is_along = part.function not in ("bernoulli", "poisson") and SOURCE in before
        if is_along and (TARGET in part.along if TARGET in before else SOURCE in part.along):
            message = f"`{synapse.name}` goes along {show_axes(part.along)} where each pair has a delay of its own"
            raise ZooError(message, c.span, "give the arrow one delay")


def synapse_layer(c: Connection, layers: Layers) -> Layer:
    """The synapse of an arrow as a layer of one unit, named as its weight. It has no shape while an end has none."""
    assert c.synapse and c.weight
    source, target = layers[c.source], layers[c.target]
    shapes = {SOURCE: source.shape_of(c.value), TARGET: target.shape_of(c.ports[0])}
    if not all(shapes.values()):
        return Layer(c.weight, c.synapse, None, c.span)
    with located(c.span):
        ends = {axis: units(shape or ()) for axis, shape in shapes.items()}
        lengths = {name: float(axis_length(name, size, 1, ends)) for name, size in c.synapse.axes.items()}
    for port in c.synapse.ports:
        end, _, part = port.partition(".")
        own = c.value if end == "pre" else "out"
        layer = source if end == "pre" else target
        shape = layer.shape_of(own if not part or (port == TEACHER and target.is_output) else part)
        if units(shape or ()) != ends[ENDS[end]]:
            sides = f"is {show_shape(shape)}, but the arrow's {ENDS[end]} is {show_shape(shapes[ENDS[end]])}"
            raise ZooError(f"`{c.synapse.name}` reads `{port}`, which {sides}", c.span, "it needs one for each unit")
    return Layer(c.weight, replace(c.synapse, axes=lengths), (1,), c.span)


def changes_weight(synapse: Cell, training: bool, has_target: bool) -> bool:
    """A synapse rests where it lacks a target that it reads, or where `training` makes `w` equal `w@1`."""
    if TEACHER in synapse.ports and not has_target:
        return False
    simplest: dict[Term, Term] = {TRAINING: float(training)}
    for part in walk([synapse.values[WEIGHT]]):
        match (part.function, *(simplest.get(x, x) for x in part.arguments)) if isinstance(part, Apply) else None:
            case ("where", float(condition), a, b):
                simplest[part] = a if condition else b
            case ("*", 0.0, _) | ("*", _, 0.0):
                simplest[part] = 0.0
            case ("+" | "-", x, 0.0) | ("+", 0.0, x):
                simplest[part] = x
    return simplest.get(synapse.values[WEIGHT], synapse.values[WEIGHT]) != LAST_WEIGHT
