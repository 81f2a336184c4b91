"""Kernel selection: which kernels, with which settings, make a stage."""

from typing import NamedTuple

from typing_extensions import Unpack

from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.kernels.epilogue import EpilogueCode, epilogue_code
from nndsl.backends.cpu.target import Target
from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import (
    Batched,
    BlockDiagonal,
    PermutedSparseOuter,
    PermutedSparseProduct,
    SplitKOuter,
    SplitKProduct,
    SumOfPartials,
    WinogradTransform,
)
from nndsl.schedule.epilogues import grouped_sums
from nndsl.schedule.plan import Stage, operation, stands_alone
from nndsl.schedule.zero_skipping import source_of_zeros
from nndsl.tensor.bands import AttentionBackward, FlashAttention, Recall
from nndsl.tensor.contractions import (
    Distances,
    Grouped,
    GroupedOuter,
    Lookup,
    Outer,
    Product,
    ScatterAdd,
    SparseOuter,
    SparseProduct,
)
from nndsl.tensor.elementwise import Map
from nndsl.tensor.leaves import Variable
from nndsl.tensor.movement import Fold, Take, Transpose
from nndsl.tensor.program import Tensor, matrix
from nndsl.tensor.reductions import AcrossChannels, Final, Sum
from nndsl.tensor.stencils import Blend, Paired, Peak, PeakAt, Route, Stencil

KERNELS: dict[type, tuple[str, Unpack[tuple[str | int, ...]]]] = {
    Product: ("gemm", "plain"),
    Distances: ("gemm", "distances"),
    Outer: ("gemm", "plain"),
    Sum: ("total",),
    SumOfPartials: ("total",),
    Final: ("total",),
    Lookup: ("lookup",),
    ScatterAdd: ("scatter_add",),
    Batched: ("gemm", "plain"),
    SparseProduct: ("sparse_product", False),
    SparseOuter: ("sparse_outer", False),
    PermutedSparseProduct: ("sparse_product", True),
    PermutedSparseOuter: ("sparse_outer", True),
    Blend: ("stencil", "blend"),
    Fold: ("stencil", "fold", 0),
    Paired: ("stencil", "paired"),
    Peak: ("stencil", "peak"),
    PeakAt: ("stencil", "peak_at"),
    Route: ("stencil", "route"),
    Transpose: ("transpose",),
}
WIDEST_GEMV = 4
"""In vectors. Each has its own copy of the epilogue's code."""
MOST_UNROLLED_TAPS = 4
"""Those of a 2x2 pool. Each unrolled length is one more kernel to compile."""


def kernel_of(stage: Stage, tensor: Tensor, in_scan: bool, target: Target) -> Kernel:
    match operation(tensor):
        case SplitKProduct(count=count):
            return Kernel("gemm", target, ("split_k", count, divide_up(count * tensor.type.channels, target.lanes)))
        case SplitKOuter(count=count):
            return Kernel("gemm", target, ("split_k_outer", count, divide_up(tensor.type.channels, target.lanes)))
        case BlockDiagonal(width=width):
            together = (n for n in range(1, target.widest_tile + 1) if divide_up(width, target.lanes) % n == 0)
            return Kernel("gemm", target, ("block_diagonal", 1, max(together)))
        case Grouped(groups=groups) | GroupedOuter(groups=groups):
            return Kernel(
                "gemm", target, ("plain", groups) if groups <= target.lanes else ("many_groups", target.lanes)
            )
        case Take():
            return Kernel("take", target)
        case AcrossChannels(function=function):
            return Kernel("across_channels", target, (function,))
        case WinogradTransform(coefficients=coefficients, flushes_noise=flushes_noise, relu=relu):
            return Kernel("winograd_transform", target, (coefficients, flushes_noise, len(tensor.operands) > 1, relu))
        case Recall(transposed=transposed):
            return Kernel("recall", target, (transposed,))
        case FlashAttention() as attention:
            transposed = isinstance(attention, AttentionBackward) and attention.transposed
            is_fused = len(stage.tensors) > 1
            return Kernel("flash_attention", target, (in_scan, len(tensor.operands), transposed, is_fused))
    name, *settings = KERNELS[type(operation(tensor))]
    if isinstance(stencil := operation(tensor), Stencil):
        index = stencil.index.values
        settings.append(index.shape[1] if index.shape[1] <= MOST_UNROLLED_TAPS and index.min() >= 0 else 0)
    return Kernel(name, target, tuple(settings))


def kernels_of(stage: Stage, in_scan: bool, target: Target) -> list[Kernel]:
    if stands_alone(stage.tensors[0]):
        return [kernel_of(stage, stage.tensors[0], in_scan, target)]
    sums = [] if stage.row_by_row else [kernel_of(stage, tensor, in_scan, target) for tensor in stage.sums]
    sums += [Kernel("zero_skipping_gemm", target)] * any(source_of_zeros(stage, x, target.lanes) for x in stage.sums)
    is_fused = fused_epilogue(stage) and not stage.row_by_row
    return sums if is_fused else [*sums, epilogue_kernel(stage, epilogue_code(stage), target)]


def epilogue_kernel(stage: Stage, code: EpilogueCode, target: Target) -> Kernel:
    """Row by row, it makes the sums too: as many vectors at a time as divide the layer, and leave registers free."""
    if stage.whole_rows:
        span = 1 << (stage.channels - 1).bit_length()
        return Kernel("whole_rows", target, (code.lines, span * (span <= target.lanes)))
    if not stage.row_by_row:
        return Kernel("epilogue", target, (code.lines, code.along_rows))
    groups = grouped_sums(stage)
    columns = divide_up(stage.type.channels, target.lanes)
    most = min(WIDEST_GEMV, max(1, (target.registers - 4) // len(stage.sums)))
    width = max(width for width in range(1, most + 1) if columns % width == 0)
    depths = [group[0].operands[0].type.channels for group in groups]
    products = tuple((len(group), depths.index(depth)) for group, depth in zip(groups, depths, strict=True))
    return Kernel("gemv", target, (products, width, code.lines))


class FusedEpilogue(NamedTuple):
    bias: Tensor | None = None
    relu: bool = False


def fused_epilogue(stage: Stage) -> FusedEpilogue | None:
    """If a stage is one sum, with at most a bias and a `relu`, the sum's kernel does it all and writes to memory."""
    if len(stage.sums) != 1 or stage.stored != stage.tensors[-1:]:
        return None
    (total,) = stage.sums
    equations = stage.equations
    if not equations:
        return FusedEpilogue()
    others = [operand for operand in equations[0].operands if operand is not total]
    is_biased = isinstance(total.primitive, Product) and equations[0].primitive == Map("add") and len(others) == 1
    is_biased = is_biased and isinstance(others[0].primitive, Variable)
    if not (is_biased and others[0].type == matrix(1, total.type.channels)):
        return None
    rest = [(x.primitive, x.operands) for x in equations[1:]]
    return FusedEpilogue(others[0], bool(rest)) if rest in ([], [(Map("relu"), equations[:1])]) else None
