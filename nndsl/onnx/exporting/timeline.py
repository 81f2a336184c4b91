"""Steps, lengths and padding, for tensors of (batch, time, ...).

Padding may hold anything, also between the layers. It is masked only where it could reach a valid step.
"""

from dataclasses import dataclass

from nndsl.onnx.exporting.builder import FLOAT, Builder, Value

END = 2**63 - 1


@dataclass(frozen=True)
class Timeline:
    """`example` is an input, which has the batch's size and its number of steps."""

    build: Builder
    example: str
    lengths: str | None

    def extents(self, lead: int) -> str:
        return self.build("Shape", self.example, end=lead)

    @property
    def positions(self) -> str:
        """(1, time)"""
        build = self.build
        return build("Unsqueeze", build("Range", 0, build("Gather", self.extents(2), 1), 1), [0])

    @property
    def valid(self) -> str | None:
        """(batch, time), or None if no step is padding."""
        return self.lengths and self.build("Less", self.positions, self.build.widened(self.lengths, 1))

    def masked(self, x: Value, fill: float | str = 0.0) -> Value:
        if x.lead < 2 or not (valid := self.valid):
            return x
        return x.named(self.build("Where", self.build.widened(valid, x.rank), x.name, fill))

    def beside_steps(self, x: Value) -> Value:
        """A value of the whole sequence, such that it broadcasts over time."""
        return Value(self.build("Unsqueeze", x.name, [1]), 2, x.rank, whole=False) if x.lead == 1 else x

    def at_every_step(self, x: Value) -> Value:
        if x.lead == 2:
            return x
        shape = self.build("Concat", self.extents(2), [1] * x.rank, axis=0)
        return Value(self.build("Expand", self.beside_steps(x).name, shape), 2, x.rank)

    def delayed(self, x: Value, steps: int, start: float, backward: bool) -> Value:
        build, x = self.build, self.at_every_step(x)
        if backward:
            padded = build("Pad", self.masked(x, start).name, [0, steps], start, [1])
            return x.named(build("Slice", padded, [steps], [END], [1]))
        return x.named(build("Slice", build("Pad", x.name, [steps, 0], start, [1]), [0], [-steps], [1]))

    def reversed(self, tensor: str) -> str:
        """Each row from its last valid step to its first, and then its padding."""
        if self.lengths:
            return self.build("ReverseSequence", tensor, self.lengths, batch_axis=0, time_axis=1)
        return self.build("Slice", tensor, [-1], [-END], [1], [-1])

    def last(self, x: Value, backward: bool) -> Value:
        build = self.build
        if self.lengths and not backward:
            places = build.widened(build("Sub", self.lengths, 1), 1)
            return Value(build("GatherND", x.name, places, batch_dims=1), 1, x.rank)
        return Value(build("Gather", x.name, 0 if backward else -1, axis=1), 1, x.rank)

    def average(self, x: Value) -> Value:
        build = self.build
        if not self.lengths:
            return Value(build("ReduceMean", x.name, [1], keepdims=0), 1, x.rank)
        total = build("ReduceSum", self.masked(x).name, [1], keepdims=0)
        return Value(build("Div", total, build.widened(build("Cast", self.lengths, to=FLOAT), x.rank)), 1, x.rank)

    def batch_mean(self, x: Value) -> Value:
        build, axes = self.build, [*range(x.lead), *range(x.lead + 1, x.lead + x.rank)]
        mean = build("ReduceMean", self.masked(x).name, axes, keepdims=0)
        if x.lead == 2 and (valid := self.valid):
            mean = build("Div", mean, build("ReduceMean", build("Cast", valid, to=FLOAT), keepdims=0))
        return Value(build.widened(mean, x.rank - 1), 0, x.rank, whole=False)
