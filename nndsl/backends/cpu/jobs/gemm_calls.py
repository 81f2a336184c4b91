"""Writes the GEMM kernel's arguments for each kind of product: its offset tables (implicit im2col), and its prefetches.

Weights too large for L2 are prefetched one block ahead, as is an optimizer's state. The prefetches are spread over the
k-loop, because a burst fills the miss queue and stalls as a miss would.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from nndsl.backends.cpu.codegen.abi import Access, Destination, SumAxes, SumAxis
from nndsl.backends.cpu.codegen.records import CACHE_LINE, WORD_BYTES, Region, table
from nndsl.backends.cpu.jobs.image import NULL, Address
from nndsl.backends.cpu.jobs.selection import FusedEpilogue, SelectedKernel, partial_sum_depth
from nndsl.backends.cpu.jobs.site import CallSite
from nndsl.backends.cpu.kernels import gemm
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.kernels.runner import CallRecord
from nndsl.backends.cpu.target import Target
from nndsl.passes.layout import divide_up, layout_of, round_up
from nndsl.passes.primitives import Batched, BlockDiagonal, HalvedProduct, SplitKOuter, SplitKProduct
from nndsl.passes.quantization import BLOCK_WORDS, DENSE_PRODUCTS, LEFT_BLOCK_WORDS, NarrowProduct, WidenedProduct
from nndsl.schedule.plan import operation
from nndsl.schedule.zero_skipping import most_active_share
from nndsl.tensor.contractions import Grouped, GroupedOuter, Outer
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.views import View, view_of

DEPTH_BLOCK_BYTES = 24 * 1024
"""The weights that a column of tiles reads again and again take three quarters of a 32 kB L1."""
LEAST_PREFETCHED_VALUES = 2**18
"""Fewer values (1 MB of float32) stay in L2, and need no prefetch."""
LARGE_PROGRAM_VALUES = 2**20
"""With so many weights in all (4 MB), the other matrices evict each one from L2 before its next use."""
LEAST_PREFETCHED_IN_A_LARGE_PROGRAM = 2**16
"""So a smaller matrix is prefetched too. Below 256 kB, that measured no faster."""


def gemm_calls(site: CallSite, selected: SelectedKernel) -> Iterator[CallRecord]:
    """One call makes all of a cell's ports, unless they have more panels than the kernel can list."""
    kernel, tensors, first_sum, fused, _ = selected
    most = gemm.most_panels(site.target) // site.blocking.block_columns
    most = 1 if isinstance(tensors[0].primitive, BlockDiagonal) else most
    for start in range(0, len(tensors), most):
        ports = tensors[start : start + most]
        arguments = _gemm(site, ports, site.destination(first_sum + start, bool(fused)), fused or FusedEpilogue())
        if _skips_zeros(site, selected):
            share = most_active_share(site.blocking.block_rows, site.blocking.block_columns * len(ports))
            skipping = gemm.ZeroSkipping(
                kernel, int(share * ports[0].operands[0].type.channels), site.once(_compaction_table)
            )
            yield CallRecord(Kernel("zero_skipping_gemm", site.target), arguments._replace(skipping=skipping))
        else:
            yield CallRecord(kernel, arguments)


