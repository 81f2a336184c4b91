"""A GEMM that skips the zeros of its left operand (activation sparsity): silent spikes, and what a `relu` cuts off.

It counts the other terms, and leaves dense rows to the plain kernel. Otherwise it lists them (stream compaction by a
lookup table) and runs GEMV tiles on the list. It adds in the usual order, so it gives the plain kernel's bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import INDEX_BYTES, LANES_IN_A_PICK, GemmDetails, ZeroSkipping
from nndsl.backends.cpu.codegen.blocks import KernelCall, base_of
from nndsl.backends.cpu.codegen.emitter import BYTE, INDEX, WORD, WORD_BYTES, Value, Variable
from nndsl.backends.cpu.kernels.gemm import MOST_LISTED, Microkernels, gemm


def zero_skipping_gemm(work: KernelCall) -> None:
    emit, block, details = work.emit, work.block, work.details.record(GemmDetails)
    skips, active = details.skips.record(ZeroSkipping), Variable(emit.constant(0))
    with emit.range(block.first_row + block.rows, block.first_row) as row:
        left = base_of(work.access(0), block) + details.row_offsets.load(WORD, row * WORD_BYTES)
        with _lanes_in_use(left, details.depth_offsets, work.axis(2).length) as (_, bits):
            active.value += bits.intrinsic("ctpop")
    emit.either(
        active.value > skips.most_active * block.rows,
        partial(emit.call, skips.plain_kernel, *work.addresses),
        partial(gemm, work, "listed", cover=partial(_row_by_row, picks=skips.picks)),
    )


def _row_by_row(tiles: Microkernels, panel_count: Value, picks: Value) -> None:
    emit = tiles.emit
    listed = emit.stack((MOST_LISTED + LANES_IN_A_PICK) * INDEX_BYTES // WORD_BYTES)
    with emit.range(tiles.rows) as row:
        count, left = Variable(emit.constant(0)), tiles.left + tiles.row_offsets.load(WORD, row * WORD_BYTES)
        with _lanes_in_use(left, tiles.depth_offsets, tiles.depth) as (first, bits):
            for lane in range(0, emit.target.lanes, LANES_IN_A_PICK):
                some = bits >> lane & 2**LANES_IN_A_PICK - 1
                lanes = picks.load(ir.VectorType(BYTE, LANES_IN_A_PICK), some * LANES_IN_A_PICK).to(INDEX)
                listed.store(lanes + (first + lane).to(INDEX).splat(LANES_IN_A_PICK), count.value * INDEX_BYTES)
                count.value += some.intrinsic("ctpop")
        replace(tiles, listed=listed, depth=count.value).cover_row(panel_count, row)


@contextmanager
def _lanes_in_use(left: Value, offsets: Value, depth: Value) -> Iterator[tuple[Value, Value]]:
    """For each vector of a row: the number of its first term, and a bit for each lane that is not zero."""
    emit, lanes = left.emitter, left.emitter.target.lanes
    with emit.range(depth, step=lanes) as first:
        values = (left + offsets.load(WORD, first * WORD_BYTES)).load_first(depth - first)
        yield first, (~values.equals(0)).bits_as(ir.IntType(lanes)).to(WORD) & 2**lanes - 1
