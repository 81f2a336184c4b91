"""A heat map of an attention's weights: for each head, a row for each query and a column for each key."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nndsl.draw.figure import Figure, Graphic, Rectangle, titled
from nndsl.draw.geometry import Box, Point
from nndsl.draw.picture import checked_suffix
from nndsl.draw.sheet import Sheet
from nndsl.draw.text import LINE_HEIGHT, Label, showable, text_width
from nndsl.draw.themes import THEMES, Theme
from nndsl.draw.writers.svg import to_png_or_pdf, to_svg
from nndsl.files import write_atomically

MOST_STEPS = 64  # of queries or keys: more could not be read on a screen
MOST_HEADS = 16
CELL = 24
BORDER = 0.75  # half the width of the line that the writer puts around a rectangle
TEXT_SIZE = 13
LONGEST_LABEL = 12
SHADES = 50  # between the weights 0 and 1: the eye tells no more apart
BLANKS = {" ": "\N{OPEN BOX}", "\n": "\\n", "\t": "\\t"}


class _Shades(Theme):
    """Its fills are named by their numbers, from the paper's colour to the strongest, and are painted undiluted."""

    def tint(self, colour: str | None) -> str:
        return self.fills[colour] if colour else self.paper

    def shaded(self) -> "_Shades":
        fills = {str(shade): self.faded(self.positive, shade / SHADES) for shade in range(SHADES + 1)}
        return self._replace(fills={**self.fills, **fills})


def write_heat_map(
    path: Path,
    title: str,
    weights: NDArray[np.floating],
    queries: Sequence[str],
    keys: Sequence[str],
    theme_name: str = "zoo",
) -> tuple[int, ...]:
    """`weights` are (queries, heads, keys). Gives the shape of the part of them that there was room for."""
    suffix = checked_suffix(path, (".svg", ".png", ".pdf"))
    shown = weights[:MOST_STEPS, :MOST_HEADS, :MOST_STEPS]
    rows, columns = ([_label(name) for name in names[:MOST_STEPS]] for names in (queries, keys))
    figures = []
    for head in range(shown.shape[1]):
        heading = f"{title}, head {head}" if weights.shape[1] > 1 else title
        strongest = float(np.nanmax(shown[:, head], initial=0)) or 1.0
        remark = f"Each row is a step, and shows where it looks. The strongest weight is {strongest:.2g}."
        graphics = titled(list(_grid(shown[:, head] / strongest, rows, columns)), heading, remark)
        figures.append(Figure(graphics, heading, remark))
    sheet = _in_reading_order(figures)
    theme = _Shades(*THEMES[theme_name]).shaded()
    write_atomically(path, to_svg(sheet, theme).encode() if suffix == ".svg" else to_png_or_pdf(sheet, theme, suffix))
    return shown.shape


def _in_reading_order(figures: Sequence[Figure]) -> Sheet:
    """A grid that is about as wide as it is high."""
    width, height = max(figure.box.width for figure in figures), max(figure.box.height for figure in figures)
    columns = min(len(figures), round(math.sqrt(len(figures) * height / width)) or 1)
    placed = [
        (figure, Point(number % columns * width - figure.box.left, number // columns * height - figure.box.top))
        for number, figure in enumerate(figures)
    ]
    return Sheet(columns * width, math.ceil(len(figures) / columns) * height, placed)


def _label(name: str) -> str:
    text = BLANKS.get(name) or showable(name)
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}\N{HORIZONTAL ELLIPSIS}"


def _grid(shares: NDArray[np.floating], rows: Sequence[str], columns: Sequence[str]) -> Iterator[Graphic]:
    """Columns are as wide as their labels need. A weight that is not a number is grey."""
    width = max(CELL, *(text_width(name, TEXT_SIZE) + 4 for name in columns))
    height = TEXT_SIZE * LINE_HEIGHT
    yield Box(0, 0, width * len(columns), CELL * len(rows)).grown(5)
    for (row, column), share in np.ndenumerate(shares):
        colour = str(round(share * SHADES)) if math.isfinite(share) else "grey"
        if colour != "0":
            yield Rectangle(Box(0, 0, width, CELL).moved(column * width, row * CELL).grown(-BORDER), colour, 0)
    for row, name in enumerate(rows):
        yield Label(name, TEXT_SIZE, top=Point(-12, (row + 0.5) * CELL - height / 2), anchor="end")
    for column, name in enumerate(columns):
        yield Label(name, TEXT_SIZE, top=Point((column + 0.5) * width, -height - 8))
