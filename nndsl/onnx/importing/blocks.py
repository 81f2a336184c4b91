"""Finds the stretches of a network that branch and join again, as residual blocks do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nndsl.onnx.importing.net import Layer

LONGEST_BLOCK = 32


@dataclass(frozen=True, eq=False)
class Block:
    """Its layers read only each other and the `entry`. Only the last is read from outside."""

    entry: Layer
    layers: Sequence[Layer]


def blocks_of(layers: Sequence[Layer]) -> Iterator[Block]:
    """From the end, so that a block within a block stays part of it."""
    place = {layer: number for number, layer in enumerate(layers)}
    last_use = {arrow.source: place[layer] for layer in layers for arrow in layer.arrows}
    end = len(layers) - 1
    while end > 0:
        start, reached = end - 1, end
        while reached > start >= max(0, end - LONGEST_BLOCK):
            start = min([start, *(place[arrow.source] for arrow in layers[reached].arrows)])
            reached -= 1
        entry, inner, last = layers[start], layers[start + 1 : end + 1], layers[end]
        is_closed = reached == start and all(layer.ports and not layer.is_output for layer in inner)
        if (
            is_closed
            and len(inner) > 1
            and all(last_use[layer] <= end for layer in inner[:-1])
            and last.has_activation
            and not (entry.loops or entry.backward or last.backward or entry.cell == "tokens")
        ):
            yield Block(entry, inner)
            end = start
        else:
            end -= 1
