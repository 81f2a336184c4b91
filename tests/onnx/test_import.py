"""Graphs that are built by hand, held to ONNX Runtime; and what is refused."""

import itertools

import numpy as np
import onnx
import pytest
from exported import nudged
from imported import Builder, assert_agrees, text_of

import nndsl
from benchmarks import conformance
from nndsl import ZooError

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
END = 2**63 - 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def recurrent(b, kind, x, *more, direction="forward", inputs=3, **attributes):
    sides, rows = 1 + (direction == "bidirectional"), 4 * GATES[kind]
    weights = b.weight(sides, rows, inputs), b.weight(sides, rows, 4), b.weight(sides, 2 * rows)
    outputs = 2 + (kind == "LSTM")
    return getattr(b, kind)(x, *weights, *more, hidden_size=4, direction=direction, outputs=outputs, **attributes)


def refusal(path, **options):
    with pytest.raises(ZooError) as caught:
        nndsl.from_onnx(path, "reference", **options)
    return str(caught.value)


FORMS = {
    "recurrent": ("RNN", {}),
    "lstm": ("LSTM", {}),
    "peephole_lstm": ("LSTM", {}),
    "gru": ("GRU", {"linear_before_reset": 1}),
    "reset_first_gru": ("GRU", {"linear_before_reset": 0}),
}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("cell", FORMS)
def test_recurrent_nodes_with_and_without_lengths_and_state(cell, direction, path):
    (kind, attributes), sides = FORMS[cell], 1 + (direction == "bidirectional")
    for ragged, state in itertools.product([False, True], ["none", "given"]):
        b = Builder()
        more = [b.input("x", "time", "batch", 3), b.input("lengths", "batch", dtype=np.int32) if ragged else ""]
        more += [b.input(name, sides, "batch", 4) if state == "given" else "" for name in "hc"[: 1 + (kind == "LSTM")]]
        more += [b.weight(sides, 12)] * (cell == "peephole_lstm")
        model = assert_agrees(b.saved(path, *recurrent(b, kind, *more, direction=direction, **attributes)))
        assert f": {cell}{'_with_state' * (state == 'given')}[4]" in text_of(model)


def test_a_learnt_start_other_activations_and_an_encoder_that_starts_a_decoder(path, target):
    b = Builder()
    x = b.input("x", "time", "batch", 3)
    start = b.Expand(b.weight(1, 1, 4), b.Concat([1], b.Slice(b.Shape(x), [1], [2]), [4], axis=0))
    functions = {
        "activations": ["HardSigmoid", "Tanh", "Softsign"],
        "activation_alpha": [0.3],
        "activation_beta": [0.4],
    }
    _, h, c = recurrent(b, "LSTM", x, "", start, **functions)
    y, _, _ = recurrent(b, "LSTM", b.Slice(x, [-1], [-END], [0], [-1]), "", h, c)
    assert_agrees(b.saved(path, b.Slice(y, [-1], [-END], [0], [-1]), b.Add(b.Gather(y, 0), h)), target=target)


@pytest.mark.parametrize("seed", range(4))
def test_windows_of_every_geometry(seed, path):
    random = np.random.default_rng(seed)
    for kind, mode in itertools.product(
        ["Conv", "ConvTranspose", "MaxPool", "AveragePool"], ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
    ):
        b, rank, groups = Builder(), int(random.integers(1, 4)), int(random.integers(1, 3))
        size = random.integers(2, 4, rank)
        settings = {"kernel_shape": size.tolist(), "strides": random.integers(1, 3, rank).tolist(), "auto_pad": mode}
        if mode == "NOTSET":
            settings |= {
                "pads": random.integers(0, 2, 2 * rank).tolist(),
                "dilations": [int(random.integers(1, 3))] * rank,
            }
            flag = "ceil_mode" if kind == "MaxPool" or random.random() < 0.5 else "count_include_pad"
            settings |= {flag: 1} if "Pool" in kind else {}
        weights = [] if "Pool" in kind else [b.weight(4, 4 // groups, *size), b.weight(4)]
        x = b.input("x", "batch", 4, *random.integers(5, 8, rank).tolist())
        assert_agrees(
            b.saved(path, getattr(b, kind)(x, *weights, **settings, **({"group": groups} if weights else {})))
        )


@pytest.mark.parametrize("mode", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "linear"])
def test_resizing(mode, path):
    for coordinates in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"):
        b = Builder()
        how = {"mode": mode} if mode == "linear" else {"nearest_mode": mode}
        x, scales = b.input("x", "batch", 2, 4, 6), np.float32([1, 1, 2, 0.5])
        assert_agrees(b.saved(path, b.Resize(x, "", scales, coordinate_transformation_mode=coordinates, **how)))


def test_tokens_may_come_as_floats_but_are_never_rounded(path):
    b, table = Builder(), np.float32([[1, 2], [3, 4], [5, 9]])
    tokens = b.Cast(b.input("x", "batch", 2), to=onnx.TensorProto.INT32)
    model = nndsl.from_onnx(b.saved(path, b.ReduceMean(b.Gather(table, tokens), [1], keepdims=0)), "reference")
    assert model(np.float32([[0, 2], [1, 1]])).tolist() == [[3, 5.5], [3, 4]]
    with pytest.raises(ZooError, match="is not a whole number"):
        model(np.float32([[0, 1.5]]))
    assert "has rounded" in refusal(b.saved(path, b.Cast(tokens, to=onnx.TensorProto.FLOAT)))
    assert "holds int32" in refusal(b.saved(path, tokens))


def test_norms_over_channels(path):
    b = Builder()
    x = b.LRN(b.Conv(b.input("x", "batch", 2, 3, 3), b.weight(6, 2, 1, 1)), size=3, alpha=0.9)
    assert_agrees(b.saved(path, b.Div(x, b.Expand(b.Clip(b.ReduceL2(x, [1]), 1e-12), b.Shape(x)))))


def test_channels_last_leaves_no_trace_in_the_spec(path):
    b = Builder(opset=13)
    x = b.Transpose(b.Sub(b.input("image", "batch", 6, 5, 3), b.weight(3)), perm=[0, 3, 1, 2])
    x = b.Relu(b.Conv(b.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), b.weight(4, 3, 3, 3), name="model/edges/Conv2D"))
    model = assert_agrees(b.saved(path, b.Softmax(b.Add(b.Transpose(x, perm=[0, 2, 3, 1]), b.weight(4)))))
    assert [layer.shape for layer in model.spec.graph.layers.values()][-2:] == [(4, 6, 5)] * 2
    assert "-[conv(3, padding=1)]-> edges" in text_of(model) and "fixed" not in text_of(model)
    assert [edge.index for edge in (*model.edges.inputs, *model.edges.outputs)] == [None, None]


