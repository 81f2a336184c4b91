"""A model's weights between the drawn units, each of which stands for one true unit."""

import math
from collections.abc import Mapping
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from nndsl.draw.outline import LayerLink, Outline, is_per_unit, joins_units
from nndsl.draw.zoo.units import true_count
from nndsl.graph.expressions import UNIT
from nndsl.graph.ir import Layer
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
        """The strongest weight between each pair of drawn units. None if the style has no pairwise weights."""
        if (matrix := self._matrix(link)) is None:
            return None
        c = link.connection
        source, target = (self.outline.graph.layers[name] for name in (c.source, c.target))
        # The units that are drawn may be those of a layer before the source, which need not have its size.
        units = [unit * math.prod(source.sizes) // self.sizes[link.source] for unit in self.shown[link.source]]
        columns = [_entries(source, c.value, unit) for unit in units]
        firsts = list(accumulate((math.prod(target.sizes_of(port)) for port in c.ports), initial=0))
        values = {}
        for j, unit in enumerate(self.shown[link.target]):
            entries = [_entries(target, port, unit) for port in c.ports]
            rows = matrix[np.concatenate([first + own for first, own in zip(firsts, entries, strict=False)])]
            for i, read in enumerate(columns):
                is_diagonal = isinstance(link.style, OneToOne)
                block = _dense(rows * np.isin(np.concatenate(entries), read) if is_diagonal else rows[:, read])
                values[i, j] = float(block.flat[abs(block).argmax()])
        keeps_zeros = isinstance(link.style, Full | Distance)
        return {pair: value for pair, value in values.items() if value or keeps_zeros}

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
        random = [link for link in random if joins_units(link.connection, self.outline.graph) and not link.through]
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


def _entries(layer: Layer, name: str, unit: int) -> Any:
    """Where a unit's numbers are in a flat port or value: at its own place on the axes that it has, and all others."""
    if is_per_unit(layer, name):
        return np.array([unit])
    cell = layer.cell
    lengths = cell.axis_lengths(layer.sizes[0])
    positions = math.prod(layer.sizes[1:])
    channel, position = divmod(unit, positions)
    own, axes = cell.public_axes("out"), cell.public_axes(name)
    place = dict(zip(own, np.unravel_index(channel, [lengths[axis] for axis in own]), strict=True)) | {UNIT: channel}
    numbers = np.arange(math.prod(layer.sizes_of(name))).reshape(*(lengths[axis] for axis in axes), positions)
    return np.ravel(numbers[..., position][tuple(place.get(axis, slice(None)) for axis in axes)])


def _dense(block: Any) -> Any:
    return np.asarray(block.toarray() if hasattr(block, "toarray") else block, np.float64)
