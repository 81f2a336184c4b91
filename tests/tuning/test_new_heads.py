"""`nndsl.fine_tune`, on small networks that stand in for pretrained ones."""

import json

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal
from sklearn.linear_model import LogisticRegression, Ridge

import nndsl
from nndsl import ZooError
from nndsl.backends.reference import ReferenceExecutable
from nndsl.runtime.inputs.tokenizer import Tokenizer
from nndsl.tuning import probe

SPEC = """
network Block(width) { x: input -> h: hidden[width] -> norm: batchnorm -[identity]-> y: output }
network Old(width=6, inner=width, classes=5) "For another task" {
  image: input[1, 4, 4] -> head: hidden[width] -> blocks: 2 * Block(inner)
    -[identity]-> features: pool -> more: hidden[4] -> kind: output[classes](softmax)  # both go
  train backprop(epochs=1)
}"""
X = normal(30, 1, 4, 4)
NAMES = np.array(["ant", "bee", "cat"])[X[:, 0, 0, :3].argmax(1)]
QUICK = {"epochs": 2}


@pytest.fixture
def old():
    return nndsl.parse(SPEC, {"width": 5, "classes": 7}).compile("reference")


@pytest.fixture
def brief(monkeypatch):
    """The head's first stage takes no option of the caller's, and would search for its decay."""
    monkeypatch.setattr(probe, "PROBE", probe.PROBE.replace("epochs=100", "epochs=2"))


def features(model, x):
    return model(x, read=["features"])["features"].astype(float)


def test_the_head_is_logistic_regression_with_the_penalty_that_it_chose():
    source = nndsl.parse(SPEC).compile("cpu")
    model, history = nndsl.fine_tune(source, X, NAMES, optimizer="adam(0.1)", epochs=200)
    found = features(source, X)
    strength = history.direct_decay * len(X) * found.var(0).mean()
    peer = LogisticRegression(C=1 / strength, tol=1e-8).fit(found, NAMES)
    assert model.preparation.classes == {"head2": list(peer.classes_)}
    np.testing.assert_allclose(model(X), peer.predict_proba(found), atol=1e-3)


def test_a_quantity_gets_least_squares_in_its_own_units():
    old = nndsl.parse("network N { x: input[1, 4, 4] -> features: hidden[3] -> y: output[2] }").compile("reference")
    y = 1000 + 50 * X[:, 0, 0, 0]
    model, _ = nndsl.fine_tune(old, X, y, decay=0, optimizer="adam(0.1)", epochs=150)
    found = features(old, X)
    np.testing.assert_allclose(model(X)[:, 0], Ridge(0).fit(found, y).predict(found), atol=0.5)


def test_the_spec_loses_the_old_head_and_the_source_stays(old, tmp_path):
    before = copied(old.weights)
    model, _ = nndsl.fine_tune(old, X, NAMES, **QUICK)
    assert not changed(old.weights, before) and old.seen.is_empty
    assert model.spec.parameters == ["width", "inner"]
    assert before.keys() - model.weights.keys() == {"features->more", "more.bias", "more->kind", "kind.bias"}
    assert model.weights.keys() - before.keys() == {"features->head2", "head2.bias"}
    assert_close(features(model, X), features(old, X))
    model.save(tmp_path / "m.safetensors")
    assert_close(nndsl.load_model(tmp_path / "m.safetensors", "reference")(X), model(X))


@pytest.mark.parametrize(
    ("tune", "moved"),
    [(0, []), (1, ["blocks.1.h"]), (2, ["blocks.0.h", "blocks.1.h"]), ("all", ["blocks.0.h", "blocks.1.h", "head"])],
)
def test_only_the_last_blocks_move_and_never_a_batch_norm(old, brief, tune, moved):
    model, history = nndsl.fine_tune(old, X, NAMES, tune=tune, **QUICK)
    keys = [key for key in old.weights if key in model.weights and (old.weights[key] != model.weights[key]).any()]
    assert sorted({model.spec.graph.weights[key].layer for key in keys}) == moved
    assert history.parts == [(0, 0)] * 2 + [(1, 0)] * 2 * bool(tune)


def test_the_second_stage_starts_from_the_trained_head_with_the_same_holdout(old, brief):
    _, history = nndsl.fine_tune(old, X, NAMES, tune=1, holdout=0.3, optimizer="sgd(0)", **QUICK)
    assert history.holdout_loss[0] != history.holdout_loss[1]
    assert_close(history.holdout_loss[2:], [history.holdout_loss[1]] * 2)


def test_augmented_images_train_the_head_further(old, brief):
    plain, _ = nndsl.fine_tune(old, X, NAMES, augment=[], **QUICK)
    model, history = nndsl.fine_tune(old, X, NAMES, augment="flip", **QUICK)
    assert len(history.loss) == 4
    assert set(changed(model.weights, copied(plain.weights))) == {"features->head2", "head2.bias"}


