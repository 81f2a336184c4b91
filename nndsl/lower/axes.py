"""How a layer lies on a tensor's four axes: its public shape as positions and channels, and its sequences in time.

Users see channels first, and tensors keep channels last. `reshaped` keeps the public order of the units.
"""

import math
from dataclasses import dataclass

import numpy as np

from nndsl.graph.ir import Graph
from nndsl.tensor.bands import UNLIMITED, Band, Recall
from nndsl.tensor.builder import Builder
from nndsl.tensor.elementwise import Map
from nndsl.tensor.leaves import Extent, Input, Iota, Lengths
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import SCALAR, Array, Output, Tensor, Type

Sizes = tuple[int, ...]
LENGTHS = "#lengths"  # a `#` marks the inputs that the runtime gives, since no layer's name can hold one
CLOCK = "#clock"  # the steps that a stream took before this call
DRAW_CLOCK = "#draw_clock"  # the same, wrapped so that float32 holds it exactly
PER_EXAMPLE = Type(False, True, 1, 1)


def lengths_name(graph: Graph, clock: str | None) -> str:
    """The input that has each row's length on a clock."""
    return LENGTHS if graph.clocks[:1] in ((), (clock,)) else f"{LENGTHS}:{clock or ''}"


def positions(sizes: Sizes) -> int:
    return math.prod(sizes[1:])


def type_of(sizes: Sizes, per_step: bool) -> Type:
    return Type(per_step, True, positions(sizes), sizes[0])


def offsets(sizes: Sizes) -> Array:
    """The offset of each value in a tensor of this shape, by position and channel."""
    return np.arange(math.prod(sizes)).reshape(-1, sizes[0])


def reshaped(tensor: Tensor, sizes: Sizes) -> Tensor:
    """The same units, in the same public order, as a layer of these sizes."""
    if (tensor.type.positions, tensor.type.channels) == (positions(sizes), sizes[0]):
        return tensor
    public_order = offsets((tensor.type.channels, tensor.type.positions)).T
    return tensor.builder.take(tensor, public_order.reshape(sizes[0], -1).T)


def flattened(tensor: Tensor) -> Tensor:
    return reshaped(tensor, (tensor.type.size,))


def flat_input(build: Builder, name: str, type_: Type) -> Tensor:
    """An input of this type that comes `in_one_row`, as one program hands a tensor to another."""
    flat = build.apply(Input(name, type_.sized(1, type_.size)))
    return build.take(flat, np.arange(type_.size).reshape(type_.positions, type_.channels))


def as_output(tensor: Tensor, shape: Sizes) -> Output:
    return Output(flattened(tensor), shape)


@dataclass(frozen=True)
class TimeAxis:
    """Steps, lengths and padding. Padding is masked with `where`, never by multiplying, since it may hold NaN.

    Each clock has one. All share the program's one time axis, which is as long as the longest of them.
    """

    build: Builder
    ragged: bool  # the sequences have different lengths, given in the input `lengths`
    streaming: bool  # no step knows of later ones, so "the whole sequence" means all of it so far
    lengths: str = LENGTHS

    @property
    def time(self) -> Tensor:
        """The number of each step. In a stream it goes on from call to call."""
        return self.counted_from(CLOCK)

    def counted_from(self, clock: str) -> Tensor:
        step = self.build.apply(Iota("time"))
        return step + self.build.apply(Input(clock, SCALAR)) if self.streaming else step

    @property
    def length(self) -> Tensor:
        return self.build.apply(Lengths(self.lengths, PER_EXAMPLE) if self.ragged else Extent("time"))

    def masked(self, tensor: Tensor, ahead: int = 0) -> Tensor:
        """Zero at each step that has no valid step `ahead` of it."""
        if not (self.ragged or ahead):
            return tensor
        valid = self.time < self.length - ahead
        self.build.padding_tests.add(valid)
        already = tensor.primitive == Map("where") and tensor.operands[::2] == (valid, self.build.tensor(0.0))
        return tensor if already else valid.where(tensor, 0.0)

    def count(self, per_step: bool, ahead: int = 0) -> Tensor:
        """How many examples, or valid steps of examples, the batch holds; at least 1."""
        examples = self.build.apply(Extent("batch"))
        if not per_step:
            return examples
        steps = (self.length - ahead).map("relu")
        return (self.build.sum_to(steps, SCALAR) if self.ragged else steps * examples).map("maximum", 1.0)

    def before_start(self, steps: int, backward: bool) -> Tensor:
        """True where looking `steps` back, in the layer's own direction, leaves the sequence."""
        return self.time > self.length - (steps + 1) if backward else self.time < steps

    def last(self, tensor: Tensor, backward: bool) -> Tensor:
        if self.streaming:
            return tensor
        chosen = self.time.map("equal", 0.0 if backward else self.length - 1)
        return self._over_time(chosen.where(tensor, 0.0))

    def average(self, tensor: Tensor) -> Tensor:
        if not self.streaming:
            return self._over_time(tensor) / self.length
        # Kahan summation: a plain one in float32 is off by a percent after a million steps.
        earlier, excess = (self.build.delay_of_later(1, tensor.type) for _ in range(2))
        total = earlier + (tensor - excess)
        earlier.operands = (total,)
        excess.operands = (total - earlier - (tensor - excess),)
        return total / (self.time + 1)

    def ahead(self, tensor: Tensor, steps: int) -> Tensor:
        return self.build.apply(Delay(-steps), tensor) if steps else tensor

    def recalled(self, previous: Tensor, delays: Tensor, backward: bool) -> Tensor:
        """A value as it was `delays` steps back, and nothing for 0. `previous` is that value one step back."""
        if backward:
            return self.build.apply(Recall(Band(0, UNLIMITED)), previous, 1.0 - delays)
        return self.build.apply(Recall(Band(UNLIMITED, 0)), previous, delays - 1.0)

    def _over_time(self, tensor: Tensor) -> Tensor:
        return self.build.sum_to(tensor, tensor.type._replace(time=False))
