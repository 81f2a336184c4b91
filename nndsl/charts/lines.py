"""Line charts, by way of Vega-Lite. Names and titles go into it as values, and never as fields or expressions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nndsl.draw.text import FONT, showable
from nndsl.draw.themes import THEMES
from nndsl.errors import ZooError, listing
from nndsl.files import write_whole

CHART_SUFFIXES = (".svg", ".png", ".pdf")
WIDTH, HEIGHT = 640, 240
MOST_DOTS, WIDE_RANGE = 40, 30
THEME = THEMES["zoo"]
COLOURS = (THEME.positive, THEME.fills["orange"], THEME.fills["green"], THEME.negative, THEME.muted)


@dataclass(frozen=True)
class Line:
    """A value that is not finite breaks it."""

    name: str
    x: ArrayLike
    y: ArrayLike


@dataclass(frozen=True)
class Panel:
    """Dates are milliseconds since 1970."""

    title: str | None
    x_title: str
    y_title: str
    lines: Sequence[Line]
    has_dates: bool = False
    may_be_logarithmic: bool = False


def check_chart_format(path: Path) -> None:
    if path.suffix.lower() not in CHART_SUFFIXES:
        raise ZooError(f"cannot tell the format of {path}", hint=f"end its name with one of {listing(CHART_SUFFIXES)}")


def write_chart(path: Path, title: str, panels: Sequence[Panel]) -> None:
    if not panels:
        raise ZooError(f"there is nothing to draw in {path}")
    write_layout(path, title, {"vconcat": [_panel(panel) for panel in panels]})


def write_layout(path: Path, title: str, layout: dict[str, Any]) -> None:
    import vl_convert

    from nndsl.draw.export import SHARPNESS

    svg = vl_convert.vegalite_to_svg(_chart(title, layout), allowed_base_urls=[])
    match path.suffix.lower():
        case ".png":
            write_whole(path, vl_convert.svg_to_png(svg, scale=SHARPNESS))
        case ".pdf":
            write_whole(path, vl_convert.svg_to_pdf(svg))
        case _:
            write_whole(path, svg.encode())


def _chart(title: str, layout: dict[str, Any]) -> dict[str, Any]:
    axis = {"gridColor": "#EBEBEB", "labelColor": THEME.muted, "labelFontSize": 11, "titleFontSize": 12}
    return {
        "title": {"text": showable(title), "anchor": "start", "fontSize": 16, "offset": 12, "limit": WIDTH},
        **layout,
        "resolve": {"scale": {"color": "independent"}},
        "padding": 16,
        "config": {
            "font": FONT,
            "aria": False,  # its descriptions are expressions with the titles in them
            "view": {"stroke": None},
            "axis": {**axis, "titleFontWeight": "normal"},
            "axisX": {"titleLimit": WIDTH},
            "axisY": {"titleLimit": HEIGHT},
            "legend": {"labelFontSize": 12},
        },
    }


def _panel(panel: Panel) -> dict[str, Any]:
    points = [
        {"line": showable(line.name), "x": x, "y": y if math.isfinite(y) else None}
        for line in panel.lines
        for x, y in zip(np.asarray(line.x, float).tolist(), np.asarray(line.y, float).tolist(), strict=True)
    ]
    times, values = ([point[axis] for point in points if point[axis] is not None] for axis in "xy")
    is_wide = panel.may_be_logarithmic and 0 < min(values, default=0) < max(values, default=0) / WIDE_RANGE
    x: dict[str, Any] = {"type": "temporal", "scale": {"type": "utc"}}
    if not panel.has_dates:
        ticks = {"format": "d", "tickCount": min(10, max(1, max(times) - min(times))), "tickMinStep": 1}
        is_whole = all(time.is_integer() for time in times)
        x = {"type": "quantitative", "scale": {"zero": False, "nice": False}, "axis": ticks if is_whole else {}}
    is_level = len(set(values)) < 2  # an axis with no extent would round its one label
    y = {"type": "quantitative", "scale": {"type": "log", "nice": False} if is_wide else {"zero": is_level}}
    colour = {"field": "line", "sort": None, "scale": {"range": COLOURS}, "title": None}
    return {
        **({"title": {"text": showable(panel.title), "anchor": "start", "frame": "group"}} if panel.title else {}),
        "width": WIDTH,
        "height": HEIGHT,
        "data": {"values": points},
        "mark": {"type": "line", "point": len(points) <= MOST_DOTS, "strokeWidth": 1.5, "strokeJoin": "round"},
        "encoding": {
            "x": {"field": "x", "title": showable(panel.x_title), **x},
            "y": {"field": "y", "title": showable(panel.y_title), **y},
            "color": colour if len(panel.lines) > 1 else {"value": COLOURS[0]},
        },
    }
