"""Times one workload in each library."""

import importlib
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.workloads import Workload

LIBRARIES = ("nndsl", "pytorch")
TOLERANCE = 1e-4
ROUNDS = 2


def median_seconds(work: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(library: str, threads: int, workload: Workload, seconds: float) -> tuple[float, Any]:
    contestant = importlib.import_module(f"benchmarks.with_{library}").prepare(workload, threads)
    median_seconds(contestant.work, seconds / 4)
    return median_seconds(contestant.work, seconds), contestant.answer


def best_times(workload: Workload, seconds: float) -> dict[str, float]:
    """Each library's best of one thread and all. Each try has a process to itself, since idle pools spin."""
    best, answers = dict.fromkeys(LIBRARIES, float("inf")), []
    for _ in range(ROUNDS):
        for threads in sorted({1, os.cpu_count() or 1}):
            for library in LIBRARIES:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    taken, answer = process.submit(measure, library, threads, workload, seconds).result()
                best[library] = min(best[library], taken)
                answers.append(answer)
    for answer in answers:
        np.testing.assert_allclose(answer, answers[0], TOLERANCE, TOLERANCE, err_msg=f"{workload}: the results differ")
    return best
