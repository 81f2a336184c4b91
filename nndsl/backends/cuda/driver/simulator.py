"""Numba's CUDA simulator as a device: it runs a kernel's source in Python, with a thread for each of the GPU's.

It is for tests, and is very slow. Memory that was never written holds NaN, and so does a margin around each allocation,
so a stray read spoils the result.
"""

import ctypes
import math
import sys
import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import FakeCUDAKernel

from nndsl.backends.cuda.codegen.ir import CudaKernel, constants
from nndsl.backends.cuda.codegen.writer import DeviceProperties
from nndsl.backends.cuda.driver.device import MAPPED_BYTES, Device, Work
from nndsl.errors import ZooError
from nndsl.passes.layout import round_up
from nndsl.tensor.program import Array

MEMORY_BYTES = 2**30  # the system commits only the pages that are touched
MARGIN = 256
POISON = 0xFF  # NaN in either precision
SWITCH_INTERVAL = 1e-6  # Numba's simulator spins while it waits for its threads, and would hold the GIL for 5 ms


class Simulator(Device):
    properties = DeviceProperties(threads=4, sms=2, cublas_threshold=2**8)  # so that tiny networks take every path

    def __init__(self) -> None:
        super().__init__()
        self._memory = np.zeros(MEMORY_BYTES, np.uint8)
        self.base = int(self._memory.ctypes.data)
        self._used = MARGIN
        self._sizes: dict[int, int] = {}
        self._unused: dict[int, list[int]] = defaultdict(list)
        self.mapped_address = self._allocate(MAPPED_BYTES)
        self.mapped = self._bytes(self.mapped_address, MAPPED_BYTES)

    def upload(self, address: int, values: Array) -> None:
        self._bytes(address, values.nbytes)[:] = values.reshape(-1).view(np.uint8)

    def download(self, values: Array, address: int) -> None:
        values.reshape(-1).view(np.uint8)[:] = self._bytes(address, values.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        self._bytes(target, size)[:] = self._bytes(source, size)

    def clear(self, address: int, size: int) -> None:
        self._bytes(address, size)[:] = 0

    def wait(self) -> None:
        pass

    def free_bytes(self) -> int:
        return MEMORY_BYTES - self._used

    def launcher(self, kernel: CudaKernel, blocks: int, parameters: int) -> Work:
        function = self.function(kernel)
        base, _, *pointers = (ctypes.c_size_t * (2 + len(kernel.parameters))).from_address(parameters)
        memory = self._memory[ctypes.c_size_t.from_address(base).value - self.base :]
        views = _Pointer(memory.view(kernel.dtype)), _Pointer(memory.data.cast("i"))
        reals = [symbol.operator == "real" for symbol in kernel.parameters]

        def launch() -> None:
            words = (ctypes.string_at(pointer, 8) for pointer in pointers)
            values = [
                np.frombuffer(word, kernel.dtype)[0] if is_real else int.from_bytes(word, sys.byteorder, signed=True)
                for word, is_real in zip(words, reals, strict=True)
            ]
            usual = sys.getswitchinterval()
            sys.setswitchinterval(SWITCH_INTERVAL)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", RuntimeWarning)
                    function[1, kernel.threads](blocks, *views, *values)
            finally:
                sys.setswitchinterval(usual)

        return launch

    def _bytes(self, address: int, size: int) -> Array:
        return self._memory[address - self.base :][:size]

    def _allocate(self, size: int) -> int:
        size = round_up(size, MARGIN) + MARGIN
        if self._unused[size]:
            address = self._unused[size].pop()
        elif self._used + size > MEMORY_BYTES:
            raise ZooError("the CUDA simulator is out of memory", hint="it is for tiny networks")
        else:
            address = self.base + self._used
            self._used += size
        self._sizes[address] = size
        self._bytes(address, size)[:] = POISON
        return address

    def _free(self, address: int) -> None:
        size = self._sizes.pop(address)
        self._bytes(address, size)[:] = POISON
        self._unused[size].append(address)

    def _load(self, kernel: CudaKernel) -> Any:
        """One set of threads plays each block in turn, the last first, which exposes any reliance on their order."""
        library = _library(kernel.dtype)
        exec(kernel.text, library)
        shared = np.empty(kernel.shared, kernel.dtype)

        def grid(blocks: int, *arguments: Any) -> None:
            thread = cuda.threadIdx.x
            library["sync"] = lambda block: cuda.syncthreads()
            for block in reversed(range(blocks)):
                if kernel.shared:
                    cuda.syncthreads()
                    shared[thread :: kernel.threads] = np.nan
                    cuda.syncthreads()
                library["kernel"](block, thread, _Pointer(shared), *arguments)

        return FakeCUDAKernel(grid, device=False)


@dataclass(eq=False)
class _Pointer:
    """Hides an array from Numba's simulator, which would copy it at each launch and wrap each of its elements."""

    values: Any

    def __getitem__(self, index: int) -> Any:
        assert index >= 0
        return self.values[index]

    def __setitem__(self, index: int, value: Any) -> None:
        assert index >= 0
        self.values[index] = value


def _load_vector(memory: _Pointer, index: int, count: int) -> list[Any]:
    assert index % count == 0, "a GPU refuses a load that is not aligned"
    return [memory[index + lane] for lane in range(count)]


def _store_vector(memory: _Pointer, index: int, *values: Any) -> None:
    assert index % len(values) == 0, "a GPU refuses a store that is not aligned"
    for lane, value in enumerate(values):
        memory[index + lane] = value


def _library(dtype: str) -> dict[str, Any]:
    """The names that a kernel's text uses, besides Python's own."""
    real = np.dtype(dtype).type
    numbers = {name.operator: number for name, number in constants(dtype).items()}
    names = "exp", "log", "log1p", "sqrt", "tanh", "fabs", "floor", "rint", "sin", "cos"
    return {
        **numbers,
        **{name: getattr(np, name) for name in names},
        "pow": lambda base, exponent: real(np.float_power(base, exponent)),
        "erf": lambda x: real(math.erf(x)),
        "fma": lambda a, b, c: real(float(a) * float(b) + float(c)),
        "sinpi": lambda x: real(np.sin(math.pi * float(x))),
        "cospi": lambda x: real(np.cos(math.pi * float(x))),
        "reciprocal": np.reciprocal,
        "real": real,
        "wide": int,
        "load_vector": _load_vector,
        "store_vector": _store_vector,
        "unrolled": lambda start, stop, step, unroll: range(start, stop, step),
        "select": lambda test, chosen, otherwise: chosen if test else otherwise,
    }
