"""Rolls diverged training back. Steps are deterministic, so a rare snapshot and a replay log reach any of them."""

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

SECONDS_BETWEEN_SNAPSHOTS = 0.5  # bounds the time of a replay
SECONDS_FOR_A_SNAPSHOT = 0.01  # snapshots that take longer are made that much rarer
BYTES_IN_A_SEGMENT = 2**24  # bounds the data that is kept alive only for a replay
Steps = Callable[[int], Array]  # runs the first so many of some training steps, and gives their losses


@dataclass
class _Segment:
    """A snapshot of the stores, and the calls since. It `ends` at that time, or once it has `held` too much data."""

    snapshots: list[Any]
    ends: float
    held: int = 0
    runs: list[tuple[Steps, int]] = field(default_factory=list)


class UndoLog:
    """Keeps the last two segments. A new one begins only while the weights, the first of `stores`, are finite.

    `spare` passes the first snapshots' memory on to the next log, since page faults cost more than the copy does.
    """

    def __init__(self, stores: Sequence[Store], spare: list[Any]) -> None:
        self._stores = stores
        self._spare = spare
        self._segments: deque[_Segment] = deque()
        self.has_diverged = False

    def hold(self, size: int) -> None:
        """Notes that the coming steps' data, of so many bytes, is kept alive only by this log."""
        if self._segments:
            segment = self._segments[-1]
            segment.held += size
            segment.ends = 0 if segment.held > BYTES_IN_A_SEGMENT else segment.ends

    def run(self, steps: Steps, count: int) -> Array:
        if not self._segments:
            self._begin_segment()
        self._segments[-1].runs.append((steps, count))
        losses = steps(count)
        if time.monotonic() > self._segments[-1].ends and np.isfinite(losses).all():
            self.has_diverged = not self._stores[0].is_finite()
            if not self.has_diverged:
                self._begin_segment()
        return losses

    def undo(self, count: int) -> int:
        """Goes back that many steps, and on to the last finite state; tells how many steps that was.

        `count` is at most one more than the last run had. A table's row or a running value can be spoiled long
        before a loss shows it.
        """
        done = sum(size for segment in self._segments for _, size in segment.runs)
        kept = max(0, done - count)
        if self._replay_diverges(kept):
            kept = max(0, bisect.bisect_left(range(kept), True, key=self._replay_diverges) - 1)
            self._replay_diverges(kept)
        return done - kept

    def _replay_diverges(self, count: int) -> bool:
        """Restores the oldest snapshot, replays so many steps, and tells whether a weight is then not finite."""
        for store, snapshot in zip(self._stores, self._segments[0].snapshots, strict=True):
            store.restore(snapshot)
        for steps, size in (run for segment in self._segments for run in segment.runs):
            if count > 0:
                steps(min(size, count))
            count -= size
        return not self._stores[0].is_finite()

    def _begin_segment(self) -> None:
        began = time.monotonic()
        unused = [] if self._segments else self._spare
        if len(self._segments) == 2:
            unused = self._segments.popleft().snapshots
        snapshots = [store.snapshot(old) for store, old in zip_longest(self._stores, unused)]
        self._spare[:] = self._spare or snapshots
        slow_copies = max(1, (time.monotonic() - began) / SECONDS_FOR_A_SNAPSHOT)
        self._segments.append(_Segment(snapshots, began + SECONDS_BETWEEN_SNAPSHOTS * slow_copies))
