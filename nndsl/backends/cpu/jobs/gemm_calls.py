"""Writes the offset tables and arguments with which one GEMM kernel serves each kind of product."""

from collections.abc import Sequence

import numpy as np

from nndsl.backends.cpu.codegen import abi
from nndsl.backends.cpu.codegen.abi import Access, Axis
from nndsl.backends.cpu.jit import address_of
from nndsl.backends.cpu.jobs.axes import ONCE, all_rows
from nndsl.backends.cpu.jobs.prefetch import prefetch_table
from nndsl.backends.cpu.jobs.selection import FusedEpilogue, fused_epilogue, kernel_of
from nndsl.backends.cpu.jobs.site import Site
from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import Batched, BlockDiagonal, SplitKOuter, SplitKProduct
from nndsl.schedule.zero_skipping import most_active_share, source_of_zeros
from nndsl.tensor.contractions import (
    Grouped,
    GroupedOuter,
    Outer,
    Product,
)
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.views import View, view_of

DEPTH_BLOCK_BYTES = 24 * 1024
"""Of the weights that a column of tiles reads again and again: three quarters of a 32 kB L1."""


def gemm_tables(site: Site, tensor: Tensor, product: Product, ports: int) -> tuple[Sequence[Axis], int]:
    left = view_of(tensor.operands[0])
    by_position, by_channel = _window_tables(site, left)
    if site.blocking.row_axis != "position":
        by_position = by_position[0] + np.arange(site.blocking.rows) * site.stride(left, site.blocking.row_axis)
    if isinstance(product, BlockDiagonal):
        return _sliced(site, product, left, by_position, by_channel)
    by_channel = by_channel[_firsts(product)]
    is_folded = isinstance(product, SplitKProduct)  # its lanes are joined after each stretch, so it cannot resume
    depth = Axis(len(by_channel), 0, site.target.vector_bytes)
    details = by_position, by_channel, ports, is_folded, _groups(product)
    return (ONCE, ONCE, depth), _gemm_details(site, *details, skips=_skips(site, tensor, ports))


def skips_zeros(site: Site, tensor: Tensor) -> bool:
    """With several rows, it pays only where most values are zero."""
    source = source_of_zeros(site.stage, tensor, site.target.lanes)
    return source == "spikes" or (source is not None and site.blocking.rows == 1)


def _skips(site: Site, tensor: Tensor, ports: int) -> int:
    if not skips_zeros(site, tensor):
        return 0
    share = most_active_share(site.blocking.block_rows, site.blocking.block_columns * ports)
    plain = address_of(kernel_of(site.stage, tensor, site.in_scan, site.target))
    skips = abi.ZeroSkipping(int(share * tensor.operands[0].type.channels), plain, site.locations.static.picks)
    return site.locations.tables.words(skips)


def _sliced(
    site: Site, product: BlockDiagonal, left: View, by_position: Array, by_channel: Array
) -> tuple[Sequence[Axis], int]:
    by_slice = by_channel.reshape(-1, product.blocks, product.depth)
    slices = [
        abi.Slice(offset, first, min(first + site.target.lanes, (number + 1) * product.width))
        for number, offset in enumerate(by_slice[0, :, 0] - by_slice[0, 0, 0])
        for first in range(number * product.width, (number + 1) * product.width, site.target.lanes)
    ]
    depth, table = Axis(by_slice[:, 0].size, 0, site.target.vector_bytes), site.locations.tables.records(slices)
    return (ONCE, ONCE, depth), _gemm_details(site, by_position, by_slice[:, 0].ravel(), 1, False, len(slices), table)


def outer_tables(site: Site, outer: Outer, views: list[View]) -> tuple[list[Access], Sequence[Axis], int]:
    """The same tiles as a product's, with the two tables of its left operand exchanged."""
    by_position, by_channel = _window_tables(site, views[0])
    accesses, axes, innermost = all_rows(site, views)
    if innermost != "position":
        by_position = by_position[0] + np.arange(axes[2].length) * axes[2].first_stride
    rows, depths = by_channel[_firsts(outer)], by_position[: axes[2].length]
    return accesses, axes, _gemm_details(site, rows, depths, 1, True, _groups(outer))


def batched_tables(site: Site, batched: Batched, left: View, right: View) -> tuple[list[Access], Sequence[Axis], int]:
    """The tiles of all the chunk's examples lie at one distance from each other."""
    accesses = [site.access(view)._replace(row_stride=0) for view in (left, right)]
    count = site.extents.batch * left.base.type.positions // batched.pitch
    tiles, channels = np.arange(count) * site.stride(left, "tile"), _window_tables(site, left)[1]
    if isinstance(batched.of, Product):
        depth, details = Axis(len(channels), 0, site.target.vector_bytes), (tiles, channels, 1, False)
    else:
        depth, details = Axis(count, 0, site.stride(right, "tile")), (channels, tiles, 1, True)
    return accesses, (ONCE, ONCE, depth), _gemm_details(site, *details)


def _gemm_details(
    site: Site,
    row_offsets: Array,
    depth_offsets: Array,
    ports: int,
    in_stretches: bool,
    groups: int = 1,
    slices: int = 0,
    skips: int = 0,
) -> int:
    """The depth is cut so that a tile's weights stay in the first cache, where another tile will use them."""
    width = min(site.target.widest_tile, site.blocking.block_columns * ports)
    depth, longest = max(1, len(depth_offsets)), DEPTH_BLOCK_BYTES // (width * site.target.vector_bytes)
    is_cut = in_stretches or site.blocking.block_rows > site.target.tile_height(width)
    pieces = divide_up(depth, longest) if is_cut else 1
    rows, depths = (site.locations.tables.array(table.astype(np.int64)) for table in (row_offsets, depth_offsets))
    bias, relu = fused_epilogue(site.stage) or FusedEpilogue()
    details = rows, depths, divide_up(depth, pieces), in_stretches, ports, (ports + 1) * bool(bias), relu
    prefetches = prefetch_table(site, divide_up(depth, pieces))
    return site.locations.tables.words(abi.GemmDetails(*details, groups, slices, prefetches, skips))


def _window_tables(site: Site, view: View) -> tuple[Array, Array]:
    """The offset of each position, and of each channel, of a tensor as it is seen through its window."""
    layout, type_ = site.locations.of(view.base).layout, view.base.type
    origins, taps = (
        (view.window.origins, view.window.taps) if view.window else (np.arange(type_.positions), np.zeros(1, int))
    )
    by_channel = layout.offsets(taps[:, None], np.arange(type_.channels)).ravel()
    return origins * layout.position * site.target.item_bytes, by_channel * site.target.item_bytes


def _groups(product: Product | Outer) -> int:
    return product.groups if isinstance(product, Grouped | GroupedOuter) else 1


def _firsts(product: Product | Outer) -> Array | slice:
    """The channels of the left operand at which a tile's loads start."""
    return (
        product.firsts.values if isinstance(product, SplitKProduct | SplitKOuter) else slice(0, None, _groups(product))
    )
