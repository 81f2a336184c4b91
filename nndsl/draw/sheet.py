"""Sets figures side by side, in rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from nndsl.draw.figure import Figure, Point

WIDEST_ROW = 2_400
GAP = 48


@dataclass(frozen=True)
class Sheet:
    """Each figure comes with the distance by which it is moved."""

    width: float
    height: float
    placed: tuple[tuple[Figure, Point], ...]


def arrange(figures: Sequence[Figure]) -> Sheet:
    rows: list[list[Figure]] = []
    for figure in figures:
        if rows and _width([*rows[-1], figure]) <= WIDEST_ROW:
            rows[-1].append(figure)
        else:
            rows.append([figure])
    width, y, placed = max(map(_width, rows)), 0.0, []
    for row in rows:
        x = (width - _width(row)) / 2
        for figure in row:
            placed.append((figure, Point(x - figure.box.left, y - figure.box.top)))
            x += figure.box.width + GAP
        y += max(figure.box.height for figure in row) + GAP
    return Sheet(width, y - GAP, tuple(placed))


def _width(row: Sequence[Figure]) -> float:
    return sum(figure.box.width + GAP for figure in row) - GAP
