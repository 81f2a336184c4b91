"""Synapses in the cell view, and plastic arrows in the others."""

import json
from math import dist
from xml.etree import ElementTree

import pytest

import nndsl
from nndsl.api import load_for_view
from nndsl.cli.main import main
from nndsl.draw.figure import BEAD_RADIUS, RADIUS
from nndsl.draw.picture import figures_of
from nndsl.draw.themes import THEMES

OWN = "synapse slow(rate=0.5) { trace = rate * trace@1 + pre / size(source); w = w@1 + trace * post.potential }\n"
MIXED = f"""{OWN}
network Mixed {{
  x: input[3] -[oja(0.25), within(-1, 2)]-> h: spiking[4] -> y: output[2]
  h -[random(source < 2), delayed(uniform(1, 20)), slow]-> h
}}
"""


def words(figure):
    return " ".join(label.text for label in figure.labels)


def test_a_synapse_is_a_circuit_from_its_ends_to_its_weight():
    (figure,) = figures_of(nndsl.parse(MIXED).spec.graph, "cell", "x->h")
    assert figure.title == "synapse oja"
    assert "w[target, source] = w(t−1) + 0.25 × post × (pre − post × w(t−1))" in words(figure)  # noqa: RUF001
    assert {"pre", "post", "w(t)", "[source]", "[target]"} <= {label.text for label in figure.labels}


def test_a_network_shows_its_synapses_after_its_cells():
    graph = nndsl.parse(MIXED).spec.graph
    figures = figures_of(graph, "cell")
    assert [figure.title for figure in figures] == ["cell spiking", "synapse oja", "synapse slow"]
    assert "delay)" in words(figures[0]) and "pre / size(source)" in words(figures[2])
    assert [figure.title for figure in figures_of(graph, "cell", "slow")] == ["synapse slow"]


def test_synapses_are_drawn_with_no_network(tmp_path):
    def drawn(name, params=None, cell=None):
        return figures_of(load_for_view(name, params, None, "cell", cell).graph, "cell", cell)

    (path := tmp_path / "own.zoo").write_text(OWN + "cell rls { ports x; out = 2 * x + 1 }")
    assert [figure.title for figure in drawn(path)] == ["cell rls", "synapse slow"]
    assert [figure.title for figure in drawn(path, cell="rls")] == ["cell rls"]
    assert "0.125" in words(*drawn(path, {"rate": 0.125}, "slow"))
    assert "axes other = size(source)" in words(*drawn("rls"))


def test_each_plastic_edge_has_a_bead_at_its_target():
    network = nndsl.parse("network N { x: input[3] -[oja]-> h: hidden[4] -> y: output[2]; x -[delta]-> y }")
    (figure,) = figures_of(network.spec.graph, "zoo")
    plastic = [edge for edge in figure.edges if edge.stroke.synapse]
    assert sorted(edge.stroke.synapse for edge in plastic) == ["delta"] * 6 + ["oja"] * 12
    for edge in plastic:
        unit = min(figure.units, key=lambda unit: dist(unit.centre, edge.bead()))
        assert unit.layer == {"oja": "h", "delta": "y"}[edge.stroke.synapse]
        assert RADIUS < dist(unit.centre, edge.bead()) < RADIUS + 2 * BEAD_RADIUS
    svg = network.compile("reference").draw(theme="dark", legend=True)
    (_, legend) = beads = [x for x in ElementTree.fromstring(svg).iter() if x.get("class") == "beads"]
    assert (len(beads[0]), legend.get("fill")) == (18, THEMES["dark"].plastic)
    assert "Plastic: delta, oja" in svg and "oja from x" in svg


@pytest.mark.parametrize(
    ("view", "phrases"),
    [
        ("zoo", ["oja from x", "slow from h@(1 to 20)"]),
        ("layers", ["plastic by oja", "1 to 2", "chance source < 2", "each pair delayed 1 to 20", "plastic by slow"]),
        ("unrolled", ["plastic by oja", "(1 to 20), random by pair, plastic by slow"]),
    ],
)
def test_captions_name_the_synapse_and_what_differs_by_pair(tmp_path, view, phrases):
    network = nndsl.parse(MIXED)
    (figure,) = figures_of(network.spec.graph, view)
    assert [phrase for phrase in phrases if phrase not in words(figure)] == []
    network.draw(tmp_path / "a.dot", view=view)
    edges = [line for line in (tmp_path / "a.dot").read_text(encoding="utf-8").splitlines() if " -> " in line]
    assert {("dot " in line, THEMES["zoo"].plastic in line) for line in edges} == {(True, True), (False, False)}


def test_check_names_them_too(tmp_path, capsys):
    (path := tmp_path / "n.zoo").write_text(MIXED)
    main(["check", str(path)])
    assert "x (full, plastic by oja, within -1 to 2)" in capsys.readouterr().out
    main(["check", str(path), "--json"])
    found = {c["weight"]: c for c in json.loads(capsys.readouterr().out)["connections"]}
    assert (found["x->h"]["synapse"], found["x->h"]["within"]) == ("oja", [-1, 2])
    assert found["h@pair->h"]["pair_delays"] == "1 to 20" and "synapse" not in found["h->y"]
