"""The GEMM kernel: dense, convolutional and recurrent products, forward and backward, laid out as in BLIS.

    for each block of the depth (kc), so that a column of weights stays in L1:      gemm
      for each few panels (nr), a panel being one vector wide:                      Microkernels.cover
        for each few rows (mr):                                                     Microkernels.column_of_tiles
          for k: sums[row, panel] += splat(left[row, k]) * weights[k, panel]        Microkernels.tile

Weights are stored packed, so nothing is packed here. The left operand is read through a table of row offsets and one of
depth offsets: that is implicit im2col, and with the tables exchanged it is a weight's gradient. A tile's panels may
belong to different ports of a cell. Every shape of tile adds in the same order, so a row's result does not depend on
the rows beside it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import (
    CACHE_LINE,
    INDEX_BYTES,
    PREFETCHED_LINES,
    SUM_BYTES,
    GemmDetails,
    Prefetch,
    Slice,
)
from nndsl.backends.cpu.codegen.blocks import KernelCall, base_of, zigzag
from nndsl.backends.cpu.codegen.emitter import INDEX, WORD, WORD_BYTES, Emitter, Value, Variable
from nndsl.backends.cpu.kernels.copies import folded

Form = Literal["plain", "distances", "folded", "spread", "sliced", "apart", "listed"]
"""The variants of the microkernel. With a `period`, a load repeats so many left values along the lanes, not one.

