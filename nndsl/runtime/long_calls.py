"""Python sees Ctrl-C only between calls to native code, so a long one is made a block of rows at a time."""

import math

import numpy as np

from nndsl.lower.randomness import SEED
from nndsl.memory import check_memory
from nndsl.runtime.batches import Batch
from nndsl.runtime.engine import Compiled
from nndsl.tensor.contractions import Product, SparseProduct
from nndsl.tensor.program import Array, Extents, Program

WORK_IN_A_BLOCK, WORK_FOR_A_VALUE = 2**33, 4  # in multiplications
FEWEST_ROWS = 64
"""Fewer would not pay for reading the weights, or keep all cores busy."""


def block_count(program: Program, extents: Extents) -> int:
    """1 for a program that draws random numbers, since those depend on a row's place in the batch."""
    if extents.batch < 2 * FEWEST_ROWS or SEED in program.inputs:
        return 1
    if not all(output.tensor.type.batch for output in program.outputs.values()):
        return 1
    work = 0
    for tensor in program.tensors:
        depth = tensor.operands[1].type.positions if isinstance(tensor.primitive, Product | SparseProduct) else 0
        work += math.prod(extents.of(tensor.type)) * (depth + WORK_FOR_A_VALUE)
    return max(1, min(work // WORK_IN_A_BLOCK, extents.batch // FEWEST_ROWS))


def run_in_blocks(compiled: Compiled, batch: Batch, count: int) -> list[Array]:
    shapes = [output.full_shape(batch.extents) for output in compiled.program.outputs.values()]
    check_memory(sum(map(math.prod, shapes)) * compiled.dtype.itemsize, "the results", "use fewer rows at a time")
    results, total = [np.empty(shape, compiled.dtype) for shape in shapes], batch.extents.batch
    for number in range(count):
        rows = slice(number * total // count, (number + 1) * total // count)
        for result, block in zip(results, compiled.run(batch.part(rows), {}), strict=True):
            result[rows] = block
    return results
