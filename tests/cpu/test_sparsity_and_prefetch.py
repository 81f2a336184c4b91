"""Products that leave out zeros, prefetch or transpose their rows give what the plain ones do."""

import numpy as np
import pytest
from fast_paths import LANES, check_calls, check_training
from numerics import normal

import nndsl
from nndsl.backends.cpu.jobs import calls, gemm_calls
from nndsl.backends.cpu.kernels.gemm import most_listed
from nndsl.backends.cpu.target import host_target
from nndsl.runtime.weights import Weights
from nndsl.schedule import zero_skipping
from nndsl.tensor.contractions import Outer, Product, SparseOuter

pytestmark = pytest.mark.usefixtures("eager_threads")
SPIKES = "x: input[9] -> h: spiking[150] -> g: spiking[140] -> y: output[3]; h -[delayed]-> h"

MOST_LISTED = most_listed(host_target())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("statements", "shape"),
    [
        ("x: input[7] -> h: hidden[131](relu) -> y: output[203]", (7,)),
        (
            f"x: input[7] -> h: hidden[{2 * MOST_LISTED + 5}](relu) -> g: hidden[70](relu) -> y: output[2]",
            (7,),
        ),
        ("x: input[1, 6, 6] -[conv(3)]-> h: kernel[32](relu) -[maxpool(2)]-> p: pool -> y: output[70]", (1, 6, 6)),
    ],
)
def test_a_lone_row_that_skips_has_the_bits_that_it_has_in_a_batch(statements, shape, dtype, spy):
    skips = spy(gemm_calls, "_skips_zeros")
    check_calls(statements, 5, *shape, dtype=dtype)
    assert {site.blocking.rows for site, does in skips if does} == {1}


def test_zeros_are_left_out_only_where_there_are_enough(monkeypatch):
    """An infinite weight shows whether its term was taken."""
    monkeypatch.setattr(Weights, "_check_values", lambda *_: None)
    model = nndsl.parse("network N { x: input[203] -> y: output[70](bias=false) }").compile(threads=1)
    model.weights["x->y"] = np.where(np.arange(203) == 202, np.inf, np.ones((70, 203)))
    few, many = np.float32(np.arange(203) < 9)[None], np.float32(np.arange(203) < 200)[None]
    np.testing.assert_array_equal(model(few), np.full((1, 70), 9))
    assert np.isnan(model(many)).all()
    few[0, 100] = np.nan
    assert np.isnan(model(few)).all()


@pytest.mark.parametrize(("rows", "drive"), [(1, 1), (13, 0.4), (13, 30)])
def test_silent_spikes_change_no_bit(rows, drive, monkeypatch, spy):
    network, x = nndsl.parse(f"network N {{ {SPIKES} }}"), normal(rows, 20, 9) * drive
    skips = spy(gemm_calls, "_skips_zeros")
    found = network.compile(threads=3)(x, read=["h", "y"])
    assert found["h"].any() and any(does for _, does in skips)
    monkeypatch.setattr(zero_skipping, "LEAST_WEIGHTS", np.inf)
    np.testing.assert_equal(network.compile(threads=1)(x, read=["h", "y"]), found)


def test_spiking_layers_train():
    check_training(SPIKES, 4, 6, 9)


def test_large_weights_and_their_optimizer_are_fetched_ahead(monkeypatch, spy):
    monkeypatch.setattr(gemm_calls, "LEAST_PREFETCHED_VALUES", 2**12)
    paced = spy(gemm_calls, "_paced")
    check_training("x: input[301] -> h: hidden[150] -> y: output[70]", 29, 301)
    assert {type(site.stage.sums[0].primitive) for site, _ in paced} == {Product, Outer}
    paced.clear()
    check_calls("x: input[35, 14, 13] -[conv(3)]-> y: output[70]", 3, 35, 14, 13)
    assert paced


@pytest.mark.parametrize(
    ("loop", "shape", "lengths"),
    [("", (2 * LANES + 3,), None), ("; h -[random(0.004), delayed]-> h", (7, 9), [9, 1, 4, 9, 2, 8, 3])],
)
def test_a_sparse_gradient_transposes_its_rows(loop, shape, lengths, spy):
    statements = f"x: input[1201] -[random(0.005)]-> h: hidden[1100](tanh) -> y: output[2]{loop}"
    depths = spy(calls, "_transposition")
    check_training(statements, *shape, 1201, lengths=lengths)
    transposed = [room.width for site, room in depths if type(site.stage.sums[0].primitive) is SparseOuter]
    assert transposed and all(transposed)


@pytest.mark.parametrize(
    ("statements", "shape"),
    [
        ("x: input[4, 6, 6] -[maxpool(2)]-> y: output; x -[conv(2, stride=2)]-> y", (3, 4, 6, 6)),
        ("x: input[4] -[last]-> y: output; x -[average]-> p: pool -> y", (3, 5, 4)),
    ],
)
def test_a_product_may_follow_a_sum_that_has_no_weights(statements, shape, written):
    check_calls(statements, *shape)
    assert (1, 2) in {tuple(len(x.operands) for x in site.stage.sums) for site, _ in written}
