"""The pairs of `random` arrows: how they are drawn and laid out."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from numerics import assert_close
from scipy.sparse import csr_array
from scipy.stats import chisquare

import nndsl
from nndsl import ZooError
from nndsl.cli.main import main
from nndsl.lower import pairs
from nndsl.lower.randomness import generator


def reference(statements, before="", seed=0):
    return nndsl.parse(f"{before} network N {{ {statements} }}").compile("reference", seed=seed)


def test_a_small_pattern_is_numpys_choice_of_places():
    """Specs with a seed have been released with these patterns."""
    weight = reference("x: input[150] -[random(0.1)]-> y: output[90]", seed=3).weights["x->y"]
    chosen = generator(3, "x->y", "pairs").choice(150 * 90, 1350, replace=False)
    assert np.flatnonzero(weight.toarray()).tolist() == sorted(chosen)


@pytest.mark.parametrize(("available", "count", "subsets"), [(6, 2, 15), (30, 1, 30), (5, 4, 5)])
def test_every_large_subset_is_as_likely(monkeypatch, available, count, subsets):
    monkeypatch.setattr(pairs, "MOST_SHUFFLED", 0)
    rng = np.random.default_rng(0)
    seen = Counter(tuple(pairs._subset(available, count, rng).tolist()) for _ in range(1500))
    assert all(len(x) == count and sorted({*x} & {*range(available)}) == list(x) for x in seen)
    assert len(seen) == subsets
    assert chisquare(list(seen.values())).pvalue > 1e-4


def test_many_pairs_take_memory_in_proportion():
    """There are 45 places for each pair, which a shuffle would hold at 8 bytes each."""
    tracemalloc.start()
    try:
        weight = reference("x: input[7000] -[random(0.022)]-> y: output[7000]").weights["x->y"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert weight.nnz == 1_078_000 > pairs.MOST_SHUFFLED
    assert weight.has_canonical_format
    assert np.diff(weight.indptr).var() == pytest.approx(7000 * 0.022 * 0.978, rel=0.1)
    assert peak < 64 * weight.nnz


def test_a_hub_that_does_not_fit_is_named_and_changes_nothing(monkeypatch):
    model = reference("x: input[4000] -[random(0.001)]-> y: output[4000]")
    before = model.weights["x->y"]
    monkeypatch.setattr("nndsl.memory.free_memory", lambda: 10**8)
    hub = csr_array((np.ones(4000), (np.full(4000, 7), np.arange(4000))), (4000, 4000))
    with pytest.raises(ZooError, match=r"its row 7 has 4,000 pairs, and the mean is 1\.0"):
        model.weights["x->y"] = hub
    assert (model.weights["x->y"] != before).nnz == 0


def test_changing_a_weight_that_was_read_leaves_the_pattern_alone():
    model = reference("x: input[9] -[random(0.5)]-> y: output[9]")
    weight = model.weights["x->y"]
    before = weight.toarray()
    weight.indices[:], weight.indptr[:] = 0, 0
    assert np.array_equal(model.weights["x->y"].toarray(), before)


RING = "function apart(a, b, n) = minimum(abs(a - b), n - abs(a - b))"


def joined(statements, before="", seed=0):
    return reference(statements, before, seed).weights["w"].toarray() != 0


@pytest.mark.parametrize("values_at_once", [200, pairs.VALUES_AT_ONCE])
def test_a_chance_of_0_or_1_makes_a_ring(monkeypatch, values_at_once):
    monkeypatch.setattr(pairs, "VALUES_AT_ONCE", values_at_once)
    found = joined("x: input[9] -[random(apart(source, target, size(source)) == 2), name=w]-> y: output[9]", RING)
    assert np.array_equal(found, np.roll(np.eye(9), 2, 0) + np.roll(np.eye(9), -2, 0))


def test_each_port_numbers_its_units_from_0():
    found = joined("x: input[2, 2] -[random(source == size(target) - target), name=w]-> h: gru[3] -> y: output[1]")
    assert np.array_equal(found, np.tile(np.eye(4)[[3, 2, 1]], (3, 1)))


@pytest.mark.parametrize(
    ("chance", "expected"),
    [
        ("exp(-abs(source - target) / 60)", lambda s, t: np.exp(-abs(s - t) / 60)),
        ("target / size(target)", lambda s, t: t / 200),
        ("source * target / 60000", lambda s, t: s * t / 60000),
        ("30 / size(source)", lambda s, t: np.full(s.shape, 0.1)),
        ("uniform(0, 0.5) * (source < 150)", lambda s, t: 0.25 * (s < 150)),
    ],
)
def test_pairs_exist_as_often_as_their_chances_say(chance, expected):
    found = joined(f"x: input[300] -[random({chance}), name=w]-> y: output[200]")
    chances = expected(*np.indices((200, 300))[::-1])
    by_tile = [x.reshape(4, 50, 6, 50).sum((1, 3)) for x in (found, chances, chances * (1 - chances))]
    assert (abs(by_tile[0] - by_tile[1]) <= 5 * np.sqrt(by_tile[2])).all()


def test_a_chance_that_is_the_same_for_all_pairs_has_no_limit():
    weight = reference("x: input[90000] -[random(0.5 / size(source))]-> y: output[90000]").weights["x->y"]
    assert weight.nnz == pytest.approx(45_000, abs=5 * 45_000**0.5)


def test_a_symmetric_layer_takes_each_pair_once():
    found = joined("s: backfed[60](sign); s <-[random((target - source > 0) * 0.3), name=w]-> s")
    assert np.array_equal(found, found.T)
    assert found.sum() / 2 == pytest.approx(0.3 * 1770, abs=5 * (0.21 * 1770) ** 0.5)


def test_arrows_with_the_same_chance_can_be_tied():
    spec = (
        "x: input[4] -[random(source <= target), name=w]-> h: hidden[4](linear) -[random({}), tied(w)]-> y: output[4]"
    )
    model = reference(spec.format("source<=target"))
    weight = model.weights["w"].toarray()
    assert_close(model(np.eye(4)), (weight @ weight).T, dtype="float64")
    with pytest.raises(ZooError, match=r"`random\(target <= source\)` cannot share the weight"):
        reference(spec.format("target <= source"))


@pytest.mark.parametrize(
    ("arrow", "message"),
    [
        ("random(source / 2)", r"is 1\.5 for source 3 and target 0"),
        ("random(1 - target)", "is -1 for source 0 and target 2"),
        ("random(sqrt(1 - source) * 0.5)", "is nan for source 2 and target 0"),
        ("random(source > 9)", "no pair at all"),
        ("random(source / sum(source, source))", "`sum` goes along an axis"),
        ("random(units=source)", "unknown name `source`"),
        ("random(1), delayed(source)", "`source`"),
        ("random(1), delayed(source + 0.4)", "a delay of 0 for source 0 and target 0"),
        ("random(1), delayed(1 / (target - 2) ^ 2 + 1)", "a delay of inf for source 0 and target 2"),
        ("random(1), delayed(1 + 40000 * source)", "a delay of 120,001 for source 3"),
        ("random(1), delayed(max(source, source))", "`max` goes along an axis"),
    ],
)
def test_a_mistake_is_located(arrow, message):
    with pytest.raises(ZooError, match=message) as caught:
        reference(f"x: input[4] -[{arrow}]-> y: output[3]")
    assert caught.value.span


def test_too_many_chances_are_refused_before_any_is_worked_out():
    with pytest.raises(ZooError, match="each of 4,900,000,000 pairs"):
        nndsl.parse("network N { x: input[70000] -[random(source < 3)]-> y: output[70000] }")


def test_reports_and_pictures_say_that_chance_decides(tmp_path, capsys):
    spec = tmp_path / "n.zoo"
    spec.write_text("network N { x: input[4] -[random(source < 3), delayed(uniform(1, 3))]-> y: output[3] }")
    main(["check", str(spec)])
    said = capsys.readouterr().out
    assert "by chance  x@pair (random(source < 3), each pair delayed 1 to 3)" in said
    assert "more once the pairs are drawn" in said
    assert "chance source &lt; 3" in nndsl.load(spec).draw(view="layers")


def started(statements, before=""):
    weight = reference(statements, before).weights["w"]
    return weight if isinstance(weight, np.ndarray) else weight.toarray()


@pytest.mark.parametrize("values_at_once", [40, pairs.VALUES_AT_ONCE])
@pytest.mark.parametrize("style", ["full", "random(0.5)"])
def test_a_start_is_worked_out_for_each_pair_of_each_port(monkeypatch, style, values_at_once):
    monkeypatch.setattr(pairs, "VALUES_AT_ONCE", values_at_once)
    network = f"x: input[4] -[{style}, init={{}}, name=w]-> h: gru[3] -> y: output[1]"
    expected = np.tile(np.add.outer([1, 11, 21], np.arange(4)), (3, 1)) * started(network.format(1))
    assert np.array_equal(started(network.format("1 + source + 10 * target")), expected)


def test_uniform_with_no_bounds_starts_from_0_to_1():
    bare, bounded = (started(f"x: input[4] -[init=uniform({x}), name=w]-> y: output[2]") for x in ("", "0, 1"))
    assert np.array_equal(bare, bounded)


def test_a_start_draws_anew_for_each_pair():
    found = started("x: input[40] -[init=where(source < 30, 1, -4) * uniform(), name=w]-> y: output[50]")
    draws = found / np.where(np.arange(40) < 30, 1, -4)
    assert len(np.unique(draws)) > 0.99 * draws.size
    assert chisquare(np.histogram(draws, 10, (0, 1))[0], np.full(10, draws.size / 10)).pvalue > 1e-3


@pytest.mark.parametrize("style", ["full", "random(1)"])
def test_a_symmetric_start_is_that_for_the_lower_source(style):
    found = started(f"x: backfed[3]; x <-[{style}, init=2 / (target - source), name=w]-> x")
    assert found.tolist() == [[0, 2, 1], [2, 0, 2], [1, 2, 0]]


@pytest.mark.parametrize(
    ("arrows", "words"),
    [
        ("-[init=1 / (source - 1)]->", "would start at inf for source 1 and target 0"),
        ("-[init=sum(source, source)]->", "one pair at a time"),
        ("-[one_to_one, init=source]->", "only a `full` or `random` weight"),
        ("-[name=w]-> h: hidden[2] -[tied(w, transposed), init=source]->", "move it to the arrow that has `name=w`"),
        ("-[name=w, init=source]-> h: hidden[2] -[tied(w), init=target]->", "given in two ways"),
        ("-[random(i < 1)]->", "the source's unit is `source`"),
        ("-[init=j / 2]->", "the target's unit is `target`"),
    ],
)
def test_mistakes_in_an_expression_of_pairs(arrows, words):
    with pytest.raises(ZooError) as caught:
        reference(f"x: input[2] {arrows} y: output[2]")(np.ones((1, 2)))
    assert words in str(caught.value)
