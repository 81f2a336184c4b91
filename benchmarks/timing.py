"""Times workloads side by side.

Each library has a process for one thread and one for all. Idle pools spin, so only the one being timed is awake.
"""

import gc
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from typing_extensions import Self

from benchmarks.imported import OnnxWorkload
from benchmarks.specialists import SpecialistWorkload
from benchmarks.workloads import Workload

ROUNDS = 5  # the libraries take turns, so that a slow spell of the machine hits them all
SHORTEST_SAMPLE = 1e-3  # in seconds: far above the clock's resolution
FLOOR = 0.9
"""The ratio that no row should fall below."""
DROP_FACTOR = 2.5
"""A set-up that is this many times slower than the best of its side is not timed again."""

Work = Workload | SpecialistWorkload | OnnxWorkload


class Time(NamedTuple):
    seconds: float
    library: str
    threads: int


def median_seconds(work: Callable[[], object], seconds: float) -> float:
    """Quick calls are timed many at a time, so that the clock costs nothing."""
    times = []
    count = 1
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(count):
            work()
        if (taken := time.perf_counter() - start) < SHORTEST_SAMPLE:
            count *= 2
        else:
            times.append(taken / count)
    return statistics.median(times)


def _serve(library: str, threads: int, pipe: Connection) -> None:
    from threadpoolctl import threadpool_limits

    library, _, form = library.partition(":")
    if library == "jax" and hasattr(os, "sched_setaffinity"):  # it sizes its pool by the cores that it may use
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    while True:
        match pipe.recv():
            case Workload() as workload, folder:
                workload = replace(workload, form=form)
                runner = importlib.import_module(f"benchmarks.libraries.{library}").prepare(workload, threads, folder)
                gc.collect()
                pipe.send((runner.answer, runner.setup))
            case work, _:
                runner = None  # frees the last model before the next is loaded
                runner = work.prepare(library, threads)
                threadpool_limits(threads)
                pipe.send(runner and (runner.answer, runner.setup))
            case seconds if runner.times_itself:
                end = time.perf_counter() + seconds
                times = [runner.work()]
                while time.perf_counter() < end:
                    times.append(runner.work())
                pipe.send(statistics.median(times))
            case seconds:
                first = median_seconds(runner.work, seconds / 4)  # a warm-up, which a long call does not need
                pipe.send(first if first > seconds else median_seconds(runner.work, seconds))


class Worker:
    """A process for one library and thread count, which is suspended except while it answers."""

    def __init__(self, library: str, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.library = library
        self.threads = threads
        self.setup = ""
        (self._pipe, theirs) = context.Pipe()
        process = context.Process(target=_serve, args=(library, threads, theirs), daemon=True)
        process.start()
        theirs.close()
        self._process = psutil.Process(process.pid)

    def ask(self, request: object) -> Any:
        self._process.resume()
        self._pipe.send(request)
        answer = self._pipe.recv()
        self._process.suspend()
        return answer

    def stop(self) -> None:
        self._process.kill()


class Comparison(ExitStack):
    def __init__(
        self, seconds: float, threads: list[int], without: list[str], rounds: int = ROUNDS, drop: float = DROP_FACTOR
    ) -> None:
        super().__init__()
        self.threads = threads
        self._seconds = seconds
        self._without = without
        self._rounds = rounds
        self._drop = drop
        self._workers: dict[tuple[str, int], Worker] = {}

    def __enter__(self) -> Self:
        self.callback(lambda: [worker.stop() for worker in self._workers.values()])
        return self

    def run(self, work: Work) -> tuple[Time, Time]:
        """nndsl's best time and the fastest peer's, once all their answers agree."""
        answers = self.prepare(work)
        wanted = next(iter(answers.values()))
        for worker, answer in answers.items():
            message = f"{work}: {worker.library} and nndsl give different results"
            np.testing.assert_allclose(answer, wanted, work.tolerance, work.tolerance, err_msg=message)
        best = self.race(list(answers))
        ours, theirs = (min(side, key=best.__getitem__) for side in _sides(list(answers)))
        return Time(best[ours], "nndsl", ours.threads), Time(best[theirs], theirs.library, theirs.threads)

    def prepare(self, work: Work) -> dict[Worker, Any]:
        """The answer of each worker that can do the work, with nndsl's first."""
        # PyTorch goes before the runtimes that read what it exports.
        wanted = (library for library in work.libraries if library.partition(":")[0] not in self._without)
        libraries = ["nndsl", *sorted(wanted, key=lambda library: library != "pytorch")]
        answers = {}
        with tempfile.TemporaryDirectory() as folder:
            for worker in [self._worker(library, threads) for library in libraries for threads in self.threads]:
                if reply := worker.ask((work, Path(folder))):
                    answers[worker], worker.setup = reply
        return answers

    def race(self, workers: list[Worker]) -> dict[Worker, float]:
        """Each one's best time for the work that it has prepared."""
        best = dict.fromkeys(workers, float("inf"))
        sides = _sides(workers)
        for _ in range(self._rounds):
            for side in sides:
                for worker in side:
                    best[worker] = min(best[worker], worker.ask(self._seconds / self._rounds))
                side[:] = [worker for worker in side if best[worker] < self._drop * min(map(best.__getitem__, side))]
        return best

    def _worker(self, library: str, threads: int) -> Worker:
        if (library, threads) not in self._workers:
            self._workers[library, threads] = Worker(library, threads)
        return self._workers[library, threads]


def _sides(workers: list[Worker]) -> list[list[Worker]]:
    return [[worker for worker in workers if (worker.library == "nndsl") == is_ours] for is_ours in (True, False)]


def judged(ratio: float, target: float) -> str:
    """Two cells of a table."""
    return f"{ratio:.2f}x | {target:g}x{', missed' * (ratio < target)}"
