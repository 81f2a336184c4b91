"""Which products may gain by leaving out the zeros of their left operand, and how many those must be."""

from typing import Literal

from nndsl.schedule.plan import Stage
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Take
from nndsl.tensor.program import Tensor
from nndsl.tensor.stencils import Peak
from nndsl.tensor.views import view_of

LEAST_WEIGHTS, LEAST_VECTORS = 2**13, 4
CYCLES_FOR_A_LONE_TERM, CYCLES_TO_LIST, WORTHWHILE = 1.5, 0.5, 0.85
"""A GEMV loads a vector of weights for each multiplication. Listing goes by terms, whatever the vectors."""


def source_of_zeros(stage: Stage, tensor: Tensor, lanes: int) -> Literal["spikes", "other"] | None:
    if type(tensor.primitive) is not Product or tensor.type.positions > 1 or stage.row_by_row:
        return None
    view, weights = view_of(tensor.operands[0]), tensor.operands[1].type
    is_large = weights.size >= LEAST_WEIGHTS and weights.channels >= LEAST_VECTORS * lanes
    if not is_large or (view.window and view.base.type.channels % lanes):  # a vector's terms must lie side by side
        return None
    source = view.base
    while isinstance(source.primitive, Take | Peak | Broadcast) or source.primitive == Map("where"):
        source = source.operands[source.primitive == Map("where")]
    if source.primitive == Map("spike"):
        return "spikes"
    return "other" if source.primitive == Map("relu") or isinstance(source.primitive, Input) else None


def most_active_share(rows: int, vectors: int) -> float:
    """Of the terms of a block of that size, for row after row to be quicker than tiles."""
    in_tiles = max(CYCLES_FOR_A_LONE_TERM / rows, 0.5)
    return (WORTHWHILE * in_tiles - CYCLES_TO_LIST / vectors) / CYCLES_FOR_A_LONE_TERM
