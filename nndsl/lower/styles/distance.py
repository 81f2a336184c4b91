"""`distance`: the squared distance to each unit's centre."""

import math

import numpy as np

from nndsl.graph.styles.dense import Distance, Full
from nndsl.lower.shapes import Sizes, in_one_row
from nndsl.lower.styles.base import Matrix, Source, arrange, carry
from nndsl.tensor.contractions import Distances
from nndsl.tensor.program import Array, Tensor


@arrange.register
def _arrange_distance(style: Distance, weight: Array, source: Sizes, target: Sizes, ports: int) -> list[Array]:
    return arrange(Full(), weight, source, target, ports)


@carry.register
def _carry_distance(style: Distance, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x, places = in_one_row(source.values), np.arange(math.prod(target)).reshape(-1, target[0])
    return [x.builder.take(x.builder.apply(Distances(), x, weight.values), places) for weight in weights]
