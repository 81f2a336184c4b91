"""What all charts share: a Matplotlib figure in the project's style, its axes of numbers, and its file.

Matplotlib lays a chart out as SVG, with text left as text. PNG and PDF are converted from that, as diagrams are, which
finds a font for any script.
"""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nndsl.draw.text import FONT, showable, text_width
from nndsl.draw.themes import THEMES
from nndsl.files import write_whole

THEME = THEMES["zoo"]
COLOURS = (THEME.positive, THEME.fills["orange"], THEME.fills["green"], THEME.negative, THEME.muted)
POINTS_PER_INCH = 72
TEXT_SIZE = 11
TITLE_SIZE = 15
WIDE_RANGE = 30
"""Values that differ by more than this factor get a logarithmic axis."""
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
    "axes.edgecolor": THEME.faint,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 15),
    "grid.color": "#EBEBEB",
    "xtick.color": THEME.muted,
    "ytick.color": THEME.muted,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.1,
}


@contextmanager
def chart(path: Path, title: str, width: float, height: float) -> Iterator[Figure]:
    """A figure of this size in points, whatever the user's own Matplotlib settings. It is written at the end."""
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Matplotlib's font only measures the text
        figure = Figure((width / POINTS_PER_INCH, height / POINTS_PER_INCH), layout="constrained")
        title = shortened(title, width - 2 * TITLE_SIZE, TITLE_SIZE + 1)
        figure.suptitle(title, x=TEXT_SIZE / width, ha="left", size=TITLE_SIZE, weight="bold")
        yield figure
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    svg = text.getvalue()
    write_whole(path, _converted(svg[svg.index("<svg") :], path.suffix.lower()))


def shortened(text: str, width: float, size: int = TEXT_SIZE) -> str:
    text = showable(text)
    fitting = sum(end <= width for end in accumulate(text_width(letter, size) for letter in text))
    return text if fitting == len(text) else f"{text[: fitting - 1]}\N{HORIZONTAL ELLIPSIS}"


def scale_to(axes: Axes, side: str, values: Sequence[float], may_be_logarithmic: bool, ticks: int) -> None:
    """Chooses the scale of the side "x" or "y" for these finite values, with about so many ticks."""
    axis = axes.xaxis if side == "x" else axes.yaxis
    least, most = min(values, default=0), max(values, default=0)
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


def _converted(svg: str, suffix: str) -> bytes:
    if suffix == ".svg":
        return svg.encode()
    import vl_convert

    from nndsl.draw.export import SHARPNESS

    return vl_convert.svg_to_png(svg, scale=SHARPNESS) if suffix == ".png" else vl_convert.svg_to_pdf(svg)
