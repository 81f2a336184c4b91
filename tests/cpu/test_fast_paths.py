"""Each special case is really taken, agrees with the reference, and gives the same bits on any number of threads."""

from dataclasses import replace

import numpy as np
import pytest
from fast_paths import LANES, check_calls, check_training, settings_of, sums_of
from numerics import assert_close, assert_same_gradients, normal

import nndsl
from nndsl.backends.cpu import backend
from nndsl.backends.cpu.jobs import job
from nndsl.backends.cpu.jobs.blocking import MOST_BLOCK_COLUMNS
from nndsl.backends.cpu.kernels import copies
from nndsl.backends.cpu.kernels.runner import MOTION_LANES
from nndsl.backends.cpu.target import host_target
from nndsl.backends.reference import ReferenceBackend
from nndsl.passes.legalization import LARGEST_PARTIAL_SUM
from nndsl.passes.primitives import Batched, PartialSum
from nndsl.schedule.plan import operation
from nndsl.tensor.bands import AttentionForward, Band, FlashAttention
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Extents, Output, Type
from nndsl.tensor.reductions import Sum
from nndsl.tensor.stencils import MaxUnpool

pytestmark = pytest.mark.usefixtures("eager_threads")


def attention_stages_in(written):
    """How many tensors each such stage makes."""
    return {
        len(site.stage.tensors) for site, _ in written if isinstance(site.stage.tensors[0].primitive, FlashAttention)
    }


@pytest.mark.parametrize(
    ("options", "width", "lengths"),
    [("3, causal=true", 15, [75, 1, 33]), ("2, causal=false, window=9", 38, [40, 17]), ("1, causal=true", 17, [210])],
)
def test_attention_scores_once_on_each_pass(options, width, lengths, written):
    statements = f"x: input[5] -[attention({options})]-> h: hidden[{width}] -> y: output[3]"
    check_training(statements, len(lengths), max(lengths), 5, lengths=lengths)
    assert attention_stages_in(written) == {2, 3}


@pytest.mark.parametrize("stranger", [1, 2, 3])
def test_gradients_of_two_attentions_with_the_same_scores_stay_apart(stranger, written):
    """No spec gives these: a tie shares the values too. One of the three gradients is of the second attention."""
    build, vectors = Builder(), Type(True, True, 1, 6)
    length = build.apply(Input("length", Type(False, True, 1, 1)))
    queries, keys, *others = (build.apply(Input(name, vectors)) for name in "qkvwab")
    averages = [build.apply(AttentionForward(Band(9, 0), 2), length, queries, keys, values) for values in others[:2]]
    outputs = {}
    for index in (1, 2, 3):
        average, cotangent = averages[index == stranger], others[2 + (index == stranger)]
        outputs[str(index)] = Output(average.primitive.gradient(average, cotangent, index), (6,))
    program = build.program(outputs)
    given = [
        normal(2, 37, 6, seed=n) if name != "length" else np.array([37, 20]) for n, name in enumerate(program.inputs)
    ]
    found, wanted = (
        each.compile(program, ()).run([x.astype(each.dtype) for x in given], Extents(37, 2))
        for each in (backend.CpuBackend(np.dtype(np.float32), 1), ReferenceBackend())
    )
    assert_close(np.stack(found), np.stack(wanted))
    assert attention_stages_in(written) == {1, 2}


def test_a_scan_moves_more_operands_than_one_entry_holds(written):
    sources = "; ".join(f"x -> a{n}: hidden[3] -[delayed({n})]-> h" for n in range(1, MOTION_LANES + 2))
    check_calls(f"x: input[2]; {sources}; h: recurrent[{LANES + 1}] -> y: output[2]", 3, MOTION_LANES + 5, 2)
    assert any(record.motions.length > 1 and record.is_one_block for _, record in written)


def test_only_stages_that_fit_one_block_skip_the_loops(written):
    check_calls(f"x: input[3] -> h: hidden[{65 * LANES}] -> y: output[{LANES}]", 2, 3)
    assert {record.is_one_block for site, record in written if site.stage.sums} == {False, True}


def test_a_lone_row_rounds_a_sum_of_two_products_as_a_block_does(written):
    check_calls(f"x: input[5] -> h: gru[{LANES}] -> y: output[9]", 9, 12, 5, dtype="float64")
    assert any(site.stage.row_by_row for site, _ in written)


