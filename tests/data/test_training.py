"""What training learns about its data, and from which rows."""

from pathlib import Path

import numpy as np
import pytest

import nndsl
from nndsl.data import prediction, roles
from nndsl.data.dataset import DataOptions, Dataset
from nndsl.data.metrics import scores
from nndsl.data.notes import discard
from nndsl.data.training import prepare

FORECAST = "x: input -> h: gru[3] -> y: output(target=next(x))"
RANDOM = np.random.default_rng(0)


def prepared(body, x, y=None, lengths=None, is_series=False, **options):
    model = nndsl.parse(f"network N {{ {body} }}").compile("reference")
    dataset = Dataset(
        Path("data"), x if isinstance(x, str) else {"x": x}, is_series, {} if y is None else {"y": y}, lengths
    )
    return model, prepare(model, dataset, DataOptions(**options), discard)


def test_scaling_comes_from_the_training_rows_alone():
    x, y = np.arange(40.0).reshape(20, 2) ** 2, np.arange(20.0) + 0.5
    model, split = prepared("x: input -> y: output", x, y, holdout=0.25)
    assert (len(split.training), len(split.holdout)) == (15, 5)
    assert sorted([*split.training.y["y"][:, 0], *split.holdout.y["y"][:, 0]]) == y.tolist()
    for name, values in (split.training.x | split.training.y).items():
        np.testing.assert_allclose(model.preparation.scaling[name].centre, values.mean(0))
        np.testing.assert_allclose(model.preparation.scaling[name].spread, values.std(0))


def test_flags_stay_and_a_constant_column_is_not_divided_by_zero():
    model, _ = prepared("x: input -> y: output(softmax)", np.array([[0, 5.0], [1, 5]]), np.array([0, 1]))
    scaling = model.preparation.scaling
    assert (list(scaling), scaling["x"].centre.tolist(), scaling["x"].spread.tolist()) == (["x"], [0, 5], [1, 1])


def test_images_are_scaled_to_one_and_so_is_their_copy():
    images = RANDOM.integers(200, size=(4, 1, 3, 3), dtype=np.uint8)
    model, _ = prepared("x: input -> y: output[9](sigmoid, target=x)", images)
    assert {name: (s.centre, s.spread) for name, s in model.preparation.scaling.items()} == dict.fromkeys(
        "xy", (0, 255)
    )


def test_what_a_sigmoid_copies_is_scaled_into_its_range():
    x = RANDOM.normal(50, 9, (20, 2, 3))
    model, _ = prepared("x: input -> y: output[6](sigmoid, target=x)", x)
    scaled = model.preparation.scaling["y"].applied(x.reshape(20, 6), x.dtype)
    assert (scaled.min(), scaled.max()) == (0, 1)
    np.testing.assert_array_equal(scaled.reshape(x.shape), model.preparation.scaling["x"].applied(x, x.dtype))


def test_padding_changes_neither_scaling_nor_classes():
    x, y = np.array([[[2.0], [4]], [[6], [np.nan]]]), np.array([[3, 5], [3, -1]])
    model, split = prepared("x: input -> h: gru[2] -> y: output(softmax)", x, y, np.array([2, 1]))
    assert model.preparation.scaling["x"].centre == 4
    assert (model.preparation.classes, len(split.training)) == ({"y": ["3", "5"]}, 2)


@pytest.mark.parametrize(
    ("output", "labels", "classes"),
    [
        ("output(softmax)", [10, 2, 10], ["2", "10"]),
        ("output[3](softmax)", [2, 0, 2], ["0", "1", "2"]),
        ("output[3](softmax)", [1, 2, 3], ["1", "2", "3"]),
        ("output(sigmoid)", ["yes", "no", "yes"], ["no", "yes"]),
        ("output", [1, 2, 3], None),
    ],
)
def test_classes(output, labels, classes):
    model, _ = prepared(f"x: input -> y: {output}", np.eye(3), np.array(labels))
    assert model.preparation.classes.get("y") == classes


@pytest.mark.parametrize(("steps", "window"), [(100, 10), (20_003, 7)])
def test_a_series_holds_out_its_end_and_trains_on_every_other_step(steps, window):
    series = np.arange(float(steps))[:, None]
    model, split = prepared(FORECAST, series, is_series=True, holdout=0.2, window=window)
    cut, windows = steps - round(0.2 * steps), split.training.x["x"][..., 0]
    assert set(windows[:, 1:].ravel()) == set(range(1, cut))
    assert (np.diff(windows) == 1).all()
    assert split.holdout.x["x"][split.warm_up :, 0].tolist() == list(range(cut, steps))
    assert model.preparation.scaling["x"].centre == model.preparation.scaling["y"].centre == series[:cut].mean()


def test_a_forecast_is_scored_against_the_step_that_it_foresees():
    model, split = prepared(FORECAST, np.arange(50.0)[:, None], is_series=True, holdout=0.2, window=5)
    foreseen = {"y": split.holdout.x["x"] + 1 + 3}
    score = scores(model, split.holdout, foreseen, split.warm_up)["y"]
    assert str(score) == "RMSE 3 over 10 values (same as the last step: 1)"


def test_a_vocabulary_comes_from_the_training_text():
    body = "x: tokens -> h: gru[2] -> y: output(softmax, target=next(x))"
    model, split = prepared(body, "abcd" * 10 + "aZ" * 5, is_series=True, holdout=0.2)
    even = {"y": np.full((len(split.holdout), 4), 0.25)}
    assert model.preparation.vocabulary == "abcd"
    score = scores(model, split.holdout, even, split.warm_up)["y"]
    assert str(score) == "1.3863 nats a character over 5 characters (by frequency alone: 0.0000)"


@pytest.mark.parametrize("body", [FORECAST, "x: input -> h: gru[3](backward=true) -> y: output(target=x)"])
def test_slices_change_no_result_of_a_series(monkeypatch, body):
    model, split = prepared(body, RANDOM.normal(size=(60, 2)), is_series=True, holdout=0.5)
    monkeypatch.setattr(roles, "VALUES_PER_SLICE", 50)
    np.testing.assert_allclose(prediction.predict(model, split.holdout)["y"], model(split.holdout.x["x"][None])[0])


def test_one_answer_a_sequence_comes_from_the_window_that_ends_at_each_row(monkeypatch):
    body = "x: input -> h: gru[3] -[last]-> s: hidden -> y: output"
    model, split = prepared(
        body, RANDOM.normal(size=(20, 2)), RANDOM.normal(size=20), None, True, holdout=0.5, window=4
    )
    monkeypatch.setattr(roles, "VALUES_PER_SLICE", 150)
    x = split.holdout.x["x"]
    expected = [model(x[None, max(0, end - 3) : end + 1])[0] for end in range(len(x))]
    np.testing.assert_allclose(prediction.predict(model, split.holdout)["y"], expected)
