"""Which units each link joins, and by what weight."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from nndsl.draw.figure import Edge
from nndsl.draw.outline import Link, Outline
from nndsl.draw.zoo.pairs import Pair, joined
from nndsl.graph.styles.dense import Random

if TYPE_CHECKING:
    from nndsl.draw.zoo.trained import Trained


class Wire(NamedTuple):
    """An edge, with the layer and the number of the unit at each end. Its `value` is not scaled yet."""

    source: tuple[str, int]
    target: tuple[str, int]
    edge: Edge
    value: float | None = None


@dataclass(frozen=True)
class Wiring:
    outline: Outline
    counts: Mapping[str, int]
    trained: Trained | None

    @classmethod
    def of(cls, outline: Outline, counts: Mapping[str, int], weights: Mapping[str, Any] | None) -> Wiring:
        if weights is None:
            return cls(outline, counts, None)
        from nndsl.draw.zoo.trained import Trained

        return cls(outline, counts, Trained(outline, weights, counts))

    def possible(self, link: Link) -> list[Pair]:
        """Within one layer, a unit is not joined to itself, and two units are joined once."""
        pairs = product(range(self.counts[link.source]), range(self.counts[link.target]))
        return [(i, j) for i, j in pairs if i < j or not link.is_inner]

    def pairs(self, link: Link, free: Iterable[Pair] | None = None) -> dict[Pair, float | None]:
        """Those of the `free` pairs that are joined, with their weights if they are trained."""
        free = self.possible(link) if free is None else list(free)
        values = self.trained.between(link) if self.trained else None
        if values and link.is_inner:
            weakest_first = sorted(values.items(), key=lambda item: abs(item[1]))
            values = {(min(pair), max(pair)): value for pair, value in weakest_first}
        if values is not None and isinstance(link.style, Random):
            chosen = [pair for pair in free if pair in values]
        else:
            layers = self.outline.graph.layers[link.connection.source], self.outline.layers[link.target]
            counts = self.counts[link.source], self.counts[link.target]
            chosen = joined(link.style, layers, counts, free, link.connection.key)
        return {pair: values.get(pair) if values and not link.stroke.fixed else None for pair in chosen}
