"""The kernel in which each position combines a list of others: pools, folds, and convolutions channel by channel."""

import math
from functools import partial

from nndsl.backends.cpu.codegen.abi import INDEX_BYTES, StencilDetails
from nndsl.backends.cpu.codegen.blocks import KernelCall
from nndsl.backends.cpu.codegen.emitter import INDEX, WORD, Value, Variable
from nndsl.backends.cpu.codegen.functions import maximum

COLUMNS_AT_ONCE = 4


def stencil(work: KernelCall, kind: str, taps: int) -> None:
    """`blend`, `fold`, `peak`, `peak_at`, `route` or `paired`, as the primitives of those names.

    `taps` is the length of every list, or 0 if it is not known before the kernel runs.
    """
    emit, columns = work.emit, work.block.columns
    with emit.range(columns, step=COLUMNS_AT_ONCE) as first:
        widths = {width: partial(_strip, work, kind, taps, first, width) for width in range(1, COLUMNS_AT_ONCE + 1)}
        emit.switch((columns - first).at_most(COLUMNS_AT_ONCE), widths)


def _strip(work: KernelCall, kind: str, taps: int, first_column: Value, width: int) -> None:
    """Several columns go through the tables together."""
    emit, details = work.emit, work.details.record(StencilDetails)
    sources, partners = work.operand(0), work.operand(int(kind in ("route", "paired")))

    def number(table: Value, entry: Value) -> Value:
        return table.load(INDEX, entry * INDEX_BYTES).to(WORD)

    def weight(entry: Value) -> Value:
        loaded: Value = details.weights.load(emit.real, entry * emit.target.item_bytes).splat()
        return loaded

    def add(
        entry: Value, row: Value, offsets: tuple[Value, Value], founds: list[Variable], places: list[Variable]
    ) -> None:
        index = number(details.index, entry)
        other = number(details.weights, entry) if kind == "paired" else index
        for column, (found, place) in enumerate(zip(founds, places, strict=True)):
            value = (sources.at(row, first_column + column) + offsets[0]).load(emit.vector, index * details.first_unit)
            partner = partners.at(row, first_column + column) + offsets[1] + other * details.second_unit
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
        position = (work.block.first_row + row) * details.positions_per_row
        first = position * (taps or details.width)
        founds = [Variable(emit.real_vector(-math.inf if kind.startswith("peak") else 0)) for _ in range(width)]
        places = [Variable(weight(first)) for _ in range(width)] if kind == "peak_at" else founds
        with work.along(*(0, 1) * (kind == "paired")) as offsets:
            for tap in range(taps):
                add(first + tap, row, offsets, founds, places)
            if not taps:
                with emit.range(first + number(details.counts, position), first) as entry:
                    add(entry, row, offsets, founds, places)
        for column, result in enumerate(places):
            work.result.at(row, first_column + column).store(result.value)
