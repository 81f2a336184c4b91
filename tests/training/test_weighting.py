"""Weights of classes and rows, and schedules, against PyTorch and scikit-learn."""

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal

import nndsl
from nndsl import ZooError

torch = pytest.importorskip("torch")

LINEAR = "x: input[3] -> y: output[3](softmax)"
X, CLASSES = normal(12, 3), np.array([0, 0, 0, 1, 0, 2, 0, 0, 1, 0, 1, 0])


def check_against_pytorch(model, x, y, loss, peer=None, lengths=None, **options):
    """Three epochs of two steps. `loss(logits, rows)` is that of a batch."""
    weight, bias = (torch.tensor(np.array(model.weights[key], float), requires_grad=True) for key in ("x->y", "y.bias"))
    descent, losses, size = torch.optim.SGD([weight, bias], 0.5), [], len(x) // 2
    scheduler = peer and peer(descent)
    for rows in [slice(0, size), slice(size, None)] * 3:
        descent.zero_grad()
        losses.append(loss(torch.tensor(x[rows]) @ weight.T + bias, rows))
        losses[-1].backward()
        descent.step()
        if scheduler:
            scheduler.step()
    history = model.fit(x, y, lengths, optimizer="sgd(0.5)", epochs=3, batch=size, shuffle=False, **options)
    dtype = model.weights["x->y"].dtype
    assert_close(history.loss, np.reshape([loss.item() for loss in losses], (3, 2)).mean(1), dtype=dtype)
    assert_close(model.weights["x->y"], weight.detach().numpy())


def cross_entropy(weights=None, classes=CLASSES):
    weights = None if weights is None else torch.tensor(weights, dtype=torch.float64)
    return lambda logits, rows: torch.nn.functional.cross_entropy(
        logits.reshape(-1, 3), torch.tensor(classes[rows]).ravel(), weights
    )


@pytest.mark.parametrize("y", [CLASSES, np.eye(3)[CLASSES]])
@pytest.mark.parametrize("weights", [{1: 4, 2: 0.5}, {"b": 4, np.int64(2): 0.5}])
def test_class_weights_by_number_and_by_name(build, y, weights):
    model = build(LINEAR)
    model.preparation.classes["y"] = ["a", "b", "c"]
    check_against_pytorch(model, X, y, cross_entropy([1, 4, 0.5]), class_weight=weights)


def test_balanced_is_as_in_scikit_learn(build):
    weights = pytest.importorskip("sklearn.utils").compute_class_weight("balanced", classes=np.arange(3), y=CLASSES)
    check_against_pytorch(build(LINEAR), X, CLASSES, cross_entropy(weights), class_weight="balanced")


def test_the_classes_of_steps_are_weighted_and_padding_is_not(build):
    x, lengths = X.reshape(4, 3, 3), np.array([3, 2, 3, 1])
    classes = np.where(np.arange(3) < lengths[:, None], CLASSES.reshape(4, 3), -100)
    model = build(f"{LINEAR}; x -[delayed, init=0, fixed]-> y")
    check_against_pytorch(model, x, classes, cross_entropy([1, 4, 1], classes), None, lengths, class_weight={1: 4})


def test_one_sigmoid_has_two_classes(build):
    yes = (CLASSES > 0).astype(float)[:, None]

    def loss(logits, rows):
        targets = torch.tensor(yes[rows])
        weights = 1 + 2 * targets
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, weights) / weights.mean()

    check_against_pytorch(build("x: input[3] -> y: output[1](sigmoid)"), X, yes, loss, class_weight={1: 3})


def test_a_row_of_weight_two_is_two_rows(build):
    statements = "x: input[3] -> h: hidden[4] -> y: output[3](softmax)"
    weighted, repeated, counts = build(statements), build(statements), np.arange(12) % 3
    options = {"batch": 99, "epochs": 3, "class_weight": {0: 0.3}}
    weighted.fit(X, CLASSES, sample_weight=counts, **options)
    repeated.fit(X.repeat(counts, 0), CLASSES.repeat(counts), **options)
    assert_close(weighted.weights["x->h"], repeated.weights["x->h"])


def test_a_batch_that_weighs_nothing_moves_nothing(build):
    model, twin, options = build(LINEAR), build(LINEAR), {"optimizer": "sgd(0.1)", "batch": 6, "shuffle": False}
    model.fit(X, CLASSES, sample_weight=np.arange(12) >= 6, **options)
    twin.fit(X[6:], CLASSES[6:], sample_weight=np.ones(6), **options)
    assert not changed(model.weights, copied(twin.weights))


TIMED = f"{LINEAR}; x -[delayed, init=0, fixed]-> y"
STEP_WEIGHTS = np.array([[0, 2, 1], [1, 0.5, np.nan], [0, 0, 3], [4, -1, np.nan]])
LENGTHS = np.array([3, 2, 3, 1])


def test_the_weights_of_steps_multiply_those_of_classes(build):
    classes = CLASSES.reshape(4, 3)
    weights = np.where(np.arange(3) < LENGTHS[:, None], STEP_WEIGHTS, 0) * np.array([1, 4, 1])[classes]

    def loss(logits, rows):
        errors = torch.nn.functional.cross_entropy(logits.mT, torch.tensor(classes[rows]), reduction="none")
        return (errors * torch.tensor(weights[rows])).sum() / weights[rows].sum()

    options = {"class_weight": {1: 4}, "sample_weight": STEP_WEIGHTS}
    check_against_pytorch(build(TIMED), X.reshape(4, 3, 3), classes, loss, None, LENGTHS, **options)


