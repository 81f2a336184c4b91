"""Name resolution and partial evaluation of expressions.

What depends on parameters alone folds to a number. What depends on a cell's ports and values becomes a `Term`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nndsl.errors import Span, ZooError, listing, suggestion, unknown
from nndsl.graph.axes import LARGEST_SIZE
from nndsl.graph.expressions import (
    ALONG_AXES,
    BUILTINS,
    CONTEXT,
    ENDS,
    OPERATORS,
    PAIR,
    PAIR_SIZES,
    RANDOM,
    UNIT,
    UNITS,
    Apply,
    Axes,
    Builtin,
    Read,
    Term,
    along_axes,
    axis_named,
)
from nndsl.graph.modules import Declaration, Module
from nndsl.graph.rules import OPTIMIZERS
from nndsl.hints import foreign_hint, synapse_hint
from nndsl.syntax import tree
from nndsl.syntax.parser import DEEPEST_EXPRESSION

LONGEST_DELAY = 100_000
LONGEST_EXPRESSION = 20_000
MOST_OPERATIONS = 2_000_000
STYLE_NAMES: set[str] = set()  # for hints; `styles.register` fills it, since `styles` imports this module
PLAIN_INITIALIZERS = ("xavier", "he", "orthogonal")  # those with no arguments


class Truth(float):
    """`true` or `false`: 1 or 0 in arithmetic, yet `bias=false` is not `bias=0`."""


class FromData(tuple[float, ...]):
    """The value of an `auto(size)` parameter once training is to give the size. It stands for no shape."""


class NotFinite(ZooError):
    """Arithmetic on known numbers gave NaN or infinity."""


CONSTANTS = {"true": Truth(1), "false": Truth(0), "pi": math.pi}
RUN_TIME = {name: Read("context", name) for name in CONTEXT}
FOR_MORE_ARGUMENTS = {
    ("normal",): "write `mean + sd * normal()`",
    ("normal", "sd"): "its mean is 0: write `normal(sd)`",
    ("uniform",): "write `low + (high - low) * uniform()`",
}
"""By a function's name and parameters: what someone who gives it too many arguments is likely to want."""
OF_TWO = {"max": "`maximum(a, b)` for the greater of two", "min": "`minimum(a, b)` for the lesser of two"}
NO_UNITS = "its axes are `source` and `target`, whose lengths are `size(source)` and `size(target)`"
INITIAL_DRAWS = {"normal": ("sd",), "uniform": ("a", "b")}
"""The arguments that a draw may take where it gives a weight or a state its first value."""

Callee = Declaration | Builtin
Binding = Term | Callee | tuple[float, ...]  # what a name stands for, and what an expression evaluates to


def bind(
    owner: tree.Name, names: Sequence[str], arguments: Sequence[tree.Argument], required: Collection[str] = ()
) -> dict[str, tree.Expression]:
    """Matches a call's arguments to the names of its parameters."""
    bound: dict[str, tree.Expression] = {}
    known = set(names)
    takes = f"`{owner.text}` takes {listing(names) or 'no arguments'}"
    for position, argument in enumerate(arguments):
        if argument.keyword:
            name = argument.keyword.text
            if name not in known:
                hint = suggestion(name, names, "argument") or takes
                raise ZooError(f"`{owner.text}` has no argument `{name}`", argument.keyword.span, hint)
        elif position and arguments[position - 1].keyword:
            hint = "name it, or move it forward"
            raise ZooError("an argument with no name cannot follow a named one", argument.span, hint)
        elif position >= len(names):
            hint = FOR_MORE_ARGUMENTS.get((owner.text, *names), takes)
            raise ZooError(f"too many arguments for `{owner.text}`", argument.span, hint)
        else:
            name = names[position]
        if name in bound:
            raise ZooError(f"`{name}` is given twice", argument.span, "keep one")
        bound[name] = argument.value
    _require(owner, required, bound)
    return bound


def _require(owner: tree.Name, required: Collection[str], given: Collection[str]) -> None:
    if missing := [name for name in required if name not in given]:
        hint = f"write `{owner.text}({', '.join(f'{name}=...' for name in required)})`"
        raise ZooError(f"`{owner.text}` needs {listing(missing)}", owner.span, hint)


