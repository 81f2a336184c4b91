"""Lowers a plastic arrow: its weight is a state of each row, as a cell's matrix state is.

The arrow carries through `w@1` when its target needs that. The synapse's equations follow once both ends are known.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from nndsl.errors import located
from nndsl.graph.expressions import PAIR, SOURCE, TARGET, WEIGHT, Axes, Read
from nndsl.graph.ir import Connection, Layer
from nndsl.graph.synapses import TEACHER, ends_read, synapse_layer
from nndsl.lower.axes import TimeAxis, flattened
from nndsl.lower.cell_axes import AxisLayout, check_step_fits, layout_for, taken
from nndsl.lower.equations import Equations
from nndsl.lower.pair_axes import PairLayout
from nndsl.lower.randomness import RandomStream
from nndsl.lower.remembered import Remembered
from nndsl.lower.styles import ArrowInput
from nndsl.lower.variables import WeightLayout, variable_name
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import SCALAR, Array, Output, Tensor, Type, matrix
from nndsl.tensor.reductions import Final


class ForwardPass(Protocol):
    """What a plastic arrow needs of `Forward`."""

    layout: WeightLayout

    def type(self, layer: Layer) -> Type: ...
    def time_of(self, layer: Layer) -> TimeAxis: ...
    def source(self, connection: Connection) -> ArrowInput: ...
    def value(self, layer: Layer, name: str) -> Tensor: ...
    def port(self, layer: Layer, name: str) -> Tensor: ...
    def target(self, output: Layer) -> Tensor: ...
    def begun(self, state: Remembered, reader: Layer, time_axis: TimeAxis, start: Callable[[], Tensor]) -> Tensor: ...
    def delayed(
        self, key: object, type_: Type, steps: int, reader: Layer, time_axis: TimeAxis, later: Callable[[], Tensor]
    ) -> Tensor: ...


@dataclass
class PlasticArrow:
    """If it `is_online`, each remembered value starts from a variable, whose next value `carried_over` gives."""

    connection: Connection
    forward: ForwardPass
    is_online: bool
    is_training: bool

    def __post_init__(self) -> None:
        c = self.connection
        self.weights = self.forward.layout
        self.reader = self.weights.directed.layers[c.target]
        self.time_axis = self.forward.time_of(self.reader)
        self.build = self.time_axis.build
        self.type = self.forward.type(self.reader).sized(1, 1)
        self.layer = synapse_layer(c, self.weights.directed.layers)
        self.synapse = self.layer.cell
        (self._weight,) = self.weights.matrices(self.build, c)
        if self._weight.pattern:
            delays = len(self.weights.distinct_delays(c)) if c.pair_delays else 1
            lengths = self.synapse.axis_lengths(1)
            self.layout: AxisLayout = PairLayout.of(lengths, self.synapse.axes_of, self._weight.pattern.values, delays)
        else:
            self.layout = layout_for(self.synapse, 1)
        with located(c.span):
            for name in self.synapse.values:
                check_step_fits(f"{self.layer.name}.{name}", self._type_of(name).size, "use fewer units")
        self._now: dict[str, Tensor] = {}
        self._pasts: dict[tuple[str, int], Tensor] = {}

    def carried(self, pre: Tensor) -> Tensor:
        """What reaches the target's port."""
        self._now["pre"] = pre = self._guarded(flattened(pre))
        return self.layout.einsum([(self._past(WEIGHT, 1), PAIR), (pre, [SOURCE])], [TARGET])

    def close(self) -> None:
        """Lowers the equations. It is called once both ends are, and before the delays are backpatched."""
        for port in self.synapse.ports[1:]:
            self._now[port] = self._guarded(flattened(self._end(port)))
        for name in self.synapse.values:
            self._value(name)

    def output(self, name: str) -> Output:
        """One of its values, as callers see it."""
        axes = self.synapse.axes_of[name]
        value = taken(self._whole(name, self._now[name]), self.layout.public_places(axes))
        return Output(self.time_axis.masked(value), self.layout.public_shape(axes))

    def carried_over(self) -> dict[str, Tensor]:
        """The new value of each variable, for a batch of one row. The weight's comes first."""
        new = {}
        for name, lag in self._pasts:
            x = self._delay_operand(name, lag, 1)
            if x.type.time:
                x = self.time_axis.last(x, True) if self.reader.backward else self.build.apply(Final(), x)
            new[self._variable_name(name, lag)] = self.build.sum_to(x, matrix(1, x.type.channels))
        weight = self._variable_name(WEIGHT, 1)
        places = np.empty(self._weight.values.type[2:], int)
        np.put(places, self._weight_places, np.arange(places.size))
        if self._weight.pattern:  # the equations may have left anything in the padding
            places[self._weight.pattern.values < 0] = -1
        new[weight] = self.build.take(new[weight], places)
        return new | {self._variable_name("#started", 0): self._started.map("maximum", 1.0)}

    def _end(self, port: str) -> Tensor:
        c = self.connection
        if port == TEACHER and self.reader.is_output:
            return self.forward.target(self.reader)
        axis, name = ends_read(c)[port]
        if axis == SOURCE:
            return self.forward.source(c if name == c.value else replace(c, value=name, teacher_forcing=False)).values
        return (self.forward.port if name in self.reader.cell.ports else self.forward.value)(self.reader, name)

    @cached_property
    def _equations(self) -> Equations:
        return self._equations_for(self.connection.key, self.type, PAIR)

    def _equations_for(self, name: str, type_: Type, of_draws: Axes) -> Equations:
        random = RandomStream(self.time_axis, name, type_)
        return Equations(self.time_axis, type_, self._read, random, self.layout, None, of_draws)

    def _value(self, name: str) -> Tensor:
        if name not in self._now:
            with located(self.connection.span):
                value = self._equations.along(self.synapse.values[name], self.synapse.axes_of[name])
            if name == WEIGHT and (bounds := self.connection.within):
                value = value.map("maximum", bounds[0]).map("minimum", bounds[1])
            self._now[name] = value
        return self._now[name]

    def _read(self, read: Read) -> Tensor:
        match read:
            case Read("context", "time"):
                return self.time_axis.time if self.type.time else self.build.tensor(0.0)
            case Read("context", _):
                return self.build.tensor(self.is_training)
            case Read("param", name):
                variable = self.weights.variable(self.build, self.layer.weight_key(name), name)
                return self.layout.from_public(variable, name)
        return self._past(read.name, read.delay)

    def _past(self, name: str, steps: int) -> Tensor:
        """Online, a longer delay is a chain of single steps, since each of them has a start of its own."""
        if not steps:
            return self._value(name)
        for lag in range(1, steps + 1) if self.is_online else [steps]:
            if (name, lag) not in self._pasts:
                self._pasts[name, lag] = self._delayed(name, lag, 1 if self.is_online else lag)
        return self._pasts[name, steps]

    def _delayed(self, name: str, lag: int, steps: int) -> Tensor:
        """The value `lag` steps ago, from a delay of so many `steps`."""
        if not self.type.time:
            return self._whole(name, self._start(name, lag))
        operand = partial(self._delay_operand, name, lag, steps)
        key = self.connection.key, name, lag
        delay = self.forward.delayed(key, self._type_of(name), steps, self.reader, self.time_axis, operand)
        axes = self.synapse.axes_of[name]
        has_start = self.is_online or name == WEIGHT or self.synapse.starts.get(name, 0.0) != 0.0
        places = partial(self.layout.public_places, axes)
        state = Remembered(f"{self.layer.name}.{name}", delay, steps, self.layout.public_shape(axes), places, has_start)
        return self._guarded(self.forward.begun(state, self.reader, self.time_axis, partial(self._start, name, lag)))

    def _delay_operand(self, name: str, lag: int, steps: int) -> Tensor:
        """Online, it stands still in the padding, so that the last step has what the last valid one left."""
        x = self._whole(name, self._past(name, lag - steps))
        if self.is_online and self.type.time and self.time_axis.ragged:
            return (self.time_axis.time < self.time_axis.length).where(x, self._pasts[name, lag])
        return self.time_axis.masked(x) if self.reader.backward and self.type.time else x

    def _guarded(self, x: Tensor) -> Tensor:
        """Padding reaches no valid step, and so needs no mask, unless a gradient may bring NaN back from it."""
        return self.time_axis.masked(x) if self.is_training and not self.is_online else x

    def _start(self, name: str, lag: int) -> Tensor:
        axes = self.synapse.axes_of[name]
        if name == WEIGHT:
            start = self.build.take(self._weight.values, self._weight_places[None])
        else:
            equations = self._equations_for(f"{self.connection.key}#{name}", self.type._replace(time=False), axes)
            start = equations.along(self.synapse.starts.get(name, 0.0), axes)
        if not self.is_online or (name, lag) == (WEIGHT, 1):
            return start
        kept = self.build.apply(Variable(self._variable_name(name, lag), matrix(1, self._type_of(name).channels)))
        return self._started.where(kept, start)

    @property
    def _started(self) -> Tensor:
        """0 until the first example has been shown."""
        return self.build.apply(Variable(self._variable_name("#started", 0), SCALAR))

    def _variable_name(self, name: str, lag: int) -> str:
        part = self.connection.ports[0] if (name, lag) == (WEIGHT, 1) else f"{name}@{lag}"
        return variable_name(self.layer.name, part)

    @cached_property
    def _weight_places(self) -> Array:
        """For each channel of `w`, its offset in the weight's variable."""
        offsets = np.arange(self._weight.values.type.size)
        if self._weight.pattern:
            return offsets
        entries = self.weights.join(self.layer.name, lambda _: offsets.reshape(self._weight.values.type[2:]))
        return entries[self.layout.offsets(PAIR, self.layout.ordered(PAIR))]

    def _type_of(self, name: str) -> Type:
        return self.type.sized(1, self.layout.size(self.synapse.axes_of[name]))

    def _whole(self, name: str, x: Tensor) -> Tensor:
        return self.build.broadcast(x, self._type_of(name))
