"""Writes the call that makes a group of a stage's sums: its operands, the axes that it sums along, and its tables."""

from collections.abc import Sequence

from nndsl.backends.cpu.codegen.abi import DIRECT, SUM_BYTES, Axis, Call
from nndsl.backends.cpu.jit import address_of
from nndsl.backends.cpu.jobs.axes import ONCE, all_rows, summed_axes
from nndsl.backends.cpu.jobs.gemm_calls import batched_tables, gemm_tables, outer_tables, skips_zeros
from nndsl.backends.cpu.jobs.prefetch import streamed
from nndsl.backends.cpu.jobs.selection import fused_epilogue
from nndsl.backends.cpu.jobs.site import Site
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.passes.layout import divide_up, round_up
from nndsl.passes.primitives import Batched, SumOfPartials
from nndsl.schedule.costs import transposes_rows
from nndsl.schedule.plan import operation
from nndsl.tensor.contractions import (
    Lookup,
    Outer,
    Product,
    ScatterAdd,
    SparseOuter,
    SparseProduct,
)
from nndsl.tensor.program import Tensor
from nndsl.tensor.reductions import AcrossChannels, Final, Sum
from nndsl.tensor.stencils import Paired
from nndsl.tensor.views import View, view_of

ROWS_WORTH_TURNING, MOST_TURNED_BYTES = 3, 2**24


def summation(site: Site, group: list[Tensor], result: int) -> Call:
    """`result` is the offset of the first sum in the scratch, unless the stage has no equations left."""
    tensor, views = group[0], [view_of(operand) for operand in group[0].operands]
    axes: Sequence[Axis] = ()
    match operation(tensor):
        case Product() as product:
            accesses = [site.access(views[0]), *(site.matrix(member.operands[1]) for member in group)]
            axes, details = gemm_tables(site, tensor, product, len(group))
        case Outer() as outer:
            accesses, axes, details = outer_tables(site, outer, views)
            accesses += [site.access(View(variable)) for variable in streamed(site.stage)[:1]]
        case Batched() as batched:
            accesses, axes, details = batched_tables(site, batched, *views)
        case Sum(time=time, batch=batch, positions=positions):
            accesses, axes, _ = summed_axes(site, views, time, batch, positions)
            details = 0
        case ScatterAdd():
            (accesses, axes, _), details = all_rows(site, views), 0
        case SparseOuter():
            accesses, axes, _ = all_rows(site, views)
            axes, details = [*axes, _turning(site, tensor)], site.locations.static.of(tensor)
        case SumOfPartials():
            across = Axis(site.locations.chunks.number, site.locations.of(views[0].base).chunk, 0)
            accesses, axes, details = [site.access(views[0])], (ONCE, ONCE, across), 0
        case Final():
            last = (site.extents.steps - 1) % (site.locations.of(views[0].base).ring or site.extents.steps)
            accesses, axes, details = [site.access(views[0], last)], (ONCE, ONCE, ONCE), 0
        case AcrossChannels():
            accesses, details = [site.access(views[0])], tensor.operands[0].type.channels
        case Lookup():
            accesses = [site.access(views[0]), site.matrix(tensor.operands[1])]
            details = tensor.operands[1].type.positions
        case SparseProduct():
            accesses = [site.access(views[0], columns=False), site.matrix(tensor.operands[1])]
            axes, details = [_turning(site, tensor)], site.locations.static.of(tensor)
        case Paired(total=True):
            accesses, axes, innermost = all_rows(site, views)
            axes, details = axes[:2] if innermost == "position" else axes[1:], site.locations.static.of(tensor)
        case _:
            accesses = [site.access(view, positions=False) for view in views]
            axes, details = (ONCE, ONCE), site.locations.static.of(tensor)
    if fused := fused_epilogue(site.stage):
        accesses += [site.matrix(fused.bias)] if fused.bias else []
        accesses, result = [*accesses, site.access(View(site.stage.stored[0]))], DIRECT
    call = site.call(tensor, accesses, axes, result, details)
    return (
        call._replace(kernel=address_of(Kernel("zero_skipping_gemm", site.target)))
        if skips_zeros(site, tensor)
        else call
    )


def scratch_for(site: Site, sums: Sequence[Tensor]) -> int:
    """A block for each of the stage's sums, and then the turned rows of these."""
    return max(1, len(site.stage.sums)) * SUM_BYTES + sum(turned_bytes(site, tensor) for tensor in sums)


def turned_bytes(site: Site, tensor: Tensor) -> int:
    lanes = site.target.lanes
    return _turned_depth(site, tensor) * (_width(site, tensor) + lanes) * site.target.vector_bytes


def _turning(site: Site, tensor: Tensor) -> Axis:
    earlier, depth = site.stage.sums[: site.stage.sums.index(tensor)], _turned_depth(site, tensor)
    return Axis(_width(site, tensor) * bool(depth), scratch_for(site, earlier), depth)


def _width(site: Site, tensor: Tensor) -> int:
    return round_up(tensor.operands[0].type.channels, site.target.lanes)


def _turned_depth(site: Site, tensor: Tensor) -> int:
    """The vectors that hold all rows of one unit of a sparse layer's source; 0 if they are not turned."""
    if not transposes_rows(tensor):
        return 0
    if isinstance(tensor.primitive, SparseProduct):
        return divide_up(site.blocking.rows, site.target.lanes) * (site.blocking.rows >= ROWS_WORTH_TURNING)
    views = [view_of(operand) for operand in tensor.operands]
    _, (first, second, inner), _ = all_rows(site, views)
    depth: int = first.length * second.length * divide_up(inner.length, site.target.lanes)
    fits = depth * _width(site, tensor) * site.target.vector_bytes <= MOST_TURNED_BYTES
    return depth * (fits and inner.length >= 2 * ROWS_WORTH_TURNING)
