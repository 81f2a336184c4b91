"""Line charts: panels one above the other, each with its lines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from nndsl.errors import ZooError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHART_SUFFIXES = (".svg", ".png", ".pdf")
WIDTH = 760
PANEL_HEIGHT = 260
TITLE_HEIGHT = 36
WIDEST_NAME = 200
MOST_DOTS = 40
DAY = 86_400_000  # in milliseconds
CALENDAR = (-719_000 * DAY, 2_932_000 * DAY)  # the years 1 to 9999, which Matplotlib can label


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
    from nndsl.charts.canvas import chart

    with chart(path, title, WIDTH, TITLE_HEIGHT + PANEL_HEIGHT * len(panels)) as figure:
        for number, panel in enumerate(panels):
            _draw(figure.add_subplot(len(panels), 1, number + 1), panel, number)


def _draw(axes: Axes, panel: Panel, number: int) -> None:
    from matplotlib import dates, ticker

    from nndsl.charts.canvas import COLOURS, scale_to, shortened

    xs = [np.asarray(line.x, float) for line in panel.lines]
    ys = [np.asarray(line.y, float) for line in panel.lines]
    times = np.concatenate(xs)
    values = np.concatenate(ys)
    if panel.has_dates and CALENDAR[0] < times.min() <= times.max() < CALENDAR[1]:
        xs = [dates.date2num(x.astype("datetime64[ms]")) for x in xs]
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator("UTC", minticks=4))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, "UTC"))
    elif panel.has_dates:
        xs = [1970 + x / (365.2425 * DAY) for x in xs]
    elif (times == np.floor(times)).all():
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    marker = "o" if len(times) <= MOST_DOTS else ""
    for place, (x, y) in enumerate(zip(xs, ys, strict=True)):
        colour = COLOURS[place % len(COLOURS)]
        axes.plot(x, y, color=colour, marker=marker, markersize=4, clip_on=False, gid=f"line-{number}-{place}")
    axes.margins(x=0)
    scale_to(axes, "y", values[np.isfinite(values)].tolist(), panel.may_be_logarithmic, 7)
    axes.set_title(shortened(panel.title or "", WIDTH - WIDEST_NAME))
    axes.set_xlabel(shortened(panel.x_title, WIDTH - WIDEST_NAME))
    axes.set_ylabel(shortened(panel.y_title, PANEL_HEIGHT - 30))
    if len(panel.lines) > 1:
        names = [shortened(line.name, WIDEST_NAME) for line in panel.lines]
        axes.legend(axes.lines, names, loc="upper left", bbox_to_anchor=(1, 1))
