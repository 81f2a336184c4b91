"""The primitives of event-driven simulation, with their NumPy meanings. `passes/events.py` brings them in.

An *event* is a value that is not zero. The pairs of a sparse weight are kept by source (CSC), so that an event finds
its own in one run.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from nndsl.passes.layout import divide_up, round_up
from nndsl.tensor.elementwise import Map, joined
from nndsl.tensor.movement import picked
from nndsl.tensor.program import Array, Extents, Primitive, Program, Type, require

SEGMENT_UNITS = 4096
"""A list has segments of up to about so many units, so that threads can share its making. Their sums fit in L1."""
SEGMENT_GRANULE = 64
"""Each begins at a whole number of the widest vectors."""
UPDATE_PARTS = 8
"""The shares of an update that threads can take: each has its own segments of the lists."""


class Encoding(Primitive):
    """A primitive that holds a value in a form of its own. A stream's state is read and set through these two."""

    def encode(self, values: Array) -> Array:
        raise NotImplementedError

    def decode(self, held: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class ListEvents(Encoding):
    """Stream compaction. Each segment of the `units` has its count of events, and then the unit and value of each.

    So all zeros is an empty list, and a `Delay` of a list is the list of the delay. What follows the events is unused.
    """

    units: int
    most_segments: ClassVar[int] = 32

    @property
    def segment_units(self) -> int:
        count = min(self.most_segments, 1 << ((self.units - 1) // SEGMENT_UNITS).bit_length())
        return round_up(divide_up(self.units, count), SEGMENT_GRANULE)

    @property
    def segments(self) -> int:
        return divide_up(self.units, self.segment_units)

    @property
    def pitch(self) -> int:
        return 2 * self.segment_units + SEGMENT_GRANULE

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        require(x.batch and x[2:] == (1, self.units), "only a row has events")
        return x.sized(channels=self.segments * self.pitch)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return self.encode(operands[0])

    def encode(self, values: Array) -> Array:
        held = np.zeros((*values.shape[:-1], self.segments, self.pitch))
        for segment in range(self.segments):
            own = values[..., segment * self.segment_units :][..., : self.segment_units]
            order = np.argsort(own == 0, -1, kind="stable")
            held[..., segment, 0] = np.count_nonzero(own, -1)
            held[..., segment, 1::2][..., : own.shape[-1]] = order + segment * self.segment_units
            held[..., segment, 2::2][..., : own.shape[-1]] = np.take_along_axis(own, order, -1)
        return held.reshape(*values.shape[:-1], -1)

    def decode(self, held: Array) -> Array:
        lists = held.reshape(-1, self.segments, self.pitch)
        rows, segments, events = np.nonzero(np.arange(self.segment_units) < lists[..., :1])
        values = np.zeros((len(lists), self.units), held.dtype)
        values[rows, lists[rows, segments, 2 * events + 1].astype(int)] = lists[rows, segments, 2 * events + 2]
        return values.reshape(*held.shape[:-1], -1)


@dataclass(frozen=True)
class MergeEvents(ListEvents):
    """One list from several of the form `part`, such as a source's at each delay. Their units are interleaved.

    So the pairs of one source lie together, and what a spike fetched for one delay is in the cache for the next.
    """

    part: ListEvents
    most_segments = 1

    def type(self, *operands: Type) -> Type:
        require(len(operands) * self.part.units == self.units, "the lists do not fit")
        return joined(*operands).sized(channels=self.pitch)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        rows = np.stack([self.part.decode(each) for each in operands], -1)
        return self.encode(rows.reshape(*rows.shape[:3], -1))


@dataclass(frozen=True, eq=False)
class PairsBySource:
    """The pairs of source `s` are `starts[s]` to `starts[s + 1]`, with their `targets` in rising order.

    `places` has the offset of each in the weight's ELLPACK form, which has `shape`.
    """

    starts: Array = field(repr=False)
    targets: Array = field(repr=False)
    places: Array = field(repr=False)
    shape: tuple[int, int]

    @property
    def count(self) -> int:
        return len(self.targets)

    @property
    def sources(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    @cached_property
    def inverse(self) -> Array:
        """For each place of the ELLPACK form, its pair, or -1."""
        pairs = np.full(self.shape[0] * self.shape[1], -1, np.int32)
        pairs[self.places] = np.arange(self.count, dtype=np.int32)
        return pairs


@dataclass(frozen=True)
class EventProduct(Primitive):
    """A `SparseProduct` that goes through the pairs of the events alone, source after source.

    Its operands are the weights, by source, and then a list. Plastic weights are three operands, as those of `where`:
    a test for the first step, the stored weights, and the row's own.
    """

    pairs: PairsBySource
    listing: ListEvents

    def type(self, *operands: Type) -> Type:
        require(self.listing.units == len(self.pairs.starts) - 1, "the list does not fit")
        return operands[-1].sized(channels=self.pairs.shape[1])

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        weights = _weights_now(self.pairs, *operands[:3]) if operands[2:] else operands[0]
        x = self.listing.decode(operands[-1])
        terms = picked(x[..., self.pairs.sources] * weights, self.pairs.inverse.reshape(self.pairs.shape), 3)
        return np.asarray(terms.sum(3))


class Leaf(NamedTuple):
    """A line of an `EventUpdate` that reads an operand: through one of its `indexes`, or with None as one number."""

    operand: int
    through: int | None


UpdateLine = Leaf | tuple[str, tuple[int, ...]]
"""In SSA form: a `Leaf`, or a function of earlier lines. Line 0 is the last weight, and is not written."""


@dataclass(frozen=True)
class EventUpdate(Encoding):
    """The weights of a plastic arrow, by source, after a step. Its `lines` change none whose `gates` are all zero.

    Its operands are the weights before, as for an `EventProduct`; those of its leaves; and a list for each gate. Each
    of the `indexes` has a channel for each pair, and the first is that of the sources.

    A channel for each of `UPDATE_PARTS` follows, and is 1 once the lines have run on every pair. Until then, a
    weight may lie outside their bounds.
    """

    pairs: PairsBySource
    lines: tuple[UpdateLine, ...] = field(repr=False)
    gates: tuple[int, ...]  # the line of each
    indexes: tuple[Array, ...] = field(repr=False, compare=False)  # the `pairs` are one arrow's own

    def type(self, *operands: Type) -> Type:
        require(operands[2].channels == self.pairs.count + UPDATE_PARTS, "the state does not fit")
        return operands[2]

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        values = [_weights_now(self.pairs, *operands[:3])]
        for line in self.lines:
            if isinstance(line, Leaf):
                x = operands[line.operand]
                values.append(x if line.through is None else x[..., self.indexes[line.through]])
            else:
                values.append(Map(line[0]).evaluate(extents, *(values[number] for number in line[1])))
        is_fresh = (operands[0] != 0) | (operands[2][..., -1:] == 0)
        is_touched = is_fresh | np.any([values[gate] != 0 for gate in self.gates], 0)
        weights = np.where(is_touched, values[-1], values[0])
        return np.concatenate([weights, np.ones((*weights.shape[:-1], UPDATE_PARTS))], -1)

    def encode(self, values: Array) -> Array:
        return picked(values, np.append(self.pairs.places, [-1] * UPDATE_PARTS), values.ndim - 1)

    def decode(self, held: Array) -> Array:
        return picked(held, self.pairs.inverse, held.ndim - 1)


def _weights_now(pairs: PairsBySource, is_first: Array, stored: Array, own: Array) -> Array:
    return np.where(is_first, stored, own[..., : pairs.count])


def has_events(program: Program) -> bool:
    return program.derived(_lists_events)


def _lists_events(program: Program) -> bool:
    return any(isinstance(x.primitive, ListEvents) for x in program.tensors)
