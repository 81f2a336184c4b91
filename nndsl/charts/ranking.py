"""A dot chart: a row for each entry, the first set off, and a panel for each measure."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nndsl.charts.lines import COLOURS, WIDE_RANGE, write_layout
from nndsl.draw.text import showable

PANEL_WIDTH, ROW_HEIGHT, WIDEST_LABEL = 170, 22, 420


def write_ranking(path: Path, title: str, labels: Sequence[str], columns: Mapping[str, Sequence[float | None]]) -> None:
    rows = [f"{place}. {showable(label)}" for place, label in enumerate(labels, 1)]
    panels = [_panel(rows, name, values, not number) for number, (name, values) in enumerate(columns.items())]
    write_layout(path, title, {"hconcat": panels, "spacing": 24})


def _panel(rows: Sequence[str], name: str, values: Sequence[float | None], has_labels: bool) -> dict[str, Any]:
    known = [value for value in values if value is not None and math.isfinite(value)]
    points = [
        {"row": row, "x": value if value in known else None, "first": row is rows[0]}
        for row, value in zip(rows, values, strict=True)
    ]
    is_wide = 0 < min(known, default=0) < max(known, default=0) / WIDE_RANGE
    scale = {"type": "log"} if is_wide else {"zero": len(set(known)) < 2}
    side = {"labels": has_labels, "labelLimit": WIDEST_LABEL, "labelAlign": "right", "ticks": False, "grid": True}
    return {
        "width": PANEL_WIDTH,
        "height": {"step": ROW_HEIGHT},
        "data": {"values": points},
        "mark": {"type": "circle", "size": 70, "opacity": 1, "invalid": "break-paths-show-domains"},
        "encoding": {
            "x": {
                "field": "x",
                "type": "quantitative",
                "title": showable(name),
                "scale": {**scale, "padding": 8},
                "axis": {"tickCount": 4, "titleLimit": PANEL_WIDTH},
            },
            "y": {"field": "row", "sort": None, "title": None, "axis": {**side, "labelPadding": 8, "domain": False}},
            "color": {"field": "first", "scale": {"domain": [False, True], "range": COLOURS[:2]}, "legend": None},
        },
    }
