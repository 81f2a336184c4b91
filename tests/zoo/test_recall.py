"""The task of associative recall is what it says, and a matrix state learns it."""

import numpy as np

from benchmarks.zoo import matrix_states
from benchmarks.zoo.trial import Trial


def test_the_answers_are_the_values_that_their_keys_had():
    tokens, answers = matrix_states.associative_recall(np.random.default_rng(0), 20)
    for row, marked in zip(tokens, answers, strict=True):
        shown, asked = (dict(half) for half in row.reshape(2, -1, 2))
        assert shown == asked and len(shown) == matrix_states.PAIRS and list(shown) != list(asked)
        assert list(np.flatnonzero(marked)) == list(range(len(row) // 2 + 1, len(row), 2))


def test_one_layer_of_the_delta_rule_recalls():
    trial = Trial(validation=True, threads=1)
    assert matrix_states.recalled(trial, trial.compile("delta_net", width=32, heads=1, depth=1), 6000) > 0.95
