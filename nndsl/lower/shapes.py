"""Between a layer's public shape, channels first, and a tensor's positions and channels."""

import math

import numpy as np

from nndsl.tensor.program import Output, Tensor, Type

Sizes = tuple[int, ...]


def positions(sizes: Sizes) -> int:
    return math.prod(sizes[1:])


def type_of(sizes: Sizes, per_step: bool) -> Type:
    return Type(per_step, True, positions(sizes), sizes[0])


def reshaped(tensor: Tensor, sizes: Sizes) -> Tensor:
    """The same units, in the same public order, as a layer of these sizes."""
    if (tensor.type.positions, tensor.type.channels) == (positions(sizes), sizes[0]):
        return tensor
    public_order = np.arange(tensor.type.size).reshape(tensor.type.positions, -1).T
    return tensor.builder.take(tensor, public_order.reshape(sizes[0], -1).T)


def flattened(tensor: Tensor) -> Tensor:
    return reshaped(tensor, (tensor.type.size,))


def in_one_row(tensor: Tensor) -> Tensor:
    """Position after position, as the rows of a `full` weight have them."""
    return tensor.builder.take(tensor, np.arange(tensor.type.size)[None])


def published(tensor: Tensor, shape: Sizes) -> Output:
    return Output(flattened(tensor), shape)
