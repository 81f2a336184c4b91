"""Undoes training steps. Steps are deterministic, so a rare snapshot and a list of what ran since are enough."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nndsl.backends.base import Store
from nndsl.tensor.program import Array

SECONDS_BETWEEN_SNAPSHOTS = 0.5

Steps = Callable[[int], Array]
"""Runs the first so many of some training steps, and gives their losses."""


@dataclass
class _Chapter:
    snapshots: list[Any]
    began: float
    runs: list[tuple[Steps, int]] = field(default_factory=list)


class Journal:
    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores
        self._chapters: deque[_Chapter] = deque(maxlen=2)

    def run(self, steps: Steps, count: int) -> Array:
        if not self._chapters or time.monotonic() - self._chapters[-1].began > SECONDS_BETWEEN_SNAPSHOTS:
            self._chapters.append(_Chapter([store.snapshot() for store in self._stores], time.monotonic()))
        self._chapters[-1].runs.append((steps, count))
        return steps(count)

    def undo(self, count: int) -> int:
        """Goes back that many steps, at most one more than the last run had, and tells how many there were to undo."""
        runs = [run for chapter in self._chapters for run in chapter.runs]
        for store, snapshot in zip(self._stores, self._chapters[0].snapshots, strict=True):
            store.restore(snapshot)
        done = sum(size for _, size in runs)
        left = done - count
        for steps, size in runs:
            if left > 0:
                steps(min(size, left))
            left -= size
        return min(count, done)
