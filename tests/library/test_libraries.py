"""A compiled library gives what the float64 reference gives: from C, from C++ and in Node."""

import ctypes
import subprocess

import numpy as np
import pytest
from exported import assert_same, model_of, shipped
from imported import Builder
from libraries import (
    COMPILERS,
    SETTLING,
    WHOLE_SEQUENCES,
    Call,
    assert_runs_from_c,
    assert_runs_in_node,
    case_of,
    narrow_case,
    parameters_of,
)
from numerics import normal
from sampling import cases, sampled

import nndsl
from nndsl.api import shipped_specs
from nndsl.cli.main import main
from nndsl.runtime.inputs.preparation import Scaling

pytestmark = pytest.mark.skipif("sys.platform != 'linux'", reason="calls gcc, with the address sanitizer")
EXPORTABLE = sorted(shipped_specs().keys() - SETTLING.keys())
SAMPLE = [
    *("adversarial", "attention_network", "bidirectional", "deconvolutional", "deep_convolutional", "delta_net"),
    *("echo_state", "forecaster", "fully_convolutional", "kohonen", "lenet", "liquid_state", "neural_turing_machine"),
    *("recursive", "reversible", "transformer"),
]
"""Between them they have each primitive, kernel and kind of interface that the library of any shipped spec has."""
ONE = COMPILERS[:1]


def exported(model, path, is_whole=False, **options):
    keywords, calls = case_of(model, is_whole)
    return model.export(path, **keywords | options)[0], calls


@cases("name", EXPORTABLE, SAMPLE)
def test_a_shipped_spec_runs_from_c_and_needs_no_other_code(name, tmp_path):
    library, calls = exported(shipped(name), tmp_path / "net.o", name in WHOLE_SEQUENCES)
    assert subprocess.check_output(["nm", "--undefined-only", library]) == b""
    names = subprocess.check_output(["nm", "--extern-only", "--just-symbols", library], text=True)
    assert names.split() == ["net_reset", "net_run", "net_state_size"]
    assert_runs_from_c(library, calls, COMPILERS if name in sampled(EXPORTABLE, SAMPLE[:3]) else ONE)


@pytest.mark.parametrize("name", ["lenet", "char_lstm", "attention_network"])
def test_webassembly_runs_in_node(name, tmp_path):
    model = shipped(name)
    library, calls = exported(model, tmp_path / "net.wasm", name in WHOLE_SEQUENCES)
    assert_runs_in_node(library, calls)
    assert library.stat().st_size < 100_000 + 4 * sum(weight.size for weight in model.weights.values())


@cases("file", ["net.o", "net.wasm"], ["net.o"])
def test_spikes_travel_as_events_in_a_library(file, tmp_path):
    spikes = "x: input[70] -[one_to_one]-> s: spiking; s -[random(0.9), delayed(uniform(1, 3))]-> y: output[67]"
    model = model_of(f"{spikes}; s -[random(0.9), stdp(top=0.1)]-> h: spiking[67] -> y")
    library, calls = exported(model, tmp_path / file)
    assert_runs_in_node(library, calls) if file == "net.wasm" else assert_runs_from_c(library, calls, ONE)


@cases(
    ("precision", "file", "cpu"),
    [(x, *y) for x in ("bfloat16", "int8") for y in (("net.o", None), ("net.o", "native"), ("net.wasm", None))],
    [("int8", "net.o", None)],
)
def test_a_library_has_a_precision(precision, file, cpu, tmp_path):
    model, calls = narrow_case(precision)
    library = model.export(tmp_path / file, cpu=cpu, precision=precision)[0]
    assert_runs_in_node(library, calls) if file == "net.wasm" else assert_runs_from_c(library, calls, ONE)


@pytest.mark.parametrize(("file", "cpu"), [("net.so", "native"), ("net.a", None)])
def test_a_linked_library(file, cpu, tmp_path):
    model = model_of("x: input[3] -> h: gru[21] -> y: output[2]")
    assert_runs_from_c(*exported(model, tmp_path / file, cpu=cpu), ONE)


@pytest.mark.parametrize(
    ("rest", "is_whole"),
    [
        ("s -> h: gru[5] -[last]-> y: output", False),
        ("s -[average]-> p: pool -> y: output[2]; t: tokens[4] -> y", True),
    ],
    ids=["alone", "beside a clock that has a count"],
)
def test_the_positions_of_an_image_as_steps(rest, is_whole, tmp_path):
    model = model_of(f"image: input[2, 3, 3] -[sequence]-> s: hidden[2]; {rest}")
    assert_runs_from_c(*exported(model, tmp_path / "net.o", is_whole), ONE)