def word(expression: tree.Expression, kind: str, choices: tuple[str, ...]) -> str:
    """Reads an expression that must be a bare name among the `choices`."""
    if not isinstance(expression, tree.Name) or expression.text not in choices:
        raise unknown(kind, expression.span.text, choices, expression.span)
    return expression.text


def as_call(expression: tree.Expression) -> tree.Call | None:
    """A bare word reads as a call with no arguments: `adam` is `adam()`."""
    if isinstance(expression, tree.Name):
        return tree.Call(expression.span, expression, ())
    return expression if isinstance(expression, tree.Call) else None


@dataclass
class Fuel:
    """A bound on the work of checking: inlining and repetition let a short text ask for an exponential amount."""

    depth: int = 0  # of the evaluation in progress
    in_expression: int = 0  # operations since the depth was 0
    spent: int = 0

    def spend(self, operations: int, span: Span) -> None:
        self.spent += operations
        if self.spent > MOST_OPERATIONS:
            message = f"written out in full, the network passes the limit of {MOST_OPERATIONS:,} operations"
            raise ZooError(message, span, "use fewer layers and arrows, or simpler cells")

    def descend(self, span: Span) -> None:
        """Counts one level of evaluation. The caller lowers `depth` again."""
        self.in_expression = self.in_expression + 1 if self.depth else 0
        if self.depth > DEEPEST_EXPRESSION:
            message = f"with its functions written out, this is deeper than the limit of {DEEPEST_EXPRESSION}"
            raise ZooError(message, span, "a function cannot call itself")
        if self.in_expression > LONGEST_EXPRESSION:
            message = f"with its functions written out, this passes the limit of {LONGEST_EXPRESSION:,} operations"
            raise ZooError(message, span, "work a repeated part out once, and pass it as an argument")
        self.spend(1, span)
        self.depth += 1


