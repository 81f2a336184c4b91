"""The kernels that read a band of other steps: flash attention (Dao et al., 2022), and `delayed(index)`.

In attention, a block makes the results of its *own* steps from the *other* steps in their bands. The own steps are the
queries, except in the gradients of the keys and of the values. Scores are kept for just one *key tile* of other steps.
The forward pass is the online softmax: it rescales its sums whenever a tile brings a higher score. The backward pass
works the scores out again from each query's logsumexp. `Prefill` and `Decode` are two layouts of the same loops.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen import functions
from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter
from nndsl.backends.cpu.codegen.dot_products import add_bfloat16_dot, rounded_pair
from nndsl.backends.cpu.codegen.emitter import INDEX, WORD, Local, Value
from nndsl.backends.cpu.codegen.records import Pointer, Word
from nndsl.backends.cpu.kernels.copies import lane_totals, transposed_square
from nndsl.backends.cpu.kernels.reductions import PARALLEL_SUMS

RESULT, LENGTH, OWN, OTHER, VALUES, SHIFT, SECOND_OWN, SECOND_OTHER, CENTRE = range(9)
"""Attention's operands: its result, and then the primitive's own, as far as it has them (see `tensor/bands.py`)."""
# The further results of a fused stage follow the operands of its first: see `fuse_attention`.
LOGSUMEXP = VALUES + 1
OF_VALUES = CENTRE + 1
OF_QUERIES = CENTRE + 2
STRANDS = 2
"""Vectors of own steps in a block, so that each broadcast of another step's value serves two FMAs."""
KEY_TILE = 64
"""Entries of scores at a time: 8 kB with AVX-512, which stays in L1."""
BUFFERS = ("own", "second_own", "sums", "second_sums", "scores", "second_scores", "spare")
FURTHEST = 2**30
"""Bands are clamped to this, so that a step plus or minus its band fits in 32 bits. No real sequence is longer."""


class BandOperand(NamedTuple):
    access: Access
    time_stride: Word  # 0 where the runner has found the step already
    ring_mask: Word  # in a stream, steps wrap around in a ring buffer (the KV cache); -1 if there is none


class LeastLengths(NamedTuple):
    own: Word = 0
    others: Word = 0


class BandArguments(NamedTuple):
    before: Word  # the steps that the band reaches on each side
    after: Word
    steps: Word
    operands: Pointer  # a `BandOperand` for the result, which it writes straight to, and for each operand
    width: Word  # of a head
    buffer_bytes: Word  # of each of `BUFFERS` in the scratch
    least_lengths: LeastLengths  # all `steps` for the side that attention across clocks does not limit, and else 0
    key_heads: Pointer  # for each head, that of its keys and values in the forward pass


BandEmitter = BlockEmitter[BandArguments]


class Timeline:
    """An operand at any step. In a stream, the steps of earlier calls are negative."""

    def __init__(self, emit: BandEmitter, number: int) -> None:
        self._operand = emit.args.operands.record(BandOperand, number)
        self._clock = emit.block.clock
        self.grid = emit.grid(self._operand.access)

    def at(self, step: Value, row: Value | int = 0, column: Value | int = 0) -> Value:
        mask = self._operand.ring_mask
        place = (mask < 0).where(step, (step + self._clock) & mask)
        address: Value = self.grid.at(row, column) + place * self._operand.time_stride
        return address


def band_around(emit: BandEmitter, first: Value, last: Value, length: Value) -> tuple[Value, Value]:
    """The start and stop of the bands of the steps from `first` to `last`."""
    return (first - emit.args.before).at_least(0 - emit.block.clock), (last + emit.args.after + 1).at_most(length)


