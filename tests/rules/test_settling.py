import itertools
import re

import numpy as np
import pytest
from sampling import cases

import nndsl

PATTERNS = np.array([[0, 1] * 5, [1] * 5 + [0] * 5])
PROBES = np.array([[0, 1, 0, 1, 0, 1, 0, 1, 1, 1], [1, 1, 1, 1, 1, 0, 0, 1, 0, 0]])
HOPFIELD = "s: backfed[10](sign); s <-> s; train hebb"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def randomise(model, scale=1.0, seed=0):
    random = np.random.default_rng(seed)
    for key, weight in model.weights.items():
        if key.endswith("bias"):
            model.weights[key] = random.normal(0, scale / 2, weight.shape)
        else:
            model.weights[key] = weight * (2 * scale / abs(weight).max())


def dense(weight):
    return weight.toarray() if hasattr(weight, "toarray") else np.asarray(weight)


def test_hebb_starts_from_zero_and_accumulates_across_files(build, tmp_path):
    model, spins = build(HOPFIELD), 2 * PATTERNS - 1
    model.fit(PATTERNS[:1])
    model.save(tmp_path / "half.safetensors")
    model = nndsl.load_model(tmp_path / "half.safetensors", model.target)
    model.fit(PATTERNS[1:])
    np.testing.assert_allclose(model.weights["s<->s"], (spins.T @ spins - 2 * np.eye(10)) / 10, atol=1e-7)


def test_hebb_keeps_the_pairs_of_a_diluted_network(build):
    model = build("s: backfed[200](sign); s <-[random(0.4)]-> s; train hebb")
    patterns = np.random.default_rng(0).choice([-1, 1], (3, 200))
    pairs = model.weights["s<->s"].copy()
    pairs.data = np.ones_like(pairs.data)
    model.fit(patterns)
    assert pairs.nnz == 16_000 and not pairs.diagonal().any()
    np.testing.assert_allclose(dense(model.weights["s<->s"]), dense(pairs) * (patterns.T @ patterns) / 200, atol=1e-7)
    np.testing.assert_array_equal(model(patterns * np.where(np.arange(200) < 20, -1, 1)), patterns)


def test_two_layers_associate_their_patterns(build):
    model, random = build("a: backfed[40](sign) <-> b: backfed[30](step); train hebb"), np.random.default_rng(0)
    a, b = random.choice([-1, 1], (3, 40)), random.choice([0, 1], (3, 30))
    model.fit({"a": a, "b": b})
    np.testing.assert_array_equal(model.settle({"a": a}, clamp="a").states["b"], b)
    np.testing.assert_array_equal(model.settle({"b": b}, clamp="b").states["a"], a)


@pytest.mark.parametrize(
    "statements",
    [
        "s: backfed[19](sign); s <-> s",
        "s: backfed[2, 3, 3](tanh); s <-> s",
        "s: backfed[19](sign); s <-[random(0.5)]-> s",
        "s: backfed[2, 5](sign) <-[random(0.6)]-> h: hidden[3, 2](tanh); s <-> s; h <-> h",
        "h: hidden[4](sign) <-> s: backfed[19](sign); s <-> s",
        "h: hidden[4](tanh) <-> s: backfed[19](tanh)",
    ],
)
def test_sequential_sweeps_equal_a_plain_loop(build, statements):
    model = build(statements)
    randomise(model, 0.4)
    layers = model.spec.graph.layers
    x = np.random.default_rng(1).choice([-1.0, 1.0], (5, *layers["s"].shape))
    states = {name: np.zeros((5, np.prod(layer.shape))) for name, layer in layers.items()} | {
        "s": x.reshape(5, -1).copy()
    }
    into = {}
    for c in model.spec.graph.connections:
        into[c.target, c.source], into[c.source, c.target] = dense(model.weights[c.key]), dense(model.weights[c.key]).T
    for _, name in itertools.product(range(2), sorted(layers)):
        for unit in range(states[name].shape[1]):
            total = sum(states[source] @ weight[unit] for (target, source), weight in into.items() if target == name)
            states[name][:, unit] = getattr(np, layers[name].cell.activation)(
                total + model.weights[f"{name}.bias"][unit]
            )
    with pytest.warns(nndsl.NotConverged, match="did not settle within 2 sweeps"):
        settled = model.settle(x, steps=2, order="sequential")
    for name, state in states.items():
        np.testing.assert_allclose(settled.states[name].reshape(5, -1), state, atol=1e-5)
    energy = -sum(((states[a] @ weight) * states[b]).sum(1) / 2 for (a, b), weight in into.items())
    energy -= sum(state @ model.weights[f"{name}.bias"] for name, state in states.items())
    np.testing.assert_allclose(settled.energy, energy, atol=1e-4)


