"""`delayed(index)`, against a tree that is evaluated by plain recursion."""

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl import ZooError

TREE = """x: input[3] -> h: hidden[19]{} -[identity]-> y: output
          left: index; right: index; h -[delayed(left)]-> h; h -[delayed(right)]-> h"""
COPY = "x: input[1] -[identity, delayed(i)]-> y: output{}; i: index"


def forest(rows, steps):
    """Each step names any two earlier ones, or none."""
    left, right = np.random.default_rng(0).integers(1 + np.arange(steps), size=(2, rows, steps))
    return {"x": normal(rows, steps, 3), "left": left, "right": right}


def by_recursion(weights, data, row, step):
    total = weights["x->h"] @ data["x"][row, step] + weights["h.bias"]
    for side in ("left", "right"):
        if back := data[side][row, step]:
            total = total + weights[f"h@{side}->h"] @ by_recursion(weights, data, row, step - back)
    return np.tanh(total)


def all_nodes(weights, data):
    rows, steps = data["left"].shape
    return np.array([[by_recursion(weights, data, row, step) for step in range(steps)] for row in range(rows)])


def test_values_and_slopes_are_those_of_the_recursion(build):
    model, data, y = build(TREE.format("")), forest(5, 14), normal(5, 14, 19)
    weights = {key: weight.astype(float) for key, weight in model.weights.items()}
    assert_close(model(data), all_nodes(weights, data))
    for key, gradient in model.gradients(data, y)[1].items():
        direction = normal(*gradient.shape) / gradient.size**0.5
        nudged = all_nodes(weights | {key: weights[key] + 1e-30j * direction}, data)  # a derivative with no rounding
        slope = ((nudged - y) ** 2).sum(2).mean().imag * 1e30
        assert_close(np.sum(gradient * direction), slope, key, dtype=gradient.dtype)


def test_a_backward_layer_counts_towards_the_end_of_its_own_row(build):
    model, data, lengths = build(TREE.format("(backward=true)")), forest(2, 9), [9, 4]
    mirrored = {name: np.full(values.shape, np.nan) for name, values in data.items()}
    for row, length in enumerate(lengths):
        for name, values in data.items():
            mirrored[name][row, :length] = values[row, :length][::-1]
    found, wanted = model(mirrored, lengths), all_nodes(model.weights, data)
    for row, length in enumerate(lengths):
        assert_close(found[row, :length][::-1], wanted[row, :length])


def test_a_stream_reaches_back_to_its_first_step(build):
    model, data = build(TREE.format("")), forest(3, 600)
    data["left"][0] = np.arange(600)
    stream, cuts = model.stream(), [slice(0, 250), 250, slice(251, 600)]
    first, step, last = ({name: values[:, cut] for name, values in data.items()} for cut in cuts)
    assert_close(np.concatenate([stream.run(first), stream.step(step)[:, None], stream.run(last)], 1), model(data))


def test_the_thread_count_changes_no_bit():
    network = nndsl.parse(f"network N {{ {TREE.format('').replace('19', '400')} }}")
    for rows in (2, 70):
        data, y = forest(rows, 20), normal(rows, 20, 400)
        np.testing.assert_equal(*(network.compile(threads=threads).gradients(data, y) for threads in (1, 3)))


def test_nan_is_not_read_unless_it_is_named(build):
    x, i = np.array([[1, np.nan, 3, 4, 5]])[..., None], np.array([[0, 1, 0, 2, 2]])
    for index in (i, i[..., None]):
        np.testing.assert_array_equal(build(COPY.format(""))({"x": x, "i": index}).ravel(), [0, 1, 0, np.nan, 3])


@pytest.mark.parametrize("wrong", [-1, 1.5, 3, np.nan, np.inf])
def test_a_wrong_delay_is_named(build, wrong):
    model, x, i = build(COPY.format("")), normal(2, 4, 1), np.zeros((2, 4))
    i[1, 2] = wrong
    message = f"the delay {float(wrong)} at row 1, step 2 of `i` is not a whole number from 0 to 2"
    with pytest.raises(ZooError, match=message):
        model({"x": x, "i": i})
    assert not model({"x": x, "i": i}, [4, 2]).any()
    stream = model.stream()
    stream.run({"x": x[:, :2], "i": i[:, :2]})
    with pytest.raises(ZooError, match=message):
        stream.step({"x": x[:, 2], "i": i[:, 2]})
    assert_close(stream.step({"x": x[:, 2], "i": [1, 2]}), x[[0, 1], [1, 0]])


def test_a_backward_delay_cannot_pass_the_length(build):
    with pytest.raises(ZooError, match="the delay 2 at row 0, step 1 of `i` is not a whole number from 0 to 1"):
        build(COPY.format("(backward=true)"))({"x": normal(1, 4, 1), "i": [[0, 2, 0, 0]]}, [3])


def test_every_call_is_checked_where_the_index_is_the_only_input(build):
    model = build("i: index -> y: output[2]; y -[delayed(i)]-> y")
    model(np.array([[0, 1]]))
    with pytest.raises(ZooError, match="row 0, step 1"):
        model(np.array([[0, 2]]))


def test_an_index_is_checked_where_it_enters_an_inner_network(build):
    inner = f"network Copy {{ {COPY.format('')} }}"
    model = build("x: input[1] -> c.x; back: index -> c.i; c: Copy -[identity]-> y: output", inner)
    assert model({"x": [[[7], [8]]], "back": [[0, 1]]}).ravel().tolist() == [0, 7]
    with pytest.raises(ZooError, match="step 1 of `back`"):
        model({"x": [[[7], [8]]], "back": [[0, 2]]})


def test_a_computed_delay_that_names_no_step_reads_nothing(build):
    inner = f"network Copy {{ {COPY.format('')} }}"
    model = build("x: input[1] -> c.x; u: input[1] -> h: pool[1] -> c.i; c: Copy -[identity]-> y: output", inner)
    model.weights["u->h"] = [[1]]
    x, u = 1 + np.arange(7.0), np.array([1, -1, 1.5, 1e30, np.nan, 6, 6])
    data = {"x": x[None, :, None], "u": u[None, :, None]}
    assert model(data).ravel().tolist() == model.stream().run(data).ravel().tolist() == [0, 0, 0, 0, 0, 0, 1]
