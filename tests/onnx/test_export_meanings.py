"""An exported file gives the values that the language defines, at its edges too."""

import numpy as np
import pytest
from exported import session_of
from numerics import assert_close, normal
from tensor.test_branches import BRANCHES

import nndsl


def exported(text, x, folder):
    nndsl.parse(text).compile("reference").to_onnx(folder / "model.onnx")
    return session_of(folder / "model.onnx").run(None, {"x": np.array(x, np.float32)})[0]


@pytest.mark.parametrize(("equations", "dropped", "taken"), BRANCHES)
def test_the_branch_that_is_not_taken_gives_nothing(equations, dropped, taken, tmp_path):
    text = f"cell c {{ ports x; {equations}; role output }} network N {{ x: input[1] -[identity]-> y: c }}"
    found = exported(text, [[dropped[0]], [taken[0]]], tmp_path)
    np.testing.assert_allclose(found, [[dropped[1]], [taken[1]]], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [[4, 1], [1, 4], [4, 1, 1]])
def test_a_flat_shape_with_as_many_units_is_flat(shape, tmp_path):
    x = normal(3, *shape)
    assert_close(exported(f"network N {{ x: input{shape} -[identity]-> y: output[4] }}", x, tmp_path), x.reshape(3, 4))


@pytest.mark.parametrize("units", ["coin", "sign"])
@pytest.mark.parametrize("low", [None, 0, -1])
def test_patterns_are_read_as_a_call_reads_them(units, low, tmp_path):
    text = f"network N {{ v: backfed[4]({units}) <-> h: binary[3]; train cd(epochs=1) }}"
    model = nndsl.parse(text).compile("reference")
    if low is not None:
        model.fit([[1, low, low, 1], [low, 1, 1, 1]])
    probes = np.float32([[1, 0, 0, 1], [1, -1, -1, 1], [1, 0, -1, 0], [1, 1, 1, 1], [0, 0, 0, 0], [0.5, 0, 1, 0.2]])
    model.to_onnx(tmp_path / "model.onnx", read="h")
    assert_close(session_of(tmp_path / "model.onnx").run(None, {"v": probes})[0], model(probes, read="h")["h"])
