"""Writes the call that makes a group of a stage's sums: its operands, the axes that it sums along, and its tables."""

from collections.abc import Sequence

import numpy as np

from nndsl.backends.cpu import records
from nndsl.backends.cpu.cache import address_of
from nndsl.backends.cpu.choice import Finish, finish_of, kernel_of
from nndsl.backends.cpu.geometry import AxisName
from nndsl.backends.cpu.kernels import Kernel
from nndsl.backends.cpu.records import DIRECT, SUM_BYTES, Access, Axis, Call
from nndsl.backends.cpu.sites import Site
from nndsl.backends.cpu.wishes import streamed, wishes_of
from nndsl.schedule.layout import divide_up, round_up
from nndsl.schedule.legal import AcrossChunks
from nndsl.schedule.narrow import Abreast, OuterAbreast
from nndsl.schedule.plan import View, operation, view_of
from nndsl.schedule.slices import Sliced
from nndsl.schedule.waves import turns_rows
from nndsl.schedule.winograd import Stacked
from nndsl.schedule.zeros import most_active_share, source_of_zeros
from nndsl.tensor.contractions import (
    Grouped,
    GroupedOuter,
    Lookup,
    Outer,
    Product,
    ScatterAdd,
    SparseOuter,
    SparseProduct,
)
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.reductions import AcrossChannels, Final, Sum
from nndsl.tensor.stencils import Paired

ONCE, NEVER = Axis(1, 0, 0), Axis(0, 0, 0)
DEPTH_BLOCK_BYTES = 24 * 1024
ROWS_WORTH_TURNING, MOST_TURNED_BYTES = 3, 2**26


def summation(site: Site, group: list[Tensor], result: int) -> Call:
    """`result` is the offset of the first sum in the scratch, unless the stage has no equations left."""
    tensor, views = group[0], [view_of(operand) for operand in group[0].operands]
    axes: Sequence[Axis] = ()
    match operation(tensor):
        case Product() as product:
            accesses = [site.access(views[0]), *(site.matrix(member.operands[1]) for member in group)]
            axes, details = _product(site, product, views[0], len(group), _skips(site, tensor, len(group)))
        case Outer() as outer:
            accesses, axes, details = _outer(site, outer, views)
            accesses += [site.access(View(variable)) for variable in streamed(site.stage)[:1]]
        case Stacked() as stacked:
            accesses, axes, details = _stacked(site, stacked, *views)
        case Sum(time=time, batch=batch, positions=positions):
            accesses, axes, _ = _summed(site, views, time, batch, positions)
            details = 0
        case ScatterAdd():
            (accesses, axes, _), details = _summed(site, views, views[0].base.type.time, True, True), 0
        case SparseOuter():
            accesses, axes, _ = _summed(site, views, views[0].base.type.time, True, True)
            axes, details = [*axes, _turning(site, tensor)], site.homes.patterns.of(tensor)
        case AcrossChunks():
            across = Axis(site.homes.chunks.number, site.homes.of(views[0].base).chunk, 0)
            accesses, axes, details = [site.access(views[0])], (ONCE, ONCE, across), 0
        case Final():
            last = (site.extents.steps - 1) % (site.homes.of(views[0].base).ring or site.extents.steps)
            accesses, axes, details = [site.access(views[0], last)], (ONCE, ONCE, ONCE), 0
        case AcrossChannels():
            accesses, details = [site.access(views[0])], tensor.operands[0].type.channels
        case Lookup():
            accesses = [site.access(views[0], columns=False), site.matrix(tensor.operands[1])]
            details = tensor.operands[1].type.positions
        case SparseProduct():
            accesses = [site.access(views[0], columns=False), site.matrix(tensor.operands[1])]
            axes, details = [_turning(site, tensor)], site.homes.patterns.of(tensor)
        case Paired(total=True):
            accesses, axes, innermost = _summed(site, views, views[0].base.type.time, True, True)
            axes, details = axes[:2] if innermost == "position" else axes[1:], site.homes.patterns.of(tensor)
        case _:
            accesses = [site.access(view, positions=False) for view in views]
            axes, details = (ONCE, ONCE), site.homes.patterns.of(tensor)
    if finish := finish_of(site.stage):
        accesses += [site.matrix(finish.bias)] if finish.bias else []
        accesses, result = [*accesses, site.access(View(site.stage.stored[0]))], DIRECT
    call = site.call(tensor, accesses, axes, result, details)
    return call._replace(kernel=address_of(Kernel("skipping", site.machine))) if _skips_zeros(site, tensor) else call


