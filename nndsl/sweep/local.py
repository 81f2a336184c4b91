"""Runs trials in processes on this machine. Each has pipes of its own, so that its death touches no other."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

from nndsl.sweep.grid import Params
from nndsl.sweep.job import Job, Outcome, attempt, lost

TRIES = 2
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from nndsl.sweep.local import serve; serve()"


def outcomes(job: Job, trials: Sequence[Params], count: int) -> Generator[Outcome, None, None]:
    """As they come, from `count` workers. Closing it ends them."""
    pickled, idle = pickle.dumps(job, pickle.HIGHEST_PROTOCOL), queue.SimpleQueue[_Worker]()
    workers = [_Worker(pickled, job.threads) for _ in range(count)]
    for worker in workers:
        idle.put(worker)

    def run(params: Params) -> Outcome:
        worker = idle.get()
        try:
            return worker.run(params)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(count)
    try:
        for future in as_completed(pool.submit(run, params) for params in trials):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.dismiss()
        pool.shutdown()
        for worker in workers:
            worker.clear_away()


class _Worker:
    """A process, which starts when it is needed, and again if it has died."""

    def __init__(self, job: bytes, threads: int) -> None:
        self._job, self._limits = job, dict.fromkeys(THREAD_LIMITS, str(threads))
        self._process: subprocess.Popen[bytes] | None = None
        self._is_dismissed, self._lock = False, threading.Lock()

    def run(self, params: Params) -> Outcome:
        for _ in range(TRIES):
            with self._lock:
                if self._is_dismissed:
                    break
                is_new = self._process is None
                process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            try:
                process.stdin.writelines([self._job] * is_new + [pickle.dumps(params)])
                process.stdin.flush()
                outcome: Outcome = pickle.load(process.stdout)
                return outcome
            except (OSError, EOFError, pickle.UnpicklingError):
                self.clear_away()
        return lost(params)

    def dismiss(self) -> None:
        with self._lock:
            self._is_dismissed = True
            if self._process:
                self._process.kill()

    def clear_away(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | self._limits,
            start_new_session=True,  # Ctrl-C is for the sweep, which would take a worker's death for an accident
        )


def serve() -> None:
    """The worker's side. It ends when its pipe closes, even within a trial, so a killed sweep leaves none running."""
    answers, requests = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[Params]()
    os.dup2(2, 1)
    job = pickle.load(sys.stdin.buffer)

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        pickle.dump(attempt(job, requests.get()), answers)
        answers.flush()
