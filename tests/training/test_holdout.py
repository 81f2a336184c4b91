"""A holdout, early stopping and the callback."""

import io

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal

from nndsl import Epoch, ZooError, parse

MLP = "x: input[3] -> h: hidden[4] -> y: output[2]"
CLASSIFIER = MLP + "(softmax)"
FORECASTER = "x: input[1] -> h: recurrent[3] -> y: output(target=next(x))"
X, Y, CLASSES = normal(40, 3), normal(40, 2, seed=1), np.arange(40) % 2
HELD = normal(30, 3, seed=2), normal(30, 2, seed=3)
SPOILED = np.vstack([Y[:-1], [0, np.nan]])


def test_each_epoch_is_scored_and_training_is_none_the_wiser(build, monkeypatch):
    monkeypatch.setattr("nndsl.training.evaluation.VALUES_AT_A_TIME", 64)
    model, plain, wanted = build(MLP), build(MLP), []

    def score(_):
        wanted.append([model.loss(*HELD), np.sqrt(np.mean((model(HELD[0]) - HELD[1]) ** 2))])

    history = model.fit(X, Y, holdout=HELD, epochs=3, callback=score)
    assert_close(np.transpose([history.holdout_loss, history.holdout_score]), wanted, dtype=model(X).dtype)
    assert (history.score_name, history.best_epoch, history.stopped) == ("RMSE", None, False)
    assert history.loss == plain.fit(X, Y, epochs=3).loss


@pytest.mark.parametrize("targets", [CLASSES[:30], np.eye(2)[CLASSES[:30]]])
def test_classes_are_scored_by_accuracy(build, targets):
    model = build(CLASSIFIER)
    history = model.fit(X, CLASSES, holdout=(HELD[0], targets), epochs=1)
    assert history.score_name == "accuracy"
    assert history.holdout_score == [np.mean(model(HELD[0]).argmax(1) == CLASSES[:30])]


def test_a_fraction_is_never_trained_on(build):
    """Each row has a weight of its own, which moves only if that row is seen."""
    model = build("x: tokens[40] -[init=0]-> y: output[1](bias=false)")
    history = model.fit(np.arange(40), np.arange(1.0, 41)[:, None], holdout=0.25, epochs=2)
    held = np.flatnonzero(model.weights["x->y"][0] == 0)
    assert len(held) == 10
    assert held.min() < 30
    assert_close(history.holdout_loss, [np.mean((held + 1.0) ** 2)] * 2, dtype=model([0]).dtype)


def test_windows_of_a_series_lose_their_last(build):
    model, given, x = build(FORECASTER), build(FORECASTER), normal(10, 6, 1)
    lengths = np.array([6, 5] * 5)
    wanted = given.fit(x[:8], None, lengths[:8], holdout=(x[8:], None, lengths[8:]), epochs=2)
    assert model.fit(x, None, lengths, holdout=0.2, epochs=2) == wanted
    assert_close(wanted.holdout_loss[-1], model.loss(x[8:], None, lengths[8:]), dtype=model(x).dtype)


def test_one_series_loses_its_end_which_is_scored_in_the_state_that_leads_up_to_it(build):
    model, plain, x = build(FORECASTER), build(FORECASTER), normal(1, 20, 1)
    history = model.fit(x, holdout=0.25, epochs=2)
    assert history.loss == plain.fit(x[:, :15], epochs=2).loss
    error = np.mean((model(x)[:, 14:-1] - x[:, 15:]) ** 2)
    assert_close([history.holdout_loss[-1], history.holdout_score[-1] ** 2], [error] * 2, dtype=model(x).dtype)


@pytest.mark.parametrize(("epochs", "patience"), [(200, 3), (30, 100)])
def test_patience_keeps_the_best_weights(build, epochs, patience):
    model, twin, options = build(MLP), build(MLP), {"optimizer": "adam(0.02)", "batch": 8}
    history = model.fit(X, Y, holdout=HELD, epochs=epochs, patience=patience, **options)
    assert 1 < history.best_epoch == 1 + np.argmin(history.holdout_loss) < len(history.loss)
    assert len(history.loss) == min(epochs, history.best_epoch + patience)
    assert history.stopped == (len(history.loss) < epochs)
    twin.fit(X, Y, epochs=history.best_epoch, **options)
    assert not changed(model.weights, copied(twin.weights))


def test_a_line_with_no_targets_is_not_scored_or_stopped(build):
    history = build(f"{MLP} train layerwise(epochs=3) train backprop(epochs=1)").fit(X, Y, holdout=0.2, patience=1)
    assert [loss is None for loss in history.holdout_loss] == [True, True, True, False]
    assert (history.parts, history.best_epoch) == ([(0, 0)] * 3 + [(1, 0)], 4)


def test_a_callback_stops_all_lines(build):
    seen, model = [], build(f"{MLP} train backprop(epochs=5) train backprop(epochs=5)")
    history = model.fit(X, Y, callback=lambda epoch: seen.append(epoch) or epoch.number == 2)
    assert seen == [Epoch(1, "backprop", history.loss[0]), Epoch(2, "backprop", history.loss[1])]
    assert (len(history.loss), history.stopped) == (2, True)


