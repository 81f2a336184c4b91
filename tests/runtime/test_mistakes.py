"""Every wrong call gives a `ZooError` that says what is wrong."""

import re

import numpy as np
import pandas as pd
import pytest
from numerics import normal

import nndsl

MLP = "x: input[3] -> h: hidden[4] -> y: output[2]"
CLASSES = "x: input[3] -> y: output[4](softmax)"
PAIR = "a: input[1] -> y: output[1]; b: input[1] -> y; b -> z: output[1]"
FORECAST = "x: input[3] -> h: lstm[4] -> y: output(target=next(x, 2))"
TEXT = "x: tokens[5] -> y: output(softmax, target=next(x))"
UNSIZED = "x: input -> y: output"
X, Y, STEPS, COLUMN = normal(2, 3), normal(2, 2), normal(2, 4, 3), normal(2, 1)
IMAGE = np.zeros((1, 1, 4, 4))

MISTAKES = [
    (MLP, lambda m: m(X[0]), "shape (batch, 3), not (3,)\nhint: for one example"),
    (MLP, lambda m: m(X.T), "shape (batch, 3), not (3, 2)"),
    (MLP, lambda m: m(X[:, None]), "shape (batch, 3), not (2, 1, 3)"),
    (MLP, lambda m: m(1.0), "shape (batch, 3), not ()"),
    (MLP, lambda m: m(None), "no data is given"),
    (MLP, lambda m: m([None]), "must hold real numbers"),
    (MLP, lambda m: m(X * 1j), "must hold real numbers, not complex"),
    (MLP, lambda m: m([["1", "2", "3"]]), "must hold real numbers, not text\nhint: number the classes"),
    (MLP, lambda m: m(pd.DataFrame({"a": [1], "b": [2], "c": ["no"]})), "'no'\nhint: number the classes"),
    (MLP, lambda m: m({}), "no data is given"),
    (MLP, lambda m: m({"xx": X}), "`xx` is not a layer that takes data\nhint: did you mean `x`?"),
    (MLP, lambda m: m(X, [1, 1]), "takes no `lengths`"),
    (MLP, lambda m: m(X, read="hh"), "unknown layer `hh`\nhint: did you mean `h`?"),
    (MLP, lambda m: m(X, read="h.c"), "`h` has no value `c`"),
    (MLP, lambda m: m(X, read=5), "`read` takes the name of a layer"),
    (MLP, lambda m: m(X, read=[["h"]]), "`read` takes the name of a layer"),
    (MLP, lambda m: m(X, read=[]), "nothing to read"),
    (MLP, lambda m: m({"h": normal(2, 4)}, read="x"), "no data is given for `x`"),
    (MLP, lambda m: m.fit(X), "no targets are given for `y`"),
    (MLP, lambda m: m.fit(X, Y[:1]), "2 rows in the data for `x`, but 1 in the targets for `y`"),
    (MLP, lambda m: m.fit(X, COLUMN), "shape (batch, 2), not (2, 1)"),
    (MLP, lambda m: m.fit(X, Y[0]), "shape (batch, 2), not (2,)"),
    (MLP, lambda m: m.fit(X, {"h": Y}), "`h` is not a layer that takes targets"),
    (MLP, lambda m: m.fit(X[:0], Y[:0]), "no rows"),
    (MLP, lambda m: m.fit({"h": normal(2, 4)}, Y), "training takes data for `x`"),
    (MLP, lambda m: m.fit(X, Y * np.nan), "row 0 of the targets for `y` is not finite"),
    (MLP, lambda m: m.fit(X, Y, epoch=1), "did you mean `epochs`?"),
    (MLP, lambda m: m.fit(X, Y, epochs=1.5), "whole number"),
    (MLP, lambda m: m.fit(X, Y, batch=0), "the least allowed is 1"),
    (MLP, lambda m: m.fit(X, Y, clip=np.nan), "`clip` must be a finite number"),
    (MLP, lambda m: m.fit(X, Y, optimizer="adan"), "did you mean `adam`?"),
    (MLP, lambda m: m.fit(X, Y, on="hh"), "unknown layer `hh`"),
    (MLP, lambda m: m.fit(X, Y, on=[]), "`on` names no layer"),
    (MLP, lambda m: m.fit(X, Y, on="x"), "no weight to train"),
    (MLP, lambda m: m.stream(), "nothing to stream"),
    (MLP, lambda m: m.generate(X, 1), "give an output `target=next(x)`"),
    (MLP, lambda m: m.weights[["x->h"]], "unknown weight"),
    (MLP, lambda m: m.weights.update({"x->y": X}), "unknown weight `x->y`"),
    (MLP, lambda m: m.weights.update({"y.bias": ["a", "b"]}), "must hold real numbers"),
    (MLP, lambda m: m.weights.update([X]), "takes a dict"),
    (MLP, lambda m: m.bind_shapes({"x": [3]}), "not a layer that waits"),
    ("x: input[3] -> y: output[1](relu)", lambda m: m.fit(X, [0.5, 1]), "add an axis"),
    (CLASSES, lambda m: m.fit(X, [0, 4]), "the class 4 at row 1 of `y` is not a whole number from 0 to 3"),
    (CLASSES, lambda m: m.fit(X, [-1, 0]), "the class -1 at row 0"),
    (CLASSES, lambda m: m.fit(X, [0, 1.5]), "the class 1.5 at row 1"),
    (CLASSES, lambda m: m.fit(X, [[0], [1]]), "shape (batch, 4), not (2, 1)"),
    (PAIR, lambda m: m(COLUMN), "give a dict with the data of each of `a`, `b`"),
    (PAIR, lambda m: m({"a": COLUMN}), "no data is given for `b`"),
    (PAIR, lambda m: m({"a": COLUMN, "b": COLUMN[:1]}), "2 rows in the data for `a`, but 1 in the data for `b`"),
    (PAIR, lambda m: m.fit({"a": COLUMN, "b": COLUMN}, {"y": COLUMN}), "no targets are given for `z`"),
    (FORECAST, lambda m: m(X), "shape (batch, time, 3), not (2, 3)"),
    (FORECAST, lambda m: m([STEPS[0], STEPS[1, :2]]), "give `lengths=`"),
    (FORECAST, lambda m: m(STEPS[:, :0]), "from 1 to 16,777,216 steps, not 0"),
    (FORECAST, lambda m: m(STEPS, [4]), "`lengths` must have the shape (2,)"),
    (FORECAST, lambda m: m(STEPS, [4, 5]), "the length 5 of row 1 is not a whole number from 1 to 4"),
    (FORECAST, lambda m: m(STEPS, [0, 4]), "the length 0 of row 0"),
    (FORECAST, lambda m: m(STEPS, [4, np.nan]), "the length nan of row 1"),
    (FORECAST, lambda m: m({"h": normal(2, 4, 4)}, read="h.c"), "its value `c` is not known"),
    (FORECAST, lambda m: m.fit(STEPS, STEPS), "takes no targets"),
    (FORECAST, lambda m: m.fit(STEPS, lengths=[2, 1]), "looks 2 ahead, and no sequence has more than 2 steps"),
    (FORECAST, lambda m: m.stream().step(STEPS), "shape (batch, 3), not (2, 4, 3)"),
    (FORECAST, lambda m: m.stream().step({"h": normal(2, 4)}), "for no other layer"),
    (FORECAST, lambda m: m.generate(STEPS[:, :1], 1), "its prime needs at least that many"),
    (FORECAST, lambda m: m.generate(STEPS, -1), "`steps` must be a whole number"),
    (FORECAST, lambda m: m.generate(STEPS, 10**9), "from 1 to 16,777,216 steps"),
    (FORECAST, lambda m: m.generate(STEPS, 1, temperature=-1), "`temperature` must be a number, at least 0"),
    (FORECAST, lambda m: m.generate(STEPS, 1, seed="a"), "`seed` must be a whole number"),
    (FORECAST, lambda m: m.generate("abc", 1), "not trained on text"),
    (TEXT, lambda m: m([[0, 5]]), "the token 5 at row 0, step 1 of `x` is not a whole number from 0 to 4"),
    (TEXT, lambda m: m([[-1, 0]]), "the token -1"),
    (TEXT, lambda m: m([[np.nan, 0]]), "the token nan"),
    (TEXT, lambda m: m.stream().step([5]), "the token 5"),
    (TEXT, lambda m: m.generate([[5]], 1), "the token 5"),
    (UNSIZED, lambda m: m(X), "the size of `y` comes from the training data"),
    (UNSIZED, lambda m: m.fit(X, [0.5, 1]), "add an axis"),
    (UNSIZED, lambda m: m.bind_shapes({"x": 3}), "takes a dict of shapes"),
    ("x: input[1, ?] -[conv(3)]-> y: output[1]", lambda m: m(normal(1, 1, 2)), "a window of 3 does not fit in 2"),
    ("x: input[1, 4, 4] -[interpolate(1e6)]-> y: output", lambda m: m(IMAGE), "memory that is free"),
    ("x: input[1, 4, 4] -[conv(1, 1e7, 1e7)]-> y: output[1]", lambda m: m(IMAGE), "memory that is free"),
    (
        "x: input[3] -> h: hidden[3] -> y: output(target=next(h)) -[delayed]-> h",
        lambda m: m.fit(STEPS),
        "carries the target `h`, which itself depends on it",
    ),
]


@pytest.mark.parametrize(("statements", "call", "message"), MISTAKES, ids=[message[:40] for *_, message in MISTAKES])
def test_wrong_calls(statements, call, message):
    model = nndsl.parse(f"network N {{ {statements} }}").compile("reference")
    with pytest.raises(nndsl.ZooError, match=re.escape(message)):
        call(model)


@pytest.mark.parametrize(
    ("statements", "options", "message"),
    [
        (MLP, {"target": "cpv"}, "did you mean `cpu`?"),
        (MLP, {"dtype": "float16"}, "unknown dtype `float16`"),
        (MLP, {"dtype": X}, "unknown dtype"),
        (MLP, {"seed": -1}, "`seed` must be a whole number, at least 0"),
        (MLP, {"threads": 0}, "`threads` must be a whole number, at least 1"),
        ("x: input[1e7] -> y: output[1e7]", {}, "memory that is free"),
    ],
)
def test_wrong_compiles(statements, options, message):
    with pytest.raises(nndsl.ZooError, match=re.escape(message)):
        nndsl.parse(f"network N {{ {statements} }}").compile(**{"target": "reference"} | options)
