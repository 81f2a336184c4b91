"""`augment=`: what the network is given in training, and only there."""

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal
from scipy import ndimage

import nndsl
from nndsl import ZooError
from nndsl.graph.ir import Augmentation
from nndsl.training.augmentation import Augmenter
from nndsl.training.loader import shard_of

ALL = "[flip(both), shift(2), crop(0.6)]"
CLASSIFIER = "x: input[2, 6, 8] -> y: output[3](softmax)"
X, Y = normal(10, 2, 6, 8), np.arange(10) % 3


def model_of(body, target="reference"):
    return nndsl.parse(f"network N {{ {body} }}").compile(target)


def augmented(body, x, y, settings):
    shard = shard_of(model_of(body), {"x": x}, {"y": y}, None)
    augmenter = Augmenter.of(settings, shard)
    moves = augmenter.draw(np.random.default_rng(0), len(x))
    return augmenter.applied(shard.batch, moves).arrays, moves


def test_flips_and_shifts_give_each_of_their_images_exactly_and_no_other():
    arrays, _ = augmented(CLASSIFIER, X[[0] * 300], Y[[1] * 300], Augmentation(horizontal=True, shift=1))
    padded = np.pad(X[0].astype(float), [(0, 0), (1, 1), (1, 1)], "edge")
    windows = [padded[:, top : top + 6, left : left + 8] for top in range(3) for left in range(3)]
    assert {x.tobytes() for x in arrays["x"]} == {w[..., ::way].tobytes() for w in windows for way in (1, -1)}
    assert (arrays["y#target"] == 1).all()


def test_a_crop_is_a_window_of_the_image_stretched_as_scipy_does():
    arrays, moves = augmented(CLASSIFIER, X, Y, Augmentation(crop=0.5))
    sides = np.array([6, 8])
    for image, found, (shares, centres) in zip(X, arrays["x"], moves.swapaxes(1, 2), strict=True):
        assert 0.5 <= shares[0] == shares[1] < 1 and (abs(centres) + shares * sides / 2 <= sides / 2).all()
        offset = (sides - 1) / 2 * (1 - shares) + centres
        wanted = [ndimage.affine_transform(plane, np.diag(shares), offset, order=1, mode="nearest") for plane in image]
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("x: input[2, 6, 8] -[one_to_one]-> y: output", X),
        ("x: input[2, 6, 8] -[one_to_one]-> y: output(target=x)", X),
        ("x: input[64] -[one_to_one]-> y: output", normal(10, 64)),
    ],
)
def test_a_target_moves_with_its_image(body, x):
    """These networks start as the identity, so any slip between the two would be a loss."""
    y = None if "target" in body else x
    assert model_of(body).fit(x, y, augment=ALL, epochs=2).loss == [0, 0]


def test_a_map_of_classes_moves_with_its_image_at_twice_the_size_and_is_not_blended():
    body = "x: input[1, 6, 8] -[deconv(2, stride=2)]-> y: output[3](softmax)"
    classes = 2 * (X[:, :1] > 0)
    large = classes[:, 0].repeat(2, 1).repeat(2, 2)
    arrays, _ = augmented(body, classes, large, Augmentation(True, True, 2))
    assert (arrays["x"][:, 0].repeat(2, 1).repeat(2, 2) == arrays["y#target"]).all() and (arrays["x"] != classes).any()
    assert set(augmented(body, classes, large, Augmentation(crop=0.5))[0]["y#target"].flat) == {0, 2}


def test_the_weights_of_classes_move_with_their_pixels():
    """Only the class that the network already gets right has any weight."""
    model = model_of("x: input[2, 6, 8] -[conv(1)]-> y: output[2](softmax)")
    model.weights.update({"x->y": np.zeros((2, 2, 1, 1)), "y.bias": [0, 50]})
    assert model.fit(X, X[:, 0] > 0, augment=ALL, class_weight={0: 0}, epochs=1).loss[0] < 1e-9


def test_only_training_sees_it():
    model = model_of(f"{CLASSIFIER} train backprop(optimizer=sgd(0), epochs=2, augment={ALL})")
    plain = model_of(CLASSIFIER).loss(X, Y)
    history = model.fit(X, Y, holdout=(X, Y))
    assert_close(np.array([*history.holdout_loss, model.loss(X, Y), *model.fit(X, Y, augment=[]).loss]), [plain] * 5)
    assert len({plain, *history.loss}) == 3


def test_the_seed_decides_it_on_any_target_and_after_resuming(tmp_path, monkeypatch):
    options = {"augment": ["flip", "shift(2)", "crop(0.7)"], "epochs": 3, "batch": 3}
    reference, unbroken, resumed = model_of(CLASSIFIER), model_of(CLASSIFIER, "cpu"), model_of(CLASSIFIER, "cpu")
    np.testing.assert_allclose(reference.fit(X, Y, **options).loss, unbroken.fit(X, Y, **options).loss, rtol=1e-5)
    monkeypatch.setattr("nndsl.training.minibatch.SECONDS_PER_CALL", 0)
    options["checkpoint"] = tmp_path / "run.safetensors"
    model_of(CLASSIFIER, "cpu").fit(X, Y, callback=lambda epoch: True, **options)
    resumed.fit(X, Y, resume=True, **options)
    assert all(np.array_equal(resumed.weights[key], value) for key, value in unbroken.weights.items())
    with pytest.raises(ZooError, match="other training options"):
        resumed.fit(X, Y, resume=True, **options | {"augment": "flip"})


@pytest.mark.parametrize(
    ("body", "augment", "message"),
    [
        (CLASSIFIER, "turn", "unknown augmentation `turn`"),
        (CLASSIFIER, "flip(up)", "unknown direction `up`"),
        (CLASSIFIER, "shift", "`shift` needs `pixels`"),
        (CLASSIFIER, "shift(0.1)", "whole number"),
        (CLASSIFIER, "shift(6)", "out of sight"),
        (CLASSIFIER, "crop(24)", "a share of each side"),
        (CLASSIFIER, "[shift(1), shift(2)]", "given twice"),
        ("x: input[96] -> y: output[3]", "flip", "no input of `N` is one"),
        ("x: input[2, 48] -[conv(3)]-> y: output[3]", "flip", "no input of `N` is one"),
        ("x: input[2, 6, 8] -> y: output[4, 2]", "flip", "cannot tell how the targets for `y` move"),
    ],
)
def test_what_cannot_be_augmented_is_refused_before_any_line_runs(body, augment, message):
    with pytest.raises(ZooError, match=message):
        model = model_of(f"{body} train backprop train backprop(augment={augment})")
        before = copied(model.weights)
        x, y = (np.full((4, *model.spec.graph.layers[name].sizes), 1 / 3) for name in "xy")
        try:
            model.fit(x, y)
        finally:
            assert not changed(model.weights, before)
