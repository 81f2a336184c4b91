"""Specializes a synapse to its arguments, and checks it against the arrow that it stands on.

A synapse is a `Cell` over the axes `target` and `source`, so that all that serves a cell's equations serves it too. Its
ports are what it reads of the arrow's two ends: `pre`, `post`, `pre.v` and so on. It has `w` where a cell has `out`.
"""

from dataclasses import replace

from nndsl.errors import ZooError, listing, located, suggestion
from nndsl.graph.axes import axis_length, show_axes, term_axes
from nndsl.graph.cells import resolve_equations
from nndsl.graph.expressions import ENDS, PAIR, SOURCE, TARGET, WEIGHT, Apply, Read, Term, walk
from nndsl.graph.ir import Cell, Connection, Graph, Layer, Layers
from nndsl.graph.scope import Scope, bind
from nndsl.graph.styles import Full, Random, show_shape, units
from nndsl.syntax import tree

LAST_WEIGHT = Read("value", WEIGHT, 1)
TEACHER = "post.target"
TRAINING = Read("context", "training")
CELLS_ONLY = {
    tree.Ports: "it reads its two ends as `pre` and `post`, and their other values as `pre.v` and `post.v`",
    tree.Penalty: "to shrink the weights, write that into the equation of `w`",
}
"""Hints for some of the lines that a synapse cannot have."""


def read_synapse(call: tree.Call, scope: Scope) -> Cell:
    declared = scope.module.synapses[call.name.text]
    assert isinstance(declared.node, tree.Synapse)
    given = {}
    for name, expression in bind(call.name, declared.parameters, call.arguments).items():
        given[name] = value = scope.evaluate(expression)
        if isinstance(value, Read | Apply):
            hint = "use numbers and parameters; its equations may use `time`, draws and `size(source)`"
            raise ZooError("a synapse's argument must be known before the network runs", expression.span, hint)
    outer = replace(scope.of_pairs(), is_initial=False, in_synapse=True)
    try:
        _check_lines(declared.node)
        return resolve_equations(declared.node, outer.enter(declared, given, call.name))[0]
    except ZooError as error:
        raise declared.at_use(error, call.span) from None


def _check_lines(node: tree.Synapse) -> None:
    names = [parameter.name for parameter in node.parameters]
    for statement in node.statements:
        if isinstance(statement, tree.Axes):
            names += (axis.name for axis in statement.axes)
        elif not isinstance(statement, tree.Definition) or statement.kind == "running":
            usual = "it holds equations, and lines that begin with `axes`, `param` or `start`"
            message = f"a synapse has no `{statement.span.text.split()[0]}` line"
            raise ZooError(message, statement.span, CELLS_ONLY.get(type(statement), usual))
        elif statement.name.text == WEIGHT and (statement.kind != "value" or statement.axes is not None):
            hint = "write `w = ...`; it has the axes [target, source], and `init=` on the arrow gives its start"
            raise ZooError("`w` is the arrow's weight", statement.span, hint)
        elif statement.name.text in ENDS:
            hint = "the arrow adds `w@1 * pre` to the target's port; for a value of your own, choose another name"
            raise ZooError(f"a synapse reads `{statement.name.text}`, and cannot set it", statement.name.span, hint)
        elif statement.name.text == "out":
            hint = "write `w = ...`; the arrow adds `w@1 * pre` to the target's port"
            raise ZooError("a synapse sets `w`, and has no `out`", statement.name.span, hint)
        else:
            names.append(statement.name)
    for name in names:
        if name.text in (*ENDS, *PAIR):
            raise ZooError(f"`{name.text}` has a meaning in every synapse already", name.span, "choose another name")


def ends_read(c: Connection) -> dict[str, tuple[str, str]]:
    """For each port of its synapse, the axis of that end, and the value or port that it names there."""
    assert c.synapse
    parts = {port: port.partition(".") for port in c.synapse.ports}
    usual = {"pre": c.value, "post": "out"}
    return {port: (ENDS[end], name or usual[end]) for port, (end, _, name) in parts.items()}


