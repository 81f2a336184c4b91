"""What attention promises beyond its values: streams, NaN, long sequences and threads."""

import tracemalloc

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal

import nndsl
from nndsl import ZooError
from nndsl.backends.cpu import jit

PLAIN = "x: input[3] -[attention(2, causal=true{})]-> y: output[6]"
LOOP = "x: input[3] -> h: hidden[6] -> y: output[2]; h -[attention(2, causal=true{}), delayed]-> h"


def on_cpu(statements, **options):
    return nndsl.parse(f"network N {{ {statements} }}").compile(**options)


@pytest.mark.parametrize("window", ["", ", window=1", ", window=16", ", window=300"])
@pytest.mark.parametrize("cuts", [[1, 2, 255, 256, 257, 513], [600]])
def test_a_stream_equals_the_whole_run_however_it_is_cut(build, window, cuts):
    model, x = build(PLAIN.format(window) + "; x -[delayed(260)]-> y"), normal(2, 620, 3)
    stream = model.stream()
    assert_close(np.concatenate([stream.run(piece) for piece in np.split(x, cuts, 1)], 1), model(x))
    stream.reset()
    assert_close(np.stack([stream.step(x[:1, step]) for step in range(5)], 1), model(x[:1, :5]))


def test_a_band_longer_than_one_stretch_streams_on_many_rows():
    model, x = on_cpu(PLAIN.format("")), normal(20, 2200, 3) * np.linspace(1, 4, 2200)[:, None]
    stream = model.stream()
    assert_close(np.concatenate([stream.run(piece) for piece in np.split(x, 4, 1)], 1), model(x))


@pytest.mark.parametrize("window", ["", ", window=4"])
def test_generate_feeds_back_what_the_whole_run_gives(build, window):
    model = build(f"""x: input[2] -[attention(1, causal=true{window})]-> h: hidden[5] -> y: output(sin, target=next(x))
                      x -[init=normal(2)]-> y""")
    prime = normal(2, 6, 2)
    following = model.generate(prime, 300)
    assert_close(following, model(np.concatenate([prime, following], 1))[:, 5:-1])


def test_steps_that_read_the_time_take_the_quick_way_to_the_same_result(build):
    clock = "cell clock { ports x; out = x + sin(time) }"
    model, x = build("x: input[3] -> c: clock[4] -[attention(2, causal=true)]-> y: output", clock), normal(1, 9, 3)
    stream = model.stream()
    assert_close(np.stack([stream.step(x[:, step]) for step in range(9)], 1), model(x))


def test_a_window_bounds_a_streams_memory():
    def growth(window):
        stream, x = on_cpu(PLAIN.format(window)).stream(), normal(4, 500, 3)
        stream.run(x)
        tracemalloc.start()
        for _ in range(8):
            stream.run(x)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held

    assert growth(", window=50") < 50_000 < 4 * 4500 * 2 * 6 * 4 < growth("")


def test_a_cache_that_cannot_fit_is_refused_before_it_is_made():
    model = on_cpu("x: input[1] -[attention(1, causal=true)]-> h: hidden[1000] -> y: output(target=next(x))")
    with pytest.raises(ZooError, match=r"remembering 1,048,576 steps of a batch of 64 would take"):
        model.generate(np.zeros((64, 1, 1)), 1_000_000)


def test_a_window_makes_a_million_steps_affordable():
    """All pairs would be a million million."""
    model, x = on_cpu(PLAIN.format(", window=8")), normal(1, 1_000_000, 3)
    assert_close(model(x)[:, -50:], model(x[:, -57:])[:, 7:])


@pytest.mark.parametrize(
    "statements",
    [
        "x: input[3] -[attention(1, causal=false)]-> y: output",
        "x: input[3] -[attention(1, causal=false, window=2)]-> y: output",
        "x: input[3] -[average]-> p: pool; x -[attention(1, causal=true, query=p)]-> y: output",
    ],
)
def test_what_looks_ahead_refuses_to_stream(build, statements):
    with pytest.raises(ZooError, match="`y` looks ahead"):
        build(statements).stream()


def test_a_cycle_cannot_attend_against_its_direction(build):
    with pytest.raises(ZooError, match="`b` runs backward and `a` forward"):
        build("""x: input[3] -> a: hidden[4] -[attention(1, causal=true)]-> b: hidden(backward=true) -[delayed]-> a
                 b -> y: output[1]""")


@pytest.mark.parametrize("spoiled", [1, 31, 70])
@pytest.mark.parametrize(("window", "reach"), [("", 99), (", window=5", 5)])
def test_nan_reaches_only_the_steps_that_see_it(build, spoiled, window, reach):
    model, x = build(PLAIN.format(window)), normal(2, 99, 3)
    wanted = model(x)
    x[0, spoiled, 1] = wanted[0, spoiled : spoiled + reach] = np.nan
    np.testing.assert_array_equal(model(x), wanted)
    np.testing.assert_array_equal(np.isnan(model.stream().run(x)), np.isnan(wanted))


def test_huge_scores_pick_one_step(build):
    model, x = build("x: input[1] -[attention(1, causal=true)]-> y: output"), 1 + normal(1, 200, 1) ** 2
    model.weights.update({f"x->y:{name}": [[1]] for name in ("key", "value", "out")} | {"x->y:query": [[-1e9]]})
    assert_close(model(x), np.minimum.accumulate(x, 1))


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize("statements", [PLAIN.replace("[6]", "[96]"), LOOP.replace("[6]", "[256]")])
def test_the_thread_count_changes_no_bit(statements, rows):
    models, x = [on_cpu(statements.format(""), threads=threads) for threads in (1, 2, 5)], normal(rows, 130, 3)
    y, lengths = normal(*models[0](x).shape), 130 - 7 * np.arange(rows)
    first, *others = ((model(x), model.stream().run(x), model.gradients(x, y, lengths)) for model in models)
    for other in others:
        np.testing.assert_equal(other, first)


def test_batch_and_time_compile_nothing():
    model = on_cpu(LOOP.format("") + "; x -[attention(1, causal=true)]-> y")

    def use(rows, steps):
        x = normal(rows, steps, 3)
        model.fit(x, model(x), epochs=1)
        model.stream().run(x)
        return len(jit._loaded), len(model.engine._compiled)

    assert use(2, 5) == use(1, 1) == use(40, 300)


@pytest.mark.parametrize(("modifier", "on"), [("", "h"), (", fixed", None)])
def test_the_four_projections_learn_or_rest_together(build, modifier, on):
    model = build(f"x: input[3] -[attention(1, causal=true){modifier}]-> h: hidden[4] -> y: output[1]")
    before = copied(model.weights)
    model.fit(normal(4, 5, 3), normal(4, 5, 1), epochs=1, on=on)
    projections = {f"x->h:{name}" for name in ("query", "key", "value", "out")}
    assert changed(model.weights, before) == ({*projections, "h.bias"} if on else {"h->y", "y.bias"})
