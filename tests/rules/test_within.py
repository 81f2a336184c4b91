"""`within` holds an arrow's weights in bounds: at the start, when they are assigned, and under each rule."""

import numpy as np
import pytest
from numerics import assert_close, dense, normal
from scipy.optimize import nnls

import nndsl


def reference(statements, **options):
    return nndsl.parse(f"network N {{ {statements} }}").compile("reference", **options)


@pytest.mark.parametrize("style", ["full", "random(0.5)"])
def test_backprop_is_projected_gradient_descent(build, style):
    """The bounds leave out 0, so padding that had been clipped would show in the second layer's gradient."""
    model = build(
        f"x: input[5] -[within(0.1, 0.4)]-> h: hidden[7](linear, bias=false) -[{style}, within(0.1, 0.4)]->"
        " y: output[3](bias=false); train backprop(optimizer=sgd(0.05), epochs=4, batch=6)"
    )
    x, y = normal(6, 5), normal(6, 3)
    first, second = (dense(model.weights[key]).astype(float) for key in ("x->h", "h->y"))
    exists = second != 0
    for _ in range(4):
        error = (x @ first.T @ second.T - y) * 2 / 6
        first, second = first - 0.05 * (error @ second).T @ x, second - 0.05 * error.T @ x @ first.T
        first, second = first.clip(0.1, 0.4), second.clip(0.1, 0.4) * exists
    model.fit(x, y)
    assert 0 < (first == 0.1).sum() < first.size
    assert_close(model.weights["x->h"], first)
    assert_close(model.weights["h->y"], second)
    assert_close(model(x), x @ first.T @ second.T)


COMPILED = {
    "perceptron": ("x: input[4] -[within(0.1, 0.2)]-> y: output[1](step); train perceptron(epochs=2)", "x->y"),
    "kohonen": ("x: input[4] -[distance, within(0.1, 0.2)]-> y: hidden[3](linear); train kohonen", "x->y"),
    "cd": ("x: backfed[4] <-[within(0.1, 0.2)]-> y: binary[3]; train cd(rate=1)", "x<->y"),
    "layerwise": (
        "x: input[4] -[within(0.1, 0.2)]-> h: hidden[3] -> y: output[1]; train layerwise(optimizer=sgd(0.3))",
        "x->h",
    ),
}


@pytest.mark.filterwarnings("ignore::nndsl.NotConverged")
@pytest.mark.parametrize("rule", COMPILED)
def test_each_compiled_rule_stays_within(rule):
    statements, key = COMPILED[rule]
    model = reference(statements)
    before = model.weights[key]
    x = 1.0 * (normal(12, 4) > 0)
    model.fit(x, x[:, :1] if rule == "perceptron" else None)
    assert (model.weights[key] != before).any()
    assert model.weights[key].min() >= 0.1 and model.weights[key].max() <= 0.2


def test_no_unit_is_joined_to_itself_by_a_bound():
    model = reference("s: backfed[4]; s <-[within(0.1, 0.2)]-> s; train cd(rate=1, epochs=2)")
    model.fit(1.0 * (normal(12, 4) > 0))
    model.weights["s<->s"] = weight = model.weights["s<->s"]
    assert not weight.diagonal().any() and (weight + np.eye(4)).min() >= 0.1


def test_ridge_solves_the_bounded_problem():
    x = normal(40, 6) @ normal(6, 6)
    y = x @ normal(6, 2) + 3
    model = reference("x: input[6] -[within(0, 100)]-> y: output[2]; train ridge(alpha=0.5)")
    loss = model.fit(x, y).loss[0]
    stacked = np.vstack([x - x.mean(0), np.eye(6) * 0.5**0.5])
    wanted = np.array([nnls(stacked, np.append(column - column.mean(), np.zeros(6)))[0] for column in y.T])
    assert 0 < (wanted == 0).sum() < wanted.size
    np.testing.assert_allclose(model.weights["x->y"], wanted, atol=1e-9)
    np.testing.assert_allclose(model.weights["y.bias"], y.mean(0) - wanted @ x.mean(0), atol=1e-9)
    assert loss == pytest.approx(((model(x) - y) ** 2).sum(1).mean())


