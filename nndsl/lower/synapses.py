"""Lowers a plastic arrow: its weight is a state of each row, as a cell's matrix state is.

The arrow carries through `w@1` when its target needs that. The synapse's equations follow once both ends are known.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nndsl.errors import located
from nndsl.graph.expressions import PAIR, SOURCE, TARGET, Read
from nndsl.graph.ir import Connection
from nndsl.graph.synapses import LAST_WEIGHT, WEIGHT, synapse_layer
from nndsl.lower.axes import TimeAxis
from nndsl.lower.cell_axes import AxisLayout, layout_for, taken
from nndsl.lower.equations import Equations
from nndsl.lower.pair_axes import PairLayout
from nndsl.lower.randomness import RandomStream
from nndsl.lower.remembered import Remembered
from nndsl.lower.variables import WeightLayout, variable_name
from nndsl.memory import check_memory
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import SCALAR, Array, Tensor, Type, matrix
from nndsl.tensor.reductions import Final

BYTES_FOR_A_VALUE = 16  # in float32: now and a step ago, and likewise its gradient


@dataclass
class PlasticArrow:
    """`type` has the time and batch of its target. `recall` notes a stream's delay, and says if it has been set.

    If it `is_online`, each remembered value starts from a variable, and `carried_over` gives those their next values.
    """

    connection: Connection
    weights: WeightLayout
    time_axis: TimeAxis
    type: Type
    is_online: bool
    is_training: bool
    recall: Callable[[Remembered, TimeAxis], tuple[Tensor, bool]]

    def __post_init__(self) -> None:
        c = self.connection
        self.build = self.time_axis.build
        self.layer = synapse_layer(c, self.weights.directed.layers)
        self.synapse = self.layer.cell
        self.backward = self.weights.directed.layers[c.target].backward
        (self._weight,) = self.weights.matrices(self.build, c)
        if self._weight.pattern:
            delays = len(self.weights.distinct_delays(c)) if c.pair_delays else 1
            lengths = self.synapse.axis_lengths(1)
            self.layout: AxisLayout = PairLayout.of(lengths, self.synapse.axes_of, self._weight.pattern.values, delays)
        else:
            self.layout = layout_for(self.synapse, 1)
        with located(c.span):
            for name in self.synapse.values:
                size = BYTES_FOR_A_VALUE * self.layout.size(self.synapse.axes_of[name])
                check_memory(size, f"one step of `{self.layer.name}.{name}`, for one row,", "use fewer units")
        self._now: dict[str, Tensor] = {}
        self._pasts: dict[tuple[str, int], Tensor] = {}
        self._open: list[tuple[Tensor, str, int]] = []  # each delay, and the past that is to be its operand

    def carried(self, pre: Tensor) -> Tensor:
        """What reaches the target's port."""
        self._now["pre"] = pre
        return self.layout.einsum([(self._past(LAST_WEIGHT.name, 1), PAIR), (pre, [SOURCE])], [TARGET])

    def close(self, end: Callable[[str], Tensor]) -> None:
        """Lowers the equations, given each of the synapse's ports, and backpatches the delays."""
        self._now = {port: end(port) for port in self.synapse.ports if port != "pre"} | self._now
        for name in self.synapse.values:
            self._value(name)
        for delay, name, steps in self._open:
            delay.operands = (self._whole(name, self._past(name, steps)),)

    def public(self, name: str) -> tuple[Tensor, tuple[int, ...]]:
        """One of its values as callers see it, and its shape."""
        places, shape = self._public_places(name)
        return self._masked(taken(self._whole(name, self._now[name]), places)), shape

    def carried_over(self) -> dict[str, Tensor]:
        """The new value of each variable, for a batch of one row. The first is the weight's."""
        new = {}
        for name, steps in self._pasts:
            x = self._whole(name, self._past(name, steps - 1))
            if x.type.time:
                is_plain = not (self.time_axis.ragged or self.backward)
                x = self.build.apply(Final(), x) if is_plain else self.time_axis.last(x, self.backward)
            new[self._variable_name(name, steps)] = self.build.sum_to(x, matrix(1, x.type.channels))
        weight = self._variable_name(WEIGHT, 1)
        new[weight] = self.build.take(
            new[weight], np.argsort(self._weight_places).reshape(self._weight.values.type[2:])
        )
        return new | {self._variable_name("#started", 0): self._started.map("maximum", 1.0)}

    @cached_property
    def _equations(self) -> Equations:
        return self._equations_for(self.connection.key, self.type.sized(1, 1))

    def _equations_for(self, name: str, type_: Type) -> Equations:
        return Equations(self.time_axis, type_, self._read, RandomStream(self.time_axis, name, type_), self.layout)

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
                return self.layout.from_public(
                    self.weights.variable(self.build, self.layer.weight_key(name), name), name
                )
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
        start = self._start(name, lag)
        if not self.type.time:
            return self._whole(name, start)
        delay = self.build.delay_of_later(-steps if self.backward else steps, self._type_of(name))
        self._open.append((delay, name, lag - steps))
        has_start = self.is_online or name == WEIGHT or self.synapse.starts.get(name, 0.0) != 0.0
        past = delay
        if self.time_axis.streaming:
            places, shape = self._public_places(name)
            state = Remembered(f"{self.layer.name}.{name}", delay, steps, shape, places, has_start, is_flat=True)
            past, is_given = self.recall(state, self.time_axis)
            has_start &= not is_given
        return self.time_axis.before_start(steps, self.backward).where(start, past) if has_start else past

    def _start(self, name: str, lag: int) -> Tensor:
        if name == WEIGHT:
            start = self.build.take(self._weight.values, self._weight_places[None])
        else:
            equations = self._equations_for(f"{self.connection.key}#{name}", Type(False, True, 1, 1))
            start = equations.along(self.synapse.starts.get(name, 0.0), self.synapse.axes_of[name])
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
        if self._weight.pattern:
            return np.arange(self._weight.values.type.size)
        (entries,) = self.weights.split(self.layer.name, np.arange(self.layout.size(PAIR))).values()
        return np.argsort(entries, None)[self.layout.offsets(PAIR, self.layout.ordered(PAIR))]

    def _public_places(self, name: str) -> tuple[Array, tuple[int, ...]]:
        axes = self.synapse.axes_of[name]
        if isinstance(self.layout, PairLayout):
            return self.layout.public_places(axes)
        return self.layout.offsets(self.layout.ordered(axes), axes), tuple(map(self.layout.length, axes)) or (1,)

    def _type_of(self, name: str) -> Type:
        return self.type.sized(1, self.layout.size(self.synapse.axes_of[name]))

    def _whole(self, name: str, x: Tensor) -> Tensor:
        """At full size. Padding is masked only where it comes first, since otherwise it reaches no valid step."""
        whole = self.build.broadcast(x, self._type_of(name))
        return self._masked(whole) if self.backward else whole

    def _masked(self, x: Tensor) -> Tensor:
        return self.time_axis.masked(x) if x.type.time else x
