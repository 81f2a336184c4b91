"""A stage reduced to the few numbers on which the choice of a tile depends. Equal shapes share one search."""

import math
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from nndsl.backends.cuda.codegen.addressing import Variant, elements
from nndsl.backends.cuda.codegen.ir import VECTOR_WIDTH
from nndsl.passes.primitives import Accumulated, SumOfPartials
from nndsl.schedule.epilogues import grouped_sums
from nndsl.schedule.plan import Stage, operation
from nndsl.tensor.bands import FlashAttention
from nndsl.tensor.contractions import Grouped, GroupedOuter, Outer, Product, ScatterAdd, SparseOuter, SparseProduct
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.movement import Fold
from nndsl.tensor.program import Tensor, Type
from nndsl.tensor.reductions import AcrossChannels, Sum
from nndsl.tensor.stencils import DepthwiseProduct, Stencil
from nndsl.tensor.views import view_of

MOST_FUSED_GEMMS = 4  # in one k-loop: as many as an LSTM has gates
MOST_ATTENTION_CHANNELS = 16  # for one thread, which keeps an accumulator in a register for each
ASSUMED_STREAM_BAND = 256  # steps; a stream's band grows after its kernels have been chosen
REDUCTIONS = Product | Outer | SumOfPartials | AcrossChannels | Sum | ScatterAdd | SparseProduct | SparseOuter


class KLoop(NamedTuple):
    """A reduction loop, whose terms threads may share. An `outer` is the GEMM that gives a weight's gradient."""

    kind: Literal["gemm", "outer", "attention", "other"]
    length: int
    accumulators: int = 1  # for each result: one for each fused GEMM, or all that a thread keeps in attention
    vector: int = 1  # the left operand's channels in one load; in attention, the loads for one term
    reuse: int = 1  # how often a convolution's windows read each value
    is_grouped: bool = False  # whether each column has a left operand of its own

    @property
    def stride(self) -> int:
        """The terms in one iteration."""
        return self.vector if self.kind == "gemm" else 1


class StageShape(NamedTuple):
    columns: int  # results in a row
    loops: tuple[KLoop, ...]
    epilogue: int  # a rough count of the instructions that each result takes after its k-loops
    reads: int = 1  # the values that the epilogue loads for each result

    @property
    def kind(self) -> str:
        return self.loops[0].kind if self.loops else "elementwise"

    @property
    def accumulators(self) -> int:
        return sum(loop.accumulators for loop in self.loops)


def reduction_groups(stage: Stage, by_cublas: Collection[Tensor]) -> list[list[Tensor]]:
    """The tensors of each k-loop. The stage's other sums are short, and one thread makes each in the epilogue."""
    groups = ([x for x in group if x not in by_cublas and _is_reduction(x)] for group in grouped_sums(stage))
    return [group[n : n + MOST_FUSED_GEMMS] for group in groups for n in range(0, len(group), MOST_FUSED_GEMMS)]


def shape_of(stage: Stage, variant: Variant, by_cublas: Collection[Tensor], chunks: Mapping[Tensor, int]) -> StageShape:
    first = stage.tensors[0]
    if isinstance(primitive := first.primitive, FlashAttention):
        count = channels_per_thread(first)
        head = first.operands[1].type.channels // primitive.heads
        span = min(sum(primitive.band) + 1, ASSUMED_STREAM_BAND if variant.streaming else variant.extents.steps)
        scores = 2 if len(first.operands) > 5 else 1  # the gradients of queries and keys take a second dot product
        loads = (count + head * scores) // math.gcd(head, VECTOR_WIDTH)
        loop = KLoop("attention", span, count + 2, loads)  # the 2 are the softmax's maximum and denominator
        return StageShape(first.type.channels // count, (loop,), 20)
    loops = tuple(_loop_of(group, variant, chunks) for group in reduction_groups(stage, by_cublas))
    taps = sum(map(_taps, stage.sums))
    epilogue = 16 + 5 * len(stage.equations) + 4 * len(stage.reads + stage.stored) + 8 * taps
    return StageShape(stage.type.channels, loops, epilogue, max(1, len(stage.reads)))


def _loop_of(group: list[Tensor], variant: Variant, chunks: Mapping[Tensor, int]) -> KLoop:
    tensor = group[0]
    x = tensor.operands[0]
    base, _, window = view_of(x)
    is_grouped = isinstance(operation(tensor), Grouped | GroupedOuter)
    reuse = len(window.taps) if window else 1
    vector = 1 if is_grouped else math.gcd(base.type.channels, VECTOR_WIDTH)
    match operation(tensor):
        case Product():
            return KLoop("gemm", tensor.operands[1].type.positions, len(group), vector, reuse, is_grouped)
        case Outer():
            return KLoop("outer", elements(rows_summed(tensor), variant.extents), 1, vector, reuse, is_grouped)
        case SumOfPartials():
            return KLoop("other", chunks[x])
        case AcrossChannels():
            return KLoop("other", x.type.channels)
        case Einsum() as einsum:
            return KLoop("other", einsum.size(einsum.axes) // tensor.type.channels)
        case SparseProduct():
            return KLoop("other", tensor.operands[1].type.positions)
    return KLoop("other", elements(rows_summed(tensor), variant.extents))


def rows_summed(tensor: Tensor) -> Type:
    """The axes that a sum over rows runs along."""
    x = tensor.operands[0].type
    match operation(tensor):
        case Sum(time=time, batch=batch, positions=positions):
            return Type(time, batch, x.positions if positions else 1, 1)
        case DepthwiseProduct():
            return x.sized(1, 1)
    return x.sized(channels=1)


def channels_per_thread(tensor: Tensor) -> int:
    """How many channels of an attention head one thread makes, from scores that it works out once."""
    assert isinstance(tensor.primitive, FlashAttention)
    head = tensor.type.channels // tensor.primitive.heads
    return max(count for count in range(1, MOST_ATTENTION_CHANNELS + 1) if head % count == 0)


def _is_reduction(tensor: Tensor) -> bool:
    primitive = operation(tensor)
    if isinstance(primitive, Einsum | Accumulated):
        return isinstance(primitive, Einsum) and primitive.reduces
    return isinstance(primitive, REDUCTIONS) or (isinstance(primitive, DepthwiseProduct) and primitive.total)


def _taps(tensor: Tensor) -> int:
    match operation(tensor):
        case Fold(window=window):
            return len(window.taps)
        case Einsum():
            return len(tensor.operands)
        case Stencil(index=index):
            return int(index.values.shape[1])
    return 0
