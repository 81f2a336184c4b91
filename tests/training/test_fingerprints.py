"""No row that a model has trained on is held out, and nothing is chosen on the holdout."""

import pickle

import numpy as np
import pytest
from numerics import changed, copied, normal

import nndsl
from nndsl import ZooError
from nndsl.runtime.fingerprints import row_hashes
from nndsl.training.holdout import split

# Each row has a weight of its own, which moves only if that row is trained on.
LOOKUP = "x: tokens[60] -[init=0]-> y: output[1](bias=false) train backprop(epochs=1, optimizer=sgd(0.1))"
ROWS, VALUES = np.arange(60), np.arange(1.0, 61)[:, None]
FORECASTER = "x: input[1] -> h: recurrent[3] -> y: output(target=next(x))"


def compiled(statements, seed=0):
    return nndsl.parse(f"network N {{ {statements} }}").compile("reference", seed=seed)


def untouched(model):
    return np.flatnonzero(model.weights["x->y"][0] == 0)


@pytest.mark.parametrize("share", [0.1, 0.25, 0.5])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_saved_model_holds_out_only_rows_that_it_has_never_seen(tmp_path, seed, share):
    first = compiled(LOOKUP)
    first.fit(ROWS[:40], VALUES[:40], holdout=0.25)
    first.save(tmp_path / "m.safetensors")
    model = nndsl.load_model(tmp_path / "m.safetensors", "reference", seed=seed)
    order = np.random.default_rng(5).permutation(44)  # with four new rows
    history = model.fit(ROWS[order], VALUES[order].astype(np.float32), holdout=share)
    held = np.setdiff1d(untouched(model), ROWS[44:])
    assert len(held) == min(14, round(44 * share))
    assert history.holdout_loss == [pytest.approx(np.mean(VALUES[held] ** 2))]


@pytest.mark.parametrize("first_data", [(ROWS, VALUES), ([(ROWS[:25], VALUES[:25]), (ROWS[25:], VALUES[25:])],)])
def test_a_model_that_has_seen_every_row_refuses_a_holdout(first_data):
    model = compiled(LOOKUP)
    model.fit(*first_data)
    before = copied(model.weights)
    with pytest.raises(ZooError, match="has trained on these rows before"):
        pickle.loads(pickle.dumps(model)).fit(ROWS[::-1], VALUES[::-1], holdout=0.2)
    assert not changed(model.weights, before)


def test_a_row_is_known_however_its_class_is_written_and_its_sequence_is_padded():
    model = compiled("x: input[2] -> h: recurrent[2] -[last]-> y: output[2](softmax)")
    x, classes, lengths = normal(9, 4, 2), np.arange(9) % 2, np.arange(9) % 3 + 2
    model.fit(x, classes, lengths, epochs=1)
    wider = np.where(np.arange(6)[:, None] < lengths[:, None, None], np.pad(x, ((0, 0), (0, 2), (0, 0))), 7)
    with pytest.raises(ZooError, match="has trained on these rows before"):
        model.fit(wider, np.eye(2)[classes], lengths, holdout=0.3)


def test_a_fit_that_is_refused_has_seen_nothing():
    model = compiled(LOOKUP)
    with pytest.raises(ZooError, match="shape"):
        model.fit(ROWS, VALUES, sample_weight=[1])
    model.fit(ROWS, VALUES, holdout=0.5)
    assert len(untouched(model)) == 30


def test_the_same_rows_are_held_out_again_where_many_are_equal():
    x, y = (normal(200, 2) > 0) * 1.0, (normal(200, seed=1) > 0) * 1
    model = compiled("x: input[2] -> y: output[2](softmax) train backprop(epochs=1, optimizer=sgd(0))")
    assert model.fit(x, y, holdout=0.2).holdout_loss == model.fit(x, y, holdout=0.2).holdout_loss


def test_copies_of_a_row_stay_on_one_side():
    x = np.tile(normal(100, 3), (3, 1))
    kept, held = split([x], 0.2, 0)
    assert len(held) == 60
    assert not set(kept % 100) & set(held % 100)


def test_equal_rows_of_a_few_categories_are_separate_observations():
    x = np.random.default_rng(0).integers(2, size=(1000, 3))
    kept, held = split([x], 0.2, 0)
    assert len(held) == 200
    assert len(np.unique(x[held], axis=0)) == len(np.unique(x[kept], axis=0)) == 8


def test_a_series_holds_out_only_what_follows_all_that_was_trained_on():
    model, x = compiled(FORECASTER), normal(1, 100, 1)
    model.fit(x[:, :80], holdout=0.25, epochs=1)
    history = model.fit(x[:, 10:], holdout=0.8, epochs=1)
    assert history.holdout_score == [pytest.approx(np.sqrt(np.mean((model(x[:, 10:])[:, 49:-1] - x[:, 60:]) ** 2)))]
    with pytest.raises(ZooError, match="has trained on these rows before"):
        model.fit(x[:, :50], holdout=0.2)


def test_windows_that_share_targets_with_the_holdout_are_not_trained_on():
    windows = np.lib.stride_tricks.sliding_window_view(normal(45), 6)[..., None]
    history = compiled(FORECASTER).fit(windows, holdout=0.25, epochs=1)
    # The holdout begins with window 30, whose first target is step 31. Window 25 ends at step 30.
    assert history.loss == compiled(FORECASTER).fit(windows[:26], epochs=1).loss


def test_patience_stops_by_validation_rows_and_is_blind_to_the_holdout():
    spec = "x: input[3] -> h: hidden[8] -> y: output[1] train backprop(optimizer=adam(0.05), epochs=99)"
    x, y = normal(80, 3), normal(80, 1, seed=1)
    other = y.copy()
    other[split([x, y], 0.25, 0)[1]] *= -3
    first, second = compiled(spec), compiled(spec)
    history = first.fit(x, y, holdout=0.25, patience=3)
    assert history.best_epoch == 1 + np.argmin(history.validation_loss) == len(history.loss) - 3
    assert second.fit(x, other, holdout=0.25, patience=3).holdout_loss != history.holdout_loss
    assert not changed(first.weights, copied(second.weights))


def test_fingerprints_stay_as_saved_files_have_them():
    """The first output of SplitMix64 from the seed 0 is published with its reference code."""
    assert row_hashes([np.array([1.0, -0.0])]).tolist() == [0x3F800000 * 0xE220A8397B1DCDAF % 2**64, 0]
