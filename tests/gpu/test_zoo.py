"""Each shipped spec: a tiny version against the reference, and the whole through NVIDIA's compiler and assembler."""

import re

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl.api import shipped_specs
from nndsl.backends.cuda.compiler import ptx_of
from nndsl.backends.cuda.listings import codes_of
from nndsl.cli.programs import Recorder, compile_inference, compile_training

SPECS = shipped_specs()
SHRUNK = {
    r"\b(width|size|rows|columns)=\d+": r"\1=4",
    r"\b(heads|depth|steps|batch|context|washout)=\d+": r"\1=2",
    r"epochs=\d+": "epochs=1",
    r"28, 28": "12, 12",
    r"7, 7": "3, 3",
    r"\[(120|128|16)\]": "[4]",
    r"random\(0\.\d+\)": "random(0.6)",
    r"alpha=(1e-\d|alpha)": "alpha=1",
    # Adam takes a full step on a gradient that is only rounding noise, so two precisions need not agree.
    r"adam\([^)]*\)": "sgd(0.05, momentum=0.5)",
}


def sized(network, size):
    graph = network.spec.graph
    return {x.name: [size] for x in (*graph.inputs, *graph.outputs) if x.shape is None and not x.target}


def data_for(graph, rows, steps=4):
    def drawn(layer, seed):
        lead = (rows, steps)[: 1 + layer.per_step]
        if layer.cell.encoding == "index":
            return np.minimum(np.arange(steps), seed) * np.ones(lead, int)
        if layer.cell.encoding == "tokens" or layer.cell.final_function == "softmax":
            return np.random.default_rng(seed).integers(layer.sizes[0], size=lead)
        values = normal(*lead, *(size or 9 for size in layer.shape), seed=seed)
        return values > 0 if graph.groups or layer.cell.activation in ("sigmoid", "step") else values

    x = {layer.name: drawn(layer, number) for number, layer in enumerate(graph.inputs)}
    return x, {layer.name: drawn(layer, 9) for layer in graph.outputs if not layer.target} or None


@pytest.mark.filterwarnings("ignore::nndsl.NotConverged")
@pytest.mark.parametrize("name", SPECS)
def test_a_tiny_version_learns_and_runs_as_the_reference_does(name):
    text = SPECS[name].read_text(encoding="utf-8")
    for pattern, smaller in SHRUNK.items():
        text = re.sub(pattern, smaller, text)
    network = nndsl.parse(text)
    model, reference = models = [network.compile(target) for target in ("cuda", "reference")]
    for each in models:
        each.bind_shapes(sized(network, 3))
    graph = model.spec.graph
    x, y = data_for(graph, rows=1 if any(len(layer.shape) > 2 for layer in graph.layers.values()) else 4)
    y = y if any(stage.rule not in ("adversarial", "kohonen") for stage in graph.stages) else None
    assert_close(*(each.fit(x, y).loss for each in models), dtype="float32")
    for key, weight in reference.weights.items():
        assert_close(model.weights[key], weight, key)
    found, wanted = (each(x) for each in models)
    for key, values in wanted.items() if isinstance(wanted, dict) else [(None, wanted)]:
        assert_close(found[key] if key else found, values)


def kernels_of(name):
    network = nndsl.load(SPECS[name])
    engine = Recorder(network.spec.with_shapes(sized(network, 20)), "reference", None, 0)
    storage = engine.sized({x.name: (1, 28, 28) for x in engine.graph.inputs if None in x.shape})
    compile_inference(engine, storage)
    compile_training(engine, storage)
    return {kernel for code in codes_of([compiled.program for compiled in engine.built]) for kernel in code.kernels}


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


@pytest.mark.parametrize("name", SPECS)
def test_it_assembles_with_no_float64_and_no_spill(name, mode):
    """By default the PTX for sm_80 is assembled for sm_90 too, which halves the time."""
    kernels = kernels_of(name)
    assert kernels
    for kernel in kernels - ASSEMBLED:
        for major in (8, 9):
            ptx = ptx_of(kernel, (8 if mode == "simulator" else major, 0))
            assert not faults_of(ptx, f"sm_{major}0"), kernel.text
        ASSEMBLED.add(kernel)


def test_those_checks_find_float64_and_local_memory():
    from nndsl.backends.cuda.source import Kernel

    for line, fault in [("f[0] = exp(f[1]) * 0.1", "float64"), ("f[0] = sin(f[1])", "local memory")]:
        kernel = Kernel(f"def kernel(f, n):\n    {line}\n", (), "float32", 256)
        assert fault in faults_of(ptx_of(kernel, (8, 0)), "sm_80")
