"""Networks that learn to use an external memory, on the tasks of Graves, Wayne and Danihelka (2014)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import nndsl
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.trial import Array, Trial


class Episodes(NamedTuple):
    """Padded sequences of bits. `asked` is (batch, time), and marks the steps at which an answer is due."""

    x: Array
    y: Array
    lengths: Array
    asked: Array


def neural_turing_machine(trial: Trial, longest: int = 20, count: int = 20_000) -> list[Figure]:
    """The LSTM alone has more weights than the machine, and the same examples and `train` line."""
    random, held = trial.training_random(), trial.held_random()
    lessons = copying(random, random.integers(1, longest + 1, count))
    machine = _trained(trial.compile("neural_turing_machine"), lessons)
    plain = _trained(replace(trial, params={}).compile("neural_turing_machine", "Plain"), lessons)
    usual, longer = copying(held, held.integers(1, longest + 1, 1000)), copying(held, np.full(1000, 2 * longest))
    return [
        Figure(f"copying 1 to {longest} vectors: wrong bits", _wrong(machine, usual).mean(), "below", 0.01, ".2%"),
        Figure("an LSTM alone", _wrong(plain, usual).mean(), style=".2%"),
        Figure(
            f"{2 * longest} vectors, twice the longest in training",
            _wrong(machine, longer).mean(),
            "below",
            _wrong(plain, longer).mean() / 4,
            ".2%",
            "a quarter of the LSTM's",
        ),
    ]


def differentiable_neural_computer(trial: Trial, most: int = 6, count: int = 20_000) -> list[Figure]:
    """An answer counts only if all 18 bits of the item are right."""
    random, held = trial.training_random(), trial.held_random()
    lessons = recall(random, random.integers(2, most + 1, count))
    computer = _trained(trial.compile("differentiable_neural_computer"), lessons)
    right = 1 - _wrong(computer, recall(held, np.full(1000, most))).reshape(1000, -1).any(1).mean()
    return [Figure(f"associative recall among {most} items: whole items right", right, "at least", 0.95, ".1%")]


def copying(random: Generator, sizes: Array, bits: int = 8) -> Episodes:
    """For each size, that many random vectors and then a mark. The answer is the vectors again, with no more input."""
    episodes = _blank(2 * sizes + 1, sizes, bits, marks=1)
    for x, y, size in zip(episodes.x, episodes.y, sizes, strict=True):
        x[:size, :bits] = y[size + 1 : 2 * size + 1] = random.integers(2, size=(size, bits))
        x[size, bits] = 1
    return episodes


def recall(random: Generator, sizes: Array, bits: int = 6, vectors: int = 3) -> Episodes:
    """For each size, that many items, each after a mark; then one of them again, between marks of another kind.

    An item is a few random vectors. The answer is the item that followed the repeated one.
    """
    span = vectors + 1
    episodes = _blank(span * (sizes + 2), np.full(len(sizes), vectors), bits, marks=2)
    for x, y, size in zip(episodes.x, episodes.y, sizes, strict=True):
        items = random.integers(2, size=(size, vectors, bits))
        query = random.integers(size - 1)
        shown, answers = x.reshape(-1, span, bits + 2), y.reshape(-1, span, bits)
        shown[:size, 0, bits] = shown[size : size + 2, 0, bits + 1] = 1
        shown[:size, 1:, :bits] = items
        shown[size, 1:, :bits], answers[size + 1, 1:] = items[query : query + 2]
    return episodes


def _blank(lengths: Array, answers: Array, bits: int, marks: int) -> Episodes:
    """Zeros, in rows that each end with their number of steps to answer."""
    left = lengths[:, None] - np.arange(lengths.max())
    x, y = (np.zeros((*left.shape, channels), np.float32) for channels in (bits + marks, bits))
    return Episodes(x, y, lengths, (left > 0) & (left <= answers[:, None]))


def _trained(model: nndsl.Model, episodes: Episodes) -> nndsl.Model:
    model.fit(episodes.x, episodes.y, episodes.lengths, sample_weight=episodes.asked)
    return model


def _wrong(model: nndsl.Model, episodes: Episodes) -> Array:
    """Which bits are wrong, as (steps that are asked, bits)."""
    return ((model(episodes.x, episodes.lengths) > 0.5) != episodes.y)[episodes.asked]
