"""A model's picture shows its own weights."""

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

import nndsl
from nndsl.cli.main import main
from nndsl.draw.figure import Figure, Stroke
from nndsl.draw.picture import draw
from nndsl.draw.zoo.view import zoo_figure

MINUS = "\N{MINUS SIGN}"


def graph_of(body: str):
    return nndsl.parse(f"network N {{ {body} }}").spec.graph


def drawn(body: str, weights: dict) -> Figure:
    graph = graph_of(body)
    assert all(graph.weights[key].shape == value.shape for key, value in weights.items())
    return zoo_figure(graph, weights)


def strokes(figure: Figure, source: str, target: str) -> dict[tuple[int, int], Stroke]:
    starts, ends = ([unit.centre for unit in figure.units if unit.layer == layer] for layer in (source, target))
    return {
        (starts.index(edge.points[0]), ends.index(edge.points[-1])): edge.stroke
        for edge in figure.edges
        if edge.points[0] in starts and edge.points[-1] in ends
    }


def shown(figure: Figure, source: str, target: str) -> dict[tuple[int, int], float | None]:
    return {pair: stroke.weight for pair, stroke in strokes(figure, source, target).items()}


def test_each_edge_has_its_weight_and_the_key_has_the_scale():
    figure = drawn("x: input[2] -> y: output[2]", {"x->y": np.array([[4.0, -2], [1, 0]])})
    assert shown(figure, "x", "y") == {(0, 0): 1, (1, 0): -0.5, (0, 1): 0.25, (1, 1): 0}
    assert [label.text for label in figure.labels][-6:] == ["weight", f"{MINUS}4", f"{MINUS}2", "0", "2", "4"]


def test_a_transposed_weight_is_read_the_other_way():
    body = "x: input[3] -[name=w]-> h: hidden[2] -[tied(w, transposed)]-> y: output[3]"
    figure = drawn(body, {"w": np.arange(6.0).reshape(2, 3)})
    assert shown(figure, "h", "y") == {(j, i): weight for (i, j), weight in shown(figure, "x", "h").items()}
    assert shown(figure, "h", "y")[1, 0] == 3 / 5


def test_of_several_ports_the_strongest_is_shown():
    weights = {"x->y": np.array([[1.0], [2], [-4], [0.5]]), "z->y": np.array([0.0, 3, 1, -1])}
    figure = drawn("x: input[1] -> y: gaussian[2] -> o: output[1]; z: input[2] -[one_to_one]-> y", weights)
    assert shown(figure, "x", "y") == {(0, 0): -1, (0, 1): 0.5}
    assert shown(figure, "z", "y") == {(0, 0): 0.25, (1, 1): 0.75}


def test_a_large_layer_shows_the_middle_unit_of_each_equal_stretch():
    figure = drawn("x: input[1] -> y: output[400]", {"x->y": np.arange(400.0)[:, None]})
    assert sorted(shown(figure, "x", "y").values()) == pytest.approx([50 / 350, 150 / 350, 250 / 350, 1])


def test_random_edges_are_the_models_own():
    model = nndsl.parse("network N { x: input[5] -[random(0.3)]-> y: output[6] }").compile("reference", seed=7)
    rows, columns = model.weights["x->y"].nonzero()
    assert set(shown(zoo_figure(model.spec.graph, model.weights), "x", "y")) == set(zip(columns, rows, strict=True))


def test_a_sparse_reservoir_shows_units_that_are_joined_and_stays_grey():
    body = "x: input[1] -> r: leaky[500] -> y: output[1]; r -[random(0.01), delayed, fixed]-> r"
    matrix = csr_array(random_array((500, 500), density=0.01, random_state=0))
    inner = strokes(drawn(body, {"r@1->r": matrix}), "r", "r")
    assert len(inner) >= 4
    assert set(inner.values()) == {Stroke(delayed=True, fixed=True)}
    assert not strokes(drawn(body, {"r@1->r": csr_array((500, 500))}), "r", "r")


