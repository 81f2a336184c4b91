"""`identity`, `one_to_one`, `last` and `average`."""

from nndsl.graph.styles.unitwise import Average, Identity, Last, OneToOne
from nndsl.lower.shapes import Sizes, reshaped
from nndsl.lower.styles.base import Matrix, Source, arrange, carry
from nndsl.tensor.program import Array, Tensor


@carry.register
def _carry_identity(style: Identity, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    return [reshaped(source.values, target)]


@arrange.register
def _arrange_one_to_one(style: OneToOne, weight: Array, source: Sizes, target: Sizes, ports: int) -> list[Array]:
    return list(weight.reshape(ports, target[0], -1).swapaxes(1, 2))


@carry.register
def _carry_one_to_one(style: OneToOne, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x = reshaped(source.values, target)
    return [x * weight.values for weight in weights]


@carry.register
def _carry_last(style: Last, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    return [reshaped(source.timeline.last(source.values, source.backward), target)]


@carry.register
def _carry_average(style: Average, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    return [reshaped(source.timeline.average(source.values), target)]
