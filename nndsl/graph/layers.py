"""Reads one layer's declaration: its cell, its shape, and the arguments that any layer takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from nndsl.errors import Span, ZooError, listing
from nndsl.graph.arrows import read_init
from nndsl.graph.cells import Instance, instantiate
from nndsl.graph.ir import Init, Layer
from nndsl.graph.library import Declared
from nndsl.graph.scope import CONSTANTS, LONGEST_DELAY, FromData, Scope, Truth, Value, at_use, bind, parameter_names
from nndsl.graph.styles.base import HIGHEST_RANK, Shape
from nndsl.graph.terms import RANDOM, Apply, Read, Term, walk
from nndsl.syntax import tree

LAYER_ARGUMENTS = ("bias", "backward", "target", "loss")
PREDICTION, TARGET = Read("value", "prediction"), Read("value", "target")

Instances = dict[tuple[Declared | Value, ...], Instance]
"""The cells filled in so far, by declaration and arguments."""


@dataclass(frozen=True)
class Draft:
    """A layer whose `target=` is not yet resolved: that may name a layer which is declared further on."""

    layer: Layer
    instance: Instance
    target: tuple[tree.Expression, int] | None


def split_arguments(
    node: tree.Layer, kind: Declared, general: tuple[str, ...], scope: Scope
) -> tuple[dict[str, Value], dict[str, tree.Expression]]:
    """The values given to the parameters of the cell or network, and the `general` arguments that are given."""
    own = parameter_names(kind)
    if scope.module.edition > 1:
        _check_decimal_comma(node, kind)
    bind(node.kind, own, [argument for argument in node.arguments if not argument.keyword])
    bound = bind(node.kind, [*own, *(name for name in general if name not in own)], node.arguments)
    return {name: scope.evaluate(bound.pop(name)) for name in own if name in bound}, bound


def _joined_by_a_comma(first: tree.Node | None, second: tree.Node | None) -> Span | None:
    """The text of both, if they are runs of digits with only a comma between them."""
    if not (first and second):
        return None
    both = Span(first.span.source, first.span.start, second.span.end)
    return both if re.fullmatch(r"[0-9]+,[0-9]+", both.text) else None


def _check_decimal_comma(node: tree.Layer, kind: Declared) -> None:
    """`dropout(0,5)` would be a rate of 0, and 5 for the next parameter."""
    for parameter, pair in zip(kind.node.parameters, pairwise(node.arguments), strict=False):
        is_fraction = isinstance(parameter.default, tree.Number) and not parameter.default.value.is_integer()
        if is_fraction and (both := _joined_by_a_comma(*pair)) and both.text.startswith("0,"):
            hint = f"write `{both.text.replace(',', '.')}`; for two arguments, put a space after the comma"
            raise ZooError(f"`{both.text}` looks like one number with a decimal comma", both, hint)


def _check_thousands_mark(shape: tree.Shape) -> None:
    """`[1,024]` would be two sizes. Only the leading zero tells: `[1,784]` is a shape that people mean."""
    for pair in pairwise(shape.sizes):
        if (both := _joined_by_a_comma(*pair)) and re.search(r",0[0-9]{2}$", both.text):
            hint = f"write `{both.text.replace(',', '')}`: a comma parts two sizes"
            raise ZooError(f"`{both.text}` looks like one number with a thousands mark", both, hint)


def read_layer(
    node: tree.Layer, kind: Declared, scope: Scope, name: str, block: str | None, instances: Instances
) -> Draft:
    if node.count:
        raise ZooError("only a network can be repeated", node.count.span, f"wrap `{kind.name}` in a network")
    try:
        _check_passed_by_name(node, kind, scope)
        given, general = split_arguments(node, kind, LAYER_ARGUMENTS, scope)
        inner = scope.enter(kind, given, node.kind)
        key = (kind, *inner.values.values())
        instance = instances[key] = instances.get(key) or instantiate(kind, inner)
    except ZooError as error:
        raise _size_as_argument(node, kind) or at_use(error, kind, node.span) from None
    cell = instance.cell
    scope.effort.spend(len(cell.ports) + len(cell.values) + len(cell.params) + len(cell.parts), node.span)
    for argument in ("target", "loss"):
        if argument in general and "output" not in cell.roles:
            hint = "make the layer an `output`"
            raise ZooError(f"only an output has a `{argument}`", general[argument].span, hint)
    layer = Layer(
        name,
        cell,
        _shape(node, node.shape, scope) if node.shape else (1,) if cell.encoding == "index" else None,
        node.span,
        is_input="input" in cell.roles and block is None,
        is_output="output" in cell.roles and block is None,
        backward="backward" in general and scope.flag(general["backward"]),
        bias=_bias(general, scope),
        loss=_loss(general["loss"], scope) if "loss" in general else None,
        block=block,
    )
    return Draft(layer, instance, _target(general["target"], scope) if "target" in general else None)


def _check_passed_by_name(node: tree.Layer, kind: Declared, scope: Scope) -> None:
    """`hidden[8](relu())` and `hidden[8](leaky_relu(0.2))` call the function, where a standard cell wants it passed."""
    if not (kind.module.is_prelude and parameter_names(kind)[:1] == ["activation"]):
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


def _size_as_argument(node: tree.Layer, kind: Declared) -> ZooError | None:
    """`hidden(8)`, written for `hidden[8]`; or `lstm(2, 8)`, with the input's size first."""
    if node.shape or not node.arguments or not kind.module.is_prelude:
        return None
    first, parameters = node.arguments[0], kind.node.parameters
    takes_number = bool(parameters) and isinstance(parameters[0].default, tree.Number)
    if takes_number or first.keyword or not isinstance(first.value, tree.Number):
        return None
    *_, size = (given for given in node.arguments[:2] if not given.keyword and isinstance(given.value, tree.Number))
    return ZooError("a size goes in square brackets", size.span, f"write `{kind.name}[{size.span.text}]`")


