"""Turns one long series into what a network over time learns from: windows, and deviations from a moving level.

A network cannot forecast levels that it has never seen, so a column that trends is measured from its recent mean.
The lengths and thresholds are heuristics, which docs/data.md promises.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nndsl.data.dataset import Dataset
from nndsl.data.notes import Note, quoted
from nndsl.data.preprocessing import Examples, has_targets, without_padding
from nndsl.data.protocol import ModelLike
from nndsl.data.roles import any_rule, takes_tokens
from nndsl.data.scaling import fitted_scaling, for_copy
from nndsl.data.tables.schema import Column
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Graph, Trend
from nndsl.lower.programs import SERIES, detrending
from nndsl.memory import check_memory
from nndsl.runtime.inputs.batch import LARGEST_COUNT, Batch
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array, Extents

TEXT_WINDOW = 64
SERIES_WINDOW = 32
TREND_WINDOW = 64  # twice the span of the moving average, which starts afresh in each window
LONG_WINDOW = 10_000  # for a rule that takes the series whole
ENOUGH_WINDOWS = 1000  # windows overlap until there are about so many, or an epoch would have too few updates
RECENT_STEPS = 32  # the longest span of the moving average
FEWEST_STEPS = 20  # in which to look for a trend
MOST_PARTS = 8
LEVEL_SHARE = 0.05  # of the variance, that the means of a few long parts must explain; of noise, 1 / their length
RECENT_SHARE = 0.25  # or that the mean of the recent steps must, as in a long series that drifts and comes back


def steps_ahead(graph: Graph) -> int:
    return max((output.ahead for output in graph.outputs), default=0)


def washout(graph: Graph) -> int:
    found = (line.options.get("washout") for line in graph.train_lines)
    return max((int(steps) for steps in found if isinstance(steps, int | float)), default=0)


def takes_whole_series(graph: Graph) -> bool:
    """A rule that solves or counts needs no small batches, and each step should weigh the same with it.

    Nor does one that takes the steps in order.
    """
    is_batched = any_rule(graph, lambda rule: rule.minibatch and not rule.in_order)
    return not is_batched and all(output.per_step for output in graph.outputs)


def usual_window(columns: Sequence[Column]) -> int:
    return TREND_WINDOW if any(column.trend for column in columns) else SERIES_WINDOW


def window_for(graph: Graph, steps: int, usual: int, chosen: int | None) -> int:
    """The length that was `chosen` with `--window`, or else the `usual` one, fitted to a series of so many steps."""
    ahead = steps_ahead(graph)
    unused = washout(graph)
    least = ahead + unused + 1
    longest = LARGEST_COUNT if any_rule(graph, lambda rule: rule.in_order) else LONG_WINDOW + least
    usual = min(longest, steps) if takes_whole_series(graph) else min(usual + least - 1, steps // 4)
    window = chosen or max(least, usual)
    needs = f"this network looks {ahead} ahead" + (f" and has a washout of {unused:,}" if unused else "")
    if window < least:
        raise ZooError(f"`--window` must be at least {least}, as {needs}")
    if window > steps:
        message = f"a window of {window:,} steps does not fit in the {steps:,} that there are to train on"
        raise ZooError(message, hint=None if chosen else needs)
    return window


def training_windows(examples: Examples, graph: Graph, window: int, note: Note, unscored: int = 0) -> Examples:
    """Cuts a series, or sequences with no targets. Every step is in some window; if they are few, they overlap.

    They also overlap by the `unscored` steps at their start, which the caller gives no weight.
    """
    if takes_whole_series(graph):
        return _tiles(examples, graph, window, note)
    series = examples
    lengths = np.array([len(examples)])
    if not examples.is_series:  # end to end
        ((name, values),) = examples.x.items()
        lengths = np.full(len(values), values.shape[1]) if examples.lengths is None else examples.lengths
        series = Examples({name: values[np.arange(values.shape[1]) < lengths[:, None]]}, {})
    ends = [np.arange(length) for length in lengths]
    if all(output.per_step for output in graph.outputs):
        stride = int(np.clip(len(series) // ENOUGH_WINDOWS, 1, window - steps_ahead(graph) - washout(graph) - unscored))
        ends = [np.union1d(steps[window - 1 :: stride], steps[-1]) for steps in ends]
    starts = np.repeat(lengths.cumsum() - lengths, list(map(len, ends)))
    last = np.concatenate(ends)
    windows = _windows(series, graph, starts + last, np.minimum(last + 1, window), window)
    if not len(complete := np.flatnonzero(has_targets(graph, windows))):
        raise ZooError("every window has a step with no target", hint="fill them in, or choose a smaller `--window`")
    if len(complete) < len(windows):
        note(f"left out {counted(len(windows) - len(complete), 'window')} with a missing target")
    return windows.kept(complete)


def _tiles(series: Examples, graph: Graph, window: int, note: Note) -> Examples:
    """Windows in which each step that has a target is learned from exactly once, and no other is."""
    ahead = steps_ahead(graph)
    unused = washout(graph)
    usable = has_targets(graph, series)
    if series.filled is not None and any_rule(graph, lambda rule: rule.empty_weight is not None):
        usable &= ~(series.filled | np.pad(series.filled[ahead:], (0, ahead)))
    if not usable.all():
        note(f"learned nothing from {counted(int((~usable).sum()), 'step')} at a missing value")
    steps = np.flatnonzero(usable[unused : len(series) - ahead]) + unused
    if not len(steps):
        raise ZooError("no step with a target is left to learn from")
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1)
    room = window - unused - ahead
    pieces = [run[first : first + room] for run in runs for first in range(0, len(run), room)]
    lengths = np.array([unused + len(piece) + ahead for piece in pieces])
    return _windows(series, graph, np.array([piece[-1] + ahead for piece in pieces]), lengths, int(lengths.max()))


def windows_ending_at(series: Examples, graph: Graph, ends: Array, window: int) -> Examples:
    """An output with one value a sequence gets that of the last step. Windows at the very start are shorter."""
    return _windows(series, graph, ends, np.minimum(ends + 1, window), window)


def _windows(series: Examples, graph: Graph, ends: Array, lengths: Array, window: int) -> Examples:
    size = sum(array[:1].nbytes for array in (*series.x.values(), *series.y.values())) + 8
    check_memory(size * window * len(ends), f"{len(ends):,} windows", "choose a smaller `--window`")
    steps = np.minimum((ends + 1 - lengths)[:, None] + np.arange(window), ends[:, None])
    x = {name: array[steps] for name, array in series.x.items()}
    y = {name: array[steps if graph.layers[name].per_step else ends] for name, array in series.y.items()}
    return Examples(x, y, lengths if lengths.min() < window else None)


def only_forecasts(graph: Graph) -> bool:
    """Whether all that the network gives is the next step of its one input of numbers."""
    layer, *others = graph.inputs
    targets = {output.target and (output.target.layer, output.ahead) for output in graph.outputs}
    draws = takes_tokens(layer) or any(output.cell.final_function == "softmax" for output in graph.outputs)
    return not (others or draws or graph.groups) and targets == {(layer.name, 1)}


def with_trends(columns: list[Column], dataset: Dataset, rows: Array, steps: int | None, note: Note) -> list[Column]:
    """`steps` is the option `--trend`. With None, each column's training `rows` decide; of sequences, most."""
    names = {column.name for column in columns if column.categories is None}
    if steps is None:
        runs = [rows] if dataset.steps is None else [np.unique(run) for run in dataset.steps[rows]]
        steps = _recent_steps(int(np.median([len(run) for run in runs])))
        numbers = {name: dataset.table.numbers(name) for name in names}
        names = {name for name in names if 2 * sum(_has_trend(numbers[name][run]) for run in runs) >= len(runs)}
        if found := [column.name for column in columns if column.name in names]:
            note(
                f"{quoted(*found)} {'has' if len(found) == 1 else 'have'} a trend or a drift, so the network takes each"
                f" value less a moving average over {steps} steps, which the model adds back to its forecasts;"
                " `--trend 0` turns that off"
            )
    return [replace(column, trend=steps) if steps and column.name in names else column for column in columns]