def test_energy_never_rises_and_ends_in_a_local_minimum(build):
    model, x = build("s: backfed[30](sign); s <-> s"), np.random.default_rng(0).choice([-1.0, 1.0], (6, 30))
    settled = model.settle(x)
    assert settled.converged.all() and 1 < settled.sweeps < 100
    assert (settled.energy < model.energy(x)).all()
    for unit in range(30):
        assert (model.energy(settled.states["s"] * np.where(np.arange(30) == unit, -1, 1)) > settled.energy).all()
    np.testing.assert_array_equal(model(x[2:3]), settled.states["s"][2:3])


@pytest.mark.parametrize("order", ["sequential", "parallel"])
@pytest.mark.parametrize("state", [-1, 1])
def test_a_tie_keeps_the_state_even_where_rounding_breaks_it(build, order, state):
    model, weights = build("s: backfed[4](sign); s <-> s"), np.zeros((4, 4))
    weights[0, 1:] = weights[1:, 0] = 0.1, 0.7, -0.8
    model.weights["s<->s"] = weights
    settled = model.settle(np.array([[state, 1, 1, 1]]), clamp={"s": [0, 1, 1, 1]}, order=order)
    assert settled.states["s"].tolist() == [[state, 1, 1, 1]]


def test_clamped_units_complete_a_pattern(build):
    model, known = build(HOPFIELD), np.arange(10) < 3
    model.fit(PATTERNS[:1])
    misleading = np.where(known, PATTERNS[:1], 1 - PATTERNS[:1])
    np.testing.assert_array_equal(model(misleading), 1 - PATTERNS[:1])
    settled = model.settle(np.where(known, 2 * PATTERNS[:1] - 1, 0), clamp={"s": known})
    np.testing.assert_array_equal(settled.states["s"], 2 * PATTERNS[:1] - 1)
    np.testing.assert_array_equal(model.settle(misleading, clamp={"s": known}).states["s"][:, :3], misleading[:, :3])


@cases("target", ["reference", "cpu", "cuda"], ["cpu"])  # the reference is slow at so many draws
@pytest.mark.parametrize(
    ("statements", "low", "temperature"),
    [
        ("v: backfed[4]; v <-> v", 0, 1),
        ("v: backfed[4](sign); v <-> v; settle(temperature=2)", -1, 2),
        ("v: backfed[4] <-> h: binary[3]; settle(temperature=0.7)", 0, 0.7),
        ("h: binary[2] <-> v: backfed[4]; v <-> v; h <-> h", 0, 1),
    ],
)
def test_samples_follow_the_enumerated_distribution(build, statements, low, temperature):
    model = build(statements)
    randomise(model)
    hidden = model.spec.graph.layers["h"].shape[0] if "h" in model.spec.graph.layers else 0
    every = np.array(list(itertools.product([low, 1], repeat=4 + hidden)), float)
    states = {"v": every[:, :4], "h": every[:, 4:]}
    harmony = sum(state @ model.weights[f"{name}.bias"] for name, state in states.items() if state.size)
    for c in model.spec.graph.connections:
        harmony += ((states[c.target] @ model.weights[c.key]) * states[c.source]).sum(1) / (1 + (c.source == c.target))
    chances = np.exp(harmony / temperature).reshape(16, -1).sum(1)
    chances /= chances.sum()
    counts = np.bincount((model.sample(20_000, steps=20, seed=1) > 0) @ [8, 4, 2, 1], minlength=16)
    assert abs(chances - 1 / 16).sum() > 0.3
    assert np.sum((counts - 20_000 * chances) ** 2 / (20_000 * chances)) < 44  # chi-squared, 15 degrees, p = 1e-4


