"""Evaluates expressions: arithmetic on parameters gives numbers, and a cell's equations give terms."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nndsl.errors import Span, ZooError, listing, suggestion, unknown
from nndsl.graph.library import Declared, Module
from nndsl.graph.terms import OPERATORS, Apply, Builtin, Read, Term
from nndsl.syntax import tree
from nndsl.syntax.parser import DEEPEST_EXPRESSION

LONGEST_DELAY = 100_000
LARGEST_SIZE = 2**31 - 1
MOST_OPERATIONS = 20_000


class Truth(float):
    """`true` or `false`: 1 or 0 in arithmetic, yet `bias=false` is not `bias=0`."""


CONSTANTS = {"true": Truth(1), "false": Truth(0), "pi": math.pi}

Function = Declared | Builtin
Value = Term | Function | tuple[float, ...]


def bind(
    owner: tree.Name, names: Sequence[str], arguments: Sequence[tree.Argument], required: Collection[str] = ()
) -> dict[str, tree.Expression]:
    """Matches a call's arguments to the names of its parameters."""
    bound: dict[str, tree.Expression] = {}
    for position, argument in enumerate(arguments):
        takes = f"`{owner.text}` takes {listing(names) or 'no arguments'}"
        if argument.keyword:
            name = argument.keyword.text
            if name not in names:
                hint = suggestion(name, names) or takes
                raise ZooError(f"`{owner.text}` has no argument `{name}`", argument.keyword.span, hint)
        elif position and arguments[position - 1].keyword:
            raise ZooError("an argument with no name cannot follow a named one", argument.span, takes)
        elif position >= len(names):
            raise ZooError(f"too many arguments for `{owner.text}`", argument.span, takes)
        else:
            name = names[position]
        if name in bound:
            raise ZooError(f"`{name}` is given twice", argument.span)
        bound[name] = argument.value
    if missing := [name for name in required if name not in bound]:
        raise ZooError(f"`{owner.text}` needs {listing(missing)}", owner.span)
    return bound


def as_call(expression: tree.Expression) -> tree.Call | None:
    """A bare word reads as a call with no arguments: `adam` is `adam()`."""
    if isinstance(expression, tree.Name):
        return tree.Call(expression.span, expression, ())
    return expression if isinstance(expression, tree.Call) else None


@dataclass
class _Effort:
    depth: int = 0
    operations: int = 0


