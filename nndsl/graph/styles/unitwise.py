"""Styles that join each unit to its like: `identity`, `one_to_one`, and `last` and `average` over time."""

from dataclasses import dataclass

from nndsl.graph.styles.base import Shape, Style, units


@dataclass(frozen=True)
class Unitwise(Style):
    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        """The source's shape, or a declared one with as many units."""
        reshapes = declared and len(declared) != len(source) and None not in (*source, *declared)
        if declared and reshapes and units(declared) == units(source):
            return declared
        return source


@dataclass(frozen=True)
class Identity(Unitwise):
    name = "identity"


@dataclass(frozen=True)
class OneToOne(Unitwise):
    name = "one_to_one"
    weighted = True

    def weight_shape(self, source: Shape, target: Shape, ports: int) -> tuple[int, ...]:
        return (ports * units(target),)


@dataclass(frozen=True)
class Last(Unitwise):
    name = "last"
    over_time = True
    ends_time = True


@dataclass(frozen=True)
class Average(Unitwise):
    name = "average"
    over_time = True
    ends_time = True
