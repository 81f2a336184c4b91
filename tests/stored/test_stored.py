"""A model file of each format, as it was first written. These files are never rewritten."""

from pathlib import Path

import numpy as np
from numerics import assert_close

import nndsl


def test_format_1_opens_whole(target):
    model = nndsl.load_model(Path(__file__).with_name("format_1.safetensors"), target)
    last_step = model(np.arange(8.0).reshape(1, 4, 2))[0, -1]
    assert_close(last_step, np.array([0.35171930794297884, 0.2549110671205326, 0.3933696249364885]))
    assert model.preparation.classes == {"y": ["a", "b", "c"]}
    assert model.weights["r@1->r"].nnz == 14


def test_format_2_follows_its_trend(target):
    model = nndsl.load_model(Path(__file__).with_name("format_2.safetensors"), target)
    x = np.array([[150, 1], [151, 0.5], [153, -0.5], [152, -1]])
    assert_close(
        model(x[None])[0, -1], np.array([151.97218202585714, 0.033909213878656586]), dtype=model.engine.backend.dtype
    )

    # The same, as the manual describes the fields.
    scaling, trend = model.preparation.scaling["u"], model.spec.trends["u"]
    assert trend.steps == (10, 0)
    scaled = (x - scaling.centre) / scaling.spread
    average = scaled[0, 0]
    for value in scaled[:, 0]:
        before, average = average, average + (value - average) * 2 / 11
    seen = scaled[-1] - [before + trend.offsets[0], 0]
    forecast = model.weights["u->y"] @ seen + model.weights["y.bias"] + [average + trend.offsets[0], 0]
    assert_close(model(x[None])[0, -1], forecast * scaling.spread + scaling.centre, dtype=model.engine.backend.dtype)


def test_format_3_keeps_its_edges(target):
    """It was imported from a convolution of size 1 between two transposes, which `@` does alone."""
    model = nndsl.load_model(Path(__file__).with_name("format_3.safetensors"), target)
    x = np.arange(24.0).reshape(2, 2, 3, 2)
    assert_close(model({"image:0": x}), x @ [[1, 3, 5], [2, 4, 6]] + [0.5, 0, -0.5])
