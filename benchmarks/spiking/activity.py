"""The figures of a spiking network's activity, measured alike for nndsl and for Brian2."""

import numpy as np

STEP = 1e-4  # in seconds
SETTLING_STEPS = 2000
"""Left out: all units start alike, so they fire together at first."""
WATCHED_STEPS = 10_000


def rate_and_irregularity(spikes: np.ndarray) -> tuple[float, float]:
    """Of `(steps, units)`: the mean rate in Hz, and the mean CV of the intervals of the units that have two or more."""
    intervals = [np.diff(np.flatnonzero(train)) for train in spikes.T]
    return spikes.mean() / STEP, np.mean([each.std() / each.mean() for each in intervals if len(each) > 1])
