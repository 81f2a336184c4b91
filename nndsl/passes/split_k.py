"""Split-K within a vector: gives each result of a narrow GEMM two or four lanes, each with a share of the sum's terms.

That fills lanes which would be idle. Where the results then take two vectors, each load of the left operand serves two
multiply-adds. The terms that share a load must be neighbours in memory.
"""

from collections.abc import Mapping

import numpy as np

from nndsl.passes.layout import divide_up, layout_of, line_cost
from nndsl.passes.primitives import SplitKOuter, SplitKProduct
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Outer, Product
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.movement import readers
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.tensor.rewriting import rewritten
from nndsl.tensor.views import view_of

LEAST_DEPTH = 8
"""A shorter sum would not pay for adding up its lanes."""
LONG_DEPTH = 256
"""From here on, a dense layer that fills a vector gains too, since two vectors halve the chain of dependent adds."""
WORTHWHILE = 0.9
"""The share of the plain cost that the estimate must come under."""
COST_OF_A_FOLD = 1.5
"""The cost of adding one lane's share to the result, in multiply-adds."""
SPLITS = (2, 4)


def split_k(program: Program, lanes: int) -> Program:
    def is_narrow(tensor: Tensor) -> bool:
        if type(tensor.primitive) not in (Product, Outer):
            return False
        rows = tensor.operands[0].type  # with no positions, it may be one of a cell's ports, which share a tile
        is_long = rows.channels >= LONG_DEPTH and not (rows.time or program.updates)
        most = lanes if rows.positions > 1 or is_long else lanes // 2
        return rows.channels >= LEAST_DEPTH and tensor.type.channels <= most

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if not is_narrow(tensor) or view_of(tensor.operands[1]).window:
            return None
        x, other = tensor.operands
        channels = tensor.type.channels
        if (terms := _best_split(x, channels, lanes)) is None:
            return None
        places = np.where(terms[:, None] < 0, -1, terms[:, None] * channels + np.arange(channels)[:, None])
        index = places.reshape(len(terms), -1)
        count = terms.shape[1]
        firsts = ConstantTable(terms[:, -1] - (count - 1))
        if isinstance(tensor.primitive, Product):
            return build.apply(SplitKProduct(count, firsts), new[x], build.take(new[other], index))
        back = readers(index, tensor.type.size).reshape(-1, channels)
        return build.take(build.apply(SplitKOuter(count, firsts), new[x], new[other]), back)

    return rewritten(program, rule) if any(map(is_narrow, program.tensors)) else program


def cost_of_a_row(x: Tensor, channels: int, lanes: int) -> float:
    """The cost of a product of at most a vector of channels, split or not, in multiply-adds."""
    terms = _best_split(x, channels, lanes)
    return x.type.channels * line_cost(1) if terms is None else _cost(terms, channels, lanes)


def _best_split(x: Tensor, channels: int, lanes: int) -> Array | None:
    """For each row of the new matrix, the channels of `x` that it meets; or None if no split is worthwhile."""
    runs = np.split(np.arange(x.type.channels), np.flatnonzero(np.diff(_offsets(x, lanes)) != 1) + 1)
    counts = (count for count in SPLITS if count * channels <= 2 * lanes and count <= min(lanes, *map(len, runs)))
    terms = min((_split_runs(runs, count) for count in counts), key=lambda x: _cost(x, channels, lanes), default=None)
    is_faster = terms is not None and _cost(terms, channels, lanes) <= WORTHWHILE * x.type.channels * line_cost(1)
    return terms if is_faster else None


def _cost(terms: Array, channels: int, lanes: int) -> float:
    depth, count = terms.shape
    return float(depth * line_cost(divide_up(count * channels, lanes)) + COST_OF_A_FOLD * count)


def _split_runs(runs: list[Array], count: int) -> Array:
    """A run's last load ends where the run does, and so overlaps the one before. The channels in both are -1 in it."""
    filled = (np.insert(run, len(run) - len(run) % count, [-1] * (-len(run) % count)) for run in runs)
    return np.concatenate(list(filled)).reshape(-1, count)


def _offsets(x: Tensor, lanes: int) -> Array:
    """Where each term of a row lies in memory."""
    view = view_of(x)
    taps = view.window.taps if view.window else np.zeros(1, int)
    # What is not known to be compact may be padded, so that its positions lie apart.
    layout = layout_of(view.base, lanes)
    pitch = layout.position if view.base.operands else view.base.type.channels + 1
    return np.ravel(taps[:, None] * pitch + np.arange(view.base.type.channels))
