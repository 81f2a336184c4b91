"""Reduces a value over time to what a picture can show, block by block, in memory that the length does not change."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nndsl.tensor.program import Array

MOST_BINS = 1500  # of time. A panel of a PNG is a few more pixels wide, and higher than its most rows
MOST_ROWS = 500
LARGEST = 1e200  # a value beyond this counts as infinite, or working out its axis would overflow
MOST_TRACES = 8  # as many as a theme has styles of line
MOST_MARKS = 10_000  # spikes that are drawn one by one, at about 50 bytes of SVG each


def nice_number(least: float) -> int:
    """The first of 1, 2, 5, 10, 20 and so on that is no less."""
    sizes = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    return int(next(size for size in sizes if size >= least))


class Summary:
    """Of `steps` steps, in bins of `width` steps. `units` are those to show, by rising flat index, out of `size`.

    `labels` name the first few of them, and `noun` says what each is.
    Only the last step settles whether the value is spikes, all 0 or 1, so both kinds of picture are kept up till then.
    A row of the grids stands for `pitch` units: `counts` adds up their spikes, and `sums` takes the first one's values.
    """

    def __init__(self, name: str, steps: int, size: int, units: Array, labels: Sequence[str], noun: str) -> None:
        self.name = name
        self.size = size
        self.units = units
        self.labels = labels
        self.noun = noun
        self.width = nice_number(steps / MOST_BINS)
        self.edges = np.append(np.arange(0, steps, self.width), steps)
        self.pitch = nice_number(len(units) / MOST_ROWS)
        self.is_spikes = True
        self.marks: Array | None = np.empty((0, 2), int)  # step and place in `units`; None once they are too many
        bins = len(self.edges) - 1
        rows = math.ceil(len(units) / self.pitch)
        self.counts = np.zeros((bins, rows), int)
        self.sums, self.lows, self.highs = (np.full((bins, rows), start) for start in (0.0, np.inf, -np.inf))
        self.total, self.least, self.most = (np.full(bins, start) for start in (0.0, np.inf, -np.inf))  # of all units

    def add(self, first: int, values: Array) -> None:
        """Takes (steps, size), from the step `first` on."""
        if values.dtype.itemsize > 4:
            values = np.where(np.abs(values) > LARGEST, np.inf, values)
        bins, starts = np.unique((first + np.arange(len(values))) // self.width, return_index=True)
        sampled = values[:, self.units[:: self.pitch]].astype(float)
        with np.errstate(invalid="ignore", over="ignore"):  # what is not finite is drawn as a gap
            for merge, by_row, overall in (
                (np.add, self.sums, self.total),
                (np.minimum, self.lows, self.least),
                (np.maximum, self.highs, self.most),
            ):
                by_row[bins] = merge(by_row[bins], merge.reduceat(sampled, starts))
                overall[bins] = merge(overall[bins], merge.reduceat(merge.reduce(values, 1).astype(float), starts))
        if self.is_spikes:
            self._add_spikes(first, values)

    def _add_spikes(self, first: int, values: Array) -> None:
        steps, units = np.divmod(np.flatnonzero(values != 0), self.size)
        self.is_spikes = bool((values[steps, units] == 1).all())
        places = self.units.searchsorted(units)
        is_shown = self.units.take(places, mode="clip") == units
        steps = first + steps[is_shown]
        places = places[is_shown]
        np.add.at(self.counts, (steps // self.width, places // self.pitch), 1)
        if self.marks is not None and len(self.marks) + len(steps) <= MOST_MARKS:
            self.marks = np.concatenate([self.marks, np.column_stack([steps, places])])
        else:
            self.marks = None
