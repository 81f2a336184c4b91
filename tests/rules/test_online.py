"""`train online`, against NumPy loops."""

import numpy as np
import pytest
from numerics import assert_close, changed, copied, dense, normal

import nndsl
from nndsl.training import minibatch, sequences

TRACED = """
cell clocked { ports x; start out = 0.5; out = tanh(x + 0.5 * out@1 + 0.1 * time) }
synapse traced { start trace = 1; trace = 0.5 * trace@1 + pre; w = w@1 + 0.05 * post * trace }
cell wave { out = sin(0.3 * time + unit) }
"""


def reference(statements, **options):
    return nndsl.parse(f"{TRACED}\nnetwork N {{ {statements} }}").compile("reference", **options)


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(sequences, "SHORTEST_PIECE", 4)
    monkeypatch.setattr(sequences, "LONGEST_PIECE", 4)


def oja(w, x, rate):
    for pre in x:
        post = (w @ pre)[:, None]
        w = w + rate * post * (pre - post * w)
    return w


def rls(w, x, y, alpha):
    """Gives the weight, and the mean squared error of the answers on the way."""
    inverse, errors = np.eye(w.shape[1]) / alpha, []
    for pre, target in zip(x, y, strict=True):
        errors.append(target - w @ pre)
        gain = inverse @ pre / (1 + pre @ inverse @ pre)
        w, inverse = w + np.outer(errors[-1], gain), inverse - np.outer(gain, pre @ inverse)
    return w, np.square(errors).sum(1).mean()


def test_with_no_time_the_examples_are_steps_and_the_loss_is_how_far_the_weights_moved(build):
    model = build("x: input[3] -[oja(0.05)]-> y: output[2](bias=false)")
    x = normal(9, 3)
    first = oja(start := model.weights["x->y"], x, 0.05)
    second = oja(first, x, 0.05)
    history = model.fit(x, epochs=2)
    assert history.rules == ["online"] * 2
    assert_close(model.weights["x->y"], second)
    assert history.loss == pytest.approx([np.mean(d**2) ** 0.5 for d in (first - start, second - first)], 1e-4)


def test_rls_keeps_its_matrix_through_batches_and_calls_and_ends_at_ridge(build):
    model = build("x: input[3] -[rls(0.5), init=0]-> y: output[2](bias=false)")
    x, y = normal(12, 3), normal(12, 2)
    assert model.fit(x[:4], y[:4]).loss == pytest.approx([rls(np.zeros((2, 3)), x[:4], y[:4], 0.5)[1]], 1e-5)
    model.fit([(x[4:7], y[4:7]), (x[7:], y[7:])])
    assert_close(model.weights["x->y"], np.linalg.solve(x.T @ x + 0.5 * np.eye(3), x.T @ y).T)


@pytest.mark.parametrize("style", ["full", "random(0.6)"])
def test_cells_restart_with_each_ragged_sequence_and_synapses_go_on(build, short_pieces, style):
    model = build(
        f"x: input[3] -[{style}, delayed(3), traced, within(0.05, 0.6)]-> h: clocked[2](bias=false)"
        " -[identity]-> y: output[2]; train online(epochs=2)",
        TRACED,
    )
    x, lengths = normal(4, 10, 3), [10, 4, 2, 8]
    w = dense(model.weights["x@3->h"]).astype(float)
    exists, trace = w != 0, np.ones(3)
    for row, length in [*zip(x, lengths, strict=True)] * 2:
        row[length:] = np.nan
        post = np.full(2, 0.5)
        for time, pre in enumerate(np.vstack([np.zeros((3, 3)), row])[:length]):
            post = np.tanh(w @ pre + 0.5 * post + 0.1 * time)
            trace = 0.5 * trace + pre
            w = (w + 0.05 * np.outer(post, trace)).clip(0.05, 0.6) * exists
    model.fit(x, lengths=lengths)
    assert_close(model.weights["x@3->h"], w)


