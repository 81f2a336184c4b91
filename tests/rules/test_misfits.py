"""A rule that does not fit its network, or its data, says why and changes nothing."""

import re

import numpy as np
import pytest

import nndsl

X, Y = np.array([[0, 1], [1, 0], [1, 1.0]]), np.ones((3, 1))
MLP = "x: input[2] -> h: hidden[3] -> y: output[1]"
RBM = "v: backfed[2] <-> h: binary[3]"
CRITIC = "network C { x: input[2] -> y: output[1] }"
MEMORY = "network Memory { s: backfed[2](sign); s <-> s }"
GAN = "z: noise[2] -> made: output[2] -> f: C(); x: input[2] -> r: C(tied=f)"


def compiled(statements):
    return nndsl.parse(f"{CRITIC} {MEMORY} network N {{ {statements} }}").compile("reference")


@pytest.mark.parametrize(
    ("statements", "arguments", "message"),
    [
        (f"{MLP}; train perceptron", (X, Y), "it corrects yes-or-no answers, and `y` gives others"),
        (f"{MLP}; train perceptron", (X, Y), "hint: give it the activation `step` or `sign`"),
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
        (f"{RBM}; train cd(on=[v])", (X,), "there is no weight to train at `v`"),
        (f"{RBM}; train cd(batch=2e9, persistent=true)".replace("[3]", "[999]"), (X,), "persistent chains would take"),
        (f"{RBM}; v <-> v; train cd(steps=1e6)".replace("[3]", "[99]"), (X,), "101,000,000 turns of a unit"),
        ("x: input[2] -> y: output[1](step); train perceptron", (X, Y + 1), "row 0 of `y` holds 2"),
        ("x: input[2] -> y: output[1]; train ridge", (X * 1e200, Y), "overflows float64"),
        ("x: input[2] -> y: output[2]; y <-> y; train ridge", (X, X), "the output `y` settles"),
        (f"{MLP}; x -> s: output[2]; s <-> s", (X, {"y": Y, "s": X}), "the output `s` settles"),
        ("y: output[1] <-> v: backfed[2]; train ridge", (X, Y), "write `v <-> y`"),
        ("s: backfed[2](step, bias=false); s <-> s; train hebb", (X,), "needs a bias"),
        ("s: backfed[2](tanh); s <-> s; train hebb", (X,), "stores patterns of -1 and 1 here"),
        ("x: input[2] -> m: Memory() -> y: output[1]; train hebb", (X,), "`m.s` is in an inner network"),
        ("x: input[2] -> m: Memory() -> y: output[1]; train cd", (X,), "`m.s` is in an inner network"),
        ("x: tokens[2] -> y: output[2](softmax); train count", (X[:, 0], -X), "is below 0"),
        ("x: tokens[2] -[delayed(2)]-> y: output(softmax, target=x); train count", (X,), "nothing to count"),
        ("a: binary[2] <-> b: binary[2]", ({"a": X},), "this network has no input"),
    ],
)
def test_misfits(statements, arguments, message):
    model = compiled(statements)
    before = {key: weight.copy() for key, weight in model.weights.items()}
    with pytest.raises(nndsl.ZooError, match=re.escape(message)):
        model.fit(*arguments)
    assert all(not (model.weights[key] != weight).sum() for key, weight in before.items())


def test_an_output_gets_no_size_where_no_rule_takes_targets():
    with pytest.raises(nndsl.ZooError, match="nothing gives `y` a size"):
        compiled(f"{RBM} -> y: output; train cd").fit(X)


def test_a_lateral_weight_is_tied_to_no_arrow_that_would_spoil_it():
    statements = "s: backfed[2](sign); s <-[name=w]-> s; s -[tied(w)]-> y: output[2]"
    with pytest.raises(nndsl.ZooError, match="would spoil its symmetry"):
        compiled(statements)
    assert compiled(statements.replace("name=w", "name=w, fixed"))(X).shape == (3, 2)


def test_ridge_keeps_no_weight_that_its_dtype_cannot_hold():
    model = nndsl.parse("network N { x: input[2] -> y: output[2]; train ridge(alpha=0) }").compile("cpu")
    with pytest.raises(nndsl.ZooError, match="overflows float32"):
        model.fit(X * 1e-30, X * 1e30)
    assert np.isfinite(model.weights["x->y"]).all()


def test_settling_that_is_too_long_or_too_large_is_refused():
    with pytest.raises(nndsl.ZooError, match="the limit is 1,000,000"):
        compiled(RBM).settle(X, steps=10**9)
    with pytest.raises(nndsl.ZooError, match="settling 1,000,000 rows would take"):
        compiled(RBM.replace("[3]", "[300000]"))(np.zeros((10**6, 2)))


def test_a_keyword_reaches_the_lines_that_have_it():
    model = compiled("x: input[2] -> c: rbf[2] -> y: output[1]; train kohonen(epochs=9); train ridge")
    assert model.fit(X, Y, epochs=2, alpha=1e9).rules == ["kohonen", "kohonen", "ridge"]
    assert abs(model.weights["c->y"]).max() < 1e-8
    with pytest.raises(nndsl.ZooError, match="`batch` is no option of `kohonen`, `ridge`"):
        model.fit(X, Y, batch=2)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        (MLP, "nothing to sample"),
        (f"{RBM}; c: input[1] -> h", "depends on data for `c`"),
        ("x: input[2] -> a: binary[2]; b: binary[2] <-> a; b -> y: output[1]", "depends on data for `x`"),
        ("x: input[1] -> y: output(target=next(x))", "use `generate`"),
    ],
)
def test_what_cannot_be_sampled(statements, message):
    with pytest.raises(nndsl.ZooError, match=re.escape(message)):
        compiled(statements).sample(2)
