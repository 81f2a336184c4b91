"""Steps, lengths and padding. Padding is masked with `where`, never by multiplying: it may hold NaN."""

from dataclasses import dataclass

from nndsl.tensor.bands import UNLIMITED, Band, Recall
from nndsl.tensor.builder import Builder
from nndsl.tensor.elementwise import Map
from nndsl.tensor.leaves import Extent, Input, Iota
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import SCALAR, Tensor, Type

LENGTHS, CLOCK, DRAW_CLOCK = "#lengths", "#clock", "#draw_clock"
PER_EXAMPLE = Type(False, True, 1, 1)


@dataclass(frozen=True)
class Timeline:
    """When `streaming`, no step knows of later ones, so "the whole sequence" means all of it so far."""

    build: Builder
    ragged: bool
    streaming: bool

    @property
    def time(self) -> Tensor:
        return self.counted_from(CLOCK)

    def counted_from(self, clock: str) -> Tensor:
        step = self.build.apply(Iota("time"))
        return step + self.build.apply(Input(clock, SCALAR)) if self.streaming else step

    @property
    def length(self) -> Tensor:
        return self.build.apply(Input(LENGTHS, PER_EXAMPLE) if self.ragged else Extent("time"))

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
        # A compensated sum: a plain one in float32 is off by a percent after a million steps.
        earlier, excess = (self.build.delay_of_later(1, tensor.type) for _ in range(2))
        total = earlier + (tensor - excess)
        earlier.operands, excess.operands = (total,), (total - earlier - (tensor - excess),)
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
