"""Charts of numbers: line charts, and the dot chart of a ranking.

Matplotlib lays a chart out as SVG, with text left as text. PNG and PDF are converted from that, as diagrams are, which
finds a font for any script. Both libraries are slow to import, so that waits until a chart is written.
"""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nndsl.draw.picture import checked_suffix
from nndsl.draw.text import FONT, showable, text_width
from nndsl.draw.themes import THEMES, Theme
from nndsl.draw.writers.svg import SHARPNESS, converted
from nndsl.errors import ZooError
from nndsl.files import PathLike, write_atomically
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CHART_SUFFIXES = (".svg", ".png", ".pdf")
POINTS_PER_INCH = 72
TEXT_SIZE = 11
TITLE_SIZE = 15
WIDE_RANGE = 30  # values that differ by more than this factor get a logarithmic axis
WIDTH = 760  # like all lengths here, in points
PANEL_HEIGHT = 260
TITLE_HEIGHT = 36
WIDEST_NAME = 200
MOST_DOTS = 40  # a panel with no more points than this marks each one
DAY = 86_400_000  # in milliseconds
CALENDAR = (-719_000 * DAY, 2_932_000 * DAY)  # the years 1 to 9999, which Matplotlib can label
RANKING_PANEL_WIDTH = 190
RANKING_ROW = 22
RANKING_FRAME = 100  # for the title and the axes
WIDEST_LABEL = 420
GRID_OPACITY = 0.08
DASHES = ("solid", "dashed", "dotted", "dashdot")
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nndsl",  # the same chart gives the same bytes
    "text.parse_math": False,  # a name may hold `$`
    "path.simplify": False,
    "font.sans-serif": [*(name.strip(" '") for name in FONT.split(",")[:-1]), "DejaVu Sans"],
    "font.size": TEXT_SIZE,
    "axes.titlesize": TEXT_SIZE + 1,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 15),
    "savefig.dpi": 96 * SHARPNESS,  # an image within a chart then has the pixels of the PNG
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.1,
}


class Series(NamedTuple):
    """One line. A value that is not finite breaks it."""

    name: str
    x: ArrayLike
    y: ArrayLike


class Subplot(NamedTuple):
    """One panel of a line chart. Dates are milliseconds since 1970."""

    title: str | None
    x_title: str
    y_title: str
    lines: Sequence[Series]
    has_dates: bool = False
    may_be_logarithmic: bool = False


def check_chart_format(path: PathLike) -> None:
    checked_suffix(path, CHART_SUFFIXES)


def write_chart(path: Path, title: str, panels: Sequence[Subplot], theme: str = "zoo") -> None:
    if not panels:
        raise ZooError(f"there is nothing to draw in {path}")
    with chart(path, title, WIDTH, TITLE_HEIGHT + PANEL_HEIGHT * len(panels), THEMES[theme]) as page:
        for number, panel in enumerate(panels):
            _plot_lines(page.figure.add_subplot(len(panels), 1, number + 1), panel, number)


def _plot_lines(axes: "Axes", panel: Subplot, number: int) -> None:
    xs = [np.asarray(line.x, float) for line in panel.lines]
    ys = [np.asarray(line.y, float) for line in panel.lines]
    times = np.concatenate(xs)
    values = np.concatenate(ys)
    xs = list(map(time_axis(axes, times, panel.has_dates), xs))
    marker = "o" if len(times) <= MOST_DOTS else ""
    for place, (x, y) in enumerate(zip(xs, ys, strict=True)):
        axes.plot(x, y, marker=marker, markersize=4, clip_on=False, gid=f"line-{number}-{place}")
    axes.margins(x=0)
    scale_to(axes, "y", values[np.isfinite(values)].tolist(), panel.may_be_logarithmic, 7)
    axes.set_title(shortened(panel.title or "", WIDTH - WIDEST_NAME))
    axes.set_xlabel(shortened(panel.x_title, WIDTH - WIDEST_NAME))
    axes.set_ylabel(shortened(panel.y_title, PANEL_HEIGHT - 30))
    if len(panel.lines) > 1:
        names = [shortened(line.name, WIDEST_NAME) for line in panel.lines]
        axes.legend(axes.lines, names, loc="upper left", bbox_to_anchor=(1, 1))


def time_axis(axes: "Axes", times: Array, has_dates: bool) -> Callable[[Array], Array]:
    """Gives the x axis ticks that suit these times, and returns the function that places a time on it."""
    from matplotlib import dates, ticker

    if has_dates and CALENDAR[0] < times.min() <= times.max() < CALENDAR[1]:
        locator = dates.AutoDateLocator("UTC", minticks=4)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, "UTC"))
        return lambda x: np.asarray(dates.date2num(x.astype("datetime64[ms]")))
    if has_dates:
        return lambda x: 1970 + x / (365.2425 * DAY)
    if (times == np.floor(times)).all():
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return lambda x: x


