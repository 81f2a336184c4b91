"""Writes one stage as the kernel calls that make each of its blocks, each with the record that its kernel declares."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nndsl.backends.cpu.codegen.abi import DIRECT, SUM_BYTES, Access, Destination, SumAxes, SumAxis
from nndsl.backends.cpu.codegen.records import words_in
from nndsl.backends.cpu.jobs.gemm_calls import gemm_call
from nndsl.backends.cpu.jobs.image import NULL, Address
from nndsl.backends.cpu.jobs.selection import epilogue_kernel, fused_epilogue, kernel_of
from nndsl.backends.cpu.jobs.site import CallSite, Location
from nndsl.backends.cpu.kernels.attention import BUFFERS, BandArguments, BandOperand, buffer_bytes
from nndsl.backends.cpu.kernels.catalog import Kernel, arguments_of
from nndsl.backends.cpu.kernels.copies import TakeArguments, TransposeArguments
from nndsl.backends.cpu.kernels.epilogue import (
    EpilogueArguments,
    EpilogueOperand,
    GemvArguments,
    GemvLeft,
    epilogue_code,
    vectors_kept,
)
from nndsl.backends.cpu.kernels.gemm import MOST_PANELS
from nndsl.backends.cpu.kernels.reductions import (
    AcrossChannelsArguments,
    LookupArguments,
    ScatterAddArguments,
    TotalArguments,
)
from nndsl.backends.cpu.kernels.runner import EXTRA, MOTION_LANES, CallRecord, Motion, StageRecord
from nndsl.backends.cpu.kernels.sparse import SparseArguments, Transposition
from nndsl.backends.cpu.kernels.stencil import StencilArguments
from nndsl.backends.cpu.kernels.winograd import WinogradArguments
from nndsl.passes.layout import divide_up, round_up
from nndsl.passes.primitives import BlockDiagonal, SumOfPartials, WinogradTransform
from nndsl.schedule.costs import transposes_rows
from nndsl.schedule.epilogues import grouped_sums
from nndsl.schedule.plan import operation, stands_alone
from nndsl.tensor.bands import Banded, FlashAttention, Recall
from nndsl.tensor.builder import number_in
from nndsl.tensor.contractions import Lookup, ScatterAdd, SparseOuter, SparseProduct
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Transpose
from nndsl.tensor.program import Tensor
from nndsl.tensor.reductions import AcrossChannels, Final, Sum
from nndsl.tensor.stencils import Paired
from nndsl.tensor.views import View, view_of

ORDER_BYTES = 8
"""Of an example's number, in the order of the rows in training."""
MOST_FETCHED_BYTES = 4096
"""Of a shuffled example. Beyond a page, the hardware prefetcher has taken over."""
ROWS_WORTH_TRANSPOSING = 3
"""For fewer, a sparse product's gathers cost less than the transpose."""
MOST_TRANSPOSED_BYTES = 2**24
"""Of each thread's scratch."""


def write_stage(site: CallSite, is_ordered: bool) -> StageRecord:
    """If `is_ordered`, examples are picked from the inputs through the order in `EXTRA`."""
    calls = []
    for kernel, arguments in _calls(site, is_ordered):
        assert type(arguments) is arguments_of(kernel.name)
        calls.append(CallRecord(kernel, arguments))
    motions = np.array([*site.motions, *[Motion(0, 0, 0, 0)] * (-len(site.motions) % MOTION_LANES)], np.int64)
    motions = motions.reshape(-1, MOTION_LANES, words_in(Motion)).swapaxes(1, 2)
    _, _, outer, rows, columns, block_rows, block_columns = site.blocking
    is_one_block = outer == 1 and rows <= block_rows and columns <= block_columns
    tables = site.locations.tables.pointer(calls), len(calls), motions if site.motions else NULL, len(motions)
    return StageRecord(*tables, outer, rows, block_rows, columns, block_columns, is_one_block)


def scratch_bytes(site: CallSite) -> int:
    if isinstance(site.stage.tensors[0].primitive, FlashAttention):
        return len(BUFFERS) * buffer_bytes(_head_width(site.stage.tensors[0]), site.target)
    if site.stage.whole_rows:
        vectors = vectors_kept(epilogue_code(site.stage).lines, divide_up(site.stage.channels, site.target.lanes))
        return site.blocking.block_rows * vectors * site.target.vector_bytes
    return _scratch_after(site, site.stage.sums)


