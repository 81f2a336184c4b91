"""A spiking network that runs by itself."""

import numpy as np

from benchmarks.spiking.activity import SETTLING_STEPS, WATCHED_STEPS, rate_and_irregularity
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.trial import Trial

BRIAN = {"rate, Hz": 37.6, "CV of the intervals": 0.406}
"""The means of five seeds of Brian2 2.9, with each pair drawn by chance, by `benchmarks/spiking/peers/brunel.py`."""
BLOCK = 1000  # steps at a time, which are 40 MB of floats


def balanced(trial: Trial) -> list[Figure]:
    stream = trial.compile("balanced").stream(read="e")
    blocks = (stream.run(steps=BLOCK)["e"][0] > 0 for _ in range((SETTLING_STEPS + WATCHED_STEPS) // BLOCK))
    found = rate_and_irregularity(np.concatenate(list(blocks))[SETTLING_STEPS:])
    figures = []
    for (what, theirs), ours in zip(BRIAN.items(), found, strict=True):
        gap = Figure("its distance from Brian2's", abs(ours / theirs - 1), "at most", 0.1, ".1%", f"Brian2: {theirs}")
        figures += [Figure(what, ours), gap]
    return figures
