"""Kernel selection: which kernels, with which settings, make a stage. It holds for every batch size and length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.kernels.epilogue import epilogue_code
from nndsl.backends.cpu.target import Target
from nndsl.passes import event_primitives, primitives, quantization
from nndsl.passes.layout import divide_up
from nndsl.passes.split_loops import SUMS_IN_FLIGHT
from nndsl.schedule.epilogues import grouped_sums
from nndsl.schedule.event_scans import band_units
from nndsl.schedule.nests import nest_of
from nndsl.schedule.plan import Stage, operation, stands_alone
from nndsl.schedule.zero_skipping import source_of_zeros
from nndsl.tensor import bands, contractions, movement, reductions, stencils
from nndsl.tensor.elementwise import Map
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Tensor, matrix

KERNELS: dict[type, tuple[Any, ...]] = {
    contractions.Product: ("gemm", "plain"),
    primitives.HalvedProduct: ("gemm", "plain"),
    contractions.Distances: ("gemm", "distances"),
    contractions.Outer: ("gemm", "plain"),
    primitives.Batched: ("gemm", "plain"),
    reductions.Sum: ("total",),
    reductions.Final: ("total",),
    primitives.SumOfPartials: ("total",),
    contractions.Lookup: ("lookup", None),
    quantization.WidenedProduct: ("gemm", "widened"),
    contractions.ScatterAdd: ("scatter_add",),
    contractions.SparseProduct: ("sparse_product", False),
    contractions.SparseOuter: ("sparse_outer", False),
    primitives.PermutedSparseProduct: ("sparse_product", True),
    primitives.PermutedSparseOuter: ("sparse_outer", True),
    event_primitives.ListEvents: ("list_events",),
    event_primitives.MergeEvents: ("merge_events",),
    movement.Stack: ("stack",),
    movement.Transpose: ("transpose",),
    movement.Fold: ("stencil", "fold", 0),
    stencils.LinearStencil: ("stencil", "blend"),
    stencils.DepthwiseProduct: ("stencil", "paired"),
    stencils.MaxStencil: ("stencil", "peak"),
    stencils.ArgMaxStencil: ("stencil", "peak_at"),
    stencils.MaxUnpool: ("stencil", "route"),
}
"""The kernel of each primitive, and its settings. `_kernel_of` has those that depend on the primitive's fields."""
WIDEST_GEMV = 4
"""The most vectors that a GEMV makes at once. Each has its own copy of the epilogue's code."""
MOST_UNROLLED_TAPS = 4
"""The taps of a 2x2 pool. Each unrolled length is one more kernel to compile."""


class FusedEpilogue(NamedTuple):
    bias: Tensor | None = None
    relu: bool = False


class SelectedKernel(NamedTuple):
    """A kernel that a stage calls on each block."""

    kernel: Kernel
    tensors: Sequence[Tensor]  # what it makes; for an epilogue, the tensor behind each operand
    first_sum: int = 0  # the number of the first of them, among the stage's sums
    fused: FusedEpilogue | None = None
    zeros: str | None = None  # where a GEMM's left operand gets its zeros from, if skipping them may pay


def select_kernels(stage: Stage, in_scan: bool, target: Target) -> list[SelectedKernel]:
    def kernel_of(tensor: Tensor) -> Kernel:
        name, *settings = _kernel_of(stage, tensor, in_scan, target)
        return Kernel(name, target, tuple(settings))

    if stage.nest:
        code, arguments = nest_of(stage)
        return [SelectedKernel(Kernel("nest", target, (code, len(arguments))), arguments)]
    if stands_alone(stage.tensors[0]):
        return [SelectedKernel(kernel_of(stage.tensors[0]), stage.tensors)]
    if stage.row_by_row:
        return [_epilogue(stage, target)]
    fused = fused_epilogue(stage)
    selected: list[SelectedKernel] = []
    for group in grouped_sums(stage):
        first_sum = sum(len(earlier.tensors) for earlier in selected)
        zeros = source_of_zeros(stage, group[0], target.lanes)
        selected.append(SelectedKernel(kernel_of(group[0]), group, first_sum, fused, zeros))
    return selected if fused else [*selected, _epilogue(stage, target)]


