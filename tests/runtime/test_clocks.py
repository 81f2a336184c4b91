"""Calls and training with several clocks, with a clock that `sequence` starts, and with no input."""

import pickle

import numpy as np
import pytest
from clocked import compiled, examples
from numerics import assert_close, assert_same_gradients, normal

import nndsl
from nndsl import ZooError

SOURCE, STEPS = [5, 1, 4, 2, 3, 5, 2, 4], [2, 3, 1, 3, 2, 1, 3, 3]
TOKENS = """source: tokens(clock=source) -> e: recurrent[4]; x: tokens -> q: recurrent[4]
e -[attention(1, causal=false, query=q)]-> c: hidden[4] -> y: output(softmax, target=next(x))"""
SUMMARY = "source: input[3](clock=source) -> e: recurrent[4] -[last]-> d: recurrent[4](clock=out) -> y: output[2]"


def rows_of(rows, *parts):
    return tuple({k: v[rows] for k, v in x.items()} if isinstance(x, dict) else x[rows] for x in parts)


def assert_same_weights(found, wanted):
    for key, weight in wanted.weights.items():
        assert_close(found.weights[key], weight, key)


def test_results_are_as_long_as_their_own_clocks():
    model = compiled("arrow")
    x = {"source": normal(2, 7, 3), "x": normal(2, 4, 2)}
    found = model(x, read=["source", "y"])
    assert_close(found["source"], x["source"])
    assert_close(found["y"], model(x, {"source": [7, 7], "x": [4, 4]}))
    assert found["y"].shape == (2, 4, 2)
    assert_close(model(x, {"source": [7, 2]})[1], model({"source": x["source"][1:, :2], "x": x["x"][1:]})[0])
    assert_close(model({"source": x["source"]}, [7, 2], read="source")["source"][1, 2:], np.zeros((5, 3)))


def test_a_clock_with_no_input_runs_for_steps_lengths_or_its_targets():
    model, x = compiled(SUMMARY), normal(2, 3, 3)
    found = model(x, [3, 1], steps=5)
    assert found.shape == (2, 5, 2)
    assert_close(found[1], model(x[1:, :1], steps=5)[0])
    assert_close(model(x, {"source": [3, 1], "y": [2, 5]})[0], found[0] * (np.arange(5) < 2)[:, None])
    assert_close(model.loss(x, found + 1, [3, 1]), 2.0)
    with pytest.raises(ZooError, match="how many steps"):
        model(x)


def test_lengths_alone_run_a_network_with_no_input():
    model = compiled("t: counter[1] -[identity]-> y: output")
    np.testing.assert_array_equal(model(lengths=[3, 1])[..., 0], [[1, 2, 3], [1, 0, 0]])


@pytest.mark.parametrize(
    ("name", "lengths", "message"),
    [
        ("arrow", [1, 1], "`source`, `x` run on different clocks"),
        ("arrow", {"sourc": [1, 1]}, "`sourc` is not a layer that takes lengths"),
        ("arrow", {"x": [1, 1], "y": [1, 2]}, "`x` and `y` both run on the clock with no name"),
        ("arrow", {"x": [1, 3]}, "on the clock with no name: the length 3 of row 1 is not a whole number from 1 to 2"),
        ("arrow", {"source": [1]}, r"on the clock `source`: `lengths` must have the shape \(2,\)"),
        ("patches", [1, 1], "positions of an image"),
        ("caption", {"image": [1, 1]}, "`image` is not a layer that takes lengths"),
    ],
)
def test_wrong_lengths(name, lengths, message):
    model = compiled(name)
    with pytest.raises(ZooError, match=message):
        model(examples(model, [4, 4], [2, 2])[0], lengths)


def test_steps_must_agree_on_one_clock():
    model = compiled("arrow")
    with pytest.raises(ZooError, match="2 steps in the data for `x`, but 4 in the targets for `y`"):
        model.loss({"source": normal(1, 4, 3), "x": normal(1, 2, 2)}, normal(1, 4, 2))
    with pytest.raises(ZooError, match="7 steps in what `sequence` gives, but 3 in the data for `p`"):
        compiled("patches")({"p": normal(1, 3, 4)})