plain: a product; with a period, of interleaved groups.     distances: squared differences in place of products.
folded: a `SplitKProduct`, whose lanes are added up last.   spread: a `SplitKOuter`, whose right values are repeated.
sliced: a `BlockDiagonal`, stored under masks.              apart: more interleaved groups than a vector has lanes.
listed: only the terms in a list, for `zero_skipping_gemm`.
"""
FIXED_WIDTH = ("folded", "spread", "sliced", "apart")
"""Their tiles have a fixed number of `vectors`."""
# The lengths of two arrays on the stack.
MOST_PANELS = 512
MOST_LISTED = 2048
GEMV_WIDTHS = (5, 6, 7, 8, 12)
"""A single row takes wider tiles: hiding the latency of an FMA needs about eight independent sums."""


class Panel(NamedTuple):
    """One vector of the tiles. The last three are filled in only for the forms that read them."""

    weights: Value
    result: Value
    bias: Value
    left_offset: Value
    first_lane: Value
    end_lane: Value


@dataclass(frozen=True)
class Microkernels:
    """Emits the microkernels for one block of the depth. `panels` holds a `Panel` for each vector.

    After the first block, a tile either `resumes` from the stored sums, or starts from zero and `adds` them last. The
    last block `finishes` with the bias, and clamps at the `floor`. If the terms are `listed`, `depth` counts those.
    """

    emit: Emitter
    rows: Value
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
    prefetches: Value
    prefetch_base: Callable[[Value], Value]
    form: Form
    period: int
    vectors: int
    listed: Value | None = None

    def tile(
        self, height: int, width: int, row: Value, panel: Value, prefetches: tuple[Value, Value] | None = None
    ) -> None:
        """Rows past the block's end repeat its last. `prefetches` is an address, and a list of offsets from there."""
        emit, least, lanes = self.emit, _least_rows(height, width), self.emit.target.lanes
        rows = [row + r if r < least else (row + r).at_most(self.rows - 1) for r in range(height)]
        first, is_sliced = self.panels.record(Panel, panel), self.form == "sliced"
        corner = self.left + first.left_offset if self.form in ("sliced", "apart") else self.left
        lefts = [corner + self.row_offsets.load(WORD, number * WORD_BYTES) for number in rows]
        rights = [self.panels.record(Panel, panel + v).weights + self.right_offset for v in range(width)]
        sums = {(r, v): Variable(emit.real_vector(0)) for r in range(height) for v in range(width)}
        is_crowded = height * width + height + width > emit.target.registers - 2

        def result(r: int, v: int) -> Value:
            return self.panels.record(Panel, panel + v).result + rows[r] * self.pitch

        def own(v: int) -> Value:
            *_, lowest, end = (lane.to(INDEX).splat() for lane in self.panels.record(Panel, panel + v))
            return (emit.lane_numbers() >= lowest) & (emit.lane_numbers() < end)

        def load(address: Value, v: int) -> Value:
            return address.load_where(masks[v]) if is_sliced else address.load(emit.vector)

        masks = [own(v) for v in range(width * is_sliced)]
        with emit.when(self.resumes):
            for (r, v), total in sums.items():
                total.value = load(result(r, v), v)
        with emit.range(self.depth) as term:
            k = term if self.listed is None else self.listed.load(INDEX, term * INDEX_BYTES).to(WORD)
            offset = self.depth_offsets.load(WORD, k * WORD_BYTES)
            if prefetches:
                prefetch_base = prefetches[0] + prefetches[1].load(WORD, (k + 1) * WORD_BYTES)
                for line in range(PREFETCHED_LINES):
                    prefetch_base.prefetch(line * CACHE_LINE, is_soon=False)
            weights = [right.load(emit.vector, k * self.right_stride) for right in rights]
            if self.form == "spread":
                picks = [lane // self.period for lane in range(width * lanes)]
                weights = [weights[0].shuffled(weights[0], picks[v * lanes :][:lanes]) for v in range(width)]
            for r, left in enumerate(lefts):
                value = _repeated(left + offset, self.period)
                for v, weight in enumerate(weights):
                    one, other = (value - weight,) * 2 if self.form == "distances" else (value, weight)
                    sums[r, v].value = one.fma(other, sums[r, v].value)
                # Left alone, LLVM loads every row's value first, and then spills the sums to make room.
                for v in range(width * is_crowded):
                    sums[r, v].value = sums[r, v].value.pinned()
        if self.form == "folded":
            sums = {
                (r, 0): Variable(folded(sums[r, 0].value, sums[r, width - 1].value, self.period)) for r in range(height)
            }
        with emit.when(self.adds):
            for (r, v), total in sums.items():
                total.value += load(result(r, v), v)
        with emit.when(self.finishes):
            for (_, v), total in sums.items():
                biased = total.value + load(self.panels.record(Panel, panel + v).bias, v)
                total.value = biased.at_least(self.floor)
        for address, v, total in [(result(r, v), v, total) for (r, v), total in sums.items()]:
            address.store_where(masks[v], total.value) if is_sliced else address.store(total.value)

    def column_of_tiles(self, width: int, panel: Value) -> None:
        emit, rows, tallest = self.emit, self.rows, self.emit.target.tile_height(width)
        heights = [height for height in (1, 2, 4) if height < tallest] + [tallest]
        row, prefetches = Variable(emit.constant(0)), Variable(self.prefetches)

        def fetching_tile(height: int) -> None:
            self.tile(height, width, row.value, panel, (self.prefetch_base(panel), prefetches.value))
            prefetches.value += prefetches.value.load()

        with emit.while_(lambda: row.value < rows):
            left, height = rows - row.value, emit.constant(1)
            for candidate in heights[1:]:
                height = (left >= _least_rows(candidate, width)).where(candidate, height)
            height = left.equals(8).where(8 if tallest == 8 else heights[-2], height)  # 4 + 4 is better than 6 + 2
            case, cases = height, {h: partial(self.tile, h, width, row.value, panel) for h in heights}
            if (self.form, self.period, width) == ("plain", 1, emit.target.widest_tile):
                cases |= {-h: partial(fetching_tile, h) for h in heights[-2:]}
                case = ((height >= heights[-2]) & (prefetches.value.load() > 0)).where(0 - height, height)
            emit.switch(case, cases)
            row.value += height

    def cover(self, panel_count: Value) -> None:
        if self.form in FIXED_WIDTH:
            with self.emit.range(panel_count, step=self.vectors) as number:
                self.column_of_tiles(self.vectors, number)
        else:
            self._across(panel_count, self.rows.equals(1), self.emit.constant(0), self.column_of_tiles)

    def cover_row(self, panel_count: Value, row: Value) -> None:
        self._across(panel_count, row >= 0, row, lambda width, panel: self.tile(1, width, row, panel))

    def _across(self, panel_count: Value, is_alone: Value, row: Value, column: Callable[[int, Value], None]) -> None:
        emit, widest, panel = self.emit, self.emit.target.widest_tile, Variable(self.emit.constant(0))
        with emit.while_(lambda: panel.value < panel_count):
            left = panel_count - panel.value
            width = left.at_most(widest)
            if widest == 4:
                width = (left.equals(5) | left.equals(6)).where(3, width)
            for wider in GEMV_WIDTHS:
                fits = left >= wider if wider <= 8 else left.equals(wider)
                width = (is_alone & fits).where(wider, width)
            cases = {w: partial(column, w, panel.value) for w in range(1, widest + 1)}
            cases |= {w: partial(self.tile, 1, w, row, panel.value) for w in GEMV_WIDTHS}
            emit.switch(width, cases)
            panel.value += width


def _least_rows(height: int, width: int) -> int:
    """The fewest that are worth such a tile. A small tile is no quicker, since FMA latency bounds it."""
    return height if height <= 2 else height // 2 + 1 if width <= 2 else height - 1


def _repeated(address: Value, count: int) -> Value:
    """The values that lie there, in turn across all lanes."""
    emit = address.emitter
    values = address.load(ir.VectorType(emit.real, count))
    return values.shuffled(values, [lane % count for lane in range(emit.target.lanes)])


def gemm(
    work: KernelCall,
    form: Form,
    period: int = 1,
    vectors: int = 1,
    cover: Callable[[Microkernels, Value], None] = Microkernels.cover,
) -> None:
    """Operand 0 times each of the others, summed along three axes. The last axis goes through the tables."""
    emit, block, details = work.emit, work.block, work.details.record(GemmDetails)
    panels = emit.stack(len(Panel._fields) * MOST_PANELS)
    if form == "listed":
        details = details._replace(depth_block=emit.constant(MOST_LISTED))
    if form == "sliced":
        count = _list_slices(work, details, panels, vectors)
    else:
        count = (
            _list_halves(work, details, panels) if vectors > 1 else _list_panels(work, details, panels, form == "apart")
        )
    floor = (details.relu > 0).where(emit.real_vector(0), -math.inf)
    with emit.when(work.axis(1).length.equals(0)):
        work.clear()
    left, inner = base_of(work.access(0), block), work.axis(2)
    is_first = Variable(emit.constant(0).equals(0))
    with (
        work.along(0, 1) as (left_offset, right_offset),
        emit.range(inner.length, step=details.depth_block) as start,
    ):
        tiles = Microkernels(
            emit,
            block.rows,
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
            prefetches=details.prefetches + len(Prefetch._fields) * WORD_BYTES,
            prefetch_base=partial(_prefetch_base, work, details, start + details.depth_block),
            form=form,
            period=period,
            vectors=vectors,
        )
        cover(tiles, count)
        is_first.value = emit.constant(0).equals(1)


def _prefetch_base(work: KernelCall, details: GemmDetails, next_start: Value, panel: Value) -> Value:
    prefetches = details.prefetches.record(Prefetch)
    ahead = (next_start < work.axis(2).length).where(next_start * prefetches.depth_stride, prefetches.wrap)
    corner: Value = work.operand(prefetches.operand).at(0, panel) + ahead
    return corner


def _list_panels(work: KernelCall, details: GemmDetails, panels: Value, is_apart: bool) -> Value:
    emit, block, bias = work.emit, work.block, work.operand(details.bias)
    count: Value = details.ports * block.columns
    with emit.range(details.ports) as port:
        right = work.operand(port + 1)
        with emit.range(block.columns) as column:
            panel = [right.at(0, column), work.result.at(0, column) + port * SUM_BYTES, bias.at(0, column)]
            if is_apart:
                panel.append(
                    (block.first_column + column) * emit.target.lanes % details.groups * emit.target.item_bytes
                )
            _put(panels, zigzag(column * details.ports + port, count, block.time), panel)
    return count


def _list_halves(work: KernelCall, details: GemmDetails, panels: Value) -> Value:
    """A block has both. Of a result that is folded, or a right operand that is spread, only the first is used."""
    for half in range(2):
        grids = work.operand(1), work.result, work.operand(details.bias)
        _put(panels, work.emit.constant(half), [*(grid.at(0, half) for grid in grids), work.emit.constant(0)])
    return work.emit.constant(2)


def _list_slices(work: KernelCall, details: GemmDetails, panels: Value, vectors: int) -> Value:
    """Those of each tile that makes any of the block's channels."""
    emit, block, count = work.emit, work.block, Variable(work.emit.constant(0))
    start, end = (column * emit.target.lanes for column in (block.first_column, block.first_column + block.columns))
    with emit.range(details.groups, step=vectors) as first:
        lowest, highest = (details.slices.record(Slice, first + number) for number in (0, vectors - 1))
        with emit.when((lowest.first < end) & (highest.end > start)), emit.range(first + vectors, first) as number:
            own = details.slices.record(Slice, number)
            offset = (own.first - start) * emit.target.item_bytes
            weights = work.operand(1).at(0, number - block.first_column)
            places = weights, work.result.corner + offset, work.operand(details.bias).corner + offset, own.left_offset
            _put(panels, count.value, Panel(*places, start - own.first, own.end.at_most(end) - own.first))
            count.value += 1
    return count.value


def _put(panels: Value, number: Value, fields: Sequence[Value]) -> None:
    for place, field in enumerate(fields):
        panels.store(field, (number * len(Panel._fields) + place) * WORD_BYTES)
