"""What must hold of every figure, checked on the shipped specs, on awkward networks and on random ones."""

import random
from itertools import combinations, pairwise
from math import dist

import pytest

import nndsl
from nndsl.api import shipped_specs
from nndsl.draw.figure import RADIUS, Box, Edge, Figure, Point
from nndsl.draw.sheet import WIDEST_ROW, arrange
from nndsl.draw.zoo.layout import zoo_figure

PARTS = """
network Skip { x: input[2] -> a: hidden[2] -> y: output[2]; x -[identity]-> y }
network Nest { x: input[2] -> inner: 4 * Skip() -> y: output[2] }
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
    "long names": f"{'W' * 90}: input[1, 1000, 1000] -> {'出力' * 20}: output[1]",
}


def random_network(seed: int) -> str:
    generator = random.Random(seed)
    sizes = generator.choice([(1, 2, 3, 5, 8), (1, 4, 20, 300, 5000)])
    count = generator.randint(3, 7)
    cells = ["input", *generator.choices(["hidden", "lstm", "leaky"], k=count - 2), "output"]
    lines = [f"n{number}: {cell}[{generator.choice(sizes)}]" for number, cell in enumerate(cells)]
    forward = {(generator.randrange(n), n) for n in range(1, count)}
    forward |= {(n, generator.randrange(n + 1, count)) for n in range(count - 1)}
    delayed = {(generator.randrange(count), generator.randrange(1, count)) for _ in range(3)}
    for pairs, modifier in ((forward, ""), (delayed, ", delayed")):
        lines += [f"n{a} -[{generator.choice(['full', 'random(0.4)'])}{modifier}]-> n{b}" for a, b in sorted(pairs)]
    return "; ".join(lines)


BODIES = AWKWARD | {f"random {seed}": random_network(seed) for seed in range(20)}


@pytest.fixture(scope="module", params=[*shipped_specs(), *BODIES])
def figure(request) -> Figure:
    name = request.param
    network = nndsl.parse(f"{PARTS} network N {{ {BODIES[name]} }}") if name in BODIES else nndsl.load(name)
    return zoo_figure(network.spec.graph)


def course(edge: Edge) -> list[Point]:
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
    assert not any(overlap(text, part.box.grown(1)) for text in texts for part in (*figure.units, *figure.edges))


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


def test_many_figures_wrap_into_rows_without_overlap():
    sheet = arrange([zoo_figure(nndsl.load("lenet").spec.graph), zoo_figure(nndsl.load("rnn").spec.graph)] * 5)
    boxes = [Box(f.box.left + x, f.box.top + y, f.box.right + x, f.box.bottom + y) for f, (x, y) in sheet.placed]
    assert sheet.width <= WIDEST_ROW
    assert boxes[0].top == boxes[1].top < boxes[-1].top
    assert all(holds(Box(0, 0, sheet.width, sheet.height).grown(0.01), box) for box in boxes)
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
