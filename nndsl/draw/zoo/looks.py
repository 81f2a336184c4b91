"""What a layer's units look like."""

from collections.abc import Iterator, Sequence

from nndsl.draw.figure import Point, Unit
from nndsl.draw.zoo.counts import copied_input
from nndsl.draw.zoo.outline import Outline


def units_of(outline: Outline, name: str, centres: Sequence[Point]) -> Iterator[Unit]:
    layer = outline.layers[name]
    # The ends of an inner network are hidden layers of the whole, unless the whole ends there too.
    is_hidden = layer.block and layer.cell.roles and not layer.cell.mark and outline.leaving[name]
    colour = "green" if is_hidden else layer.cell.colour
    mark = layer.cell.mark or ("circle" if copied_input(layer, outline.layers) else None)
    loop = outline.loops.get(name)
    return (Unit(name, centre, colour, mark, loop, cell=layer.cell.name) for centre in centres)
