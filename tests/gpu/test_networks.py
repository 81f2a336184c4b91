"""Random networks and single features against the reference: tiny in the simulator, and full-sized on a GPU."""

import sys
from itertools import count, product

import numpy as np
import pytest
from numerics import assert_close, assert_same_gradients, changed, copied, normal
from random_networks import SEEDS, case
from sampling import cases
from test_properties import outputs_of, streams

import nndsl
from nndsl.backends.cuda.codegen.writer import DeviceProperties
from nndsl.backends.cuda.jobs import WORKSPACE, CudaJob
from nndsl.tensor.builder import Builder
from nndsl.tensor.elementwise import FUNCTIONS
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Extents, Output, Type

TINY = [case(seed, tiny=True) for seed in SEEDS]
STREAMS = [given.seed for given in TINY if streams(given)]
SEQUENTIAL = [given.seed for given in TINY if nndsl.parse(given.text).spec.graph.sequential]
RECURRENT = "x: input[3] -> h: lstm[5] -> y: output[2]"


@pytest.fixture
def given(seed, mode):
    return case(seed, tiny=mode != "gpu")


def both(statements, **options):
    network = nndsl.parse(f"network Test {{ {statements} }}")
    return network.compile("cuda", **options), network.compile("reference")


def assert_same_answers(given, dtype="float32"):
    model, reference = given.model("cuda", dtype=dtype), given.model("reference")
    outputs = outputs_of(model, given.x, given.lengths)
    for name, wanted in outputs_of(reference, given.x, given.lengths).items():
        assert outputs[name].dtype == dtype
        assert_close(outputs[name], wanted, name)
    (loss, gradients), wanted = (each.gradients(given.x, given.y, given.lengths) for each in (model, reference))
    assert_close(loss, wanted[0], dtype=dtype)
    assert_same_gradients(gradients, wanted[1])


@cases("seed, dtype", product(SEEDS, ("float32", "float64")), [*product(SEEDS[::5], ["float32"]), (7, "float64")])
def test_it_gives_what_the_reference_gives(given, dtype):
    assert_same_answers(given, dtype)


@cases("seed", SEQUENTIAL, SEQUENTIAL[::12])
def test_a_recurrence_gives_the_same_with_a_launch_for_each_step(given, device, monkeypatch):
    monkeypatch.setattr(device, "properties", device.properties._replace(launch_cycles=-np.inf))
    assert_same_answers(given)


@cases("seed", SEEDS[:14], [0])
def test_blocks_of_a_gpus_size_give_the_same(given, device, monkeypatch):
    monkeypatch.setattr(device, "properties", DeviceProperties(sms=2))
    assert_same_answers(given)


@pytest.fixture
def translated(mode, monkeypatch):
    """With no GPU, the kernels' LLVM instructions run on the processor."""
    if mode != "gpu":
        from gpu.on_processor import OnProcessor

        device = OnProcessor()
        monkeypatch.setenv("NNDSL_CUDA", "simulator")  # it has no graphs, even where the stand-in has
        monkeypatch.setattr("nndsl.backends.cuda.backend.device_for", lambda simulated: device)


@cases("seed, dtype", product(SEEDS, ("float32", "float64")), [*product(SEEDS[1::22], ["float32"]), (7, "float64")])
def test_translated_kernels_give_the_same_at_full_size(seed, dtype, translated):
    assert_same_answers(case(seed), dtype)


@cases("seed", SEEDS[::3], SEEDS[::24])
def test_wide_indexes_give_the_same(seed, translated, monkeypatch):
    monkeypatch.setattr("nndsl.backends.cuda.kernels.launches.LARGEST_FOR_NARROW_INDEXES", 0)
    assert_same_answers(case(seed))


@cases("seed", SEEDS[::5], [5, 35])
def test_it_trains_as_the_reference_does(given):
    model, reference = given.model("cuda"), given.model("reference")
    options = {"optimizer": "sgd(0.01, momentum=0.5)", "epochs": 2, "batch": 12, "decay": 0.1, "clip": 2}
    found, wanted = (each.fit(given.x, given.y, given.lengths, **options).loss for each in (model, reference))
    assert_close(found, wanted, dtype="float32")
    for key, weight in reference.weights.items():
        assert_close(model.weights[key], weight, key)


