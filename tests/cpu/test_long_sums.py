"""A million equal terms: a plain float32 sum of them is off by a percent."""

import numpy as np
from numerics import assert_close

import nndsl

TERMS = 2**20


def compiled(statements):
    return nndsl.parse(f"network N {{ {statements} }}").compile()


def test_a_pool_over_a_large_image():
    assert_close(compiled("x: input[1, 1024, 1024] -[avgpool]-> y: output")(np.full((1, 1, 1024, 1024), 1.1)), [[1.1]])


def test_an_average_over_time():
    model, x = compiled("x: input[1] -[average]-> y: output"), np.full((1, TERMS, 1), 1.1)
    assert_close(model(x), [[1.1]])
    assert_close(model.stream().run(x)[:, -1], [[1.1]])


def test_a_gradient_over_many_rows():
    model = compiled("x: input[1] -[init=1]-> y: output[1]")
    gradients = model.gradients(np.full((TERMS, 1), 1.1), np.zeros((TERMS, 1)))[1]
    assert_close(gradients["x->y"], [[2 * 1.1**2]])
    assert_close(gradients["y.bias"], [2 * 1.1])


def test_a_stream_draws_anew_past_the_steps_that_float32_counts():
    stream = compiled("x: input[1] -[identity, delayed]-> y: output; z: noise[1] -[identity]-> y").stream()
    starts = [stream.run(np.zeros((1, TERMS, 1), np.float32))[0, :8, 0] for _ in range(18)]
    assert len(np.unique(starts)) == np.size(starts)