def _shape(node: tree.Layer, shape: tree.Shape, scope: Scope) -> Shape | None:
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


def _bias(general: Mapping[str, tree.Expression], scope: Scope) -> Init | Literal[False] | None:
    bias = general.get("bias")
    if bias is None:
        return None
    if isinstance(bias, tree.Name) and isinstance(
        truth := scope.values.get(bias.text, CONSTANTS.get(bias.text)), Truth
    ):
        return None if truth else False
    return read_init(bias, scope)


def _loss(expression: tree.Expression, scope: Scope) -> Term:
    if not isinstance(expression, tree.Name):
        raise ZooError("`loss` takes the name of a function", expression.span, "such as `loss=absolute_error`")
    function = scope.function(expression)
    names = parameter_names(function)
    if len(names) < 2:
        raise ZooError(
            "a loss is a function of a prediction and a target",
            expression.span,
            f"`{function.name}` takes {listing(names) or 'no arguments'}",
        )
    loss = replace(scope, in_cell=True).call(function, {names[0]: PREDICTION, names[1]: TARGET}, expression)
    parts = list(walk([loss]))
    draws = any(isinstance(part, Apply) and part.function in RANDOM for part in parts)
    if draws or {part for part in parts if isinstance(part, Read)} - {PREDICTION, TARGET}:
        hint = "leave out random numbers, `@`, `time`, `training`, `unit` and `units`"
        raise ZooError("a loss depends on the prediction and the target alone", expression.span, hint)
    return loss


def _target(expression: tree.Expression, scope: Scope) -> tuple[tree.Expression, int]:
    if not (isinstance(expression, tree.Call) and expression.name.text == "next"):
        return expression, 0
    given = bind(expression.name, ("layer", "steps"), expression.arguments, required=("layer",))
    return given["layer"], scope.whole(given["steps"], most=LONGEST_DELAY) if "steps" in given else 1
