"""The kernel of Winograd's transforms: a small constant matrix, on both sides of each tile of vectors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen.abi import INDEX_BYTES, Access, KernelCall
from nndsl.backends.cpu.codegen.emitter import Value
from nndsl.backends.cpu.codegen.records import Pointer
from nndsl.passes.primitives import Coefficients

ROUNDINGS_IN_NOISE = 4
"""A result counts as cancelled if it is within so many roundings of the sum of its terms' sizes."""


class WinogradArguments(NamedTuple):
    source: Access
    target: Access
    bias: Access
    sources: Pointer  # for each tile, the 32-bit offset of each element; -1 reads `zeros`
    targets: Pointer  # likewise; -1 writes to the scratch
    zeros: Pointer


def winograd_transform(
    work: KernelCall[WinogradArguments], coefficients: Coefficients, flushes_noise: bool, has_bias: bool, relu: bool
) -> None:
    """Writes straight to memory. A row of the block is a tile."""
    emit = work.emit
    args = work.args
    narrow, wide = np.shape(coefficients)
    sources, targets = map(work.grid, (args.source, args.target))

    def place(table: Value, number: int, start: Value, otherwise: Value) -> Value:
        offset = table.load_index(number)
        return (offset < 0).where(otherwise, start + offset * emit.target.item_bytes)

    with emit.range(work.block.rows) as row, emit.range(work.block.columns) as column:
        reads = args.sources + (work.block.first_row + row) * wide**2 * INDEX_BYTES
        writes = args.targets + (work.block.first_row + row) * narrow**2 * INDEX_BYTES
        source = sources.at(0, column)
        destination = targets.at(0, column)
        square = [
            [place(reads, i * wide + j, source, args.zeros).load(emit.vector) for j in range(wide)] for i in range(wide)
        ]
        results = _on_both_sides(coefficients, square)
        if flushes_noise:
            sizes = tuple(tuple(map(abs, line)) for line in coefficients)
            bounds = dict(_on_both_sides(sizes, [[value.intrinsic("fabs") for value in line] for line in square]))
            noise = ROUNDINGS_IN_NOISE * np.finfo(f"f{emit.target.item_bytes}").eps.item()
            results = ((n, (value.intrinsic("fabs") < bounds[n] * noise).where(0, value)) for n, value in results)
        if has_bias:
            bias = work.grid(args.bias).at(0, column).load(emit.vector)
            results = ((number, value + bias) for number, value in results)
        for number, value in results:
            place(writes, number, destination, work.block.scratch).store(value.at_least(0) if relu else value)


def _on_both_sides(coefficients: Coefficients, square: Sequence[Sequence[Value]]) -> Iterator[tuple[int, Value]]:
    """Each result with its number, as soon as it is known."""
    halfway = [_mixed(coefficients, line) for line in square]
    for j in range(len(coefficients)):
        for i, value in enumerate(_mixed(coefficients, [line[j] for line in halfway])):
            yield i * len(coefficients) + j, value


def _mixed(coefficients: Coefficients, values: Sequence[Value]) -> list[Value]:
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
