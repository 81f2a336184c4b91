"""The branch that is not taken gives nothing to the gradient, and a network with no such danger pays nothing."""

import math

import numpy as np
import pytest
from numerics import assert_close

import nndsl
from nndsl.lower.forward import Mode
from nndsl.tensor import gradient
from nndsl.training.rules.backprop import differentiation

# Equations; a sum at which a branch is dropped, with `out` and its slope there; and the same where it is taken.
BRANCHES = [
    ("out = where(x > 0, sqrt(x), x)", (-4, -4, 1), (4, 2, 1 / 4)),
    ("root = sqrt(x); out = where(x <= 0, x + 1, root)", (0, 1, 1), (4, 2, 1 / 4)),
    ("out = where(x > 0, x * tanh(log(x)), x)", (-4, -4, 1), (1, 0, 1)),
    ("out = where(x != 0, sin(x) / x, 1 + x)", (0, 1, 1), (math.pi / 2, 2 / math.pi, -4 / math.pi**2)),
    ("out = where(x < 20, log(1 + exp(x)), x)", (1000, 1000, 1), (0, math.log(2), 1 / 2)),
    ("out = where(x > 0, x ^ 1.5, x)", (-4, -4, 1), (4, 8, 3)),
    ("out = where(abs(x) < 2, x ^ 16, x)", (4096, 4096, 1), (1, 1, 16)),
    ("out = where(x > 0, where(log(x) > 1, 2 * x, sqrt(x)), x)", (-4, -4, 1), (1, 1, 1 / 2)),
    ("out = where(x > 0, sum(sqrt(x)), x)", (-4, -4, 1), (4, 2, 1 / 4)),
    ("out = x + maximum(log(x), -2)", (0, -2, 1), (1, 1, 2)),
    ("out = x + minimum(1 / x, 3)", (0, 3, 1), (2, 2.5, 3 / 4)),
    ("out = x + clip(exp(x), 0, 5)", (1000, 1005, 1), (0, 1, 2)),
    ("out = 1 + x + relu(sqrt(x) - 1)", (0, 1, 1), (4, 6, 5 / 4)),
]


def assert_slopes(target, equations, *points):
    """The loss is the square of `out - (wanted - 1)`, so the bias's gradient is twice the slope."""
    text = f"cell c {{ ports x; {equations}; role output }} network N {{ x: input[1] -[identity]-> y: c(bias=0) }}"
    model = nndsl.parse(text).compile(target)
    for x, out, slope in points:
        assert_close(model([[x]]) + 1, [[out + 1]], dtype="float32")
        assert_close(model.gradients([[x]], [[out - 1]])[1]["y.bias"], [2 * slope], dtype="float32")


@pytest.mark.parametrize(("equations", "dropped", "taken"), BRANCHES)
def test_the_slope_is_that_of_the_branch_that_is_taken(target, equations, dropped, taken):
    assert_slopes(target, equations, dropped, taken)


@pytest.mark.parametrize(
    ("statements", "x"),
    [
        ("x: input[1, 2] -[identity]-> h: logarithm(bias=0) -[maxpool(2)]-> y: output", [[[0, 1]]]),
        ("x: input[2] -[identity]-> h: logarithm(bias=0) -[identity]-> y: output(max)", [[0, 1]]),
        ("x: input[1] -[identity]-> h: root(bias=0) -[last]-> y: output", [[[0], [1]]]),
        ("x: input[1] -[identity]-> h: ratio(bias=0) -[last]-> y: output", [[[2], [1]]]),
    ],
)
def test_so_it_is_across_layers_and_steps(build, statements, x):
    cells = """cell logarithm { ports x; out = log(x) }  cell root { ports x; out = sqrt(x) }
        cell ratio { ports x; out = where(time > 0, x / x@1, x) }"""
    model = build(statements, cells)
    y = model(x) - 1
    wanted = {"logarithm": 2 * y.size, "root": 1, "ratio": 2 * (1 / 2 - 1 / 4)}
    assert_close(model.gradients(x, y)[1]["h.bias"].sum(), wanted[model.spec.graph.layers["h"].cell.name])


def test_a_param_in_the_dropped_branch_gets_nothing(build):
    cell = "cell c { ports x; param gain = 1; out = where(x > 0, gain * sqrt(x), x); role output }"
    gradients = build("x: input[2] -[identity]-> y: c", cell).gradients([[-4, 4]], [[0, 0]])[1]
    assert_close(gradients["y.gain"], [0, 8])


def test_a_branch_that_is_taken_still_shows_its_nan(build):
    cell = "cell c { ports x; out = where(x < 0, sqrt(x), x); role output }"
    assert np.isnan(build("x: input[1] -[identity]-> y: c(bias=0)", cell).gradients([[-4]], [[0]])[1]["y.bias"])


def test_known_numbers_in_the_dropped_branch_need_not_be_finite(build):
    cell = "cell c(rate) { ports x; out = x * where(rate > 0, 1 / rate, 3); role output }"
    assert_close(build("x: input[1] -[identity]-> y: c(0)", cell)([[2]]), [[6]])
    with pytest.raises(nndsl.ZooError, match="not a finite number"):
        build("x: input[1] -[identity]-> y: c(0)", cell.replace(">", "=="))


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    "middle",
    [
        "-> h: lstm[4] -> n: layernorm(relu) -> m: layernorm(gelu) -> k: layernorm(relu) -[last]-> p: pool",
        "-> h: hidden[2, 4](leaky_relu) -> n: batchnorm(relu) -> d: dropout -[maxpool(2)]-> p: pool",
        "-> h: gaussian[4] -> g: hidden[4](relu) -> s: hidden[4](softmax) -[attention(1, causal=true)]-> p: spiking",
    ],
)
def test_usual_networks_get_no_guard(middle, ragged, monkeypatch):
    text = f"network N {{ x: input[3] {middle} -> y: output[3](softmax); x -[delayed]-> z: output[1](loss=hinge) }}"
    layout = nndsl.parse(text).compile("reference").weights.layout
    mode = Mode(training=True, ragged=ragged)
    guarded = differentiation(layout, mode)
    monkeypatch.setattr(gradient, "unsafe_slopes", lambda tensors, users: set())
    assert len(guarded.tensors) == len(differentiation(layout, mode).tensors)
