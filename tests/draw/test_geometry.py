"""What must hold of every figure, checked on the shipped specs, on awkward networks and on random ones."""

import random
from itertools import combinations, pairwise
from math import ceil, dist
from pathlib import Path

import pytest

import nndsl
from nndsl.api import shipped_specs
from nndsl.draw.figure import LOOP_RADIUS, RADIUS, Figure, Polyline
from nndsl.draw.geometry import Box, Point
from nndsl.draw.sheet import arrange, legend_of
from nndsl.draw.zoo.view import zoo_figure

PARTS = """
network Skip { x: input[2] -> a: hidden[2] -> y: output[2]; x -[identity]-> y }
network Nest { x: input[2] -> inner: 4 * Skip() -> y: output[2] }
network Fork { x: input[2] -> a: hidden[30] -> y: output[2]; x -> b: gru[3] -> y }
network Lone { x: input[2] -> y: output[2] }
"""
AWKWARD = {
    "skip": "x: input[8] -> a: hidden[1] -> b: lstm[8] -> y: output[8]; x -> y; x -> b; a -> y",
    "feedback": "x: input[3] -> h: hidden[4] -> y: output[2]; y -[delayed]-> h; x -[delayed(2)]-> h",
    "same column": "x: input[3] -> a: gru[4] -> y: output[2]; x -> b: gru[2] -[delayed]-> a; y -[delayed]-> b",
    "mutual": "x: input[3] -> a: gru[4] -> y: output[2]; x -> b: hidden[2] -> y; b -[delayed]-> a; a -[delayed]-> b",
    "lone unit": "s: backfed[1](sign); s <-> s; train hebb",
    "ring": "s: backfed[64](sign); s <-> s; train hebb",
    "shared ring": "v: backfed[8] <-> h: binary[8]; v <-> v; h <-> h; train cd",
    "lateral": "v: backfed[6] <-> h: binary[8] <-> g: binary[3] -> y: output[2]; h <-> h; train cd",
    "reservoir": "x: input[4] -[random(0.3)]-> r: leaky[500] -> y: output[3]; r -[random(0.1), delayed]-> r; x -> y",
    "repeats": "x: input[2] -> a: 3 * Nest() -> b: 1000 * Skip() -> y: output[2]; x -> side: hidden[5] -> y",
    "parallel repeats": "x: input[2] -> a: 2 * Skip() -> y: output[2]; x -> b: 2 * Skip() -> y; b -[delayed]-> b",
    "blocks": "x: input[2] -> a: Fork() -> b: Lone() -> y: output[2]; x -> c: 2 * Fork() -> y; y -[delayed]-> c",
    "map": "x: input[20] -[distance]-> m: hidden[4, 4](linear); z: input[2] -[distance]-> m; train kohonen",
    "map in a line": "x: input[2] -[distance]-> m: hidden[6](linear); train kohonen",
    "two states": "s: tokens[2] -> n: output(softmax, target=next(s)); train count",
    "skips": "x: input[9] -> a: hidden[9] -> b: hidden[9] -> c: hidden[9] -> y: output[9]; x -> b; x -> c; x -> y;"
    "a -> c; a -> y; b -> y",
    "long names": f"{'W' * 90}: input[1, 1000, 1000] -> {'出力' * 20}: output[1]",
}


def random_network(seed: int) -> str:
    """Odd seeds have inner networks too."""
    generator = random.Random(seed)
    sizes = generator.choice([(1, 2, 3, 5, 8), (1, 4, 20, 300, 5000)])
    count = generator.randint(3, 9)
    kinds = ["hidden[{}]", "lstm[{}]", "leaky[{}]", *["Fork()", "2 * Skip()", "Lone()"] * (seed % 2)]
    cells = ["input[{}]", *generator.choices(kinds, k=count - 2), "output[{}]"]
    names = [f"n{number}{generator.choice(['', '', '_with_a_long_name'])}" for number in range(count)]
    lines = [f"{name}: {cell.format(generator.choice(sizes))}" for name, cell in zip(names, cells, strict=True)]
    forward = {(generator.randrange(n), n) for n in range(1, count)}
    forward |= {(n, generator.randrange(n + 1, count)) for n in range(count - 1)}
    delayed = {(generator.randrange(count), generator.randrange(1, count)) for _ in range(3)}
    for pairs, modifier in ((forward, ""), (delayed, ", delayed")):
        for a, b in sorted(pairs):
            style = generator.choice(["full", "random(0.4)", "random(0.4), fixed"])
            lines.append(f"{names[a]} -[{style}{modifier}]-> {names[b]}")
    return "; ".join(lines)


BODIES = AWKWARD | {f"random {seed}": random_network(seed) for seed in range(24)}
FILES = shipped_specs() | {path.stem: path for path in sorted((Path(__file__).parent / "networks").glob("*.zoo"))}


@pytest.fixture(scope="module", params=[*FILES, *BODIES])
def figure(request) -> Figure:
    name = request.param
    network = nndsl.parse(f"{PARTS} network N {{ {BODIES[name]} }}") if name in BODIES else nndsl.load(FILES[name])
    return zoo_figure(network.spec.graph)


def course(edge: Polyline) -> list[Point]:
    curves = (
        start.towards(corner, step / 12).towards(corner.towards(end, step / 12), step / 12)
        for start, corner, end in edge.bends()
        for step in range(13)
    )
    return [edge.points[0], *curves, edge.points[-1]]


def distance_to_segment(point: Point, start: Point, end: Point) -> float:
    along, offset = complex(*end) - complex(*start), complex(*point) - complex(*start)
    return abs(offset - along * min(1, max(0, (offset / along).real))) if along else abs(offset)


