"""What must hold of every figure of the `layers`, `cell` and `unrolled` views, read from its shapes alone."""

import math
import random
from itertools import combinations, pairwise
from pathlib import Path

import clocked
import pytest
import random_networks
from sampling import sampled

import nndsl
from nndsl.api import load_for_view, shipped_specs
from nndsl.draw.figure import ARROW_LENGTH, Figure
from nndsl.draw.geometry import Box, Point
from nndsl.draw.outline import fold
from nndsl.draw.picture import figures_of
from nndsl.graph.modules import standard_prelude

NETWORKS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "networks").glob("*.zoo"))}
STANDARD_CELLS = [line.split()[1].split("(")[0] for line in standard_prelude().splitlines() if line.startswith("cell ")]
PARTS = """
network Skip { x: input[2] -> a: gru[2] -> y: output[2]; x -[identity]-> y }
network Tree { x: input[2] -> y: output[2]; back: index; y -[delayed(back)]-> y }
network Nest { x: input[2] -> inner: 4 * Skip() -> y: output[2]; x -> side: Skip() -> y }
"""
AWKWARD = {
    "symmetric": "v: backfed[6] <-> h: binary[8] <-> g: binary[3] -> y: output[2]; h <-> h; train cd",
    "many loops": "x: input[2] -> h: peephole_lstm[2] -> y: output[2]; h -[delayed(2), fixed]-> h;"
    "h.c -[delayed(9)]-> h.g",
    "into frames": "x: input[2] -> a: Nest() -> b: Nest() -> y: output[2]; x -> b.side.a;"
    "b.side.a -[delayed]-> a.side.a",
    "fan": "; ".join(["x: input[2]", "y: output[2]", *(f"x -> h{n}: hidden[2] -> y" for n in range(14))]),
    "dense": "n0: input[2]; n9: output[2]; "
    + "; ".join(
        [*(f"n{n}: hidden[2]" for n in range(1, 9)), *(f"n{a} -> n{b}" for a, b in combinations(range(10), 2))]
    ),
    "tall": "x: input[2] -> " + " -> ".join(f"h{n}: Skip()" for n in range(12)) + " -> y: output[2]",
    "apart": "a: input[2] -> b: output[2]; c: input[2] -> d: lstm[2] -> e: output(target=f); f: input[3]",
    "long names": f"{'W' * 90}: input[1, 1000] -[delayed]-> {'出力' * 20}: output[1]",
    "inner index": "x: input[2] -> t.x; i: index -> t.back; t: Tree() -> y: output[2]",
    "summary as query": "x: input[2] -> h: gru[2] -[last]-> s: pool; h -[attention(1, false, query=s)]-> y: output[2]",
    "summary per step": "x: input[2] -> h: gru[2] -[average]-> y: output[2]; x -> y; h -[last]-> y",
    "attention": "x: input[4] -> q: gru[4](backward=true) -> y: output[4]; q -[delayed(3)]-> q; i: index;"
    "x -[attention(2, causal=false, query=q)]-> y; x -[attention(1, causal=true), name=w]-> y; y -[delayed(i)]-> y",
}


def tangle(seed):
    """Layers and inner networks, with arrows forwards and delayed arrows anywhere."""
    dice = random.Random(seed)
    count = dice.randint(4, 10)
    kinds = dice.choices(["hidden[2]", "lstm[2]", "gru[2]", "Skip()", "Nest()"], [4, 1, 1, 2, 1], k=count - 2)
    lines = [f"n{number}: {kind}" for number, kind in enumerate(["input[2]", *kinds, "output[2]"])]
    forward = {(dice.randrange(n), n) for n in range(1, count)}
    forward |= {(n, dice.randrange(n + 1, count)) for n in range(count - 1)}
    lines += [f"n{a} -[{dice.choice(['full', 'random(0.4), fixed'])}]-> n{b}" for a, b in sorted(forward)]
    delayed = {(dice.randrange(count), dice.randrange(1, count), dice.choice([1, 1, 4])) for _ in range(4)}
    return "; ".join(lines + [f"n{a} -[full, delayed({delay})]-> n{b}" for a, b, delay in sorted(delayed)])


BODIES = AWKWARD | {f"tangle {seed}": tangle(seed) for seed in range(12)} | clocked.NETWORKS
SEEDS = sampled(random_networks.SEEDS, random_networks.SEEDS[::5])


@pytest.fixture(scope="module", params=[*shipped_specs(), *NETWORKS, *BODIES, *SEEDS])
def graph(request):
    name = request.param
    if isinstance(name, int):
        return nndsl.parse(random_networks.case(name).text).spec.graph
    if name in BODIES:
        return nndsl.parse(f"{PARTS} {clocked.DECLARATIONS} network N {{ {BODIES[name]} }}").spec.graph
    return nndsl.load(NETWORKS.get(name, name)).spec.graph


