"""Kinds of fault that users have met in other tools. Each answer is worked out here, from the equations.

The gates of files from ONNX and PyTorch, and exports at other sizes, are in `onnx/`; titles in pictures are in `draw/`.
"""

import time

import numpy as np
import pytest
from numerics import assert_close, changed, copied, dense, normal, sigmoid

import nndsl

RECURRENT = ["lstm", "gru", "reset_first_gru", "peephole_lstm", "leaky"]


def randomised(model):
    for seed, (key, weight) in enumerate(model.weights.items()):
        model.weights[key] = normal(*weight.shape, seed=seed) / 2
    return {key: weight.astype(float) for key, weight in model.weights.items()}


def unrolled(step, x, units):
    out, memory, outputs = np.zeros((len(x), units)), np.zeros((len(x), units)), []
    for now in x.swapaxes(0, 1):
        out, memory = step(now, out, memory)
        outputs.append(out)
    return np.stack(outputs, 1)


ONNX_LSTM = """cell onnx_lstm { ports i, o, f, g; loop full
  c = sigmoid(f) * c@1 + sigmoid(i) * tanh(g); out = sigmoid(o) * tanh(c) }"""


@pytest.mark.parametrize(("cell", "order"), [("lstm", "ifgo"), ("onnx_lstm", "iofg"), ("peephole_lstm", "ifgo")])
def test_the_rows_of_a_weight_are_the_gates_in_declared_order(build, cell, order):
    model = build(f"x: input[3] -> h: {cell}[5] -[identity]-> y: output", ONNX_LSTM)
    w, x = randomised(model), normal(2, 6, 3)

    def step(now, out, c):
        gate = dict(zip(order, np.split(now @ w["x->h"].T + out @ w["h@1->h"].T + w["h.bias"], 4, 1), strict=True))
        i, f = (sigmoid(gate[name] + c * w.get(f"h.c@1->h.{name}", 0)) for name in "if")
        c = f * c + i * np.tanh(gate["g"])
        return sigmoid(gate["o"] + c * w.get("h.c->h.o", 0)) * np.tanh(c), c

    assert_close(model(x), unrolled(step, x, 5))


def test_the_gru_resets_after_its_product(build):
    model = build("x: input[3] -> h: gru[5] -[identity]-> y: output")
    w, x = randomised(model), normal(2, 6, 3)

    def step(now, out, _):
        fed, looped = np.split(now @ w["x->h"].T + w["h.bias"], 3, 1), np.split(out @ w["h@1->h"].T, 3, 1)
        r, z = sigmoid(fed[0] + looped[0]), sigmoid(fed[1] + looped[1])
        return (1 - z) * np.tanh(fed[2] + r * (looped[2] + w["h.loop_bias"])) + z * out, None

    assert_close(model(x), unrolled(step, x, 5))


def test_the_other_gru_resets_before_its_product(build):
    model = build("x: input[3] -> h: reset_first_gru[5] -[identity]-> y: output")
    w, x = randomised(model), normal(2, 6, 3)

    def step(now, out, _):
        fed = np.split(now @ w["x->h"].T + w["h.bias"], 3, 1)
        r, z = sigmoid(fed[0] + out @ w["h@1->h.r"].T), sigmoid(fed[1] + out @ w["h@1->h.z"].T)
        return (1 - z) * np.tanh(fed[2] + (r * out) @ w["h.gated->h.n"].T) + z * out, None

    assert_close(model(x), unrolled(step, x, 5))


def test_rows_of_different_lengths_do_not_leak(build):
    model = build("""x: input[3] -> f: lstm[5] -> each: output[2]; x -> b: gru[5](backward=true) -> each
                     f -[last]-> whole: output; b -[average]-> whole""")
    x, lengths = normal(4, 6, 3), np.array([6, 1, 4, 2])
    x[np.arange(6) >= lengths[:, None]] = np.nan
    together = model(x, lengths)
    for row, length in enumerate(lengths):
        alone = model(x[row, None, :length])
        assert_close(together["each"][row], np.pad(alone["each"][0], [(0, 6 - length), (0, 0)]))
        assert_close(together["whole"][row], alone["whole"][0])


def test_a_backward_layer_keeps_each_step_in_its_place(build):
    cell = "cell total { ports x; feed identity; out = x + out@1 }"
    model = build("x: input[1] -> h: total(backward=true) -[identity]-> y: output; h -[last]-> end: output", cell)
    found = model(np.array([[1, 2, 4, 8], [1, 2, 4, 8]])[..., None], [4, 2])
    assert found["y"][..., 0].tolist() == [[15, 14, 12, 8], [3, 2, 0, 0]]
    assert found["end"][:, 0].tolist() == [15, 3]


def test_a_saved_model_runs_at_any_batch_size_and_length(build, target, tmp_path):
    model = build("x: input[3] -> h: lstm[5] -> y: output[2]")
    model.fit(normal(4, 5, 3), normal(4, 5, 2), epochs=1)
    model.save(tmp_path / "model.safetensors")
    loaded, x = nndsl.load_model(tmp_path / "model.safetensors", target), normal(37, 11, 3)
    whole = model(x)
    for rows, steps in [(1, 1), (37, 11), (2, 7), (16, 2), (1, 1)]:
        assert_close(loaded(x[:rows, :steps]), whole[:rows, :steps])


