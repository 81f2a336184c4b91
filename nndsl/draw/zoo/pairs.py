"""Which drawn units a style joins."""

import math
import random
from collections.abc import Sequence

from nndsl.draw.zoo.counts import true_count
from nndsl.graph.ir import Layer
from nndsl.graph.styles.base import Style
from nndsl.graph.styles.dense import Random
from nndsl.graph.styles.spatial import Conv, Deconv, Interpolate, Windowed
from nndsl.graph.styles.unitwise import Unitwise

THINNEST_SAMPLE = 0.6

Pair = tuple[int, int]


def joined(
    style: Style, layers: tuple[Layer, Layer], counts: tuple[int, int], free: Sequence[Pair], seed: str
) -> list[Pair]:
    """Chooses among the `free` pairs of a source unit and a target unit."""
    source, target = layers
    in_full = (true_count(source), true_count(target)) == counts
    match style:
        case Random():
            return _sampled(style, free, in_full, seed)
        case Deconv() if in_full:
            return [(i, j) for i, j in free if _in_window(style, target, j, source, i)]
        case Windowed() if in_full and style.size:
            return [(i, j) for i, j in free if _in_window(style, source, i, target, j)]
        case Windowed() if not style.size and not in_full:
            return list(free)
        case Windowed() | Interpolate() | Unitwise():
            sources, targets = counts
            spreads = isinstance(style, Conv) and max(style.size) > 1 and sources == targets
            # Stretch both layers to one height, and join the units that then stand side by side.
            reach = sources + targets + (min(counts) if spreads else 0)
            apart = {(i, j): abs((2 * i + 1) * targets - (2 * j + 1) * sources) for i, j in free}
            return [pair for pair in free if apart[pair] < reach] or sorted(free, key=apart.__getitem__)[:1]
    return list(free)


def _sampled(style: Random, free: Sequence[Pair], in_full: bool, seed: str) -> list[Pair]:
    """The true number of edges for layers drawn in full; otherwise enough to see, and some for every unit."""
    generator = random.Random(seed)
    shuffled = sorted(free, key=lambda _: generator.random())  # only `random()` is stable across Python versions
    if style.by_units:
        sources = list(dict.fromkeys(i for i, _ in shuffled))
        return [(i, j) for i, j in free if i in sources[: style.chosen(len(sources))]]
    if in_full:
        return sorted(shuffled[: style.chosen(len(free))])
    covering = {pair for side in (0, 1) for pair in {pair[side]: pair for pair in shuffled}.values()}
    wanted = max(len(covering), round(max(style.share, THINNEST_SAMPLE) * len(free)))
    return sorted(sorted(shuffled, key=lambda pair: pair not in covering)[:wanted])


def _in_window(style: Windowed, image: Layer, pixel: int, result: Layer, window: int) -> bool:
    (channel, *position), (result_channel, *place) = _coordinates(image, pixel), _coordinates(result, window)
    groups = style.groups if isinstance(style, Conv) else image.sizes[0]
    return channel * groups // image.sizes[0] == result_channel * groups // result.sizes[0] and all(
        at + axis.margins(length)[0] - step * axis.stride in range(0, axis.reach, axis.dilation)
        for axis, length, at, step in zip(style.axes(image.sizes), image.sizes[1:], position, place, strict=True)
    )


def _coordinates(layer: Layer, unit: int) -> list[int]:
    return [unit // math.prod(layer.sizes[axis + 1 :]) % size for axis, size in enumerate(layer.sizes)]
