"""How a cell with one port answers its sum: the levels that it lies between, its mean, and its answer when heated."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import NamedTuple

from nndsl.graph.ir import Cell, Layer
from nndsl.graph.terms import BUILTINS, OPERATORS, RANDOM, Apply, Read, Term, walk

FAR, NEAR = 1e4, 1e-12
COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
MEANS = {"normal": 0.0, "uniform": 0.5}


def is_random(cell: Cell) -> bool:
    return cell.uses(*RANDOM)


def has_margin(output: Layer) -> bool:
    """Whether its loss only asks on which side the target lies, as `hinge` does."""
    parts = walk([] if output.loss is None else [output.loss])
    uses = {part.function for part in parts if isinstance(part, Apply) and Read("value", "target") in part.arguments}
    return bool(uses) and uses <= COMPARISONS


def is_yes_or_no(output: Layer) -> bool:
    return output.cell.final_function == "sigmoid" or threshold_levels(output.cell) is not None


def averaged(cell: Cell) -> Cell:
    """With each threshold on a draw replaced by its chance, and each other draw by its mean."""

    def mean(part: Read | Apply) -> Term:
        if isinstance(part, Apply) and part.function in RANDOM:
            return part.arguments[0] if part.arguments else MEANS[part.function]
        return part

    if not is_random(cell):
        return cell
    return _rewritten(_with_chances(cell) if cell.edition > 1 else cell, mean)


def _with_chances(cell: Cell) -> Cell:
    """`uniform() < p` and `x + normal() > 0` are random units as `bernoulli` is, and have a mean between 0 and 1."""
    lines = _lines(cell)
    chances: dict[Term, Term] = {}
    for part in cell.parts:
        match part:
            case Apply(">" | ">=", (above, below)) | Apply("<" | "<=", (below, above)):
                margin = _combined("-", _line_of(above, lines), _line_of(below, lines))
            case Apply("spike", (above,)):
                margin = _line_of(above, lines)
            case _:
                continue
        if margin and margin.draw:
            chances[part] = _chance_above_zero(margin)
    return _rewritten(cell, lambda part: part, chances)


class _Line(NamedTuple):
    """`offset + slope * draw`, where the offset and the slope are not random."""

    offset: Term
    slope: Term = 0.0
    draw: Apply | None = None


def _lines(cell: Cell) -> dict[Term, _Line | None]:
    """Each part of the cell as a line in one `uniform()` or `normal()`, or None if it is random in another way."""
    needs = {part: _needs(part, cell) for part in cell.parts}
    lines: dict[Term, _Line | None] = {}
    for part in TopologicalSorter(needs).static_order():
        if isinstance(part, float):
            continue
        operands = [_line_of(operand, lines) for operand in needs[part]]
        if isinstance(part, Apply) and part.function in RANDOM:
            lines[part] = _Line(0.0, 1.0, part) if part.function in MEANS else None
        elif all(line and not line.draw for line in operands):
            lines[part] = _Line(part)
        elif isinstance(part, Read):
            lines[part] = operands[0]
        else:
            lines[part] = _combined(part.function, *operands) if len(operands) == 2 else None
    return lines


def _needs(part: Term, cell: Cell) -> tuple[Term, ...]:
    match part:
        case Read("value", name, 0):
            return (cell.values[name],)
        case Apply(_, arguments):
            return arguments
    return ()


def _line_of(term: Term, lines: Mapping[Term, _Line | None]) -> _Line | None:
    return _Line(term) if isinstance(term, float) else lines[term]


def _combined(function: str, a: _Line | None, b: _Line | None) -> _Line | None:
    if a is None or b is None:
        return None
    if function in ("+", "-") and (a.draw is b.draw or None in (a.draw, b.draw)):
        return _Line(Apply(function, (a.offset, b.offset)), Apply(function, (a.slope, b.slope)), a.draw or b.draw)
    if function in ("*", "/") and not b.draw:
        return _Line(Apply(function, (a.offset, b.offset)), Apply(function, (a.slope, b.offset)), a.draw)
    return _combined("*", b, a) if function == "*" and not a.draw else None


def _chance_above_zero(line: _Line) -> Term:
    """Both draws are symmetric about their means, so only the size of the slope matters."""
    assert line.draw
    centre = Apply("+", (line.offset, Apply("*", (line.slope, MEANS[line.draw.function]))))
    spread = Apply("maximum", (Apply("abs", (line.slope,)), NEAR))
    score = Apply("/", (centre, spread))
    if line.draw.function == "uniform":
        return Apply("minimum", (Apply("maximum", (Apply("+", (score, 0.5)), 0.0)), 1.0))
    return Apply("*", (0.5, Apply("+", (1.0, Apply("erf", (Apply("/", (score, math.sqrt(2))),))))))


def tempered(cell: Cell, coldness: Term) -> Cell:
    """With its sum multiplied by `coldness`. A threshold, which that would not change, becomes a Boltzmann unit."""
    if ends := threshold_levels(cell):
        low, gap = ends[0], ends[1] - ends[0]
        chance = Apply("sigmoid", (Apply("*", (Read("port", cell.ports[0]), Apply("*", (coldness, gap)))),))
        return replace(cell, values={"out": Apply("+", (low, Apply("*", (gap, Apply("bernoulli", (chance,))))))})

    def cooled(part: Read | Apply) -> Term:
        is_sum = isinstance(part, Read) and part.kind in ("port", "feed", "loop")
        return Apply("*", (part, coldness)) if is_sum else part

    return cell if coldness == 1.0 else _rewritten(cell, cooled)


def levels(cell: Cell) -> tuple[float, float] | None:
    """The least and the greatest mean value, if it has both: -1 and 1 for `sign`, 0 and 1 for `binary`."""
    return _steady(averaged(cell), FAR)


def threshold_levels(cell: Cell) -> tuple[float, float] | None:
    """The two values of a cell that jumps from one to the other at a sum of 0."""
    return _steady(cell, NEAR)


def is_unbounded(cell: Cell) -> bool:
    """Whether its mean is known to grow with its sum, as that of `linear` or `relu` does."""
    try:
        return any(
            abs(_answer(averaged(cell), 2 * far)) > 1.5 * abs(_answer(averaged(cell), far)) for far in (-FAR, FAR)
        )
    except (ArithmeticError, ValueError):
        return False


def _steady(cell: Cell, beyond: float) -> tuple[float, float] | None:
    try:
        lowest, low, high, highest = (_answer(cell, total) for total in (-2 * FAR, -beyond, beyond, 2 * FAR))
    except (ArithmeticError, ValueError):
        return None
    return (low, high) if lowest == low < high == highest else None


def _answer(cell: Cell, total: float) -> float:
    """Raises `ValueError` if `out` depends on more than the sum."""
    known: dict[Term, float] = {}

    def value(term: Term) -> float:
        for part in walk([term]):
            if part not in known:
                known[part] = evaluated(part)
        return term if isinstance(term, float) else known[term]

    def evaluated(part: Read | Apply) -> float:
        match part:
            case Read("port", _, 0) if len(cell.ports) == 1:
                return total
            case Read("value", name, 0):
                return value(cell.values[name])
            case Apply(function, arguments) if meaning := (OPERATORS.get(function) or BUILTINS[function]).on_numbers:
                return float(meaning(*(x if isinstance(x, float) else known[x] for x in arguments)))
        raise ValueError(part)

    return value(cell.values["out"])


def _rewritten(cell: Cell, change: Callable[[Read | Apply], Term], given: Mapping[Term, Term] = {}) -> Cell:
    """With each part changed, operands first, but for those whose replacements are `given`."""
    new = dict(given)
    for part in (part for part in cell.parts if part not in given):
        rebuilt = (
            replace(part, arguments=tuple(new.get(x, x) for x in part.arguments)) if isinstance(part, Apply) else part
        )
        new[part] = change(rebuilt)
    values = {name: new.get(term, term) for name, term in cell.values.items()}
    return replace(cell, values=values, penalties=tuple(new.get(term, term) for term in cell.penalties))
