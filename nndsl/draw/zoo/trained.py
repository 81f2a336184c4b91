"""A model's weights between the drawn units, each of which stands for one true unit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nndsl.draw.outline import Link, Outline
from nndsl.draw.zoo.counts import true_count
from nndsl.graph.styles.dense import Distance, Full, Random
from nndsl.graph.styles.unitwise import OneToOne
from nndsl.graph.weights import swaps_axes


@dataclass(frozen=True)
class Trained:
    """`counts` gives the number of drawn units of each layer, from left to right."""

    outline: Outline
    weights: Mapping[str, Any]
    counts: Mapping[str, int]

    def between(self, link: Link) -> dict[tuple[int, int], float] | None:
        """The weight of each pair that has one; of several ports', the strongest. None if pairs have no such thing."""
        if (matrix := self._matrix(link)) is None:
            return None
        sources, targets = self._units[link.source], self._units[link.target]
        size = self._size(link.target)
        rows = [port * size + unit for port in range(len(link.connection.ports)) for unit in targets]
        if isinstance(link.style, OneToOne):
            block = matrix[rows][:, None] * np.equal.outer(np.remainder(rows, size), sources)
        else:
            block = matrix[rows][:, sources]
        by_port = _dense(block).reshape(-1, len(targets), len(sources))
        strongest = np.take_along_axis(by_port, abs(by_port).argmax(axis=0)[None], axis=0)[0]
        return {
            (i, j): float(value)
            for (j, i), value in np.ndenumerate(strongest)
            if value or isinstance(link.style, Full | Distance)
        }

    def chances(self, link: Link) -> dict[tuple[int, int], float] | None:
        """Of each step of a Markov chain."""
        if (matrix := self._matrix(link)) is None:
            return None
        states = self._units[link.source]
        bias = np.asarray(self.weights.get(self.outline.layers[link.target].weight_key("bias"), [0]))
        scores = _dense(matrix[:, states]) + bias[:, None]
        with np.errstate(invalid="ignore"):
            odds = np.exp(scores - scores.max(axis=0))
        return {(i, j): float(value) for (j, i), value in np.ndenumerate((odds / odds.sum(axis=0))[states])}

    @cached_property
    def _units(self) -> dict[str, list[int]]:
        """The middles of equal stretches, as the first and last of an image are blank corners.

        Where a random arrow arrives, those that it joins most, or few edges would be seen.
        """
        units: dict[str, list[int]] = {}
        for name, count in self.counts.items():
            size = self._size(name)
            units[name] = [(2 * number + 1) * size // (2 * count) for number in range(count)]
            random = [link for link in self.outline.arriving[name] if isinstance(link.style, Random)]
            if count < size and random:
                units[name] = self._best_joined(name, random, units)
        return units

    def _best_joined(self, name: str, links: list[Link], units: Mapping[str, list[int]]) -> list[int]:
        size = self._size(name)
        patterns = [(link, (matrix[:size] != 0) * 1) for link in links if (matrix := self._matrix(link)) is not None]
        chosen: list[int] = []
        for _ in range(self.counts[name]):
            joins = np.zeros(size)
            for link, pattern in patterns:
                if link.is_inner:
                    joins += 2 * (pattern[:, chosen].sum(axis=1) + pattern[chosen].sum(axis=0))
                elif link.source in units:
                    joins += pattern[:, units[link.source]].sum(axis=1) > 0
            joins[chosen] = -1
            chosen.append(int(joins.argmax()))
        return chosen

    def _size(self, name: str) -> int:
        return true_count(self.outline.layers[name]) or 1

    @cached_property
    def _read(self) -> dict[str, Any]:
        """A model makes a copy each time that a weight is read."""
        return {}

    def _matrix(self, link: Link) -> Any:
        key = link.connection.weight
        if link.is_say or not isinstance(link.style, Full | Distance | Random | OneToOne) or key not in self.weights:
            return None
        assert key is not None
        if key not in self._read:
            self._read[key] = self.weights[key]
        owner = self.outline.graph.weights[key].connection
        return self._read[key].T if owner and swaps_axes(link.connection, owner) else self._read[key]


def _dense(block: Any) -> Any:
    return np.asarray(block.toarray() if hasattr(block, "toarray") else block, np.float64)
