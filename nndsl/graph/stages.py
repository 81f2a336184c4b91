"""Reads `train` and `settle` lines."""

from collections.abc import Callable

from nndsl.errors import ZooError, unknown
from nndsl.graph.ends import as_path
from nndsl.graph.ir import Optimizer, Stage
from nndsl.graph.scope import Scope, as_call, bind
from nndsl.graph.styles.base import word
from nndsl.syntax import tree

BACKPROP = ("optimizer", "epochs", "batch", "decay", "clip", "schedule")
RULES = {
    "backprop": BACKPROP,
    "perceptron": ("rate", "epochs"),
    "ridge": ("alpha", "washout"),
    "hebb": (),
    "cd": ("steps", "rate", "epochs", "batch", "persistent"),
    "count": (),
    "kmeans": ("epochs",),
    "kohonen": ("rate", "radius", "epochs"),
    "layerwise": BACKPROP,
    "adversarial": ("real", "fake", "optimizer", "epochs", "batch"),
}
OPTIMIZERS = {
    "adam": {"rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "sgd": {"rate": 0.01, "momentum": 0.0},
}
FRACTIONS = ("beta1", "beta2", "momentum")
SCHEDULES = ("constant", "linear", "cosine")
ORDERS = ("random", "sequential", "parallel")
COUNTS = {"epochs": 0, "washout": 0, "batch": 1, "steps": 1}
"""The options that are whole numbers, each with its least value."""
ADAM = Optimizer("adam", OPTIMIZERS["adam"])

LayersNamed = Callable[[tree.Expression], list[str]]


def read_stage(train: tree.Train, scope: Scope, layers_named: LayersNamed) -> Stage:
    rule = train.rule.name
    if rule.text not in RULES:
        raise unknown("rule", rule.text, RULES, rule.span)
    required = ("real", "fake") if rule.text == "adversarial" else ()
    arguments = bind(rule, (*RULES[rule.text], "on"), train.rule.arguments, required)
    on = None
    if chosen := arguments.pop("on", None):
        names = chosen.values if isinstance(chosen, tree.Items) else (chosen,)
        if not names:
            raise ZooError("`on` names no layer", chosen.span, "leave it out to train them all")
        on = frozenset(layer for name in names for layer in layers_named(name))
    options: dict[str, float | str | Optimizer] = {}
    uses = set(on or ())
    for name, value in arguments.items():
        if name in required:
            uses.update(layers_named(value))
            options[name] = ".".join(part.text for part in as_path(value))
        else:
            options[name] = read_option(name, value, scope)
    return Stage(rule.text, options, on, frozenset(uses), train.span)


def read_option(name: str, value: tree.Expression, scope: Scope) -> float | str | Optimizer:
    if name == "schedule":
        return word(value, "schedule", SCHEDULES)
    return _optimizer(value, scope) if name == "optimizer" else _amount(name, value, scope)


def read_settle(settle: tree.Settle, scope: Scope) -> dict[str, float | str]:
    arguments = bind(tree.Name(settle.span, "settle"), ("steps", "order", "temperature"), settle.arguments)
    return {
        name: word(value, "order", ORDERS) if name == "order" else _amount(name, value, scope)
        for name, value in arguments.items()
    }


def _amount(name: str, value: tree.Expression, scope: Scope) -> float:
    return scope.whole(value, least=COUNTS[name]) if name in COUNTS else scope.number(value, least=0)


def _optimizer(expression: tree.Expression, scope: Scope) -> Optimizer:
    call = as_call(expression)
    if call is None or call.name.text not in OPTIMIZERS:
        raise unknown("optimizer", call.name.text if call else expression.span.text, OPTIMIZERS, expression.span)
    settings = dict(OPTIMIZERS[call.name.text])
    for name, value in bind(call.name, list(settings), call.arguments).items():
        settings[name] = scope.number(value, least=0)
        if name in FRACTIONS and settings[name] >= 1:
            raise ZooError(f"`{name}` must be below 1", value.span, f"such as `{name}=0.9`")
    return Optimizer(call.name.text, settings)
