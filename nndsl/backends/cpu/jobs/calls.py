"""Writes one stage as the kernel calls that make each of its blocks, each with the record that its kernel declares."""

from typing import Any

import numpy as np

from nndsl.backends.cpu.codegen.abi import Access, SumAxes, SumAxis
from nndsl.backends.cpu.codegen.records import WORD_BYTES, Slice
from nndsl.backends.cpu.jobs.event_calls import event_arguments
from nndsl.backends.cpu.jobs.gemm_calls import gemm_calls
from nndsl.backends.cpu.jobs.image import Address
from nndsl.backends.cpu.jobs.selection import SelectedKernel, select_kernels
from nndsl.backends.cpu.jobs.site import CallSite, Location
from nndsl.backends.cpu.kernels import (
    attention,
    copies,
    epilogue,
    nest,
    quantize,
    reductions,
    sparse,
    stencil,
    winograd,
)
from nndsl.backends.cpu.kernels.catalog import arguments_of
from nndsl.backends.cpu.kernels.runner import EXTRA, MOTION_LANES, CallRecord, Motion, StageRecord
from nndsl.passes.layout import divide_up, round_up
from nndsl.passes.primitives import GroupedAttention, Restore, SumOfPartials
from nndsl.passes.quantization import ColumnLookup, NarrowAttention
from nndsl.schedule.costs import transposes_rows
from nndsl.schedule.epilogues import grouped_sums
from nndsl.schedule.plan import inputs_of, operation
from nndsl.schedule.slicing import is_sliced
from nndsl.tensor.bands import FlashAttention, Recall, TimeBanded
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.contractions import Lookup, ScatterAdd, SparseOuter, SparseProduct
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Tensor
from nndsl.tensor.reductions import SUM_OF_STEPS, AcrossChannels, Final, Sum
from nndsl.tensor.stencils import DepthwiseProduct
from nndsl.tensor.views import View, view_of

MOST_PREFETCHED_BYTES = 4096
"""The start of a shuffled example is prefetched. Beyond a page, the hardware prefetcher has taken over."""
ROWS_WORTH_TRANSPOSING = 3
"""For fewer rows, a sparse product's gathers cost less than the transpose."""
MOST_TRANSPOSED_BYTES = 2**24
"""The most of each thread's scratch that a sparse gradient's transposed source may take."""


def write_stage(site: CallSite) -> StageRecord:
    calls: list[CallRecord] = []
    kernels = site.once(select_kernels, site.stage, site.in_scan)
    if kernels[-1].kernel.name == "epilogue":
        site.scratch_bytes = len(site.stage.sums) * site.sum_bytes
    for selected in kernels:
        if selected.kernel.name == "gemm":
            calls += gemm_calls(site, selected)
        else:
            calls += [CallRecord(selected.kernel, arguments) for arguments in _arguments(site, selected)]
    assert all(type(arguments) is arguments_of(kernel.name) for kernel, arguments in calls)
    motions = None
    groups = divide_up(len(site.motions), MOTION_LANES)
    if groups:
        padded = site.motions + [Motion(0, 0, 0, 0)] * (groups * MOTION_LANES - len(site.motions))
        motions = np.array(padded, np.int64).reshape(groups, MOTION_LANES, -1).swapaxes(1, 2)
    outer_axis, row_axis, outer, rows, columns, block_rows, block_columns = site.blocking
    is_one_block = outer == 1 and rows <= block_rows and columns <= block_columns
    tables = Slice(site.locations.writer.pointer(calls), len(calls)), Slice(motions, groups)
    sizes = outer, rows, block_rows, columns, block_columns
    along_time = (False, site.flat_rows) if site.flat_rows else (outer_axis == "time", row_axis == "time")
    return StageRecord(*tables, *sizes, is_one_block, *along_time)


