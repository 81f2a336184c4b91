"""What the back end asks of a GPU, or of the simulator that stands in for one. Addresses and sizes count bytes."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import Self

from nndsl.backends.cuda.codegen.ir import CudaKernel
from nndsl.backends.cuda.codegen.writer import DeviceProperties
from nndsl.passes.layout import round_up
from nndsl.tensor.program import Array

Work = Callable[[], object]
ALIGNMENT = 128  # a cache line, so that a warp's coalesced access takes the fewest transactions
MAPPED_BYTES = 2**18  # pinned for good, so it is only for small inputs and outputs
SPARE_BYTES = 2**28  # these two bound the allocator's cache, which other libraries cannot use
MOST_SPARE_SIZES = 256


@dataclass
class Arena:
    """A bump allocator of aligned offsets, which lays arrays out in one buffer."""

    size: int = 0

    def take(self, size: int) -> int:
        offset = self.size
        self.size += round_up(size, ALIGNMENT)
        return offset


@dataclass(eq=False, slots=True)
class Buffer:
    """Device memory, which goes back once nothing holds this."""

    address: int
    size: int
    _released: list[tuple[int, int, bool]]
    is_exported: bool = False  # another library's stream may then be using it

    def __del__(self) -> None:
        """Python may collect garbage on any thread and at any moment, so the rest waits for the next allocation."""
        self._released.append((self.address, self.size, self.is_exported))


class Device(ABC):
    """Use it within `with`, which admits one thread at a time. Work runs on one stream, and `download` waits for it."""

    properties = DeviceProperties()
    base: int  # the pointer that kernels get; they reach all memory by its distance from there
    mapped: Array  # zero-copy memory: pinned on the host, and mapped for kernels at `mapped_address`
    mapped_address: int

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._functions: dict[CudaKernel, Any] = {}
        self._released: list[tuple[int, int, bool]] = []
        self._spare: dict[int, list[int]] = defaultdict(list)
        self._spare_bytes = 0

    def __enter__(self) -> Self:
        self._lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def allocate(self, size: int) -> Buffer:
        """Uninitialized memory from a caching allocator, with a free list for each size, since the driver's is slow."""
        while self._released:
            address, freed, is_exported = self._released.pop()
            if is_exported:
                self._wait_for_all_streams()
            self._spare[freed].append(address)
            self._spare_bytes += freed
        kept = self._spare[size].pop() if self._spare[size] else None
        self._spare_bytes -= size if kept else 0
        if self._spare_bytes + (0 if kept else size) > SPARE_BYTES or len(self._spare) > MOST_SPARE_SIZES:
            self.wait()
            while self._spare:
                for address in self._spare.popitem()[1]:
                    self._free(address)
            self._spare_bytes = 0
        return Buffer(kept or self._allocate(max(size, 1)), size, self._released)

    def holding(self, values: Array) -> Buffer:
        buffer = self.allocate(values.nbytes)
        self.upload(buffer.address, values)
        self.wait()
        return buffer

    def fetched(self, address: int, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        values = np.empty(shape, dtype)
        self.download(values, address)
        return values

    def zeros(self, size: int) -> Buffer:
        buffer = self.allocate(size)
        self.clear(buffer.address, size)
        return buffer

    def function(self, kernel: CudaKernel) -> Any:
        if kernel not in self._functions:
            self._functions[kernel] = self._load(kernel)
        return self._functions[kernel]

    @abstractmethod
    def upload(self, address: int, values: Array) -> None:
        """`values` are C-ordered, and must not change before the next wait."""

    @abstractmethod
    def download(self, values: Array, address: int) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def clear(self, address: int, size: int) -> None: ...

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def launcher(self, kernel: CudaKernel, blocks: int, parameters: int) -> Work:
        """`parameters` is the address of `cuLaunchKernel`'s array of pointers, which is read anew at each launch."""

    def capture(self, work: Work) -> Work:
        """Captures its launches as a CUDA graph, with the arguments that they have now, and gives what replays it."""
        raise NotImplementedError

    def _wait_for_all_streams(self) -> None:
        self.wait()

    @abstractmethod
    def _allocate(self, size: int) -> int: ...

    @abstractmethod
    def _free(self, address: int) -> None: ...

    @abstractmethod
    def _load(self, kernel: CudaKernel) -> Any: ...