def test_short_rows_are_moved_in_groups(spy, written):
    found = spy(copies, "copy_tables")
    check_calls("x: input[2, 3] -[identity]-> y: output", 2 * copies.ROWS_TOGETHER + 3, 2, 3)
    assert all(tables.is_short for _, tables in found)
    assert max(site.blocking.block_rows for site, _ in written) > copies.ROWS_TOGETHER


@pytest.mark.parametrize(("channels", "count"), [(LANES - 1, 2), (LANES // 2, 4)])
def test_narrow_convolutions_take_two_vectors(channels, count, written):
    statements = f"x: input[38, 6, 7] -[conv(4, padding=1)]-> y: output[{channels}](tanh)"
    check_calls(statements, 3, 38, 6, 7)
    check_training(statements, 3, 38, 6, 7)
    assert settings_of(written, "gemm") == {("split_k", count, 2), ("split_k_outer", count, 2)}


def test_the_ports_of_a_narrow_cell_keep_their_own_two_vectors(written):
    check_calls(f"x: input[301] -> h: gru[{LANES // 2}] -> y: output[2]", 3, 4, 301)
    assert ("split_k", 4, 2) in settings_of(written, "gemm")


def test_a_narrow_dense_layer_shares_its_lanes_in_training(written):
    check_training("x: input[203] -> y: output[2]", 21, 203)
    assert {form for form, *_ in settings_of(written, "gemm")} == {"split_k", "split_k_outer"}


def test_a_channel_gets_no_more_lanes_than_a_vector_has(monkeypatch, written):
    two_lanes = replace(host_target(8), cpu="", features="")
    monkeypatch.setattr(backend, "host_target", lambda _: two_lanes)
    check_calls("x: input[64] -> y: output[1]", 3, 64, dtype="float64")
    assert settings_of(written, "gemm") == {("split_k", 2, 1)}


@pytest.mark.parametrize(("groups", "width"), [(3, 2 * LANES - 1), (23, 4 * LANES - 3)])
def test_a_wide_slice_has_a_tile_of_several_vectors(groups, width, written):
    statements = f"x: input[{5 * groups}, 4, 5] -[conv(2, groups={groups})]-> y: output[{groups * width}](relu)"
    check_calls(statements, 3, 5 * groups, 4, 5)
    ((form, _, vectors),) = settings_of(written, "gemm")
    assert form == "block_diagonal"
    assert vectors > 1


@pytest.mark.parametrize("pool", ["maxpool(2)", "maxpool(3, stride=2, padding=1)"])
def test_a_bias_is_summed_before_the_way_back_through_a_pool(pool, written):
    check_training(f"x: input[2, 8, 9] -[conv(2)]-> h: kernel[5](relu) -[{pool}]-> p: pool -> y: output[3]", 4, 2, 8, 9)
    sums = sums_of(written)
    assert any(isinstance(x.primitive, MaxUnpool) for x in sums)
    assert not any(isinstance(x.operands[0].primitive, MaxUnpool) for x in sums if isinstance(operation(x), Sum))


def test_large_winograd_gradients_are_summed_by_chunks(written):
    check_training("x: input[67, 20, 19] -[conv(3, padding=1)]-> y: output[70]", 5, 67, 20, 19)
    by_chunks = (x for x in sums_of(written) if isinstance(x.primitive, PartialSum))
    (gradient,) = {x.type for x in by_chunks if isinstance(operation(x), Batched)}
    assert gradient.size > LARGEST_PARTIAL_SUM


def test_layers_that_are_mostly_weights_train_in_one_chunk(spy):
    choices = spy(job, "choose_chunks")
    check_training("x: input[700] -> h: hidden[530] -> y: output[19]", 131, 700)
    on_one_thread, *_, on_three = (chunks.number for plan, chunks in choices if plan.program.updates)
    assert on_one_thread > on_three == 1


@pytest.mark.parametrize(("width", "threads"), [(MOST_BLOCK_COLUMNS * LANES + 3, 1), (9 * LANES, 3)])
def test_every_strip_of_a_wide_tree_reads_the_same_delays(width, threads):
    statements = f"x: input[2] -> h: hidden[{width}] -> y: output[3]; i: index; h -[one_to_one, delayed(i), init=1]-> h"
    network, y = nndsl.parse(f"network N {{ {statements} }}"), normal(1, 4, 3)
    model, reference = network.compile(threads=threads), network.compile("reference")
    x = {"x": normal(1, 4, 2), "i": np.array([[0, 1, 2, 1]])}
    assert_close(model(x), reference(x))
    assert_same_gradients(model.gradients(x, y)[1], reference.gradients(x, y)[1])
