"""A dot chart: a row for each entry, the first set off, and a panel for each measure."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from nndsl.draw.text import text_width

PANEL_WIDTH = 190
ROW_HEIGHT = 22
FRAME_HEIGHT = 100  # for the title and the axes
WIDEST_LABEL = 420


def write_ranking(path: Path, title: str, labels: Sequence[str], columns: Mapping[str, Sequence[float | None]]) -> None:
    from nndsl.charts.canvas import COLOURS, TEXT_SIZE, chart, scale_to, shortened

    rows = [shortened(f"{place}. {label}", WIDEST_LABEL) for place, label in enumerate(labels, 1)]
    width = max(text_width(row, TEXT_SIZE) for row in rows) + PANEL_WIDTH * len(columns)
    with chart(path, title, width, FRAME_HEIGHT + ROW_HEIGHT * len(rows)) as figure:
        for number, (name, values) in enumerate(columns.items()):
            known = {place: value for place, value in enumerate(values) if value is not None and math.isfinite(value)}
            axes = figure.add_subplot(1, len(columns), number + 1)
            colours = [COLOURS[place == 0] for place in known]
            axes.scatter(list(known.values()), list(known), c=colours, clip_on=False)
            scale_to(axes, "x", list(known.values()), True, 3)
            axes.set_xlabel(shortened(name, PANEL_WIDTH - 20))
            axes.set_yticks(range(len(rows)), rows)
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.tick_params("y", length=0, pad=8, labelleft=number == 0)
            axes.spines["left"].set_visible(False)
