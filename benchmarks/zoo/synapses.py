"""Networks whose arrows have synapses. Each is compared with its paper's equations, written as a NumPy loop."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.zoo import tasks
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.trial import Array, Trial

PERIOD = 300  # in steps, of the signal of `force`
STDP_STEPS = 1_000_000  # as in the spec


def oja(trial: Trial) -> list[Figure]:
    x = trial.digits().x
    x -= x.mean(0)
    model = trial.compile("oja")
    model.bind_shapes({"x": [64]})
    looped = np.float64(model.weights["x->y"][0])
    for pre in (row for _ in model.fit(x).loss for row in x):
        post = looped @ pre
        looped += 0.001 * post * (pre - post * looped)
    (w,) = model.weights["x->y"]
    cosine = abs(w @ np.linalg.eigh(x.T @ x)[1][:, -1]) / np.linalg.norm(w)
    return [
        Figure("8x8 digits: cosine with the first principal component", cosine, "above", 0.99, ".4f"),
        Figure("largest gap to the weights of a NumPy loop", np.abs(w - looped).max(), "below", 1e-4),
    ]


def force(trial: Trial) -> list[Figure]:
    model = trial.compile("force")
    start = dict(model.weights)
    epochs = len(model.fit().loss)
    found = model(steps=25 * PERIOD, read=["z", "wanted"])
    made, wanted = found["z"][0, -PERIOD:, 0], found["wanted"][0, :PERIOD, 0]
    error = min(np.mean((made - np.roll(wanted, lag)) ** 2) for lag in range(PERIOD)) ** 0.5 / wanted.std()
    looped = force_readout(start, np.tile(wanted, 5), epochs)
    gap = np.linalg.norm(model.weights["r->z"][0] - looped) / np.linalg.norm(looped)
    return [
        Figure(
            "the untrained reservoir: largest Lyapunov exponent, a step", lyapunov_exponent(start), "above", 0, ".2g"
        ),
        Figure("with learning off, NRMSE in the 25th period", error, "below", 0.05, ".3f"),
        Figure("relative gap to the readout of a NumPy loop", gap, "below", 0.01, ".2g"),
    ]


def reservoir_step(weights: Mapping[str, Any], r: Array, z: float) -> Array:
    return 0.9 * r + 0.1 * np.tanh(weights["r@1->r"] @ r + weights["z@1->r"][:, 0] * z + weights["r.bias"])


def lyapunov_exponent(weights: Mapping[str, Any], steps: int = 10_000) -> float:
    """By Benettin's method: a twin run is drawn back after each step. The first half lets both settle."""
    r = np.zeros(len(weights["r.bias"]))
    offset = r + 1e-8
    growths = []
    for _ in range(steps):
        r, twin = (reservoir_step(weights, state, 0) for state in (r, r + offset))
        growths.append(np.linalg.norm(twin - r) / np.linalg.norm(offset))
        offset = (twin - r) / growths[-1]
    return float(np.log(growths[steps // 2 :]).mean())


def force_readout(weights: Mapping[str, Any], signal: Array, epochs: int) -> Array:
    w = np.zeros(len(weights["r.bias"]))
    inverse = np.eye(len(w))
    for _ in range(epochs):
        r, z = np.zeros(len(w)), 0.0
        for target in signal:
            r = reservoir_step(weights, r, z)
            z = w @ r
            direction = inverse @ r
            gain = direction / (1 + r @ direction)
            inverse -= np.outer(gain, direction)
            w += (target - z) * gain
    return w


def competitive_stdp(trial: Trial) -> list[Figure]:
    """The weights start uniform, with a tenth of them in each tenth of their range."""
    model = trial.compile("competitive_stdp")
    model.fit()
    weights = model.weights["excitatory->neuron.excite"], song_weights(trial.training_random(), STDP_STEPS)
    found, looped = (np.histogram(w, 10, (0, 1))[0] / w.size for w in weights)
    return [
        Figure("weights in the lowest tenth of their range", found[0], "above", 0.3, ".1%"),
        Figure("in the highest tenth", found[-1], "above", 0.15, ".1%"),
        Figure("in the fullest of the six middle tenths", found[2:-2].max(), "below", 0.05, ".1%"),
        Figure("largest gap in any tenth to a NumPy loop", np.abs(found - looped).max(), "below", 0.05, ".1%"),
    ]


def song_weights(random: Generator, steps: int) -> Array:
    """Event by event, with spikes of its own. Each source's trace is brought up to date from its last spike."""
    w = random.uniform(size=1000)
    before, last = np.zeros((2, 1000))
    after = excitation = inhibition = 0.0
    v = -70.0
    spikes = poisson_spikes(random, 1000, 0.015)
    for step, fired, inhibitory in zip(range(steps), spikes, random.binomial(200, 0.01, steps).tolist(), strict=False):
        v += ((-70 - v) * (1 + inhibition) - v * excitation) / 20
        excitation = np.exp(-1 / 5) * excitation + 0.015 * w[fired].sum()
        inhibition = np.exp(-1 / 5) * inhibition + 0.05 * inhibitory
        before[fired] = before[fired] * np.exp((last[fired] - step) / 20) + 1
        last[fired] = step
        after = np.exp(-1 / 20) * after + (v > -54)
        w[fired] -= 0.00525 * after
        if v > -54:
            v = -60.0
            w = (w + 0.005 * before * np.exp((last - step) / 20)).clip(0, 1)
        else:
            w[fired] = np.maximum(w[fired], 0)
    return w


def poisson_spikes(random: Generator, units: int, chance: float, block: int = 1000) -> Iterator[Array]:
    """The units that fire, step after step. They are drawn a `block` of steps at a time."""
    while True:
        places = np.sort(random.choice(block * units, random.binomial(block * units, chance), replace=False))
        yield from np.split(places % units, places.searchsorted(np.arange(1, block) * units))


def plastic(trial: Trial) -> list[Figure]:
    x, y, held_x, held_y = trial.generated(tasks.pattern_completion, 4000, 500)
    model, control = trial.compile("plastic"), trial.compile("plastic", gain=0)
    errors = []
    for each in model, control:
        each.fit(x, y)
        errors.append((np.sign(each(held_x)) != held_y)[held_x[:, -1] == 0].mean())
    gap = np.abs(model(held_x) - recalled(model.weights, held_x)).max()
    return [
        Figure("two new patterns of 50 bits: hidden bits recalled wrongly", errors[0], "below", 0.05, ".1%"),
        Figure("the same network with no plasticity", errors[1], "above", 0.2, ".1%"),
        Figure("largest gap to the answers of a NumPy loop", gap, "below", 0.001, ".2g"),
    ]


def recalled(weights: Mapping[str, Any], x: Array) -> Array:
    """As the paper has it: a fixed weight, plus a coefficient times the Hebbian trace."""
    fixed, heed, rate = (np.float64(weights[f"h@1->h.x{part}"]) for part in ("", ".heed", ".rate"))
    pre = np.zeros(x[:, 0].shape)
    trace = np.zeros((len(x), *fixed.shape))
    for shown in x.swapaxes(0, 1):
        post = np.where(shown == 0, np.tanh(np.einsum("bij,bj->bi", fixed + heed * trace, pre)), shown)
        trace = (1 - rate) * trace + rate * post[:, :, None] * pre[:, None]
        pre = post
    return pre
