"""Finds out, by the clock, whether a job of middling size is faster on one thread or on all. Both give the same bits.

No estimate could say: it turns on how far apart the cores are, on their other work, and on the pauses between calls.
"""

import statistics
from collections.abc import Callable
from functools import cache
from time import perf_counter

from nndsl.backends.cpu.jobs import Job
from nndsl.schedule.costs import CYCLES_SURELY_WORTH_THREADS, CYCLES_WORTH_THREADS

RUNS_BEFORE_A_CONTEST, TRIALS, RUNS_IN_A_TRIAL = 16, 5, 4
RESTS_PER_CONTEST = 20
SHORTEST_REST, LONGEST_REST = 0.01, 1.0


class Contest:
    """`job` is to serve the next `rest` runs. Callers may race: that can only spoil a verdict."""

    def __init__(self, write: Callable[[int], Job], cycles: float, threads: int) -> None:
        self._write, self._threads = cache(write), threads
        self.job = self._write(threads if cycles >= 3 * CYCLES_WORTH_THREADS else 1)
        self.is_open = threads > 1 and CYCLES_WORTH_THREADS <= cycles < CYCLES_SURELY_WORTH_THREADS
        self.rest = RUNS_BEFORE_A_CONTEST if self.is_open else 2**62
        self._times: list[float] = []
        self._seconds_of_rest = SHORTEST_REST

    def run(self, launch: Callable[[Job, int, int], object], count: int) -> None:
        """`launch(job, first, count)` makes some of the runs."""
        done = 0
        while done < count:
            if (size := min(self.rest, count - done)) > 0:
                self.rest -= size
                launch(self.job, done, size)
            else:
                size, times = min(RUNS_IN_A_TRIAL, count - done), self._times
                job, start = self._write(1 if len(times) < TRIALS else self._threads), perf_counter()
                launch(job, done, size)
                times.append((perf_counter() - start) / size)
                if len(times) >= 2 * TRIALS:
                    self._decide(times)
            done += size

    def _decide(self, times: list[float]) -> None:
        """A verdict that stands is questioned less and less often."""
        alone, together = statistics.median(times[:TRIALS]), statistics.median(times[TRIALS:])
        winner = self._write(1 if alone <= together else self._threads)
        self._seconds_of_rest = min(LONGEST_REST, 2 * self._seconds_of_rest) if winner is self.job else SHORTEST_REST
        self.rest = max(RESTS_PER_CONTEST * TRIALS, int(self._seconds_of_rest / max(1e-7, min(alone, together))))
        self.job, self._times = winner, []
