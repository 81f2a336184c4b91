"""What the zoo view decides before anything has a place: columns, numbers of units, and kinds of route."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nndsl.draw.figure import Stroke
from nndsl.draw.zoo.columns import Column, elided, into_columns
from nndsl.draw.zoo.counts import MOST_UNITS, drawn_counts, is_small, true_count
from nndsl.draw.zoo.outline import Link, Outline
from nndsl.graph.ir import Block
from nndsl.graph.styles.dense import Random


@dataclass(frozen=True)
class Plan:
    """`spans` gives each repeat's first and last column, inner repeats before those that hold them."""

    outline: Outline
    is_small: bool
    counts: Mapping[str, int]
    reservoirs: frozenset[str]
    columns: Sequence[Column]
    column_of: Mapping[str, int]
    spans: Mapping[Block, tuple[int, int]]
    straight: Sequence[Link]
    bowed: Sequence[Link]
    arched: Sequence[Link]

    def ends(self, link: Link) -> tuple[int, int]:
        return self.column_of[link.source], self.column_of[link.target]


def plan_columns(outline: Outline) -> Plan:
    sparse = {link.source for link in outline.links if link.is_inner and isinstance(link.style, Random)}
    reservoirs = frozenset(name for name in sparse if (true_count(outline.layers[name]) or 0) > MOST_UNITS)
    counts = drawn_counts(outline.layers, roomy=reservoirs)
    columns = elided(into_columns(outline), counts)
    column_of = {name: number for number, column in enumerate(columns) for name in column}
    links = (link for link in outline.links if link.source in column_of and link.target in column_of)
    routes = _by_route(links, column_of, reservoirs)
    spans = _spans(outline, column_of)
    return Plan(outline, is_small(outline.layers), counts, reservoirs, columns, column_of, spans, *routes)


def _by_route(
    links: Iterable[Link], column_of: Mapping[str, int], reservoirs: frozenset[str]
) -> tuple[list[Link], list[Link], list[Link]]:
    """A link to the next column is straight, unless it would lie under one that looks different."""
    straight: list[Link] = []
    bowed: list[Link] = []
    arched: list[Link] = []
    taken: dict[frozenset[str], Stroke] = {}
    for link in sorted(links, key=lambda link: link.stroke.delayed):
        if link.is_inner:
            if link.connection.symmetric or isinstance(link.style, Random):
                (straight if link.source in reservoirs else bowed).append(link)
            continue
        step = column_of[link.target] - column_of[link.source]
        is_next = step == 1 or (step == -1 and link.connection.symmetric)
        is_seen = is_next and taken.setdefault(frozenset((link.source, link.target)), link.stroke) == link.stroke
        (straight if is_seen else arched).append(link)
    return straight, bowed, arched


def _spans(outline: Outline, column_of: Mapping[str, int]) -> dict[Block, tuple[int, int]]:
    spans: dict[Block, tuple[int, int]] = {}
    for name, column in column_of.items():
        for repeat in outline.repeats[name]:
            spans[repeat] = spans[repeat][0] if repeat in spans else column, column
    return dict(reversed(spans.items()))
