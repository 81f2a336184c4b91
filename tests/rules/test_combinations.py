"""Groups that feed each other, and rules and cells outside their usual networks."""

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal

import nndsl
from nndsl.runtime.settling import TOLERANCE

SIGNS = np.sign(normal(6, 4))


def test_a_group_settles_on_the_states_of_the_one_that_feeds_it(build):
    model = build("b: hidden[3](tanh); b <-[init=0.2]-> b; a: backfed[4](sign); a <-> a; a -> b")
    settled, w = model.settle(SIGNS, clamp="a"), model.weights
    a, b = settled.states["a"], settled.states["b"]
    np.testing.assert_array_equal(a, SIGNS)
    assert abs(b - np.tanh(a @ w["a->b"].T + b @ w["b<->b"])).max() < TOLERANCE
    energy = -(a @ w["a<->a"] * a / 2).sum(1) - ((b @ w["b<->b"] / 2 + a @ w["a->b"].T) * b).sum(1)
    assert_close(settled.energy, energy)
    assert_close(model.energy(settled.states), energy)


def test_a_group_is_sampled_on_the_samples_of_the_one_that_feeds_it(build):
    model = build("""b: backfed[4](sign); b <-[init=0]-> b; a: backfed[4](sign); a <-[init=0]-> a
                     a -[identity]-> b""")
    samples = model.sample(20)
    assert len(np.unique(samples["a"], axis=0)) > 5
    np.testing.assert_array_equal(samples["b"], samples["a"])


def test_cd_trains_a_group_before_the_one_that_it_feeds(build):
    statements = "w: backfed[4] <-> g: binary[2]; v: backfed[4] <-> h: binary[2]; h -> g; train cd(epochs=1)"
    whole, staged, data = build(statements), build(statements), {"v": SIGNS, "w": SIGNS}
    whole.fit(data)
    staged.fit(data, on="h")
    staged.fit(data, on="g")
    np.testing.assert_array_equal(whole.weights["h->g"], staged.weights["h->g"])


def test_a_group_with_no_visible_layer_is_sampled(build):
    """Two spins with a coupling of 1 agree with the chance sigmoid(2 / temperature)."""
    model = build("s: hidden[2](sign); s <-[init=1]-> s; settle(steps=3, temperature=2)")
    spins = model.sample(4000, seed=0)
    assert np.mean(spins[:, 0] == spins[:, 1]) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.025)


def test_a_group_and_an_output_see_the_same_noise(build):
    model = build("""z: noise[3] -[identity]-> s: hidden(linear); s <-[init=0]-> s
                     s -[identity]-> settled: output; z -[identity]-> drawn: output""")
    samples = model.sample(5)
    assert samples["drawn"].std() > 0.3
    assert_close(samples["settled"], samples["drawn"])


def test_a_backfed_layer_outside_a_group_passes_its_data_on(build):
    x = normal(2, 3, 4)
    model = build("s: backfed[4] -[identity]-> h: hidden(linear); h -[identity, delayed]-> s")
    assert_close(model(x), x.cumsum(1))
    assert set(np.unique(build("s: backfed[4](coin)")(x[0]))) == {0, 1}


@pytest.mark.parametrize(("rule", "key"), [("kmeans", "h->c"), ("kohonen", "h->c"), ("layerwise", "x->h")])
def test_with_no_targets_an_output_feeds_itself_back(build, rule, key):
    model = build(f"x: input[2] -> h: hidden[3] -> c: rbf[2] -> y: output[1]; y -[delayed]-> h; train {rule}")
    before = copied(model.weights)
    model.fit(normal(3, 4, 2), lengths=[4, 2, 3], epochs=1)
    assert key in changed(model.weights, before)


def test_kmeans_needs_no_output(build):
    model, x = build("x: input -[distance]-> c: hidden[2](linear); train kmeans"), [[0], [2], [10], [12]]
    model.fit(x, epochs=np.array(5))
    assert_close(model(x).min(1), np.ones(4))


def test_a_start_of_zero_smooths_the_counts(build):
    model = build("x: tokens[2] -[init=0]-> y: output[2](softmax); train count")
    model.fit([0, 0, 0], [1, 1, 1])
    assert_close(model([0]), [[1 / 5, 4 / 5]])


def test_a_long_chain_of_groups_settles():
    spec = """network Link { x: input[2] -[identity]-> s: output(linear); s <-[init=0]-> s }
              network Chain { x: input[2] -> links: 250 * Link() -[identity]-> y: output }"""
    x = normal(1, 2)
    assert_close(nndsl.parse(spec).compile("reference")(x), x)


@pytest.mark.parametrize("activation", ["linear", "relu"])
def test_unbounded_units_refuse_a_temperature_of_zero(build, activation):
    statements = f"v: backfed[4]({activation}) <-> h: binary[2]"
    with pytest.raises(nndsl.ZooError, match="`v` would be infinite"):
        build(f"{statements}; settle(temperature=[2, 0])")
    with pytest.raises(nndsl.ZooError, match="`v` would be infinite"):
        build(statements).sample(1, temperature=0)
    assert set(np.unique(build(statements).settle(SIGNS, clamp="v", temperature=0).states["h"])) == {0, 1}
