"""Analyses and rewrites of a cell as an activation function: its range, its mean-field form, and its temperature.

Cells are the user's own equations, so their properties are found by evaluating them, not from their names.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import NamedTuple

from nndsl.graph.expressions import BUILTINS, COMPARISONS, OPERATORS, RANDOM, Apply, Read, Term, walk
from nndsl.graph.ir import Cell, Layer

FAR = 1e4  # a sum at which any bounded activation has saturated in float64
NEAR = 1e-12  # a sum that only a step function tells from 0
MEANS = {"normal": 0.0, "uniform": 0.5}  # of the draws


def is_random(cell: Cell) -> bool:
    return cell.uses(*RANDOM)


def has_margin(output: Layer) -> bool:
    """Whether its loss uses the target only in comparisons, as a margin loss such as `hinge` does."""
    parts = walk([] if output.loss is None else [output.loss])
    uses = {part.function for part in parts if isinstance(part, Apply) and Read("value", "target") in part.arguments}
    return bool(uses) and uses <= COMPARISONS.keys()


def is_binary(output: Layer) -> bool:
    return output.cell.final_function == "sigmoid" or threshold_levels(output.cell) is not None


def mean_cell(cell: Cell) -> Cell:
    """The mean-field form: each threshold on a draw becomes its probability, and each other draw its mean."""

    def mean(part: Read | Apply) -> Term:
        if isinstance(part, Apply) and part.function in RANDOM:
            return part.arguments[0] if part.arguments else MEANS[part.function]
        return part

    if not is_random(cell):
        return cell
    return _rewritten(_with_probabilities(cell) if cell.edition > 1 else cell, mean)


def _with_probabilities(cell: Cell) -> Cell:
    """Replaces each threshold on a draw, such as `uniform() < p` or `x + normal() > 0`, by its probability."""
    forms = _affine_forms(cell)
    probabilities: dict[Term, Term] = {}
    for part in cell.parts:
        match part:
            case Apply(">" | ">=", (above, below)) | Apply("<" | "<=", (below, above)):
                margin = _combined("-", forms[above], forms[below])
            case Apply("spike", (above,)):
                margin = forms[above]
            case _:
                continue
        if margin and margin.draw:
            probabilities[part] = _probability_positive(margin)
    return _rewritten(cell, lambda part: part, probabilities)


class _Affine(NamedTuple):
    """`offset + slope * draw`, where the offset and the slope are not random."""

    offset: Term
    slope: Term = 0.0
    draw: Apply | None = None


def _affine_forms(cell: Cell) -> dict[Term, _Affine | None]:
    """Each part of the cell as affine in one `uniform()` or `normal()`, or None if it is random in another way."""
    needs: dict[Term, tuple[Term, ...]] = {part: _operands(part, cell) for part in cell.parts}
    forms: dict[Term, _Affine | None] = {}
    for part in TopologicalSorter(needs).static_order():
        operands = [forms[operand] for operand in needs.get(part, ())]
        if isinstance(part, Apply) and part.function in RANDOM:
            forms[part] = _Affine(0.0, 1.0, part) if part.function in MEANS else None
        elif isinstance(part, float) or all(form and not form.draw for form in operands):
            forms[part] = _Affine(part)
        elif isinstance(part, Read):
            forms[part] = operands[0]
        else:
            forms[part] = _combined(part.function, *operands) if len(operands) == 2 else None
    return forms


def _operands(part: Term, cell: Cell) -> tuple[Term, ...]:
    match part:
        case Read("value", name, 0):
            return (cell.values[name],)
        case Apply(_, arguments):
            return arguments
    return ()


def _combined(function: str, a: _Affine | None, b: _Affine | None) -> _Affine | None:
    """The form of a binary operation on two forms, or None if it is not affine in a single draw."""
    if a is None or b is None:
        return None
    if function in ("+", "-") and (a.draw is b.draw or None in (a.draw, b.draw)):
        return _Affine(_call(function, a.offset, b.offset), _call(function, a.slope, b.slope), a.draw or b.draw)
    if function in ("*", "/") and not b.draw:
        return _Affine(_call(function, a.offset, b.offset), _call(function, a.slope, b.offset), a.draw)
    return _combined("*", b, a) if function == "*" and not a.draw else None


def _probability_positive(form: _Affine) -> Term:
    """The draw's CDF at the standardized mean. Both draws are symmetric, so only the size of the slope matters."""
    assert form.draw
    centre = _call("+", form.offset, _call("*", form.slope, MEANS[form.draw.function]))
    score = _call("/", centre, _call("maximum", _call("abs", form.slope), NEAR))
    if form.draw.function == "uniform":
        return _call("minimum", _call("maximum", _call("+", score, 0.5), 0.0), 1.0)
    return _call("*", 0.5, _call("+", 1.0, _call("erf", _call("/", score, math.sqrt(2)))))