def _calls(site: CallSite, is_ordered: bool) -> Iterator[tuple[Kernel, Any]]:
    stage = site.stage
    first = stage.tensors[0]
    if stands_alone(first):
        kernel = kernel_of(stage, first, site.in_scan, site.target)
        yield from ((kernel, arguments) for arguments in _alone(site, first, is_ordered))
        return
    done = 0
    for group in [] if stage.row_by_row else grouped_sums(stage):
        most = 1 if isinstance(group[0].primitive, BlockDiagonal) else MOST_PANELS // site.blocking.block_columns
        for start in range(0, len(group), most):
            yield _sum(site, group[start : start + most], (done + start) * SUM_BYTES)
        done += len(group)
    if stage.row_by_row or not fused_epilogue(stage):
        yield _epilogue(site)


def _alone(site: CallSite, tensor: Tensor, is_ordered: bool) -> list[Any]:
    """The arguments of each call, for a tensor that goes straight to memory."""
    match tensor.primitive:
        case Banded() as banded:
            return [_banded(site, tensor, banded)]
        case WinogradTransform():
            source, *bias, target = (site.access(view_of(x), positions=False) for x in (*tensor.operands, tensor))
            return [WinogradArguments(source, target, *bias or [Access()], *site.locations.static.of(tensor))]
        case Transpose():
            return [TransposeArguments(site.matrix(view_of(tensor.operands[0]).base), site.access(View(tensor)))]
    return [_take(site, tensor, operand, is_ordered) for operand in range(len(tensor.operands))]


def _take(site: CallSite, tensor: Tensor, operand: int, is_ordered: bool) -> TakeArguments:
    source = view_of(tensor.operands[operand])
    location = site.locations.of(source.base)
    picking: tuple[int, ...] = ()
    if is_ordered and isinstance(source.base.primitive, Input) and source.base.type.batch:
        order = Location(Address(EXTRA), location.layout, 0, ORDER_BYTES, ORDER_BYTES * site.locations.chunks.rows)
        picking = location.batch, min(MOST_FETCHED_BYTES, location.time or location.batch)
        location = location._replace(batch=0, chunk=0)
    else:
        order = Location(site.locations.tables.array(np.zeros(1, np.int64)), location.layout)
    places = (source, location), (View(tensor), None), (View(source.base), order)
    read, written, numbers = (site.access(view, location=at)._replace(column_stride=0) for view, at in places)
    tables = site.locations.static.of(tensor)[operand]
    return TakeArguments(read, written, tables, site.blocking.columns.bit_length() - 1, numbers, *picking)


