"""`model(x)`: what it takes, what it gives, and sizes that come from the data."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numerics import assert_close, normal

from nndsl import ZooError
from nndsl.runtime.inputs.preparation import Scaling

MLP = "x: input[3] -> h: hidden[4] -> y: output[2]"
OPEN = "x: input[1, {}] -[conv(3)]-> a: kernel[2](tanh) -[conv(2)]-> b: kernel[3] -[avgpool]-> p: pool -> y: output[2]"


def test_several_inputs_and_outputs_go_by_name(build):
    model, a, b = (
        build("a: input[2] -[identity]-> y: output; b: input[2] -[identity]-> y; b -[identity]-> z: output"),
        normal(3, 2),
        normal(3, 2, seed=1),
    )
    found = model({"b": b, "a": a})
    assert list(found) == ["y", "z"]
    assert_close(found["y"], a + b)
    assert_close(found["z"], b)
    assert_close(model({"b": b}, read="z")["z"], b)


def test_read_gives_any_layer_or_value(build):
    model, x = build("x: input[3] -> h: recurrent[4] -> m: lstm[2] -> y: output[2]"), normal(2, 1, 3)
    found = model(x, read=["h", "m.c", "m", "x"])
    assert list(found) == ["h", "m.c", "m", "x"]
    assert_close(found["x"], x)
    assert_close(found["h"], np.tanh(x @ model.weights["x->h"].T))
    gate = found["h"] @ model.weights["h->m"][6:].T
    assert_close(found["m"], np.tanh(found["m.c"]) / (1 + np.exp(-gate)))


def test_clamping_runs_only_what_follows(build):
    model, code = build(f"{MLP}; x -> other: output[1]"), normal(5, 4)
    found = model({"h": code})
    assert list(found) == ["y"]
    assert_close(found["y"], code @ model.weights["h->y"].T)
    assert_close(model({"h": code, "x": np.full((5, 3), np.nan)})["y"], found["y"])


def test_a_clamped_code_takes_its_steps_from_lengths(build):
    model, x = build("x: input[2] -[last]-> code: pool -> h: recurrent[3] -> y: output[1]"), normal(2, 4, 2)
    assert_close(model({"code": x[[0, 1], [3, 1]]}, [4, 2]), model(x, [4, 2]))
    with pytest.raises(ZooError, match="how many steps"):
        model({"code": x[:, 0]})
    assert_close(model({"code": x[:, 3]}, steps=4), model(x))


CLOCK = "cell clock { out = sin(time) }"


def test_a_network_with_no_input_runs_for_steps(build):
    model = build("c: clock[1] -[identity]-> y: output", CLOCK)
    for steps in (50, 3):
        assert_close(model(steps=steps), np.sin(np.arange(steps)).reshape(1, steps, 1))
    assert model(steps=2, read="c")["c"].shape == (1, 2, 1)


def test_noise_is_drawn_for_each_step_and_each_call(build):
    model = build("z: noise[1] -[identity]-> y: output; y -[identity, delayed]-> y")
    walk, other = model(steps=2000), model(steps=2000)
    assert abs(np.diff(walk.ravel()).std() - 1) < 0.1
    assert not np.array_equal(walk, other)


@pytest.mark.parametrize("target", ["reference"])
@pytest.mark.parametrize(
    ("statements", "options", "words"),
    [
        ("c: clock[1] -> y: output[1]", {}, "no data is given"),
        ("c: clock[1] -> y: output[1]", {"steps": 0}, "`steps` must be a whole number, at least 1"),
        ("c: clock[1] -> y: output[1]", {"steps": 10**9}, "from 1 to 16,777,216 steps"),
        ("z: noise[1] -> y: output[1]", {"steps": 2}, "has no time"),
        ("x: input[1] -> h: recurrent[1] -> y: output[1]", {"steps": 2}, "no data is given for `x`"),
        ("x: input[1] -> h: recurrent[1] -> y: output[1]", {"x": [[[0]]], "steps": 2}, "no data or `lengths` says"),
    ],
)
def test_steps_that_mean_nothing_are_refused(build, statements, options, words):
    with pytest.raises(ZooError, match=words):
        build(statements, CLOCK)(**options)


def test_an_open_size_gives_what_the_written_size_gives(build):
    model = build(OPEN.format("?, ?"))
    for height, width in [(4, 4), (9, 5), (4, 4)]:
        x = normal(2, 1, height, width)
        assert_close(model(x), build(OPEN.format(f"{height}, {width}"))(x))


def test_a_layer_of_open_size_can_be_clamped(build):
    model, x = build(OPEN.format("?, ?")), normal(2, 1, 7, 5)
    inner = model(x, read="a")
    assert_close(model(inner), model(x))
    with pytest.raises(ZooError, match=r"gives \[2, 7, 7\], but `a` is \[2, 5, 3\]"):
        model(inner | {"x": normal(2, 1, 9, 9)})


def test_an_open_size_trains_at_one_size_and_runs_at_another(build):
    model = build("x: input[1, ?] -[conv(1)]-> y: output[1](target=x)")
    model.fit(normal(8, 1, 5), optimizer="sgd(0.05)", epochs=60)
    assert_close(model(normal(2, 1, 9)), normal(2, 1, 9), dtype="float32")


@pytest.mark.parametrize(
    ("spec", "x", "y", "shapes"),
    [
        ("x: input -> y: output", normal(4, 2, 3), normal(4, 5), [(2, 3), (5,)]),
        ("x: input -> y: output(softmax)", normal(4, 3), [0, 6, 1, 1], [(3,), (7,)]),
        ("x: input -> y: output(sigmoid)", normal(4, 3), [0, 1, 1, 1], [(3,), (1,)]),
        ("x: tokens -> y: output(softmax, target=next(x))", [[0, 4, 2]], None, [(5,), (5,)]),
    ],
)
def test_sizes_come_from_the_training_data(build, spec, x, y, shapes):
    model = build(spec)
    with pytest.raises(ZooError, match="comes from the training data"):
        model.weights.keys()
    model.fit(x, y, epochs=0)
    assert [layer.shape for layer in model.spec.graph.layers.values()] == shapes


def test_padding_gives_no_size(build):
    model = build("x: tokens -> y: output(softmax, target=next(x))")
    model.fit([[0, 2, 99], [1, 1, 3]], lengths=[2, 3], epochs=0)
    assert model.weights["x->y"].shape == (4, 4)


@pytest.mark.parametrize("refused", [[[0, 9, 1.5]], [[9]], [[0, 1e300]]])
def test_data_that_is_refused_leaves_no_size_behind(build, refused):
    model = build("x: tokens -> y: output(softmax, target=next(x))")
    with pytest.raises(ZooError):
        model.fit(refused)
    model.fit([[0, 2]], epochs=0)
    assert model.weights["x->y"].shape == (3, 3)


def read_only(array):
    array.setflags(write=False)
    return array


FORMS = {
    **{name: lambda x, name=name: x.astype(name) for name in ("bool", "uint8", "int64", "float16", "longdouble")},
    "list": lambda x: x.tolist(),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only": lambda x: read_only(x.copy()),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_dtype_order_or_stride_is_accepted(build, form):
    model = build(MLP)
    x = (normal(5, 3) > 0).astype(model.weights["x->h"].dtype)
    wanted = model(x)
    for _ in range(2):  # the second call of a shape may take a shorter way
        assert np.array_equal(model(FORMS[form](x)), wanted)


def test_results_are_fresh_arrays_and_the_input_is_left_alone(build):
    model = build("x: input[3] -[identity]-> y: output")
    x = model(normal(2, 3))
    first, second = model(x), model(x)
    first += 1
    assert second.flags.c_contiguous
    assert np.array_equal(second, normal(2, 3))
    assert np.array_equal(x, normal(2, 3))


def test_no_rows_give_no_rows(build):
    assert build(MLP)(np.zeros((0, 3))).shape == (0, 2)


@pytest.mark.parametrize(
    "middle",
    [
        *(f"-> h: hidden[4]({name})" for name in ("relu", "step", "sign", "leaky_relu", "sigmoid", "softmax", "spike")),
        "-> h: binary[4]",
        "-[maxpool(2)]-> h: pool",
        "-[maxpool]-> h: pool",
    ],
)
def test_nan_in_gives_nan_out_in_its_own_row(build, middle):
    model, x = build(f"x: input[1, 4] {middle} -> y: output[2]"), normal(5, 1, 4)
    x[range(4), 0, range(4)] = np.nan
    assert np.isnan(model(x)).tolist() == [[True, True]] * 4 + [[False, False]]


def test_a_masked_value_counts_as_nan(build):
    found = build(MLP)(np.ma.masked_equal([[1, 2, 3], [4, 5, 6]], 5))
    assert np.isnan(found).tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize("bias", [0, 1])
def test_tokens_read_as_one_hot_rows(build, bias):
    model = build(f"x: tokens[5](bias={bias or 'false'}) -> y: output[3]")
    assert_close(model([4, 0, 4]), (np.eye(5)[[4, 0, 4]] + bias) @ model.weights["x->y"].T)


def test_callers_on_several_threads_do_not_disturb_each_other(build):
    model, inputs = (
        build("x: input[3] -> h: lstm[5] -> y: output[2]"),
        [normal(1 + n % 3, 9, 3, seed=n) for n in range(24)],
    )
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model, inputs))
    np.testing.assert_equal(found, [model(x) for x in inputs])


def test_scaling_is_applied_on_the_way_in_and_undone_on_the_way_out(build):
    model = build("x: input[2] -[identity]-> y: output; x -[delayed, init=0]-> y")
    x = np.array([[[1e9 + 2, 4], [1e9 - 4, 8]]])  # float32 cannot tell these apart until they are centred
    model(x.astype(model.weights["y.bias"].dtype))
    model.preparation.scaling |= {
        "x": Scaling(np.array([1e9, 0]), np.array([2.0, 4])),
        "y": Scaling(np.array(100.0), np.array(10.0)),
    }
    wanted = [[[110, 110], [80, 120]]]
    assert model(x).tolist() == wanted
    assert model(x, [1]).tolist() == [[[110, 110], [0, 0]]]
    assert model.stream().run(x).tolist() == wanted
    assert model.loss(x, np.add(wanted, 10)) == 2
