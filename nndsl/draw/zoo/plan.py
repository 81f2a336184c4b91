"""What the zoo view decides before anything has a place: forms, columns, and the kind of route for each link."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nndsl.draw.elision import Column, elided
from nndsl.draw.figure import Stroke
from nndsl.draw.outline import Link, Outline
from nndsl.draw.zoo.columns import into_columns
from nndsl.draw.zoo.counts import is_small
from nndsl.draw.zoo.forms import Form, forms
from nndsl.graph.styles.dense import Random

MOST_ARCS = 1_000


@dataclass(frozen=True)
class Plan:
    """A `straight` link joins neighbouring columns, an `inner` one stays in its layer, and the rest are `arched`."""

    outline: Outline
    is_small: bool
    forms: Mapping[str, Form]
    columns: Sequence[Column]
    column_of: Mapping[str, int]
    straight: Sequence[Link]
    inner: Sequence[Link]
    arched: Sequence[Link]
    arcs_left_out: int

    def ends(self, link: Link) -> tuple[int, int]:
        return self.column_of[link.source], self.column_of[link.target]


def plan_columns(outline: Outline) -> Plan:
    shapes = forms(outline)
    columns = elided(into_columns(outline), {name: len(form.offsets) for name, form in shapes.items()})
    column_of = {name: number for number, column in enumerate(columns) for name in column}
    gap = columns.index(()) if () in columns else len(columns)
    side = {name: number < gap for name, number in column_of.items()}
    links = (link for link in outline.links if link.source in side and side[link.source] == side.get(link.target))
    straight, inner, arched = _by_route(links, column_of)
    arched.sort(key=lambda link: abs(column_of[link.target] - column_of[link.source] - 1))
    kept, left_out = arched[:MOST_ARCS], len(arched[MOST_ARCS:])
    return Plan(outline, is_small(outline.layers), shapes, columns, column_of, straight, inner, kept, left_out)


def _by_route(links: Iterable[Link], column_of: Mapping[str, int]) -> tuple[list[Link], list[Link], list[Link]]:
    """A link to the next column is straight, unless it would lie under one that looks different."""
    straight: list[Link] = []
    inner: list[Link] = []
    arched: list[Link] = []
    taken: dict[frozenset[str], Stroke] = {}
    for link in sorted(links, key=lambda link: link.stroke.delayed):
        if link.is_inner:
            if link.connection.symmetric or isinstance(link.style, Random):
                inner.append(link)
            continue
        step = column_of[link.target] - column_of[link.source]
        is_next = step == 1 or (step == -1 and link.connection.symmetric)
        is_seen = is_next and taken.setdefault(frozenset((link.source, link.target)), link.stroke) == link.stroke
        (straight if is_seen else arched).append(link)
    return straight, inner, arched
