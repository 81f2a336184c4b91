"""A copy of a stream goes on as the original does, and apart from it."""

import copy
import pickle

import numpy as np
import pytest
from processes import output_of, start

import nndsl
from nndsl import ZooError

COPIES = {"copy": copy.copy, "deepcopy": copy.deepcopy, "pickle": lambda stream: pickle.loads(pickle.dumps(stream))}
NETWORKS = {
    "cells": ("x: input[3] -> a: lstm[5] -> b: gru[5] -> y: output[2]; x -[delayed(3)]-> y", (3,)),
    "attention": ("x: input[3] -> h: recurrent[4] -[attention(heads=2, causal=true)]-> y: output[4]", (3,)),
    "noise": ("x: input[3] -> g: gaussian[3] -> h: recurrent[4] -> y: output[2]", (3,)),
    "open size": ("x: input[1, ?] -[conv(3)]-> k: kernel[2] -[avgpool]-> p: pool -> h: gru[3] -> y: output[2]", (1, 7)),
}


def check_copy(how, network, target, before, after=4):
    statements, sizes = NETWORKS[network]
    model = nndsl.parse(f"network N {{ {statements} }}").compile(target)
    x = np.random.default_rng(0).normal(size=(2, before + after, *sizes))
    stream = model.stream()
    for step in range(min(before, 3)):
        stream.step(x[:, step])
    if before > 3:
        stream.run(x[:, 3:before])
    twin, spoiled = COPIES[how](stream), COPIES[how](stream)
    spoiled.run(-x)
    found = np.stack([twin.step(x[:, step]) for step in range(before, before + after)], 1)
    np.testing.assert_allclose(found, stream.run(x[:, before:]), atol=1e-5)
    if network != "noise":
        np.testing.assert_allclose(found, model(x)[:, before:], atol=1e-5)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_goes_on_from_the_same_state(how, network, target):
    check_copy(how, network, target, before=5)


@pytest.mark.parametrize("before", [0, 254, 300])
def test_before_the_first_step_and_while_the_state_grows(before, target):
    check_copy("pickle", "attention", target, before)


def test_only_a_shallow_copy_follows_the_weights(build):
    model, x = build("x: input[1] -> h: recurrent[2] -> y: output[1]"), np.ones((1, 1))
    (stream := model.stream()).step(x)
    shallow, deep = copy.copy(stream), copy.deepcopy(stream)
    model.weights["y.bias"] = model.weights["y.bias"] + 1
    np.testing.assert_allclose(shallow.step(x), deep.step(x) + 1, atol=1e-6)


def test_another_process_goes_on_from_a_pickle(target, tmp_path):
    model = nndsl.parse(f"network N {{ {NETWORKS['cells'][0]} }}").compile(target)
    x = np.random.default_rng(0).normal(size=(2, 8, 3))
    (stream := model.stream(read="y")).run(x[:, :5])
    (tmp_path / "stream").write_bytes(pickle.dumps((stream, x[:, 5:], model(x)[:, 5:])))
    script = "import pickle, sys; s, x, y = pickle.load(open(sys.argv[1], 'rb')); print(abs(s.run(x)['y'] - y).max())"
    assert float(output_of(start("-c", script, tmp_path / "stream", PYTHONHASHSEED=1))) < 1e-5


def test_a_state_in_another_layout_is_refused():
    (stream := nndsl.parse("network N { x: input[1] -> h: lstm[2] -> y: output[1] }").compile().stream()).step([[1]])
    kind, arguments, state = stream.__reduce__()
    state[-1].offsets = [2 * offset for offset in state[-1].offsets]
    with pytest.raises(ZooError, match="saved by other kernels"):
        kind(*arguments).__setstate__(state)
