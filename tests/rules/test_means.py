"""The mean of a random hidden unit is its chance of firing, however the draw is written."""

import numpy as np
import pytest
from numerics import assert_close, sigmoid
from scipy.stats import norm


@pytest.mark.parametrize(
    ("equations", "mean"),
    [
        ("out = bernoulli(sigmoid(x))", sigmoid),
        ("out = uniform() < sigmoid(x)", sigmoid),
        ("out = fires; fires = p >= u; u = uniform(); p = sigmoid(x)", sigmoid),
        ("out = 2 * uniform() - 1 < x", lambda x: np.clip((x + 1) / 2, 0, 1)),
        ("out = step(x + 2 * normal())", lambda x: norm.cdf(x / 2)),
        ("out = sign(x - normal() / 2)", lambda x: 2 * norm.cdf(2 * x) - 1),
        ("out = spike(x + normal())", norm.cdf),
        ("out = x + normal()", lambda x: x),
    ],
)
def test_the_mean_of_a_hidden_layer(build, equations, mean):
    model = build("v: backfed[3] <-> h: random_unit[4]; train cd", f"cell random_unit {{ ports x; {equations} }}")
    v = np.array([[1, 0, 1], [0, 1, 1]])
    assert_close(model(v, read="h")["h"], mean(v @ model.weights["v<->h"].T.astype(float)))
