"""The target `cuda`: in the simulator or, with `--cuda gpu`, on the device."""

import sys
from importlib.util import find_spec

import pytest

from nndsl.backends.cuda.driver.discovery import DEFAULT_OPTIONS, device_for


@pytest.fixture
def mode(request):
    return request.config.getoption("cuda")


@pytest.fixture(autouse=True)
def device(request, mode, monkeypatch):
    if mode != "gpu" and not find_spec("numba_cuda"):
        pytest.skip("the extra `cuda` is not installed")
    if mode != "gpu" and not request.node.get_closest_marker("plain_simulator"):
        from gpu.waiting import WaitingBlock

        monkeypatch.setattr(sys.modules[WaitingBlock.__base__.__module__], "BlockManager", WaitingBlock)
    if mode == "stand-in":
        from gpu.stand_in import install

        install()
    simulated = mode == "simulator"
    monkeypatch.setenv("NNDSL_CUDA", "simulator" if simulated else DEFAULT_OPTIONS)
    return device_for(simulated)
