import gc
import pickle
import sys
import weakref
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from quick import QUICK
from sampling import cases
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_diabetes, load_digits, load_iris
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import nndsl
from nndsl.backends.cpu import backend
from nndsl.sklearn import ZooClassifier, ZooRegressor, ZooTransformer

X, Y = load_iris(return_X_y=True)
X = StandardScaler().fit_transform(X)
NAMES = np.array(["setosa", "versicolor", "virginica"])[Y]
NUMBERS = """network Numbers(width=16) {
  x: input -> h: hidden[width](tanh) -> y: output
  train backprop(optimizer=adam(0.01), epochs=50)
}"""
RIDGE = "network Line { x: input -> y: output\n train ridge(alpha=2) }"
ESTIMATORS = {
    "backprop": ZooClassifier("feed_forward", epochs=10),
    "as shipped": ZooClassifier("feed_forward"),
    "perceptron": ZooClassifier("perceptron"),
    "ridge": ZooClassifier("extreme_learning"),
    "no train line": ZooClassifier("network N { x: input -> h: hidden[16](tanh) -> y: output(softmax) }"),
    "regressor": ZooRegressor(NUMBERS),
    "one number": ZooRegressor(RIDGE.replace("output", "output[1]")),
    "autoencoder": ZooTransformer("autoencoder", epochs=3),
    "rbm": ZooTransformer("rbm", {"size": 8}, epochs=2),
    "reservoir": ZooTransformer("echo_state", {"size": 50}, layer="r"),
    "supervised": ZooTransformer("feed_forward", epochs=3, layer="h"),
}


@pytest.mark.filterwarnings("ignore")
@cases("kind", ESTIMATORS, ["backprop", "ridge", "regressor", "one number", "rbm", "reservoir", "supervised"])
def test_the_checks_of_scikit_learn(kind):
    estimator = ESTIMATORS[kind]
    assert len(estimator_checks.check_estimator(estimator)) > 40
    more = ["check_dataframe_column_names_consistency"]
    if isinstance(estimator, ZooTransformer):
        more += ["check_transformer_get_feature_names_out", "check_transformer_get_feature_names_out_pandas"]
        more += ["check_set_output_transform", "check_set_output_transform_pandas"]
        more += ["check_get_feature_names_out_error"]
    for name in more:
        getattr(estimator_checks, name)(type(estimator).__name__, clone(estimator))


def test_a_classifier_is_the_model_that_one_would_train():
    model = nndsl.load("feed_forward", {"width": 5}).compile(seed=7)
    history = model.fit(X, Y, epochs=9, batch=8, decay=0.1, holdout=0.2, patience=3, class_weight={2: 3}, shuffle=False)
    options = {"decay": 0.1, "shuffle": False}
    classifier = ZooClassifier("feed_forward", {"width": 5}, 9, batch=8, options=options, random_state=7)
    classifier.set_params(holdout=0.2, patience=3, class_weight={"virginica": 3}).fit(X, NAMES)
    assert np.array_equal(classifier.predict_proba(X), model(X))
    assert classifier.history_ == history
    assert np.array_equal(classifier.predict(X), np.unique(NAMES)[model(X).argmax(1)])


@pytest.mark.parametrize("spec", ["feed_forward", "extreme_learning", "rbm"])
def test_models_that_share_their_programs_keep_their_own_weights(spec):
    def outputs(seed):
        estimator = ZooTransformer(spec, epochs=2 if spec != "extreme_learning" else None, layer="h", random_state=seed)
        if spec == "rbm":
            estimator.set_params(params={"size": 8, "persistent": True})
        return estimator.fit(X, Y), estimator.transform(X)

    kept = [outputs(seed) for seed in (1, 2, 3)]
    for seed in (1, 2, 3, 3):
        assert np.array_equal(outputs(seed)[1], kept[seed - 1][1])
    assert all(np.array_equal(estimator.transform(X), values) for estimator, values in kept)


def test_a_search_compiles_once_and_leaves_a_kept_model_alone(monkeypatch):
    classifier = ZooClassifier("feed_forward", epochs=2)
    model = clone(classifier).fit(X, Y).model_
    before = model(X)
    cross_val_score(classifier, X, Y)
    for built in (backend.CpuModule, backend.CpuJob):
        monkeypatch.setattr(built, "__init__", lambda *_: pytest.fail("compiled again"))
    cross_val_score(classifier.set_params(random_state=1), X, Y, error_score="raise")
    assert np.array_equal(model(X), before)


def test_few_of_the_networks_that_a_search_has_left_stay_in_memory():
    fitted = (
        ZooClassifier("feed_forward", {"width": width}, 1, target="reference").fit(X, Y) for width in range(2, 22)
    )
    layouts = [weakref.ref(estimator.model_.weights.layout) for estimator in fitted]
    gc.collect()
    assert 0 < sum(layout() is not None for layout in layouts) <= 8


