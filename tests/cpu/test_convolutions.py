"""Each rewriting of convolutions is really made, and agrees with the reference."""

import numpy as np
import pytest
from fast_paths import LANES, check_calls, check_training, settings_of, sums_of
from numerics import assert_close, normal

import nndsl
from nndsl.backends.cpu.jobs import job
from nndsl.passes.primitives import PoolOfChannels, SplitKOuter, WinogradTransform
from nndsl.schedule.plan import operation
from nndsl.tensor.contractions import Product
from nndsl.tensor.movement import Fold
from nndsl.tensor.views import view_of

pytestmark = pytest.mark.usefixtures("eager_threads")
with_sixteen_lanes = pytest.mark.skipif(LANES != 16, reason="the costs decide otherwise for narrower vectors")


def has(written, kind):
    return any(isinstance(x.primitive, kind) for site, _ in written for x in site.stage.tensors)


@pytest.mark.parametrize(
    ("shape", "arrow"),
    [
        ((9, 8), "conv(5, padding=2)]-> y: output[2]"),
        ((9, 8), "conv([2, 4], padding=[1, 0])]-> y: output[1]"),
        ((30,), "conv(3, padding=2, dilation=2)]-> y: output[7]"),
        ((6, 5, 7), "conv(3, padding=1)]-> y: output[3]"),
        ((9, 8), "conv(3, padding=1, groups=8)]-> y: output[16]"),
    ],
)
def test_the_way_back_through_a_convolution_is_a_convolution(shape, arrow, written):
    check_training(f"x: input{[2, *shape]} -[conv(1)]-> h: kernel[32](tanh) -[{arrow}", 3, 2, *shape)
    assert not has(written, Fold)


@pytest.mark.parametrize(("stride", "folds"), [(1, False), (3, True)])
def test_a_deconvolution_folds_only_with_a_stride(stride, folds, written):
    check_calls(f"x: input[5, 9, 8] -[deconv(4, {stride}, 1)]-> y: output[32]", 3, 5, 9, 8)
    assert has(written, Fold) == folds


@with_sixteen_lanes
@pytest.mark.parametrize(
    ("pool", "activation", "trains_abreast"),
    [("maxpool(2)", "relu", True), ("maxpool(2)", "tanh", False), ("avgpool(2)", "linear", True)],
)
def test_a_narrow_convolution_makes_its_pools_positions_side_by_side(pool, activation, trains_abreast, written):
    statements = f"x: input[1, 13, 14] -[conv(5)]-> h: kernel[7]({activation}) -[{pool}]-> p: pool -> y: output[3]"
    check_calls(statements, 3, 1, 13, 14)
    assert has(written, PoolOfChannels)
    written.clear()
    check_training(statements, 3, 1, 13, 14)
    assert has(written, PoolOfChannels) == trains_abreast


def test_a_pooled_convolution_can_still_be_read():
    network = nndsl.parse("network N { x: input[1, 12, 12] -[conv(5)]-> h: kernel[6] -[maxpool(2)]-> p: output }")
    found, wanted = (network.compile(on)(normal(2, 1, 12, 12), read=["h", "p"]) for on in ("cpu", "reference"))
    for name in wanted:
        assert_close(found[name], wanted[name], name)


@pytest.mark.parametrize("arrow", ["conv(4, 2)", "conv(5, padding=2)"])
def test_a_few_channels_stay_in_their_planes(arrow, written):
    statements = f"x: input[3, 11, 10] -[{arrow}]-> y: output[{LANES + 3}]"
    check_calls(statements, 3, 3, 11, 10)
    check_training(statements, 3, 3, 11, 10)
    assert {view_of(x.operands[0]).base.type.channels for x in sums_of(written) if type(x.primitive) is Product} == {1}


def test_a_trained_norm_goes_into_the_convolution_and_follows_its_weights(written):
    text = "network N { x: input[5, 7, 7] -[conv(2)]-> h: kernel[20](linear) -> n: batchnorm(relu) -> y: output[3] }"
    model, reference = (nndsl.parse(text).compile(on) for on in ("cpu", "reference"))
    x = normal(4, 5, 7, 7)
    for seed in range(2):
        for number, name in enumerate(["h.bias", "n.scale", "n.shift", "n.mean", "n.variance"]):
            values = normal(20, seed=10 * seed + number)
            model.weights[name] = reference.weights[name] = np.abs(values) if "variance" in name else values
        assert_close(model(x), reference(x))
    (stage,) = {site.stage for site, _ in written if site.stage.type[1:] == (True, 36, 20)}
    assert [x.primitive.function for x in stage.equations] == ["add", "relu"]


