"""A delay for each pair of a `random` arrow."""

import copy
import json
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numerics import assert_close, normal
from scipy.sparse import csr_array

import nndsl
from nndsl import ZooError
from nndsl.runtime.model_file import checksum

KEY = "h@pair->h"
LOOP = """x: input[5] -[identity]-> h: hidden[5](tanh) -[identity]-> y: output
          h -[random(0.6), delayed(uniform(1, 4))]-> h"""
FEED = "x: input[6] -[random(0.5), delayed({}), name=w]-> y: output[4]"


def reference(statements, seed=0):
    return nndsl.parse(f"network N {{ {statements} }}").compile("reference", seed=seed)


def simulated(weight, delays, x):
    """`LOOP`, one pair at a time."""
    h = np.zeros(x.shape)
    for step in range(x.shape[1]):
        total = x[:, step].astype(float)
        for target, source in zip(*delays.nonzero(), strict=True):
            if step >= delays[target, source]:
                total[:, target] += weight[target, source] * h[:, step - delays[target, source], source]
        h[:, step] = np.tanh(total)
    return h


def parts(model, key=KEY):
    return model.weights[key].toarray().astype(float), model.delays[key].toarray()


def test_a_call_and_a_stream_follow_a_plain_simulation(build):
    model, x = build(LOOP), normal(2, 9, 5)
    wanted = simulated(*parts(model), x)
    assert_close(model(x), wanted)
    stream = model.stream()
    assert_close(np.stack([stream.step(x[:, step]) for step in range(9)], 1), wanted)


def test_the_gradient_is_that_of_the_simulation(build):
    model, x, y = build(LOOP), normal(2, 7, 5), normal(2, 7, 5) / 2 + 0.1
    weight, delays = parts(model)
    wanted = np.zeros((5, 5))
    for pair in zip(*delays.nonzero(), strict=True):
        nudge = np.zeros((5, 5))
        nudge[pair] = 1e-6
        above, below = (((simulated(w, delays, x) - y) ** 2).sum(2).mean() for w in (weight + nudge, weight - nudge))
        wanted[pair] = (above - below) / 2e-6
    assert_close(model.gradients(x, y)[1][KEY].toarray(), wanted, dtype="float32")


def test_whole_delays_are_equally_likely():
    model = reference("x: input[200] -[random(0.5), delayed(uniform(3, 7)), name=w]-> y: output[100]")
    counts = np.bincount(model.delays["w"].data)
    assert len(counts) == 8
    assert not counts[:3].any()
    assert (abs(counts[3:] - 2000) < 5 * 1600**0.5).all()


@pytest.mark.parametrize("values_at_once", [30, 2**22])
def test_an_expression_of_both_ends_is_rounded(monkeypatch, values_at_once):
    monkeypatch.setattr("nndsl.lower.pairs.VALUES_AT_ONCE", values_at_once)
    spec = "x: input[6] -[random(0.5), delayed(1 + source * 0.7 + 10 * target), name=w]-> h: gru[4] -> y: output[1]"
    delays = reference(spec).delays["w"].tocoo()
    assert delays.data.tolist() == np.floor(1.5 + delays.col * 0.7 + 10 * (delays.row % 4)).tolist()


def test_delays_can_be_set():
    model, x = reference(LOOP), normal(2, 9, 5)
    model(x)
    weight, _ = parts(model)
    model.delays[KEY] = model.delays[KEY] * 2
    assert_close(model(x), simulated(weight, parts(reference(LOOP))[1] * 2, x))
    by_distance = 1 + abs(np.subtract.outer(range(5), range(5)))
    model.delays[KEY] = by_distance
    assert_close(model(x), simulated(weight, by_distance * (weight != 0), x))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((5, 5)), "a delay of 0 for source"),
        (np.full((5, 5), 1.5), r"a delay of 1\.5"),
        (np.full((5, 5), np.nan), "a delay of nan"),
        (np.ones((5, 4)), "must have the shape"),
        (csr_array(np.ones((5, 5))), "exactly the pairs"),
        ("long", "real numbers"),
    ],
)
def test_wrong_delays_are_refused(value, message):
    model = reference(LOOP)
    with pytest.raises(ZooError, match=message):
        model.delays[KEY] = value
    assert np.array_equal(parts(model)[1], parts(reference(LOOP))[1])


def test_only_such_arrows_have_delays():
    model = reference(f"{LOOP}; x -[random(0.5), delayed(2)]-> h")
    assert list(model.delays) == [KEY]
    with pytest.raises(KeyError, match="no arrow with a delay for each pair"):
        model.delays["x@2->h"]


def test_the_different_delays_are_limited():
    with pytest.raises(ZooError, match="1,001 different delays"):
        reference("x: input[1001] -[random(1), delayed(source + 1)]-> y: output[1]")