@dataclass(frozen=True)
class Scope:
    """The names that an expression can see. Those in `RUN_TIME` need `in_cell`: a cell, or a function that it calls."""

    module: Module
    values: Mapping[str, Binding] = field(default_factory=dict)
    fuel: Fuel = field(default_factory=Fuel)
    in_cell: bool = False
    sizes: Mapping[str, Term] = field(default_factory=dict)  # of the cell's own axes
    stated: Axes | None = None  # the axes on the left of the equation, which its draws have
    is_initial: bool = False  # the expression is that of a `param` or a `start`
    unready: Collection[str] = ()  # the cell's names that such an expression cannot see
    in_synapse: bool = False  # `in_cell` holds too, but there is no `unit`

    @property
    def owner(self) -> str:
        return "synapse" if self.in_synapse else "cell"

    @property
    def all_axes(self) -> Axes:
        return (*self.sizes,) if self.in_synapse else (UNIT, *self.sizes)

    def enter(self, declared: Declaration, given: Mapping[str, Binding], at: tree.Name) -> Scope:
        """The scope inside a declaration: its parameters as given, or else their defaults."""
        values: dict[str, Binding] = {}
        in_cell = self.in_cell or isinstance(declared.node, tree.Cell | tree.Synapse)
        inner = replace(self, module=declared.module, values=values, in_cell=in_cell)
        for parameter in declared.node.parameters:
            name = parameter.name.text
            if name in values:
                raise ZooError(f"the parameter `{name}` is declared twice", parameter.span, "rename one")
            if name in given:
                values[name] = given[name]
            elif isinstance(declared.node, tree.Network) and inner.is_auto(parameter.default):
                values[name] = declared.module.functions["softmax"]
            elif isinstance(declared.node, tree.Network) and (size := inner.auto_size(parameter.default)):
                values[name] = float(inner.whole(size))
            elif parameter.default:
                values[name] = inner.evaluate(parameter.default)
            else:
                raise ZooError(f"`{declared.name}` needs `{name}`", at.span, "it has no default, so give it a value")
        return inner

    def of_pairs(self) -> Scope:
        """The scope of an expression that has a value for each pair of an arrow: it knows `source` and `target`.

        A parameter of one of those names hides the axis. A draw may have arguments, as in a `start`.
        """
        return replace(self, sizes=PAIR_SIZES, stated=PAIR, is_initial=True)

    def is_auto(self, expression: tree.Expression | None) -> bool:
        """Whether it is the word `auto`, where the spec has given that word no meaning of its own."""
        is_word = isinstance(expression, tree.Name) and expression.text == "auto"
        return is_word and "auto" not in self.values and "auto" not in self.module.functions

    def auto_size(self, expression: tree.Expression | None) -> tree.Expression | None:
        """The size in `auto(size)`, if that is what the expression is."""
        if not (isinstance(expression, tree.Call) and self.is_auto(expression.name)):
            return None
        return bind(expression.name, ("size",), expression.arguments, required=("size",))["size"]

    def evaluate(self, expression: tree.Expression) -> Binding:
        """Takes at most three Python frames a level, which keeps `DEEPEST_EXPRESSION` within the recursion limit."""
        self.fuel.descend(expression.span)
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
                    return self._past(name, self.evaluate(steps), steps.span)
                case tree.Operation(operator=symbol, operands=operands):
                    return _apply(OPERATORS[symbol], list(map(self.term, operands)), expression.span)
                case tree.Index(value=value, positions=positions):
                    axes = self.axes([position.name for position in positions])
                    places = map(self._position, axes, (position.value for position in positions))
                    return Apply("index", (self.term(value), *places), axes=axes, span=expression.span)
                case tree.Call(name=name, arguments=arguments):
                    function = self.function(name)
                    if isinstance(function, Builtin) and (term := self._special_form(function, expression)) is not None:
                        return term
                    bound = bind(name, function.parameters, arguments)
                    if function is BUILTINS["where"] and len(bound) == len(function.parameters):
                        return self._where(bound, name)
                    return self.call(function, dict(zip(bound, map(self.evaluate, bound.values()), strict=True)), name)
        finally:
            self.fuel.depth -= 1

    def axes(self, written: Sequence[tree.Expression]) -> Axes:
        """Reads the names of different axes. A function's parameter may stand for one."""
        found: list[str] = []
        for name in written:
            if not isinstance(name, tree.Name):
                raise ZooError(
                    "expected the name of an axis", name.span, f"such as `{self.all_axes[0]}`, or one from `axes`"
                )
            axis = axis_named(self.values.get(name.text)) or (name.text if name.text in self.sizes else None)
            if axis is None and (name.text not in self.all_axes or not self.in_cell):
                if name.text in ("t", "time"):
                    raise ZooError("time is no axis", name.span, "`v` is its value at this step, and `v@1` a step ago")
                if self.in_synapse and name.text in ENDS:
                    raise ZooError(f"`{name.text}` is no axis", name.span, f"its axis is `{ENDS[name.text]}`")
                known = self.all_axes if self.in_cell else ()
                raise unknown("axis", name.text, known, name.span, "only a cell has axes")
            if (axis or UNIT) in found:
                raise ZooError(f"the axis `{name.text}` is given twice", name.span, "keep one")
            found.append(axis or UNIT)
        return tuple(found)

    def _position(self, axis: str, expression: tree.Expression) -> Term:
        """Refuses a number outside the axis, such as NumPy's -1: it would read nothing but 0."""
        position, length = self.term(expression), self.sizes.get(axis)
        if isinstance(position, float) and not 0 <= position < (length if isinstance(length, float) else math.inf):
            hint = f"positions go from 0 to `size({axis}) - 1`"
            raise ZooError(f"the position {position:g} is outside the axis `{axis}`", expression.span, hint)
        return position

    def _special_form(self, function: Builtin, call: tree.Call) -> Term | None:
        """A call of a built-in function, if some of its arguments are not values."""
        name = call.name
        first, rest = call.arguments[:1], call.arguments[1:]
        if function.name in ALONG_AXES and rest and not any(argument.keyword for argument in rest):
            x = self.term(bind(name, function.parameters, first)["x"])
            try:
                return along_axes(function.name, x, self.axes([argument.value for argument in rest]), call.span)
            except ZooError as error:
                if function.name not in OF_TWO or (self.sizes and not self.in_synapse):
                    raise
                hint = f"write {OF_TWO[function.name]}; `{function.name}(x)` is across the layer"
                if self.in_synapse:
                    hint = f"write {OF_TWO[function.name]}, or name an axis: `{function.name}(x, source)`"
                raise ZooError(f"too many arguments for `{name.text}`", error.span, hint) from None
        if function.name == "size":
            (axis,) = self.axes(list(bind(name, function.parameters, call.arguments, function.parameters).values()))
            size = self.sizes.get(axis, UNITS)
            return replace(size, written=Apply("size", (Read("axis", axis),))) if isinstance(size, Apply) else size
        if function.name == "attend" and not self.in_synapse:
            given = bind(name, function.parameters, call.arguments, required=function.parameters[:3])
            causal = self.flag(given["causal"]) if "causal" in given else True
            window = self.whole(given["window"]) if "window" in given else 0
            arguments = (*(self.term(given[x]) for x in function.parameters[:3]), float(causal), float(window))
            over = self.axes([given["over"]]) if "over" in given else None
            return Apply("attend", arguments, axes=over, span=call.span)
        if self.is_initial and call.arguments and (names := INITIAL_DRAWS.get(function.name)):
            given = bind(name, names, call.arguments, required=names)
            *lows, high = (self.term(given[x]) for x in names)
            low = lows[0] if lows else 0.0
            spread = _apply(OPERATORS["-"], [high, low], call.span) if lows else high
            scaled = Apply("*", (spread, self.call(function, {}, name)))
            return Apply("+", (low, scaled), Apply(function.name, (*lows, high)))
        return None

    def _where(self, arguments: Mapping[str, tree.Expression], at: tree.Name) -> Term:
        """If the condition is known beforehand, the branch that is not taken need not be a finite number."""
        condition = self.term(arguments["condition"])
        branches: list[Term] = []
        for name, is_first in (("a", True), ("b", False)):
            try:
                branches.append(self.term(arguments[name]))
            except NotFinite:
                if not isinstance(condition, float) or bool(condition) == is_first:
                    raise
                branches.append(0.0)
        return _apply(BUILTINS["where"], [condition, *branches], at.span)

    def call(self, function: Callee, given: Mapping[str, Binding], at: tree.Name) -> Term:
        """Applies a built-in function, or inlines a declared one."""
        if isinstance(function, Builtin):
            if self.in_synapse and function.name in ("attend", "batch_mean"):
                raise ZooError(f"a synapse cannot use `{function.name}`", at.span, "work it out in a cell")
            _require(at, function.parameters, given)
            if self.in_synapse and function.name in ALONG_AXES:
                hint = f"write `{function.name}(..., source)` for each target, or `{function.name}(..., target)`"
                raise ZooError(f"in a synapse, `{function.name}` must name its axes", at.span, hint)
            if function.name in ("size", "attend"):
                raise ZooError(f"`{function.name}` cannot be passed to another function", at.span, "call it by name")
            terms = tuple(_as_term(given[name], at.span) for name in function.parameters)
            if function.name in ALONG_AXES:
                return along_axes(function.name, terms[0], None, at.span)
            term = _apply(function, list(terms), at.span)
            return replace(term, axes=self.stated) if isinstance(term, Apply) and function.name in RANDOM else term
        assert isinstance(function.node, tree.Function)
        try:
            inner = self.enter(function, given, at)
            body = inner.term(function.node.body)
        except ZooError as error:
            raise function.at_use(error, at.span) from None
        terms = tuple(value for value in inner.values.values() if isinstance(value, float | Read | Apply))
        # An argument that is handed straight back must stay the same object: a copy would be a second draw.
        if isinstance(body, Apply) and body not in terms and len(terms) == len(inner.values):
            return replace(body, written=Apply(function.name, terms))
        return body

    def function(self, name: tree.Name) -> Callee:
        if isinstance(passed := self.values.get(name.text), Callee):
            return passed
        if name.text in self.module.functions:
            return self.module.functions[name.text]
        if name.text in self.values:
            hint = "a function is passed by its name alone, such as `relu`"
            if name.span.source.text[name.span.end :].replace(" ", "").startswith("(t-"):
                hint = f"for its value one step ago, write `{name.text}@1`"
            raise ZooError(f"`{name.text}` is a value here, not a function", name.span, hint)
        raise self.unresolved("function", name, self.module.functions)

    def term(self, expression: tree.Expression) -> Term:
        return _as_term(self.evaluate(expression), expression.span)

    def number(self, expression: tree.Expression, least: float = -math.inf, most: float = math.inf) -> float:
        return _within(_as_number(self.evaluate(expression), expression.span), least, most, expression.span)

    def whole(self, expression: tree.Expression, least: int = 1, most: int = LARGEST_SIZE) -> int:
        return _whole(self.evaluate(expression), least, most, expression.span)

    def numbers(self, expression: tree.Expression) -> tuple[float, ...]:
        """One number, or a list of them."""
        value = self.evaluate(expression)
        if value == () and not isinstance(value, FromData):
            raise ZooError("this list is empty", expression.span, "write a number, or a list such as `[3, 5]`")
        return value if isinstance(value, tuple) and value else (_as_number(value, expression.span),)

    def wholes(self, expression: tree.Expression, least: int = 1) -> tuple[int, ...]:
        return tuple(_whole(number, least, LARGEST_SIZE, expression.span) for number in self.numbers(expression))

    def flag(self, expression: tree.Expression) -> bool:
        value = self.evaluate(expression)
        if value not in (0.0, 1.0):
            hint = "write `true` or `false`"
            raise ZooError(f"`{expression.span.text}` is neither true nor false", expression.span, hint)
        return value == 1.0

    def unresolved(self, kind: str, name: tree.Name, known: Iterable[str]) -> ZooError:
        """The error for a name that is no `kind`. If it is another kind of word, the error says where that belongs."""
        text = name.text
        if text in self.module.kinds:
            actual = "a cell" if isinstance(self.module.kinds[text].node, tree.Cell) else "a network"
            place = f"name it where a layer is declared: `-> h: {text}`"
        elif text in self.module.synapses:
            actual = "a synapse"
            place = f"write it in an arrow: `-[{text}]->`"
        elif text in STYLE_NAMES and not foreign_hint(kind, text, []):
            actual = "an arrow's style"
            place = f"write it in an arrow: `-[{text}]->`"
        elif text in OPTIMIZERS:
            actual = "an optimizer"
            place = f"write it in the `train` line: `backprop(optimizer={text})`"
        elif text in PLAIN_INITIALIZERS:
            actual = "a weight's start"
            place = f"write it in an arrow: `-[init={text}]->`"
        elif text in self.module.functions and not foreign_hint(kind, text, []):
            actual = "a function"
            place = f"give it to a layer: `-> h: hidden[8]({text})`"
        else:
            return unknown(kind, text, known, name.span)
        if kind in ("name", "function"):
            hint = f"a parameter or an argument holds a number, a list, `true`, `false` or a function; {place}"
            return ZooError(f"`{text}` is {actual}, which cannot be used as a value", name.span, hint)
        return ZooError(f"`{text}` is {actual}, not a {kind}", name.span, place)

    def _name(self, name: tree.Name) -> Binding:
        axes = {axis: Read("axis", axis) for axis in self.sizes}  # a function knows those of the cell that calls it
        tables = (self.values, CONSTANTS, axes, RUN_TIME if self.in_cell else {}, self.module.functions)
        for table in tables:
            if self.in_synapse and table is RUN_TIME and name.text in (UNIT, UNITS.name):
                raise ZooError(f"a synapse has no `{name.text}`", name.span, NO_UNITS)
            if name.text in table:
                return table[name.text]
        if name.text in self.unready:
            hint = "use arguments, axes and draws; a `start` may also use a `param`"
            raise ZooError(f"`{name.text}` is not known yet when a first value is made", name.span, hint)
        if name.text in RUN_TIME:
            hint = f"only a cell knows `{name.text}`; here, declare a parameter: `network Name({name.text}=...)`"
            raise ZooError(f"unknown name `{name.text}`", name.span, hint)
        advice = synapse_hint(name.text) if self.in_synapse else None
        if self.sizes is PAIR_SIZES:
            advice = advice or foreign_hint("name of a pair", name.text, [])
        if advice:
            raise ZooError(f"unknown name `{name.text}`", name.span, advice)
        raise self.unresolved("name", name, (known for table in tables for known in table))

    def _port_part(self, owner: tree.Name, part: tree.Name) -> Read:
        port = self._name(owner)
        if self.in_synapse:
            if not (isinstance(port, Read) and port.kind == "port" and port.name in ENDS):
                hint = "only `pre` and `post` have parts: the values of the two layers"
                raise ZooError(f"`{owner.text}` has no `{part.text}`", owner.span, hint)
            return replace(port, name=f"{port.name}.{part.text}")
        if not (isinstance(port, Read) and port.kind == "port"):
            raise ZooError(f"`{owner.text}` is not a port", owner.span, "only a port has `.feed` and `.loop`")
        if part.text not in ("feed", "loop"):
            raise unknown("part of a port", part.text, ("feed", "loop"), part.span)
        return replace(port, kind="feed" if part.text == "feed" else "loop")

    def _past(self, name: tree.Name, steps: Binding, span: Span) -> Read:
        read = self._name(name)
        if not (isinstance(read, Read) and read.is_signal):
            raise ZooError(
                f"`{name.text}` has no past", name.span, f"`@` follows a value or a port of the {self.owner}"
            )
        if isinstance(steps, Read | Apply):
            hint = "`v@2` is `v` two steps ago; a matrix product is an arrow, and `sum(a * b)` a dot product"
            raise ZooError("`@` takes a number of steps that is known before the network runs", span, hint)
        delay = read.delay + _whole(steps, 1, LONGEST_DELAY, span)
        return replace(read, delay=int(_within(delay, 1, LONGEST_DELAY, span)))


