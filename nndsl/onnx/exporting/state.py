"""The state of a file that streams: it takes the next block of steps, and goes on from where the last call ended.

A step sees earlier ones in three ways only: through a `Delay`, through a banded primitive, and by its own number. So
the state is the last few steps of each tensor that the first two read, and a count of steps. All of it starts at zero,
as a plain file's delays do: a cell's `start` is chosen by the count, in the program.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx
from onnx import helper
from typing_extensions import override

from nndsl.errors import ZooError
from nndsl.graph.ir import Connection, Layer, Signal
from nndsl.graph.validation import check_causal
from nndsl.lower.axes import PER_EXAMPLE, TimeAxis
from nndsl.lower.remembered import Remembered
from nndsl.lower.styles import ArrowInput
from nndsl.lower.variables import WeightLayout
from nndsl.onnx.exporting.builder import END, FLOAT, INT64, Dims, GraphBuilder, OnnxTensor
from nndsl.onnx.exporting.clocks import Clock
from nndsl.onnx.exporting.lowering import Composite, ExportedProgram, ExportLowering, Mean, Unmasked, undelayed
from nndsl.tensor.bands import UNLIMITED, AttentionForward, Recall
from nndsl.tensor.leaves import Iota
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Program, Tensor, reachable

STATE = "state/"  # no layer's name holds a slash
NEXT = "next_"


def streamed(layout: WeightLayout) -> WeightLayout:
    """The network as a stream sees it, in which the layers after `last` and `average` have a value at every step.

    A synapse into one of those still rests.
    """
    graph = layout.graph
    if not graph.sequential:
        raise ZooError("this network has no time, so it has no state", hint="export it without `stream`")
    check_causal(graph)
    layers = {
        name: x if x.per_step or name in graph.context else replace(x, per_step=True, clock=graph.clocks[0])
        for name, x in graph.layers.items()
    }
    connections = tuple(
        replace(c, synapse=None) if c.synapse and not graph.layers[c.target].per_step else c for c in graph.connections
    )
    return WeightLayout(replace(graph, layers=layers, connections=connections), layout.patterns)


class _Continued(Unmasked):
    """The stream's own clock. It does not claim to be `streaming`, which would part the context from the steps."""

    @property
    @override
    def time(self) -> Tensor:
        return self.build.apply(Iota("time")) + self.build.apply(Composite("elapsed", PER_EXAMPLE))

    @override
    def last(self, tensor: Tensor, backward: bool) -> Tensor:
        return tensor

    @override
    def average(self, tensor: Tensor) -> Tensor:
        return TimeAxis.average(replace(self, streaming=True), tensor)


class LookBack(NamedTuple):
    """A read of so many earlier `steps` of a tensor: of the one that far back or, in a band, of any."""

    name: str
    tensor: Tensor
    steps: int
    is_band: bool


class StreamLowering(ExportLowering):
    """Lowers a network that is `streamed`, and notes what its state is to be called."""

    def __init__(self, layout: WeightLayout) -> None:
        super().__init__(layout)
        self.clock = self.graph.clocks[0]
        self._makers: dict[Tensor, Layer] = {}  # the layer that first needed each tensor
        self._names: dict[Tensor, str] = {}  # of each `Delay`, as in `stream.state`

    def look_backs(self, program: Program) -> Iterator[LookBack]:
        """All those on the stream's clock."""
        for x in program.tensors:
            match x.primitive, x.operands:
                case Delay(steps), [value] if self.clock_of[x] == self.clock:
                    yield LookBack(self._names[x], value, steps, False)
                case Recall(band), [delay, _] if self.clock_of[delay] == self.clock:
                    yield LookBack(f"{self._names[delay]}.history", delay, band.before, True)
                case AttentionForward(band), [Tensor(primitive=Composite(setting=clock)), _, keys, values] if (
                    clock == self.clock and band.before
                ):
                    yield LookBack(f"{self._makers[x].name}.keys", keys, band.before, True)
                    yield LookBack(f"{self._makers[x].name}.values", values, band.before, True)
                case Mean(time=True, clock=clock), _ if clock == self.clock:
                    layer = self._makers[x]
                    message = f"`batch_mean` in `{layer.name}` looks ahead, so this network cannot go step by step"
                    raise ZooError(message, layer.span, "keep it in a `running` value")

    @override
    def axis_of(self, clock: Clock) -> TimeAxis:
        is_own = clock == self.clock
        return _Continued(self.build, ragged=True, streaming=False, clock=clock) if is_own else super().axis_of(clock)

    @override
    def _compute(self, layer: Layer, signal: Signal) -> Tensor:
        return self._claimed(super()._compute(layer, signal), layer, signal.name)

    @override
    def outward(self, layer: Layer, name: str = "out") -> Tensor:
        """It may be the first to need the trend of its target."""
        series = self.graph.layers[layer.target.layer] if layer.target else layer
        return self._claimed(super().outward(layer, name), series, "out")

    def _claimed(self, result: Tensor, layer: Layer, part: str) -> Tensor:
        """Notes what is new in a part of a layer. A delay that is not the spec's own is a trend's or an `average`'s."""
        for x in reachable([result], lambda x: () if x in self._makers else x.operands):
            self._makers.setdefault(x, layer)
            if isinstance(x.primitive, Delay) and x not in self.clock_of:
                self._names[x] = f"{layer.name}.{'trend' if layer.trend else 'average'}"
                self.clock_of[x] = layer.clock_of(part)
                self.layer_of.setdefault(x.operands[0], layer.name)
        return result

    @override
    def _remember(self, state: Remembered, time_axis: TimeAxis) -> Tensor:
        self._names.setdefault(state.delay, state.name)
        return state.delay

    @override
    def source(self, connection: Connection) -> ArrowInput:
        found = super().source(connection)
        if isinstance(connection.delay, str):
            self._names.setdefault(found.values.operands[0], f"{connection.source}.{connection.value}")
        return found


