"""Which operators an export uses, the corners of the language, and the file itself."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from exported import assert_agrees, assert_same, model_of, session_of

import nndsl
from nndsl import ZooError
from nndsl.cli.main import main
from nndsl.graph.ir import Trend
from nndsl.onnx.exporting import spatial
from nndsl.runtime.inputs.preparation import Scaling


@pytest.mark.parametrize("backward", ["false", "true"])
@pytest.mark.parametrize(
    ("cell", "operator"),
    [
        ("recurrent[5](", "RNN"),
        ("recurrent[5](relu, ", "RNN"),
        ("recurrent[5](gelu, ", "Scan"),
        ("leaky[5](", "Scan"),
        ("lstm[5](", "LSTM"),
        ("lstm[5](bias=false, ", "LSTM"),
        ("peephole_lstm[5](", "LSTM"),
        ("gru[5](", "GRU"),
        ("reset_first_gru[5](", "GRU"),
    ],
)
def test_standard_cells_are_standard_operators(cell, operator, backward, tmp_path):
    found = assert_agrees(model_of(f"x: input[3] -> h: {cell}backward={backward}) -> y: output[2]"), tmp_path)
    assert [x for x in found if x in ("RNN", "LSTM", "GRU", "Scan")] == [operator]


MINE = "cell {} {{ ports a, b, c, d; loop full; {} }}"


@pytest.mark.parametrize(
    ("name", "equations", "operator"),
    [
        ("mine", "k = sigmoid(d); m = tanh(a) * sigmoid(c) + m@1 * k; out = tanh(m) * sigmoid(b)", "LSTM"),
        ("lstm", "m = sigmoid(b) * m@1 + sigmoid(a) * tanh(c); out = sigmoid(d) * m", "Scan"),
        ("lstm", "m = sigmoid(b) * m@2 + sigmoid(a) * tanh(c); out = sigmoid(d) * tanh(m)", "Scan"),
        ("lstm", "m = sigmoid(b) * out@1 + sigmoid(a) * tanh(c); out = sigmoid(d) * tanh(m)", "Scan"),
        ("mine", "m = sigmoid(a) * m@1 + sigmoid(a) * tanh(c); out = sigmoid(d) * tanh(m)", "LSTM"),  # tied gates
        ("lstm", "start m = 1; m = sigmoid(b) * m@1 + sigmoid(a) * tanh(c); out = sigmoid(d) * tanh(m)", "Scan"),
        ("mine", "out = out@1 * sigmoid(a) + tanh(c.loop * sigmoid(b) + c.feed) * (1 - sigmoid(a))", "GRU"),
        ("gru", "out = out@1 * (1 - sigmoid(a)) + tanh(c.loop * sigmoid(b) + c.feed) * sigmoid(a)", "Scan"),
        ("mine", "out = out@1 * sigmoid(a) + tanh(d.loop * sigmoid(b) + c.feed) * (1 - sigmoid(a))", "GRU"),
    ],
)
def test_a_cell_is_known_by_its_equations_and_not_by_its_name(name, equations, operator, tmp_path):
    model = model_of(f"x: input[3] -> h: {name}[4] -> y: output[2]", MINE.format(name, equations))
    assert [x for x in assert_agrees(model, tmp_path) if x in ("LSTM", "GRU", "Scan")] == [operator]


@pytest.mark.parametrize(
    ("statements", "wanted"),
    [
        ("x: input[3] -> h: hidden[4](gelu) -> n: layernorm -> y: output[2](softmax)",
         "Gemm Gelu LayerNormalization Gemm Softmax"),
        ("x: tokens[9] -> h: hidden[4](leaky_relu, bias=false) -> y: output[2](log_softmax)",
         "Gather LeakyRelu Gemm LogSoftmax"),
        ("x: input[2, 8, 8] -[conv(3)]-> h: kernel[4] -> n: batchnorm(elu) -[maxpool(2)]-> p: pool -> y: output[2]",
         "Conv BatchNormalization Elu MaxPool Flatten Gemm"),
        ("x: input[2, ?, ?] -[deconv(3, 2)]-> h: kernel[4] -[interpolate(2)]-> p: pool -[avgpool]-> y: output(sign)",
         "ConvTranspose Resize GlobalAveragePool Flatten Sign"),
    ],
)  # fmt: skip
def test_a_plain_network_is_one_operator_for_each_step(statements, wanted, tmp_path):
    assert assert_agrees(model_of(statements), tmp_path) == [*wanted.split(), "Identity"]


ODD = """cell odd { ports x; start sum = 2; sum = sum@1 / 2 + x - batch_mean(x.feed); out = tanh(sum) + unit / units }
cell ticker { out = out@2 + 1 + time / 9 }
cell decaying { ports x; out = x + out@1 / 2 }
network Inner { x: tokens[5] -> y: output[4] }"""
WINDOWS = ["3, 2", "3, 2, dilation=2", "1, 3", "[2, 3], [1, 4]", "4, dilation=2"]


@pytest.mark.parametrize(
    "statements",
    [
        *(f"x: input[2, ?, ?] -[conv({window}, padding=same)]-> y: output[3]" for window in WINDOWS),
        *(f"x: input[2, ?, ?] -[deconv({window}, padding=same)]-> y: output[3]" for window in WINDOWS),
        *(f"x: input[2, 9, 8] -[conv({window}, padding=same)]-> y: output[3]" for window in WINDOWS),
        *(
            f"x: input[2, ?, ?] -[{pool}({window}, padding=same)]-> y: output"
            for pool in ("maxpool", "avgpool")
            for window in ("3, 2", "2, 5", "4, 1")
        ),
        *(
            f"x: input[2, {sizes}] -[interpolate({scale}, {mode})]-> y: output"
            for mode in ("nearest", "linear")
            for sizes, scale in [("?", 0.7), ("?, ?", [1.1, 3]), ("30, 6", 1.1), ("4, 6", [0.25, 1.5]), ("?, 2, 3", 3)]
        ),
        """x: input[2, ?, ?] -[conv(3, 2)]-> h: gru[4] -[last]-> y: output
           h -[conv(3, padding=1, groups=2), delayed(2)]-> h""",
        "x: input[4, 5] -[deconv(3, 2, groups=2)]-> h: lstm[6] -[average]-> y: output; h -[one_to_one, delayed]-> h",
        "x: input[?] -[identity]-> h: decaying -[identity]-> o: odd(backward=true) -[identity]-> y: output",
        "x: input[3] -> h: odd[2, 3] -> n: layernorm -> y: output[2]; t: ticker[2] -> y",
        "x: input[3] -> h: lstm[4] -> y: output[2]; h.c -> y",
        "x: input[3] -> h: lstm[4] -> y: output[2]; u: tokens[3] -[delayed(2)]-> h.f; x -[last]-> p: pool -> h",
        "x: input[4] -[one_to_one]-> h: gru[4] -> y: output[2]",
        "x: input[1] -> h: recurrent[4] -[one_to_one, delayed]-> g: gru -> y: output[2]",  # a `Pad` between transposes
        "x: tokens[99] -> h: gru[4] -> y: output[2]",
        "x: input[3] -[last, delayed(2)]-> y: output; x -[average, delayed]-> y",
        "x: input[3] -[last]-> p: pool -[delayed(2)]-> y: output[2](backward=true)",
        "x: tokens[5] -[identity]-> b: Inner -> y: output[2]",
        "x: input[3] -[distance]-> h: recurrent[2, 3] -> y: output[2]; h -[delayed]-> h",
        "x: input[1100] -[random(0.01)]-> h: recurrent[1100] -> y: output[2]; h -[random(0.002), delayed]-> h",
        "x: backfed[3](tanh) -> h: hidden[4] -[delayed]-> x",
        "x: noisy[3] -> h: hidden[4] -> d: dropout -> y: output[2](spike, bias=false)",
        "v: backfed[6](sigmoid) <-> h: binary[4] -> y: output[2]; g: binary[3] <-[random(0.5)]-> h; g -> y",
        "h: binary[4] <-> v: backfed[6](sigmoid); h -> y: output[2]; settle(temperature=2)",
        "h: binary[3, 4, 4] <-[deconv(3, 2)]-> v: backfed[2, 9, 9](sigmoid); h -> y: output[2]",
        "h: binary[3, 10, 9] <-[conv(3, 2)]-> v: backfed[2, 4, 4](sigmoid); h -> y: output[2]",
    ],
)
def test_a_corner_of_the_language(statements, tmp_path):
    assert_agrees(model_of(statements, ODD), tmp_path)


@pytest.mark.parametrize(
    "arrow",
    [
        "-[conv(3, 2, padding=1)]-> h: kernel[3]",
        "-[conv(1)]-> h: kernel[3]",
        "-[conv(2, groups=2)]-> h: kernel[6]",
        "-[conv(3, padding=1, groups=16)]-> h: kernel[32]",
        "-[conv(3, padding=1, groups=32)]-> h: kernel[32]",
        "-[deconv(3, 2, padding=1)]-> h: kernel[3]",
        "-[deconv(2, groups=32)]-> h: kernel[32]",
        "-[maxpool(3, 2, padding=1)]-> h: pool",
        "-[avgpool(2)]-> h: pool",
        "-[avgpool]-> h: pool",
        "-[interpolate(1.5, linear)]-> h: pool",
    ],
)
def test_a_style_with_no_operator_of_its_own_is_exported_from_its_primitives(arrow, tmp_path, monkeypatch):
    operators = set(spatial.OPERATORS.values())
    monkeypatch.setattr(spatial, "OPERATORS", {})
    model = model_of(f"x: input[32, 5, 4] {arrow} -> g: gru[3] -> y: output[2]")
    assert not operators & set(assert_agrees(model, tmp_path, read=["h", "y"]))


def test_inner_values_can_be_read(tmp_path):
    assert_agrees(model_of("x: input[3] -> h: lstm[4] -> y: output[2]"), tmp_path, read=["h.c", "h", "x"])


def test_a_stack_gives_its_upward_pass_and_what_is_before_a_draw_can_be_read(tmp_path):
    machine = model_of("v: backfed[6](sigmoid) <-> h: binary[4]")
    with pytest.raises(ZooError, match=r"(?s)`v` must settle.*read `h`"):
        machine.to_onnx(tmp_path / "model.onnx")
    assert_agrees(machine, tmp_path, read=["h"])
    assert_agrees(model_of("x: input[3] -> h: binary[4] -> y: output[2]"), tmp_path, read=["h.probability"])


@pytest.mark.parametrize(
    ("statements", "options", "message"),
    [
        ("x: input[3] -> h: recurrent[4](coin) -> y: output[2]", {}, "`h` draws random numbers"),
        ("z: noise[3] -> y: output[2]", {}, "no input, and `z` draws"),
        ("v: backfed[3](sign) <-> h: hidden[2] -> y: output[1]; h <-> h", {}, "`h` must settle"),
        ("x: input[3] -> y: output[2]", {"lengths": True}, "has no time"),
        ("lengths: input[3] -[last]-> y: output", {"lengths": True}, "has the name"),
        ("x: input[3] -> y: output[2]", {"read": "q"}, "unknown layer `q`"),
    ],
)
def test_a_refusal_leaves_the_old_file(statements, options, message, tmp_path):
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ZooError, match=message):
        model_of(statements).to_onnx(path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_scaling_and_trend_go_with_it(tmp_path):
    model = model_of("x: input[3] -> h: gru[4] -> y: output(target=next(x))")
    scaling = Scaling(np.array([5.0, -1, 0]), np.array([2.0, 0.5, 7]))
    model.preparation.scaling = {"x": scaling, "y": scaling}
    model.bind_trends({"x": Trend((4, 0, 9), (0.3, 0.0, -0.2))})
    assert_agrees(model, tmp_path, read=["y", "x", "h"])


def test_the_same_model_gives_the_same_bytes_in_any_process(tmp_path):
    def written(seed):
        command = [sys.executable, "-m", "nndsl", "export", tmp_path / "net.zoo", "--untrained", "--lengths", "-o"]
        subprocess.run([*command, tmp_path / "net.onnx"], check=True, env=os.environ | {"PYTHONHASHSEED": seed})
        return (tmp_path / "net.onnx").read_bytes()

    (tmp_path / "net.zoo").write_text("""network Net {
      x: tokens[5] -> a: leaky[4] -> b: lstm[4] -[attention(2, causal=true), delayed]-> a -> g: gru[3] -> y: output[2]
      i: index; b -[delayed(i)]-> a; u: input[2] -> g; u -> b
    }""")
    assert written("1") == written("2")


def test_a_trained_table_model_takes_its_own_units_and_names_its_classes(tmp_path, capsys):
    rows = np.random.default_rng(0).normal([100, -3], [20, 0.1], (60, 2))
    lines = ["a,b,kind", *(f"{a},{b},{'tall' if a > 100 else 'short'}" for a, b in rows)]
    table, saved, path = (tmp_path / name for name in ("t.csv", "t.safetensors", "t.onnx"))
    table.write_text("\n".join(lines))
    training = ["--predict", "kind", "--epochs", "5", "--target", "reference"]
    assert main(["train", "feed_forward", "--data", str(table), *training, "-o", str(saved)]) == 0
    assert main(["export", str(saved), "-o", str(path)]) == 0
    session = session_of(path)
    assert_same(session.run(["y"], {"x": np.float32(rows)})[0], nndsl.load_model(saved, "reference")(rows))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == {"y": ["short", "tall"]}
    assert [axis.dim_param for axis in onnx.load(path).graph.input[0].type.tensor_type.shape.dim] == ["batch", ""]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lenet -o net.onnx", "has not been trained"),
        ("lenet --untrained -o net.txt", "end the file's name with `.onnx`"),
        ("lstm --untrained -o net.onnx", "--shape x=SIZE"),
        ("lenet --untrained -o absent/net.onnx", "cannot write"),
    ],
)
def test_the_command_says_what_it_lacks(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    for module in [name for name in sys.modules if name.startswith("nndsl.onnx")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ZooError, match="its `onnx` extra"):
        model_of("x: input[1] -> y: output[1]").to_onnx(tmp_path / "model.onnx")