def _kernel_of(stage: Stage, tensor: Tensor, in_scan: bool, target: Target) -> tuple[Any, ...]:
    match primitive := operation(tensor):
        case primitives.SplitKProduct(count=count):
            return "gemm", "split_k", count, divide_up(count * tensor.type.channels, target.lanes)
        case primitives.SplitKOuter(count=count):
            return "gemm", "split_k_outer", count, divide_up(tensor.type.channels, target.lanes)
        case primitives.BlockDiagonal(width=width):
            return "gemm", "block_diagonal", 1, _largest_divisor(divide_up(width, target.lanes), target.widest_tile)
        case contractions.Grouped(groups=groups) | contractions.GroupedOuter(groups=groups):
            return ("gemm", "plain", groups) if groups <= target.lanes else ("gemm", "many_groups", target.lanes)
        case quantization.NarrowProduct(format=format_):
            return "gemm", format_
        case quantization.ColumnLookup(format=precision):
            return "lookup", precision
        case quantization.Quantize(format=format_):
            return "quantize", format_
        case event_primitives.EventProduct():
            return "event_product", len(tensor.operands) > 2
        case event_primitives.EventUpdate(lines=lines, gates=gates):
            return "event_update", tuple(map(tuple, lines)), gates
        case movement.Take():
            return ("take",)
        case reductions.AcrossChannels(function=function):
            return "across_channels", function
        case primitives.WinogradTransform(coefficients=coefficients, flushes_noise=flushes_noise, relu=relu):
            return "winograd_transform", coefficients, flushes_noise, len(tensor.operands) > 1, relu
        case bands.Recall(transposed=transposed):
            return "recall", transposed
        case bands.FlashAttention():
            transposed = isinstance(primitive, bands.AttentionBackward) and primitive.transposed
            is_narrow = isinstance(primitive, quantization.NarrowAttention)
            return "flash_attention", in_scan, len(tensor.operands), transposed, len(stage.tensors) > 1, is_narrow
        case stencils.Stencil(index=index):
            taps = index.values.shape[1]
            return *KERNELS[type(primitive)], taps if taps <= MOST_UNROLLED_TAPS and index.values.min() >= 0 else 0
    return KERNELS[type(primitive)]


def _epilogue(stage: Stage, target: Target) -> SelectedKernel:
    """Row by row, it makes the sums too: in strips that are just wide enough to hide the latency of an FMA."""
    lines, along_rows, operands = epilogue_code(stage)
    if not stage.row_by_row:
        return SelectedKernel(Kernel("epilogue", target, (lines, along_rows, bool(band_units(stage)))), operands)
    groups = grouped_sums(stage)
    products = tuple((len(x), x[0].operands[0].type.channels, partial_sum_depth(x[0])) for x in groups)
    ports, depth, block = max(products, key=lambda product: product[1])
    for_a_column = ports * divide_up(depth, block)
    columns = divide_up(stage.type.channels, target.lanes)
    widest = min(WIDEST_GEMV, max(1, target.most_sums // for_a_column))
    strips = max(divide_up(columns, widest), columns // divide_up(SUMS_IN_FLIGHT, for_a_column))
    return SelectedKernel(Kernel("gemv", target, (products, columns, strips, lines)), operands)


def partial_sum_depth(product: Tensor) -> int:
    """The terms that one accumulator adds up: all of them, or half in a `HalvedProduct`."""
    depth = product.operands[0].type.channels
    return divide_up(depth, 2) if isinstance(product.primitive, primitives.HalvedProduct) else depth


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if number % divisor == 0)


def fused_epilogue(stage: Stage) -> FusedEpilogue | None:
    """If a stage is one sum, with at most a bias and a `relu`, the sum's kernel does it all and writes to memory."""
    if len(stage.sums) != 1 or stage.stored != stage.tensors[-1:]:
        return None
    if not stage.equations:
        return FusedEpilogue()
    (total,) = stage.sums
    add, *rest = stage.equations
    others = [operand for operand in add.operands if operand is not total]
    if not (isinstance(total.primitive, contractions.Product) and add.primitive == Map("add") and len(others) == 1):
        return None
    is_bias = isinstance(others[0].primitive, Variable) and others[0].type == matrix(1, total.type.channels)
    has_relu = [(x.primitive, x.operands) for x in rest] == [(Map("relu"), (add,))]
    return FusedEpilogue(others[0], has_relu) if is_bias and (has_relu or not rest) else None
