"""Stacks a panel or two for each value on one time axis.

| a value | is drawn as |
| --- | --- |
| of 0s and 1s | a raster, over the population's rate |
| of a few units | a trace for each |
| of many | a heat map, over their mean and range |
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nndsl.draw.activity.summary import MOST_TRACES, Summary, nice_number
from nndsl.draw.charts import TEXT_SIZE, TITLE_HEIGHT, WIDTH, chart, scale_to, shortened, time_axis
from nndsl.draw.text import text_width
from nndsl.draw.themes import THEMES, Theme
from nndsl.errors import counted
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID_HEIGHT = 210  # like all lengths here, in points
ROW_HEIGHT = 12  # of a raster that has few units
TRACES_HEIGHT = 130
STRIP_HEIGHT = 64  # of a rate or a mean
PANEL_FRAME = 26  # for a heading, or for the time axis
WIDEST_LABEL = 110
MARK_WIDTH = 1
SHORTEST_MARK = 2
MARK_SHARE = 0.8  # of the height of its row
LINE_WIDTH = 0.9
BAND_OPACITY = 0.2
TRACE_OPACITY = 0.8  # so that one shows through another
SPIKES_IN_A_BAR = 10  # on average: the bars of a rate then vary by no more than a third through chance alone
FEWEST_BARS = 100
LOPSIDED = 5  # values that reach so much further on one side of 0 do not get half the colours for the other
SATURATED = 0.5  # per cent of a grid, at either end, that lies beyond its colours; or one outlier would pale the rest
OUTLYING = 1.25  # values that widen the range by less than this factor are no outliers


class Timebase(NamedTuple):
    """The first step lies at `start`, and each is `pace` long. Dates are milliseconds since 1970.

    If the length of a step is known, `dt` has it as it was written, and `seconds` has it too.
    """

    title: str = "step"
    start: float = 0
    pace: float = 1
    dt: tuple[float, str] | None = None
    seconds: float | None = None
    has_dates: bool = False

    def at(self, steps: Array) -> Array:
        return np.asarray(self.start + self.pace * steps, float)

    def duration(self, steps: int) -> str:
        return f"{steps * self.dt[0]:g} {self.dt[1]}" if self.dt else counted(steps, "step")


def draw_activity(path: Path | None, title: str, summaries: Sequence[Summary], time: Timebase, theme: str) -> str:
    """Returns the picture as SVG, and writes it to `path`."""
    panels = [(summary, *panel) for summary in summaries for panel in _panels(summary)]
    heights = [height for _, _, height in panels]
    height = TITLE_HEIGHT * bool(title) + sum(heights) + PANEL_FRAME * (len(panels) + len(summaries))
    with chart(path, title, WIDTH, height, THEMES[theme]) as page:
        page.figure.get_layout_engine().set(h_pad=0.07, hspace=0)  # type: ignore[call-arg, union-attr]
        column = page.figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        ends = time.at(summaries[0].edges[[0, -1]])
        placed = time_axis(column[-1], np.append(ends, time.at(np.ones(1))), time.has_dates)
        for axes, (summary, draw, _) in zip(column, panels, strict=True):
            draw(_Panel(axes, summary, time, lambda steps: placed(time.at(steps)), THEMES[theme]))
        column[-1].set_xlim(*placed(ends))
        column[-1].set_xlabel(shortened(time.title, WIDTH / 2))
        page.figure.align_ylabels(column)
    return page.svg


@dataclass(frozen=True)
class _Panel:
    axes: "Axes"
    summary: Summary
    time: Timebase
    x: Callable[[Array], Array]  # places steps on the axis
    theme: Theme

    @property
    def centres(self) -> Array:
        """Where each bin's steps lie, on average."""
        edges = self.summary.edges
        return self.x((edges[:-1] + edges[1:] - 1) / 2)

    def head(self, *remarks: str | None) -> None:
        """The value's name, and across from it what is needed to read the panel."""
        summary = self.summary
        amount = counted(summary.size, summary.noun)
        amount = amount if len(summary.units) == summary.size else f"{len(summary.units):,} of {amount}"
        remark = "; ".join(filter(None, [amount if summary.size > 1 else None, *remarks]))
        room = WIDTH - 2 * WIDEST_LABEL - text_width(remark, TEXT_SIZE - 1)
        self.axes.set_title(shortened(summary.name, max(WIDEST_LABEL, room), TEXT_SIZE + 2))
        self.axes.set_title(remark, loc="right", size=TEXT_SIZE - 1, weight="normal", color=self.theme.muted)

    def number_units(self) -> None:
        from matplotlib import ticker

        units = self.summary.units
        self.axes.set(ylim=(-0.5, len(units) - 0.5), ylabel="unit" if self.summary.noun == "unit" else "flat index")
        ticks = ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(0, len(units) - 0.5)
        places = [int(tick) for tick in ticks if 0 <= tick < len(units)]
        self.axes.set_yticks(places, [str(units[place]) for place in places])
        self.axes.grid(False)

    def shade(self, grid: Array, colours: Sequence[str], low: float, high: float, label: str) -> None:
        """Draws (bins, rows) as an image, with its colour bar. Its last bin and row may reach past the axes."""
        from matplotlib import ticker
        from matplotlib.colors import LinearSegmentedColormap

        summary = self.summary
        shades = LinearSegmentedColormap.from_list("shades", list(colours)).with_extremes(bad=self.theme.faint)
        left, right = self.x(np.array([0, len(grid) * summary.width]))
        extent = left, right, -0.5, grid.shape[1] * summary.pitch - 0.5
        image = self.axes.imshow(
            grid.T, shades, aspect="auto", interpolation="nearest", vmin=low, vmax=high, origin="lower", extent=extent
        )
        finite = grid[np.isfinite(grid)]
        beyond = ("neither", "min", "max", "both")[(finite < low).any() + 2 * (finite > high).any()]
        bar = self.axes.figure.colorbar(image, self.axes.inset_axes((1.015, 0, 0.014, 1)), extend=beyond, label=label)
        ticks = int(np.clip(len(summary.units) // 2, 2, 5))  # a panel of few units is low
        bar.locator = ticker.MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=grid.dtype.kind == "i")
        self.number_units()


def _panels(summary: Summary) -> list[tuple[Callable[[_Panel], None], float]]:
    """What draws each panel of a value, and its height."""
    height = min(GRID_HEIGHT, ROW_HEIGHT * (len(summary.units) + 2))
    if summary.is_spikes:
        return [(_raster, height), (_rate, STRIP_HEIGHT)]
    if len(summary.units) <= MOST_TRACES:
        return [(_traces, TRACES_HEIGHT)]
    return [(_heat_map, height), (_mean, STRIP_HEIGHT)]


def _raster(panel: _Panel) -> None:
    """A mark for each spike; or, where those would run together, their number in each small patch."""
    summary = panel.summary
    spikes = counted(int(summary.counts.sum()), "spike")
    if summary.marks is None:
        most = max(1, np.percentile(summary.counts[summary.counts > 0], 100 - SATURATED, method="lower"))
        patch = f"{counted(summary.pitch, summary.noun)} and {panel.time.duration(summary.width)}"
        panel.shade(summary.counts, (panel.theme.paper, panel.theme.ink), 0, most, "spikes")
        panel.head(f"{spikes}, counted in patches of {patch}")
        return
    steps, places = summary.marks.T
    reach = max(MARK_SHARE, SHORTEST_MARK * len(summary.units) / GRID_HEIGHT) / 2
    xs = panel.x(steps).repeat(3)
    ys = (places[:, None] + [-reach, reach, np.nan]).ravel()  # one broken line is far smaller than a shape for each
    (marks,) = panel.axes.plot(xs, ys, color=panel.theme.ink, linewidth=MARK_WIDTH, solid_capstyle="butt", gid="spikes")
    marks.set(zorder=3, clip_on=False, in_layout=False)  # those of the first step stand on the axis
    panel.number_units()
    panel.head(spikes)


def _rate(panel: _Panel) -> None:
    """The peristimulus time histogram of all units, shown or not."""
    summary = panel.summary
    bins = len(summary.total)
    wanted = min(SPIKES_IN_A_BAR * bins / max(1, summary.total.sum()), bins / FEWEST_BARS)
    sizes = (nice_number(summary.width * least) for least in range(math.ceil(wanted), bins + 1))
    width = next((size for size in sizes if size % summary.width == 0), summary.width)
    starts = np.arange(0, bins, width // summary.width)
    edges = np.append(summary.edges[starts], summary.edges[-1])
    scale = summary.size * (panel.time.seconds or 1)
    rates = np.add.reduceat(summary.total, starts) / np.diff(edges) / scale
    colour = panel.theme.positive
    band = panel.theme.faded(colour, BAND_OPACITY)
    panel.axes.stairs(rates, panel.x(edges), fill=True, linewidth=LINE_WIDTH, edgecolor=colour, facecolor=band)
    scale_to(panel.axes, "y", [], False, 4)
    panel.axes.set(ylim=(0, 1.05 * rates.max() or 1), ylabel="rate (Hz)" if panel.time.seconds else "rate")
    mean = summary.total.sum() / summary.edges[-1] / scale
    average = np.format_float_positional(mean, 3, fractional=False, trim="-")
    whose = f"all {summary.noun}s: " if len(summary.units) < summary.size else ""
    remark = f"{whose}mean {average} {'Hz' if panel.time.seconds else 'spikes a unit and step'}"
    _remark(panel, f"{remark}; bins of {panel.time.duration(width)}")


def _traces(panel: _Panel) -> None:
    """A bin of several steps is drawn from its least value to its greatest, so no peak is lost."""
    summary = panel.summary
    axes = panel.axes
    both = np.stack([summary.lows, summary.highs], 1)
    values = summary.lows if summary.width == 1 else both.reshape(-1, len(summary.units))
    xs = panel.centres.repeat(len(values) // len(both))
    for place, line in enumerate(values.T):
        axes.plot(
            xs, line, linewidth=LINE_WIDTH, alpha=TRACE_OPACITY, marker="o" * (len(line) == 1), gid=f"trace-{place}"
        )
    scale_to(axes, "y", values[np.isfinite(values)].tolist(), False, 5)
    panel.head(_gaps(values))
    if summary.labels:
        names = [shortened(label, WIDEST_LABEL) for label in summary.labels]
        spacing = {"labelspacing": 0.25, "handlelength": 1.6, "borderaxespad": 0.2}
        legend = axes.legend(
            axes.lines, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=TEXT_SIZE - 1, **spacing
        )
        for sample in legend.get_lines():
            sample.set_linewidth(2 * LINE_WIDTH)


def _heat_map(panel: _Panel) -> None:
    """Values of both signs get a colour for each, which meet at 0."""
    summary = panel.summary
    theme = panel.theme
    means = summary.sums / np.diff(summary.edges)[:, None]
    finite = means[np.isfinite(means)]
    least, low, high, most = np.percentile(finite if finite.size else [0], [0, SATURATED, 100 - SATURATED, 100])
    if low == high or most - least < OUTLYING * (high - low):
        low, high = least, most
    colours = [theme.paper, theme.ink] if theme.monochrome else [theme.paper, theme.positive, theme.ink]
    if min(-low, high) * LOPSIDED > max(-low, high) and not theme.monochrome:
        high = max(-low, high)
        low = -high
        colours = [theme.negative, theme.paper, theme.positive]
    panel.shade(means, colours, low, high, "")
    rows = f"1 in {summary.pitch:,} drawn" if summary.pitch > 1 else None
    panel.head(rows, f"means over {panel.time.duration(summary.width)}" if summary.width > 1 else None, _gaps(means))


def _mean(panel: _Panel) -> None:
    summary = panel.summary
    colour = panel.theme.positive
    means = summary.total / np.diff(summary.edges) / summary.size
    band = panel.theme.faded(colour, BAND_OPACITY)
    panel.axes.fill_between(panel.centres, summary.least, summary.most, color=band, linewidth=0)
    panel.axes.plot(panel.centres, means, color=colour, linewidth=LINE_WIDTH, gid="mean")
    scale_to(panel.axes, "y", [], False, 3)
    _remark(panel, f"mean and range of all {summary.noun}s")


def _remark(panel: _Panel, text: str) -> None:
    panel.axes.set_title(text, loc="right", size=TEXT_SIZE - 1, weight="normal", color=panel.theme.muted, pad=3)


def _gaps(values: Array) -> str | None:
    return None if np.isfinite(values).all() else "gaps are NaN or infinite"
