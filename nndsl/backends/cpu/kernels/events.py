"""The kernels of event-driven simulation. `passes/event_primitives.py` has their meanings and the form of a list.

Threads share a product by *bands* of its targets, and each target adds its terms in the order of their sources. So
there are no atomics, and neither the bands nor the threads change a bit.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple, cast

import numpy as np
from llvmlite import ir

from nndsl.backends.cpu.codegen import functions
from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter, Destination
from nndsl.backends.cpu.codegen.emitter import BIT, INDEX, WORD, Emitter, Local, Value
from nndsl.backends.cpu.codegen.records import CACHE_LINE, INDEX_BYTES, Pointer, Region, Slice, Word, index_table
from nndsl.backends.cpu.target import Target
from nndsl.memory import check_table
from nndsl.passes.event_primitives import UPDATE_PARTS, EventUpdate, Leaf, ListEvents, PairsBySource, UpdateLine

VECTORS_IN_A_TEST = 4
"""A scan for events branches once for so many vectors, whose lanes then fill a word."""
QUEUED_VECTORS = 32
"""Of pairs that wait to be scattered: many runs' worth, in a few kB of L1."""
UNROLLED_PAIRS = 4
"""In the loop that scatters them, whose body is otherwise little longer than its branch."""


class ListForm(NamedTuple):
    units: Word
    segments: Word
    segment_units: Word
    pitch: Word  # in bytes


class PairWeights(NamedTuple):
    """Those of a plastic arrow are the `stored` ones at the first step, and then the row's `own`."""

    is_first: Access
    stored: Access
    own: Access


class ListArguments(NamedTuple):
    source: Access
    target: Access
    form: ListForm


class MergeArguments(NamedTuple):
    lists: Slice  # of `Access`es
    form: ListForm
    target: Access


class ProductArguments(NamedTuple):
    weights: PairWeights
    events: Access
    form: ListForm
    destination: Destination
    starts: Pointer  # of the pairs of each source in each band
    targets: Pointer
    bands: Word
    band_columns: Word


class GateTables(NamedTuple):
    """The pairs, sorted by their channel of one gate."""

    events: Access
    form: ListForm
    starts: Pointer
    places: Pointer  # of each in the weights, unless they are in that order
    indexes: Pointer  # an `IndexTable` for each of the update's indexes


class IndexTable(NamedTuple):
    channels: Pointer


class UpdateArguments(NamedTuple):
    weights: PairWeights
    result: Access
    operands: Pointer  # an `Access` for each of the primitive's
    gates: Pointer
    count: Word


def list_form(listing: ListEvents, target: Target) -> ListForm:
    return ListForm(listing.units, listing.segments, listing.segment_units, listing.pitch * target.item_bytes)


