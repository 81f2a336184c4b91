"""GEMV with a fused epilogue: a whole stage for one row, whose equations run on the accumulator registers.

It adds in the order of the GEMM's tiles, so a row has the same bits alone as in a batch.
"""

from nndsl.backends.cpu.codegen.abi import Access, WorkBlock
from nndsl.backends.cpu.codegen.blocks import Grid, grid_of
from nndsl.backends.cpu.codegen.emitter import WORD_BYTES, Emitter, Value, Variable
from nndsl.backends.cpu.kernels.epilogue import Epilogue
from nndsl.schedule.epilogues import Line

Products = tuple[tuple[int, int], ...]
"""For each left operand: its number of ports, and the first left operand that is as deep."""


def gemv(
    emit: Emitter, arguments: Value, block_address: Value, products: Products, width: int, lines: tuple[Line, ...]
) -> None:
    """Its arguments: the columns; each left operand's depth and `Access`, and its matrices'; the equations' own."""
    block = block_address.record(WorkBlock)._replace(outer=emit.constant(0), first_column=emit.constant(0))
    depths, lefts, matrices, place = list[Value](), list[Grid](), list[tuple[int, Grid]](), arguments + WORD_BYTES
    for number, (ports, _) in enumerate(products):
        left, *rights = ((place + WORD_BYTES).record(Access, n) for n in range(1 + ports))
        depths.append(place.load())
        lefts.append(grid_of(left, block))
        matrices += [(number, grid_of(right, block._replace(first_row=emit.constant(0)))) for right in rights]
        place += (1 + (1 + ports) * len(Access._fields)) * WORD_BYTES
    with emit.range(arguments.load(), step=width) as first:
        columns = [first + column for column in range(width)]
        sums = [[Variable(emit.real_vector(0)) for _ in columns] for _ in matrices]
        for loop in sorted({loop for _, loop in products}, reverse=True):  # inputs first: they wait for no step
            with emit.range(depths[loop] * emit.target.item_bytes, step=emit.target.item_bytes) as offset:
                for totals, (number, weights) in zip(sums, matrices, strict=True):
                    for total, column in zip(totals, columns, strict=True) if products[number][1] == loop else ():
                        value = lefts[number].corner.load(emit.real, offset).splat()
                        weight = weights.at(0, column).load(emit.vector, offset * emit.target.lanes)
                        total.value = value.fma(weight, total.value)
        Epilogue(place, block, lines, along_rows=True).evaluate(0, columns, lambda n, column: sums[n][column].value)
