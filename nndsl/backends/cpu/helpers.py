"""The one launcher of threads: Python threads that serve a board in native code, and sleep when it is quiet."""

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from nndsl.backends.cpu.arena import address, aligned
from nndsl.backends.cpu.cache import address_of
from nndsl.backends.cpu.kernels import Kernel
from nndsl.backends.cpu.machine import Machine
from nndsl.backends.cpu.records import CACHE_LINE, Board

_pools: dict[tuple[int, bool], "Helpers"] = {}


def usable_cores() -> int:
    """The least of the machine's cores, the process's affinity and a container's CPU quota (cgroup v1 or v2)."""
    from loky import cpu_count

    return int(cpu_count())


def helpers_for(threads: int, machine: Machine) -> "Helpers":
    """Models with the same thread count share them. While one call has them, another runs on its own thread."""
    key = threads, machine.checked
    return _pools.get(key) or _pools.setdefault(key, Helpers(threads - 1, machine))


class Helpers:
    def __init__(self, count: int, machine: Machine) -> None:
        self._count = count
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(address_of(Kernel("serve", machine)))
        self._board = aligned(len(Board._fields) * CACHE_LINE).view(np.int64).reshape(len(Board._fields), -1)
        self._address = address(self._board)
        self.start_over()

    def start_over(self) -> None:
        """Also for the child of a fork, which has the board but none of the threads."""
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self._board[:] = 0
        self._board[Board._fields.index("yield_function"), 0] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self._serving: list[threading.Lock] = []
        self._alarms: list[Callable[[], None]] = [partial(self._start, number + 1) for number in range(self._count)]

    def awake_board(self) -> int:
        while self._alarms:
            with suppress(IndexError):  # another caller woke the last one
                self._alarms.pop()()
        return self._address

    def stop(self) -> None:
        """Native code must not still be running when the interpreter frees it."""
        self._board[Board._fields.index("stopping"), 0] = 1
        for serving in self._serving:
            serving.acquire()

    def _start(self, number: int) -> None:
        self._serving.append(serving := threading.Lock())
        with suppress(RuntimeError):  # where no thread can be had, the caller does all the work
            threading.Thread(target=self._help, args=(number, serving), name="nndsl", daemon=True).start()

    def _help(self, number: int, serving: threading.Lock) -> None:
        alarm = threading.Lock()
        while alarm.acquire():
            with serving:
                self._serve(self._address, number)
            self._alarms.append(alarm.release)


def _for_all(action: Callable[[Helpers], None]) -> None:
    for pool in list(_pools.values()):
        action(pool)


atexit.register(_for_all, Helpers.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _for_all(Helpers.start_over))
