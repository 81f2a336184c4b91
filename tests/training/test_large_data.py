"""Memory maps, arrays of other types, and iterables of batches."""

import tracemalloc

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal

import nndsl
from nndsl import ZooError
from nndsl.runtime.inputs.preparation import Scaling

MLP = "x: input[3] -> h: hidden[4] -> y: output[2]"
X, Y = normal(40, 3), normal(40, 2, seed=1)
PIXELS = np.random.default_rng(0).integers(256, size=(40, 3))
SCALINGS = [None, Scaling(np.array(0.0), np.array(255.0)), Scaling(np.array([9.5, 0, 100]), np.array([3.0, 70, 11]))]


def batches(size=8):
    return [(X[first : first + size], Y[first : first + size]) for first in range(0, 40, size)]


def mapped(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_a_few_rows_at_a_time_give_the_same_bits(build, tmp_path, monkeypatch, dtype, scaling):
    whole, piecewise, options = build(MLP), build(MLP), {"epochs": 2, "batch": 7, "holdout": 0.1}
    whole.preparation.scaling = piecewise.preparation.scaling = {"x": scaling} if scaling else {}
    wanted = whole.fit(PIXELS.astype(dtype), Y, **options)
    for module in ("loader", "minibatch"):
        monkeypatch.setattr(f"nndsl.training.{module}.BYTES_AT_A_TIME", 300)
    assert piecewise.fit(mapped(tmp_path / "x.npy", PIXELS.astype(dtype)), Y, **options) == wanted
    assert not changed(piecewise.weights, copied(whole.weights))


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("rule", "dtype", "on_disk"),
    [
        ("backprop", "u1", False),
        ("backprop", "f4", False),
        ("backprop", "f8", True),
        ("ridge", "u1", True),
        ("cd", "u1", True),
    ],
)
def test_no_array_is_copied_whole(tmp_path, monkeypatch, rule, dtype, on_disk):
    monkeypatch.setattr("nndsl.training.trainer.VALUES_PER_BLOCK", 2**19)
    layers = "x: backfed[256] <-> h: binary[2]" if rule == "cd" else "x: input[256] -> y: output[1]"
    model = nndsl.parse(f"network N {{ {layers}; train {rule} }}").compile(threads=1)
    model.preparation.scaling["x"] = SCALINGS[1]
    rows, options = 2**17, {"epochs": 1, "batch": 512} if rule != "ridge" else {}
    x = (
        np.lib.format.open_memmap(tmp_path / "x.npy", "w+", dtype, (rows, 256))
        if on_disk
        else np.zeros((rows, 256), dtype)
    )
    y, options = (None, options) if rule == "cd" else (np.ones((rows, 1)), options | {"holdout": 0.1})
    model.fit(x[:99], y if y is None else y[:99], **options)
    assert peak_of(lambda: model.fit(x, y, **options)) < rows * 256 * 4 / 5


def test_batches_are_let_go():
    model = nndsl.parse("network N { x: input[256] -> y: output[1] }").compile(threads=1)

    def stream(count):
        return ((np.zeros((1024, 256), np.float32), np.ones((1024, 1))) for _ in range(count))

    model.fit(stream(1), epochs=1, batch=512)
    assert peak_of(lambda: model.fit(stream(400), epochs=1, batch=512)) < 50 * 2**20


@pytest.mark.parametrize("source", [batches(), lambda: iter(batches(16)), [[{"x": x}, y] for x, y in batches()]])
def test_batches_teach_what_their_array_does(build, source):
    model, twin, options = build(MLP), build(MLP), {"epochs": 3, "batch": 8, "shuffle": False, "schedule": "cosine"}
    history, wanted = model.fit(source, holdout=source, **options), twin.fit(X, Y, holdout=(X, Y), **options)
    assert history.loss == wanted.loss
    assert_close(history.holdout_loss, wanted.holdout_loss, dtype=model(X).dtype)
    assert not changed(model.weights, copied(twin.weights))


def test_batches_may_differ_in_length_and_give_the_sizes(build):
    statements = "x: input -> h: recurrent[3] -> y: output(target=next(x))"
    model, twin, given = build(statements), build(statements), [(normal(2, 4, 1),), (normal(3, 6, 1), None, [6, 2, 4])]
    model.fit(iter(given), epochs=1)
    for batch in given:
        twin.fit(*batch, epochs=1)
    assert not changed(model.weights, copied(twin.weights))


def test_ridge_takes_batches(build):
    model = build("x: input[3] -> y: output[2]; train ridge(0)")
    model.fit(iter(batches()))
    assert_close(model.weights["x->y"], np.linalg.lstsq(np.c_[X, np.ones(40)], Y)[0][:3].T)


def test_a_list_of_rows_is_still_an_array(build):
    statements = "x: input[3] -> y: output(target=x)"
    assert build(statements).fit(list(X)) == build(statements).fit(X) == build(statements).fit([X])


@pytest.mark.parametrize(
    ("statements", "source", "options", "words"),
    [
        (MLP, lambda: iter(batches()), {}, "only once, and there are 10 epochs"),
        (MLP, lambda: iter(batches()), {"epochs": 1, "schedule": "linear"}, "a pass to count them"),
        (MLP, lambda: lambda used=iter(batches()): used, {}, "gave none"),  # noqa: B008
        (MLP, lambda: iter([]), {"epochs": 1}, "gave none"),
        (MLP, lambda: [*batches(), (Y, Y)], {}, "in batch 6: the data for `x`"),
        (MLP, batches, {"holdout": 0.2}, "no fraction"),
        (MLP, batches, {"holdout": iter([(X, Y)] * 2)}, "the holdout is an iterator"),
        ("x: input[3] -[distance]-> y: output[2]; train kmeans", lambda: [X], {}, "`kmeans` needs all the data"),
        ("s: backfed[3](sign); s <-> s; train hebb", lambda: [np.sign(X)], {}, "`hebb` needs all the data"),
    ],
)
def test_batches_that_cannot_serve_are_refused(build, statements, source, options, words):
    with pytest.raises(ZooError, match=words):
        build(statements).fit(source(), **options)
