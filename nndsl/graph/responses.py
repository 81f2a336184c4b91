"""How a cell with one port answers its sum: the levels that it lies between, its mean, and its answer when heated."""

from collections.abc import Callable
from dataclasses import replace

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
    """With each random draw replaced by its mean."""

    def mean(part: Read | Apply) -> Term:
        if isinstance(part, Apply) and part.function in RANDOM:
            return part.arguments[0] if part.arguments else MEANS[part.function]
        return part

    return _rewritten(cell, mean) if is_random(cell) else cell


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


def _rewritten(cell: Cell, change: Callable[[Read | Apply], Term]) -> Cell:
    new: dict[Term, Term] = {}
    for part in cell.parts:
        rebuilt = (
            replace(part, arguments=tuple(new.get(x, x) for x in part.arguments)) if isinstance(part, Apply) else part
        )
        new[part] = change(rebuilt)
    values = {name: new.get(term, term) for name, term in cell.values.items()}
    return replace(cell, values=values, penalties=tuple(new.get(term, term) for term in cell.penalties))
