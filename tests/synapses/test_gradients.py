"""The reference's gradients are the slopes of its loss, and the kernels agree with the reference."""

from itertools import product

import pytest
from plastic import NETWORKS, assert_agrees_with_the_reference, case
from sampling import cases
from test_properties import assert_gradients_are_slopes

SMOOTH = [name for name in NETWORKS if name not in ("noisy", "spikes")]  # whose loss is smooth, and has no draws


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_are_slopes(name):
    assert_gradients_are_slopes(case(name))


@cases("name, ragged", product(NETWORKS, [False, True]), [("oja", False), ("pair delays and params", True)])
def test_cpu_gives_what_the_reference_gives(name, ragged):
    assert_agrees_with_the_reference(name, "cpu", ragged)