def signals_read(c: Connection, layers: Layers) -> list[tuple[Layer, str]]:
    """The layer, and its value or port, behind each port of its synapse. An output's `out` stands for its target."""
    ends = {SOURCE: layers[c.source], TARGET: layers[c.target]}
    return [
        (ends[axis], "out" if port == TEACHER and ends[axis].is_output else name)
        for port, (axis, name) in ends_read(c).items()
    ]


def synapse_value(graph: Graph, name: str) -> tuple[Connection, str] | None:
    """The arrow and the value of its synapse that a name such as `x->y.w` stands for."""
    key, _, value = name.rpartition(".")
    c = graph.weights[key].connection if key in graph.weights else None
    return (c, value) if c and c.synapse and value in c.synapse.values else None


def check_ends(c: Connection, source: Layer, target: Layer) -> None:
    """Checks what needs no shapes: the kind of arrow, and the names that its synapse reads."""
    assert c.synapse
    name = c.synapse.name
    if not isinstance(c.style, Full | Random):
        hint = "write `full` or `random(density)` beside it"
        raise ZooError(f"a synapse stands on a `full` or `random` arrow, not on `{c.style.name}`", c.span, hint)
    if c.symmetric or not c.owns_weight:
        hint = "give each direction, and each use, an arrow with a weight of its own"
        raise ZooError(f"`{name}` changes the weight, so the arrow cannot be symmetric or tied", c.span, hint)
    if len(c.ports) > 1:
        hint = f"name one of {listing(c.ports)}, as in `{target.own_name}.{c.ports[0]}`"
        raise ZooError(f"a synapse reaches one port, and `{target.cell.name}` has several", c.span, hint)
    for port, (axis, part) in ends_read(c).items():
        cell = (source if axis == SOURCE else target).cell
        known = [*cell.values, *(cell.ports if axis == TARGET else ())]
        if port == TEACHER and not (target.is_output or part in known):
            message = f"`{name}` reads `{TEACHER}`, but `{target.own_name}` is not an output"
            raise ZooError(message, c.span, "only an output of the outermost network has a target")
        if port != TEACHER and part not in known:
            message = f"`{name}` reads `{port}`, but `{cell.name}` has no value `{part}`"
            raise ZooError(message, c.span, suggestion(part, known))
    if isinstance(c.style, Random):
        _check_sparse(c, c.synapse)


def _check_sparse(c: Connection, synapse: Cell) -> None:
    """Only its own pairs exist on a `random` arrow; and with a delay for each, a source has no single present."""
    axes = term_axes([*synapse.values.values(), *synapse.starts.values()], synapse.axes_of)
    for part in (x for x in list(axes) if isinstance(x, Apply) and x.function == "index"):
        if {*part.along} & {*PAIR} and any(axes[x].issuperset(PAIR) for x in (part, part.arguments[0])):
            message = f"`{synapse.name}` takes an index among pairs, and a `random` arrow lacks some"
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
    for port, (layer, name) in zip(c.synapse.ports, signals_read(c, layers), strict=True):
        (axis,) = c.synapse.axes_of[port]
        if None in (shape := layer.shape_of(name) or ()) or units(shape) != ends[axis]:
            sides = f"is {show_shape(shape)}, but the arrow's {axis} is {show_shape(shapes[axis])}"
            raise ZooError(f"`{c.synapse.name}` reads `{port}`, which {sides}", c.span, "it needs one for each unit")
    return Layer(c.weight, replace(c.synapse, axes=lengths), (1,), c.span)


def changes_weight(synapse: Cell, training: bool, has_target: bool) -> bool:
    """A synapse rests where it lacks a target that it reads, or where `training` makes `w` equal `w@1`."""
    if TEACHER in synapse.ports and not has_target:
        return False
    simplest: dict[Term, Term] = {TRAINING: float(training)}
    for part in walk([synapse.values[WEIGHT]]):
        if isinstance(part, Apply):
            match part.function, [simplest.get(x, x) for x in part.arguments]:
                case "where", [float(condition), a, b]:
                    simplest[part] = a if condition else b
                case "*", [0.0, _] | [_, 0.0]:
                    simplest[part] = 0.0
                case ("+" | "-", [x, 0.0]) | ("+", [0.0, x]):
                    simplest[part] = x
    return simplest.get(synapse.values[WEIGHT], synapse.values[WEIGHT]) != LAST_WEIGHT
