"""`target="cuda"`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from nndsl.backends.common import with_prologue
from nndsl.backends.cpu.executor.thread_pool import usable_cores
from nndsl.backends.cuda.driver.discovery import device_for, options
from nndsl.backends.cuda.driver.variables import Variables
from nndsl.backends.cuda.executable import Context, CudaExecutable, Resident
from nndsl.passes.pipeline import CUDA_PASSES, run_passes
from nndsl.tensor.program import Array, Program, Type


class CudaBackend:
    """`threads` serve the rules that NumPy works out."""

    def __init__(self, dtype: np.dtype[Any], threads: int | None) -> None:
        self.dtype, self.threads, self.options = dtype, threads or usable_cores(), options()
        self.device = device_for("simulator" in self.options)
        self._context = Context(self.device, dtype, "graphs" in self.options)
        if "cublas" in self.options:
            from nndsl.backends.cuda.driver.cublas import Cublas

            self._context.load_cublas = partial(Cublas, cast(Any, self.device), dtype)

    def store(self, variables: Mapping[str, Type]) -> Variables:
        return Variables(self.device, variables, self.dtype)

    def compile(self, program: Program, stores: Sequence[Any], streaming: bool = False) -> CudaExecutable:
        context = self._context
        legal = run_passes(CUDA_PASSES, program)
        stores, prologue = with_prologue(
            self, legal, stores, lambda part, read: CudaExecutable(context, part, (), read)
        )
        return CudaExecutable(context, legal, list(program.inputs), stores, streaming, prologue)

    def resident(self, array: Array) -> Resident:
        """Half of the free memory is left for the steps themselves."""
        with self.device as device:
            fits = array.nbytes <= device.free_bytes() // 2
            return Resident(array, device.holding(np.ascontiguousarray(array)) if fits else None)