def test_a_markov_chain_shows_its_chances_as_arrows():
    chances = np.array([[0.2, 0.4], [0.8, 0.6]])
    figure = drawn("s: tokens[2] -> n: output(softmax, target=next(s), bias=false)", {"s->n": np.log(chances)})
    rightwards = {edge.points[0].x < edge.points[-1].x: edge.stroke.weight for edge in figure.edges if edge.arrow}
    assert rightwards == pytest.approx({True: 1, False: 0.5})
    assert [unit.loop.weight for unit in figure.units] == pytest.approx([0.25, 0.75])
    assert figure.labels[-1].text == "0.8"


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 1e300])
@pytest.mark.parametrize("body", ["x: input[2] -> y: output[2]", "x: tokens[2] -> y: output(softmax, target=next(x))"])
def test_odd_weights_give_a_sound_picture(body, value):
    svg = draw([graph_of(body)], weights=[{"x->y": np.array([[value, value], [value, 0]], float)}])
    assert "nan" not in svg
    assert "inf" not in svg
    assert svg.count("<path") >= 1


def test_in_print_the_sign_does_not_depend_on_colour():
    graph = graph_of("x: input[1] -> y: output[1]")
    dotted = [draw([graph], theme="print", weights=[{"x->y": np.array([[w]])}]).count("dasharray") for w in (1, -1)]
    assert dotted[1] == dotted[0] + 1


def test_the_command_draws_a_model_file_with_its_weights(tmp_path):
    model = nndsl.parse("network N { x: input[1] -> y: output[1] }").compile("reference")
    model.weights["x->y"] = [[-7.0]]
    model.save(tmp_path / "m.safetensors")
    assert main(["draw", str(tmp_path / "m.safetensors"), "lstm", "-D", "width=77", "-o", str(tmp_path / "m.svg")]) == 0
    svg = (tmp_path / "m.svg").read_text(encoding="utf-8")
    assert f">{MINUS}7<" in svg
    assert ">77<" in svg


HEADS = """
cell heads {
  axes head = 2, key = 3, value = units / 2
  ports gain[], q[key, head], v[head, value]
  score = gain * q
  out[head, value] = v * sum(score, key)
}
"""


def test_a_port_with_other_axes_shows_the_strongest_weight_in_the_units_own_head():
    graph = nndsl.parse(HEADS + "network N { x: input[1] -> h: heads[4] -> y: output[1] }").spec.graph
    gain, q, v = [1.5], [[0, 1], [-4, 0], [3, 1]], [[0, 8], [2, 0]]
    matrix = np.concatenate([gain, np.ravel(q), np.ravel(v)])[:, None]
    figure = zoo_figure(graph, {"x->h": matrix})
    assert shown(figure, "x", "h") == {(0, 0): -4 / 8, (0, 1): 1, (0, 2): 2 / 8, (0, 3): 1.5 / 8}


def test_a_value_with_other_axes_is_read_by_head_too():
    graph = nndsl.parse(HEADS + "network N { x: input[1] -> h: heads[4]; h.score -> y: output[1] }").spec.graph
    (key,) = (c.weight for c in graph.connections if c.target == "y")
    figure = zoo_figure(graph, {key: np.array([[1.0, -2, 0, 0, 3, 4]])})  # [head, key]
    assert shown(figure, "h", "y") == {(0, 0): -0.5, (1, 0): -0.5, (2, 0): 1, (3, 0): 1}


@pytest.mark.parametrize(
    "arrows",
    [
        "x: input[6] -[one_to_one]-> h.q; x -> h; h -> y",
        "x: input[30] -[random(0.3)]-> h -> y; h.score -[random(0.5), delayed]-> h",
        "x: input[3] -> h; h.score -[last]-> s: hidden(linear) -> y",
        "x: input[3, 2, 2] -[sequence]-> s: hidden -> h -> y",
    ],
)
@pytest.mark.parametrize("units", [4, 40])
def test_models_whose_ports_and_values_have_other_sizes_are_drawn(arrows, units):
    network = nndsl.parse(f"{HEADS} network N {{ h: heads[{units}]; y: output[2]; {arrows} }}")
    figure = zoo_figure(network.spec.graph, network.compile("reference", seed=1).weights)
    assert None not in shown(figure, "h", "y").values()
    assert shown(figure, "h", "y")
