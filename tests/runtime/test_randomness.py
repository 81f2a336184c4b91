"""Random draws inside cells. Each bound is about five standard errors."""

import numpy as np
import pytest
from numerics import assert_close, normal
from scipy import stats

ZEROS = np.zeros((40, 25, 50))
UNLIKELY = 1e-6


def drawing(build, expression, **options):
    cell = f"cell drawn {{ ports x; out = x + {expression} }}"
    return build("x: input[50] -[identity, delayed]-> h: drawn -[identity]-> y: output", cell, **options)


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 5 / a.size**0.5


@pytest.mark.parametrize(
    ("expression", "distribution"),
    [("uniform()", stats.uniform()), ("normal()", stats.norm()), ("normal() - normal()", stats.norm(0, 2**0.5))],
)
def test_draws_have_their_distribution_and_are_independent(build, expression, distribution):
    model = drawing(build, expression)
    draws = model(ZEROS).astype(float)
    assert stats.kstest(draws.ravel(), distribution.cdf).pvalue > UNLIKELY
    for axis in range(3):
        assert_unrelated(draws, np.roll(draws, 1, axis))
    assert_unrelated(draws, model(ZEROS))
    assert_unrelated(draws, drawing(build, expression, seed=1)(ZEROS))


@pytest.mark.parametrize("chance", [0, 0.2, 1])
def test_bernoulli(build, chance):
    draws = drawing(build, f"bernoulli({chance})")(ZEROS)
    assert np.isin(draws, [0, 1]).all()
    assert stats.binomtest(int(draws.sum()), draws.size, chance).pvalue > UNLIKELY


def test_draws_depend_on_seed_and_position_alone(build):
    whole = drawing(build, "uniform()")(ZEROS)
    assert np.array_equal(drawing(build, "uniform()")(ZEROS[:3, :7]), whole[:3, :7])
    stream = drawing(build, "uniform()").stream()
    assert np.array_equal(np.stack([stream.step(ZEROS[:, 0]) for _ in range(3)], 1), whole[:, :3])


def test_layers_draw_apart(build):
    found = build("x: input[1] -> y: output[1]; a: noise[50] -> y; b: noise[50](3) -> y")(
        np.zeros((900, 1)), read=["a", "b"]
    )
    assert_unrelated(found["a"], found["b"])
    assert stats.kstest(found["b"].ravel(), stats.norm(0, 3).cdf).pvalue > UNLIKELY


def test_dropout_and_input_noise_are_off_outside_training(build):
    model, x = build("x: noisy[5] -> d: dropout -[identity]-> y: output(target=x)"), normal(9, 5)
    assert_close(model(x), x)
    assert model.loss(x) == 0


def test_dropout_drops_its_share_and_scales_up_the_rest(build):
    found = build("x: input[50] -> d: dropout(0.75, always=true) -[identity]-> y: output")(np.ones((900, 50)))
    assert np.unique(found).tolist() == [0, 4]
    assert stats.binomtest(int((found == 0).sum()), found.size, 0.75).pvalue > UNLIKELY


@pytest.mark.parametrize(("layers", "variance"), [("noisy[50](0.5)", 0.25), ("input[50] -> d: dropout(0.5)", 1)])
def test_each_training_step_draws_anew(build, layers, variance):
    """The bias becomes the mean error of the last batch, whose variance is that of one draw over the batch size."""
    model, biases = build(f"x: {layers} -[identity]-> y: output(target=x, bias=0)"), []
    for _ in range(20):
        model.fit(np.ones((32, 50)), optimizer="sgd(0.5)", batch=16, epochs=1)
        biases.append(model.weights["y.bias"])
    assert np.var(biases) == pytest.approx(variance / 16, rel=5 * (2 / 1000) ** 0.5)
    assert_unrelated(np.array(biases[1:]), np.array(biases[:-1]))


def test_a_gaussian_layer_samples_around_its_mean(build):
    model = build("x: input[1] -> z: gaussian[50] -[identity]-> y: output")
    model.weights["z.bias"] = [3] * 50 + [np.log(4)] * 50
    assert stats.kstest(model(np.zeros((900, 1))).ravel(), stats.norm(3, 2).cdf).pvalue > UNLIKELY