@pytest.mark.parametrize("delay", [1, 3, 7, 8, 100])
def test_an_impulse_arrives_after_exactly_the_delay(build, delay):
    model, impulse = build(f"x: input[1] -[identity, delayed({delay})]-> y: output"), np.eye(8)[None, :, :1]
    wanted = [float(step == delay) for step in range(8)]
    assert model(impulse).ravel().tolist() == wanted
    stream = model.stream()
    assert [stream.step(impulse[:, step]).item() for step in range(8)] == wanted


@pytest.mark.parametrize(("backward", "wanted"), [("false", [9, 9, 1, 2, 0]), ("true", [3, 4, 9, 9, 0])])
def test_a_value_reads_its_start_until_it_has_a_past(build, backward, wanted):
    cell = "cell late { ports x; feed identity; v = x; start v = 9; out = v@2 }"
    model = build(f"x: input[1] -> h: late(backward={backward}) -[identity]-> y: output", cell)
    assert model(np.arange(1, 6).reshape(1, 5, 1), [4]).ravel().tolist() == wanted


def test_a_cycle_with_no_delay_names_its_layers():
    with pytest.raises(nndsl.ZooError, match=r"(?s)a -> b -> a.*delayed"):
        nndsl.parse("network N { x: input[1] -> a: hidden[2] -> b: hidden[2] -> a; b -> y: output[1] }")


@pytest.mark.parametrize(("style", "size"), [("random(0.05)", 200), ("full, init=normal(1)", 30), ("random(0.01)", 60)])
def test_a_reservoir_has_the_same_bits_and_the_radius_asked_for(build, style, size):
    spec = f"x: input[1] -> r: leaky[{size}] -> y: output[1]; r -[{style}, delayed, fixed, radius=0.9]-> r"
    first, second, other = (dense(build(spec, seed=seed).weights["r@1->r"]) for seed in (3, 3, 4))
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)
    assert np.abs(np.linalg.eigvals(first.astype(float))).max() == pytest.approx(0.9, rel=1e-6)  # stored in float32


@pytest.mark.parametrize("cell", RECURRENT)
def test_a_sequence_streamed_in_pieces_equals_the_whole_run(build, cell):
    model, x = build(f"x: input[3] -> h: {cell}[5] -> y: output[2]; x -[delayed(4)]-> y"), normal(2, 13, 3)
    stream = model.stream()
    assert_close(np.concatenate([stream.run(piece) for piece in np.split(x, [1, 3, 10], 1)], 1), model(x))


@pytest.mark.parametrize("shuffle", [True, False])
def test_the_last_short_batch_is_trained_on_and_returned(build, shuffle):
    model = build("x: input[13] -[init=0]-> y: output[1](bias=false)")
    before = copied(model.weights)
    history = model.fit(np.eye(13), np.ones((13, 1)), optimizer="sgd(1.5)", epochs=1, batch=10, shuffle=shuffle)
    assert changed(model.weights, before) == {"x->y"}
    assert_close(np.sort(model(np.eye(13)), 0), [[1.5 * 2 / 10]] * 10 + [[1.5 * 2 / 3]] * 3)
    assert history.loss == pytest.approx([1])


@pytest.mark.parametrize(("current", "period"), [(0.3, 4), (0.15, 11), (1.5, 1), (0.09, None)])
def test_spikes_come_when_the_equation_says(build, current, period):
    """After n steps the potential is `current * (1 - 0.9 ** n) / 0.1`, and it starts again once that passes 1."""
    model = build("x: input[1] -[identity]-> s: spiking -[identity]-> y: output")
    times = np.flatnonzero(model(np.full((1, 40, 1), current)))
    assert times.tolist() == (list(range(period - 1, 40, period)) if period else [])


def bits(*rows):
    return np.array([list(map(int, row)) for row in rows])


@pytest.mark.parametrize("cell", ["sign", "step"])
@pytest.mark.parametrize("stored", [0, -1])
@pytest.mark.parametrize("probed", [0, -1])
def test_recall_in_either_coding(build, cell, stored, probed):
    patterns, probes = bits("0101010101", "1111100000"), bits("0101010111", "1111100100")
    model = build(f"s: backfed[10]({cell}); s <-> s; train hebb")
    model.fit(np.where(patterns, 1, stored))
    low = min(stored, probed)  # after -1 and +1 were stored, a 0 in a probe is a unit that is not known
    np.testing.assert_array_equal(model(np.where(probes, 1, probed)), np.where(patterns, 1, low))


def test_a_pair_that_flips_settles_by_turns_and_is_reported_all_at_once(build):
    model, x = build("s: backfed[2](sign); s <-> s"), np.array([[1, -1]])
    model.weights["s<->s"] = [[0, 1], [1, 0]]
    assert abs(model(x).sum()) == 2
    with pytest.warns(nndsl.NotConverged, match="can flip for ever"):
        assert not model.settle(x, order="parallel").converged[0]


@pytest.mark.parametrize("view", ["zoo", "layers", "unrolled"])
def test_a_deep_recurrent_graph_is_drawn_in_seconds(view):
    chain = " -> ".join(f"h{number}: lstm[64]" for number in range(700))
    feedback = "; ".join(f"h{number} -[delayed]-> h{number // 2}" for number in range(1, 700))
    network, start = (
        nndsl.parse(f"network N {{ x: input[9] -> {chain} -> y: output[9]; {feedback} }}"),
        time.process_time(),
    )
    assert "left out" in network.draw(view=view)
    assert time.process_time() - start < 10