def test_ridge_makes_up_for_a_held_arrow_with_a_free_one():
    model = reference("a: input[2] -[within(1, 1)]-> y: output[1](bias=false); b: input[2] -> y; train ridge(alpha=0)")
    x = normal(9, 2)
    model.fit({"a": x, "b": x}, x @ [[3], [-2]])
    np.testing.assert_allclose([model.weights["a->y"], model.weights["b->y"]], [[[1, 1]], [[2, -3]]], atol=1e-9)


@pytest.mark.parametrize("style", ["full", "random(0.6)"])
def test_hebb_clips_after_each_pattern(style):
    model = reference(f"s: backfed[8](sign); s <-[{style}, within(-0.25, 0.25)]-> s; train hebb")
    patterns = np.sign(normal(9, 8))
    model.fit(patterns[:4])
    model.fit(patterns[4:])
    wanted = np.zeros((8, 8))
    for pattern in patterns:
        wanted = (wanted + np.outer(pattern, pattern) / 8).clip(-0.25, 0.25)
    found = model.weights["s<->s"]
    exists = ~np.eye(8, dtype=bool) if style == "full" else found.tocoo().coords
    assert_close(dense(found)[exists], wanted[exists])


def test_kmeans_takes_the_nearest_centres_in_the_box():
    model = reference("x: input[2] -[distance, within(-1, 1)]-> y: hidden[2](linear); train kmeans")
    model.fit([[-5, 0.2], [-4, 0.4], [4, 3], [5, -2]])
    np.testing.assert_allclose(sorted(model.weights["x->y"].tolist()), [[-1, 0.3], [1, 0.5]])


def test_count_refuses_bounds():
    model = reference("x: tokens[3] -[within(-1, 1)]-> y: output(softmax, target=next(x)); train count")
    with pytest.raises(nndsl.ZooError, match="logarithms of counts"):
        model.fit([[0, 1, 2]])


def test_the_start_is_clipped_and_keeps_its_radius():
    loop = "x: input[1] -> h: hidden[9] -> y: output[1]; h -[delayed, init=normal(), {}]-> h"
    free = reference(loop.format("full")).weights["h@1->h"]
    np.testing.assert_array_equal(reference(loop.format("within(0, 1)")).weights["h@1->h"], free.clip(0, 1))
    scaled = reference(loop.format("within(0, 1), radius=0.9")).weights["h@1->h"]
    assert scaled.min() == 0 and np.abs(np.linalg.eigvals(scaled)).max() == pytest.approx(0.9)
    with pytest.raises(nndsl.ZooError, match="at a radius of 50, the start of `h@1->h` does not lie `within`"):
        reference(loop.format("within(0, 1), radius=50"))


@pytest.mark.parametrize("style", ["full", "random(0.5)"])
def test_a_weight_outside_is_refused_by_name_and_place(style, tmp_path):
    free, bounded = (reference(f"x: input[2] -[{style}{more}]-> y: output[2]") for more in ("", ", within(0, 0.1)"))
    bounded.weights["x->y"] = np.float32([[0.1, 0], [0, 0.1]])  # a little over 0.1
    free.weights["x->y"] = outside = np.array([[0.1, 0], [-0.5, 0]])
    free.save(tmp_path / "free.safetensors")
    message = r"the weight `x->y` holds -0.5 at \[1, 0\], which is not `within\(0, 0.1\)`"
    with pytest.raises(nndsl.ZooError, match=message):
        bounded.weights["x->y"] = outside
    with pytest.raises(nndsl.ZooError, match=message):
        bounded.load_weights(tmp_path / "free.safetensors")
