"""The thread pool: Python threads that spin on a work queue in native code, and sleep on a lock when it is quiet."""

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from nndsl.backends.cpu.codegen.records import CACHE_LINE, address, aligned
from nndsl.backends.cpu.jit import address_of
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.kernels.runner import WorkQueue
from nndsl.backends.cpu.target import Target

_pools: dict[tuple[int, bool], "ThreadPool"] = {}


def usable_cores() -> int:
    """The least of the machine's cores, the process's affinity and a container's CPU quota (cgroup v1 or v2)."""
    from loky import cpu_count

    return int(cpu_count())


def thread_pool(threads: int, target: Target) -> "ThreadPool":
    """Models with the same thread count share a pool. While one call has it, another runs on its own thread."""
    key = threads, target.checked
    return _pools.get(key) or _pools.setdefault(key, ThreadPool(threads - 1, target))


class ThreadPool:
    def __init__(self, count: int, target: Target) -> None:
        self._count = count
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(address_of(Kernel("serve", target)))
        self._queue = aligned(len(WorkQueue._fields) * CACHE_LINE).view(np.int64).reshape(len(WorkQueue._fields), -1)
        self._address = address(self._queue)
        self.reset()

    def reset(self) -> None:
        """Leaves the pool with no threads yet. So it also serves the child of a fork, which inherits none."""
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self._queue[:] = 0
        self._queue[WorkQueue._fields.index("yield_function"), 0] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self._serving: list[threading.Lock] = []
        self._wakers: list[Callable[[], None]] = [partial(self._start, number + 1) for number in range(self._count)]

    def awake_queue(self) -> int:
        """Starts or wakes every worker, and gives the address of the queue."""
        while self._wakers:
            with suppress(IndexError):  # another caller woke the last one
                self._wakers.pop()()
        return self._address

    def stop(self) -> None:
        """Native code must not still be running when the interpreter frees it."""
        self._queue[WorkQueue._fields.index("stopping"), 0] = 1
        for serving in self._serving:
            serving.acquire()

    def _start(self, number: int) -> None:
        self._serving.append(serving := threading.Lock())
        with suppress(RuntimeError):  # where no thread can be had, the caller does all the work
            threading.Thread(target=self._work, args=(number, serving), name="nndsl", daemon=True).start()

    def _work(self, number: int, serving: threading.Lock) -> None:
        waker = threading.Lock()
        while waker.acquire():
            with serving:
                self._serve(self._address, number)
            self._wakers.append(waker.release)


def _for_all(action: Callable[[ThreadPool], None]) -> None:
    for pool in list(_pools.values()):
        action(pool)


atexit.register(_for_all, ThreadPool.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _for_all(ThreadPool.reset))