def _arguments(site: CallSite, selected: SelectedKernel) -> list[Any]:
    """The record for each call of the kernel."""
    tensor = site.stage.tensors[0]
    match selected.kernel.name:
        case "epilogue" | "gemv":
            return [_epilogue(site, selected)]
        case "list_events" | "merge_events" | "event_product" | "event_update":
            return [event_arguments(site, selected)]
        case "nest":
            return [_nest(site, selected)]
        case "take":
            return [_take(site, tensor, operand) for operand in range(len(tensor.operands))]
        case "stack":
            width = tensor.operands[0].type.channels
            sources = [site.row_start(view_of(x)) for x in tensor.operands]
            target = site.access(View(tensor))._replace(column_stride=width * site.target.item_bytes)
            return [copies.StackArguments(sources, target, width)]
        case "transpose":
            return [copies.TransposeArguments(site.matrix(view_of(tensor.operands[0]).base), site.access(View(tensor)))]
        case "quantize":
            source, target = (site.access(view_of(x)) for x in (tensor.operands[0], tensor))
            return [quantize.QuantizeArguments(source, target, tensor.operands[0].type.channels)]
        case "recall" | "flash_attention":
            return [_banded(site, tensor)]
        case "winograd_transform":
            source, *bias, target = (site.access(view_of(x), positions=False) for x in (*tensor.operands, tensor))
            tables = site.once(winograd.winograd_tables, tensor)
            return [winograd.WinogradArguments(source, target, bias[0] if bias else Access(), *tables)]
    return [_sum(site, selected)]


def _operand(site: CallSite, tensor: Tensor) -> epilogue.EpilogueOperand:
    if (number := scalar_value(tensor)) is not None:
        return epilogue.EpilogueOperand(number=number)
    place = tensor.operands[1] if isinstance(tensor.primitive, Restore) else tensor
    return epilogue.EpilogueOperand(site.access(view_of(place)), tensor.type.channels)


def _epilogue(site: CallSite, selected: SelectedKernel) -> epilogue.EpilogueArguments:
    stage = site.stage
    operands = [_operand(site, x) for x in selected.tensors]
    if not stage.row_by_row:
        return epilogue.EpilogueArguments(operands, stage.type.channels, site.sum_bytes)
    groups = grouped_sums(stage)
    lefts = [site.access(view_of(group[0].operands[0])) for group in groups]
    weights = [site.matrix(port.operands[1]) for group in groups for port in group]
    return epilogue.EpilogueArguments(operands, stage.type.channels, sum_bytes=0, lefts=lefts, weights=weights)


def _nest(site: CallSite, selected: SelectedKernel) -> nest.NestArguments:
    """An operand's columns are its slices."""
    stage = site.stage
    item = site.target.item_bytes
    pitch = nest.scratch_offsets(selected.kernel.settings[0], site.target.lanes)[-1]
    site.scratch_bytes = site.blocking.block_rows * pitch * item
    whole = {x for user in stage.tensors for n, x in enumerate(inputs_of(user)) if not is_sliced(user, n)}
    operands = []
    for tensor in selected.tensors:
        operand = _operand(site, tensor)
        stride = 0 if tensor in whole else tensor.type.channels // stage.slices * item
        operands.append(operand._replace(access=operand.access._replace(column_stride=stride)))
    return nest.NestArguments(operands, site.first_time)


def _take(site: CallSite, tensor: Tensor, operand: int) -> copies.TakeArguments:
    source = view_of(tensor.operands[operand])
    location = site.locations[source.base]
    picking: tuple[int, ...] = ()
    if site.locations.is_ordered and isinstance(source.base.primitive, Input) and source.base.type.batch:
        order = Location(Address(EXTRA), location.layout, 0, WORD_BYTES, WORD_BYTES * site.locations.chunks.rows)
        picking = location.batch, min(MOST_PREFETCHED_BYTES, location.time or location.batch)
        location = location._replace(batch=0, chunk=0)
    else:
        order = Location(site.locations.writer.array(np.zeros(1, np.int64)), location.layout)
    places = (source, location), (View(tensor), None), (View(source.base), order)
    read, written, numbers = (site.row_start(view, at) for view, at in places)
    tables = site.once(copies.copy_tables, tensor, operand)
    return copies.TakeArguments(read, written, tables, site.blocking.columns.bit_length() - 1, numbers, *picking)


