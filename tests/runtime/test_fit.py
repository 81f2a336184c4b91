"""`fit`, `loss` and `gradients`."""

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal, sigmoid

from nndsl import ZooError

MLP = "x: input[3] -> h: hidden[4] -> y: output[2]"
X, Y = normal(40, 3), normal(40, 2)


def test_it_learns_xor(build):
    model, x = build("x: input[2] -> h: hidden[8] -> y: output[2](softmax)"), [[0, 0], [0, 1], [1, 0], [1, 1]]
    history = model.fit(x, [0, 1, 1, 0], optimizer="adam(0.05)", epochs=100)
    assert len(history.loss) == 100
    assert history.loss[-1] < 0.01 < 0.5 < history.loss[0]
    assert model(x).argmax(1).tolist() == [0, 1, 1, 0]


def test_the_defaults(build):
    plain, spelled = build(MLP), build(f"{MLP} train backprop(optimizer=adam(0.001), epochs=10, batch=32)")
    assert plain.fit(X, Y).loss == spelled.fit(X, Y).loss
    assert not changed(plain.weights, copied(spelled.weights))


def test_keywords_override_the_train_line_and_leave_the_rest_of_it(build):
    overridden = build(f"{MLP} train backprop(sgd(0.1), epochs=9, batch=7, decay=0.2)")
    written = build(f"{MLP} train backprop(sgd(0.1), epochs=2, batch=16, decay=0.2)")
    assert overridden.fit(X, Y, epochs=2, batch=np.int64(16), decay=None).loss == written.fit(X, Y).loss


def test_a_second_fit_goes_on_where_the_first_ended(build):
    once, twice = (build("x: input[3] -> h: hidden[4] -> d: dropout -> y: output[2]") for _ in range(2))
    assert once.fit(X, Y, epochs=5).loss == twice.fit(X, Y, epochs=2).loss + twice.fit(X, Y, epochs=3).loss
    assert not changed(once.weights, copied(twice.weights))


def test_the_history_is_the_mean_over_rows(build):
    model = build(MLP)
    wanted = ((model(X) - Y) ** 2).sum(1).mean()
    assert_close(model.fit(X, Y, optimizer="sgd(0)", epochs=2).loss, [wanted] * 2, dtype=model(X).dtype)


def test_each_epoch_takes_the_rows_in_another_order(build):
    model, last_rows = build("x: input[1] -> y: output[1]"), set()
    for _ in range(8):  # at this rate the bias becomes the last target
        model.fit(np.zeros((40, 1)), np.arange(40)[:, None], optimizer="sgd(0.5)", batch=1, epochs=1)
        last_rows.add(model.weights["y.bias"].item())
    assert len(last_rows) > 4


def test_stages_run_in_order_each_on_its_own_layers(build):
    first, second = "train backprop(epochs=2, on=[h])", "train backprop(sgd(0.1), epochs=3, on=[y])"
    staged, by_hand = build(f"{MLP} {first} {second}"), build(MLP)
    before = copied(by_hand.weights)
    losses = by_hand.fit(X, Y, epochs=2, on=["h"]).loss
    assert changed(by_hand.weights, before) == {"x->h", "h.bias"}
    before = copied(by_hand.weights)
    losses += by_hand.fit(X, Y, optimizer="sgd(0.1)", epochs=3, on="y").loss
    assert changed(by_hand.weights, before) == {"h->y", "y.bias"}
    assert staged.fit(X, Y).loss == losses


def test_on_takes_the_name_of_a_network(build):
    model = build("x: input[3] -> b: 2 * B() -> b2: output[2]", "network B { x: input[3] -> y: output[3] }")
    before = copied(model.weights)
    model.fit(X, Y, epochs=1, on="b")
    assert changed(model.weights, before) == {"b.0.x->b.0.y", "b.0.y.bias", "b.1.x->b.1.y", "b.1.y.bias"}


def test_what_is_fixed_stays_fixed_under_decay(build):
    model = build("x: input[3] -[fixed]-> h: gru[4] -> y: output[2]; h -[delayed, fixed]-> h.z; x -[name=w]-> h.n")
    x, y, before = normal(4, 5, 3), normal(4, 5, 2), copied(model.weights)
    assert not model.gradients(x, y)[1]["h.bias"][:8].any()
    model.fit(x, y, epochs=2, decay=0.5)
    learned = changed(model.weights, before)
    assert learned >= {"w", "h.bias", "h->y"}
    assert not learned & {"x->h", "h@1->h.z"}
    assert (model.weights["h.bias"] != before["h.bias"]).tolist() == [False] * 8 + [True] * 4


