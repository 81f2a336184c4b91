"""How a cell's named axes lie in a tensor's channels, and the operations that go by those names.

All values of a layer keep their axes in one order, so two of them can meet with no transpose. The last axis of a value
runs along the lanes of a vector, and the order is chosen to keep those full. Ports, params and whatever others read are
in the order that the user wrote, and are rearranged on the way in and out.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nndsl.graph.axes import term_axes
from nndsl.graph.expressions import UNIT, Apply, Axes, Read
from nndsl.graph.ir import Cell
from nndsl.memory import check_memory, check_table
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Lookup, Product
from nndsl.tensor.einsum import Reduction
from nndsl.tensor.interpreter import constant_value
from nndsl.tensor.program import Array, Operand, Tensor

# The cost model, in vector operations. It is the same for every target, so that all draw the same random numbers.
LANES = 16
COST_ACROSS_LANES = 3  # of each result that is reduced from the lanes of a vector
COST_OF_A_SPLIT_LOAD = 1.5  # of a vector that lies across two cache lines, as most do where rows are ragged
COST_OF_A_MOVE = 0.5  # of each value that is transposed
SHORTEST_GEMM_SIDE = 16  # below a vector of terms or of columns, a loop nest keeps its lanes fuller
MOST_GEMMS = 32  # of one contraction: each is a stage of its own
ROUNDING_SLACK = 1e-9  # a position such as `unit / 49 * 49` may fall just short of its whole number
FLOAT32_SLACK = 2.0**-21  # the same for one that the kernels work out: four roundings, as a share of the position
GEMM_WIDER_THAN_PORTS = 4  # beside a matrix state, a GEMM's rows may be so much wider: they are stored for every step
BYTES_FOR_A_VALUE = 16  # in float32: now and a step ago, and likewise its gradient

Factor = tuple[Tensor, Collection[str]]
"""A tensor with the axes that it has. One of a single channel is the same along all of them."""


@dataclass(frozen=True)
class AxisLayout:
    """`lengths` are in the order of memory. `named` has the axes of ports, values and params, if not just `unit`."""

    lengths: Mapping[str, int]
    named: Mapping[str, Axes] = field(default_factory=dict)
    widest_gemm: float = math.inf  # the most channels that a GEMM may read or write

    def ordered(self, axes: Collection[str]) -> Axes:
        return tuple(axis for axis in self.lengths if axis in axes)

    def length(self, axis: str) -> int:
        """What `size(axis)` means."""
        return self.lengths[axis]

    def share(self, build: Builder, whole: Collection[str], along: Axes) -> Operand:
        """The weight of each term in a mean `along` some of the axes of a value."""
        return 1 / self.size(along)

    def size(self, axes: Collection[str]) -> int:
        return math.prod(self.lengths[axis] for axis in axes)

    def einsum(self, factors: Sequence[Factor], output: Collection[str], function: Reduction = "sum") -> Tensor:
        def numbers(axes: Collection[str]) -> tuple[int, ...]:
            return tuple(number for number, axis in enumerate(self.lengths) if axis in axes)

        numbered = [(x, numbers(axes) if x.type.channels > 1 else ()) for x, axes in factors]
        return factors[0][0].builder.einsum(list(self.lengths.values()), numbered, numbers(output), function)

    def as_gemms(self, rows: Factor, weights: Factor, output: Collection[str]) -> Tensor | None:
        """A contraction with weights as GEMMs, in which many rows share each load; None where those would be tiny.

        There is one for each place along the axes that both keep, such as one for each expert.
        """
        (x, own), (w, theirs) = rows, weights
        places = self.ordered({*own}.difference(theirs))
        groups = self.ordered({*own}.intersection(theirs, output))
        terms = self.ordered({*own}.difference(places, groups))
        columns = self.ordered({*theirs}.difference(own))
        depth, width, count = map(self.size, (terms, columns, groups))
        fits = {*places, *groups, *columns} == {*output} and x.type.channels == self.size(own)
        if not (fits and min(depth, width) >= SHORTEST_GEMM_SIDE and count <= MOST_GEMMS and w.type.channels > 1):
            return None
        build = x.builder
        left = self.offsets(self.ordered(own), (*groups, *places, *terms)).reshape(count, 1, -1)
        left = left + np.arange(x.type.positions)[:, None] * x.type.channels
        right = self.offsets(self.ordered(theirs), (*groups, *terms, *columns)).reshape(count, depth, width)
        size = self.size((*places, *columns))
        group_of, place = np.divmod(self.offsets((*groups, *places, *columns), self.ordered(output)), size)
        place = place + np.arange(x.type.positions)[:, None] * size
        products = (
            build.apply(Product(), build.take(x, a.reshape(-1, depth)), build.take(w, b))
            for a, b in zip(left, right, strict=True)
        )
        return build.total(build.take(y, np.where(group_of == n, place, -1)) for n, y in enumerate(products))

    def spread(self, x: Tensor, have: Collection[str], want: Collection[str]) -> Tensor:
        """Broadcasts to more axes. A single channel stays one."""
        return x if x.type.channels == 1 else self.einsum([(x, have)], want)

    def filled(self, x: Tensor, have: Collection[str], want: Collection[str]) -> Tensor:
        """As `spread`, but always with a channel for each place."""
        return x.builder.broadcast(self.spread(x, have, want), x.type.sized(channels=self.size(want)))

    def offsets(self, have: Axes, want: Axes) -> Array:
        """For each place along `want`, its offset in an array with the axes `have`, which are among those."""
        check_table(self.size(want))
        numbered = np.arange(self.size(have)).reshape([self.lengths[axis] for axis in have])
        in_order = numbered.transpose([have.index(axis) for axis in want if axis in have])
        widened = in_order.reshape([self.lengths[axis] if axis in have else 1 for axis in want])
        return np.broadcast_to(widened, [self.lengths[axis] for axis in want]).ravel()

    def rearranged(self, x: Tensor, have: Axes, want: Axes) -> Tensor:
        """From one order of its axes to another."""
        return x if x.type.channels == 1 or have == want else taken(x, self.offsets(have, want))

    def from_public(self, x: Tensor, name: str) -> Tensor:
        axes = self.named.get(name, ())
        return self.rearranged(x, axes, self.ordered(axes))

    def to_public(self, x: Tensor, name: str) -> Tensor:
        axes = self.named.get(name, ())
        return self.rearranged(x, self.ordered(axes), axes)

    def public_shape(self, axes: Axes) -> tuple[int, ...]:
        """That of a synapse's value, which callers see with an axis for each of its own."""
        return tuple(map(self.length, axes)) or (1,)

    def public_places(self, axes: Axes) -> Array:
        """The channel of each place in the `public_shape`."""
        return self.offsets(self.ordered(axes), axes)

    def position(self, build: Builder, axis: str) -> Tensor:
        return build.numbering(1, self.lengths[axis])

    def indexed(self, value: Factor, positions: Mapping[str, Factor]) -> Tensor:
        """The value at these positions, rounded down; 0 outside an axis, and NaN at a position of NaN.

        Positions that are known beforehand make a gather. Any other selects among all that its axis has.
        """
        x = self.filled(*value, {*value[1], *positions})
        known = {axis: found for axis, (at, _) in positions.items() if (found := constant_value(at)) is not None}
        # While it waits for its position, an axis goes by another name: the position may itself run along it.
        waiting = {axis: f"{axis}#" for axis in positions if axis not in known}
        lengths = {name: size for axis, size in self.lengths.items() for name in (waiting.get(axis, axis), axis)}
        layout = AxisLayout(lengths)
        have = tuple(waiting.get(axis, axis) for axis in self.ordered({*value[1], *positions}))
        axes = {*have}.difference(known).union(*(positions[axis][1] for axis in known))
        if known:
            x = taken(x, layout._gather(have, layout.ordered(axes), {a: (known[a], positions[a][1]) for a in known}))
        for axis, name in waiting.items():
            at, along = positions[axis]
            slack = (at * FLOAT32_SLACK).map("minimum", 0.25)  # never as much as a place
            x = layout._selected((x, axes), name, ((at + slack).map("floor"), along))
            axes = axes.union(along) - {name}
        return x

    def _gather(self, have: Axes, want: Axes, positions: Mapping[str, tuple[Array, Collection[str]]]) -> Array:
        offsets = np.zeros(self.size(want), int)
        is_inside = np.ones(len(offsets), bool)
        for axis in have:
            if axis in positions:
                values, along = positions[axis]
                given = values.ravel()[self.offsets(self.ordered(along) if values.size > 1 else (), want)]
                at = np.floor(given + ROUNDING_SLACK)
            else:
                at = self.offsets((axis,), want)
            is_inside &= (at >= 0) & (at < self.lengths[axis])
            offsets = offsets * self.lengths[axis] + np.where(is_inside, at, 0).astype(int)
        return np.where(is_inside, offsets, -1)

    def _selected(self, value: Factor, axis: str, position: Factor) -> Tensor:
        (x, have), (at, along) = value, position
        build = x.builder
        rest = {*have, *along} - {axis}
        if at.type.batch and not (x.type.batch or along or at.type.size > 1):  # a row of a table, as for a token
            table = self.offsets(self.ordered(have), (axis, *self.ordered(rest))).reshape(self.lengths[axis], -1)
            chosen = build.apply(Lookup(), at, build.take(x, table))
        else:
            pair = {axis, *along}
            is_chosen = self.spread(at, along, pair).map("equal", self.spread(self.position(build, axis), [axis], pair))
            whole = rest | {axis}
            candidates = self.spread(is_chosen, pair, whole).where(self.spread(x, have, whole), 0.0)
            chosen = self.einsum([(self.filled(candidates, whole, whole), whole)], rest)
        return self.spread(at.map("unordered", at), along, rest).where(math.nan, chosen)