def test_a_forecast_learns_from_each_step_that_has_a_target(build, short_pieces):
    model = build("x: input[2] -[rls, init=0]-> y: output(target=next(x, 2), bias=false)")
    x, lengths = normal(3, 11, 2), [11, 2, 5]
    w, loss = rls(np.zeros((2, 2)), np.vstack([x[0, :9], x[2, :3]]), np.vstack([x[0, 2:], x[2, 2:5]]), 1)
    assert model.fit(x, lengths=lengths).loss == pytest.approx([loss], 1e-5)
    assert_close(model.weights["x->y"], w)


NETWORKS = {
    "draws": "x: noisy[2] -[oja]-> y: output[2]; y -[delayed(6), fixed]-> y",
    "attention": "x: input[2] -[attention(1, causal=true)]-> h: hidden[2] -[oja]-> y: output[2]",
    "a fixed synapse": "x: input[2] -[traced, fixed]-> h: leaky[2] -[oja]-> y: output[2]",
    "teacher forcing": "x: input[2] -[delta]-> y: output(target=next(x)); y -[delayed]-> y",
    "pair delays": "x: input[2] -[random(1), delayed(uniform(1, 5)), traced]-> y: output[2](tanh)",
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_cuts_between_pieces_change_nothing(kind, request):
    whole, cut = reference(NETWORKS[kind]), reference(NETWORKS[kind])
    start = copied(whole.weights)
    loss = whole.fit(normal(2, 15, 2), epochs=2).loss
    request.getfixturevalue("short_pieces")
    assert cut.fit(normal(2, 15, 2), epochs=2).loss == pytest.approx(loss)
    (key,) = changed(whole.weights, start)
    assert_close(cut.weights[key], whole.weights[key])


def test_a_sequence_that_is_read_whole_is_one_example():
    model = reference("x: input[3] -[last]-> p: pool -[oja(0.05)]-> y: output[2](bias=false)")
    x, lengths = normal(3, 4, 3), np.array([4, 1, 3])
    wanted = oja(model.weights["p->y"], x[range(3), lengths - 1], 0.05)
    model.fit(x, lengths=lengths)
    assert_close(model.weights["p->y"], wanted)


WAVES = np.sin(0.3 * np.arange(10)[:, None] + np.arange(3))


def test_a_network_with_no_input_runs_for_its_steps_or_its_targets(short_pieces):
    model = reference("x: wave[3] -[oja(0.05)]-> y: output[2](bias=false); train online(steps=7)")
    wanted = oja(oja(model.weights["x->y"], WAVES[:7], 0.05), WAVES, 0.05)
    model.fit()
    model.fit(steps=10)
    assert_close(model.weights["x->y"], wanted)
    taught = reference("x: wave[3] -[rls, init=0]-> y: output[2](bias=false)")
    taught.fit(y=normal(1, 10, 2))
    assert_close(taught.weights["x->y"], rls(np.zeros((2, 3)), WAVES, normal(1, 10, 2)[0], 1)[0])


def test_with_no_time_and_no_input_each_step_is_an_example():
    model = nndsl.parse(
        "synapse counting { w = w@1 + 1 } network N { x: noise[1] -[counting, init=0]-> y: output[1] }"
    ).compile("reference")
    model.fit(steps=5)
    assert model.weights["x->y"] == 5


def test_only_the_synapses_of_on_that_are_not_fixed_are_kept():
    model = reference(
        "x: input[2] -[oja]-> a: hidden[2] -[oja, fixed]-> b: hidden[2] -[oja]-> c: hidden[2] -> y: output[1]"
    )
    for on, keys in (["c"], {"b->c"}), (None, {"x->a", "b->c"}):
        before = copied(model.weights)
        model.fit(normal(3, 2), on=on)
        assert changed(model.weights, before) == keys


def test_a_tied_arrow_follows_the_weight_from_example_to_example():
    model = reference("x: input[2] -[name=w, delta(0.1)]-> y: output[2](bias=false); x -[tied(w, transposed)]-> y")
    w = model.weights["w"]
    for pre, target in zip(normal(4, 2), normal(4, 2, seed=1), strict=True):
        w = w + 0.1 * np.outer(target - (w + w.T) @ pre, pre)
    model.fit(normal(4, 2), normal(4, 2, seed=1))
    assert_close(model.weights["w"], w)


REFUSALS = [
    ("x: input[2] -> y: output[2]; train online", {}, "no arrow has one"),
    ("x: input[2] -[oja, fixed]-> y: output[2]; train online", {}, "no weight to train"),
    ("x: input[2] -[delta]-> y: output[2]", {}, "no targets are given for `y`"),
    ("x: input[2] -[oja]-> y: output[2]", {"y": np.zeros((1, 2))}, "takes no targets"),
    ("x: input[2] -[oja]-> y: output[2]", {"steps": 3}, "`steps` is for a network that takes no data"),
    ("x: input[2] -[oja]-> y: output[2]", {"x": None}, "no data is given"),
    ("x: wave[2] -[oja]-> y: output[2]", {"x": None}, "nothing says how many steps"),
    ("x: wave[2] -[oja]-> y: output[2]", {"steps": 3}, "takes no data"),
    (
        "x: input[2] -[oja, name=w]-> h: leaky[2] -[tied(w)]-> y: output[2]",
        {"x": np.ones((1, 3, 2))},
        "would not follow",
    ),
    (
        "x: input[2] -> h: gru[2](backward=true) -[delta]-> y: output(target=next(x))",
        {"x": np.ones((1, 3, 2))},
        "`y` looks ahead",
    ),
]


@pytest.mark.parametrize(("statements", "arguments", "message"), REFUSALS)
def test_what_cannot_learn_says_why(statements, arguments, message):
    with pytest.raises(nndsl.ZooError, match=message):
        reference(statements).fit(**{"x": np.ones((1, 2))} | arguments)


def test_a_divergence_is_rolled_back_and_placed(short_pieces):
    model = reference("x: input[2] -[delayed, oja(0.05)]-> y: output[1](bias=false)")
    x = normal(2, 12, 2)
    x[1, 9] = np.nan
    before = copied(model.weights)
    with pytest.raises(nndsl.ZooError, match="in row 1, within steps 8 to 11; the model keeps its last good") as caught:
        model.fit(x)
    assert "row 1 of the data" in caught.value.hint
    assert changed(model.weights, before) and np.isfinite(model.weights["x@1->y"]).all()


@pytest.mark.parametrize("synapse", ["oja", "rls"])
def test_an_interrupted_sequence_resumes_to_the_same_bits(synapse, short_pieces, monkeypatch, tmp_path):
    text = f"x: wave[2] -> h: leaky[3] -[{synapse}]-> y: output[2](target=x); train online(steps=18, epochs=2)"
    unbroken, resumed = reference(text), reference(text)
    history = unbroken.fit()
    record = minibatch.EpochRunner._record

    def interrupted(runner, *arguments):
        record(runner, *arguments)
        if runner.state.epochs and runner.state.epoch_state.steps >= 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(minibatch, "SECONDS_PER_CALL", 0)
        patch.setattr(minibatch.EpochRunner, "_record", interrupted)
        patch.setattr(nndsl.training.checkpoint.Checkpoint, "safe_point", nndsl.training.checkpoint.Checkpoint.save)
        reference(text).fit(checkpoint=tmp_path / "run.safetensors")
    assert resumed.fit(checkpoint=tmp_path / "run.safetensors", resume=True) == history
    resumed.save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(resumed.weights["h->y"], unbroken.weights["h->y"])
    loaded = nndsl.load_model(tmp_path / "model.safetensors", target="reference")
    np.testing.assert_array_equal(loaded(steps=5), unbroken(steps=5))