def scratch_for(site: Site, sums: Sequence[Tensor]) -> int:
    """A block for each of the stage's sums, and then the turned rows of these."""
    return max(1, len(site.stage.sums)) * SUM_BYTES + sum(turned_bytes(site, tensor) for tensor in sums)


def turned_bytes(site: Site, tensor: Tensor) -> int:
    lanes = site.machine.lanes
    return _turned_depth(site, tensor) * (_width(site, tensor) + lanes) * site.machine.vector_bytes


def _turning(site: Site, tensor: Tensor) -> Axis:
    earlier, depth = site.stage.sums[: site.stage.sums.index(tensor)], _turned_depth(site, tensor)
    return Axis(_width(site, tensor) * bool(depth), scratch_for(site, earlier), depth)


def _width(site: Site, tensor: Tensor) -> int:
    return round_up(tensor.operands[0].type.channels, site.machine.lanes)


def _turned_depth(site: Site, tensor: Tensor) -> int:
    """The vectors that hold all rows of one unit of a sparse layer's source; 0 if they are not turned."""
    if not turns_rows(tensor):
        return 0
    if isinstance(tensor.primitive, SparseProduct):
        return divide_up(site.geometry.rows, site.machine.lanes) * (site.geometry.rows >= ROWS_WORTH_TURNING)
    views = [view_of(operand) for operand in tensor.operands]
    _, (first, second, inner), _ = _summed(site, views, views[0].base.type.time, True, True)
    depth: int = first.length * second.length * divide_up(inner.length, site.machine.lanes)
    fits = depth * _width(site, tensor) * site.machine.vector_bytes <= MOST_TURNED_BYTES
    return depth * (fits and inner.length >= 2 * ROWS_WORTH_TURNING)


def _product(site: Site, product: Product, left: View, ports: int, skips: int) -> tuple[Sequence[Axis], int]:
    by_position, by_channel = _window_tables(site, left)
    if site.geometry.row_axis != "position":
        by_position = by_position[0] + np.arange(site.geometry.rows) * site.stride(left, site.geometry.row_axis)
    if isinstance(product, Sliced):
        return _sliced(site, product, left, by_position, by_channel)
    by_channel = by_channel[_firsts(product)]
    is_folded = isinstance(product, Abreast)  # its lanes are joined after each stretch, so it cannot resume
    depth = Axis(len(by_channel), 0, site.machine.vector_bytes)
    return (ONCE, ONCE, depth), _product_details(
        site, by_position, by_channel, ports, is_folded, _groups(product), skips=skips
    )


def _skips_zeros(site: Site, tensor: Tensor) -> bool:
    """With several rows, it pays only where most values are zero."""
    source = source_of_zeros(site.stage, tensor, site.machine.lanes)
    return source == "spikes" or (source is not None and site.geometry.rows == 1)


def _skips(site: Site, tensor: Tensor, ports: int) -> int:
    if not _skips_zeros(site, tensor):
        return 0
    share = most_active_share(site.geometry.block_rows, site.geometry.block_columns * ports)
    plain = address_of(kernel_of(site.stage, tensor, site.in_scan, site.machine))
    skips = records.Skips(int(share * tensor.operands[0].type.channels), plain, site.homes.patterns.picks)
    return site.homes.tables.words(skips)


