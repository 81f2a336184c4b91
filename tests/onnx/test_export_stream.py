"""A file with state gives, block by block in ONNX Runtime, what a stream gives and what a call gives."""

import numpy as np
import onnx
import pytest
from exported import (
    ROWS,
    FileStream,
    assert_agrees,
    assert_same,
    assert_streams,
    model_of,
    operators,
    session_of,
    shipped,
)
from random_cells import CELL_SEEDS, cell_case
from random_networks import SEEDS, case
from sampling import seeds

import nndsl
from nndsl import ZooError
from nndsl.api import shipped_specs
from nndsl.cli.main import main
from nndsl.graph.ir import Trend
from nndsl.graph.validation import check_causal
from nndsl.runtime.inputs.preparation import Scaling


def can_stream(network):
    try:
        check_causal(network.spec.graph)
    except ZooError:
        return False
    return network.spec.graph.sequential


def state_of(path):
    return {x.name.removeprefix("state/"): x.shape for x in session_of(path).get_inputs() if "/" in x.name}


@pytest.mark.parametrize(
    "name", [x for x in shipped_specs() if can_stream(nndsl.load(x)) and nndsl.load(x).spec.graph.inputs]
)
def test_a_zoo_spec(name, tmp_path):
    assert_streams(shipped(name), tmp_path)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if can_stream(nndsl.parse(case(seed, tiny=True).text))])
def test_a_random_network(seed, tmp_path):
    assert_streams(case(seed, tiny=True).model("reference"), tmp_path)


@pytest.mark.parametrize("seed", [seed for seed in seeds(CELL_SEEDS, range(8)) if cell_case(seed).streams])
def test_a_random_cell(seed, tmp_path):
    assert_streams(cell_case(seed).model("reference"), tmp_path)


@pytest.mark.parametrize(
    ("cell", "operator"),
    [("recurrent", "RNN"), ("lstm", "LSTM"), ("peephole_lstm", "LSTM"), ("gru", "GRU"), ("reset_first_gru", "GRU")],
)
@pytest.mark.parametrize("further", ["", "h -[delayed(3)]-> y"])
def test_standard_cells_stay_standard_operators(cell, operator, further, tmp_path):
    path = assert_streams(model_of(f"x: input[3] -> h: {cell}[5] -> y: output[2]\n{further}"), tmp_path)
    assert [x for x in operators(path) if x in ("RNN", "LSTM", "GRU", "Scan")] == [operator]


CELLS = """
cell begun { ports x; start out = 0.5 + unit; out = tanh(x + out@1 - out@3 / 2) }
cell taps { ports x; out = x + x@1 / 2 + x@4 / 3 }
"""


@pytest.mark.parametrize(
    ("middle", "state"),
    [
        ("-> h: lstm[4]", {"h.out": [4], "h.c": [4]}),
        ("-[delayed(5)]-> h: hidden[4]; x -[delayed(2)]-> h", {"x.out": [5, 3]}),
        ("-> h: taps[2, 3, 2]", {"h.x": [4, 2, 3, 2]}),
        ("-> h: begun[4]", {"h.out": [3, 4], "time": []}),
        ("-[average]-> h: pool", {"h.average": [3], "h.average_1": [3], "time": []}),
        ("-[last]-> h: pool", {}),
        ("-[attention(2, causal=true, window=1)]-> h: hidden[4]", {}),
        ("-[attention(2, causal=true, window=2)]-> h: hidden[4]", {"h.keys": [4], "h.values": [4], "time": []}),
        ("-[attention(2, causal=true, window=6)]-> h: hidden[4]", {"h.keys": [5, 4], "h.values": [5, 4], "time": []}),
        ("-[attention(2, causal=true)]-> h: hidden[4]", {"h.keys": ["past", 4], "h.values": ["past", 4], "time": []}),
        ("-[delayed(i)]-> h: hidden[4]; i: index", {"x.out": [3], "x.out.history": ["past", 3]}),
    ],
)
def test_the_names_and_shapes_of_the_state(middle, state, tmp_path):
    path = assert_streams(model_of(f"x: input[3] {middle}\nh -> y: output[2]", CELLS), tmp_path)
    assert state_of(path) == {name: ["batch", *shape] for name, shape in state.items()}


def test_the_state_is_that_of_a_stream(tmp_path):
    model = model_of("x: input[3] -> h: lstm[4] -> y: output[2]; x -[delayed(3)]-> y")
    model.to_onnx(path := tmp_path / "stream.onnx", stream=True)
    x = np.random.default_rng(0).normal(size=(ROWS, 5, 3))
    stream, file = model.stream(), FileStream(path)
    stream.run(x)
    file.run({"x": x})
    assert set(file.state) == {f"state/{name}" for name in stream.state}
    for name, wanted in stream.state.items():
        assert_same(file.state[f"state/{name}"], wanted, name)


def test_zeros_in_one_row_start_that_row_again(tmp_path):
    model = model_of(
        """x: input[3] -> a: begun[4] -[attention(2, causal=true, window=4)]-> b: gru[4]
           -[attention(1, causal=true)]-> y: output[2]""",
        CELLS,
    )
    model.to_onnx(path := tmp_path / "stream.onnx", stream=True)
    x = np.random.default_rng(0).normal(size=(2, 12, 3))
    file = FileStream(path, rows=2)
    file.run({"x": x[:, :5]})
    for state in file.state.values():
        state[1] = 0
    (found,) = file.run({"x": x[:, 5:]})
    assert_same(found[0], model(x)[0, 5:])
    assert_same(found[1], model(x[:, 5:])[1])