def test_scaling_is_inside_and_keeps_the_digits_of_large_values(tmp_path):
    model = model_of("when: input[2] -> y: output[3]; image: input[2, 2, 2] -> y")
    model.preparation.scaling = {
        "when": Scaling(np.array([1.7e9, 0]), np.array([10.0, 2])),
        "image": Scaling(np.array([5.0, -3])[:, None, None], np.array(4.0)),
        "y": Scaling(np.array([1.0, 2, 3]), np.array([7.0, 0.5, 2])),
    }
    data = {"when": normal(30, 2) * 10 + np.array([1.7e9, 0]), "image": np.float32(normal(30, 2, 2, 2))}
    library, header = model.export(tmp_path / "net.o")
    assert parameters_of(header) == (["const double", "const float", "float"], 1)
    assert_runs_from_c(library, [Call((30,), list(data.values()), [model(data)])], ONE)


def test_a_stream_works_in_place(tmp_path):
    """The first output is written before the second has read the input."""
    model = model_of("x: input[2] -> h: gru[3] -> y: output[2]; y -> z: output[2]; x -> z")
    x = np.float32(normal(1, 100, 2))
    wanted = model(x)
    library = ctypes.CDLL(model.export(tmp_path / "net.so")[0])
    state, z = np.empty(library.net_state_size(), np.uint8), np.empty_like(x)
    library.net_reset(state.ctypes)
    assert library.net_run(state.ctypes, x.ctypes, x.ctypes, z.ctypes, ctypes.c_size_t(100)) == 0
    assert_same(x, wanted["y"])
    assert_same(z, wanted["z"])


def test_an_error_leaves_the_state_as_it_was(tmp_path):
    """The stream remembers all its steps, so it ends at `steps`."""
    model = model_of("t: tokens[5] -> h: hidden[4] -> y: output[2]; i: index; h -[delayed(i)]-> h")
    tokens, delays = np.array([1, 4, 0, 2, 3, 1]), np.array([0, 1, 1, 3, 2, 5])
    (wanted,) = model({"t": tokens[None], "i": delays[None]})
    calls = [
        Call((2,), [tokens[:2], delays[:2]], [wanted[:2]]),
        *(Call((2,), [[0, token], [1, 1]], [wanted[:2]], error=2) for token in (5, -1)),
        *(Call((2,), [[0, 0], [2, delay]], [wanted[:2]], error=3) for delay in (4, -1)),
        Call((5,), [tokens[:5], delays[:5]], [wanted[:5]], error=1),
        Call((2**64 - 1,), [tokens, delays], [wanted], error=1),
        Call((4,), [tokens[2:], delays[2:]], [wanted[2:]]),
        Call((1,), [[0], [0]], [wanted[:1]], error=1),
    ]
    assert_runs_from_c(model.export(tmp_path / "net.o", steps=6)[0], calls, ONE)


def test_an_imported_model_keeps_the_layout_of_its_original_and_takes_pixels(tmp_path):
    b = Builder()
    planes = b.Transpose(b.input("photo", "batch", 8, 9, 3), perm=[0, 3, 1, 2])
    b.saved(tmp_path / "net.onnx", b.Transpose(b.Conv(planes, b.weight(2, 3, 3, 3)), perm=[0, 2, 3, 1]))
    model = nndsl.from_onnx(tmp_path / "net.onnx", target="reference", pixels="imagenet")
    photos = np.random.default_rng(0).integers(256, size=(3, 8, 9, 3), dtype=np.uint8)
    library, header = model.export(tmp_path / "net.o")
    assert "uint8_t[count][8][9][3]" in header.read_text()
    assert_runs_from_c(library, [Call((3,), [photos], [model(photos)])], ONE)


def test_an_imported_initial_state_is_given_once_for_each_sequence(tmp_path):
    b = Builder()
    x, start = b.input("x", "time", "batch", 2), b.input("start", 1, "batch", 3)
    steps, last = b.GRU(x, b.weight(1, 9, 2), b.weight(1, 9, 3), "", "", start, hidden_size=3, outputs=2)
    model = nndsl.from_onnx(b.saved(tmp_path / "net.onnx", steps, last), target="reference")
    data = [{"x": normal(count, 1, 2), "start": normal(1, 1, 3, seed=count)} for count in (5, 2)]
    calls = [Call((len(each["x"]),), list(each.values()), list(model(each).values())) for each in data]
    assert_runs_from_c(model.export(tmp_path / "net.o", steps=6)[0], calls, ONE)


def test_a_model_that_was_trained_on_windows_answers_from_one_as_run_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = normal(60)
    np.savetxt("t.csv", np.c_[x, np.convolve(x, np.ones(4))[:60]], delimiter=",", header="a,b", comments="")
    for line in (
        "train lstm --data t.csv --predict b --window 4 --epochs 1 --target reference -o m.safetensors",
        "run m.safetensors --input t.csv --target reference -o wanted.npy",
        "compile m.safetensors -o net.o",
    ):
        assert main(line.split()) == 0
    wanted = np.load("wanted.npy")
    calls = [Call((min(end, 4),), [x[max(0, end - 4) : end]], [wanted[end - 1]]) for end in (2, 4, 30, 60)]
    assert_runs_from_c(tmp_path / "net.o", [*calls, Call((5,), [x[:5]], [wanted[0]], error=1)], ONE)
