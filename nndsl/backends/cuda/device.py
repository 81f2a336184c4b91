"""What the back end asks of a GPU, or of the simulator that stands in for one. Addresses and sizes count bytes."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import Self

from nndsl.backends.cuda.source import Geometry, Kernel
from nndsl.tensor.program import Array

Work = Callable[[], object]


class Buffer:
    """Device memory, which goes back once nothing holds this."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size


class Device(ABC):
    """Use it within `with`, which admits one thread at a time. Work runs in order, and `download` waits for it.

    Kernels get the pointer `anchor`, and reach all other memory by its distance from there.
    """

    geometry = Geometry()
    anchor: int

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._functions: dict[Kernel, Any] = {}
        self._garbage: list[Work] = []

    def __enter__(self) -> Self:
        self._lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def allocate(self, size: int) -> Buffer:
        """It may hold anything."""
        self._sweep()
        buffer = Buffer(self._allocate(max(size, 1)), size)
        address = buffer.address
        self.when_unused(buffer, lambda: self._free(address))
        return buffer

    def holding(self, values: Array) -> Buffer:
        buffer = self.allocate(values.nbytes)
        self.upload(buffer.address, values)
        self.wait()
        return buffer

    def zeros(self, size: int) -> Buffer:
        buffer = self.allocate(size)
        self.clear(buffer.address, size)
        return buffer

    def function(self, kernel: Kernel) -> Any:
        if kernel not in self._functions:
            self._functions[kernel] = self._load(kernel)
        return self._functions[kernel]

    def when_unused(self, holder: object, release: Work) -> None:
        """Python may collect garbage on any thread and at any moment, so the release waits for the next allocation."""
        weakref.finalize(holder, self._garbage.append, release)

    def _sweep(self) -> None:
        if self._garbage:
            self.wait()
        while self._garbage:
            self._garbage.pop()()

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
    def launcher(self, kernel: Kernel, blocks: int, parameters: int) -> Work:
        """`parameters` is the host address of a pointer for each one. They are read at each launch."""

    def recorded(self, work: Sequence[Work]) -> Work:
        """The launches, with the parameters that they have now, as one."""
        raise NotImplementedError

    @abstractmethod
    def _allocate(self, size: int) -> int: ...

    @abstractmethod
    def _free(self, address: int) -> None: ...

    @abstractmethod
    def _load(self, kernel: Kernel) -> Any: ...
