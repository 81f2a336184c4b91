"""Symmetric networks, which run by settling."""

import numpy as np
from scipy.special import rel_entr, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nndsl
from benchmarks.zoo import tasks
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.judge import sample_figures
from benchmarks.zoo.measures import accuracy
from benchmarks.zoo.trial import Array, Trial


def hopfield(trial: Trial) -> list[Figure]:
    return [
        Figure("1,000 units, 120 patterns: overlap", recalled_overlap(trial, 1000, 120), "above", 0.95, ".3f"),
        Figure("200 patterns", recalled_overlap(trial, 1000, 200), "below", 0.6, ".3f"),
    ]


def boltzmann(trial: Trial) -> list[Figure]:
    model = trial.compile("boltzmann", size=4)
    states = tasks.bit_rows(4)
    given = tasks.four_bit_distribution()
    model.fit(trial.training_random().choice(states, 5000, p=given))
    learned = _enumerated(model)
    sampled = (model.sample(20_000, seed=trial.seed)[:, None] == states).all(2).mean(0)
    return [
        Figure("8 units: total variation, samples to enumeration", abs(sampled - learned).sum() / 2, "below", 0.02),
        Figure("divergence from a given distribution, in nats", rel_entr(given, learned).sum(), "below", 0.02),
    ]


def rbm(trial: Trial) -> list[Figure]:
    split = trial.digits()
    (x, y) = tasks.nudged(split.x, split.y)
    (held_x, held_y) = tasks.nudged(split.held_x, split.held_y)

    def score(features: Array, held_features: Array) -> float:
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        return float(classifier.fit(features, y).score(held_features, held_y))

    peer = BernoulliRBM(100, learning_rate=0.06, n_iter=20, random_state=trial.seed).fit(x)
    theirs = score(peer.transform(x), peer.transform(held_x))
    figures = [Figure("moved 8x8 digits: a logistic classifier, on pixels", score(x, held_x), style=".1%")]
    for persistent, what in [(False, "on 100 features"), (True, "on 100 features, by persistent chains")]:
        model = trial.compile("rbm", size=100, persistent=persistent)
        model.fit(x)
        ours = score(model(x, read="h")["h"], model(held_x, read="h")["h"])
        figures.append(Figure(what, ours, "at least", theirs, ".1%", "`BernoulliRBM`"))
    return figures


def deep_belief(trial: Trial) -> list[Figure]:
    model = trial.compile("deep_belief")
    split = trial.mnist()
    model.fit(split.x.reshape(-1, 784), split.y)
    return [
        Figure(
            "MNIST error", 1 - accuracy(model, split.held_x.reshape(-1, 784), split.held_y), "at most", 0.018, ".2%"
        ),
        *sample_figures(trial, "deep_belief", model.sample(1000, seed=trial.seed)),
    ]


def recalled_overlap(trial: Trial, units: int, count: int) -> float:
    """Stores random patterns, and settles from each with a tenth of its units flipped."""
    model = trial.compile("hopfield")
    random = trial.held_random()
    patterns = random.choice([-1, 1], (count, units))
    model.fit(patterns)
    flips = random.permuted(np.broadcast_to(np.where(np.arange(units) < units // 10, -1, 1), patterns.shape), axis=1)
    return float(np.mean(model(patterns * flips) * patterns))


def _enumerated(model: nndsl.Model) -> Array:
    """The probability of each visible state, from the weights alone."""
    weights = model.weights
    (v, h) = np.hsplit(tasks.bit_rows(8), 2)
    visible = v @ weights["v<->v"] / 2 + weights["v.bias"]
    hidden = h @ weights["h<->h"] / 2 + weights["h.bias"] + v @ weights["v<->h"].T
    return softmax((visible * v).sum(1) + (hidden * h).sum(1)).reshape(16, 16).sum(1)
