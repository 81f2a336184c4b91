"""Composes the page: figures in one row or packed into a poster, and under them the legend and the credit."""

from collections.abc import Iterator, Sequence
from math import fsum, log, sqrt
from typing import NamedTuple

from nndsl.draw.figure import MARGIN, RADIUS, Figure, Graphic, Polyline, Rectangle, Stroke, Unit, bounds
from nndsl.draw.geometry import ORIGIN, Box, Point, square
from nndsl.draw.text import Paragraph, typeset

LONGEST_LONE_ROW = 2_400  # figures that are wider together are packed into a poster
GAP = 32
WIDEST_GAP = 240  # that is added between figures to fill a row
ASPECT = 1.3  # a poster's ideal width, over its height
WIDTHS_TRIED = 60
CREDIT = "Drawn by nndsl, after the Neural Network Zoo by Fjodor van Veen (Asimov Institute)"
LEGEND_ROW = 68
LEGEND_PADDING = 20
NARROWEST_LEGEND = 520
MEANINGS = {
    ("yellow", None): "Input",
    ("yellow", "circle"): "Backfed input",
    ("yellow", "triangle"): "Noisy input",
    ("green", None): "Hidden",
    ("green", "circle"): "Probabilistic hidden",
    ("green", "triangle"): "Spiking hidden",
    ("orange", None): "Output",
    ("orange", "circle"): "Output that matches the input",
    ("blue", None): "Recurrent",
    ("blue", "circle"): "Memory",
    ("blue", "triangle"): "Gated memory",
    ("pink", None): "Kernel",
    ("pink", "circle"): "Convolution or pool",
}


class Sheet(NamedTuple):
    """A page. Each figure comes with the distance by which it is moved."""

    width: float
    height: float
    placed: Sequence[tuple[Figure, Point]]

    def with_footer(self, graphics: Sequence[Graphic]) -> "Sheet":
        if not graphics:
            return self
        footer = arrange([Figure(graphics)])
        width = max(self.width, footer.width)
        placed = [(figure, shift.moved((width - self.width) / 2, 0)) for figure, shift in self.placed]
        placed += [(figure, shift.moved((width - footer.width) / 2, self.height)) for figure, shift in footer.placed]
        return Sheet(width, self.height + footer.height, placed)


def arrange(figures: Sequence[Figure]) -> Sheet:
    """Spreads the figures of each row evenly, in the order given."""
    rows = [list(figures)] if _row_width(figures) <= LONGEST_LONE_ROW else _packed(figures)
    width = max(map(_row_width, rows))
    shifts = {}
    y = 0.0
    for row in rows:
        spare = width - _row_width(row)
        extra = min(WIDEST_GAP, spare / len(row))
        x = (spare - extra * (len(row) - 1)) / 2
        for figure in sorted(row, key=figures.index):
            shifts[figure] = Point(x - figure.box.left, y - figure.box.top)
            x += figure.box.width + GAP + extra
        y += _row_height(row)
    return Sheet(width - GAP, y - GAP, [(figure, shifts[figure]) for figure in figures])


def _row_width(row: Sequence[Figure]) -> float:
    return fsum(figure.box.width + GAP for figure in row)


def _row_height(row: Sequence[Figure]) -> float:
    return max(figure.box.height + GAP for figure in row)


def _packed(figures: Sequence[Figure]) -> list[list[Figure]]:
    """Shelf packing by next fit, decreasing height. Of many widths, takes the best by area and aspect ratio."""

    def shelved(limit: float) -> list[list[Figure]]:
        rows: list[list[Figure]] = [[]]
        for figure in sorted(figures, key=lambda figure: -figure.box.height):
            if rows[-1] and _row_width([*rows[-1], figure]) > limit:
                rows.append([])
            rows[-1].append(figure)
        return rows[::-1]

    def cost(rows: list[list[Figure]]) -> float:
        width = max(map(_row_width, rows))
        height = fsum(map(_row_height, rows))
        return width * height * (1 + log(width / height / ASPECT) ** 2 / 2)

    ideal = sqrt(ASPECT * fsum(_row_width([figure]) * _row_height([figure]) for figure in figures))
    widest = max(_row_width([figure]) for figure in figures)
    limits = (max(widest, ideal * (0.8 + 0.8 * step / WIDTHS_TRIED)) for step in range(WIDTHS_TRIED))
    return min(map(shelved, limits), key=cost)


def credit(width: float) -> Sequence[Graphic]:
    return typeset(CREDIT, size=max(12, round(width / 180)), width=width - 2 * MARGIN, muted=True).below(ORIGIN)


def legend_of(figures: Sequence[Figure], width: float) -> list[Graphic]:
    """A table of the looks that the figures use, filled by columns, with as few rows as fit in that width."""
    entries = [(sample, Paragraph(typeset(text, size=16, width=220).lines[:3])) for sample, text in _samples(figures)]
    indent = RADIUS + 12  # from the centre of a sample to its text
    if not entries:
        return []
    for rows in range(1, len(entries) + 1):
        columns = [entries[start : start + rows] for start in range(0, len(entries), rows)]
        widths = [RADIUS + indent + max(text.width for _, text in column) + 2 * LEGEND_PADDING for column in columns]
        if fsum(widths) <= max(width, NARROWEST_LEGEND) - 2 * MARGIN:
            break
    graphics: list[Graphic] = []
    slots = []
    for number, (sample, text) in enumerate(entries):
        centre = Point(fsum(widths[: number // rows]), number % rows * LEGEND_ROW)
        match sample:
            case Unit():
                graphics.append(sample._replace(centre=centre))
            case Rectangle():
                graphics.append(sample._replace(box=sample.box.moved(*centre)))
            case Stroke():
                graphics.append(Polyline((centre.moved(-RADIUS, 0), centre.moved(RADIUS, 0)), sample))
        graphics += text.centred(centre.moved(indent, 0), "start")
        slots.append(square(centre, RADIUS))
    return [*graphics, bounds([*graphics, *slots]).grown(LEGEND_PADDING)]


def _samples(figures: Sequence[Figure]) -> Iterator[tuple[Unit | Rectangle | Stroke, str]]:
    """Each look in use, with its meaning. One that is not in `MEANINGS` comes last, under its cell's name."""
    cells = {(unit.colour, unit.mark): unit.cell for figure in figures for unit in figure.units}
    for look in MEANINGS | cells:
        if look in cells:
            yield Unit("", ORIGIN, *look), MEANINGS.get(look, cells[look])
    tints = {rectangle.colour for figure in figures for rectangle in figure.rectangles}
    for (colour, mark), meaning in MEANINGS.items():
        if colour in tints and not mark:
            yield Rectangle(Box(-RADIUS, -16, RADIUS, 16), colour), "Kernel or pool" if colour == "pink" else meaning
    strokes = {edge.stroke for figure in figures for edge in figure.edges}
    if any(stroke.delayed for stroke in strokes):
        yield Stroke(delayed=True), "Delayed"
    if any(stroke.fixed and not stroke.synapse for stroke in strokes):
        yield Stroke(fixed=True), "Fixed: never trained"
    strokes |= {unit.loop for figure in figures for unit in figure.units if unit.loop}
    if synapses := ", ".join(sorted({stroke.synapse for stroke in strokes} - {""})):
        yield Stroke(synapse=synapses), f"Plastic: {synapses}"
