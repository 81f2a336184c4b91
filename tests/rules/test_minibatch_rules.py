"""The rules that take small steps, each against its textbook update."""

import itertools

import numpy as np
import pytest

import nndsl

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(("activation", "low"), [("step", 0), ("sign", -1)])
@pytest.mark.parametrize("labels", [[0, 0, 0, 1], [-1, 1, 1, 1]])
def test_perceptron_takes_rosenblatts_steps_and_stops(build, activation, low, labels):
    model = build(f"x: input[2] -[init=0]-> y: output[1]({activation}); train perceptron(rate=0.5)")
    history = model.fit(CORNERS, labels, shuffle=False)
    weights, wanted, mistakes = np.zeros(3), np.where(np.array(labels) > 0, 1, low), []
    while not mistakes or mistakes[-1]:
        mistakes.append(0)
        for x, target in zip(np.c_[CORNERS, np.ones(4)], wanted, strict=True):
            miss = np.sign(target - max(low, np.sign(weights @ x)))
            weights, mistakes[-1] = weights + 0.5 * miss * x, mistakes[-1] + abs(miss)
    assert history.converged and history.loss == [count / 4 for count in mistakes]
    np.testing.assert_array_equal([*model.weights["x->y"][0], *model.weights["y.bias"]], weights)
    np.testing.assert_array_equal(model(CORNERS)[:, 0], wanted)


def test_perceptron_says_that_xor_did_not_converge(build):
    with pytest.warns(nndsl.NotConverged, match="epoch 100 still had") as caught:
        history = build("x: input -> y: output(step); train perceptron").fit(CORNERS, [0, 1, 1, 0])
    assert not history.converged and caught[0].filename == __file__


def test_kohonen_takes_kohonens_steps(build):
    model = build("x: input[3] -[distance]-> map: hidden[4, 5](linear); train kohonen(0.5, radius=[2, 1], epochs=2)")
    x, centres = np.random.default_rng(0).normal(size=(15, 3)), model.weights["x->map"].astype(float)
    places = np.indices((4, 5)).reshape(2, -1).T
    for step, point in enumerate([*x, *x]):
        apart = ((places - places[((centres - point) ** 2).sum(1).argmin()]) ** 2).sum(1, keepdims=True)
        centres += 0.5 * (1 - step / 30) * np.exp(-apart / (2 * (2 * 0.5 ** (step / 30)) ** 2)) * (point - centres)
    model.fit(x, shuffle=False)
    np.testing.assert_allclose(model.weights["x->map"], centres, atol=1e-5)
    assert model(x).shape == (15, 4, 5)


def test_layerwise_trains_each_hidden_layer_as_a_tied_autoencoder(build):
    x = np.random.default_rng(0).normal(size=(50, 6))
    model = build("x: input[6] -> a: hidden[4] -> b: hidden[3] -> y: output[2]; train layerwise(epochs=3, batch=16)")
    before = dict(model.weights)
    history = model.fit(x, shuffle=False)
    for number, (key, name) in enumerate([("x->a", "a"), ("a->b", "b")]):
        size = len(before[key])
        alone = build(f"x: input -[name=w]-> h: hidden[{size}] -[tied(w, transposed)]-> copy: output(target=x)")
        alone.bind_shapes({"x": x.shape[1:]})
        alone.weights["w"] = before[key]
        losses = alone.fit(x, epochs=3, batch=16, shuffle=False).loss
        np.testing.assert_allclose(history.loss[3 * number : 3 * number + 3], losses, rtol=1e-5)
        np.testing.assert_allclose(model.weights[key], alone.weights["w"], atol=1e-5)
        np.testing.assert_allclose(model.weights[f"{name}.bias"], alone.weights["h.bias"], atol=1e-5)
        x = alone(x, read="h")["h"]
    np.testing.assert_array_equal(model.weights["b->y"], before["b->y"])


def test_layerwise_decodes_a_convolution(build):
    model = build("x: input[1, 6, 6] -[conv(2, stride=2)]-> k: kernel[4] -> y: output[1]; train layerwise(adam(0.03))")
    assert model.fit(np.random.default_rng(0).normal(size=(64, 1, 6, 6)), epochs=100).loss[-1] < 0.01