def recall(emit: BandEmitter, transposed: bool) -> None:
    """`delayed(index)`. Its transpose adds each step onto the one that it recalls, which the scan has yet to reach."""
    now = emit.block.time
    destination, values, distances = (Timeline(emit, number) for number in range(3))
    if transposed:
        is_first = now.equals((emit.args.after > 0).where(emit.args.steps - 1, 0))
        with emit.when(is_first), emit.range(emit.args.steps) as step, emit.each_vector() as place:
            destination.at(step, *place).store(emit.real_vector(0))
    before, after = (emit.args.after, emit.args.before) if transposed else (emit.args.before, emit.args.after)
    most = (now + emit.block.clock).at_most(before)
    least = (now + 1 - emit.block.steps).at_least(0 - after)
    with emit.range(emit.block.rows) as row:
        given = distances.at(now, row).load(emit.real)
        is_near = given.intrinsic("fabs") < 2.0**62  # so that it converts to a word
        distance = is_near.where(given, 0).to(WORD)
        exists = distance.to(emit.real).equals(given) & (distance >= least) & (distance <= most)
        then = now - exists.where(distance, 0)
        with emit.range(emit.block.columns) as column:
            if transposed:
                total = destination.at(then, row, column)
                total.store(total.load(emit.vector) + exists.where(values.at(now, row, column).load(emit.vector), 0))
            else:
                destination.at(now, row, column).store(exists.where(values.at(then, row, column).load(emit.vector), 0))


class AttentionLayout(ABC):
    """A way to lay pairs of steps along vectors. An *entry* is `strands` vectors of scores."""

    strands: int
    steps_per_entry: int
    start: Value
    stop: Value

    def __init__(self, emit: BandEmitter, column: Value | int) -> None:
        self.emit = emit
        self.column = column
        self.args = emit.args
        self.lanes = emit.lanes
        length = Timeline(emit, LENGTH).grid.at(0).load(emit.real).to(WORD)
        self.length, self.others_length = (length.at_least(least) for least in self.args.least_lengths)
        self.buffers = {name: emit.block.scratch + self.args.buffer_bytes * n for n, name in enumerate(BUFFERS)}

    def place(self, buffer: str, entry: Value | int, strand: Value | int = 0) -> Value:
        address: Value = self.buffers[buffer] + (entry * self.strands + strand) * self.emit.vector_bytes
        return address

    def load(self, buffer: str, entry: Value | int, strand: Value | int = 0) -> Value:
        return self.place(buffer, entry, strand).load(self.emit.vector)

    def shared(self, operand: int) -> Timeline:
        """The keys or the values of this head's group, whatever column is asked for."""
        timeline = Timeline(self.emit, operand)
        first = self.emit.block.first_column
        corner = timeline.grid.at(0, self.args.key_heads.load_index(first + self.column) - first)
        timeline.grid = timeline.grid._replace(corner=corner, column_stride=self.emit.constant(0))
        return timeline

    def other_step(self, timeline: Timeline, step: Value) -> Value:
        """A tile that runs past the band repeats the last step."""
        return timeline.at(step.at_most(self.stop - 1), 0, self.column)

    def clear(self, *buffers: str) -> None:
        """Zeroes these buffers, each of which holds a sum for each channel of a head."""
        with self.entries(self.args.width * self.strands) as (vector, _):
            for buffer in buffers:
                self.place(buffer, 0, vector).store(self.emit.real_vector(0))

    @contextmanager
    def key_tiles(self) -> Iterator[tuple[Value, Value]]:
        """Loops over the band: the first step of each key tile, and how many it has."""
        longest = KEY_TILE * self.steps_per_entry
        with self.emit.range(self.start, self.stop, longest) as first:
            yield first, (self.stop - first).at_most(longest)

    @contextmanager
    def entries(self, count: Value) -> Iterator[tuple[Value, Value]]:
        """Loops over the entries that hold so many steps: the number of each, and of its first step."""
        with self.emit.range(count, step=self.steps_per_entry) as offset:
            yield offset >> (self.steps_per_entry.bit_length() - 1), offset

    @abstractmethod
    def prepare(self, operand: int, buffer: str) -> None:
        """Copies the own steps' vectors to a buffer."""

    @abstractmethod
    def own_numbers(self, operand: int) -> list[Value]:
        """For each strand, an operand that has one number for each own step and head."""

    @abstractmethod
    def other_numbers(self, timeline: Timeline, step: Value) -> Value:
        """Likewise, for the other steps of the entry that starts at `step`."""

    @abstractmethod
    def visible(self, step: Value, strand: int) -> Value:
        """The lanes of that entry whose other step is in the band of their own."""

    @abstractmethod
    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines the lanes that belong to the same own step."""

    @abstractmethod
    def score(self, own: str, others: Timeline, first: Value, count: Value, buffer: str) -> None:
        """Fills a buffer with the dot products of the own steps and a key tile."""

    @abstractmethod
    def accumulate(self, values: Timeline, first: Value, count: Value, kept: list[Value]) -> None:
        """Multiplies the sums by `kept`, and adds the values times the weights that have replaced the scores."""

    @abstractmethod
    def store_results(self, width: Value, result: Callable[[Value, int], Value], operand: int = RESULT) -> None:
        """Stores the own steps' results, of which `result` gives one strand of one entry."""


