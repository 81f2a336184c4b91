"""The specs with a matrix state, and the mixture of experts, agree with PyTorch versions of their papers."""

from itertools import product

import numpy as np
import pytest
from numerics import assert_close, assert_same_gradients, normal
from sampling import cases

import nndsl

torch = pytest.importorskip("torch")
matrix_states = pytest.importorskip("benchmarks.papers.matrix_states")
experts = pytest.importorskip("benchmarks.papers.experts")
cross_entropy = torch.nn.functional.cross_entropy
pytestmark = pytest.mark.peers

SMALL = {"mamba": {"width": 5, "size": 3}, "xlstm": {"width": 6, "heads": 2}, "delta_net": {"width": 6, "heads": 2}}
TOKENS = np.random.default_rng(0).integers(7, size=(2, 7))


def disturbed(spec, params, target, shapes):
    """Adds noise to the starting weights, so that no scale is 1 and no bias 0."""
    model = nndsl.load(spec, params).compile(target, threads=1)
    model.bind_shapes(shapes)
    for seed, (key, weight) in enumerate(model.weights.items()):
        model.weights[key] = weight + normal(*weight.shape, seed=seed) / 4
    return model


def in_torch(model):
    return {key: torch.tensor(weight.astype(float), requires_grad=True) for key, weight in model.weights.items()}


def assert_same_slopes(model, weights, loss, *data):
    found, gradients = model.gradients(*data)
    loss.backward()
    assert_same_gradients(gradients, {key: weight.grad.numpy() for key, weight in weights.items()})
    assert_close(found, loss.item(), dtype=next(iter(gradients.values())).dtype)


def assert_agrees(spec, model):
    weights, tokens = in_torch(model), torch.tensor(TOKENS)
    logits = getattr(matrix_states, spec)(weights, tokens)
    assert_close(model(TOKENS), logits.softmax(-1).detach())
    assert_same_slopes(model, weights, cross_entropy(logits[:, :-1].mT, tokens[:, 1:]), TOKENS)


@cases("spec, target", product(SMALL, ["reference", "cpu"]), [*product(SMALL, ["reference"]), ("xlstm", "cpu")])
def test_a_language_model_follows_its_paper(spec, target):
    depth = 2 if (spec, target) == ("mamba", "reference") else 1  # all three stack their blocks alike
    assert_agrees(spec, disturbed(spec, {**SMALL[spec], "depth": depth}, target, {"character": (7,)}))


def test_the_stabiliser_keeps_an_input_gate_beyond_float32_finite():
    model = disturbed("xlstm", {**SMALL["xlstm"], "depth": 1}, "cpu", {"character": (7,)})
    input_gates = np.isin(np.arange(28), (18, 19))  # the ports q, k and v come first, with six rows each
    model.weights["body.0.memory.bias"] = model.weights["body.0.memory.bias"] + 100 * input_gates
    name = "body.0.memory.stabiliser"
    assert model(TOKENS, read=name)[name].min() > np.log(np.finfo(np.float32).max)
    assert_agrees("xlstm", model)


def mixture(target, count):
    model = disturbed("mixture_of_experts", {"count": count, "width": 3}, target, {"x": (4,), "y": (2,)})
    return model, normal(9, 4), np.arange(9) % 2


@pytest.mark.parametrize(("target", "count"), [("reference", 1), ("reference", 5), ("cpu", 5)])
def test_the_mixture_follows_its_paper(target, count):
    model, x, y = mixture(target, count)
    assert_close(model(x), experts.mixture_of_experts(in_torch(model), torch.tensor(x))[0].softmax(1).detach())

    bias = model.weights["mixture.bias"].copy()
    bias[-count:] = -60  # silences the noise, which PyTorch would draw differently
    model.weights["mixture.bias"] = bias
    weights = in_torch(model)
    logits, imbalance = experts.mixture_of_experts(weights, torch.tensor(x))
    assert_same_slopes(model, weights, cross_entropy(logits, torch.tensor(y)) + 0.3 * imbalance, x, y)


def test_the_mixture_learns_the_spread_of_its_noise():
    model, x, y = mixture("reference", 5)
    _, gradients = model.gradients(x, y)
    assert abs(gradients["mixture.bias"][-5:]).max() > 1e-4
