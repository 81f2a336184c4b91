"""How the views show axes, cells that remember, `attend` and clocks."""

import re
from pathlib import Path

import clocked
import pytest

import nndsl
from nndsl.api import load_for_view
from nndsl.draw.cell.formulas import broken
from nndsl.draw.figure import DotEdge, Stroke
from nndsl.draw.picture import figures_of
from nndsl.draw.text import MINUS, TIMES, text_width

NETWORKS = Path(__file__).parents[1] / "networks"
HEADS = "axes a = 2, b = units / 2; ports x[a, b], y[]"


def words(figure):
    return [label.text.replace(MINUS, "-").replace(TIMES, "*") for label in figure.labels]


def own_cell(lines):
    network = nndsl.parse(f"cell own {{ {lines} }} network N {{ x: input[2] -> h: own[6] -> y: output[2] }}")
    (figure,) = figures_of(network.spec.graph, "cell", "own")
    return figure


def figures(name, view):
    return figures_of(nndsl.load(NETWORKS / f"{name}.zoo").spec.graph, view)


@pytest.mark.parametrize(
    "equation",
    [
        "v[a, b] = softmax(x, b) * sum(x, a, b)",
        "v[a, b] = min(x, a) + logsumexp(x, b) - log_softmax(x, b, a)",
        "v[a, b] = x[a=1 - a, b=(b + 1) % size(b)]",
        "v[b] = (x + y)[a=y] % 3 * (y % 2)",
        "v[a] = attend(x, x, y, over=b)",
        "v[a] = attend(x, x, y, over=b, causal=false, window=4)",
        "v[a, b] = x + normal()",
    ],
)
def test_an_equation_reads_as_it_was_written(equation):
    assert equation in " ".join(words(own_cell(f"{HEADS}; {equation}; out = y")))


def test_a_circuit_shows_all_axes_with_their_lengths():
    lines = "param w[b, a] = log(b + 1); fixed param k[] = 2; start m = w / 2; m = m@1 * w + x; out[a, b] = m * k + y"
    assert {
        "axes unit = 6, a = 2, b = 3",
        "param w[b, a], starting at log(b + 1)",
        "fixed param k[] = 2",
        "m[a, b] = m(t-1) * w + x, starting at w / 2",
        "[a, b]",
        "[]",
    } <= set(words(own_cell(f"{HEADS}; {lines}")))


def test_a_fixed_param_is_not_shown_as_learned():
    shown = ["learned" in words(own_cell(f"ports x; {kind} k = 2; out = k * x")) for kind in ("param", "fixed param")]
    assert shown == [True, False]


def test_a_declared_function_may_have_the_name_of_a_special_form():
    functions = "function index(u, v) = u * v function attend(u) = u + 1"
    cell = "cell own { ports x; out = attend(index(x, x)) }"
    network = nndsl.parse(f"{functions} {cell} network N {{ x: input[2] -> h: own[2] -> y: output[2] }}")
    assert "out = attend(index(x, x))" in network.draw(view="cell")


def test_a_cell_with_no_network_keeps_units_in_its_lengths(tmp_path):
    (tmp_path / "own.zoo").write_text(f"cell own {{ {HEADS}; out[a, b] = x * y }}")
    (figure,) = figures_of(load_for_view(tmp_path / "own.zoo", None, None, "cell", None).graph, "cell")
    assert "axes a = 2, b = units / 2" in words(figure)


@pytest.mark.parametrize("name", ["neural_turing_machine", "differentiable_neural_computer", "xlstm"])
def test_a_large_cell_fits_a_page_and_has_an_arrow_for_each_use_of_a_name(name):
    graph = nndsl.load(name).spec.graph
    cell = max((layer.cell for layer in graph.layers.values()), key=lambda cell: len(cell.values))
    (figure,) = figures_of(graph, "cell", cell.name)
    assert max(figure.box.width, figure.box.height) < 1_400
    wanted = set()
    for value in cell.values:
        span = cell.spans[value]
        right = re.match(r"[^=]*=([^#\n]*(\n    .*)*)", span.source.text[span.start :])[1]
        uses = re.findall(r"(\w+)(@?)", right)
        wanted |= {(used, value, bool(past)) for used, past in uses if used in (*cell.values, *cell.ports)}
    arrows = [edge for edge in figure.dot if isinstance(edge, DotEdge)]
    assert {(edge.source[1], edge.target[1], edge.stroke.delayed) for edge in arrows} == wanted
    assert len(figure.edges) == len(wanted)


def test_a_block_diagram_draws_a_loop_to_one_port_and_tells_one_to_all(monkeypatch):
    monkeypatch.setattr("nndsl.draw.cell.view.WIDEST_CIRCUIT", 0)
    figure = own_cell("ports p, q; loop full; loop v -[one_to_one, delayed]-> q; u = p; v = u * q; out = v")
    delayed = [(e.source[1], e.target[1]) for e in figure.dot if isinstance(e, DotEdge) and e.stroke.delayed]
    assert delayed == [("v", "q")]
    assert "p = W input + U out(t-1) + bias" in words(figure)


def test_a_long_formula_breaks_outside_brackets():
    text = f"sum(first {TIMES} second, key) / sqrt(third + fourth {TIMES} fifth)"
    assert list(broken(text, text_width(text, 12) - 1)) == re.split(" (?=/)", text)


def test_a_cell_that_remembers_has_a_loop_in_each_view():
    (zoo,), (layers,), (unrolled,) = (figures("patches", view) for view in ("zoo", "layers", "unrolled"))
    looped = {(unit.layer, unit.colour, unit.mark, unit.loop) for unit in zoo.units if unit.loop}
    assert looped == {("memory", "blue", "circle", Stroke())}
    assert (words(layers).count("memory: out"), words(unrolled).count("memory: out")) == (1, 2)


def test_attend_and_sequence_are_named_in_each_view():
    for view, wanted in {
        "zoo": {"attention", "positions as steps"},
        "layers": {"attends to earlier steps, window 5", "sequence(before=1)"},
        "unrolled": {"earlier steps, window 5", "a position to each step"},
    }.items():
        said = words(*figures("patches", view))
        assert wanted <= set(said)
        assert "clock" not in " ".join(said)


@pytest.mark.parametrize("view", ["zoo", "layers"])
def test_with_several_clocks_each_layer_with_steps_names_its_own(view):
    said = words(*figures("two_clocks", view))
    assert (said.count("clock=source"), said.count("default clock")) == (2, 5)


def test_the_end_of_an_inner_network_on_another_clock_is_no_output():
    graph = nndsl.parse(f"{clocked.DECLARATIONS} network N {{ {clocked.NETWORKS['blocks']} }}").spec.graph
    colours = [{card.colour for card in figure.rectangles} for figure in figures_of(graph, "unrolled")]
    assert ["orange" in used for used in colours] == [False, True]


def test_each_clock_is_unrolled_on_its_own():
    source, written = map(words, figures("two_clocks", "unrolled"))
    cards = "encoder: gru", "summary: pool", "decoder: gru", "look: cross", "written: tokens", "attention"
    assert [source.count(card) for card in cards] == [3, 1, 1, 1, 0, 0]
    assert [written.count(card) for card in cards] == [1, 1, 3, 3, 3, 3]
    assert {"unrolled in time: default clock", "all steps, clock=source", "attends to clock=source"} <= set(written)
    assert "all steps" not in written  # which would join the steps of the queries to one another