def test_a_search_in_parallel_over_a_pipeline_of_frames():
    table = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(), ZooClassifier("feed_forward", {"rate": 0.02}, 20))
    pipeline.set_output(transform="pandas")
    grid = [{"zooclassifier__params__width": [1, 16]}, {"zooclassifier__params": [{"rate": 1e-6}]}]
    alone, together = (GridSearchCV(pipeline, grid, cv=3, n_jobs=jobs).fit(table, NAMES) for jobs in (1, 2))
    assert np.array_equal(alone.cv_results_["mean_test_score"], together.cv_results_["mean_test_score"])
    assert together.best_estimator_[-1].params == {"rate": 0.02, "width": 16}
    assert together.best_score_ > 0.9
    assert pipeline[-1].params == {"rate": 0.02}
    assert np.array_equal(pickle.loads(pickle.dumps(together)).predict(table), alone.predict(table))


def test_a_frame_is_checked_by_its_names():
    table = pd.DataFrame(X, columns=list("abcd"))
    classifier = ZooClassifier("feed_forward", epochs=1).fit(table, Y)
    assert np.array_equal(classifier.predict_proba(table), classifier.model_(X))
    with pytest.raises(ValueError, match="same order"):
        classifier.predict(table[list("bacd")])


def test_a_file_is_read_again_when_it_changes(tmp_path):
    path = tmp_path / "mine.zoo"
    for width in (3, 4):
        path.write_text(NUMBERS.replace("16", str(width)))
        for spec in (path, str(path), nndsl.load(path)):
            assert ZooRegressor(spec, epochs=1).fit(X, Y).model_.weights["h.bias"].shape == (width,)


def test_ridge_agrees_with_scikit_learn():
    x, y = load_diabetes(return_X_y=True)
    for targets in (y, y[:, None], np.stack([y, -1000 * y**2], 1)):
        ours = ZooRegressor(RIDGE, dtype="float64").fit(x, targets).predict(x)
        assert ours.shape == targets.shape
        np.testing.assert_allclose(ours, Ridge(2).fit(x, targets).predict(x).reshape(ours.shape), rtol=1e-8)
    for weights in (None, {"versicolor": 3}):
        ours = ZooClassifier(RIDGE, dtype="float64", class_weight=weights).fit(X, NAMES).decision_function(X)
        theirs = RidgeClassifier(2, class_weight=weights).fit(X, NAMES).decision_function(X)
        np.testing.assert_allclose(2 * ours - 1, theirs, atol=1e-8)


def test_large_targets_need_no_scaling():
    x, y = load_diabetes(return_X_y=True)
    assert make_pipeline(StandardScaler(), ZooRegressor(NUMBERS)).fit(x, y + 1e6).score(x, y + 1e6) > 0.5


def test_flat_rows_for_images_and_sequences():
    x, y = (array[:60] for array in load_digits(return_X_y=True))
    image = "network I { x: input%s -[conv(3)]-> c: kernel[2](relu) -> y: output[12](softmax) }"
    for spec, params, shape, settings in [
        (image % "[1, 8, 8]", {}, (1, 8, 8), {}),
        (image % "", {}, (1, 8, 8), {"shape": (1, 8, 8)}),
        ("lstm", {"answer": "softmax", "width": 3}, (64, 1), {}),
        ("lstm", {"answer": "softmax", "width": 3}, (8, 8), {"shape": (8, 8)}),
    ]:
        flat = ZooClassifier(spec, params, 1, target="reference", **settings).fit(x, y)
        chances = flat.model_(x.reshape(-1, *shape))[:, :10]
        np.testing.assert_allclose(flat.predict_proba(x), chances / chances.sum(1, keepdims=True))
        shaped = ZooClassifier(spec, params, 1, target="reference").fit(x.reshape(-1, *shape), y)
        assert np.array_equal(shaped.predict_proba(x.reshape(-1, *shape)), flat.predict_proba(x))


def test_a_reservoir_takes_sequences_or_one_series():
    model = nndsl.load("echo_state", {"size": 50}).compile()
    reservoir, wave = ZooTransformer("echo_state", {"size": 50}, layer="r"), np.sin(np.arange(200.0) / 5)[:, None]
    assert np.array_equal(reservoir.fit_transform(X), model(X[..., None], read="r")["r"][:, -1])
    assert np.array_equal(reservoir.fit_transform(wave), model(wave[None], read="r")["r"][0])
    assert reservoir.set_params(series=True).fit(X).model_.spec.graph.inputs[0].shape == (4,)
    assert make_pipeline(reservoir, Ridge(1e-6)).fit(wave[:-3], wave[3:]).score(wave[:-3], wave[3:]) > 0.99


def test_an_rbm_feeds_a_linear_classifier():
    x, y = load_digits(return_X_y=True)
    rbm = ZooTransformer("rbm", {"size": 64}, 5).set_output(transform="pandas")
    assert make_pipeline(rbm, RidgeClassifier()).fit(x[:1200], y[:1200]).score(x[1200:], y[1200:]) > 0.8
    assert list(rbm.transform(x).columns[:2]) == ["h0", "h1"]