def overlap(a: Box, b: Box) -> bool:
    return min(a.right, b.right) - max(a.left, b.left) > 0.01 and min(a.bottom, b.bottom) - max(a.top, b.top) > 0.01


def holds(outer: Box, inner: Box) -> bool:
    return all(outer[side] < inner[side] and inner[side + 2] < outer[side + 2] for side in (0, 1))


def test_units_are_at_least_80_apart(figure):
    assert all(dist(a.centre, b.centre) > 79.99 for a, b in combinations(figure.units, 2))


def test_edges_touch_only_the_two_units_that_they_join(figure):
    for edge in figure.edges:
        segments, near = list(pairwise(course(edge))), edge.box.grown(RADIUS + 1)
        touched = {
            unit.centre
            for unit in figure.units
            if overlap(near, unit.box) and any(distance_to_segment(unit.centre, *s) < RADIUS + 1 for s in segments)
        }
        assert touched == {edge.points[0], edge.points[-1]}


def test_nothing_lies_over_text(figure):
    texts = [label.box for label in figure.labels]
    assert not any(overlap(a, b) for a, b in combinations(texts, 2))
    assert not any(overlap(text, unit.box.grown(1)) for text in texts for unit in figure.units)
    for edge in figure.edges:
        if near := [text.grown(1) for text in texts if overlap(text, edge.box.grown(2))]:
            steps = ((a, b, ceil(dist(a, b) / 2)) for a, b in pairwise(course(edge)))
            points = [a.towards(b, step / count) for a, b, count in steps for step in range(count)]
            assert not any(holds(text, Box(*point, *point)) for text in near for point in points)


def test_every_layer_is_joined_to_something(figure):
    ends = {point for edge in figure.edges for point in (edge.points[0], edge.points[-1])}
    joined = {unit.layer for unit in figure.units if unit.centre in ends}
    targets = {"wanted"}  # of `force`: only `target=` names it, and that is no arrow
    assert len(figure.units) == 1 or joined == {unit.layer for unit in figure.units} - targets


def test_a_frame_holds_the_layers_of_one_inner_network(figure):
    layers = {unit.layer for unit in figure.units}
    blocks = {name[: dot + 1] for name in layers for dot, letter in enumerate(name) if letter == "."}
    networks = [{name for name in layers if name.startswith(block)} for block in blocks]
    for frame in figure.frames:
        assert {unit.layer for unit in figure.units if holds(frame, unit.box)} in networks


def test_the_title_stands_above_everything(figure):
    title, *others = figure.labels
    assert figure.title.startswith(title.text)
    assert all(title.box.top < part.box.top for part in (*others, *figure.units, *figure.edges))


def test_frames_cut_through_no_unit_text_or_frame(figure):
    for frame in figure.frames:
        for box in (*(part.box for part in (*figure.units, *figure.labels)), *figure.frames):
            assert box is frame or holds(frame, box) or holds(box, frame) or not overlap(frame, box)


def test_everything_is_on_the_sheet(figure):
    sheet = arrange([figure])
    ((_, shift),) = sheet.placed
    page = Box(-shift.x, -shift.y, sheet.width - shift.x, sheet.height - shift.y)
    boxes = [*figure.frames, *(part.box for part in (*figure.units, *figure.edges, *figure.labels))]
    assert all(holds(page, box) for box in boxes)


@pytest.fixture(scope="module")
def zoo() -> list[Figure]:
    return [zoo_figure(nndsl.load(name).spec.graph) for name in shipped_specs()]


def test_a_poster_is_well_filled_and_has_no_overlap(zoo):
    sheet = arrange(zoo)
    boxes = [figure.box.moved(*shift) for figure, shift in sheet.placed]
    assert [figure for figure, _ in sheet.placed] == zoo
    assert all(holds(Box(0, 0, sheet.width, sheet.height).grown(0.01), box) for box in boxes)
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    assert 0.8 < sheet.width / sheet.height < 1.8
    assert sum(box.width * box.height for box in boxes) > 0.66 * sheet.width * sheet.height


def test_a_few_figures_keep_their_order_in_one_row():
    figures = [zoo_figure(nndsl.load(name).spec.graph) for name in ("adversarial", "autoencoder", "bayesian")]
    boxes = [figure.box.moved(*shift) for figure, shift in arrange(figures).placed]
    assert all(a.top == pytest.approx(b.top) and a.right < b.left for a, b in pairwise(boxes))


@pytest.mark.parametrize("width", [100, 900, 4000])
def test_a_legend_fits_its_width_and_its_frame(zoo, width):
    legend = Figure(legend_of(zoo, width))
    boxes = [part.box.grown(1) for part in (*legend.units, *legend.edges, *legend.labels)]
    assert legend.box.width <= max(width, 520)
    assert all(holds(legend.frames[0], box) for box in boxes)
    assert not any(overlap(a.grown(-1), b.grown(-1)) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("name", ["adversarial", "two_by_two", "unet", "echo_state"])
def test_captions_and_loops_have_room(name):
    figure = zoo_figure(nndsl.load(FILES[name]).spec.graph)
    wide = [Box(box.left - 6.9, box.top, box.right + 6.9, box.bottom) for box in (x.box for x in figure.labels)]
    assert not any(overlap(a, b) for a, b in combinations(wide, 2))
    for start, end in (edge.points for edge in figure.edges if len(edge.points) == 2):
        assert not any(box.is_cut(start, end) for box in wide)
        loops = [unit.loop_centre for unit in figure.units if unit.loop and unit.centre not in (start, end)]
        assert all(distance_to_segment(loop, start, end) > LOOP_RADIUS + 2 for loop in loops)