def write_ranking(path: Path, title: str, labels: Sequence[str], columns: Mapping[str, Sequence[float | None]]) -> None:
    """Writes a dot chart: a row for each label, with the first in another colour, and a panel for each measure."""
    rows = [shortened(f"{place}. {label}", WIDEST_LABEL) for place, label in enumerate(labels, 1)]
    width = max(text_width(row, TEXT_SIZE) for row in rows) + RANKING_PANEL_WIDTH * len(columns)
    with chart(path, title, width, RANKING_FRAME + RANKING_ROW * len(rows)) as page:
        for number, (name, values) in enumerate(columns.items()):
            known = {place: value for place, value in enumerate(values) if value is not None and math.isfinite(value)}
            axes = page.figure.add_subplot(1, len(columns), number + 1)
            colours = ["C0" if place else "C1" for place in known]
            axes.scatter(list(known.values()), list(known), c=colours, clip_on=False)
            scale_to(axes, "x", list(known.values()), True, 3)
            axes.set_xlabel(shortened(name, RANKING_PANEL_WIDTH - 20))
            axes.set_yticks(range(len(rows)), rows)
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.tick_params("y", length=0, pad=8, labelleft=number == 0)
            axes.spines["left"].set_visible(False)


@dataclass
class Page:
    """`svg` is the figure once it is finished."""

    figure: "Figure"
    svg: str = ""


@contextmanager
def chart(path: Path | None, title: str, width: float, height: float, theme: Theme = THEMES["zoo"]) -> Iterator[Page]:
    """A figure of this size in points, whatever the user's own Matplotlib settings. It is written at the end."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", STYLE, _colours(theme)]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Matplotlib's font only measures the text
        page = Page(Figure((width / POINTS_PER_INCH, height / POINTS_PER_INCH), layout="constrained"))
        if title := shortened(title, width - 2 * TITLE_SIZE, TITLE_SIZE + 1):
            page.figure.suptitle(title, x=TEXT_SIZE / width, ha="left", size=TITLE_SIZE, weight="bold")
        yield page
        page.figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    page.svg = "<svg" + text.getvalue().partition("<svg")[2]  # without the XML prologue
    if path:
        write_atomically(path, _encoded(page.svg, path.suffix.lower()))


def _encoded(svg: str, suffix: str) -> bytes:
    """The converter hardly compresses a PNG, and Pillow makes a raster's a quarter of the size."""
    if suffix != ".png":
        return svg.encode() if suffix == ".svg" else converted(svg, suffix)
    from PIL import Image

    Image.open(io.BytesIO(converted(svg, suffix))).convert("RGB").save(packed := io.BytesIO(), "PNG")
    return packed.getvalue()


def _colours(theme: Theme) -> dict[Any, Any]:
    """Matplotlib's settings for a theme. With no colours to tell lines apart, they differ in their dashes."""
    from matplotlib.rcsetup import cycler

    orange, green, pink, yellow = (theme.fills[name] for name in ("orange", "green", "pink", "yellow"))
    lines = cycler(color=[theme.positive, orange, green, theme.negative, theme.muted, pink, yellow, theme.ink])
    if theme.monochrome:
        lines = cycler(color=[theme.ink, theme.faint] * len(DASHES), linestyle=np.repeat(DASHES, 2).tolist())
    return {
        **dict.fromkeys(("figure.facecolor", "axes.facecolor"), theme.paper),
        **dict.fromkeys(("text.color", "axes.labelcolor"), theme.ink),
        **dict.fromkeys(("xtick.color", "ytick.color"), theme.muted),
        "axes.edgecolor": theme.faint,
        "grid.color": theme.faded(theme.ink, GRID_OPACITY),
        "axes.prop_cycle": lines,
    }


def shortened(text: str, width: float, size: int = TEXT_SIZE) -> str:
    text = showable(text)
    fitting = sum(end <= width for end in accumulate(text_width(letter, size) for letter in text))
    return text if fitting == len(text) else f"{text[: fitting - 1]}\N{HORIZONTAL ELLIPSIS}"


def scale_to(axes: "Axes", side: str, values: Sequence[float], may_be_logarithmic: bool, ticks: int) -> None:
    """Chooses the scale of the side "x" or "y" for these finite values, with about so many ticks."""
    from matplotlib import ticker

    axis = axes.xaxis if side == "x" else axes.yaxis
    least = min(values, default=0)
    most = max(values, default=0)
    if may_be_logarithmic and 0 < least < most / WIDE_RANGE:
        axes.set(**{f"{side}scale": "log"})
        has_room = 3 * math.log10(most / least) <= ticks + 1
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if has_room else (1,), numticks=ticks + 1))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(ticker.NullLocator())
        return
    axis.set_major_locator(ticker.MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    if least == most != 0:  # a lone value is seen against 0
        axes.set(**{f"{side}lim": sorted((0, 1.1 * most))})