def test_sums_that_meet_again_and_constants_of_every_shape(path, target):
    b = Builder()
    x = b.Conv(b.input("x", "batch", 2, 3, 3), b.weight(2, 2, 1, 1))
    twice = b.Add(b.Add(x, b.Conv(x, b.weight(2, 2, 1, 1))), b.Add(x, x))
    bent = b.Pow(b.Sub(b.Mul(twice, b.weight(3, 3)), -2.0), 2.0)
    chosen = b.Where(b.Greater(bent, 4.0), b.Neg(bent), b.Div(b.weight(2, 1, 1), b.Add(b.Abs(x), 1.0)))
    assert_agrees(b.saved(path, chosen, b.ReduceSum(twice, [1, 3]), twice), target=target)


@pytest.mark.parametrize(
    "statements",
    [
        "x: input[5] -> h: hidden[6](gelu) -> n: layernorm -> m: batchnorm(relu) -> y: output[3](softmax)",
        "x: input[2, 8, 8] -[conv(3, stride=2, padding=same)]-> a: kernel[4](leaky_relu) -[avgpool(2)]-> p: pool"
        " -[interpolate(2, linear)]-> q: pool -[deconv(3, stride=2, padding=same)]-> y: output[2](sigmoid)",
        "x: tokens[20] -> e: hidden[4](linear) -> h: lstm[5] -> g: gru[4] -> y: output[3](softmax)",
        "x: input[3] -> h: peephole_lstm[4] -> y: output[2]; x -> g: reset_first_gru[3](backward=true) -> y",
        "x: input[3] -> h: recurrent[4](relu) -[last]-> p: pool -> y: output[2]; h -[average]-> q: pool -> y",
        "x: input[3] -> h: gru[4](backward=true) -[last]-> p: pool -> y: output[2]",
    ],
)
def test_our_own_export_comes_back(statements, path):
    original = nudged(nndsl.parse(f"network Own {{ {statements} }}").compile("reference"))
    original.to_onnx(path)
    model, graph = assert_agrees(path), original.spec.graph
    shape = (3, 6)[: 1 + graph.sequential]
    x = (
        np.ones(shape, int).cumsum(1)
        if "tokens" in statements
        else np.random.default_rng(0).normal(size=shape + graph.inputs[0].sizes)
    )
    np.testing.assert_allclose(model(x), original(x), atol=1e-4)
    cells = [
        {layer.cell.name for layer in g.layers.values() if layer.cell.keeps_time} for g in (graph, model.spec.graph)
    ]
    assert cells[0] == cells[1]


def test_no_node_test_of_onnx_is_wrong(tmp_path):
    found = {
        case.name: (conformance.operator(case), *conformance.outcome(case, "reference", tmp_path))
        for case in conformance.cases()
    }
    assert [name for name, (_, result, _) in found.items() if result == "wrong"] == []
    whole = ("Conv", "ConvTranspose", "RNN", "GRU", "LSTM", "Softmax", "Concat", "LayerNormalization")
    assert {(operator, result) for operator, result, _ in found.values() if operator in whole} == {
        (name, "passed") for name in whole
    }


