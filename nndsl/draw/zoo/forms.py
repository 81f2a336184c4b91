"""How the units of one layer stand: in a column, in a reservoir's cluster, or on a map's grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from nndsl.draw.figure import PITCH, Point
from nndsl.draw.outline import Outline
from nndsl.draw.zoo.counts import ALWAYS_IN_FULL, MOST_UNITS, USUAL_UNITS, drawn_counts, true_count
from nndsl.graph.styles.dense import Distance, Random

GRID_PITCH = 96
HEXAGON = tuple(
    Point(100 * x, 58 * y) for x, y in ((0, -2), (-1, -1), (1, -1), (0, 0), (-1, 1), (1, 1), (0, 2))
)  # roomy enough for edges to pass between its units


@dataclass(frozen=True)
class Form:
    """`offsets` are from the layer's middle, row by row. `lattice` pairs the units that are neighbours on a map."""

    kind: Literal["column", "reservoir", "grid"]
    offsets: Sequence[Point]
    lattice: Sequence[tuple[int, int]] = ()
    is_meshed: bool = False

    @cached_property
    def half_width(self) -> float:
        return max(point.x for point in self.offsets)

    @property
    def half_height(self) -> float:
        return self.offsets[-1].y

    def facing(self, side: int) -> list[int]:
        """The units on its left (-1) or its right (1)."""
        return [number for number, point in enumerate(self.offsets) if point.x == side * self.half_width]

    def reached(self, side: int) -> list[int]:
        """The units that edges from that side are drawn to. Inside a mesh they would hide its own edges."""
        if not (side and self.is_meshed):
            return list(range(len(self.offsets)))
        if self.kind == "grid":
            return self.facing(side)
        return [number for number, point in enumerate(self.offsets) if side * point.x >= 0]


def forms(outline: Outline) -> dict[str, Form]:
    special = {name: form for name in outline.layers if (form := _map(outline, name) or _reservoir(outline, name))}
    counts = drawn_counts({name: layer for name, layer in outline.layers.items() if name not in special})
    columns = {count: Form("column", _rows(count, 1, PITCH)) for count in set(counts.values())}
    return {name: special.get(name) or columns[counts[name]] for name in outline.layers}


def _reservoir(outline: Outline, name: str) -> Form | None:
    """A large layer that is joined to itself at random, or that only fixed random arrows reach."""
    layer, arriving = outline.layers[name], outline.arriving[name]
    random = [link for link in arriving if isinstance(link.style, Random)]
    is_meshed = any(link.is_inner for link in random)
    is_projection = not layer.is_output and 0 < sum(link.stroke.fixed for link in random) == len(arriving)
    is_large = (true_count(layer) or 0) > MOST_UNITS
    return Form("reservoir", HEXAGON, is_meshed=is_meshed) if is_large and (is_meshed or is_projection) else None


def _map(outline: Outline, name: str) -> Form | None:
    """A layer whose centres the `kohonen` rule trains."""
    layer = outline.layers[name]
    stages = (stage for stage in outline.graph.stages if stage.rule == "kohonen")
    has_centres = any(isinstance(link.style, Distance) for link in outline.arriving[name])
    if not (has_centres and true_count(layer) and any(stage.covers(name) for stage in stages)):
        return None
    most = (MOST_UNITS, ALWAYS_IN_FULL)[len(layer.sizes) > 1]
    rows, columns = (size if size <= most else USUAL_UNITS for size in (*layer.sizes, 1)[:2])
    across = [(unit, unit + 1) for unit in range(rows * columns) if (unit + 1) % columns]
    down = [(unit, unit + columns) for unit in range((rows - 1) * columns)]
    return Form("grid", _rows(rows, columns, GRID_PITCH), across + down, is_meshed=True)


def _rows(rows: int, columns: int, pitch: float) -> list[Point]:
    return [
        Point((column - (columns - 1) / 2) * pitch, (row - (rows - 1) / 2) * pitch)
        for row in range(rows)
        for column in range(columns)
    ]
