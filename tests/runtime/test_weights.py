"""`model.weights`, and how weights start."""

import numpy as np
import pytest
from numerics import assert_close, changed, copied, dense, normal
from scipy.sparse import coo_array, csr_array

from nndsl import ZooError

MLP = "x: input[3] -> h: hidden[4] -> y: output[2]"
SPARSE = "x: input[10] -[random(0.25)]-> y: output[6]"


def test_keys_and_shapes(build):
    model = build("""x: input[4, 6, 6] -[conv(3, groups=2), name=eye]-> a: kernel[8] -[deconv([2, 3])]-> b: kernel[5]
                     -[avgpool]-> p: pool -> h: gru[7] -> m: lstm[3]; h.candidate -[delayed(2)]-> m.f
                     m -[one_to_one]-> y: output""")
    assert {key: weight.shape for key, weight in model.weights.items()} == {
        "eye": (8, 2, 3, 3),
        "a.bias": (8,),
        "a->b": (8, 5, 2, 3),
        "b.bias": (5,),
        "p->h": (21, 5),
        "h@1->h": (21, 7),
        "h.bias": (21,),
        "h.loop_bias": (7,),
        "h->m": (12, 7),
        "m@1->m": (12, 3),
        "h.candidate@2->m.f": (3, 7),
        "m.bias": (12,),
        "m->y": (3,),
        "y.bias": (3,),
    }
    assert model.weights["m.bias"].tolist() == [0] * 3 + [1] * 3 + [0] * 6


def test_it_behaves_as_a_mapping(build):
    weights = build(MLP).weights
    assert len(weights) == 4
    assert "x->h" in weights
    assert "x->y" not in weights
    assert weights.get("x->y") is None
    with pytest.raises(KeyError, match=r"did you mean `h.bias`"):
        weights["h.bais"]


def test_reading_gives_a_read_only_copy_and_assigning_takes_one(build):
    model, given = build(MLP), normal(4, 3)
    before = model.weights["x->h"]
    with pytest.raises(ValueError, match="read-only"):
        before[0, 0] = 1
    model.weights["x->h"] = given
    given[:] = 0
    assert np.array_equal(model.weights["x->h"], normal(4, 3))
    assert np.array_equal(before, build(MLP).weights["x->h"])


def test_an_assignment_reaches_calls_that_are_already_compiled(build):
    model = build("x: input[2] -> y: output[1]")
    x = np.ones((1, 2), model.weights["x->y"].dtype)
    for number in range(3):
        model.weights.update({"x->y": [[number, 10]], "y.bias": [100]})
        assert model(x).item() == 110 + number


@pytest.mark.parametrize("shape", [(3, 4), (12,), (1, 3), (), (1, 4, 3)])
def test_a_wrong_shape_is_refused_and_nothing_is_assigned(build, shape):
    model = build(MLP)
    before = copied(model.weights)
    with pytest.raises(ZooError, match=r"`x->h` must have the shape \(4, 3\)"):
        model.weights.update({"h.bias": np.ones(4), "x->h": np.ones(shape)})
    assert not changed(model.weights, before)


def test_a_random_weight_is_sparse_and_runs_as_its_dense_form(build):
    model, x = build(SPARSE), normal(5, 10)
    weight = model.weights["x->y"]
    assert isinstance(weight, csr_array)
    assert weight.nnz == 15
    assert not weight.data.flags.writeable
    assert_close(model(x), x @ dense(weight).T)


def test_a_sparse_weight_into_several_ports_runs_as_its_dense_form(build):
    spec = "x: input[2, 3] -[{0}]-> h: gru[7] -[{0}]-> y: output[2, 2]; h -[{0}, delayed]-> h"
    sparse, full, x = build(spec.format("random(0.3)")), build(spec.format("full")), normal(2, 5, 2, 3)
    full.weights.update(sparse.weights)
    assert_close(sparse(x), full(x))


def test_random_units_joins_a_share_of_the_sources_to_every_target(build):
    joined = dense(build("x: input[10] -[random(units=0.3)]-> y: output[6]").weights["x->y"]) != 0
    assert sorted(joined.sum(0)) == [0] * 7 + [6] * 3


