"""Sets figures side by side: in one row, or packed into a poster."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nndsl.draw.figure import Figure, Point

LONGEST_LONE_ROW = 2_400
GAP = 32
WIDEST_GAP = 240
ASPECT = 1.3
WIDTHS_TRIED = 60

Rows = list[list[int]]


@dataclass(frozen=True)
class Sheet:
    """Each figure comes with the distance by which it is moved."""

    width: float
    height: float
    placed: tuple[tuple[Figure, Point], ...]


def arrange(figures: Sequence[Figure]) -> Sheet:
    widths, heights = [figure.box.width + GAP for figure in figures], [figure.box.height + GAP for figure in figures]
    rows = [list(range(len(figures)))] if math.fsum(widths) <= LONGEST_LONE_ROW else _packed(widths, heights)
    width, y, placed = max(math.fsum(widths[number] for number in row) for row in rows), 0.0, {}
    for row in rows:
        spare = width - math.fsum(widths[number] for number in row)
        extra = min(WIDEST_GAP, spare / len(row))
        x = (spare - extra * (len(row) - 1)) / 2
        for number in sorted(row):
            box = figures[number].box
            placed[number] = figures[number], Point(x - box.left, y - box.top)
            x += widths[number] + extra
        y += max(heights[number] for number in row)
    return Sheet(width - GAP, y - GAP, tuple(placed[number] for number in sorted(placed)))


def stacked(sheets: Sequence[Sheet]) -> Sheet:
    width, y = max(sheet.width for sheet in sheets), 0.0
    placed: list[tuple[Figure, Point]] = []
    for sheet in sheets:
        placed += [(figure, shift.moved((width - sheet.width) / 2, y)) for figure, shift in sheet.placed]
        y += sheet.height
    return Sheet(width, y, tuple(placed))


def _packed(widths: Sequence[float], heights: Sequence[float]) -> Rows:
    """Figures of like height share a row, the lowest rows first. Takes the width that wastes least and looks best."""

    def cost(rows: Rows) -> float:
        width = max(math.fsum(widths[number] for number in row) for row in rows)
        height = math.fsum(heights[row[0]] for row in rows)
        return width * height * (1 + math.log(width / height / ASPECT) ** 2 / 2)

    ideal = math.sqrt(ASPECT * math.fsum(width * height for width, height in zip(widths, heights, strict=True)))
    limits = (max(*widths, ideal * (0.8 + 0.8 * step / WIDTHS_TRIED)) for step in range(WIDTHS_TRIED))
    tallest_first = sorted(range(len(widths)), key=lambda number: -heights[number])
    return min((_filled(tallest_first, widths, limit) for limit in limits), key=cost)[::-1]


def _filled(order: Sequence[int], widths: Sequence[float], limit: float) -> Rows:
    rows: Rows = []
    used = limit
    for number in order:
        if used + widths[number] > limit:
            rows.append([])
            used = 0
        rows[-1].append(number)
        used += widths[number]
    return rows