def _gemm(site: CallSite, ports: Sequence[Tensor], result: Destination, fused: FusedEpilogue) -> gemm.GemmArguments:
    primitive = operation(ports[0])
    views = [view_of(operand) for operand in ports[0].operands]
    by_position, by_channel, groups, diagonal = site.once(_left_offsets, ports[0])
    is_gradient = isinstance(primitive.of if isinstance(primitive, Batched) else primitive, Outer)
    axes = SumAxes(inner=SumAxis(len(by_channel), 0, site.target.vector_bytes))
    if isinstance(primitive, Batched):  # its rows are the tiles of all the chunk's examples, which lie evenly apart
        left, *weights = (site.access(view)._replace(row_stride=0) for view in views)
        tiles = site.extents.batch * views[0].base.type.positions // primitive.pitch
        by_position = np.arange(tiles) * site.stride(views[0], "tile")
        axes = SumAxes(inner=SumAxis(tiles, 0, site.stride(views[1], "tile"))) if is_gradient else axes
    elif is_gradient:
        (left, *weights), axes, innermost = site.summed(views)
        if innermost != "position":
            by_position = by_position[0] + np.arange(axes.inner.length) * axes.inner.first_stride
        by_position = by_position[: axes.inner.length]
    else:
        left = site.access(views[0])
        weights = [site.matrix(port.operands[1]) for port in ports]
        if site.blocking.row_axis != "position":
            by_position = by_position[0] + np.arange(site.blocking.rows) * site.stride(views[0], site.blocking.row_axis)
    row_offsets, depth_offsets = (by_channel, by_position) if is_gradient else (by_position, by_channel)
    restarts = is_gradient or isinstance(primitive, SplitKProduct)  # whose lanes are added up after each block
    depth_block = _depth_block(site, len(depth_offsets), len(ports), restarts)
    if isinstance(primitive, NarrowProduct | WidenedProduct):
        words = len(depth_offsets) // (1 + isinstance(primitive, WidenedProduct))
        axes = SumAxes(inner=axes.inner._replace(length=words))
        depth_block = round_up(_depth_block(site, words, len(ports), restarts), BLOCK_WORDS)
    if isinstance(primitive, HalvedProduct):
        restarts, depth_block = True, partial_sum_depth(ports[0])
    return gemm.GemmArguments(
        left=left,
        weights=weights,
        ports=len(ports),
        axes=axes,
        row_offsets=row_offsets.astype(np.int64),
        depth_offsets=depth_offsets.astype(np.int64),
        depth_block=depth_block,
        restarts=restarts,
        has_bias=bool(fused.bias),
        bias=site.matrix(fused.bias) if fused.bias else Access(),
        relu=fused.relu,
        groups=groups,
        diagonal=diagonal,
        prefetch=_prefetch(site, weights[0], depth_block),
        destination=result,
    )


def _left_offsets(tensor: Tensor, target: Target) -> tuple[Array, Array, int, list[gemm.DiagonalPanel]]:
    """The offset of each position and loaded channel of the left operand; and the GEMM's `groups` and `diagonal`."""
    base, _, window = view_of(tensor.operands[0])
    layout = layout_of(base, target.lanes)
    origins = window.origins if window else np.arange(base.type.positions)
    taps = window.taps if window else np.zeros(1, int)
    by_position = origins * layout.position * target.item_bytes
    by_channel = layout.offsets(taps[:, None], np.arange(base.type.channels)).ravel() * target.item_bytes
    match operation(tensor):
        case SplitKProduct(firsts=firsts) | SplitKOuter(firsts=firsts):  # each load takes several channels
            return by_position, by_channel[firsts.values], 1, []
        case NarrowProduct(format=format_):
            words = by_channel.reshape(-1, LEFT_BLOCK_WORDS[format_])[:, :BLOCK_WORDS]
            return by_position, words.ravel(), 1, []
        case Grouped(groups=groups) | GroupedOuter(groups=groups):  # likewise, one of each group
            return by_position, by_channel[::groups], groups, []
        case BlockDiagonal(blocks=blocks, depth=depth, width=width):  # k runs over the first block's channels
            by_block = by_channel.reshape(-1, blocks, depth)
            panels = [
                gemm.DiagonalPanel(offset, first, min(first + target.lanes, (number + 1) * width))
                for number, offset in enumerate(by_block[0, :, 0] - by_block[0, 0, 0])
                for first in range(number * width, (number + 1) * width, target.lanes)
            ]
            return by_position, by_block[:, 0].ravel(), len(panels), panels
    return by_position, by_channel, 1, []


def _depth_block(site: CallSite, depth: int, ports: int, restarts: bool) -> int:
    """The depth is cut evenly, so that a tile's weights stay in L1; but only if another tile will use them."""
    depth = max(1, depth)
    width = min(site.target.widest_tile, site.blocking.block_columns * ports)
    longest = DEPTH_BLOCK_BYTES // (width * site.target.vector_bytes)
    is_cut = restarts or site.blocking.block_rows > site.target.tile_height(width)
    return divide_up(depth, divide_up(depth, longest) if is_cut else 1)


