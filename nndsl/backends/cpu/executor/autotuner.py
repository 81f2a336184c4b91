"""Finds out, by the clock, whether a job of middling size is faster on one thread or on all. Both give the same bits.

No cost model could say: it turns on how far apart the cores are, on their other work, and on the pauses between calls.
The trials are real calls, so none is wasted, and they recur with exponential back-off.
"""

import statistics
from collections.abc import Callable
from functools import cache
from time import perf_counter

from nndsl.backends.cpu.jobs.job import CpuJob
from nndsl.schedule.costs import CYCLES_SURELY_WORTH_THREADS, CYCLES_WORTH_THREADS

RUNS_BEFORE_TUNING = 16
"""A job that runs only a few times is not worth a second set of tables."""
RUNS_IN_A_TRIAL = 4
# Each side is timed at least so often and so long. Half of that is warm-up.
FEWEST_TRIALS = 5
SECONDS_OF_TRIALS = 5e-4
# Between two tunings, in runs and in seconds, so that trials of the slower side stay a small part of all runs.
FEWEST_RUNS_BETWEEN = 200
SHORTEST_INTERVAL = 0.02
LONGEST_INTERVAL = 1.0


class Autotuner:
    """`job` serves the next `runs_left` runs, and then trials begin. Callers may race, which only spoils a choice."""

    def __init__(self, write: Callable[[int], CpuJob], cycles: float, threads: int) -> None:
        self._write = cache(write)
        self._threads = threads
        self.job = self._write(threads if cycles >= 3 * CYCLES_WORTH_THREADS else 1)
        self.is_tuning = threads > 1 and CYCLES_WORTH_THREADS <= cycles < CYCLES_SURELY_WORTH_THREADS
        self.runs_left = RUNS_BEFORE_TUNING if self.is_tuning else 2**62
        self._times: list[float] = []
        self._alone: float | None = None  # the seconds of a run on one thread, while all threads are on trial
        self._interval = SHORTEST_INTERVAL

    def run(self, launch: Callable[[CpuJob, int, int], object], count: int) -> None:
        """`launch(job, first, count)` makes some of the runs."""
        done = 0
        while done < count:
            if (size := min(self.runs_left, count - done)) > 0:
                self.runs_left -= size
                launch(self.job, done, size)
            else:
                size = min(RUNS_IN_A_TRIAL, count - done)
                job = self._write(1 if self._alone is None else self._threads)
                start = perf_counter()
                launch(job, done, size)
                self._record(perf_counter() - start, size)
            done += size

    def _record(self, seconds: float, runs: int) -> None:
        """The first half of the trials gives workers time to wake, and weights time to reach their caches."""
        times = self._times
        alone = self._alone
        times.append(seconds / runs)
        if len(times) < FEWEST_TRIALS or sum(times) * runs < SECONDS_OF_TRIALS:
            return
        usual = statistics.median(times[len(times) // 2 :])
        self._times = []
        self._alone = usual if alone is None else None
        if alone is not None:
            self._decide(self._write(1 if alone <= usual else self._threads), min(alone, usual))

    def _decide(self, winner: CpuJob, seconds_per_run: float) -> None:
        """Doubles the interval if the choice stands."""
        self._interval = min(LONGEST_INTERVAL, 2 * self._interval) if winner is self.job else SHORTEST_INTERVAL
        self.job = winner
        self.runs_left = max(FEWEST_RUNS_BETWEEN, int(self._interval / seconds_per_run))
