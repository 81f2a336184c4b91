"""Products in bfloat16 and int8."""

import pickle
import platform
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numerics import assert_close, normal, rounded
from sampling import cases

import nndsl
from nndsl import ZooError
from nndsl.backends.cpu import backend
from nndsl.backends.cpu.jit import optimized_module, target_machine
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target, host_target
from nndsl.backends.forks import COMPILING
from nndsl.cli.programs import Recorder, compile_inference
from nndsl.model import Model
from nndsl.passes import narrowing
from nndsl.passes.narrowing import Narrowing
from nndsl.passes.pipeline import cpu_passes, run_passes
from nndsl.passes.quantization import NarrowAttention
from nndsl.runtime.tensor_files import mapped_tensors
from nndsl.tensor.interpreter import Interpreter
from nndsl.tensor.program import Extents

NARROW = ("bfloat16", "int8")
DENSE = "x: input[450] -> y: output[83]"
HEAD = "x: tokens[1101] -[name=w]-> h: hidden[40](linear) -[tied(w, transposed)]-> y: output[1101]"
NETWORKS = {
    "dense": DENSE,
    "ports": "x: input[70] -> h: lstm[72] -> y: output[3]",
    "head": HEAD,
    "convolution": "x: input[40, 6, 5] -[conv(3, padding=1)]-> h: kernel[50] -> n: batchnorm(relu) -> y: output[17]",
    "thin image": "x: input[3, 12, 12] -> y: output[41]",
}
ERRORS = {"bfloat16": 2**-8, "int8": 2**-6}
"""Of the results' root mean square. Each operand has 8 bits, which int8 spreads over about six standard deviations."""


def compiled(statements, **settings):
    return nndsl.parse(f"network N {{ {statements} }}").compile(**settings)


def data_for(model, rows):
    graph = model.spec.graph
    (layer,) = graph.inputs
    if layer.cell.encoding == "tokens":
        return np.random.default_rng(0).integers(layer.sizes[0], size=rows)
    return normal(rows, *[3] * graph.sequential, *layer.sizes).astype(np.float32)


def relative_error(found, wanted):
    return np.sqrt(np.mean((found - wanted) ** 2) / np.mean(wanted**2))


def in_bfloat16(model):
    weights = {key: value.astype(ml_dtypes.bfloat16) for key, value in model.weights.items()}
    model.weights.update({key: value.astype(np.float32) for key, value in weights.items()})
    return Model(model.spec, weights=weights)


def kernel_forms(model):
    modules = (each.executable._module for each in model.engine._compiled.values())
    return {kernel.settings[0] for module in modules for kernel in module.kernels if kernel.name == "gemm"}


def check_closed_form(precision):
    model = compiled(DENSE, precision=precision)
    model.weights["y.bias"] = normal(83)
    x = data_for(model, 61)
    is_left_narrow = precision == "int8" or model._backend.target.has_bfloat16_dot
    left = rounded(x, precision, 64) if is_left_narrow else x
    found = model(x)
    assert_close(found, left @ rounded(model.weights["x->y"], precision).T + model.weights["y.bias"])
    for rows in (1, 2, 3, 4, 8):  # each takes other tiles
        np.testing.assert_array_equal(model(x[:rows]), found[:rows])


@pytest.mark.parametrize("precision", NARROW)
def test_a_product_is_that_of_its_rounded_operands_in_any_batch(precision):
    check_closed_form(precision)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 processors")
@cases(
    ("precision", "features"),
    [
        *((x, y) for x in NARROW for y in ("", "+avx,+avx2,+fma", "+avx,+avx2,+fma,+avx512f")),
        ("int8", "+avx,+avx2,+fma,+avxvnni"),
    ],
    [("int8", "+avx,+avx2,+fma")],
)
def test_other_processors_give_the_same(precision, features, monkeypatch):
    host = host_target()
    if not set(features.split(",")) - {""} <= set(host.features.split(",")):
        pytest.skip("this processor cannot run that code")
    monkeypatch.setattr(backend, "host_target", lambda _: Target(host.triple, "x86-64", features, 4))
    check_closed_form(precision)


