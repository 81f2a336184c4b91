"""Reads the declaration of a layer or of a sub-network, with its arguments evaluated.

Nothing here resolves the name of a layer. Only `elaboration` can, once it has read all of a network's declarations.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Literal, NamedTuple

from nndsl.errors import Span, ZooError, listing, unknown
from nndsl.graph.arrows import read_init
from nndsl.graph.cells import CellInstance, instantiate
from nndsl.graph.expressions import RANDOM, Apply, Read, Term, walk
from nndsl.graph.ir import Cell, Init, Layer
from nndsl.graph.modules import Declaration
from nndsl.graph.scope import CONSTANTS, LONGEST_DELAY, Binding, FromData, Scope, Truth, bind
from nndsl.graph.styles import HIGHEST_RANK, Shape
from nndsl.syntax import tree

LAYER_ARGUMENTS = ("bias", "backward", "target", "loss", "clock", "shortest", "longest")
PREDICTION = Read("value", "prediction")
TARGET = Read("value", "target")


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
        instance = cells[key] = cells.get(key) or instantiate(kind, inner)
    except ZooError as error:
        raise _size_as_argument(node, kind) or kind.at_use(error, node.span) from None
    cell = instance.cell
    scope.fuel.spend(len(cell.ports) + len(cell.values) + len(cell.params) + len(cell.parts), node.span)
    for argument in ("target", "loss"):
        if argument in common and "output" not in cell.roles:
            hint = "make the layer an `output`"
            raise ZooError(f"only an output has a `{argument}`", common[argument].span, hint)
    for argument in ("shortest", "longest"):
        if argument in common and not ("input" in cell.roles and block is None):
            raise ZooError(f"only an input of the outermost network has a `{argument}`", common[argument].span)
    layer = Layer(
        name,
        cell,
        _read_shape(node, node.shape, scope) if node.shape else _implied_shape(cell),
        node.span,
        is_input="input" in cell.roles and block is None,
        is_output="output" in cell.roles and block is None,
        backward="backward" in common and scope.flag(common["backward"]),
        bias=_read_bias(common["bias"], scope) if "bias" in common else None,
        loss=_read_loss(common["loss"], scope) if "loss" in common else None,
        block=block,
        clock=_read_clock(common["clock"]) if "clock" in common else None,
        shortest=scope.whole(common["shortest"]) if "shortest" in common else 1,
        longest=scope.whole(common["longest"]) if "longest" in common else None,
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


def _implied_shape(cell: Cell) -> Shape | None:
    """That of a layer which declares none, if its cell leaves no choice."""
    if cell.encoding == "index":
        return (1,)
    sizes = [cell.axes.get(axis) for axis in cell.axes_of["out"]]
    return (math.prod(map(round, sizes)),) if all(isinstance(size, float) for size in sizes) else None  # type: ignore[arg-type]


def _read_clock(expression: tree.Expression) -> str:
    if not isinstance(expression, tree.Name):
        raise ZooError("`clock` takes a name", expression.span, "such as `clock=source`")
    return expression.text


def _read_bias(bias: tree.Expression, scope: Scope) -> Init | Literal[False] | None:
    truth = scope.values.get(bias.text, CONSTANTS.get(bias.text)) if isinstance(bias, tree.Name) else None
    if isinstance(truth, Truth):
        return None if truth else False
    return read_init(bias, scope)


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
    varies = any(isinstance(part, Apply) and part.function in (*RANDOM, "attend") for part in parts)
    if varies or {part for part in parts if isinstance(part, Read)} - {PREDICTION, TARGET}:
        hint = "leave out random numbers, `@`, `attend`, `time`, `training`, `unit` and `units`"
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