def _skips_zeros(site: CallSite, selected: SelectedKernel) -> bool:
    """With several rows, zero skipping pays only where most values are zero."""
    return selected.zeros == "spikes" or (selected.zeros is not None and site.blocking.rows == 1)


def _compaction_table(_: Target) -> Region:
    bits = np.arange(2**gemm.PICKED_LANES)[:, None] >> np.arange(gemm.PICKED_LANES) & 1
    return table(np.argsort(-bits, kind="stable").astype(np.int8))


def _prefetch(site: CallSite, weights: Access, depth: int) -> gemm.Prefetch:
    stage = site.stage
    blocking = site.blocking
    product = stage.sums[0].primitive if len(stage.sums) == 1 else None
    if type(product) is Outer:  # the epilogue is about to update a weight, and its optimizer's state
        read = dict.fromkeys(view.base for view in stage.reads)
        matrices = [x for x in read if isinstance(x.primitive, Variable) and x.type == stage.type]
        if len(matrices) * stage.type.size >= LEAST_PREFETCHED_VALUES:
            # They lie in different regions, so the lists hold pointers, and the operand only the block's offset.
            from_zero = site.access(View(matrices[0]), location=site.locations[matrices[0]]._replace(start=NULL))
            starts = [site.locations[x].start for x in matrices]
            return gemm.Prefetch(_paced(site, _lines(site, matrices[0], blocking.block_rows), starts, depth), from_zero)
    matrix = stage.sums[0].operands[-1]
    is_batched = isinstance(product, Batched) and stage.type.batch
    is_dense = type(product) in DENSE_PRODUCTS
    # The hardware prefetcher covers a single tile. A scan finds its weights in the cache from the step before.
    is_reused = blocking.block_rows > site.target.tile_height(site.target.widest_tile) and not site.in_scan
    is_large_program = site.locations.template.weight_count >= LARGE_PROGRAM_VALUES
    least = LEAST_PREFETCHED_IN_A_LARGE_PROGRAM if is_large_program else LEAST_PREFETCHED_VALUES
    if not (is_reused and (is_batched or is_dense) and matrix.type.size >= least):
        return gemm.Prefetch(np.zeros(1, np.int64))
    wrap = blocking.block_columns * site.locations[matrix].layout.vector * site.target.item_bytes  # to the next strip
    if is_batched and blocking.block_columns == blocking.columns:
        wrap = site.stride(View(matrix), "layer")
    lists = _paced(site, _lines(site, matrix, depth), [NULL], depth)
    return gemm.Prefetch(lists, weights, site.target.vector_bytes, wrap)


def _lines(site: CallSite, matrix: Tensor, rows: int) -> Array:
    """The offsets to prefetch, for so many rows of a tile's panels."""
    within = np.arange(0, rows * site.target.vector_bytes, gemm.PREFETCHED_LINES * CACHE_LINE)
    panels = np.arange(site.target.widest_tile) * site.locations[matrix].layout.vector * site.target.item_bytes
    return np.add.outer(within, panels).ravel()


def _paced(site: CallSite, lines: Array, starts: Sequence[Address], depth: int) -> Address:
    """The `lists` of a `Prefetch`: these lines from each start, repeated or thinned to one for each k of each tile.

    With the starts A and B, the lines 0 and 128, and two tiles of depth 2, they are `24, A, B, 24, A+128, B+128, 0`.
    A start that is not `NULL` makes its entries pointers, which loading relocates.
    """
    height = site.target.tile_height(site.target.widest_tile)
    tiles = max(2, (site.blocking.block_rows + height // 2) // height)
    turns = np.arange(tiles * depth)
    line, owner = np.divmod(turns * len(lines) * len(starts) // len(turns), len(starts))
    places = turns + turns // depth + 1  # each list follows its size
    lists = np.append(np.full(tiles * (depth + 1), (depth + 1) * WORD_BYTES, np.int64), 0)
    lists[places] = lines[line] + np.array([start.offset for start in starts])[owner]
    pointers = {start.region: places[owner == number] for number, start in enumerate(starts) if start != NULL}
    return site.locations.writer.array(lists, pointers)