def _sliced(
    site: Site, product: Sliced, left: View, by_position: Array, by_channel: Array
) -> tuple[Sequence[Axis], int]:
    by_slice = by_channel.reshape(-1, product.slices, left.base.type.channels // product.slices)
    slices = [
        records.Slice(offset, first, min(first + site.machine.lanes, (number + 1) * product.width))
        for number, offset in enumerate(by_slice[0, :, 0] - by_slice[0, 0, 0])
        for first in range(number * product.width, (number + 1) * product.width, site.machine.lanes)
    ]
    depth, table = Axis(by_slice[:, 0].size, 0, site.machine.vector_bytes), site.homes.tables.records(slices)
    return (ONCE, ONCE, depth), _product_details(
        site, by_position, by_slice[:, 0].ravel(), 1, False, len(slices), table
    )


def _outer(site: Site, outer: Outer, views: list[View]) -> tuple[list[Access], Sequence[Axis], int]:
    """The same tiles as a product's, with the two tables of its left operand exchanged."""
    by_position, by_channel = _window_tables(site, views[0])
    accesses, axes, innermost = _summed(site, views, views[0].base.type.time, True, True)
    if innermost != "position":
        by_position = by_position[0] + np.arange(axes[2].length) * axes[2].first_stride
    rows, depths = by_channel[_firsts(outer)], by_position[: axes[2].length]
    return accesses, axes, _product_details(site, rows, depths, 1, True, _groups(outer))


def _stacked(site: Site, stacked: Stacked, left: View, right: View) -> tuple[list[Access], Sequence[Axis], int]:
    """The tiles of all the chunk's examples lie at one distance from each other."""
    accesses = [site.access(view)._replace(row_stride=0) for view in (left, right)]
    count = site.extents.batch * left.base.type.positions // stacked.pitch
    tiles, channels = np.arange(count) * site.stride(left, "tile"), _window_tables(site, left)[1]
    if isinstance(stacked.of, Product):
        depth, details = Axis(len(channels), 0, site.machine.vector_bytes), (tiles, channels, 1, False)
    else:
        depth, details = Axis(count, 0, site.stride(right, "tile")), (channels, tiles, 1, True)
    return accesses, (ONCE, ONCE, depth), _product_details(site, *details)


def _product_details(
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
    width = min(site.machine.widest_tile, site.geometry.block_columns * ports)
    depth, longest = max(1, len(depth_offsets)), DEPTH_BLOCK_BYTES // (width * site.machine.vector_bytes)
    is_cut = in_stretches or site.geometry.block_rows > site.machine.tile_height(width)
    pieces = divide_up(depth, longest) if is_cut else 1
    rows, depths = (site.homes.tables.array(table.astype(np.int64)) for table in (row_offsets, depth_offsets))
    bias, rectifies = finish_of(site.stage) or Finish()
    details = rows, depths, divide_up(depth, pieces), in_stretches, ports, (ports + 1) * bool(bias), rectifies
    wishes = wishes_of(site, divide_up(depth, pieces))
    return site.homes.tables.words(records.ProductDetails(*details, groups, slices, wishes, skips))


def _window_tables(site: Site, view: View) -> tuple[Array, Array]:
    """The offset of each position, and of each channel, of a tensor as it is seen through its window."""
    layout, type_ = site.homes.of(view.base).layout, view.base.type
    origins, taps = (
        (view.window.origins, view.window.taps) if view.window else (np.arange(type_.positions), np.zeros(1, int))
    )
    by_channel = layout.offsets(taps[:, None], np.arange(type_.channels)).ravel()
    return origins * layout.position * site.machine.item_bytes, by_channel * site.machine.item_bytes


def _summed(
    site: Site, views: list[View], time: bool, batch: bool, positions: bool
) -> tuple[list[Access], list[Axis], AxisName]:
    """Three axes to sum along, and the name of the innermost. Steps at which an operand is zero are left out."""
    first = max(0, *(view.delay for view in views)) if time else 0
    steps = site.extents.steps + min(0, *(view.delay for view in views)) - first if time else 1
    places = len(views[-1].window.origins) if views[-1].window else views[-1].base.type.positions
    lengths: dict[AxisName, int] = {
        "time": steps,
        "batch": site.extents.batch if batch else 1,
        "position": places if positions else 1,
    }
    names: list[AxisName] = ["time", "batch", "position"]
    if lengths["position"] == 1:
        if all(site.stride(view, "time") == lengths["batch"] * site.stride(view, "batch") for view in views):
            lengths["time"], lengths["batch"] = 1, lengths["time"] * lengths["batch"]  # in the order of memory
        names = ["position", *sorted(names[:2], key=lengths.__getitem__)]
    axes = [Axis(lengths[name], site.stride(views[0], name), site.stride(views[-1], name)) for name in names]
    if steps <= 0:
        axes, first = [ONCE, NEVER, NEVER], 0
    accesses = [site.access(view, first if time else None, positions=not positions) for view in views]
    return accesses, axes, names[2]


def _groups(product: Product | Outer) -> int:
    return product.groups if isinstance(product, Grouped | GroupedOuter) else 1


def _firsts(product: Product | Outer) -> Array | slice:
    """The channels of the left operand at which a tile's loads start."""
    return product.firsts.values if isinstance(product, Abreast | OuterAbreast) else slice(0, None, _groups(product))
