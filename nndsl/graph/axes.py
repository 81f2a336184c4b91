"""A cell's named axes: which of them each term has, and how long they are.

Values meet by the names of their axes, as in xarray. A value that reads its own past has the axes of that past too, so
inference is a dataflow analysis, which runs to a fixed point.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from nndsl.errors import Span, ZooError
from nndsl.graph.expressions import (
    BUILTINS,
    OPERATORS,
    PAIR_SIZES,
    RANDOM,
    UNIT,
    UNITS,
    Apply,
    Axes,
    Read,
    Term,
    axis_named,
    walk,
)

LARGEST_SIZE = 2**31 - 1
REMOVES_AXES = frozenset({"sum", "mean", "max", "product"})
NO_AXES = frozenset[str]()


class Equation(NamedTuple):
    """`name[stated] = term`, or the `start` of that name."""

    name: str
    stated: Axes | None
    term: Term
    span: Span


def show_axes(axes: Iterable[str]) -> str:
    return f"[{', '.join(axes)}]"


def axes_of(
    part: Read | Apply, known: Callable[[Term], frozenset[str]], named: Mapping[str, Collection[str]], of_draws: Axes
) -> frozenset[str]:
    """One step of inference, from the `known` axes of its operands. A draw that nothing gives axes has `of_draws`."""
    if isinstance(part, Read):
        if axis := axis_named(part):
            return frozenset({axis})
        return NO_AXES if part.kind == "context" else frozenset(named.get(part.name, (UNIT,)))
    first, *others = [known(argument) for argument in part.arguments] or [NO_AXES]
    if part.function in RANDOM:
        return (first or frozenset(of_draws)) if part.axes is None else first.union(part.axes)
    if part.function == "attend":
        return (first | others[0]).difference(part.along) | others[1]
    if part.function == "softmax":
        return first.union(part.along)
    if part.function in REMOVES_AXES or part.function == "index":
        return first.difference(part.along).union(*others)
    return first.union(*others)


def term_axes(
    terms: Iterable[Term], named: Mapping[str, Collection[str]], of_draws: Axes = (UNIT,)
) -> dict[Term, frozenset[str]]:
    """The axes of each part of the terms, where those of all `named` values are known. A number has none."""
    found: dict[Term, frozenset[str]] = defaultdict(frozenset)
    for part in walk(terms):
        found[part] = axes_of(part, found.__getitem__, named, of_draws)
    return found


def infer_axes(
    order: Axes, declared: Mapping[str, Axes], equations: Collection[Equation], starts: Collection[Equation]
) -> dict[str, Axes]:
    """The axes of every value, beside those `declared` for ports and params. Unstated ones follow `order`."""
    named: dict[str, Collection[str]] = {**declared, **{x.name: x.stated or () for x in equations}}
    unstated = {x.name for x in equations if x.stated is None}
    growing = [x for x in (*equations, *starts) if x.name in unstated]
    readers = defaultdict(list)
    for equation in growing:
        for name in {part.name for part in walk([equation.term]) if isinstance(part, Read)}:
            readers[name].append(equation)

    def grow(of_draws: Callable[[Equation], Axes]) -> None:
        worklist = list(growing)
        for equation in worklist:
            found = term_axes([equation.term], named, of_draws(equation))[equation.term]
            if not found.issubset(named[equation.name]):
                named[equation.name] = found.union(named[equation.name])
                worklist += readers[equation.name]

    # `unit` is only a default, for draws and for `out`, so it comes in once all else is known.
    grow(lambda _: ())
    if "out" in unstated and not named["out"]:
        named["out"] = (UNIT,)
    if UNIT in order:  # a synapse has none
        grow(lambda x: () if x in starts and named[x.name] else (UNIT,))
    return {
        name: tuple(axis for axis in order if axis in axes) if name in unstated else tuple(axes)
        for name, axes in named.items()
    }


def check_axes(equation: Equation, order: Axes, named: Mapping[str, Axes], of_draws: Axes = (UNIT,)) -> None:
    """Refuses a function along an axis that its operand lacks, and an axis on the right that the left has not."""
    found = term_axes([equation.term], named, of_draws)

    def shown(term: Term) -> str:
        return show_axes(axis for axis in order if axis in found[term])

    for part in walk([equation.term]):
        if not (isinstance(part, Apply) and part.function in (*REMOVES_AXES, "softmax", "index", "attend")):
            continue
        for operand in part.arguments[: 2 if part.function == "attend" else 1]:
            # A value with no axes counts as the same in each unit.
            if missing := [axis for axis in part.along if axis not in (found[operand] or {UNIT})]:
                is_inside = part.span and part.span.source is equation.span.source
                name = "the index" if part.function == "index" else f"`{(part.written or part).function}`"
                message = f"{name} goes along {show_axes(part.along)}, but its operand has the axes {shown(operand)}"
                hint = "name one of those" if missing == [UNIT] else f"leave out `{missing[0]}`"
                raise ZooError(message, part.span if is_inside else equation.span, hint)
    if equation.stated is not None and (extra := [x for x in order if x in found[equation.term] - {*equation.stated}]):
        sides = f"`{equation.name}` has the axes {show_axes(equation.stated)}, but this has {shown(equation.term)}"
        hint = f"take `{extra[0]}` away, as `sum(..., {extra[0]})` does, or list it too"
        stray = f"; a draw has `{UNIT}` unless its own equation states axes" * (extra[0] == UNIT and len(order) > 1)
        raise ZooError(sides, equation.span, hint + stray)


def is_size(term: Term) -> bool:
    """Whether it is known once the layer's `units` are, or the sizes of an arrow's ends."""
    sizes = UNITS, *PAIR_SIZES.values()
    return all(part in sizes if isinstance(part, Read) else _meaning(part) for part in walk([term]))


def axis_length(name: str, size: Term, units: int | None, ends: Mapping[str, int] | None = None) -> int:
    """The length of an axis in a layer of so many `units`, or between such `ends`. The caller places the error."""
    known: dict[Term, float] = {}
    for part in walk([size]):
        if isinstance(part, Apply):
            meaning = _meaning(part)
            assert meaning
            try:
                known[part] = float(meaning(*(x if isinstance(x, float) else known[x] for x in part.arguments)))
            except (ArithmeticError, ValueError):
                known[part] = math.nan
        elif ends and part.name in ends:
            known[part] = ends[part.name]
        elif units is None:
            raise ZooError(
                f"the axis `{name}` depends on `units`, which is not known here", hint="give the layer a size"
            )
        else:
            known[part] = units
    length = size if isinstance(size, float) else known[size]
    if not (1 <= length <= LARGEST_SIZE and math.isclose(length, round(length), rel_tol=1e-12)):
        given = "" if isinstance(size, float) or ends else f"with {units:,} units, "
        hint = f"a length is a whole number from 1 to {LARGEST_SIZE:,}"
        raise ZooError(f"{given}the axis `{name}` would have the length {length:,.12g}", hint=hint)
    return round(length)


def _meaning(part: Apply) -> Callable[..., float] | None:
    builtin = OPERATORS.get(part.function) or BUILTINS.get(part.function)
    return builtin.on_numbers if builtin else None
