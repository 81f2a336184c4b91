"""The zoo view says what the graph says."""

from collections import Counter
from itertools import combinations, product
from math import dist

import pytest

import nndsl
from nndsl.draw.figure import Figure, Stroke
from nndsl.draw.geometry import Box, Point
from nndsl.draw.outline import MOST_DRAWN
from nndsl.draw.zoo.columns import MOST_ARCS
from nndsl.draw.zoo.view import zoo_figure

TIMES = "\N{MULTIPLICATION SIGN}"
SKIP = "network Skip { x: input[32] -> a: hidden[32] -> y: output[32]; x -[identity]-> y }"


def drawn(body: str, before: str = "") -> Figure:
    return zoo_figure(nndsl.parse(f"{before} network N {{ {body} }}").spec.graph)


def centres(figure: Figure, layer: str) -> list[Point]:
    return [unit.centre for unit in figure.units if unit.layer == layer]


def between(figure: Figure, source: str, target: str) -> dict[tuple[int, int], object]:
    starts, ends = centres(figure, source), centres(figure, target)
    return {
        (starts.index(edge.points[0]), ends.index(edge.points[-1])): edge
        for edge in figure.edges
        if edge.points[0] in starts and edge.points[-1] in ends
    }


def is_within(point: Point, box: Box) -> bool:
    return box.left < point.x < box.right and box.top < point.y < box.bottom


def texts(figure: Figure) -> list[str]:
    return [label.text for label in figure.labels]


def looks(figure: Figure) -> dict[str, tuple]:
    return {unit.layer: (unit.colour, unit.mark, bool(unit.loop)) for unit in figure.units}


def test_cells_give_colours_marks_and_loops():
    own = "cell own { ports x; out = x; draw pink triangle }"
    figure = drawn("x: noisy[2] -> a: lstm[2] -> b: gru[2] -> c: gaussian[2] -> d: own[2] -> y: output[2]", own)
    assert looks(figure) == {
        "x": ("yellow", "triangle", False),
        "a": ("blue", "circle", True),
        "b": ("blue", "triangle", True),
        "c": ("green", "circle", False),
        "d": ("pink", "triangle", False),
        "y": ("orange", None, False),
    }


@pytest.mark.parametrize(("target", "mark"), [("x", "circle"), ("next(x)", None), ("h", None)])
def test_only_an_output_that_matches_the_input_is_marked(target, mark):
    assert looks(drawn(f"x: input[2] -> h: hidden[2] -> y: output(target={target})"))["y"][1] == mark


def test_a_small_network_is_drawn_edge_for_edge_in_centred_columns():
    figure = drawn("x: input[2] -> h: hidden[3] -> y: output[1]; x -> y")
    assert [unit.centre.y for unit in figure.units] == [-40, 40, -80, 0, 80, 0]
    assert [len(between(figure, *pair)) for pair in ("xh", "hy", "xy")] == [6, 3, 2]
    assert len(figure.edges) == 11


