"""Gives the idle lanes of a narrow product something to do: each channel gets two, which share its sum."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nndsl.schedule.memory import layout_of
from nndsl.schedule.plan import view_of
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Product
from nndsl.tensor.leaves import Table
from nndsl.tensor.program import Array, Program, Tensor, Type
from nndsl.tensor.rewriting import rewritten

LEAST_DEPTH, LEAST_RUN = 8, 3


@dataclass(frozen=True)
class TwoAtATime(Product):
    """Row `j` of its matrix serves the channels `firsts[j]` and the next, in its even and its odd columns."""

    firsts: Table

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=operands[1].channels // 2)


def two_at_a_time(program: Program, lanes: int) -> Program:
    def is_narrow(tensor: Tensor) -> bool:
        # In training the weights are paired anew at each step, which takes many rows to pay for.
        pays = not program.updates or tensor.type.time or tensor.type.positions > 1
        is_product = type(tensor.primitive) is Product and pays
        return is_product and 2 * tensor.type.channels <= lanes and tensor.operands[0].type.channels >= LEAST_DEPTH

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if not is_narrow(tensor):
            return None
        (x, weights), channels = tensor.operands, tensor.type.channels
        runs = np.split(np.arange(x.type.channels), np.flatnonzero(np.diff(_offsets(x, lanes)) != 1) + 1)
        if min(map(len, runs)) < LEAST_RUN:
            return None
        # A run of odd length ends in a pair whose first half has had its turn, and now gets no weight.
        pairs = np.concatenate([np.insert(run, -1, [-1] * (len(run) % 2)) for run in runs]).reshape(-1, 1, 2)
        index = np.where(pairs < 0, -1, pairs * channels + np.arange(channels)[:, None]).reshape(len(pairs), -1)
        return build.apply(TwoAtATime(Table(pairs[:, 0, 1] - 1)), new[x], build.take(new[weights], index))

    return rewritten(program, rule) if any(map(is_narrow, program.tensors)) else program


def _offsets(x: Tensor, lanes: int) -> Array:
    view = view_of(x)
    taps = view.window.taps if view.window else np.zeros(1, int)
    # What is not known to be compact may be padded, so that its positions lie apart.
    layout = layout_of(view.base, lanes)
    pitch = layout.position if view.base.operands else view.base.type.channels + 1
    return np.ravel(taps[:, None] * pitch + np.arange(view.base.type.channels))
