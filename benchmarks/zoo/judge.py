"""Puts numbers on "it looks like a digit", by asking a trained `lenet`."""

from dataclasses import replace
from functools import cache

import numpy as np

import nndsl
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.trial import Array, Trial


@cache
def judge(trial: Trial) -> nndsl.Model:
    model = replace(trial, params={}).compile("lenet")
    split = trial.mnist()
    model.fit(split.x, split.y)
    return model


def sample_figures(trial: Trial, name: str, samples: Array) -> list[Figure]:
    """The noise is Gaussian, with the mean and the covariance of real digits: all that a linear model can learn."""
    trial.show(name, *np.split(samples[:100], 5))
    real = trial.mnist().held_x.reshape(-1, 784)
    noise = trial.held_random().multivariate_normal(real.mean(0), np.cov(real.T), len(samples)).clip(0, 1)
    verdicts, on_noise = (judge(trial)(images.reshape(-1, 1, 28, 28)) for images in (samples, noise))
    rarest = np.bincount(verdicts.argmax(1), minlength=10).min() / len(samples)
    return [
        Figure(
            "samples that `lenet` is sure of", _sure(verdicts), "at least", 0.25, ".1%", f"noise: {_sure(on_noise):.1%}"
        ),
        Figure("samples of the rarest digit", rarest, "at least", 0.02, ".1%"),
    ]


def _sure(verdicts: Array) -> float:
    return float(np.mean(verdicts.max(1) > 0.99))
