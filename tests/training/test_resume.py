"""Whenever `fit` is stopped, `resume` ends with the bits of an unbroken run."""

import contextlib
import signal

import numpy as np
import pytest
from numerics import changed, copied, normal

import nndsl
from nndsl import ZooError
from nndsl.training.checkpoint import Checkpoint

MLP = "x: input[3] -> h: hidden[4] -> y: output[2]"
X, Y = normal(22, 3), normal(22, 2, seed=1)
BITS, TOKENS = (X > 0) * 1.0, np.arange(44).reshape(4, 11) ** 2 % 5
CRITIC = "network Critic { x: input[3] -> y: output[1](sigmoid) }"
CASES = {
    "everything": (
        """x: input[3] -[random(0.7)]-> h: hidden[4] -> n: batchnorm -> d: dropout -> y: output[2]
        train backprop(adam(0.2), epochs=9, batch=8, schedule=cosine, warmup=1)
        train backprop(sgd(0.1, 0.9), epochs=2, batch=8, on=[y]) train backprop(epochs=1, batch=8)""",
        (X, Y),
        {"holdout": 0.2, "patience": 2, "sample_weight": np.arange(22)},
    ),
    "batches": (f"{MLP} train backprop(epochs=2, batch=6, schedule=linear)", ([(X[:9], Y[:9]), (X[9:], Y[9:])],), {}),
    "layerwise, ridge": (f"{MLP} train layerwise(epochs=2, batch=8) train ridge", (X, Y), {}),
    "perceptron": ("x: input[3] -> y: output[1](step) train perceptron", (X[:6], BITS[:6, :1]), {}),
    "cd": (
        "v: backfed[3] <-> a: binary[4] <-> b: binary[2] train cd(epochs=2, batch=8, persistent=true, momentum=0.5)",
        (BITS,),
        {},
    ),
    "lateral cd": ("v: backfed[3] <-> h: binary[2]; h <-> h; v <-> v train cd(epochs=2, batch=8)", (BITS,), {}),
    "after settling": (
        """x: input[3] -> h: hidden[2] -> y: output[2]; h -> s: hidden[2] -> y; s <-> s
        train backprop(adam(0.1), epochs=2, batch=8, on=[h, y])""",
        (X, Y),
        {},
    ),
    "kmeans, kohonen": (
        "x: input[3] -[distance]-> y: output[4] train kmeans train kohonen(epochs=2)",
        (X[:6] + 9,),
        {},
    ),
    "hebb": ("s: backfed[3](sign); s <-> s train hebb train hebb", (BITS,), {}),
    "count": ("x: tokens[5] -> y: output(softmax, target=next(x)) train count train count", (TOKENS,), {}),
    "adversarial": (
        """x: input[3] -> real: Critic(); z: noise[2] -> made: output[3] -> fake: Critic(tied=real)
        train adversarial(real, fake, epochs=2, batch=8)""",
        (X,),
        {},
    ),
}


@pytest.fixture(autouse=True)
def answering_ctrl_c():
    """A shell starts a job in the background with that signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def compiled(statements, **options):
    return nndsl.parse(f"{CRITIC} network Test {{ {statements} }}").compile(**options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "progress.safetensors"


@pytest.mark.parametrize("case", CASES)
def test_ctrl_c_at_every_turn(case, path, monkeypatch):
    statements, data, options = CASES[case]
    unbroken = compiled(statements)
    wanted, stops = unbroken.fit(*data, **options), 0
    monkeypatch.setattr("nndsl.training.minibatch.SECONDS_PER_CALL", 0)
    monkeypatch.setattr("nndsl.training.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    save = Checkpoint.save

    def save_and_stop(self, history, place):
        save(self, history, place)
        if (state := path.read_bytes()) not in seen:
            seen.add(state)
            signal.raise_signal(signal.SIGINT)
            save(self, history, place)

    seen, history = set(), None
    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    while history is None:
        with contextlib.suppress(KeyboardInterrupt):
            model, stops = compiled(statements, threads=1 + stops % 3), stops + 1
            history = model.fit(*data, checkpoint=path, resume=True, **options)
    assert stops > len(wanted.loss)
    assert history == wanted
    assert not changed(model.weights, copied(unbroken.weights))
    assert case != "everything" or wanted.stopped


def test_a_signal_waits_for_the_step_and_leaves_a_model_that_works(path):
    def source():
        yield X[:8], Y[:8]
        yield X[8:16], Y[8:16]
        signal.raise_signal(signal.SIGINT)
        yield X[16:], Y[16:]
        yield X, Y

    model, twin, handler = compiled(MLP), compiled(MLP), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        model.fit(source, batch=8, shuffle=False, checkpoint=path)
    twin.fit(X, Y, epochs=1, batch=8, shuffle=False)
    assert np.array_equal(model(X), twin(X))
    assert np.array_equal(nndsl.load_model(path)(X), twin(X))
    assert signal.getsignal(signal.SIGINT) is handler


def test_with_no_checkpoint_the_model_keeps_its_progress_and_its_sizes():
    def stop(epoch):
        if epoch.number == 2:
            signal.raise_signal(signal.SIGINT)

    model, twin = (compiled("x: input -> h: hidden[4] -> y: output") for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, callback=stop)
    assert model.fit(X, Y, epochs=3).loss == twin.fit(X, Y, epochs=5).loss[2:]


def test_a_callback_may_stop_what_is_resumed_later(path, target):
    options = {"holdout": 0.2, "patience": 9, "optimizer": "adam(0.3)", "checkpoint": path}
    wanted = compiled(MLP, target=target).fit(X, Y, **options)
    model = compiled(MLP, target=target)
    assert len(model.fit(X, Y, callback=lambda epoch: epoch.number == 6, **options).loss) == 6
    assert model.fit(X, Y, resume=True, **options) == wanted


@pytest.mark.parametrize(
    ("statements", "seed", "changes", "words"),
    [
        (MLP.replace("4", "5"), 0, {}, "another spec"),
        (MLP, 1, {}, "another seed"),
        (MLP, 0, {"epochs": 11}, "other training options"),
        (MLP, 0, {"optimizer": "adam(0.01)"}, "other training options"),
        (MLP, 0, {"x": np.where(X.max() == X, 0, X)}, "other data"),
        (MLP, 0, {"y": Y[::-1]}, "other data"),
        (MLP, 0, {"holdout": 0.1}, "another holdout"),
    ],
)
def test_another_run_is_not_resumed(path, statements, seed, changes, words):
    compiled(MLP).fit(X, Y, checkpoint=path, callback=lambda _: True)
    before = path.read_bytes()
    with pytest.raises(ZooError, match=f"cannot resume .*{words}"):
        compiled(statements, seed=seed).fit(**{"x": X, "y": Y, **changes}, checkpoint=path, resume=True)
    assert path.read_bytes() == before


def test_a_checkpoint_stays_where_it_was_named(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    (elsewhere := path.parent / "elsewhere").mkdir()
    compiled(MLP).fit(X, Y, epochs=1, checkpoint=path.name, callback=lambda _: monkeypatch.chdir(elsewhere))
    assert path.exists() and not list(elsewhere.iterdir())
