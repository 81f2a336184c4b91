"""Sizes at which blocks, chunks and threads all come into play, none of them a multiple of anything."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numerics import assert_close, assert_same_gradients, copied, normal
from sampling import cases

import nndsl
from nndsl.backends.cpu import jit

# Smooth activations: at these sizes some relu would sit within rounding of its kink.
NETWORKS = {
    "wide": ("x: input[523] -> a: hidden[1030] -> b: hidden[256] -> y: output[77]", (211, 523)),
    "wide, one row": ("x: input[1500] -> a: hidden[2100] -> y: output[77]", (1, 1500)),
    "wide, few rows": ("x: input[700] -> a: layernorm -> b: hidden[530] -> y: output[3]", (9, 700)),
    "images": (
        """x: input[3, 29, 31] -[conv(3, padding=same)]-> a: kernel[70](tanh) -> n: batchnorm -[avgpool(2)]-> p: pool
           -[conv(3, stride=2)]-> b: kernel[133](tanh) -[deconv(2, stride=2)]-> c: kernel[5](tanh) -> y: output[9]""",
        (13, 3, 29, 31),
    ),
    "groups": (
        """x: input[70, 9, 11] -[conv(3, padding=1, groups=70)]-> a: kernel[140](tanh)
           -[conv(3, stride=2, groups=4)]-> b: kernel[132](tanh)
           -[deconv(3, stride=2, groups=132)]-> c: kernel[132](tanh)
           -[deconv(3, padding=1, groups=6)]-> y: output[96]""",
        (7, 70, 9, 11),
    ),
    "small groups": (
        """x: input[72, 9, 8] -[conv(4, padding=1, groups=24)]-> a: kernel[48](tanh)
           -[conv(3, padding=1, groups=8)]-> b: kernel[88](tanh) -[conv(1, groups=11)]-> c: kernel[33](tanh)
           -[deconv(5, stride=2, groups=3)]-> d: kernel[6](tanh) -[conv(5, groups=6)]-> e: kernel[18](tanh)
           -[conv(2, groups=3)]-> y: output[69](relu)""",
        (13, 72, 9, 8),
    ),
    "groups into ports": (
        """x: input[24, 6, 7] -[conv(1, groups=8)]-> h: gru[88] -[conv(1)]-> y: output[2]
           h -[conv(3, padding=1, groups=44), delayed]-> h""",
        (3, 4, 24, 6, 7),
    ),
    "few channels": (
        """x: input[3, 21, 17] -[conv(5, padding=2)]-> a: kernel[7](tanh) -[conv(3)]-> b: kernel[3](tanh)
           -[maxpool(2)]-> p: pool -[conv(3, padding=1)]-> c: kernel[45](tanh) -[conv(1)]-> y: output[1]""",
        (13, 3, 21, 17),
    ),
    "small cells": (
        """x: input[5] -> a: lstm[32] -> b: gru[45](backward=true) -> c: recurrent[100] -> y: output[3]
           c -[delayed(2)]-> y; y -[delayed]-> c""",
        (13, 9, 5),
    ),
    "centres": ("x: input[37] -> a: hidden[210] -[distance]-> b: hidden[83](linear) -> y: output[3]", (13, 37)),
    "tiles": (
        """x: input[37, 18, 13] -[conv(3, padding=1)]-> a: kernel[70](tanh) -[conv(3)]-> b: kernel[50](tanh)
           -[deconv(3, padding=1)]-> c: kernel[64](tanh) -[deconv(3)]-> d: kernel[90](tanh) -[avgpool(3)]-> p: pool
           -[conv(3, padding=[2, 1])]-> y: output[130]""",
        (11, 37, 18, 13),
    ),
    "one image": ("x: input[20, 61, 47] -[conv(3)]-> a: kernel[40](tanh) -[conv(1)]-> y: output[7]", (1, 20, 61, 47)),
    "sequences": (
        "x: input[45] -> a: lstm[275] -> b: gru[70](backward=true) -> d: dropout -> y: output[19]",
        (37, 23, 45),
    ),
    "one long sequence": ("x: input[9] -> a: lstm[150] -> y: output[70]; x -[delayed(300)]-> y", (1, 701, 9)),
    "wide cells": ("x: input[70] -> a: gru[450] -> y: output[3]", (3, 9, 70)),
    "sparse": ("x: input[5] -> r: leaky[700] -> y: output[2]; r -[random(0.03), delayed]-> r", (19, 11, 5)),
    "sparse and far": (
        """x: input[901] -[random(0.003)]-> a: gru[803] -[random(0.004)]-> y: output[345]
           a -[random(0.003), delayed]-> a""",
        (21, 3, 901),
    ),
    "sparse, near and far": (
        "x: input[30011] -[random(0.0001)]-> a: hidden[213] -[random(0.2)]-> y: output[45]",
        (23, 30011),
    ),
}


def prepared(name, target="cpu", **options):
    statements, shape = NETWORKS[name]
    model = nndsl.parse(f"network Large {{ {statements} }}").compile(target, **options)
    x, graph = normal(*shape), model.spec.graph
    return model, x, normal(*shape[: 1 + graph.sequential], *graph.layers["y"].shape)


@cases("name", NETWORKS, [x for x in NETWORKS if x not in ("groups", "one image", "wide cells", "sparse")])
def test_agrees_with_the_reference(name):
    (model, x, y), (reference, _, _) = prepared(name, threads=3), prepared(name, "reference")
    assert_close(model(x), reference(x))
    assert_same_gradients(model.gradients(x, y)[1], reference.gradients(x, y)[1])


@cases("name", NETWORKS, ["wide", "images", "small groups", "centres", "tiles", "sequences", "sparse and far"])
def test_any_thread_count_trains_to_the_same_bits(name):
    results = []
    for threads in (1, 2, 5):
        model, x, y = prepared(name, threads=threads)
        loss = model.fit(x, y, epochs=2, batch=max(1, len(x) - 2), clip=1).loss
        results.append((loss, copied(model.weights), model(x)))
    np.testing.assert_equal(results[1], results[0])
    np.testing.assert_equal(results[2], results[0])


@pytest.mark.parametrize(
    "name",
    [
        "wide",
        "images",
        "tiles",
        "sequences",
        "sparse",
        "sparse and far",
        "small groups",
        "few channels",
        "small cells",
        "centres",
    ],
)
def test_a_row_has_the_same_bits_in_any_batch(name):
    model, x, _ = prepared(name)
    whole = model(x)
    for rows in (slice(0, 1), slice(3, 6), slice(1, 8), slice(2, 13)):
        np.testing.assert_array_equal(model(x[rows]), whole[rows])


def test_no_batch_size_or_length_compiles_a_kernel(monkeypatch):
    model, x, y = prepared("sequences")
    model(x[:1, :1])
    model.fit(x[:1, :1], y[:1, :1], epochs=1)
    monkeypatch.setattr(jit, "_load", lambda kernel: pytest.fail(f"compiled {kernel}"))
    for rows, steps in ((2, 23), (37, 2), (20, 9)):
        assert model(x[:rows, :steps]).shape == (rows, steps, 19)
        assert np.isfinite(model.fit(x[:rows, :steps], y[:rows, :steps], epochs=1).loss).all()


def test_callers_share_the_helpers():
    model, x, _ = prepared("wide", threads=2)
    wanted = model(x)
    with ThreadPoolExecutor(4) as callers:
        for rows, found in zip(
            range(150, 211), callers.map(lambda rows: model(x[:rows]), range(150, 211)), strict=True
        ):
            np.testing.assert_array_equal(found, wanted[:rows])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_a_threaded_model():
    model, x, _ = prepared("wide", threads=2)
    wanted = model(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(model(x[:200]), wanted[:200]), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_batch_past_memory_is_refused():
    model = nndsl.parse("network N { x: input[1] -> y: output[1000000] }").compile()
    with pytest.raises(nndsl.ZooError, match=r"the results would take 4,000\.0 GB"):
        model(np.zeros((1_000_000, 1), np.float32))
    model = nndsl.parse("network N { x: input[1] -> h: hidden[1000000] -> y: output[1] }").compile()
    with pytest.raises(nndsl.ZooError, match="a batch of 1,000,000 would take"):
        model.gradients(*np.zeros((2, 1_000_000, 1), np.float32))


def test_tiles_leave_a_gradient_of_zero_exactly_zero():
    """Adam would take a whole step on any noise."""
    model = nndsl.parse("network N { x: input[64, 16, 16] -[conv(3, padding=1)]-> y: output[64] }").compile()
    x = normal(4, 64, 16, 16) * (np.arange(16) == 0)[:, None]
    slope = model.gradients(x, normal(4, 64, 16, 16, seed=1))[1]["x->y"]
    assert slope[:, :, :2].all()
    assert np.mean(slope[:, :, 2] != 0) < 1e-3
