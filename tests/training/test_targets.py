"""Whether an `auto` output learns classes or a quantity."""

import numpy as np
import pandas as pd
import pytest
from numerics import normal
from sklearn.datasets import load_diabetes, load_digits, load_iris, make_classification

import nndsl

X = normal(600, 4)
SIGNAL = X @ [0.3, -0.2, 0.1, 0]
RANDOM = np.random.default_rng(0)
RANKS = (SIGNAL + normal(600, seed=1) / 4).argsort().argsort()


def is_regression(x, y):
    model = nndsl.load("feed_forward").compile("reference")
    for _ in range(2):  # the second time, the output is decided already
        model.fit(x, y, epochs=1, batch=len(x))
    return model.spec.graph.outputs[0].cell.final_function != "softmax"


@pytest.mark.parametrize(
    ("x", "y", "wanted"),
    [
        (X, RANDOM.poisson(np.exp(0.5 + SIGNAL)), True),
        (X, np.array([199, 249, 299, 349, 449, 549, 649, 799])[RANKS // 75], True),
        (X, RANKS // 20 + 1, True),
        (*load_diabetes(return_X_y=True), True),
        (X, RANKS // 120 + 1, False),
        (X, RANDOM.permutation(8)[RANKS // 75], False),
        (X, RANDOM.integers(8, size=600), False),
        (*load_iris(return_X_y=True), False),
        (*load_digits(return_X_y=True), False),
        (*make_classification(600, 8, n_informative=5, n_classes=7, random_state=0), False),
    ],
    ids=["counts", "prices", "days", "diabetes", "ratings", "codes", "noise", "iris", "digits", "clusters"],
)
def test_a_column_of_whole_numbers(x, y, wanted):
    assert is_regression(pd.DataFrame(x).add_prefix("x").assign(y=y), "y") == wanted


@pytest.mark.parametrize(
    ("y", "wanted"),
    [(20_000 + 7 * RANKS, True), (60 + RANKS // 3, True), (RANKS // 20, False), (RANDOM.geometric(0.2, 600), False)],
    ids=["prices", "from 60", "even classes", "a long tail of classes"],
)
def test_an_array_of_integers(y, wanted):
    assert is_regression(X, y) == wanted
