"""The rules that solve rather than step: ridge, kmeans and count."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge

import nndsl
from nndsl.training import trainer

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(3, 1, (3000, 5)), RANDOM.normal(size=(3000, 2))


def least_squares(features, targets, alpha):
    """Ridge as an ordinary problem with extra rows, which leave the bias alone."""
    width = features.shape[1]
    rows = np.block([[features, np.ones((len(features), 1))], [np.sqrt(alpha) * np.eye(width), np.zeros((width, 1))]])
    return np.linalg.lstsq(rows, np.concatenate([targets, np.zeros((width, targets.shape[1]))]))[0].T


@pytest.mark.parametrize("bias", [True, False])
def test_ridge_equals_scikit_learn(build, bias):
    peer = Ridge(alpha=30, fit_intercept=bias).fit(X, Y)
    model = build(f"x: input[5] -> y: output[2](bias={str(bias).lower()}); train ridge(alpha=30)")
    history = model.fit(X, Y)
    np.testing.assert_allclose(model.weights["x->y"], peer.coef_, atol=1e-6)
    np.testing.assert_allclose(model(X), peer.predict(X), atol=1e-6)
    assert history.loss == [pytest.approx(model.loss(X, Y), rel=1e-5)] and history.rules == ["ridge"]


def test_ridge_solves_for_what_fixed_arrows_leave(build):
    model = build("""
        x: input[5] -[fixed]-> h: hidden[2, 3] -> y: output[2]
        x -> y; x -[fixed]-> f: hidden[2] -[identity]-> y
        train ridge(alpha=0.5)""")
    inner = model(X, read=["h", "f"])
    model.fit(X, Y)
    found = np.hstack([model.weights["h->y"], model.weights["x->y"], model.weights["y.bias"][:, None]])
    expected = least_squares(np.hstack([inner["h"].reshape(-1, 6), X]), Y - inner["f"], 0.5)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_ridge_leaves_out_the_washout_the_padding_and_the_last_step(build, monkeypatch):
    monkeypatch.setattr("nndsl.training.trainer.VALUES_PER_BLOCK", 700)
    model = build("u: input[2] -[fixed]-> r: leaky[6] -> y: output(target=next(u)); train ridge(0.1, washout=4)")
    u, lengths = RANDOM.normal(size=(5, 30, 2)), np.array([30, 3, 17, 6, 29])
    u[np.arange(30) >= lengths[:, None]] = np.nan
    states = model(u, lengths, read="r")["r"]
    features, targets = (
        np.concatenate([array[row, 4 + shift : length - 1 + shift] for row, length in enumerate(lengths)])
        for array, shift in ((states, 0), (u, 1))
    )
    model.fit(u, lengths=lengths)
    np.testing.assert_allclose(model.weights["r->y"], least_squares(features, targets, 0.1)[:, :-1], atol=1e-4)


def test_ridge_feeds_the_target_back_while_it_learns(build):
    model = build("x: input[1] -[fixed, init=0]-> y: output[1](bias=false); y -[delayed]-> y; train ridge(washout=1)")
    model.fit(np.zeros((1, 20, 1)), 0.8 ** np.arange(20.0).reshape(1, 20, 1))
    assert model.weights["y@1->y"].item() == pytest.approx(0.8, abs=1e-5)


def test_ridge_takes_repeated_features_and_class_numbers(build):
    model, classes = build("x: input -> y: output; train ridge(alpha=0)"), X[:, :3].argmax(1)
    model.fit(np.hstack([X, X]), classes)
    assert np.mean(model(np.hstack([X, X])).argmax(1) == classes) > 0.95


def test_ridge_reads_running_averages(build):
    model = build("x: input[5] -> n: batchnorm -> y: output[2]; train ridge")
    model.fit(X, X[:, :2])
    np.testing.assert_allclose(model(X), X[:, :2], atol=1e-4)


def test_distances_stay_exact_far_from_the_origin(build):
    model = build("x: input[2, 3] -[distance]-> d: output[4, 5]")
    x, centres = np.float32(1e4 + RANDOM.normal(size=(7, 2, 3))), np.float32(1e4 + RANDOM.normal(size=(20, 6)))
    model.weights["x->d"] = centres
    expected = ((x.reshape(7, 1, 6) - centres) ** 2).sum(2)
    np.testing.assert_allclose(model(x).reshape(7, 20), expected, atol=1e-4)


def test_distances_have_their_gradient(build):
    model, x = build("x: input[5] -[identity]-> e: layernorm -> r: rbf[3](0.2) -> y: output[2]"), X[:9]
    for key, slope in model.gradients(x, Y[:9])[1].items():
        weight, nudge = model.weights[key], 1e-2 * slope / np.linalg.norm(slope)
        losses = []
        for moved in (weight + nudge, weight - nudge, weight):
            model.weights[key] = moved
            losses.append(model.loss(x, Y[:9]))
        assert (losses[0] - losses[1]) / 2e-2 == pytest.approx(np.linalg.norm(slope), rel=0.01)


def test_kmeans_finds_separate_clusters_and_stops(build):
    means = RANDOM.normal(0, 20, (12, 5)) + 1e3
    owners = np.arange(len(X)) % 12
    model = build("x: input[5] -> c: rbf[12] -> y: output[2]; train kmeans(epochs=50)")
    history, centres = model.fit(means[owners] + X), model.weights["x->c"]
    expected = means + [X[owners == owner].mean(0) for owner in range(12)]
    np.testing.assert_allclose(centres[np.argsort(centres[:, 0])], expected[np.argsort(expected[:, 0])], atol=1e-3)
    assert len(history.loss) < 5


def test_kmeans_goes_on_from_its_centres_as_scikit_learn_does(build):
    peer = KMeans(6, init=X[:6], max_iter=3, tol=0).fit(X)
    model = build("x: input[5] -> c: rbf[6] -> y: output[2]; train kmeans(epochs=3)")
    model.weights["x->c"] = X[:6]
    model.fit(X)
    np.testing.assert_allclose(model.weights["x->c"], peer.cluster_centers_, atol=1e-5)


def test_count_gives_the_frequencies_and_accumulates_across_files(build, tmp_path):
    model = build("s: tokens[4] -> n: output(softmax, target=next(s)); train count")
    model.fit(np.array([[0, 1, 0, 2, 3, 3], [1, 1, 0, 0, 0, 0]]), lengths=[4, 3])
    model.save(tmp_path / "chain.safetensors")
    model = nndsl.load_model(tmp_path / "chain.safetensors", model.target)
    history = model.fit(np.array([[0, 1, 2, 0]]))
    expected = [[0, 2 / 3, 1 / 3, 0], [1 / 2, 1 / 4, 1 / 4, 0], [1, 0, 0, 0], [1 / 4] * 4]
    np.testing.assert_allclose(model(np.arange(4)[None])[0], expected, atol=1e-6)
    assert history.loss == [pytest.approx(-np.log(2 / 3 * 1 / 4) / 3, rel=1e-5)]
    assert 3 not in model.generate(np.array([[0]]), 500, temperature=5)


@pytest.mark.parametrize(
    ("network", "in_pieces"),
    [
        ("u: input[2] -[fixed]-> r: leaky[6] -> y: output(target=next(u, 2)); u -[fixed]-> y", True),
        ("u: input[2] -[fixed]-> r: lstm[6] -> y: output(target=next(u)); r -[delayed(9)]-> y", True),
        ("u: input[2] -[fixed]-> r: leaky[6] -> y: output(target=next(u)); y -[delayed, fixed]-> r", False),
        ("u: input[2] -[fixed]-> r: leaky[6](backward=true) -> y: output(target=next(u))", False),
        ("u: input[2] -[fixed]-> r: hidden[6] -> y: output(target=next(u))", False),
    ],
)
@pytest.mark.parametrize("lengths", [None, [40, 3, 23]])
def test_ridge_gives_the_same_for_long_sequences_in_pieces(build, monkeypatch, network, in_pieces, lengths):
    whole, model = (build(f"{network}; train ridge(0.1, washout=10)") for _ in range(2))
    u = RANDOM.normal(size=(3, 40, 2))
    loss = whole.fit(u, lengths=lengths).loss
    pieces, cut = [], trainer.steps_of
    monkeypatch.setattr(trainer, "VALUES_PER_BLOCK", 100)
    monkeypatch.setattr(trainer, "ROWS_AT_A_TIME", 7)
    monkeypatch.setattr(trainer, "steps_of", lambda *given: pieces.append(given[2]) or cut(*given))
    assert model.fit(u, lengths=lengths).loss == pytest.approx(loss, rel=1e-5)
    for key, weight in whole.weights.items():
        np.testing.assert_allclose(model.weights[key], weight, atol=1e-4)
    assert bool(pieces) == in_pieces


def test_noise_goes_on_from_piece_to_piece(build, monkeypatch):
    text = "u: noisy[2] -[fixed]-> r: leaky[6] -> y: output(target=next(u)); train ridge(0.1)"
    u, whole, model = RANDOM.normal(size=(1, 40, 2)), build(text), build(text)
    whole.fit(u)
    monkeypatch.setattr(trainer, "VALUES_PER_BLOCK", 100)
    monkeypatch.setattr(trainer, "ROWS_AT_A_TIME", 7)
    model.fit(u)
    np.testing.assert_allclose(model.weights["r->y"], whole.weights["r->y"], atol=1e-4)
