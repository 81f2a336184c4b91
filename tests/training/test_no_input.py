"""Supervised rules on a network that has targets, and no input."""

import numpy as np
import pytest

import nndsl

WAVES = "cell wave(shift=0) { out = sin(time / 3 + unit + shift) }"
STEPS = np.arange(40)[None, :, None]


def compiled(output, rule):
    spec = f"{WAVES} network N {{ waves: wave[2] -> y: {output}; train {rule} }}"
    return nndsl.parse(spec).compile("reference")


@pytest.mark.parametrize("rule", ["backprop(optimizer=sgd(0.5, 0.5), epochs=60)", "ridge(alpha=1e-9)"])
@pytest.mark.parametrize(
    ("output", "given"),
    [("output", {"y": np.sin(STEPS[:, :20] / 3 + 2)}), ("output(target=goal); goal: wave[1](2)", {"lengths": [20]})],
)
def test_it_learns_a_wave_and_keeps_it_up(rule, output, given):
    model = compiled(output, rule)
    model.fit(**given)
    assert np.allclose(model(steps=40), np.sin(STEPS / 3 + 2), atol=1e-3)
    assert model.loss(**given) < 1e-6


def test_it_needs_a_length():
    with pytest.raises(nndsl.ZooError, match="`lengths=`"):
        compiled("output(target=goal); goal: wave[1](2)", "backprop").fit()
