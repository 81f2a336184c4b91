"""Networks that read or draw images."""

import numpy as np

from benchmarks.zoo import tasks
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.judge import judge, sample_figures
from benchmarks.zoo.measures import accuracy, error_after_training
from benchmarks.zoo.trial import Trial


def lenet(trial: Trial) -> list[Figure]:
    return [Figure("MNIST error", error_after_training(trial.compile("lenet"), trial.mnist()), "at most", 0.011, ".2%")]


def deep_convolutional(trial: Trial) -> list[Figure]:
    error = error_after_training(trial.compile("deep_convolutional"), trial.fashion_mnist())
    return [Figure("Fashion-MNIST right", 1 - error, "at least", 0.91, ".2%")]


def fully_convolutional(trial: Trial) -> list[Figure]:
    model = trial.compile("fully_convolutional")
    split = trial.mnist()
    error = error_after_training(model, split)
    larger = tasks.on_canvas(trial.held_random(), split.held_x, 40, 56)
    return [
        Figure("MNIST right, at 28x28", 1 - error, "at least", 0.95, ".2%"),
        Figure("the same model, anywhere on 40x56", accuracy(model, larger, split.held_y), "at least", 0.95, ".2%"),
    ]


def deconvolutional(trial: Trial) -> list[Figure]:
    model = trial.compile("deconvolutional")
    split = trial.mnist()
    digits = np.arange(10)
    model.fit(split.y, split.x)
    drawn = model(digits)
    trial.show("deconvolutional", drawn)
    return [Figure("digits that `lenet` reads as asked", 10 * accuracy(judge(trial), drawn, digits), "at least", 10)]


def inverse_graphics(trial: Trial) -> list[Figure]:
    model = trial.compile("inverse_graphics")
    split = trial.mnist()
    model.fit(split.x)
    copies = model(split.held_x)
    trial.show("inverse_graphics_copies", split.held_x, copies)
    return [
        Figure("copies that `lenet` reads right", accuracy(judge(trial), copies, split.held_y), "at least", 0.9, ".1%"),
        *sample_figures(trial, "inverse_graphics", model.sample(1000, seed=trial.seed)),
    ]
