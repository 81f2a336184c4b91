"""`target="cuda"`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from nndsl.backends.common import with_prologue
from nndsl.backends.cpu.executor.thread_pool import usable_cores
from nndsl.backends.cuda.driver.discovery import device_for, options
from nndsl.backends.cuda.driver.store import CudaStore
from nndsl.backends.cuda.executable import CudaExecutable, ResidentData
from nndsl.backends.cuda.jobs import ModelResources
from nndsl.passes.pipeline import CUDA_PASSES, run_passes
from nndsl.tensor.program import Array, Program, Type

_legalized = partial(run_passes, CUDA_PASSES)


class CudaBackend:
    def __init__(self, dtype: np.dtype[Any], threads: int | None) -> None:
        self.dtype = dtype
        self.threads = threads or usable_cores()  # for the learning rules that run in NumPy
        self.options = options()
        self.device = device_for("simulator" in self.options)
        self._resources = ModelResources(self.device, dtype, "graphs" in self.options)
        if "cublas" in self.options:
            from nndsl.backends.cuda.driver.cublas import Cublas

            self._resources.load_cublas = partial(Cublas, cast(Any, self.device), dtype)

    def store(self, variables: Mapping[str, Type]) -> CudaStore:
        return CudaStore(self.device, variables, self.dtype)

    def compile(
        self, program: Program, stores: Sequence[Any], streaming: bool = False, full_precision: bool = False
    ) -> CudaExecutable:
        build = partial(CudaExecutable, self._resources)
        legal = program.derived(_legalized)
        stores, prologue = with_prologue(self, legal, stores, build)
        return build(legal, stores, list(program.inputs), streaming, prologue)

    def resident(self, array: Array) -> ResidentData:
        """Uploads training data, if that leaves half of the free memory for the steps themselves."""
        with self.device as device:
            fits = array.nbytes <= device.free_bytes() // 2
            return ResidentData(array, device.holding(np.ascontiguousarray(array)) if fits else None)
