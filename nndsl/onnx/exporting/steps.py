"""The two frames: all steps at once, and one step of a `Scan`."""

from __future__ import annotations

from collections.abc import Collection

from nndsl.graph.ir import Connection, Layer, Signal
from nndsl.graph.styles.attention import Attention
from nndsl.graph.terms import Term
from nndsl.onnx.exporting.arrows import Arrow
from nndsl.onnx.exporting.builder import WHOLE, Scan, Value
from nndsl.onnx.exporting.equations import Known
from nndsl.onnx.exporting.frame import Frame
from nndsl.onnx.exporting.network import Network, rank_of
from nndsl.onnx.exporting.timeline import END


class Whole(Frame):
    """Tensors of (batch, time, ...) or, for a layer that has one value per sequence, of (batch, ...)."""

    def __init__(self, network: Network) -> None:
        super().__init__(network, network.timeline.build)
        self.scanned: dict[Signal, Step] = {}

    def lead(self, layer: Layer) -> int:
        return 1 + layer.per_step

    def signal(self, signal: Signal) -> Known:
        return self.signals[signal] if signal in self.signals else self.scanned[signal].gathered(signal)

    def each_step(self, signal: Signal) -> Value:
        return self.timeline.at_every_step(self.value(signal))

    def past(self, signal: Signal, steps: int, start: float, backward: bool) -> Value:
        return self.timeline.delayed(self.value(signal), steps, start, backward)

    def series(self, x: Value, layer: Layer) -> str:
        return x.name

    def batch_mean(self, layer: Layer, term: Term) -> Value:
        return self.timeline.batch_mean(self.whole(layer, self.equations(layer).evaluate(term)))

    @property
    def now(self) -> str:
        return self.timeline.positions


class Step(Frame):
    """One step of a cycle, as tensors of (batch, ...). What does not depend on the cycle is worked out before it."""

    def __init__(self, outer: Whole, members: Collection[Signal], backward: bool) -> None:
        self.outer, self.members, self.backward, self.scan = outer, frozenset(members), backward, Scan(outer.build)
        super().__init__(outer.network, self.scan.body)
        self._delays: dict[tuple[Signal, int, float], str] = {}
        self._series: dict[str, str] = {}

    def run(self, order: Collection[Signal]) -> None:
        self.scan.clock = self.now
        for signal in order:
            self.compute(signal)
        for (signal, steps, _), state in self._delays.items():
            newest = self.value(signal).name
            if steps > 1:
                kept = self.build("Slice", state, [1], [END], [1])
                newest = self.build("Concat", kept, self.build("Unsqueeze", newest, [1]), axis=1)
            self.scan.carry(state, newest)
        self.outer.scanned |= dict.fromkeys(order, self)

    def gathered(self, signal: Signal) -> Value:
        x = self.value(signal)
        return Value(self._in_order(self.scan.gathered(x.name, 1 + x.rank)), 2, x.rank)

    def lead(self, layer: Layer) -> int:
        return 1

    def signal(self, signal: Signal) -> Known:
        if signal in self.members:
            return self.signals[signal]
        x = self.outer.signal(signal)
        return self._taken_in(self.outer.value(signal)) if isinstance(x, Value) and x.lead else x

    def data(self, layer: Layer) -> Value:
        return self._taken_in(self.outer.data(layer))

    def past(self, signal: Signal, steps: int, start: float, backward: bool) -> Value:
        if signal not in self.members:
            return self._taken_in(self.outer.past(signal, steps, start, backward))
        layer, queue = self.layers[signal.layer], [[steps]] * (steps > 1)
        if (signal, steps, start) not in self._delays:
            first = self.network.filled(layer, start, self.timeline.extents(1), *queue)
            self._delays[signal, steps, start] = self.scan.state(first, 1 + len(queue) + rank_of(layer))
        state = self._delays[signal, steps, start]
        return Value(self.build("Gather", state, 0, axis=1) if queue else state, 1, rank_of(layer))

    def series(self, x: Value, layer: Layer) -> str:
        if x.name not in self._series:
            build = self.build
            state = self.scan.state(self.network.filled(layer, 0.0, self.timeline.extents(2)), 2 + x.rank)
            here = build.widened(build("Equal", build.widened(self.now, 1), self.timeline.positions), x.rank)
            self._series[x.name] = build("Where", here, build("Unsqueeze", x.name, [1]), state)
            self.scan.carry(state, self._series[x.name])
        return self._series[x.name]

    def batch_mean(self, layer: Layer, term: Term) -> Value:
        return self.outer.batch_mean(layer, term)

    @property
    def now(self) -> str:
        positions = self.outer.build("Expand", self.timeline.positions, self.timeline.extents(2))
        return self.scan.each(self._in_order(positions), 1, WHOLE)

    def arriving(self, arrow: Arrow) -> Value:
        query = arrow.style.query if isinstance(arrow.style, Attention) else None
        if self._carries_cycle(arrow.connection) or (query and Signal(query, "value", "out") in self.members):
            return super().arriving(arrow)
        return self._taken_in(self.outer.arriving(arrow))

    def remembered(self, c: Connection, projection: str) -> str:
        return super().remembered(c, projection) if self._carries_cycle(c) else self.outer.remembered(c, projection)

    def _carries_cycle(self, c: Connection) -> bool:
        index = [Signal(c.delay, "value", "out")] if isinstance(c.delay, str) else []
        return not self.members.isdisjoint([Signal(c.source, "value", c.value), *index])

    def _taken_in(self, x: Value) -> Value:
        return Value(self.scan.each(self._in_order(x.name), 1 + x.rank), 1, x.rank) if x.lead == 2 else x

    def _in_order(self, tensor: str) -> str:
        return self.timeline.reversed(tensor) if self.backward else tensor
