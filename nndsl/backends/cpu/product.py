"""The one tile generator: dense, convolutional and recurrent products, forward and backward.

A tile keeps rows x vectors of sums in registers. Its vectors may belong to different ports. Every shape of tile adds
in the same order, so a row's result does not depend on the rows beside it.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from llvmlite import ir

from nndsl.backends.cpu.blocks import Work, base_of, in_turn
from nndsl.backends.cpu.emitter import WORD, WORD_BYTES, Emitter, Value, Variable
from nndsl.backends.cpu.records import SUM_BYTES, ProductDetails

Form = Literal["plain", "in_twos", "distances"]
MOST_PANELS = 512
LONE_ROW_WIDTHS = (5, 6, 7, 8, 12)
"""A lone row needs many sums under way at once, or each waits for its last step."""


class Panel(NamedTuple):
    weights: Value
    result: Value
    bias: Value


@dataclass(frozen=True)
class Tiles:
    """A stretch of the sum's depth. `panels` holds a `Panel` for each vector."""

    emit: Emitter
    left: Value
    row_offsets: Value
    depth_offsets: Value
    depth: Value
    panels: Value
    right_offset: Value
    right_stride: Value
    pitch: Value
    resumes: Value
    adds: Value
    finishes: Value
    floor: Value
    form: Form

    @property
    def in_twos(self) -> bool:
        return self.form == "in_twos"

    def tile(self, height: int, width: int, row: Value, panel: Value) -> None:
        emit = self.emit
        lefts = [self.left + self.row_offsets.load(WORD, (row + r) * WORD_BYTES) for r in range(height)]
        rights = [self.panels.record(Panel, panel + v).weights + self.right_offset for v in range(width)]
        sums = {(r, v): Variable(emit.real_vector(0)) for r in range(height) for v in range(width)}
        is_crowded = height * width + height + width > emit.machine.registers - 2

        def result(r: int, v: int) -> Value:
            return self.panels.record(Panel, panel + v).result + (row + r) * self.pitch

        with emit.when(self.resumes):
            for cell, total in sums.items():
                total.value = result(*cell).load(emit.vector)
        with emit.range(self.depth) as k:
            offset = self.depth_offsets.load(WORD, k * WORD_BYTES)
            weights = [right.load(emit.vector, k * self.right_stride) for right in rights]
            for r, left in enumerate(lefts):
                value = _two_values(left + offset) if self.in_twos else left.load(emit.real, offset).spread()
                for v, weight in enumerate(weights):
                    first, second = (value - weight,) * 2 if self.form == "distances" else (value, weight)
                    sums[r, v].value = first.times_plus(second, sums[r, v].value)
                # Left alone, LLVM loads every row's value first, and then spills the sums to make room.
                for v in range(width * is_crowded):
                    sums[r, v].value = sums[r, v].value.settled()
        for total in sums.values() if self.in_twos else ():
            total.value = _sums_of_twos(total.value)
        with emit.when(self.adds):
            for cell, total in sums.items():
                total.value += result(*cell).load(emit.vector)
        with emit.when(self.finishes):
            for (_, v), total in sums.items():
                biased = total.value + self.panels.record(Panel, panel + v).bias.load(emit.vector)
                total.value = biased.at_least(self.floor)
        for address, total in [(result(*cell), total) for cell, total in sums.items()]:
            address.store(total.value)

    def column_of_tiles(self, width: int, rows: Value, panel: Value) -> None:
        emit, tallest = self.emit, self.emit.machine.tile_height(width)
        heights = [height for height in (1, 2, 4) if height < tallest] + [tallest]
        row = Variable(emit.constant(0))
        with emit.while_(lambda: row.value < rows):
            left, height = rows - row.value, emit.constant(1)
            for candidate in heights[1:]:
                height = (left >= candidate).where(candidate, height)
            height = left.equals(8).where(8 if tallest == 8 else heights[-2], height)  # 4 + 4 is better than 6 + 2
            emit.switch(height, {h: partial(self.tile, h, width, row.value, panel) for h in heights})
            row.value += height

    def cover(self, rows: Value, panel_count: Value) -> None:
        emit, widest = self.emit, self.emit.machine.widest_tile
        if self.in_twos:
            with emit.range(panel_count) as number:
                self.column_of_tiles(1, rows, number)
            return
        panel = Variable(emit.constant(0))
        with emit.while_(lambda: panel.value < panel_count):
            left = panel_count - panel.value
            width = left.at_most(widest)
            if widest == 4:
                width = (left.equals(5) | left.equals(6)).where(3, width)
            for wider in LONE_ROW_WIDTHS:
                fits = left >= wider if wider <= 8 else left.equals(wider)
                width = (rows.equals(1) & fits).where(wider, width)
            cases = {w: partial(self.column_of_tiles, w, rows, panel.value) for w in range(1, widest + 1)}
            cases |= {w: partial(self.tile, 1, w, emit.constant(0), panel.value) for w in LONE_ROW_WIDTHS}
            emit.switch(width, cases)
            panel.value += width


def _two_values(address: Value) -> Value:
    """The two that lie there, in turn across all lanes."""
    emit = address.emitter
    both = address.load(ir.VectorType(emit.real, 2))
    return both.shuffled(both, [lane % 2 for lane in range(emit.machine.lanes)])


def _sums_of_twos(total: Value) -> Value:
    lanes = total.emitter.machine.lanes
    even, odd = (total.shuffled(total, [(2 * lane + half) % lanes for lane in range(lanes)]) for half in (0, 1))
    return even + odd


def product(work: Work, form: Form) -> None:
    """Operand 0 times each of the others, summed along three axes. The last axis goes through the tables."""
    emit, block, details = work.emit, work.block, work.details.record(ProductDetails)
    panels, count = emit.stack(len(Panel._fields) * MOST_PANELS), details.ports * block.columns
    bias, floor = work.operand(details.bias), (details.rectifies > 0).where(emit.real_vector(0), -math.inf)
    with emit.range(details.ports) as port:
        right = work.operand(port + 1)
        with emit.range(block.columns) as column:
            panel = Panel(right.at(0, column), work.result.at(0, column) + port * SUM_BYTES, bias.at(0, column))
            number = in_turn(column * details.ports + port, count, block.time)
            for field, address in enumerate(panel):
                panels.store(address, (number * len(panel) + field) * WORD_BYTES)
    with emit.when(work.axis(1).length.equals(0)):
        work.clear()
    left, inner = base_of(work.access(0), block), work.axis(2)
    is_first = Variable(emit.constant(0).equals(0))
    with (
        work.along(0, 1) as (left_offset, right_offset),
        emit.range(inner.length, step=details.depth_block) as start,
    ):
        Tiles(
            emit,
            left + left_offset,
            details.row_offsets + block.first_row * WORD_BYTES,
            details.depth_offsets + start * WORD_BYTES,
            (inner.length - start).at_most(details.depth_block),
            panels,
            right_offset + start * inner.second_stride,
            inner.second_stride,
            work.result.row_stride,
            resumes=~is_first.value & details.in_stretches.equals(0),
            adds=~is_first.value & (details.in_stretches > 0),
            finishes=(details.bias > 0) & (start + details.depth_block >= inner.length),
            floor=floor,
            form=form,
        ).cover(block.rows, count)
        is_first.value = emit.constant(0).equals(1)
