"""Moves factors that depend on the weights alone, such as a trained `batchnorm`'s, into the convolution before them.

What is left is a bias, which needs no pass of its own.
"""

from collections.abc import Mapping
from typing import NamedTuple

from nndsl.schedule.hoisting import varying_in
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Map
from nndsl.tensor.program import Program, Tensor, users_of
from nndsl.tensor.rewriting import rewritten


class Line(NamedTuple):
    """`product * factor + bias`."""

    product: Tensor
    factor: Tensor
    bias: Tensor


def with_factors_in_weights(program: Program) -> Program:
    products = [x for x in program.tensors if type(x.primitive) is Product and x.type.positions > 1]
    if program.updates or not products:
        return program
    users, varying, lines = users_of(program.tensors), varying_in(program), dict[Tensor, Line]()
    convolutions = {x for x in products if x.operands[1] not in varying}
    outputs = {output.tensor for output in program.outputs.values()}

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if tensor in convolutions:
            lines[tensor] = Line(tensor, build.tensor(1.0), build.tensor(0.0))
        if not isinstance(tensor.primitive, Map) or len(tensor.operands) != 2:
            return None
        function, (x, other) = tensor.primitive.function, tensor.operands
        x, other = (other, x) if other in lines and function in ("add", "multiply") else (x, other)
        is_steady = other not in varying and other.type.positions == 1 and tensor.type == x.type
        if not (x in lines and is_steady and len(users[x]) == 1 and x not in outputs):
            return None
        product, factor, bias = lines[x]
        if function in ("multiply", "divide"):
            factor = factor.map(function, new[other])
        elif function not in ("add", "subtract"):
            return None
        bias = bias.map(function, new[other])
        lines[tensor] = Line(product, factor, bias)
        windows, weights = (new[operand] for operand in product.operands)
        return build.apply(product.primitive, windows, weights * factor) + bias

    return rewritten(program, rule)
