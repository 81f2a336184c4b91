"""Writes each `Stack` as gathers and sums, for a back end that has no kernel for it."""

from collections.abc import Mapping, Sequence

import numpy as np

from nndsl.tensor.builder import Builder
from nndsl.tensor.movement import Stack
from nndsl.tensor.program import Program, Tensor
from nndsl.tensor.rewriting import rewritten


def expand_stacks(program: Program) -> Program:
    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        return _side_by_side([new[x] for x in tensor.operands]) if isinstance(tensor.primitive, Stack) else None

    return rewritten(program, rule) if any(isinstance(x.primitive, Stack) for x in program.tensors) else program


def _side_by_side(rows: Sequence[Tensor]) -> Tensor:
    """By halves, since a gather of each row to the full width would take quadratic time and memory."""
    if len(rows) == 1:
        return rows[0]
    left, right = _side_by_side(rows[: len(rows) // 2]), _side_by_side(rows[len(rows) // 2 :])
    places = np.arange(left.type.channels + right.type.channels)[None] - left.type.channels
    build = left.builder
    return build.take(left, np.where(places < 0, places + left.type.channels, -1)) + build.take(right, places.clip(-1))
