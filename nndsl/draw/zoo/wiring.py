"""Which of the drawn units each link joins, and by what weight."""

import math
import random
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from nndsl.draw.figure import Graphic, Polyline, Unit
from nndsl.draw.outline import LayerLink, Outline, joins_units
from nndsl.draw.zoo.units import true_count
from nndsl.graph.ir import Layer
from nndsl.graph.styles import Conv, Deconv, Interpolate, Random, Style, Unitwise, Windowed

THINNEST_SAMPLE = 0.6  # of a random link's pairs, where few units stand for many

UnitPair = tuple[int, int]  # the number of a drawn unit of the source, and of one of the target


class UnitEdge(NamedTuple):
    """A line, with the layer and the number of the unit at each end. Its `value` is not scaled yet."""

    source: tuple[str, int]
    target: tuple[str, int]
    line: Polyline
    value: float | None = None


class Scene(NamedTuple):
    """What a layout gives. The edges' values are weights or, with a `greatest_chance`, a Markov chain's chances."""

    units: Mapping[str, Sequence[Unit]]
    edges: Sequence[UnitEdge]
    annotations: Sequence[Graphic]
    omission: str = ""
    greatest_chance: float = 0


class Wiring:
    """`counts` gives the number of drawn units of each layer, from left to right."""

    def __init__(self, outline: Outline, counts: Mapping[str, int], weights: Mapping[str, Any] | None) -> None:
        self.outline = outline
        self.counts = counts
        self.trained = None
        if weights is not None:
            from nndsl.draw.zoo.trained import TrainedWeights  # which needs NumPy

            self.trained = TrainedWeights(outline, counts, weights)

    def possible(self, link: LayerLink) -> list[UnitPair]:
        """All pairs of drawn units. Within one layer, no unit is paired with itself, and two are paired once."""
        pairs = product(range(self.counts[link.source]), range(self.counts[link.target]))
        return [(i, j) for i, j in pairs if i < j or not link.is_loop]

    def pairs(self, link: LayerLink, free: Sequence[UnitPair] | None = None) -> dict[UnitPair, float | None]:
        """Those of the `free` pairs that are joined, with their weights if they are trained."""
        free = self.possible(link) if free is None else free
        values = self.trained.between(link) if self.trained else None
        if values and link.is_loop:  # one edge stands for both directions, and shows the stronger
            weakest_first = sorted(values.items(), key=lambda item: abs(item[1]))
            values = {(min(pair), max(pair)): value for pair, value in weakest_first}
        if values is not None and isinstance(link.style, Random):
            chosen = [pair for pair in free if pair in values]
        else:
            chosen = self._by_style(link, free)
        return {pair: values.get(pair) if values and not link.stroke.fixed else None for pair in chosen}

    def _by_style(self, link: LayerLink, free: Sequence[UnitPair]) -> list[UnitPair]:
        """The true pattern if both layers are drawn in full, and otherwise a likeness of it."""
        source = self.outline.graph.layers[link.connection.source]
        target = self.outline.layers[link.target]
        sources = self.counts[link.source]
        targets = self.counts[link.target]
        is_per_unit = joins_units(link.connection, self.outline.graph)
        in_full = is_per_unit and (true_count(source), true_count(target)) == (sources, targets)
        match style := link.style:
            case Unitwise() if not is_per_unit and len(target.shape or ()) < 2:
                return list(free)  # along other axes than the layer's, any number may reach any unit
            case Random():
                return _sampled(style, free, in_full, seed=link.connection.key)
            case Deconv() if in_full:
                return [(i, j) for i, j in free if _in_window(style, target, j, source, i)]
            case Windowed() if in_full and style.size:
                return [(i, j) for i, j in free if _in_window(style, source, i, target, j)]
            case Windowed() if not style.size and not in_full:
                return list(free)
            case _ if in_full and type(style).joins is not Style.joins:
                return [(i, j) for i, j in free if style.joins(i, j, source.sizes, target.sizes)]
            case Windowed() | Interpolate() | Unitwise():
                # Stretch both layers to one height, and join the units that then stand side by side.
                spreads = isinstance(style, Conv) and max(style.size) > 1 and sources == targets
                reach = sources + targets + (sources if spreads else 0)
                apart = {(i, j): abs((2 * i + 1) * targets - (2 * j + 1) * sources) for i, j in free}
                return [pair for pair in free if apart[pair] < reach] or sorted(free, key=apart.__getitem__)[:1]
        return list(free)


def _sampled(style: Random, free: Sequence[UnitPair], in_full: bool, seed: str) -> list[UnitPair]:
    """A sample of pairs: the true number for layers drawn in full, or else enough to see and to reach each unit."""
    generator = random.Random(seed)
    shuffled = sorted(free, key=lambda _: generator.random())  # only `random()` is stable across Python versions
    if style.by_units:
        sources = list(dict.fromkeys(i for i, _ in shuffled))
        return [(i, j) for i, j in free if i in sources[: style.chosen(len(sources))]]
    if in_full and not style.chance:
        return sorted(shuffled[: style.chosen(len(free))])
    covering = {pair for side in (0, 1) for pair in {pair[side]: pair for pair in shuffled}.values()}
    wanted = max(len(covering), round(max(style.share, THINNEST_SAMPLE) * len(free)))
    return sorted(sorted(shuffled, key=lambda pair: pair not in covering)[:wanted])


def _in_window(style: Windowed, image: Layer, pixel: int, result: Layer, unit: int) -> bool:
    """Whether a pixel is in the receptive field of a unit of the result."""
    channel, *position = _coordinates(image, pixel)
    result_channel, *window = _coordinates(result, unit)
    groups = style.groups if isinstance(style, Conv) else image.sizes[0]
    return channel * groups // image.sizes[0] == result_channel * groups // result.sizes[0] and all(
        at + axis.margins(length)[0] - step * axis.stride in range(0, axis.reach, axis.dilation)
        for axis, length, at, step in zip(style.axes(image.sizes), image.sizes[1:], position, window, strict=True)
    )


def _coordinates(layer: Layer, unit: int) -> list[int]:
    return [unit // math.prod(layer.sizes[axis + 1 :]) % size for axis, size in enumerate(layer.sizes)]
