"""A network in words, for those who cannot see its picture."""

from collections.abc import Sequence

from nndsl.draw.outline import Outline, without_copy_numbers
from nndsl.draw.text import TIMES
from nndsl.errors import counted
from nndsl.graph.ir import Layer

MOST_DESCRIBED = 24


def description(outline: Outline, names: Sequence[str], lead: str) -> str:
    described = [
        f"{without_copy_numbers(name)} ({outline.layers[name].cell.name}, {size_of(outline.layers[name])}"
        + "".join(f", {TIMES} {block.count}" for block in outline.holders[name] if block.count)
        + ")"
        for name in names[:MOST_DESCRIBED]
    ]
    more = " and more" if len(names) > MOST_DESCRIBED else ""
    count = counted(len(outline.graph.layers), "layer")
    return f"The network {outline.graph.name} has {count}. {lead}: {', '.join(described)}{more}."


def size_of(layer: Layer) -> str:
    return TIMES.join(str(size or "?") for size in layer.shape) if layer.shape else "from data"
