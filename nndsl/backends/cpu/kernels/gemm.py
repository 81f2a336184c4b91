"""The GEMM kernel: `result[row, column] = sum over k of left[row, k] * weights[k, column]`, in the layers of BLIS.

It serves dense, convolutional and recurrent products, and their gradients. A *panel* is one vector of columns.

    blocking     for each strip of columns (nc):                        runner.run_task; sizes in jobs/blocking.py
                   for each block of rows (mc):                         each such block is one call of `gemm`
                     for each step and example, in a weight's gradient: the first two of its `axes`
                     for each block of the depth k (kc):                _depth_blocks; its weights stay in L1
    macrokernel        for each few panels (nr):                        Macrokernel.all_tiles, .across_panels
                         for each few rows (mr):                        Macrokernel.column_of_tiles
    microkernel            sums = 0, or what earlier blocks stored      Macrokernel.microkernel
                           for each k, row and panel:
                             sums[row, panel] += splat(left[row, k]) * weights[k, panel]
                           after the last k, add any bias and relu      selection.fused_epilogue
                           store the sums                               to the tensor, or to the scratch
    epilogue         any other equations, on the scratch, from L1       epilogue.py; the runner's next call

         left             weights             sums
        +--------+      +----+----+         +----+----+     The sums of one *tile* stay in mr x nr registers. Each k
     mr | -k->   |  x   | |  | |  | kc  =   |    |    | mr  loads nr vectors and mr scalars, for mr x nr multiply-adds.
        +--------+      | k  | k  |         +----+----+     Each height and width of tile is emitted once, and a
            kc          | v  | v  |          nr panels      `switch` picks among them while the kernel runs, so a new
                        +----+----+                         batch size or layer compiles nothing.

Packing is not done here. Weights are stored in panels already (`packed`, in `passes/layout.py`). The left operand is
read value by value, at `row_offsets[row] + depth_offsets[k]`. For a convolution those are the window's origins and its
taps, which is implicit im2col; with the two tables exchanged, it is a weight's gradient. See `jobs/gemm_calls.py`.

NEON has no broadcast within an FMA, but multiplies by any lane of a register. So where a row's terms lie side by side,
one load takes a vector of them, and the k-loop is unrolled over its lanes: a 6 x 4 tile needs 23 loads in place of 44.

A cell's ports (an LSTM's four gates) have one left operand and a matrix each, so one tile may have panels of several.
Every shape of tile adds in the same order, so a row's result does not depend on the rows beside it.

Python's own `for` and `if` run at compile time, and so unroll; `emit.range`, `emit.while_` and `emit.when` run in the
kernel. At a first reading, take `form` to be "plain", and `period` and `vectors` to be 1.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import and_
from typing import Any, Literal, NamedTuple

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter, Destination, SumAxes, zigzag
from nndsl.backends.cpu.codegen.dot_products import add_bfloat16_dot, add_int8_dot, has_zero_point, widened
from nndsl.backends.cpu.codegen.emitter import BIT, BYTE, INDEX, WORD, Local, Value
from nndsl.backends.cpu.codegen.records import CACHE_LINE, INDEX_BYTES, WORD_BYTES, Pointer, Word, size_of
from nndsl.backends.cpu.kernels.copies import horizontal_add
from nndsl.backends.cpu.target import Target
from nndsl.passes.quantization import BLOCK_WORDS

Form = Literal[
    "plain", "widened", "bfloat16", "int8", "distances", "split_k", "split_k_outer", "block_diagonal", "many_groups"
]
"""The variants of the microkernel. With a `period` above 1, a load repeats so many left values along the lanes.

