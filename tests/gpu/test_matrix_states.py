"""Matrix states are replayed from checkpoints: within one kernel, and with a launch for each step."""

import numpy as np
import pytest
from gpu.test_networks import translated  # noqa: F401
from matrix_states import assert_agrees_with_the_reference, network
from sampling import cases

from nndsl.backends.cuda.listings import launch_plans
from nndsl.cli.programs import Recorder, compile_training
from nndsl.tensor.program import Extents

LAYERS = ["replayed[5](keys=5)", "controlled[5](keys=5)", "replayed[5](keys=5, backward=true)", "rerun[5](keys=5)"]


@cases("layer", LAYERS, LAYERS[:2])
def test_one_kernel_replays_a_state(layer, translated):  # noqa: F811
    assert_agrees_with_the_reference(network(layer).compile("cuda"), layer, 2, 11, [11, 6])


@cases("layer", LAYERS, LAYERS[2:3])
def test_launches_replay_a_state(layer, device, monkeypatch):
    monkeypatch.setattr(device, "properties", device.properties._replace(launch_cycles=-np.inf))
    assert_agrees_with_the_reference(network(layer).compile("cuda"), layer, 2, 5)


@pytest.mark.parametrize("layer", LAYERS[:3])
def test_training_keeps_checkpoints(layer):
    engine = Recorder(network(layer).spec, "reference", None, 0)
    compile_training(engine, engine.sized({}))
    (launches,) = launch_plans([engine.built[-1].program], Extents(100, 2))
    assert [state.type.size for state in launches.plan.checkpointed] == [25]