def _banded(site: CallSite, tensor: Tensor, primitive: Banded) -> BandArguments:
    operands = []
    for index, operand in enumerate((tensor, *tensor.operands, *site.stage.tensors[1:]), -1):
        location = site.locations.of(operand)
        is_added_to = operand in site.stage.tensors[2:] or (index < 0 and isinstance(primitive, Recall))
        is_far = index in primitive.far or is_added_to  # then the kernel finds the steps, and not the runner
        access = site.access(View(operand), location=location._replace(time=0) if is_far else location)
        if isinstance(primitive, FlashAttention):  # its columns are heads
            access = access._replace(column_stride=operand.type.channels // primitive.heads * site.target.item_bytes)
        operands.append(BandOperand(access, location.time * is_far, location.ring_mask))
    width = _head_width(tensor)
    return BandArguments(*primitive.band, site.extents.steps, operands, width, buffer_bytes(width, site.target))


def _head_width(tensor: Tensor) -> int:
    primitive = tensor.primitive
    return tensor.operands[1].type.channels // primitive.heads if isinstance(primitive, FlashAttention) else 0


def _epilogue(site: CallSite) -> tuple[Kernel, EpilogueArguments | GemvArguments]:
    code = epilogue_code(site.stage)
    kernel = epilogue_kernel(site.stage, code, site.target)
    operands = [
        EpilogueOperand(number=number_in(x))
        if kind == "number"
        else EpilogueOperand(site.access(view_of(x)), x.type.channels)
        for kind, x in code.arguments
    ]
    if not site.stage.row_by_row:
        return kernel, EpilogueArguments(operands, site.stage.channels)
    groups = grouped_sums(site.stage)
    lefts = [GemvLeft(site.access(view_of(x)), x.type.channels) for x in (group[0].operands[0] for group in groups)]
    weights = [site.matrix(port.operands[1]) for group in groups for port in group]
    return kernel, GemvArguments(operands, divide_up(site.stage.type.channels, site.target.lanes), lefts, weights)


def _sum(site: CallSite, group: list[Tensor], scratch_offset: int) -> tuple[Kernel, Any]:
    """The call for a group of sums: one, or the ports of a cell."""
    tensor = group[0]
    kernel = kernel_of(site.stage, tensor, site.in_scan, site.target)
    is_direct = fused_epilogue(site.stage)
    result = Destination(DIRECT, site.access(View(site.stage.stored[0]))) if is_direct else Destination(scratch_offset)
    if kernel.name == "gemm":
        return gemm_call(site, group, kernel, result)
    views = [view_of(operand) for operand in tensor.operands]
    location = site.locations.of(views[0].base)
    match operation(tensor):
        case Sum() as over:
            (source,), axes, _ = site.summed(views, over)
            return kernel, TotalArguments(source, axes, result)
        case SumOfPartials():
            axes = SumAxes(inner=SumAxis(site.locations.chunks.number, location.chunk))
            return kernel, TotalArguments(site.access(views[0]), axes, result)
        case Final():
            last = (site.extents.steps - 1) % (location.ring or site.extents.steps)
            return kernel, TotalArguments(site.access(views[0], last), SumAxes(), result)
        case AcrossChannels():
            return kernel, AcrossChannelsArguments(site.access(views[0]), tensor.operands[0].type.channels, result)
        case Lookup():
            table = tensor.operands[1]
            return kernel, LookupArguments(site.access(views[0]), site.matrix(table), table.type.positions, result)
        case ScatterAdd():
            (numbers, values), axes, _ = site.summed(views)
            return kernel, ScatterAddArguments(numbers, values, axes, result)
        case SparseProduct():
            accesses = [site.access(views[0])._replace(column_stride=0), site.matrix(tensor.operands[1])]
            axes = SumAxes()
        case SparseOuter():
            accesses, axes, _ = site.summed(views)
        case Paired(total=True):
            accesses, axes, innermost = site.summed(views)
            axes = axes if innermost == "position" else SumAxes(axes.middle, axes.inner)  # its tables go by position
        case _:
            accesses = [site.access(view, positions=False) for view in views]
            axes = SumAxes()
    tables = site.locations.static.of(tensor)
    if kernel.name == "stencil":
        return kernel, StencilArguments(accesses[0], accesses[-1], axes.outer, axes.middle, tables, result)
    return kernel, SparseArguments(accesses[0], accesses[1], axes, tables, _transposition(site, tensor), result)


def _scratch_after(site: CallSite, sums: Sequence[Tensor]) -> int:
    """The scratch has a block for each of the stage's sums, and then the transposed sources of these."""
    vectors = sum(_transposed_depth(site, x) * (_width(site, x) + site.target.lanes) for x in sums)
    return max(1, len(site.stage.sums)) * SUM_BYTES + vectors * site.target.vector_bytes


def _transposition(site: CallSite, tensor: Tensor) -> Transposition:
    earlier = site.stage.sums[: site.stage.sums.index(tensor)]
    depth = _transposed_depth(site, tensor)
    return Transposition(_width(site, tensor) * bool(depth), _scratch_after(site, earlier), depth)


def _width(site: CallSite, tensor: Tensor) -> int:
    return round_up(tensor.operands[0].type.channels, site.target.lanes)


def _transposed_depth(site: CallSite, tensor: Tensor) -> int:
    """The vectors that hold all rows of one unit of a sparse layer's source; 0 if it is not transposed."""
    if not transposes_rows(tensor):
        return 0
    if isinstance(tensor.primitive, SparseProduct):
        return divide_up(site.blocking.rows, site.target.lanes) * (site.blocking.rows >= ROWS_WORTH_TRANSPOSING)
    _, (outer, middle, inner), _ = site.summed([view_of(operand) for operand in tensor.operands])
    depth: int = outer.length * middle.length * divide_up(inner.length, site.target.lanes)
    fits = depth * _width(site, tensor) * site.target.vector_bytes <= MOST_TRANSPOSED_BYTES
    return depth * (fits and inner.length >= 2 * ROWS_WORTH_TRANSPOSING)  # the gradient transposes both operands
