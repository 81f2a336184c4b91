"""The kernel in which each position combines a list of others: pools, folds, and convolutions channel by channel."""

import math
from functools import partial
from typing import NamedTuple

from nndsl.backends.cpu.codegen.abi import Access, Destination, KernelCall, SumAxis
from nndsl.backends.cpu.codegen.emitter import Local, Value
from nndsl.backends.cpu.codegen.functions import maximum
from nndsl.backends.cpu.codegen.records import Pointer, Word

COLUMNS_AT_ONCE = 4
"""They share the loads from the tables, and their sums hide each other's latency."""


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
    outer: SumAxis  # `paired` also sums over these two
    inner: SumAxis
    tables: StencilTables
    destination: Destination


def stencil(work: KernelCall[StencilArguments], kind: str, taps: int) -> None:
    """`blend`, `fold`, `peak`, `peak_at`, `route` or `paired`, as the primitives of those names.

    `taps` is the length of every list, or 0 if it is not known before the kernel runs.
    """
    emit = work.emit
    columns = work.block.columns
    with emit.range(columns, step=COLUMNS_AT_ONCE) as first:
        widths = {width: partial(_strip, work, kind, taps, first, width) for width in range(1, COLUMNS_AT_ONCE + 1)}
        emit.switch((columns - first).at_most(COLUMNS_AT_ONCE), widths)


def _strip(work: KernelCall[StencilArguments], kind: str, taps: int, first_column: Value, width: int) -> None:
    """Several columns go through the tables together."""
    emit = work.emit
    tables = work.args.tables
    sources, partners = map(work.grid, (work.args.source, work.args.partner))

    def weight(entry: Value) -> Value:
        loaded: Value = tables.weights.load(emit.real, entry * emit.target.item_bytes).splat()
        return loaded

    def add(entry: Value) -> None:
        index = tables.index.load_index(entry)
        other = tables.weights.load_index(entry) if kind == "paired" else index
        for column, (found, place) in enumerate(zip(founds, places, strict=True)):
            value = (sources.at(row, first_column + column) + offsets[0]).load(emit.vector, index * tables.source_unit)
            partner = partners.at(row, first_column + column) + offsets[1] + other * tables.partner_unit
            match kind:
                case "blend":
                    found.value = value.fma(weight(entry), found.value)
                case "fold":
                    found.value += value
                case "paired":
                    found.value = value.fma(partner.load(emit.vector), found.value)
                case "peak":
                    found.value = maximum(found.value, value)
                case "peak_at":
                    place.value = (value > found.value).where(weight(entry), place.value)
                    found.value = found.value.at_least(value)
                case "route":
                    found.value += partner.load(emit.vector).equals(weight(entry)).where(value, 0)

    with emit.range(work.block.rows) as row:
        position = (work.block.first_row + row) * tables.positions_per_row
        first = position * (taps or tables.width)
        founds = [Local(emit.real_vector(-math.inf if kind.startswith("peak") else 0)) for _ in range(width)]
        places = [Local(weight(first)) for _ in range(width)] if kind == "peak_at" else founds
        with work.along(*(work.args.outer, work.args.inner) if kind == "paired" else ()) as offsets:
            for tap in range(taps):
                add(first + tap)
            if not taps:
                with emit.range(first + tables.counts.load_index(position), first) as entry:
                    add(entry)
        for column, result in enumerate(places):
            work.result.at(row, first_column + column).store(result.value)
