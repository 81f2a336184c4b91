"""No way into a model lets a weight be NaN or infinite."""

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse
from numerics import changed, copied

import nndsl

NETWORK = "x: input[3] -> h: hidden[2] -[random(1)]-> y: output[2]"


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("way", ["dense", "sparse", "update", "file", "compile"])
def test_it_is_refused_with_its_place_and_nothing_changes(build, way, value, tmp_path):
    model = build(NETWORK)
    before = copied(model.weights)
    key = "h->y" if way == "sparse" else "x->h"
    spoilt = {name: weight + 1 for name, weight in before.items()}
    spoilt[key][1, 0] = value
    safetensors.numpy.save_file(spoilt, path := tmp_path / "weights.safetensors")
    ways = {
        "dense": lambda: model.weights.__setitem__(key, spoilt[key]),
        "sparse": lambda: model.weights.__setitem__(key, scipy.sparse.csr_array(spoilt[key])),
        "update": lambda: model.weights.update(spoilt),
        "file": lambda: model.load_weights(path),
        "compile": lambda: nndsl.Model(model.spec, model.target, weights=spoilt),
    }
    with pytest.raises(nndsl.ZooError, match=rf"`{key}` holds {value} at \[1, 0\], which is not a finite number"):
        ways[way]()
    assert not changed(model.weights, before)


def test_a_symmetric_weight_is_refused_too(build):
    with pytest.raises(nndsl.ZooError, match="not a finite number"):
        build("s: backfed[2](sign); s <-> s").weights["s<->s"] = [[0, np.inf], [np.inf, 0]]


def test_a_number_that_would_round_to_infinity_is_refused():
    network = nndsl.parse("network N(start=0) { x: input[1] -> y: output[1](bias=start) }")
    network.compile(dtype="float64").weights["y.bias"] = [1e39]
    with pytest.raises(nndsl.ZooError, match="too large for float32"):
        network.compile().weights["y.bias"] = [1e39]
    with pytest.raises(nndsl.ZooError, match="too large for float32"):
        nndsl.parse("network N { x: input[1] -> y: output[1](bias=1e39) }").compile()