@cases("seed", STREAMS, STREAMS[::5])
def test_a_stream_gives_what_the_whole_run_gives(given):
    x, stream = {name: np.nan_to_num(values) for name, values in given.x.items()}, given.model("cuda").stream(read="y")
    first, *rest = ({name: values[:, cut] for name, values in x.items()} for cut in (0, slice(1, 3), slice(3, None)))
    pieces = [stream.step(first)["y"][:, None], *(stream.run(piece)["y"] for piece in rest)]
    assert_close(np.concatenate(pieces, 1), given.model("reference")(x, read="y")["y"])


@pytest.mark.plain_simulator
@pytest.mark.parametrize(
    "statements",
    [
        "x: input[6, 4] -[conv(3, groups=3)]-> h: kernel[9](tanh) -[deconv(2, groups=3)]-> y: output[6]",
        "x: input[6, 4] -> h: hidden[5] -[distance]-> y: output[3]",
    ],
)
def test_interleaved_groups_and_distances(statements, monkeypatch):
    monkeypatch.setattr("nndsl.lower.convolution.MULTIPLICATIONS_PER_SHUFFLE", -100)
    model, reference = both(statements)
    x, y = normal(2, 6, 4), normal(2, *model.spec.graph.layers["y"].shape, seed=1)
    assert_close(model(x), reference(x))
    assert_same_gradients(model.gradients(x, y)[1], reference.gradients(x, y)[1])


def test_a_streams_band_grows_and_its_rings_wrap(monkeypatch):
    monkeypatch.setattr("nndsl.backends.common.LEAST_CAPACITY", 2)
    model, reference = both(
        """x: input[2] -[attention(1, causal=true)]-> h: gru[2]
        -[attention(1, causal=true, window=3)]-> y: output[2]"""
    )
    x, stream, other = normal(2, 11, 2), model.stream(), model.stream()
    steps = [(stream.step(x[:, step]), other.step(-x[:, step]))[0] for step in range(11)]
    assert_close(np.stack(steps, 1), reference(x))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_means_what_it_means_in_numpy(function, translated):
    values = np.float32([0, 1, -1, 0.5, -2.5, 3, 1e-6, 20, -90, 1e5, np.inf, -np.inf, np.nan])
    values = np.float32([0, 1, 2, 77, 2**23 - 1, 2**24, 12345]) if function == "hash" else values
    operands = [grid.reshape(-1, 1) for grid in np.meshgrid(*[values] * len(FUNCTIONS[function].rules))]
    build, extents = Builder(), Extents(1, len(operands[0]))
    result = build.map(function, *(build.apply(Input(str(n), Type(False, True, 1, 1))) for n in range(len(operands))))
    program = build.program({"y": Output(result, (1,))})
    backends = (model.engine.backend for model in both("x: input[1] -> y: output[1]"))
    found, wanted = (backend.compile(program, []).run(operands, extents)[0] for backend in backends)
    with np.errstate(over="ignore"):
        wanted = wanted.astype(np.float32)
    is_periodic = function in ("sin", "cos")  # whose error is one of the angle, even near a zero
    np.testing.assert_allclose(found, wanted, 1e-6 * (function != "hash"), 2e-7 if is_periodic else 1e-37)


def test_it_draws_the_very_numbers_that_the_cpu_draws():
    network = nndsl.parse("network Test { x: input[9] -[identity]-> d: dropout(0.5, always=true) -> y: output[1] }")
    found, wanted = (network.compile(target, seed=3)(np.ones((5, 9)), read="d")["d"] for target in ("cuda", "cpu"))
    np.testing.assert_array_equal(found, wanted)
    assert set(wanted.ravel()) == {0, 2}


def test_a_sequence_is_one_launch_and_a_class_of_sizes_compiles_once(device, monkeypatch):
    (model, reference), launches, launcher = both(RECURRENT), [], device.launcher

    def counting(*arguments):
        launch = launcher(*arguments)
        return lambda: launches.append(launch())

    model(normal(4, 16, 3))
    monkeypatch.setattr(device, "launcher", counting)
    monkeypatch.setattr(device, "_load", None)
    counts = []
    for x in (normal(3, 9, 3), normal(4, 13, 3)):
        assert_close(model(x), reference(x))
        counts.append(len(launches) - sum(counts))
    assert counts == [3, 3]  # the four ports' inputs, the recurrence, and the output layer


def test_training_data_goes_to_the_device_once_for_each_fit(device, monkeypatch):
    (model, reference), sizes, upload = both("x: input[7] -> y: output[1]"), [], device.upload
    x, y = np.float32(normal(11, 7)), np.float32(normal(11, 1))
    monkeypatch.setattr(device, "upload", lambda address, values: upload(address, values) or sizes.append(values.size))
    for _ in range(2):
        assert_close(*(each.fit(x, y, epochs=3, batch=4).loss for each in (model, reference)), dtype="float32")
        x *= 2
    assert sizes.count(x.size) == 2


