"""Kernels for other processors."""

import platform

import pytest
import sampling
from numerics import assert_close, normal
from processes import output_of, start
from systems import posix_only

import nndsl
from nndsl.backends.cpu import backend
from nndsl.backends.cpu.jit import optimized_module, target_machine
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target, host_target

AVX2 = "haswell", "+avx,+avx2,+fma"
TRAINS = "test_properties.py::test_cpu_trains_as_the_reference_does"
AGREES = "cpu/test_large.py::test_agrees_with_the_reference"
ALWAYS = ["cpu/test_functions.py", "cpu/test_whole_rows.py::test_a_softmax_is_one_stage_that_stores_only_the_output"]
EVERY = [*ALWAYS, TRAINS, AGREES, "cpu/test_edges.py", "cpu/test_sparsity_and_prefetch.py"]
SAMPLE = [*ALWAYS, f"{TRAINS}[40]", *(f"{AGREES}[{name}]" for name in ("small groups", "tiles", "sparse and far"))]
"""Each width compiles every kernel anew. These have the series, attention, groups, Winograd and sparse products."""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 processors")
@sampling.cases(("name", "features"), [AVX2, ("x86-64", "")], [AVX2])  # WebAssembly's tests have the narrowest
def test_narrower_vectors_come_from_the_same_generator(name, features):
    if not set(features.split(",")) - {""} <= set(host_target().features.split(",")):
        pytest.skip(f"this processor cannot run code for {name}")
    if Target(host_target().triple, name, features, 4).lanes == host_target().lanes:
        pytest.skip("all other tests run at this width")
    chosen = [f"tests/{test}" for test in (SAMPLE if sampling.wanted == "sample" else EVERY)]
    tests = ["-m", "pytest", "-q", "-x", "--cases", "all", *chosen]
    assert " passed" in output_of(start(*tests, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features))


@pytest.mark.parametrize(
    ("triple", "features", "magic", "instruction"),
    [
        ("aarch64-unknown-linux-gnu", "+neon", b"\x7fELF", "fmla"),
        ("x86_64-pc-windows-msvc", "+avx,+avx2,+fma", b"\x64\x86", "vfmadd"),
        ("wasm32-unknown-unknown", "+simd128", b"\0asm", "f32x4.mul"),
    ],
)
def test_a_kernel_compiles_to_vector_code_for_another_platform(triple, features, magic, instruction):
    target = Target(triple, "", features, item_bytes=4)
    module = optimized_module(Kernel("gemm", target, ("split_k", 2, 1)), "gemm")
    assert instruction in target_machine(target).emit_assembly(module.clone())
    assert target_machine(target).emit_object(module).startswith(magic)


@pytest.mark.skipif(not host_target().is_x86, reason="the target is the plainest x86-64")
def test_kernels_that_llvmlite_compiled_give_the_references_results(monkeypatch):
    monkeypatch.setattr(backend, "host_target", lambda size: Target(host_target().triple, "x86-64", "", size))
    monkeypatch.setattr("nndsl.backends.cpu.jit.compile_afresh", None)
    network, x = nndsl.parse("network N { x: input[3] -> h: lstm[9] -> y: output[5](softmax) }"), normal(4, 6, 3)
    model = network.compile(threads=1)
    assert model.engine.backend.target.lanes == 4
    assert_close(model(x), network.compile("reference")(x))


FAR_APART = """
import mmap
from nndsl.backends.cpu import jit
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target, host_target

gaps = []
for size in (4, 8):
    jit.address_of(Kernel("run_job_from_python", Target(host_target().triple, "x86-64", "", size)))
    gaps += [mmap.mmap(-1, 2**shift, mmap.MAP_PRIVATE, 0) for shift in (32, *[20] * 200, *[16] * 1000, *[12] * 5000)]
print("linked")
"""


@posix_only
@pytest.mark.skipif(not host_target().is_x86, reason="the target is the plainest x86-64")
def test_kernels_that_llvmlite_compiled_link_wherever_their_sections_land():
    """Reserved addresses push the linker's next pages out of the reach of a 32-bit relocation."""
    assert "linked" in output_of(start("-c", FAR_APART))