plain: a product. With a period, of so many groups, which are interleaved so that each lane serves another.
widened: each k has a word of two bfloat16 weights, and adds their products in turn, with the bits of `plain`.
bfloat16, int8: each k has a word of terms on both sides, and adds their dot product (`NarrowProduct`).
distances: adds squared differences in place of products.
split_k: `period` neighbouring lanes share one result's terms, and are added up last (`SplitKProduct`).
split_k_outer: its weight's gradient, in which each right value is repeated `period` times (`SplitKOuter`).
block_diagonal: each tile has left channels of its own, and stores under a mask (`BlockDiagonal`).
many_groups: more interleaved groups than a vector has lanes, so each panel has left channels of its own.
"""
DENSE = ("plain", "widened", "bfloat16", "int8")
FIXED_WIDTH = ("split_k", "split_k_outer", "block_diagonal", "many_groups")
"""The tiles of these forms always have `vectors` panels."""
GEMV_WIDTHS = (5, 6, 7, 8, 12)
"""A single row takes wider tiles: hiding the latency of an FMA needs about eight independent sums."""
LEAST_ROWS_BY_ELEMENT = 3
"""With fewer rows, nearly all loads are of weights, so loading the left values by vectors would save little."""
PREFETCHED_LINES = 2
"""The cache lines that each turn of the k-loop prefetches."""
PICKED_LANES = 8
"""Zero skipping looks up so many lanes' mask at a time, which keeps its table to 2 kB."""


class Prefetch(NamedTuple):
    """What the k-loop prefetches: the weights' next block, or in a gradient what the optimizer is about to update.

    `lists` has one for each tile of a column: its own size in bytes, and an offset for each k. A 0 ends them, and any
    further tiles prefetch nothing, so they need not match the tiles exactly. Offsets count from that column of the
    `operand`, at the next block of the depth or, during the last one, from `wrap` on.
    """

    lists: Pointer
    operand: Access = Access()
    depth_stride: Word = 0
    wrap: Word = 0


class DiagonalPanel(NamedTuple):
    """For a panel of a `BlockDiagonal`'s matrix: where its left operand starts, and the channels that it makes."""

    left_offset: Word
    first: Word
    end: Word


class ZeroSkipping(NamedTuple):
    """What only `zero_skipping_gemm` reads."""

    dense_kernel: Pointer = None
    most_active: Word = 0  # rows that have more terms which are not zero go to the dense kernel
    compaction: Pointer = None  # for each mask of `PICKED_LANES` bits, as many bytes: the places of its ones


class GemmArguments(NamedTuple):
    left: Access
    weights: Pointer  # an `Access` for each port
    ports: Word
    axes: SumAxes  # the inner one is k; a weight's gradient also sums over the other two
    row_offsets: Pointer
    depth_offsets: Pointer
    depth_block: Word  # kc
    restarts: Word  # whether each block of the depth is summed from zero, which bounds the rounding error
    has_bias: Word
    bias: Access
    relu: Word  # whether it follows the bias
    groups: Word  # how many are interleaved; or how many entries `diagonal` has
    diagonal: Pointer  # to `DiagonalPanel`s
    prefetch: Prefetch
    destination: Destination
    skipping: ZeroSkipping = ZeroSkipping()


class PanelEntry(NamedTuple):
    """The addresses of one panel. `gemm` lists a block's panels first, so that tiles need not know of ports."""

    weights: Pointer
    result: Pointer
    bias: Pointer
    left_offset: Word  # in `block_diagonal` and `many_groups`
    first_lane: Word  # in `block_diagonal`, the lanes that it stores
    end_lane: Word


Sums = dict[tuple[int, int], Local]  # by row and panel
GemmEmitter = BlockEmitter[GemmArguments]


def most_panels(target: Target) -> int:
    """The length of the array of `PanelEntry` on the stack: 24 kB, or 3 kB where RAM is scarce."""
    return 64 if target.is_microcontroller else 512


def most_listed(target: Target) -> int:
    """The length of zero skipping's list of terms on the stack, which takes a third as many bytes as the panels."""
    return 4 * most_panels(target)


def gemm(emit: GemmEmitter, form: Form, period: int = 1, vectors: int = 1) -> None:
    with _depth_blocks(emit, form, period, vectors) as macrokernel:
        macrokernel.all_tiles()


