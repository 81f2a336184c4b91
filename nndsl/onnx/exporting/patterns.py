"""Recognises equations by their form, whatever their names and the order of their sums and products."""

from collections.abc import Iterator, Mapping, Sequence

from nndsl.graph.ir import Cell
from nndsl.graph.terms import Apply, Read, Term

Pattern = str | float | tuple["Pattern", ...]
"""A name, which stands for any term; a number; or a function followed by its arguments."""
Bound = Mapping[str, Term]
COMMUTATIVE = ("+", "*", "maximum", "minimum")


def definition(term: Term, cell: Cell) -> Term:
    """What a value of the same step stands for."""
    while isinstance(term, Read) and term.kind == "value" and not term.delay and term.name not in cell.running:
        term = cell.values[term.name]
    return term


def matches(pattern: Pattern, term: Term, cell: Cell, bound: Bound | None = None) -> Iterator[Bound]:
    """Each way to fill in the pattern's names, beyond those `bound` already, such that it is this term."""
    bound, meaning = bound or {}, definition(term, cell)
    if isinstance(pattern, str):
        if definition(bound.get(pattern, term), cell) == meaning:
            yield {pattern: term, **bound}
    elif isinstance(pattern, float):
        if pattern == meaning:
            yield bound
    elif isinstance(meaning, Apply) and meaning.function == pattern[0]:
        yield from _all(pattern[1:], meaning.arguments, cell, bound)
        if meaning.function in COMMUTATIVE:
            yield from _all(pattern[1:], meaning.arguments[::-1], cell, bound)


def _all(patterns: Sequence[Pattern], terms: Sequence[Term], cell: Cell, bound: Bound) -> Iterator[Bound]:
    if not patterns:
        yield bound
        return
    for more in matches(patterns[0], terms[0], cell, bound):
        yield from _all(patterns[1:], terms[1:], cell, more)
