"""The kernel of a cell with axes: the loops of `schedule/nests.py`, with all their sizes known at compile time.

A loop's last axis runs along the lanes. Each is emitted so:

    for each row of the block                              rows are independent, and hide each other's latency
      for each place on the outer axes
        for each tile: a few vectors of the last axis      loads that lack the inner axis are hoisted to here
          for each place on the inner axis                 reductions over it stay in registers

A reduction that keeps the last axis adds vectors. Any other keeps a vector for each of its results, and transposes
those at the end, so that one tree of shuffles serves a whole vector of results.
"""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import NamedTuple

from nndsl.backends.cpu.codegen import functions
from nndsl.backends.cpu.codegen.abi import BlockEmitter
from nndsl.backends.cpu.codegen.emitter import Emitter, Local, Value
from nndsl.backends.cpu.codegen.functions import COMBINE, NEUTRAL
from nndsl.backends.cpu.codegen.records import Pointer, Word
from nndsl.backends.cpu.kernels.epilogue import EpilogueOperand
from nndsl.passes.layout import divide_up, round_up
from nndsl.schedule.nests import REDUCING, SLOW, Instruction, Loop, NestCode
from nndsl.schedule.plan import SLOW_FUNCTIONS

UNROLLED_COST = 64
"""A body is unrolled up to about so many instructions: enough chains to hide their latency, and quick to compile."""
WIDEST_TILE = 4
MOST_COPIES = 8

Index = Value | int


class NestArguments(NamedTuple):
    operands: Pointer  # an `EpilogueOperand` for each buffer that is no temporary
    first_time: Word  # at which what it adds to is cleared


class _Buffer(NamedTuple):
    """Where one row's values start."""

    start: Value
    is_padded: bool = True  # a last vector may be stored whole

    def store_last(self, vector: Value, offset: Index, count: int) -> None:
        """Stores the buffer's last `count` values, which are fewer than a vector."""
        self.start.store(vector if self.is_padded else _first(vector, count), offset)


def scratch_offsets(code: NestCode, lanes: int) -> list[int]:
    """In elements, for one row: of each temporary; of the vectors that reductions across lanes keep; and of the end."""
    across = (sum(_results(loop, x) for x in loop.body if _goes_across(loop, x)) for loop in code.loops)
    sizes = [*(round_up(size, lanes) for size in code.scratch), (max(across, default=0) + 1) * lanes]
    return [sum(sizes[:count]) for count in range(len(sizes) + 1)]


def nest(emit: BlockEmitter[NestArguments], code: NestCode, count: int) -> None:
    """`count` buffers are operands and results."""
    block = emit.block
    *temporaries, spare, pitch = (offset * emit.item_bytes for offset in scratch_offsets(code, emit.lanes))
    for loop in code.loops:
        # Each loop reads its own records, so that no address has to be kept, and spilled, through the other loops.
        records = {x: emit.args.operands.record(EpilogueOperand, x.buffer) for x in loop.body if 0 <= x.buffer < count}
        numbers = {x.buffer: record.number.to(emit.real).splat() for x, record in records.items() if x.kind == "number"}
        accesses = {x.buffer: record.access for x, record in records.items() if x.kind != "number"}
        accesses |= {n: emit.args.operands.record(EpilogueOperand, n).access for x in loop.body for n in x.choice}
        grids = {number: emit.grid(access) for number, access in accesses.items()}
        with emit.range(block.rows) as row:
            scratch = block.scratch + row * pitch
            buffers = {number: _Buffer(scratch + offset) for number, offset in enumerate(temporaries, count)}
            buffers |= {n: _Buffer(grid.at(row, block.slice), n not in code.unpadded) for n, grid in grids.items()}
            for total in (x.buffer for x in loop.body if x.kind == "add_to"):
                access = accesses[total]  # it has no stride along what it sums over
                is_first = (access.row_stride > 0) | (block.first_row + row).equals(0)
                is_first &= (access.outer_stride > 0) | block.outer.equals(0)
                with emit.when(is_first & block.time.equals(emit.args.first_time)):
                    _fill(emit, buffers[total], math.prod(loop.sizes), 0.0)
            _LoopEmitter(emit, loop, buffers, numbers, scratch + spare).emit()


def _first(vector: Value, count: int) -> Value:
    """A shorter vector, which LLVM stores in pieces. After a masked store, a load of the next row would stall."""
    return vector.shuffled(vector, range(count))


def _results(loop: Loop, instruction: Instruction) -> int:
    return math.prod(loop.sizes[axis] for axis in instruction.axes)


def _goes_across(loop: Loop, instruction: Instruction) -> bool:
    return instruction.kind in REDUCING and len(loop.sizes) - 1 not in instruction.axes


