"""Numba's CUDA simulator as a device: it runs a kernel's source in Python, with a thread for each of the GPU's.

It is for tests, and is very slow. Memory that was never written holds
NaN, and so does a margin around each allocation, so a stray read spoils the result.
"""

import ctypes
import math
import sys
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import FakeCUDAKernel

from nndsl.backends.cuda.codegen import functions
from nndsl.backends.cuda.codegen.source import CudaKernel, Geometry
from nndsl.backends.cuda.driver.device import MAILBOX_BYTES, Device, Work
from nndsl.errors import ZooError
from nndsl.passes.layout import round_up
from nndsl.tensor.program import Array

ROOM, MARGIN, POISON = 2**30, 256, 0xFF
SECONDS_PER_TURN = 1e-6
"""The simulator's manager spins while it waits for the threads, and would else hold them up for 5 ms at a time."""


class Simulator(Device):
    geometry = Geometry(threads=4, processors=2, large=2**8)

    def __init__(self) -> None:
        super().__init__()
        self._memory = np.zeros(ROOM, np.uint8)
        self.anchor, self._used = int(self._memory.ctypes.data), MARGIN
        self._sizes: dict[int, int] = {}
        self._unused: dict[int, list[int]] = defaultdict(list)
        self.mailbox_address = self._allocate(MAILBOX_BYTES)
        self.mailbox = self._bytes(self.mailbox_address, MAILBOX_BYTES)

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
        return ROOM - self._used

    def launcher(self, kernel: CudaKernel, blocks: int, parameters: int) -> Work:
        function = self.function(kernel)
        anchor, _, *pointers = (ctypes.c_size_t * (2 + len(kernel.parameters))).from_address(parameters)
        memory = self._memory[ctypes.c_size_t.from_address(anchor).value - self.anchor :]
        views = _Pointer(memory.view(kernel.dtype)), _Pointer(memory.data.cast("i"))
        reals = [name[0] == "r" for name in kernel.parameters]

        def launch() -> None:
            words = (ctypes.string_at(pointer, 8) for pointer in pointers)
            values = [
                np.frombuffer(word, kernel.dtype)[0] if is_real else int.from_bytes(word, sys.byteorder, signed=True)
                for word, is_real in zip(words, reals, strict=True)
            ]
            usual = sys.getswitchinterval()
            sys.setswitchinterval(SECONDS_PER_TURN)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", RuntimeWarning)
                    function[1, kernel.threads](blocks, *views, *values)
            finally:
                sys.setswitchinterval(usual)

        return launch

    def _bytes(self, address: int, size: int) -> Array:
        return self._memory[address - self.anchor :][:size]

    def _allocate(self, size: int) -> int:
        size = round_up(size, MARGIN) + MARGIN
        if self._unused[size]:
            address = self._unused[size].pop()
        elif self._used + size > ROOM:
            raise ZooError("the CUDA simulator is out of memory", hint="it is for tiny networks")
        else:
            address, self._used = self.anchor + self._used, self._used + size
        self._sizes[address] = size
        self._bytes(address, size)[:] = POISON
        return address

    def _free(self, address: int) -> None:
        size = self._sizes.pop(address)
        self._bytes(address, size)[:] = POISON
        self._unused[size].append(address)

    def _load(self, kernel: CudaKernel) -> Any:
        """One set of threads plays each block in turn, the last first."""
        library = _library(np.dtype(kernel.dtype).type) | functions.constants(kernel.dtype)
        exec(kernel.text, library)
        near = np.empty(kernel.shared, kernel.dtype)

        def grid(blocks: int, *arguments: Any) -> None:
            thread = cuda.threadIdx.x
            library["barrier"] = cuda.syncthreads
            for block in reversed(range(blocks)):
                if kernel.shared:
                    cuda.syncthreads()
                    near[thread :: kernel.threads] = np.nan
                    cuda.syncthreads()
                library["kernel"](block, thread, _Pointer(near), *arguments)

        return FakeCUDAKernel(grid, device=False)


class _Pointer:
    """The simulator would copy an array at each launch, and wrap each of its elements."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def __getitem__(self, index: int) -> Any:
        assert index >= 0
        return self.values[index]

    def __setitem__(self, index: int, value: Any) -> None:
        assert index >= 0
        self.values[index] = value


def _several(memory: _Pointer, index: int, count: int) -> list[Any]:
    assert index % count == 0, "a GPU refuses a load that is not aligned"
    return [memory[index + lane] for lane in range(count)]


def _put(memory: _Pointer, index: int, *values: Any) -> None:
    assert index % len(values) == 0, "a GPU refuses a store that is not aligned"
    for lane, value in enumerate(values):
        memory[index + lane] = value


def _library(real: Any) -> dict[str, Any]:
    names = "exp", "log", "log1p", "sqrt", "tanh", "fabs", "floor", "rint", "sin", "cos"
    return {name: getattr(np, name) for name in names} | {
        "pow": lambda base, exponent: real(np.float_power(base, exponent)),
        "erf": lambda x: real(math.erf(x)),
        "fma": lambda a, b, c: real(float(a) * float(b) + float(c)),
        "sinpi": lambda x: real(np.sin(math.pi * float(x))),
        "cospi": lambda x: real(np.cos(math.pi * float(x))),
        "reciprocal": np.reciprocal,
        "real": real,
        "wide": int,
        "several": _several,
        "put": _put,
        "counting": lambda start, stop, step, unroll: range(start, stop, step),
        "select": lambda test, chosen, otherwise: chosen if test else otherwise,
    }
