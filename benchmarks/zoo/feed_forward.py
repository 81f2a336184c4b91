"""Networks without memory that map rows of numbers to classes or to numbers."""

import warnings
from dataclasses import replace
from statistics import fmean

import numpy as np
from sklearn.svm import LinearSVC

import nndsl
from benchmarks.zoo import tasks
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.measures import error_after_training, squared_error
from benchmarks.zoo.trial import Split, Trial

BITS = tasks.bit_rows(2)
AND, OR, XOR = np.array([[0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 0]])


def perceptron(trial: Trial) -> list[Figure]:
    right = 0
    for truth in (AND, OR):
        model = trial.compile("perceptron")
        model.fit(BITS, truth[:, None])
        right += np.sum(model(BITS)[:, 0] == truth)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nndsl.NotConverged)
        trial.compile("perceptron").fit(BITS, XOR[:, None])
    said = sum(warning.category is nndsl.NotConverged for warning in caught)
    return [
        Figure("AND and OR: rows right", right, "at least", 8),
        Figure("XOR: warnings that it did not converge", said, "at least", 1),
    ]


def feed_forward(trial: Trial) -> list[Figure]:
    xor_error = error_after_training(trial.compile("feed_forward"), Split(BITS, XOR, BITS, XOR))
    error = error_after_training(trial.compile("feed_forward"), _penguins(trial))
    return [
        Figure("XOR: rows right", 4 * (1 - xor_error), "at least", 4),
        Figure("penguin species right", 1 - error, "at least", 0.96, ".1%"),
    ]


def deep_feed_forward(trial: Trial) -> list[Figure]:
    error = error_after_training(trial.compile("deep_feed_forward"), trial.mnist())
    return [Figure("MNIST error", error, "at most", 0.02, ".2%")]


def rbf(trial: Trial) -> list[Figure]:
    error = error_after_training(trial.compile("rbf", size=1000, gamma=0.02), trial.mnist())
    return [Figure("MNIST error, with 1,000 centres", error, "at most", 0.045, ".2%")]


def extreme_learning(trial: Trial) -> list[Figure]:
    model = trial.compile("extreme_learning", alpha=1e-6)
    split = trial.generated(tasks.noisy_sinc, 5000, 5000)
    model.fit(split.x, split.y)
    error = squared_error(model(split.held_x), tasks.sinc(split.held_x)) ** 0.5
    return [Figure("noisy sinc: RMSE from the clean curve", error, "below", 0.02, ".4f")]


def residual(trial: Trial, runs: int = 20) -> list[Figure]:
    """The plain network trains chaotically: its error moves by 9 points with the seed, and the mean of 20 by 2."""
    trials = [replace(trial, seed=trial.seed * runs + run) for run in range(runs)]
    split = trial.digits()
    skipping, plain = (
        fmean(error_after_training(each.compile("residual", network), split) for each in trials)
        for network in ("Residual", "Plain")
    )
    return [
        Figure("8x8 digits, 40 layers: mean error", skipping, "at most", 0.05, ".1%"),
        Figure("the same without the skips", plain, "above", 0.2, ".1%"),
    ]


def reversible(trial: Trial) -> list[Figure]:
    model = trial.compile("reversible")
    inverse = trial.compile("reversible", "Inverse")
    x, y, held_x, held_y = trial.generated(tasks.twist, 2000, 1000)
    model.fit({"x1": x[0], "x2": x[1]}, {"y1": y[0], "y2": y[1]})
    inverse.weights.update(model.weights)
    there = model({"x1": held_x[0], "x2": held_x[1]})
    back = inverse(there)
    left = squared_error(np.stack([there["y1"], there["y2"]]), held_y) / squared_error(held_x, held_y)
    return [
        Figure("largest error of the recovered input", abs([back["x1"], back["x2"]] - held_x).max(), "at most", 1e-4),
        Figure("squared error of the map, over that of doing nothing", left, "below", 0.05),
    ]


def bayesian(trial: Trial) -> list[Figure]:
    model = trial.compile("bayesian")
    split = trial.generated(tasks.noisy_wave, 200, 100)
    model.fit(split.x, split.y)
    outwards = np.sign(split.held_x)
    inside, near, far = (
        model(np.tile(split.held_x + distance * outwards, (200, 1))).reshape(200, -1, 1) for distance in (0, 1, 3)
    )
    spread_inside, spread_near, spread_far = (float(draws.std(0).mean()) for draws in (inside, near, far))
    return [
        Figure("noisy wave: RMSE of the mean", squared_error(inside.mean(0), split.held_y) ** 0.5, "below", 0.1, ".3f"),
        Figure("spread, 0 to 1 past the data", spread_near, "above", spread_inside, ".3f", "within it"),
        Figure("spread, 2 to 3 past the data", spread_far, "above", 2 * spread_inside, ".3f", "twice that"),
    ]


def support_vector(trial: Trial) -> list[Figure]:
    split = trial.digits()
    peer = LinearSVC(random_state=trial.seed).fit(split.x, split.y).score(split.held_x, split.held_y)
    right = 1 - error_after_training(trial.compile("support_vector"), split)
    return [Figure("8x8 digits right", right, "at least", peer - 0.01, ".1%", "`LinearSVC` less 1 point")]


def _penguins(trial: Trial) -> Split:
    """The four body measurements of the birds that have them, scaled by the training rows."""
    table = np.loadtxt(trial.file("penguins.csv"), str, delimiter=",", skiprows=1)
    table = table[table[:, 2] != "NA"]
    x, y, held_x, held_y = trial.shuffled(
        table[:, 2:6].astype(float), np.unique(table[:, 0], return_inverse=True)[1], 0.2
    )
    return Split((x - x.mean(0)) / x.std(0), y, (held_x - x.mean(0)) / x.std(0), held_y)
