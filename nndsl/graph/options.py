"""Reads the options of `train` and `settle` lines, from a spec or from a caller's keywords."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from nndsl.errors import ZooError, unknown
from nndsl.graph.elaboration import as_path
from nndsl.graph.ir import Augmentation, Optimizer, Option, Ramp, Schedule, Settle, TrainLine
from nndsl.graph.rules import MOST_SWEEPS, OPTIMIZERS, RULES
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
AUGMENTATIONS = {"flip": "direction", "shift": "pixels", "crop": "share"}  # each with its one argument
FLIPS = ("horizontal", "vertical", "both")
ORDERS = ("random", "sequential", "parallel")
SETTLE_OPTIONS = ("steps", "order", "temperature")
COUNTS = {"epochs": 0, "washout": 0, "batch": 1, "every": 1}
"""The options that are whole numbers, each with its least value."""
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
            options[name] = read_option(name, value, scope, rule.text)
    return TrainLine(rule.text, options, on, frozenset(uses), train.span)


def read_option(name: str, value: tree.Expression, scope: Scope, rule: str | None = None) -> Option:
    match name:
        case "steps":
            return scope.whole(value, 1, RULES[rule].most_steps if rule else MOST_SWEEPS)
        case "schedule":
            schedule, settings = _with_settings(name, value, SCHEDULES, scope)
            return Schedule(schedule, settings.get("factor", 1.0), int(settings.get("every", 1)))
        case "augment":
            return _augmentation(value, scope)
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
        return scope.whole(value, COUNTS[name])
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


def _augmentation(value: tree.Expression, scope: Scope) -> Augmentation:
    """One of `flip`, `shift(2)` and `crop(0.8)`, or a list of them."""
    found: dict[str, Any] = {}
    for item in value.values if isinstance(value, tree.Items) else (value,):
        call = as_call(item)
        if call is None or (name := call.name.text) not in AUGMENTATIONS:
            raise unknown("augmentation", call.name.text if call else item.span.text, AUGMENTATIONS, item.span)
        if name in found:
            raise ZooError(f"`{name}` is given twice", item.span, "keep one")
        takes = [AUGMENTATIONS[name]]
        argument = bind(call.name, takes, call.arguments, () if name == "flip" else takes).get(takes[0])
        if name == "flip" or argument is None:
            direction = word(argument, "direction", FLIPS) if argument else "horizontal"
            found |= dict.fromkeys(FLIPS[:2] if direction == "both" else [direction], True)
        elif name == "shift":
            found[name] = scope.whole(argument, 0)
        elif 0 < (share := scope.number(argument)) <= 1:
            found[name] = share
        else:
            message = "`crop` keeps a share of each side: above 0, and at most 1"
            raise ZooError(message, argument.span, "such as `crop(0.8)`")
    return Augmentation(**found)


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