def test_several_labels_and_row_weights():
    labels = (X[:, :3] > 0).astype(int)
    classifier = ZooClassifier(NUMBERS.replace("y: output", "y: output(sigmoid)"))
    assert classifier.fit(X, labels).score(X, labels) > 0.9
    assert classifier.fit(X, Y > 1).predict_proba(X).shape == (150, 2)
    assert not classifier.fit(X, Y > 1, sample_weight=np.where(Y < 2, 1, 1e-6)).predict(X).any()


@pytest.mark.parametrize("holdout", [None, 0.2])
def test_weights_stay_with_their_rows(holdout):
    wrong = np.random.default_rng(0).random(len(Y)) < 0.6
    for weights in (~wrong, np.where(wrong, 1e-4, 1.5)):
        classifier = ZooClassifier("feed_forward", epochs=30, holdout=holdout)
        assert classifier.fit(X, (Y + wrong) % 3, weights).score(X, Y) > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spec", [QUICK, RIDGE])
def test_meta_estimators_find_sample_weight(spec):
    assert AdaBoostClassifier(ZooClassifier(spec), n_estimators=3).fit(X, NAMES).score(X, NAMES) > 0.8
    assert CalibratedClassifierCV(ZooClassifier(spec), cv=2).fit(X, NAMES, 1 + Y).score(X, NAMES) > 0.8


def test_many_rows_go_in_pieces_and_are_all_checked():
    classifier, many = ZooClassifier("feed_forward", epochs=1).fit(X, Y), np.tile(X, (1000, 1))
    assert np.array_equal(classifier.predict_proba(many), np.tile(classifier.predict_proba(X), (1000, 1)))
    many[-1, -1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        classifier.predict(many)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ZooClassifier("feed_forwrd"), "did you mean `feed_forward`"),
        (ZooClassifier(None), "`spec` is a path"),
        (ZooClassifier("feed_forward", {"widht": 1}), "did you mean `width`"),
        (ZooClassifier("feed_forward", epochs=-1), "too small"),
        (ZooClassifier("feed_forward", shape=(3,)), "holds 3 values, but X has 4 features"),
        (ZooClassifier("feed_forward", series=True), "needs a value for each step"),
        (ZooClassifier("lenet"), r"X has 4 features, but `image` takes \[1, 28, 28\]"),
        (ZooClassifier("feed_forward", holdout=(X, Y)), "is a fraction of the rows"),
        (ZooClassifier(RIDGE, holdout=0.2, class_weight="balanced"), "would get into the `holdout`"),
        (ZooClassifier("perceptron", {"units": 1}), "Only binary"),
        (ZooClassifier("autoencoder"), "exactly one output"),
        (ZooRegressor("feed_forward", {"answer": "softmax"}), "is a softmax"),
        (ZooTransformer("autoencoder", layer="cod"), "did you mean `code`"),
    ],
)
def test_mistakes(estimator, message):
    with pytest.raises(nndsl.ZooError, match=message) as caught:
        estimator.fit(X, Y)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("module", "needed", "extra"), [("sklearn", "sklearn", "sklearn"), ("sweep.cluster", "distributed", "dask")]
)
def test_a_missing_extra_is_named(monkeypatch, module, needed, extra):
    for name in list(sys.modules):
        if name.startswith(f"nndsl.{module}"):
            monkeypatch.delitem(sys.modules, name)
        elif name.partition(".")[0] == needed:
            monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setitem(sys.modules, needed, None)
    with pytest.raises(ImportError, match=f"needs the extra `{extra}`"):
        import_module(f"nndsl.{module}")


@pytest.mark.parametrize(
    "estimator",
    [
        ZooRegressor(NUMBERS, epochs=3),
        ZooRegressor(NUMBERS.replace("hidden[width](tanh)", "gru[width]"), epochs=3, series=True),
        ZooClassifier("feed_forward", epochs=10, class_weight="balanced"),
    ],
    ids=["rows", "series", "balanced"],
)
def test_nothing_is_fitted_on_the_holdout(estimator):
    estimator = clone(estimator).set_params(holdout=0.2, options={"shuffle": False})
    y = np.arange(150) % 3
    one, other = (clone(estimator).fit(X, labels) for labels in (y, np.where(np.arange(150) < 120, y, 2)))
    assert one.history_.holdout_loss != other.history_.holdout_loss
    assert one.history_.loss == other.history_.loss
    np.testing.assert_array_equal(one.predict(X), other.predict(X))


def test_targets_are_scaled_by_the_very_rows_that_are_trained_on():
    y = 2.0 ** np.arange(20)  # their sum tells which took part
    regressor = ZooRegressor(NUMBERS, epochs=1, holdout=0.25).fit(X[:20], y)
    model = regressor.model_
    unseen = model.seen.unseen(model.spec.graph, {"x": X[:20]}, {"y": y[:, None]}, None)
    assert unseen.sum() == 5
    assert model.preparation.scaling["y"].centre == pytest.approx(y[~unseen].mean(), rel=1e-9)
