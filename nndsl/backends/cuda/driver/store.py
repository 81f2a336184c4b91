"""Weights and an optimizer's state, on the device."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from nndsl.backends.cuda.codegen.ir import BLOCK, ONE, REALS, THREAD, ZERO, CudaKernel, call
from nndsl.backends.cuda.codegen.writer import KernelWriter
from nndsl.backends.cuda.driver.device import Arena, Buffer, Device
from nndsl.tensor.program import Array, Type


class CudaStore:
    """Row-major matrices in one allocation, so that a snapshot is one copy. `version` counts changes."""

    def __init__(self, device: Device, variables: Mapping[str, Type], dtype: np.dtype[Any]) -> None:
        self._device = device
        self._shapes = {name: (type_.positions, type_.channels) for name, type_ in variables.items()}
        self._dtype = dtype
        self.version = 0
        arena = Arena()
        offsets = {name: arena.take(type_.size * dtype.itemsize) for name, type_ in variables.items()}
        with device:
            self._all = device.zeros(arena.size)
        self.addresses = {name: self._all.address + offset for name, offset in offsets.items()}

    def read(self, name: str) -> Array:
        with self._device:
            return self._device.fetched(self.addresses[name], self._shapes[name], self._dtype)

    def write(self, name: str, values: Array) -> None:
        ordered = np.ascontiguousarray(np.broadcast_to(values, self._shapes[name]), self._dtype)
        with self._device:
            self._device.upload(self.addresses[name], ordered)
            self._device.wait()
            self.version += 1

    def is_finite(self) -> bool:
        device = self._device
        itemsize = self._dtype.itemsize
        threads = device.properties.threads
        count = self._all.size // itemsize
        blocks = min(4 * device.properties.sms, count // threads + 1)  # a few for each SM keep the memory busy
        starts = ((address - device.base) // itemsize for address in (self._all.address, device.mapped_address))
        words = np.array([device.base, device.base, count, blocks * threads, *starts], np.int64)
        pointers = words.ctypes.data + np.arange(len(words)) * words.itemsize
        flag = device.mapped[:itemsize].view(self._dtype)
        with device:
            flag[0] = 0
            device.launcher(_finite_check(threads, self._dtype.name), blocks, pointers.ctypes.data)()
            device.wait()
            return not flag[0]

    def snapshot(self, unused: Buffer | None = None) -> Buffer:
        with self._device:
            copy = unused or self._device.allocate(self._all.size)
            self._device.copy(copy.address, self._all.address, copy.size)
        return copy

    def restore(self, snapshot: Buffer) -> None:
        with self._device:
            self._device.copy(self._all.address, snapshot.address, snapshot.size)
            self.version += 1


@cache
def _finite_check(threads: int, dtype: str) -> CudaKernel:
    """A grid-stride loop that sets a flag at any infinity or NaN. Its parameters are in the order of their use."""
    w = KernelWriter(threads, dtype)
    count, stride, values, flag = (w.argument("word", number) for number in range(4))
    with w.loop(count, BLOCK * threads + THREAD, stride) as i, w.when(call("!=", REALS[values + i] * ZERO, ZERO)):
        w.assign(REALS[flag], ONE)
    return w.finish()[0]