def _has_trend(values: Array) -> bool:
    """Whether its level moves, in a line or by drifting, so that later values may leave the range of these."""
    steps = np.flatnonzero(~np.isnan(values))
    if len(steps) < FEWEST_STEPS or len(np.unique(values[steps])) <= 2:
        return False
    centred = values[steps] - values[steps].mean()
    span = _recent_steps(len(values))
    recent_means = np.convolve(centred, np.full(span, 1 / span), "valid")[:-1]
    is_slow = len(centred) > span and np.mean((centred[span:] - recent_means) ** 2) < (1 - RECENT_SHARE) * centred.var()
    parts = np.array_split(centred, np.clip(len(centred) // RECENT_STEPS, 2, MOST_PARTS))
    return bool(is_slow or np.var([part.mean() for part in parts]) > LEVEL_SHARE * centred.var())


def _recent_steps(length: int) -> int:
    """The span of the moving average. With mere differences, noise soon makes a recursive forecast drift off."""
    return min(RECENT_STEPS, length // 8)


def follow_trend(model: ModelLike, series: Examples, columns: Sequence[Column]) -> None:
    """Gives the model its trend, and a scaling that suits what is left of the series without it."""
    graph = model.spec.graph
    ((name, values),) = series.x.items()
    batch = values[None] if series.is_series else values
    sizes = batch.shape[2:]
    steps = tuple(column.trend or 0 for column in columns for _ in column.inputs)
    follows = np.reshape(steps, sizes) > 0
    middle = without_padding(graph.layers[name], batch, series.lengths).reshape(-1, *sizes).mean(0)
    batch = batch[:, -LARGEST_COUNT:]
    measure = model.engine.compile(detrending(sizes, Trend(steps, (0.0,) * len(steps))))
    (measured,) = measure.run(Batch(Extents(batch.shape[1], len(batch)), {SERIES: batch - middle}), {})
    left = Examples({name: np.where(follows, measured, batch)}, {}, series.lengths)
    fitted = fitted_scaling(graph, left, set()).get(name, Scaling(np.array(0.0), np.array(1.0)))
    # The series' own middle comes off before anything is rounded to float32. What centres the rest is an offset.
    scaling = Scaling(np.where(follows, middle, fitted.centre), fitted.spread)
    offsets = np.where(follows, fitted.centre / fitted.spread, 0)
    copies = {output.name: for_copy(scaling, sizes, output) for output in graph.outputs}
    model.preparation.scaling = {name: scaling, **copies}
    model.bind_trends({name: Trend(steps, tuple(offsets.ravel().tolist()))})