def test_the_progress_bar_shows_the_score(build, capfd, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    history = build(MLP).fit(X, Y, holdout=HELD, epochs=2, progress=True)
    assert f"held out {history.holdout_loss[-1]:.4g}, RMSE {history.holdout_score[-1]:.4g}" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"holdout": 1}, "a fraction below 1"),
        ({"holdout": 0.999}, "leaves none of 40 rows"),
        ({"holdout": (X[:, :2], Y)}, "in the holdout: the data for `x` must have the shape"),
        ({"holdout": X}, "in the holdout: no targets"),
        ({"holdout": (X, SPOILED)}, "in the holdout: row 39 of the targets for `y` is not finite"),
        ({"holdout": [(X, SPOILED)]}, "in the holdout: in batch 1: row 39"),
        ({"y": SPOILED, "holdout": 0.2, "shuffle": False}, "row 39 of the targets"),
        ({"patience": 2, "holdout": 0.98}, "for `patience`: .* leaves none of 1 row"),
        ({"patience": 0, "holdout": 0.1}, "at least 1"),
        ({"callback": [print]}, "must be a function"),
        ({"resume": True}, "none is named"),
        ({"checkpoint": "no/such/folder/file"}, "cannot write"),
        ({"schedule": "step(0)"}, "too small"),
        ({"schedule": "exponential(2)"}, "below 1"),
    ],
)
def test_what_cannot_be_done_is_refused_before_a_weight_moves(build, options, words):
    model = build(MLP)
    before = copied(model.weights)
    with pytest.raises(ZooError, match=words):
        model.fit(X, **{"y": Y, **options})
    assert not changed(model.weights, before)


def test_a_holdout_may_be_a_list_as_well_as_a_tuple(build):
    assert build(MLP).fit(X, Y, holdout=list(HELD), epochs=1) == build(MLP).fit(X, Y, holdout=HELD, epochs=1)


@pytest.mark.parametrize(("lengths", "words"), [([6, 6, 1], "of the holdout"), ([1, 1, 6], "left to train on")])
def test_each_part_needs_a_sequence_with_a_target(build, lengths, words):
    with pytest.raises(ZooError, match=f"no sequence .*{words} has more than 1 step"):
        build(FORECASTER).fit(normal(3, 6, 1), None, lengths, holdout=0.34)


def test_the_holdout_loss_of_a_perceptron_counts_its_wrong_answers(build):
    model = build("x: input[3] -> y: output[1](sign) train perceptron")
    history = model.fit(X, X[:, 0] > 0, holdout=(HELD[0], CLASSES[:30]))
    wrong = np.mean((model(HELD[0])[:, 0] > 0) != CLASSES[:30])
    assert history.holdout_loss[-1] == pytest.approx(wrong)


def test_patience_keeps_the_best_weights_of_a_line_that_diverges(build):
    model, seen = build(MLP), []

    def batches():
        yield X * (np.nan if len(seen) == 3 else 1), Y + 99 * len(seen)

    with pytest.raises(ZooError, match="the loss became nan"):
        model.fit(batches, holdout=HELD, patience=9, optimizer="adam(0.02)", batch=8, callback=seen.append)
    lowest = min(epoch.holdout_loss for epoch in seen)
    assert model.loss(*HELD) == pytest.approx(lowest, 1e-5) != seen[-1].holdout_loss


def test_only_a_truth_value_from_the_callback_stops_training(build):
    model = build(MLP)
    for answer, epochs in [(lambda _: model(X), 2), (io.StringIO().write, 2), (lambda _: np.True_, 1)]:
        assert len(model.fit(X, Y, epochs=2, callback=lambda epoch, answer=answer: answer(str(epoch))).loss) == epochs


def test_a_callback_cannot_leave_training_with_weights_that_the_model_has_dropped():
    model = parse("network N { x: input[3] -[random(0.5)]-> y: output[2] }").compile("reference")
    with pytest.raises(ZooError, match="other pairs"):
        model.fit(X, Y, callback=lambda _: model.weights.update({"x->y": np.ones((2, 3))}))


def test_trained_rows_whose_digits_changed_are_not_held_out_but_added_rows_are(build):
    model, x, y = build("x: input[3] -> y: output[1]"), normal(120, 3), normal(120, 1, seed=1)
    model.fit(x[:100], y[:100], epochs=1)
    rounded = np.concatenate([x[:5].round(4), x[5:100]])
    with pytest.raises(ZooError, match="or on ones that they replace"):
        model.fit(rounded, y[:100], epochs=1, holdout=0.2)
    history = model.fit(x, y, epochs=1, holdout=0.2)
    assert_close(history.holdout_loss[-1], model.loss(x[100:], y[100:]), dtype="float32")


def test_a_row_that_is_overwritten_between_two_fits_is_known_too(build):
    model, x, y = build("x: input[3] -> y: output[1]"), normal(300, 3), normal(300, 1, seed=1)
    model.fit(x, y, epochs=1)
    x[1] += 1
    model.fit(x, y, epochs=1)
    assert len(model.seen.fingerprints) == 301
