"""The kernel of Winograd's transforms: a small constant matrix, on both sides of each tile of vectors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter
from nndsl.backends.cpu.codegen.emitter import Value
from nndsl.backends.cpu.codegen.records import INDEX_BYTES, Pointer, Region, index_table, table
from nndsl.backends.cpu.target import Target
from nndsl.passes.layout import layout_of
from nndsl.passes.primitives import Coefficients, WinogradTransform
from nndsl.tensor.program import Tensor
from nndsl.tensor.views import view_of

ROUNDINGS_IN_NOISE = 4
"""A result counts as cancelled if it is within so many roundings of the sum of its terms' sizes."""


class WinogradArguments(NamedTuple):
    source: Access
    target: Access
    bias: Access
    sources: Pointer  # for each tile, the 32-bit offset of each element; -1 reads `zeros`
    targets: Pointer  # likewise; -1 writes to the scratch
    zeros: Pointer


def winograd_tables(tensor: Tensor, target: Target) -> list[Region]:
    """The three pointers of `WinogradArguments`."""
    transform = tensor.primitive
    assert isinstance(transform, WinogradTransform)
    sides = (transform.sources.values, view_of(tensor.operands[0]).base), (transform.targets.values, tensor)
    offsets = (np.where(places < 0, -1, places * layout_of(x, target.lanes).position) for places, x in sides)
    return [*map(index_table, offsets), table(np.zeros(target.lanes, target.dtype))]


def winograd_transform(
    emit: BlockEmitter[WinogradArguments], coefficients: Coefficients, flushes_noise: bool, has_bias: bool, relu: bool
) -> None:
    """Writes straight to memory. A row of the block is a tile."""
    args = emit.args
    narrow, wide = np.shape(coefficients)
    sources, targets = map(emit.grid, (args.source, args.target))

    def place(offsets: Value, number: int, start: Value, otherwise: Value) -> Value:
        offset = offsets.load_index(number)
        return (offset < 0).where(otherwise, start + offset * emit.item_bytes)

    with emit.range(emit.block.rows) as row, emit.range(emit.block.columns) as column:
        reads = args.sources + (emit.block.first_row + row) * wide**2 * INDEX_BYTES
        writes = args.targets + (emit.block.first_row + row) * narrow**2 * INDEX_BYTES
        source = sources.at(0, column)
        destination = targets.at(0, column)
        square = [
            [place(reads, i * wide + j, source, args.zeros).load(emit.vector) for j in range(wide)] for i in range(wide)
        ]
        results = _on_both_sides(coefficients, square)
        if flushes_noise:
            sizes = tuple(tuple(map(abs, line)) for line in coefficients)
            bounds = dict(_on_both_sides(sizes, [[value.intrinsic("fabs") for value in line] for line in square]))
            noise = ROUNDINGS_IN_NOISE * np.finfo(emit.target.dtype).eps.item()
            results = ((n, (value.intrinsic("fabs") < bounds[n] * noise).where(0, value)) for n, value in results)
        if has_bias:
            bias = emit.grid(args.bias).at(0, column).load(emit.vector)
            results = ((number, value + bias) for number, value in results)
        for number, value in results:
            place(writes, number, destination, emit.block.scratch).store(value.at_least(0) if relu else value)


def _on_both_sides(coefficients: Coefficients, square: Sequence[Sequence[Value]]) -> Iterator[tuple[int, Value]]:
    """`coefficients @ square @ coefficients.T`: each element with its number, as soon as it can be stored."""
    halfway = [_times(coefficients, line) for line in square]
    for j in range(len(coefficients)):
        for i, value in enumerate(_times(coefficients, [line[j] for line in halfway])):
            yield i * len(coefficients) + j, value


def _times(coefficients: Coefficients, values: Sequence[Value]) -> list[Value]:
    """`coefficients @ values`. Rows for opposite points differ only in the sign of their odd terms, so share halves."""
    halves: dict[tuple[tuple[float, int], ...], Value] = {}

    def half(terms: Sequence[tuple[float, int]]) -> tuple[float, Value]:
        lead = terms[-1][0]
        if (key := tuple((factor / lead, number) for factor, number in terms)) not in halves:
            halves[key] = values[terms[-1][1]]
            for factor, number in key[:-1]:
                halves[key] = values[number].fma(factor, halves[key])
        return lead, halves[key]

    results = []
    for row in coefficients:
        terms = ([(factor, n) for n, factor in enumerate(row) if factor and n % 2 == parity] for parity in (0, 1))
        (lead, total), *others = sorted((half(part) for part in terms if part), key=lambda found: found[0] != 1)
        total = total if lead == 1 else total * lead
        results.append(others[0][1].fma(others[0][0], total) if others else total)
    return results
