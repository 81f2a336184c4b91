"""The rules that treat a port's sums as units refuse a port with other axes, and all can read a value that has them."""

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl

CELLS = """
cell turned { axes a = 2, b = 2; ports x[b, a]; out[a, b] = x; role output }
cell turned_step { axes a = 2, b = 2; ports x[b, a]; out[a, b] = x > 0; role output }
cell narrow { axes a = 3; ports x[a]; wide[a, unit] = tanh(x * (unit + 1)); out = sum(wide, a) }
"""


def compiled(statements):
    return nndsl.parse(f"{CELLS} network N {{ x: input[5]; {statements} }}").compile("reference")


@pytest.mark.parametrize(
    ("statements", "y"),
    [
        ("x -> y: turned; train ridge", np.ones((9, 4))),
        ("x -> y: turned_step; train perceptron", np.ones((9, 4))),
        ("x -> h: narrow[4] -> y: output[4]; train layerwise", None),
        ("x -[distance]-> h: narrow[4]; train kohonen", None),
    ],
)
def test_a_port_with_other_axes_than_out_is_refused(statements, y):
    with pytest.raises(nndsl.ZooError, match="needs a sum for each unit"):
        compiled(statements).fit(normal(9, 5), y)


def test_rules_learn_from_a_value_with_axes():
    x, y, start = normal(30, 5), normal(30, 1), "x -> h: narrow[2]; h.wide "
    model = compiled(start + "-> y: output[1](bias=false); train ridge(alpha=1e-12)")
    model.fit(x, y)
    wide = model(x, read="h.wide")["h.wide"]
    assert_close(model(x), wide @ np.linalg.lstsq(wide, y)[0], dtype=np.float32)
    (model := compiled(start + "-[distance]-> y: output[1]; train kmeans")).fit(x)
    assert_close(model.weights["h.wide->y"][0], wide.mean(0), dtype=np.float32)
    history = compiled(start + "-> g: hidden[4] -> y: output[1]; train layerwise(on=g, epochs=20)").fit(x)
    assert history.loss[-1] < history.loss[0]
