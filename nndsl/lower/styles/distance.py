"""`distance`: the squared distance to each unit's centre, as one product."""

import math

import numpy as np

from nndsl.graph.styles.dense import Distance, Full
from nndsl.lower.shapes import Sizes, in_one_row
from nndsl.lower.styles.base import Matrix, Source, arrange, carry
from nndsl.tensor.contractions import Product
from nndsl.tensor.program import Array, Tensor, matrix


@arrange.register
def _arrange_distance(style: Distance, weight: Array, source: Sizes, target: Sizes, ports: int) -> list[Array]:
    return arrange(Full(), weight, source, target, ports)


@carry.register
def _carry_distance(style: Distance, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x, places = in_one_row(source.values), np.arange(math.prod(target)).reshape(-1, target[0])
    return [x.builder.take(_squared_distances(x, weight.values), places) for weight in weights]


def _squared_distances(x: Tensor, centres: Tensor) -> Tensor:
    """Measured from the middle of the centres: far from the origin, the three terms would cancel to rounding noise."""
    build, count = x.builder, centres.type.channels
    middle = (build.across("sum", centres) * (1 / count)).map("frozen")
    x, centres = x - build.transpose(middle), centres - middle
    lengths = build.across("sum", x * x) + build.sum_to(centres * centres, matrix(1, count))
    return (lengths - build.apply(Product(), x, centres) * 2.0).map("relu")
