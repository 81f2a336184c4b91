"""Equations around sums and maxima of channels are one stage, which may write the caller's array itself."""

import numpy as np
import pytest
from fast_paths import LANES, check_calls, check_training, settings_of
from numerics import assert_close, normal

import nndsl
from nndsl.passes.primitives import StoreOut
from nndsl.schedule.row_fusion import MOST_STAGES
from nndsl.tensor.reductions import AcrossChannels

pytestmark = pytest.mark.usefixtures("eager_threads")
WIDTHS = [2, 3, LANES, LANES + 1, 2500]


def row_stages(written):
    return {site.stage for site, _ in written if site.stage.nest}


def sums_across(stage):
    return sum(isinstance(x.primitive, AcrossChannels) for x in stage.tensors)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_softmax_is_one_stage_that_stores_only_the_output(width, written):
    check_calls(f"x: input[5] -> y: output[{width}](softmax)", 59, 5)
    assert {(sums_across(stage), *(type(x.primitive) for x in stage.stored)) for stage in row_stages(written)} == {
        (2, StoreOut)
    }


@pytest.mark.parametrize("width", WIDTHS)
def test_a_cross_entropy_stores_only_its_loss_and_its_gradient(width, written):
    check_training(f"x: input[5] -> y: output[{width}](softmax)", 59, 5)
    assert {tuple(sorted(x.type.channels for x in stage.stored)) for stage in row_stages(written)} == {(1, width)}


@pytest.mark.parametrize(
    ("statements", "shape"),
    [
        ("x: input[5] -> h: hidden[37] -> n: layernorm(tanh) -> y: output[3](softmax)", (9, 5)),
        ("x: input[5] -> h: hidden[19](softmax) -> y: output[3]; h -[delayed]-> h", (4, 7, 5)),
        ("x: input[2, 5, 6] -[conv(2)]-> y: output[21](softmax)", (3, 2, 5, 6)),
        ("x: input[5] -> a: hidden[20](softmax) -[identity]-> n: layernorm -> y: output[1]; a -> y", (9, 5)),
    ],
)
def test_norms_scans_and_images(statements, shape, written):
    check_calls(statements, *shape)
    check_training(statements, *shape)
    assert max(map(sums_across, row_stages(written))) >= 2


def test_a_longer_chain_of_norms_needs_no_longer_kernels(written):
    def kernels(count):
        chain = " -[identity]-> ".join(f"n{number}: layernorm" for number in range(count))
        written.clear()
        check_calls(f"x: input[5] -> h: hidden[20] -> {chain} -> y: output[2]", 3, 5)
        return settings_of(written, "nest")

    assert kernels(MOST_STAGES) == kernels(2 * MOST_STAGES)


@pytest.mark.parametrize("width", WIDTHS)
def test_the_maximum_of_a_row_keeps_a_nan_from_any_channel(width):
    cell = "cell top { ports x; feed identity; out = max(x) }"
    x = normal(min(width, 40) + 1, width)
    np.fill_diagonal(x[1:, ::-1], np.nan)
    model = nndsl.parse(cell + f"network N {{ x: input[{width}] -> h: top -> y: output[1] }}").compile()
    np.testing.assert_array_equal(model(x, read="h")["h"][:, 0], x.max(1))


def test_soft_targets_need_not_sum_to_one():
    model, x, y = (
        nndsl.parse("network N { x: input[5] -> y: output[7](softmax) }").compile(),
        normal(9, 5),
        normal(9, 7) ** 2,
    )
    assert_close(np.float32(model.loss(x, y)), -(y * np.log(model(x).astype(float))).sum(1).mean())
