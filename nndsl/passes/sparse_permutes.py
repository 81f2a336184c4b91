"""Reorders a sparse weight's entries so that a two-vector permute (`vpermt2ps`) does the work of each gather.

The entries are dealt into *waves*. In a wave, each unit of a vector takes at most one entry, and all their sources lie
within two neighbouring vectors. Units with no entry there get padding.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np

from nndsl.memory import check_table
from nndsl.passes.layout import round_up
from nndsl.passes.primitives import PermutedSparseOuter, PermutedSparseProduct
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import SparseOuter, SparseProduct
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.movement import picked, readers
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.tensor.rewriting import rewritten

NO_SOURCE = 2**31 - 1  # it sorts last
MOST_WAVES_PER_GATHER = 2
"""With more padding than that, gathers are faster."""


def permute_sparse(program: Program, lanes: int) -> Program:
    if not any(isinstance(x.primitive, SparseProduct | SparseOuter) for x in program.tensors):
        return program

    @cache
    def arranged(index: ConstantTable) -> tuple[Array, ConstantTable] | None:
        check_table(index.values.size * MOST_WAVES_PER_GATHER)
        places = _waves(index.values, lanes)
        return None if places is None else (places, ConstantTable(picked(index.values.ravel(), places, 0, -1)))

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        primitive = tensor.primitive
        if not (isinstance(primitive, SparseProduct | SparseOuter) and (found := arranged(primitive.index))):
            return None
        places, index = found
        x, other = (new[operand] for operand in tensor.operands)
        if isinstance(primitive, SparseProduct):
            return build.apply(PermutedSparseProduct(index), x, build.take(other, places))
        back = readers(places, primitive.index.values.size).reshape(primitive.index.values.shape)
        return build.take(build.apply(PermutedSparseOuter(index), x, other), back)

    return rewritten(program, rule)


def _waves(index: Array, lanes: int) -> Array | None:
    """For each wave and unit, the place of its entry in the flattened index. None if the entries lie too far apart."""
    depth, units = index.shape
    sources = np.full((depth + 1, round_up(units, lanes)), NO_SOURCE)
    sources[:depth, :units] = np.where(index < 0, NO_SOURCE, index)
    order = np.argsort(sources, 0, kind="stable")
    columns = np.arange(sources.shape[1])
    done = np.zeros_like(columns)
    waves: list[Array] = []
    while (pending := sources[order[done, columns], columns].reshape(-1, lanes)).min() < NO_SOURCE or not waves:
        if len(waves) == MOST_WAVES_PER_GATHER * depth:
            return None
        end = (pending.min(1, keepdims=True) // lanes + 2) * lanes
        taken = (pending < np.minimum(end, NO_SOURCE)).ravel()
        waves.append(np.where(taken, order[done, columns] * units + columns, -1)[:units])
        done += taken
    return np.array(waves)
