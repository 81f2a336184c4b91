"""An imported model exports under its original names and layouts, and an export of standard cells imports again."""

import numpy as np
import onnx
import pytest
from exported import assert_same, data_for, nudged, session_of
from numerics import normal

import nndsl

# The signature, the nodes, and the shape of each weight.
ORIGINALS = {
    "time first, both directions, lengths": (
        "(float[T, B, 3] x, int32[B] n) => (float[T, 2, B, 4] all, float[2, B, 4] final)",
        'all, final = GRU<hidden_size=4, direction="bidirectional">(x, W, R, C, n)',
        {"W": (2, 12, 3), "R": (2, 12, 4), "C": (2, 24)},
    ),
    "channels last": (
        "(float[B, 6, 5, 2] image) => (float[B, 4, 3, 7] map)",
        "a = Transpose<perm=[0, 3, 1, 2]>(image)  b = Conv(a, W)  map = Transpose<perm=[0, 2, 3, 1]>(b)",
        {"W": (7, 2, 3, 3)},
    ),
    "steps that do not meet": (
        "(float[B, T, 3] x, float[B, 1, 2] u) => (float[B, T, 2] y)",
        "a = MatMul(x, W)  b = Add(a, u)  y = Tanh(b)",
        {"W": (3, 2)},
    ),
    "no batch": ("(double[3] x) => (double[3] y)", "y = Tanh(x)", {}),
    "parts of an input, joined outputs": (
        "(float[B, 6] x) => (float[B, 6] y)",
        "a, b = Split<axis=1, num_outputs=2>(x)  c = MatMul(a, W)  d = Sigmoid(b)  y = Concat<axis=1>(d, c)",
        {"W": (3, 3)},
    ),
    "tokens": ("(int32[B, T] word) => (float[B, T, 2] y)", "y = Gather(W, word)", {"W": (5, 2)}),
}


def signature(session):
    return [(x.name, x.type, len(x.shape)) for x in (*session.get_inputs(), *session.get_outputs())]


@pytest.mark.parametrize("name", ORIGINALS)
def test_an_imported_model_replaces_its_original(name, tmp_path):
    ends, nodes, weights = ORIGINALS[name]
    file = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> net {ends} {{ {nodes} }}')
    file.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(normal(*x)), key) for key, x in weights.items()
    )
    onnx.save(file, tmp_path / "original.onnx")
    nndsl.from_onnx(tmp_path / "original.onnx", "reference").to_onnx(tmp_path / "again.onnx")
    original, again = session_of(tmp_path / "original.onnx"), session_of(tmp_path / "again.onnx")
    assert signature(again) == signature(original)
    for sizes in ({"B": 1, "T": 4}, {"B": 6, "T": 9}):
        data = {}
        for x in file.graph.input:
            values = normal(*(axis.dim_value or sizes[axis.dim_param] for axis in x.type.tensor_type.shape.dim))
            dtype = onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
            data[x.name] = (values if dtype.kind == "f" else 1 + abs(values * 9) % 4).astype(dtype)
        for found, wanted in zip(again.run(None, data), original.run(None, data), strict=True):
            assert_same(found, wanted)


CELLS = ("recurrent", "lstm", "peephole_lstm", "gru", "reset_first_gru")


@pytest.mark.parametrize(
    "statements",
    [
        *(f"x: input[3] -> h: {cell}[4] -> y: output[2]; x -> b: {cell}[5](backward=true) -> y" for cell in CELLS),
        "x: input[3] -> h: rbf[4](0.1) -> y: output[2]",
        "x: tokens[6] -> h: lstm[4] -> g: gru[3] -[last]-> p: pool -> y: output[2](softmax)",
        "x: input[3] -> h: hidden[4](gelu) -> n: layernorm -> g: gru[3] -[average]-> p: pool -> y: output[2]",
        """x: input[2, 8, 8] -[conv(3, padding=same)]-> c: kernel[4] -> n: batchnorm(relu) -[maxpool(2)]-> p: pool
           -[deconv(3, 2)]-> d: kernel[3](elu) -[interpolate(2, linear)]-> i: pool -[avgpool]-> a: pool
           -> y: output[2](softmax)""",
    ],
)
def test_an_export_of_standard_cells_imports_again(statements, tmp_path):
    model = nudged(nndsl.parse(f"network Test {{ {statements} }}").compile("reference"))
    model.to_onnx(tmp_path / "model.onnx")
    data = data_for(model.spec.graph, 4, {None: (6, None)}, 0)
    assert_same(nndsl.from_onnx(tmp_path / "model.onnx", "reference")(data), model(data))
