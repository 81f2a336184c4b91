"""The kernel of a product that leaves out the zeros of its left operand: silent spikes, and what a `relu` cuts off.

It adds the other terms in the usual order, so it gives the bits of the plain kernel, to which it leaves dense rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from llvmlite import ir

from nndsl.backends.cpu.blocks import Work, base_of
from nndsl.backends.cpu.emitter import BYTE, INDEX, WORD, WORD_BYTES, Value, Variable
from nndsl.backends.cpu.product import MOST_LISTED, Tiles, product
from nndsl.backends.cpu.records import INDEX_BYTES, LANES_IN_A_PICK, ProductDetails, Skips


def skipping(work: Work) -> None:
    emit, block, details = work.emit, work.block, work.details.record(ProductDetails)
    skips, active = details.skips.record(Skips), Variable(emit.constant(0))
    with emit.range(block.first_row + block.rows, block.first_row) as row:
        left = base_of(work.access(0), block) + details.row_offsets.load(WORD, row * WORD_BYTES)
        with _lanes_in_use(left, details.depth_offsets, work.axis(2).length) as (_, bits):
            active.value += bits.intrinsic("ctpop")
    emit.either(
        active.value > skips.most_active * block.rows,
        partial(emit.call, skips.plain_kernel, *work.addresses),
        partial(product, work, "listed", cover=partial(_row_by_row, picks=skips.picks)),
    )


def _row_by_row(tiles: Tiles, panel_count: Value, picks: Value) -> None:
    emit = tiles.emit
    listed = emit.stack((MOST_LISTED + LANES_IN_A_PICK) * INDEX_BYTES // WORD_BYTES)
    with emit.range(tiles.rows) as row:
        count, left = Variable(emit.constant(0)), tiles.left + tiles.row_offsets.load(WORD, row * WORD_BYTES)
        with _lanes_in_use(left, tiles.depth_offsets, tiles.depth) as (first, bits):
            for lane in range(0, emit.machine.lanes, LANES_IN_A_PICK):
                some = bits >> lane & 2**LANES_IN_A_PICK - 1
                lanes = picks.load(ir.VectorType(BYTE, LANES_IN_A_PICK), some * LANES_IN_A_PICK).to(INDEX)
                listed.store(lanes + (first + lane).to(INDEX).spread(LANES_IN_A_PICK), count.value * INDEX_BYTES)
                count.value += some.intrinsic("ctpop")
        replace(tiles, listed=listed, depth=count.value).cover_row(panel_count, row)


@contextmanager
def _lanes_in_use(left: Value, offsets: Value, depth: Value) -> Iterator[tuple[Value, Value]]:
    """For each vector of a row: the number of its first term, and a bit for each lane that is not zero."""
    emit, lanes = left.emitter, left.emitter.machine.lanes
    with emit.range(depth, step=lanes) as first:
        values = (left + offsets.load(WORD, first * WORD_BYTES)).load_first(depth - first)
        yield first, (~values.equals(0)).bits_as(ir.IntType(lanes)).to(WORD) & 2**lanes - 1
