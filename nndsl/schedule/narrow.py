"""Gives each channel of a narrow product two or four lanes, which share its sum.

That fills idle lanes. Where they then take two vectors, each load of the left operand serves two multiplications.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nndsl.schedule.layout import divide_up, line_cost
from nndsl.schedule.memory import layout_of
from nndsl.schedule.plan import view_of
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Outer, Product
from nndsl.tensor.leaves import Table
from nndsl.tensor.movement import readers
from nndsl.tensor.program import Array, Program, Tensor, Type, matrix
from nndsl.tensor.rewriting import rewritten

LEAST_DEPTH, LONG_DEPTH, WORTHWHILE = 8, 256, 0.9
COST_OF_A_FOLD = 1.5
"""In multiplications."""
COUNTS = (2, 4)


@dataclass(frozen=True)
class Abreast(Product):
    """Row `j` of its matrix serves `count` channels from `firsts[j]` on, in as many columns for each result."""

    count: int
    firsts: Table

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=operands[1].channels // self.count)


@dataclass(frozen=True)
class OuterAbreast(Outer):
    """Gives a matrix as `Abreast` takes it."""

    count: int
    firsts: Table

    def type(self, *operands: Type) -> Type:
        return matrix(len(self.firsts.values), operands[1].channels * self.count)


def widened(program: Program, lanes: int) -> Program:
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
        (x, other), channels = tensor.operands, tensor.type.channels
        if (lines := _best_lines(x, channels, lanes)) is None:
            return None
        places = np.where(lines[:, None] < 0, -1, lines[:, None] * channels + np.arange(channels)[:, None])
        index, count = places.reshape(len(lines), -1), lines.shape[1]
        firsts = Table(lines[:, -1] - (count - 1))
        if isinstance(tensor.primitive, Product):
            return build.apply(Abreast(count, firsts), new[x], build.take(new[other], index))
        back = readers(index, tensor.type.size).reshape(-1, channels)
        return build.take(build.apply(OuterAbreast(count, firsts), new[x], new[other]), back)

    return rewritten(program, rule) if any(map(is_narrow, program.tensors)) else program


def cost_of_a_row(x: Tensor, channels: int, lanes: int) -> float:
    """Of a product of at most a vector of channels, abreast or not."""
    lines = _best_lines(x, channels, lanes)
    return x.type.channels * line_cost(1) if lines is None else _cost(lines, channels, lanes)


def _best_lines(x: Tensor, channels: int, lanes: int) -> Array | None:
    runs = np.split(np.arange(x.type.channels), np.flatnonzero(np.diff(_offsets(x, lanes)) != 1) + 1)
    counts = (count for count in COUNTS if count * channels <= 2 * lanes and count <= min(lanes, *map(len, runs)))
    lines = min((_abreast(runs, count) for count in counts), key=lambda x: _cost(x, channels, lanes), default=None)
    is_faster = lines is not None and _cost(lines, channels, lanes) <= WORTHWHILE * x.type.channels * line_cost(1)
    return lines if is_faster else None


def _cost(lines: Array, channels: int, lanes: int) -> float:
    depth, count = len(lines), len(lines[0])
    return depth * line_cost(divide_up(count * channels, lanes)) + COST_OF_A_FOLD * count


def _abreast(runs: list[Array], count: int) -> Array:
    """The last line of a run ends where the run does. Its channels that have had their turn are -1."""
    filled = (np.insert(run, len(run) - len(run) % count, [-1] * (-len(run) % count)) for run in runs)
    return np.concatenate(list(filled)).reshape(-1, count)


def _offsets(x: Tensor, lanes: int) -> Array:
    view = view_of(x)
    taps = view.window.taps if view.window else np.zeros(1, int)
    # What is not known to be compact may be padded, so that its positions lie apart.
    layout = layout_of(view.base, lanes)
    pitch = layout.position if view.base.operands else view.base.type.channels + 1
    return np.ravel(taps[:, None] * pitch + np.arange(view.base.type.channels))
