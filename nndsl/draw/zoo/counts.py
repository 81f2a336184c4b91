"""How many units stand for each layer."""

import math
from collections.abc import Mapping

from nndsl.graph.ir import Layer

MOST_UNITS = 8
ALWAYS_IN_FULL = 4
USUAL_UNITS = 3
USUAL_LENGTH = 32

Size = tuple[float, int]
"""A number of values, and of positions in an image."""


def true_count(layer: Layer) -> int | None:
    return None if layer.shape is None or None in layer.shape else math.prod(layer.sizes)


def is_small(layers: Mapping[str, Layer]) -> bool:
    return all((true_count(layer) or math.inf) <= MOST_UNITS for layer in layers.values())


def copied_input(layer: Layer, layers: Mapping[str, Layer]) -> str | None:
    """The input that this output is trained to match, if there is one."""
    wanted = layers.get(layer.target.layer) if layer.target and not layer.target.ahead else None
    return wanted.name if wanted and wanted.is_input else None


def drawn_counts(layers: Mapping[str, Layer]) -> dict[str, int]:
    """A larger layer never gets fewer."""
    if is_small(layers):
        return {name: math.prod(layer.sizes) for name, layer in layers.items()}
    sizes = _sizes(layers)
    large = sorted({size for size in sizes.values() if size[0] > ALWAYS_IN_FULL})
    small = [values for values, _ in sizes.values() if values <= ALWAYS_IN_FULL]
    # With few sizes to tell apart, there is room to make more of the difference.
    fewest = 1 + max([USUAL_UNITS if small and len(large) == 1 else USUAL_UNITS - 1, *small])
    step = 2 if len(large) == 2 and not small else min(1, (MOST_UNITS - fewest) / max(1, len(large) - 1))
    reduced = {size: round(fewest + rank * step) for rank, size in enumerate(large)}
    return {
        name: int(min(true_count(layers[name]) or size[0], reduced.get(size, size[0]))) for name, size in sizes.items()
    }


def _sizes(layers: Mapping[str, Layer]) -> dict[str, Size]:
    """An image's units are its positions, as it is these that a window joins: so it narrows as it is pooled.

    Against a flat layer it counts as the largest of the images with no more positions.
    """
    values = _likely_values(layers)
    positions = {name: _product(layer.shape[1:]) if layer.shape else 1 for name, layer in layers.items()}
    largest: dict[int, float] = {}
    so_far = 0.0
    for count, size in sorted((count, values[name]) for name, count in positions.items() if count > 1):
        largest[count] = so_far = max(so_far, size)
    return {name: (largest.get(count, values[name]), count) for name, count in positions.items()}


def _likely_values(layers: Mapping[str, Layer]) -> dict[str, float]:
    """Where data decides the size of an input that is copied, something must keep the copying from being trivial.

    That is a narrow code, unless a cell pays a penalty on its average activity: then the code is the wide part.
    """
    copies = {
        end for name, layer in layers.items() if (copied := copied_input(layer, layers)) for end in (name, copied)
    }
    is_sparse = any(layer.cell.penalties and layer.cell.uses("batch_mean") for layer in layers.values())
    unknown = ALWAYS_IN_FULL + 0.5 if is_sparse else math.inf
    return {name: unknown if name in copies and not layer.shape else _guess(layer) for name, layer in layers.items()}


def _guess(layer: Layer) -> int:
    if layer.shape is None:
        return 1 if layer.cell.encoding == "index" else USUAL_UNITS
    return _product(layer.shape)


def _product(sizes: tuple[int | None, ...]) -> int:
    return math.prod(size or USUAL_LENGTH for size in sizes)
