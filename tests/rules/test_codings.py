"""Patterns are read in the coding that `fit` saw, whatever else their batch holds."""

import pickle

import numpy as np
import pytest

import nndsl

SPINS = np.array([[-1, 1] * 5, [1] * 5 + [-1] * 5])
BITS = (SPINS + 1) // 2
HALF_KNOWN = np.array([[1, 1, 1, 0, 0, 0, 0, 0, 0, 0]])
UNITS = ["sign", "step"]


def memory(build, units, patterns):
    model = build(f"s: backfed[10]({units}); s <-> s; settle(order=sequential); train hebb")
    model.fit(patterns)
    return model


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("patterns", [SPINS, BITS], ids=["spins", "bits"])
def test_a_probe_gives_the_same_alone_and_in_any_company(build, units, patterns):
    model = memory(build, units, patterns)
    probes = np.concatenate([HALF_KNOWN, SPINS[:1], np.ones((1, 10)), BITS[:1]])
    together = model(probes)
    np.testing.assert_array_equal(together, np.concatenate([model(probe[None]) for probe in probes]))
    np.testing.assert_array_equal(together[:2], [patterns[1], SPINS[0]])


@pytest.mark.parametrize("units", UNITS)
def test_among_spins_a_zero_is_unknown(build, units):
    spins, bits = (memory(build, units, patterns) for patterns in (SPINS, BITS))
    probe = np.array([[1, 0, 0, 0, 0, 0, 0, 0, 1, 1]])
    assert spins.settle(probe, clamp="s").states["s"].tolist() == probe.tolist()
    if units == "sign":
        weights = spins.weights["s<->s"]
        np.testing.assert_allclose(spins.energy(probe), -probe[0] @ weights @ probe[0] / 2, atol=1e-6)
    np.testing.assert_allclose(bits.energy(probe), spins.energy(2 * probe - 1), atol=1e-6)


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("patterns", [SPINS, BITS], ids=["spins", "bits"])
def test_the_coding_is_saved_and_samples_come_in_it(build, units, patterns, tmp_path):
    model = memory(build, units, patterns)
    model.save(tmp_path / "memory.safetensors")
    for copy in (nndsl.load_model(tmp_path / "memory.safetensors", model.target), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy(HALF_KNOWN), patterns[1:])
        assert set(copy.sample(8).ravel()) == set(patterns.ravel())


def test_with_assigned_weights_a_row_of_zeros_and_ones_is_bits_in_any_company(build):
    model = build("s: backfed[10](sign); s <-> s; settle(order=sequential)")
    model.weights.update(memory(build, "sign", SPINS).weights)
    np.testing.assert_array_equal(model(np.concatenate([BITS[1:], SPINS[:1]])), [BITS[1], SPINS[0]])
