"""What the back end asks of a GPU, or of the simulator that stands in for one. Addresses and sizes count bytes."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from typing_extensions import Self

from nndsl.backends.cuda.codegen.source import CudaKernel, Geometry
from nndsl.tensor.program import Array

Work = Callable[[], object]
MAILBOX_BYTES, SPARE_BYTES, MOST_SPARE_SIZES = 2**18, 2**28, 256


class Buffer:
    """Device memory, which goes back once nothing holds this. If it `is_lent`, another library may be using it."""

    __slots__ = "_released", "address", "is_lent", "size"

    def __init__(self, address: int, size: int, released: list[tuple[int, int, bool]]) -> None:
        self.address, self.size, self._released = address, size, released
        self.is_lent = False

    def __del__(self) -> None:
        """Python may collect garbage on any thread and at any moment, so the rest waits for the next allocation."""
        self._released.append((self.address, self.size, self.is_lent))


class Device(ABC):
    """Use it within `with`, which admits one thread at a time. Work runs in order, and `download` waits for it.

    Kernels get the pointer `anchor`, and reach all other memory by its distance from there. The `mailbox` is memory of
    the host's that they reach too, at `mailbox_address`.
    """

    geometry = Geometry()
    anchor: int
    mailbox: Array
    mailbox_address: int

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
        """It may hold anything. The driver is slow to give memory and take it back, so some is kept to serve again."""
        while self._released:
            address, freed, is_lent = self._released.pop()
            if is_lent:
                self._wait_for_everyone()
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
        """`parameters` is the host address of a pointer for each one. They are read at each launch."""

    def recorded(self, work: Work) -> Work:
        """Its launches, with the parameters that they have now, as one."""
        raise NotImplementedError

    def _wait_for_everyone(self) -> None:
        self.wait()

    @abstractmethod
    def _allocate(self, size: int) -> int: ...

    @abstractmethod
    def _free(self, address: int) -> None: ...

    @abstractmethod
    def _load(self, kernel: CudaKernel) -> Any: ...
