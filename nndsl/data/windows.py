"""Cuts one long series into the sequences that a network over time works on."""

import numpy as np

from nndsl.data.examples import Examples
from nndsl.data.roles import rules_of
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

TEXT_WINDOW, SERIES_WINDOW, TREND_WINDOW, LONG_WINDOW = 64, 32, 64, 10_000
ENOUGH_WINDOWS = 1000


def steps_ahead(graph: Graph) -> int:
    return max((output.ahead for output in graph.outputs), default=0)


def washout(graph: Graph) -> int:
    found = (stage.options.get("washout") for stage in graph.stages)
    return max((int(steps) for steps in found if isinstance(steps, int | float)), default=0)


def takes_whole_series(graph: Graph) -> bool:
    """A rule that solves or counts needs no small batches, and each step should weigh the same with it."""
    return rules_of(graph) <= {"ridge", "count", "kmeans"} and all(output.per_step for output in graph.outputs)


def window_for(graph: Graph, steps: int, usual: int, chosen: int | None) -> int:
    ahead, unused = steps_ahead(graph), washout(graph)
    least = ahead + unused + 1
    usual = min(LONG_WINDOW + least, steps) if takes_whole_series(graph) else min(usual + least - 1, steps // 4)
    window = chosen or max(least, usual)
    needs = f"this network looks {ahead} ahead" + f" and has a washout of {unused:,}" * bool(unused)
    if window < least:
        raise ZooError(f"`--window` must be at least {least}, as {needs}")
    if window > steps:
        message = f"a window of {window:,} steps does not fit in the {steps:,} that there are to train on"
        raise ZooError(message, hint=None if chosen else needs)
    return window


def training_windows(series: Examples, graph: Graph, window: int) -> Examples:
    """Every step is a target in some window. Those of a short series overlap, so that there are enough of them."""
    if not all(output.per_step for output in graph.outputs):
        return windows_ending_at(series, graph, np.arange(len(series)), window)
    stride = int(np.clip(len(series) // ENOUGH_WINDOWS, 1, window - steps_ahead(graph) - washout(graph)))
    return windows_ending_at(
        series, graph, np.union1d(np.arange(window - 1, len(series), stride), len(series) - 1), window
    )


def tiles(series: Examples, graph: Graph, usable: Array, window: int) -> Examples:
    """Windows in which each `usable` step is learned from exactly once, and no other is."""
    ahead, unused = steps_ahead(graph), washout(graph)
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
