"""What a layer's units look like."""

from collections.abc import Iterator, Sequence

from nndsl.draw.figure import Point, Unit
from nndsl.draw.outline import Outline
from nndsl.draw.zoo.counts import copied_input


def units_of(outline: Outline, name: str, centres: Sequence[Point]) -> Iterator[Unit]:
    layer = outline.layers[name]
    colour = "green" if outline.is_inner_end(name) else layer.cell.colour
    mark = layer.cell.mark or ("circle" if copied_input(layer, outline.layers) else None)
    loop = outline.loops.get(name)
    return (Unit(name, centre, colour, mark, loop, cell=layer.cell.name) for centre in centres)
