"""Cycles, time, and what counts as a use."""

import pytest

import nndsl
from nndsl.graph.expressions import Apply, Read
from nndsl.graph.ir import Optimizer, Signal


def graph_of(statements, declarations=""):
    return nndsl.parse(f"{declarations} network N {{ {statements} }}").spec.graph


def test_a_cycle_with_no_delay_names_its_layers_and_suggests_a_delay():
    with pytest.raises(nndsl.ZooError, match=r"(?s)a -> b -> a.*delayed"):
        graph_of("x: input[2] -> a: hidden[2] -> b: output[2] -> a")
    assert graph_of("x: input[2] -> a: hidden[2] -> b: output[2] -[delayed]-> a").sequential


def test_a_peephole_is_ordered_within_its_layer():
    order = graph_of("y: output[1]; h: lstm[2] -> y; h.c -[one_to_one]-> h.o; x: input[2] -> h").order
    path = [
        *(("x", "value", "out"), ("h", "feed", "i"), ("h", "port", "i"), ("h", "value", "c"), ("h", "loop", "o")),
        *(("h", "port", "o"), ("h", "value", "out"), ("y", "feed", "x"), ("y", "value", "out")),
    ]
    assert [signal for signal in order if signal in path] == [Signal(*signal) for signal in path]


@pytest.mark.parametrize(
    ("statements", "per_step"),
    [
        ("x: input[2] -> y: output[2]", ""),
        ("x: input[2] -[delayed]-> y: output[2]", "xy"),
        ("x: input[2] -> y: output(target=next(x, 3))", "xy"),
        ("x: input[2] -> h: spiking[2] -> y: output[2]", "xhy"),
        ("x: input[2] -[attention(1, causal=true)]-> y: output", "xy"),
        ("x: input[2] -[average]-> s: hidden -> y: output[2]", "x"),
        ("x: input[2] -[last]-> s: hidden -> h: recurrent[2] -> y: output[2]", "xhy"),
        ("x: input[2] -[last]-> s: hidden -> y: output[2]; x -> y", "xy"),
    ],
)
def test_which_layers_run_per_step(statements, per_step):
    graph = graph_of(statements)
    assert graph.sequential == bool(per_step)
    assert {name for name, layer in graph.layers.items() if layer.per_step} == set(per_step)


@pytest.mark.parametrize(
    ("statements", "used"),
    [
        ("x: input[2] -[delayed(u)]-> y: output[2]", "u: index"),
        ("x: input[2] -[attention(1, true, query=u)]-> y: output", "u: input[2]"),
        ("x: input[2] -> y: output(target=u)", "u: input[2]"),
        ("x: input[2] -> y: output[2]; x -> u; train backprop(on=[u])", "u: hidden[2]"),
        ("x: input[2] -[distance]-> u; train kohonen", "u: hidden[4, 4]"),
        ("x: backfed[2] <-> u", "u: binary[2]"),
    ],
)
def test_uses_other_than_an_arrow_out(statements, used):
    assert "u" in graph_of(f"{statements}; {used}").layers


def test_a_function_may_read_the_time():
    graph = graph_of("x: input[2] -> y: output[2](stamped)", "function stamped(x) = x + time")
    assert graph.sequential
    assert graph.layers["y"].cell.values["out"].arguments == (Read("port", "x"), Read("context", "time"))


def test_a_value_and_a_function_may_share_a_name():
    graph = graph_of("x: input[2] -> y: c[2]", "cell c { ports mean; out = mean(mean); role output }")
    out = graph.layers["y"].cell.values["out"]
    assert isinstance(out, Apply)
    assert (out.function, out.arguments) == ("mean", (Read("port", "mean"),))


def test_stages_keep_their_order_and_options():
    first, second = graph_of(
        "x: input[2] -> y: output[2]; train ridge(1e-3); train backprop(sgd(0.5), batch=8)"
    ).train_lines
    assert (first.rule, first.options) == ("ridge", {"alpha": 1e-3})
    assert second.options == {"optimizer": Optimizer("sgd", {"rate": 0.5, "momentum": 0.0}), "batch": 8}
