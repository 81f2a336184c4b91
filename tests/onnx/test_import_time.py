"""Convolutions and reductions along time, unrolled loops, tokens and branches, held to ONNX Runtime."""

import numpy as np
import onnx
import pytest
from exported import assert_same
from imported import Builder, assert_agrees, session_of, text_of
from onnx import helper

import nndsl
from nndsl import ZooError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def test_convolutions_along_time_look_back_and_ahead(path):
    b = Builder()
    x = b.Relu(b.Conv(b.input("x", "batch", 4, "time"), b.weight(6, 2, 3), b.weight(6), pads=[1, 1], group=2))
    x = b.Conv(b.Pad(x, [0, 0, 2, 0, 0, 0]), b.weight(4, 6, 2), dilations=[2])
    x = b.Slice(b.Conv(x, b.weight(3, 4, 3), pads=[2, 2]), [0], [-2], [2])  # as a TCN cuts off the overhang
    model = assert_agrees(b.saved(path, x, b.ReduceMax(x, [2]), b.ReduceSum(x, [1, 2]), b.ReduceMin(x, [2])))
    assert "delayed(2)" in text_of(model) and "backward=true" in text_of(model)


def test_convolutions_with_no_padding_may_be_reduced_over_time(path):
    b = Builder()
    x = b.Transpose(b.Gather(b.weight(12, 4), b.input("x", "batch", "time", dtype=np.int64)), perm=[0, 2, 1])
    short = b.Tanh(b.Conv(x, b.weight(3, 4, 6), b.weight(3), pads=[1, 0]))
    shorter = b.Conv(short, b.weight(2, 3, 2), b.weight(2), dilations=[3], pads=[0, 1])
    ends = b.ReduceMax(short, [2]), b.ReduceMean(shorter, [2]), b.ReduceSum(shorter, [2])
    model = nndsl.from_onnx(b.saved(path, b.Concat(*ends, b.Gather(short, [-1], axis=2), axis=1)), "reference")
    for steps in (7, 8, 30):
        data = {"x": b.random.integers(12, size=(4, steps))}
        assert_same(model(data), session_of(path).run(None, data)[0])
    model.inner(data["x"], np.full(4, 7))  # leaves a fast path, which must refuse as well
    for call, too_short in (model, [data["x"][:, :6]]), (model.inner, [data["x"], np.array([7, 6, 30, 9])]):
        with pytest.raises(ZooError, match="at least 7 steps, and a row has 6"):
            call(*too_short)


@pytest.mark.parametrize(
    ("settings", "finish", "words"),
    [
        ({}, lambda b, y: y, "has shortened its sequence"),
        ({}, lambda b, y: b.Gather(y, 0, axis=2), "has shortened its sequence"),
        ({}, lambda b, y: b.ReduceMax(b.Conv(y, b.weight(2, 2, 3), pads=[1, 1]), [2]), "has shortened its sequence"),
        ({"pads": [1, 1], "strides": [2]}, lambda b, y: y, "with a stride"),
        ({"pads": [2, 2]}, lambda b, y: b.ReduceMax(y, [2]), "different steps"),
    ],
)
def test_a_convolution_that_changes_a_free_length_is_otherwise_refused(settings, finish, words, path):
    b = Builder()
    b.saved(path, finish(b, b.Conv(b.input("x", "batch", 4, "time"), b.weight(2, 4, 3), **settings)))
    with pytest.raises(ZooError, match=words):
        nndsl.from_onnx(path, "reference")


def test_the_columns_of_an_image_are_the_steps_of_a_recurrent_node(path):
    b = Builder()
    x = b.Reshape(b.Conv(b.input("image", "batch", 1, 4, 7), b.weight(2, 1, 3, 3)), [0, 4, 5])
    y = b.GRU(b.Transpose(x, perm=[2, 0, 1]), b.weight(1, 9, 4), b.weight(1, 9, 3), hidden_size=3)
    assert "-[sequence]->" in text_of(assert_agrees(b.saved(path, y)))


def unrolled(path, first=0.0, odd_step=None):
    """A gated cell, whose projection of the state is one product that is then split."""
    b = Builder()
    x = b.input("x", "batch", 6, 3)
    feed, loop, bias = b.weight(3, 8), b.weight(4, 8), b.weight(8)
    h = b.Expand(first, b.Concat(b.Shape(x, end=1), [4], axis=0))
    states = []
    for step in range(6):
        sums = b.Add(b.Gemm(h, loop * (1 + (step == odd_step)), bias), b.MatMul(b.Gather(x, step, axis=1), feed))
        gate, new = b.Split(sums, num_outputs=2, axis=1, outputs=2)
        h = b.Add(b.Mul(b.Sigmoid(gate), h), b.Tanh(new))
        states.append(b.Unsqueeze(h, [1]))
    return b.saved(path, b.MatMul(b.Concat(*states, axis=1), b.weight(4, 2)), h)


def test_an_unrolled_loop_is_rolled_again(path):
    model = assert_agrees(unrolled(path))
    assert sum(weight.size for weight in model.weights.values()) == 3 * 8 + 4 * 8 + 8 + 4 * 2


@pytest.mark.parametrize("change", [{"first": 0.5}, {"odd_step": 0}, {"odd_step": 2}, {"odd_step": 5}])
def test_a_loop_whose_iterations_differ_stays_unrolled(change, path):
    assert "delayed" not in text_of(assert_agrees(unrolled(path, **change)))


def test_several_tokens_in_a_row_share_their_table(path):
    b = Builder()
    rows = b.Gather(b.weight(12, 2), b.input("x", "batch", 3, dtype=np.int64))
    model = assert_agrees(b.saved(path, b.MatMul(b.Flatten(rows), b.weight(6, 4))))
    assert [weight.shape for weight in model.weights.values()].count((2, 12)) == 1


def test_one_hot_rows(path):
    b = Builder()
    x = b.input("x", "batch", "time", dtype=np.int64)
    compared = b.Cast(b.Equal(b.Unsqueeze(x, [2]), np.arange(5)), to=1)  # which is all 0 for a larger number
    rows = [b.OneHot(x, 12, np.float32(levels)) for levels in ([0, 1], [-1, 2])]
    model = assert_agrees(
        b.saved(path, b.MatMul(compared, b.weight(5, 2)), *(b.MatMul(y, b.weight(12, 2)) for y in rows))
    )
    assert "tokens[12]" in text_of(model) and "one_hot[5]" in text_of(model)


def branched(b, condition, x):
    def branch(operator):
        result = helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(operator, [x], ["result"])], operator, [], [result])

    return b.If(condition, then_branch=branch("Tanh"), else_branch=branch("Exp"))


def test_a_branch_that_a_constant_or_the_data_chooses(path):
    b = Builder()
    x = b.input("x", 1, 3)
    x = branched(b, b.Equal(b.Gather(b.Shape(x), 1), 3), x)
    assert_agrees(b.saved(path, *(branched(b, b.Greater(b.ReduceSum(x), bound), x) for bound in (-9.0, 9.0))))


def test_a_branch_that_the_batch_size_chooses_is_refused(path):
    b = Builder()
    x = b.input("x", "batch", 3)
    b.saved(path, branched(b, b.Equal(b.Gather(b.Shape(x), 0), 1), x))
    with pytest.raises(ZooError, match="depends on the batch size"):
        nndsl.from_onnx(path, "reference")
