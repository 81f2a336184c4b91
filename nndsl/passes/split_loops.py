"""Sums the product of a narrow recurrent loop in two halves, which run side by side.

Each step of a scan waits for the one before. With few columns, that is a wait for one long chain of dependent adds.
"""

from collections import Counter
from collections.abc import Mapping

from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import HalvedProduct
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Product
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Program, Tensor
from nndsl.tensor.rewriting import rewritten

SUMS_IN_FLIGHT = 8
"""So many independent sums keep two FMA units busy, at a latency of four cycles."""
LEAST_DEPTH = 8
"""A shorter sum would not pay for the add that joins its halves."""


def split_loops(program: Program, lanes: int) -> Program:
    """Training has rows enough to hide the latency."""
    products = [x for x in program.tensors if type(x.primitive) is Product and x.type.positions == 1]
    vectors = Counter[Tensor]()
    for product in products:
        vectors[product.operands[0]] += divide_up(product.type.channels, lanes)
    delays = (x for x in vectors if isinstance(x.primitive, Delay) and x.type.channels >= LEAST_DEPTH)
    narrow = {x for x in delays if vectors[x] < SUMS_IN_FLIGHT}

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        is_narrow = type(tensor.primitive) is Product and tensor.operands[0] in narrow
        return build.apply(HalvedProduct(), *(new[x] for x in tensor.operands)) if is_narrow else None

    return rewritten(program, rule) if narrow and not program.updates else program