def test_adversarial_moves_both_players_down_their_own_losses(build):
    model = build(
        """z: input[2] -> made: output[3] -> fake: Critic(); x: input[3] -> real: Critic(tied=fake)
        train adversarial(real, fake, sgd(0.1), epochs=1, batch=8)""",
        "network Critic { x: input[3] -> y: output[1](sigmoid, bias=false) }",
    )
    random, maker, critic = np.random.default_rng(0), model.weights["z->made"], model.weights["fake.x->fake.y"]
    z, x = random.normal(size=(8, 2)), random.normal(size=(8, 3))
    on_real, on_made = sigmoid(x @ critic.T), sigmoid(z @ maker.T @ critic.T)
    history = model.fit({"z": z, "x": x})
    assert history.loss == [pytest.approx(-np.mean(np.log(on_real) + np.log(1 - on_made)), rel=1e-5)]
    critics_slope = ((on_real - 1).T @ x + on_made.T @ z @ maker.T) / 8
    np.testing.assert_allclose(model.weights["fake.x->fake.y"], critic - 0.1 * critics_slope, atol=1e-6)
    np.testing.assert_allclose(model.weights["z->made"], maker - 0.1 * ((on_made - 1) @ critic).T @ z / 8, atol=1e-6)


@pytest.mark.parametrize("arrow", ["v: backfed[3] <-> h: binary[2]", "h: binary[2] <-> v: backfed[3]"])
def test_one_step_of_cd_is_its_enumerated_expectation(build, arrow):
    model, v = build(f"{arrow}; train cd(rate=1, epochs=1, batch=40000)"), np.array([1, 0, 1])
    (key,) = (key for key in model.weights if "<->" in key)

    def current():
        return model.weights[key].T if key == "v<->h" else model.weights[key]

    def outcomes(chances):
        for bits in map(np.array, itertools.product([0, 1], repeat=len(chances))):
            yield bits, np.prod(np.where(bits, chances, 1 - chances))

    w = current()
    drift = sum(
        p * q * np.outer(back, sigmoid(back @ w))
        for h, p in outcomes(sigmoid(v @ w))
        for back, q in outcomes(sigmoid(w @ h))
    )
    model.fit(np.tile(v, (40_000, 1)))
    np.testing.assert_allclose(current() - w, np.outer(v, sigmoid(v @ w)) - drift, atol=0.01)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    "statements",
    ["v: backfed[3]; v <-> v", "v: backfed[3] <-> h: binary[5]", "v: backfed[3] <-> h: binary[3]; v <-> v; h <-> h"],
)
def test_cd_learns_a_distribution(statements, persistent):
    model = nndsl.parse(f"network N {{ {statements}; train cd(steps=3, rate=0.5, schedule=linear) }}").compile()
    chances = np.array([0.35, 0.05, 0.05, 0.05, 0.05, 0.05, 0.05, 0.35])
    rows = np.repeat(list(itertools.product([0, 1], repeat=3)), (chances * 1000).astype(int), 0)
    model.fit(rows, epochs=150, batch=64, persistent=persistent)
    found = np.bincount((model.sample(20_000, seed=0) > 0) @ [4, 2, 1], minlength=8) / 20_000
    assert abs(found - chances).sum() / 2 < 0.04
    for key in {"v<->v", "h<->h"} & set(model.weights):
        np.testing.assert_array_equal(model.weights[key], model.weights[key].T)
        assert not model.weights[key].diagonal().any()


@pytest.mark.parametrize("persistent", [False, True])
def test_cd_agrees_between_targets(persistent):
    network = nndsl.parse("network N { v: backfed[2, 3] <-> a: binary[4] <-> b: binary[3]; train cd(2, epochs=2) }")
    x, models = np.random.default_rng(0).random((21, 2, 3)), [network.compile("reference"), network.compile()]
    losses = [model.fit(x, batch=8, persistent=persistent).loss for model in models]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    for key in models[0].weights:
        np.testing.assert_allclose(*(model.weights[key] for model in models), atol=1e-6)


def test_cd_is_greedy_on_a_stack(build):
    x = np.random.default_rng(0).random((40, 6))
    stack = build("v: backfed[6] <-> a: binary[4] <-> b: binary[3]; train cd(epochs=2)")
    lowest, before = build("v: backfed[6] <-> a: binary[4]; train cd(epochs=2)"), stack.weights["a<->b"]
    assert len(stack.fit(x).loss) == 4
    lowest.fit(x)
    for key, weight in lowest.weights.items():
        np.testing.assert_array_equal(stack.weights[key], weight)
    assert not np.array_equal(stack.weights["a<->b"], before)
    stack.fit(x, on="b")
    np.testing.assert_array_equal(stack.weights["v<->a"], lowest.weights["v<->a"])


def test_a_decoder_is_sampled_from_its_prior(build):
    model = build("x: input[2] -> z: gaussian[2](bias=3) -[identity]-> copy: output(target=x)")
    model.weights["x->z"] = np.ones((4, 2))
    samples = model.sample(20_000, seed=1)
    np.testing.assert_allclose([samples.mean(0), samples.std(0)], [[0, 0], [1, 1]], atol=0.03)
    np.testing.assert_array_equal(samples, model.sample(20_000, seed=1))
    assert not np.array_equal(model.sample(4), model.sample(4))
