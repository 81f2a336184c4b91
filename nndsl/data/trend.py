"""A network cannot foresee levels that it has never seen, so a series with a trend is measured from its recent mean."""

from collections.abc import Sequence

import numpy as np

from nndsl.data.columns import Column
from nndsl.data.examples import Examples
from nndsl.data.layout import takes_tokens
from nndsl.data.scaling import fitted_scaling, for_copy
from nndsl.graph.ir import Graph, Trend
from nndsl.lower.trend import SERIES, deviations
from nndsl.runtime.batches import LARGEST_COUNT, Batch
from nndsl.runtime.model import Model
from nndsl.runtime.preparation import Scaling
from nndsl.tensor.program import Array, Extents

RECENT_STEPS = 32
FEWEST_STEPS = 20
LINE_SHARE = 0.5
"""A series has a trend if a straight line explains more than this share of its variance."""


def only_forecasts(graph: Graph) -> bool:
    """Whether all that the network gives is the next step of its one input of numbers."""
    layer, *others = graph.inputs
    targets = {output.target and (output.target.layer, output.ahead) for output in graph.outputs}
    draws = takes_tokens(layer) or any(output.cell.final_function == "softmax" for output in graph.outputs)
    return not (others or draws or graph.groups) and targets == {(layer.name, 1)}


def has_trend(values: Array) -> bool:
    steps = np.flatnonzero(~np.isnan(values))
    if len(steps) < FEWEST_STEPS or len(np.unique(values[steps])) <= 2:
        return False
    return bool(np.corrcoef(steps, values[steps])[0, 1] ** 2 > LINE_SHARE)


def recent_steps(length: int) -> int:
    """Enough to average noise away: from single changes, a forecast that feeds itself soon drifts off."""
    return min(RECENT_STEPS, length // 8)


def follow_trend(model: Model, series: Examples, columns: Sequence[Column]) -> None:
    """Gives the model its trend, and a scaling that suits what is left of the series without it."""
    graph = model.spec.graph
    ((name, values),) = series.x.items()
    steps = tuple(column.trend or 0 for column in columns for _ in column.inputs)
    follows, middle = np.reshape(steps, values.shape[1:]) > 0, values.mean(0)
    values = values[-LARGEST_COUNT:]
    measure = model.engine.compile(deviations(values.shape[1:], Trend(steps, (0.0,) * len(steps))))
    (measured,) = measure.run(Batch(Extents(len(values), 1), {SERIES: (values - middle)[None]}), {})
    left = Examples({name: np.where(follows, measured[0], values)}, {}, is_series=True)
    fitted = fitted_scaling(graph, left, set()).get(name, Scaling(np.array(0.0), np.array(1.0)))
    # The series' own middle comes off before anything is rounded to float32. What centres the rest is an offset.
    scaling = Scaling(np.where(follows, middle, fitted.centre), fitted.spread)
    offsets = np.where(follows, fitted.centre / fitted.spread, 0)
    copies = {output.name: for_copy(scaling, values.shape[1:], output) for output in graph.outputs}
    model.preparation.scaling = {name: scaling, **copies}
    model.bind_trends({name: Trend(steps, tuple(offsets.ravel().tolist()))})
