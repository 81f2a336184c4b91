"""A file's clocks. Each has a time axis of its own at the inputs and outputs. Inside, all are padded to the longest."""

from collections.abc import Mapping
from dataclasses import dataclass

from nndsl.graph.ir import Graph
from nndsl.onnx.exporting.builder import GraphBuilder, NodeInput, OnnxTensor

Clock = str | None


def clocked_name(graph: Graph, clock: Clock, plain: str) -> str:
    """The name of a clock's `time` axis or `lengths` input. Only among several does a clock's own name go first."""
    return f"{clock}_{plain}" if clock and len(graph.clocks) > 1 else plain


@dataclass(frozen=True)
class Clocks:
    """The extents at the call. `steps` has each clock's, as one int64 in a vector, and `given` any lengths of rows."""

    build: GraphBuilder
    example: str  # an input, which tells the batch size
    has_time: bool  # whether that input has
    steps: Mapping[Clock, str]
    given: Mapping[Clock, str]

    @property
    def longest(self) -> str:
        return self.build("Max", *self.steps.values()) if len(self.steps) > 1 else next(iter(self.steps.values()))

    def extents(self, lead: int) -> str:
        """The batch size and, if `lead` is 2, the number of steps."""
        if lead < 2 or (self.has_time and len(self.steps) == 1):
            return self.build("Shape", self.example, end=lead)
        return self.build("Concat", self.extents(1), self.longest, axis=0)

    @property
    def all_steps(self) -> str:
        """0, 1, 2 and so on, as (1, time)."""
        return self.steps_from(0)

    def steps_from(self, first: NodeInput) -> str:
        """As `all_steps`, but from an earlier one."""
        return self.build("Unsqueeze", self.build("Range", first, self.build("Gather", self.extents(2), 1), 1), [0])

    def is_padded(self, clock: Clock) -> bool:
        return clock in self.given or len(self.steps) > 1

    def lengths(self, clock: Clock) -> str:
        """Each row's length, in int64."""
        return self.given.get(clock) or self.build("Expand", self.steps[clock], self.extents(1))

    def padded(self, x: str, rank: int, clock: Clock) -> str:
        """From the clock's steps to those of the longest. The tensor has `rank` axes after batch and time."""
        if len(self.steps) == 1:
            return x
        missing = self.build("Sub", self.longest, self.steps[clock])
        return self.build("Pad", x, self.build("Concat", [0] * (rank + 3), missing, *[[0]] * rank, axis=0))

    def cropped(self, x: OnnxTensor, clock: Clock) -> str:
        is_whole = x.lead < 2 or len(self.steps) == 1
        return x.name if is_whole else self.build("Slice", x.name, [0], self.steps[clock], [1])
