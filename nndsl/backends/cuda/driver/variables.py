"""Weights and an optimizer's state, on the device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nndsl.backends.cuda.codegen.source import CudaKernel
from nndsl.backends.cuda.driver.device import Buffer, Device
from nndsl.passes.layout import round_up
from nndsl.tensor.program import Array, Type

ALIGNMENT = 128
ANY_NOT_FINITE = """def kernel(block, thread, near, f, n, a0, a1, a2, a3):
    for v0 in counting(block * {} + thread, a2, a3, 1):
        if f[a0 + v0] * zero != zero:
            f[a1] = one
"""


class Variables:
    """Matrices in C order, in one allocation. `version` counts changes."""

    def __init__(self, device: Device, variables: Mapping[str, Type], dtype: np.dtype[Any]) -> None:
        self._device, self._types, self._dtype = device, variables, dtype
        self.version = 0
        starts = np.cumsum([0, *(round_up(type_.size * dtype.itemsize, ALIGNMENT) for type_ in variables.values())])
        with device:
            self._all = device.zeros(int(starts[-1]))
        self.addresses = {name: self._all.address + int(start) for name, start in zip(variables, starts, strict=False)}

    def read(self, name: str) -> Array:
        return self._fetched(self._types[name][2:], self.addresses[name])

    def write(self, name: str, values: Array) -> None:
        ordered = np.ascontiguousarray(np.broadcast_to(values, self._types[name][2:]), self._dtype)
        with self._device:
            self._device.upload(self.addresses[name], ordered)
            self._device.wait()
            self.version += 1

    def is_finite(self) -> bool:
        device, item = self._device, self._dtype.itemsize
        threads, count = device.geometry.threads, self._all.size // item
        blocks, flag = (
            min(4 * device.geometry.processors, count // threads + 1),
            device.mailbox[:item].view(self._dtype),
        )
        starts = ((address - device.anchor) // item for address in (self._all.address, device.mailbox_address))
        words = np.array([device.anchor, device.anchor, *starts, count, blocks * threads], np.int64)
        pointers = words.ctypes.data + np.arange(len(words)) * words.itemsize
        with device:
            flag[0] = 0
            device.launcher(
                CudaKernel(ANY_NOT_FINITE.format(threads), self._dtype.name, threads), blocks, pointers.ctypes.data
            )()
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

    def _fetched(self, shape: tuple[int, ...], address: int) -> Array:
        values = np.empty(shape, self._dtype)
        with self._device:
            self._device.download(values, address)
        return values
