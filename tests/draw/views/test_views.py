"""What the `layers`, `cell` and `unrolled` views say, and how they are reached."""

import os
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import nndsl
from nndsl.api import load_for_view
from nndsl.cli.main import main
from nndsl.draw.picture import figures_of

HERE = Path(__file__).parent
VIEWS = ("layers", "cell", "unrolled")
GOLDEN = """
cell keeper(activation=gelu) {
  ports keep(bias=1), fresh
  loop full
  param gain = 1
  store = sigmoid(keep) * store@1 + gain * activation(fresh)
  out = store - mean(store) + 0.1 * normal()
  penalty 0.01 * store ^ 2
}
network Block { x: input[4] -[attention(2, causal=true)]-> y: output[4]; x -[identity]-> y }
network Golden "A bit of everything" {
  x: input[3] -[random(0.5), fixed]-> h: keeper[4] -> body: 3 * Block() -[last]-> end: pool -> y: output[2](softmax)
  x -[delayed(5)]-> h.keep
}
"""
PLAIN = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*", "\N{GREEK SMALL LETTER SIGMA}": "s", "\N{MIDDLE DOT}": "|"}
)


def texts(svg):
    return [element.text.translate(PLAIN) for element in ElementTree.fromstring(svg).findall(".//{*}text")]


def said(statements, view, declarations="", **options):
    return texts(nndsl.parse(f"{declarations} network N {{ {statements} }}").draw(view=view, **options))


def circuit(lines, declarations=""):
    cell = f"{declarations} cell own {{ ports x; {lines} }}"
    return said("x: input[2] -> h: own[2] -> y: output[2]", "cell", cell, cell="own")


@pytest.mark.parametrize("view", VIEWS)
def test_golden_pictures(view, tmp_path):
    drawn = nndsl.parse(GOLDEN).draw(tmp_path / f"{view}.svg", view=view)
    assert drawn == (HERE / "golden" / f"{view}.svg").read_text(encoding="utf-8"), f"the new one is in {tmp_path}"


def test_another_process_gives_the_same_bytes_without_numba():
    program = (
        "import sys, nndsl; network = nndsl.parse(sys.argv[1]);"
        "sys.stdout.buffer.write(''.join(network.draw(view=view) for view in sys.argv[2:]).encode());"
        "assert not {'numba', 'numpy'} & set(sys.modules)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    done = subprocess.run(
        [sys.executable, "-c", program, GOLDEN, *VIEWS], env=environment, capture_output=True, check=True
    )
    assert done.stdout.decode() == "".join(nndsl.parse(GOLDEN).draw(view=view) for view in VIEWS)


@pytest.mark.parametrize("view", VIEWS)
def test_names_and_titles_stay_text(view, tmp_path):
    cell = "cell ячейка { ports вход; 记忆 = вход + 记忆@1; out = 记忆 > 0 }"
    network = nndsl.parse(f'{cell} network N "</text> & \\"q\\"" {{ x: input[1] -> 层: ячейка[1] -> y: output[1] }}')
    wanted = {"cell ячейка", "out = 记忆 > 0"} if view == "cell" else {'</text> & "q"', "层: ячейка"}
    assert wanted <= set(texts(network.draw(tmp_path / "picture.dot", view=view)))
    assert "ячейка" in (tmp_path / "picture.dot").read_text(encoding="utf-8")


def test_resnet_has_its_published_count_and_a_folded_stage():
    words = texts(nndsl.load(HERE.parent / "networks" / "resnet18.zoo").draw(view="layers"))
    assert "60 layers | 11,689,512 weights to train | 9,600 not trained" in words
    assert {"* 2", "conv 7*7, stride 2", f"64*112*112 | {3 * 64 * 7 * 7:,} weights"} <= set(words)
    assert words.count("Basic") == 4


def test_a_tall_network_goes_on_in_further_columns():
    (figure,) = figures_of(nndsl.load(HERE.parent / "networks" / "resnet18.zoo").spec.graph, "layers")
    assert 0.6 < figure.box.width / figure.box.height < 1.2


