"""The statistics of a few rows never reach a batch norm's weights or its running averages."""

import numpy as np
import pytest

import nndsl

NORMED = """network N {
  x: input[4] -> h: hidden[16] -> n: batchnorm(relu) -> y: output[1]
  train backprop(optimizer=adam(0.01), epochs=200, batch=32, schedule=cosine)
}"""
X = np.random.default_rng(0).normal(size=(200, 4))
Y = X @ [[1.0], [-0.5], [0.5], [0.2]]


def error_after(rows, in_batches=False, **options):
    model, x, y = nndsl.parse(NORMED).compile(), X[:rows], Y[:rows]
    batches = [(x[first : first + 32], y[first : first + 32]) for first in range(0, rows, 32)]
    model.fit(*([batches] if in_batches else [x, y]), **options)
    return np.sqrt(np.mean((model(X[:64]) - Y[:64]) ** 2))


@pytest.mark.parametrize("in_batches", [False, True], ids=["array", "batches"])
@pytest.mark.parametrize("rows", [65, 66, 67, 97])
def test_a_few_rows_over_whole_batches_do_no_harm(rows, in_batches):
    assert error_after(rows, in_batches) < min(0.15, 2 * error_after(64, in_batches))


def test_the_rows_that_are_left_over_join_the_last_batch():
    model = nndsl.parse("network N { x: input[4] -> n: batchnorm -> y: output[1] }").compile()
    model.fit(X[:65], Y[:65], epochs=1, batch=32, shuffle=False)
    wanted = 0.9 * 0.1 * X[:32].mean(0) + 0.1 * X[32:65].mean(0)
    np.testing.assert_allclose(model.weights["n.mean"], wanted, atol=1e-6)


def test_steps_of_one_row_still_learn():
    assert error_after(64, batch=1, epochs=30) < 0.15


def test_a_single_image_has_statistics_of_its_own():
    model = nndsl.parse("network N { x: input[2, 10, 10] -> n: batchnorm -> y: output[1] }").compile()
    image = X[:50].reshape(1, 2, 10, 10)
    model.fit(image, Y[:1], epochs=1)
    np.testing.assert_allclose(model.weights["n.mean"], 0.1 * image.mean((0, 2, 3)), atol=1e-6)
