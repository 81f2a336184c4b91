"""`stream` and `generate`."""

import numpy as np
import pytest
from numerics import assert_close, normal

from nndsl import ZooError
from nndsl.runtime.inputs.preparation import Scaling

FORECAST = "x: input[3] -> h: lstm[5] -> y: output(target=next(x))"
CHAIN = "x: tokens[4] -> y: output(softmax, target=next(x))"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_stream_keeps_its_state_until_reset(build, dtype):
    model, x = build(FORECAST), normal(2, 6, 3).astype(dtype)
    stream = model.stream()
    for rows in (x, x[:1], x):
        assert_close(np.stack([stream.step(step.copy()) for step in rows.swapaxes(0, 1)], 1), model(rows))
        stream.reset()


def test_streams_of_one_model_do_not_share_state(build):
    model, x = build(FORECAST), normal(2, 4, 3)
    first, second = model.stream(), model.stream()
    found = [[first.step(x[:1, step]), second.step(x[1:, step]), model(x)][:2] for step in range(4)]
    assert_close(np.array(found)[:, :, 0].swapaxes(0, 1), model(x))


def test_a_refused_step_leaves_the_state_alone(build):
    model, x = build(FORECAST), normal(2, 2, 3)
    stream = model.stream()
    stream.step(x[:, 0])
    with pytest.raises(ZooError, match="began with a batch of 2"):
        stream.step(normal(3, 3))
    with pytest.raises(ZooError, match=r"shape \(batch, 3\), not \(2, 4\)"):
        stream.step(normal(2, 4))
    assert_close(stream.step(x[:, 1]), model(x)[:, 1])


def test_time_and_starts_count_from_the_first_step_of_the_stream(build):
    cell = "cell clock { ports x; feed identity; v = x; start v = 100; out = time + v@2 }"
    stream = build("x: input[1] -> h: clock -[identity]-> y: output", cell).stream()
    assert [stream.step([[10]]).item() for _ in range(4)] == [100, 101, 12, 13]


def test_last_and_average_cover_the_steps_so_far(build):
    stream = build("x: input[1] -[last]-> y: output; x -[average]-> z: output").stream()
    found = [stream.step([[value]]) for value in (2, 4, 9)]
    assert [(each["y"].item(), each["z"].item()) for each in found] == [(2, 2), (4, 3), (9, 5)]


def test_a_stream_of_open_size_keeps_the_size_that_it_began_with(build, monkeypatch):
    monkeypatch.setattr("nndsl.runtime.engine.CACHE_ENTRIES", 1)
    model = build("x: input[1, ?] -[identity, delayed]-> y: output")
    stream = model.stream()
    stream.step([[[1, 2]]])
    model(normal(1, 1, 1, 3))
    assert stream.step([[[3, 4]]]).tolist() == [[[1, 2]]]
    with pytest.raises(ZooError, match="same sizes"):
        stream.step([[[1, 2, 3]]])


def test_a_stream_sees_new_weights_but_not_a_new_pattern(build):
    model = build("x: input[2] -[random(1), delayed]-> y: output[1]")
    stream = model.stream()
    stream.step([[1, 2]])
    model.weights["x@1->y"] = [[10, 100]]
    assert stream.step([[0, 0]]).item() == 210
    model.weights["x@1->y"] = [[10, 0]]
    with pytest.raises(ZooError, match="reset"):
        stream.step([[0, 0]])
    stream.reset()
    assert stream.run([[[1, 2], [0, 0]]]).ravel().tolist() == [0, 10]


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        ("-> h: gru[2](backward=true)", "`h` runs backward"),
        ("-[average]-> p: pool -> h: gru[2]", "`h` looks ahead"),
        ("-> h: centred[2]", "`batch_mean` looks ahead"),
    ],
)
def test_a_network_that_looks_ahead_is_refused(build, middle, message):
    cell = "cell centred { ports x; out = x - batch_mean(x) }"
    model = build(f"x: input[3] {middle} -> y: output(target=next(x))", cell)
    with pytest.raises(ZooError, match=message):
        model.stream().step(normal(1, 3))
    with pytest.raises(ZooError, match=message):
        model.generate(normal(1, 2, 3), 3)


@pytest.mark.parametrize("ahead", [1, 3])
def test_generate_feeds_each_forecast_back_when_its_step_comes(build, ahead):
    model, prime = build(FORECAST.replace("next(x)", f"next(x, {ahead})")), normal(2, 4, 3)
    sequence = prime
    for _ in range(5):
        sequence = np.concatenate([sequence, model(sequence)[:, -ahead, None]], 1)
    assert_close(model.generate(prime, steps=5), sequence[:, 4:])
    assert model.generate(prime, steps=0).shape == (2, 0, 3)


def test_generate_with_several_inputs(build):
    model = build("""a: input[1] -[identity]-> next_b: output(target=next(b)); b: input[1] -[identity]-> next_b
                     b -[identity]-> next_a: output(target=next(a))""")
    found = model.generate({"a": [[[0]]], "b": [[[1]]]}, 6)
    assert found["a"].ravel().tolist() == [1, 1, 2, 3, 5, 8]


def test_generate_works_in_the_units_of_the_data(build):
    model = build("x: input[1] -[identity]-> y: output(target=next(x), bias=1)")
    model.preparation.scaling["x"] = Scaling(np.array(100.0), np.array(10.0))
    assert model.generate([[[130]]], 3).ravel().tolist() == [140, 150, 160]


def test_generate_continues_a_text(build):
    model = build(CHAIN)
    model.weights["x->y"] = np.roll(np.eye(4), 1, 0)
    model.preparation.vocabulary = "abc\n"
    assert model.generate("cb", 6, temperature=0) == "c\nabc\n"
    with pytest.raises(ZooError, match="'z' on line 2"):
        model.generate("a\nz", 1)


def test_a_softmax_feeds_a_plain_input_one_hot_rows(build):
    model = build("x: input[3] -> y: output(softmax, target=next(x))")
    model.weights["x->y"] = np.roll(np.eye(3), 1, 0)
    found = model.generate([[[1, 0, 0]], [[np.nan, 0, 0]]], 3, temperature=0)
    assert found[0].tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    assert np.isnan(found[1]).all()


def test_no_token_is_drawn_from_nan(build):
    model = build("x: tokens[4] -> h: hidden[4](sqrt, bias=-100) -> y: output(softmax, target=next(x))")
    with pytest.raises(ZooError, match="is NaN"):
        model.generate([[0]], 2)


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_tokens_are_drawn_from_the_tempered_softmax(build, temperature):
    model, logits = build(CHAIN), normal(4, 4) / 2
    model.weights["x->y"] = logits.T
    tokens = model.generate(np.zeros((200, 1), int), 200, temperature=temperature)
    counts = np.bincount((4 * tokens[:, :-1] + tokens[:, 1:]).ravel(), minlength=16).reshape(4, 4)
    chances = np.exp(logits / temperature)
    expected = counts.sum(1, keepdims=True) * chances / chances.sum(1, keepdims=True)
    assert (np.abs(counts - expected) < 5 * np.sqrt(expected)).all()


def test_a_seed_repeats_a_generation_and_none_draws_anew(build):
    model = build(CHAIN)
    first, again, other, fresh, fresher = (model.generate([[0]], 50, seed=s).tobytes() for s in (1, 1, 2, None, None))
    assert first == again
    assert len({first, other, fresh, fresher}) == 4