def overlap(a: Box, b: Box):
    return min(a.right, b.right) - max(a.left, b.left) > 0.01 and min(a.bottom, b.bottom) - max(a.top, b.top) > 0.01


def holds(outer: Box, inner: Box):
    return all(outer[side] <= inner[side] and inner[side + 2] <= outer[side + 2] for side in (0, 1))


def touches(box: Box, point: Point):
    return holds(box.grown(0.6), Box(*point, *point))


def share_a_stretch(first, second):
    for along, across in ((0, 1), (1, 0)):
        levels = [point[across] for point in (*first, *second)]
        (a, b), (c, d) = (sorted(point[along] for point in leg) for leg in (first, second))
        if max(levels) - min(levels) < 2 and min(b, d) - max(a, c) > 1:
            return True
    return False


def shapes_of(figure: Figure):
    """Without the dots, at which wires meet."""
    return [shape.box for shape in (*figure.rectangles, *figure.discs) if shape.box.width > 8]


def faults(figure: Figure):
    shapes, labels = shapes_of(figure), [label.box for label in figure.labels]
    legs = [leg for edge in figure.edges for leg in pairwise(edge.points)]
    for kind, boxes in (("shapes", shapes), ("labels", labels)):
        yield from (f"{kind} overlap: {a}, {b}" for a, b in combinations(boxes, 2) if overlap(a, b))
        yield from (f"a wire cuts {kind}: {box}" for box in boxes for leg in legs if box.grown(-0.5).is_cut(*leg))
    for holders, held in ((shapes, labels), (figure.frames, [*shapes, *labels, *figure.frames])):
        pairs = ((outer, inner) for outer in holders for inner in held if overlap(outer, inner))
        yield from (f"{b} straddles {a}" for a, b in pairs if not (holds(a, b) or (b in holders and holds(b, a))))
    yield from (f"wires share a stretch: {a}, {b}" for a, b in combinations(legs, 2) if share_a_stretch(a, b))
    for edge in figure.edges:
        for wanted, leg in ((edge.arrow, edge.points[-2:]), (edge.back_arrow, edge.points[:2])):
            if wanted and math.dist(*leg) < ARROW_LENGTH:
                yield f"no room for an arrowhead: {leg}"


def text_in(figure: Figure, box: Box):
    return " ".join(label.text for label in figure.labels if holds(box, label.box))


def test_the_checks_can_fail():
    (figure,) = figures_of(nndsl.load("lstm").spec.graph, "layers")
    box, (edge, *_) = figure.rectangles[0].box, figure.edges
    through = type(edge)((box.centre.moved(-200, 0), box.centre.moved(200, 0)))
    spoilt = Figure([edge, edge, through, *figure.rectangles * 2, *figure.labels * 2, box.moved(9, 9)])
    found = " ".join(faults(spoilt))
    assert all(word in found for word in ("shapes overlap", "labels overlap", "cuts shapes", "straddles", "stretch"))


def test_layers_are_clean_and_joined_as_in_the_graph(graph):
    (figure,), outline = figures_of(graph, "layers"), fold(graph)
    assert not list(faults(figure))
    boxes = dict(zip(outline.layers, (card.box for card in figure.rectangles), strict=True))

    def layer_at(point):
        (name,) = (name for name, box in boxes.items() if touches(box, point))
        return name

    drawn = {(layer_at(edge.points[0]), layer_at(edge.points[-1]), edge.back_arrow) for edge in figure.edges}
    memories = {(name, name, False) for name in boxes if outline.hidden_memory(name)}
    assert drawn == {(link.source, link.target, link.connection.symmetric) for link in outline.links} | memories
    for name, box in boxes.items():
        assert text_in(figure, box).startswith(outline.layers[name].own_name[:8])
        assert sum(holds(frame, box) for frame in figure.frames) == len(outline.holders[name])


def test_cells_and_steps_are_clean(graph):
    for figure in figures_of(graph, "cell") + (figures_of(graph, "unrolled") if graph.sequential else []):
        assert not list(faults(figure))


@pytest.mark.parametrize("name", STANDARD_CELLS)
def test_standard_cells_are_clean(name):
    (figure,) = figures_of(load_for_view(name, None, None, "cell", name).graph, "cell", name)
    assert not list(faults(figure))


