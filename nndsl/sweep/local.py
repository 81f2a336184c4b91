"""Runs trials in processes on this machine. A worker's death breaks its whole pool, so each is a loky pool of one."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from functools import partial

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
        # Workers inherit this signal mask. If Ctrl-C killed them, the sweep would take that for a crash.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            running[pools[slot].submit(attempt, config, params)] = slot, params, tries
        except BrokenProcessPool:
            pools[slot] = new_pool()
            submit(slot, params, tries)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        for slot in range(count):
            submit(slot, waiting.popleft(), 1)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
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


def _start_worker(parent: int) -> None:
    """Silences the worker, and ends it with its parent even within a trial, so that a killed sweep leaves none."""

    def watch_parent() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os._exit(0)

    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    threading.Thread(target=watch_parent, daemon=True).start()