@dataclass
class Past:
    """The input `name` has the last `steps` of a tensor before this call, oldest first, or all of them.

    As in a `Scan`, a single step has no axis of its own. All nodes go into the main graph.
    """

    build: GraphBuilder
    name: str
    steps: int
    shape: Dims
    block: str  # the number of steps in this call, in a vector
    following: str = ""  # the state for the next call, once the tensor is translated

    @property
    def whole(self) -> str:
        """As (batch, steps, ...)."""
        return self.build("Unsqueeze", self.name, [1]) if self.steps == 1 else self.name

    @property
    def count(self) -> str:
        """The number of its steps, in a vector."""
        is_growing = self.steps == UNLIMITED
        return self.build("Shape", self.name, start=1, end=2) if is_growing else self.build.constant([self.steps])

    @property
    def first(self) -> str:
        """The number of its oldest step, if this call's first is 0."""
        return self.build("Neg", self.build("Squeeze", self.count))

    def latest(self, steps: int) -> str:
        """What a state of only so many steps would hold."""
        if steps == self.steps:
            return self.name
        if steps == 1:
            return self.build("Gather", self.name, -1, axis=1)
        return self.build("Slice", self.name, [-steps], [END], [1])

    def ends_with(self, final: str, steps: int) -> None:
        """Takes what a cycle's state of so many steps holds after the last. A longer delay has its own way."""
        if steps == self.steps:
            self.following = final

    def before(self, x: OnnxTensor) -> OnnxTensor:
        """The tensor at the earlier steps and then at this call's."""
        history = self.build("Concat", self.whole, x.name, axis=1)
        self.keep(history)
        return x.named(history)

    def keep(self, history: str) -> None:
        """Takes the next state from the earlier steps and this call's, after which there may be padding."""
        build = self.build
        first = [0] if self.steps == UNLIMITED else self.block
        kept = build("Slice", history, first, build("Add", self.count, self.block), [1])
        self.following = build("Squeeze", kept, [1]) if self.steps == 1 else kept


class CarriedState:
    """All that a file carries from call to call, which for a plain one is nothing."""

    def __init__(self, source: ExportedProgram) -> None:
        self._source = source
        self._pasts: dict[tuple[Tensor, Clock, int | None], Past] = {}
        self._elapsed = ""
        lowering = source.lowering
        if not isinstance(lowering, StreamLowering):
            return
        reads: dict[tuple[Tensor, Clock, int | None], list[LookBack]] = {}
        for read in lowering.look_backs(source.program):
            reads.setdefault((read.tensor, lowering.clock, read.steps if read.is_band else None), []).append(read)
        self._block = source.clocks.steps[lowering.clock]
        for key, (first, *others) in reads.items():
            like = undelayed(first.tensor) if first.is_band else first.tensor
            if None in (shape := source.shape(like)):
                layer = lowering.layers[source.owners[like]]
                message = f"`{layer.name}` has a `?` size, so the state `{first.name}` would have no fixed shape"
                raise ZooError(message, layer.span, "give the input that size in the spec")
            steps = max(read.steps for read in (first, *others))
            self._pasts[key] = Past(source.build, source.build.fresh(STATE + first.name), steps, shape, self._block)

    def past(self, tensor: Tensor, clock: Clock, reach: int | None = None) -> Past | None:
        """That which the tensor's delays share, or with a `reach`, that of a band. None if it is not carried."""
        return self._pasts.get((tensor, clock, reach))

    def elapsed(self) -> str:
        """For each row, the number of steps before this call, as (batch, 1). It is in the file only if it is used."""
        self._elapsed = self._elapsed or self._source.build.fresh(f"{STATE}time")
        return self._source.build.widened(self._elapsed, 1)

    def declared(self) -> Iterator[tuple[onnx.ValueInfoProto, ...]]:
        """Each input, with the output that gives its next value. For when all is translated."""
        build = self._source.build

        def pair(name: str, following: str, element: int, *shape: int | str | None) -> tuple[onnx.ValueInfoProto, ...]:
            build.add("Identity", [following], [NEXT + name])
            grown = [NEXT + size if isinstance(size, str) else size for size in shape]
            given = helper.make_tensor_value_info(name, element, ["batch", *shape])
            return given, helper.make_tensor_value_info(NEXT + name, element, ["batch", *grown])

        for past in self._pasts.values():
            steps: list[int | str] = ["past"] if past.steps == UNLIMITED else [past.steps] * (past.steps > 1)
            yield pair(past.name, past.following, FLOAT, *steps, *past.shape)
        if self._elapsed:
            yield pair(self._elapsed, build("Add", self._elapsed, self._block), INT64)