@pytest.mark.parametrize("snapshot_seconds", [0, 1000])
@pytest.mark.parametrize("bad_row", [0, 1, 4, 5, 39])
def test_a_nan_loss_keeps_the_last_weights_that_gave_a_finite_one(build, monkeypatch, bad_row, snapshot_seconds):
    monkeypatch.setattr("nndsl.training.rollback.SECONDS_BETWEEN_SNAPSHOTS", snapshot_seconds)
    model, twin, x, options = build(MLP), build(MLP), X.copy(), {"batch": 1, "shuffle": False, "epochs": 1}
    x[bad_row, 1] = np.nan
    for each in (model, twin):
        each.fit(X, Y, **options)
    with pytest.raises(ZooError, match=rf"(?s)nan in epoch 1 of 1, at batch {bad_row + 1};.*row {bad_row} of the data"):
        model.fit(x, Y, **options)
    if bad_row > 1:
        twin.fit(X[: bad_row - 1], Y[: bad_row - 1], **options)
    assert not changed(model.weights, copied(twin.weights))
    assert model.fit(X, Y, **options).loss == twin.fit(X, Y, **options).loss  # the optimizer went back too


def test_divergence_stops_with_weights_that_still_work(build):
    model = build("x: input[3] -> y: output[2]")
    with pytest.raises(ZooError, match="lower the rate"):
        model.fit(X, Y, optimizer="sgd(1000)", epochs=100, batch=20, shuffle=False)
    assert np.isfinite(model(X)).all()


def test_a_last_step_that_spoils_the_weights_is_undone(build):
    model = build("x: input[3] -> y: output[2](loss=root)", "function root(p, t) = sqrt(abs(p - p))")
    before = copied(model.weights)
    with pytest.raises(ZooError, match="not finite"):
        model.fit(X, Y, epochs=1, batch=40)
    assert not changed(model.weights, before)


def test_fit_is_silent_unless_asked(build, capfd):
    model = build(MLP)
    model.fit(X, Y, epochs=1)
    assert capfd.readouterr() == ("", "")
    model.fit(X, Y, epochs=2, progress=True)
    assert "epoch 2 of 2, loss" in capfd.readouterr().err


def test_gradients_are_keyed_and_shaped_as_the_weights_and_move_nothing(build):
    model = build("x: input[3] -[random(0.5)]-> h: hidden[4] -> n: batchnorm -[fixed]-> y: output[2]")
    before, (_, gradients) = copied(model.weights), model.gradients(X, Y)
    assert list(gradients) == ["x->h", "h.bias", "n.scale", "n.shift"]
    assert all(gradient.shape == model.weights[key].shape for key, gradient in gradients.items())
    assert np.array_equal(gradients["x->h"].indices, model.weights["x->h"].indices)
    assert not changed(model.weights, before)


def assert_loss(model, wanted, *data):
    dtype = next(iter(model.weights.values())).dtype if model.weights else model(data[0]).dtype
    assert_close(model.gradients(*data)[0], wanted, dtype=dtype)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("linear", lambda p, t: (p - t) ** 2),
        ("tanh", lambda p, t: (np.tanh(p) - t) ** 2),
        ("sigmoid", lambda p, t: -t * np.log(sigmoid(p)) - (1 - t) * np.log(sigmoid(-p))),
        ("softmax", lambda p, t: -t * np.log(np.exp(p) / np.exp(p).sum(1, keepdims=True))),
        ("sigmoid, loss=squared_error", lambda p, t: (sigmoid(p) - t) ** 2),
        ("loss=absolute_error", lambda p, t: abs(p - t)),
        ("loss=hinge", lambda p, t: np.maximum(0, 1 - (2 * t - 1) * p)),
    ],
)
def test_losses_add_up_over_units_and_take_classes_or_rows(build, arguments, error):
    model, classes = build(f"x: input[3] -[identity]-> y: output({arguments})"), np.arange(40) % 3
    for y in (classes, np.eye(3)[classes]):
        assert_loss(model, error(X, np.eye(3)[classes]).sum(1).mean(), X, y)


@pytest.mark.parametrize("final", ["softmax", "sigmoid"])
def test_cross_entropy_comes_from_the_logits(build, final):
    loss, gradients = build(f"x: input[2] -[identity]-> y: output({final}, bias=0)").gradients([[1000, -1000]], [1])
    assert loss == 2000
    assert gradients["y.bias"].tolist() == [1, -1]


@pytest.mark.parametrize("ahead", [1, 2])
@pytest.mark.parametrize("lengths", [None, [5, 1, 3]])
def test_a_forecast_is_scored_on_the_steps_that_have_a_future(build, ahead, lengths):
    model, x = build(f"x: input[2] -[identity]-> y: output(target=next(x, {ahead}))"), normal(3, 5, 2)
    errors = [
        ((x[row, step] - x[row, step + ahead]) ** 2).sum()
        for row, length in enumerate(lengths or [5] * 3)
        for step in range(length - ahead)
    ]
    assert_loss(model, np.mean(errors), x, None, lengths)


