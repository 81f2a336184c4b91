"""The networks with an external memory, and the capsule network, agree with their papers' equations in PyTorch."""

import numpy as np
import pytest
from numerics import assert_close, assert_same_gradients, normal

import nndsl

torch = pytest.importorskip("torch")
capsules = pytest.importorskip("benchmarks.papers.capsules")
memories = pytest.importorskip("benchmarks.papers.memories")
pytestmark = [pytest.mark.peers, pytest.mark.parametrize("target", ["reference", "cpu"])]


def shared_weights(model):
    """Gives the model random weights, biases too, and returns the same ones as PyTorch's."""
    for seed, (key, weight) in enumerate(model.weights.items()):
        model.weights[key] = np.float32(normal(*weight.shape, seed=seed) / 2)
    return {key: torch.tensor(weight.astype(float), requires_grad=True) for key, weight in model.weights.items()}


def assert_same_slopes(model, weights, loss, *data):
    found, gradients = model.gradients(*data)
    loss.backward()
    assert_same_gradients(gradients, {key: weight.grad.numpy() for key, weight in weights.items()})
    assert_close(found, loss.item(), dtype=next(iter(gradients.values())).dtype)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("neural_turing_machine", {"slots": 5}), ("differentiable_neural_computer", {"slots": 5, "heads": 2})],
)
def test_a_memory_follows_its_paper(name, sizes, target):
    """There are more steps than slots, so the shifts wrap around, and the slots' usages change their order."""
    model = nndsl.load(name, {"width": 6, "word": 4, **sizes}).compile(target, threads=1)
    model.bind_shapes({"x": [3], "y": [2]})
    weights = shared_weights(model)
    x, y = normal(3, 9, 3), np.float64(normal(3, 9, 2) > 0)
    chances = getattr(memories, name)(weights, torch.tensor(x), **sizes)
    assert_close(model(x), chances.detach())
    loss = torch.nn.functional.binary_cross_entropy(chances, torch.tensor(y), reduction="none").sum(2).mean()
    assert_same_slopes(model, weights, loss, x, y)


def test_the_capsules_follow_their_paper(target):
    model = nndsl.load("capsule", {"classes": 3, "width": 2, "kinds": 2}).compile(target, threads=1)
    weights = shared_weights(model)
    images, classes = normal(4, 1, 28, 28) / 4, np.array([2, 0, 1, 2])
    lengths = capsules.capsule(weights, torch.tensor(images))
    assert_close(model(images), lengths.detach())
    assert_same_slopes(model, weights, capsules.margin_loss(lengths, torch.tensor(classes)), images, classes)
