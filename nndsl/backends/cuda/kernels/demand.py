"""What a stage asks of the threads that make it, in numbers alone."""

import math
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from nndsl.backends.cuda.codegen.operands import Specialization, elements
from nndsl.passes.primitives import SumOfPartials
from nndsl.schedule.epilogues import grouped_sums
from nndsl.schedule.plan import Stage, operation
from nndsl.tensor.bands import FlashAttention
from nndsl.tensor.contractions import (
    Grouped,
    GroupedOuter,
    Outer,
    Product,
    ScatterAdd,
    SparseOuter,
    SparseProduct,
)
from nndsl.tensor.movement import Fold
from nndsl.tensor.program import Tensor, Type
from nndsl.tensor.reductions import AcrossChannels, Sum
from nndsl.tensor.stencils import Paired, Stencil
from nndsl.tensor.views import view_of

MOST_PORTS, WIDEST_LOAD, MOST_CHANNELS_OF_A_HEAD, USUAL_BAND = 4, 4, 16, 256


class Terms(NamedTuple):
    """Sums of `length` terms, which threads may share out.

    `ports` products take one left operand, of which one load gives `unit` channels, and a window reads each `reuse`
    times. If `is_grouped`, each column has a left operand of its own. In a band, a thread keeps `ports` values, and a
    term takes `unit` loads.
    """

    kind: Literal["product", "outer", "band", "other"]
    length: int
    ports: int = 1
    unit: int = 1
    reuse: int = 1
    is_grouped: bool = False


class Demand(NamedTuple):
    """A row has `columns` results. After its `sums`, each takes so many further `instructions`."""

    columns: int
    sums: tuple[Terms, ...]
    instructions: int


def shared_sums(stage: Stage, by_library: Collection[Tensor]) -> list[list[Tensor]]:
    """Those whose terms threads may share out, in groups that take one left operand."""
    groups = ([x for x in group if x not in by_library and _is_long(x)] for group in grouped_sums(stage))
    return [group[first : first + MOST_PORTS] for group in groups for first in range(0, len(group), MOST_PORTS)]


def demand_of(
    stage: Stage, target: Specialization, by_library: Collection[Tensor], chunks: Mapping[Tensor, int]
) -> Demand:
    first = stage.tensors[0]
    if isinstance(primitive := first.primitive, FlashAttention):
        count, head = channels_per_thread(first), first.operands[1].type.channels // primitive.heads
        span = min(sum(primitive.band) + 1, USUAL_BAND if target.streaming else target.extents.steps)
        loads = (count + head * (1 + (len(first.operands) > 5))) // math.gcd(head, WIDEST_LOAD)
        return Demand(first.type.channels // count, (Terms("band", span, count + 2, loads),), 20)
    sums = tuple(terms_of(group, target, chunks) for group in shared_sums(stage, by_library))
    taps = sum(map(_taps, stage.sums))
    return Demand(
        stage.type.channels, sums, 16 + 5 * len(stage.equations) + 4 * len(stage.reads + stage.stored) + 8 * taps
    )


def terms_of(group: list[Tensor], target: Specialization, chunks: Mapping[Tensor, int]) -> Terms:
    tensor = group[0]
    (x, *_), primitive, (base, _, window) = tensor.operands, operation(tensor), view_of(tensor.operands[0])
    is_grouped, reuse = isinstance(primitive, Grouped | GroupedOuter), len(window.taps) if window else 1
    unit = 1 if is_grouped else math.gcd(base.type.channels, WIDEST_LOAD)
    match primitive:
        case Product():
            return Terms("product", tensor.operands[1].type.positions, len(group), unit, reuse, is_grouped)
        case Outer():
            return Terms("outer", elements(rows_summed(tensor), target.extents), 1, unit, reuse, is_grouped)
        case SumOfPartials():
            return Terms("other", chunks[x])
        case AcrossChannels():
            return Terms("other", x.type.channels)
        case SparseProduct():
            return Terms("other", tensor.operands[1].type.positions)
    return Terms("other", elements(rows_summed(tensor), target.extents))


def rows_summed(tensor: Tensor) -> Type:
    """For a sum over rows: the axes that it runs along."""
    x = tensor.operands[0].type
    match operation(tensor):
        case Sum(time=time, batch=batch, positions=positions):
            return Type(time, batch, x.positions if positions else 1, 1)
        case Paired():
            return x.sized(1, 1)
    return x.sized(channels=1)


def channels_per_thread(tensor: Tensor) -> int:
    """In attention, where a thread makes several channels of a head from one score."""
    assert isinstance(tensor.primitive, FlashAttention)
    head = tensor.type.channels // tensor.primitive.heads
    return max(count for count in range(1, MOST_CHANNELS_OF_A_HEAD + 1) if head % count == 0)


def _is_long(tensor: Tensor) -> bool:
    primitive = operation(tensor)
    kinds = Product | Outer | SumOfPartials | AcrossChannels | Sum | ScatterAdd | SparseProduct | SparseOuter
    return isinstance(primitive, kinds) or (isinstance(primitive, Paired) and primitive.total)


def _taps(tensor: Tensor) -> int:
    match operation(tensor):
        case Fold(window=window):
            return len(window.taps)
        case Stencil(index=index):
            return int(index.values.shape[1])
    return 0
