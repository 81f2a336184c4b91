"""Batch norm folding: a factor for each channel that depends on the weights alone goes into the convolution's matrix.

What is left is a bias, which the GEMM adds by itself. Training changes the weights at each step, so it is left alone.
"""

from collections.abc import Mapping

from nndsl.passes.hoisting import varying_in
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Map
from nndsl.tensor.program import Program, Tensor, users_of
from nndsl.tensor.rewriting import rewritten


def fold_norms(program: Program) -> Program:
    products = [x for x in program.tensors if type(x.primitive) is Product and x.type.positions > 1]
    if program.updates or not products:
        return program
    users = users_of(program.tensors)
    varying = varying_in(program)
    affines: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {}  # a tensor as `product * factor + bias`
    convolutions = {x for x in products if x.operands[1] not in varying}
    outputs = {output.tensor for output in program.outputs.values()}

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if tensor in convolutions:
            affines[tensor] = tensor, build.tensor(1.0), build.tensor(0.0)
        if not isinstance(tensor.primitive, Map) or len(tensor.operands) != 2:
            return None
        function = tensor.primitive.function
        x, other = tensor.operands
        x, other = (other, x) if other in affines and function in ("add", "multiply") else (x, other)
        is_invariant = other not in varying and other.type.positions == 1 and tensor.type == x.type
        if not (x in affines and is_invariant and len(users[x]) == 1 and x not in outputs):
            return None
        product, factor, bias = affines[x]
        if function in ("multiply", "divide"):
            factor = factor.map(function, new[other])
        elif function not in ("add", "subtract"):
            return None
        bias = bias.map(function, new[other])
        affines[tensor] = product, factor, bias
        windows, weights = (new[operand] for operand in product.operands)
        return build.apply(product.primitive, windows, weights * factor) + bias

    return rewritten(program, rule)