def tempered_cell(cell: Cell, beta: Term) -> Cell:
    """The cell at the inverse temperature `beta`, which scales its sum. A threshold becomes a Boltzmann unit."""
    if ends := threshold_levels(cell):
        gap = ends[1] - ends[0]
        probability = _call("sigmoid", _call("*", Read("port", cell.ports[0]), _call("*", beta, gap)))
        return replace(cell, values={"out": _call("+", ends[0], _call("*", gap, _call("bernoulli", probability)))})

    def scaled(part: Read | Apply) -> Term:
        is_sum = isinstance(part, Read) and part.kind in ("port", "feed", "loop")
        return _call("*", part, beta) if is_sum else part

    return cell if beta == 1.0 else _rewritten(cell, scaled)


def saturation_levels(cell: Cell) -> tuple[float, float] | None:
    """The least and the greatest mean value, if it has both: -1 and 1 for `sign`, 0 and 1 for `binary`."""
    return _plateaus(mean_cell(cell), FAR)


def threshold_levels(cell: Cell) -> tuple[float, float] | None:
    """The two values of a cell that jumps from one to the other at a sum of 0."""
    return _plateaus(cell, NEAR)


def is_unbounded(cell: Cell) -> bool:
    """Whether its mean is known to grow with its sum: twice the sum gives over 1.5 times as much, as in `relu`."""
    mean = mean_cell(cell)
    try:
        return any(abs(_output_at(mean, 2 * far)) > 1.5 * abs(_output_at(mean, far)) for far in (-FAR, FAR))
    except (ArithmeticError, ValueError):
        return False


def _plateaus(cell: Cell, beyond: float) -> tuple[float, float] | None:
    """The two values of a cell that is constant below `-beyond` and above `beyond`."""
    try:
        lowest, low, high, highest = (_output_at(cell, total) for total in (-2 * FAR, -beyond, beyond, 2 * FAR))
    except (ArithmeticError, ValueError):
        return None
    return (low, high) if lowest == low < high == highest else None


def _output_at(cell: Cell, total: float) -> float:
    """Evaluates `out` for this sum at the port. Raises `ValueError` if it depends on anything else."""
    known: dict[Term, float] = {}

    def value(term: Term) -> float:
        for part in walk([term]):
            match part:
                case _ if part in known:
                    continue
                case Read("port", _, 0) if len(cell.ports) == 1:
                    known[part] = total
                case Read("value", name, 0):
                    known[part] = value(cell.values[name])
                case Apply(name, arguments) if meaning := (OPERATORS.get(name) or BUILTINS[name]).on_numbers:
                    known[part] = float(meaning(*(x if isinstance(x, float) else known[x] for x in arguments)))
                case _:
                    raise ValueError(part)
        return term if isinstance(term, float) else known[term]

    return value(cell.values["out"])


def _rewritten(cell: Cell, change: Callable[[Read | Apply], Term], given: Mapping[Term, Term] = {}) -> Cell:
    """Applies `change` to each part, operands first, except to those whose replacements are `given`."""
    new = dict(given)
    for part in (part for part in cell.parts if part not in given):
        if isinstance(part, Apply):
            new[part] = change(replace(part, arguments=tuple(new.get(x, x) for x in part.arguments)))
        else:
            new[part] = change(part)
    values = {name: new.get(term, term) for name, term in cell.values.items()}
    return replace(cell, values=values, penalties=tuple(new.get(term, term) for term in cell.penalties))


def _call(function: str, *arguments: Term) -> Apply:
    return Apply(function, arguments)
