"""A matrix state is updated in place, in slices, and is not stored for every step of training."""

import numpy as np
import pytest
from matrix_states import assert_agrees_with_the_reference, network
from numerics import normal

import nndsl
from nndsl.backends.cpu.jobs import job

SLICED = "replayed[141](heads=3, keys=45)"  # each head is a slice, and fills no whole vector


@pytest.fixture
def allocations(spy):
    """The steps for which the jobs so far have room, in each of their largest tensors with time."""
    calls = spy(job, "allocate")

    def largest():
        places = {tensor: place for _, memory in calls for tensor, place in memory.allocations.items()}
        widest = max(tensor.type.size for tensor in places if tensor.type.time)
        return [x.size // x.time for tensor, x in places.items() if tensor.type.time and tensor.type.size == widest]

    return largest


@pytest.mark.parametrize("layer", ["replayed[7]", "replayed[7](backward=true)", "rerun[7]", "controlled[7]"])
def test_gradients_are_right_wherever_the_checkpoints_fall(layer):
    model = network(layer).compile(dtype="float64")
    for steps in (1, 2, 3, 4, 7, 8, 9, 16, 37):
        assert_agrees_with_the_reference(model, layer, 3, steps)


def test_a_value_that_is_worked_out_again_still_equals_its_maximum():
    assert_agrees_with_the_reference(network("compared[5]").compile(dtype="float64"), "compared[5]", 9, 22)


def test_threads_share_the_slices_of_one_row_and_change_no_bit(eager_threads):
    alone, together = (network(SLICED).compile(threads=threads) for threads in (1, 2))
    assert_agrees_with_the_reference(together, SLICED, 1, 11)
    x, y = normal(5, 11, 3), normal(5, 11, 2)
    np.testing.assert_array_equal(together(x[:1]), alone(x)[:1])
    for rows in (1, 5):
        found, wanted = (model.gradients(x[:rows], y[:rows])[1] for model in (together, alone))
        assert all(np.array_equal(found[key], wanted[key]) for key in wanted)


@pytest.mark.parametrize("layer", ["replayed[7]", "rerun[7]"])
def test_a_call_keeps_one_step_of_the_state(layer, allocations):
    network(layer).compile(threads=1)(normal(1, 123, 3))
    assert allocations() == [1]


@pytest.mark.parametrize(
    ("layer", "most"), [("replayed[7]", 220), ("controlled[7]", 220), ("rerun[7]", 5), ("weighted[7]", 220)]
)
def test_training_on_ten_thousand_steps_keeps_few_of_them(layer, most, allocations):
    """About twice the root of the steps; or, where the recurrence can simply run again, none."""
    network(layer).compile(threads=1, dtype="float64").gradients(normal(1, 10_000, 3), normal(1, 10_000, 2))
    assert 0 < sum(allocations()) <= most


def test_backprop_through_a_synapse_keeps_few_steps_of_its_weight(allocations):
    model = nndsl.parse("network N { x: input[16](clock=t) -[oja(0.001)]-> y: output[16](tanh) }").compile(threads=1)
    model.gradients(normal(1, 10_000, 16), normal(1, 10_000, 16), [9_000])
    assert 0 < sum(allocations()) <= 220


def test_so_does_backprop_through_a_sparse_one_from_an_input(allocations):
    text = "network N { x: input[32](clock=t) -[random(0.9), oja(0.001)]-> y: output[32](tanh) }"
    nndsl.parse(text).compile(threads=1).gradients(normal(1, 4_000, 32), normal(1, 4_000, 32))
    assert 0 < sum(allocations()) < 1_000
