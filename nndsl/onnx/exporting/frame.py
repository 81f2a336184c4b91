"""Turns signals into tensors. How a frame reaches other steps is left to its two kinds, in `steps.py`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from nndsl.graph.ir import Connection, Layer, Signal
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.dense import Full
from nndsl.graph.styles.spatial import Conv
from nndsl.graph.styles.unitwise import Average, Last
from nndsl.graph.terms import Read, Term
from nndsl.onnx.exporting.arrows import Arrow
from nndsl.onnx.exporting.attention import attended
from nndsl.onnx.exporting.builder import FLOAT, WHOLE, Builder, Value
from nndsl.onnx.exporting.equations import Equations, Known, combined
from nndsl.onnx.exporting.network import Network, rank_of
from nndsl.onnx.exporting.styles import carry


class Frame:
    """Works out signals, each after those that it reads."""

    def __init__(self, network: Network, build: Builder) -> None:
        self.network, self.build = network, build
        self.layers, self.timeline = network.graph.layers, network.timeline
        self.signals: dict[Signal, Known] = {}
        self._equations: dict[str, Equations] = {}

    def lead(self, layer: Layer) -> int:
        raise NotImplementedError

    def signal(self, signal: Signal) -> Known:
        raise NotImplementedError

    def past(self, signal: Signal, steps: int, start: float, backward: bool) -> Value:
        raise NotImplementedError

    def series(self, x: Value, layer: Layer) -> str:
        """`x`, which has the layer's shape, as (batch, time, ...): at all the steps that have run."""
        raise NotImplementedError

    def batch_mean(self, layer: Layer, term: Term) -> Value:
        raise NotImplementedError

    @property
    def now(self) -> str:
        """The position of the step in the input, with the leading axes."""
        raise NotImplementedError

    def data(self, layer: Layer) -> Value:
        return self.network.data[layer.name]

    def compute(self, signal: Signal) -> None:
        layer, self.build.names.layer = self.layers[signal.layer], signal.layer
        match signal.kind:
            case "value" if signal.name in layer.cell.running:
                self.signals[signal] = self._read(layer, Read("param", signal.name))
            case "value":
                self.signals[signal] = self.equations(layer).evaluate(layer.cell.values[signal.name])
            case "port":
                parts = self.signal(signal._replace(kind="feed")), self.signal(signal._replace(kind="loop"))
                self.signals[signal] = self._total(layer, [x for x in parts if isinstance(x, Value)])
            case _:
                self.signals[signal] = self._total(layer, self._arrivals(layer, signal))

    def whole(self, layer: Layer, x: Known) -> Value:
        if isinstance(x, Value) and x.whole:
            return x
        lead = self.lead(layer)
        shape = self.timeline.build("Concat", self.timeline.extents(lead), self.network.shape(layer), axis=0)
        return Value(self.build("Expand", x.name if isinstance(x, Value) else x, shape), lead, rank_of(layer))

    def value(self, signal: Signal) -> Value:
        return self.whole(self.layers[signal.layer], self.signal(signal))

    def equations(self, layer: Layer) -> Equations:
        if layer.name not in self._equations:
            helpers = partial(self._read, layer), partial(self.whole, layer), partial(self.batch_mean, layer)
            weight = self.network.weights.__getitem__
            self._equations[layer.name] = Equations(self.build, layer, rank_of(layer), *helpers, weight)
        return self._equations[layer.name]

    def source(self, c: Connection) -> Value:
        """What an arrow reads, after any delay."""
        build, signal, backward = self.build, Signal(c.source, "value", c.value), self.layers[c.target].backward
        if not isinstance(c.delay, str):
            return self.past(signal, c.delay, 0.0, backward) if c.delay else self.value(signal)
        previous = self.past(signal, 1, 0.0, backward)
        delays = build("Cast", self.each_step(Signal(c.delay, "value", "out")).name, to=WHOLE)
        places = build("Add" if backward else "Sub", build.widened(self.now, 1), build("Sub", delays, 1))
        nothing, series = build("Equal", delays, 0), self.series(previous, self.layers[c.source])
        recalled = build("GatherND", series, build("Where", nothing, 0, places), batch_dims=1)
        return previous.named(build("Where", build.widened(nothing, previous.rank - 1), 0.0, recalled))

    def each_step(self, signal: Signal) -> Value:
        return self.value(signal)

    def arriving(self, arrow: Arrow) -> Value:
        c = arrow.connection
        if isinstance(c.style, Attention):
            return carry(self.build, replace(arrow, connection=replace(c, style=Full())), self._mixed(c, c.style))
        x = self.source(c)
        if isinstance(c.style, Last):
            x = self.timeline.last(x, self.layers[c.source].backward)
        elif isinstance(c.style, Average):
            x = self.timeline.average(x)
        return carry(self.build, arrow, x)

    def remembered(self, c: Connection, projection: str) -> str:
        """The keys or the values of an attention."""
        found = self._projected(c, projection, self.source(c))
        return self.series(self.timeline.masked(found), self.layers[c.target])

    def _mixed(self, c: Connection, style: Attention) -> Value:
        build, target = self.build, self.layers[c.target]
        asking = self.each_step(Signal(style.query, "value", "out")) if style.query else self.source(c)
        queries = self._projected(c, "query", build.flattened(asking))
        queries = queries.named(build("Mul", queries.name, (style.heads / target.sizes[0]) ** 0.5))
        keys, values = self.remembered(c, "key"), self.remembered(c, "value")
        return attended(build, self.timeline, style, target.backward, self.now, queries, keys, values)

    def _projected(self, c: Connection, projection: str, x: Value) -> Value:
        key = f"{c.weight}:{projection}"
        return x.named(self.build("MatMul", x.name, self.build.constant(self.network.weights[key].T, key)))

    def _arrivals(self, layer: Layer, signal: Signal) -> list[Value]:
        """The bias goes into the first operator that takes one."""
        parts, is_feed = [], signal.kind == "feed"
        bias = self.network.bias(layer, signal.name) if is_feed else None
        label = layer.weight_key("bias") + f"#{signal.name}" * (len(layer.cell.ports) > 1)
        for c in self.network.reaching[signal]:
            arrow = self.network.arrow(c, signal.name)
            if bias is not None and (
                isinstance(c.style, Full) or (isinstance(c.style, Conv) and bias.size == len(bias))
            ):
                arrow, bias = replace(arrow, bias=bias, bias_label=label), None
            parts.append(self.arriving(arrow))
        if is_feed and layer.name in self.network.data:
            parts.append(self.data(layer))
        if bias is not None:
            parts.append(Value(self.build.constant(bias, label), 0, rank_of(layer), whole=False))
        return [self.timeline.beside_steps(x) if self.lead(layer) == 2 else x for x in parts]

    def _total(self, layer: Layer, parts: list[Value]) -> Known:
        if not parts:
            return 0.0
        total, *others = parts
        for part in others:
            total = combined(self.build, "Add", rank_of(layer), total, part)
        return total

    def _read(self, layer: Layer, read: Read) -> Known:
        build, rank, channels = self.build, rank_of(layer), (layer.shape or (None,))[0]

        def by_channel(tensor: str) -> Value:
            return Value(build.widened(tensor, rank - 1), 0, rank, whole=False)

        match read:
            case Read("context", "training"):
                return 0.0
            case Read("context", "time"):
                return Value(build.widened(build("Cast", self.now, to=FLOAT), rank), self.lead(layer), rank, False)
            case Read("context", "unit"):
                return by_channel(build("Range", 0.0, self._channels(layer), 1.0))
            case Read("context", _):
                return float(channels) if channels else Value(self._channels(layer), 0, rank, whole=False)
            case Read("param", name):
                return by_channel(build.constant(self.network.weights[layer.weight_key(name)], layer.weight_key(name)))
        signal = Signal(layer.name, read.kind, read.name)
        if not read.delay:
            return self.signal(signal)
        return self.past(signal, read.delay, layer.cell.starts.get(read.name, 0.0), layer.backward)

    def _channels(self, layer: Layer) -> str:
        return self.build("Cast", self.build("Gather", self.network.shape(layer), 0), to=FLOAT)