def _fill(emit: Emitter, buffer: _Buffer, count: int, number: float) -> None:
    whole, rest = divmod(count, emit.lanes)
    with emit.range(whole) as vector:
        buffer.start.store(emit.real_vector(number), vector * emit.vector_bytes)
    if rest:
        buffer.store_last(emit.real_vector(number), whole * emit.vector_bytes, rest)


@contextmanager
def _repeated(emit: Emitter, count: int) -> Iterator[Index]:
    if count == 1:
        yield 0
    else:
        with emit.range(count) as number:
            yield number


class _LoopEmitter:
    def __init__(
        self, emit: Emitter, loop: Loop, buffers: Mapping[int, _Buffer], numbers: Mapping[int, Value], spare: Value
    ) -> None:
        self._emit = emit
        self._loop = loop
        self._buffers = buffers
        self._numbers = numbers
        self._last = len(loop.sizes) - 1
        self._reductions = [x for x in loop.body if x.kind in REDUCING]
        self._inner = max(reversed(range(self._last)), key=self._saving, default=None)
        self._outer = [axis for axis in range(self._last) if axis != self._inner]
        self._vectors = divide_up(loop.sizes[-1], emit.lanes)
        self._tail = loop.sizes[-1] % emit.lanes
        self._width, self._copies = self._unrolling()
        self._partials: dict[Instruction, Value] = {}  # a vector for each result of a reduction across lanes
        self._starts = {x: buffers[x.buffer].start for x in loop.body if x.kind == "load"}
        for x in (x for x in loop.body if x.choice):
            test, other = (buffers[number].start for number in x.choice)
            self._starts[x] = test.load(emit.real).equals(0).where(self._starts[x], other)
        self._scalars = {x: self._load(x, {}) for x in loop.body if x.kind == "load" and not x.axes}
        for x in (x for x in self._reductions if _goes_across(loop, x)):
            self._partials[x] = spare
            spare += _results(loop, x) * emit.vector_bytes

    def _saving(self, axis: int) -> float:
        """The loads and stores that each vector is spared if this axis is the inner one."""
        spared = (
            2 if x.kind in REDUCING else self._last in x.axes
            for x in self._loop.body
            if x.buffer >= 0 and axis not in x.axes
        )
        return (1 + sum(spared)) * (1 - 1 / self._loop.sizes[axis])

    def _unrolling(self) -> tuple[int, int]:
        """The vectors in a tile, and the places on the inner axis that one iteration takes."""
        body = self._loop.body
        most = min(MOST_COPIES, max(1, UNROLLED_COST // sum(SLOW if x.kind in SLOW_FUNCTIONS else 1 for x in body)))
        held = sum(self._last in x.axes and self._inner not in x.axes for x in body) if self._inner is not None else 0
        widest = min(WIDEST_TILE, most, max(1, (self._emit.target.registers - 8) // max(1, held)))
        width = max(
            n for n in range(1, widest + 1) if self._vectors % n == 0 or (n == widest and self._vectors > 2 * n)
        )
        length = 1 if self._inner is None else self._loop.sizes[self._inner]
        return width, max(n for n in range(1, min(WIDEST_TILE, most // width) + 1) if length % n == 0)

    def _is_written_once(self, reduction: Instruction) -> bool:
        keeps_outer = set(self._outer) <= set(reduction.axes)
        return keeps_outer and (self._last in reduction.axes or self._vectors <= self._width)

    def emit(self) -> None:
        emit = self._emit
        for x in (x for x in self._reductions if not self._is_written_once(x)):
            count = _results(self._loop, x) * (emit.lanes if x in self._partials else 1)
            _fill(
                emit,
                _Buffer(self._partials[x]) if x in self._partials else self._buffers[x.buffer],
                count,
                NEUTRAL[x.kind],
            )
        whole_tiles = (self._vectors - bool(self._tail)) // self._width
        with ExitStack() as loops:
            at = {axis: loops.enter_context(_repeated(emit, self._loop.sizes[axis])) for axis in self._outer}
            if whole_tiles:
                with _repeated(emit, whole_tiles) as tile:
                    self._tile(at, tile * self._width, self._width, has_tail=False)
            if rest := self._vectors - whole_tiles * self._width:
                self._tile(at, whole_tiles * self._width, rest, has_tail=bool(self._tail))
        for x, partials in self._partials.items():
            self._reduce_lanes(x, partials)

    def _tile(self, at: Mapping[int, Index], first: Index, width: int, has_tail: bool) -> None:
        emit = self._emit
        inner = self._inner
        places = [{**at, self._last: (first + vector) * emit.lanes} for vector in range(width)]
        masks = [None] * (width - 1) + [emit.first_lanes(emit.constant(self._tail)) if has_tail else None]
        invariant = [x for x in self._loop.body if x.kind == "load" and x.axes and inner not in x.axes]
        hoisted = [self._scalars | {x: self._load(x, place) for x in invariant} for place in places]
        sums = {
            x: [[emit.accumulator(NEUTRAL[x.kind]) for _ in places] for _ in range(self._copies)]
            for x in self._reductions
            if inner not in x.axes
        }
        with _repeated(emit, 1 if inner is None else self._loop.sizes[inner] // self._copies) as step:
            for copy in range(self._copies):
                here = [place if inner is None else {**place, inner: step * self._copies + copy} for place in places]
                self._iteration(here, masks, hoisted, {x: each[copy] for x, each in sums.items()})
        for x, copies in sums.items():
            totals = [reduce(COMBINE[x.kind], (each[vector].value for each in copies)) for vector in range(width)]
            self._put(x, places, masks, totals)

    def _iteration(
        self,
        places: Sequence[Mapping[int, Index]],
        masks: Sequence[Value | None],
        hoisted: Sequence[Mapping[Instruction, Value]],
        sums: Mapping[Instruction, Sequence[Local]],
    ) -> None:
        """The vectors of a tile advance together, instruction by instruction."""
        values: list[list[Value]] = []
        for x in self._loop.body:
            operands = [[values[operand][vector] for operand in x.operands] for vector in range(len(places))]
            found = []
            if x.kind == "number":
                found = [self._numbers[x.buffer]] * len(places)
            elif x.kind == "load":
                found = [
                    held[x] if x in held else self._load(x, place) for held, place in zip(hoisted, places, strict=True)
                ]
            elif x in sums:
                for total, (value,) in zip(sums[x], operands, strict=True):
                    total.value = COMBINE[x.kind](total.value, value)
            elif x.buffer >= 0:
                self._put(x, places, masks, values[x.operands[0]])
            else:
                found = [functions.apply(x.kind, *each) for each in operands]
            values.append(found)

    def _offset(self, axes: Sequence[int], place: Mapping[int, Index]) -> Index:
        """In bytes, in a buffer that has these axes."""
        offset: Index = 0
        for axis in axes:
            offset = offset * self._loop.sizes[axis] + place[axis]
        return offset * self._emit.item_bytes

    def _load(self, x: Instruction, place: Mapping[int, Index]) -> Value:
        """A last vector reads on into the next row of the buffer, or its padding. Those lanes reach no result."""
        address = self._starts[x]
        if self._last in x.axes:
            return address.load(self._emit.vector, self._offset(x.axes, place))
        return address.load(self._emit.real, self._offset(x.axes, place)).splat()

    def _put(
        self,
        x: Instruction,
        places: Sequence[Mapping[int, Index]],
        masks: Sequence[Value | None],
        vectors: Sequence[Value],
    ) -> None:
        """Stores a tile, or combines it with what the buffer has."""
        emit = self._emit
        adds = x.kind == "add_to" or (x.kind in REDUCING and not self._is_written_once(x))
        combine = COMBINE.get(x.kind, operator.add)
        if x in self._partials:
            real = (
                v if mask is None else mask.where(v, NEUTRAL[x.kind]) for v, mask in zip(vectors, masks, strict=True)
            )
            total = reduce(combine, real)
            offset = self._offset(x.axes, places[0]) * emit.lanes
            self._partials[x].store(
                combine(self._partials[x].load(emit.vector, offset), total) if adds else total, offset
            )
            return
        for place, mask, vector in zip(places, masks, vectors, strict=True):
            address, is_padded = self._buffers[x.buffer]
            offset = self._offset(x.axes, place)
            value = combine(address.load(emit.vector, offset), vector) if adds else vector
            if mask is None or (len(x.axes) == 1 and is_padded):  # only padding follows a lone row
                address.store(value, offset)
            else:
                address.store(_first(value, self._tail), offset)

    def _reduce_lanes(self, x: Instruction, partials: Value) -> None:
        emit = self._emit
        lanes = emit.lanes

        def group(first: Index, count: int) -> None:
            vectors = [partials.load(emit.vector, (first + number) * emit.vector_bytes) for number in range(count)]
            for _ in range(lanes.bit_length() - 1):  # each round halves the lanes that belong to one result
                pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
                halves = ([low.shuffled(high, range(odd, 2 * lanes, 2)) for odd in (0, 1)] for low, high in pairs)
                vectors = [COMBINE[x.kind](*half) for half in halves]
            if count == lanes:
                self._buffers[x.buffer].start.store(vectors[0], first * emit.item_bytes)
            else:
                self._buffers[x.buffer].store_last(vectors[0], first * emit.item_bytes, count)

        whole, rest = divmod(_results(self._loop, x), lanes)
        if (whole, rest) == (0, 1):  # a butterfly, over as many lanes as are in use
            span = min(lanes, 1 << (self._loop.sizes[-1] - 1).bit_length())
            self._buffers[x.buffer].store_last(functions.across_lanes(x.kind, partials.load(emit.vector), span), 0, 1)
            return
        if whole:
            with _repeated(emit, whole) as number:
                group(number * lanes, lanes)
        if rest:
            group(whole * lanes, rest)