@cases(("form", "instruction"), [("int8", "sdot"), ("bfloat16", "bfdot")], [])
def test_arm_takes_its_dot_products(form, instruction):
    target = Target("aarch64-unknown-linux-gnu", "", "+neon,+dotprod,+bf16", item_bytes=4)
    assert instruction in target_machine(target).emit_assembly(optimized_module(Kernel("gemm", target, (form,)), "f"))


@pytest.mark.parametrize("precision", NARROW)
@pytest.mark.parametrize("name", NETWORKS)
def test_kernels_agree_with_the_interpreter_and_stay_near_float32(name, precision):
    model = compiled(NETWORKS[name], precision=precision)
    x = data_for(model, 5)
    engine = Recorder(model.spec, "reference", None, 0)
    compile_inference(engine, engine.weights.layout)
    target = host_target()
    passes = cpu_passes(target.lanes, target.can_permute, Narrowing(precision, frozenset(), target.has_bfloat16_dot))
    program = run_passes(passes, engine.built[0].program)
    extents = Extents(3 if model.spec.graph.sequential else 1, 5)
    (narrow,) = Interpreter(program).run({"x": x}, dict(engine.weights.store.values), extents)
    exact = compiled(NETWORKS[name], target="reference")(x)
    assert ERRORS[precision] / 30 < relative_error(model(x), exact) < ERRORS[precision]
    # After a first product, a value may lie so near a tie that float32 and float64 round it apart.
    assert relative_error(model(x), narrow) < ERRORS[precision] / 30


@pytest.mark.parametrize("precision", ["float32", *NARROW])
@pytest.mark.parametrize("arrows", [("name=w", "tied(w, transposed)"), ("tied(w, transposed)", "name=w")])
def test_a_large_tied_table_is_held_once(arrows, precision, monkeypatch):
    monkeypatch.setattr(narrowing, "LEAST_SHARED_WEIGHTS", 1)
    text = "x: tokens[1101] -[{}]-> h: hidden[40](linear) -[{}]-> y: output[1101]".format(*arrows)
    model, exact = compiled(text, precision=precision), compiled(text, target="reference")
    x = np.array([0, 17, 1100])
    for name, found in model(x, read=["h", "y"]).items():
        assert relative_error(found, exact(x, read=[name])[name]) < ERRORS.get(precision, 1e-6)
    (executable,) = (each.executable for each in model.engine._compiled.values())
    assert sum(array.size > 10_000 for array in executable._variables.values()) == 1


@pytest.mark.skipif(not host_target().has_bfloat16_dot, reason="attention stays float32 here")
@pytest.mark.parametrize("width", [32, 96])
def test_attention_over_whole_sequences_rounds_to_bfloat16(width):
    network = nndsl.parse(f"""
        cell mix {{
          axes head = 2, key = {width}
          ports q[head, key], k[head, key], v[head, key]
          out[head, key] = attend(q / sqrt({width}), k, v, over=key, causal=false)
        }}
        network N {{ x: input[200] -> h: mix -[identity]-> y: output }}""")
    model = network.compile(precision="bfloat16")
    x, lengths = normal(4, 131, 200), np.array([131, 1, 64, 37])
    found = model(x, lengths)
    assert relative_error(found, network.compile("reference")(x, lengths)) < 2 * ERRORS["bfloat16"]  # of three products
    np.testing.assert_array_equal(model(x[3:, :37])[0], found[3, :37])
    (module, *_) = (each.executable._module for each in model.engine._compiled.values())
    assert any(isinstance(tensor.primitive, NarrowAttention) for tensor in module.program.tensors)


@pytest.mark.parametrize("precision", NARROW)
def test_a_row_that_is_not_finite_spoils_only_its_own_results(precision):
    model = compiled(DENSE, precision=precision)
    x = data_for(model, 4)
    x[0] = 0
    x[1, 449] = np.nan
    x[2, 70] = np.inf
    found = model(x)
    assert not found[0].any() and np.isnan(found[1]).all() and not np.isfinite(found[2]).any()
    np.testing.assert_array_equal(found[3:], model(x[3:]))


def test_an_outlier_among_the_inputs_of_a_head_does_not_swamp_its_logits():
    text = "x: input[40] -> y: output[1101]"
    weights = normal(1101, 40)
    weights[:, 7] = 3 + weights[:, 7] / 100
    x = normal(5, 40)
    x[:, 7] = 100
    model = compiled(text, precision="int8")
    model.weights["x->y"] = weights
    found, wanted = (y - y.mean(1, keepdims=True) for y in (model(x), x @ weights.T))
    assert relative_error(found, wanted) < 2 * ERRORS["int8"]