@pytest.mark.parametrize(
    ("source", "style", "target", "pairs"),
    [
        ("3", "one_to_one", "", {(0, 0), (1, 1), (2, 2)}),
        ("300", "identity", "", {(0, 0), (1, 1), (2, 2)}),
        ("1, 4", "conv(3)", "[1]", {(0, 0), (1, 0), (2, 0), (1, 1), (2, 1), (3, 1)}),
        ("1, 4", "conv(2, dilation=2)", "[1]", {(0, 0), (2, 0), (1, 1), (3, 1)}),
        ("1, 2", "conv(3, stride=2, padding=1)", "[2]", set(product(range(2), range(2)))),
        ("2, 2", "conv(2, groups=2)", "[2]", {(0, 0), (1, 0), (2, 1), (3, 1)}),
        ("1, 2, 4", "maxpool(2)", "", {(i, i % 4 // 2) for i in range(8)}),
        ("2, 2", "avgpool", "", {(0, 0), (1, 0), (2, 1), (3, 1)}),
        ("1, 2", "deconv(2, stride=2)", "[1]", {(0, 0), (0, 1), (1, 2), (1, 3)}),
        ("1, 2", "interpolate(2)", "", {(0, 0), (0, 1), (1, 2), (1, 3)}),
        ("1, 99", "conv(9, padding=same)", "[1]", {(i, j) for i in range(3) for j in range(3) if abs(i - j) < 2}),
    ],
)
def test_styles_join_their_own_pairs(source, style, target, pairs):
    assert set(between(drawn(f"x: input[{source}] -[{style}]-> y: output{target}"), "x", "y")) == pairs


def test_random_edges_come_in_their_true_number_when_small():
    assert len(drawn("x: input[4] -[random(0.25)]-> y: output[5]").edges) == 5
    by_units = between(drawn("x: input[4] -[random(units=0.5)]-> y: output[5]"), "x", "y")
    assert list(Counter(source for source, _ in by_units).values()) == [5, 5]


def test_a_thin_random_connection_still_reaches_every_drawn_unit():
    pairs = between(drawn("x: input[400] -[random(0.001)]-> y: output[400]"), "x", "y")
    assert {i for i, _ in pairs} == {j for _, j in pairs} == {0, 1, 2}
    assert len(pairs) < 9


@pytest.mark.parametrize("sizes", [(784, 400, 20, 400, 784), (2, 9, 5, 4, 6, 1), tuple(range(1, 60, 3)), (9, 10**6)])
def test_a_larger_layer_never_has_fewer_units(sizes):
    cells = ["input", *["hidden"] * (len(sizes) - 2), "output"]
    figure = drawn(" -> ".join(f"n{number}: {cells[number]}[{size}]" for number, size in enumerate(sizes)))
    counts = [len(centres(figure, f"n{number}")) for number in range(len(sizes))]
    by_size = [count for _, count in sorted(zip(sizes, counts, strict=True))]
    assert by_size == sorted(counts)
    assert by_size[0] < by_size[-1] <= 8
    assert all(count <= size and str(size) in texts(figure) for size, count in zip(sizes, counts, strict=True))


def test_an_autoencoder_is_an_hourglass_before_it_has_seen_data():
    figure = drawn("x: input -> code: hidden[100] -> y: output(target=x)")
    assert len(centres(figure, "x")) == len(centres(figure, "y")) > len(centres(figure, "code"))
    assert texts(figure).count("from data") == 2


def test_a_sparse_code_is_wider_than_data_unless_the_sizes_say_otherwise():
    for shape, is_wider in (("", True), ("[784]", False)):
        figure = drawn(f"x: input{shape} -> code: sparse[100] -> y: output(target=x)")
        assert (len(centres(figure, "code")) > len(centres(figure, "x"))) == is_wider


def test_images_narrow_as_they_shrink_however_many_channels_they_gain():
    figure = drawn(
        "a: input[1, 32, 32] -[conv(3, padding=same)]-> b: kernel[8] -[maxpool(2)]-> c: pool"
        " -[conv(3, stride=2)]-> d: kernel[512] -> e: output[10]"
    )
    a, b, c, d, e = (len(centres(figure, layer)) for layer in "abcde")
    assert a == b > c > d > e


def test_open_sizes_are_written_as_such():
    assert f"4{TIMES}?{TIMES}?" in texts(drawn("x: input[1, ?, ?] -[conv(3)]-> y: output[4]"))


def test_a_skip_is_one_arc_above_the_top_row():
    figure = drawn("x: input[32] -> a: hidden[64] -> y: output[32]; x -[identity]-> y")
    (arc,) = between(figure, "x", "y").values()
    assert arc.box.top < min(unit.box.top for unit in figure.units)


def test_delays_are_dashed_and_named_and_fixed_weights_are_grey():
    figure = drawn("x: input[1] -[fixed]-> h: hidden[1] -> y: output[1]; y -[delayed(3)]-> h; h -[delayed, fixed]-> h")
    strokes = [between(figure, *pair)[0, 0].stroke for pair in ("xh", "hy", "yh")]
    assert strokes == [Stroke(fixed=True), Stroke(), Stroke(delayed=True)]
    assert [unit.loop for unit in figure.units] == [None, Stroke(fixed=True), None]
    assert "from y@3" in texts(figure)


def test_a_delayed_connection_does_not_hide_under_its_undelayed_twin():
    figure = drawn("x: input[1] -[delayed]-> y: output[1]; x -> y")
    assert {edge.stroke.delayed: len(edge.points) > 2 for edge in figure.edges} == {False: False, True: True}


def test_an_index_and_a_query_are_joined_to_the_layer_that_they_steer():
    assert between(drawn("x: input[2] -> y: output[2]; left: index; y -[delayed(left)]-> y"), "left", "y")
    assert between(drawn("x: input[2] -[attention(1, causal=true, query=q)]-> y: output; q: input[2]"), "q", "y")


def test_parallel_layers_are_stacked_in_one_column():
    figure = drawn("x: input[2] -> a: lstm[2] -> y: output[1]; x -> b: lstm[2](backward=true) -> y")
    assert len({point.x for layer in "ab" for point in centres(figure, layer)}) == 1
    (upper, _), (_, lower), (middle,) = (centres(figure, layer) for layer in "aby")
    assert middle.y == pytest.approx((upper.y + lower.y) / 2, abs=1)
    # Each has its own caption beneath it.
    tops = {label.text: label.top.y for label in figure.labels}
    assert upper.y < tops["a"] < centres(figure, "b")[0].y < lower.y < tops["b"] < tops["backward"]


def test_columns_follow_the_arrows_and_not_the_order_of_writing():
    figure = drawn("y: output[1]; y -[delayed]-> a; b: hidden[1] -> y; a: hidden[1] -> b; x: input[1] -[delayed]-> a")
    assert [unit.layer for unit in sorted(figure.units, key=lambda unit: unit.centre.x)] == list("xaby")


def test_tied_networks_stand_one_above_the_other():
    figure = drawn(
        "z: input[2] -> g: hidden[32] -> a: Skip() -> y: output[1]; x: input[32] -> b: Skip(tied=a) -> w: output[1]",
        SKIP,
    )
    assert centres(figure, "a.y")[0].x > centres(figure, "g")[0].x
    assert centres(figure, "a.a")[0].x == centres(figure, "b.a")[0].x
    assert len(figure.frames) == 2
    assert {"a", "b", "tied to a"} <= set(texts(figure))


def test_a_symmetric_layer_is_a_ring():
    figure = drawn("s: backfed[5](sign); s <-> s; train hebb")
    assert len({round(dist(point, (0, 0))) for point in centres(figure, "s")}) == 1
    assert set(between(figure, "s", "s")) == set(combinations(range(5), 2))


def test_a_table_of_next_tokens_is_a_ring_of_states():
    figure = drawn("s: tokens[5] -> n: output(softmax, target=next(s)); train count")
    assert looks(figure) == {"s": ("green", "circle", True)}
    assert set(between(figure, "s", "s")) == set(combinations(range(5), 2))
    assert all(dist(unit.loop_centre, (0, 0)) > dist(unit.centre, (0, 0)) + 24 for unit in figure.units)


@pytest.mark.parametrize("output", ["output[5](softmax)", "output(softmax, target=next(s, 2))"])
def test_other_tables_are_no_markov_chain(output):
    assert set(looks(drawn(f"s: tokens[5] -> n: {output}"))) == {"s", "n"}


@pytest.mark.parametrize(("shape", "rows", "columns"), [("10, 10", 3, 3), ("2, 4", 2, 4), ("6", 6, 1)])
def test_a_kohonen_map_is_a_grid_of_neighbours(shape, rows, columns):
    figure = drawn(f"x: input[2] -[distance]-> m: hidden[{shape}](linear); train kohonen")
    units = centres(figure, "m")
    assert (len({unit.y for unit in units}), len({unit.x for unit in units})) == (rows, columns)
    neighbours = {(i, j) for i, j in combinations(range(len(units)), 2) if dist(units[i], units[j]) < 100}
    assert set(between(figure, "m", "m")) == neighbours
    assert len(between(figure, "x", "m")) == 2 * rows


@pytest.mark.parametrize(("modifier", "columns"), [(", fixed", 3), ("", 1)])
def test_a_fixed_random_projection_is_a_cluster(modifier, columns):
    figure = drawn(f"x: input -[random(0.5){modifier}]-> h: hidden[100] -> y: output")
    assert len({point.x for point in centres(figure, "h")}) == columns
    assert {j for _, j in between(figure, "x", "h")} == {i for i, _ in between(figure, "h", "y")}
    assert not between(figure, "h", "h")


def test_a_layer_that_only_ends_a_sequence_is_a_note():
    figure = drawn("x: input[2] -> h: lstm[3] -[last]-> summary: hidden(linear) -> y: output[1]")
    assert set(looks(figure)) == {"x", "h", "y"}
    assert len(between(figure, "h", "y")) == 3
    assert "last step" in texts(figure)
    assert "summary" in looks(drawn("x: input[2] -> h: lstm[3] -[last]-> summary: hidden(tanh) -> y: output[1]"))


def test_captions_tell_what_looks_cannot():
    figure = drawn("x: input[8] -> n: layernorm -[attention(2, causal=true)]-> h: hidden -> y: output[1]")
    assert texts(figure) == ["N", "x", "8", "n", "8", "layernorm", "h", "8", "attention", "y", "1"]


def test_the_longest_way_stays_level_and_a_bypass_goes_beneath_its_middle():
    main = " -> ".join(f"{name}: hidden[50]" for name in "abc")
    figure = drawn(f"x: input[50] -> side: hidden[50] -> y: output[50]; x -> {main} -> y")
    assert len({centres(figure, layer)[0].y for layer in "xabcy"}) == 1
    assert centres(figure, "side")[0].x == centres(figure, "b")[0].x
    assert centres(figure, "side")[0].y > centres(figure, "b")[-1].y


def test_a_short_input_branch_stands_where_it_joins():
    figure = drawn("p: input[2] -> a: hidden[2] -> b: hidden[2] -> y: output[1]; q: input[2] -> y")
    assert centres(figure, "q")[0].x == centres(figure, "b")[0].x
    assert all(len(edge.points) == 2 for edge in figure.edges)


def test_a_small_skip_shares_one_lane_only_if_it_joins_all_to_all():
    for style, lanes in (("full", 1), ("identity", 3)):
        arcs = between(drawn(f"x: input[3] -> h: hidden[2] -> y: output[3]; x -[{style}]-> y"), "x", "y")
        assert len({arc.box.top for arc in arcs.values()}) == lanes


def test_a_reservoir_is_a_block_with_edges_of_its_own():
    figure = drawn("x: input[1] -> r: leaky[1000] -> y: output[1]; r -[random(0.02), delayed, fixed]-> r")
    assert len({point.x for point in centres(figure, "r")}) == 3
    assert {edge.stroke for edge in between(figure, "r", "r").values()} == {Stroke(delayed=True, fixed=True)}


def test_a_repeat_is_one_copy_in_a_frame():
    figure = drawn("x: input[32] -> body: 20 * Skip() -> y: output[32]; x -> side: hidden[32] -> y", SKIP)
    (frame,) = figure.frames
    framed = {unit.layer: unit.colour for unit in figure.units if is_within(unit.centre, frame)}
    assert framed == {"body.0.x": "green", "body.0.a": "green", "body.0.y": "green"}
    assert f"{TIMES} 20" in texts(figure)
    assert between(figure, "body.0.y", "y")
    assert not between(figure, "body.0.y", "body.0.x")


def test_a_deep_recurrent_graph_keeps_its_ends_and_says_what_it_leaves_out():
    depth = 700
    chain = " -> ".join(f"h{number}: lstm[64]" for number in range(depth))
    feedback = "; ".join(f"h{number} -[delayed]-> h{number // 2}" for number in range(1, depth))
    figure = drawn(f"x: input[64] -> {chain} -> y: output[64]; {feedback}")
    layers = {unit.layer for unit in figure.units}
    assert {"x", "y"} <= layers
    assert len(figure.units) <= MOST_DRAWN
    note = f"Too large to draw whole. Layers left out: {depth + 2 - len(layers):,}."
    assert note in texts(figure)
    assert note in figure.description
    assert ". . ." in texts(figure)


def test_arcs_past_the_limit_are_counted():
    layers = "".join(f"h{i}: hidden[1];" + "".join(f"h{j} -> h{i};" for j in range(i)) for i in range(1, 48))
    figure = drawn(f"h0: input[1]; {layers} h47 -> y: output[1]")
    assert sum(len(edge.points) > 2 for edge in figure.edges) == MOST_ARCS
    assert f"Arcs left out: {46 * 47 // 2 - MOST_ARCS}." in figure.description


def test_a_very_wide_graph_is_elided_too():
    figure = drawn("x: input[1]; y: output[1];" + "".join(f"x -> h{number}: hidden[8] -> y;" for number in range(300)))
    assert MOST_DRAWN - 16 < len(figure.units) <= MOST_DRAWN
    assert "Layers left out: 52." in figure.description
