"""The legend, which explains only what the figures show, and the credit of a poster."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import fsum
from typing import NamedTuple

from nndsl.draw.figure import LINE_HEIGHT, MARGIN, RADIUS, Box, Edge, Figure, Label, Point, Stroke, Tile, Unit, around
from nndsl.draw.text import text_width, wrapped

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
CREDIT = "Drawn by nndsl, after the Neural Network Zoo by Fjodor van Veen (Asimov Institute)"
SIZE = 16
ROW = 68
PADDING = 20
NARROWEST = 520
WIDEST_TEXT = 220
ORIGIN = Point(0, 0)


class Entry(NamedTuple):
    sample: Unit | Tile | Stroke
    text: Sequence[str]

    @property
    def width(self) -> float:
        return 2 * RADIUS + 12 + max(text_width(line, SIZE) for line in self.text) + 2 * PADDING


def legend_of(figures: Sequence[Figure], width: float) -> Figure:
    """A table that is about that wide, or else as small as it can be. It is empty if there is nothing to explain."""
    entries = [Entry(sample, wrapped(text, SIZE, WIDEST_TEXT)[:3]) for sample, text in _samples(figures)]
    units, tiles, edges, labels, boxes = [], [], [], [], []
    for (sample, text), centre in _in_table(entries, max(width, NARROWEST) - 2 * MARGIN):
        match sample:
            case Unit():
                units.append(replace(sample, centre=centre))
            case Tile():
                tiles.append(replace(sample, box=sample.box.moved(*centre)))
            case Stroke():
                edges.append(Edge((centre.moved(-RADIUS, 0), centre.moved(RADIUS, 0)), sample))
        for number, line in enumerate(text):
            top = centre.moved(RADIUS + 12, (number - len(text) / 2) * SIZE * LINE_HEIGHT)
            labels.append(Label(line, top, SIZE, strong=True, anchor="start"))
        boxes += [Box(-RADIUS, -RADIUS, RADIUS, RADIUS).moved(*centre), *(label.box for label in labels[-len(text) :])]
    frames = (around(boxes).grown(PADDING),) if boxes else ()
    return Figure(tuple(units), tuple(edges), frames, tuple(labels), tuple(tiles))


def credit(width: float) -> Figure:
    size = max(12, round(width / 180))
    lines = wrapped(CREDIT, size, width - 2 * MARGIN)
    return Figure(labels=tuple(Label(line, Point(0, n * size * LINE_HEIGHT), size) for n, line in enumerate(lines)))


def _samples(figures: Sequence[Figure]) -> Iterator[tuple[Unit | Tile | Stroke, str]]:
    """A look that the poster lacks goes by the name of its cell."""
    used = {(unit.colour, unit.mark): unit.cell for figure in figures for unit in figure.units}
    for look, meaning in (MEANINGS | used | MEANINGS).items():
        if look in used:
            yield Unit("", ORIGIN, *look), meaning
    tinted = {tile.colour for figure in figures for tile in figure.tiles}
    for (colour, mark), meaning in MEANINGS.items():
        if colour in tinted and not mark:
            yield Tile(Box(-RADIUS, -16, RADIUS, 16), colour), "Kernel or pool" if colour == "pink" else meaning
    strokes = {edge.stroke for figure in figures for edge in figure.edges}
    if any(stroke.delayed for stroke in strokes):
        yield Stroke(delayed=True), "Delayed"
    if any(stroke.fixed for stroke in strokes):
        yield Stroke(fixed=True), "Fixed: never trained"


def _in_table(entries: Sequence[Entry], width: float) -> Iterator[tuple[Entry, Point]]:
    """Fills columns from the top, with as few rows as will fit."""
    for rows in range(1, len(entries) + 1):
        columns = [entries[start : start + rows] for start in range(0, len(entries), rows)]
        widths = [max(entry.width for entry in column) for column in columns]
        if fsum(widths) <= width or rows == len(entries):
            for number, column in enumerate(columns):
                yield from ((entry, Point(fsum(widths[:number]), row * ROW)) for row, entry in enumerate(column))
            return
