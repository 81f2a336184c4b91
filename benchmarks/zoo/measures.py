"""Measures that several rows share."""

import numpy as np

import nndsl
from benchmarks.zoo.trial import Array, Split


def accuracy(model: nndsl.Model, x: Array, y: Array) -> float:
    """The share of right classes, for outputs that have their classes last."""
    return float(np.mean(model(x).argmax(-1) == y))


def error_after_training(model: nndsl.Model, split: Split) -> float:
    model.fit(split.x, split.y)
    return 1 - accuracy(model, split.held_x, split.held_y)


def nats_after_training(model: nndsl.Model, text: Array, held: Array) -> float:
    """Learns from pieces of 64 steps, and is judged on the held-out text in one run."""
    model.fit(text[: len(text) // 65 * 65].reshape(-1, 65))
    return model.loss(held[None])


def squared_error(found: Array, wanted: Array) -> float:
    return float(np.mean((found - wanted) ** 2, dtype=float))