def test_training_data_that_does_not_fit_on_the_device_goes_in_pieces(device, monkeypatch):
    pair, sizes, upload = both("x: input[70] -> y: output[1]"), [], device.upload
    x, y = np.float32(normal(23, 70)), np.float32(normal(23, 1))
    monkeypatch.setattr(device, "upload", lambda address, values: upload(address, values) or sizes.append(values.size))
    monkeypatch.setattr(device, "free_bytes", lambda: x.nbytes)
    monkeypatch.setattr("nndsl.backends.cuda.executable.BYTES_SENT_AT_A_TIME", 7 * x[0].nbytes)
    assert_close(*(each.fit(x, y, epochs=2, batch=3, schedule="cosine").loss for each in pair), dtype="float32")
    assert_close(*(each.weights["x->y"] for each in pair))
    assert max(sizes) == 6 * 70


def test_a_step_that_diverges_is_undone():
    (model, _), x, y = both("x: input[2] -> y: output[1]"), normal(4, 2), normal(4, 1)
    before, y[2] = copied(model.weights), np.nan
    with pytest.raises(nndsl.ZooError, match="at batch 3; the model keeps its last good weights"):
        model.fit(x, y, batch=1, shuffle=False)
    assert changed(model.weights, before) and all(np.isfinite(weight).all() for weight in model.weights.values())


def test_a_model_moves_between_targets_and_follows_new_weights(tmp_path):
    model, _ = both("x: input[3] -[name=w]-> h: hidden[2] -[tied(w, transposed)]-> y: output[3](target=x)")
    x, path = normal(2, 3), tmp_path / "model.safetensors"
    before = model(x)
    model.fit(x, epochs=2, optimizer="sgd(0.5)")
    model.save(path)
    on_cpu = nndsl.load_model(path, "cpu")
    assert_close(model(x), on_cpu(x))
    assert np.abs(model(x) - before).max() > 0.01
    on_cpu.save(path)
    assert not changed(nndsl.load_model(path, "cuda").weights, copied(model.weights))


def test_a_table_that_outgrows_its_indexes_is_refused(monkeypatch):
    monkeypatch.setattr("nndsl.backends.common.LARGEST_INDEX", 20)
    with pytest.raises(nndsl.ZooError, match="32 bits"):
        both("x: input[64] -[random(0.5)]-> y: output[9]")[0](normal(1, 64))


def test_a_long_delay_makes_no_long_kernel():
    def lines(delay):
        model, reference = both(f"x: input[1] -> h: hidden[2](tanh) -[delayed({delay})]-> h\nh -> y: output[1]")
        assert_close(model(x := normal(1, 70, 1)), reference(x))
        return sum(len(each.executable.listing("source").splitlines()) for each in model.engine._compiled.values())

    assert lines(60) < 2 * lines(1)


@pytest.mark.parametrize("stop", [8, 9, 10])
def test_ctrl_c_while_addresses_move_leaves_none_astray(stop, device):
    (model, _), lines, usual = both(RECURRENT), count(), sys.gettrace()
    model(normal(1, 2, 3))
    (compiled,) = model.engine._compiled.values()
    with device:
        resources, (loaded,) = compiled.executable._resources, compiled.executable._loaded.values()
        calm, interrupted = (CudaJob(resources, loaded, Extents(2, 1), 0) for _ in range(2))

    def trace(frame, event, _):
        if event == "line" and next(lines) == stop:
            raise KeyboardInterrupt
        return trace

    with pytest.raises(KeyboardInterrupt):
        sys.settrace(trace)
        interrupted.place(WORKSPACE, device.base + 512)
    sys.settrace(usual)
    for job in (calm, interrupted):
        job.place(WORKSPACE, device.base + 1024)
    np.testing.assert_array_equal(interrupted._array, calm._array)


def test_each_pair_has_its_own_delay():
    loop = "h -[random(0.6), delayed(uniform(1, 3))]-> h"
    model, reference = both(f"x: input[4] -[identity]-> h: hidden[4](tanh) -[identity]-> y: output; {loop}")
    x = normal(2, 5, 4)
    assert_close(model(x), reference(x))
    assert_same_gradients(model.gradients(x, x)[1], reference.gradients(x, x)[1])
    stream = model.stream()
    assert_close(np.stack([stream.step(x[:, step]) for step in range(5)], 1), reference(x))
