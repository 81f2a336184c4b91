"""Reads one layer's declaration: its cell, its shape, and the arguments that any layer takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from nndsl.errors import ZooError
from nndsl.graph.arrows import read_init
from nndsl.graph.cells import Instance, instantiate
from nndsl.graph.ir import Init, Layer
from nndsl.graph.library import Declared
from nndsl.graph.scope import CONSTANTS, LONGEST_DELAY, Scope, Truth, bind, parameter_names
from nndsl.graph.styles.base import Shape
from nndsl.graph.terms import RANDOM, Apply, Read, Term, walk
from nndsl.syntax import tree

HIGHEST_RANK = 6
LAYER_ARGUMENTS = ("bias", "backward", "target", "loss")
PREDICTION, TARGET = Read("value", "prediction"), Read("value", "target")


@dataclass(frozen=True)
class Draft:
    """A layer whose `target=` is not yet resolved: that may name a layer which is declared further on."""

    layer: Layer
    instance: Instance
    target: tuple[tree.Expression, int] | None


def split_arguments(
    node: tree.Layer, kind: Declared, general: tuple[str, ...], scope: Scope
) -> tuple[Scope, dict[str, tree.Expression]]:
    """The scope inside the cell or network, and those of the `general` arguments that are given."""
    own = parameter_names(kind)
    bind(node.kind, own, [argument for argument in node.arguments if not argument.keyword])
    bound = bind(node.kind, [*own, *(name for name in general if name not in own)], node.arguments)
    given = {name: scope.evaluate(bound.pop(name)) for name in own if name in bound}
    return scope.enter(kind, given, node.kind), bound


def read_layer(node: tree.Layer, kind: Declared, scope: Scope, name: str, block: str | None) -> Draft:
    if node.count:
        raise ZooError("only a network can be repeated", node.count.span, f"wrap `{kind.name}` in a network")
    inner, general = split_arguments(node, kind, LAYER_ARGUMENTS, scope)
    try:
        instance = instantiate(kind, inner)
    except ZooError as error:
        if not kind.module.is_prelude:
            raise
        raise ZooError(f"these arguments do not suit `{kind.name}`: {error.message}", node.span, error.hint) from None
    cell = instance.cell
    for argument in ("target", "loss"):
        if argument in general and "output" not in cell.roles:
            raise ZooError(f"only an output has a `{argument}`", general[argument].span)
    layer = Layer(
        name,
        cell,
        _shape(node.shape, scope) if node.shape else None,
        node.span,
        is_input="input" in cell.roles and block is None,
        is_output="output" in cell.roles and block is None,
        backward="backward" in general and scope.flag(general["backward"]),
        bias=_bias(general, scope),
        loss=_loss(general["loss"], scope) if "loss" in general else None,
        block=block,
    )
    return Draft(layer, instance, _target(general["target"], scope) if "target" in general else None)


def _shape(shape: tree.Shape, scope: Scope) -> Shape:
    if len(shape.sizes) > HIGHEST_RANK:
        raise ZooError(f"a shape is limited to {HIGHEST_RANK} sizes", shape.span)
    return tuple(size and scope.whole(size) for size in shape.sizes)


def _bias(general: Mapping[str, tree.Expression], scope: Scope) -> Init | Literal[False] | None:
    bias = general.get("bias")
    if bias is None:
        return None
    if isinstance(bias, tree.Name) and isinstance(truth := {**CONSTANTS, **scope.values}.get(bias.text), Truth):
        return None if truth else False
    return read_init(bias, scope)


def _loss(expression: tree.Expression, scope: Scope) -> Term:
    if not isinstance(expression, tree.Name):
        raise ZooError("`loss` takes the name of a function", expression.span, "such as `loss=absolute_error`")
    function = scope.function(expression)
    names = parameter_names(function)
    if len(names) < 2:
        raise ZooError("a loss is a function of a prediction and a target", expression.span)
    loss = scope.call(function, {names[0]: PREDICTION, names[1]: TARGET}, expression)
    if any(part.function in RANDOM if isinstance(part, Apply) else part.delay for part in walk([loss])):
        raise ZooError("a loss cannot draw random numbers or look at the past", expression.span)
    return loss


def _target(expression: tree.Expression, scope: Scope) -> tuple[tree.Expression, int]:
    if not (isinstance(expression, tree.Call) and expression.name.text == "next"):
        return expression, 0
    given = bind(expression.name, ("layer", "steps"), expression.arguments, required=("layer",))
    return given["layer"], scope.whole(given["steps"], most=LONGEST_DELAY) if "steps" in given else 1