@pytest.mark.parametrize(
    ("statements", "label"),
    [
        ("x: input[2, 8] -[conv(3, 2, dilation=2)]-> y: output[2]", "conv 3, stride 2, dilation 2"),
        ("x: input[2, 8, 8] -[maxpool(2)]-> y: output", "maxpool 2*2"),
        ("x: input[2, 8] -[interpolate(2, linear)]-> y: output", "interpolate *2, linear"),
        ("x: input[9] -[random(0.25), fixed, delayed(3)]-> y: output[9]", "random 25%, delayed 3, fixed"),
        ("x: input[2] -[name=w]-> h: hidden[3] -[tied(w, transposed)]-> y: output[2]", "full, tied to w, transposed"),
        ("x: input[2] -> h: lstm[3]; x -> h.f; h -> y: output[2]", "to f: full"),
        ("x: input[2] -> h: lstm[3]; h.c -> y: output[2]", "from c: full"),
        ("x: input[2] -> b: 3 * B() -> y: output[2]; b -[full, delayed]-> b", "full, delayed, from copy 3"),
        ("x: input[2] -> a: B() -> b: B(tied=a) -> y: output[2]", "tied to a"),
        ("x: input -> y: output(target=next(x, 2))", "target: next(x, 2)"),
    ],
)
def test_the_layers_view_says(statements, label):
    assert label in said(statements, "layers", "network B { x: input[2] -> y: output[2] }")


def test_too_many_long_arrows_are_elided(monkeypatch):
    monkeypatch.setattr("nndsl.draw.layered.diagram.MOST_DUMMIES", 2 * 5 + 3 * 4)
    layers = ["n0: input[1]", *(f"n{n}: hidden[1]" for n in range(1, 5)), "n5: output[1]"]
    words = said("; ".join(layers + [f"n{a} -> n{b}" for a, b in combinations(range(6), 2)]), "layers")
    assert words.count("full") == 9
    assert "left out: 6." in " ".join(words)


def test_the_lstm_is_the_well_known_picture():
    (figure,) = figures_of(nndsl.load("lstm").spec.graph, "cell")
    at = {}
    for label in figure.labels:
        at.setdefault(label.text.translate(PLAIN), []).append(label.box.centre)
    line = [at["c(t-1)"][0], min(at["*"]), at["+"][0], at["c(t)"][0]]
    assert line == sorted(line)
    assert [point.y for point in line] == pytest.approx([line[0].y] * 4)
    for port, function in zip("figo", ("s", "s", "tanh", "s"), strict=True):
        (below,) = at[port]
        assert any(gate.x == pytest.approx(below.x) and line[0].y < gate.y < below.y for gate in at[function])


@pytest.mark.parametrize(
    ("lines", "equation"),
    [
        ("out = x - (x@1 - 1) - 2", "out = x - (x(t-1) - 1) - 2"),
        ("out = x / (2 * x) * (x + 1)", "out = x / (2 * x) * (x + 1)"),
        ("out = (-x) ^ 3 + (x ^ 3) ^ x - x ^ 4", "out = (-x) ^ 3 + (x ^ 3) ^ x - x ^ 4"),
        ("out = (x > 0) * -(x + 1)", "out = (x > 0) * -(x + 1)"),
        ("out = leaky_relu(x)", "out = leaky_relu(x, 0.01)"),
    ],
)
def test_equations_keep_their_meaning(lines, equation):
    assert equation in circuit(lines)


def test_a_declared_function_is_one_gate_and_equal_work_is_shared():
    words = circuit("out = gelu(x) * gelu(x) + normal() * normal()")
    assert (words.count("gelu"), words.count("normal()")) == (1, 2)
    assert "erf" not in " ".join(words)


def test_a_draw_that_passes_through_a_function_is_still_one_draw():
    text = "function nothing(n) = n - linear(n) cell own { ports x; out = x + nothing(normal()) }"
    model = nndsl.parse(text + "network N { x: input[4] -[identity]-> h: own -[identity]-> y: output }")
    assert not model.compile("reference")(np.zeros((3, 4))).any()


def test_a_huge_cell_is_elided():
    words = circuit("v0 = x; " + "".join(f"v{n + 1} = tanh(v{n}); " for n in range(2_000)) + "out = v2000")
    assert f"Too large to draw whole. Ports and values left out: {2_003 - 80:,}." in words
    assert {"out", "v2000"} <= set(words)
    words = circuit("out = " + " + ".join(f"tanh(x@{n})" for n in range(1, 90)))
    assert "Too large to draw whole: some gates are left out." in words
    assert "out" in words


def titles(name, **options):
    return [figure.title for figure in figures_of(nndsl.load(name).spec.graph, "cell", **options)]


def test_which_cells_are_drawn():
    assert titles("bidirectional") == ["cell lstm"]
    assert titles("transformer") == ["cell position", "cell layernorm"]
    assert titles("feed_forward") == ["cell input", "cell hidden(relu)", "cell output(softmax)"]
    assert titles("transformer", cell="body.wide") == titles("lenet", cell="hidden") == ["cell hidden(relu)"]
    with pytest.raises(nndsl.ZooError, match="did you mean `lstm`"):
        titles("lstm", cell="lsmt")