def check_step_fits(name: str, size: int, hint: str) -> None:
    check_memory(BYTES_FOR_A_VALUE * size, f"one step of `{name}`, for one row,", hint)


def taken(x: Tensor, channels: Array) -> Tensor:
    """These channels of each position, where -1 gives zero."""
    starts = np.arange(x.type.positions)[:, None] * x.type.channels
    return x.builder.take(x, np.where(channels < 0, -1, starts + channels))


def layout_for(cell: Cell, units: int) -> AxisLayout:
    """Hill climbing from the order as written: each step moves the one axis that saves the most to the end."""
    if not cell.axes:
        return AxisLayout({UNIT: units}, cell.axes_of)
    lengths = cell.axis_lengths(units)
    axes = term_axes(cell.values.values(), cell.axes_of)
    calls = [part for part in list(axes) if isinstance(part, Apply)]
    loops = Counter((axes[x].union(*(axes[y] for y in x.arguments)), axes[x]) for x in calls)
    crossing = [cell.axes_of[name] for name in (*cell.ports, "out") if name in cell.axes_of]

    def cost(order: Axes) -> float:
        layout = AxisLayout({axis: lengths[axis] for axis in order})
        total = sum(COST_OF_A_MOVE * layout.size(each) for each in crossing if layout.ordered(each) != each)
        for (over, kept), count in loops.items():
            if last := [axis for axis in layout.ordered(over) if lengths[axis] > 1][-1:]:
                vectors: float = layout.size(over) // lengths[last[0]] * math.ceil(lengths[last[0]] / LANES)
                vectors *= COST_OF_A_SPLIT_LOAD if lengths[last[0]] % LANES else 1
                total += count * (vectors + COST_ACROSS_LANES * layout.size(kept) * (last[0] not in kept))
        return total

    order = tuple(lengths)
    while cost(best := min(((*(x for x in order if x != axis), axis) for axis in order), key=cost)) < cost(order):
        order = best
    layout = AxisLayout({axis: lengths[axis] for axis in order}, cell.axes_of)
    widest = GEMM_WIDER_THAN_PORTS * max(map(layout.size, crossing), default=1)
    states = (layout.size(axes[x]) for x in list(axes) if isinstance(x, Read) and x.delay)
    return replace(layout, widest_gemm=widest) if max(states, default=0) >= widest else layout