class Prefill(AttentionLayout):
    """For whole sequences, and for training: a block is many steps of one head.

    Each lane is one of the own steps. So a softmax needs no shuffle, and a head may have any width.
    """

    strands = STRANDS
    steps_per_entry = 1

    def __init__(self, emit: BandEmitter) -> None:
        super().__init__(emit, 0)
        self.height = emit.target.registers // 4  # of a tile, whose sums then take half of the registers
        self.first = emit.block.first_row
        self.last = emit.block.rows - 1 + self.first
        self.start, stop = band_around(emit, self.first, self.last, self.others_length)
        self.stop = (self.first < self.length).where(stop, 0)
        firsts = ((self.first + n * self.lanes).to(INDEX).splat() for n in range(STRANDS))
        self.steps = [emit.lane_numbers() + first for first in firsts]
        before, after = (x.at_most(FURTHEST).to(INDEX).splat() for x in (emit.args.before, emit.args.after))
        self.bands = [(steps - before, steps + after) for steps in self.steps]

    def prepare(self, operand: int, buffer: str, width: Value | int | None = None) -> None:
        emit = self.emit
        grid = Timeline(emit, operand).grid
        last_row = emit.block.rows - 1
        channels = emit.range(self.args.width if width is None else width, step=self.lanes)
        with channels as channel, emit.range(STRANDS) as strand:
            rows = [grid.at((strand * self.lanes + line).at_most(last_row)) for line in range(self.lanes)]
            square = transposed_square([row.load(emit.vector, channel * emit.item_bytes) for row in rows])
            for line, vector in enumerate(square):
                self.place(buffer, channel + line, strand).store(vector)

    def own_numbers(self, operand: int) -> list[Value]:
        self.prepare(operand, "spare", 1)
        return [self.load("spare", 0, strand) for strand in range(STRANDS)]

    def other_numbers(self, timeline: Timeline, step: Value) -> Value:
        return timeline.at(step).load(self.emit.real).splat()

    def visible(self, step: Value, strand: int) -> Value:
        lowest, highest = self.bands[strand]
        steps = step.to(INDEX).splat()
        within: Value = (steps >= lowest) & (steps <= highest)
        return within

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return vector

    def score(self, own: str, others: Timeline, first: Value, count: Value, buffer: str) -> None:
        emit = self.emit
        with emit.range(count, step=self.height) as entry:
            rows = [self.other_step(others, first + entry + line) for line in range(self.height)]
            tile = [[emit.accumulator() for _ in range(STRANDS)] for _ in rows]
            with emit.range(self.args.width) as channel:
                self._add_products(tile, [row + channel * emit.item_bytes for row in rows], own, channel, False)
            self._store(tile, buffer, entry)

    def accumulate(self, values: Timeline, first: Value, count: Value, kept: list[Value], second: bool = False) -> None:
        sums, scores = ("second_sums", "second_scores") if second else ("sums", "scores")
        emit = self.emit
        lines = range(self.height)

        def add_all(is_edge: bool) -> None:
            with emit.range(self.args.width, step=self.height) as channel:
                tile = [[Local(self.load(sums, channel + line, n) * kept[n]) for n in range(STRANDS)] for line in lines]
                # A tile may be taller than a vector, which is as far as loads may go past the last channel.
                starts = [
                    channel,
                    *((channel + n).at_most(self.args.width - 1) for n in lines[emit.lanes :: emit.lanes]),
                ]
                with emit.range(count) as entry:
                    row = values.at(first + entry)
                    parts = [row + start * emit.item_bytes for start in starts]
                    numbers = [parts[line // emit.lanes] + line % emit.lanes * emit.item_bytes for line in lines]
                    self._add_products(tile, numbers, scores, entry, is_edge)
                self._store(tile, sums, channel)

        is_edge = (first < self.last - self.args.before) | (first + count - 1 > self.first + self.args.after)
        emit.either(is_edge, partial(add_all, True), partial(add_all, False))

    def clear_others(self, destination: Timeline) -> None:
        emit = self.emit
        with emit.range(self.args.steps) as step, emit.range(self.args.width, step=self.lanes) as channel:
            address = destination.at(step) + channel * emit.item_bytes
            address.store_where(emit.first_lanes(self.args.width - channel), emit.real_vector(0))

    def add_to_others(self, destination: Timeline, first: Value, count: Value) -> None:
        """Each of the other steps gets the sum of the own steps' vectors, times its weights. Lanes are channels."""
        emit = self.emit
        own = Timeline(emit, OWN).grid
        with emit.range(self.args.width, step=self.lanes) as channel, emit.range(count, step=self.height) as entry:
            tile = [emit.accumulator() for _ in range(self.height)]
            offset = channel * emit.item_bytes
            with emit.range((self.last + 1).at_most(self.length) - self.first) as row:
                vector = own.at(row).load(emit.vector, offset)
                for line, total in enumerate(tile):
                    weight = self.place("scores", entry + line).load(emit.real, row * emit.item_bytes)
                    total.value = weight.splat().fma(vector, total.value)
            is_mine = emit.first_lanes(self.args.width - channel)
            for line, total in enumerate(tile):
                with emit.when(entry + line < count):
                    address = destination.at(first + entry + line) + offset
                    address.store_where(is_mine, address.load_where(is_mine) + total.value)

    def store_results(self, width: Value, result: Callable[[Value, int], Value], operand: int = RESULT) -> None:
        emit = self.emit
        destination = Timeline(emit, operand).grid
        length = self.length.to(INDEX).splat()
        with emit.range(width, step=self.lanes) as channel:
            for strand, steps in enumerate(self.steps):
                square = [(steps < length).where(result(channel + line, strand), 0) for line in range(self.lanes)]
                for line, vector in enumerate(transposed_square(square)):
                    self.place("spare", 0, strand * self.lanes + line).store(vector)
            is_mine = emit.first_lanes(width - channel)
            with emit.range(emit.block.rows) as row:
                (destination.at(row) + channel * emit.item_bytes).store_where(is_mine, self.load("spare", 0, row))

    def _add_products(
        self, tile: list[list[Local]], numbers: list[Value], buffer: str, entry: Value, skips_zeros: bool
    ) -> None:
        """One turn of a microkernel. It `skips_zeros` at a band's edge, where a step of weight 0 may hold NaN."""
        vectors = [self.load(buffer, entry, strand) for strand in range(STRANDS)]
        for sums, address in zip(tile, numbers, strict=True):
            number = address.load(self.emit.real).splat()
            for total, vector in zip(sums, vectors, strict=True):
                added = number.fma(vector, total.value)
                total.value = vector.equals(0).where(total.value, added) if skips_zeros else added

    def _store(self, tile: list[list[Local]], buffer: str, entry: Value) -> None:
        for line, sums in enumerate(tile):
            for strand, total in enumerate(sums):
                self.place(buffer, entry + line, strand).store(total.value)


class NarrowPrefill(Prefill):
    """The forward pass of a `NarrowAttention`. A word holds two channels for the scores, and two steps for the sums.

    Each tile of keys and of values is first rounded into a buffer that only the gradients would use.
    """

    def prepare(self, operand: int, buffer: str, width: Value | int | None = None) -> None:
        super().prepare(operand, buffer, width)
        self._pair_entries(buffer, self.args.width)

    def score(self, own: str, others: Timeline, first: Value, count: Value, buffer: str) -> None:
        emit = self.emit
        words = self.args.width >> 1
        rounded = self.buffers["second_own"]
        with emit.range((count + self.height - 1) & -self.height) as entry:
            row = self.other_step(others, first + entry)
            with emit.range(words, step=self.lanes) as word:
                low, high = (row.load(emit.vector, 2 * word * emit.item_bytes + n * emit.vector_bytes) for n in (0, 1))
                rounded.store(rounded_pair(low, high, interleaved=False), (entry * words + word) * emit.item_bytes)
        with emit.range(count, step=self.height) as entry:
            rows = [rounded + (entry + line) * words * emit.item_bytes for line in range(self.height)]
            tile = [[emit.accumulator() for _ in range(STRANDS)] for _ in rows]
            with emit.range(words) as word:
                self._add_dots(tile, [row + word * emit.item_bytes for row in rows], own, word)
            self._store(tile, buffer, entry)

    def accumulate(self, values: Timeline, first: Value, count: Value, kept: list[Value], second: bool = False) -> None:
        emit = self.emit
        lines = range(self.height)
        row_bytes = self.args.width * emit.item_bytes
        rounded = self.buffers["second_sums"]
        pairs = (count + 1) >> 1
        self._pair_entries("scores", count)
        with emit.range(pairs) as pair:
            rows = [self.other_step(values, first + 2 * pair + n) for n in (0, 1)]
            with emit.range(row_bytes, step=emit.vector_bytes) as offset:
                even, odd = (row.load(emit.vector, offset) for row in rows)
                both = rounded_pair(even, (2 * pair + 1 < count).where(odd, 0), interleaved=True)
                rounded.store(both, pair * row_bytes + offset)
        with emit.range(self.args.width, step=self.height) as channel:
            tile = [[Local(self.load("sums", channel + line, n) * kept[n]) for n in range(STRANDS)] for line in lines]
            with emit.range(pairs) as pair:
                row = rounded + pair * row_bytes + channel * emit.item_bytes
                self._add_dots(tile, [row + line * emit.item_bytes for line in lines], "scores", pair)
            self._store(tile, "sums", channel)

    def _pair_entries(self, buffer: str, count: Value) -> None:
        """In place. An odd last entry gets a partner of zeros."""
        with self.emit.range(count, step=2) as entry:
            for strand in range(STRANDS):
                even, odd = (self.load(buffer, entry + n, strand) for n in (0, 1))
                both = rounded_pair(even, (entry + 1 < count).where(odd, 0), interleaved=True)
                self.place(buffer, entry >> 1, strand).store(both)

    def _add_dots(self, tile: list[list[Local]], words: list[Value], buffer: str, entry: Value) -> None:
        vectors = [self.load(buffer, entry, strand) for strand in range(STRANDS)]
        for sums, address in zip(tile, words, strict=True):
            word = address.load(self.emit.real).splat()
            for total, vector in zip(sums, vectors, strict=True):
                total.value = add_bfloat16_dot(total.value, vector, word)


class Decode(AttentionLayout):
    """Within a scan, a block is one step of many heads. Lanes are channels in products, and other steps in scores."""

    strands = 1

    def __init__(self, emit: BandEmitter, head: Value) -> None:
        super().__init__(emit, head)
        self.steps_per_entry = self.lanes
        self.is_valid = emit.block.time < self.length
        self.start, stop = band_around(emit, emit.block.time, emit.block.time, self.others_length)
        self.stop = self.is_valid.where(stop, 0)
        self.shift = self.lanes.bit_length() - 1

    def prepare(self, operand: int, buffer: str) -> None:
        emit = self.emit
        own = Timeline(emit, operand).grid.at(0, self.column)
        with emit.range(self.args.width, step=self.lanes) as channel:
            self.place(buffer, channel >> self.shift).store(own.load(emit.vector, channel * emit.item_bytes))

    def own_numbers(self, operand: int) -> list[Value]:
        return [Timeline(self.emit, operand).grid.at(0, self.column).load(self.emit.real).splat()]

    def other_numbers(self, timeline: Timeline, step: Value) -> Value:
        with self.emit.range(self.lanes) as lane:
            number = self.other_step(timeline, step + lane).load(self.emit.real)
            self.buffers["spare"].store(number, lane * self.emit.item_bytes)
        return self.load("spare", 0)

    def visible(self, step: Value, strand: int) -> Value:
        return self.emit.first_lanes((self.stop - step).at_most(self.lanes))

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return vector.across_lanes(combine)

    def score(self, own: str, others: Timeline, first: Value, count: Value, buffer: str) -> None:
        emit = self.emit
        with emit.range(count, step=emit.lanes) as offset:
            rows = [self.other_step(others, first + offset + lane) for lane in range(emit.lanes)]
            totals = [emit.accumulator() for _ in rows]
            with emit.range(self.args.width, step=emit.lanes) as channel:
                is_mine = emit.first_lanes(self.args.width - channel)
                mine = self.load(own, channel >> self.shift)
                for total, row in zip(totals, rows, strict=True):
                    added = row.load(emit.vector, channel * emit.item_bytes).fma(mine, total.value)
                    total.value = is_mine.where(added, total.value)
            self.place(buffer, offset >> self.shift).store(lane_totals([total.value for total in totals]))

    def accumulate(self, values: Timeline, first: Value, count: Value, kept: list[Value]) -> None:
        """Several vectors of channels share each step's address and weight. Their sums take half of the registers."""
        emit = self.emit

        def add(vector: Value, vectors: int) -> None:
            parts = [[emit.accumulator() for _ in range(vectors)] for _ in range(min(PARALLEL_SUMS, self.lanes))]
            with emit.range(count, step=len(parts)) as offset:
                for number, sums in enumerate(parts):
                    weight = self.buffers["scores"].load(emit.real, (offset + number) * emit.item_bytes).splat()
                    row = self.other_step(values, first + offset + number) + vector * emit.vector_bytes
                    for n, part in enumerate(sums):
                        part.value = row.load(emit.vector, n * emit.vector_bytes).fma(weight, part.value)
            for n in range(vectors):
                total = sum((sums[n].value for sums in parts), self.load("sums", vector + n) * kept[0])
                self.place("sums", vector + n).store(total)

        at_once = max(1, emit.target.registers // 2 // PARALLEL_SUMS)
        emit.unrolled((self.args.width + (self.lanes - 1)) >> self.shift, at_once, add)

    def store_results(self, width: Value, result: Callable[[Value, int], Value], operand: int = RESULT) -> None:
        destination = Timeline(self.emit, operand).grid.at(0, self.column)
        with self.emit.range(width, step=self.lanes) as channel:
            vector = self.is_valid.where(result(channel >> self.shift, 0), 0)
            (destination + channel * self.emit.item_bytes).store_where(self.emit.first_lanes(width - channel), vector)


def flash_attention(
    emit: BandEmitter, in_scan: bool, operands: int, transposed: bool, is_fused: bool, is_narrow: bool
) -> None:
    """`LogSumExp`, `AttentionForward` or `AttentionBackward`: each takes the operands of the one before, and more."""

    def sweep(layout: AttentionLayout) -> None:
        if operands >= SHIFT:
            _one_gradient(layout, operands, transposed)
        elif operands == VALUES:
            _softmax(layout, has_values=True, logsumexp=LOGSUMEXP if is_fused else None)
        else:
            _softmax(layout, has_values=False, logsumexp=RESULT)

    if in_scan:
        with emit.range(emit.block.columns) as head:
            sweep(Decode(emit, head))
    elif is_fused and operands == CENTRE:
        _three_gradients(Prefill(emit))
    else:
        sweep(NarrowPrefill(emit) if is_narrow else Prefill(emit))


def _softmax(layout: AttentionLayout, has_values: bool, logsumexp: int | None) -> None:
    """The online softmax: the average of the values, if any. `logsumexp` numbers the operand that gets that."""
    emit = layout.emit
    strands = range(layout.strands)
    keys = layout.shared(OTHER)
    values = layout.shared(VALUES) if has_values else None
    layout.prepare(OWN, "own")
    if values:
        layout.clear("sums")
    lowest = float(np.finfo(emit.target.dtype).min)
    maxima, denominators = ([emit.accumulator(start) for _ in strands] for start in (lowest, 0))
    with layout.key_tiles() as (first, count):
        layout.score("own", keys, first, count, "scores")
        earlier = [highest.value for highest in maxima]
        kept = []
        with layout.entries(count) as (entry, offset):
            for n, highest in enumerate(maxima):
                score = layout.visible(first + offset, n).where(layout.load("scores", entry, n), lowest)
                highest.value = score.at_least(highest.value)
        for n, highest in enumerate(maxima):
            highest.value = layout.across(highest.value, Value.at_least)
            kept.append(functions.softmax_exp(earlier[n] - highest.value))
            denominators[n].value *= kept[n]
        with layout.entries(count) as (entry, offset):
            for n, highest in enumerate(maxima):
                weight = functions.softmax_exp(layout.load("scores", entry, n) - highest.value)
                weight = layout.visible(first + offset, n).where(weight, 0)
                layout.place("scores", entry, n).store(weight)
                denominators[n].value += weight
        if values:
            layout.accumulate(values, first, count, kept)
    totals = [layout.across(total.value, operator.add) for total in denominators]
    if values:
        scales = [1 / total for total in totals]
        layout.store_results(layout.args.width, lambda entry, n: layout.load("sums", entry, n) * scales[n])
    if logsumexp is not None:
        logs = [highest.value + functions.apply("log", total) for highest, total in zip(maxima, totals, strict=True)]
        layout.store_results(emit.constant(1), lambda _, n: logs[n], logsumexp)


def _one_gradient(layout: AttentionLayout, operands: int, transposed: bool) -> None:
    weights = _GradientWeights(layout, operands, transposed)
    layout.clear("sums")
    with layout.key_tiles() as (first, count):
        weights.evaluate(first, count)
        layout.accumulate(weights.far[VALUES], first, count, weights.kept)
    layout.store_results(layout.args.width, partial(layout.load, "sums"))


def _three_gradients(layout: Prefill) -> None:
    """The own steps are the keys. Each block adds to all the queries that see it, so an example's go in order."""
    weights = _GradientWeights(layout, CENTRE, transposed=True)
    layout.clear("sums", "second_sums")
    with layout.emit.when(layout.first.equals(0)):
        layout.clear_others(Timeline(layout.emit, OF_QUERIES))
    with layout.key_tiles() as (first, count):
        weights.evaluate(first, count, keeps_plain=True)
        layout.accumulate(weights.far[VALUES], first, count, weights.kept)
        layout.accumulate(weights.far[SECOND_OTHER], first, count, weights.kept, second=True)
        layout.add_to_others(Timeline(layout.emit, OF_QUERIES), first, count)
    layout.store_results(layout.args.width, partial(layout.load, "sums"))
    layout.store_results(layout.args.width, partial(layout.load, "second_sums"), OF_VALUES)


class _GradientWeights:
    """The weights in a gradient: exp(score - logsumexp), or that times (second score - centre). Nothing is rescaled."""

    def __init__(self, layout: AttentionLayout, operands: int, transposed: bool) -> None:
        self.layout = layout
        self.has_second = operands == CENTRE
        self.kept = [layout.emit.real_vector(1)] * layout.strands
        self.far = {number: Timeline(layout.emit, number) for number in range(OTHER, operands + 1)}
        self.numbers = (SHIFT, CENTRE) if self.has_second else (SHIFT,)
        self.own = {} if transposed else {number: layout.own_numbers(number) for number in self.numbers}
        layout.prepare(OWN, "own")
        if self.has_second:
            layout.prepare(SECOND_OWN, "second_own")

    def evaluate(self, first: Value, count: Value, keeps_plain: bool = False) -> None:
        """Puts them in place of a tile's scores. If it `keeps_plain`, the first factor replaces the second scores."""
        layout = self.layout
        layout.score("own", self.far[OTHER], first, count, "scores")
        if self.has_second:
            layout.score("second_own", self.far[SECOND_OTHER], first, count, "second_scores")
        with layout.entries(count) as (entry, offset):
            step = first + offset
            given = self.own or {x: [layout.other_numbers(self.far[x], step)] * layout.strands for x in self.numbers}
            for n in range(layout.strands):
                weight = functions.softmax_exp(layout.load("scores", entry, n) - given[SHIFT][n])
                if self.has_second:
                    factor = layout.load("second_scores", entry, n) - given[CENTRE][n]
                    if keeps_plain:
                        layout.place("second_scores", entry, n).store(layout.visible(step, n).where(weight, 0))
                    weight *= factor
                layout.place("scores", entry, n).store(layout.visible(step, n).where(weight, 0))