@pytest.mark.parametrize("form", [np.asarray, csr_array, coo_array])
@pytest.mark.parametrize(
    "pattern", [np.tri(6, 10, -2), np.ones((6, 10)), np.zeros((6, 10))], ids=["some", "all", "none"]
)
def test_assigning_another_pattern(build, form, pattern):
    model, x, y = build(SPARSE), normal(5, 10), normal(5, 6)
    model.fit(x, y, epochs=1)
    model(x)
    bias, weight = model.weights["y.bias"], pattern * normal(6, 10)
    model.weights["x->y"] = form(weight)
    assert_close(model(x), x @ weight.T + bias)
    model.fit(x, y, epochs=1)
    assert np.array_equal(dense(model.weights["x->y"]) != weight, pattern)


def test_a_tied_weight_is_held_once_and_used_transposed(build):
    model = build("x: input[5] -[name=w]-> h: hidden[3](linear, bias=false) -[tied(w, transposed)]-> y: output[5]")
    x, w = normal(2, 5), model.weights["w"]
    assert list(model.weights) == ["w", "y.bias"]
    assert_close(model(x), x @ w.T @ w)


def test_tied_networks_compute_the_same(build):
    block = "network Block { x: input[3] -> y: output[3](tanh) }"
    model = build("x: input[3] -> a: 2 * Block() -> y: output[1]; x -> b: 2 * Block(tied=a) -> y", block)
    found = model(normal(2, 3), read=["a", "b", "a.0.y"])
    assert_close(found["a"], found["b"])
    assert_close(found["a"], np.tanh(found["a.0.y"] @ model.weights["a.1.x->a.1.y"].T))


def test_adding_a_layer_leaves_the_other_starting_weights_unchanged(build):
    small = build(f"{MLP}; x -[random(0.5)]-> y", seed=7)
    large = build(f"x -> first: hidden[9] -> y; {MLP}; x -[random(0.5)]-> y", seed=7)
    assert not changed(small.weights, copied(large.weights))
    assert changed(small.weights, copied(build(f"{MLP}; x -[random(0.5)]-> y").weights)) == {"x->h", "h->y", "x->y"}


@pytest.mark.parametrize(
    ("layers", "mean", "deviation"),
    [
        ("input[300] -> y: output[100]", 0, (2 / 400) ** 0.5),
        ("input[300] -> y: output[100](relu)", 0, (2 / 300) ** 0.5),
        ("input[40, 5, 5] -[conv(3)]-> y: output[80](relu)", 0, (2 / 360) ** 0.5),
        ("input[40, 5, 5] -[deconv(4, 2)]-> y: output[50](relu)", 0, (2 / 160) ** 0.5),
        ("input[1000] -[random(0.1)]-> y: output[300](relu)", 0, (2 / 100) ** 0.5),
        ("tokens[300] -> y: output[100]", 0, 0.5),
        ("input[300] -[init=normal(0.2)]-> y: output[100]", 0, 0.2),
        ("input[300] -[init=uniform(1, 4)]-> y: output[100]", 2.5, 3 / 12**0.5),
    ],
)
def test_starting_weights_have_the_right_spread(build, layers, mean, deviation):
    weight = build(f"x: {layers}").weights["x->y"]
    values = (weight.data if isinstance(weight, csr_array) else weight).astype(float)
    five_errors = 5 * deviation / values.size**0.5
    assert values.mean() == pytest.approx(mean, abs=five_errors)
    assert values.std() == pytest.approx(deviation, abs=five_errors)


def test_each_gate_of_a_loop_starts_orthogonal(build):
    for gate in np.split(build("x: input[2] -> h: lstm[9] -> y: output[1]").weights["h@1->h"], 4):
        assert_close(gate @ gate.T, np.eye(9), dtype="float32")


def test_the_radius_of_a_large_reservoir(build, monkeypatch):
    monkeypatch.setattr("nndsl.lower.initializers.LARGEST_DENSE_SPECTRUM", 200)
    model = build("x: input[1] -> r: leaky[300] -> y: output[1]; r -[random(0.03), delayed, radius=1.2]-> r")
    assert np.abs(np.linalg.eigvals(dense(model.weights["r@1->r"]).astype(float))).max() == pytest.approx(1.2, rel=1e-6)


def test_a_radius_needs_a_non_zero_eigenvalue(build):
    with pytest.raises(ZooError, match="no non-zero eigenvalue"):
        build("x: input[1] -> r: leaky[5] -> y: output[1]; r -[delayed, init=0, radius=0.9]-> r")
