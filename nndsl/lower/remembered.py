"""The past of a value that a stream remembers, for `@` or for a delayed arrow: what `stream.state` reads and sets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nndsl.lower.axes import Sizes, TimeAxis
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Array, Tensor, Type


def start_name(state: str) -> str:
    return f"{state}#start"


@dataclass(frozen=True, eq=False)
class Remembered:
    """One `Delay` of the value `name`, by so many `steps`. Others see that value with these `sizes`.

    `channels` gives the place of each of its public channels among those of the delay. A value with no axes has only
    one, and a synapse's has one for each entry, which is why they are worked out only on demand.
    """

    name: str
    delay: Tensor
    steps: int
    sizes: Sizes
    channels: Callable[[], Array]
    has_start: bool = False  # its cell says what it is before the first step

    @cached_property
    def places(self) -> Array:
        """For each unit, in the public order, its offset in one step of one row of the delay."""
        return (self.channels()[:, None] + np.arange(self.delay.type.positions) * self.delay.type.channels).ravel()

    def started(self, time_axis: TimeAxis, longest: int) -> Tensor:
        """The delay, but reading the caller's values for the `longest` steps before the first, in place of zeros."""
        build = time_axis.build
        size = len(self.places)
        given = build.apply(Input(start_name(self.name), Type(False, True, 1, longest * size)))
        index = np.zeros(self.delay.type.size, int)
        index[self.places] = np.arange(size)
        past = self.delay
        for step in range(self.steps):
            then = build.take(given, index.reshape(self.delay.type[2:]) + (longest - self.steps + step) * size)
            past = time_axis.time.map("equal", float(step)).where(then, past)
        return past
