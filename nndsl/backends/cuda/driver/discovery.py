"""Finds the device to run on, or says what is missing."""

import os
from functools import cache
from importlib import import_module
from importlib.metadata import distributions

from nndsl.backends.cuda.driver.device import Device
from nndsl.errors import ZooError, extra, unknown

VARIABLE = "NNDSL_CUDA"
OPTIONS = ("arrays", "cublas", "graphs", "simulator")
DEFAULT_OPTIONS = "arrays,graphs"


def options() -> frozenset[str]:
    default = f"{DEFAULT_OPTIONS},cublas" if _has_cublas() else DEFAULT_OPTIONS
    chosen = frozenset(os.environ.get(VARIABLE, default).replace(",", " ").split())
    for name in chosen.difference(OPTIONS):
        raise unknown(f"option in {VARIABLE}", name, OPTIONS)
    if "simulator" in chosen and len(chosen) > 1:
        raise ZooError(f"the simulator takes no other option in {VARIABLE}", hint="the others need a GPU")
    return chosen


@cache
def _has_cublas() -> bool:
    return any(True for _ in distributions(name="nvidia-cublas"))


def check_extra() -> None:
    with extra("cuda"):
        import_module("numba_cuda")


@cache
def device_for(simulated: bool) -> Device:
    check_extra()
    if simulated:
        from nndsl.backends.cuda.driver.simulator import Simulator

        return Simulator()
    from nndsl.backends.cuda.driver.gpu import Gpu

    return Gpu()


def descriptions() -> list[str]:
    """The devices, for `nndsl devices`. The first is the one in use."""
    check_extra()
    if "simulator" in options():
        return [f"Numba's simulator, as {VARIABLE} asks"]
    from nndsl.backends.cuda.driver.gpu import description_of, found_gpus

    return [description_of(gpu) for gpu in found_gpus()]