def test_training_stays_float32_and_calls_follow_the_weights():
    narrow, plain = compiled(DENSE, precision="int8"), compiled(DENSE)
    x, y = data_for(plain, 32), normal(32, 83)
    before = narrow(x)
    for model in (narrow, plain):
        model.fit(x, y, epochs=2, optimizer="sgd(0.01)")
    np.testing.assert_array_equal(narrow.weights["x->y"], plain.weights["x->y"])
    assert relative_error(narrow(x), plain(x)) < ERRORS["int8"] < relative_error(before, plain(x))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(narrow))(x), narrow(x))


TRAINED = {
    "ridge": "x: input[450] -[full, fixed]-> h: hidden[40] -> y: output[2]; train ridge",
    "holdout": "x: input[450] -> h: hidden[40] -> y: output[2]; train backprop(epochs=1)",
    "settling": "x: input[450] -> s: hidden[40](tanh) <-> s; s -> y: output[2]; settle(order=parallel); train ridge",
}


@pytest.mark.filterwarnings("ignore::nndsl.NotConverged")
@cases("name", list(TRAINED), ["ridge", "settling"])
def test_what_training_only_reads_stays_float32_too(name):
    results = []
    for precision in ("int8", "float32"):
        model = compiled(TRAINED[name], precision=precision)
        history = model.fit(normal(60, 450), normal(60, 2), holdout=0.2)
        results.append((dict(model.weights), history.holdout_loss))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("name", ["dense", "head"])
def test_weights_that_came_in_bfloat16_stay_so_and_give_the_bits_of_float32(name):
    plain = compiled(NETWORKS[name])
    halved = in_bfloat16(plain)
    x = data_for(plain, 9)
    np.testing.assert_array_equal(halved(x), plain(x))
    assert kernel_forms(halved) == {"widened"}


def test_a_stream_goes_on_when_such_weights_cease_to_be_exact():
    plain = compiled("x: input[200] -> h: recurrent[136] -> y: output[3]")
    models = plain, in_bfloat16(plain)
    x = data_for(plain, 2)
    results = []
    for model in models:
        stream = model.stream()
        first = stream.run(x)
        model.weights["x->h"] = normal(136, 200, seed=1) / 20
        results.append([first, stream.run(x)])
    np.testing.assert_array_equal(*results)


def test_threads_that_find_such_weights_changed_link_the_program_once(monkeypatch, spy):
    model = in_bfloat16(compiled(DENSE))
    x = data_for(model, 9)
    model(x)
    model.weights["x->y"] = normal(83, 450)
    (executable,) = (each.executable for each in model.engine._compiled.values())
    links = spy(backend.CpuExecutable, "_link")

    @contextmanager
    def after_another_thread():
        monkeypatch.setattr(backend, "COMPILING", COMPILING)
        executable._check_exact()
        yield

    monkeypatch.setattr(backend, "COMPILING", after_another_thread())
    assert_close(model(x), x @ model.weights["x->y"].T)
    assert len(links) == 1


def test_weights_are_converted_for_a_thread_that_outlives_the_main_one(monkeypatch):
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)  # as the end of the main thread leaves it
    plain = compiled(DENSE)
    x = data_for(plain, 9)
    np.testing.assert_array_equal(in_bfloat16(plain)(x), plain(x))


def test_mapped_weights_are_not_used_once_their_file_has_been_written_over(tmp_path):
    plain = compiled(DENSE)
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file(dict(plain.weights), path)
    used, unused = (Model(plain.spec, weights=mapped_tensors(path)[0]) for _ in range(2))
    x = data_for(plain, 2)
    np.testing.assert_array_equal(used(x), plain(x))
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(bytes(1000))
    np.testing.assert_array_equal(used(x), plain(x))
    with pytest.raises(ZooError, match="was written over"):
        unused(x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "int4"}, "unknown precision `int4`"),
        ({"precision": "int8", "dtype": "float64"}, "does not go with the dtype"),
        ({"precision": "bfloat16", "target": "reference"}, "does not go with the target `reference`"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(settings, message):
    with pytest.raises(ZooError, match=message):
        compiled(DENSE, **settings)
