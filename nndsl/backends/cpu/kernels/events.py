"""The kernels of event-driven simulation. `passes/event_primitives.py` has their meanings and the form of a list.

Threads share a product by *bands* of its targets, and each target adds its terms in the order of their sources. So
there are no atomics, and neither the bands nor the threads change a bit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np
from llvmlite import ir

from nndsl.backends.cpu.codegen import functions
from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter, Destination
from nndsl.backends.cpu.codegen.emitter import BIT, INDEX, WORD, Emitter, Local, Value
from nndsl.backends.cpu.codegen.records import CACHE_LINE, INDEX_BYTES, Pointer, Region, Slice, Word, index_table
from nndsl.backends.cpu.target import Target
from nndsl.memory import check_table
from nndsl.passes.event_primitives import EventUpdate, Leaf, ListEvents, PairsBySource, UpdateLine

VECTORS_IN_A_TEST = 4
"""A scan for events branches once for so many vectors, whose lanes then fill a word."""
PREFETCHED_LINES = 2
"""Of an event's targets and of its weights. Past them, the hardware prefetcher has taken over."""
UNROLLED_PAIRS = 4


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


class ProductArguments(NamedTuple):
    weights: PairWeights
    lists: Slice  # of `Access`es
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
    return index_table(np.append(0, np.cumsum(counts))), index_table(pairs.targets)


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


def list_events(emit: BlockEmitter[ListArguments]) -> None:
    """A column of the block is a segment. NaN is an event."""
    form = emit.args.form
    item = emit.item_bytes
    with emit.range(emit.block.rows) as row, emit.range(emit.block.columns) as column:
        segment = emit.block.first_column + column
        source, target = (emit.grid(access).at(row) for access in (emit.args.source, emit.args.target))
        target += segment * form.pitch
        first = segment * form.segment_units
        end = (first + form.segment_units).at_most(form.units)
        count = Local(emit.constant(0))

        def scan(vector: Value, vectors: int) -> None:
            start = first + vector * emit.lanes
            lanes = vectors * emit.lanes
            values = source.load(ir.VectorType(emit.real, lanes), start * item)
            bits = Local((~values.equals(0)).bits_as(ir.IntType(lanes)))
            with emit.while_(lambda: ~bits.value.equals(0)):
                lane = emit.named(f"llvm.cttz.i{lanes}", bits.value.type, bits.value, emit.constant(True, BIT))
                unit = start + lane.to(WORD)
                bits.value &= bits.value - 1
                with emit.when(unit < end):
                    target.store(unit.to(INDEX).to(emit.real), (2 * count.value + 1) * item)
                    target.store(source.load(emit.real, unit * item), (2 * count.value + 2) * item)
                    count.value += 1

        emit.unrolled(end - first + emit.lanes - 1 >> emit.lanes.bit_length() - 1, VECTORS_IN_A_TEST, scan)
        target.store(count.value.to(INDEX).to(emit.real))


@contextmanager
def _each_event(emit: Emitter, events: Value, form: ListForm) -> Iterator[tuple[Value, Value]]:
    """Loops over the unit and the value of each."""
    item = emit.item_bytes
    with emit.range(form.segments) as segment:
        start = events + segment * form.pitch
        with emit.range(start.load(emit.real).to(INDEX).to(WORD)) as number:
            unit, value = (start.load(emit.real, (2 * number + field) * item) for field in (1, 2))
            yield unit.to(INDEX).to(WORD), value


def _weights_now(emit: BlockEmitter[ProductArguments] | BlockEmitter[UpdateArguments], row: Value) -> Value:
    is_first, stored, own = (emit.grid(access).at(row) for access in emit.args.weights)
    return is_first.load(emit.real).equals(0).where(own, stored)


