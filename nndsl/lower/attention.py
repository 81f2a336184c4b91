"""Attention, for the `attention` arrow and for `attend` alike.

It is flash attention, but for two cases that need a place for each step of the keys: where a caller reads its weights,
and where a stream attends to a sequence that is known beforehand. There the steps become an axis of an `Einsum`.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from nndsl.lower.axes import TimeAxis, flat_input
from nndsl.lower.cell_axes import AxisLayout, Factor, taken
from nndsl.tensor.bands import UNLIMITED, AttentionForward, Band
from nndsl.tensor.builder import in_one_row
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Tensor, Type

HEAD, PLACE, WIDTH = "head", "place", "width"
LEAST_ROOM = 16  # for the steps of the keys: one vector of them


def room_for(steps: int) -> int:
    """The places for so many steps of the keys: a power of two, so that few sizes are compiled."""
    return max(LEAST_ROOM, 1 << (steps - 1).bit_length())


@dataclass
class StreamContext:
    """What a stream is given of the layers before it, such as an encoder's keys: `tensors`, by the name of an input.

    Another program makes them, once. One that has time comes flat, padded with zeros to so many `steps`.
    """

    steps: int
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def given(self, x: Tensor) -> Tensor:
        flat = in_one_row(x)
        name = next((name for name, other in self.tensors.items() if other is flat), f"#context{len(self.tensors)}")
        self.tensors[name] = flat
        if x.type.time:
            return x.builder.apply(Input(name, Type(False, True, 1, self.steps * x.type.size)))
        return flat_input(x.builder, name, x.type)


@dataclass
class Attender:
    """One attention, whose queries run along `time_axis` and whose keys and values run along `key_axis`."""

    time_axis: TimeAxis
    key_axis: TimeAxis
    context: StreamContext
    backward: bool = False
    head_axes: tuple[str, ...] = ()  # of an `attend`: the axes that its heads run along, in the order of memory
    _scored: tuple[Tensor, Tensor, int, Band] | None = None

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, heads: int, causal: bool, window: int) -> Tensor:
        """All three are flat, head after head, and equally wide. A `window` of 0 has no limit."""
        reach = window - 1 if window else UNLIMITED
        band = Band(reach, 0 if causal else reach)
        band = band.mirrored if self.backward else band
        self._scored = queries, keys, heads, band
        if self.key_axis.streaming == self.time_axis.streaming:
            attention = AttentionForward(band, heads, crosses=self.key_axis != self.time_axis)
            mixed = queries.builder.apply(attention, self.key_axis.length, queries, keys, values)
            # Across clocks, the queries in the padding count too. The mask keeps their gradient from the keys.
            return self.time_axis.masked(mixed) if attention.crosses else mixed
        layout = AxisLayout({HEAD: heads, PLACE: self.context.steps, WIDTH: queries.type.channels // heads})
        by_place = layout.rearranged(self._by_place(values), (PLACE, HEAD, WIDTH), (HEAD, PLACE, WIDTH))
        return layout.einsum([(self.weights(), (HEAD, PLACE)), (by_place, (HEAD, PLACE, WIDTH))], (HEAD, WIDTH))

    def of_named(
        self, layout: AxisLayout, q: Factor, k: Factor, v: Factor, over: str, causal: bool, window: int
    ) -> Tensor:
        """`attend`. Each place along the other axes of `q` and `k` is a head. Zeros pad the narrower side."""
        heads = self.head_axes = layout.ordered({*q[1], *k[1]} - {over})
        own = layout.ordered({*v[1]}.difference(heads))
        count = layout.size(heads)
        width = max(layout.lengths[over], layout.size(own))

        def packed(factor: Factor, inner: tuple[str, ...], time_axis: TimeAxis) -> Tensor:
            x, axes = factor
            offsets = layout.offsets(layout.ordered(axes) if x.type.channels > 1 else (), (*heads, *inner))
            index = np.pad(offsets.reshape(count, -1), [(0, 0), (0, width - layout.size(inner))], constant_values=-1)
            return taken(
                time_axis.masked(x.builder.broadcast(x, x.type._replace(time=True, batch=True))), index.ravel()
            )

        sides = packed(q, (over,), self.time_axis), packed(k, (over,), self.key_axis), packed(v, own, self.key_axis)
        unpadded = np.arange(count * width).reshape(count, width)[:, : layout.size(own)].ravel()
        mixed = taken(self(*sides, count, causal, window), unpadded)
        return layout.rearranged(mixed, (*heads, *own), layout.ordered({*heads, *own}))

    @property
    def heads(self) -> int:
        assert self._scored
        return self._scored[2]

    def weights(self) -> Tensor:
        """At each step, for each head, the weight of each of the context's `steps`."""
        assert self._scored
        queries, keys, heads, band = self._scored
        layout = AxisLayout({HEAD: heads, WIDTH: queries.type.channels // heads, PLACE: self.context.steps})
        by_place = layout.rearranged(self._by_place(keys), (PLACE, HEAD, WIDTH), (HEAD, WIDTH, PLACE))
        pair = HEAD, PLACE
        scores = layout.einsum([(queries, (HEAD, WIDTH)), (by_place, (HEAD, WIDTH, PLACE))], pair)
        place = layout.position(queries.builder, PLACE)
        is_seen = place < self.key_axis.length
        for reach, distance in zip(band, (self.time_axis.time - place, place - self.time_axis.time), strict=True):
            is_seen = is_seen if reach == UNLIMITED else is_seen * (distance < reach + 1)
        scores = layout.spread(is_seen, [PLACE], pair).where(scores, -math.inf)
        peak = layout.einsum([(scores, pair)], [HEAD], "max")
        exponentials = layout.spread(is_seen, [PLACE], pair).where(
            (scores - layout.spread(peak, [HEAD], pair)).map("exp"), 0.0
        )
        total = layout.einsum([(exponentials, pair)], [HEAD])
        return self.time_axis.masked(exponentials / layout.spread(total, [HEAD], pair))

    def _by_place(self, x: Tensor) -> Tensor:
        """All steps of the keys or values, one after another in the channels."""
        x = self.key_axis.masked(x)
        if self.time_axis.streaming:
            return self.context.given(x)
        layout = AxisLayout({PLACE: self.context.steps, WIDTH: x.type.channels})
        is_now = self.key_axis.time.map("equal", layout.position(x.builder, PLACE))
        placed = layout.filled(is_now, [PLACE], (PLACE, WIDTH)).where(layout.spread(x, [WIDTH], (PLACE, WIDTH)), 0.0)
        return x.builder.sum_to(placed, placed.type._replace(time=False))
