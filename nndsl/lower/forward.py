"""A network's forward pass as tensors, signal by signal."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from nndsl.errors import ZooError
from nndsl.graph.ir import Connection, Layer, Signal, Weight
from nndsl.graph.shapes import located
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.unitwise import Identity
from nndsl.graph.terms import Read
from nndsl.lower.adjoint import carry_back
from nndsl.lower.equations import Equations
from nndsl.lower.randomness import Draws
from nndsl.lower.shapes import positions, reshaped, type_of
from nndsl.lower.storage import Storage, variable_name
from nndsl.lower.styles.base import Source, carry
from nndsl.lower.timeline import Timeline
from nndsl.lower.trend import baselines
from nndsl.lower.upward import Reversed
from nndsl.memory import check_table
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Tensor, Type, matrix

RUNNING_MOMENTUM = 0.1
ROW_WEIGHTING = "#weighting"


@dataclass(frozen=True)
class Mode:
    """`clamped` are inner layers whose `out` the caller gives. `labelled` are outputs whose targets are classes.

    `unfed` layers get 0 at every port. If `steady`, `running` values are their averages even in training, and
    so they are in any layer that is not among those `trained`, if these are named.
    If `untaught`, the caller gives no targets. `weightings` names the inputs that say how much rows and targets count.
    With `logits`, a labelled output that ends in no softmax or sigmoid is taken to give the logits of its classes.
    """

    training: bool = False
    ragged: bool = False
    streaming: bool = False
    clamped: frozenset[str] = frozenset()
    labelled: frozenset[str] = frozenset()
    logits: bool = False
    unfed: frozenset[str] = frozenset()
    steady: bool = False
    trained: frozenset[str] | None = None
    untaught: bool = False
    weightings: frozenset[str] = frozenset()


def target_name(layer: str) -> str:
    return f"{layer}#target"


def weighting_name(output: str) -> str:
    return output + ROW_WEIGHTING


def is_weighting(name: str) -> bool:
    return name.endswith(ROW_WEIGHTING)


def one_hot(numbers: Tensor, count: int) -> Tensor:
    return numbers.map("equal", numbers.builder.numbering(1, count))


@dataclass
class Forward:
    """`feedback` stands in for the caller's data at some inputs, and `updates` are the new `running` values."""

    storage: Storage
    mode: Mode
    build: Builder = field(default_factory=Builder)
    feedback: Mapping[str, Tensor] = field(default_factory=dict)
    updates: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.graph = self.storage.directed
        self.timeline = Timeline(self.build, self.mode.ragged, self.mode.streaming)
        self._signals: dict[Signal, Tensor] = {}
        self._tokens: dict[str, Tensor] = {}
        self._baselines: dict[str, tuple[Tensor, Tensor]] = {}
        self._arrivals: dict[str, list[Tensor]] = {}
        self._equations: dict[str, Equations] = {}
        self._delays: dict[tuple[object, int], tuple[Tensor, Callable[[], Tensor]]] = {}
        self._reaching: dict[Signal, list[Connection]] = defaultdict(list)
        for c in self.graph.connections:
            for port in () if c.target in self.mode.unfed else c.ports:
                self._reaching[Signal(c.target, "loop" if c.source == c.target else "feed", port)].append(c)

    def run(self, needed: Collection[str] | None = None, penalised: Collection[str] = ()) -> None:
        """The whole network with its penalties, or the `needed` layers with those of the `penalised` ones."""
        for layer in self.graph.layers.values():
            if needed is None or layer.name in needed:
                with located(layer.span):
                    check_table(math.prod(layer.sizes))
        for signal in self.graph.order:
            hidden_by_clamp = signal.layer in self.mode.clamped and signal[1:] != ("value", "out")
            if (needed is None or signal.layer in needed) and not hidden_by_clamp:
                self._signals[signal] = self._compute(self.graph.layers[signal.layer], signal)
        for layer in map(self.graph.layers.__getitem__, self.graph.layers if needed is None else penalised):
            for penalty in layer.cell.penalties:  # now, since one may add a delay
                self.equations(layer).evaluate(penalty)
        for delay, operand in self._delays.values():
            delay.operands = (operand(),)

    def type(self, layer: Layer) -> Type:
        return type_of(layer.sizes, layer.per_step or self.mode.streaming)

    def value(self, layer: Layer, name: str = "out") -> Tensor:
        """A value as other layers see it: at full size, and zero in the padding."""
        if layer.name in self.mode.clamped and name != "out":
            raise ZooError(f"`{layer.name}` is given by the caller, so its value `{name}` is not known")
        return self._whole(layer, self._signals[Signal(layer.name, "value", name)])

    def outward(self, layer: Layer, name: str = "out") -> Tensor:
        """A value as the caller sees it, with any trend put back."""
        value, baseline = self.value(layer, name), self._baseline(layer) if name == "out" else None
        return value if baseline is None else self._whole(layer, value + baseline)

    def port(self, layer: Layer) -> Tensor:
        """The sum at a layer's first port."""
        return self._whole(layer, self._signals[Signal(layer.name, "port", layer.cell.ports[0])])

    def given(self, layer: Layer) -> Tensor:
        """What the caller gives for a layer: for `tokens`, their numbers."""
        return self.from_caller(layer.name, layer, (1,) if layer.cell.encoding == "tokens" else None)

    def target(self, output: Layer) -> Tensor:
        if output.target:
            layer = self.graph.layers[output.target.layer]
            clean = self.data(layer) if layer.is_input else self.value(layer).map("frozen")
            return self.timeline.ahead(self._whole(output, reshaped(clean, output.sizes)), output.target.ahead)
        if output.name not in self.mode.labelled:
            return self.from_caller(target_name(output.name), output)
        labels = self.from_caller(target_name(output.name), output, (1, positions(output.sizes)))
        return labels if output.sizes[0] == 1 else self._whole(output, one_hot(labels, output.sizes[0]))

    def equations(self, layer: Layer) -> Equations:
        if layer.name not in self._equations:
            draws = Draws(self.timeline, layer.name, self.type(layer))
            self._equations[layer.name] = Equations(self.timeline, draws.type, partial(self._read, layer), draws)
        return self._equations[layer.name]

    def _compute(self, layer: Layer, signal: Signal) -> Tensor:
        match signal.kind:
            case "value" if signal.name == "out" and layer.name in self.mode.clamped:
                return self.data(layer)
            case "value" if signal.name in layer.cell.running:
                return self._running(layer, signal.name)
            case "value":
                return self.equations(layer).evaluate(layer.cell.values[signal.name])
            case "port":
                return self._signals[signal._replace(kind="loop")] + self._signals[signal._replace(kind="feed")]
        parts = [self.arriving(c)[c.ports.index(signal.name)] for c in self._reaching[signal]]
        if signal.kind == "feed":
            if layer.is_input:
                parts.append(self.data(layer))
            if (bias := self._bias(layer)) and signal.name in bias.parts and layer.name not in self.mode.unfed:
                parts.append(self.storage.variable(self.build, bias.key, signal.name))
        return self.build.total(parts)

    def _bias(self, layer: Layer) -> Weight | None:
        return self.graph.weights.get(layer.weight_key("bias"))

    def data(self, layer: Layer) -> Tensor:
        data = self.feedback.get(layer.name) or self.given(layer)
        if layer.cell.encoding != "tokens":
            baseline = self._baseline(layer)
            return data if baseline is None else self._whole(layer, data - baseline)
        self._tokens[layer.name] = data
        return self._whole(layer, one_hot(data, layer.sizes[0]))

    def _baseline(self, layer: Layer) -> Tensor | None:
        """What an input with a trend is measured from, or the output that foresees its next step."""
        series = self.graph.layers[layer.target.layer] if layer.target else layer
        if series.trend is None:
            return None
        if series.name not in self._baselines:
            data = self.feedback.get(series.name) or self.given(series)
            self._baselines[series.name] = baselines(self.timeline, data, series.trend)
        return reshaped(self._baselines[series.name][layer.ahead], layer.sizes)

    def from_caller(self, name: str, layer: Layer, sizes: tuple[int, ...] | None = None) -> Tensor:
        sizes = sizes or layer.sizes
        flat = self.type(layer).sized(1, sizes[0] * positions(sizes))
        data = reshaped(self.build.apply(Input(name, flat)), sizes)
        return self.timeline.masked(data) if flat.time else data

    def _running(self, layer: Layer, name: str) -> Tensor:
        average = self.storage.variable(self.build, layer.weight_key(name), name)
        if self.mode.steady or not self.mode.training or (layer.tied_to or layer.name) not in self._trained:
            return average
        value = self.build.broadcast(self.equations(layer).evaluate(layer.cell.values[name]), matrix(1, layer.sizes[0]))
        variable = variable_name(layer.weight_key(name), name)
        average = self.updates.get(variable, average)  # tied layers take turns
        self.updates[variable] = average + (value - average) * RUNNING_MOMENTUM
        return value

    @cached_property
    def _trained(self) -> set[str]:
        """The layers that own the weights of those in training: a tied layer uses another's."""
        names = self.graph.layers if self.mode.trained is None else self.mode.trained
        return {self.graph.layers[name].tied_to or name for name in names}

    def constant(self, layer: Layer, read: Read) -> Tensor:
        """What a cell reads beside its sums and values: a name of the context, a `param` or a `running` average."""
        match read:
            case Read("context", "training"):
                return self.build.tensor(self.mode.training)
            case Read("context", "time"):
                return self.timeline.time
            case Read("context", "unit"):
                return self.build.numbering(1, layer.sizes[0])
            case Read("context", _):
                return self.build.tensor(layer.sizes[0])
        return self.storage.variable(self.build, layer.weight_key(read.name), read.name)

    def _read(self, layer: Layer, read: Read) -> Tensor:
        match read:
            case Read("context" | "param"):
                return self.constant(layer, read)
            case Read("value", name, 0):
                return self._signals[Signal(layer.name, "value", name)]
        signal = Signal(layer.name, read.kind, read.name)
        if not read.delay:
            return self._whole(layer, self._signals[signal])
        past = self._delayed(signal, layer, read.delay, layer, lambda: self._whole(layer, self._signals[signal]))
        if start := layer.cell.starts.get(read.name):
            past = self.timeline.before_start(read.delay, layer.backward).where(start, past)
        return self._whole(layer, past)

    def arriving(self, connection: Connection) -> list[Tensor]:
        if connection.key not in self._arrivals:
            source, target = self.source(connection), self.graph.layers[connection.target]
            with located(connection.span):
                self._arrivals[connection.key] = self._carried(connection, source, target.sizes)
            alone = len(self._reaching[Signal(target.name, "feed", connection.ports[0])]) == 1
            if source.tokens and alone and target.cell.encoding == "tokens" and connection.style == Identity():
                self._tokens[target.name] = source.tokens
        return self._arrivals[connection.key]

    def _carried(self, connection: Connection, source: Source, target: tuple[int, ...]) -> list[Tensor]:
        if isinstance(connection.style, Attention):
            source = replace(source, read_backward=self.graph.layers[connection.target].backward)
            if query := connection.style.query:
                source = replace(source, query=self._at_every_step(self.value(self.graph.layers[query])))
        if not isinstance(connection.style, Reversed):
            return carry(connection.style, source, target, self.storage.matrices(self.build, connection))
        arrow = connection.style.arrow
        weights = self.storage.matrices(self.build, arrow)
        return [carry_back(arrow.style, [source.values], target, source.sizes, weights, self.timeline)]

    def source(self, connection: Connection) -> Source:
        layer, name = self.graph.layers[connection.source], connection.value
        if not connection.delay:
            tokens = None if self._bias(layer) else self._tokens.get(layer.name)
            return Source(self.value(layer, name), layer.sizes, layer.backward, tokens, self.timeline)
        forced = self.mode.training and connection.teacher_forcing and (layer.target or not self.mode.untaught)
        key = target_name(layer.name) if forced else Signal(layer.name, "value", name)
        later = partial(self.target, layer) if forced else partial(self.value, layer, name)
        reader, delay = self.graph.layers[connection.target], connection.delay
        values = self._delayed(key, layer, 1 if isinstance(delay, str) else delay, reader, later)
        if isinstance(delay, str):
            delays = self._at_every_step(self.value(self.graph.layers[delay]))
            values = self.timeline.recalled(values, delays, reader.backward)
        if connection.style.ends_time:
            values = self.timeline.masked(values)
        return Source(values, layer.sizes, layer.backward, None, self.timeline)

    def _delayed(self, key: object, layer: Layer, steps: int, reader: Layer, later: Callable[[], Tensor]) -> Tensor:
        """What `later` will give, as it was `steps` before, in the direction in which `reader` runs."""
        steps, type_ = -steps if reader.backward else steps, type_of(layer.sizes, per_step=True)
        if (key, steps) not in self._delays:
            self._delays[key, steps] = self.build.delay_of_later(steps, type_), lambda: self._at_every_step(later())
        return self._delays[key, steps][0]

    def _at_every_step(self, value: Tensor) -> Tensor:
        if value.type.time:
            return value
        return self.timeline.masked(self.build.broadcast(value, value.type._replace(time=True)))

    def _whole(self, layer: Layer, tensor: Tensor) -> Tensor:
        whole = self.build.broadcast(tensor, self.type(layer))
        return self.timeline.masked(whole) if whole.type.time else whole
