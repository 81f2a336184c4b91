"""Networks as layers, and ties between them."""

import pytest

import nndsl

PARTS = """
network Layer(width) { x: input -> y: output[width] }
network Coder { x: input -[full, name=w]-> h: layernorm[3] -[tied(w, transposed)]-> y: output(target=x) }
network Pair { x: input -> p: Layer(2) -> q: Layer(tied=p) -> y: output[2] }
network Swap { x1: input -> y2: output[2]; x2: input -> y1: output[2] }
network Late(steps) { x: input -[delayed(steps)]-> y: output[2] }
network Tree { x: input -> y: output[2] -[delayed(left)]-> y; left: index }
"""


def graph_of(statements):
    return nndsl.parse(f"{PARTS} network N {{ {statements} }}").spec.graph


def arrows(graph):
    return {(c.source, c.target): c.weight for c in graph.connections}


def test_a_stack_has_its_own_weights_in_each_copy():
    graph = graph_of("x: input[3] -> body: (1 + 1) * Layer(4) -> y: output[1]")
    assert arrows(graph) == {
        ("x", "body.0.x"): None,
        ("body.0.x", "body.0.y"): "body.0.x->body.0.y",
        ("body.0.y", "body.1.x"): None,
        ("body.1.x", "body.1.y"): "body.1.x->body.1.y",
        ("body.1.y", "y"): "body->y",
    }
    assert [graph.weights[f"body.{n}.x->body.{n}.y"].shape for n in (0, 1)] == [(4, 3), (4, 4)]
    assert [layer.name for layer in (*graph.inputs, *graph.outputs)] == ["x", "y"]
    assert [(b.name, b.parent, b.count) for b in graph.blocks.values()] == [
        *(("body", None, 2), ("body.0", "body", None), ("body.1", "body", None))
    ]


def test_a_stack_joins_outputs_to_inputs_in_order():
    graph = graph_of("x: input[2] -> s.x1; x -> s.x2; s: 2 * Swap(); s.y1 -> y: output[1]; s.y2 -> y")
    assert {pair for pair, weight in arrows(graph).items() if weight is None} == {
        *(("x", "s.0.x1"), ("x", "s.0.x2"), ("s.0.y2", "s.1.x1"), ("s.0.y1", "s.1.x2"))
    }


def test_a_name_between_arrows_speaks_to_the_arrow_that_it_suits():
    graph = graph_of("x: input[2] -> t.x -> h.c -> y: output[1]; i: index -> t.left; t: Tree(); h: lstm[2]")
    found = {(c.source, c.value, c.target, c.ports) for c in graph.connections}
    assert found >= {("x", "out", "t.x", ("x",)), ("t.y", "out", "h", tuple("ifgo")), ("h", "c", "y", ("x",))}


def test_an_inner_output_takes_its_targets_shape_but_no_loss():
    inner = graph_of("x: input[5] -> c: Coder() -> y: output[1]").layers["c.y"]
    assert (inner.shape, inner.target, inner.is_output) == ((5,), None, False)


@pytest.mark.parametrize(
    ("statements", "keys"),
    [
        ("a: Layer(2) -> b: Layer(tied=a)", {"a.x->a.y", "a.y.bias"}),
        ("c: Layer(tied=b) -> b: Layer(tied=a) -> a: Layer(2)", {"a.x->a.y", "a.y.bias"}),
        ("a: 2 * Layer(2) -> b: 2 * Layer(tied=a)", {"a.0.x->a.0.y", "a.0.y.bias", "a.1.x->a.1.y", "a.1.y.bias"}),
        ("a: Coder() -> b: Coder(tied=a)", {"a.w", "a.h.bias", "a.h.scale", "a.h.shift", "a.y.bias"}),
        ("b: Pair(tied=a) -> a: Pair()", {"a.p.x->a.p.y", "a.p.y.bias", "a.q->a.y", "a.y.bias"}),
        ("a: Late(1) -> b: Late(2, tied=a)", {"a.x@1->a.y", "a.y.bias"}),
    ],
    ids=["arguments", "a chain", "stacks", "named weights", "nested", "other delays"],
)
def test_tied_networks_share_every_weight(statements, keys):
    graph = graph_of(f"x: input[2] -> {statements} -[identity]-> y: output")
    assert set(graph.weights) == keys
    assert {c.weight for c in graph.connections} <= {*keys, None}
    assert all(sum(c.owns_weight for c in graph.connections if c.weight == key) <= 1 for key in keys)
    assert {
        layer.weight_key("bias") for layer in graph.layers.values() if layer.block and layer.own_name == "y"
    } <= keys


def test_tied_networks_share_a_weight_that_an_index_delays():
    graph = graph_of("""
        x: input[2] -> a.x -> b.x -[identity]-> y: output
        i: index -> a.left; i -> b.left; a: Tree(); b: Tree(tied=a)""")
    assert arrows(graph)["b.y", "b.y"] == "a.y@a.left->a.y"


def test_a_stage_names_the_layers_of_every_copy():
    graph = graph_of("x: input[2] -> s: 2 * Layer(2) -> t: Layer(2) -> y: output[1]; train backprop(on=[s.y, t])")
    assert graph.train_lines[0].on == {"s.0.y", "s.1.y", "t.x", "t.y"}


def test_an_adversarial_rule_uses_its_critics():
    (stage,) = graph_of("""
        z: noise[8] -> made: output[2] -> on_made: Layer(1)
        x: input[2] -> on_real: Layer(tied=on_made)
        train adversarial(real=on_real, fake=on_made)""").train_lines
    assert stage.options == {"real": "on_real", "fake": "on_made"}
