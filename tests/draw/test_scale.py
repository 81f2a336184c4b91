"""20,000 layers, written out one by one so that none fold."""

import pytest

import nndsl
from nndsl.draw.outline import MOST_DRAWN
from nndsl.draw.picture import figures_of
from nndsl.draw.zoo.view import zoo_figure

LAYERS = 20_000


@pytest.fixture(scope="module")
def graph():
    chain = " -> ".join(f"h{number}: pool[64]" for number in range(LAYERS - 2))
    return nndsl.parse(f"network N {{ x: input[64] -[delayed]-> {chain} -> y: output[1] }}").spec.graph


def test_the_zoo_view_keeps_the_ends_and_counts_the_rest(graph):
    figure = zoo_figure(graph)
    layers = {unit.layer for unit in figure.units}
    assert {"x", "y"} <= layers
    assert len(figure.units) <= MOST_DRAWN
    assert f"Layers left out: {LAYERS - len(layers):,}." in figure.description


@pytest.mark.parametrize("view", ["layers", "unrolled"])
def test_the_layered_views_keep_the_ends_and_count_the_rest(graph, view):
    (figure,) = figures_of(graph, view)
    words = [label.text for label in figure.labels]
    missing = LAYERS - len({word for word in words if ": " in word and "left out" not in word})
    assert len(figure.rectangles) <= MOST_DRAWN + 1
    assert {"x: input", "y: output", f"{missing:,} more layers"} <= set(words)
    assert f"Layers left out: {missing:,}." in " ".join(words)