@pytest.mark.parametrize(
    "lines",
    [
        "out = 1",
        "out = out@1",
        "param p = 1; out = p * time",
        "ports a, b; out = a",
        "ports a, b; loop full; out = b; twin = b; spare = a * a",
        "ports x; loop full; out = 2",
        "ports x; loop full; out = x.loop",
        "ports x; loop identity; out = x@2 + x",
        "ports a, b, c; out = where(a > b, c, out@1) + clip(a, b, c)",
        "ports a, b; v = a.feed; loop v -> a; loop out -[delayed(3)]-> a; loop v -[delayed]-> a; out = a * b",
        "ports x; k = 3; out = k * x + k; penalty out; penalty x ^ 2",
        "ports x; running m = batch_mean(x); v = m; out = v; penalty sin(sin(sin(sin(x))))",
        f"ports {'p' * 80}, q; {'v' * 80} = tanh(q); out = {'v' * 80} - {'p' * 80}",
        "axes a = 2, b = 2, c = 2; ports x[a, b, c, unit], i[], j[], k[]; out = x[a=i, b=j, c=k, unit=i + j]",
        "axes a = units / 2; ports q[a], k[a], v; out = attend(q, k, v, over=a, window=3)",
        "ports x; v0 = x; " + "".join(f"v{n + 1} = v{n // 2} - tanh(v{n}); " for n in range(40)) + "out = v40",
    ],
    ids=lambda lines: lines[:40],
)
def test_odd_cells_are_clean(lines, tmp_path):
    (tmp_path / "odd.zoo").write_text(f"cell odd {{ {lines} }}")
    (figure,) = figures_of(load_for_view(tmp_path / "odd.zoo", None, None, "cell", None).graph, "cell")
    assert not list(faults(figure))
    assert {"out", "out(t)"} & {label.text for label in figure.labels}


FUNCTIONS = {"\N{GREEK SMALL LETTER SIGMA}": "sigmoid", "tanh": "tanh", "sin": "sin"}
IN_PYTHON = str.maketrans({"\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*", "\N{DIVISION SIGN}": "/"})
KNOWN = {"sigmoid": lambda x: 1 / (1 + math.exp(-x)), "tanh": math.tanh, "sin": math.sin}


def random_equations(seed):
    dice, names, equations = random.Random(seed), ["a", "b", "c", "m@1", "out@1", "b@2"], {}

    def expression(depth):
        if not depth:
            return dice.choice(names)
        first, second, operator = expression(depth - 1), expression(dice.randrange(depth)), dice.choice("++-**/")
        binary = f"({first} {operator} {second})" if operator != "/" else f"({first} / (3 + sin({second})))"
        return dice.choice([binary, binary, binary, f"{dice.choice(list(KNOWN))}({first})", f"(2 - {first})"])

    for name in ("v", "m", "out"):
        equations[name] = expression(dice.randint(1, 3))
        names.append(name)
    return equations


def read_circuit(figure: Figure, given):
    """Works out each result as a reader would: by following the wires back from the right side."""
    shapes = shapes_of(figure)

    def word_beside(point):
        (word,) = (label.text for label in figure.labels if touches(label.box.grown(6), point))
        return word

    def carried(edge):
        start = edge.points[0]
        for box in shapes:
            if touches(box, start):
                return worked_out(box)
        if any(disc.centre == start for disc in figure.discs):
            earlier = figure.edges[: figure.edges.index(edge)]
            (trunk, *_) = (e for e in earlier for leg in pairwise(e.points) if touches(type(edge)(leg).box, start))
            return carried(trunk)
        return given[word_beside(start).translate(IN_PYTHON)]

    def worked_out(box):
        text = text_in(figure, box).translate(IN_PYTHON)
        if text in given:
            return given[text]
        arriving = sorted((e for e in figure.edges if touches(box, e.points[-1])), key=lambda e: e.points[-1].x)
        values = [f"({carried(edge)!r})" for edge in arriving]
        if text in FUNCTIONS:
            return KNOWN[FUNCTIONS[text]](eval(*values))
        return eval(
            text.join(values) if len(values) == 2 else text + values[0] if text[0].isdigit() else values[0] + text
        )

    results = [edge for edge in figure.edges if edge.points[-1].x > max(box.right for box in shapes)]
    return {word_beside(edge.points[-1]).removesuffix("(t)"): carried(edge) for edge in results}


@pytest.mark.parametrize("seed", range(40))
def test_a_circuit_is_clean_and_works_out_its_equations(seed, monkeypatch):
    monkeypatch.setattr("nndsl.draw.cell.view.WIDEST_CIRCUIT", math.inf)
    equations = random_equations(seed)
    lines = "; ".join(f"{name} = {text}" for name, text in equations.items())
    cell = f"cell mixed {{ ports a, b, c; {'loop full;' * (seed % 2)} {lines} }}"
    network = nndsl.parse(f"{cell} network N {{ x: input[1] -> h: mixed[1] -> y: output[1] }}")
    (figure,) = figures_of(network.spec.graph, "cell", "h")
    assert not list(faults(figure))
    given = {"a": 0.3, "b": -0.7, "c": 1.1, "m(t-1)": 0.45, "out(t-1)": -0.2, "b(t-2)": 0.9}
    expected = {name.replace("(t-", "_").rstrip(")"): value for name, value in given.items()}
    for name, text in equations.items():
        expected[name] = eval(text.replace("@", "_"), KNOWN | expected)
    results = read_circuit(figure, given)
    assert "out" in results
    assert results == pytest.approx({name: expected[name] for name in results})
