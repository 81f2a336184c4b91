"""Runs trials in processes on this machine. A worker's death breaks its whole pool, so each is a loky pool of one."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager, suppress
from functools import partial

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from nndsl.sweep.trials import Params, SweepConfig, TrialOutcome, attempt, lost_trial

TRIES = 2  # for a trial whose worker dies
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
POLL_SECONDS = 0.2


def outcomes(config: SweepConfig, trials: Sequence[Params], count: int) -> Generator[TrialOutcome, None, None]:
    """Yields each trial as it ends, from `count` workers. Closing the generator kills them."""
    limits = dict.fromkeys(THREAD_LIMITS, str(config.threads))
    new_pool = partial(ProcessPoolExecutor, 1, initializer=_start_worker, initargs=[os.getpid()], env=limits)
    pools = [new_pool() for _ in range(count)]
    waiting = deque(trials)
    running = {}

    def submit(slot: int, params: Params, tries: int) -> None:
        try:
            with _interrupts_blocked():
                running[pools[slot].submit(attempt, config, params)] = slot, params, tries
        except BrokenProcessPool:
            pools[slot] = new_pool()
            submit(slot, params, tries)

    try:
        for slot in range(count):
            submit(slot, waiting.popleft(), 1)
        while running:
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:  # on Windows, Ctrl-C ends no wait
                slot, params, tries = running.pop(future)
                has_died = isinstance(future.exception(), BrokenProcessPool)
                if has_died and tries < TRIES:
                    submit(slot, params, tries + 1)
                    continue
                if waiting:
                    submit(slot, waiting.popleft(), 1)
                yield lost_trial(params) if has_died else future.result()
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """Workers inherit this signal mask. If Ctrl-C killed them, the sweep would take that for a crash.

    Windows has no masks, so there a worker ignores Ctrl-C only once it has started.
    """
    if sys.platform == "win32":
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_worker(parent: int) -> None:
    """Silences the worker, and ends it with its parent even within a trial, so that a killed sweep leaves none."""

    def watch_parent() -> None:
        with suppress(psutil.NoSuchProcess):  # `os.getppid` would not do: on Windows an orphan's never changes
            sweep = psutil.Process(parent)
            while sweep.is_running() and sweep.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    threading.Thread(target=watch_parent, daemon=True).start()