def test_penalties_join_the_loss(build):
    model = build(
        "x: input[3] -[identity]-> z.mean; x -[identity]-> z.log_variance; z: gaussian -[init=0]-> y: output[2]"
    )
    assert_loss(model, ((X**2 + np.exp(X) - X - 1) / 2).sum(1).mean() + (Y**2).sum(1).mean(), X, Y)


def test_an_autoencoder_learns_the_input_as_it_was_before_the_noise(build):
    assert_loss(build("x: noisy[3](5) -[init=0]-> y: output(target=x)"), (X**2).sum(1).mean(), X)


def test_a_target_passes_no_gradient_to_the_layer_that_it_comes_from(build):
    _, gradients = build("x: input[3] -> h: hidden[2]; x -> y: output(target=h)").gradients(X)
    assert gradients["x->y"].all()
    assert not gradients["x->h"].any()


def test_a_delayed_arrow_out_of_an_output_carries_the_target_in_training_only(build):
    model, x, y = (
        build("x: input[2] -[identity]-> y: output -[identity, delayed]-> y"),
        normal(3, 5, 2),
        normal(3, 5, 2, seed=1),
    )
    earlier = np.pad(y, [(0, 0), (1, 0), (0, 0)])[:, :-1]
    assert_loss(model, ((x + earlier - y) ** 2).sum(2).mean(), x, y)
    assert_close(model(x), x.cumsum(1))
    assert_close(model.loss(x, y), ((x.cumsum(1) - y) ** 2).sum(2).mean(), dtype=model(x).dtype)


def test_padding_changes_no_gradient_even_where_the_equations_fail_on_it(build):
    cell = "cell edgy { ports a; param p = 2; out = log(abs(a) * p) + p / a + batch_mean(a / a); penalty 1 / a ^ 2 }"
    model = build("x: input[3] -> h: edgy[2] -> y: output[2]; x -[delayed]-> y", cell)
    x, y = normal(2, 5, 3), normal(2, 5, 2)
    wanted_loss, wanted = model.gradients(x[:, :3], y[:, :3])
    x[:, 3:], y[:, 3:] = np.inf, np.nan
    loss, gradients = model.gradients(x, y, [3, 3])
    assert_close(loss, wanted_loss, dtype=gradients["h.p"].dtype)
    for key, gradient in wanted.items():
        assert_close(gradients[key], gradient, key)


def test_the_same_seed_gives_the_same_bits_at_any_thread_count(build):
    spec = "x: input[100] -> h: hidden[200](relu) -> d: dropout -> y: output[2]"
    models = [build(spec, seed=seed, threads=threads) for seed, threads in [(1, 1), (1, 2), (1, 3), (2, 1)]]
    for model in models:
        model.fit(normal(1100, 100), normal(1100, 2), epochs=1, batch=512)
    assert [len(changed(model.weights, copied(models[0].weights))) for model in models] == [0, 0, 0, 4]


@pytest.mark.parametrize("snapshot_seconds", [0, 1000])
def test_a_weight_spoiled_long_before_the_loss_shows_it_is_taken_back(build, monkeypatch, snapshot_seconds):
    monkeypatch.setattr("nndsl.training.rollback.SECONDS_BETWEEN_SNAPSHOTS", snapshot_seconds)
    monkeypatch.setattr("nndsl.training.minibatch.SECONDS_PER_CALL", 0)
    statements = "x: tokens[2] -> h: hidden[2](root, bias=false) -> y: output[1]"
    model, stopped = (build(statements, "function root(x) = sqrt(abs(x))") for _ in range(2))
    for each in (model, stopped):
        each.weights["x->h"] = [[0, 1], [0, 2]]  # the slope of the root is infinite for token 0
    tokens, options = np.array([1, 1, 0, *[1] * 9, 0]), {"batch": 1, "shuffle": False, "epochs": 1}
    with pytest.raises(ZooError, match="keeps its last good weights"):
        model.fit(tokens, np.ones((13, 1)), **options)
    stopped.fit(tokens[:2], np.ones((2, 1)), **options)
    np.testing.assert_equal(copied(model.weights), copied(stopped.weights))


def test_a_penalty_may_look_at_the_past(build):
    cell = "cell slow { ports x; out = x; penalty (out - out@1) ^ 2 }"
    model, x = build("x: input[2] -[identity]-> h: slow -[identity]-> y: output", cell), normal(3, 5, 2)
    assert_close(model.loss(x, x), (np.diff(x, axis=1, prepend=0) ** 2).sum(2).mean(), dtype=model(x).dtype)


def test_log_probabilities_with_classes_have_the_loss_of_a_softmax(build):
    x, y = normal(6, 2), np.arange(6) % 3
    ours, wanted = (build(f"x: input[2] -> y: output[3]({f})").gradients(x, y) for f in ("log_softmax", "softmax"))
    assert ours[0] == pytest.approx(wanted[0], rel=1e-5)
    assert_close(ours[1]["x->y"], wanted[1]["x->y"])
