import pytest

import nndsl
from nndsl.graph.ir import Init, WeightPart

ZERO = Init("constant", (0.0,))


def weights_of(statements):
    return nndsl.parse(f"network N {{ {statements} }}").spec.graph.weights


@pytest.mark.parametrize(
    ("statements", "shapes"),
    [
        ("x: input[2, 3] -> y: output[4]", {"x->y": (4, 6), "y.bias": (4,)}),
        ("x: tokens[65] -> y: output[4](bias=false)", {"x->y": (4, 65)}),
        ("x: input[2] -[name=w]-> y: output[4]; x -[delayed(3)]-> y", {"w": (4, 2), "x@3->y": (4, 2), "y.bias": (4,)}),
        ("x: input[2] -[delayed(i)]-> y: output[4]; i: index", {"x@i->y": (4, 2), "y.bias": (4,)}),
        ("x: input[4, 8, 8] -[conv([3, 5], groups=2)]-> y: output[6]", {"x->y": (6, 2, 3, 5), "y.bias": (6,)}),
        ("x: input[4, 8] -[deconv(3, groups=2)]-> y: output[6]", {"x->y": (4, 3, 3), "y.bias": (6,)}),
        ("x: input[1, 4] -[conv(1)]-> y: output[2]; x -[name=w]-> y", {"x->y": (2, 1, 1), "w": (8, 4), "y.bias": (8,)}),
        ("x: input[3] -[one_to_one]-> y: output", {"x->y": (3,), "y.bias": (3,)}),
        ("x: input[3] -[distance]-> y: output[5]", {"x->y": (5, 3)}),
        ("x: input[3] -[identity]-> y: output", {}),
        ("x: input[3] -[identity]-> y: output(bias=0)", {"y.bias": (3,)}),
        ("v: backfed[3] <-> h: binary[2]", {"v<->h": (2, 3), "v.bias": (3,), "h.bias": (2,)}),
        ("s: backfed[3] <-> s", {"s<->s": (3, 3), "s.bias": (3,)}),
        (
            "x: input[3] -> h: lstm[2] -[identity]-> y: output; h.c -[one_to_one]-> h.o; h.c -[delayed]-> h.f",
            {"x->h": (8, 3), "h@1->h": (8, 2), "h.c->h.o": (2,), "h.c@1->h.f": (2, 2), "h.bias": (8,)},
        ),
        (
            "x: input[3] -> h: gru[2] -[identity]-> y: output",
            {"x->h": (6, 3), "h@1->h": (6, 2), "h.bias": (6,), "h.loop_bias": (2,)},
        ),
        (
            "x: input[3] -> h: recurrent[2] -[identity]-> y: output; h -[delayed(2)]-> h",
            {"x->h": (2, 3), "h@2->h": (2, 2), "h.bias": (2,)},
        ),
        (
            "x: input[1, 5] -[conv(3)]-> h: lstm[2] -[identity]-> y: output; h -[conv(3, padding=same), delayed]-> h",
            {"x->h": (8, 1, 3), "h@1->h": (8, 2, 3), "h.bias": (8,)},
        ),
        (
            "x: input[3] -> h.mean -[identity]-> y: output; h: gaussian[2]",
            {"x->h.mean": (2, 3), "h.bias": (2,)},
        ),
        (
            "x: input[3, 8] -> n: batchnorm -[identity]-> y: output",
            {"n.scale": (3,), "n.shift": (3,), "n.mean": (3,), "n.variance": (3,)},
        ),
        (
            "x: input[3] -[attention(2, causal=false, query=q)]-> y: output[4]; q: input[5]",
            {"x->y:query": (4, 5), "x->y:key": (4, 3), "x->y:value": (4, 3), "x->y:out": (4, 4), "y.bias": (4,)},
        ),
        (
            "x: input[3] -[name=w]-> h: hidden[2] -[tied(w, transposed)]-> y: output[3]",
            {"w": (2, 3), "h.bias": (2,), "y.bias": (3,)},
        ),
        (
            "x: input[1, 8] -[conv(3), name=w]-> h: kernel[2] -[deconv(3), tied(w, transposed)]-> y: output[1]",
            {"w": (2, 1, 3), "h.bias": (2,), "y.bias": (1,)},
        ),
    ],
)
def test_keys_and_shapes(statements, shapes):
    assert {key: weight.shape for key, weight in weights_of(statements).items()} == shapes


def test_lenet_counts():
    counts = sum(weight.count for weight in nndsl.load("lenet").spec.graph.weights.values())
    assert counts == 6 * (25 + 1) + 16 * (6 * 25 + 1) + 120 * (400 + 1) + 10 * (120 + 1)


@pytest.mark.parametrize(("style", "count"), [("random(0.1)", 20), ("random(units=0.25)", 50), ("random(1e-9)", 1)])
def test_a_sparse_weight_counts_what_it_holds(style, count):
    assert weights_of(f"x: input[20] -[{style}]-> y: output[10]")["x->y"].count == count


@pytest.mark.parametrize(
    ("statements", "key", "init"),
    [
        ("x: input[2] -> y: output[2](tanh)", "x->y", Init("xavier")),
        ("x: input[2] -> y: output[2](gelu)", "x->y", Init("he")),
        ("x: tokens[2] -> y: output[2]", "x->y", Init("normal", (0.5,))),
        ("x: input[2] -> h: recurrent[2] -> y: output[2]", "h@1->h", Init("orthogonal")),
        ("x: input[2] -[one_to_one]-> y: output", "x->y", Init("constant", (1.0,))),
        ("x: input[2] -> h: peephole_lstm[2] -> y: output[2]", "h.c->h.o", ZERO),
        ("x: input[2] -[init=-1 / 2]-> y: output[2]", "x->y", Init("constant", (-0.5,))),
        ("x: input[2] -[name=w]-> y: output[2]; x -[tied(w), init=he]-> y", "w", Init("he")),
        ("x: input[2] -> y: output[2](bias=uniform(1, 2))", "y.bias", Init("uniform", (1.0, 2.0))),
    ],
)
def test_starts(statements, key, init):
    assert [part.init for part in weights_of(statements)[key].parts.values()] == [init]


def test_ports_keep_their_order_and_their_own_starts():
    parts = weights_of("x: input[2] -> h: lstm[2] -> y: output[2]")["h.bias"].parts
    assert [(port, *part.init.numbers) for port, part in parts.items()] == [("i", 0), ("f", 1), ("g", 0), ("o", 0)]


@pytest.mark.parametrize(
    ("loop", "bias"),
    [("delayed, fixed", WeightPart(Init("uniform", (-1.0, 1.0)), True, 4)), ("delayed", WeightPart(ZERO, False, 4))],
)
def test_a_bias_is_fixed_and_random_only_where_all_weights_are_fixed(loop, bias):
    assert weights_of(f"u: input[1] -[fixed]-> r: leaky[4] -> y: output[1]; r -[{loop}]-> r")["r.bias"].parts == {
        "x": bias
    }