def _as_term(value: Binding, span: Span) -> Term:
    if isinstance(value, Callee):
        raise ZooError(f"`{value.name}` is a function, where a value is needed", span, f"call it: `{value.name}(...)`")
    if isinstance(value, FromData):
        hint = "let it stand alone, as the shape of an input or output; or give the parameter a number"
        raise ZooError("this size comes from the training data, so it is not known here", span, hint)
    if isinstance(value, tuple):
        raise ZooError("expected one value, found a list", span, "leave out the square brackets")
    return value


def _as_number(value: Binding, span: Span) -> float:
    term = _as_term(value, span)
    if not isinstance(term, float):
        hint = "use numbers and parameters only"
        raise ZooError("expected a number that is known before the network runs", span, hint)
    return term


def _apply(builtin: Builtin, arguments: list[Term], span: Span) -> Term:
    """Folds the call to a number if all its arguments are numbers."""
    if builtin.name == "bernoulli" and isinstance(chance := arguments[0], float) and not 0 <= chance <= 1:
        raise ZooError(f"`bernoulli` is given {chance:g}", span, "a probability lies between 0 and 1")
    if builtin.name == "poisson" and isinstance(rate := arguments[0], float) and rate < 0:
        raise ZooError(f"`poisson` is given {rate:g}", span, "a rate is at least 0")
    if not builtin.on_numbers or not all(isinstance(argument, float) for argument in arguments):
        return Apply(builtin.name, tuple(arguments))
    try:
        result = float(builtin.on_numbers(*arguments))
    except (ArithmeticError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        shown = " and ".join(f"{argument:g}" for argument in arguments)
        raise NotFinite(f"`{builtin.name}` of {shown} is not a finite number", span, "check the numbers that reach it")
    return result


def _within(value: float, least: float, most: float, span: Span) -> float:
    if value < least:
        raise ZooError(f"{value:,.12g} is too small here", span, f"the least allowed is {least:,.12g}")
    if value > most:
        raise ZooError(f"{value:,.12g} is too large here", span, f"the limit is {most:,.12g}")
    return value


def _whole(value: Binding, least: int, most: int, span: Span) -> int:
    number = _as_number(value, span)
    if not math.isclose(number, round(number), rel_tol=1e-12):
        raise ZooError(f"expected a whole number, found {number:.12g}", span, "`floor(...)` rounds down")
    return int(_within(round(number), least, most, span))