def test_annealing_finds_lower_states_than_quenching(build):
    model, x = build("s: backfed[24](sign); s <-> s"), np.random.default_rng(0).choice([-1, 1], (60, 24))
    annealed = model.settle(x, temperature=[2, 0], steps=200, seed=0)
    assert annealed.converged is None
    assert annealed.energy.mean() < model.settle(x).energy.mean() - 0.5


def test_samples_depend_on_the_seed_alone():
    network = nndsl.parse("network N { v: backfed[20] <-> h: binary[9]; v <-> v }")
    one, two = (network.compile(threads=threads).sample(500, steps=30, seed=3) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
    model = network.compile()
    assert not np.array_equal(model.sample(500, steps=30), model.sample(500, steps=30))
    assert model.sample(0).shape == (0, 20)


@pytest.mark.parametrize("arrow", ["v: backfed[5] <-> a: binary[4]", "a: binary[4] <-> v: backfed[5]"])
def test_a_stack_is_read_as_one_upward_pass_of_means(build, arrow):
    model, x = build(f"{arrow}; a <-> b: binary[3] -> y: output[2]"), np.random.default_rng(0).random((6, 5))
    randomise(model)
    w = model.weights
    a = sigmoid(x @ (w["v<->a"].T if "v<->a" in w else w["a<->v"]) + w["a.bias"])
    y = sigmoid(a @ w["a<->b"].T + w["b.bias"]) @ w["b->y"].T + w["y.bias"]
    np.testing.assert_allclose(model(x), y, atol=1e-5)
    np.testing.assert_allclose(model(x, read="a")["a"], a, atol=1e-6)
    np.testing.assert_allclose(model({"a": a}), y, atol=1e-5)
    loss, gradients = model.gradients(x, y + 1)
    assert loss == pytest.approx(2, abs=1e-4) and "v.bias" not in gradients
    key = next(key for key in gradients if "v" in key)
    model.weights[key] = w[key] + 1e-2 * gradients[key]
    assert (model.loss(x, y + 1) - loss) / 1e-2 == pytest.approx((gradients[key] ** 2).sum(), rel=0.03)


def test_hidden_units_with_lateral_arrows_give_their_mean_field(build):
    model, x = build("v: backfed[5] <-> h: binary[4]; h <-> h"), np.random.default_rng(0).random((6, 5))
    randomise(model, 0.5)
    h, w = model(x, read="h")["h"], model.weights
    np.testing.assert_allclose(h, sigmoid(x @ w["v<->h"].T + h @ w["h<->h"] + w["h.bias"]), atol=1e-5)


def test_a_convolution_serves_both_ways(build):
    model = build("v: backfed[1, 6](linear, bias=false) <-[conv(3)]-> h: hidden[2](linear, bias=false)")
    h, kernel = np.random.default_rng(0).normal(size=(1, 2, 4)), model.weights["v<->h"]
    expected = sum(np.convolve(h[0, channel], kernel[channel, 0]) for channel in range(2))
    np.testing.assert_allclose(model({"h": h})[0, 0], expected, atol=1e-5)


def test_one_way_arrows_feed_a_group_and_read_it(build):
    model = build("x: input[3] -[fixed]-> s: hidden[6](tanh) -> y: output[2]; s <-[init=normal(0.1)]-> s")
    x, w = np.random.default_rng(0).normal(size=(40, 3)), model.weights
    s = model(x, read="s")["s"]
    np.testing.assert_allclose(s, np.tanh(x @ w["x->s"].T + s @ w["s<->s"] + w["s.bias"]), atol=1e-5)
    assert model.fit(x, s[:, :2], optimizer="adam(0.03)", epochs=200).loss[-1] < 1e-2


def test_nan_stays_in_its_row(build):
    model = build(HOPFIELD)
    model.fit(PATTERNS)
    recalled = model(np.where([[1] + [0] * 9, [0] * 10], np.nan, PROBES))
    assert np.isnan(recalled[0]).all() and (recalled[1] == PATTERNS[1]).all()


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("v: backfed[2] <-> h: binary[2] -> v", "leads from the symmetric group of `v` back into it"),
        ("v: backfed[2] <-> h: binary[2] -> r: lstm[2] -> y: output[1]", "cannot settle in a network with time"),
        ("v: input[2] <-> h: binary[2]", "`v` is `input`, which cannot settle"),
        ("v: backfed[1, 5] <-[conv(3, padding=same)]-> v", "cannot join a layer to itself"),
        ("v: backfed[2] <-> h: binary[2]; h <-> h; h.probability -> y: output[1]", "only its `out` can be read"),
        ("x: input[2] -[name=w]-> v: hidden[2]; v <-[tied(w)]-> v", "`w` need not be symmetric"),
    ],
)
def test_groups_that_cannot_settle_are_refused(statements, message):
    with pytest.raises(nndsl.ZooError, match=re.escape(message)):
        nndsl.parse(f"network N {{ {statements} }}").compile("reference")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.weights.update({"v<->v": np.ones((2, 2))}), "zeros on its diagonal"),
        (lambda m: m.weights.update({"v<->v": [[0, 1], [2, 0]]}), "must be symmetric"),
        (lambda m: m.energy(np.ones((1, 2))), "needs the state of `h` too"),
        (lambda m: m.settle(np.ones((1, 2)), clamp="h"), "no data is given for it"),
        (lambda m: m.settle(np.ones((1, 2)), clamp="w"), "unknown settling layer `w`"),
        (lambda m: m.settle(np.ones((1, 2)), clamp={"v": [1, 0, 1]}), "must have the shape (1, 2) or (2,)"),
        (lambda m: m.settle(np.ones((1, 2)), step=3), "did you mean `steps`?"),
        (lambda m: m.settle(np.ones((1, 2)), temperature=[3, 2, 1]), "a first and a last one"),
        (lambda m: m.sample(-1), "`count` must be a whole number"),
        (lambda m: m.loss(np.ones((1, 2))), "has no loss"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises(nndsl.ZooError, match=re.escape(message)):
        call(nndsl.parse("network N { v: backfed[2] <-> h: binary[3]; v <-> v }").compile("reference"))


@pytest.mark.parametrize("cell", ["sign", "step"])
def test_a_zero_among_signs_is_a_unit_that_is_not_known(build, cell):
    model, signs = build(HOPFIELD.replace("sign", cell)), 2 * PATTERNS - 1
    model.fit(signs)
    np.testing.assert_array_equal(model(signs * (np.arange(10) < 7)), signs)


def test_hebb_never_writes_a_sparse_weight_out():
    spec = nndsl.parse("network N { s: backfed[200000](sign); s <-[random(1e-7)]-> s; train hebb }")
    model, pattern = spec.compile("reference"), np.random.default_rng(0).choice([-1, 1], 200_000)
    model.fit(pattern[None])
    stored = model.weights["s<->s"].tocoo()
    assert stored.nnz == 4000
    np.testing.assert_allclose(stored.data, pattern[stored.row] * pattern[stored.col] / 200_000)


def test_values_that_overflow_have_not_settled(build):
    model = build("s: backfed[4](linear); s <-[init=1000]-> s")
    with pytest.warns(nndsl.NotConverged, match="grew without bound") as caught:
        assert model.settle([[1, 2, 3, 4], [0, 0, 0, 0]]).converged.tolist() == [False, True]
    assert [x.filename for x in caught if x.category is nndsl.NotConverged] == [__file__]
