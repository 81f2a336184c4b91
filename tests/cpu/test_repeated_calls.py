"""What is remembered from call to call never outlives the weights or skips a check."""

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl.backends.cpu.executor import autotuner

TIED = "x: input[40] -[name=w]-> h: hidden[3] -[tied(w, transposed)]-> y: output(target=x)"


def both(statements):
    network = nndsl.parse(f"network N {{ {statements} }}")
    return network.compile(), network.compile("reference")


def test_rearranged_weights_follow_every_change():
    (model, reference), x = both(TIED), normal(5, 40).astype(np.float32)

    def roll_back(each):
        with pytest.raises(nndsl.ZooError, match="last good weights"):
            each.fit(np.concatenate([x, x, x * np.nan]), optimizer="sgd(0.001)", batch=5, shuffle=False)

    for change in (
        lambda each: None,
        lambda each: each.weights.update({"w": normal(3, 40)}),
        lambda each: each.fit(x, optimizer="sgd(0.001)", epochs=2),
        roll_back,
    ):
        change(model), change(reference)
        for _ in range(2):
            assert_close(model(x), reference(x))


def test_a_stream_sees_new_weights():
    models, x = both("x: input[9] -> r: leaky[40] -> y: output[2]; r -[random(0.2), delayed]-> r"), normal(2, 9)
    streams = [model.stream() for model in models]
    for step in range(6):
        assert_close(*(stream.step(np.float32(x)) for stream in streams))
        for model in models if step == 3 else ():
            model.weights["r@1->r"] = model.weights["r@1->r"] * 2


def test_repeated_calls_still_check_tokens_and_lengths(build):
    model = build("a: tokens[4] -> h: gru[3] -> y: output[2]; b: input[2] -> h")
    x, lengths = {"a": np.ones((2, 5), int), "b": normal(2, 5, 2)}, np.array([5, 2])
    first = model(x, lengths, read=["h"])
    np.testing.assert_equal(model(x, lengths, read=["h"]), first)
    np.testing.assert_equal(
        model(x | {"a": np.where(np.arange(5) < lengths[:, None], 1, -7)}, lengths, read=["h"]), first
    )
    for wrong, message in (
        ((x | {"a": x["a"] * 4}, lengths), "the token 4"),
        ((x | {"b": x["b"].astype(str)}, lengths), "not text"),
        ((x, lengths + 1), "the length 6"),
        ((x, lengths - 2), "the length 0"),
        ((x, lengths[:1]), "one for each row"),
        ((x, lengths - 0.5), "the length 4.5"),
    ):
        with pytest.raises(nndsl.ZooError, match=message):
            model(*wrong, read=["h"])


def test_repeated_calls_draw_what_first_calls_would(build):
    quick, checked = (build("x: input[50] -> d: dropout(always=true) -> y: output[2]") for _ in range(2))
    x = normal(3, 50)
    draws = [quick(x) for _ in range(3)]
    np.testing.assert_equal(draws, [checked(x.tolist()) for _ in range(3)])
    assert not np.array_equal(draws[1], draws[2])


@pytest.mark.parametrize("quicker", [1, 4])
def test_the_autotuner_makes_every_run_once_and_finds_the_quicker_job(quicker, monkeypatch):
    now, runs = [0.0], []
    monkeypatch.setattr(autotuner, "perf_counter", lambda: now[0])

    def launch(threads, first, count):
        now[0] += count * (1e-5 if threads == quicker else 2e-5)
        runs.extend((number, threads) for number in range(first, first + count))

    autotuner.Autotuner(lambda threads: threads, 100_000, 4).run(launch, 5000)
    assert [number for number, _ in runs] == list(range(5000))
    assert np.mean([threads == quicker for _, threads in runs]) > 0.97
