"""Ten times the job is at most about ten times the work. Calls and bytes are counted, since no clock is steady."""

import cProfile
import pstats
import tracemalloc

import numpy as np
import pytest

import nndsl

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


@pytest.mark.parametrize("shape", SHAPES)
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
