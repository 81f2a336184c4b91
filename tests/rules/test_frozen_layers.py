"""A layer that a stage does not train acts as it does outside training: its `running` values stay, and are used."""

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal

X = 3 * normal(16, 2) + 5


@pytest.mark.parametrize(
    ("statements", "y", "trained"),
    [
        ("-> y: output[1]; train backprop(on=[y])", X[:, :1], {"n->y", "y.bias"}),
        ("-> y: output[1](step); train perceptron", np.arange(16)[:, None] % 2, {"n->y", "y.bias"}),
        ("-[distance]-> y: hidden[3](linear); train kohonen", None, {"n->y"}),
    ],
)
@pytest.mark.filterwarnings("ignore::nndsl.NotConverged")
def test_only_the_trained_weights_change(build, statements, y, trained):
    model = build(f"x: input[2] -> n: batchnorm {statements}")
    before = copied(model.weights)
    model.fit(X, y, epochs=1)
    assert set() < changed(model.weights, before) <= trained


def test_the_head_learns_on_what_it_will_be_given(build):
    model = build("x: input[2] -> n: batchnorm -> y: output[1]")
    model.weights.update({"n.mean": [1, 2], "n.variance": [4, 9]})
    wanted = model.loss(X, X[:, :1])
    assert_close(model.fit(X, X[:, :1], on="y", epochs=1).loss[0], wanted, dtype="float32")


@pytest.mark.parametrize(("on", "moves"), [("a", True), ("b", True), ("y", False)])
def test_tied_copies_learn_their_averages_if_one_is_trained(build, on, moves):
    norm = "network Norm { x: input[2] -> n: batchnorm -[identity]-> y: output }"
    model = build("x: input[2] -> a: Norm -> y: output[1]; x -> b: Norm(tied=a) -> y", norm)
    model.fit(X, X[:, :1], on=on, epochs=1)
    assert_close(model.weights["a.n.mean"], (1 - 0.9**2) * X.mean(0) * moves)