def _banded(site: CallSite, tensor: Tensor) -> attention.BandArguments:
    primitive = tensor.primitive
    assert isinstance(primitive, TimeBanded)
    sharing = primitive.sharing if isinstance(primitive, GroupedAttention) else 1
    operands = []
    for index, operand in enumerate((tensor, *tensor.operands, *site.stage.tensors[1:]), -1):
        location = site.locations[operand]
        is_added_to = operand in site.stage.tensors[2:] or (index < 0 and isinstance(primitive, Recall))
        is_far = index in primitive.far or is_added_to  # then the kernel finds the steps, and not the runner
        access = site.access(View(operand), location=location._replace(time=0) if is_far else location)
        if isinstance(primitive, FlashAttention):  # its columns are heads
            heads = primitive.heads // (sharing if is_far else 1)
            access = access._replace(column_stride=operand.type.channels // heads * site.target.item_bytes)
        operands.append(attention.BandOperand(access, location.time * is_far, location.ring - 1))
    width = tensor.operands[1].type.channels // primitive.heads if isinstance(primitive, FlashAttention) else 0
    buffer_bytes = round_up(width, attention.KEY_TILE) * attention.STRANDS * site.target.vector_bytes
    if isinstance(primitive, NarrowAttention):  # a buffer also holds a tile of keys, at two bytes each
        buffer_bytes = max(buffer_bytes, attention.KEY_TILE * width * 2)
    site.scratch_bytes = len(attention.BUFFERS) * buffer_bytes
    key_heads = np.arange(primitive.heads, dtype=np.int32) // sharing if isinstance(primitive, FlashAttention) else None
    steps = site.extents.steps
    limits = primitive.limits if isinstance(primitive, FlashAttention) else ()
    least = attention.LeastLengths(*(0 if is_limited else steps for is_limited in limits))
    return attention.BandArguments(*primitive.band, steps, operands, width, buffer_bytes, least, key_heads)


def _sum(site: CallSite, selected: SelectedKernel) -> Any:
    """The record of a kernel, other than the GEMM, that makes a block of sums."""
    (tensor,) = selected.tensors
    views = [view_of(operand) for operand in tensor.operands]
    location = site.locations[views[0].base]
    axes = SumAxes()
    match primitive := operation(tensor):
        case Sum():
            accesses, axes, _ = site.summed(views, primitive)
        case ScatterAdd() | SparseOuter():
            accesses, axes, _ = site.summed(views)
        case DepthwiseProduct(total=True):
            accesses, axes, innermost = site.summed(views)
            axes = axes if innermost == "position" else SumAxes(axes.middle, axes.inner)  # its tables go by position
        case SumOfPartials():
            accesses = [site.access(views[0])]
            axes = SumAxes(inner=SumAxis(site.locations.chunks.number, location.chunk))
        case Final():
            accesses = [site.access(views[0], (site.extents.steps - 1) % (location.ring or site.extents.steps))]
        case AcrossChannels():
            accesses = [site.access(views[0])]
            axes = SumAxes(inner=SumAxis(tensor.operands[0].type.channels))
        case Lookup():
            accesses = [site.access(views[0]), site.matrix(tensor.operands[1])]
            table = tensor.operands[1].type
            if isinstance(primitive, ColumnLookup):
                axes = SumAxes(middle=SumAxis(table.positions), inner=SumAxis(table.channels))
            else:
                axes = SumAxes(inner=SumAxis(table.positions))
        case SparseProduct():
            accesses = [site.row_start(views[0]), site.matrix(tensor.operands[1])]
        case _:
            accesses = [site.access(view, positions=False) for view in views]
    common = accesses[0], accesses[-1], axes, site.destination(selected.first_sum, bool(selected.fused))
    if isinstance(primitive, SparseProduct | SparseOuter):
        tables = site.once(sparse.sparse_tables, primitive.index, *selected.kernel.settings)
        return sparse.SparseArguments(*common, tables, _transposition(site, tensor, axes))
    if selected.kernel.name == "stencil":
        return stencil.StencilArguments(*common, site.once(stencil.stencil_tables, tensor))
    return reductions.ReductionArguments(*common, site.locations.is_ragged and tensor.primitive == SUM_OF_STEPS)


def _transposition(site: CallSite, tensor: Tensor, axes: SumAxes) -> sparse.Transposition:
    """Makes room in the scratch for a sparse layer's transposed source, if transposing it pays."""
    lanes = site.target.lanes
    width = round_up(tensor.operands[0].type.channels, lanes)
    if isinstance(tensor.primitive, SparseProduct):
        depth = divide_up(site.blocking.rows, lanes)
        pays = site.blocking.rows >= ROWS_WORTH_TRANSPOSING
    else:  # the gradient transposes both operands
        depth = axes.outer.length * axes.middle.length * divide_up(axes.inner.length, lanes)
        fits = depth * width * site.target.vector_bytes <= MOST_TRANSPOSED_BYTES
        pays = fits and axes.inner.length >= 2 * ROWS_WORTH_TRANSPOSING
    if not (pays and transposes_rows(tensor)):
        return sparse.Transposition(0, 0, 0)
    offset = site.scratch_bytes
    site.scratch_bytes += depth * (width + lanes) * site.target.vector_bytes
    return sparse.Transposition(width, offset, depth)
