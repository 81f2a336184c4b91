"""Reads the options of `train` and `settle` lines, from a spec or from a caller's keywords."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from nndsl.errors import ZooError, unknown
from nndsl.graph.elaboration import as_path
from nndsl.graph.ir import Optimizer, Option, Ramp, Schedule, Settle, TrainLine
from nndsl.graph.rules import OPTIMIZERS, RULES
from nndsl.graph.scope import Scope, as_call, bind, word
from nndsl.syntax import tree

FRACTIONS = ("beta1", "beta2", "momentum", "factor")  # the options that must lie in [0, 1)
SCHEDULES: dict[str, dict[str, float]] = {
    "constant": {},
    "linear": {},
    "cosine": {},
    "exponential": {"factor": 0.9},
    "step": {"every": 10, "factor": 0.1},
}
ORDERS = ("random", "sequential", "parallel")
SETTLE_OPTIONS = ("steps", "order", "temperature")
COUNTS = {"epochs": (0,), "washout": (0,), "batch": (1,), "every": (1,), "steps": (1, 1_000_000)}
"""The options that are whole numbers, each with its least value and perhaps its greatest."""
AUTO = "auto"
ADAM = Optimizer("adam", OPTIMIZERS["adam"])


def read_train_line(train: tree.Train, scope: Scope, layers_named: Callable[[tree.Expression], list[str]]) -> TrainLine:
    """`layers_named` resolves the name of a layer, or of a sub-network, to layers."""
    rule = train.rule.name
    if rule.text not in RULES:
        raise unknown("rule", rule.text, RULES, rule.span)
    required = RULES[rule.text].layer_options
    arguments = bind(rule, (*required, *RULES[rule.text].options, "on"), train.rule.arguments, required)
    on = None
    if chosen := arguments.pop("on", None):
        names = chosen.values if isinstance(chosen, tree.Items) else (chosen,)
        if not names:
            raise ZooError("`on` names no layer", chosen.span, "leave it out to train them all")
        on = frozenset(layer for name in names for layer in layers_named(name))
    options: dict[str, Option] = {}
    uses = set(on or ())
    for name, value in arguments.items():
        if name in required:
            uses.update(layers_named(value))
            options[name] = ".".join(part.text for part in as_path(value))
        else:
            options[name] = read_option(name, value, scope)
    return TrainLine(rule.text, options, on, frozenset(uses), train.span)


def read_option(name: str, value: tree.Expression, scope: Scope) -> Option:
    match name:
        case "schedule":
            schedule, settings = _with_settings(name, value, SCHEDULES, scope)
            return Schedule(schedule, settings.get("factor", 1.0), int(settings.get("every", 1)))
        case "order":
            return word(value, name, ORDERS)
        case "optimizer":
            return Optimizer(*_with_settings(name, value, OPTIMIZERS, scope))
        case "decay" if scope.is_auto(value):
            return AUTO
        case "persistent":
            return scope.flag(value)
        case "radius" | "temperature":
            return _ramp(name, value, scope)
    return _number(name, value, scope)


def read_settle(settle: tree.Settle, scope: Scope) -> Settle:
    arguments = bind(tree.Name(settle.span, "settle"), SETTLE_OPTIONS, settle.arguments)
    return changed_settle(Settle(), {name: read_option(name, value, scope) for name, value in arguments.items()})


def changed_settle(settle: Settle, options: Mapping[str, Any]) -> Settle:
    """`settle` with these options replaced. A single temperature becomes a constant ramp."""
    settle = replace(settle, **options)
    return replace(settle, temperature=(settle.temperature,) * 2) if isinstance(settle.temperature, float) else settle


def _number(name: str, value: tree.Expression, scope: Scope) -> float:
    if name in COUNTS:
        return scope.whole(value, *COUNTS[name])
    amount = scope.number(value, least=0)
    if name in FRACTIONS and amount >= 1:
        raise ZooError(f"`{name}` must be below 1", value.span, f"such as `{name}=0.9`")
    return amount


def _ramp(name: str, value: tree.Expression, scope: Scope) -> float | Ramp:
    """One value, or a first and a last one to move between."""
    first, *rest = numbers = scope.numbers(value)
    if not rest:
        return scope.number(value, least=0)
    if len(rest) > 1 or min(numbers) < 0:
        message = f"`{name}` is one number, or a first and a last one, and none is below 0"
        raise ZooError(message, value.span, f"such as `{name}=[4, 1]`")
    return first, rest[0]


def _with_settings(
    kind: str, expression: tree.Expression, known: Mapping[str, Mapping[str, float]], scope: Scope
) -> tuple[str, dict[str, float]]:
    """Reads a call such as `adam(0.01)` as its name and its settings, with defaults filled in."""
    call = as_call(expression)
    if call is None or call.name.text not in known:
        raise unknown(kind, call.name.text if call else expression.span.text, known, expression.span)
    settings = dict(known[call.name.text])
    for name, value in bind(call.name, list(settings), call.arguments).items():
        settings[name] = _number(name, value, scope)
    return call.name.text, settings
