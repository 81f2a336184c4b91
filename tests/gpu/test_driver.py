"""What goes through the driver: the plain path, and those that NNDSL_CUDA lists.

With no GPU, the last test runs the others in a process of their own, on a stand-in for the driver.
"""

import gc
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from numerics import assert_close, normal
from sampling import cases

import nndsl
from benchmarks.workloads import Workload, mlp, recurrent

LAYERS = "x: input[17] -> h: hidden[17](tanh) -> y: output[2]"


@pytest.fixture
def models(mode, device, monkeypatch):
    if mode not in ("gpu", "stand-in"):
        pytest.skip("it needs a driver")
    monkeypatch.setattr(device, "properties", device.properties._replace(cublas_threshold=2**8))

    def both(options, statements=LAYERS):
        monkeypatch.setenv("NNDSL_CUDA", options)
        network = nndsl.parse(f"network Test {{ {statements} }}")
        return network.compile("cuda"), network.compile("reference")

    return both


@pytest.fixture
def calls(monkeypatch):
    """The names of the calls to the driver that matter here, and `gemm` for each product by cuBLAS."""
    from cuda.bindings import driver

    from nndsl.backends.cuda.driver.cublas import Cublas

    made = []

    def watch(owner, name, label):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: made.append(label) or original(*arguments))

    for name in ("cuGraphLaunch", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync", "cuMemFree"):
        watch(driver, name, name)
    watch(Cublas.__wrapped__, "__call__", "gemm")
    return made


class Foreign:
    """Another library's array, with the CUDA array interface alone."""

    def __init__(self, device, values, **changes):
        with device:
            self.buffer = device.holding(np.ascontiguousarray(values))
        described = {"version": 3, "shape": values.shape, "typestr": values.dtype.str}
        self.__cuda_array_interface__ = described | {"data": (self.buffer.address, False)} | changes


@pytest.mark.parametrize("options", ["", "graphs", "cublas", "graphs,cublas"])
def test_it_trains_and_runs_as_the_reference_does(models, calls, options):
    (model, reference), x, y = models(options), normal(7, 17), normal(7, 2)
    for rows in (5, 7):
        losses = (
            each.fit(x[:rows], y[:rows], epochs=2, batch=2, optimizer="sgd(0.05)").loss for each in (model, reference)
        )
        assert_close(*losses, dtype="float32")
        wide = normal(9 * rows, 17)  # it moves the workspace, which a graph must follow
        assert_close(model(wide), reference(wide))
    assert ("cuGraphLaunch" in calls) == ("graphs" in options)
    assert ("gemm" in calls) == ("cublas" in options)


def test_a_graph_replays_a_recurrence_step_by_step(models, device, monkeypatch):
    monkeypatch.setattr(device, "properties", device.properties._replace(launch_cycles=-np.inf))
    pair, x, y = (
        models("graphs", "x: input[2] -> h: recurrent[2] -> y: output[2]"),
        normal(4, 3, 2),
        normal(4, 3, 2, seed=1),
    )
    assert_close(*(each.fit(x, y, epochs=2, batch=2, optimizer="sgd(0.05)").loss for each in pair), dtype="float32")


def test_graphs_and_arrays_need_no_option(models, calls, device, monkeypatch):
    monkeypatch.delenv("NNDSL_CUDA")
    network, x, y = nndsl.parse(f"network Test {{ {LAYERS} }}"), np.float32(normal(4, 17)), normal(4, 2)
    model, reference = network.compile("cuda"), network.compile("reference")
    for each in (model, reference):
        each.fit(x, y, epochs=1, batch=2, optimizer="sgd(0.05)")
    assert_close(np.asarray(model(Foreign(device, x))), reference(x))
    assert "cuGraphLaunch" in calls


def test_a_call_that_recurs_replays_as_a_graph_with_new_data(models, calls, device, monkeypatch):
    monkeypatch.setattr(device, "properties", device.properties._replace(launch_cycles=-np.inf))
    model, reference = models("arrays,graphs", "x: input[5] -> h: hidden[6](tanh) -> y: output[2]")
    kept = [Foreign(device, np.float32(normal(3, 5, seed=seed))) for seed in range(2)]
    for seed in range(14):
        calls.clear()
        assert_close(model(x := normal(3, 5, seed=seed)), reference(x))
        assert_close(np.asarray(model(kept[seed % 2])), reference(normal(3, 5, seed=seed % 2)))
        assert calls.count("cuGraphLaunch") == 2 or seed < 12


def test_threads_share_a_model(models):
    (model, reference), batches = models(""), [normal(rows, 17) for rows in (1, 5, 2, 9)]
    with ThreadPoolExecutor(4) as pool:
        for found, x in zip(pool.map(model, batches), batches, strict=True):
            assert_close(found, reference(x))


def test_memory_goes_back_and_its_lack_is_reported(models, calls, device):
    models("")
    gc.collect()
    with device, pytest.raises(nndsl.ZooError, match="the GPU is out of memory"):
        device.allocate(2**45)
    assert "cuMemFree" in calls


def test_an_array_lives_until_its_copy_is_done(models, device):
    values = np.arange(5.0)
    watched, found = weakref.ref(values), np.empty(5)
    with device:
        buffer = device.allocate(values.nbytes)
        device.upload(buffer.address, values)
        del values
        assert watched() is not None
        device.download(found, buffer.address)
    assert watched() is None and found.tolist() == [0, 1, 2, 3, 4]


def test_kernels_of_an_interrupted_call_do_not_write_into_the_next(models, device, monkeypatch):
    from cuda.bindings import driver

    (first, _), (second, reference) = (models("", f"x: input[{n}] -[identity]-> y: output[{n}]") for n in (2, 64))
    short, long, queued = normal(1, 2), normal(1, 64, seed=1), []
    launch, synchronize, done = driver.cuLaunchKernel, driver.cuStreamSynchronize, (driver.CUresult.CUDA_SUCCESS,)

    def as_late_as_may_be(stream):
        while queued:
            launch(*queued.pop(0))
        return synchronize(stream)

    monkeypatch.setattr(driver, "cuLaunchKernel", lambda *arguments: queued.append(arguments) or done)
    monkeypatch.setattr(driver, "cuStreamSynchronize", as_late_as_may_be)
    first(short), second(long)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device, "wait", Mock(side_effect=KeyboardInterrupt))
        first(short)
    assert_close(second(long), reference(long))