def test_a_stopped_run_is_resumed(old, brief, tmp_path):
    options = {"tune": 1, "checkpoint": tmp_path / "run.safetensors", **QUICK}
    nndsl.fine_tune(old, X, NAMES, callback=lambda epoch: True, **options)
    epochs = []
    resumed, history = nndsl.fine_tune(old, X, NAMES, resume=True, callback=epochs.append, **options)
    unbroken, wanted = nndsl.fine_tune(old, X, NAMES, tune=1, **QUICK)
    assert len(epochs) == 1 and history == wanted and not changed(resumed.weights, copied(unbroken.weights))


def test_rows_that_it_has_trained_on_are_never_held_out_later(old):
    model, _ = nndsl.fine_tune(old, X, NAMES, **QUICK)
    with pytest.raises(ZooError, match="has trained on these rows before"):
        nndsl.fine_tune(model, X, NAMES, holdout=0.2)


def test_with_no_layer_called_features_the_last_weighted_arrow_is_replaced():
    text = "network N { x: input[1, 4, 4] -[conv(3)]-> c: kernel[2] -> z: hidden[9] -[identity]-> y: output(softmax) }"
    model, _ = nndsl.fine_tune(nndsl.parse(text).compile("reference"), X, NAMES, holdout=0.2, **QUICK)
    assert list(model.spec.graph.layers) == ["x", "c", "head"]


def test_a_language_model_classifies_texts_by_their_last_step():
    pytest.importorskip("tokenizers")
    pandas = pytest.importorskip("pandas")
    text = "network N { t: tokens[3] -> features: gru[4] -> following: output(softmax, target=next(t)) }"
    source = nndsl.parse(text).compile("reference")
    words = {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "bad": 2}, "unk_token": "?"}
    source.preparation.tokenizer = Tokenizer(json.dumps({"model": words, "pre_tokenizer": {"type": "Whitespace"}}))
    texts, labels = ["good", "so good", "bad", "so so bad"], ["yes", "yes", "no", "no"]
    model, _ = nndsl.fine_tune(source, texts, labels, epochs=20)
    assert model(texts).argmax(1).tolist() == [1, 1, 0, 0]
    frame = pandas.DataFrame({"mood": labels, "said": texts})
    twin, _ = nndsl.fine_tune(source, frame, "mood", epochs=20)
    assert_close(twin(frame), model(texts))


def test_the_padding_of_a_dear_network_is_trimmed_with_no_effect(monkeypatch):
    network = nndsl.parse("network N { x: input[2] -> h: recurrent[3] -> y: output(target=next(x)) }")
    x, lengths = normal(6, 20, 2), [20, 3, 5, 9, 2, 4]
    options = {"batch": 2, "epochs": 1, "sample_weight": abs(x[..., 0]), "holdout": (x[1:], None, lengths[1:])}
    wanted = network.compile("reference").fit(x, lengths=lengths, **options)
    monkeypatch.setattr("nndsl.training.loader.WORK_WORTH_TRIMMING", 0)
    steps = set()
    model = network.compile("reference")
    repeat = ReferenceExecutable.repeat
    monkeypatch.setattr(ReferenceExecutable, "repeat", lambda *given: (steps.add(given[2].steps), repeat(*given))[1])
    history = model.fit(x, lengths=lengths, **options)
    assert_close([history.loss, history.holdout_loss], [wanted.loss, wanted.holdout_loss])
    assert {8, 20} <= steps


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, NAMES), {"tune": 3}, "has 2 blocks before its head, not 3"),
        ((X, NAMES), {"tune": "most"}, "`tune` is"),
        ((X, NAMES), {"holdout": (X, NAMES)}, "is a fraction"),
        ((X, NAMES), {"class_weight": {"dog": 2}}, "unknown class `dog`"),
        ((X, NAMES), {"optimizer": "eve"}, "unknown optimizer"),
        ((X, NAMES[:5]), {}, "has 30 rows"),
        ((X[:, 0], NAMES), {}, "must have the shape"),
        ((X, ["ant"] * 30), {}, "class"),
        ((X, X), {}, "a class or a row of numbers"),
        ((X, "label"), {}, "`y` is the name of a column"),
        ((X[:0], NAMES[:0]), {}, "no rows"),
        ((X,), {}, "no targets"),
    ],
)
def test_mistakes_are_refused_before_any_feature_is_computed(old, arguments, options, message, monkeypatch):
    monkeypatch.delattr("nndsl.tuning.probe.predict")
    with pytest.raises(ZooError, match=message):
        nndsl.fine_tune(old, *arguments, **options)


def test_a_network_with_no_clear_head_is_refused():
    model = nndsl.parse("network N { x: input[2] -> h: hidden[2] -> y: output[2]; x -> y }").compile("reference")
    with pytest.raises(ZooError, match="cannot tell where the head of `N` begins"):
        nndsl.fine_tune(model, normal(4, 2), [0, 1, 0, 1])
