"""`stream.state` has what the next step reads of the past, and can be set."""

import pickle

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl import ZooError

TEXT = """
cell tally {
  axes a = 17, b = 2
  ports p[a], q[b]
  start memory = 5
  memory[a, b] = memory@1 / 2 + p * q
  out[a] = sum(memory * (b + 1), b)
}
network N {
  x: input[2, 3] -> h: tally -> y: output[2]
  x -[delayed(3)]-> y
  x -[delayed]-> y
}"""


def check_state(target):
    model, x = nndsl.parse(TEXT).compile(target, threads=1), normal(2, 6, 2, 3)
    reference = nndsl.parse(TEXT).compile("reference")
    whole = reference(x, read=["h.memory", "y"])
    stream = model.stream()
    stream.run(x[:, :2])
    assert_close(stream.state["x.out"], np.concatenate([0 * x[:, :1], x[:, :2]], 1))
    stream.run(x[:, 2:5])
    assert set(stream.state) == {"h.memory", "x.out"}
    assert_close(stream.state["h.memory"], whole["h.memory"][:, 4])
    assert_close(stream.state["x.out"], x[:, 2:5])
    fresh, other = model.stream(), model.stream()
    other.run(-x[:, :3])
    for each in (fresh, other):
        each.state.update(stream.state)
        assert_close(pickle.loads(pickle.dumps(each)).step(x[:, 5]), whole["y"][:, 5])
    fresh.step(x[:, 5])
    assert_close(fresh.state["x.out"], x[:, 3:])


def test_a_state_is_read_and_moved_to_other_streams(target):
    check_state(target)


def test_an_initial_state_for_an_lstm_and_a_cache_that_stays():
    text = "network N { x: input[2] -> h: lstm[3] -[attention(1, causal=true)]-> y: output[3] }"
    model, x = nndsl.parse(text).compile("reference"), normal(1, 3, 2)
    whole = model(x, read=["h", "h.c", "y"])
    stream = model.stream(read=["h", "y"])
    stream.state["h.c"], stream.state["h.out"] = whole["h.c"][:, 0], whole["h"][:, 0]
    assert_close(stream.run(x[:, 1:])["h"], whole["h"][:, 1:])
    stream.reset()
    assert not stream.state
    stream.run(x[:, :2])
    stream.state.update(stream.state)
    assert_close(stream.step(x[:, 2])["y"], whole["y"][:, 2])


def test_mistakes():
    stream = nndsl.parse(TEXT).compile("reference").stream()
    with pytest.raises(ZooError, match=r"unknown state `h.memry`(.|\n)*h.memory"):
        stream.state["h.memry"] = 0
    with pytest.raises(ZooError, match=r"`x.out` must have the shape \(1, 3, 2, 3\), not \(1, 2, 3\)"):
        stream.state["x.out"] = normal(1, 2, 3)
    stream.state["h.memory"] = normal(2, 34)
    with pytest.raises(ZooError, match=r"`h.memory` must have the shape \(1, 34\)"):
        stream.step(normal(1, 2, 3))
    stream.step(normal(2, 2, 3))
    with pytest.raises(ZooError, match="reaches 3 steps back, and fewer have run"):
        stream.state["x.out"] = normal(2, 3, 2, 3)
