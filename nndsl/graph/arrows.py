"""Reads what stands in an arrow's brackets: its style, its modifiers and how its weight starts."""

from dataclasses import dataclass

from nndsl.errors import Span, ZooError, unknown
from nndsl.graph.expressions import BUILTINS, Apply, Term
from nndsl.graph.ir import Init
from nndsl.graph.pairs import check_pairwise
from nndsl.graph.scope import (
    CONSTANTS,
    INITIAL_DRAWS,
    LONGEST_DELAY,
    PLAIN_INITIALIZERS,
    RUN_TIME,
    Scope,
    as_call,
    bind,
    word,
)
from nndsl.graph.styles import STYLES, Style
from nndsl.syntax import tree

MODIFIERS = ("delayed", "fixed", "tied", "unforced", "within")
SETTINGS = ("init", "radius", "name")


@dataclass
class ArrowOptions:
    """What stands in an arrow's brackets. The layers `index` and `query`, and the `synapse`, are still unresolved."""

    span: Span
    symmetric: bool = False
    style: Style | None = None
    query: tree.Expression | None = None
    delay: int = 0
    index: tree.Name | None = None
    fixed: bool = False
    unforced: bool = False
    init: Init | None = None
    radius: float | None = None
    name: tree.Name | None = None
    tied: tree.Name | None = None
    transposed: bool = False
    within: tuple[float, float] | None = None
    pair_delays: Term | None = None
    synapse: tuple[tree.Call, Scope] | None = None  # with the scope of its arguments: a `loop` line has its cell's

    @property
    def concerns_weight(self) -> bool:
        return bool(self.fixed or self.init or self.radius or self.name or self.tied or self.symmetric or self.within)


def read_arrow(arrow: tree.Arrow, scope: Scope) -> ArrowOptions:
    options = ArrowOptions(arrow.span, arrow.symmetric)
    seen: set[str] = set()
    for option in arrow.options:
        call = as_call(option.value)
        name = option.keyword or (call.name if call else None)
        if name is None:
            raise ZooError("expected a style or a modifier", option.span, "such as `conv(3)` or `delayed`")
        if name.text in seen:
            raise ZooError(f"`{name.text}` is given twice", option.span, "keep one")
        seen.add(name.text)
        if name.text in scope.module.synapses and name.text in (*STYLES, *MODIFIERS):
            message = f"`{name.text}` has a meaning on every arrow already"
            raise ZooError(message, name.span, "give the synapse another name")
        if option.keyword:
            _read_setting(options, name, option.value, scope)
        elif call and name.text in STYLES:
            if options.style:
                hint = "put a layer between the two, or write two arrows"
                raise ZooError(f"an arrow has one style, but this has `{options.style.name}` too", option.span, hint)
            options.style, options.query = read_style(call, scope)
        elif call:
            _read_modifier(options, call, scope)
    if options.name and options.tied:
        raise ZooError("a tied weight already has a name", options.name.span, "keep either `name=` or `tied`")
    if options.symmetric and (options.delay or options.index):
        raise ZooError("a symmetric arrow cannot be delayed", arrow.span, "write two delayed arrows, one each way")
    return options


def read_style(call: tree.Call, scope: Scope) -> tuple[Style, tree.Expression | None]:
    """The style, and its `query=` if it has one."""
    if call.name.text not in STYLES:
        raise unknown("style", call.name.text, STYLES, call.name.span)
    style = STYLES[call.name.text]
    arguments = bind(call.name, style.parameters, call.arguments, style.required)
    return style.read(arguments, scope, call.span), arguments.get("query")


def read_init(expression: tree.Expression, scope: Scope) -> Init:
    call = as_call(expression)
    if call is None or call.name.text in scope.values:
        return Init("constant", (scope.number(expression),))
    match call.name.text:
        case "xavier" | "he" | "orthogonal" as scheme:
            bind(call.name, (), call.arguments)
            return Init(scheme)
        case "normal":
            given = bind(call.name, ("sd",), call.arguments)
            return Init("normal", (scope.number(given["sd"], least=0) if given else 1.0,))
        case "uniform" if isinstance(expression, tree.Call) and not call.arguments:
            return Init("uniform", (0.0, 1.0))  # as in an equation
        case "uniform":
            given = bind(call.name, ("a", "b"), call.arguments, required=("a", "b"))
            low = scope.number(given["a"])
            return Init("uniform", (low, scope.number(given["b"], least=low)))
        case name if name in scope.module.functions or name in CONSTANTS:
            return Init("constant", (scope.number(expression),))
    schemes = ("xavier", "he", "orthogonal", "normal", "uniform")
    raise unknown("way to start a weight", call.name.text, schemes, call.name.span)


