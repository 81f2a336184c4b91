"""Kernels through NVIDIA's compiler and assembler, which take no GPU."""

import re

import numpy as np
from exported import SMALLER
from gpu.specs import sized
from random_networks import SEEDS, case
from sampling import cases, sampled
from test_properties import streams

import nndsl
from nndsl.api import shipped_specs
from nndsl.backends.cuda.codegen.addressing import Variant
from nndsl.backends.cuda.codegen.compiler import ptx_of
from nndsl.backends.cuda.codegen.ir import REALS, call
from nndsl.backends.cuda.codegen.writer import DeviceProperties, KernelWriter
from nndsl.backends.cuda.kernels.launches import generate, plan_of
from nndsl.backends.cuda.listings import launch_plans
from nndsl.backends.reference import ReferenceBackend
from nndsl.cli.programs import Recorder, compile_inference, compile_training
from nndsl.passes.legalization import legalize
from nndsl.tensor.program import Extents

SPECS = shipped_specs()
SAMPLE = [
    *("capsule", "deconvolutional", "denoising_autoencoder", "echo_state", "fully_convolutional", "hopfield"),
    *("kohonen", "liquid_state", "lstm", "recursive", "transformer"),
]
"""Between them they have each kind of primitive that any shipped spec has."""


def kernels_of(name):
    network = nndsl.load(SPECS[name], SMALLER.get(name))
    engine = Recorder(network.spec.with_shapes(sized(network, 20)), "reference", None, 0)
    layout = engine.sized({x.name: (1, 28, 28) for x in engine.graph.inputs if None in x.shape})
    compile_inference(engine, layout)
    compile_training(engine, layout)
    return {
        kernel
        for code in launch_plans([compiled.program for compiled in engine.built], Extents(128, 32))
        for kernel in code.kernels
    }


def faults_of(ptx, architecture):
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch=architecture, ptxas_options=["-v"], no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    assert linker.link("cubin").code
    (sizes,) = re.findall(
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill", linker.get_info_log()
    )
    return ["float64"] * (".f64" in ptx) + ["local memory"] * (sizes != ("0", "0", "0"))


ASSEMBLED = set()


@cases("name", SPECS, SAMPLE)
def test_it_assembles_with_no_float64_and_no_spill(name):
    kernels = kernels_of(name)
    assert kernels
    for kernel in kernels - ASSEMBLED:
        for major in sampled([8, 9], [9]):
            assert not faults_of(ptx_of(kernel, (major, 0)), f"sm_{major}0"), kernel.text
        ASSEMBLED.add(kernel)


def test_a_layer_with_many_connections_fits_in_shared_memory():
    connections = "\n".join(f"x{number}: input[2] -> y" for number in range(49))
    engine = Recorder(nndsl.parse(f"network Test {{ y: output[2]\n{connections} }}").spec, "reference", None, 0)
    compile_inference(engine, engine.sized({}))
    (code,) = launch_plans([compiled.program for compiled in engine.built], Extents(128, 32))
    assert not any(faults_of(ptx_of(kernel, (8, 0)), "sm_80") for kernel in code.kernels)


def test_those_checks_find_float64_and_local_memory():
    w = KernelWriter(256, "float32")
    w.assign(REALS[0], call("sin", REALS[1]))
    kernel, _ = w.finish()
    assert faults_of(ptx_of(kernel, (8, 0)), "sm_80") == ["float64", "local memory"]


@cases("seed, dtype", [(seed, "float64" if seed % 5 == 2 else "float32") for seed in SEEDS], [(7, "float64")])
def test_the_kernels_of_random_networks_and_their_streams_compile(seed, dtype, monkeypatch):
    given, kernels, compile_for_reference = case(seed), set(), ReferenceBackend.compile

    def compiled(backend, program, stores, streaming=False, full_precision=False):
        target = Variant(DeviceProperties(), dtype, Extents(16, 2**seed if seed < 32 else 16), streaming)
        kernels.update(generate(plan_of(legalize(program), streaming), target).kernels)
        return compile_for_reference(backend, program, stores, streaming)

    monkeypatch.setattr(ReferenceBackend, "compile", compiled)
    model = given.model("reference")
    model.gradients(given.x, given.y, given.lengths)
    if streams(given):
        model.stream().run({name: np.nan_to_num(values) for name, values in given.x.items()})
    assert kernels
    for kernel in kernels:
        assert (".f64" in ptx_of(kernel, (8, 0))) <= (dtype == "float64"), kernel.text