def test_scaling_and_trend_go_with_it(tmp_path):
    model = model_of("x: input[3] -> h: gru[4] -> y: output(target=next(x))")
    scaling = Scaling(np.array([5.0, -1, 0]), np.array([2.0, 0.5, 7]))
    model.preparation.scaling = {"x": scaling, "y": scaling}
    model.bind_trends({"x": Trend((4, 0, 9), (0.3, 0.0, -0.2))})
    assert set(state_of(assert_streams(model, tmp_path, read=["y", "x", "h"]))) == {"x.trend", "h.out", "time"}


def test_a_trend_needs_its_input_even_if_the_prediction_does_not(tmp_path):
    model = model_of("x: input[2] -> a: output[1]; u: input[3] -> h: gru[4] -> y: output(target=next(x))")
    model.bind_trends({"x": Trend((4, 9), (0.3, -0.2))})
    assert_agrees(model, tmp_path, read=["y"])
    assert "x.trend" in state_of(assert_streams(model, tmp_path, read=["y"]))


@pytest.mark.parametrize("source_lengths", [None, np.array([2, 5, 1])])
def test_an_input_on_another_clock_is_given_whole_to_each_call(source_lengths, tmp_path):
    model = model_of(
        """s: input[2](clock=source) -> e: gru[4](backward=true) -[average]-> summary: pool -> d
           x: input[3] -> d: lstm[4] -[attention(2, causal=true, window=3)]-> a: begun[4] -> y: output[2]
           e -[attention(1, causal=false, query=d)]-> a; a -[attention(1, causal=true), delayed]-> a
           x -[delayed(2)]-> y; i: index; d -[delayed(i)]-> y""",
        CELLS,
    )
    path = assert_streams(model, tmp_path, source_lengths=source_lengths)
    assert not any(name.startswith(("e.", "summary.")) for name in state_of(path))


def test_a_free_size_stays_free_where_no_state_has_it(tmp_path):
    assert_streams(model_of("x: input[2, ?] -[avgpool]-> p: pool -> h: gru[3] -> y: output[2]"), tmp_path)


def test_an_imported_model_streams_in_the_layouts_of_its_spec(tmp_path):
    model_of("x: input[3] -> h: lstm[4] -> y: output[2]").to_onnx(tmp_path / "plain.onnx")
    imported = nndsl.from_onnx(tmp_path / "plain.onnx", target="reference")
    imported.to_onnx(tmp_path / "imported.onnx", stream=True)
    inner = assert_streams(imported.inner, tmp_path)
    assert (tmp_path / "imported.onnx").read_bytes() == inner.read_bytes()


@pytest.mark.parametrize(
    ("middle", "options", "message"),
    [
        ("[3] -> h: hidden[4]", {}, "has no time"),
        ("[3] -> h: gru[4](backward=true)", {}, "`h` runs backward"),
        ("[3] -[attention(1, causal=false)]-> h: hidden[4]", {}, "`h` looks ahead"),
        ("[3] -> g: gru[4] -> h: centred[4]", {}, "`batch_mean` in `h` looks ahead"),
        ("[3] -> g: gru[4] -> h: gaussian[4]", {}, "`h` draws random numbers"),
        ("[2, ?] -[conv(1), delayed]-> g: kernel[2] -[avgpool]-> h: pool", {}, r"`x` has a `\?` size"),
        ("[2, ?] -[average]-> g: pool -[avgpool]-> h: pool", {}, r"`g` has a `\?` size"),
        ("[3] -> h: gru[4]", {"lengths": True}, "`lengths` only for inputs on another clock"),
        ("[3] -> h: gru[4]; s: input[2](clock=s) -[last]-> p: pool -> h", {"read": "p"}, "`p` is not on the stream's"),
    ],
)
def test_what_is_refused(middle, options, message, tmp_path):
    model = model_of(f"x: input{middle}\nh -> y: output[2]", "cell centred { ports x; out = x - batch_mean(x) }")
    with pytest.raises(ZooError, match=message):
        model.to_onnx(tmp_path / "stream.onnx", stream=True, **options)
    assert not list(tmp_path.iterdir())


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = model_of("x: input[3] -> h: lstm[4] -> y: output[2]")
    model.save("net.safetensors")
    assert main(["export", "net.safetensors", "--stream", "-o", "net.onnx"]) == 0
    assert [x.name for x in onnx.load("net.onnx").graph.output] == ["y", "next_state/h.out", "next_state/h.c"]
    x = np.random.default_rng(0).normal(size=(ROWS, 5, 3))
    file = FileStream("net.onnx")
    assert_same(np.concatenate([file.run({"x": block})[0] for block in np.split(x, [1, 4], 1)], 1), model(x))
    assert main(["export", "lenet", "--untrained", "--stream", "-o", "lenet.onnx"]) == 1
    assert "has no time" in capsys.readouterr().err
