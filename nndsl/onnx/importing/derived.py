"""Constants that a graph derives from a free batch size or length, such as a causal mask or the rows of a table.

Tracing sees them at short trial lengths only, where a window of 100 steps looks like none. So each keeps the way in
which it was computed, and can be computed again for a long sequence.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nndsl.onnx.importing.ir import Unsupported
from nndsl.tensor.program import Array

ENDLESS = 2**24  # a bound from here up means "to the end": exporters write 10**9 and such, and no call has more steps
OTHER_LENGTH = 3  # steps; no trial has so many
SHORTEST_PROBE = 1024  # steps; a mask of this length costs a millisecond
LARGEST_PROBE = 2**27  # steps, or for a mask pairs of steps: a gigabyte of int64


@dataclass(eq=False)
class Derived:
    """`compute` takes the batch size, and the length of every free clock."""

    compute: Callable[[int, int], Array]
    reach: int = 0  # the largest whole number or size among the constants that it was computed from
    needs_probe: bool = False  # it may change its pattern past the trial lengths, as a comparison does
    _last: dict[tuple[int, int], Array] = field(default_factory=dict)

    def at(self, batch: int, length: int) -> Array:
        if (batch, length) not in self._last:
            self._last = {(batch, length): self.compute(batch, length)}
        return self._last[batch, length]

    def differs_from(self, values: Array, batch: int, length: int) -> bool:
        try:
            return not np.array_equal(self.at(batch, length), values)
        except Unsupported:
            return True

    def longest(self, batch: int, axes: Sequence[int]) -> tuple[Array, int | None]:
        """Its value for a length past every number that went into it, and None.

        One that is cut from a table ends with that. Then it is the value for the greatest length at which the `axes`
        have that length, or 1; and that length.
        """

        def is_too_long(length: int) -> bool:
            try:
                values = self.at(batch, length)
            except Unsupported:
                return True
            return any(values.shape[axis] not in (1, length) for axis in axes if -axis <= values.ndim)

        probe = max(SHORTEST_PROBE, self.reach + 2)
        if probe ** len(axes) > LARGEST_PROBE:
            raise Unsupported(f"its constant depends on the length, and may change after {self.reach:,} steps")
        if not is_too_long(probe):
            return self.at(batch, probe), None
        most = 1 + bisect.bisect(range(2, probe), False, key=is_too_long)
        return self.at(batch, most), most


def reach_of(constant: Array) -> int:
    """The greatest length at which this constant could begin to matter, as a bound or by its size."""
    numbers = np.abs(constant.astype(float)).ravel() if constant.dtype.kind in "iu" else np.zeros(0)
    return max([int(numbers[numbers < ENDLESS].max(initial=0)), *constant.shape])
