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
