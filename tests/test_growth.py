"""Ten times the job is at most about ten times the work.

No clock is steady, so the work is counted: Python's calls, bytes of memory, and the kernels' own loads and stores.
"""

import cProfile
import pstats
import tracemalloc

import numpy as np
import pytest
from sampling import cases

import nndsl
from nndsl.backends.cpu.codegen import bounds
from nndsl.backends.cpu.kernels import attention
from nndsl.tensor.bands import UNLIMITED

MOST = 12
SHAPES = {
    "chain": lambda n: "",
    "skips": lambda n: "".join(f"h{number} -> y; " for number in range(n - 1)),
    "ring": lambda n: f"h{n - 1} -[delayed]-> h0",
}


def calls(work):
    with cProfile.Profile() as profile:
        result = work()
    return result, pstats.Stats(profile).total_calls


def calls_by_stage(shape, layers):
    chain = " -> ".join(f"h{number}: hidden[4]" for number in range(layers))
    text = f"network N {{ x: input[4] -> {chain} -> y: output[4]; {SHAPES[shape](layers)} }}"
    network, check = calls(lambda: nndsl.parse(text))
    model, compiling = calls(lambda: network.compile(threads=1))
    x = np.ones((3, 2, 4) if network.spec.graph.sequential else (3, 4))
    later = {"draw": network.draw, "run": lambda: model(x), "fit": lambda: model.fit(x, x, epochs=1)}
    return {"check": check, "compile": compiling} | {stage: calls(work)[1] for stage, work in later.items()}


@cases("shape", SHAPES, ["skips"])  # it holds the chain
def test_ten_times_the_layers(shape):
    calls_by_stage(shape, 19)  # imports and kernels would swell the usual count
    usual, large = calls_by_stage(shape, 20), calls_by_stage(shape, 200)
    assert {stage: large[stage] / count for stage, count in usual.items() if large[stage] > MOST * count} == {}


@pytest.mark.parametrize("larger", [(2000, 50), (200, 500)], ids=["rows", "steps"])
@pytest.mark.parametrize("middle", ["-> h: lstm[8]", "-[attention(1, causal=true)]-> h: hidden[8]"])
def test_ten_times_the_data(middle, larger):
    network = nndsl.parse(f"network N {{ x: input[4] {middle} -> y: output[4] }}")

    def cost(rows, steps):
        model, x = network.compile(threads=1), np.ones((rows, steps, 4), np.float32)
        model(x[:1, :1]), model.fit(x[:32, :1], x[:32, :1], epochs=1)
        tracemalloc.start()
        try:
            return np.array(
                [calls(lambda: (model(x), model.fit(x, x, epochs=1)))[1], tracemalloc.get_traced_memory()[1]]
            )
        finally:
            tracemalloc.stop()

    assert (cost(*larger) <= MOST * cost(200, 50)).all()


def accesses(statements, rows=1, steps=48, width=16):
    """The loads and stores of a call and of a step of training, which the checked build counts.

    With more than one row, longer rows go in smaller chunks, which read the weights more often: a bounded factor.
    """
    model = nndsl.parse(f"network N(width={width}) {{ {statements} -> y: output[2] }}").compile(threads=1)
    graph = model.spec.graph
    lead = (rows, steps)[: 1 + graph.sequential]
    x = {layer.name: np.ones(lead + layer.sizes, np.float32) for layer in graph.inputs}
    if "back" in x:
        x["back"] = np.broadcast_to(np.arange(steps), lead)  # each step reads the first, however far off
    y = np.ones((*lead[: 1 + graph.layers["y"].per_step], 2), np.float32)
    counter = bounds.bounds_table()[bounds.ACCESSES]
    before = counter[0]
    model(x)
    model.fit(x, y, epochs=1, batch=rows)
    assert counter[0] > before
    return counter[0] - before


WINDOWED = "x: input[4] -[attention(1, causal=true, window=8)]-> h: hidden[8]"
GROWTHS = [
    ("x: input[4] -> h: lstm[8]", "steps", 48),
    ("x: input[4] -> h: gru[8](backward=true) -[average]-> p: pool", "steps", 48),
    ("x: input[4] -> h: hidden[8] -[delayed(back)]-> h; back: index; h", "steps", 48),
    (WINDOWED, "steps", 192),
    ("x: input[4] -[attention(1, causal=false, window=8)]-> h: hidden[8]", "steps", 192),
    ("x: input[4] -> h: lstm[8]", "rows", 16),
    ("x: input[4] -> h: hidden[8] -> n: batchnorm", "rows", 64),
    ("x: input[4] -> h: hidden[width](softmax) -> n: layernorm", "width", 256),
    ("x: input[width] -[random(8 / width)]-> h: hidden[width]", "width", 256),
    ("x: input[2, 6, width] -[conv(3)]-> h: kernel[4](relu) -[maxpool(2)]-> p: pool", "width", 64),
    ("x: input[2, width] -[deconv(3, 2)]-> h: kernel[4] -[interpolate(2, linear)]-> p: pool", "width", 64),
]


def growth(statements, size, usual):
    return accesses(statements, **{size: 10 * usual}) / accesses(statements, **{size: usual})


@cases(("statements", "size", "usual"), GROWTHS, [GROWTHS[n] for n in (0, 3, 5, 8)])
def test_the_kernels_work_on_ten_times_the_size(statements, size, usual, monkeypatch):
    monkeypatch.setenv("NNDSL_CHECKED", "1")
    assert growth(statements, size, usual) <= MOST


def test_a_kernel_that_looks_past_its_window_would_be_seen(monkeypatch):
    monkeypatch.setenv("NNDSL_CHECKED", "1")
    sound = attention.BandArguments

    class Endless(sound):
        def __new__(cls, before, after, *rest):
            return sound(before and UNLIMITED, after and UNLIMITED, *rest)

    monkeypatch.setattr(attention, "BandArguments", Endless)
    assert growth(WINDOWED, "steps", 192) > 2 * MOST
