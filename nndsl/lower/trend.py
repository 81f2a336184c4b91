"""The level that a series with a trend is measured from."""

import numpy as np

from nndsl.graph.ir import Trend
from nndsl.lower.shapes import Sizes, published, reshaped, type_of
from nndsl.lower.timeline import Timeline
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Array, Program, Tensor

SERIES = "#series"


def baselines(timeline: Timeline, series: Tensor, trend: Trend) -> tuple[Tensor, Tensor]:
    """What each step is measured from, and what the step after it is. Both are 0 for a unit with no trend."""
    build, steps = timeline.build, np.array(trend.steps)

    def by_unit(values: Array) -> Tensor:
        return build.constant(values.reshape(series.type.channels, -1).T.astype(float))

    earlier = build.delay_of_later(1, series.type)
    before = timeline.before_start(1, backward=False).where(series, earlier)
    after = before + (series - before) * by_unit(2 / (steps.clip(1) + 1))
    earlier.operands = (after,)
    follows, offsets = by_unit(steps > 0), by_unit(np.array(trend.offsets))
    return follows.where(before + offsets, 0.0), follows.where(after + offsets, 0.0)


def deviations(sizes: Sizes, trend: Trend) -> Program:
    """Gives a series as a network with this trend would see it."""
    build = Builder()
    series = reshaped(build.apply(Input(SERIES, type_of((len(trend.steps),), per_step=True))), sizes)
    baseline, _ = baselines(Timeline(build, ragged=False, streaming=False), series, trend)
    return build.program({"#deviations": published(series - baseline, sizes)})