def band_tables(pairs: PairsBySource, bands: int, band_columns: int, target: Target) -> tuple[Region, Region]:
    """The `starts` and `targets` of a product."""
    size = (len(pairs.starts) - 1) * bands
    check_table(size)
    counts = np.bincount(pairs.sources * bands + pairs.targets // (band_columns * target.lanes), minlength=size)
    return index_table(np.append(0, np.cumsum(counts))), index_table(np.pad(pairs.targets, (0, target.lanes)))


def gate_tables(
    update: EventUpdate, through: int, units: int, target: Target
) -> tuple[Region, Region | None, list[IndexTable]]:
    """The `starts`, `places` and `indexes` for a gate that is read `through` an index. Each has a vector to spare."""
    from scipy.sparse import csr_array

    count = update.pairs.count
    by_channel = csr_array(
        (np.ones(count, bool), (update.indexes[through], np.arange(count, dtype=np.int32))), (units, count)
    )
    order = by_channel.indices

    def padded(values: np.ndarray) -> Region:
        return index_table(np.pad(values, (0, target.lanes)))

    others = [IndexTable(None if n == through else padded(index[order])) for n, index in enumerate(update.indexes)]
    return index_table(by_channel.indptr), padded(order) if through else None, others


def _quotient(dividend: Value, divisor: Value) -> Value:
    """In 32 bits, which every target divides with no library."""
    return dividend.new(dividend.emitter.builder.udiv(dividend.to(INDEX).llvm, divisor.to(INDEX).llvm)).to(WORD)


@contextmanager
def _each_lane(mask: Value) -> Iterator[Value]:
    """Loops over the lanes that are set, by counting trailing zeros."""
    emit = mask.emitter
    bits = Local(mask.bits_as(ir.IntType(mask.type.count)))
    with emit.while_(lambda: ~bits.value.equals(0)):
        lane = emit.named(f"llvm.cttz.i{mask.type.count}", bits.value.type, bits.value, emit.constant(True, BIT))
        bits.value &= bits.value - 1
        yield lane.to(WORD)


def list_events(emit: BlockEmitter[ListArguments]) -> None:
    """A block is one segment. NaN is an event."""
    form = emit.args.form
    item = emit.item_bytes
    segment = _quotient(emit.block.first_column * emit.lanes, form.segment_units)
    with emit.range(emit.block.rows) as row:
        source, target = (emit.grid(access).at(row) for access in (emit.args.source, emit.args.target))
        target += segment * form.pitch
        first = segment * form.segment_units
        end = (first + form.segment_units).at_most(form.units)
        count = Local(emit.constant(0))

        def scan(vector: Value, vectors: int) -> None:
            start = first + vector * emit.lanes
            values = source.load(ir.VectorType(emit.real, vectors * emit.lanes), start * item)
            with _each_lane(~values.equals(0)) as lane:
                unit = start + lane
                with emit.when(unit < end):
                    target.store(unit.to(INDEX).to(emit.real), (2 * count.value + 1) * item)
                    target.store(source.load(emit.real, unit * item), (2 * count.value + 2) * item)
                    count.value += 1

        emit.unrolled(end - first + emit.lanes - 1 >> emit.lanes.bit_length() - 1, VECTORS_IN_A_TEST, scan)
        target.store(count.value.to(INDEX).to(emit.real))


@contextmanager
def _each_event(emit: Emitter, events: Value, form: ListForm, *segments: Value) -> Iterator[tuple[Value, Value]]:
    """Loops over the unit and the value of each, in all of the list or from one of its `segments` up to another."""
    item = emit.item_bytes
    with emit.range(*segments or [form.segments]) as segment:
        start = events + segment * form.pitch
        with emit.range(start.load(emit.real).to(INDEX).to(WORD)) as number:
            unit, value = (start.load(emit.real, (2 * number + field) * item) for field in (1, 2))
            yield unit.to(INDEX).to(WORD), value


def _weights_now(emit: BlockEmitter[ProductArguments] | BlockEmitter[UpdateArguments], row: Value) -> Value:
    is_first, stored, own = (emit.grid(access).at(row) for access in emit.args.weights)
    return is_first.load(emit.real).equals(0).where(own, stored)


def event_product(emit: BlockEmitter[ProductArguments], is_plastic: bool) -> None:
    """A block is one band. Runs of pairs go to a queue by whole vectors, and one flat loop then scatters the queue.

    So a short run costs no mispredicted branch, and the cache misses of many runs overlap.
    """
    args = emit.args
    item = emit.item_bytes
    band = _quotient(emit.block.first_column, args.band_columns)
    room = QUEUED_VECTORS * emit.lanes
    places, terms = (emit.stack((room + emit.lanes) * size) for size in (INDEX_BYTES, item))
    queued = Local(emit.constant(0))
    before = (emit.block.first_column * emit.lanes).to(INDEX).splat()

    def add(first: Value, count: int) -> None:
        for number in (first + more for more in range(count)):
            offset = places.load_index(number) * item
            corner.store(corner.load(emit.real, offset) + terms.load(emit.real, number * item), offset)

    def scatter() -> None:
        emit.unrolled(queued.value, UNROLLED_PAIRS, add)
        queued.value = emit.constant(0)

    with emit.range(emit.block.rows) as row:
        weights = _weights_now(emit, row) if is_plastic else emit.grid(args.weights.stored).at(row)
        corner = emit.result.at(row)
        with emit.range(emit.block.columns) as column:
            corner.store(emit.real_vector(0), column * emit.vector_bytes)
        with _each_event(emit, emit.grid(args.events).at(row), args.form) as (unit, value):
            run = unit * args.bands + band
            first, end = (args.starts.load_index(run + side) for side in (0, 1))
            # What follows is the same source's, for its next band or its next delay.
            args.starts.prefetch(run * INDEX_BYTES + CACHE_LINE)
            args.targets.prefetch(first * INDEX_BYTES + 2 * CACHE_LINE)
            weights.prefetch(first * item + 2 * CACHE_LINE)
            with emit.range(first, end.at_least(first + 1), emit.lanes) as pair:
                places.store(args.targets.load(emit.indexes, pair * INDEX_BYTES) - before, queued.value * INDEX_BYTES)
                terms.store(weights.load(emit.vector, pair * item) * value.splat(), queued.value * item)
                queued.value += (end - pair).at_most(emit.lanes)
                with emit.when(queued.value > room):
                    scatter()
        scatter()


def merge_events(emit: BlockEmitter[MergeArguments]) -> None:
    """Copies by whole vectors, so that a short list costs no mispredicted branch. Units are in the even lanes."""
    args = emit.args
    item = emit.item_bytes
    is_unit = (emit.lane_numbers() & 1).equals(0)
    scale = is_unit.where(args.lists.length.to(INDEX).to(emit.real).splat(), 1)
    with emit.range(emit.block.rows) as row:
        target = emit.grid(args.target).at(row)
        written = Local(emit.constant(0))
        with emit.range(args.lists.length) as number, emit.range(args.form.segments) as segment:
            source = emit.grid(args.lists.start.record(Access, number)).at(row) + segment * args.form.pitch
            size = 2 * source.load(emit.real).to(INDEX).to(WORD)
            shift = is_unit.where(number.to(INDEX).to(emit.real).splat(), 0)
            with emit.range(0, size.at_least(1), emit.lanes) as place:
                events = source.load(emit.vector, (1 + place) * item)
                target.store(events.fma(scale, shift), (1 + written.value + place) * item)
            written.value += size
        target.store((written.value >> 1).to(INDEX).to(emit.real))


def _gathered(row: Value, table: Value, first: Value) -> Value:
    """A vector of values, by scalar loads: AMD's gather instruction takes several times as long, and hides no miss."""
    emit = row.emitter
    lanes = iter(range(emit.lanes))
    return emit.real_vector(0).each_lane(
        lambda _: row.load(emit.real, table.load_index(first + next(lanes)) * emit.item_bytes)
    )


def event_update(emit: BlockEmitter[UpdateArguments], lines: tuple[UpdateLine, ...], gates: tuple[int, ...]) -> None:
    """Runs the lines on the pairs of each gate's events, a vector at a time, but for those that an earlier gate had.

    So each pair is written once, and threads can share the events: a column of the block is one of `UPDATE_PARTS`.
    Unless the weights are in place and settled, the first part copies them, and takes every unit of the first gate.
    """
    args = emit.args
    item = emit.item_bytes
    parts = emit.block.first_column, emit.block.first_column + emit.block.columns
    spilled = emit.stack(emit.vector_bytes)
    leaves = {number: Leaf(*line) for number, line in enumerate(lines, 1) if isinstance(line[0], int)}

    def update(gate: int, tables: GateTables, unit: Value) -> None:
        own_index = leaves[gates[gate]].through
        first, end = (tables.starts.load_index(unit + side) for side in (0, 1))
        with emit.range(first, end, emit.lanes) as pair:
            last = _gathered(result, tables.places, pair) if own_index else result.load(emit.vector, pair * item)
            values = [last]
            for number, line in enumerate(lines, 1):
                if (leaf := leaves.get(number)) is None:
                    function, arguments = cast(tuple[str, tuple[int, ...]], line)
                    values.append(functions.apply(function, *(values[operand] for operand in arguments)))
                elif leaf.through is None or leaf.through == own_index:
                    values.append(operands[number].load(emit.real, 0 if leaf.through is None else unit * item).splat())
                else:
                    (channels,) = tables.indexes.record(IndexTable, leaf.through)
                    values.append(_gathered(operands[number], channels, pair))
            is_mine = reduce(operator.and_, (values[x].equals(0) for x in gates[:gate]), emit.first_lanes(end - pair))
            if own_index:
                spilled.store(values[-1])
                with _each_lane(is_mine) as lane:
                    result.store(spilled.load(emit.real, lane * item), tables.places.load_index(pair + lane) * item)
            else:
                (result + pair * item).store_where(is_mine, values[-1])

    def prefetch(gate: int, tables: GateTables, unit: Value) -> None:
        own_index = leaves[gates[gate]].through
        others = {leaf.through for leaf in leaves.values() if leaf.through is not None} - {own_index}
        read = [tables.indexes.record(IndexTable, number).channels for number in sorted(others)]
        first, end = (tables.starts.load_index(unit + side) for side in (0, 1))
        with emit.range(first * INDEX_BYTES, end * INDEX_BYTES + CACHE_LINE, CACHE_LINE) as offset:
            for table in (*read, tables.places) if own_index else read:
                table.prefetch(offset)

    def all_pairs() -> None:
        with emit.when(parts[0].equals(0)):
            with emit.range(args.count, step=emit.lanes) as pair:
                (result + pair * item).store_first(args.count - pair, before.load(emit.vector, pair * item))
            tables = args.gates.record(GateTables)
            with emit.range(tables.form.units) as unit:
                update(0, tables, unit)
        with emit.range(*parts) as part:
            result.store(emit.constant(1, emit.real), (args.count + part) * item)

    def at_events() -> None:
        for gate in range(len(gates)):
            tables = args.gates.record(GateTables, gate)
            events = emit.grid(tables.events).at(row)
            segments = [_quotient(tables.form.segments * part, part.like(UPDATE_PARTS)) for part in parts]
            with _each_event(emit, events, tables.form, *segments) as (unit, _):
                prefetch(gate, tables, unit)
            with _each_event(emit, events, tables.form, *segments) as (unit, _):
                update(gate, tables, unit)

    with emit.range(emit.block.rows) as row:
        operands = {n: emit.grid(args.operands.record(Access, leaf.operand)).at(row) for n, leaf in leaves.items()}
        result = emit.grid(args.result).at(row)
        before = _weights_now(emit, row)
        is_settled = Local(before.equals(result))
        with emit.when(is_settled.value):
            is_settled.value = result.load(emit.real, (args.count + parts[0]) * item).equals(1)
        emit.either(is_settled.value, at_events, all_pairs)
