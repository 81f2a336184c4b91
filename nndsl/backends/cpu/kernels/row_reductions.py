"""The kernel of a softmax, a norm or a loss: equations, with sums and maxima over the channels among them.

It passes along a block's rows once more for each reduction that depends on another, while they are in L1.
"""

from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

from nndsl.backends.cpu.codegen.abi import WorkBlock
from nndsl.backends.cpu.codegen.blocks import Grid
from nndsl.backends.cpu.codegen.emitter import WORD_BYTES, Emitter, Value
from nndsl.backends.cpu.kernels.epilogue import LOADS, STORES, Epilogue, operands_of
from nndsl.backends.cpu.kernels.reductions import Reduction
from nndsl.schedule.epilogues import REDUCTIONS, Line


class Passes(NamedTuple):
    """Numbers of lines. One that is not `wide` has one value for a row. One that is `kept` serves a later pass."""

    turns: list[list[int]]
    wide: frozenset[int]
    kept: list[int]


@cache
def passes_of(lines: tuple[Line, ...]) -> Passes:
    """Sums and stores go as early as they can, and the rest when it is first needed."""
    ready, wide, ends = list[int](), set[int](), list[tuple[int, int]]()
    for number, line in enumerate(lines):
        (kind, *details), turn = line, max((ready[operand] for operand in operands_of(line)), default=0)
        ready.append(turn + (kind in REDUCTIONS))
        if kind in STORES:
            is_wide = LOADS[details[1]] != "scalar"
        else:
            is_wide = kind in LOADS[1:] or (kind not in REDUCTIONS and not wide.isdisjoint(operands_of(line)))
        wide |= {number} if is_wide else set()
        ends += [(turn, number)] if kind in (*STORES, *REDUCTIONS) else []
    turns, made, kept = list[list[int]](), set[int](), set[int]()
    for turn in range(max(ends)[0] + 1):
        needed = {number for when, number in ends if when == turn}
        for number in reversed(range(len(lines))):
            needed.update(operands_of(lines[number]) if number in needed and number not in made else ())
        kept |= needed & made
        made.update(number for number in needed if operands_of(lines[number]))
        turns.append(sorted(needed))
    return Passes(turns, frozenset(wide), sorted(kept))


def vectors_kept(lines: tuple[Line, ...], columns: int) -> int:
    """In the scratch, for each row."""
    _, wide, kept = passes_of(lines)
    return sum(columns if number in wide else 1 for number in kept)


def whole_rows(emit: Emitter, arguments: Value, block_address: Value, lines: tuple[Line, ...], span: int) -> None:
    """Its arguments: the channels, and then the equations' own. `span` is the lanes that hold a short row, or 0."""
    block, channels, (turns, wide, kept) = block_address.record(WorkBlock), arguments.load(), passes_of(lines)
    cell, lanes, size = (
        Epilogue(arguments + WORD_BYTES, block, lines, along_rows=True),
        emit.target.lanes,
        emit.target.vector_bytes,
    )
    columns = emit.constant(1) if span else (channels + lanes - 1) >> lanes.bit_length() - 1
    scratch, place, made = dict[int, Grid](), block.scratch, set[int]()
    for number in kept:
        pitch = columns * size if number in wide else emit.constant(size)
        scratch[number], place = Grid(place, pitch, emit.constant(size)), place + pitch * block.rows

    def evaluate(numbers: list[int], values: dict[int, Value], row: Value, column: Value) -> None:
        for number in numbers:
            if number in made:
                values[number] = scratch[number].at(row, column).load(emit.vector)
            else:
                cell.evaluate_line(number, values, row, column)
                if number in scratch:
                    scratch[number].at(row, column).store(values[number])

    for numbers in turns:
        reduced = [number for number in numbers if lines[number][0] in REDUCTIONS and number not in made]
        along = [number for number in numbers if number in wide]
        with emit.range(block.rows) as row:
            values = dict[int, Value]()
            evaluate([n for n in numbers if n not in wide and n not in reduced], values, row, emit.constant(0))
            totals = {number: Reduction(emit, REDUCTIONS[lines[number][0]]) for number in reduced}
            with emit.range(columns) if (along or reduced) and not span else nullcontext(emit.constant(0)) as column:
                evaluate(along, values, row, column)
                for number, total in totals.items():
                    total.add(values[operands_of(lines[number])[0]], channels - column * lanes)
            for number, total in totals.items():
                scratch[number].at(row).store(total.result(span))
        made.update(number for number in numbers if number in scratch)