def test_a_pair_that_stays_keeps_its_delay_and_a_new_one_draws():
    model = reference(FEED.format("uniform(1, 4)"))
    model.delays["w"] = np.full((4, 6), 9)
    model.weights["w"] = model.weights["w"] * 2
    assert set(model.delays["w"].data) == {9}
    old, _ = parts(model, "w")
    model.weights["w"] = new = np.tri(4, 6, 1)
    _, delays = parts(model, "w")
    assert np.array_equal(delays == 9, (old != 0) & (new != 0))
    assert np.array_equal((delays >= 1) & (delays <= 4), (old == 0) & (new != 0))
    model.weights["w"] = np.zeros((4, 6))
    assert not model(normal(1, 3, 6)).any()


def test_tied_arrows_share_their_delays():
    spec = FEED.format("uniform(1, 4)") + "; x -[random(0.5), delayed({}), tied(w)]-> z: output[4]"
    found = reference(spec.format("uniform(1, 4)"))(normal(1, 6, 6))
    assert found["y"].any()
    assert np.array_equal(found["y"], found["z"])
    for other in ("uniform(1, 5)", "1"):
        with pytest.raises(ZooError, match="share the delay of each of its pairs"):
            reference(spec.format(other))


def test_a_synapse_gives_its_pairs_in_the_order_of_the_weight():
    model = reference(FEED.format("uniform(1, 4)").replace("name=w", "name=w, oja"))
    stream = model.stream()
    stream.step(np.zeros((1, 6)))
    assert np.array_equal(stream.state["w.w"].ravel(), model.weights["w"].data)


def through_a_file(model, path):
    model.save(path)
    return nndsl.load_model(path, "reference")


def into_another(assign):
    def copier(model, path):
        model.save(path)
        assign(other := reference(LOOP, seed=1), model, path)
        return other

    return copier


@pytest.mark.parametrize(
    "copier",
    [
        through_a_file,
        lambda model, _: pickle.loads(pickle.dumps(model)),
        lambda model, _: copy.deepcopy(model),
        into_another(lambda other, _, path: other.load_weights(path)),
        into_another(lambda other, model, _: other.weights.update(model.weights)),
    ],
    ids=["file", "pickle", "deepcopy", "load_weights", "update"],
)
def test_a_copy_keeps_the_delays(tmp_path, copier):
    model, x = reference(LOOP), normal(1, 9, 5)
    model.delays[KEY] = 1 + np.arange(25).reshape(5, 5) % 7
    assert np.array_equal(copier(model, tmp_path / "m.safetensors")(x), model(x))


def test_a_checkpoint_keeps_the_delays(tmp_path):
    model, other, x = reference(LOOP), reference(LOOP), normal(2, 9, 5)
    model.delays[KEY] = 1 + np.arange(25).reshape(5, 5) % 7
    whole = copy.deepcopy(model)
    whole.fit(x, x / 2, epochs=2)
    with pytest.raises(ZeroDivisionError):
        model.fit(x, x / 2, epochs=2, checkpoint=tmp_path / "c.safetensors", callback=lambda _: 1 / 0)
    with pytest.raises(ZooError, match="that run had other pairs or delays"):
        other.fit(x, x / 2, epochs=2, checkpoint=tmp_path / "c.safetensors", resume=True)
    other = nndsl.load_model(tmp_path / "c.safetensors", "reference")
    other.fit(x, x / 2, epochs=2, checkpoint=tmp_path / "c.safetensors", resume=True)
    assert np.array_equal(other(x), whole(x))


def stored(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["nndsl"]), safetensors.numpy.load_file(path)


@pytest.mark.parametrize(
    ("arrow", "before", "number"),
    [
        ("random(0.5), delayed(2)", "", 5),
        ("random(0.5), delayed(uniform(1, 2))", "", 8),
        ("random(source < 3)", "", 8),
        ("init=normal(0.1)", "", 5),
        ("init=source", "", 8),
        ("oja", "", 8),
        ("within(-1, 1)", "", 8),
        ("full", "synapse unused { w = w@1 }", 8),
    ],
)
def test_format_8_is_written_only_where_an_earlier_version_could_not_read_the_spec(tmp_path, arrow, before, number):
    model = nndsl.parse(f"{before} network N {{ x: input[6] -[{arrow}]-> y: output[4] }}").compile("reference")
    through_a_file(model, tmp_path / "m.safetensors")
    description, _ = stored(tmp_path / "m.safetensors")
    assert description["format"] == number
    assert ("synapse oja" in description["prelude"]) == (number == 8)


@pytest.mark.parametrize(
    ("forge", "message"),
    [
        (lambda steps: None, "its delays do not fit its arrows"),
        (lambda steps: steps[1:], "its parts differ in size"),
        (lambda steps: steps - 1, "a delay of 0"),
        (lambda steps: steps + 10**6, "a delay of 1"),
    ],
)
def test_a_file_with_wrong_delays_is_refused(tmp_path, forge, message):
    reference(LOOP).save(path := tmp_path / "m.safetensors")
    description, tensors = stored(path)
    if (steps := forge(tensors.pop(f"{KEY}:delays"))) is not None:
        tensors[f"{KEY}:delays"] = steps
    del description["checksum"]
    description["checksum"] = checksum(description, tensors)
    safetensors.numpy.save_file(tensors, path, {"nndsl": json.dumps(description)})
    with pytest.raises(ZooError, match=message):
        nndsl.load_model(path, "reference")
