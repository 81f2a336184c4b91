"""Kernels work in whole vectors, yet must touch no byte outside the caller's arrays."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl


def beside_a_forbidden_page(values, at_end):
    pages = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    everything = np.frombuffer(pages, np.float32)
    for offset in (0, 2 * mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(everything.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    page = everything.reshape(3, -1)[1]
    array = (page[-values.size :] if at_end else page[: values.size]).reshape(values.shape)
    array[:] = values
    return array


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(
    ("statements", "shape"),
    [
        ("x: input[1] -> y: output[1]", (3, 1)),
        ("x: input[17] -[identity]-> y: output", (3, 17)),
        ("x: input[3, 5, 7] -[conv(3, padding=2)]-> y: output[2]", (2, 3, 5, 7)),
        ("x: input[1, 19] -[conv(3, padding=1)]-> y: output[2]", (2, 1, 19)),
        ("x: input[5] -[delayed(2)]-> y: output[3]", (2, 4, 5)),
    ],
)
def test_reads_stay_inside_the_input(statements, shape, at_end):
    network, x = nndsl.parse(f"network N {{ {statements} }}"), beside_a_forbidden_page(normal(*shape), at_end)
    assert_close(network.compile()(x), network.compile("reference")(x))


def test_what_one_call_leaves_in_scratch_memory_never_reaches_the_next():
    text = "network N { x: input[5] -> h: gru[19] -> n: layernorm -> y: output[3](softmax); x -[delayed(2)]-> y }"
    model, x = nndsl.parse(text).compile(), normal(7, 6, 5)
    wanted = model(x)
    assert np.isnan(model(np.full((9, 8, 5), np.nan))).all()
    np.testing.assert_array_equal(model(x), wanted)


def test_the_callers_rounding_mode_is_restored():
    nndsl.parse("network N { x: input[1] -> y: output[1] }").compile()(np.ones((1, 1)))
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize(("x", "weight"), [(1e-30, 1e-10), (1e-40, 1e10)], ids=["result", "operand"])
def test_denormals_are_flushed_to_zero(x, weight):
    model = nndsl.parse("network N { x: input[1] -> y: output[1] }").compile()
    model.weights["x->y"] = [[weight]]
    rows = np.array([[x], [1]], np.float32)
    assert (rows * np.float32(weight)).all()
    np.testing.assert_array_equal(model(rows), np.array([[0], [weight]], np.float32))
