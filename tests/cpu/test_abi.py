"""A job's image holds no address, and runs from any memory through the C entry point alone."""

import ctypes
import struct
from typing import NamedTuple

import numpy as np
import pytest
from numerics import normal

import nndsl
from nndsl.backends.cpu import backend, jit
from nndsl.backends.cpu.codegen.abi import Access
from nndsl.backends.cpu.codegen.records import Pointer, Real, Region, address, aligned, table
from nndsl.backends.cpu.jobs import gemm_calls
from nndsl.backends.cpu.jobs.image import IMAGE, NULL, ImageWriter
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.kernels.runner import CallRecord
from nndsl.backends.cpu.target import Target

NETWORKS = [
    ("x: input[3] -> h: lstm[9] -> y: output[5](softmax)", (2, 6, 3)),
    ("x: input[131] -> h: hidden[203](relu) -> y: output[70]", (1, 131)),
    ("x: input[2, 8, 9] -[conv(2)]-> h: kernel[5](relu) -[maxpool(2)]-> p: pool -> y: output[3]", (5, 2, 8, 9)),
    ("x: input[301] -[random(0.01)]-> y: output[19]", (7, 301)),
]


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """The checked build needs Python to say where the call's arrays lie."""
    monkeypatch.delenv("NNDSL_CHECKED", raising=False)


def model_of(statements):
    return nndsl.parse(f"network N {{ {statements} }}").compile(threads=1)


def described(image):
    names = (region.name if isinstance(region, Region) else region for region in image.relocations)
    return image.words.tobytes(), image.entry, list(zip(names, map(list, image.relocations.values()), strict=True))


def assert_same_images(work, spy):
    loaded, models = spy(backend.CpuJob, "loaded"), []  # the first model stays, so the second lies elsewhere
    builds = []
    for _ in range(2):
        models.append(work())
        builds.append([job for _, job in loaded])
        loaded.clear()
    assert builds[0]
    for first, second in zip(*builds, strict=True):
        assert described(first.image) == described(second.image)
        assert not np.array_equal(first.words, second.words)


@pytest.mark.parametrize(("statements", "shape"), NETWORKS)
def test_two_builds_at_different_addresses_have_the_same_image(statements, shape, spy):
    def work():
        model = model_of(statements)
        model(normal(*shape))
        return model

    assert_same_images(work, spy)


def test_so_do_steps_of_training_that_prefetch_from_several_stores(monkeypatch, spy):
    monkeypatch.setattr(gemm_calls, "LEAST_PREFETCHED_VALUES", 2**12)
    paced = spy(gemm_calls, "_paced")

    def work():
        model = model_of("x: input[131] -> y: output[70]")
        model.fit(normal(9, 131), normal(9, 70), optimizer="adam(0.01)", batch=9, epochs=1)
        return model

    assert_same_images(work, spy)
    assert paced


@pytest.mark.parametrize(("statements", "shape"), NETWORKS)
def test_an_image_runs_from_fresh_memory_through_the_c_entry_point(statements, shape, monkeypatch, own_tables):
    model = model_of(statements)
    launched, launch = [], backend.CpuExecutable._launch
    monkeypatch.setattr(backend.CpuExecutable, "_launch", lambda *given: launched.append(given) or launch(*given))
    wanted = model(normal(*shape))
    executable, job, _, _, *given = launched[0]  # a prologue is launched from within it

    copies = {}
    for region in job.image.relocations:
        if not isinstance(region, Kernel) and region is not IMAGE:
            contents = (region.contents if isinstance(region, Region) else executable._variables[region]).view(np.uint8)
            copies[region] = aligned(len(contents))
            copies[region][:] = contents
            contents[:] = 0xFF  # so that a pointer which was left behind spoils the result
    job.words[:] = 0
    image = job.image._replace(words=np.frombuffer(job.image.words.tobytes(), np.int64))
    words = image.relocated(lambda x: address(copies[x]) if x in copies else jit.address_of(x))

    arrays = [aligned(job.workspace_size), *(array.copy() for array in given[:-1]), np.full_like(given[-1], np.nan)]
    signature = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)
    run_job = signature(jit.address_of(Kernel("run_job", model.engine.backend.target)))
    pointers = np.array([address(array) for array in arrays])
    run_job(address(words) + image.entry, address(pointers), 1, 0, 0)
    np.testing.assert_array_equal(arrays[-1].reshape(wanted.shape), wanted)


@pytest.mark.parametrize("name", ["run_job", "run_task"])
@pytest.mark.parametrize("triple", [backend.host_target().triple, "aarch64-unknown-none", "wasm32-unknown-unknown"])
def test_the_runner_compiles_for_other_platforms_and_names_no_library(name, triple):
    target = Target(triple, "", "", item_bytes=4)
    module = jit.optimized_module(Kernel(name, target), name)
    assert [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")] == []
    assert name.encode() in jit.target_machine(target).emit_object(module)


def test_a_pointer_is_no_size_and_a_size_no_pointer():
    with pytest.raises(struct.error):
        ImageWriter().pointer(Access(slot=NULL))
    with pytest.raises(TypeError):
        ImageWriter().pointer(CallRecord(NULL, 64))


def test_a_record_is_written_flat_with_its_pointers_listed():
    class Inner(NamedTuple):
        access: Access
        table: Pointer

    class Outer(NamedTuple):
        number: Real
        inner: Inner
        next: Pointer

    region, writer = table(np.arange(3)), ImageWriter()
    image = writer.image(writer.pointer(Outer(0.5, Inner(Access(1, 2, 3, 4), region), Access(5, 6, 7, 8))))
    assert image.words[:1].view(np.float64) == 0.5
    assert image.words[1:].tolist() == [1, 2, 3, 4, 0, 7 * 8, 5, 6, 7, 8]
    assert image.relocations == {region: [5], IMAGE: [6]}