def test_cells_are_drawn_without_a_network(tmp_path):
    spec, picture = tmp_path / "own.zoo", tmp_path / "own.svg"
    spec.write_text("cell own(rate) { ports x; out = rate * out@1 + x }")
    assert not main(["draw", str(spec), "leaky", "--view", "cell", "-D", "rate=0.25", "-o", str(picture)])
    assert {"out = 0.25 * out(t-1) + x", "out = 0.75 * out(t-1) + 0.25 * tanh(x)"} <= set(texts(picture.read_bytes()))
    for params, view, cell, message in [
        (None, "cell", None, "`own` needs `rate`"),
        ({"rat": 1}, "cell", None, "did you mean `rate`"),
        (None, "cell", "owns", "did you mean `own`"),
        ({"rate": 1}, "layers", None, "declares no network"),
    ]:
        with pytest.raises(nndsl.ZooError, match=message):
            load_for_view(spec, params, None, view, cell)


def dashed_arrows(network):
    """For each dashed arrow between two cards: their names, and by how many steps it moves on."""
    (figure,) = figures_of(network.spec.graph, "unrolled")
    steps = sorted(label.top.x for label in figure.labels if label.text.translate(PLAIN) in ("t - 1", "t", "t + 1"))

    def card(point):
        for box in (card.box.grown(1) for card in figure.rectangles):
            if box.left < point.x < box.right and box.top < point.y < box.bottom:
                name = next(line.text for line in figure.labels if box.is_cut(line.top, line.box.centre))
                return name.split(":")[0], min(range(3), key=lambda step: abs(steps[step] - box.centre.x))
        return None

    ends = [(card(edge.points[0]), card(edge.points[-1])) for edge in figure.edges if edge.stroke.delayed]
    return sorted((source[0], target[0], target[1] - source[1]) for source, target in ends if source and target)


def test_delays_join_neighbouring_steps_in_the_direction_of_their_layer():
    assert dashed_arrows(nndsl.load("bidirectional")) == [("future", "future", -1)] * 4 + [("past", "past", 1)] * 4
    feedback = nndsl.parse("network N { x: input[1] -> h: hidden[1] -> y: output[1] -[delayed]-> h }")
    assert dashed_arrows(feedback) == [("y", "h", 1)] * 2


def test_longer_and_indexed_delays_name_their_step():
    words = said("x: input[1] -[delayed(3)]-> y: output[1]", "unrolled")
    assert [word for word in words if " at " in word] == [f"x at t - {back}, full" for back in (4, 3, 2)]
    assert "node at t - left, full" in texts(nndsl.load("recursive").draw(view="unrolled"))


def test_a_layer_that_runs_once_is_drawn_once():
    words = texts(nndsl.load("lstm").draw(view="unrolled"))
    assert [words.count(word) for word in ("h: lstm", "memory: c", "summary: hidden(linear)", "last")] == [3, 2, 1, 1]


def test_a_network_without_time_cannot_be_unrolled():
    with pytest.raises(nndsl.ZooError, match="`LeNet` has no steps in time"):
        nndsl.load("lenet").draw(view="unrolled")


def test_linear_is_named_where_it_is_not_the_default():
    words = said("x: input[1] -> a: hidden[1](linear) -> b: hidden[1] -> y: output[1]", "layers")
    assert {"a: hidden(linear)", "b: hidden(tanh)", "y: output"} <= set(words)


def test_an_inner_output_at_which_the_whole_ends_is_an_output():
    def colours(name):
        (figure,) = figures_of(graph := nndsl.load(name).spec.graph, "layers")
        return {layer: card.colour for layer, card in zip(graph.layers, figure.rectangles, strict=True)}

    assert (colours("adversarial")["on_real.real"], colours("reversible")["g.y"]) == ("orange", "green")


def test_a_box_shows_its_cells_arguments():
    chain = "r: leaky[2](rate=1 / 4) -> d: dropout -> e: dropout(0.1, always=true) -> n: layernorm"
    words = said(f"x: input[2] -> {chain} -> y: output[1]", "layers")
    assert [word for word in words if "=" in word] == ["rate=0.25", "rate=0.5", "rate=0.1, always=true"]


@pytest.mark.parametrize(("typed", "meant"), [("leeky", "leaky"), ("lenett", "lenet")])
def test_a_misspelt_name_suggests_cells_and_specs(typed, meant):
    with pytest.raises(nndsl.ZooError, match=f"did you mean `{meant}`"):
        load_for_view(typed, None, None, "cell", None)