@contextmanager
def _depth_blocks(emit: GemmEmitter, form: Form, period: int, vectors: int) -> Iterator["Macrokernel"]:
    """Lists the block's panels, and then loops over the blocks of the depth."""
    args = emit.args
    outer, middle, inner = args.axes
    panels = emit.stack(size_of(PanelEntry) * most_panels(emit.target))
    if form == "block_diagonal":
        count = _list_diagonal_panels(emit, panels, vectors)
    else:
        count = _list_two_panels(emit, panels) if vectors > 1 else _list_panels(emit, panels, form == "many_groups")
    floor = (args.relu > 0).where(emit.real_vector(0), -math.inf)
    with emit.when(middle.length.equals(0)):  # a sum of no terms, as over a delay that is longer than the sequence
        emit.clear_result()
    left = emit.base(args.left)
    is_first = Local(emit.constant(True, BIT))
    with emit.along(outer, middle) as (first, second), emit.range(inner.length, step=args.depth_block) as start:
        macrokernel = Macrokernel(
            emit,
            form,
            period,
            vectors,
            panels,
            count,
            left=left + first,
            row_offsets=args.row_offsets + emit.block.first_row * WORD_BYTES,
            depth_offsets=args.depth_offsets + start * (2 if form == "widened" else 1) * WORD_BYTES,
            weights_offset=second + start * inner.second_stride,
            start=start,
            depth=(inner.length - start).at_most(args.depth_block),
            resumes=~is_first.value & args.restarts.equals(0),
            adds=~is_first.value & (args.restarts > 0),
            applies_bias=(args.has_bias > 0) & (start + args.depth_block >= inner.length),
            floor=floor,
        )
        if emit.target.has_fma_by_element and form in ("plain", "block_diagonal") and period == 1:
            contiguous = _contiguous_terms(emit, macrokernel.depth_offsets, macrokernel.depth)
            macrokernel = macrokernel._replace(contiguous=contiguous)
        yield macrokernel
        is_first.value = emit.constant(False, BIT)


def _contiguous_terms(emit: GemmEmitter, offsets: Value, depth: Value) -> Value:
    """How many of the first terms come in whole vectors, within each of which the left values lie side by side."""
    count = Local(emit.constant(0))
    end = Local((emit.block.rows >= LEAST_ROWS_BY_ELEMENT).where(depth & -emit.lanes, 0))
    with emit.while_(lambda: count.value < end.value):
        first, *others = (offsets.load(WORD, (count.value + lane) * WORD_BYTES) for lane in range(emit.lanes))
        in_place = (offset.equals(first + lane * emit.item_bytes) for lane, offset in enumerate(others, 1))
        end.value = reduce(and_, in_place).where(end.value, count.value)
        count.value += emit.lanes
    return end.value