def test_sequence_alone_needs_no_masks_and_repeats_by_the_fast_path():
    model, image = compiled("patches"), normal(2, 2, 4, 6)
    assert_close(model(image), model(image))
    assert len(model.engine.fast_paths) == 1
    assert [list(x.program.inputs) for x in model.engine._compiled.values()] == [["image"]]
    assert model(image, read="p")["p"].shape == (2, 7, 4)


@pytest.mark.parametrize("name", ["cycle", "caption"])
def test_fit_descends_the_gradient_from_arrays_and_from_batches(name):
    model, other = compiled(name), compiled(name)
    data = examples(model, SOURCE, STEPS)
    wanted = {key: model.weights[key] - 0.1 * slope for key, slope in model.gradients(*data)[1].items()}
    model.fit(*data, epochs=1, optimizer="sgd(0.1)")
    other.fit([data], epochs=1, optimizer="sgd(0.1)")
    assert_same_gradients(dict(model.weights), wanted)
    assert_same_weights(other, model)


def test_the_holdout_is_scored_and_not_trained_on():
    model, other = compiled("arrow"), compiled("arrow")
    data = examples(model, SOURCE, STEPS)
    history = model.fit(*data, epochs=1, holdout=0.25, shuffle=False)
    other.fit(*rows_of(slice(6), *data), epochs=1, holdout=rows_of(slice(6, 8), *data))
    assert_same_weights(other, model)
    x, y, lengths = rows_of(slice(6, 8), *data)
    assert_close(history.holdout_score[-1], np.sqrt(np.nanmean((model(x, lengths) - y) ** 2)))
    with pytest.raises(ZooError, match="has trained on these rows"):
        model.fit(*rows_of(slice(6), *data), holdout=0.25)


def test_weights_of_steps_are_on_the_clock_of_the_output():
    model, other = compiled("arrow"), compiled("arrow")
    x, y, lengths = examples(model, SOURCE, [3] * 8)
    model.fit(x, y, lengths, epochs=1, sample_weight=np.arange(3) < np.array(STEPS)[:, None])
    other.fit(x, y, lengths | {"x": STEPS}, epochs=1)
    assert_same_weights(other, model)


def test_sizes_from_data_checkpoints_and_files(tmp_path):
    lengths = {"source": np.array(SOURCE), "x": np.array(STEPS) + 1}
    x = {
        name: np.where(np.arange(ends.max()) < ends[:, None], np.arange(8)[:, None] % count, 99)
        for (name, ends), count in zip(lengths.items(), (6, 3), strict=True)
    }
    whole, resumed = compiled(TOKENS), compiled(TOKENS)
    options = {"lengths": lengths, "epochs": 3, "holdout": 0.25, "patience": 5}
    whole.fit(x, **options)
    assert [whole.spec.graph.layers[name].shape for name in ("source", "x", "y")] == [(6,), (3,), (3,)]

    def interrupt(epoch):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compiled(TOKENS).fit(x, **options, checkpoint=tmp_path / "progress", callback=interrupt)
    resumed.fit(x, **options, checkpoint=tmp_path / "progress", resume=True)
    assert_same_weights(resumed, whole)
    whole.save(tmp_path / "model.safetensors")
    for twin in (nndsl.load_model(tmp_path / "model.safetensors", "reference"), pickle.loads(pickle.dumps(whole))):
        assert_close(twin(x, lengths), whole(x, lengths), dtype=np.float32)


def test_a_readout_is_solved_over_the_valid_steps_of_its_clock():
    model = compiled("arrow", lines="train ridge(alpha=1e-12)")
    x, y, lengths = examples(model, SOURCE, STEPS)
    model.fit(x, y, lengths)
    valid = ~np.isnan(y[..., 0])
    features = np.c_[model(x, lengths, read="c")["c"][valid], np.ones(valid.sum())]
    assert_close(model(x, lengths)[valid], features @ np.linalg.lstsq(features, y[valid])[0], dtype=np.float32)
