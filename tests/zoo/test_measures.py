"""What the table measures is what it says: each number is worked out again by other means."""

import numpy as np
import pytest
from minisom import MiniSom
from reservoirpy.nodes import Reservoir, Ridge
from scipy.special import expit, log_expit

from benchmarks.zoo import tasks
from benchmarks.zoo.distributions import map_errors
from benchmarks.zoo.trial import Trial

TRIAL = Trial(validation=True, threads=1)


def test_the_echo_state_network_learns_and_runs_free_as_reservoirpy_does():
    series = tasks.mackey_glass(TRIAL.training_random(), 1, 600) - 1
    model = TRIAL.compile("echo_state", size=100, rate=0.5, alpha=1e-3, washout=50)
    model.fit(series)
    feed, loop, bias = (model.weights[key].astype(float) for key in ("u->r", "r@1->r", "r.bias"))
    peer = Reservoir(lr=0.5, Win=feed, W=loop, bias=bias) >> Ridge(1e-3)
    peer.fit(series[0, :-1], series[0, 1:], warmup=50)
    free = [series[0, -1]]
    for _ in range(20):
        free.append(peer.step(free[-1]))
    np.testing.assert_allclose(model.generate(series, 20)[0], free[1:], atol=1e-3)


def test_the_liquid_fires_as_plain_numpy_says():
    spikes, _ = tasks.spike_patterns(TRIAL.training_random(), 4)
    model = TRIAL.compile("liquid_state", dtype="float64")
    model.bind_shapes({"spikes": [20], "y": [10]})
    feed, loop = (model.weights[key].toarray() for key in ("spikes->liquid", "liquid@1->liquid"))
    potential, fired = 0, [np.zeros((len(spikes), len(loop)))]
    for arriving in spikes.swapaxes(0, 1):
        potential = 0.9 * potential * (1 - fired[-1]) + arriving @ feed.T + fired[-1] @ loop.T
        fired.append(potential > 1)
    assert 0.01 < np.mean(fired) < 0.5
    np.testing.assert_allclose(model(spikes, read="rates")["rates"], np.mean(fired[1:], 0), atol=1e-9)


def test_the_variational_autoencoders_loss_is_its_evidence_bound():
    x = np.float32(TRIAL.digits().x > 0.5)
    model = TRIAL.compile("variational_autoencoder", width=32, size=4)
    model.fit(x, epochs=40)
    x, weights = np.tile(x, (20, 1)), model.weights

    def dense(values, source, target):
        return values @ weights[f"{source}->{target}"].T + weights[f"{target}.bias"]

    mean, log_variance = np.hsplit(dense(dense(x, "x", "encoder").clip(0), "encoder", "z"), 2)
    draws = np.random.default_rng(0).normal(size=mean.shape)
    z = mean + np.exp(log_variance / 2) * draws
    logits = dense(dense(z, "z", "decoder").clip(0), "decoder", "copy")
    log_likelihood = log_expit(np.where(x, logits, -logits)).sum(1)
    log_prior_over_posterior = (draws**2 + log_variance - z**2).sum(1) / 2
    assert -model.loss(x) == pytest.approx(np.mean(log_likelihood + log_prior_over_posterior), abs=0.1)
    from_prior = expit(dense(dense(draws, "z", "decoder").clip(0), "decoder", "copy"))
    np.testing.assert_allclose(np.cov(model.sample(len(x), seed=0).T), np.cov(from_prior.T), atol=0.01)


def test_the_errors_of_a_map_are_those_that_minisom_finds():
    x, _, held, _ = TRIAL.digits()
    model, peer = TRIAL.compile("kohonen", rows=6, columns=9, radius=0.4), MiniSom(6, 9, 64)
    model.fit(x, epochs=3)
    peer.get_weights()[:] = model.weights["x->map"].reshape(6, 9, 64)
    assert peer.topographic_error(held) > 0.02
    assert map_errors(model(held)) == pytest.approx((peer.quantization_error(held), peer.topographic_error(held)), 1e-5)


def test_the_series_obeys_the_mackey_glass_equation():
    x = tasks.mackey_glass(TRIAL.training_random(), 1, 500).ravel()
    slope = 0.2 * x[:-17] / (1 + x[:-17] ** 10) - 0.1 * x[17:]
    by_simpson = (slope[:-2] + 4 * slope[1:-1] + slope[2:]) / 3
    np.testing.assert_allclose(x[19:] - x[17:-2], by_simpson, atol=2e-4)
    assert x.std() > 0.2


def test_spike_counts_say_nothing_of_the_pattern():
    spikes, classes = tasks.spike_patterns(TRIAL.training_random(), 200)
    assert len(set(classes)) == 10 and (spikes.sum(1) == 5).all()
