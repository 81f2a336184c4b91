import itertools

import pytest

import nndsl


def spec_of(*statements):
    return nndsl.parse(f"network N {{ {'; '.join(statements)} }}").spec


def shapes(spec):
    return {name: layer.shape for name, layer in spec.graph.layers.items()}


def test_lenet():
    assert list(shapes(nndsl.load("lenet").spec).values()) == [
        *((1, 28, 28), (6, 28, 28), (6, 14, 14), (16, 10, 10), (16, 5, 5), (120,), (10,))
    ]


@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation"), [*itertools.product((1, 4), (1, 3), (0, 2), (1, 2))]
)
def test_convolutions_follow_the_closed_forms(size, stride, padding, dilation):
    window, reach = f"{size}, {stride}, {padding}, {dilation}", dilation * (size - 1) + 1
    found = shapes(
        spec_of(f"x: input[2, 11, 16] -[conv({window})]-> c: output[3]", f"x -[deconv({window})]-> d: output[3]")
    )
    assert found["c"] == (3, *((n + 2 * padding - reach) // stride + 1 for n in (11, 16)))
    assert found["d"] == (3, *((n - 1) * stride - 2 * padding + reach for n in (11, 16)))


@pytest.mark.parametrize(
    ("source", "arrow", "declared", "shape"),
    [
        ("[2, 9]", "conv(4, padding=same)", "[3]", (3, 9)),
        ("[2, 9, 8]", "conv(3, stride=2, padding=same)", "[3]", (3, 5, 4)),
        ("[2, 9, 8, 7]", "conv([1, 3, 5])", "[3]", (3, 9, 6, 3)),
        ("[2, 4]", "deconv(3, stride=2, padding=same)", "[3]", (3, 8)),
        ("[2, 4]", "deconv(3, 2, 1, output_padding=1)", "[3]", (3, 8)),
        ("[2, 9, 8]", "maxpool(2)", "", (2, 4, 4)),
        ("[2, 9, 8]", "avgpool(3, stride=2, padding=1)", "[2]", (2, 5, 4)),
        ("[2, ?, ?]", "avgpool", "", (2,)),
        ("[2, 5, 8]", "interpolate([1.5, 0.5], linear)", "", (2, 7, 4)),
        ("[2, ?, 8]", "conv(3)", "[3]", (3, None, 6)),
        ("[2, ?, 8]", "conv(3)", "[3, 4, ?]", (3, 4, 6)),
        ("[2, 3, 4]", "identity", "", (2, 3, 4)),
        ("[2, 3, 4]", "identity", "[2]", (2, 3, 4)),
        ("[2, 3, 4]", "identity", "[24]", (24,)),
        ("[24]", "identity", "[2, 3, 4]", (2, 3, 4)),
        ("[2, 3, 4]", "full", "[5, 6]", (5, 6)),
        ("[6]", "attention(2, causal=true)", "", (6,)),
        ("[6]", "last", "", (6,)),
    ],
)
def test_what_an_arrow_gives(source, arrow, declared, shape):
    assert shapes(spec_of(f"x: input{source} -[{arrow}]-> y: output{declared}"))["y"] == shape


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (
            [
                "x: input[4, 8] -[conv(1)]-> k",
                "k: kernel -> y: output[1]",
                "x -[identity]-> d: dropout",
                "d -[identity]-> k",
            ],
            {"k": (4, 8)},
        ),
        (
            [
                "x: input[2] -> a: hidden[3]",
                "a -[identity]-> b: hidden",
                "b -[identity, delayed]-> a",
                "b -[identity]-> y: output",
            ],
            {"b": (3,), "y": (3,)},
        ),
        (
            [
                "x: input[2] -> a: hidden[3, 8]",
                "b: kernel[5] -[conv(1), delayed]-> a",
                "a -[conv(1)]-> b",
                "b -[conv(3)]-> y: output[7]",
            ],
            {"b": (5, 8), "y": (7, 6)},
        ),
        (
            ["y: output(target=x)", "x: input[1, 2, 3] -> h: hidden[6]", "h -[identity]-> y"],
            {"y": (1, 2, 3)},
        ),
    ],
    ids=["two givers", "a cycle", "a cycle of convolutions", "a target"],
)
def test_the_order_of_statements_changes_no_shape(statements, expected):
    for order in itertools.permutations(statements):
        assert shapes(spec_of(*order)).items() >= expected.items()


def test_shapes_wait_for_data():
    spec = spec_of("x: input -[conv(3)]-> k: kernel[4] -> h: hidden[5] -> y: output", "h -> z: output(target=x)")
    assert shapes(spec) == {"x": None, "k": None, "h": (5,), "y": None, "z": None}
    assert spec.graph.weights["k->h"].shape is None
    filled = spec.with_shapes({"x": (1, 8), "y": (3,)})
    assert shapes(filled) == {"x": (1, 8), "k": (4, 6), "h": (5,), "y": (3,), "z": (1, 8)}
    assert filled.graph.weights["k->h"].shape == (5, 24)


def test_a_cycle_waits_for_data():
    spec = spec_of("x: input -[conv(1)]-> a: kernel[4] -[conv(1)]-> y: output[2] -[conv(1), delayed]-> a")
    assert set(shapes(spec).values()) == {None}
    assert shapes(spec.with_shapes({"x": (1, 8)}))["y"] == (2, 8)


def test_open_sizes_are_filled_at_the_call():
    spec = spec_of("x: input[1, ?, ?] -[conv(3)]-> k: kernel[4] -[maxpool(2)]-> y: output")
    assert shapes(spec.with_shapes({"x": (1, 28, 40)}))["y"] == (4, 13, 19)


@pytest.mark.parametrize("found", [(3, 8, 8), (1, 8), (1, 0, 8)])
def test_data_cannot_change_a_declared_size(found):
    spec = spec_of("x: input[1, ?, ?] -[identity]-> y: output")
    with pytest.raises(nndsl.ZooError, match="data"):
        shapes(spec.with_shapes({"x": found}))


def test_an_output_keeps_its_declared_size():
    assert shapes(spec_of("x: input -> y: output[10]").with_shapes({"x": (2,), "y": (3,)}))["y"] == (10,)