def test_arrays_go_in_and_come_out_with_no_copy(models, calls, device):
    (model, reference), x = models("arrays", "x: input[17] -> h: hidden[17](tanh) -> y: output[17]"), normal(3, 17)
    given = Foreign(device, np.float32(x))
    model(given)
    calls.clear()
    once = model(given)  # by the CUDA array interface
    twice = model({"x": once}, read=["y", "h"])  # by DLPack
    assert not [name for name in calls if "cpy" in name]
    assert_close(np.asarray(once), reference(x))
    assert_close(np.asarray(twice["y"]), reference(reference(x)))
    assert_close(model(x), reference(x))


def test_an_array_that_is_not_aligned_gives_the_same(models, device):
    (model, reference), x = models("arrays", "x: input[8] -> y: output[4]"), np.float32(normal(3, 8))
    whole = Foreign(device, np.append(np.float32(0), x))
    assert_close(np.asarray(model(Foreign(device, x, data=(whole.buffer.address + 4, False)))), reference(x))


def test_a_result_stays_as_it_is_while_it_is_held(models, device):
    (model, reference), batches = models("arrays"), [np.float32(normal(3, 17, seed=seed)) for seed in range(3)]
    model(Foreign(device, batches[0]))
    for found, x in zip([model(Foreign(device, x)) for x in batches], batches, strict=True):
        assert_close(np.asarray(found), reference(x))


def test_pytorch_shares_arrays_both_ways(models, mode):
    if mode != "gpu":
        pytest.skip("it needs a GPU")
    import torch

    (model, reference), x = models("arrays"), normal(3, 17)
    result = model(torch.tensor(x / 2, dtype=torch.float32, device="cuda") * 2)
    shared = torch.from_dlpack(result)
    assert shared.data_ptr() == result.buffer.address
    assert_close(shared.cpu().numpy(), reference(x))


@pytest.mark.parametrize(
    ("options", "values", "changes", "message"),
    [
        ("", np.zeros((3, 17), "f4"), {}, "add `arrays` to NNDSL_CUDA"),
        ("arrays", np.zeros((3, 17), "f8"), {}, "must be float32 already, not float64"),
        ("arrays", np.zeros((3, 17), "f4"), {"strides": (4, 12)}, "must be contiguous"),
        ("arrays", np.zeros((3, 16), "f4"), {}, r"must have the shape \(batch, 17\)"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(models, device, options, values, changes, message):
    with pytest.raises(nndsl.ZooError, match=message):
        models(options)[0](Foreign(device, values, **changes))


@cases("call", ["model(x)", "fit", "stream.step"], ["model(x)", "stream.step"])
def test_the_benchmark_agrees_with_pytorch(models, mode, call):
    pytest.importorskip("torch")
    from benchmarks.gpu import WAYS, Race

    spec = recurrent("lstm", 2, 2, 2) if call == "stream.step" else mlp(17, 17, last=2)
    models("arrays,graphs")
    race = Race(Workload("tiny", spec, call, 2, batches=1 + (call == "fit")), "cuda" if mode == "gpu" else "cpu")
    race.start()
    race.compile()
    result = race.time(0.01)
    assert result["ours"] > 0 and result["theirs"] > 0 and result["way"] in WAYS


def test_all_of_this_passes_on_a_stand_in_for_the_driver(mode, request):
    if mode in ("gpu", "stand-in") or not shutil.which("cc"):
        pytest.skip("the stand-in is for a machine with no GPU, and takes a C compiler")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "--cuda", "stand-in"]
    command += ["--cases", request.config.getoption("cases")]
    ended = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert int(ended.stdout.rpartition(" passed")[0].split()[-1]) >= 12
