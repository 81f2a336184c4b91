"""The axes of a synapse on a `random` arrow, where only some pairs of `source` and `target` exist.

A value that has both axes lies as the weight does, in ELLPACK form: a `SLOT` for each of a target's sources stands in
place of `source`. So a source's values reach the pairs by a gather, and a target's by a broadcast.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nndsl.graph.expressions import PAIR, SOURCE, TARGET, Axes
from nndsl.lower.cell_axes import AxisLayout, Factor, taken
from nndsl.tensor.builder import Builder
from nndsl.tensor.einsum import Reduction
from nndsl.tensor.movement import picked, readers
from nndsl.tensor.program import Array, Operand, Tensor

SLOT = "#slot"
NEUTRAL: Mapping[Reduction, float] = {"sum": 0.0, "product": 1.0, "max": -np.inf}


@dataclass(frozen=True, kw_only=True)
class PairLayout(AxisLayout):
    """`index` is (slots, targets), with each pair's place along `source`, or -1.

    With a delay for each pair, `source` runs through the `sources` once for each distinct delay.
    """

    index: Array
    sources: int
    _tables: dict[object, Tensor] = field(default_factory=dict)  # so that each gather and mask is made once

    @classmethod
    def of(cls, lengths: Mapping[str, int], named: Mapping[str, Axes], index: Array, delays: int) -> "PairLayout":
        own = {axis: length for axis, length in lengths.items() if axis not in PAIR}
        ends = {SOURCE: delays * lengths[SOURCE], SLOT: len(index), TARGET: lengths[TARGET]}
        return cls(own | ends, named, widest_gemm=0, index=index, sources=lengths[SOURCE])

    @cached_property
    def _dense(self) -> AxisLayout:
        return AxisLayout(self.lengths)

    @cached_property
    def _exists(self) -> Array:
        return self.index >= 0

    def length(self, axis: str) -> int:
        return self.sources if axis == SOURCE else self.lengths[axis]

    def size(self, axes: Collection[str]) -> int:
        return super().size(_stored(axes))

    def position(self, build: Builder, axis: str) -> Tensor:
        if self.length(axis) == self.lengths[axis]:
            return super().position(build, axis)
        return build.constant(np.arange(self.lengths[axis])[None] % self.sources)

    def share(self, build: Builder, whole: Collection[str], along: Axes) -> Operand:
        """A mean is over the pairs that exist. It is 0 where there are none."""
        if not {*whole}.issuperset(PAIR):
            return super().share(build, whole, along)
        ones = self.filled(build.tensor(1.0), whole, whole)
        return 1.0 / self.einsum([(ones, whole)], {*whole}.difference(along)).map("maximum", 1.0)

    def einsum(self, factors: Sequence[Factor], output: Collection[str], function: Reduction = "sum") -> Tensor:
        whole = {*output}.union(*(axes for _, axes in factors))
        if not whole.issuperset(PAIR):
            return self._dense.einsum(factors, output, function)
        stored = _stored(whole)
        first, *others = (self._dense.spread(*self._at_pairs(*factor), stored) for factor in factors)
        product = self._dense.filled(first * others[0] if others else first, stored, stored)
        if {*output}.issuperset(PAIR):
            return self._dense.einsum([(product, stored)], _stored(output), function)
        layout = self._dense
        exists = self._exists
        if SOURCE in output:  # the same form with the sides swapped: for each source, a slot for each of its targets
            places = readers(self.index, self.lengths[SOURCE]).T
            own = {axis: length for axis, length in self.lengths.items() if axis not in (*PAIR, SLOT)}
            layout = AxisLayout(own | {SLOT: len(places), SOURCE: self.lengths[SOURCE]})
            starts = np.arange(0, product.type.channels, self.index.size)[:, None]
            product = taken(product, np.where(places.ravel() < 0, -1, starts + places.ravel()).ravel())
            stored = stored - {TARGET} | {SOURCE}
            exists = places >= 0
        if not exists.all():
            key = SOURCE in output, layout.size(stored)
            if key not in self._tables:
                self._tables[key] = product.builder.constant(np.resize(exists, (1, layout.size(stored))))
            product = self._tables[key].where(product, NEUTRAL[function])
        return layout.einsum([(product, stored)], output, function)

    def indexed(self, value: Factor, positions: Mapping[str, Factor]) -> Tensor:
        """If the result has pairs, the index is along axes of the synapse's own."""
        result = {*value[1]}.difference(positions).union(*(axes for _, axes in positions.values()))
        if not result.issuperset(PAIR):
            return self._dense.indexed(value, positions)
        return self._dense.indexed(self._at_pairs(*value), {axis: self._at_pairs(*x) for axis, x in positions.items()})

    def public_shape(self, axes: Axes) -> tuple[int, ...]:
        """Pairs are one axis, the last, in the order of the weight's entries. Distinct delays come before `source`."""
        if {*axes}.issuperset(PAIR):
            return *(self.length(axis) for axis in axes if axis not in PAIR), int(np.count_nonzero(self._exists))
        delays = self.lengths[SOURCE] // self.sources
        sizes = ([delays] * (axis == SOURCE and delays > 1) + [self.length(axis)] for axis in axes)
        return tuple(size for each in sizes for size in each) or (1,)

    def public_places(self, axes: Axes) -> Array:
        if not {*axes}.issuperset(PAIR):
            return super().public_places(axes)
        own = tuple(axis for axis in axes if axis not in PAIR)
        pairs = np.arange(self.index.size).reshape(self.index.shape).T[self._exists.T]
        if self.lengths[SOURCE] > self.sources:  # then a target's slots go by delay first
            pairs = pairs[np.lexsort((self.index.ravel()[pairs] % self.sources, pairs % self.lengths[TARGET]))]
        return np.ravel(np.add.outer(self._dense.offsets(self.ordered(own), own) * self.index.size, pairs))

    def from_public(self, x: Tensor, name: str) -> Tensor:
        """Of a param, which is stored for all pairs, and once for all delays."""
        axes = self.named[name]
        stored = self.ordered(_stored(axes))
        sources = self.index if SLOT in stored else np.arange(self.lengths[SOURCE])
        places = np.zeros(self.size(axes), int)
        for axis in axes:
            along = self.ordered((SLOT, TARGET)) if axis == SOURCE and SLOT in stored else (axis,)
            at = self._dense.offsets(along, stored)
            places = places * self.length(axis) + (sources.ravel()[at] % self.sources if axis == SOURCE else at)
        return taken(x, places)

    def _at_pairs(self, x: Tensor, axes: Collection[str]) -> Factor:
        if SOURCE not in axes or TARGET in axes:
            return x, _stored(axes)
        if (x, SOURCE) not in self._tables and x.type.channels > 1:
            rows = np.arange(x.type.channels, dtype=self.index.dtype).reshape(-1, self.lengths[SOURCE])
            self._tables[x, SOURCE] = x.builder.take(x, picked(rows, self.index, 1, -1).reshape(1, -1))
        return self._tables.get((x, SOURCE), x), _stored({*axes, TARGET})


def _stored(axes: Collection[str]) -> set[str]:
    return {*axes, SLOT} - {SOURCE} if SOURCE in axes and TARGET in axes else {*axes}
