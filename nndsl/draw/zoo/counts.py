"""How many units stand for each layer."""

import math
from collections.abc import Collection, Mapping

from nndsl.graph.ir import Layer

MOST_UNITS = 8
ALWAYS_IN_FULL = 4
USUAL_UNITS = 3
USUAL_LENGTH = 32


def true_count(layer: Layer) -> int | None:
    return None if layer.shape is None or None in layer.shape else math.prod(layer.sizes)


def is_small(layers: Mapping[str, Layer]) -> bool:
    return all((true_count(layer) or math.inf) <= MOST_UNITS for layer in layers.values())


def copied_input(layer: Layer, layers: Mapping[str, Layer]) -> str | None:
    """The input that this output is trained to match, if there is one."""
    wanted = layers.get(layer.target.layer) if layer.target and not layer.target.ahead else None
    return wanted.name if wanted and wanted.is_input else None


def drawn_counts(layers: Mapping[str, Layer], roomy: Collection[str]) -> dict[str, int]:
    """A larger layer never gets fewer. The `roomy` ones get as many as may be, and so do all that are larger."""
    sizes = _likely_sizes(layers)
    if is_small(layers):
        return {name: int(size) for name, size in sizes.items()}
    large = sorted({size for size in sizes.values() if size > ALWAYS_IN_FULL})
    fewest = 1 + max([USUAL_UNITS - 1, *(size for size in sizes.values() if size <= ALWAYS_IN_FULL)])
    step = min(2, (MOST_UNITS - fewest) / max(1, len(large) - 1))
    reduced = {size: round(fewest + rank * step) for rank, size in enumerate(large)}
    least_roomy = min((sizes[name] for name in roomy), default=None)
    reduced |= {size: MOST_UNITS for size in large if least_roomy and size >= least_roomy}
    return {name: int(min(size, reduced.get(size, size))) for name, size in sizes.items()}


def _likely_sizes(layers: Mapping[str, Layer]) -> dict[str, float]:
    """Where data decides the size of an input that is copied, take the code to be the narrow part."""
    copies = {
        end for name, layer in layers.items() if (copied := copied_input(layer, layers)) for end in (name, copied)
    }
    return {
        name: math.inf if name in copies and not layer.shape else _likely_size(layer) for name, layer in layers.items()
    }


def _likely_size(layer: Layer) -> int:
    if layer.shape is None:
        return 1 if layer.cell.encoding == "index" else USUAL_UNITS
    return math.prod(size or USUAL_LENGTH for size in layer.shape)
