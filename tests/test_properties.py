"""Random networks: the reference agrees with finite differences, and the cpu target with the reference."""

import numpy as np
import pytest
from random_networks import SEEDS, case, entries

# Central differences lose about 1e-16 / STEP of the loss to rounding, for each of the sums that make it.
STEP = 1e-6
SLOPE_TOLERANCE = 1e-8
# Rounding grows with the root of the number of terms (up to 1e4) and with depth: a thousand roundings' worth.
ROUNDINGS = 1000


def assert_near(found, wanted, precision, scale, name):
    assert found.shape == wanted.shape, name
    assert np.isfinite(entries(wanted)).all(), name
    np.testing.assert_allclose(entries(found), entries(wanted), rtol=0, atol=precision * scale, err_msg=name)


def largest(array):
    return np.abs(entries(array)).max()


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if not case(seed).surrogate])
def test_reference_gradients_are_the_slope_of_the_loss(seed):
    given, random = case(seed), np.random.default_rng(seed)
    model = given.model("reference")
    loss, gradients = model.gradients(given.x, given.y, given.lengths)
    assert gradients.keys() == {key for key, weight in model.spec.graph.weights.items() if not weight.fixed}
    for key, gradient in gradients.items():
        start, direction = model.weights[key], random.normal(size=entries(gradient).size)
        direction /= np.linalg.norm(direction)
        losses = []
        for step in (STEP, -STEP):
            moved = start.copy()
            entries(moved)[:] += step * direction
            model.weights[key] = moved
            losses.append(model.gradients(given.x, given.y, given.lengths)[0])
        model.weights[key] = start
        slope = (losses[0] - losses[1]) / (2 * STEP)
        assert entries(gradient) @ direction == pytest.approx(slope, abs=SLOPE_TOLERANCE * max(1, loss)), key


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", SEEDS)
def test_cpu_gives_what_the_reference_gives(seed, dtype):
    given, precision = case(seed), ROUNDINGS * np.finfo(dtype).eps / 2
    model, reference = given.model("cpu", dtype=dtype), given.model("reference")
    read = [output.name for output in model.spec.graph.outputs]
    outputs = model(given.x, given.lengths, read=read)
    for name, wanted in reference(given.x, given.lengths, read=read).items():
        assert outputs[name].dtype == dtype
        assert_near(outputs[name], wanted, precision, max(1, largest(wanted)), name)

    loss, gradients = model.gradients(given.x, given.y, given.lengths)
    wanted_loss, wanted_gradients = reference.gradients(given.x, given.y, given.lengths)
    assert loss == pytest.approx(wanted_loss, rel=precision, abs=precision)
    assert gradients.keys() == wanted_gradients.keys()
    # A gradient that cancels, as a bias's does before a norm, keeps the rounding of its terms.
    floor = max(map(largest, wanted_gradients.values())) / 10
    for key, wanted in wanted_gradients.items():
        assert_near(gradients[key], wanted, precision, max(floor, largest(wanted)), key)
