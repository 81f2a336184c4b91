"""What is left out of a network that is too large to draw, and how the picture says so."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

MOST_DRAWN = 2_000

Column = tuple[str, ...]
"""An empty column stands for the layers that are left out."""


def elided(columns: Sequence[Column], counts: Mapping[str, int]) -> list[Column]:
    """Keeps the two ends of a network that has too many units to draw."""
    layers = [name for column in columns for name in column]
    if sum(counts[name] for name in layers) <= MOST_DRAWN:
        return list(columns)
    kept = {
        name
        for end in (layers, layers[::-1])
        for name, total in zip(end, accumulate(counts[name] for name in end), strict=True)
        if total <= MOST_DRAWN // 2
    }
    thinned = [tuple(name for name in column if name in kept) for column in columns]
    return [column for number, column in enumerate(thinned) if column or thinned[number - 1]]


def omission(layers: int, arcs: int) -> str:
    missing = [f"{kind} left out: {count:,}." for kind, count in (("Layers", layers), ("Arcs", arcs)) if count]
    return " ".join(["Too large to draw whole.", *missing]) if missing else ""