@dataclass(frozen=True)
class Scope:
    module: Module
    values: Mapping[str, Value] = field(default_factory=dict)
    effort: _Effort = field(default_factory=_Effort)

    def including(self, values: Mapping[str, Value]) -> Scope:
        return replace(self, values={**self.values, **values})

    def enter(self, declared: Declared, given: Mapping[str, Value], at: tree.Name) -> Scope:
        """The scope inside a declaration: its parameters as given, or else their defaults."""
        inner = Scope(declared.module, {}, self.effort)
        for parameter in declared.node.parameters:
            name = parameter.name.text
            if name in inner.values:
                raise ZooError(f"the parameter `{name}` is declared twice", parameter.span)
            if name in given:
                inner = inner.including({name: given[name]})
            elif parameter.default:
                inner = inner.including({name: inner.evaluate(parameter.default)})
            else:
                raise ZooError(f"`{declared.name}` needs `{name}`", at.span, "it has no default, so give it a value")
        return inner

    def evaluate(self, expression: tree.Expression) -> Value:
        effort = self.effort
        effort.operations = effort.operations + 1 if effort.depth else 0
        if effort.depth > DEEPEST_EXPRESSION:
            message = f"with its functions written out, this is deeper than the limit of {DEEPEST_EXPRESSION}"
            raise ZooError(message, expression.span, "a function cannot call itself")
        if effort.operations > MOST_OPERATIONS:
            message = f"with its functions written out, this passes the limit of {MOST_OPERATIONS:,} operations"
            raise ZooError(message, expression.span)
        effort.depth += 1
        try:
            match expression:
                case tree.Number(value=number):
                    return number
                case tree.Name():
                    return self._name(expression)
                case tree.Items(values=items):
                    return tuple(map(self.number, items))
                case tree.Member(owner=owner, part=part):
                    return self._port_part(owner, part)
                case tree.Past(name=name, steps=steps):
                    return self._past(name, steps)
                case tree.Operation(operator=symbol, operands=operands):
                    return _apply(OPERATORS[symbol], list(map(self.term, operands)), expression.span)
                case tree.Call(name=name, arguments=arguments):
                    function = self.function(name)
                    bound = bind(name, parameter_names(function), arguments)
                    return self.call(function, dict(zip(bound, map(self.evaluate, bound.values()), strict=True)), name)
        finally:
            effort.depth -= 1

    def call(self, function: Function, given: Mapping[str, Value], at: tree.Name) -> Term:
        if isinstance(function, Declared):
            assert isinstance(function.node, tree.Function)
            return self.enter(function, given, at).term(function.node.body)
        if missing := [name for name in function.parameters if name not in given]:
            raise ZooError(f"`{function.name}` needs {listing(missing)}", at.span)
        return _apply(function, [_as_term(given[name], at.span) for name in function.parameters], at.span)

    def function(self, name: tree.Name) -> Function:
        if isinstance(passed := self.values.get(name.text), Function):
            return passed
        if name.text not in self.module.functions:
            if name.text in self.values:
                raise ZooError(f"`{name.text}` is a number here, not a function", name.span)
            raise unknown("function", name.text, self.module.functions, name.span)
        return self.module.functions[name.text]

    def term(self, expression: tree.Expression) -> Term:
        return _as_term(self.evaluate(expression), expression.span)

    def number(self, expression: tree.Expression, least: float = -math.inf, most: float = math.inf) -> float:
        value = self.term(expression)
        if not isinstance(value, float):
            raise ZooError("expected a number that is known before the network runs", expression.span)
        return _within(value, least, most, expression.span)

    def whole(self, expression: tree.Expression, least: int = 1, most: int = LARGEST_SIZE) -> int:
        return _whole(self.number(expression), least, most, expression.span)

    def wholes(self, expression: tree.Expression, least: int = 1) -> tuple[int, ...]:
        """One whole number, or a list of them."""
        value = self.evaluate(expression)
        numbers = value if isinstance(value, tuple) and value else (self.number(expression),)
        return tuple(_whole(number, least, LARGEST_SIZE, expression.span) for number in numbers)

    def flag(self, expression: tree.Expression) -> bool:
        value = self.evaluate(expression)
        if value not in (0.0, 1.0):
            raise ZooError("expected `true` or `false`", expression.span)
        return value == 1.0

    def _name(self, name: tree.Name) -> Value:
        for table in (self.values, CONSTANTS, self.module.functions):
            if name.text in table:
                return table[name.text]
        raise unknown("name", name.text, [*self.values, *CONSTANTS, *self.module.functions], name.span)

    def _port_part(self, owner: tree.Name, part: tree.Name) -> Read:
        port = self._name(owner)
        if not (isinstance(port, Read) and port.kind == "port"):
            raise ZooError(f"`{owner.text}` is not a port", owner.span, "only a port has `.feed` and `.loop`")
        if part.text not in ("feed", "loop"):
            raise unknown("part of a port", part.text, ("feed", "loop"), part.span)
        return replace(port, kind="feed" if part.text == "feed" else "loop")

    def _past(self, name: tree.Name, steps: tree.Expression) -> Read:
        read = self._name(name)
        if not isinstance(read, Read) or read.kind in ("param", "context"):
            raise ZooError(f"`{name.text}` has no past", name.span, "`@` follows a value or a port of the cell")
        return replace(read, delay=read.delay + self.whole(steps, most=LONGEST_DELAY))


def parameter_names(function: Function) -> Sequence[str]:
    if isinstance(function, Builtin):
        return function.parameters
    return [parameter.name.text for parameter in function.node.parameters]


def _as_term(value: Value, span: Span) -> Term:
    if isinstance(value, Function):
        raise ZooError(f"`{value.name}` is a function, where a value is needed", span, f"call it: `{value.name}(...)`")
    if isinstance(value, tuple):
        raise ZooError("expected one value, found a list", span)
    return value


def _apply(builtin: Builtin, arguments: list[Term], span: Span) -> Term:
    if not builtin.on_numbers or not all(isinstance(argument, float) for argument in arguments):
        return Apply(builtin.name, tuple(arguments))
    try:
        result = float(builtin.on_numbers(*arguments))
    except (ArithmeticError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        shown = " and ".join(f"{argument:g}" for argument in arguments)
        raise ZooError(f"`{builtin.name}` of {shown} is not a finite number", span)
    return result


def _within(value: float, least: float, most: float, span: Span) -> float:
    if value < least:
        raise ZooError(f"expected at least {least:,}, found {value:,.12g}", span)
    if value > most:
        raise ZooError(f"{value:,.12g} is past the limit of {most:,}", span)
    return value


def _whole(value: float, least: int, most: int, span: Span) -> int:
    if not math.isclose(value, round(value), rel_tol=1e-12):
        raise ZooError(f"expected a whole number, found {value:g}", span, "`floor(...)` rounds down")
    return int(_within(round(value), least, most, span))
