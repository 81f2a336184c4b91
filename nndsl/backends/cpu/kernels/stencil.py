"""The kernel in which each position combines a list of others: pools, folds, and convolutions channel by channel."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter, Destination, SumAxes
from nndsl.backends.cpu.codegen.emitter import Local, Value
from nndsl.backends.cpu.codegen.functions import maximum
from nndsl.backends.cpu.codegen.records import Pointer, Word, index_table, table
from nndsl.backends.cpu.target import Target
from nndsl.passes.layout import layout_of
from nndsl.passes.primitives import PoolOfChannels
from nndsl.schedule.plan import operation
from nndsl.tensor.movement import Fold, readers
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.stencils import DepthwiseProduct, LinearStencil, MaxUnpool, Stencil
from nndsl.tensor.views import view_of

COLUMNS_AT_ONCE = 4
"""These columns share the loads from the tables, and their sums hide each other's latency."""


class StencilTables(NamedTuple):
    index: Pointer  # `width` source positions for each position
    weights: Pointer  # a real for each of those; for `paired`, the partner's position
    counts: Pointer  # how many of them each position uses
    width: Word
    positions_per_row: Word  # 1, or 0 if the result has no positions
    source_unit: Word  # the bytes that a step of the index stands for
    partner_unit: Word


class StencilArguments(NamedTuple):
    source: Access
    partner: Access  # the second operand of `route` and `paired`
    axes: SumAxes  # `paired` also sums over the outer two
    destination: Destination
    tables: StencilTables


def stencil_tables(tensor: Tensor, target: Target) -> StencilTables:
    primitive = operation(tensor)
    unit, partner_unit = (layout_of(view_of(tensor.operands[n]).base, target.lanes).position for n in (0, -1))
    dtype = target.dtype
    weights: Array
    if isinstance(primitive, Fold):  # col2im: a tap is some of a position's channels, so the index counts values
        origins, taps = np.divmod(readers(primitive.window.covered, tensor.type.positions), len(primitive.window.taps))
        index = np.where(origins < 0, -1, origins * unit + taps * tensor.type.channels)
        unit = 1
        weights = np.zeros(0)
    else:
        assert isinstance(primitive, Stencil)
        index = primitive.index.values
        weights = primitive.weights.values if isinstance(primitive, LinearStencil) else index
        if isinstance(primitive, MaxUnpool):
            weights = np.indices(index.shape)[0]
        if isinstance(tensor.primitive, PoolOfChannels):  # likewise
            index = np.add.outer(np.arange(len(index)) * unit, np.arange(index.shape[1]) * tensor.type.channels)
            unit = 1
    second = (
        index_table(primitive.other.values) if isinstance(primitive, DepthwiseProduct) else table(weights.astype(dtype))
    )
    tables = index_table(index), second, index_table((index >= 0).sum(1))
    units = unit * target.item_bytes, partner_unit * target.item_bytes
    return StencilTables(*tables, index.shape[1], tensor.type.positions > 1, *units)


def stencil(emit: BlockEmitter[StencilArguments], kind: str, taps: int) -> None:
    """`blend`, `fold`, `peak`, `peak_at`, `route` or `paired`, as the primitives of those names.

    `taps` is the length of every list, or 0 if it is not known before the kernel runs.
    """
    columns = emit.block.columns
    with emit.range(columns, step=COLUMNS_AT_ONCE) as first:
        widths = {width: partial(_strip, emit, kind, taps, first, width) for width in range(1, COLUMNS_AT_ONCE + 1)}
        emit.switch((columns - first).at_most(COLUMNS_AT_ONCE), widths)


def _strip(emit: BlockEmitter[StencilArguments], kind: str, taps: int, first_column: Value, width: int) -> None:
    """Several columns go through the tables together."""
    tables = emit.args.tables
    sources, partners = map(emit.grid, (emit.args.source, emit.args.partner))

    def weight(entry: Value) -> Value:
        loaded: Value = tables.weights.load(emit.real, entry * emit.item_bytes).splat()
        return loaded

    def add(entry: Value) -> None:
        index = tables.index.load_index(entry)
        other = tables.weights.load_index(entry) if kind == "paired" else index
        for column, (total, place) in enumerate(zip(totals, places, strict=True)):
            value = (sources.at(row, first_column + column) + offsets[0]).load(emit.vector, index * tables.source_unit)
            partner = partners.at(row, first_column + column) + offsets[1] + other * tables.partner_unit
            match kind:
                case "blend":
                    total.value = value.fma(weight(entry), total.value)
                case "fold":
                    total.value += value
                case "paired":
                    total.value = value.fma(partner.load(emit.vector), total.value)
                case "peak":
                    total.value = maximum(total.value, value)
                case "peak_at":
                    place.value = (value > total.value).where(weight(entry), place.value)
                    total.value = total.value.at_least(value)
                case "route":
                    total.value += partner.load(emit.vector).equals(weight(entry)).where(value, 0)

    with emit.range(emit.block.rows) as row:
        position = (emit.block.first_row + row) * tables.positions_per_row
        first = position * (taps or tables.width)
        totals = [emit.accumulator(-math.inf if kind.startswith("peak") else 0) for _ in range(width)]
        places = [Local(weight(first)) for _ in range(width)] if kind == "peak_at" else totals
        with emit.along(*emit.args.axes[:2] if kind == "paired" else ()) as offsets:
            for tap in range(taps):
                add(first + tap)
            if not taps:
                with emit.range(first, first + tables.counts.load_index(position)) as entry:
                    add(entry)
        for column, result in enumerate(places):
            emit.result.at(row, first_column + column).store(result.value)
