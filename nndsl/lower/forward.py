"""Lowers a network's forward pass, one signal at a time, in the graph's order.

A tensor stands for all steps at once. A read of the past becomes a `Delay` whose operand is filled in at the end
(backpatching), which is what closes a recurrent cycle.

`onnx/exporting/lowering.py` subclasses `Forward`, `Equations` and `TimeAxis`, and overrides some private methods.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from nndsl.errors import ZooError, located
from nndsl.graph.attentions import attention_site
from nndsl.graph.clocks import clockless_values
from nndsl.graph.expressions import Apply, Read, Term
from nndsl.graph.ir import Connection, Layer, Signal, Trend, Weight
from nndsl.graph.styles import Attention, Identity, ToSequence
from nndsl.graph.synapses import changes_weight
from nndsl.lower.attention import Attender, StreamContext
from nndsl.lower.axes import LENGTHS, Sizes, TimeAxis, flattened, lengths_name, positions, reshaped, type_of
from nndsl.lower.cell_axes import AxisLayout, check_step_fits, layout_for, taken
from nndsl.lower.equations import Equations
from nndsl.lower.mean_field import Reversed
from nndsl.lower.randomness import RandomStream
from nndsl.lower.remembered import Remembered
from nndsl.lower.styles import ArrowInput, propagate, propagate_back
from nndsl.lower.synapses import PlasticArrow
from nndsl.lower.variables import WeightLayout, variable_name
from nndsl.memory import check_table
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Stack
from nndsl.tensor.program import Array, Output, Tensor, Type

RUNNING_MOMENTUM = 0.1  # the newest batch's share in a `running` average, as in PyTorch's batch norm
ROW_WEIGHTING = "#weighting"


@dataclass(frozen=True)
class Mode:
    """What a forward pass is specialized on, beside its graph."""

    training: bool = False
    ragged: bool = False  # the sequences have different lengths
    streaming: bool = False  # it runs step by step, and carries its state from call to call
    clamped: frozenset[str] = frozenset()  # inner layers whose `out` the caller gives
    labelled: frozenset[str] = frozenset()  # outputs whose targets are class numbers
    logits: bool = False  # a labelled output that ends in no softmax or sigmoid gives logits
    unfed: frozenset[str] = frozenset()  # layers that get 0 at every port
    frozen_statistics: bool = False  # `running` values are their averages, even in training
    trained: frozenset[str] | None = None  # if given, all other layers have `frozen_statistics`
    no_targets: bool = False  # the caller gives no targets
    weightings: frozenset[str] = frozenset()  # the inputs that say how much rows and targets count
    key_steps: int = 1  # the room for the keys of an attention whose weights are read, or that a stream is given
    starts: frozenset[tuple[str, int]] = frozenset()  # values whose past a stream is given, each with its steps
    online: frozenset[str] = frozenset()  # the connections whose synapses go on from one call to the next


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
    """The forward pass of a network. `run` lowers it, and the other methods then give its tensors."""

    layout: WeightLayout
    mode: Mode
    build: Builder = field(default_factory=Builder)
    feedback: Mapping[str, Tensor] = field(default_factory=dict)  # stands in for the caller's data at some inputs
    updates: dict[str, Tensor] = field(default_factory=dict)  # the new `running` averages, by variable

    def __post_init__(self) -> None:
        self.graph = self.layout.directed
        self.context = StreamContext(self.mode.key_steps)
        self.attenders: dict[Apply | str, dict[str, Attender]] = defaultdict(dict)  # by `attend` or arrow, and layer
        self.remembered: list[Remembered] = []
        self.synapses: dict[str, PlasticArrow] = {}  # by connection
        self._layouts: dict[str, AxisLayout] = {}
        self._signals: dict[Signal, Tensor] = {}
        self._tokens: dict[str, Tensor] = {}  # for each one-hot layer, the numbers that it encodes
        self._baselines: dict[str, tuple[Tensor, Tensor]] = {}
        self._propagated: dict[str, list[Tensor]] = {}
        self._equations: dict[tuple[str, str | None], Equations] = {}
        self._delays: dict[tuple[object, int], tuple[Tensor, Callable[[], Tensor]]] = {}
        self._incoming: dict[Signal, list[Connection]] = defaultdict(list)
        for c in self.graph.connections:
            for port in () if c.target in self.mode.unfed else c.ports:
                self._incoming[Signal(c.target, "loop" if c.source == c.target else "feed", port)].append(c)

    def run(self, needed: Collection[str] | None = None, penalised: Collection[str] = ()) -> None:
        """Lowers the whole network with its penalties, or the `needed` layers with those of the `penalised` ones."""
        for layer in self.graph.layers.values():
            if needed is None or layer.name in needed:
                with located(layer.span):
                    check_table(math.prod(layer.sizes))
                for name, span in layer.cell.spans.items() if layer.cell.axes else ():
                    with located(span):
                        check_step_fits(f"{layer.name}.{name}", math.prod(layer.sizes_of(name)), "shorten an axis")
        for signal in self.graph.order:
            hidden_by_clamp = signal.layer in self.mode.clamped and signal[1:] != ("value", "out")
            if (needed is None or signal.layer in needed) and not hidden_by_clamp:
                self._signals[signal] = self._compute(self.graph.layers[signal.layer], signal)
        for name in self.graph.layers if needed is None else penalised:
            for penalty in self.graph.layers[name].cell.penalties:  # before backpatching, since one may add a delay
                self.equations(self.graph.layers[name]).evaluate(penalty)
        for arrow in self.synapses.values():
            arrow.close()
        for delay, operand in self._delays.values():
            delay.operands = (operand(),)

    @property
    def time_axis(self) -> TimeAxis:
        """That of the main clock."""
        return self.axis_of(self.graph.clocks[0] if self.graph.clocks else None)

    def axis_of(self, clock: str | None) -> TimeAxis:
        """Clocks are padded to the longest, so with several each has its lengths. Only the main one streams."""
        name = lengths_name(self.graph, clock)
        streaming = self.mode.streaming and name == LENGTHS
        return TimeAxis(self.build, self.mode.ragged or (len(self.graph.clocks) > 1 and not streaming), streaming, name)

    def time_of(self, layer: Layer, part: str | Apply = "out") -> TimeAxis:
        return self.axis_of(layer.clock_of(part)) if layer.per_step else self.time_axis

    def type(self, layer: Layer, name: str = "out") -> Type:
        """That of a port or a value, as other layers see it."""
        streams = self.mode.streaming and layer.name not in self.graph.context
        return type_of(layer.sizes_of(name), layer.per_step or streams)

    def axis_layout(self, layer: Layer) -> AxisLayout:
        if layer.name not in self._layouts:
            self._layouts[layer.name] = layout_for(layer.cell, layer.sizes[0])
        return self._layouts[layer.name]

    def value(self, layer: Layer, name: str = "out") -> Tensor:
        """A value as other layers see it: at full size, and zero in the padding."""
        if layer.name in self.mode.clamped and name != "out":
            raise ZooError(f"`{layer.name}` is given by the caller, so its value `{name}` is not known")
        value = self._signals[Signal(layer.name, "value", name)]
        return self.materialize(layer, self.axis_layout(layer).to_public(value, name), name)

    def as_out(self, layer: Layer, term: Term) -> Tensor:
        """One of the terms that `out` is made of, laid out as other layers see `out`."""
        return self.axis_layout(layer).to_public(self.equations(layer).along(term, layer.cell.axes_of["out"]), "out")

    def outward(self, layer: Layer, name: str = "out") -> Tensor:
        """A value as the caller sees it, with any trend put back."""
        value = self.value(layer, name)
        baseline = self._baseline(layer) if name == "out" else None
        return value if baseline is None else self.materialize(layer, value + baseline)

    def port(self, layer: Layer, name: str | None = None) -> Tensor:
        """The sum at a port of a layer: by default, its first."""
        port = name or layer.cell.ports[0]
        if layer.name in self.mode.clamped:
            raise ZooError(f"`{layer.name}` is given by the caller, so its port `{port}` is not known")
        return self.materialize(layer, self._signals[Signal(layer.name, "port", port)], port)

    def attention_weights(self, layer: Layer, name: str) -> Tensor:
        """For each head, in the order of the cell's axes, the weight of each of `Mode.key_steps`."""
        if layer.name in self.mode.clamped:
            raise ZooError(f"`{layer.name}` is given by the caller, so its attention is not known")
        attender = self.attenders[attention_site(self.graph, layer, name).key][layer.name]
        public = tuple(axis for axis in layer.cell.axis_lengths(layer.sizes[0]) if axis in attender.head_axes)
        heads = self.axis_layout(layer).offsets(attender.head_axes, public) if public else np.arange(attender.heads)
        return taken(attender.weights(), np.add.outer(heads * self.mode.key_steps, range(self.mode.key_steps)).ravel())

    def synapse_value(self, connection: Connection, name: str) -> Output:
        if connection.key not in self.synapses:
            hint = f'it needs steps, and any target that it reads; the weight is `model.weights["{connection.weight}"]`'
            raise ZooError(f"the synapse of `{connection.weight}` rests here, so it has no `{name}`", hint=hint)
        return self.synapses[connection.key].output(name)

    def given(self, layer: Layer) -> Tensor:
        """What the caller gives for a layer: for `tokens`, their numbers."""
        return self.from_caller(layer.name, layer, (1,) if layer.cell.encoding == "tokens" else None)

    def target(self, output: Layer) -> Tensor:
        if output.target:
            layer = self.graph.layers[output.target.layer]
            clean = self.data(layer) if layer.is_input else self.value(layer).map("stop_gradient")
            return self.time_of(output).ahead(
                self.materialize(output, reshaped(clean, output.sizes)), output.target.ahead
            )
        if output.name not in self.mode.labelled:
            return self.from_caller(target_name(output.name), output)
        labels = self.from_caller(target_name(output.name), output, (1, positions(output.sizes)))
        return labels if output.sizes[0] == 1 else self.materialize(output, one_hot(labels, output.sizes[0]))

    def equations(self, layer: Layer, part: str | Apply = "out") -> Equations:
        """Those of the clock on which this part of the layer runs."""
        if (key := (layer.name, layer.clock_of(part))) not in self._equations:
            name = layer.name if key[1] == layer.clock else f"{layer.name}#{key[1]}"
            random = RandomStream(self.time_of(layer, part), name, self.type(layer))
            read = partial(self._read, layer, part)
            attender = partial(self._attender_in_cell, layer, part)
            equations = Equations(random.time_axis, random.type, read, random, self.axis_layout(layer), attender)
            self._equations[key] = equations
        return self._equations[key]

    def _attender_in_cell(self, layer: Layer, part: str | Apply, attend: Apply) -> tuple[Attender, Equations]:
        attender = Attender(self.time_of(layer, part), self.time_of(layer, attend), self.context, layer.backward)
        self.attenders[attend][layer.name] = attender
        return attender, self.equations(layer, attend)

    def _compute(self, layer: Layer, signal: Signal) -> Tensor:
        """A value has its axes in the order of the layer's layout. A port keeps the public one until it is read."""
        match signal.kind:
            case "value" if signal.name == "out" and layer.name in self.mode.clamped:
                return self.axis_layout(layer).from_public(self.data(layer), "out")
            case "value" if signal.name in layer.cell.running:
                return self._running(layer, signal.name)
            case "value":
                return self._equation(layer, signal.name, signal.name)
            case "port":
                return self._signals[signal._replace(kind="loop")] + self._signals[signal._replace(kind="feed")]
        parts = [self.arriving(c)[c.ports.index(signal.name)] for c in self._incoming[signal]]
        if signal.kind == "feed":
            if layer.is_input:
                parts.append(self.data(layer))
            if (bias := self._bias(layer)) and signal.name in bias.parts and layer.name not in self.mode.unfed:
                parts.append(self.layout.variable(self.build, bias.key, signal.name))
        return self.build.total(parts)

    def _equation(self, layer: Layer, name: str, part: str | Apply) -> Tensor:
        with located(layer.cell.spans[name]):
            return self.equations(layer, part).along(layer.cell.values[name], layer.cell.axes_of[name])

    def _bias(self, layer: Layer) -> Weight | None:
        return self.graph.weights.get(layer.weight_key("bias"))

    def data(self, layer: Layer) -> Tensor:
        """What an input feeds its port: the caller's values less any trend, or one-hot tokens."""
        data = self.feedback.get(layer.name) or self.given(layer)
        if layer.cell.encoding != "tokens":
            baseline = self._baseline(layer)
            return data if baseline is None else self.materialize(layer, data - baseline)
        self._tokens[layer.name] = data
        return self.materialize(layer, one_hot(data, layer.sizes[0]))

    def _baseline(self, layer: Layer) -> Tensor | None:
        """The trend that is subtracted from an input, or added back to an output that predicts that input."""
        series = self.graph.layers[layer.target.layer] if layer.target else layer
        if series.trend is None:
            return None
        if series.name not in self._baselines:
            data = self.feedback.get(series.name) or self.given(series)
            self._baselines[series.name] = trend_baselines(self.time_of(series), data, series.trend)
        return reshaped(self._baselines[series.name][layer.ahead], layer.sizes)

    def from_caller(self, name: str, layer: Layer, sizes: tuple[int, ...] | None = None) -> Tensor:
        """The program's input `name`, laid out as the layer is, or with other `sizes`."""
        sizes = sizes or layer.sizes
        flat = self.type(layer).sized(1, sizes[0] * positions(sizes))
        data = reshaped(self.build.apply(Input(name, flat)), sizes)
        return self.time_of(layer).masked(data) if flat.time else data

    def _running(self, layer: Layer, name: str) -> Tensor:
        """In training, the batch's own value, which also updates the moving average. Otherwise, that average."""
        average = self.layout.variable(self.build, layer.weight_key(name), name)
        if self.mode.frozen_statistics or not self.mode.training or (layer.tied_to or layer.name) not in self._trained:
            return average if layer.cell.axes_of[name] else self.build.take(average, np.zeros((1, 1), int))
        value = self.equations(layer, name).evaluate(layer.cell.values[name])
        variable = variable_name(layer.weight_key(name), name)
        average = self.updates.get(variable, average)  # tied layers update it one after another
        self.updates[variable] = average + (value - average) * RUNNING_MOMENTUM
        return value

    @cached_property
    def _trained(self) -> set[str]:
        """The layers in training, with each tied one replaced by the owner of its weights."""
        names = self.graph.layers if self.mode.trained is None else self.mode.trained
        return {self.graph.layers[name].tied_to or name for name in names}

    def constant(self, layer: Layer, read: Read) -> Tensor:
        """What a cell reads beside its sums and values: a name of the context, a `param` or a `running` average."""
        match read:
            case Read("context", "training"):
                return self.build.tensor(self.mode.training)
            case Read("context", "time"):
                return self.time_of(layer).time
            case Read("context", "unit"):
                return self.build.numbering(1, layer.sizes[0])
            case Read("context", _):
                return self.build.tensor(layer.sizes[0])
        variable = self.layout.variable(self.build, layer.weight_key(read.name), read.name)
        return self.axis_layout(layer).from_public(variable, read.name)

    def _read(self, layer: Layer, part: str | Apply, read: Read) -> Tensor:
        """`part` tells the clock of the equation that reads it."""
        time_axis = self.time_of(layer, part)
        signal = Signal(layer.name, read.kind, read.name)
        match read:
            case Read("context", "time"):
                return time_axis.time
            case Read("context" | "param"):
                return self.constant(layer, read)
            case Read("value", name, 0) if layer.other_clocks and name in clockless_values(layer.cell):
                return self._equation(layer, name, part)
            case Read("value", name, 0):
                return self._signals[signal]
        layout = self.axis_layout(layer)
        axes = layer.cell.axes_of[read.name]
        type_ = self.type(layer).sized(channels=layout.size(axes))

        def whole(tensor: Tensor) -> Tensor:
            if type_ == self.type(layer) and not layer.other_clocks:
                return self.materialize(layer, tensor)
            return (
                time_axis.masked(self.build.broadcast(tensor, type_))
                if type_.time
                else self.build.broadcast(tensor, type_)
            )

        def present() -> Tensor:
            tensor = whole(self._signals[signal])
            return tensor if read.kind == "value" else layout.from_public(tensor, read.name)

        if not read.delay:
            return present()
        is_public = axes == layout.ordered(axes) == layer.cell.public_axes(read.name)
        key = signal if is_public else (signal, "as laid out")  # arrows share the delay only if they see the same order
        past = self.delayed(key, type_, read.delay, layer, time_axis, present)
        name = ".".join([layer.name, read.name, *[read.kind] * (read.kind in ("feed", "loop"))])
        sizes = layer.sizes_of(read.name)
        channels = partial(layout.offsets, layout.ordered(axes), layer.cell.public_axes(read.name))
        start = layer.cell.starts.get(read.name, 0.0)
        state = Remembered(name, past, read.delay, sizes, channels, start != 0.0)
        return whole(self.begun(state, layer, time_axis, partial(self._start, layer, read.name, start)))

    def begun(self, state: Remembered, reader: Layer, time_axis: TimeAxis, start: Callable[[], Tensor]) -> Tensor:
        """A delay, with what it reads before the first step: the past that a stream is given, or else any `start`."""
        past = self._remember(state, time_axis)
        if not state.has_start or state.name in dict(self.mode.starts):
            return past
        return time_axis.before_start(state.steps, reader.backward).where(start(), past)

    def _start(self, layer: Layer, name: str, term: Term) -> Tensor:
        """What `name@1` is at the first step. A draw in it is made once for each sequence."""
        axes = layer.cell.axes_of[name]
        random = RandomStream(self.time_axis, f"{layer.name}#{name}", self.type(layer)._replace(time=False))
        read = partial(self.constant, layer)
        return Equations(self.time_axis, random.type, read, random, self.axis_layout(layer), None, axes).along(
            term, axes
        )

    def arriving(self, connection: Connection) -> list[Tensor]:
        """What a connection adds to each of its ports."""
        if connection.key not in self._propagated:
            source = self.source(connection)
            target = self.graph.layers[connection.target]
            shapes = [target.sizes_of(port) for port in connection.ports]
            sums: dict[int, Tensor] = {}
            for sizes in dict.fromkeys(shapes):
                ports = [number for number, shape in enumerate(shapes) if shape == sizes]
                with located(connection.span):
                    sums |= dict(zip(ports, self.lower_connection(connection, source, sizes, ports), strict=True))
            self._propagated[connection.key] = [sums[number] for number in range(len(shapes))]
            alone = len(self._incoming[Signal(target.name, "feed", connection.ports[0])]) == 1
            if source.tokens and alone and target.cell.encoding == "tokens" and connection.style == Identity():
                self._tokens[target.name] = source.tokens
        return self._propagated[connection.key]

    def lower_connection(
        self, connection: Connection, source: ArrowInput, target: Sizes, ports: list[int]
    ) -> list[Tensor]:
        """What it adds to those of its `ports` that have the sizes `target`."""
        c = connection
        if isinstance(c.style, Reversed):
            weights = self.layout.matrices(self.build, c.style.arrow)
            return [propagate_back(c.style.arrow.style, [source.values], target, source.sizes, weights, self.time_axis)]
        reader = self.graph.layers[c.target]
        time_axis = self.time_of(reader, c.ports[0])
        if self._is_plastic(c):
            self.synapses[c.key] = PlasticArrow(c, self, c.key in self.mode.online, self.mode.training)
            return [reshaped(self.synapses[c.key].carried(source.values), target)]
        weights = self.layout.matrices(self.build, c)
        if isinstance(c.style, ToSequence):
            source = replace(source, time_axis=time_axis)
        if not isinstance(c.style, Attention):
            sums = propagate(c.style, source, target, weights and [weights[port] for port in ports])
            return [self._entering(x, c.source, c) for x in sums] if c.style.ends_time else sums
        attender = self.attenders[c.key][c.target] = Attender(
            time_axis, source.time_axis, self.context, reader.backward
        )
        query = c.style.query and _at_every_step(self._carried(self.graph.layers[c.style.query], "out", c), time_axis)
        return propagate(c.style, replace(source, attender=attender, query=query or None), target, weights)

    def _is_plastic(self, c: Connection) -> bool:
        """With no steps, or in a mode in which its synapse rests, an arrow carries through its stored weight."""
        reader = self.graph.layers[c.target]
        has_target = self.mode.training and bool(reader.target or not self.mode.no_targets)
        goes_on = reader.per_step or c.key in self.mode.online
        return bool(c.synapse and goes_on and changes_weight(c.synapse, self.mode.training, has_target))

    def source(self, connection: Connection) -> ArrowInput:
        """What a connection reads: its source's value, or under teacher forcing its target, after any delay.

        With a delay for each pair, it is the source at each of those delays, side by side.
        """
        if connection.pair_delays:
            lags = self.layout.distinct_delays(connection)
            pasts = [self.source(replace(connection, delay=steps, pair_delays=None)) for steps in lags]
            stacked = self.build.apply(Stack(), *(flattened(past.values) for past in pasts))
            return replace(pasts[0], values=stacked, sizes=(stacked.type.channels,))
        layer = self.graph.layers[connection.source]
        name = connection.value
        sizes = layer.sizes_of(name)
        reader = self.graph.layers[connection.target]
        time_axis = self.time_of(layer, name) if layer.per_step else self.time_of(reader, connection.ports[0])
        if not connection.delay:
            tokens = None if self._bias(layer) else self._tokens.get(layer.name)
            return ArrowInput(self._carried(layer, name, connection), sizes, time_axis, layer.backward, tokens)
        forced = self.mode.training and connection.teacher_forcing and (layer.target or not self.mode.no_targets)
        key: object = target_name(layer.name) if forced else Signal(layer.name, "value", name)
        later = partial(self.target, layer) if forced else partial(self._carried, layer, name, connection)
        delay = connection.delay
        key = key if time_axis == self.time_of(layer, name) else (key, time_axis)
        values = self.delayed(
            key, self.type(layer, name), 1 if isinstance(delay, str) else delay, reader, time_axis, later
        )
        if not isinstance(delay, str):
            state = Remembered(f"{layer.name}.{name}", values, delay, sizes, partial(np.arange, sizes[0]))
            values = self._remember(state, time_axis)
        else:
            delays = _at_every_step(self.value(self.graph.layers[delay]), time_axis)
            values = time_axis.recalled(values, delays, reader.backward)
        if connection.style.ends_time:
            values = time_axis.masked(values)
        return ArrowInput(values, sizes, time_axis, layer.backward)

    def _carried(self, layer: Layer, name: str, connection: Connection) -> Tensor:
        return self._entering(self.value(layer, name), layer.name, connection)

    def _entering(self, value: Tensor, source: str, connection: Connection) -> Tensor:
        """A stream is given a value that its context has worked out for the whole sequence."""
        enters = source in self.graph.context and connection.target not in self.graph.context
        return self.context.given(value) if self.mode.streaming and enters and not value.type.time else value

    def delayed(
        self, key: object, type_: Type, steps: int, reader: Layer, time_axis: TimeAxis, later: Callable[[], Tensor]
    ) -> Tensor:
        """What `later` will give, as it was `steps` before, in the direction in which `reader` runs."""
        steps = -steps if reader.backward else steps
        if (key, steps) not in self._delays:
            delay = self.build.delay_of_later(steps, type_._replace(time=True))
            self._delays[key, steps] = delay, lambda: _at_every_step(later(), time_axis)
        return self._delays[key, steps][0]

    def _remember(self, state: Remembered, time_axis: TimeAxis) -> Tensor:
        """Notes a delay of a stream. Gives it, with any past that the caller has set."""
        if not time_axis.streaming:
            return state.delay
        self.remembered.append(state)
        longest = dict(self.mode.starts).get(state.name)
        return state.started(time_axis, longest) if longest else state.delay

    def materialize(self, layer: Layer, tensor: Tensor, name: str = "out") -> Tensor:
        """Broadcasts to the full type of the layer, or of its port or value `name`, and masks the padding."""
        full = self.build.broadcast(tensor, self.type(layer, name))
        return self.time_of(layer, name).masked(full) if full.type.time else full


def _at_every_step(value: Tensor, time_axis: TimeAxis) -> Tensor:
    return (
        value if value.type.time else time_axis.masked(value.builder.broadcast(value, value.type._replace(time=True)))
    )


def trend_baselines(time_axis: TimeAxis, series: Tensor, trend: Trend) -> tuple[Tensor, Tensor]:
    """The moving average that each step is measured from, and that of the next step. 0 for a unit with no trend."""
    steps = np.array(trend.steps)

    def by_unit(values: Array) -> Tensor:
        return series.builder.constant(values.reshape(series.type.channels, -1).T.astype(float))

    earlier = series.builder.delay_of_later(1, series.type)
    before = time_axis.before_start(1, backward=False).where(series, earlier)
    after = before + (series - before) * by_unit(2 / (steps.clip(1) + 1))
    earlier.operands = (after,)
    follows = by_unit(steps > 0)
    offsets = by_unit(np.array(trend.offsets))
    return follows.where(before + offsets, 0.0), follows.where(after + offsets, 0.0)
