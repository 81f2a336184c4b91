"""ONNX files and compiled libraries go on changing their weights as the model does."""

import sys

import pytest
from exported import assert_agrees, assert_streams
from libraries import COMPILERS, Call, assert_runs_from_c, assert_runs_in_node, case_of
from numerics import normal
from plastic import NETWORKS, NO_STREAM, model_of
from sampling import cases

from nndsl import ZooError

CERTAIN = [name for name in NETWORKS if name != "noisy"]
needs_gcc = pytest.mark.skipif(sys.platform != "linux", reason="calls gcc, with the address sanitizer")


@cases("name", CERTAIN, ["oja", "pair delays", "scales random", "backward"])
def test_onnx_runtime_gives_what_a_call_gives(name, tmp_path):
    assert_agrees(model_of(name), tmp_path)


@cases("name", [name for name in CERTAIN if name not in NO_STREAM], ["stdp", "after last"])
def test_an_onnx_file_streams(name, tmp_path):
    assert_streams(model_of(name), tmp_path)


def test_what_onnx_cannot_hold(tmp_path):
    with pytest.raises(ZooError, match="`noisy` draws random numbers, so it cannot be exported"):
        model_of("noisy").to_onnx(tmp_path / "model.onnx")
    with pytest.raises(ZooError, match="is a value of a synapse"):
        model_of("oja").to_onnx(tmp_path / "model.onnx", read="x->y.w")


@needs_gcc
@cases("name", NETWORKS, ["pair delays"])
def test_a_library_runs_from_c(name, tmp_path):
    model = model_of(name)
    keywords, calls = case_of(model, name in NO_STREAM, blocks=(1, 3, 0, 7))
    assert_runs_from_c(model.export(tmp_path / "net.o", **keywords)[0], calls, COMPILERS[:1])


@needs_gcc
@cases("file", ["net.o", "net.wasm"], ["net.wasm"])
def test_a_library_gives_a_weight(file, tmp_path):
    model, x = model_of("oja"), normal(1, 5, 4)
    calls = [Call((5,), [x[0]], [model(x, read="x->y.w")["x->y.w"][0]])]
    library = model.export(tmp_path / file, read="x->y.w")[0]
    assert_runs_in_node(library, calls) if file == "net.wasm" else assert_runs_from_c(library, calls, COMPILERS[:1])