def test_all_that_cannot_be_expressed_is_named_at_once(path):
    b = Builder()
    x = b.input("x", "batch", 1, 4, 4)
    cubic = b.Resize(x, "", np.float32([1, 1, 2, 2]), mode="cubic", name="zoom")
    bent = b.Tan(b.Relu(cubic), name="bend\x1b[2J")
    rest = b.Special(x, domain="org.example", name="own"), b.Softmax(bent, axis=0)
    assert refusal(b.saved(path, *rest)).splitlines() == [
        f"cannot import {path}: 4 parts of it cannot be expressed:",
        "  Resize 'zoom': it has `mode` = 'cubic'",
        "  Tan 'bend\\x1b[2J': the language has nothing for this operator",
        "  Special 'own': it is of the domain 'org.example'",
        "  Softmax number 4 (which gives 't4_0'): it combines different rows of the batch, or different steps",
    ]


@pytest.mark.parametrize(
    ("finish", "words"),
    [
        (lambda b, y: b.Slice(y, [0], [100], [0]), "cuts an axis of free size at 100"),
        (lambda b, y: b.Gather(y, 4), "only some steps|not an axis of its own|depend on the batch size"),
        (lambda b, y: b.Div(y, b.Cast(b.Gather(b.Shape(y), 0), to=1)), "depend on the batch size or the length"),
        (lambda b, y: b.Mul(y, b.Cast(b.Min(b.Gather(b.Shape(y), 0), 3), to=1)), "depends on the batch size"),
        (lambda b, y: b.ReduceMax(y, [1, 2]), "different rows"),
        (lambda b, y: b.Add(y, b.RandomUniform(shape=[4])), "RandomUniform"),
        (lambda b, y: b.Cast(b.Cast(y, to=7), to=1), "rounds float32 to int64"),
        (lambda b, y: recurrent(b, "LSTM", b.Squeeze(y, [1]), inputs=4, clip=1.0)[0], "`clip` = 1.0"),
    ],
)
def test_what_would_be_right_only_at_some_sizes_or_values_is_refused(finish, words, path):
    b = Builder()
    b.saved(path, finish(b, recurrent(b, "GRU", b.input("x", "time", "batch", 3))[0]))
    with pytest.raises(ZooError, match=words):
        nndsl.from_onnx(path, "reference")


def test_an_output_that_would_differ_in_the_padding_is_refused(path):
    b = Builder()
    y, _ = recurrent(b, "GRU", b.input("x", "time", "batch", 3), b.input("n", "batch", dtype=np.int32))
    assert "steps past a sequence's length" in refusal(b.saved(path, b.Sigmoid(y)))


def test_free_image_sizes_must_be_fixed(path):
    b = Builder()
    b.saved(path, b.Conv(b.input("x", "batch", 1, "height", "width"), b.weight(2, 1, 3, 3)))
    assert "--shape" in refusal(path)
    assert "does not end in [2, 5, 6]" in refusal(path, shapes={"x": [2, 5, 6]})
    assert nndsl.from_onnx(path, "reference", shapes={"x": [5, 6]})(np.ones((7, 1, 5, 6))).shape == (7, 2, 3, 4)


def test_names_from_the_file_stay_text(tmp_path):
    b = Builder()
    x = b.input('in"} network X {', "batch", 3)
    x = b.Relu(b.MatMul(x, b.weight(3, 3), name="/a -> b # {0}/MatMul"))
    x = b.Tanh(b.MatMul(x, b.weight(3, 3), name="/größe²/MatMul"))
    model = assert_agrees(b.saved(tmp_path / '1 "odd\\ {name}.onnx', b.MatMul(x, b.weight(3, 2))))
    assert model.spec.graph.title == '1 "odd\\ {name}'
    assert list(model.spec.graph.layers)[:2] == ["in_network_X", "a_b_0"]


def test_words_of_the_language_can_name_layers(path):
    words = ["axes", "fixed", "min", "product", "size", "attend", "detach", "poisson", "logsumexp", "expm1", "log1p"]
    words += ["sequence"]
    b = Builder()
    x = b.input("clock", "batch", 3)
    for number, word in enumerate(words):  # blocks that were equal would be folded, under one name
        x = b.Mul(b.Elu(b.MatMul(x, b.weight(3, 3), name=f"/{word}/MatMul"), alpha=number / 20), x)
    model = assert_agrees(b.saved(path, x))
    assert "cell product" in text_of(model)
    assert all(f"{word}: " in text_of(model) for word in words)


def test_files_that_cannot_be_read(tmp_path, path):
    assert "cannot read" in refusal(path)
    path.write_bytes(b"not a model at all")
    assert "is not a valid ONNX file" in refusal(path)
    b = Builder()
    y = b.MatMul(b.input("x", "batch", 3), b.weight(3, 2))
    assert refusal(b.saved(path)).endswith("it has no output")
    model = onnx.load(b.saved(path, y))
    model.graph.initializer[0].raw_data += bytes(4)
    onnx.save(model, path)
    assert "'c0' does not hold the values of its shape" in refusal(path)
    model = onnx.load(b.saved(path, y))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_agrees(path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    (inner := tmp_path / "inner").mkdir()
    (inner / "net.onnx").write_bytes(model.SerializeToString())
    assert "outside" in refusal(inner / "net.onnx")
