"""Networks that choose which steps to read: by attention, or by the links of a tree."""

import numpy as np

from benchmarks.zoo.figures import Figure
from benchmarks.zoo.measures import nats_after_training
from benchmarks.zoo.trial import Array, Trial

FALSE, TRUE, NOT, AND, OR, XOR = range(6)
MOST_OPERATORS = 15
Node = tuple[int, int, int]
"""A symbol, and how many steps back its left and its right child are."""


def transformer(trial: Trial) -> list[Figure]:
    model = trial.compile("transformer")
    (text, held) = trial.shakespeare()
    nats = nats_after_training(model, text, held)
    stream = model.stream()
    start = held[None, :2000]
    gap = abs(np.stack([stream.step(token) for token in start.T], 1) - model(start)).max()
    return [
        Figure("Shakespeare: nats a character", nats, "at most", 1.9, ".3f"),
        Figure("2,000 streamed steps: largest gap to the whole run", gap, "below", 1e-4),
    ]


def recursive(trial: Trial) -> list[Figure]:
    right = unseen_trees_right(trial, 10_000, 2000)
    return [Figure(f"unseen Boolean trees of up to {MOST_OPERATORS} operators: right", right, "at least", 0.98, ".1%")]


def unseen_trees_right(trial: Trial, count: int, held_count: int) -> float:
    """The network learns from the value of each whole expression alone."""
    model = trial.compile("recursive")
    seen = _expressions(trial.training_random(), count, {})
    model.fit(*_arrays(seen))
    x, values, lengths = _arrays(_expressions(trial.held_random(), held_count, seen))
    return float(np.mean(model(x, lengths).argmax(1) == values))


def _expressions(
    random: np.random.Generator, count: int, seen: dict[tuple[Node, ...], bool]
) -> dict[tuple[Node, ...], bool]:
    """Different expressions with their values, none of them among those `seen`."""
    found: dict[tuple[Node, ...], bool] = {}
    while len(found) < count:
        nodes, value = _expression(random, int(random.integers(1, MOST_OPERATORS + 1)))
        if nodes not in seen:
            found[nodes] = value
    return found


def _expression(random: np.random.Generator, operators: int) -> tuple[tuple[Node, ...], bool]:
    """Its nodes, children first, and its value."""
    symbol = int(random.integers(NOT, XOR + 1) if operators else random.integers(NOT))
    if not operators:
        return ((symbol, 0, 0),), symbol == TRUE
    on_the_left = operators - 1 if symbol == NOT else int(random.integers(operators))
    left, a = _expression(random, on_the_left)
    if symbol == NOT:
        return (*left, (NOT, 1, 0)), not a
    right, b = _expression(random, operators - 1 - on_the_left)
    return (*left, *right, (symbol, len(right) + 1, 1)), {AND: a and b, OR: a or b, XOR: a != b}[symbol]


def _arrays(expressions: dict[tuple[Node, ...], bool]) -> tuple[dict[str, Array], Array, Array]:
    lengths = np.array([len(nodes) for nodes in expressions])
    padded = np.array([nodes + ((0, 0, 0),) * (lengths.max() - len(nodes)) for nodes in expressions])
    x = dict(zip(("symbol", "left", "right"), np.moveaxis(padded, 2, 0), strict=True))
    return x, np.array(list(expressions.values()), int), lengths
