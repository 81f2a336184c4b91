"""Finds the blocks of a draft network: regions that branch and join again, and runs of those that repeat."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from nndsl.onnx.importing.ir import DraftArrow, DraftLayer, live

LONGEST_REGION = 32  # layers
LONGEST_PERIOD = 12  # regions and single layers; a transformer's decoder has three of each


class SeseRegion(NamedTuple):
    """A single-entry, single-exit region, as a residual block is. Only its last layer is read from outside.

    It may also read *side inputs*, which many regions share: an attention mask, or an encoder's output.
    """

    entry: DraftLayer
    layers: tuple[DraftLayer, ...]
    call: str = ""  # once it is outlined: the call of its inner network, and the names of its layers there
    names: tuple[str, ...] = ()

    @property
    def sides(self) -> dict[DraftLayer, str]:
        """Each with the name of its input in the inner network."""
        found: dict[DraftLayer, str] = {}
        for name, port in (item for layer in self.layers for item in layer.ports.items()):
            for source in (arrow.source for arrow in port.arrows):
                if source is not self.entry and source not in self.layers and source not in found:
                    stem = "mask" if name == "mask" else "memory"
                    found[source] = f"{stem}{len(found)}" if stem in found.values() else stem
        return found


def side_inputs(layers: Sequence[DraftLayer]) -> set[DraftLayer]:
    """The layers that several attentions read, for anything but their queries."""
    readers = Counter[DraftLayer]()
    for layer in layers:
        if layer.purpose == "attention":
            readers.update({arrow.source for arrow in layer.arrows} - {x.source for x in layer.ports["q"].arrows})
    return {layer for layer, count in readers.items() if count > 1}


def with_sides_first(layers: Sequence[DraftLayer]) -> list[DraftLayer]:
    """A graph may compute a side input in the middle of the first block that reads it."""
    sides = side_inputs(layers)
    masks = {layer for layer in sides if not any(x.purpose == "attention" for x in live(layers, [layer]))}
    return list(dict.fromkeys([*live(layers, masks), *live(layers, sides), *layers]))


def regions_of(layers: Sequence[DraftLayer], text_of: Callable[[SeseRegion], object]) -> Iterator[SeseRegion]:
    """From last to first. Where a series of several repeats, as attention, norm, MLP and norm do, a period is one."""
    place = {layer: number for number, layer in enumerate(layers)}
    last_use = {arrow.source: place[layer] for layer in layers for arrow in layer.arrows}
    last_use |= {
        arrow.source: len(layers) for layer in layers for arrow in layer.arrows if _is_cycle(arrow, layer, place)
    }
    parts = list(_parts(layers, place, last_use, side_inputs(layers)))
    texts = [part and text_of(part) for part in parts]

    def joined(start: int, period: int) -> SeseRegion | None:
        series = [part for part in reversed(parts[start : start + period]) if part]
        inner = tuple(layer for part in series for layer in part.layers)
        if len(series) < period or len(inner) == period or any(last_use[x] > place[inner[-1]] for x in inner[:-1]):
            return None
        return SeseRegion(series[0].entry, inner)

    start = 0
    while start < len(parts):
        for period in range(1, LONGEST_PERIOD + 1):
            run: list[SeseRegion] = []
            while texts[(at := start + len(run) * period) : at + period] == texts[start : start + period]:
                if not (region := joined(at, period)):
                    break
                run.append(region)
            if len(run) > 1:
                yield from run
                start += len(run) * period
                break
        else:
            if (part := parts[start]) and len(part.layers) > 1 and part.layers[-1].has_activation:
                yield part
            start += 1


def _is_cycle(arrow: DraftArrow, target: DraftLayer, place: dict[DraftLayer, int]) -> bool:
    return place[arrow.source] >= place[target]


def _parts(
    layers: Sequence[DraftLayer],
    place: dict[DraftLayer, int],
    last_use: dict[DraftLayer, int],
    sides: Collection[DraftLayer],
) -> Iterator[SeseRegion | None]:
    """The smallest regions, some of one layer, and None for a layer in none.

    The search starts at the end, so that a nested one stays in its parent.
    """
    end = len(layers) - 1
    while end > 0:
        start = end - 1
        reached = end
        while reached > start >= max(0, end - LONGEST_REGION):
            start = min([start, *(place[x.source] for x in layers[reached].arrows if x.source not in sides)])
            reached -= 1
        entry = layers[start]
        inner = tuple(layers[start + 1 : end + 1])
        is_closed = reached == start and all(layer.ports and not layer.is_output for layer in inner)
        has_one_exit = is_closed and all(last_use[layer] <= end and layer not in sides for layer in inner[:-1])
        is_read = any(arrow.source is entry for layer in inner for arrow in layer.arrows)
        is_plain = not (entry.loops or entry.backward or layers[end].loops or layers[end].backward)
        is_tied = entry.cell == "tokens" or any(
            x.tie or _is_cycle(x, layer, place) for layer in inner for x in layer.arrows
        )
        if has_one_exit and is_read and is_plain and not is_tied:
            yield SeseRegion(entry, inner)
            end = start
        else:
            yield None
            end -= 1
