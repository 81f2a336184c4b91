"""How one step of one example lies in memory. All numbers count elements.

Channels come last, in whole vectors. The lanes past the last channel may hold anything, and never reach a result.
"""

from typing import NamedTuple

import numpy as np

from nndsl.passes.primitives import CopyOut, StoreOut
from nndsl.tensor.leaves import Input, Variable
from nndsl.tensor.movement import Take
from nndsl.tensor.program import Array, Tensor, Type

CACHE_SET_PERIOD = 256
"""Rows that lie a multiple of this apart (1 kB) fall in the same few sets of L1, and evict each other."""
COST_OF_A_LONE_VECTOR = 1.2


class Layout(NamedTuple):
    """The distance from one position to the next, and from one vector of channels to the next."""

    position: int
    vector: int
    lanes: int
    size: int

    def offsets(self, positions: Array | int, channels: Array) -> Array:
        vector, lane = np.divmod(channels, self.lanes)
        return np.asarray(positions * self.position + vector * self.vector + lane)


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return divide_up(count, multiple) * multiple


def line_cost(vectors: int) -> float:
    """The cost of one term of a GEMM row so wide, in multiply-adds. With one vector, loads are the bottleneck."""
    return COST_OF_A_LONE_VECTOR if vectors == 1 else vectors


def packed(type_: Type, lanes: int, is_compact: bool = False) -> Layout:
    """A matrix is packed into panels one vector wide, as in BLIS, so that the microkernel reads each in order.

    Its rows are padded to the squares that kernels transpose, unless it `is_compact`.
    """
    rows = type_.positions if is_compact or type_.positions == 1 else round_up(type_.positions, lanes)
    return Layout(lanes, rows * lanes, lanes, rows * round_up(type_.channels, lanes))


def external(type_: Type, lanes: int) -> Layout:
    """A caller's array has no padding."""
    return Layout(type_.channels, lanes, lanes, type_.size)


def layout_of(tensor: Tensor, lanes: int) -> Layout:
    type_ = tensor.type
    if isinstance(tensor.primitive, Input | CopyOut | StoreOut):
        return external(type_, lanes)
    if not type_.batch:
        return packed(type_, lanes, isinstance(tensor.primitive, Variable) and tensor.primitive.is_compact)
    is_copy_of_input = isinstance(tensor.primitive, Take) and isinstance(tensor.operands[0].primitive, Input)
    if is_copy_of_input and type_.positions > 1 and type_.channels < lanes:  # padding would be most of such an image
        return Layout(type_.channels, lanes, lanes, round_up(type_.size, lanes))
    pitch = round_up(type_.channels, lanes)
    if pitch % CACHE_SET_PERIOD == 0:
        pitch += lanes
    return Layout(pitch, lanes, lanes, type_.positions * pitch)
