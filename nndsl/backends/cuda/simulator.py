"""Numba's CUDA simulator as a device: it runs a kernel's source in Python, with a thread for each of the GPU's.

It is for tests, and is very slow. Memory that was never written holds
NaN, and so does a margin around each allocation, so a stray read spoils the result.
"""

import ctypes
import math
import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numba.cuda.simulator.kernel import FakeCUDAKernel

from nndsl.backends.cuda.compiler import python_function
from nndsl.backends.cuda.device import Device, Work
from nndsl.backends.cuda.source import Geometry, Kernel
from nndsl.errors import ZooError
from nndsl.schedule.layout import round_up
from nndsl.tensor.program import Array

ROOM, MARGIN, POISON = 2**30, 256, 0xFF
SECONDS_PER_TURN = 1e-6
"""The simulator's manager spins while it waits for the threads, and would else hold them up for 5 ms at a time."""


class Simulator(Device):
    geometry = Geometry(side=2, depth=16, most_blocks=2, large=2**8, persistent=2**12, resident=2, chunk_rows=16)

    def __init__(self) -> None:
        super().__init__()
        self._memory = np.zeros(ROOM, np.uint8)
        self.anchor, self._used = int(self._memory.ctypes.data), MARGIN
        self._sizes: dict[int, int] = {}
        self._unused: dict[int, list[int]] = defaultdict(list)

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

    def launcher(self, kernel: Kernel, blocks: int, parameters: int) -> Work:
        function = self.function(kernel)
        anchor, _, *pointers = (ctypes.c_size_t * (2 + len(kernel.reals))).from_address(parameters)
        memory = self._memory[ctypes.c_size_t.from_address(anchor).value - self.anchor :]
        views = _pointer(memory.view(kernel.dtype)), _pointer(memory.data.cast("i"))

        def launch() -> None:
            words = (ctypes.string_at(pointer, 8) for pointer in pointers)
            values = [
                np.frombuffer(word, kernel.dtype)[0] if is_real else int.from_bytes(word, sys.byteorder, signed=True)
                for word, is_real in zip(words, kernel.reals, strict=True)
            ]
            usual = sys.getswitchinterval()
            sys.setswitchinterval(SECONDS_PER_TURN)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", RuntimeWarning)
                    function[blocks, kernel.threads](*views, *values)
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

    def _load(self, kernel: Kernel) -> Any:
        """The simulator's own shared arrays are made with no lock, so two threads of a block could get one each."""
        made: dict[int, Array] = {}
        library = _library(np.dtype(kernel.dtype).type)
        library["shared"] = lambda size, real: made.setdefault(size, np.full(size, np.nan, real))
        text = kernel.text.replace("cuda.shared.array", "shared")
        return FakeCUDAKernel(python_function(replace(kernel, text=text), library), device=False)


def _pointer(values: Any) -> Any:
    """The simulator would copy an array at each launch, and wrap each of its elements."""
    return type("Pointer", (), {"__getitem__": values.__getitem__, "__setitem__": values.__setitem__})()


def _library(real: Any) -> dict[str, Any]:
    names = "exp", "log", "log1p", "sqrt", "tanh", "fabs", "floor", "rint", "sin", "cos"
    return {name: getattr(np, name) for name in names} | {
        "pow": lambda base, exponent: real(np.float_power(base, exponent)),
        "erf": lambda x: real(math.erf(x)),
        "fma": lambda a, b, c: real(float(a) * float(b) + float(c)),
        "sinpi": lambda x: real(np.sin(math.pi * float(x))),
        "cospi": lambda x: real(np.cos(math.pi * float(x))),
        "select": lambda test, chosen, otherwise: chosen if test else otherwise,
    }
