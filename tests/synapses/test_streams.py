"""A stream keeps a synapse's values as its state."""

import copy
import pickle
from itertools import product

import numpy as np
from exported import nudged
from numerics import assert_close, dense, normal
from plastic import NETWORKS, NO_STREAM, ROWS, STEPS, case, model_of, network
from sampling import cases

import nndsl

STREAMING = [name for name in NETWORKS if name not in NO_STREAM]
ON_EACH = [*product(STREAMING, ["reference"]), *product(STREAMING, ["cpu"])]


def steps_of(x, first, end):
    return {name: values[:, first:end] for name, values in x.items()}


@cases("name, backend", ON_EACH, [*product(STREAMING, ["reference"]), ("stdp", "cpu")])
def test_a_stream_and_its_copies_give_what_a_call_gives(name, backend):
    model, x = model_of(name, backend), case(name, ragged=False).x
    wanted, stream = model_of(name)(x), model.stream()
    stream.run(steps_of(x, 0, 3))
    others = [copy.copy(stream), pickle.loads(pickle.dumps(stream))]
    if name != "delayed by an index":
        others.append(model.stream())
        others[-1].run({key: np.zeros_like(values[:, :3]) for key, values in x.items()})
        others[-1].state.update(stream.state)
    for each in (stream, *others):
        found = each.run(steps_of(x, 3, STEPS))
        assert_close(*(found, wanted[:, 3:]) if wanted.ndim == found.ndim else (found[:, -1], wanted))


WITH_STATE = ["oja", "stdp", "scales full", "scales random", "pair delays", "spikes"]


@cases("name, backend", product(WITH_STATE, ["reference", "cpu"]), product(WITH_STATE, ["reference"]))
def test_the_state_is_what_read_gives_and_may_start_a_stream(name, backend):
    model, x = model_of(name, backend), normal(ROWS, STEPS, 4)
    first, second = model.stream(), model.stream()
    first.run(x[:, :4])
    own = [key for key in first.state if "->" in key]
    assert any(key.endswith(".w") for key in own)
    for key, values in model_of(name)(x, read=own).items():
        assert_close(first.state[key], values[:, 3])
    second.state.update(first.state)
    assert_close(second.run(x[:, 4:]), model(x)[:, 4:])


def test_a_stream_reads_a_weight_step_by_step():
    model, x = model_of("stdp"), normal(ROWS, STEPS, 4)
    stream = model.stream(read="x->y.w")
    found = np.stack([stream.step(x[:, step])["x->y.w"] for step in range(STEPS)], 1)
    assert_close(found, model(x, read="x->y.w")["x->y.w"])


@cases("backend", ["reference", "cpu"], ["reference"])
def test_generate_goes_on_learning(backend):
    model = nudged(network("x: input[3] -[hebbian]-> y: output(tanh, target=next(x))").compile(backend))
    prime = normal(2, 3, 3)
    w, pre = np.stack([model.weights["x->y"]] * 2).astype(float), list(prime.swapaxes(0, 1))
    for step in range(6):
        post = np.tanh(np.einsum("bts,bs->bt", w, pre[step]) + model.weights["y.bias"])
        w = 0.9 * w + 0.2 * post[:, :, None] * pre[step][:, None]
        pre += [post] * (step >= 2)
    assert_close(model.generate(prime, 4), np.stack(pre[3:], 1))


def test_a_model_file_holds_the_synapse_and_its_params(tmp_path):
    model, x = model_of("pair delays and params"), normal(ROWS, STEPS, 4)
    model.save(tmp_path / "model.nndsl")
    opened = nndsl.load_model(tmp_path / "model.nndsl", "reference")
    assert all(np.array_equal(dense(opened.weights[key]), dense(weight)) for key, weight in model.weights.items())
    assert np.array_equal(opened(x), model(x))
