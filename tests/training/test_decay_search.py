"""`decay=auto`, and the results that the shipped specs give with no option."""

import numpy as np
import pytest
from sampling import cases
from sklearn.linear_model import Ridge

import nndsl
from benchmarks import defaults
from nndsl.training.holdout import folds, split
from nndsl.training.loader import shard_of

X, Y = defaults.noisy_xor(np.random.default_rng(0))


def new_model():
    return nndsl.load("feed_forward").compile(threads=1)


@cases("name", ["wine", "diabetes", "noisy_churn", "noisy_wide"], ["diabetes", "noisy_wide"])
def test_a_table_is_learned_as_well_as_by_a_linear_model(name, tmp_path):
    assert defaults.measured(name, range(3), tmp_path).is_met


def test_what_is_not_linear_is_still_learned(tmp_path):
    xor, friedman = (defaults.measured(name, [0], tmp_path) for name in ("noisy_xor", "friedman"))
    assert xor.ours > 0.8  # a tenth of the labels are flipped
    assert friedman.ours < 0.6 * friedman.peer


@cases(("steps", "seed"), [(6000, 0), (1200, 2)], [(1200, 2)])  # slow; and a drift under a strong cycle
def test_no_slow_column_is_foreseen_worse_than_by_its_last_step(steps, seed, tmp_path):
    loads = defaults.transformer_loads(np.random.default_rng(seed), steps)
    assert defaults.on_series(loads, seed, tmp_path).ours < 1.01


@pytest.mark.parametrize(("name", "most"), [("short_walks", 1.03), ("seasonal_sales", 0.5), ("logistic_map", 0.05)])
def test_the_forecaster_learns_what_there_is_to_learn_and_no_more(name, most, tmp_path):
    assert defaults.measured(name, [0], tmp_path).ours < most


def test_a_direct_arrow_ends_at_the_ridge_solution_for_its_penalty():
    random = np.random.default_rng(0)
    x = random.normal(size=(64, 40))
    y = x @ random.normal(0, 0.1, (40, 1)) + random.normal(size=(64, 1))
    spec = "network N { x: input -> y: output; train backprop(optimizer=adam(0.02), decay=auto, schedule=cosine) }"
    model = nndsl.parse(spec).compile()
    penalty = model.fit(x, y, epochs=300, batch=64).direct_decay
    assert penalty > 0.1
    np.testing.assert_allclose(model(x)[:, 0], Ridge(penalty * 64 / 2).fit(x, y[:, 0]).predict(x), atol=1e-3)


def test_the_holdout_changes_neither_the_choice_nor_the_weights():
    _, held = split([X[:200], Y[:200]], 0.2, 0)
    spoiled = Y[:200].copy()
    spoiled[held] ^= 1
    first, second = new_model(), new_model()
    one, other = first.fit(X[:200], Y[:200], holdout=0.2), second.fit(X[:200], spoiled, holdout=0.2)
    assert one.holdout_score[-1] == pytest.approx(1 - other.holdout_score[-1])
    np.testing.assert_array_equal(first(X), second(X))


def test_folds_hold_each_row_out_once():
    feed = shard_of(new_model(), {"x": X[:100]}, {"y": Y[:100]}, None)
    parts = folds(feed, 0.2, 5, 0)
    assert sorted(row for part in parts for row in part.held.rows) == list(range(100))
    assert all(sorted([*part.held.rows, *part.training.rows]) == list(range(100)) for part in parts)


def test_a_short_further_training_keeps_what_was_learned():
    model = new_model()
    model.fit(X[:700], Y[:700])
    model.fit(X[:700], Y[:700], epochs=10, batch=700)  # from new weights, ten steps would not find the pattern
    assert np.mean(model(X[730:]).argmax(1) == Y[730:]) > 0.7


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path):
    options = {"checkpoint": tmp_path / "run.safetensors", "epochs": 12}
    new_model().fit(X[:200], Y[:200], callback=lambda epoch: epoch.number == 5, **options)
    resumed, unbroken = new_model(), new_model()
    history = resumed.fit(X[:200], Y[:200], resume=True, **options)
    assert history == unbroken.fit(X[:200], Y[:200], epochs=12) and history.direct_decay > 0
    np.testing.assert_array_equal(resumed(X), unbroken(X))


@pytest.mark.parametrize(
    ("data", "epochs"), [((X[:9], Y[:9]), 20), ((X, Y), 9), ([[(X, Y)]], 20)], ids=["rows", "epochs", "batches"]
)
def test_with_too_little_to_go_by_there_is_no_decay(data, epochs):
    tuned, plain = new_model(), new_model()
    history = tuned.fit(*data, epochs=epochs)
    plain.fit(*data, epochs=epochs, decay=0)
    assert (history.direct_decay, history.decay) == (0, 0)
    np.testing.assert_allclose(tuned(X), plain(X), atol=1e-4)


def test_a_row_that_is_not_finite_is_named():
    with pytest.raises(nndsl.ZooError, match="row 3 of the data"):
        new_model().fit(np.where(np.arange(50)[:, None] == 3, np.nan, X[:50]), Y[:50])


def test_only_backprop_chooses_its_decay():
    with pytest.raises(nndsl.ZooError, match="`decay=auto` is for `backprop`"):
        nndsl.load("rbm").compile("reference").fit(X > 0, decay="auto")
