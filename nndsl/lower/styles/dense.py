"""`full` and `random`."""

import math

import numpy as np

from nndsl.graph.styles.dense import Full, Random
from nndsl.lower.shapes import Sizes, flattened, positions, reshaped
from nndsl.lower.styles.base import Matrix, Source, arrange, carry
from nndsl.tensor.contractions import Lookup, Product, SparseProduct
from nndsl.tensor.movement import Unfold, Window
from nndsl.tensor.program import Array, Tensor


@arrange.register
def _arrange_full(style: Full, weight: Array, source: Sizes, target: Sizes, ports: int) -> list[Array]:
    by_axis = weight.reshape(ports, target[0], positions(target), source[0], positions(source))
    return list(by_axis.transpose(0, 4, 3, 2, 1).reshape(ports, math.prod(source), math.prod(target)))


@carry.register
def _carry_full(style: Full, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x, build = source.values, source.values.builder
    if source.tokens:
        sums = [build.apply(Lookup(), source.tokens, weight.values) for weight in weights]
    else:
        if x.type.positions > 1:
            x = build.apply(Unfold(Window(np.zeros(1, int), np.arange(x.type.positions), x.type.positions)), x)
        sums = [build.apply(Product(), x, weight.values) for weight in weights]
    return [build.take(total, np.arange(math.prod(target)).reshape(-1, target[0])) for total in sums]


@carry.register
def _carry_random(style: Random, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x = flattened(source.values)
    sums = (x.builder.apply(SparseProduct(weight.pattern), x, weight.values) for weight in weights if weight.pattern)
    return [reshaped(total, target) for total in sums]