@pytest.mark.parametrize(
    ("equation", "left"),
    [
        ("relu((1 + x * (unit + 1) - 3) / 4)", {"add", "relu"}),
        ("2 - x", {"subtract"}),
        ("2 / (x + 99)", {"add", "divide"}),
        ("x * 2 + x", {"multiply", "add"}),
        ("x * time", {"multiply"}),
    ],
)
def test_only_steady_factors_go_into_the_convolution(equation, left, written):
    statements = "x: input[5, 7, 7] -[conv(2)]-> h: own[20](bias=false) -> y: output[3]"
    network = nndsl.parse(f"cell own {{ ports x; out = {equation} }}\nnetwork N {{ {statements} }}")
    x = normal(2, *[3] * network.spec.graph.sequential, 5, 7, 7)
    assert_close(network.compile()(x), network.compile("reference")(x))
    stages = {site.stage for site, _ in written if site.stage.type[1:] == (True, 36, 20)}
    assert {x.primitive.function for stage in stages for x in stage.equations} == left


@pytest.mark.parametrize(("activation", "relu"), [("relu", True), ("tanh", False)])
def test_winograds_last_transform_adds_the_bias(activation, relu, written):
    statements = f"x: input[35, 14, 13] -[conv(3)]-> h: kernel[40]({activation}) -[conv(1)]-> y: output[2]"
    check_calls(statements, 3, 35, 14, 13)
    check_training(statements, 3, 35, 14, 13)
    firsts = (site.stage.tensors[0] for site, _ in written)
    assert {x.primitive.relu for x in firsts if isinstance(x.primitive, WinogradTransform) and x.operands[1:]} == {relu}


@pytest.mark.parametrize(("groups", "form"), [(4, "plain"), (2 * LANES, "many_groups")])
def test_interleaved_groups(groups, form, written):
    width = groups * (19 if form == "plain" else 2)
    statements = (
        f"x: input[{groups * (12 if form == 'plain' else 3)}, 7, 6] -[conv(4, groups={groups})]-> y: output[{width}]"
    )
    shape = nndsl.parse(f"network N {{ {statements} }}").spec.graph.inputs[0].sizes
    check_calls(statements, 3, *shape)
    check_training(statements, 3, *shape)
    assert LANES != 16 or (form, min(groups, LANES)) in settings_of(written, "gemm")


def test_a_few_large_images_are_shared_evenly(spy):
    choices = spy(job, "choose_chunks")
    statements = "x: input[6, 44, 44] -[conv(5)]-> h: kernel[69] -[avgpool(2)]-> p: pool -> y: output[4]"
    network, x = nndsl.parse(f"network N {{ {statements} }}"), normal(13, 6, 44, 44)
    assert_close(network.compile(threads=2)(x), network.compile("reference")(x))
    ((rows, _),) = (chunks for plan, chunks in choices if plan.program.outputs)
    sizes = [len(range(13)[first : first + rows]) for first in range(0, 13, rows)]
    assert sum(sizes[::2]) == 7


@pytest.mark.parametrize("vectors", [5, 9, 13])
def test_no_strip_is_left_one_vector_wide(vectors, written):
    statements = f"x: input[2, 9, 9] -[conv(2)]-> h: kernel[{vectors * LANES - 3}] -> y: output[{LANES - 1}]"
    check_calls(statements, 3, 2, 9, 9)
    check_training(statements, 3, 2, 9, 9)
    wide = [site.blocking for site, _ in written if site.stage.type[1:3] == (True, 64) and site.stage.sums]
    assert wide and (LANES != 16 or all(g.columns % g.block_columns != 1 for g in wide))


@with_sixteen_lanes
def test_threads_never_cut_through_a_tile_of_split_k(monkeypatch):
    pieces, cuts = job.Partitioner._pieces, []

    def recorded(partitioner, step, rows):
        found = pieces(partitioner, step, rows)
        cuts.extend(found if isinstance(operation(step.stages[0].tensors[0]), SplitKOuter) else [])
        return found

    monkeypatch.setattr(job.Partitioner, "_pieces", recorded)
    check_training("x: input[32, 30] -[conv(3, padding=2, dilation=2)]-> y: output[7]", 3, 32, 30)
    first_column = 4  # among a task's bounds
    assert cuts and not any(bounds[first_column] for bounds in cuts)