def event_product(emit: BlockEmitter[ProductArguments], is_plastic: bool) -> None:
    """A block is one band. A first loop over the events only prefetches, so that their cache misses overlap."""
    args = emit.args
    item = emit.item_bytes
    first_column, width = (x.to(INDEX) for x in (emit.block.first_column, args.band_columns))
    band = first_column.new(emit.builder.udiv(first_column.llvm, width.llvm)).to(WORD)

    @contextmanager
    def each_run(row: Value) -> Iterator[tuple[Value, Value, Value]]:
        """The first and the end of an event's pairs in this band, and its value."""
        with emit.range(args.lists.length) as number:
            events = emit.grid(args.lists.start.record(Access, number)).at(row)
            with _each_event(emit, events, args.form) as (unit, value):
                place = (number * args.form.units + unit) * args.bands + band
                yield args.starts.load_index(place), args.starts.load_index(place + 1), value

    with emit.range(emit.block.rows) as row:
        weights = _weights_now(emit, row) if is_plastic else emit.grid(args.weights.stored).at(row)
        with each_run(row) as (first, _, _):
            for line in range(PREFETCHED_LINES):
                args.targets.prefetch(first * INDEX_BYTES + line * CACHE_LINE)
                weights.prefetch(first * item + line * CACHE_LINE)
        corner = emit.result.at(row)
        with emit.range(emit.block.columns) as column:
            corner.store(emit.real_vector(0), column * emit.vector_bytes)
        before = emit.block.first_column * emit.lanes
        with each_run(row) as (first, end, value):

            def add(done: Value, count: int) -> None:
                for pair in (first + done + more for more in range(count)):
                    total = corner + (args.targets.load_index(pair) - before) * item
                    total.store(value.fma(weights.load(emit.real, pair * item), total.load(emit.real)))

            emit.unrolled(end - first, UNROLLED_PAIRS, add)


def event_update(emit: BlockEmitter[UpdateArguments], lines: tuple[UpdateLine, ...], gates: tuple[int, ...]) -> None:
    """Runs the lines on the pairs of each gate's events, a vector at a time, but for those that an earlier gate had.

    Unless the weights are in place and settled, it first copies them, and takes every unit of the first gate.
    """
    args = emit.args
    item = emit.item_bytes
    spilled = emit.stack(emit.vector_bytes)
    leaves = {number: Leaf(*line) for number, line in enumerate(lines, 1) if isinstance(line[0], int)}

    def update(gate: int, tables: GateTables, unit: Value) -> None:
        own_index = leaves[gates[gate]].through
        first, end = (tables.starts.load_index(unit + side) for side in (0, 1))
        with emit.range(first, end, emit.lanes) as pair:

            def index_in(table: Value) -> Value:
                return emit.first_lanes(end - pair).where(table.load(emit.indexes, pair * INDEX_BYTES), -1)

            last = (
                result.gather(index_in(tables.places)) if own_index else (result + pair * item).load_first(end - pair)
            )
            values = [last]
            for number, line in enumerate(lines, 1):
                if (leaf := leaves.get(number)) is None:
                    function, arguments = cast(tuple[str, tuple[int, ...]], line)
                    values.append(functions.apply(function, *(values[operand] for operand in arguments)))
                elif leaf.through is None or leaf.through == own_index:
                    values.append(operands[number].load(emit.real, 0 if leaf.through is None else unit * item).splat())
                else:
                    values.append(operands[number].gather(index_in(tables.indexes.record(IndexTable, leaf.through)[0])))
            new = values[-1]
            for earlier in gates[:gate]:
                new = values[earlier].equals(0).where(new, last)
            if own_index:
                spilled.store(new)
                with emit.range((end - pair).at_most(emit.lanes)) as lane:
                    result.store(spilled.load(emit.real, lane * item), tables.places.load_index(pair + lane) * item)
            else:
                (result + pair * item).store_first(end - pair, new)

    def all_pairs() -> None:
        with emit.range(args.count, step=emit.lanes) as pair:
            result.store(before.load(emit.vector, pair * item), pair * item)
        tables = args.gates.record(GateTables)
        with emit.range(tables.form.units) as unit:
            update(0, tables, unit)
        result.store(emit.constant(1, emit.real), args.count * item)

    def at_events() -> None:
        for gate in range(len(gates)):
            tables = args.gates.record(GateTables, gate)
            with _each_event(emit, emit.grid(tables.events).at(row), tables.form) as (unit, _):
                update(gate, tables, unit)

    with emit.range(emit.block.rows) as row:
        operands = {n: emit.grid(args.operands.record(Access, leaf.operand)).at(row) for n, leaf in leaves.items()}
        result = emit.grid(args.result).at(row)
        before = _weights_now(emit, row)
        is_settled = Local(before.equals(result))
        with emit.when(is_settled.value):
            is_settled.value = result.load(emit.real, args.count * item).equals(1)
        emit.either(is_settled.value, at_events, all_pairs)
