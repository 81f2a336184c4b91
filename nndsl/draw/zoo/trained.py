"""A model's weights between the drawn units, each of which stands for one true unit."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from nndsl.draw.outline import LayerLink, Outline
from nndsl.draw.zoo.units import true_count
from nndsl.graph.styles import Distance, Full, OneToOne, Random
from nndsl.graph.weights import swaps_axes


class TrainedWeights:
    def __init__(self, outline: Outline, counts: Mapping[str, int], weights: Mapping[str, Any]) -> None:
        self.outline = outline
        self.weight = cache(weights.get)  # a model makes a copy each time that a weight is read
        self.sizes = {name: true_count(outline.layers[name]) or 1 for name in counts}
        self.shown: dict[str, list[int]] = {}  # the true unit behind each drawn one
        for name, count in counts.items():
            self.shown[name] = self._representatives(name, count)

    def between(self, link: LayerLink) -> dict[tuple[int, int], float] | None:
        """The weight of each pair of drawn units, at its strongest port. None if the style has no pairwise weights."""
        if (matrix := self._matrix(link)) is None:
            return None
        sources = self.shown[link.source]
        size = self.sizes[link.target]
        rows = [port * size + unit for port in range(len(link.connection.ports)) for unit in self.shown[link.target]]
        if isinstance(link.style, OneToOne):
            block = matrix[rows][:, None] * np.equal.outer(np.remainder(rows, size), sources)
        else:
            block = matrix[rows][:, sources]
        by_port = _dense(block).reshape(len(link.connection.ports), -1, len(sources))
        strongest = np.take_along_axis(by_port, abs(by_port).argmax(axis=0)[None], axis=0)[0]
        keeps_zeros = isinstance(link.style, Full | Distance)
        return {(i, j): float(value) for (j, i), value in np.ndenumerate(strongest) if value or keeps_zeros}

    def chances(self, link: LayerLink) -> dict[tuple[int, int], float]:
        """The transition probabilities of a Markov chain: the softmax of each state's column."""
        if (matrix := self._matrix(link)) is None:
            return {}
        states = self.shown[link.source]
        bias = self.weight(self.outline.layers[link.target].weight_key("bias"))
        scores = _dense(matrix[:, states]) + (0 if bias is None else np.asarray(bias)[:, None])
        with np.errstate(invalid="ignore"):
            odds = np.exp(scores - scores.max(axis=0))
        return {(i, j): float(value) for (j, i), value in np.ndenumerate((odds / odds.sum(axis=0))[states])}

    def _representatives(self, name: str, count: int) -> list[int]:
        """The true units to show: the middles of equal stretches, as an image's first and last are blank corners.

        A random arrow would join few of those, so where one arrives, the best-connected units are chosen greedily.
        """
        size = self.sizes[name]
        random = [link for link in self.outline.arriving[name] if isinstance(link.style, Random)]
        if count >= size or not random:
            return [(2 * number + 1) * size // (2 * count) for number in range(count)]
        patterns = [(link, (matrix[:size] != 0) * 1) for link in random if (matrix := self._matrix(link)) is not None]
        chosen: list[int] = []
        for _ in range(count):
            joins = np.zeros(size)
            for link, pattern in patterns:
                if link.is_loop:
                    joins += 2 * (pattern[:, chosen].sum(axis=1) + pattern[chosen].sum(axis=0))
                elif link.source in self.shown:
                    joins += pattern[:, self.shown[link.source]].sum(axis=1) > 0
            joins[chosen] = -1
            chosen.append(int(joins.argmax()))
        return chosen

    def _matrix(self, link: LayerLink) -> Any:
        """The link's weight, with a row for each target unit. None unless it has a weight for each pair of units."""
        key = link.connection.weight
        is_pairwise = isinstance(link.style, Full | Distance | Random | OneToOne) and not link.is_side_input
        if not (key and is_pairwise) or (matrix := self.weight(key)) is None:
            return None
        owner = self.outline.graph.weights[key].connection
        return matrix.T if owner and swaps_axes(link.connection, owner) else matrix


def _dense(block: Any) -> Any:
    return np.asarray(block.toarray() if hasattr(block, "toarray") else block, np.float64)