def on_reference(statements, declarations=""):
    return nndsl.parse(f"{declarations}\nnetwork Test {{ {statements} }}").compile("reference")


def test_a_forecast_has_the_weight_of_the_step_that_it_foresees():
    x, weights = normal(2, 6, 3), np.arange(12).reshape(2, 6) % 5

    def loss(forecasts, rows):
        errors = ((forecasts[:, :-2] - torch.tensor(x[rows, 2:])) ** 2).sum(2)
        return (errors * torch.tensor(weights[rows, 2:])).sum() / weights[rows, 2:].sum()

    model = on_reference("x: input[3] -> y: output(target=next(x, 2))")
    check_against_pytorch(model, x, None, loss, sample_weight=weights)


def test_steps_of_weight_zero_at_the_end_are_padding():
    statements = "x: input[3] -> h: recurrent[2] -> code: gaussian[2] -> y: output[2, 2](softmax)"
    weighted, padded = on_reference(statements), on_reference(statements)
    x, y, options = X.reshape(4, 3, 3), CLASSES.repeat(2).reshape(4, 3, 2) % 2, {"class_weight": "balanced"}
    found = weighted.fit(x, y, sample_weight=np.arange(3) < LENGTHS[:, None], epochs=2, **options)
    assert_close(found.loss, padded.fit(x, y, LENGTHS, epochs=2, **options).loss)
    assert_close(weighted.weights["x->h"], padded.weights["x->h"])


@pytest.mark.parametrize(("rows", "held"), [(8, np.s_[6:]), (1, np.s_[:, 12:])])
def test_a_holdout_keeps_the_weights_of_its_steps(rows, held, monkeypatch):
    monkeypatch.setattr("nndsl.training.evaluation.VALUES_AT_A_TIME", 1)
    model, x, y = on_reference(TIMED), normal(rows, 16, 3), np.arange(rows * 16).reshape(rows, 16) % 3
    weights = np.arange(rows * 16).reshape(rows, 16) % 7
    history = model.fit(x, y, sample_weight=weights, holdout=0.25, shuffle=False, epochs=1)
    chances = model(x)
    errors = -np.log(np.take_along_axis(chances, y[..., None], 2)[..., 0])
    assert_close(history.holdout_loss[0], np.average(errors[held], weights=weights[held]))
    assert_close(history.holdout_score[0], (chances.argmax(2) == y)[held][weights[held] > 0].mean())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sample_weight": np.ones((4, 2))}, r"\(4,\), one for each row, or \(4, 3\), one for each step, not"),
        ({"sample_weight": STEP_WEIGHTS}, "row 1, step 2 is nan"),
        ({"sample_weight": np.eye(1, 3).repeat(4, 0)}, "nothing to learn"),
        ({"sample_weight": np.eye(4, 3), "holdout": 0.25}, "nothing to score"),
    ],
)
def test_weights_of_steps_that_mean_nothing_are_refused(options, words):
    with pytest.raises(ZooError, match=words):
        on_reference("x: input[3] -> y: output(target=next(x))").fit(X.reshape(4, 3, 3), **options)


def warmed_up(descent):
    schedulers = torch.optim.lr_scheduler
    parts = [schedulers.LinearLR(descent, 1 / 3, 1, 2), schedulers.CosineAnnealingLR(descent, 3)]
    return schedulers.SequentialLR(descent, parts, [3])


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({"schedule": "exponential(0.5)"}, lambda descent: torch.optim.lr_scheduler.StepLR(descent, 2, 0.5)),
        ({"schedule": "step(2, factor=0.2)"}, lambda descent: torch.optim.lr_scheduler.StepLR(descent, 4, 0.2)),
        ({"schedule": "cosine", "warmup": 1.5}, warmed_up),
    ],
)
def test_schedules(build, options, peer):
    check_against_pytorch(build(LINEAR), X, CLASSES, cross_entropy(), peer, **options)


@pytest.mark.parametrize(
    ("statements", "options", "words"),
    [
        (LINEAR, {"class_weight": {3: 1}}, "unknown class `3`"),
        (LINEAR, {"class_weight": {0: -1}}, "from 0 up"),
        (LINEAR, {"class_weight": dict.fromkeys(range(3), 0)}, "nothing to learn"),
        (LINEAR, {"class_weight": "even"}, "or a dict"),
        (LINEAR, {"sample_weight": [1]}, "one for each row"),
        (LINEAR, {"sample_weight": np.ones((12, 1))}, "one for each row, not"),
        (LINEAR, {"sample_weight": np.full(12, np.nan)}, "row 0 is nan"),
        (LINEAR, {"sample_weight": np.zeros(12)}, "nothing to learn"),
        ("x: input[3] -> y: output[3]", {"class_weight": "balanced"}, "targets are classes"),
        ("x: input[3] -> y: output[3]; train ridge", {"sample_weight": np.ones(12)}, "`ridge` cannot heed"),
    ],
)
def test_weights_that_mean_nothing_are_refused(build, statements, options, words):
    with pytest.raises(ZooError, match=words):
        build(statements).fit(X, CLASSES if "softmax" in statements else X, **options)
