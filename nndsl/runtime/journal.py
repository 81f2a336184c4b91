"""Undoes training steps. Steps are deterministic, so a rare snapshot and a list of what ran since are enough."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from nndsl.backends.base import Store
from nndsl.tensor.program import Array

SECONDS_BETWEEN_SNAPSHOTS = 0.5
SECONDS_FOR_A_SNAPSHOT = 0.01
"""Snapshots that take longer are made that much rarer."""

Steps = Callable[[int], Array]
"""Runs the first so many of some training steps, and gives their losses."""


@dataclass
class _Chapter:
    snapshots: list[Any]
    ends: float
    runs: list[tuple[Steps, int]] = field(default_factory=list)


class Journal:
    """`spare` keeps the first snapshots' memory for the next journal: fresh memory costs more than the copy does."""

    def __init__(self, stores: Sequence[Store], spare: list[Any]) -> None:
        self._stores, self._spare = stores, spare
        self._chapters: deque[_Chapter] = deque()

    def run(self, steps: Steps, count: int) -> Array:
        if not self._chapters or time.monotonic() > self._chapters[-1].ends:
            self._begin_chapter()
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

    def _begin_chapter(self) -> None:
        began = time.monotonic()
        unused = [] if self._chapters else self._spare
        if len(self._chapters) == 2:
            unused = self._chapters.popleft().snapshots
        snapshots = [store.snapshot(old) for store, old in zip_longest(self._stores, unused)]
        self._spare[:] = self._spare or snapshots
        slow_copies = max(1, (time.monotonic() - began) / SECONDS_FOR_A_SNAPSHOT)
        self._chapters.append(_Chapter(snapshots, began + SECONDS_BETWEEN_SNAPSHOTS * slow_copies))