class Macrokernel(NamedTuple):
    """Emits the tiles for one block of the depth, which has `depth` terms from `start` on."""

    emit: GemmEmitter
    form: Form
    period: int
    vectors: int
    panels: Value  # to `PanelEntry`s
    panel_count: Value
    left: Value
    row_offsets: Value
    depth_offsets: Value
    weights_offset: Value  # of this block, within each panel
    start: Value
    depth: Value
    # After the first block, exactly one of these two holds. `GemmArguments.restarts` chooses the second.
    resumes: Value  # the sums start from what earlier blocks have stored
    adds: Value  # they start from zero, and add that last
    applies_bias: Value  # whether this is the last block, after which they get the bias and the `floor`
    floor: Value  # 0 for a relu, and else -inf
    contiguous: Value | None = None  # the first so many terms are multiplied by element, if the target can
    listed: Value | None = None  # the k of each term, if only some are taken

    def all_tiles(self) -> None:
        if self.form in FIXED_WIDTH:
            with self.emit.range(self.panel_count, step=self.vectors) as panel:
                self.column_of_tiles(self.vectors, panel)
        else:
            self.across_panels(self.emit.block.rows.equals(1), self.emit.constant(0), self.column_of_tiles)

    def across_panels(self, is_gemv: Value, row: Value, column: Callable[[int, Value], None]) -> None:
        """Goes across the panels, as many at a time as the registers hold. A GEMV has only the one `row`."""
        emit = self.emit
        widest = emit.target.widest_tile
        panel = Local(emit.constant(0))
        with emit.while_(lambda: panel.value < self.panel_count):
            remaining = self.panel_count - panel.value
            width = remaining.at_most(widest)
            if widest == 4:  # 3 + 2 and 3 + 3 leave no tile so narrow that loads bound it
                width = (remaining.equals(5) | remaining.equals(6)).where(3, width)
            for wider in GEMV_WIDTHS:
                fits = remaining >= wider if wider <= 8 else remaining.equals(wider)  # 12 only to avoid 8 + 4
                width = (is_gemv & fits).where(wider, width)
            cases = {w: partial(column, w, panel.value) for w in range(1, widest + 1)}
            cases |= {w: partial(self.microkernel, 1, w, row, panel.value) for w in GEMV_WIDTHS}
            emit.switch(width, cases)
            panel.value += width

    def column_of_tiles(self, width: int, panel: Value) -> None:
        """Goes down the block's rows with the tallest tiles that they fill."""
        emit = self.emit
        tallest = emit.target.tile_height(width)
        if self.form == "int8":  # each sum has a float twin. Taller tiles would spill most of those after each block
            tallest = min(tallest, emit.target.registers // 4 // width * 2)
        heights = [height for height in (1, 2, 4) if height < tallest] + [tallest]
        row = Local(emit.constant(0))
        lists = Local(emit.args.prefetch.lists)

        def prefetching_tile(height: int) -> None:
            self.microkernel(height, width, row.value, panel, lists.value)
            lists.value += lists.value.load()

        with emit.while_(lambda: row.value < emit.block.rows):
            remaining = emit.block.rows - row.value
            height = emit.constant(1)
            for candidate in heights[1:]:
                height = (remaining >= _least_rows(candidate, width)).where(candidate, height)
            height = remaining.equals(8).where(8 if tallest == 8 else heights[-2], height)  # 4 + 4 beats 6 + 2
            case = height
            cases = {h: partial(self.microkernel, h, width, row.value, panel) for h in heights}
            if self.form in DENSE and self.period == 1 and width == emit.target.widest_tile:
                # Only the two largest tiles have a twin that prefetches. Its case is the height, negated.
                cases |= {-h: partial(prefetching_tile, h) for h in heights[-2:]}
                case = ((height >= heights[-2]) & (lists.value.load() > 0)).where(0 - height, height)
            emit.switch(case, cases)
            row.value += height

    def microkernel(self, height: int, width: int, row: Value, panel: Value, prefetches: Value | None = None) -> None:
        """Makes one tile. `prefetches` is one of the `lists` of a `Prefetch`.

        `r` counts its rows and `v` its panels. Rows past the block's end repeat its last, so edges need no more code.
        """
        emit = self.emit
        last_row = emit.block.rows - 1
        is_masked = self.form == "block_diagonal"

        entries = self.panels + panel * size_of(PanelEntry)

        def entry(v: int, field: str) -> Value:
            return entries.load_field(PanelEntry, v, field)

        def result(r: int, v: int) -> Any:
            return entry(v, "result") + rows[r] * emit.result.row_stride

        def mask(v: int) -> Any:
            first, end = (lane.to(INDEX).splat() for lane in (entry(v, "first_lane"), entry(v, "end_lane")))
            return (emit.lane_numbers() >= first) & (emit.lane_numbers() < end)

        def load(address: Value, v: int) -> Value:
            return address.load_where(masks[v]) if is_masked else address.load(emit.vector)

        def prefetch(k: Value) -> None:
            if prefetches is not None:
                wanted = next_block + prefetches.load(WORD, (k + 1) * WORD_BYTES)
                for line in range(PREFETCHED_LINES):
                    wanted.prefetch(line * CACHE_LINE, into_l1=False)

        def add_by_element(first: Value) -> None:
            """A vector of terms. The rows' values fill the registers, so each panel's weights are used up at once."""
            offset = self.depth_offsets.load(WORD, first * WORD_BYTES)
            values = [(left + offset).load(emit.vector) for left in lefts]
            prefetch(first)  # vectors are so short that the list names each of the weights' lines for as many terms
            for lane in range(emit.lanes):
                row_of_weights = _opaque((first + lane) * emit.args.axes.inner.second_stride)
                for v, matrix in enumerate(matrices):
                    weight = matrix.load(emit.vector, row_of_weights)
                    for r, value in enumerate(values):
                        sums[r, v].value = value.shuffled(value, [lane] * emit.lanes).fma(weight, sums[r, v].value)
                    for r in range(height if is_crowded else 0):
                        sums[r, v].value = sums[r, v].value.pinned()

        def weights_at(k: Value) -> list[Value]:
            return [matrix.load(emit.vector, k * emit.args.axes.inner.second_stride) for matrix in matrices]

        def accumulate(totals: Sums, offset: Value, weights: list[Value]) -> None:
            """One k, whose left values lie at that offset."""
            for r, left in enumerate(lefts):
                value = _broadcast(left + offset, self.period)
                for v, weight in enumerate(weights):
                    totals[r, v].value = ADD_TERM.get(self.form, _add_product)(totals[r, v].value, weight, value)
                # Left alone, LLVM loads every row's value first, and then spills the sums to make room.
                for v in range(width if is_crowded else 0):
                    totals[r, v].value = totals[r, v].value.pinned()

        def add_term(k: Value) -> None:
            prefetch(k)
            if self.form == "widened":
                for half in (0, 1):
                    offset = self.depth_offsets.load(WORD, (2 * k + half) * WORD_BYTES)
                    accumulate(sums, offset, [widened(words, half) for words in weights_at(k)])
                return
            weights = weights_at(k)
            if self.form == "split_k_outer":
                shuffle = [lane // self.period for lane in range(width * emit.lanes)]
                weights = [
                    weights[0].shuffled(weights[0], shuffle[v * emit.lanes :][: emit.lanes]) for v in range(width)
                ]
            accumulate(sums, self.depth_offsets.load(WORD, k * WORD_BYTES), weights)

        def add_int8_block(first: Value) -> None:
            """Sums a block in integers, and adds that at each row's scale."""
            offset = self.depth_offsets.load(WORD, first * WORD_BYTES)
            scales = [left + offset + BLOCK_WORDS * INDEX_BYTES for left in lefts]
            starts = [x.load(INDEX, INDEX_BYTES).splat() * int(has_zero_point(emit.target)) for x in scales]
            exact = {(r, v): Local(starts[r]) for r, v in sums}
            with emit.range(BLOCK_WORDS) as word:
                prefetch(first + word)
                accumulate(exact, offset + word * INDEX_BYTES, weights_at(first + word))
            for r, scale in enumerate(scales):
                factor = scale.load(emit.real).splat()
                for v in range(width):
                    sums[r, v].value = exact[r, v].value.to(emit.real).fma(factor, sums[r, v].value)

        next_block = None if prefetches is None else self._next_block(panel)
        rows = [row + r if r < _least_rows(height, width) else (row + r).at_most(last_row) for r in range(height)]
        corner = self.left + entry(0, "left_offset") if self.form in ("block_diagonal", "many_groups") else self.left
        lefts = [corner + self.row_offsets.load(WORD, number * WORD_BYTES) for number in rows]
        matrices = [entry(v, "weights") + self.weights_offset for v in range(width)]
        sums = {(r, v): emit.accumulator() for r in range(height) for v in range(width)}
        masks = [mask(v) for v in range(width) if is_masked]
        is_crowded = height * width + height + width > emit.target.registers - 2  # sums, left values and weights

        with emit.when(self.resumes):
            for (r, v), total in sums.items():
                total.value = load(result(r, v), v)
        done: Value | int = 0
        if self.contiguous is not None and height >= LEAST_ROWS_BY_ELEMENT:
            done = self.contiguous
            with emit.range(done, step=emit.lanes) as first:
                add_by_element(first)
        if self.form == "int8":
            with emit.range(self.depth, step=BLOCK_WORDS) as first:
                add_int8_block(first)
            with emit.when(self.start + self.depth >= emit.args.axes.inner.length):
                for v, scales in enumerate(weights_at(self.depth)):  # of the columns, in the row after the last
                    for r in range(height):
                        sums[r, v].value *= scales
        else:
            with emit.range(done, self.depth) as term:
                add_term(term if self.listed is None else self.listed.load_index(term))

        if self.form == "split_k":
            joined = (horizontal_add(sums[r, 0].value, sums[r, width - 1].value, self.period) for r in range(height))
            sums = {(r, 0): Local(total) for r, total in enumerate(joined)}
        with emit.when(self.adds):
            for (r, v), total in sums.items():
                total.value += load(result(r, v), v)
        with emit.when(self.applies_bias):
            for (_, v), total in sums.items():
                total.value = (total.value + load(entry(v, "bias"), v)).at_least(self.floor)
        for address, v, total in [(result(r, v), v, total) for (r, v), total in sums.items()]:
            if is_masked:
                address.store_where(masks[v], total.value)
            else:
                address.store(total.value)

    def _next_block(self, panel: Value) -> Any:
        """The address that the offsets of a `Prefetch` count from."""
        args = self.emit.args
        following = self.start + args.depth_block
        ahead = (following < args.axes.inner.length).where(following * args.prefetch.depth_stride, args.prefetch.wrap)
        return self.emit.grid(args.prefetch.operand).at(0, panel) + ahead


def _add_product(total: Value, weights: Value, left: Value) -> Value:
    return left.fma(weights, total)


def _add_distance(total: Value, weights: Value, left: Value) -> Value:
    difference: Value = left - weights
    return difference.fma(difference, total)


ADD_TERM = {"distances": _add_distance, "bfloat16": add_bfloat16_dot, "int8": add_int8_dot}


def _least_rows(height: int, width: int) -> int:
    """The fewest rows that are worth such a tile, whose missing rows are wasted work.

    FMA latency bounds a tile of few sums, so a narrow one pays once it is over half full. A wide one may lack one row.
    """
    return height if height <= 2 else height // 2 + 1 if width <= 2 else height - 1


def _opaque(offset: Value) -> Value:
    """The same word, through an empty `asm`. Strength reduction would else keep an address for each panel and lane."""
    return offset.new(offset.emitter.builder.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [offset.llvm], False))


def _broadcast(address: Value, period: int) -> Value:
    """The `period` values that lie there, repeated across all lanes."""
    values = address.load(ir.VectorType(address.emitter.real, period))
    return values.shuffled(values, [lane % period for lane in range(address.emitter.lanes)])


def _list_panels(emit: GemmEmitter, panels: Value, has_many_groups: bool) -> Value:
    """Lists each column of each port, with the ports of a column side by side. Gives their number."""
    bias = emit.grid(emit.args.bias)
    count: Value = emit.args.ports * emit.block.columns
    with emit.range(emit.args.ports) as port:
        weights = emit.grid(emit.args.weights.record(Access, port))
        with emit.range(emit.block.columns) as column:
            place = zigzag(column * emit.args.ports + port, count, emit.block.time)
            panels.store_fields(PanelEntry, place, weights=weights.at(0, column), bias=bias.at(0, column))
            panels.store_fields(PanelEntry, place, result=emit.result.at(0, column) + port * emit.target.sum_bytes)
            if has_many_groups:
                group = (emit.block.first_column + column) * emit.lanes % emit.args.groups
                panels.store_fields(PanelEntry, place, left_offset=group * emit.item_bytes)
    return count


def _list_two_panels(emit: GemmEmitter, panels: Value) -> Value:
    """Lists split-K's two vectors. Only the first of `split_k`'s results, or of `split_k_outer`'s weights, is used."""
    weights = emit.grid(emit.args.weights.record(Access))
    bias = emit.grid(emit.args.bias)
    for v in range(2):
        panels.store_fields(PanelEntry, v, weights=weights.at(0, v), result=emit.result.at(0, v), bias=bias.at(0, v))
    return emit.constant(2)


def _list_diagonal_panels(emit: GemmEmitter, panels: Value, vectors: int) -> Value:
    """The panels of each tile that makes any of the block's channels, which lie from `start` to `end`."""
    count = Local(emit.constant(0))
    start = emit.block.first_column * emit.lanes
    end = start + emit.block.columns * emit.lanes
    with emit.range(emit.args.groups, step=vectors) as first:
        lowest, highest = (emit.args.diagonal.record(DiagonalPanel, first + number) for number in (0, vectors - 1))
        with emit.when((lowest.first < end) & (highest.end > start)), emit.range(first, first + vectors) as number:
            own = emit.args.diagonal.record(DiagonalPanel, number)
            offset = (own.first - start) * emit.item_bytes
            weights = emit.grid(emit.args.weights.record(Access)).at(0, number - emit.block.first_column)
            addresses = weights, emit.result.corner + offset, emit.grid(emit.args.bias).corner + offset
            entry = PanelEntry(*addresses, own.left_offset, start - own.first, own.end.at_most(end) - own.first)
            panels.store_fields(PanelEntry, count.value, **entry._asdict())
            count.value += 1
    return count.value


def zero_skipping_gemm(emit: GemmEmitter) -> None:
    """A GEMM that skips the zeros of its left operand (activation sparsity): silent spikes, and what `relu` cuts off.

    It counts the other terms, and leaves dense rows to the plain kernel. Otherwise it lists them (stream compaction by
    a lookup table) and runs GEMV tiles on the list. It adds in the usual order, so it gives the plain kernel's bits.
    """
    args = emit.args
    active = Local(emit.constant(0))
    with emit.range(emit.block.first_row, emit.block.first_row + emit.block.rows) as row:
        left = emit.base(args.left) + args.row_offsets.load(WORD, row * WORD_BYTES)
        with _nonzero_lanes(left, args.depth_offsets, args.axes.inner.length) as (_, bits):
            active.value += bits.intrinsic("ctpop")
    with emit.if_else(active.value > args.skipping.most_active * emit.block.rows) as (dense, sparse):
        with dense:
            emit.call(args.skipping.dense_kernel, *emit.parameters)
        with sparse:
            emit.args = args._replace(depth_block=emit.constant(most_listed(emit.target)))
            with _depth_blocks(emit, "plain", 1, 1) as macrokernel, emit.range(emit.block.rows) as row:
                _sparse_row(emit, macrokernel, row)


def _sparse_row(emit: GemmEmitter, dense: Macrokernel, row: Value) -> None:
    listed = emit.stack((most_listed(emit.target) + PICKED_LANES) * INDEX_BYTES)
    count = Local(emit.constant(0))
    left = dense.left + dense.row_offsets.load(WORD, row * WORD_BYTES)
    with _nonzero_lanes(left, dense.depth_offsets, dense.depth) as (first, bits):
        for lane in range(0, emit.lanes, PICKED_LANES):
            some = bits >> lane & 2**PICKED_LANES - 1
            lanes = emit.args.skipping.compaction.load(ir.VectorType(BYTE, PICKED_LANES), some * PICKED_LANES).to(INDEX)
            listed.store(lanes + (first + lane).to(INDEX).splat(PICKED_LANES), count.value * INDEX_BYTES)
            count.value += some.intrinsic("ctpop")
    sparse = dense._replace(listed=listed, depth=count.value)
    sparse.across_panels(row >= 0, row, lambda width, panel: sparse.microkernel(1, width, row, panel))


@contextmanager
def _nonzero_lanes(left: Value, offsets: Value, depth: Value) -> Iterator[tuple[Value, Value]]:
    """Loops over the vectors of a row: the k of its first term, and a bit for each lane that is not zero."""
    lanes = left.emitter.lanes
    with left.emitter.range(depth, step=lanes) as first:
        values = (left + offsets.load(WORD, first * WORD_BYTES)).load_first(depth - first)
        yield first, (~values.equals(0)).bits_as(ir.IntType(lanes)).to(WORD) & 2**lanes - 1
