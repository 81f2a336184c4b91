"""The float32 series agree with the float64 reference over each function's whole range."""

import numpy as np
import pytest

import nndsl

EPSILON = float(np.finfo(np.float32).eps)
SIZES = np.geomspace(1e-30, 1e30, 3000)
EVERYWHERE = np.concatenate([-SIZES, np.linspace(-90, 90, 20001), np.linspace(-3, 3, 20001), SIZES])
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0]


def both(expression, x):
    network = nndsl.parse(
        f"function f(x) = {expression}\nnetwork N {{ x: input[{len(x)}] -[identity]-> y: output(f) }}"
    )
    x = np.float32(x)[None]
    with np.errstate(over="ignore"):
        return network.compile("cpu")(x)[0], network.compile("reference")(x)[0].astype(np.float32)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "softplus", "erf", "sqrt", "floor", "relu", "spike"])
def test_error_is_a_few_last_bits_of_the_result(name):
    found, wanted = both(f"{name}(x)", np.concatenate([EVERYWHERE, SPECIAL]))
    np.testing.assert_allclose(found, wanted, rtol=4 * EPSILON, atol=1e-37)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_large_angles_keep_their_accuracy(name):
    found, wanted = both(f"{name}(x)", np.concatenate([EVERYWHERE[np.abs(EVERYWHERE) < 2**24], SPECIAL]))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=2 * EPSILON)


@pytest.mark.parametrize("expression", ["x ^ 1.7", "x ^ -2.5", "x ^ 17", "x ^ 18", "x ^ 0", "2 ^ x", "x ^ x"])
def test_powers(expression):
    """A power is exp(y log x), so its error grows with that exponent, which is at most 40 here."""
    found, wanted = both(expression, np.concatenate([np.arange(-80, 81) / 8, [np.nan]]))
    np.testing.assert_allclose(found, wanted, rtol=64 * EPSILON, atol=1e-37)
