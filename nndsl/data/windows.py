"""Cuts one long series into the sequences that a network over time works on."""

import numpy as np

from nndsl.data.examples import Examples
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

TEXT_WINDOW, SERIES_WINDOW = 64, 32
ENOUGH_WINDOWS = 1000


def steps_ahead(graph: Graph) -> int:
    return max((output.target.ahead for output in graph.outputs if output.target), default=0)


def window_for(graph: Graph, steps: int, is_text: bool, chosen: int | None) -> int:
    least = steps_ahead(graph) + 1
    window = chosen or max(least, min((TEXT_WINDOW if is_text else SERIES_WINDOW) + least - 1, steps // 4))
    if window < least:
        raise ZooError(f"`--window` must be at least {least}, as this network looks {least - 1} ahead")
    if window > steps:
        raise ZooError(f"a window of {window:,} steps does not fit in the {steps:,} that there are to train on")
    return window


def training_windows(series: Examples, graph: Graph, window: int) -> Examples:
    """Every step is a target in some window. Those of a short series overlap, so that there are enough of them."""
    if not all(output.per_step for output in graph.outputs):
        return windows_ending_at(series, graph, np.arange(len(series)), window)
    stride = int(np.clip(len(series) // ENOUGH_WINDOWS, 1, window - steps_ahead(graph)))
    return windows_ending_at(
        series, graph, np.union1d(np.arange(window - 1, len(series), stride), len(series) - 1), window
    )


def windows_ending_at(series: Examples, graph: Graph, ends: Array, window: int) -> Examples:
    """An output with one value a sequence gets that of the last step. Windows at the very start are shorter."""
    size = sum(array[:1].nbytes for array in (*series.x.values(), *series.y.values())) + 8
    check_memory(size * window * len(ends), f"{len(ends):,} windows", "choose a smaller `--window`")
    lengths = np.minimum(ends + 1, window)
    steps = np.minimum((ends + 1 - lengths)[:, None] + np.arange(window), ends[:, None])
    x = {name: array[steps] for name, array in series.x.items()}
    y = {name: array[steps if graph.layers[name].per_step else ends] for name, array in series.y.items()}
    return Examples(x, y, lengths if lengths.min() < window else None)