def read_any_init(expression: tree.Expression, initial: Scope) -> Init:
    """One that `read_init` knows, or else an expression of the axes of the scope `initial`, and of draws."""
    call = as_call(expression)
    if call and (name := call.name.text) not in (*initial.values, *initial.sizes, *CONSTANTS, *RUN_TIME):
        is_function = name in initial.module.functions and isinstance(expression, tree.Call)
        is_plain_draw = name in INITIAL_DRAWS and all(isinstance(initial.term(x.value), float) for x in call.arguments)
        if name in PLAIN_INITIALIZERS or is_plain_draw or not is_function:
            return read_init(expression, initial)
    term = initial.term(expression)
    return Init("constant", (term,)) if isinstance(term, float) else Init("expression", term=term)


def _read_setting(options: ArrowOptions, name: tree.Name, value: tree.Expression, scope: Scope) -> None:
    match name.text:
        case "init":
            options.init = read_any_init(value, scope.of_pairs())
            check_pairwise(options.init.term or 0.0, value.span)
        case "radius":
            options.radius = scope.number(value)
            if options.radius <= 0:
                raise ZooError("a radius must be above 0", value.span, "such as `radius=0.9`")
        case "name":
            options.name = _weight_name(value)
        case other if other in (*MODIFIERS, *STYLES, *scope.module.synapses):
            raise ZooError(f"`{other}` takes no `=`", name.span, f"write `{other}`, with any arguments in brackets")
        case other:
            raise unknown("modifier", other, (*SETTINGS, *MODIFIERS), name.span)


def _read_modifier(options: ArrowOptions, call: tree.Call, scope: Scope) -> None:
    match call.name.text:
        case "fixed" | "unforced" as flag:
            bind(call.name, (), call.arguments)
            setattr(options, flag, True)
        case "delayed":
            steps = bind(call.name, ("steps",), call.arguments).get("steps")
            if isinstance(steps, tree.Name) and steps.text not in scope.values:
                options.index = steps
            elif steps and (each := _pair_delays(steps, scope)):
                options.pair_delays = each
                options.delay = 1
            else:
                options.delay = scope.whole(steps, most=LONGEST_DELAY) if steps else 1
        case "tied":
            given = bind(call.name, ("weight", "how"), call.arguments, required=("weight",))
            options.tied = _weight_name(given["weight"])
            options.transposed = "how" in given and bool(word(given["how"], "way to tie", ("transposed",)))
        case "within":
            given = bind(call.name, ("low", "high"), call.arguments, required=("low", "high"))
            options.within = low, high = scope.number(given["low"]), scope.number(given["high"])
            if low > high:
                hint = f"the lower comes first: `within({high:g}, {low:g})`"
                raise ZooError(f"no weight is at least {low:g} and at most {high:g}", call.span, hint)
        case other if other in scope.module.synapses:
            if options.synapse:
                message = f"an arrow has one synapse, but this has `{options.synapse[0].name.text}` too"
                raise ZooError(message, call.span, "write one synapse that does both")
            options.synapse = call, scope
        case other if other in SETTINGS:
            raise ZooError(f"`{other}` needs a value", call.span, f"write `{other}=...`")
        case other if other in scope.values:
            hint = "write the style itself; a parameter can stand in its brackets: `conv(size)`"
            raise ZooError(f"`{other}` is a parameter, not a style or modifier", call.name.span, hint)
        case _:
            known = [*STYLES, *MODIFIERS, *SETTINGS, *scope.module.synapses]
            raise scope.unresolved("style or modifier", call.name, known)


def _pair_delays(steps: tree.Expression, scope: Scope) -> Term | None:
    """Whole steps, if they differ from pair to pair. `uniform(a, b)` makes each from `a` to `b` equally likely."""
    pairs = scope.of_pairs()
    term = pairs.term(steps)
    if isinstance(term, float):
        return None
    check_pairwise(term, steps.span)
    if isinstance(steps, tree.Call) and steps.arguments and scope.function(steps.name) is BUILTINS["uniform"]:
        given = bind(steps.name, ("a", "b"), steps.arguments)
        if all(isinstance(pairs.term(bound), float) for bound in given.values()):
            if scope.number(given["a"]) < 1:
                hint = "start at 1: `delayed(uniform(1, ...))`"
                raise ZooError("a pair's delay is at least one step", given["a"].span, hint)
            low = scope.whole(given["a"], most=LONGEST_DELAY)
            count = scope.whole(given["b"], low, LONGEST_DELAY) - low + 1
            draw = pairs.call(BUILTINS["uniform"], {}, steps.name)
            whole = Apply("floor", (Apply("*", (float(count), draw)),))
            return Apply("+", (float(low), whole), Apply("uniform", (float(low), float(low + count - 1))))
    return Apply("floor", (Apply("+", (term, 0.5)),), Apply("round", (term,)))


def _weight_name(expression: tree.Expression) -> tree.Name:
    if not isinstance(expression, tree.Name):
        raise ZooError("expected a name for the weight", expression.span, "such as `name=w`, and then `tied(w)`")
    return expression
