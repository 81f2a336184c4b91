"""A rule that does not fit its network, or its data, says why and changes nothing."""

import re

import numpy as np
import pytest

import nndsl

X, Y = np.array([[0, 1], [1, 0], [1, 1.0]]), np.ones((3, 1))
MLP = "x: input[2] -> h: hidden[3] -> y: output[1]"
RBM = "v: backfed[2] <-> h: binary[3]"
CRITIC = "network C { x: input[2] -> y: output[1] }"
GAN = "z: noise[2] -> made: output[2] -> f: C(); x: input[2] -> r: C(tied=f)"


def compiled(statements):
    return nndsl.parse(f"{CRITIC} network N {{ {statements} }}").compile("reference")


@pytest.mark.parametrize(
    ("statements", "arguments", "message"),
    [
        (f"{MLP}; train perceptron", (X, Y), "it corrects yes-or-no answers, and `y` gives others"),
        (f"{MLP}; train perceptron(on=[h])", (X, Y), "it trains outputs only"),
        (f"{MLP}; train ridge(on=[h])", (X, Y), "`h` is none"),
        (f"{MLP}(sigmoid); train backprop; train ridge", (X, Y), "it solves for a linear output"),
        (f"{MLP}; train ridge(washout=5)", (X, Y), "`washout` leaves out steps, and `y` has none"),
        (f"{MLP}; train ridge", (X * [1, np.nan], Y), "row 0 of the data for `x` is not finite"),
        ("x: input[2] -[random(0.5)]-> y: output[1]; train ridge", (X, Y), "it solves for `full` arrows"),
        ("x: input[2] -[fixed]-> y: output[1]; train ridge", (X, Y), "there is no weight to train"),
        ("x: input[2] -[fixed]-> h: hidden[30001] -> y: output[1]; train ridge", (X, Y), "the limit is 30,000"),
        ("x: input[2] -> y: output(target=next(x)); train ridge(washout=2)", (X[None],), "leaves no step"),
        (f"{MLP}; train hebb", (X,), "it stores patterns in a symmetric arrow"),
        (f"{RBM}; train hebb", (X,), "`h` takes no data"),
        ("s: backfed[2](linear); s <-> s; train hebb", (X,), "have no two levels"),
        ("s: backfed[2](sign); s <-> s; train hebb", (X * 255,), "unit 0 in row 0 of `s` is neither"),
        (f"{MLP}; train cd", (X,), "it learns the weights of symmetric arrows"),
        ("s: backfed[2](sign); s <-> s; train cd", (X,), "no unit in the group of `s` is random"),
        (f"{RBM}; train cd", (X * 16,), "lie from 0 to 1, but row 0 of its data holds 16"),
        (f"{RBM}; train cd", (X, Y), "this network takes no targets"),
        (RBM, (X,), "a symmetric group learns by `train cd` or `train hebb`"),
        ("x: input[2] -> s: hidden[3] -> y: output[1]; s <-> s", (X, Y), "none reaches `x->s`"),
        (f"{MLP}; train count", (X, Y), "`y` is no flat softmax"),
        ("x: input[2] -> y: output[2](softmax); train count", (X, X), "one `tokens` layer alone"),
        (f"{MLP}; train kmeans", (X,), "it has no `distance` arrow"),
        ("x: input[2] -> c: rbf[4] -> y: output[1]; train kmeans", (X,), "4 centres, but there are only 3 examples"),
        (f"{MLP}; train kohonen", (X,), "it has no `distance` arrow"),
        ("x: input[2] -> y: output[1]; train layerwise", (X,), "no hidden layer is fed"),
        (f"{GAN}; train adversarial(real=f, fake=r)", (X,), "nothing learns to make examples"),
        (f"{GAN.replace('tied=f', '')}; train adversarial(r, f)", (X,), "so there is no critic"),
    ],
)
def test_misfits(statements, arguments, message):
    model = compiled(statements)
    before = {key: weight.copy() for key, weight in model.weights.items()}
    with pytest.raises(nndsl.ZooError, match=re.escape(message)):
        model.fit(*arguments)
    assert all(not (model.weights[key] != weight).sum() for key, weight in before.items())


def test_a_keyword_reaches_the_stages_that_have_it():
    model = compiled("x: input[2] -> c: rbf[2] -> y: output[1]; train kohonen(epochs=9); train ridge")
    assert model.fit(X, Y, epochs=2, alpha=1e9).rules == ["kohonen", "kohonen", "ridge"]
    assert abs(model.weights["c->y"]).max() < 1e-8
    with pytest.raises(nndsl.ZooError, match="`batch` is no option of `kohonen`, `ridge`"):
        model.fit(X, Y, batch=2)


@pytest.mark.parametrize(
    ("statements", "message"),
    [(MLP, "nothing to sample"), ("x: input[1] -> y: output(target=next(x))", "use `generate`")],
)
def test_what_cannot_be_sampled(statements, message):
    with pytest.raises(nndsl.ZooError, match=re.escape(message)):
        compiled(statements).sample(2)
