"""The pairs of `random` arrows: how they are drawn and laid out."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import chisquare

import nndsl
from nndsl import ZooError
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
