"""Puts numbers on "it looks like a digit", by asking a trained `lenet`."""

from dataclasses import replace
from functools import cache

import numpy as np

import nndsl
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.trial import Array, Trial


@cache
def judge(trial: Trial) -> nndsl.Model:
    model, split = replace(trial, params={}).compile("lenet"), trial.mnist()
    model.fit(split.x, split.y)
    return model


def sample_figures(trial: Trial, name: str, samples: Array) -> list[Figure]:
    """The noise has each pixel from another real digit, so it is all that a model of single pixels could give."""
    trial.show(name, *np.split(samples[:100], 5))
    real = trial.mnist().held_x[: len(samples)]
    noise = trial.held_random().permuted(real, axis=0)
    made, on_real, on_noise = (judge(trial)(images.reshape(-1, 1, 28, 28)) for images in (samples, real, noise))
    halfway = (_confidence(on_real) + _confidence(on_noise)) / 2
    rarest = np.bincount(made.argmax(1), minlength=10).min() / len(made)
    return [
        Figure("samples: `lenet`'s confidence", _confidence(made), "above", halfway, ".1%", "midway, noise to digits"),
        Figure("samples: share of the rarest digit", rarest, "at least", 0.02, ".1%"),
    ]


def _confidence(probabilities: Array) -> float:
    return float(probabilities.max(1).mean())
