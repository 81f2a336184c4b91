"""Undoes training steps. Steps are deterministic, so a rare snapshot and a list of what ran since are enough."""

import bisect
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

from nndsl.backends.base import Store
from nndsl.tensor.program import Array

SECONDS_BETWEEN_SNAPSHOTS = 0.5
SECONDS_FOR_A_SNAPSHOT = 0.01
"""Snapshots that take longer are made that much rarer."""

BYTES_IN_A_CHAPTER = 2**24
"""Of the data that is kept alive only so that its steps can be run again."""

Steps = Callable[[int], Array]
"""Runs the first so many of some training steps, and gives their losses."""


@dataclass
class _Chapter:
    snapshots: list[Any]
    ends: float
    held: int = 0
    runs: list[tuple[Steps, int]] = field(default_factory=list)


class Journal:
    """Watches the first of `stores`, and never lets go of a snapshot in which that is finite for one in which not.

    `spare` keeps the first snapshots' memory for the next journal: fresh memory costs more than the copy does.
    """

    def __init__(self, stores: Sequence[Store], spare: list[Any]) -> None:
        self._stores, self._spare = stores, spare
        self._chapters: deque[_Chapter] = deque()
        self.is_spoiled = False

    def hold(self, size: int) -> None:
        """The steps to come need this much data, which nothing else will keep."""
        if self._chapters:
            chapter = self._chapters[-1]
            chapter.held += size
            chapter.ends = 0 if chapter.held > BYTES_IN_A_CHAPTER else chapter.ends

    def run(self, steps: Steps, count: int) -> Array:
        if not self._chapters:
            self._begin_chapter()
        self._chapters[-1].runs.append((steps, count))
        losses = steps(count)
        if time.monotonic() > self._chapters[-1].ends and np.isfinite(losses).all():
            self.is_spoiled = not self._stores[0].is_finite()
            if not self.is_spoiled:
                self._begin_chapter()
        return losses

    def undo(self, count: int) -> int:
        """Goes back that many steps, and on to the last finite state; tells how many steps that was.

        `count` is at most one more than the last run had. A table's row or a running value can be spoiled long
        before a loss shows it.
        """
        done = sum(size for chapter in self._chapters for _, size in chapter.runs)
        kept = max(0, done - count)
        if self._is_spoiled_after(kept):
            kept = max(0, bisect.bisect_left(range(kept), True, key=self._is_spoiled_after) - 1)
            self._is_spoiled_after(kept)
        return done - kept

    def _is_spoiled_after(self, count: int) -> bool:
        """Goes to the state after that many steps."""
        for store, snapshot in zip(self._stores, self._chapters[0].snapshots, strict=True):
            store.restore(snapshot)
        for steps, size in (run for chapter in self._chapters for run in chapter.runs):
            if count > 0:
                steps(min(size, count))
            count -= size
        return not self._stores[0].is_finite()

    def _begin_chapter(self) -> None:
        began = time.monotonic()
        unused = [] if self._chapters else self._spare
        if len(self._chapters) == 2:
            unused = self._chapters.popleft().snapshots
        snapshots = [store.snapshot(old) for store, old in zip_longest(self._stores, unused)]
        self._spare[:] = self._spare or snapshots
        slow_copies = max(1, (time.monotonic() - began) / SECONDS_FOR_A_SNAPSHOT)
        self._chapters.append(_Chapter(snapshots, began + SECONDS_BETWEEN_SNAPSHOTS * slow_copies))
