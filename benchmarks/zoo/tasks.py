"""Generated data. A task takes a random generator and a count, and gives inputs and targets."""

import itertools

import numpy as np
from numpy.random import Generator

from benchmarks.zoo.trial import Array

RING = 2 * np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(8) * np.pi / 4])
RING_DEVIATION = 0.05


def bit_rows(bits: int) -> Array:
    """Every row of that many bits, counting upwards."""
    return np.array(list(itertools.product([0.0, 1.0], repeat=bits)))


def sinc(x: Array) -> Array:
    return np.sinc(x / np.pi)


def noisy_sinc(random: Generator, count: int) -> tuple[Array, Array]:
    x = random.uniform(-10, 10, (count, 1))
    return x, sinc(x) + random.uniform(-0.2, 0.2, x.shape)


def noisy_wave(random: Generator, count: int) -> tuple[Array, Array]:
    x = random.uniform(-1, 1, (count, 1))
    return x, np.sin(3 * x) + random.normal(0, 0.05, x.shape)


def twist(random: Generator, count: int) -> tuple[Array, Array]:
    """Two halves of four numbers; each in turn is moved by a function of the other."""
    first, second = random.uniform(-2, 2, (2, count, 4))
    moved = first + np.sin(second[:, ::-1])
    return np.stack([first, second]), np.stack([moved, second + np.sin(moved[:, ::-1])])


def pattern_completion(random: Generator, count: int, bits: int = 50) -> tuple[Array, Array]:
    """Two patterns of -1 and 1, each for three steps and a blank one; then one of them, with half of its bits 0."""
    patterns = random.choice([-1.0, 1.0], (count, 2, bits))
    shown = (patterns[:, :, None] * np.array([1, 1, 1, 0])[:, None]).reshape(count, -1, bits)
    asked = patterns[np.arange(count), random.integers(2, size=count)]
    cue = asked * random.permuted(np.tile(np.arange(bits) % 2, (count, 1)), axis=1)
    return np.concatenate([shown, cue[:, None].repeat(3, 1)], 1), asked


def adding(random: Generator, count: int, steps: int) -> tuple[Array, Array]:
    """Each step has a number and a mark. The answer is the sum of the two marked numbers, one in each half."""
    numbers = random.random((count, steps))
    marks = np.zeros((count, steps))
    for half in np.array_split(np.arange(steps), 2):
        marks[np.arange(count), random.choice(half, count)] = 1
    return np.stack([numbers, marks], -1), (numbers * marks).sum(1, keepdims=True)


def tagging(random: Generator, count: int) -> tuple[Array, Array]:
    """Each of 20 symbols, from 0 to 3, is tagged with the larger of those three steps before and three steps after."""
    symbols = random.integers(4, size=(count, 20))
    padded = np.pad(symbols, [(0, 0), (3, 3)])
    return np.eye(4)[symbols], np.maximum(padded[:, :-6], padded[:, 6:])


def markov_walk(random: Generator, steps: int, states: int = 6) -> Array:
    transitions = random.dirichlet(np.ones(states), states).cumsum(1)
    walk = itertools.accumulate(random.random(steps), lambda at, draw: transitions[at].searchsorted(draw), initial=0)
    return np.array(list(walk))


def mackey_glass(random: Generator, count: int, steps: int) -> Array:
    """Series of (count, steps, 1) with a delay of 17, by Heun's method in tenths of a step, each from its own past."""
    fine = 10
    settling = 500
    delay = 17 * fine
    x = np.empty((delay + (settling + steps) * fine, count))
    x[: delay + 1] = random.uniform(0.5, 1.3, count)

    def slope(now: Array, then: Array) -> Array:
        return (0.2 * then / (1 + then**10) - 0.1 * now) / fine

    for t in range(delay, len(x) - 1):
        first = slope(x[t], x[t - delay])
        x[t + 1] = x[t] + (first + slope(x[t] + first, x[t + 1 - delay])) / 2
    return x[-steps * fine :: fine].T[..., None]


def spike_patterns(random: Generator, count: int) -> tuple[Array, Array]:
    """Ten patterns of 100 steps, with each spike moved by a deviation of 2 steps.

    Every pattern has five spikes on each of its 20 channels, so only their timing tells the patterns apart.
    """
    patterns = np.random.default_rng(0).uniform(0, 100, (10, 20, 5))
    classes = random.integers(10, size=count)
    times = random.normal(patterns[classes], 2).clip(0, 99).astype(int)
    spikes = np.zeros((count, 100, 20), np.float32)
    np.add.at(spikes, (np.arange(count)[:, None, None], times, np.arange(20)[:, None]), 1)
    return spikes, classes


def ring(random: Generator, count: int) -> Array:
    return random.normal(RING[random.integers(len(RING), size=count)], RING_DEVIATION)


def on_canvas(random: Generator, images: Array, height: int, width: int) -> Array:
    """Each image at a place of its own on a larger, blank one."""
    canvas = np.zeros((len(images), 1, height, width), np.float32)
    for blank, image in zip(canvas, images, strict=True):
        top = random.integers(height - 27)
        left = random.integers(width - 27)
        blank[:, top : top + 28, left : left + 28] = image
    return canvas


def nudged(x: Array, y: Array) -> tuple[Array, Array]:
    """The 8x8 digits, and each of them moved by one pixel in four directions."""
    padded = np.pad(x.reshape(-1, 8, 8), [(0, 0), (1, 1), (1, 1)])
    moved = [padded[:, top : top + 8, left : left + 8] for top, left in [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]]
    return np.concatenate(moved).reshape(-1, 64), np.tile(y, len(moved))


def four_bit_distribution() -> Array:
    """The probability of each of `bit_rows(4)`: the third bit is the XOR of the first two, and the fourth copies it.

    Each of the two holds nine times in ten. Weights between pairs of visible units cannot express the first.
    """
    a, b, c, d = bit_rows(4).T
    return np.where((a != b) == c, 0.9, 0.1) * np.where(c == d, 0.9, 0.1) / 4
