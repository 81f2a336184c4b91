"""A network cannot foresee levels that it has never seen, so a series with a trend is measured from its recent mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nndsl.data.columns import Column
from nndsl.data.layout import takes_tokens
from nndsl.graph.ir import Graph
from nndsl.tensor.program import Array

RECENT_STEPS = 32
FEWEST_STEPS = 20
LINE_SHARE = 0.5
"""A series has a trend if a straight line explains more than this share of its variance."""


@dataclass(frozen=True)
class Recorded:
    """A series as its table has it, with a row for each step.

    `filled` marks the `values` that stand in for missing ones. `level` is what the step after each is measured from.
    """

    values: Array
    filled: Array
    level: Array

    @property
    def known(self) -> Array:
        return np.where(self.filled, np.nan, self.values)

    def take(self, rows: Array | slice) -> Recorded:
        return Recorded(self.values[rows], self.filled[rows], self.level[rows])


def only_forecasts(graph: Graph) -> bool:
    """Whether all that the network gives is the next step of its one input of numbers."""
    layer, *others = graph.inputs
    targets = {output.target and (output.target.layer, output.ahead) for output in graph.outputs}
    return not others and not takes_tokens(layer) and targets == {(layer.name, 1)}


def has_trend(values: Array) -> bool:
    steps = np.flatnonzero(~np.isnan(values))
    if len(steps) < FEWEST_STEPS or len(np.unique(values[steps])) <= 2:
        return False
    return bool(np.corrcoef(steps, values[steps])[0, 1] ** 2 > LINE_SHARE)


def recent_steps(length: int) -> int:
    """Enough to average noise away: from single changes, a forecast that feeds itself soon drifts off."""
    return min(RECENT_STEPS, length // 8)


def recent_level(values: Array, columns: Sequence[Column]) -> Array:
    """For (time, inputs): the mean of the last `trend` steps up to each, or 0 in a column with no trend."""
    level = np.zeros(values.shape)
    for place, steps in _trends(columns):
        padded = np.pad(values[:, place], (steps - 1, 0), "edge")
        level[:, place] = np.convolve(padded, np.full(steps, 1 / steps), "valid")
    return level


def without_trend(values: Array, level: Array) -> Array:
    """Each step is measured from the steps before it alone."""
    return np.asarray(values - np.concatenate([level[:1], level[:-1]]))


def with_trend(made: Array, past: Array, columns: Sequence[Column]) -> Array:
    """The steps that a network `made`, as the values that follow those of the `past`. Both are (time, inputs)."""
    values = made.astype(float)
    for place, steps in _trends(columns):
        series = np.pad(past[-steps:, place], (max(0, steps - len(past)), len(made)), "edge")
        for step, deviation in enumerate(made[:, place]):
            series[step + steps] = series[step : step + steps].mean() + deviation
        values[:, place] = series[steps:]
    return values


def _trends(columns: Sequence[Column]) -> list[tuple[int, int]]:
    trends = (column.trend for column in columns for _ in column.inputs)
    return [(place, steps) for place, steps in enumerate(trends) if steps]
