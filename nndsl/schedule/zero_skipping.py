"""Which products may gain by leaving out the zeros of their left operand, and how many those must be."""

from typing import Literal

from nndsl.schedule.plan import Stage
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Take
from nndsl.tensor.program import Tensor
from nndsl.tensor.stencils import MaxStencil
from nndsl.tensor.views import view_of

LEAST_WEIGHTS = 2**13  # a GEMM that is smaller,
LEAST_VECTORS = 4  # or narrower, does not repay the listing of its terms
CYCLES_FOR_A_LONE_TERM = 1.5  # a GEMV loads a vector of weights for each multiplication
CYCLES_TO_LIST = 0.5  # for each term, however many vectors it meets
WORTHWHILE = 0.85  # skipping must promise at most this share of the dense GEMM's time


def source_of_zeros(stage: Stage, tensor: Tensor, lanes: int) -> Literal["spikes", "other"] | None:
    if type(tensor.primitive) is not Product or tensor.type.positions > 1 or stage.row_by_row:
        return None
    view = view_of(tensor.operands[0])
    weights = tensor.operands[1].type
    is_large = weights.size >= LEAST_WEIGHTS and weights.channels >= LEAST_VECTORS * lanes
    if not is_large or (view.window and view.base.type.channels % lanes):  # a vector's terms must lie side by side
        return None
    source = view.base
    while isinstance(source.primitive, Take | MaxStencil | Broadcast) or source.primitive == Map("where"):
        source = source.operands[source.primitive == Map("where")]
    if source.primitive == Map("spike"):
        return "spikes"
    return "other" if source.primitive == Map("relu") or isinstance(source.primitive, Input) else None


def most_active_share(rows: int, vectors: int) -> float:
    """The largest share of nonzero terms at which a GEMV for each row beats the dense GEMM of such a block."""
    in_tiles = max(CYCLES_FOR_A_LONE_TERM / rows, 0.5)
    return (WORTHWHILE * in_tiles - CYCLES_TO_LIST / vectors) / CYCLES_FOR_A_LONE_TERM
