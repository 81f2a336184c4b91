"""Turns the terms of a cell into operators: one for each function, or one for a form that ONNX has a name for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto

from nndsl.errors import ZooError
from nndsl.graph.ir import Layer
from nndsl.graph.terms import BUILTINS, OPERATORS, RANDOM, Apply, Read, Term, walk
from nndsl.onnx.exporting.builder import FLOAT, Builder, Value
from nndsl.onnx.exporting.patterns import Bound, Pattern, definition, matches
from nndsl.onnx.exporting.spatial import by_rows
from nndsl.tensor.program import Array

Known = Value | float

UNIT_BY_UNIT = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "^": "Pow", "maximum": "Max", "minimum": "Min"} | {
    name: name.capitalize()
    for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "erf", "floor", "abs", "sigmoid", "relu", "softplus")
}
COMPARISONS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}
ACROSS_CHANNELS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax"}

_CENTRED: Pattern = ("-", "x", ("mean", "x"))
_SHIFTED: Pattern = ("-", "x", ("max", "x"))
_SPREAD: Pattern = ("sqrt", ("+", ("mean", ("^", _CENTRED, 2.0)), "epsilon"))
_GAIN: Pattern = ("/", "scale", ("sqrt", ("+", "variance", "epsilon")))
FORMS: dict[str, Pattern] = {
    "LeakyRelu": ("where", (">", "x", 0.0), "x", ("*", "alpha", "x")),
    "Elu": ("where", (">", "x", 0.0), "x", ("*", "alpha", ("-", ("exp", ("-", "x", ("relu", "x"))), 1.0))),
    "Gelu": ("/", ("*", "x", ("+", 1.0, ("erf", ("/", "x", math.sqrt(2))))), 2.0),
    "Sign": ("-", (">", "x", 0.0), ("<", "x", 0.0)),
    "LogSoftmax": ("-", _SHIFTED, ("log", ("sum", ("exp", _SHIFTED)))),
    "LayerNormalization": ("+", ("*", ("*", _CENTRED, ("/", 1.0, _SPREAD)), "scale"), "shift"),
    "BatchNormalization": ("+", ("*", ("-", "x", "mean"), _GAIN), "shift"),
}
ATTRIBUTES, CHANNEL_WEIGHTS = ("alpha", "epsilon"), ("scale", "shift", "mean", "variance")


@dataclass
class Equations:
    """Evaluates terms for one layer. `whole` gives a result all the layer's axes; `weight` finds a weight by key."""

    build: Builder
    layer: Layer
    rank: int
    read: Callable[[Read], Known]
    whole: Callable[[Known], Value]
    batch_mean: Callable[[Term], Value]
    weight: Callable[[str], Array]
    known: dict[Term, Known] = field(default_factory=dict)

    def evaluate(self, term: Term) -> Known:
        for part in walk([term], stop_at="batch_mean"):
            if part not in self.known:
                self.known[part] = self.read(part) if isinstance(part, Read) else self._named(part) or self._apply(part)
        return self._known(term)

    def _known(self, term: Term) -> Known:
        return term if isinstance(term, float) else self.known[term]

    def _apply(self, term: Apply) -> Known:
        if term.function == "batch_mean":
            return self.batch_mean(term.arguments[0])
        build, operands = self.build, [self._known(argument) for argument in term.arguments]
        if (number := _folded(term.function, operands)) is not None:
            return number
        match term.function, operands:
            case function, _ if function in RANDOM:
                message = f"`{self.layer.name}` draws random numbers outside training, so it cannot be exported"
                hint = "export what comes before it with `read`, or give the layer a cell that does not draw"
                return Value(build.refused(ZooError(message, self.layer.span, hint)), 0, self.rank, whole=False)
            case "where", [float() as test, a, b]:
                return a if test else b
            case "where", [Value() as test, a, b]:
                return self._map("Where", test.named(build("Cast", test.name, to=TensorProto.BOOL)), a, b)
            case "spike", [x]:
                return self._truth("Greater", x, 0.0)
            case "!=", [a, b]:
                return self._map("Sub", 1.0, self._truth("Equal", a, b))
            case symbol, [a, b] if symbol in COMPARISONS:
                return self._truth(COMPARISONS[symbol], a, b)
            case "softmax", [x]:
                return self._map("Softmax", self.whole(x), axis=-self.rank)
            case function, [x] if function in ACROSS_CHANNELS:
                x = self.whole(x)
                return Value(build(ACROSS_CHANNELS[function], x.name, [-self.rank]), x.lead, self.rank, whole=False)
        return self._map(UNIT_BY_UNIT[term.function], *operands)

    def _map(self, operator: str, *operands: Known, **attributes: float) -> Value:
        return combined(self.build, operator, self.rank, *operands, **attributes)

    def _truth(self, operator: str, a: Known, b: Known) -> Value:
        return self._map("Cast", self._map(operator, a, b), to=FLOAT)

    def _named(self, term: Apply) -> Value | None:
        for operator, pattern in FORMS.items():
            for bound in matches(pattern, term, self.layer.cell):
                if found := self._operator(operator, bound):
                    return found
        return None

    def _operator(self, operator: str, bound: Bound) -> Value | None:
        """None unless what ONNX wants constant is so."""
        build, cell = self.build, self.layer.cell
        numbers = {name: number for name in ATTRIBUTES if isinstance(number := bound.get(name), float)}
        stored = {*(Read("param", name) for name in cell.params), *(Read("value", name) for name in cell.running)}
        terms = [definition(bound[name], cell) for name in CHANNEL_WEIGHTS if name in bound]
        keys = [self.layer.weight_key(term.name) for term in terms if isinstance(term, Read) and term in stored]
        if len(numbers) + len(keys) != len(bound) - 1:
            return None
        x, weights = self.whole(self.evaluate(bound["x"])), [build.constant(self.weight(key), key) for key in keys]
        if operator == "BatchNormalization":
            return by_rows(build, x, lambda rows: build(operator, rows, *weights, **numbers))
        if operator == "LayerNormalization" and x.rank > 1:
            order = [*range(x.lead), *range(x.lead + 1, x.lead + x.rank), x.lead]
            normalised = build(operator, build("Transpose", x.name, perm=order), *weights, **numbers)
            return x.named(build("Transpose", normalised, perm=np.argsort(order).tolist()))
        axis = {"axis": -x.rank} if operator == "LogSoftmax" else {}
        return x.named(build(operator, x.name, *weights, **numbers, **axis))


def combined(build: Builder, operator: str, rank: int, *operands: Known, **attributes: float) -> Value:
    """An operator that broadcasts, on operands that have the same leading axes or none."""
    values = [x for x in operands if isinstance(x, Value)]
    name = build(operator, *(x.name if isinstance(x, Value) else x for x in operands), **attributes)
    return Value(name, max((x.lead for x in values), default=0), rank, any(x.whole for x in values))


def _folded(function: str, operands: list[Known]) -> float | None:
    meaning = (OPERATORS.get(function) or BUILTINS[function]).on_numbers
    if meaning is None or any(isinstance(x, Value) for x in operands):
        return None
    try:
        return float(meaning(*operands))
    except (ArithmeticError, ValueError):  # the operator then gives infinity or NaN
        return None
