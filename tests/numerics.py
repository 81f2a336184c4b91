"""Seeded data, and comparisons whose tolerance follows from the type of the result."""

import ml_dtypes
import numpy as np

# Rounding grows with the root of the number of terms (up to 1e4) and with depth: a thousand roundings' worth.
ROUNDINGS = 1000


def normal(*shape, seed=0):
    """Exact in float32, so that every target gets the same numbers."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(float)


def rounded(values, precision, block=None):
    """In int8, each `block` of a row, or else each row, has a scale. Ties are broken in float32, as kernels do."""
    if precision == "bfloat16":
        return values.astype(ml_dtypes.bfloat16).astype(float)
    parts = np.split(values.astype(np.float32), range(block or 2**31, values.shape[1], block or 1), 1)
    peaks = [np.abs(part).max(1, keepdims=True) for part in parts]
    return np.hstack(
        [np.round(x * (127 / peak).astype(float)) * peak / 127 for x, peak in zip(parts, peaks, strict=True)]
    )


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def dense(weight):
    return weight.toarray() if hasattr(weight, "toarray") else np.asarray(weight)


def copied(weights):
    return {key: dense(weight) for key, weight in weights.items()}


def changed(weights, before):
    return {key for key, weight in weights.items() if not np.array_equal(dense(weight), before[key])}


def precision_of(dtype):
    return ROUNDINGS * float(np.finfo(dtype).eps) / 2


def assert_close(found, wanted, name="", *, dtype=None, floor=0.0):
    """To within rounding at the size of the largest value, or of `floor` if that is larger.

    Only a result whose terms cancel needs a `floor`: the size of those terms, whose rounding it keeps.
    """
    found, wanted = dense(found), dense(wanted)
    assert found.shape == wanted.shape, name
    tolerance = precision_of(dtype or found.dtype) * np.abs(wanted).max(initial=floor)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, equal_nan=False, err_msg=name)


def assert_same_gradients(found, wanted):
    """A gradient that cancels, as a bias's does before a norm, keeps the rounding of its terms: hence the floor."""
    assert found.keys() == wanted.keys()
    floor = max(np.abs(dense(gradient)).max() for gradient in wanted.values()) / 10
    for key, gradient in wanted.items():
        assert_close(found[key], gradient, key, floor=floor)
