"""Styles that join any unit to any other: `full`, `distance` and `random`."""

from dataclasses import dataclass

from typing_extensions import Self

from nndsl.errors import Span, ZooError
from nndsl.graph.scope import Scope
from nndsl.graph.styles.base import Arguments, Style


@dataclass(frozen=True)
class Full(Style):
    name = "full"
    weighted = True
    gives_shape = False


@dataclass(frozen=True)
class Distance(Style):
    name = "distance"
    weighted = True
    biased = False
    gives_shape = False


@dataclass(frozen=True)
class Random(Style):
    """A share of all pairs or, if `by_units`, all pairs that start at a share of the source's units."""

    share: float
    by_units: bool

    name = "random"
    parameters = ("density", "units")
    weighted = True
    gives_shape = False

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        if len(arguments) != 1:
            raise ZooError("`random` takes either a density or `units=`", span, "such as `random(0.1)`")
        (expression,) = arguments.values()
        share = scope.number(expression)
        if not 0 < share <= 1:
            raise ZooError(f"a share must be above 0 and at most 1, not {share:g}", expression.span, "10% is `0.1`")
        return cls(share, "units" in arguments)

    def chosen(self, available: int) -> int:
        return max(1, round(self.share * available))

    def weight_count(self, shape: tuple[int, ...]) -> int:
        rows, columns = shape
        return rows * self.chosen(columns) if self.by_units else self.chosen(rows * columns)

    def __str__(self) -> str:
        return f"random({'units=' if self.by_units else ''}{self.share:g})"
