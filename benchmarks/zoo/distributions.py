"""Networks that learn where their data lies: by counting, by competing, or by spreading a map over it."""

from dataclasses import replace

import numpy as np
from minisom import MiniSom
from scipy.spatial.distance import cdist

from benchmarks.zoo import tasks
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.trial import Array, Trial


def markov_chain(trial: Trial) -> list[Figure]:
    model = trial.compile("markov_chain")
    walk = tasks.markov_walk(trial.training_random(), 20_000)[None]
    model.fit(walk)
    counted = _transitions(walk)
    states = np.unique(walk)[:, None]
    learned = model(states)[:, 0]
    sampled = _transitions(model.generate(states, 50_000, seed=trial.seed))
    return [
        Figure("transitions: largest gap to the counted frequencies", abs(learned - counted).max(), "below", 1e-6),
        Figure("the same gap in 300,000 sampled steps", abs(sampled - counted).max(), "below", 0.02),
    ]


def adversarial(trial: Trial) -> list[Figure]:
    model = trial.compile("adversarial")
    model.fit(tasks.ring(trial.training_random(), 10_000))
    near = cdist(model.sample(10_000, seed=trial.seed), tasks.RING) < 3 * tasks.RING_DEVIATION
    return [
        Figure("ring of Gaussians: modes with 5% of the samples", np.sum(near.mean(0) >= 0.05), "at least", 8),
        Figure("samples within three deviations of a mode", near.any(1).mean(), "at least", 0.75, ".1%"),
    ]


def kohonen(trial: Trial) -> list[Figure]:
    """The mean of five maps on each side, since one map's topographic error is a count of a few images."""
    (x, _, held, _) = trial.digits()
    ours = []
    theirs = []
    for seed in range(5 * trial.seed, 5 * trial.seed + 5):
        model = replace(trial, seed=seed).compile("kohonen", rows=10, columns=10)
        model.fit(x)
        ours.append(map_errors(model(held)))
        peer = MiniSom(10, 10, x.shape[1], sigma=3, learning_rate=0.2, random_seed=seed)
        peer.train(x, 20 * len(x), random_order=True)
        theirs.append((peer.quantization_error(held), peer.topographic_error(held)))
    quantization, topographic = zip(np.mean(ours, 0), np.mean(theirs, 0), strict=True)
    return [
        Figure("8x8 digits: quantization error", quantization[0], "at most", quantization[1], ".3f", "MiniSom"),
        Figure("topographic error", topographic[0], "at most", topographic[1], ".1%", "MiniSom"),
    ]


def map_errors(distances: Array) -> tuple[float, float]:
    """The mean distance to the nearest unit, and how often the second nearest is not among its eight neighbours."""
    flat = distances.reshape(len(distances), -1)
    winner, second = np.stack(np.unravel_index(flat.argsort(1)[:, :2], distances.shape[1:])).T
    return np.sqrt(flat.min(1)).mean(), np.mean(abs(winner - second).max(1) > 1)


def _transitions(walks: Array) -> Array:
    counts = np.zeros((walks.max() + 1,) * 2)
    np.add.at(counts, (walks[:, :-1], walks[:, 1:]), 1)
    return counts / counts.sum(1, keepdims=True)
