"""Writes one stage as the kernel calls that make each of its blocks."""

import struct
from collections.abc import Iterator, Sequence

from nndsl.backends.cpu.codegen import abi
from nndsl.backends.cpu.codegen.abi import ABSOLUTE, EXTRA, SUM_BYTES, Call
from nndsl.backends.cpu.jit import address_of
from nndsl.backends.cpu.jobs.locations import Location
from nndsl.backends.cpu.jobs.selection import epilogue_kernel, fused_epilogue
from nndsl.backends.cpu.jobs.site import Site
from nndsl.backends.cpu.jobs.sum_calls import scratch_for, summation
from nndsl.backends.cpu.kernels.attention.layout import BUFFERS, buffer_bytes
from nndsl.backends.cpu.kernels.epilogue import epilogue_code
from nndsl.backends.cpu.kernels.gemm import MOST_PANELS
from nndsl.backends.cpu.kernels.row_reductions import vectors_kept
from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import BlockDiagonal, StoreOut, WinogradTransform
from nndsl.schedule.epilogues import grouped_sums
from nndsl.schedule.plan import stands_alone
from nndsl.tensor.bands import Banded, FlashAttention, Recall
from nndsl.tensor.builder import number_in
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Transpose
from nndsl.tensor.program import Tensor
from nndsl.tensor.views import View, view_of

ORDER_BYTES = 8
MOST_FETCHED_BYTES = 4096


def write_stage(site: Site, is_ordered: bool) -> abi.StageRecord:
    """If `is_ordered`, examples are picked from the inputs through `EXTRA`."""
    first, g, tables = site.stage.tensors[0], site.blocking, site.locations.tables
    if isinstance(first.primitive, Banded):
        calls = [_banded(site, first, first.primitive)]
    elif isinstance(first.primitive, WinogradTransform):
        accesses = [site.access(view_of(x), positions=False) for x in (*first.operands, first)]
        calls = [site.call(first, accesses, (), 0, site.locations.static.of(first))]
    elif stands_alone(first):
        calls = [_move(site, first, number, is_ordered) for number in range(len(first.operands))]
    elif site.stage.row_by_row:
        calls = [_gemv(site)]
    elif site.stage.whole_rows:
        calls = [_epilogue(site, [site.stage.channels])]
    else:
        calls = [*_sums(site), *([] if fused_epilogue(site.stage) else [_epilogue(site)])]
    is_one_block = g.outer == 1 and g.rows <= g.block_rows and g.columns <= g.block_columns
    sizes = g.outer, g.rows, g.block_rows, g.columns, g.block_columns
    return abi.StageRecord(tables.records(calls), len(calls), *site.motions(), *sizes, is_one_block)


def scratch_bytes(site: Site) -> int:
    if isinstance(site.stage.tensors[0].primitive, FlashAttention):
        return len(BUFFERS) * buffer_bytes(_head_width(site.stage.tensors[0]), site.target)
    if site.stage.whole_rows:
        vectors = vectors_kept(epilogue_code(site.stage).lines, divide_up(site.stage.channels, site.target.lanes))
        return site.blocking.block_rows * vectors * site.target.vector_bytes
    return scratch_for(site, site.stage.sums)


def _head_width(tensor: Tensor) -> int:
    return (
        tensor.operands[1].type.channels // tensor.primitive.heads
        if isinstance(tensor.primitive, FlashAttention)
        else 0
    )


def _sums(site: Site) -> Iterator[Call]:
    done = 0
    for group in grouped_sums(site.stage):
        most = 1 if isinstance(group[0].primitive, BlockDiagonal) else MOST_PANELS // site.blocking.block_columns
        for start in range(0, len(group), most):
            yield summation(site, group[start : start + most], (done + start) * SUM_BYTES)
        done += len(group)


def _move(site: Site, tensor: Tensor, operand: int, is_ordered: bool) -> Call:
    source, destination = view_of(tensor.operands[operand]), site.access(View(tensor))
    if isinstance(tensor.primitive, Transpose):
        return site.call(tensor, [site.matrix(source.base), destination], (), 0, 0)
    details, location = site.locations.static.of(tensor)[operand], site.locations.of(source.base)
    order = Location(ABSOLUTE, site.locations.tables.words([0]), location.layout)
    if is_ordered and isinstance(source.base.primitive, Input) and source.base.type.batch:
        order = Location(EXTRA, 0, location.layout, batch=ORDER_BYTES, chunk=ORDER_BYTES * site.locations.chunks.rows)
        fetched = min(MOST_FETCHED_BYTES, location.time or location.batch)
        details = details._replace(example_stride=location.batch, bytes_to_fetch=fetched)
        location = location._replace(batch=0, chunk=0)
    accesses = [site.access(source, location=location), destination, site.access(View(source.base), location=order)]
    details = details._replace(parts_shift=site.blocking.columns.bit_length() - 1)
    return site.call(
        tensor, [x._replace(column_stride=0) for x in accesses], (), 0, site.locations.tables.words(details)
    )


def _banded(site: Site, tensor: Tensor, primitive: Banded) -> Call:
    accesses, timings, width = [], [], _head_width(tensor)
    for index, operand in enumerate((tensor, *tensor.operands, *site.stage.tensors[1:]), -1):
        location = site.locations.of(operand)
        is_added_to = operand in site.stage.tensors[2:] or (index < 0 and isinstance(primitive, Recall))
        is_far = index in primitive.far or is_added_to
        timings.append(abi.Timing(location.time * is_far, location.ring - 1 if location.ring else -1))
        access = site.access(View(operand), location=location._replace(time=0) if is_far else location)
        if isinstance(primitive, FlashAttention):
            share = operand.type.channels // primitive.heads
            access = access._replace(column_stride=share * site.target.item_bytes)
        accesses.append(access)
    room = buffer_bytes(width, site.target)
    details = abi.BandDetails(*primitive.band, site.extents.steps, site.locations.tables.records(timings), width, room)
    return site.call(tensor, accesses, (), 0, site.locations.tables.words(details))


def _gemv(site: Site) -> Call:
    words = [divide_up(site.stage.type.channels, site.target.lanes)]
    for group in grouped_sums(site.stage):
        left = group[0].operands[0]
        words += [left.type.channels, *site.access(view_of(left))]
        words += [word for member in group for word in site.matrix(member.operands[1])]
    return _epilogue(site, words)


def _epilogue(site: Site, first_words: Sequence[int] = ()) -> Call:
    listing, words = epilogue_code(site.stage), list(first_words)
    for kind, tensor in listing.arguments:
        if kind == "number":
            words += struct.unpack("q", struct.pack("d", number_in(tensor)))
        else:
            words += site.access(view_of(tensor))
            words += [tensor.type.channels] * isinstance(tensor.primitive, StoreOut)
    return Call(address_of(epilogue_kernel(site.stage, listing, site.target)), site.locations.tables.words(words))
